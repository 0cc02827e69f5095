"""Repeating rows, or weighting them, must not make a model surer than its evidence allows."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from priorflow import Classifier, DensityEstimator, Regressor, load
from priorflow.likelihoods.weights import as_evidence, effective_rows, trimmed
from priorflow.table.copies import find_originals
from priorflow.table.families import find_families
from priorflow.table.schema import infer_column_kinds

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
SEEDS = st.integers(0, 2**32 - 1)


def n_originals(X, y):
    frame = pd.DataFrame(X).rename(columns=str)
    return len(np.unique(find_originals(frame, infer_column_kinds(frame), y)))


def line(rng, n):
    X = rng.normal(size=(n, 2))
    return X, X[:, 0] + X[:, 1] / 2 + rng.normal(size=n)


def coverage(model, rng):
    X, y = line(rng, 3000)
    low, high = model.predict_dist(X).interval(0.9)
    return ((low <= y) & (y <= high)).mean()


@given(SEEDS, st.sampled_from(["joined", "resampled", "some"]), st.booleans(), st.booleans())
def test_copies_are_found(seed, way, has_classes, is_numbered):
    rng = np.random.default_rng(seed)
    X, y = line(rng, 150)
    rows = {
        "joined": np.arange(150).repeat(rng.integers(2, 6, 150)),
        "resampled": rng.integers(150, size=500),
        "some": np.append(np.arange(150), np.arange(10).repeat(30)),
    }[way]
    X = np.column_stack([X[rows], np.arange(len(rows))]) if is_numbered else X[rows]
    assert n_originals(X, (y > 0 if has_classes else y)[rows]) == len(np.unique(rows))


def _by_chance(kind, rng, n=800):
    codes, flags = rng.integers(30, size=n), rng.integers(2, size=(n, 10))
    is_active = rng.random(n) < 0.7
    items, effects = rng.integers(60, size=n), rng.normal(size=60)
    shop = {"item": items.astype(str), "price": rng.random(60)[items], "aisle": items % 4}
    return {
        "shop's returns": (shop, rng.random(n) < 0.03 * np.exp(effects[items] / 2)),
        "shop's claims": (shop, (rng.random(n) < 0.4) * rng.gamma(2, size=n)),
        "shop's sales": (shop, rng.poisson(np.exp(3 + effects[items]))),
        "rare events": (flags, rng.random(n) < 0.03),
        "price list": (codes.astype(str), rng.normal(size=30)[codes]),
        "one-hot": (np.eye(30)[codes], (codes % 2 == 0) ^ (rng.random(n) < 0.05)),
        "zeros": (flags[:, :3], (rng.random(n) < 0.2) * rng.gamma(2, size=n)),
        "rounded": (codes, (codes / 10 + rng.normal(size=n)).round(1)),
        "idle rows": (rng.gamma(2, size=(n, 3)) * is_active[:, None], is_active * rng.random(n)),
        "formula": (grid := rng.integers(5, size=(n, 3)), grid @ [1, 0.3, 0.01]),
        "doses": (10.0 ** (codes % 6), rng.random(n) < 0.1 + codes % 6 / 7),
    }[kind]


@pytest.mark.parametrize(
    "kind",
    [
        *("rare events", "price list", "one-hot", "zeros", "rounded", "idle rows", "doses"),
        *("shop's returns", "shop's claims", "shop's sales", "formula"),
    ],
)
@given(SEEDS)
def test_rows_that_are_equal_by_chance_all_count(kind, seed):
    X, y = _by_chance(kind, np.random.default_rng(seed))
    assert n_originals(X, y) == len(y)
    frame = pd.DataFrame(X).rename(columns=str)
    assert find_families(frame, infer_column_kinds(frame), y) is None


@pytest.mark.parametrize("keywords", [{}, {"conformal": True}])
def test_ranges_hold_after_a_join_that_brings_a_column(keywords):
    rng = np.random.default_rng(7)
    (X, y), (new, truth) = line(rng, 200), line(rng, 2000)
    joined = np.column_stack([X.repeat(5, 0), rng.random(1000)])
    model = Regressor(members=["forest"], random_state=0, **keywords).fit(joined, y.repeat(5))
    low, high = model.predict_dist(np.column_stack([new, rng.random(2000)])).interval(0.9)
    assert ((low <= truth) & (truth <= high)).mean() > 0.78


def test_a_frequency_table_gives_the_rates_of_its_rows():
    rng = np.random.default_rng(8)
    rows = pd.DataFrame({"item": rng.integers(100, size=900).astype(str)})
    table = rows.assign(event=rng.random(900) < 0.03).value_counts().reset_index()
    model = Classifier(members=["trees", "linear"], random_state=0)
    model.fit(table[["item"]], table["event"], sample_weight=table["count"])
    assert model.predict_proba(rows)[:, 1].max() < 0.3


def test_a_number_as_cv_splits_the_originals():
    X, y = line(np.random.default_rng(9), 100)
    once, thrice = (
        Regressor(members=["linear"], cv=3, random_state=0).fit(np.tile(X, (n, 1)), np.tile(y, n))
        for n in (1, 3)
    )
    assert thrice.validation_nll_ == pytest.approx(once.validation_nll_)


@pytest.mark.parametrize("keywords", [{}, {"conformal": True}, {"cv": 4}])
def test_ranges_hold_after_a_join(keywords):
    rng = np.random.default_rng(0)
    X, y = line(rng, 300)
    rows = rng.permutation(np.arange(300).repeat(rng.integers(4, 6, 300)))
    model = Regressor(members=["forest", "trees"], random_state=0, **keywords)
    assert coverage(model.fit(X[rows], y[rows]), rng) > 0.78


@pytest.mark.parametrize("kind", [Regressor, Classifier])
def test_repeating_every_row_changes_nothing(kind):
    X, y = line(np.random.default_rng(1), 120)
    y = y > 0 if kind is Classifier else y
    once, thrice = (
        kind(members=["trees"], random_state=0).fit(X.repeat(n, 0), y.repeat(n)) for n in (1, 3)
    )
    assert thrice.validation_nll_ == pytest.approx(once.validation_nll_)


def test_a_density_model_is_not_validated_on_copies():
    X = np.random.default_rng(2).normal(size=(100, 2))
    once, thrice = (
        DensityEstimator(max_steps=20, random_state=0).fit(X.repeat(n, 0)) for n in (1, 3)
    )
    assert thrice.validation_nll_ == pytest.approx(once.validation_nll_)


def test_validation_rows_that_copy_training_rows_do_not_count():
    rng = np.random.default_rng(3)
    X, y = line(rng, 500)
    model = Regressor(members=["forest"], random_state=0)
    model.fit(X[:300], y[:300], validation_data=(X, y))
    assert coverage(model, rng) > 0.8


@pytest.mark.parametrize("members", [["trees"], ["linear"], ["forest"]])
def test_a_few_heavy_rows_do_not_narrow_the_ranges(members):
    rng = np.random.default_rng(4)
    X, y = line(rng, 500)
    weights = np.where(np.arange(500) < 5, 300.0, 1.0)
    model = Regressor(members=members, random_state=0).fit(X, y, sample_weight=weights)
    assert coverage(model, rng) > 0.78
    assert np.average(model.predict(X) - y, weights=weights) == pytest.approx(0, abs=0.005)


@given(SEEDS, st.integers(2, 300), st.floats(0, 4))
def test_trimming_caps_each_share_and_keeps_the_order(seed, n, spread):
    weights = np.sort(np.random.default_rng(seed).lognormal(0, spread, n))
    capped = trimmed(weights)
    assert capped.max() / capped.sum() <= n**-0.5 + 1e-9
    assert ((capped == weights) | (capped == capped.max())).all()
    assert as_evidence(weights).sum() == pytest.approx(effective_rows(capped))


@pytest.mark.parametrize("n_repeats", [1, 4])
def test_conformalize_refuses_training_rows(tmp_path, n_repeats):
    rng = np.random.default_rng(5)
    (X, y), fresh = line(rng, 300), line(rng, 200)
    model = Regressor(members=["linear"], random_state=0)
    model.fit(X.repeat(n_repeats, 0), y.repeat(n_repeats)).save(tmp_path / "model")
    for each in (model, load(tmp_path / "model")):
        for dtype in ("float64", "float32"):
            with pytest.raises(ValueError, match="fresh rows"):
                each.conformalize(X[100:200].astype(dtype), y[100:200])
        assert 0.8 < coverage(each.conformalize(*fresh), rng) < 0.98


def test_conformalize_takes_fresh_rows_that_equal_training_rows_by_chance():
    rng = np.random.default_rng(6)
    X = rng.integers(4, size=(900, 2))
    y = rng.poisson(1 + X[:, 0])
    model = Regressor(members=["linear"], random_state=0).fit(X[:400], y[:400])
    low, high = model.conformalize(X[400:650], y[400:650]).predict_dist(X[650:]).interval(0.9)
    assert ((low <= y[650:]) & (y[650:] <= high)).mean() > 0.82


def test_outcomes_that_tie_by_rounding_make_no_families():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"tall": rng.integers(2, size=600), "glass": rng.integers(5, size=600)})
    y = np.round(20 * X["tall"] + X["glass"] + rng.normal(size=600), 2).to_numpy()
    assert find_families(X, dict.fromkeys(X, "numeric"), y) is None
