"""Presets, budgets of time, and processes side by side."""

import itertools
import time
from types import SimpleNamespace
from typing import ClassVar

import lightgbm
import numpy as np
import pytest
from joblib import Parallel, delayed
from threadpoolctl import threadpool_limits

from priorflow import Classifier, Regressor, load
from priorflow.members import Linear, trees

SMALL = {"n_members": 2, "hidden_size": 8, "random_state": 0}


def table(n=200):
    X, noise = np.random.default_rng(0).normal(size=(2, n, 3))
    return X, np.sin(2 * X[:, 0]) + X[:, 1] + 0.2 * noise[:, 0]


def test_two_jobs_give_the_same_model():
    X, y = table()
    with threadpool_limits(1):
        one, two = (Regressor(max_steps=60, n_jobs=n, **SMALL).fit(X, y) for n in (1, 2))
    np.testing.assert_allclose(two.predict(X), one.predict(X), rtol=1e-9)
    assert two.member_weights_ == pytest.approx(one.member_weights_)


def test_a_budget_ends_the_fit_by_the_clock(monkeypatch):
    """The clock moves on by a hundredth of a second whenever it is read."""
    ticks = itertools.count()
    monkeypatch.setattr(time, "monotonic", lambda: next(ticks) / 100)
    X, y = table()
    model = Regressor(max_steps=10**6, time_budget=7, **SMALL).fit(X, y)
    assert 3 < time.monotonic() < 7 * 1.2
    assert "networks" in model.member_weights_
    assert model.score(X, y) > 0.8


@pytest.mark.parametrize("options", [{}, {"model": "bayesian_mlp"}, {"members": ["trees"]}])
def test_a_budget_that_is_gone_at_once_still_gives_a_model(options):
    X, y = table()
    with pytest.warns(UserWarning, match="time_budget=1e-06 was too short"):
        model = Regressor(time_budget=1e-6, **options).fit(X, y)
    assert np.isfinite(model.predict_dist(X).interval()).all()


@pytest.mark.parametrize("estimator", [Regressor, Classifier])
def test_the_best_preset_fits(estimator, tmp_path):
    X, y = table(150)
    y = y > 0 if estimator is Classifier else y
    members = ["networks", "linear"]
    model = estimator(preset="best", members=members, max_steps=30, **SMALL).fit(X[:100], y[:100])
    assert model.score(X[100:], y[100:]) > 0.7
    assert sum(model.member_weights_.values()) == pytest.approx(1)
    model.save(tmp_path / "model")
    np.testing.assert_array_equal(load(tmp_path / "model").predict(X), model.predict(X))


class Counting(Linear):
    """Notes the rows that each fit learns from."""

    seen: ClassVar[list] = []

    def learn(self, examples, rng):
        self.seen.append(examples.y.tobytes())
        return super().learn(examples, rng)


def test_the_best_preset_holds_out_each_fold_once_and_stays_a_density():
    (X, y), Counting.seen = table(), []
    member = Counting(style="ridge", cv_folds=1)
    model = Regressor(preset="best", members=[member], random_state=0).fit(X, y)
    assert len(Counting.seen) == 5 * 2 and len(set(Counting.seen)) == 5 + 1
    grid = np.linspace(-20, 20, 2001)
    density = np.exp(model.predict_dist(X[:1].repeat(len(grid), 0)).log_prob(grid))
    assert np.trapezoid(density, grid) == pytest.approx(1, abs=1e-4)


def test_a_budget_leaves_out_the_repeats_that_it_has_no_room_for(monkeypatch):
    (X, y), Counting.seen = table(), []
    monkeypatch.setattr(time, "monotonic", lambda: 10.0 * len(Counting.seen))
    member = Counting(style="ridge", cv_folds=1)
    Regressor(preset="best", members=[member], time_budget=70).fit(X, y)
    assert len(Counting.seen) == 2 * 2


def test_two_jobs_give_the_same_model_of_grouped_rows():
    rng = np.random.default_rng(0)
    X, groups = rng.normal(size=(120, 2)), np.arange(120) % 10
    y = X[:, 0] * X[:, 1] + rng.normal(scale=0.1, size=120)  # so that the forest earns a weight
    members = ["forest", "linear"]
    one, two = (
        Regressor(members=members, n_jobs=n, random_state=0).fit(X, y, groups=groups).predict(X)
        for n in (1, 2)
    )
    np.testing.assert_allclose(one, two, rtol=1e-9)


def test_a_fit_in_two_processes_leaves_joblib_s_own_workers_alone():
    X = np.random.default_rng(0).normal(size=(60, 2))
    Regressor(members=["linear", "trees"], n_jobs=2).fit(X, X[:, 0])
    assert Parallel(n_jobs=2)(delayed(abs)(number) for number in (-1, -2)) == [1, 2]


@pytest.mark.parametrize(("platform", "n_threads"), [("darwin", 1), ("linux", 0)])
def test_lightgbm_keeps_one_number_of_threads_through_a_fit(monkeypatch, platform, n_threads):
    counts, predict = set(), lightgbm.Booster.predict

    def noting(booster, *arguments, **keywords):
        if "num_threads" in booster.params:  # one that is still growing
            counts.update({booster.params["num_threads"], keywords["num_threads"]})
        return predict(booster, *arguments, **keywords)

    monkeypatch.setattr(lightgbm.Booster, "predict", noting)
    monkeypatch.setattr(trees, "sys", SimpleNamespace(platform=platform))
    monkeypatch.setattr(trees, "_ROWS_FOR_THREADS", 10)
    monkeypatch.setattr(trees.Boosted, "scores", lambda self, matrix: np.zeros(len(matrix)))
    X = np.random.default_rng(0).normal(size=(60, 2))
    Regressor(members=[trees.Trees(most_rounds=10)]).fit(X, X[:, 0])
    assert counts == {n_threads}
