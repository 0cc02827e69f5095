"""What once gave a wrong answer, or did nothing, without a word."""

import math
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from priorflow import Classifier, DensityEstimator, Regressor, load
from priorflow.distributions import predictive
from priorflow.members import Linear, Networks
from priorflow.recipe import Validation
from priorflow.stack.folds import Splitter

TINY = {"n_members": 2, "hidden_size": 8, "max_steps": 10, "preset": "fast", "random_state": 0}
LINEAR = {"members": [Linear(style="ridge")], "random_state": 0}


def line(n, seed=0):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.normal(size=(n, 2)), columns=["a", "b"])
    return X, 2 * X["a"].to_numpy() + 0.3 * rng.normal(size=n)


@pytest.mark.parametrize("wild", [[999999], [9999], [-1e15], [5e4, -7e6, 7e6]])
def test_a_wild_target_is_named_and_spoils_no_other_row(wild):
    (X, y), (X_new, y_new) = line(600), line(300, 1)
    y[17 : 17 + len(wild)] = wild
    with pytest.warns(UserWarning, match="in row 117"):
        model = Regressor(**TINY).fit(X.set_axis(X.index + 100), y)
    low, high = model.predict_dist(X_new).interval(0.9)
    assert np.median(high - low) < 1.5  # the noise alone gives 1
    assert np.sqrt(np.mean((model.predict(X_new) - y_new) ** 2)) < 0.45


def test_small_values_of_a_target_that_spans_decades_get_small_ranges():
    rng = np.random.default_rng(0)
    X = rng.uniform(0, 14, (600, 1))
    y = np.exp(X[:, 0] + 0.05 * rng.normal(size=600))
    low, high = (
        Regressor(members=["trees"], random_state=0).fit(X, y).predict_dist([[2]]).interval()
    )
    assert low < np.exp(2) < high < low + 10


def test_a_code_for_a_missing_target_is_named():
    X, y = line(200)
    with pytest.warns(UserWarning, match="exactly -200 in 20 rows.*--missing=-200"):
        Regressor(**LINEAR).fit(X, np.where(X.index % 10, y + 27, -200))


def test_an_ordinary_fit_warns_of_nothing():
    X, y = line(200)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        Regressor(**TINY).fit(X, np.exp(y / 2))
        Classifier(**TINY).fit(X, y > 0)


@pytest.mark.parametrize("estimator", [Regressor, Classifier])
def test_a_fit_that_learns_nothing_says_so(estimator):
    X, _ = line(400)
    y = line(400, 1)[1]
    with pytest.warns(UserWarning, match="no better than ignoring the features"):
        estimator(**LINEAR).fit(X, y if estimator is Regressor else y > 0)


def test_each_column_that_is_left_out_is_named():
    X, y = line(50)
    X = X.assign(note=[f"text {i}" for i in range(50)], seven=7.0, nothing=np.nan)
    with pytest.warns(UserWarning, match="left out") as caught:
        Regressor(**LINEAR).fit(X, y)
    said = " ".join(str(warning.message) for warning in caught)
    assert [name for name in X if repr(name) in said] == ["note", "seven", "nothing"]


@pytest.mark.parametrize(
    ("options", "name"),
    [
        ({"n_blocks": 3}, "n_blocks"),
        ({"prior_sigma_2": 0.1}, "prior_sigma_2"),
        ({"model": "wide", "hidden_size": 9}, "hidden_size"),
        ({"model": "bayesian_mlp", "n_members": 3}, "n_members"),
        ({"model": "nsf", "kl_weight": 0.5}, "kl_weight"),
        ({"weight_uncertainty": False, "prior_sigma_1": 3.0}, "prior_sigma_1"),
        ({"members": ["linear"], "learning_rate": 0.1}, "learning_rate"),
        ({"members": [Networks(hidden_size=4)], "hidden_size": 9}, "hidden_size"),
    ],
)
def test_a_keyword_that_changes_nothing_says_so(options, name):
    X, y = line(30)
    options = {"members": ["networks"], "max_steps": 3, "random_state": 0} | options
    with pytest.warns(UserWarning, match=f"{name}=.* has no effect"):
        model = Regressor(**options).fit(X, y)
    without = Regressor(**{key: value for key, value in options.items() if key != name})
    np.testing.assert_array_equal(model.predict(X), without.fit(X, y).predict(X))


def test_only_measured_losses_are_reported():
    checks = []
    model = Regressor(members=[Networks(n_members=2, max_steps=10)], random_state=0)
    model.fit(*line(100), callback=checks.append)
    losses = [check["validation_loss"] for check in model.history_]
    assert len(set(losses)) == len(losses) == 5
    assert [math.isnan(check.validation_loss) for check in checks] == [False] * 5 + [True] * 5


def test_other_libraries_tables_match_by_name():
    X, y = line(100)
    model = Regressor(**LINEAR).fit(X, y)
    np.testing.assert_array_equal(model.predict(pa.table(X[["b", "a"]])), model.predict(X))
    from_arrow = Regressor(**LINEAR).fit(pa.table(X), pa.chunked_array([y]))
    np.testing.assert_array_equal(from_arrow.predict(X[["b", "a"]]), model.predict(X))
    with pytest.raises(ValueError, match=r"lacks.*'a'"):
        model.predict(pa.table(X.rename(columns={"a": "c"})))


@pytest.mark.parametrize("options", [TINY, {"model": "nsf"}, {"model": "bayesian_mlp"}, None])
def test_fits_in_threads_are_the_fit_alone(options):
    X, y = line(100)
    X["kind"] = np.where(X["b"] > 0, "p", "q")

    def fit(_):
        torch.rand(1)  # as the user's own code may
        if options is None:
            return DensityEstimator(max_steps=10, random_state=0).fit(X).score_samples(X)
        return Regressor(**{"max_steps": 10, "random_state": 0} | options).fit(X, y).predict(X)

    with ThreadPoolExecutor(3) as pool:
        np.testing.assert_array_equal(list(pool.map(fit, range(3))), [fit(0)] * 3)


@pytest.mark.parametrize("options", [TINY, {"model": "wide", "max_steps": 5}])
def test_threads_can_share_a_distribution(options, monkeypatch):
    monkeypatch.setattr(predictive, "_COMPONENTS_TO_KEEP", 0)
    X, y = line(1000)
    dist = Regressor(**options).fit(X[:50], y[:50]).predict_dist(X)
    with ThreadPoolExecutor(4) as pool:
        np.testing.assert_array_equal(list(pool.map(dist.cdf, [y] * 4)), [dist.cdf(y)] * 4)


@pytest.mark.parametrize("unit", [1e-300, 1e160])
@pytest.mark.parametrize("decimals", [0, 9])
def test_targets_of_any_size(unit, decimals):
    X, y = line(100)
    y = y.round(decimals)
    usual, extreme = (Regressor(**TINY).fit(X, y * u).predict_dist(X) for u in (1, unit))
    np.testing.assert_allclose(extreme.mean / unit, usual.mean, atol=0.02)
    np.testing.assert_allclose(extreme.std / unit, usual.std, atol=0.02)


@pytest.mark.parametrize("estimator", [Regressor, DensityEstimator])
def test_a_device_that_cannot_work_is_refused_at_once(estimator):
    with pytest.raises(ValueError, match="'cpu' or 'cuda'"):
        estimator(device="mps").fit(*line(20))


def test_a_value_seen_once_is_not_stored_and_is_not_new(tmp_path):
    X, y = line(40)
    X["name"] = ["Ann", "Bo"] * 19 + ["private one", "private two"]
    Regressor(**LINEAR).fit(X, y).save(tmp_path / "m")
    assert b"private" not in (tmp_path / "m").read_bytes()
    new = X[:3].assign(a=0.0, b=0.0, name=["Ann", "private one", "Cy"])
    assert load(tmp_path / "m").is_unfamiliar(new).tolist() == [False, False, True]


@given(st.integers(2, 300), st.floats(0.01, 0.99), st.integers(1, 5))
def test_folds_are_disjoint_and_have_each_classs_share(n, fraction, n_classes):
    rng = np.random.default_rng(n)
    strata = rng.integers(n_classes, size=n)
    folds = Splitter(Validation(fraction=fraction), rng, strata).folds(np.arange(n))
    held = np.concatenate([fold.held for fold in folds])
    assert len(set(held)) == len(held)
    for training, own in folds:
        assert len(training) and len(own) and sorted([*training, *own]) == list(range(n))
        expected = np.bincount(strata, minlength=n_classes) * len(own) / n
        np.testing.assert_allclose(np.bincount(strata[own], minlength=n_classes), expected, atol=3)
