"""Posteriors that lie far from their priors, are badly scaled, or are funnels."""

import math

import numpy as np
import pytest
import torch
from scipy import stats
from torch.distributions import HalfCauchy, LogNormal, Normal, Uniform

from flows.inference import Flat, InferenceWarning, Posterior, infer
from flows.inference.convergence import convergence
from flows.inference.diagnostics import bridge
from flows.inference.student import standard
from flows.inference.transport import Transported, fit_transport, pull_back

both_ways = pytest.mark.parametrize("differentiable", [False, True])
UNIT = {"x": Normal(0.0, 1.0)}


def moments(posterior):
    return np.array([[row["mean"], row["sd"]] for row in posterior.summary().values()]).T


def assert_moments(posterior, means, sds):
    found_means, found_sds = moments(posterior)
    np.testing.assert_allclose((found_means - np.array(means)) / np.array(sds), 0, atol=0.15)
    np.testing.assert_allclose(found_sds, sds, rtol=0.15)


@both_ways
def test_a_mode_that_the_prior_hides_is_found_and_the_conflict_named(differentiable):
    y = 15 + 0.01 * torch.randn(30, dtype=torch.float64)
    prior = {"mean": Normal(0.0, 1.0), "sd": HalfCauchy(2.5)}

    def log_likelihood(mean, sd):
        return Normal(mean, sd).log_prob(y).sum(1)

    with pytest.warns(InferenceWarning, match="prior of 'mean' conflicts with the data"):
        posterior = infer(log_likelihood, prior, differentiable=differentiable, effort=0.5)
    axes = 15 + torch.linspace(-0.03, 0.03, 200).double(), torch.linspace(1e-3, 0.03, 200).double()
    grid = torch.cartesian_prod(*axes)
    log_mass = log_likelihood(grid[:, :1], grid[:, 1:]) + math.log(0.06 * 0.029 / 199**2)
    log_mass += prior["mean"].log_prob(grid[:, 0]) + prior["sd"].log_prob(grid[:, 1])
    mean = log_mass.softmax(0) @ grid
    assert_moments(
        posterior, mean.tolist(), (log_mass.softmax(0) @ (grid - mean) ** 2).sqrt().tolist()
    )
    assert posterior.log_evidence == pytest.approx(float(log_mass.logsumexp(0)), abs=0.1)
    assert len(posterior.warnings) == 1


def test_a_posterior_that_annealing_cannot_reach():
    with pytest.warns(InferenceWarning, match="conflicts with the data"):
        posterior = infer(lambda t: -0.5 * ((t[:, 0] - 3e3) / 0.01) ** 2, UNIT, effort=0.25)
    variance = 1 / (1 + 1e4)
    assert_moments(posterior, [3e7 * variance], [variance**0.5])
    exact = stats.norm(0, (1 + 1e-4) ** 0.5).logpdf(3e3) + math.log(0.01 * (2 * math.pi) ** 0.5)
    assert posterior.log_evidence == pytest.approx(exact, abs=0.1)


@both_ways
def test_a_regression_with_flat_priors_at_awkward_scales(differentiable):
    x = 2000 + 10 * torch.rand(60, dtype=torch.float64)
    y = 3e4 * x - 5e7 + 2e4 * torch.randn(60, dtype=torch.float64)
    posterior = infer(
        lambda slope, offset, sd: Normal(slope * x + offset, sd).log_prob(y).sum(1),
        {"slope": Flat(), "offset": Flat(), "sd": Flat(low=0.0)},
        differentiable=differentiable,
    )
    fit = stats.linregress(x, y)
    squares = float((y - fit.slope * x - fit.intercept).square().sum())
    sd = (squares / 2) ** 0.5 * stats.gengamma(57 / 2, -2).rvs(100_000, random_state=0)
    errors = np.array([fit.stderr, fit.intercept_stderr]) * (58 / 55) ** 0.5
    assert_moments(posterior, [fit.slope, fit.intercept, sd.mean()], [*errors, sd.std()])
    assert posterior.log_evidence is None and "no log evidence" in repr(posterior)


@both_ways
def test_an_improper_posterior_gets_a_warning(differentiable):
    with pytest.warns(InferenceWarning):
        infer(
            lambda t: -t[:, 0].square(),
            {"x": Flat(2)},
            differentiable=differentiable,
            effort=0.25,
            budget=3000,
        )


def test_a_centred_hierarchy_by_chains(tmp_path):
    y, errors = torch.tensor([28.0, 8, -3, 7, -1]), torch.tensor([15.0, 10, 16, 11, 9])
    prior = {"tau": HalfCauchy(5.0), "effects": lambda tau: Normal(torch.zeros(5), tau)}
    with torch.no_grad():
        posterior = infer(
            lambda *, effects: Normal(effects, errors).log_prob(y).sum(1),
            prior,
            differentiable=True,
        )
    tau = torch.arange(0.005, 200, 0.01, dtype=torch.float64)
    log_mass = Normal(0, errors.hypot(tau[:, None])).log_prob(y).sum(1) + prior["tau"].log_prob(tau)
    draws = posterior.sample_by_name(20_000)["tau"]
    for cut in (0.5, 3.0, 10.0):
        exact = float(log_mass.softmax(0)[tau < cut].sum())
        assert (draws < cut).double().mean() == pytest.approx(exact, abs=0.04)
    exact = float(log_mass.logsumexp(0)) + math.log(0.01)
    assert posterior.log_evidence == pytest.approx(exact, abs=0.06)
    assert max(posterior.r_hat.values()) < 1.05 and posterior.effective_size > 1000
    posterior.save(tmp_path / "saved")
    assert repr(Posterior.load(tmp_path / "saved")) == repr(posterior)


def test_sixty_correlated_parameters_against_their_conjugate_form():
    design = torch.randn(80, 60, dtype=torch.float64).cumsum(1) * torch.logspace(-2, 3, 60)
    y = design @ torch.randn(60, dtype=torch.float64) + torch.randn(80)
    posterior = infer(
        lambda t: Normal(t @ design.T, 1.0).log_prob(y).sum(1),
        {"b": Normal(torch.zeros(60), 1.0)},
        differentiable=True,
    )
    precision = design.T @ design + torch.eye(60)
    mean = torch.linalg.solve(precision, design.T @ y)
    assert_moments(posterior, mean.tolist(), precision.inverse().diagonal().sqrt().tolist())
    exact = float((y - design @ mean).square().sum() + mean @ mean + precision.logdet())
    assert posterior.log_evidence == pytest.approx(-exact / 2 - 40 * math.log(2 * math.pi), abs=0.1)


def test_gradients_weigh_separate_modes():
    def log_likelihood(t):
        return torch.logaddexp(
            Normal(-5.0, 1.0).log_prob(t).sum(1), Normal(5.0, 0.3).log_prob(t).sum(1) + math.log(3)
        )

    posterior = infer(log_likelihood, Uniform(-10 * torch.ones(3), 10), differentiable=True)
    assert posterior.weights[posterior.draws[:, 0] > 0].sum() == pytest.approx(0.75, abs=0.04)


@pytest.mark.parametrize(
    "function", [lambda t: t.numpy()[:, 0], lambda t: -(t.detach()[:, 0] ** 2)]
)
def test_a_likelihood_without_a_gradient_is_named(function):
    with pytest.raises(TypeError, match="must be torch code"):
        infer(function, UNIT, differentiable=True)


@both_ways
@pytest.mark.parametrize("budget", [1000, 5000])
def test_a_budget_is_kept(budget, differentiable):
    rows = []

    def log_likelihood(t):
        rows.append(len(t))
        return Normal(t, 1.0).log_prob(torch.tensor(2.0)).sum(1)

    prior = {"x": Normal(torch.zeros(2), 1.0)}
    posterior = infer(log_likelihood, prior, budget=budget, differentiable=differentiable)
    assert posterior.calls == sum(rows) <= budget
    assert moments(posterior)[0] == pytest.approx([1, 1], abs=0.2)


def test_a_budget_that_runs_out_gives_an_answer_and_says_so():
    prior = {"tau": LogNormal(0.0, 2.0), "x": lambda tau: Normal(torch.zeros(5), tau)}
    with pytest.warns(InferenceWarning) as caught:
        posterior = infer(lambda t: -t[:, 1].square(), prior, differentiable=True, budget=3000)
    assert posterior.calls <= 3000 and "calls ran out" in str(caught[0].message)


@both_ways
@pytest.mark.usefixtures("torch_validates")
def test_rows_that_torch_refuses_are_failed_solves_but_a_bug_is_raised(differentiable):
    def run(sd):
        return infer(
            lambda t: Normal(0.0, sd(t[:, 0])).log_prob(torch.linspace(-1, 1, 50)[:, None]).sum(0),
            {"x": Normal(0.6, 0.3)},
            differentiable=differentiable,
            effort=0.25,
        )

    assert run(lambda x: x).failures > 0
    with pytest.raises(ValueError, match="Expected parameter scale"):
        run(lambda x: -x.abs())


def test_the_flow_learns_a_funnel_from_its_gradients():
    def log_density(x):
        rest = Normal(1.0, (x[:, 2:3] / 2).exp()).log_prob(x[:, :2]).sum(1)
        return rest + Normal(0.0, 3.0).log_prob(x[:, 2])

    noise = torch.randn(500, 3, dtype=torch.float64)
    points = torch.cat([1 + noise[:, :2] * (1.5 * noise[:, 2:]).exp(), 3 * noise[:, 2:]], 1)
    gradients = torch.func.grad(lambda x: log_density(x).sum())(points)
    transport = fit_transport(points, gradients)
    assert torch.add(*pull_back(transport, points, gradients)).norm(dim=1).mean() < 0.3
    proposal = Transported(transport, standard(3))
    draws = proposal.sample(5000, torch.default_generator)
    assert (log_density(draws) - proposal.log_prob(draws)).exp().mean() == pytest.approx(
        1, abs=0.05
    )


def test_bridge_sampling_finds_a_constant_and_knows_its_error():
    target, proposal = Normal(0.0, 1.0), Normal(1.5, 0.7)

    def log_weights(x):
        return (7 + target.log_prob(x) - proposal.log_prob(x)).double()

    runs = [
        bridge(log_weights(target.sample((300,))), 300, log_weights(proposal.sample((900,))))
        for _ in range(60)
    ]
    estimates, errors = np.array(runs).T
    assert estimates.mean() == pytest.approx(7, abs=0.04)
    assert errors.mean() == pytest.approx(estimates.std(), rel=0.35)


def test_r_hat_and_effective_sizes_match_arviz():
    arviz = pytest.importorskip("arviz")
    draws = torch.randn(4, 600, 3, dtype=torch.float64)
    for step in range(1, 600):
        draws[:, step, 0] += 0.8 * draws[:, step - 1, 0]
    draws[0, :, 1] *= 3
    draws[..., 2] = draws[..., 2].round()
    r_hat, sizes = convergence(draws)
    for column in range(3):
        chains = draws[..., column].numpy()
        assert r_hat[column] == pytest.approx(float(arviz.rhat(chains)), abs=0.003)
        assert sizes[column] == pytest.approx(float(arviz.ess(chains)), rel=0.05)
