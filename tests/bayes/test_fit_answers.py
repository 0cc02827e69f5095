"""The methods of `bayes.fit` against posteriors that are known."""

import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from torch import nn
from torch.distributions import Normal, Poisson

import bayes
from bayes.inference.coordinates import Coordinates
from bayes.inference.diagnostics import split_r_hat
from bayes.inference.fitting import build_problem
from bayes.inference.flat import FlatParameters
from bayes.inference.prior import VectorPrior
from bayes.inference.progress import Progress
from bayes.inference.rotated_mass import RotatedMass, weight_matrices
from bayes.inference.warp import Warp
from bayes.mixture import Mixture

NOISE = 0.3
UNIT_PRIOR = bayes.ScaleMixturePrior(pi=1.0)


def known_noise():
    return bayes.GaussianLikelihood(initial_sd=NOISE).requires_grad_(False)


def correlated(n_rows, n_columns, correlation=0.95):
    X = correlation**0.5 * torch.randn(n_rows, 1)
    X = X + (1 - correlation) ** 0.5 * torch.randn(n_rows, n_columns)
    return X, X @ torch.randn(n_columns) + NOISE * torch.randn(n_rows)


def exact(X, y, prior_sd=1.0, weight=1.0):
    weighted = X.double().T * weight / NOISE**2
    precision = weighted @ X.double() + torch.eye(X.shape[1]) / prior_sd**2
    return torch.linalg.solve(precision, weighted @ y.double()), precision


def whitened_draws(posterior, mean, precision):
    draws = posterior.sample_predictions(torch.eye(len(mean)), 4000)[..., 0]
    return (draws - mean) @ torch.linalg.cholesky(precision)


@pytest.mark.parametrize("method", ["sampling", "laplace"])
@pytest.mark.parametrize(
    ("n_rows", "n_columns", "correlation", "prior_sd"),
    [(100, 6, 0.999, 30.0), (4, 6, 0.9, 1.0), (30, 1, 0.0, 0.1)],
)
def test_conjugate_posteriors_in_every_direction(method, n_rows, n_columns, correlation, prior_sd):
    (X, y), weight = correlated(n_rows, n_columns, correlation), 2 * torch.rand(n_rows)
    prior, module = bayes.ScaleMixturePrior(prior_sd, pi=1.0), nn.Linear(n_columns, 1, False)
    posterior = bayes.fit(
        module, X, y, known_noise(), method, prior, sample_weight=weight, steps=1200
    )
    draws = whitened_draws(posterior, *exact(X, y, prior_sd, weight))
    sds = torch.linalg.eigvalsh(torch.atleast_2d(draws.T.cov())).sqrt()
    assert (sds - 1).abs().max() < 0.15 and draws.mean(0).abs().max() < 0.2
    assert posterior.warnings == []


def test_sampling_on_minibatches_finds_the_conjugate_posterior():
    X, y = correlated(2000, 4)
    options = {"prior": UNIT_PRIOR, "batch_size": 250, "chains": 32, "steps": 2000}
    posterior = bayes.fit(nn.Linear(4, 1, False), X, y, known_noise(), **options)
    draws = whitened_draws(posterior, *exact(X, y))
    assert (torch.linalg.eigvalsh(draws.T.cov()).sqrt() - 1).abs().max() < 0.2


def test_sampling_with_a_diagonal_mass_finds_the_conjugate_variances():
    X, y = correlated(100, 80, 0.5)
    posterior = bayes.fit(nn.Linear(80, 1, False), X, y, known_noise(), prior=UNIT_PRIOR)
    mean, precision = exact(X, y)
    new = torch.cat([torch.randn(30, 80), X[:30]]).double()
    exact_sd = (new @ precision.inverse() * new).sum(1).sqrt()
    draws = posterior.sample_predictions(new, 400)[..., 0]
    assert ((draws.std(0) / exact_sd).view(2, 30).mean(1) - 1).abs().max() < 0.15
    assert ((draws.mean(0) - new @ mean) / exact_sd).square().mean() < 0.1


def test_sampling_with_a_rotated_mass_finds_every_direction_of_a_wide_conjugate_model():
    X, y = correlated(300, 70, 0.99)
    posterior = bayes.fit(
        nn.Linear(70, 1, False), X, y, known_noise(), prior=UNIT_PRIOR, steps=2000
    )
    mean, precision = exact(X, y)
    values, directions = torch.linalg.eigh(precision)
    draws = posterior.sample_weights(400)["weight"][:, 0] - mean
    sds = (draws @ directions * values.sqrt()).square().mean(0).sqrt()
    assert abs(sds.mean() - 1) < 0.1 and (sds - 1).abs().max() < 0.4


def test_a_rotated_mass_moves_by_the_transpose_of_its_whitening():
    module = nn.Sequential(nn.Linear(3, 5), nn.LayerNorm(5), nn.Linear(5, 2, False))
    flat, is_sound = FlatParameters(module), torch.ones(2, 1, dtype=torch.bool)
    mass = RotatedMass(torch.rand(2, flat.size + 1), weight_matrices(flat, n_rows=100))
    gradient, direction, moved = torch.randn(3, 2, flat.size + 1) * torch.tensor(
        [[[1]], [[1]], [[0]]]
    )
    length = direction.norm(dim=1)
    for _ in range(45):
        mass.update(torch.randn_like(gradient).cumsum(1), is_sound, direction)
    mass.copy_chains(torch.tensor([1, 1]))
    mass.move(moved, direction)
    torch.testing.assert_close(
        (moved * gradient).sum(1), (mass.whiten(gradient) * direction).sum(1)
    )
    torch.testing.assert_close(direction.norm(dim=1), length)
    torch.testing.assert_close(
        (mass.whiten(gradient) / mass.factor).norm(dim=1), gradient.norm(dim=1)
    )


def test_sampling_learns_which_columns_matter():
    X = torch.randn(100, 6)
    y = (2 * X[:, 0]).sin() + 0.1 * torch.randn(100)
    module = nn.Sequential(nn.Linear(6, 12), nn.Tanh(), nn.Linear(12, 1))
    weights = bayes.fit(module, X, y, steps=800).sample_weights(200)["0.weight"]
    sizes = weights.abs().transpose(0, 2).flatten(1).median(1).values
    assert sizes[0] > 3 * sizes[1:].max()


def test_variational_finds_the_mean_field_and_an_ensemble_the_mode():
    X, y = correlated(50, 3, 0.5)
    (mean, precision), module = exact(X, y), nn.Linear(3, 1, False)
    variational, ensemble = (
        bayes.fit(module, X, y, known_noise(), method, UNIT_PRIOR, steps=800)
        for method in ("variational", "ensemble")
    )
    draws, sd = variational.sample_weights(4000)["weight"][:, 0], precision.diag().rsqrt()
    assert (draws.std(0) / sd - 1).abs().max() < 0.15
    assert ((draws.mean(0) - mean) / sd).abs().max() < 0.4
    assert ((ensemble.sample_weights(5)["weight"][:, 0] - mean) / sd).abs().max() < 0.1


def test_a_scale_mixture_has_the_posterior_that_quadrature_gives():
    prior = bayes.ScaleMixturePrior(sigma_1=2.0, sigma_2=0.002, pi=0.4)
    X, y = torch.tensor([[1.0, 0.0]]), torch.tensor([0.6])  # The second weight keeps its prior.
    posterior = bayes.fit(
        nn.Linear(2, 1, False), X, y, known_noise(), prior=prior, steps=1500, chains=256
    )
    draws = posterior.sample_weights(4000)["weight"][:, 0]
    grid = torch.linspace(-10, 10, 200_001, dtype=torch.float64)
    for column, log_likelihood in enumerate([Normal(grid, NOISE).log_prob(y), 0]):
        mass = (prior.log_prob(grid) + log_likelihood).softmax(0)
        in_spike = (draws[:, column].abs() < 0.01).double().mean()
        assert in_spike == pytest.approx(float(mass[grid.abs() < 0.01].sum()), abs=0.06)
        root_mean_square = draws[:, column].square().mean().sqrt()
        assert root_mean_square == pytest.approx(float(mass @ grid.square()) ** 0.5, rel=0.15)


@given(st.floats(0.01, 0.99), st.floats(1e-3, 0.5))
def test_the_warp_takes_normal_quantiles_to_the_mixtures(pi, narrow):
    ones, z = torch.ones(1, dtype=torch.float64), torch.linspace(-4, 4, 41).double()[:, None]
    family = bayes.ScaleMixturePrior(1.0, narrow, pi)
    warp = Warp(VectorPrior(0 * ones, ones, ones, {family: torch.arange(1)}))
    weights, derivative = warp(z + 1e-4)
    levels = pi * stats.norm.cdf(weights) + (1 - pi) * stats.norm.cdf(weights / narrow)
    assert levels == pytest.approx(stats.norm.cdf(z), abs=1e-3)
    torch.testing.assert_close(warp.inverse(weights), z + 1e-4)
    torch.testing.assert_close(
        (warp(z + 1e-4 + 1e-8)[0] - weights) / 1e-8, derivative, atol=1e-4, rtol=1e-4
    )


class Censored(bayes.Likelihood):
    """A row's target is a value, and whether the truth lies above it."""

    def __init__(self):
        super().__init__()
        self.log_sd = nn.Parameter(torch.zeros(()))

    def distribution(self, outputs):
        return Normal(outputs[:, 0], self.log_sd.exp())

    def log_prob(self, outputs, y):
        (value, is_above), normal = y.unbind(-1), self.distribution(outputs)
        tail = (torch.erfc((value - normal.mean) / normal.stddev / 2**0.5) / 2 + 1e-30).log()
        return torch.where(is_above > 0, tail, normal.log_prob(value))


def test_the_users_likelihood_has_its_parameters_sampled():
    truth, likelihood = 0.8 + 0.5 * torch.randn(25), Censored()
    y = torch.stack([truth.clamp(max=1), (truth > 1).float()], 1)
    X = torch.ones(25, 1)
    posterior = bayes.fit(nn.Linear(1, 1, False), X, y, likelihood, prior=UNIT_PRIOR, steps=800)
    assert likelihood.log_sd == 0

    mean, log_sd = torch.cartesian_prod(torch.linspace(-1, 3, 200), torch.linspace(-3, 2, 200)).T
    normal = stats.norm(mean[:, None], log_sd.exp()[:, None])
    log_mass = torch.tensor(normal.logpdf(truth[truth <= 1]).sum(1))
    log_mass += torch.tensor(normal.logsf(1)[:, 0]) * (truth > 1).sum()
    mass = (log_mass - mean**2 / 2 - log_sd**2 / 8).softmax(0).float()
    draws = posterior.sample_weights(4000)
    for name, grid in (("weight", mean), ("likelihood.log_sd", log_sd)):
        sd = float(mass @ (grid - mass @ grid).square()) ** 0.5
        assert draws[name].mean() == pytest.approx(float(mass @ grid), abs=0.2 * sd)
        assert draws[name].std() == pytest.approx(sd, rel=0.15)
    assert posterior.predictive(X[:1]).mean == pytest.approx(float(mass @ mean), abs=0.05)


@pytest.mark.parametrize("kind", ["counts", "categorical"])
def test_laplace_inverts_the_hessian_of_a_generalised_linear_model(kind):
    X, y = torch.randn(40, 2).double(), torch.randint(3, (40,))
    n_outputs, likelihood = 3, kind
    if kind == "counts":
        n_outputs, likelihood = 1, lambda outputs: Poisson(outputs[:, 0].exp())
    module = nn.Linear(2, n_outputs, False).double()
    posterior = bayes.fit(module, X, y, likelihood, "laplace", UNIT_PRIOR, steps=200)

    def loss(weights):
        outputs = X @ weights.view(n_outputs, 2).T
        if kind == "counts":
            return (outputs[:, 0].exp() - y * outputs[:, 0]).sum() + weights @ weights / 2
        return nn.functional.cross_entropy(outputs, y, reduction="sum") + weights @ weights / 2

    mode = posterior.mode["weight"].flatten()
    assert torch.func.grad(loss)(mode).abs().max() < 1e-2
    draws = posterior.sample_weights(20_000)["weight"].flatten(1)
    whitened = draws @ torch.linalg.cholesky(torch.autograd.functional.hessian(loss, mode))
    assert (torch.linalg.eigvalsh(whitened.T.cov()).sqrt() - 1).abs().max() < 0.05


@pytest.mark.parametrize("n_rows", [5, 40])
def test_laplaces_predictive_is_the_conjugate_one(n_rows):
    (X, y), new = correlated(n_rows, 8, 0.5), torch.randn(6, 8).double()
    module = nn.Linear(8, 1, False).double()
    predictive = bayes.fit(module, X, y, known_noise(), "laplace", UNIT_PRIOR).predictive(new)
    mean, precision = exact(X, y)
    variance = (new @ precision.inverse() * new).sum(1) + NOISE**2
    torch.testing.assert_close(predictive.variance, variance, atol=0, rtol=1e-5)
    torch.testing.assert_close(predictive.mean, new @ mean, atol=1e-2, rtol=0)


def test_laplace_picks_the_noise_and_the_prior_of_highest_evidence():
    X = torch.randn(60, 30).double()
    y = X @ torch.randn(30).double() + 3 * torch.randn(60)
    y = (y - y.mean()) / y.std(correction=0)
    posterior = bayes.fit(nn.Linear(30, 1, False).double(), X, y, method="laplace", steps=400)

    values, vectors = torch.linalg.eigh(X @ X.T)
    scales = torch.logspace(-1.5, 0, 150).double()
    prior_sd, noise = torch.cartesian_prod(scales, scales).T
    variances = prior_sd[:, None] ** 2 * values + noise[:, None] ** 2
    best = (variances.log() + (y @ vectors) ** 2 / variances).sum(1).argmin()
    assert posterior.mode["likelihood.log_sd"].exp().item() == pytest.approx(
        noise[best].item(), rel=0.08
    )
    covariance = (X.T @ X / noise[best] ** 2 + torch.eye(30) / prior_sd[best] ** 2).inverse()
    sds = posterior.sample_weights(4000)["weight"][:, 0].std(0)
    assert (sds / covariance.diag().sqrt()).mean() == pytest.approx(1, abs=0.08)


def test_past_its_size_laplace_varies_the_layers_that_run_last(monkeypatch):
    class HeadFirst(nn.Module):
        def __init__(self):
            super().__init__()
            self.head, self.body = nn.Linear(6, 1), nn.Linear(3, 6)

        def forward(self, x):
            return self.head(self.body(x).tanh())

    module, (X, y) = HeadFirst(), correlated(40, 3)
    monkeypatch.setattr("bayes.inference.defaults.LARGEST_RANK", 10)
    with pytest.warns(UserWarning, match="last 7 of its 31"):
        posterior = bayes.fit(module, X, y, known_noise(), "laplace", UNIT_PRIOR, steps=0)
    features = nn.functional.pad(module.body(X).tanh().detach(), (0, 1), value=1).double()
    variance = (features @ exact(features, y)[1].inverse() * features).sum(1) + NOISE**2
    torch.testing.assert_close(posterior.predictive(X).variance, variance.float())
    torch.testing.assert_close(posterior.predictive(X).mean, module(X)[:, 0].detach())

    monkeypatch.setattr("bayes.inference.defaults.LARGEST_RANK", 6)
    with pytest.raises(ValueError, match="too large for method='laplace'"):
        bayes.fit(module, X, y, method="laplace")


@pytest.mark.parametrize("method", ["sampling", "laplace"])
def test_a_network_is_unsure_in_a_gap_in_any_units(method):
    X = torch.cat([torch.linspace(-2, -1, 30), torch.linspace(1, 2, 30)])[:, None]
    y = 5e4 + 1e3 * (X[:, 0].abs() + 0.1 * torch.randn(60))
    module = nn.Sequential(nn.Linear(1, 30), nn.ReLU(), nn.Linear(30, 1))
    posterior = bayes.fit(module, X, y, method=method, steps=1500)
    on_data = posterior.sample_predictions(X, 400).std(0).median()
    assert 15 < on_data < 60
    assert posterior.sample_predictions(torch.zeros(1, 1), 400).std() > 3 * on_data
    assert -posterior.predictive(X).log_prob(y).mean() < math.log(100) + 1.8


def test_laplace_keeps_the_spare_units_that_make_it_unsure_in_a_gap():
    """Hamiltonian Monte Carlo has an sd of 0.7 here, and Laplace with collapsed units 0.3."""
    x = torch.cat([torch.linspace(-2, -1, 40), torch.linspace(1, 2, 40)])
    y = torch.cos(2 * x) + 0.2 * x + 0.1 * torch.randn(80)
    module = nn.Sequential(nn.Linear(1, 50), nn.ReLU(), nn.Linear(50, 1))
    posterior = bayes.fit(module, x[:, None], y, method="laplace", prior=UNIT_PRIOR, steps=600)
    assert posterior.mode["0.weight"].hypot(posterior.mode["0.bias"][:, None]).quantile(0.2) > 0.1
    in_gap = posterior.sample_predictions(torch.linspace(-0.5, 0.5, 11)[:, None], 1000)
    assert 0.35 < in_gap.std(0).mean() < 1.4


def test_laplace_is_exact_for_a_linear_model_of_several_layers():
    class TwoBranches(nn.Module):
        def __init__(self):
            super().__init__()
            self.left, self.right = nn.Linear(2, 1, False), nn.Linear(2, 1, False)

        def forward(self, x):
            return self.left(x[:, :2]) + self.right(x[:, 2:])

    X, y = correlated(3, 4)
    posterior = bayes.fit(TwoBranches(), X, y, known_noise(), "laplace", UNIT_PRIOR, steps=200)
    mean = posterior.predictive(torch.eye(4)).mean.double()
    torch.testing.assert_close(mean, exact(X, y)[0], atol=0.01, rtol=0)


def test_a_heteroscedastic_likelihood_learns_each_rows_noise():
    X = torch.arange(400.0).remainder(2)[:, None]
    y = 70 + torch.tensor([2.0, 20.0]).repeat(200) * torch.randn(400)
    for method in ("sampling", "laplace"):
        posterior = bayes.fit(nn.Linear(1, 2), X, y, "heteroscedastic", method, steps=1000)
        sds = posterior.predictive(X[:2]).stddev
        torch.testing.assert_close(sds, y.view(-1, 2).std(0), atol=0, rtol=0.1)


def test_a_mixture_agrees_with_torchs_and_with_its_own_samples():
    means, sds = torch.randn(5, 3).double(), 0.2 + torch.rand(5, 3).double()
    mixture = Mixture([Normal(mean, sd) for mean, sd in zip(means, sds, strict=True)])
    shares = torch.distributions.Categorical(torch.ones(3, 5).double())
    oracle, value = torch.distributions.MixtureSameFamily(shares, Normal(means.T, sds.T)), means[:2]
    torch.testing.assert_close(mixture.log_prob(value), oracle.log_prob(value))
    torch.testing.assert_close((mixture.mean, mixture.variance), (oracle.mean, oracle.variance))
    torch.testing.assert_close(mixture.icdf(oracle.cdf(value)), value)
    samples = mixture.sample((40, 50))
    assert samples.shape == (40, 50, 3) and mixture.sample((2, 0)).shape == (2, 0, 3)
    assert stats.kstest(oracle.cdf(samples)[..., 0].flatten(), "uniform").pvalue > 1e-4


def test_r_hat_tells_apart_chains_that_agree_differ_and_drift():
    agreeing = torch.randn(1000, 4)
    differing, drifting = (
        agreeing + 3 * torch.arange(4),
        agreeing + torch.arange(1000)[:, None] / 100,
    )
    r_hats = split_r_hat(torch.stack([agreeing, differing, drifting], -1))
    assert r_hats[0] < 1.02 and r_hats[1:].min() > 1.5


def test_gradients_in_the_chains_coordinates_are_those_of_their_map():
    module, (X, y) = nn.Sequential(nn.Linear(2, 3), nn.Linear(3, 1)).double(), correlated(5, 2)
    problem = build_problem(module, X, y, "gaussian", None, 0, None, None, Progress("", 1, False))
    coordinates = Coordinates(problem)
    z, gradient = torch.randn(1, coordinates.size).double(), torch.randn(1, problem.size).double()
    whitened, pull_back = coordinates.whitened(z)
    nudged, _ = coordinates.whitened(z + 1e-7 * torch.eye(coordinates.size).double())
    expected = gradient @ (nudged - whitened).T / 1e-7
    torch.testing.assert_close(pull_back(gradient), expected, atol=1e-5, rtol=1e-5)
