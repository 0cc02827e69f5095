import math
import runpy
from pathlib import Path

import numpy as np
import pytest
import torch
from scipy import stats
from torch import distributions as dist

from flows.inference import InferenceWarning, infer
from flows.inference.agreement import disagreement
from flows.inference.diagnostics import log_evidence_error, pareto_khat
from flows.inference.importance import Draws
from flows.inference.prior import Prior
from flows.inference.student import Mixture

KNOWN = runpy.run_path(str(Path(__file__).parents[3] / "experiments/studies/inference/problems.py"))
PROBLEMS = KNOWN["PROBLEMS"] | {"funnel": lambda: KNOWN["funnel"](3)}
UNIT = {"x": dist.Normal(0.0, 1.0)}


@pytest.mark.parametrize("name", PROBLEMS)
def test_evidence_and_probabilities_match_quadrature(name):
    problem, rows = PROBLEMS[name](), []

    def log_likelihood(theta):
        rows.append(len(theta))
        return problem.log_likelihood(theta).numpy()

    posterior = infer(log_likelihood, problem.prior, seed=11)
    shares = problem.region(posterior.sample(20_000)).bincount(minlength=3) / 20_000
    assert shares.tolist() == pytest.approx(problem.shares.tolist(), abs=0.05)
    miss = abs(posterior.log_evidence - problem.log_evidence)
    assert miss < 5 * posterior.log_evidence_error < 0.25 and miss < 0.1
    assert posterior.calls == sum(rows) and (name == "modes_10" or posterior.calls < 35_000)


def test_gradients_find_narrow_modes_that_few_starts_slope_toward():
    problem = KNOWN["scattered_modes"](10, (1.0, 0.5, 0.3), 3)
    posterior = infer(problem.log_likelihood, problem.prior, differentiable=True, seed=3)
    shares = problem.region(posterior.draws).bincount(posterior.weights, 3)
    assert shares.tolist() == pytest.approx(problem.shares.tolist(), abs=0.05)


def test_failed_solves_have_no_mass_at_physical_scales():
    prior = {"rate": dist.Uniform(0.0, 2e-4), "volume": dist.Uniform(1e6, 1e6 + 1)}

    def log_likelihood(theta):
        assert theta.dtype == torch.float64 and (theta[:, 0] >= 0).all()
        values = stats.norm.logpdf(theta[:, 1].numpy(), 1e6 + 0.5, 1e-3)
        values[theta[:, 0].numpy() > 5e-5] = np.nan
        theta.zero_()  # A careless model must not reach the sampler's own points.
        return values.squeeze()

    with pytest.warns(InferenceWarning, match="fails right beside"):
        posterior = infer(log_likelihood, prior, effort=0.5)
    assert posterior.log_evidence == pytest.approx(math.log(0.25), abs=0.1)
    assert posterior.draws[:, 0].max() <= 5e-5
    assert posterior.summary()["volume"]["sd"] == pytest.approx(1e-3, rel=0.1)


def test_a_posterior_of_256_narrow_modes_defeats_it_and_it_says_so():
    problem = KNOWN["corners"]()
    with pytest.warns(InferenceWarning) as caught:
        posterior = infer(problem.log_likelihood, problem.prior, effort=0.25)
    assert [str(warning.message) for warning in caught] == posterior.warnings
    assert "independent runs disagree" in repr(posterior)


def test_a_seed_decides_the_answer_and_global_state_is_left_alone(capsys):
    def run(seed, **options):
        return infer(lambda t: -t[:, 0].square(), UNIT, seed=seed, effort=0.25, **options).sample(9)

    state, first = torch.get_rng_state(), run(1)
    assert torch.equal(state, torch.get_rng_state()) and capsys.readouterr().err == ""
    torch.manual_seed(5)
    with torch.no_grad():
        assert torch.equal(first, run(1, progress=True)) and not torch.equal(first, run(2))
    assert "calls" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("log_likelihood", "prior", "message"),
    [
        (lambda t: t, UNIT, "one value for each row"),
        (lambda t: t.sum(), UNIT, "one value for each row"),
        (lambda t: None, UNIT, "tensor or an array"),
        (lambda t: t[:, 0] * math.nan, UNIT, "finite at only 0"),
        (lambda t: t[:, 0].abs() * math.inf, UNIT, r"\+inf"),
        (torch.sum, {"n": dist.Poisson(3.0)}, "'n', a Poisson, must be continuous"),
        (torch.sum, {"x": stats.norm()}, "torch distributions"),
        (torch.sum, {}, "dict of names"),
    ],
)
def test_bad_input_is_explained(log_likelihood, prior, message):
    with pytest.raises((ValueError, TypeError), match=message):
        infer(log_likelihood, prior)


@pytest.mark.parametrize(
    ("prior", "reference"),
    [
        (dist.Uniform(1e3, 3e3), stats.uniform(1e3, 2e3)),
        (dist.LogNormal(13.0, 1.0), stats.lognorm(1, scale=math.exp(13))),
        (dist.Gamma(2.0, 1e4), stats.gamma(2, scale=1e-4)),
        (dist.Beta(0.5, 2.0), stats.beta(0.5, 2)),
        (dist.HalfCauchy(5.0), stats.halfcauchy(scale=5)),
        (dist.Pareto(2.0, 3.0), stats.pareto(3, scale=2)),
        (dist.VonMises(0.0, 1.0), stats.vonmises(1)),
        (
            dist.TransformedDistribution(dist.Uniform(-9.0, 2.0), dist.ExpTransform()),
            stats.loguniform(math.exp(-9), math.exp(2)),
        ),
    ],
    ids=lambda value: type(value).__name__,
)
def test_a_prior_keeps_its_distribution_in_free_coordinates(prior, reference):
    space = Prior({"x": prior})
    free = torch.linspace(-15, 15, 30_001, dtype=torch.float64)[:, None]
    below = space.log_prob(free).exp().cumsum(0) / 1000
    np.testing.assert_allclose(below, reference.cdf(space.to_theta(free)[:, 0]), atol=2e-3)
    middle = free[12_000:18_000]
    torch.testing.assert_close(space.to_free(space.to_theta(middle)), middle)
    torch.testing.assert_close(space.warp(space.unwarp(middle)), middle)


def test_joint_priors_against_their_conjugate_forms():
    counts, covariance = torch.tensor([5.0, 2.0, 9.0]), torch.tensor([[1.0, 0.8], [0.8, 1.0]])
    prior = {
        "p": dist.Dirichlet(torch.ones(3)),
        "m": dist.MultivariateNormal(torch.zeros(2), covariance),
    }
    posterior = infer(lambda t: (counts * t[:, :3].log()).sum(1) + t[:, 3], prior)
    means = [row["mean"] for row in posterior.summary().values()]
    assert means[:3] == pytest.approx(((counts + 1) / 19).tolist(), abs=0.01)
    assert means[3:] == pytest.approx([1.0, 0.8], abs=0.08)
    exact = math.log(2) + float((counts + 1).lgamma().sum()) - math.lgamma(19) + 0.5
    assert posterior.log_evidence == pytest.approx(exact, abs=0.05)


@pytest.mark.parametrize("shape", [-0.3, 0.3, 1.0])
def test_khat_recovers_a_known_tail(shape):
    weights = stats.genpareto(shape).rvs(400_000, random_state=0)
    assert pareto_khat(torch.tensor(weights).log() - 900) == pytest.approx(shape, abs=0.15)


def test_the_evidence_error_is_the_spread_of_repeats():
    log_weights = torch.randn(500, 2000, dtype=torch.float64)
    error = np.mean([log_evidence_error(row) for row in log_weights])
    assert error == pytest.approx(float(log_weights.logsumexp(1).std()), rel=0.15)


def test_the_mixture_draws_from_its_density_and_nudges_keep_it():
    values = ([0.3, 0.7], [[-2.0], [1.0]], [[[0.5]], [[1.5]]])
    shares, means, factors = (torch.tensor(value, dtype=torch.float64) for value in values)
    mixture, generator = Mixture(shares.log(), means, factors), torch.Generator().manual_seed(0)
    parts = stats.t(6, [-2, 1], [0.5, 1.5])
    points = mixture.sample(40_000, generator)
    np.testing.assert_allclose(mixture.log_prob(points).exp(), parts.pdf(points) @ values[0])
    for _ in range(10):
        points = mixture.nudge(points, 0.7, generator)
    assert stats.kstest(points[:, 0], lambda x: parts.cdf(x[:, None]) @ values[0]).pvalue > 1e-4


def test_runs_that_match_in_evidence_and_marginals_can_still_disagree():
    def diagonal(sign):
        means = torch.tensor([[3.0, 3.0 * sign], [-3.0, -3.0 * sign]], dtype=torch.float64)
        factors = 0.1 * torch.eye(2, dtype=torch.float64).expand(2, 2, 2)
        return Mixture(torch.full_like(means[0], math.log(0.5)), means, factors)

    def compare(*proposals):
        points = [proposal.sample(2000, torch.default_generator) for proposal in proposals]
        heights = [q.log_prob(x) for q, x in zip(proposals, points, strict=True)]
        batches = list(map(Draws, points, heights, heights))
        return disagreement(proposals, batches, Prior(dist.Normal(torch.zeros(2), 1.0)))

    assert compare(diagonal(1), diagonal(1)) is None
    assert "100% of the mass" in compare(diagonal(1), diagonal(-1))
