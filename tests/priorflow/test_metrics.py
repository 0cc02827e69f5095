import numpy as np
import pytest
import scoringrules
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from sklearn.metrics import accuracy_score, brier_score_loss, log_loss

from priorflow import metrics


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
