import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats
from torch import distributions, nn

from bayes import (
    BayesianEmbedding,
    BayesianLinear,
    BayesianModule,
    BayesianTabMlp,
    BayesianWide,
    ScaleMixturePrior,
    kl_divergence,
)

sigmas = st.floats(0.01, 10)


def set_posterior(layer, mu, sd):
    nn.init.constant_(layer.mu, mu)
    nn.init.constant_(layer.rho, math.log(math.expm1(sd)))
    return layer


def gaussian_kl(layer, prior_sd):
    posterior = distributions.Normal(layer.mu, layer.sigma)
    return distributions.kl_divergence(posterior, distributions.Normal(0.0, prior_sd))


def test_kl_is_summed_and_needs_no_forward_pass():
    layer = set_posterior(BayesianLinear(10, 5, prior_pi=1.0), mu=1.0, sd=1.0)
    assert layer.kl_divergence().item() == pytest.approx(27.5)


def test_kl_follows_the_parameters_and_not_the_last_forward_pass():
    layer = BayesianLinear(10, 5, prior_pi=1.0)
    layer(torch.randn(3, 10))
    assert set_posterior(layer, mu=0.0, sd=1.0).kl_divergence().item() == pytest.approx(0, abs=1e-4)


@given(sigmas, sigmas, st.sampled_from([0.0, 1.0]), st.floats(-60, 25), st.sampled_from([None, 3]))
def test_a_share_of_zero_or_one_is_a_plain_gaussian(sigma_1, sigma_2, pi, rho, n_members):
    layer = BayesianLinear(3, 2, True, sigma_1, sigma_2, pi, 0.5, rho, n_members=n_members).double()
    weights = torch.rand(layer.members, dtype=torch.float64) + 0.5
    ours = layer.kl_divergence()
    exact = gaussian_kl(layer, torch.tensor(sigma_1 if pi else sigma_2, dtype=torch.float64))
    exact = exact.sum((-2, -1))
    torch.testing.assert_close(ours, exact)
    torch.testing.assert_close(
        *(torch.autograd.grad(kl, [layer.mu, layer.rho], weights) for kl in (ours, exact))
    )


@given(sigmas, sigmas, st.floats(0.01, 0.99), st.floats(-50, 50))
def test_prior_density_matches_scipy(sigma_1, sigma_2, pi, weight):
    expected = special.logsumexp(stats.norm.logpdf(weight, 0, [sigma_1, sigma_2]), b=[pi, 1 - pi])
    ours = ScaleMixturePrior(sigma_1, sigma_2, pi).log_prob(torch.tensor(weight, dtype=float))
    assert ours.item() == pytest.approx(expected)


@pytest.mark.parametrize(
    ("prior", "mu", "sd"),
    [
        ((1.0, 0.002, 0.8), 0.003, 0.001),
        ((1.0, 0.002, 0.8), 0.005, 0.01),
        ((1.0, 0.1, 0.25), 0.2, 0.15),
        ((0.1, 2.0, 0.6), -0.3, 0.4),
        ((0.5, 0.5, 0.3), 1.0, 0.2),
    ],
)
def test_mixture_kl_and_its_gradient_match_quadrature(prior, mu, sd):
    prior, n_weights, n_repeats = ScaleMixturePrior(*prior), 1500, 200
    layer = set_posterior(BayesianModule((n_weights,), prior).double(), mu, sd)
    estimates = []
    for _ in range(n_repeats):
        kl = layer.kl_divergence()
        slopes = torch.autograd.grad(kl, [layer.mu, layer.rho])
        estimates.append([kl.item() / n_weights, *(slope.mean().item() for slope in slopes)])

    nodes = torch.linspace(-8, 8, 4001, dtype=torch.float64)
    posterior = distributions.Normal(layer.mu[0], layer.sigma[0])
    log_prior = prior.log_prob(posterior.mean + posterior.stddev * nodes)
    kl = -posterior.entropy() - (-0.5 * nodes**2).softmax(0) @ log_prior
    slopes = torch.autograd.grad(kl, [layer.mu, layer.rho])
    exact = [kl.item(), *(slope[0].item() for slope in slopes)]
    assert (abs(np.mean(estimates, 0) - exact) < 4 * stats.sem(estimates) + 1e-9).all()


@given(st.sampled_from([0.0, 13.0, -1e3, 1e6]), st.sampled_from([-200.0, -30.0, -7.0, 100.0]))
def test_extreme_parameters_give_finite_values_and_gradients(mu, rho):
    layer = BayesianLinear(3, 2, posterior_mu_init=mu, posterior_rho_init=rho)
    loss = layer.kl_divergence() + layer(torch.randn(4, 3)).sum()
    loss.backward()
    assert all(values.isfinite().all() for values in (loss, layer.mu.grad, layer.rho.grad))
    assert layer.prior.log_prob(layer.mu).isfinite().all()


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("prior_pi", 1.5),
        ("prior_pi", -0.1),
        ("prior_pi", math.nan),
        ("prior_sigma_1", 0),
        ("prior_sigma_2", -1),
        ("prior_sigma_2", math.inf),
        ("posterior_rho_init", math.nan),
    ],
)
@pytest.mark.parametrize(
    "make",
    [
        lambda **options: BayesianLinear(2, 2, **options),
        lambda **options: BayesianEmbedding(2, 2, **options),
        lambda **options: BayesianWide(2, **options),
        lambda **options: BayesianTabMlp({"x": 0}, continuous_cols=["x"], **options),
    ],
)
def test_a_bad_prior_is_refused_by_name(make, name, value):
    with pytest.raises(ValueError, match=name):
        make(**{name: value})


def test_a_network_adds_up_layers_with_different_priors():
    sds = (1.0, 0.3, 1.0)
    layers = [BayesianLinear(3, 3, prior_sigma_1=sd, prior_pi=1.0, n_members=2) for sd in sds]
    exact = sum(gaussian_kl(layer, layer.prior.sd).sum((1, 2)) for layer in layers)
    torch.testing.assert_close(kl_divergence(nn.Sequential(*layers)), exact)
    with pytest.raises(ValueError, match="no Bayesian layer"):
        kl_divergence(nn.Linear(1, 1))


@pytest.mark.parametrize(
    ("n_embed", "embed_dim", "options"),
    [
        (20_003, 1, {"padding_idx": 0}),
        (7_001, 3, {"padding_idx": 500, "n_members": 2}),
        (17_001, 1, {"padding_idx": -1, "sparse": True}),
        (2, 9_000, {}),
    ],
)
def test_a_large_table_estimates_its_kl_without_bias(n_embed, embed_dim, options, monkeypatch):
    table = BayesianEmbedding(n_embed, embed_dim, prior_pi=1.0, **options).double()
    exact = gaussian_kl(table, 1.0)
    if table.padding_idx is not None:
        exact[..., table.padding_idx, :] = 0
    exact = exact.sum((-2, -1))

    stride = table._kl_inputs()[2]
    assert stride > 1
    starts = iter(range(stride))
    monkeypatch.setattr(torch, "randint", lambda *_, **__: next(starts))
    mean = sum(table.kl_divergence() for _ in range(stride)) / stride
    torch.testing.assert_close(mean, exact)
    ours, expected = (torch.autograd.grad(kl.sum(), table.rho)[0] for kl in (mean, exact))
    torch.testing.assert_close(ours.to_dense(), expected)
