"""Training gives the posterior and the intervals that are known to be right."""

import math

import pytest
import torch
from torch import nn

from bayes import BayesianTabMlp, BayesianWide, GaussianLikelihood

GAUSSIAN_PRIOR = {"prior_pi": 1.0, "posterior_rho_init": -2.0}


def unit_noise_nll(output, target):
    return 0.5 * (output - target).square().sum()


def linear_model(n_columns, **options):
    columns = {f"x{i}": i for i in range(n_columns)}
    return BayesianTabMlp(columns, continuous_cols=[*columns], mlp_hidden_dims=[], **options)


def fit(model, X, y, loss_fn=unit_noise_nll, *, n_steps=300, n_samples=1, n_batches=1, rate=0.1):
    """Walk the batches in the rows' own order, with a rate that falls to zero."""
    parameters = [*model.parameters(), *getattr(loss_fn, "parameters", list)()]
    is_sparse = isinstance(model, BayesianWide) and model.bayesian_wide_linear.sparse
    make_optimizer = torch.optim.SparseAdam if is_sparse else torch.optim.Adam
    optimizer = make_optimizer(parameters, betas=(0.9, 0.99))
    batches = list(zip(X.chunk(n_batches), y.chunk(n_batches), strict=True))
    for step in range(n_steps):
        optimizer.param_groups[0]["lr"] = rate * (1 - step / n_steps) ** 3
        optimizer.zero_grad()
        model.sample_elbo(*batches[step % n_batches], loss_fn, n_samples, n_batches)[1].backward()
        optimizer.step()
    return model


@pytest.mark.parametrize(
    ("n_samples", "n_batches", "is_sorted"),
    [(1, 1, False), (3, 1, False), (1, 4, False), (2, 4, True)],
)
def test_a_conjugate_linear_model_gets_the_exact_mean_field_posterior(
    n_samples, n_batches, is_sorted
):
    # The last column is so faint that its posterior depends on the prior as much as on the data.
    X = torch.randn(100, 3) * torch.tensor([1.0, 2.0, 0.2])
    y = X @ torch.tensor([[0.8], [-0.3], [0.5]]) + 0.2 + torch.randn(100, 1)
    if is_sorted:
        order = y[:, 0].argsort()
        X, y = X[order], y[order]
    design = torch.cat([X, torch.ones(100, 1)], 1)
    precision = design.T @ design + torch.eye(4) / 0.5**2
    exact_mean, exact_sd = torch.linalg.solve(precision, design.T @ y), precision.diag().rsqrt()

    model = linear_model(3, prior_sigma_1=0.5, **GAUSSIAN_PRIOR)
    fit(model, X, y, n_steps=500, n_samples=n_samples, n_batches=n_batches)
    layer = model.bayesian_tab_mlp[0]
    torch.testing.assert_close(layer.sigma[:, 0], exact_sd, rtol=0.1, atol=0)
    assert ((layer.mu - exact_mean)[:, 0].abs() < 0.3 * exact_sd).all()


@pytest.mark.parametrize("sparse", [False, True])
def test_wide_gets_each_levels_exact_sd_and_is_widest_for_an_unseen_one(sparse):
    counts = torch.tensor([200, 30, 8])
    codes = torch.arange(1, 4).repeat_interleave(counts).unsqueeze(1)
    y = torch.randn(len(codes), 1) + 0.3 * codes
    model = fit(BayesianWide(3, sparse=sparse, **GAUSSIAN_PRIOR), codes, y, n_steps=500, rate=0.15)
    sd = model.sample_predictions(torch.tensor([[1], [2], [3], [0]]), 1000).std(0)[:, 0]
    exact_sd = (torch.cat([counts, torch.zeros(1)]) + 1).rsqrt()
    torch.testing.assert_close(sd, exact_sd, rtol=0.15, atol=0)


def test_the_mlp_is_less_sure_of_an_unseen_category():
    codes = torch.randint(1, 4, (300, 1))
    model = BayesianTabMlp({"city": 0}, cat_embed_input=[("city", 3, 2)], mlp_hidden_dims=[8])
    fit(model, codes, 2.0 * codes - 4 + torch.randn(300, 1), n_steps=120, rate=0.05)
    unseen, *common = model.sample_predictions(torch.arange(4).unsqueeze(1), 200).std(0)
    assert unseen > 3 * max(common)


def test_learned_noise_makes_intervals_cover():
    X = torch.randn(2000, 2)
    y = 8 * X[:, :1] + 15 * torch.randn(2000, 1)
    model = linear_model(2, prior_sigma_1=20.0, **GAUSSIAN_PRIOR)
    likelihood = GaussianLikelihood(initial_sd=40.0)
    fit(model, X[:1000], y[:1000], likelihood, n_steps=200, rate=0.5)
    assert likelihood.sd.item() == pytest.approx(15, rel=0.08)
    samples = likelihood.sample(model.sample_predictions(X[1000:], 300))
    low, high = samples.quantile(torch.tensor([0.05, 0.95]), dim=0)
    assert 0.86 < ((low < y[1000:]) & (y[1000:] < high)).float().mean() < 0.94


def test_the_likelihood_is_the_normal_density_and_never_broadcasts():
    likelihood, output, target = GaussianLikelihood(2, 3.0), torch.randn(4, 2), torch.randn(4, 2)
    expected = -torch.distributions.Normal(output, 3.0).log_prob(target).sum()
    torch.testing.assert_close(likelihood(output, target), expected)
    with pytest.raises(ValueError, match=r"\(rows, 2\)"):
        likelihood(output, target[:, 0])


def test_the_loss_is_the_mean_nll_plus_a_share_of_the_kl():
    model, X, y = linear_model(2, **GAUSSIAN_PRIOR), torch.randn(5, 2), torch.randn(5, 1)
    outputs, loss = model.sample_elbo(X, y, unit_noise_nll, n_samples=3, n_batches=7)
    assert len(outputs.unique(dim=0)) == 3
    torch.testing.assert_close(loss, unit_noise_nll(outputs, y) / 3 + model.kl_divergence() / 7)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((unit_noise_nll, 0, 1), "n_samples"),
        ((unit_noise_nll, 1, 0), "n_batches"),
        ((unit_noise_nll, 1, math.nan), "n_batches"),
        ((nn.MSELoss(reduction="none"), 1, 1), "summed"),
    ],
)
def test_bad_elbo_arguments_are_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        linear_model(2).sample_elbo(torch.ones(3, 2), torch.ones(3, 1), *arguments)
