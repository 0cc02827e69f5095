"""Predictive distributions against quadrature, their own samples and scipy."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, special, stats

from priorflow import Regressor
from priorflow.distributions import predictive
from priorflow.distributions.components import Gaussians
from priorflow.distributions.conformal import conformal_tail
from priorflow.distributions.mixture import Mixture
from priorflow.target.observed import Observed
from priorflow.target.target import Target, detect_grid_step

SMALL = {"n_members": 2, "hidden_size": 16, "max_steps": 40, "random_state": 0}
WHOLE_LINE = (-np.inf, np.inf)
CASES = {
    "mixture": {},
    "gaussian": {"head": "gaussian"},
    "spline": {"head": "spline", "n_blocks": 2, "preset": "fast"},
    "positive": {"support": (0, None)},
    "bounded spline": {"support": (0, 40), "head": "spline", "preset": "fast"},
    "point estimates": {"weight_uncertainty": False},
    "scale mixture": {"prior_pi": 0.5},
    **{name: {"model": name} for name in ("bayesian_mlp", "wide", "maf", "realnvp", "nsf")},
}


def skewed_table(n=200):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n, 2))
    return X, np.exp(0.8 * X[:, 0] + 0.4 * rng.normal(size=n))


@pytest.fixture(scope="module", params=CASES)
def dist(request):
    X, y = skewed_table()
    return Regressor(**SMALL, **CASES[request.param]).fit(X, y).predict_dist(X[:2])


def test_density_integrates_to_the_cdf_and_the_moments(dist):
    levels = stats.norm.cdf(np.linspace(-5.5, 5.5, 23))
    marks = dist.quantile(levels).T
    y = np.stack([np.interp(np.linspace(0, 22, 221), np.arange(23), m) for m in marks.T], 1)
    density = np.exp(dist.log_prob(y))

    def expect(values):
        return integrate.trapezoid(values * density, y, axis=0)

    area = integrate.cumulative_trapezoid(density, y, axis=0)
    np.testing.assert_allclose(area, dist.cdf(y[1:]), atol=5e-3)
    np.testing.assert_allclose(area[-1], 1, atol=5e-3)
    np.testing.assert_allclose(expect(y), dist.mean, rtol=0.01)
    np.testing.assert_allclose(np.sqrt(expect((y - dist.mean) ** 2)), dist.std, rtol=0.03)


def test_quantiles_invert_the_cdf(dist):
    levels = np.array([1e-6, 0.05, 0.5, 0.999])
    np.testing.assert_allclose(dist.cdf(dist.quantile(levels).T).T, [levels] * 2, rtol=1e-6)
    np.testing.assert_allclose(np.transpose(dist.interval(0.9)), dist.quantile([0.05, 0.95]))


def test_samples_follow_the_cdf(dist):
    draws = dist.sample(400, random_state=0)
    assert draws.shape == (400, 2)
    assert stats.kstest(dist.cdf(draws).ravel(), "uniform").pvalue > 1e-3
    np.testing.assert_array_equal(draws, dist.sample(400, random_state=0))


def test_log_prob_is_finite_throughout_the_support(dist):
    low, high = np.clip(dist.quantile([0, 1])[0], -1e30, 1e30)
    assert np.isfinite(dist.log_prob([low, high])).all()


def test_no_mass_lies_outside_the_support_even_far_from_the_data():
    X, y = skewed_table()
    model = Regressor(support=(0, 40), **SMALL).fit(X, np.where(y < 0.5, 0, y))
    dist = model.predict_dist([[-1e6, 0], [0, 0], [1e6, 1e6]])
    for values in (dist.sample(200, 0), dist.mean, dist.quantile([0, 1e-9, 1])):
        assert ((values >= 0) & (values <= 40)).all()
    assert (dist.cdf(-1e-9) == 0).all() and (dist.cdf(40) == 1).all()
    assert (dist.log_prob(-1e-9) == -np.inf).all() and np.isfinite(dist.log_prob(0)).all()
    with pytest.raises(ValueError, match="outside the support"):
        Regressor(support=(1, None)).fit(X, y)


def test_bounds_are_never_guessed():
    X, y = skewed_table()
    assert np.isfinite(Regressor(**SMALL).fit(X, y).predict_dist(X[:3]).log_prob(-5.0)).all()


@pytest.mark.parametrize("options", [{}, {"head": "spline"}, {"model": "nsf"}, {"support": (0, 9)}])
def test_a_grid_target_is_scored_by_mass(options):
    X, y = skewed_table()
    model = Regressor(**SMALL, **options).fit(X, np.round(2 * y.clip(max=5)) / 2)
    dist = model.predict_dist(X[:3])
    values = np.arange(-12, 40, 0.5)[:, None]
    masses = np.exp(dist.log_prob(values)) * 0.5
    assert model.grid_step_ == 0.5
    np.testing.assert_allclose(masses.sum(0), 1, atol=1e-3)
    np.testing.assert_allclose(masses.cumsum(0), dist.cdf(values), atol=1e-3)
    np.testing.assert_allclose((masses * values).sum(0), dist.mean, atol=0.01)
    np.testing.assert_array_equal(dist.log_prob(1.1), dist.log_prob(1.0))
    np.testing.assert_array_equal(
        dist.quantile(0.7), values[(masses.cumsum(0) >= 0.7).argmax(0), 0]
    )
    assert not (dist.sample(50) % 0.5).any()


def test_a_flow_bends_its_nodes_in_pieces_to_the_same_moments(monkeypatch):
    X, y = skewed_table()
    model, moments = Regressor("nsf", **SMALL).fit(X, y), []
    for at_once in (10**9, 1):
        monkeypatch.setattr("priorflow.distributions.mixture._FLOW_VALUES_AT_ONCE", at_once)
        dist = model.predict_dist(X[:3])
        moments.append([dist.mean, dist.std])
    np.testing.assert_allclose(*moments, rtol=1e-10)


def gaussians(log_weight, loc, scale):
    return Gaussians(log_weight, loc, np.arange(len(loc)), scale, np.zeros_like(loc))


def test_one_gaussian_is_scipys():
    mixture = Mixture(gaussians(*np.array([0, 2, 2.5]).reshape(3, 1, 1)), (0.0, np.inf))
    expected, z = stats.truncnorm(-2 / 2.5, np.inf, 2, 2.5), np.array([0.7])
    np.testing.assert_allclose(mixture.log_prob(Observed.exactly(z)), expected.logpdf(0.7))
    np.testing.assert_allclose(mixture.cdf(z), expected.cdf(0.7))
    np.testing.assert_allclose(mixture.quantile(z), expected.ppf(0.7))


def test_points_bins_and_open_ranges_share_one_likelihood():
    low, high = np.array([0.3, 0.3, 9.0, -np.inf]), np.array([0.3, 0.8, np.inf, -1.0])
    parts, law = gaussians(*np.array([0, 1, 0.5]).reshape(3, 1, 1).repeat(4, 2)), stats.norm(1, 0.5)
    expected = [law.logpdf(0.3), np.log(law.cdf(0.8) - law.cdf(0.3)), law.logsf(9), law.logcdf(-1)]
    np.testing.assert_allclose(parts.log_likelihood(Observed.between(low, high)), expected)


@given(st.integers(0, 10_000), st.floats(1e-6, 1 - 1e-6))
def test_quantiles_of_far_apart_spikes(seed, level):
    logits, loc, log_scale = 6 * np.random.default_rng(seed).normal(size=(3, 12, 8))
    parts = gaussians(special.log_softmax(logits, 0), loc, np.exp(log_scale.clip(max=1)) + 1e-3)
    mixture, levels = Mixture(parts, WHOLE_LINE), np.full(8, level)
    np.testing.assert_allclose(mixture.cdf(mixture.quantile(levels)), levels, atol=1e-9, rtol=0)


@given(st.integers(0, 10_000), st.sampled_from([1e-8, 1.0, 1e12]))
def test_the_target_map_is_invertible_with_the_slope_it_claims(seed, unit):
    rng = np.random.default_rng(seed)
    target = Target.fit(unit * rng.lognormal(sigma=1.5, size=100), None, WHOLE_LINE)
    y, nudge = unit * rng.normal(scale=30, size=20), unit * 1e-6
    assert target.asinh_range[0] < target.asinh_range[1]
    np.testing.assert_allclose(target.to_y(target.to_z(y)), y, rtol=1e-8)
    slope = (target.to_z(y + nudge) - target.to_z(y - nudge)) / (2 * nudge)
    np.testing.assert_allclose(np.exp(target.log_slope(y)), slope, rtol=1e-4)


@given(st.sampled_from([1e-9, 0.001, 0.1, 0.25, 1.0, 500.0]), st.integers(-1000, 1000))
def test_grids_are_found_at_any_scale_and_offset(step, start):
    rng = np.random.default_rng(0)
    values = (start + 0.3 + rng.choice([0, 2, 5, 9, 40], 60)) * step
    assert detect_grid_step(values) == pytest.approx(step)
    assert detect_grid_step(np.append(values, rng.normal(size=5) * step)) is None


def test_a_rows_answer_is_the_same_alone_in_a_crowd_and_recomputed(monkeypatch):
    X, y = skewed_table(600)
    model = Regressor(**SMALL).fit(X, y)
    alone = model.predict_dist(X[555:556])
    monkeypatch.setattr(predictive, "_COMPONENTS_TO_KEEP", 0)
    crowd = model.predict_dist(X)
    np.testing.assert_allclose(crowd.quantile(0.9)[555], alone.quantile(0.9), rtol=1e-9)
    np.testing.assert_allclose(crowd.log_prob(y)[555], alone.log_prob(y[555]), rtol=1e-9)


def test_wrong_shapes_and_levels_are_refused():
    X, y = skewed_table()
    dist = Regressor(**SMALL).fit(X, y).predict_dist(X[:5])
    with pytest.raises(ValueError, match="expected 5 values"):
        dist.log_prob(y[:4])
    with pytest.raises(ValueError, match=r"0\.9 is for 90%"):
        dist.interval(90)


@pytest.mark.parametrize(("n", "rank"), [(8, None), (9, 9), (19, 18), (20, 19)])
def test_conformal_ranks(n, rank):
    tails = np.linspace(0.49, 0.01, n)  # from the most ordinary row to the most extreme
    assert conformal_tail(tails, 0.9) == (0 if rank is None else tails[rank - 1])


def test_conformal_intervals_cover_although_the_model_is_poor():
    X, y = skewed_table(4000)
    poor = Regressor("wide", max_steps=1, conformal=True, validation_fraction=0.5, random_state=0)
    dist = poor.fit(X[:2000], y[:2000]).predict_dist(X[2000:])
    low, high = dist.interval(0.5)
    assert np.mean((low <= y[2000:]) & (y[2000:] <= high)) == pytest.approx(0.5, abs=0.05)
    assert np.isinf(dist.interval(0.9999)).all()


def test_several_targets_are_joint():
    rng = np.random.default_rng(0)
    # Enough rows that neither the fit nor its score is down to chance. Apart, they lose 1.6 nats.
    X, shared = rng.normal(size=(6000, 1)), rng.normal(size=6000)
    y = np.stack([X[:, 0] + shared, 100 * (shared + 0.2 * rng.normal(size=6000))], 1)
    model = Regressor(**SMALL | {"max_steps": 300}).fit(X[:5000], y[:5000])
    truth = stats.norm.logpdf(shared) + stats.norm.logpdf(y[:, 1], 100 * shared, 20)
    assert model.predict_dist(X[5000:]).log_prob(y[5000:]).mean() == pytest.approx(
        truth[5000:].mean(), abs=0.2
    )
    dist = model.predict_dist([[1.0]])
    draws = dist.sample(2000, random_state=0)[:, 0]
    assert np.corrcoef(draws.T)[0, 1] > 0.9
    np.testing.assert_allclose(dist.std[0], draws.std(0), rtol=0.1)
    np.testing.assert_allclose((dist.mean[0] - draws.mean(0)) / dist.std[0], 0, atol=0.1)
    np.testing.assert_allclose(dist.cdf(dist.quantile(0.3)), 0.3, atol=0.01)
