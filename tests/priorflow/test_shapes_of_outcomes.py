"""Outcomes that a bell curve suits badly: events, bounded amounts, trials and unfinished times."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, stats
from scipy.special import expit

from priorflow import Classifier, Regressor, censored, load
from priorflow.distributions.components import Gaussians
from priorflow.distributions.mixture import Mixture
from priorflow.distributions.steady import SteadyDistribution
from priorflow.members import Linear, Member, Networks, Trees
from priorflow.target.observed import Observed
from priorflow.target.target import Target

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
SEEDS = st.integers(0, 2**31 - 1)
DRAWS = {
    "zero_one": lambda rng, s: rng.random(len(s)) < expit(s - 1.7),
    "counts": lambda rng, s: rng.poisson(0.2 * np.exp(0.6 * s)),
    "long_tail": lambda rng, s: rng.lognormal(s, 1.2),
    "zeros": lambda rng, s: (rng.random(len(s)) < expit(s)) * rng.gamma(1, np.exp(s)),
    "ratings": lambda rng, s: 1 + rng.binomial(4, expit(s + 1)),
}


def inside(dist, y):
    low, high = dist.interval(0.9)
    return (low <= y) & (y <= high)


@given(SEEDS, st.sampled_from(list(DRAWS)), st.sampled_from(["linear", "trees"]), st.booleans())
def test_means_add_up_to_the_training_total(seed, kind, member, has_exposure):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame({"x": rng.normal(size=250), "years": rng.uniform(0.5, 2, 250)})
    y, weights = DRAWS[kind](rng, X["x"].to_numpy()).clip(0, 40) * 1.0, rng.uniform(1, 3, 250)
    exposure = "years" if has_exposure else None
    model = Regressor(members=[member], exposure=exposure, preset="fast", random_state=seed)
    means = model.fit(X, y, sample_weight=weights).predict(X)
    assert weights @ means == pytest.approx(weights @ y, rel=0.01)
    assert means.min() >= 0


@pytest.mark.parametrize("curve", [0, 3])
def test_the_total_is_not_kept_at_the_cost_of_a_small_segment(curve):
    rng = np.random.default_rng(0)
    X = np.column_stack([rng.random(600) < 0.065, rng.normal(size=600)])
    y = rng.normal(100 + 40 * X[:, 0] + curve * np.exp(X[:, 1] / 2), 3)
    errors = Regressor(members=[Linear(style="ridge")], random_state=0).fit(X, y).predict(X) - y
    assert abs(errors[X[:, 0] == 1].mean()) < 1.5


@pytest.mark.parametrize("keywords", [{"preset": "fast"}, {"model": "bayesian_mlp"}])
def test_networks_keep_totals_too(keywords):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(300, 2))
    y = DRAWS["zero_one"](rng, X[:, 0]) * 1.0
    for targets in (y, np.column_stack([y + X[:, 1], np.exp(X[:, 0] + y)])):
        model = Regressor(max_steps=40, random_state=0, **keywords).fit(X, targets)
        assert model.predict(X).sum(0) == pytest.approx(targets.sum(0), rel=0.02)


@given(SEEDS, st.integers(2, 4), st.sampled_from(["linear", "trees", "forest"]))
def test_probabilities_add_up_to_the_base_rates(seed, n_classes, member):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(200, 2))
    y = (X[:, :1] * np.arange(n_classes) / 2 + rng.gumbel(size=(200, n_classes))).argmax(1)
    model = Classifier(members=[member], preset="fast", random_state=seed).fit(X, y)
    assert model.predict_proba(X).mean(0) == pytest.approx(np.bincount(y) / 200, abs=0.002)


@pytest.mark.parametrize("seed", range(4))
def test_a_rare_event_s_risk_keeps_rising_along_a_skewed_column(seed):
    rng = np.random.default_rng(seed)
    X = np.column_stack([rng.lognormal(0, 0.6, 2900), rng.normal(size=(2900, 3))])
    y = rng.random(2900) < expit(1.25 * X[:, 0] - 5.6)
    model = Classifier(members=["linear"], preset="fast", random_state=seed).fit(X, y)
    assert model.predict_proba([[6.0, 0, 0, 0]])[0, 1] > 0.5  # the truth is 0.87


def test_a_refit_that_went_wrong_is_not_kept():
    class Fragile(Member):
        def learn(self, examples, rng):
            slopes = np.linalg.lstsq(examples.rows.dense(), examples.y)[0]
            return -slopes if len(examples) == 200 else slopes

        def predict(self, state, rows):
            return rows.dense() @ state

    rng = np.random.default_rng(0)
    X = rng.normal(size=(200, 2))
    y = X[:, 0] + 0.3 * rng.normal(size=200)
    assert Regressor(members=[Fragile()], random_state=0).fit(X, y).score(X, y) > 0.8


@pytest.mark.parametrize("member", ["linear", "trees", "forest", "kernel"])
def test_every_member_s_noise_follows_the_columns(member):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"x": rng.normal(size=4600), "site": rng.choice(list("abcde"), 4600)})
    is_noisy = (X["site"] == "e").to_numpy()
    y = X["x"].to_numpy() + rng.normal(0, np.where(is_noisy, 1.5, 0.3))
    model = Regressor(members=[member], preset="fast", random_state=0).fit(X[:600], y[:600])
    is_inside = inside(model.predict_dist(X[600:]), y[600:])
    assert is_inside[is_noisy[600:]].mean() > 0.76
    assert is_inside[~is_noisy[600:]].mean() < 0.96


@pytest.mark.parametrize("bound", [1.0, 100.0, np.inf])
def test_little_mass_lies_beyond_a_bound_that_the_rows_keep(bound, tmp_path):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(2500, 2))
    means = expit(X[:, 0])
    y = rng.gamma(1.2, means) if np.isinf(bound) else bound * rng.beta(3 * means, 3 - 3 * means)
    Regressor(members=["trees"], random_state=0).fit(X[:500], y[:500]).save(tmp_path / "model")
    dist = load(tmp_path / "model").predict_dist(X[500:])
    assert max(dist.cdf(0).mean(), dist.sf(bound).mean()) < 3 / 500
    assert np.isfinite(dist.log_prob(-0.001)).all()  # unlikely, and not impossible
    assert 0.83 < inside(dist, y[500:]).mean() < 0.96


@given(st.sampled_from([0.0, 0.02, 1.0]), st.sampled_from([0.0, 0.3]), st.floats(0.01, 0.99))
def test_a_leaking_mixture_agrees_with_quadrature(low_leak, high_leak, level):
    weights, loc, scale = np.array([[0.3], [0.7]]), np.array([[-0.4], [0.8]]), np.ones((2, 1))
    parts = Gaussians(np.log(weights), loc, np.zeros(2, int), scale, 0 * scale)
    mixture = Mixture(parts, (-0.5, 1.5), (low_leak, high_leak))

    def height(z):
        factor = low_leak if z < -0.5 else high_leak if z > 1.5 else 1.0
        return factor * float(weights[:, 0] @ stats.norm.pdf(z, loc[:, 0]))

    def area(stop):
        return integrate.quad(height, -12, stop, points=[p for p in (-0.5, 1.5) if p < stop])[0]

    z = mixture.quantile(np.array([level]))
    assert area(z[0]) / area(12) == pytest.approx(level, abs=1e-6)
    assert mixture.cdf(z) == pytest.approx(level, abs=1e-8)
    assert np.exp(mixture.log_mass(z, z + np.inf)) == pytest.approx(1 - level, abs=1e-8)
    assert np.exp(mixture.log_prob(Observed.exactly(z))) == pytest.approx(height(z[0]) / area(12))
    draws = mixture.sample(4000, np.random.default_rng(0))
    assert (draws <= z).mean() == pytest.approx(level, abs=0.04)


@pytest.mark.parametrize("sign", [1, -1])
def test_ranges_are_narrow_over_many_decades(sign):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1500, 2))
    y = sign * np.exp(3 * X[:, 0] + 0.1 * rng.normal(size=1500))
    model = Regressor(members=["linear"], random_state=0).fit(X[:500], y[:500])
    low, high = model.predict_dist(X[500:]).interval(0.9)
    ratios = (high - low) / (np.exp(3 * X[500:, 0]) * 2 * np.sinh(0.1645))
    assert np.quantile(ratios, 0.95) < 1.3


@given(st.integers(1, 60), st.floats(0.02, 0.98), st.floats(0.001, 0.5))
def test_the_steady_law_agrees_with_its_own_draws_and_sums(most, share, spread):
    mean = np.array([most * share])
    law = SteadyDistribution(
        np.array([most * 1.0]), mean, spread * mean * (most - mean), np.zeros((1, 1))
    )
    counts = np.arange(most + 1.0)
    masses = np.exp([law.log_prob(np.array([count]))[0] for count in counts])
    assert masses.sum() == pytest.approx(1) and masses @ counts == pytest.approx(mean[0])
    assert [law.cdf(np.array([c]))[0] for c in counts] == pytest.approx(masses.cumsum(), abs=1e-9)
    assert law.moments().aleatoric ** 2 == pytest.approx(masses @ (counts - mean) ** 2, rel=0.03)
    draws = law.sample(4000, np.random.default_rng(0))
    assert (draws <= counts).mean(0) == pytest.approx(masses.cumsum(), abs=0.04)


@pytest.mark.parametrize("has_trials", [True, False])
def test_counts_can_be_steadier_than_poisson(has_trials, tmp_path):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"x": rng.normal(size=2000), "booked": rng.integers(5, 60, 2000)})
    truth = stats.binom(X["booked"].to_numpy(copy=True), expit(2 + 0.4 * X["x"]))
    y = truth.rvs(random_state=rng)
    X["booked"] *= 1.0 if has_trials else 0.13
    model = Regressor(exposure="booked", members=["linear"], random_state=0).fit(X[:800], y[:800])
    model.save(tmp_path / "model")
    dist = load(tmp_path / "model").predict_dist(X)
    assert np.median(dist.std / truth.std()) == pytest.approx(1, abs=0.2)
    assert (truth.logpmf(y) - dist.log_prob(y))[800:].mean() < (0.06 if has_trials else 0.2)
    assert not has_trials or not dist.sf(X["booked"]).any()


@pytest.mark.parametrize("shape", [0.8, 1.0, 1.6])
def test_ranges_hold_past_the_end_of_a_study(shape):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(5000, 2))
    times = np.exp(0.3 * X[:, 0]) * rng.weibull(shape, 5000)
    end = np.quantile(times, 0.1)
    y = censored(np.minimum(times, end), np.where(times <= end, times, np.inf))
    model = Regressor(support=(0, None), members=["linear"], random_state=0)
    dist = model.fit(X[:3000], y[:3000]).predict_dist(X[3000:])
    with pytest.warns(UserWarning, match="past the end of the follow-up"):
        assert inside(dist, times[3000:]).mean() > 0.8
    low, high = dist.sum().interval(0.99)
    assert low < times[3000:].sum() < high


@pytest.mark.parametrize("keywords", [{"model": "nsf"}, {"head": "spline"}])
def test_a_density_is_refused_for_counts(keywords):
    X = pd.DataFrame({"x": np.arange(40.0), "years": 1.5})
    with pytest.raises(ValueError, match="counts over an exposure"):
        Regressor(exposure="years", **keywords).fit(X, np.arange(40) % 3)


@pytest.mark.parametrize("parent", [Linear, Trees])
def test_a_subclass_of_a_member_is_used(parent):
    calls = set()

    class Noting(parent):
        def learn(self, examples, rng):
            calls.add("learn")
            return super().learn(examples, rng)

        def predict(self, state, rows):
            calls.add("predict")
            return super().predict(state, rows)

    X = np.random.default_rng(0).normal(size=(100, 2))
    model = Regressor(members=[Noting()], preset="fast", random_state=0).fit(X, X[:, 0])
    assert calls == {"learn", "predict"} and model.score(X, X[:, 0]) > 0.8


def test_a_subclass_of_the_networks_cannot_replace_their_training():
    class Own(Networks):
        def learn(self, examples, rng):
            return {}

    with pytest.raises(TypeError, match="subclass Member"):
        Regressor(members=[Own()]).fit([[0], [1], [2], [3]], [0.1, 1, 2, 3.2])


def test_a_few_normal_values_seldom_get_a_transform():
    samples = np.random.default_rng(0).normal(size=(40, 10))
    assert sum(Target.fit(y, None, (-np.inf, np.inf)).is_transformed for y in samples) <= 2


def test_the_total_does_not_move_a_sharp_peak_off_its_outcomes():
    """A tariff gives most bills almost exactly, and a tenth have a large extra charge."""
    rng, n = np.random.default_rng(0), 2500
    X = rng.uniform(18, 64, (n, 1))
    y = 2000 + 3 * X[:, 0] ** 2 + rng.normal(0, 20, n)
    y += (rng.random(n) < 0.1) * rng.uniform(3000, 25_000, n)
    model = Regressor(members=["networks"], preset="fast", random_state=0).fit(X[:800], y[:800])
    assert model.predict(X[:800]).sum() == pytest.approx(y[:800].sum(), rel=0.01)
    low, high = model.predict_dist(X[800:]).interval(0.9)
    assert np.mean((low <= y[800:]) & (y[800:] <= high)) > 0.8


@pytest.mark.parametrize("seed", range(3))
def test_chance_in_the_zeros_is_not_made_up_for_by_precise_amounts(seed):
    rng = np.random.default_rng(seed)
    X, is_sold = rng.normal(size=(2000, 1)), rng.random(2000) < 0.5
    y = (100 + 10 * X[:, 0] + rng.normal(0, 0.02, 2000)) * is_sold
    model = Regressor(members=["linear"], preset="fast", random_state=0).fit(X[:1000], y[:1000])
    test_nll = -model.predict_dist(X[1000:]).log_prob(y[1000:]).mean()
    assert test_nll == pytest.approx(model.validation_nll_, abs=0.25)
    assert model.predict(X[:1000]).sum() == pytest.approx(y[:1000].sum(), rel=0.02)


def test_the_validation_nll_of_accrued_amounts_is_in_their_own_units():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"x": rng.normal(size=600), "hours": rng.uniform(500, 1000, 600)})
    y = X["hours"] * rng.normal(10 + X["x"], 0.1)
    model = Regressor(members=["linear"], exposure="hours", random_state=0).fit(X[:300], y[:300])
    test_nll = -model.predict_dist(X[300:]).log_prob(y[300:]).mean()
    assert model.validation_nll_ == pytest.approx(test_nll, abs=0.3)


def test_a_small_tilt_is_that_of_the_density_by_quadrature():
    loc, scale = np.array([[0.0], [1.5]]), np.array([[0.05], [0.8]])
    mixture = Gaussians(np.log([[0.8], [0.2]]), loc, np.zeros(2, int), scale, 0 * scale)
    z = np.linspace(-5, 8, 20_001)
    density = 0.8 * stats.norm.pdf(z, 0, 0.05) + 0.2 * stats.norm.pdf(z, 1.5, 0.8)
    exact = density * np.exp(0.02 * z / mixture.sds())
    tilted = mixture.tilted(0.02, reach=4.0)
    assert tilted.mean_of(tilted.loc) == pytest.approx(np.average(z, weights=exact), abs=1e-3)
    assert tilted.mass_below(0.0) == pytest.approx(exact[z < 0].sum() / exact.sum(), abs=3e-3)
