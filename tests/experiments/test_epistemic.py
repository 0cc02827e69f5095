"""Epistemic scores and joint draws, against answers known in closed form."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.metrics import roc_auc_score

from experiments import epistemic
from experiments.methods.base import Problem, Rows
from experiments.methods.gaussian_process import GaussianProcess
from experiments.methods.normal_mixture import NormalMixture, SampledModels
from experiments.methods.recalibration import Pooled, Stretch

PROBLEM = Problem("regression", {"x": "numeric"}, seed=0)


def test_the_curve_keeps_the_surest_rows_and_treats_ties_alike():
    errors = np.arange(10.0)[::-1]
    curve = epistemic.rmse_by_share_kept(errors, errors)
    assert curve == pytest.approx([np.sqrt(np.mean(np.arange(n) ** 2)) for n in range(1, 11)])
    assert epistemic.rmse_by_share_kept(errors, np.ones(10)) == pytest.approx(curve[-1])


def test_detection_agrees_with_scikit_learn():
    values, is_new = np.random.default_rng(0).integers(5, size=50), np.arange(50) < 20
    found = epistemic.detection_auc(values[~is_new], values[is_new])
    assert found == pytest.approx(roc_auc_score(is_new, values))


def test_a_gaussian_processs_joint_nll_is_that_of_its_multivariate_normal():
    rng = np.random.default_rng(0)
    x = np.concatenate([rng.uniform(-3, -1, 30), rng.uniform(1, 3, 30), np.linspace(-0.4, 0.4, 10)])
    rows = Rows(pd.DataFrame({"x": x}), np.sin(3 * x) + 0.1 * rng.normal(size=70))
    train, gap = rows.take(np.arange(60)), rows.take(np.arange(60, 70))
    method = GaussianProcess(PROBLEM)
    method.fit(train, gap, print)
    dist = method.predict_dist(gap.X)
    covariance = dist._covariance() + np.diag(dist.std**2 - dist.epistemic_std**2)
    exact = -stats.multivariate_normal(dist.mean, covariance).logpdf(gap.y) / 10
    scores, _ = epistemic.epistemic_scores(method, dist, gap, train)
    assert scores["joint_nll"] == pytest.approx(exact, abs=0.06)
    assert exact < -dist.log_prob(gap.y).mean() - 0.3
    assert scores["shift_auc"] > 0.95


@pytest.mark.parametrize("kind", ["models", "folds"])
def test_joint_draws_share_a_model_and_keep_each_rows_distribution(kind):
    means = np.array([[[0.0, 0.0], [1.0, 1.0]], [[4.0, -4.0], [6.0, -6.0]]])
    shares, sds = np.broadcast_to([[0.3], [0.7]], means.shape), np.ones_like(means)
    dist = SampledModels(means, sds, PROBLEM, shares)
    if kind == "folds":
        folds = [NormalMixture(own, 1.0, PROBLEM, shares[0]) for own in means]
        dist = Pooled(folds, Stretch([0.8, 2.0], [0.9, 0.1]), PROBLEM)
    for joint, covariance in ((True, -2.35 * 3.05), (False, 0)):
        draws = dist.sample(20_000, 0, joint=joint)
        assert np.cov(draws.T)[0, 1] == pytest.approx(covariance, abs=0.3)
        assert stats.kstest(dist.cdf(draws)[:, 1], "uniform").statistic < 0.02
    assert dist.epistemic_std == pytest.approx([2.35, 3.05])
