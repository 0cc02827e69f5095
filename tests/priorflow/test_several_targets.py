"""Several targets: margins from the stack, joined by a copula."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from scipy import stats

from priorflow import Regressor, censored, load

LINEAR = {"members": ["linear"], "random_state": 0}


def related(n, seed):
    x, shared, own = np.random.default_rng(seed).normal(size=(3, n))
    y = pd.DataFrame({"a": x + shared, "b": 10 * (2 * x - 0.8 * shared + 0.6 * own)})
    return x[:, None], y


@pytest.fixture(scope="module")
def model():
    return Regressor(**LINEAR).fit(*related(1000, 0))


def test_each_target_is_as_accurate_as_alone_and_the_joint_density_is_the_true_one(model):
    (X, y), (new, outcomes) = related(1000, 0), related(1000, 1)
    dist = model.predict_dist(new)
    for name in y:
        alone = Regressor(**LINEAR).fit(X, y[name]).predict_dist(new)
        np.testing.assert_allclose(dist.margin(name).mean, alone.mean, atol=0.05 * alone.std[0])
    errors = outcomes - new * [1, 20]
    truth = stats.multivariate_normal(cov=[[1, -8], [-8, 100]]).logpdf(errors).mean()
    scores = dist.scores(outcomes[["b", "a"]])
    assert -scores["nll"] == pytest.approx(truth, abs=0.03)
    assert scores["nll_if_independent"] - scores["nll"] == pytest.approx(-np.log(0.6), abs=0.08)
    assert scores["b_rmse"] == pytest.approx(10, rel=0.1)
    frame = dist.to_frame(quantiles=[0.5])
    np.testing.assert_array_equal(frame[["a_mean", "b_mean"]], dist.mean)
    np.testing.assert_array_equal(frame[["a_q50", "b_q50"]], dist.quantile(0.5))


@pytest.mark.parametrize("table", [pa.table, lambda frame: frame.to_dict("list")])
def test_targets_of_any_kind_of_table_are_known_by_their_names(table):
    X, y = related(60, 0)
    dist = Regressor(**LINEAR).fit(X, table(y)).predict_dist(X)
    assert dist.names == ["a", "b"]
    np.testing.assert_array_equal(dist.log_prob(table(y[["b", "a"]])), dist.log_prob(y))


def test_validation_targets_are_matched_by_name():
    training, (X, y) = related(60, 0), related(40, 1)
    in_order, swapped = (
        Regressor(**LINEAR).fit(*training, validation_data=(X, y[names])).validation_nll_
        for names in (["a", "b"], ["b", "a"])
    )
    assert swapped == in_order


def test_validation_outcomes_that_the_model_cannot_score_are_refused():
    X, y = related(60, 0)
    with pytest.raises(ValueError, match=r"2 target.s., but validation_data 1"):
        Regressor(**LINEAR).fit(X, y, validation_data=(X, y["a"]))
    X, amounts = np.exp(X), np.exp(y["a"])
    with pytest.raises(ValueError, match="censored outcomes in validation_data"):
        model = Regressor(**LINEAR, exposure=0)
        model.fit(X, amounts, validation_data=(X, censored(amounts, np.inf)))


@pytest.mark.parametrize(("n_draws", "n_rows"), [(20, 100), (2000, 1)])
def test_draws_are_joint(model, n_draws, n_rows):
    draws = model.predict_dist(np.ones((n_rows, 1))).sample(n_draws, random_state=0).reshape(-1, 2)
    assert np.corrcoef(draws.T)[0, 1] == pytest.approx(-0.8, abs=0.05)
    np.testing.assert_allclose(draws.std(0), [1, 10], rtol=0.12)


@pytest.mark.parametrize("n_rows", [1, 30])
def test_a_sum_lets_opposite_errors_cancel(model, n_rows):
    total = model.predict_dist(np.ones((n_rows, 1))).sum([1, 0.1])
    sd = np.sqrt(n_rows * (2 - 2 * 0.8))
    assert total.mean[0] == pytest.approx(3 * n_rows, rel=0.04)
    low, high = total.interval(0.9)
    assert [total.std[0], (high - low)[0] / 3.29] == pytest.approx([sd, sd], rel=0.15)
    with pytest.raises(ValueError, match="weights must be"):
        model.predict_dist(np.ones((n_rows, 1))).sum([1, 2, 3])


def test_a_flow_learns_dependence_that_changes_with_the_row(tmp_path):
    def table(seed):
        x, shared, own = np.random.default_rng(seed).normal(size=(3, 1500))
        y = np.column_stack([x + shared, x + 0.9 * np.sign(x) * shared + 0.436 * own])
        return np.column_stack([x, x > 0]), y

    Regressor(**LINEAR).fit(*table(0)).save(tmp_path / "m")
    model, (X, y) = load(tmp_path / "m"), table(1)
    scores = model.predict_dist(X).scores(y)
    assert scores["nll_if_independent"] - scores["nll"] > 0.55  # the truth gains 0.83
    draws = model.predict_dist([[-1, 0], [1, 1]]).sample(1000, random_state=0)
    found = [np.corrcoef(draws[:, row].T)[0, 1] for row in (0, 1)]
    assert found == pytest.approx([-0.9, 0.9], abs=0.12)
    axis = np.arange(-6, 8, 0.2)
    grid = np.stack(np.meshgrid(axis, axis), -1).reshape(-1, 2)
    density = np.exp(model.predict_dist(np.ones((len(grid), 2))).log_prob(grid))
    assert density.sum() * 0.2**2 == pytest.approx(1, abs=0.01)


def test_counts_keep_their_grid_and_their_dependence():
    x, shared, own = np.random.default_rng(0).normal(size=(3, 140))
    y = np.column_stack([np.round(x + shared), shared + 0.3 * own > 0])
    model = Regressor(**LINEAR).fit(x[:, None], y)
    pairs = np.stack(np.meshgrid(np.arange(-8, 9), np.arange(-1, 3)), -1).reshape(-1, 2)
    masses = np.exp(model.predict_dist(np.zeros((len(pairs), 1))).log_prob(pairs))
    assert masses.sum() == pytest.approx(1, abs=0.05)
    draws = model.predict_dist([[0.0]]).sample(2000, random_state=0)[:, 0]
    assert (draws % 1 == 0).all() and np.corrcoef(draws.T)[0, 1] > 0.55
