"""Forecasts of many series, as users make them."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from priorflow import Classifier, Regressor, censored, load
from priorflow.panels.clock import Clock
from priorflow.panels.keys import find_keys
from priorflow.recipe import Recipe
from priorflow.smoothing import Smoothing

QUICK = Recipe(smoothing=replace(Smoothing(), backtests=0, levels=Smoothing().levels[::2]))


def table(values, freq="D", **inputs):
    """From (series, steps) arrays."""
    n_series, n_steps = values.shape
    dates = pd.date_range("2021-01-01", periods=n_steps, freq=freq)
    columns = {name: np.broadcast_to(own, values.shape).ravel() for name, own in inputs.items()}
    shops = np.repeat([f"shop {i}" for i in range(n_series)], n_steps)
    X = pd.DataFrame({"shop": shops, "date": np.tile(dates, n_series), **columns})
    return X, values.ravel().astype(float), np.tile(np.arange(n_steps), n_series)


def fitted(X, y, **options):
    return Regressor(order_by="date", recipe=QUICK, **options).fit(X, y)


def coverage(dist, y):
    low, high = dist.interval(0.9)
    return np.mean((low <= y) & (y <= high))


def rms(errors):
    return np.sqrt(np.mean(np.square(errors)))


@pytest.fixture(scope="module")
def shops():
    """Seasonal sales with promotions; shops open at different dates, and a tenth of rows lack."""
    rng, shape = np.random.default_rng(0), (24, 60)
    area = rng.uniform(1, 30, (24, 1))
    promoted, season = rng.random(shape) < 0.2, np.sin(np.arange(60) * np.pi / 6 + 6 * area)
    means = 100 * area * np.exp(0.1 * rng.normal(size=(24, 1)) + 0.2 * season + 0.4 * promoted)
    X, y, steps = table(means * rng.lognormal(0, 0.04, shape), "MS", promoted=promoted, area=area)
    is_open = steps >= rng.integers(0, 15, 24).repeat(60)
    past, later = is_open & (steps < 54) & (rng.random(len(y)) < 0.9), steps >= 54
    model = Regressor(order_by="date", preset="fast").fit(X[past], y[past])
    return model, X[later], y[later], means.ravel()[later]


def test_each_series_has_its_own_level_and_season_and_all_share_the_inputs(shops):
    model, X, y, means = shops
    dist = model.predict_dist(X)
    assert model.series_by_ == ["shop"]
    assert rms(dist.mean / means - 1) < 0.04
    assert 0.8 < coverage(dist, y) < 0.99
    assert not model.is_unfamiliar(X).any()
    assert model.drifted_columns(X).empty


def test_the_backtest_stands_beside_naive_forecasts(shops):
    scores = shops[0].backtest_
    assert len(scores) == 2
    assert (scores["model"] < 0.6 * scores[["last_value", "seasonal_naive"]].min(axis=1)).all()
    assert np.isfinite(shops[0].validation_nll_)


def test_a_new_series_is_forecast_from_its_fixed_inputs(shops):
    model, X, y, _ = shops
    new = X.assign(shop=X["shop"] + " again")
    dist = model.predict_dist(new)
    assert model.is_unfamiliar(new).all()
    assert coverage(dist, y) > 0.8
    assert rms(np.log(dist.mean / y)) < 0.3  # the shops' logarithms have an sd of 0.9
    assert (dist.std > 2 * model.predict_dist(X).std).mean() > 0.9


def test_a_saved_panel_keeps_no_label_and_answers_each_row_alone(shops, tmp_path):
    model, X, *_ = shops
    model.save(tmp_path / "m")
    assert b"shop 1" not in (tmp_path / "m").read_bytes()
    saved, whole = load(tmp_path / "m"), model.predict_dist(X).to_frame()
    pd.testing.assert_frame_equal(saved.predict_dist(X).to_frame(), whole)
    alone = X[40:41].assign(shop=X["shop"].str.upper(), date=X["date"].astype(str))
    np.testing.assert_allclose(saved.predict_dist(alone).to_frame(), whole[40:41])
    pd.testing.assert_frame_equal(saved.backtest_, model.backtest_)
    reasons = saved.explain(X[X["promoted"]][:2])
    np.testing.assert_allclose(reasons.sum(axis=1), saved.predict(X[X["promoted"]][:2]))
    assert (reasons["promoted"] > 0).all()


def test_the_outcome_of_a_series_with_one_row_leaves_no_trace_in_the_file(tmp_path):
    X, y, steps = table(np.random.default_rng(0).lognormal(3, 0.2, (5, 12)))
    is_alone, files = (X["shop"] == "shop 0").to_numpy(), []
    rows = ~is_alone | (steps == 11)
    for outcome in (15.25, 25.5):
        with pytest.warns(UserWarning, match="1 of the 5 series have fewer than 2 rows"):
            model = fitted(X[rows], np.where(is_alone, outcome, y)[rows], random_state=0)
        model.save(tmp_path / "m")
        files.append((tmp_path / "m").read_bytes())
    assert files[0] == files[1]
    later = X[steps == 11].assign(date=X["date"].max() + pd.Timedelta(days=1))
    assert model.is_unfamiliar(later).tolist() == [True, False, False, False, False]
    assert model.predict(later)[0] == model.predict(later.assign(shop="new"))[0]


def test_the_recipe_says_how_short_a_series_may_be():
    X, y, steps = table(np.random.default_rng(0).lognormal(3, 0.2, (5, 12)))
    rows = (X["shop"] != "shop 0").to_numpy() | (steps == 11)

    def fitted_with(fewest_rows):
        recipe = Recipe(smoothing=replace(QUICK.smoothing, fewest_rows=fewest_rows))
        return Regressor(order_by="date", recipe=recipe).fit(X[rows], y[rows])

    assert fitted_with(1).predict(X[11:12])[0] == pytest.approx(y[11], rel=0.05)
    with pytest.raises(ValueError, match="needs a series with rows at 13 times"):
        fitted_with(13)


def test_past_far_and_missing_dates_are_answered_but_flagged(shops):
    model, X, *_ = shops
    odd = X[:3].assign(date=pd.to_datetime(["2023-01-01", "2200-01-01", None]))
    assert model.is_unfamiliar(odd).all()
    assert np.isfinite(model.predict_dist(odd).to_frame()).all(axis=None)
    assert np.isfinite(model.predict_dist(odd).sum().interval()).all()


def test_a_forecast_starts_from_the_last_level_and_keeps_no_rows(tmp_path):
    rng = np.random.default_rng(1)
    walks = 100 * rng.normal(size=(40, 1)) + rng.normal(size=(40, 209)).cumsum(1)
    (X, y, steps), sizes = table(walks), []
    for n_steps in (50, 200):
        model = fitted(X[steps < n_steps], y[steps < n_steps])
        model.save(tmp_path / "m")
        sizes.append((tmp_path / "m").stat().st_size)
    first, ninth = (model.predict_dist(X[steps == step]) for step in (200, 208))
    assert rms(first.mean - walks[:, 199]) < 0.25
    assert np.mean(first.std) == pytest.approx(1, rel=0.15)
    assert np.mean(ninth.std) == pytest.approx(3, rel=0.2)
    assert sizes[1] - sizes[0] < 3 * 40 * 150  # in bytes: the filter of training rows takes two


@pytest.mark.parametrize("shock", [0.0, 0.2])
def test_a_total_is_about_as_wide_as_the_exact_one(shock):
    rng = np.random.default_rng(2)
    rates = rng.uniform(2, 20, (32, 1))
    X, y, steps = table(rng.poisson(rates * rng.lognormal(-(shock**2) / 2, shock, 110)))
    dist = fitted(X[steps < 100], y[steps < 100]).predict_dist(X[steps >= 100])
    exact = np.sqrt(10 * (rates.sum() + rates.sum() ** 2 * np.expm1(shock**2)))
    total = dist.sum()
    assert 0.85 < total.std[0] / exact < 1.8
    assert abs(total.mean[0] - 10 * rates.sum()) < 2 * exact
    assert dist.sample(1000, 0, joint=True).sum(1).std() == pytest.approx(total.std[0], rel=0.15)


@pytest.mark.parametrize("kind", ["counts", "amounts", "exposure"])
def test_intermittent_series_get_their_zeros_and_their_total(kind):
    rng, shape = np.random.default_rng(3), (30, 110)
    hours = rng.uniform(0.2, 3, shape) if kind == "exposure" else np.ones(shape)
    rates = rng.uniform(0.02, 0.8, (30, 1)) * hours
    events = rng.poisson(rates)
    X, y, steps = table(rng.gamma(2 * events, 0.5) if kind == "amounts" else events, hours=hours)
    X, options = (X, {"exposure": "hours"}) if kind == "exposure" else (X[["shop", "date"]], {})
    dist = fitted(X[steps < 100], y[steps < 100], **options).predict_dist(X[steps >= 100])
    rates = rates[:, 100:].ravel()
    assert rms(dist.cdf(0) - np.exp(-rates)) < 0.08
    assert dist.mean.sum() == pytest.approx(rates.sum(), rel=0.12)
    assert dist.quantile(0.001).min() == 0
    assert np.isfinite(dist.log_prob(y[steps >= 100])).all()


def test_closed_days_and_series_that_stopped_are_zero_and_open_days_are_not():
    values = np.random.default_rng(11).lognormal(5, 0.1, (5, 77)) * (np.arange(77) % 7 > 0)
    values[0], values[1, 40:] = 0, 0
    X, y, steps = table(values)
    zeros = fitted(X[steps < 70], y[steps < 70]).predict_dist(X[steps >= 70]).cdf(0)
    is_zero = y[steps >= 70] == 0
    assert zeros[is_zero].min() > 0.8
    assert zeros[~is_zero].max() < 0.05


def test_slopes_follow_levels_and_noise_follows_inputs():
    rng, shape = np.random.default_rng(12), (4, 200)
    speed, product, is_rush = (
        rng.normal(size=shape),
        rng.integers(6, size=shape),
        rng.random(shape) < 0.2,
    )
    means = (product - 2.5) * 2 * speed
    inputs = {"speed": speed, "product": product.astype(str), "rush": is_rush}
    X, y, steps = table(means + rng.normal(size=shape) * np.where(is_rush, 8, 1), **inputs)
    dist = fitted(X[steps < 180], y[steps < 180]).predict_dist(X[steps >= 180])
    is_rush = is_rush[:, 180:].ravel()
    assert rms((dist.mean - means[:, 180:].ravel())[~is_rush]) < 0.9
    assert dist.std[~is_rush].mean() < 1.8 < 5.5 < dist.std[is_rush].mean()


def test_a_dose_is_no_series_and_a_cap_keeps_the_stack():
    rng, options = np.random.default_rng(13), {"order_by": "date", "members": ["linear"]}
    doses = np.array([[10], [20], [40], [80]])
    X, y, _ = table(2 * doses + rng.normal(size=(4, 60)), dose=doses)
    assert Regressor(**options).fit(X[["date", "dose"]], y).series_by_ is None
    capped = np.minimum(rng.normal(100, 20, len(y)), 100)
    assert Regressor(**options).fit(X[["date", "shop"]], capped).atoms_ == [100]


def test_days_that_never_have_a_row_do_not_widen_the_others():
    rng = np.random.default_rng(9)
    X, y, steps = table(9 * np.tile(rng.normal(size=(12, 7)), 14) + rng.normal(size=(12, 98)))
    is_weekday = (X["date"].dt.day_of_week < 5).to_numpy()
    model = fitted(X[is_weekday & (steps < 91)], y[is_weekday & (steps < 91)])
    stds, is_weekday = model.predict_dist(X[steps >= 91]).std, is_weekday[steps >= 91]
    assert stds[is_weekday].mean() < 1.4 < 3 < stds[~is_weekday].mean()
    assert (model.is_unfamiliar(X[steps >= 91]) != is_weekday).all()


def test_one_series_that_wanders_is_forecast_from_its_last_level():
    steps, x = np.random.default_rng(10).normal(size=(2, 201))
    X = pd.DataFrame({"date": pd.date_range("2021-01-01", periods=201), "x": x})
    model = fitted(X[:200], (steps.cumsum() + 2 * x)[:200])
    assert model.series_by_ == []
    assert model.predict(X[200:])[0] == pytest.approx(steps[:200].sum() + 2 * x[200], abs=0.7)


def test_monotonic_holds_in_a_panel():
    rng = np.random.default_rng(4)
    price = rng.normal(size=(10, 40))
    X, y, steps = table(9 * rng.normal(size=(10, 1)) + np.sin(2 * price) - price, price=price)
    grid = X[steps == 39][:1].iloc[[0] * 50].assign(price=np.linspace(-4, 4, 50))
    free, kept = (fitted(X, y, monotonic=each).predict(grid) for each in (None, {"price": -1}))
    assert np.diff(free).max() > 0.02
    assert np.diff(kept).max() <= 1e-9 < kept[0] - kept[-1] - 2


def test_a_season_is_found_where_times_are_numbers():
    rng = np.random.default_rng(5)
    X, y, steps = table(3 * np.tile(rng.normal(size=(8, 5)), 9) + rng.normal(size=(8, 45)))
    X = X.assign(date=steps + 1.0)
    model = fitted(X[steps < 40], y[steps < 40])
    assert rms(model.predict(X[steps >= 40]) - y[steps >= 40]) < 1.5


@pytest.mark.parametrize(
    ("times", "name", "period"),
    [
        (pd.date_range("2020-01-31", periods=30, freq="ME"), "month", 12),
        (pd.date_range("2020-01-01", periods=30, freq="QS", tz="Asia/Tokyo"), "quarter", 4),
        (pd.date_range("2020-03-10", periods=30, tz="Europe/Oslo"), "day", 7),
        (pd.date_range("2020-01-01", periods=30, freq="W"), "week", 52),
        (pd.date_range("2020-01-01", periods=30, freq="h"), "hour", 24),
        (pd.date_range("2020-01-01", periods=30, freq="28D"), "step", 13),
        (
            pd.period_range("2020-01", periods=30, freq="M").strftime("%Y%m").astype(int),
            "month",
            12,
        ),
        (np.round(2000 + np.arange(30) / 12, 3), "step", 1),
    ],
)
def test_times_become_successive_steps(times, name, period):
    column = pd.Series(times, name="when")
    clock = Clock.fit(column[:24], column.dtype.kind == "M", np.zeros(24, int))
    assert (clock.step_name, clock.period) == (name, period)
    assert clock.steps(column).tolist() == list(range(-23, 7))


@pytest.mark.parametrize(
    ("freq", "rows", "days_late", "period"),
    [
        ("MS", [5], 5, 12),
        ("MS", range(60), np.random.default_rng(0).integers(10, size=60), 12),
        ("D", [59], 0.5, 7),
        ("W", [59], 3.5, 52),
    ],
    ids=["one month", "every month", "the last day", "the last week"],
)
def test_late_rows_move_no_other_row_and_keep_the_season(freq, rows, days_late, period):
    on_time = pd.Series(pd.date_range("2020-01-01", periods=70, freq=freq))
    dates = on_time[:60].copy()
    dates[rows] += pd.to_timedelta(days_late, "D")
    clock = Clock.fit(dates, True, np.zeros(60, int))
    assert clock.period == period
    assert (np.diff(clock.steps(on_time)) == 1).all()


def test_a_stray_row_within_a_month_keeps_the_season():
    months = pd.date_range("2020-01-01", periods=60, freq="MS")
    dates = pd.Series(months.insert(3, pd.Timestamp("2020-03-15")))
    assert Clock.fit(dates, True, np.zeros(61, int)).period == 12


def test_series_are_told_from_tables_that_merely_have_a_date():
    rng = np.random.default_rng(6)
    grid = pd.MultiIndex.from_product(
        [range(4), list("abc"), range(30)], names=["shop", "item", "t"]
    )
    X = grid.to_frame(index=False).assign(
        flag=rng.choice(["y", "n"], 360), n=rng.integers(9, size=360)
    )

    def keys(frame):
        kinds = {n: "categorical" if n in ("item", "flag") else "numeric" for n in frame}
        return find_keys(frame, kinds, "t", frame["t"].to_numpy(float))

    assert sorted(keys(X)) == ["item", "shop"]
    assert keys(X[X["item"] == "a"].sample(frac=0.7, random_state=0)) == ["shop"]
    assert keys(X[:30]) == []
    assert keys(X.assign(shop=rng.integers(100, size=360))) is None
    assert keys(X.drop(columns="shop")) is None


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"order_by": None}, "needs order_by"),
        ({"series_by": "town"}, "not a column"),
        ({"series_by": "date"}, "another role"),
        ({"series_by": "half"}, "one row for each series and time"),
        ({"group_by": "half"}, "cannot go with groups"),
        ({"model": "wide"}, "state-space model"),
        ({"monotonic": {"half": 1}, "series_by": ["shop", "half"]}, "monotonic cannot name"),
        ({"is_censored": True}, "exact outcomes"),
    ],
)
def test_what_cannot_be_a_panel_is_refused(options, message):
    X, y, _ = table(np.random.default_rng(0).normal(size=(4, 20)), half=[[0], [0], [1], [1]])
    options = {"order_by": "date", "series_by": "shop"} | options
    y = censored(y, y + 1) if options.pop("is_censored", False) else y
    with pytest.raises(ValueError, match=message):
        Regressor(**options).fit(X, y)


@pytest.mark.parametrize(
    "values", [np.zeros((3, 9)), np.full((7, 9), 2.5), np.eye(7)[:, :2]], ids=str
)
def test_constant_and_tiny_panels_get_answers(values):
    X, y, _ = table(values)
    model = Regressor(order_by="date", series_by="shop").fit(X, y)
    dist = model.predict_dist(X.assign(date=X["date"] + pd.Timedelta(days=9)))
    assert np.median(np.abs(dist.mean - y.mean())) < 0.1
    assert np.isfinite(dist.sum().interval()).all()


def test_a_trend_that_levels_off_is_not_carried_on_straight():
    rng = np.random.default_rng(7)
    X = pd.DataFrame({"age": rng.choice([3, 7, 14, 28, 56], 400), "x": rng.normal(size=400)})
    y = 50 * (1 - np.exp(-X["age"] / 12)) + 3 * X["x"] + rng.normal(size=400)
    model = Regressor(order_by="age", members=["linear", "trees"], preset="fast", random_state=0)
    later = model.fit(X, y).predict(pd.DataFrame({"age": [90, 365], "x": 0.0}))
    assert model.series_by_ is None
    np.testing.assert_allclose(later, 50, atol=5)


@pytest.mark.parametrize("kind", [Regressor, Classifier])
def test_a_later_date_is_familiar_until_it_lies_as_far_ahead_as_training_reached_back(kind):
    rng = np.random.default_rng(8)
    X = pd.DataFrame({"date": pd.date_range("2021-01-01", periods=400), "x": rng.uniform(size=400)})
    X = X.assign(day=np.arange(400))
    model = kind(order_by="date", members=["linear"]).fit(X[:150], rng.integers(2, size=150))
    assert not model.is_unfamiliar(X[150:290]).any()
    assert model.is_unfamiliar(X[310:]).all()
    assert model.is_unfamiliar(X[150:160].assign(x=9.0)).all()
