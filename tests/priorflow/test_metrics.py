import numpy as np
import pytest
import scoringrules
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from sklearn.metrics import accuracy_score, brier_score_loss, log_loss
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from priorflow import Classifier, DensityEstimator, Regressor, censored, metrics
from priorflow.target import survival


class FromScipy:
    """A frozen scipy distribution behind the public methods; a discrete one counts in `step`s."""

    def __init__(self, frozen, step=None):
        self.frozen, self.grid_step, self.unit = frozen, step, step or 1.0
        self.mean, self.std = frozen.mean() * self.unit, frozen.std() * self.unit

    def log_prob(self, y):
        if self.grid_step:
            return self.frozen.logpmf(np.round(y / self.unit)) - np.log(self.unit)
        return self.frozen.logpdf(y)

    def cdf(self, y):
        return self.frozen.cdf(y / self.unit)

    def interval(self, level):
        return tuple(bound * self.unit for bound in self.frozen.interval(level))


class WithAnAtom:
    """N copies of a mixture of one value, with probability `mass`, and a scipy distribution."""

    grid_step = None

    def __init__(self, atom, mass, rest, n):
        self.atoms, self.mass, self.rest = [atom], mass, rest
        self.mean = np.full(n, mass * atom + (1 - mass) * rest.mean())
        variance = (1 - mass) * (rest.var() + mass * (rest.mean() - atom) ** 2)
        self.std = np.full(n, np.sqrt(variance))

    def cdf(self, y):
        return self.mass * (y >= self.atoms[0]) + (1 - self.mass) * self.rest.cdf(y)

    def cdf_below(self, y):
        return self.cdf(y) - self.mass * (y == self.atoms[0])

    def interval(self, level):  # as where the atom holds nearly all the mass
        return (np.full(len(self.mean), self.atoms[0]),) * 2


@pytest.mark.parametrize("mass", [0.3, 0.8, 0.99])
@pytest.mark.parametrize(
    ("atom", "rest"),
    [(0.0, stats.lognorm(1.5, scale=800)), (0.0, stats.norm(1000, 5)), (1e6, stats.norm(1e6, 1))],
)
def test_crps_and_pit_with_an_atom(atom, mass, rest):
    quantiles = rest.ppf((np.arange(200_000) + 0.5) / 200_000)
    values = np.append(quantiles, atom)
    weights = np.append(np.full(len(quantiles), (1 - mass) / len(quantiles)), mass)
    values, weights = values[np.argsort(values)], weights[np.argsort(values)]
    below = weights.cumsum()[:-1]
    y = np.array([atom, *rest.ppf([0.2, 0.999])])
    exact = np.abs(values - y[:, None]) @ weights - np.diff(values) @ (below * (1 - below))
    np.testing.assert_allclose(metrics.crps(WithAnAtom(atom, mass, rest, 3), y), exact, rtol=0.015)
    rng = np.random.default_rng(1)
    pit = metrics.pit(WithAnAtom(atom, mass, rest, 5000), rng.choice(values, 5000, p=weights))
    assert stats.kstest(pit, "uniform").statistic < 0.035


@given(
    st.lists(st.tuples(*[st.integers(0, 5)] * 2, st.sampled_from([0, 0, 2, np.inf])), min_size=1)
)
def test_concordance_counts_the_pairs_in_a_known_order(rows):
    predicted, low, width = np.array(rows, float).T
    high = low + width
    is_later = (low > high[:, None]) | ((low == high[:, None]) & (width > 0))
    credits = (1 + np.sign(predicted - predicted[:, None]))[is_later] / 2
    expected = credits.mean() if len(credits) else np.nan
    assert survival.concordance(predicted, low, high) == pytest.approx(expected, nan_ok=True)


@pytest.mark.parametrize("is_rounded", [False, True])
def test_censoring_leaves_the_integrated_brier_score_as_it_was(is_rounded):
    rng = np.random.default_rng(0)
    scale = rng.uniform(1, 5, 20_000)
    lasts, watched = rng.exponential(scale), rng.exponential(5, 20_000)
    lasts, watched = np.ceil([lasts, watched]) if is_rounded else (lasts, watched)
    low = np.minimum(lasts, watched)
    high, cdf = np.where(lasts <= watched, low, np.inf), stats.expon(scale=scale).cdf
    whole = [np.mean(((lasts <= t) - cdf(t)) ** 2) for t in survival.scored_times(low, high)]
    assert survival.integrated_brier(cdf, low, high) == pytest.approx(np.mean(whole), rel=0.025)


def test_the_pit_of_censored_outcomes_shows_a_wrong_model_only():
    rng = np.random.default_rng(1)
    value, limit = rng.normal(size=(2, 5000))
    side = rng.integers(3, size=5000)
    is_above, is_below = (side == 0) & (value > limit), (side == 1) & (value < limit)
    y = censored(
        np.select([is_above, is_below], [limit, -np.inf], value),
        np.select([is_above, is_below], [np.inf, limit], value),
    )
    right, wrong = (metrics.pit(FromScipy(stats.norm(np.full(5000, m))), y) for m in (0, 0.5))
    assert stats.kstest(right, "uniform").statistic < 0.035
    assert stats.kstest(wrong, "uniform").statistic > 0.1


@pytest.mark.parametrize("kind", ["numbers", "censored", "classes", "rows"])
def test_the_nll_scorer_works_through_a_pipeline_and_a_search(kind):
    rng = np.random.default_rng(0)
    X = rng.normal(50, 10, size=(80, 2))
    y = X[:, 0] + rng.normal(size=80)
    model, y = {
        "numbers": (Regressor(members=["linear"]), y),
        "censored": (
            Regressor(members=["linear"]),
            censored(y.clip(max=60), np.where(y < 60, y, np.inf)),
        ),
        "classes": (Classifier(members=["linear"]), np.where(y > 50, "high", "low")),
        "rows": (DensityEstimator("maf", max_steps=5), None),
    }[kind]
    steps = make_pipeline(StandardScaler(), model)
    choices = {f"{steps.steps[-1][0]}__random_state": [0]}
    search = GridSearchCV(steps, choices, scoring=metrics.nll_scorer, cv=2, error_score="raise")
    scaler, fitted = search.fit(X, y).best_estimator_
    scaled = scaler.transform(X)
    expected = (
        fitted.score_samples(scaled) if y is None else fitted.predict_dist(scaled).log_prob(y)
    )
    assert search.score(X, y) == metrics.nll_scorer(search, X, y) == pytest.approx(expected.mean())
    assert np.isfinite(search.best_score_)


@given(st.floats(-8, 12), st.floats(-50, 50))
def test_crps_of_a_normal_at_any_scale_and_distance(log_sd, z):
    sd = np.array([10.0**log_sd])
    score = metrics.crps(FromScipy(stats.norm(3 * sd, sd)), (3 + z) * sd)
    assert score == pytest.approx(sd * scoringrules.crps_normal(z, 0.0, 1.0), rel=3e-3, abs=0)


def test_crps_of_skewed_and_heavy_tailed_distributions():
    y, ones = np.array([0.05, 1.0, 4.0, 300.0]), np.ones(4)
    lognormal = metrics.crps(FromScipy(stats.lognorm(ones)), y)
    assert lognormal == pytest.approx(scoringrules.crps_lognormal(y, 0.0, 1.0), rel=0.02)
    student = metrics.crps(FromScipy(stats.t(2 * ones)), y)
    assert student == pytest.approx(scoringrules.crps_t(y, 2.0), rel=0.02)


@pytest.mark.parametrize("step", [1.0, 0.1])
@pytest.mark.parametrize(("rate", "tolerance"), [(0.02, 1e-6), (3.0, 1e-6), (150.0, 5e-3)])
def test_crps_on_a_grid_is_the_sum_over_its_values(rate, tolerance, step):
    counts = np.round(rate + np.sqrt(rate) * np.array([-1.0, 0.0, 2.0, 9.0]))
    dist = FromScipy(stats.poisson(np.full(4, rate)), step)
    grid = np.arange(1000)[:, None]
    exact = step * ((stats.poisson.cdf(grid, rate) - (grid >= counts)) ** 2).sum(axis=0)
    assert metrics.crps(dist, counts * step) == pytest.approx(exact, rel=tolerance)


def test_scores_of_a_calibrated_normal_are_its_closed_forms():
    y = 2 * stats.norm.ppf((np.arange(2000) + 0.5) / 2000)
    scores = metrics.regression_scores(FromScipy(stats.norm(np.zeros(2000), 2)), y)
    expected = {
        "nll": stats.norm(0, 2).entropy(),
        "rmse": 2,
        "crps": 2 / np.sqrt(np.pi),
        "coverage_90": 0.9,
        "width_90": 4 * stats.norm.ppf(0.95),
        "calibration_error": 0,
    }
    assert scores == pytest.approx(expected, abs=3e-3)


def test_overconfidence_shows_in_coverage_and_calibration():
    y = 2 * stats.norm.ppf((np.arange(2000) + 0.5) / 2000)
    dist = FromScipy(stats.norm(np.zeros(2000), 1))
    scores = metrics.regression_scores(dist, y)
    levels = np.arange(1, 100) / 100
    error = np.abs(stats.norm.cdf(stats.norm.ppf(levels) / 2) - levels).mean()
    assert scores["calibration_error"] == pytest.approx(error, abs=1e-3)
    assert scores["coverage_90"] == pytest.approx(0.589, abs=2e-3)
    assert metrics.interval_coverage(metrics.pit(dist, y))[1][18] == scores["coverage_90"]


def test_pit_on_a_grid_is_uniform_and_repeatable():
    frozen = stats.poisson(np.full(3000, 1.5))
    dist, y = FromScipy(frozen, 0.1), 0.1 * frozen.rvs(random_state=1)
    assert stats.kstest(metrics.pit(dist, y), "uniform").pvalue > 0.01
    assert np.array_equal(metrics.pit(dist, y), metrics.pit(dist, y))


@pytest.mark.parametrize(("y", "message"), [([1.0], "shape"), ([1.0, np.nan], "position 1")])
def test_wrong_outcomes_are_refused(y, message):
    with pytest.raises(ValueError, match=message):
        metrics.regression_scores(FromScipy(stats.norm(np.zeros(2))), y)


@pytest.mark.parametrize("classes", [["no", "yes"], ["a", "b", "c"]])
def test_class_scores_agree_with_scikit_learn(classes):
    rng = np.random.default_rng(0)
    probabilities, labels = rng.dirichlet(np.ones(len(classes)), 200), rng.choice(classes, 200)
    scores = metrics.classification_scores(probabilities, labels, classes)
    chosen = np.array(classes)[probabilities.argmax(axis=1)]
    assert scores["nll"] == pytest.approx(log_loss(labels, probabilities))
    assert scores["accuracy"] == pytest.approx(accuracy_score(labels, chosen))
    briers = [brier_score_loss(labels == c, probabilities[:, i]) for i, c in enumerate(classes)]
    assert scores["brier"] == pytest.approx(briers[1] if len(classes) == 2 else sum(briers))


def test_ece_weights_each_bin_by_its_rows():
    probabilities = [[0.9, 0.1]] * 3 + [[0.45, 0.55]]
    scores = metrics.classification_scores(probabilities, [0, 0, 1, 1], [0, 1])
    assert scores["ece"] == pytest.approx(0.75 * (0.9 - 2 / 3) + 0.25 * 0.45)


def test_a_label_outside_the_classes_counts_as_a_miss():
    scores = metrics.classification_scores([[0.5, 0.5]], ["c"], ["a", "b"])
    assert scores["accuracy"] == 0
    assert scores["nll"] == pytest.approx(-np.log(1e-15))
