"""Totals, against laws that are known and against many joint draws."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from priorflow import Regressor
from priorflow.distributions.total import Curve, Outcomes, Simulated, Total

LEVELS = np.array([0.005, 0.05, 0.5, 0.95, 0.995])
TARGETS = {
    "normal": lambda x, rng: rng.normal(x),
    "skewed": lambda x, rng: rng.lognormal(x / 3, 0.7),
    "zeros": lambda x, rng: (rng.random(len(x)) < 0.3) * rng.gamma(2, np.exp(x / 3)),
    "counts": lambda x, rng: rng.poisson(np.exp(x / 3)),
}


@pytest.fixture(scope="module", params=TARGETS)
def dist(request):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"x": rng.normal(size=10_000)})
    y = TARGETS[request.param](X["x"][:500], rng)
    return Regressor(members=["linear"], random_state=0).fit(X[:500], y).predict_dist(X)


@pytest.mark.parametrize("law", [stats.johnsonsu(1, 2), stats.johnsonsu(-2, 3), stats.lognorm(0.4)])
def test_a_curve_is_the_johnson_law_of_its_moments(law):
    mean, variance, skew, kurtosis = map(float, law.stats("mvsk"))
    curve, levels = Curve(mean, variance**0.5, skew, kurtosis), np.array([1e-9, *LEVELS])
    np.testing.assert_allclose(curve.quantile(levels), law.ppf(levels), rtol=1e-3)
    np.testing.assert_allclose(curve.tails(law.ppf(levels))[0], levels, rtol=0.01)
    np.testing.assert_allclose(curve.tails(law.isf(levels))[1], levels, rtol=0.01)


def test_simulated_tails_go_on_past_the_last_draw():
    draws = stats.expon.ppf((np.arange(3000) + 0.5) / 3000)
    total = Total(1.0, 1.0, Simulated(draws, 0.0, 30), Outcomes(0.0, np.inf))
    np.testing.assert_allclose(np.log(total.sf([1, 6, 20])), [-1, -6, -20], rtol=0.03)
    np.testing.assert_allclose(
        total.quantile([0, 1 - np.exp(-15), 1]), [[0, 15, np.inf]], rtol=0.03
    )


def test_a_large_total_has_smooth_tails_whatever_the_seed(dist):
    total = dist.sum(random_state=1)
    np.testing.assert_array_equal(total.quantile(LEVELS), dist.sum(random_state=2).quantile(LEVELS))
    chances = total.sf(total.mean + total.std * np.arange(12))
    assert (np.diff(np.log(chances)) < 0).all()
    np.testing.assert_allclose(total.cdf(total.quantile(LEVELS)[0]), LEVELS, rtol=0.02)


@pytest.mark.parametrize("n_rows", [2, 20, 150])
@pytest.mark.parametrize("has_weights", [False, True])
def test_a_total_is_that_of_the_joint_draws(dist, n_rows, has_weights):
    weights = np.linspace(-1, 2, n_rows) if has_weights else np.ones(n_rows)
    total, draws = dist[:n_rows].sum(weights), dist[:n_rows].sample(8000, 1, joint=True) @ weights
    assert total.std == pytest.approx(draws.std(), rel=0.08)
    points = np.quantile(draws, LEVELS, method="lower") + 1e-9
    np.testing.assert_allclose(total.cdf(points), (draws <= points[:, None]).mean(1), atol=0.035)
    if dist.grid_step and not has_weights:
        assert (total.sample(50, 0) % 1 == 0).all()


def test_a_total_of_nothing_is_zero(dist):
    for total in (dist[:0].sum(), dist[:9].sum(np.zeros(9))):
        assert (total.mean, total.std, *total.interval(), total.cdf(0)) == (0, 0, 0, 0, 1)
