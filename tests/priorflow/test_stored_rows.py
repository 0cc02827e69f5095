"""A model file lets no training row be listed, and spells no label that few rows carry."""

import numpy as np
import pandas as pd
import pytest

from priorflow import DensityEstimator, Regressor, load
from priorflow.table.rows import Novelty
from priorflow.table.vocabulary import FEWEST_ROWS_FOR_A_LABEL, Vocabulary


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    people = np.append(np.arange(40), np.repeat(np.arange(40, 80), FEWEST_ROWS_FOR_A_LABEL - 1))
    common = np.repeat(np.arange(10), 8)
    names = [f"person{i}" for i in people] + [f"Common {i}" for i in common]
    codes = np.append(777_000 + people, common)
    return pd.DataFrame(
        {"name": names, "code": pd.Categorical(codes), "x": rng.normal(size=len(names))}
    )


def test_a_regressor_knows_rare_labels_without_spelling_them(table, tmp_path):
    Regressor(members=["linear"], random_state=0).fit(table, table["x"] ** 2).save(tmp_path / "m")
    stored = (tmp_path / "m").read_bytes()
    assert b'"common 3"' in stored
    assert b"person" not in stored
    assert b'"777' not in stored
    new = table[40:42].assign(name=["PERSON40", "nobody"], x=0.0)
    is_new = load(tmp_path / "m")._encode(new).novelty[:, 1] == Novelty.NEW_LEVEL
    assert is_new.tolist() == [False, True]


def test_a_density_neither_stores_nor_draws_rare_labels(table, tmp_path):
    model = DensityEstimator(max_steps=5, random_state=0).fit(table, validation_data=table)
    model.save(tmp_path / "m")
    assert b"person" not in (tmp_path / "m").read_bytes()
    model = load(tmp_path / "m")
    drawn = model.sample(500, random_state=0)
    assert set(drawn["name"]) & set(table["name"]) == {f"Common {i}" for i in range(10)}
    assert set(drawn["code"]) & set(table["code"]) == set(range(10))
    assert drawn["name"].nunique() > 50
    assert drawn["code"].cat.categories.dtype.kind == "i"
    new = table[:2].assign(name=["person0", "nobody"], x=0.0)
    assert model.is_unfamiliar(new).tolist() == [False, True]


def test_rare_levels_are_not_kept_in_the_rows_order():
    levels, counts = [f"person{i}" for i in range(20)], np.ones(20, int)
    forward, backward = (Vocabulary.fit(own, counts)[0] for own in (levels, levels[::-1]))
    np.testing.assert_array_equal(forward.hashes, backward.hashes)


def test_what_explains_and_what_guesses_is_no_training_row():
    X = np.random.default_rng(0).normal(size=(200, 4))
    model = Regressor(members=["linear"], random_state=0).fit(X, X.sum(1))
    cells, typical = model._encode(X).numbers, model._references.typical
    for column, points in enumerate(typical.points):
        assert len(points) <= 200 / 5
        assert not np.isin(points[:, 0], cells[:, column]).any()


def test_what_totals_share_does_not_show_the_only_row_with_a_gap():
    X = np.random.default_rng(0).normal(size=(200, 4))
    X[0, 0] = np.nan
    root = Regressor(members=["linear"], random_state=0).fit(X, X[:, 1])._sharing.root
    np.testing.assert_allclose((root @ root.T)[:4, 4:], 0, atol=1e-6)


@pytest.mark.parametrize("model", [Regressor(members=["linear"]), DensityEstimator(max_steps=1)])
def test_rows_without_a_weight_leave_no_label(model, tmp_path):
    x, noise = np.random.default_rng(0).normal(size=(2, 80))
    X = pd.DataFrame({"x": x, "ward": np.repeat(["withdrawn", "east", "west", "north"], 20)})
    model.fit(X, x + noise, sample_weight=X["ward"] != "withdrawn").save(tmp_path / "m")
    stored = (tmp_path / "m").read_bytes()
    assert b"east" in stored and b"withdrawn" not in stored
