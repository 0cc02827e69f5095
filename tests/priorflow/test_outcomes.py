"""Zeros, exposure and censoring, against simulations whose truth is known, and against scipy."""

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

from priorflow import Regressor, censored, load
from priorflow.distributions.components import Rates
from priorflow.distributions.counts import CountDistribution
from priorflow.target.atoms import detect_atoms
from priorflow.target.censoring import self_consistent

QUICK = {"preset": "fast", "n_members": 1, "hidden_size": 16, "max_steps": 120, "random_state": 0}


def table(n, seed):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame({"a": rng.normal(size=n), "b": rng.normal(size=n)})
    return X.assign(years=rng.uniform(0.2, 3, n)), rng


def zeros(X, rng):
    chance, log_size = special.expit(X["a"] - 1.5), 6 + 0.4 * X["b"]
    y = (rng.random(len(X)) < chance) * rng.lognormal(log_size, 0.7)
    return y, chance * np.exp(log_size + 0.245)


def capped(X, rng):
    latent = 2 + 2 * X["a"]
    draws = (latent.to_numpy() + rng.normal(size=(200, len(X)))).clip(0, 4)
    return draws[0], draws.mean(0)


def counts(X, rng):
    mean = X["years"] * np.exp(0.6 * X["a"] - 0.5)
    return rng.poisson(mean * rng.gamma(5, 0.2, len(X))), mean


def claims(X, rng):
    events, size = X["years"] * np.exp(0.5 * X["a"] - 1), np.exp(5 + 0.3 * X["b"])
    return rng.gamma(3 * rng.poisson(events), size / 3), events * size


def usage(X, rng):
    rate = np.exp(3 + 0.4 * X["a"])
    return rng.gamma(8 * X["years"], rate / 8), X["years"] * rate


OUTCOMES = {
    "zeros": (zeros, {}, [0.0]),
    "zeros in a support": (zeros, {"support": (0, None)}, [0.0]),
    "a floor and a cap": (capped, {}, [0.0, 4.0]),
    "counts": (counts, {"exposure": "years"}, []),
    "claims": (claims, {"exposure": "years"}, [0.0]),
    "usage": (usage, {"exposure": "years"}, []),
}


@pytest.fixture(scope="module", params=OUTCOMES)
def case(request):
    outcome, options, atoms = OUTCOMES[request.param]
    X, rng = table(3000, 0)
    y = np.asarray(outcome(X, rng)[0], float)
    model = Regressor(**QUICK, **options).fit(X, y)
    assert model.atoms_ == atoms
    X_new, rng = table(2000, 1)
    return model, X, y, X_new, *(np.asarray(part, float) for part in outcome(X_new, rng))


def test_intervals_hold_and_means_have_no_bias(case):
    model, _, _, X, y, mean = case
    dist = model.predict_dist(X)
    low, high = dist.interval(0.9)
    assert np.mean((low <= y) & (y <= high)) > 0.87
    assert dist.mean.sum() / mean.sum() == pytest.approx(1, abs=0.15)
    assert np.corrcoef(dist.mean, mean)[0, 1] > 0.93
    below, up_to = dist.cdf_below(y), dist.cdf(y)
    levels = below + np.random.default_rng(0).random(len(y)) * (up_to - below)
    assert stats.kstest(levels, "uniform").statistic < 0.06
    for atom in model.atoms_:
        assert np.exp(dist.log_prob(atom)).mean() == pytest.approx(np.mean(y == atom), abs=0.04)


def test_samples_quantiles_and_moments_agree(case):
    dist = case[0].predict_dist(case[3])[:3]
    draws = dist.sample(40_000, random_state=0)
    assert (np.abs(draws.mean(0) - dist.mean) < 0.03 * dist.std).all()
    np.testing.assert_allclose(draws.std(0), dist.std, rtol=0.15)
    for level in (0.03, 0.5, 0.97):
        cut = dist.quantile(level)
        assert (dist.cdf_below(cut) < level + 1e-6).all()
        assert (dist.cdf(cut) > level - 1e-6).all()
        np.testing.assert_allclose((draws <= cut).mean(0), dist.cdf(cut), atol=0.012)
        np.testing.assert_allclose(dist.sf(cut), 1 - dist.cdf(cut), atol=1e-9)


def test_the_baseline_has_the_training_targets_mean(case):
    model, X, y = case[:3]
    baseline = model.baseline_dist(len(X), X["years"] if model.exposure else None)
    assert baseline.mean.mean() == pytest.approx(y.mean(), rel=0.04)
    if not model.exposure:
        np.testing.assert_allclose(
            baseline[0].quantile([0.5, 0.9])[0], np.quantile(y, [0.5, 0.9]), rtol=0.1
        )


def test_it_is_saved_explained_and_conformalized(case, tmp_path):
    model, _, _, X, y, _ = case
    model.save(tmp_path / "m")
    copy = load(tmp_path / "m")
    pd.testing.assert_frame_equal(*(m.predict_dist(X[:9]).to_frame() for m in (copy, model)))
    np.testing.assert_allclose(copy.explain(X[:4]).sum(axis=1), model.predict(X[:4]))
    low, high = copy.conformalize(X[:1000], y[:1000]).predict_dist(X[1000:]).interval(0.8)
    assert np.isfinite(high).all()
    assert np.mean((low <= y[1000:]) & (y[1000:] <= high)) > 0.74


def test_twice_the_exposure_is_twice_the_mean_with_less_relative_spread(case):
    model, X = case[0], case[3][:50]
    if model.exposure:
        half, whole = (model.predict_dist(X.assign(years=years)) for years in (0.5, 1.0))
        np.testing.assert_allclose(whole.mean, 2 * half.mean, rtol=1e-6)
        assert (whole.std < 1.8 * half.std).all()
        assert (whole.cdf(0) <= half.cdf(0)).all()
        with pytest.raises(ValueError, match="must be above zero: column 'years', row 0"):
            model.predict(X.assign(years=0))


def test_a_count_is_scipys_negative_binomial():
    one = np.ones((1, 40))
    law = CountDistribution(
        Rates(0 * one, np.log(3) * one, np.zeros(1, int), 0.5 * one, 0.2 * one), 2 * one[0]
    )
    excess, y = 0.5 + 0.20001 * 6, np.arange(40.0)
    theirs = stats.nbinom(6 / excess, 1 / (1 + excess))
    np.testing.assert_allclose(law.log_prob(y), theirs.logpmf(y))
    np.testing.assert_allclose(law.cdf(y + 0.5), theirs.cdf(y))
    np.testing.assert_array_equal(law.quantile((y + 0.5) / 40), theirs.ppf((y + 0.5) / 40))


def test_only_a_value_that_stands_out_is_an_atom():
    rng = np.random.default_rng(0)
    for values in (rng.poisson(0.3, 900), rng.poisson(30, 900), rng.normal(size=900).round(1)):
        assert detect_atoms(values.astype(float)) == []
    assert detect_atoms(rng.choice([9.99, 14.5, 20.0, 35.17, 99.0, 120.0, 300.3], 900)) == []
    assert detect_atoms(rng.gamma(3, 40, 900).round() * (rng.random(900) < 0.4)) == [0.0]


def lifetimes(n, seed):
    X, rng = table(n, seed)
    scale = np.exp(2 + 0.7 * X["a"].to_numpy())
    return X, scale * rng.weibull(1.5, n), scale, rng


@pytest.mark.parametrize("kind", ["events", "left", "visits"])
def test_censored_times_give_the_true_survival(kind):
    X, time, _, rng = lifetimes(1200, 0)
    end, visit = rng.exponential(12, 1200), np.floor(time / 3) * 3
    y = {
        "events": np.rec.fromarrays([time <= end, np.minimum(time, end)], names="event,time"),
        "left": censored(np.where(time < 4, -np.inf, time), np.maximum(time, 4)),
        "visits": censored(np.minimum(visit, 15), np.where(visit < 15, visit + 3, np.inf)),
    }[kind]
    model = Regressor(support=(0, None), **QUICK).fit(X, y)
    X_new, _, scale, _ = lifetimes(500, 1)
    dist, times = model.predict_dist(X_new), np.array([[4.0], [8.0], [14.0]])
    errors = dist.sf(times) - np.exp(-((times / scale) ** 1.5))
    assert np.abs(errors.mean(1)).max() < 0.05
    assert np.abs(errors).mean() < 0.06
    ranged = dist.log_prob(censored(np.full(500, 4.0), 8.0))
    np.testing.assert_allclose(np.exp(ranged), dist.cdf(8) - dist.cdf(4), atol=1e-9)
    assert np.isfinite(model.predict_dist(X).log_prob(y)).all()
    assert model.score(X, y) > 0.7


def test_the_self_consistent_masses_are_kaplan_and_meiers():
    time, end = np.random.default_rng(0).exponential(size=(2, 60))
    low, high = np.minimum(time, end), np.where(time <= end, time, np.inf)
    points, masses, _ = self_consistent(low, high, np.ones(60))
    theirs = stats.ecdf(stats.CensoredData.right_censored(low, time > end)).cdf
    np.testing.assert_allclose(masses.cumsum()[:-1], theirs.evaluate(points[:-1]), atol=1e-4)


@pytest.mark.parametrize(
    ("options", "y", "message"),
    [
        ({"exposure": "years"}, lambda t: censored(t, t + 1), "exposure cannot be combined"),
        ({"conformal": True}, lambda t: censored(t, t + 1), "conformal needs exact outcomes"),
        ({}, lambda t: censored(t, np.inf), "censored on the same side"),
        ({}, lambda t: censored(t, t - 1), "low end above its high end"),
        ({}, lambda t: np.rec.fromarrays([t, t]), "structured y must come from"),
        ({"exposure": "years"}, lambda t: t - 5, r"outside the support \(0, inf\)"),
        ({"exposure": "years", "support": (0, 1e9)}, lambda t: t, "would not scale"),
        ({"exposure": "years"}, lambda t: np.c_[t, t], "need a single target"),
        ({"exposure": "a"}, lambda t: t, "must be above zero"),
        ({"exposure": "days"}, lambda t: t, "not a column of X"),
    ],
)
def test_what_cannot_work_is_refused(options, y, message):
    X, time, _, _ = lifetimes(50, 0)
    with pytest.raises(ValueError, match=message):
        Regressor(**options).fit(X, y(time))


def test_a_hazard_with_two_peaks_keeps_the_mean_survival():
    X, late, _, rng = lifetimes(800, 0)
    time = np.where(rng.random(800) < 0.25, rng.exponential(0.1, 800), 5 + late)
    end = rng.uniform(0, 40, 800)
    y = censored(np.minimum(time, end), np.where(time <= end, time, np.inf))
    dist = Regressor(support=(0, None), **QUICK).fit(X, y).predict_dist(X)
    times = np.array([[0.1], [1.0], [7.0], [12.0]])
    np.testing.assert_allclose(dist.sf(times).mean(1), (time > times).mean(1), atol=0.05)
    grid = np.geomspace(1e-4, 30, 3000)[:, None]
    area = np.trapezoid(np.exp(dist[0].log_prob(grid)), grid, axis=0)
    np.testing.assert_allclose(area, dist[0].cdf(30) - dist[0].cdf(1e-4), atol=0.005)
