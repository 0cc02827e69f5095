"""Groups, time order and totals."""

import warnings

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.model_selection import GroupKFold, TimeSeriesSplit

from priorflow import Classifier, Regressor, censored, load
from priorflow.members import Member
from priorflow.recipe import Validation
from priorflow.stack.folds import Splitter

CHEAP = {"members": ["linear", "trees"], "preset": "fast", "random_state": 0}
TINY = {"preset": "fast", "n_members": 1, "hidden_size": 8, "max_steps": 20, "random_state": 0}


def sites(n_sites, seed):
    """A site's size gives it away, so a model can learn its level by heart."""
    rng = np.random.default_rng(seed)
    site = np.arange(n_sites).repeat(12)
    X = pd.DataFrame(
        {"site": site, "size": rng.normal(size=n_sites)[site], "x": rng.normal(size=len(site))}
    )
    return X, (X["x"] + rng.normal(size=n_sites)[site] + rng.normal(0, 0.2, len(X))).to_numpy()


def demand(seed, n=500):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(
        {"date": pd.date_range("2020-01-01", periods=n, freq="3D"), "x": rng.normal(size=n)}
    )
    wander = rng.normal(0, 0.05, n).cumsum()
    return X, (50 + 0.04 * np.arange(n) + X["x"] + wander + rng.normal(0, 0.5, n)).to_numpy()


def coverage(dist, y):
    low, high = dist.interval(0.9)
    return np.mean((low <= y) & (y <= high))


@given(st.integers(0, 1000), st.booleans(), st.booleans())
def test_no_split_divides_a_group_or_looks_ahead(seed, has_groups, has_times):
    rng = np.random.default_rng(seed)
    groups, times = rng.integers(12, size=200), rng.integers(30, size=200).astype(float)
    splitter = Splitter(
        Validation(), rng, None, groups if has_groups else None, times if has_times else None
    )
    rows = np.arange(10, 200)
    for training, held in (
        *splitter.folds(rows),
        *splitter.conformal_folds(rows),
        splitter.hold_out(rows),
    ):
        assert len(held) and not np.isin(held, training).any()
        assert not (has_groups and np.isin(groups[held], groups[training]).any())
        assert not (has_times and times[held].min() <= times[training].max())
    assert (
        not has_groups or pd.Series(splitter.parts(rows)).groupby(groups[rows]).nunique().max() == 1
    )


@pytest.mark.parametrize("way", ["group_by", "conformal", "cv"])
def test_intervals_hold_on_new_groups(way):
    shares, (X_new, y_new) = [], sites(300, 99)
    for seed in range(3):
        X, y = sites(50, seed)
        if way == "cv":
            model = Regressor(cv=GroupKFold(4), **CHEAP).fit(
                X.drop(columns="site"), y, groups=X["site"]
            )
        else:
            model = Regressor(group_by="site", conformal=way == "conformal", **CHEAP).fit(X, y)
        shares.append(coverage(model.predict_dist(X_new.drop(columns="site")), y_new))
    assert 0.83 < np.mean(shares) < 0.97


def test_a_trend_carries_on_and_ranges_widen(tmp_path):
    shares = []
    for seed in range(6):
        X, y = demand(seed)
        model = Regressor(order_by="date", **CHEAP).fit(X[:400][::-1], y[:400][::-1])
        shares.append(coverage(model.predict_dist(X[400:]), y[400:]))
        steady = model.predict_dist(X[400:].assign(x=0.0))
        assert steady.mean[-20:].mean() - steady.mean[:20].mean() > 1.5  # 3.2 in truth
        assert steady.std[-1] > 1.1 * steady.std[0]
    assert np.mean(shares) > 0.8
    model.save(tmp_path / "m")
    np.testing.assert_array_equal(load(tmp_path / "m").predict(X), model.predict(X))


def test_a_fit_that_seems_to_need_a_flag_names_it():
    (X, y), (dated, trend) = sites(30, 0), demand(0)
    with pytest.warns(UserWarning, match="group_by='site'.*--group-by"):
        Regressor(members=["linear"]).fit(X, y)
    with pytest.warns(UserWarning, match="order_by='date'.*--order-by"):
        Classifier(members=["linear"]).fit(dated, trend > 60)
    with warnings.catch_warnings(action="error"):
        Regressor(members=["linear"]).fit(dated.assign(site=np.arange(500) // 10), dated["x"])
        Regressor(members=["linear"], order_by="date").fit(dated, trend)


def test_a_total_shares_the_models_uncertainty():
    inside, widths = [], []
    for seed in range(40):
        X, noise = np.random.default_rng(seed).normal(size=(2, 600, 2))
        y = X @ [1.0, -2.0] + noise[:, 0]
        model = Regressor(members=["linear"], preset="fast", random_state=0).fit(X[:100], y[:100])
        draws = model.predict_dist(X[100:]).sample(400, seed, joint=True).sum(1)
        inside.append(0.05 < np.mean(draws < y[100:].sum()) < 0.95)
        widths.append(draws.std() / np.sqrt(500 + 500**2 / 100))
    assert np.mean(inside) >= 0.75  # independent rows would give 0.5
    assert np.mean(widths) == pytest.approx(1.05, abs=0.2)


def test_joint_draws_keep_each_rows_law_and_tie_a_groups_rows():
    X, y = sites(60, 0)
    model = Regressor(group_by="site", **CHEAP).fit(X, y)
    dist = model.predict_dist(sites(2, 1)[0])
    draws = dist.sample(3000, random_state=0, joint=True)
    assert np.abs(np.mean(dist.cdf(draws) < 0.2, 0) - 0.2).max() < 0.04
    correlations = np.corrcoef(draws.T)
    assert correlations[0, 1] > 0.7 > 0.35 > correlations[0, -1]
    assert dist.sample(2, joint=True).shape == (2, 24)
    difference = dist[[0, 1]].sum([1, -1])
    assert difference.mean[0] == pytest.approx(dist.mean[0] - dist.mean[1])
    assert difference.std[0] < dist.std[0]
    assert difference.cdf(difference.quantile(0.3))[0] == pytest.approx(0.3, abs=0.01)
    with pytest.warns(UserWarning, match="lacks the group_by column"):
        model.predict_dist(X.drop(columns="site")[:3]).sum()


@pytest.mark.parametrize("outcome", ["plain", "zeros", "counts", "amounts", "censored", "classes"])
@pytest.mark.parametrize(
    "options",
    [
        {"group_by": "site", "order_by": "date"},
        {"order_by": "date", "model": "bayesian_mlp", "n_members": None},
        {"cv": TimeSeriesSplit(2)},
        {"group_by": "site", "validation": True},
    ],
    ids=str,
)
def test_everything_combines_and_is_saved(outcome, options, tmp_path):
    (X, y), rng, options = demand(0, 240), np.random.default_rng(0), TINY | options
    X = X.assign(site=rng.integers(20, size=240), years=rng.uniform(0.5, 2, 240))
    is_some = rng.random(240) < 0.5
    y = {"plain": y, "counts": rng.poisson(X["years"]), "classes": is_some}.get(
        outcome, y * is_some
    )
    if outcome == "censored":
        y = censored(demand(0, 240)[1], np.where(is_some, demand(0, 240)[1], np.inf))
    if outcome in ("counts", "amounts"):
        options["exposure"] = "years"
    given = {"validation_data": (X[200:], y[200:])} if options.pop("validation", False) else {}
    model = (Classifier if outcome == "classes" else Regressor)(**options).fit(
        X[:200], y[:200], **given
    )
    model.save(tmp_path / "m")
    ours, saved = (m.predict_dist(X[200:]) for m in (model, load(tmp_path / "m")))
    assert np.isfinite(ours.log_prob(y[200:])).mean() > 0.9
    pd.testing.assert_frame_equal(ours.to_frame(), saved.to_frame())
    assert outcome == "classes" or np.isfinite(saved.sum().interval()).all()


@pytest.mark.parametrize(
    ("options", "change", "message"),
    [
        ({"group_by": "site"}, {"site": 1}, "all rows are in one group"),
        ({"order_by": "size"}, {"size": "late"}, "order_by needs a column that is date or numeric"),
        ({"order_by": "size"}, {"size": 3.0}, "more than one time"),
        ({"order_by": "x"}, {"x": [np.nan, 1.0] * 30}, "a time in every training row"),
        ({"order_by": "site", "group_by": "site"}, {}, "different columns"),
        ({"group_by": "site", "cv": 3}, {}, "without regard to groups"),
        ({"cv": [(np.arange(40), np.arange(30, 60))]}, {}, "validates on rows that it trains on"),
    ],
)
def test_what_cannot_work_is_refused(options, change, message):
    X, y = sites(5, 0)
    with pytest.raises(ValueError, match=message):
        Regressor(**options).fit(X.assign(**change), y)


@pytest.mark.parametrize("members", [["networks"], ["linear"]])
def test_a_steady_trend_is_forecast_without_a_step(members):
    days = np.arange(330.0)
    y = 0.3 * days + np.random.default_rng(0).normal(size=330)
    X = pd.DataFrame({"day": days})
    model = Regressor(order_by="day", members=members, random_state=0)
    model.set_params(**{"max_steps": 100} if members == ["networks"] else {})
    errors = model.fit(X[:300], y[:300]).predict(X[300:]) - 0.3 * days[300:]
    assert np.abs(errors).max() < 1.5  # the trend moves by 9 in that time


def test_every_fold_learns_the_same_outcomes_as_the_final_model():
    """What a fold learned may stay in the model, which adds only one trend back."""
    learned = []

    class Watching(Member):
        def learn(self, examples, rng):
            learned.append(examples.y[np.argsort(examples.rows.numbers[:, 0])])
            return {"mean": examples.y.mean()}

        def predict(self, state, rows):
            return np.full(len(rows), state["mean"])

    days = np.arange(400.0)
    y = np.maximum(days - 250, 0) + np.random.default_rng(0).normal(size=400)
    Regressor(order_by="day", members=[Watching()]).fit(pd.DataFrame({"day": days}), y)
    *folds, final = learned
    assert len(folds) == 5 and len(final) == 400
    for fold in folds:
        np.testing.assert_allclose(fold, final[: len(fold)], atol=1e-6)
