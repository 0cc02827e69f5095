"""Explanations against Shapley values that are known, or counted out in full."""

import itertools
import math

import numpy as np
import pandas as pd
import pytest

from priorflow import Classifier, Regressor, load
from priorflow.table.explanation import Background
from priorflow.table.rows import Rows


def explained(function, table, new):
    """The baseline, the shares, and how many rows `function` was asked about for each new one."""
    asked = []

    def rows_of(numbers):
        codes, transforms = np.zeros((len(numbers), 0), np.int32), np.zeros((2, numbers.shape[1]))
        return Rows(numbers.astype(np.float32), codes, [], transforms)

    def answer(rows):
        asked.append(len(rows))
        return function(rows.numbers.astype(float))

    owners, weights = np.arange(table.shape[1]), np.ones(len(table))
    background = Background.fit(rows_of(table), owners, weights, function(table)[:, None])
    background.shares(answer, 0, rows_of(new[:1]))
    asked.clear()
    return *background.shares(answer, 0, rows_of(new)), sum(asked) / len(new)


def exact_shares(function, table, row):
    n = len(row)
    masks = list(itertools.product([False, True], repeat=n))
    worth = {mask: function(np.where(mask, row, table)).mean() for mask in masks}
    shares = np.zeros(n)
    for mask, column in itertools.product(masks, range(n)):
        if not mask[column]:
            gain = worth[(*mask[:column], True, *mask[column + 1 :])] - worth[mask]
            shares[column] += gain / n / math.comb(n - 1, sum(mask))
    return shares


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x[:, 0] * x[:, 1] + x[:, 2],
        lambda x: np.exp(x[:, 0] / 2 + x[:, 3]) + x[:, 1] ** 2,
        lambda x: 1 / (1 + np.exp(2 - x[:, 0] - x[:, 1] - 3 * x[:, 3])),
    ],
)
def test_interactions_are_shared_as_shapley_would(function):
    rng = np.random.default_rng(0)
    table = np.column_stack([rng.normal(size=(3000, 3)), rng.random(3000) < 0.06, rng.random(3000)])
    baseline, shares, _ = explained(function, table, table[:20])
    exact = [exact_shares(function, table, row) for row in table[:20]]
    assert baseline == pytest.approx(function(table).mean())
    assert np.sqrt(np.mean((shares - exact) ** 2)) < 0.05 * function(table).std()
    np.testing.assert_allclose(shares[:, 4], 0, atol=1e-9)


@pytest.mark.parametrize("n_columns", [10, 100, 300])
def test_a_wide_table_takes_no_more_predictions_and_is_as_right(n_columns):
    rng = np.random.default_rng(0)
    table, slopes = rng.normal(size=(500, n_columns)), rng.normal(size=n_columns)
    _, shares, n_asked = explained(lambda x: x @ slopes, table, table[:10])
    np.testing.assert_allclose(shares, (table - table.mean(0))[:10] * slopes, atol=1e-3)
    assert n_asked < 200


@pytest.mark.parametrize("share", [0.01, 0.05, 0.07])
@pytest.mark.parametrize("kind", [bool, float, str])
def test_a_rare_flag_counts_where_it_is_false(share, kind, tmp_path):
    rng = np.random.default_rng(0)
    flag = np.arange(1000) < 1000 * share
    X = pd.DataFrame({"flag": flag.astype(kind), "baseline": rng.normal(size=1000)})
    y = 100 * flag + 10 * X["baseline"] + rng.normal(size=1000)
    Regressor(members=["linear"], random_state=0).fit(X, y).save(tmp_path / "m")
    model = load(tmp_path / "m")
    shares = model.explain(X[-5:])
    assert list(shares) == ["baseline", "flag", "baseline_column"]
    np.testing.assert_allclose(shares["flag"], -100 * share, atol=0.3)
    np.testing.assert_allclose(shares["baseline"], model.predict(X).mean())
    np.testing.assert_allclose(shares.sum(axis=1), model.predict(X[-5:]))


def test_each_output_has_its_own_weighted_mean_as_baseline():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"a": rng.normal(size=300), "day": pd.date_range("2021-01-01", periods=300)})
    labels, weights = np.digitize(X["a"] + rng.normal(size=300), [0, 1.5]), rng.random(300)
    model = Classifier(members=["linear"], random_state=0).fit(X, labels, weights)
    baselines = [model.explain(X[:1], label)["baseline"][0] for label in range(3)]
    np.testing.assert_allclose(baselines, np.average(model.predict_proba(X), 0, weights))
    assert model.explain(X[:0], 1).shape == (0, 3)
