"""What training hardly showed widens the answer: gaps, rare levels and dates of another kind."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

from priorflow import Classifier, Regressor, load

CHEAP = {"members": ["linear"], "random_state": 0}
WORDS = np.array([f"word{i}" for i in range(30)])


def table(kind, n_rows, n_gaps, seed):
    """A column `x` of that kind, and its effect, whose sd is about 3."""
    rng = np.random.default_rng(seed)
    values, codes = rng.normal(size=n_rows), rng.integers(30, size=(n_rows, 5))
    x, effect = {
        "number": (values, 3 * values),
        "category": (WORDS[codes[:, 0] % 6], np.array([-4, -2, 0, 1, 2, 5])[codes[:, 0] % 6]),
        "boolean": ((values > 0).astype(object), 3 * np.sign(values)),
        "date": (pd.Timestamp("2021") + pd.to_timedelta((200 * values).round(), "D"), 3 * values),
        "text": ([" ".join(row) for row in WORDS[codes]], (codes - 14.5).sum(1) / 6.5),
    }[kind]
    X = pd.DataFrame({"x": x, "z": rng.normal(size=n_rows)})
    X["x"] = X["x"].mask(X.index < n_gaps)
    return X, effect + X["z"].to_numpy(), rng


def coverage(dist, y):
    low, high = dist.interval(0.9)
    return np.mean((low <= y) & (y <= high))


@pytest.mark.parametrize("n_gaps", [0, 1, 20, 120])
@pytest.mark.parametrize("kind", ["number", "category", "boolean", "date", "text"])
def test_a_gap_is_as_wide_as_the_column_matters(kind, n_gaps):
    X, mean, rng = table(kind, 600, n_gaps, 0)
    model = Regressor(**CHEAP).fit(X, rng.normal(mean, 0.5))
    new, mean, rng = table(kind, 400, 400, 1)
    dist = model.predict_dist(new)
    assert coverage(dist, rng.normal(mean, 0.5)) > 0.8
    assert 2.4 < dist.std.mean() < 4
    assert model.is_unfamiliar(new).mean() == pytest.approx(float(n_gaps < 10), abs=0.05)


def test_the_networks_widen_too_and_a_file_keeps_it(tmp_path):
    X, mean, rng = table("number", 600, 1, 0)
    options = {"members": ["networks"], "n_members": 2, "max_steps": 150, "random_state": 0}
    Regressor(**options).fit(X, rng.normal(mean, 0.5)).save(tmp_path / "m")
    model, (new, mean, rng) = load(tmp_path / "m"), table("number", 500, 400, 1)
    assert 0.84 < coverage(model.predict_dist(new[:400]), rng.normal(mean, 0.5)[:400]) < 0.96
    together = model.predict(new[398:402], return_std=True)
    alone = [model.predict(new[row : row + 1], return_std=True) for row in range(398, 402)]
    np.testing.assert_allclose(together, np.hstack(alone))


@pytest.mark.parametrize("n_gaps", [0, 1, 15])
@pytest.mark.parametrize("kind", ["number", "category", "date"])
def test_a_gap_makes_a_class_less_sure(kind, n_gaps):
    X, logits, rng = table(kind, 1500, n_gaps, 0)
    model = Classifier(**CHEAP).fit(X, rng.random(1500) < expit(logits))
    new, logits, _ = table(kind, 2000, 0, 1)
    truth = [expit(logits - new["z"] + z).mean() for z in (-2.0, 2.0)]
    found = model.predict_proba(pd.DataFrame({"x": None, "z": [-2.0, 2.0]}))[:, 1]
    assert np.ptp(found) == pytest.approx(np.ptp(truth), abs=0.12)


def test_a_gap_widens_a_count_over_an_exposure():
    X, mean, rng = table("number", 800, 1, 0)
    model = Regressor(**CHEAP, exposure="years")
    model.fit(X.assign(years=2.0), rng.poisson(40 * np.exp(mean / 6)))
    new, mean, rng = table("number", 500, 500, 1)
    dist, y = model.predict_dist(new.assign(years=2.0)), rng.poisson(40 * np.exp(mean / 6))
    assert 0.84 < coverage(dist, y) < 0.97
    assert dist.mean.sum() == pytest.approx(y.sum(), rel=0.08)


@pytest.mark.parametrize("n_gaps", [5, 25])
def test_gaps_that_say_something_are_believed(n_gaps):
    X, mean, rng = table("number", 600, n_gaps, 0)
    y = rng.normal(np.where(X["x"].isna(), 12, mean), 0.5)
    assert Regressor(**CHEAP).fit(X, y).predict(X[:n_gaps]).mean() > 8


@pytest.mark.parametrize(
    ("n_routes", "most_rows", "noise"), [(1100, 3, 0.15), (1500, 8, 0.5), (80, 4, 0.3)]
)
def test_levels_are_shrunk_as_a_mixed_model_would(n_routes, most_rows, noise):
    rng = np.random.default_rng(0)
    counts, effects = rng.integers(1, most_rows + 1, n_routes), rng.normal(0, 0.5, n_routes + 300)

    def rows(routes):
        X = pd.DataFrame({"route": routes.astype(str), "x": rng.normal(size=len(routes))})
        return X, rng.normal(X["x"] + effects[routes], noise)

    routes, known = np.repeat(np.arange(n_routes), counts), rng.integers(n_routes, size=2000)
    (X, y), (new, outcomes) = rows(routes), rows(known)
    model = Regressor(**CHEAP).fit(X, y)
    intercepts = np.bincount(routes, y - X["x"]) / (counts + (noise / 0.5) ** 2)
    errors = model.predict(new) - outcomes, new["x"] + intercepts[known] - outcomes
    assert np.linalg.norm(errors[0]) < 1.1 * np.linalg.norm(errors[1])
    strangers, outcomes = rows(n_routes + np.arange(300))
    assert coverage(model.predict_dist(strangers), outcomes) > 0.8


def test_a_level_is_wider_the_fewer_rows_it_has():
    rng = np.random.default_rng(0)
    towns = np.repeat(np.arange(10), [100] * 8 + [1, 1])
    y = rng.normal(rng.normal(size=10)[towns], 0.5)
    model = Regressor(**CHEAP).fit(pd.DataFrame({"town": WORDS[towns]}), y)
    common, lone, new = model.predict_dist(pd.DataFrame({"town": WORDS[[0, 9, 20]]})).std
    assert 1.1 * common < lone < new


@pytest.mark.parametrize(
    ("written", "asked"),
    [
        (lambda hours: hours, lambda hours: hours),
        (lambda hours: hours, lambda hours: hours.tz_convert("Asia/Tokyo")),
        (lambda hours: hours.astype(str), lambda hours: hours.astype(str)),
        (lambda hours: hours.astype(str), lambda hours: hours),
    ],
)
def test_the_clock_is_the_local_one(written, asked, tmp_path):
    hours = pd.date_range("2021-02-01", "2021-03-16", freq="h", tz="America/New_York")
    y = np.random.default_rng(0).normal(10.0 * np.isin(hours.hour, range(9, 17)), 0.5)
    is_old = hours < "2021-03-14"  # when the clocks went forward
    model = Regressor(members=["trees"], random_state=0)
    model.fit(pd.DataFrame({"time": written(hours[is_old])}), y[is_old]).save(tmp_path / "m")
    found = load(tmp_path / "m").predict(pd.DataFrame({"time": asked(hours[~is_old])}))
    np.testing.assert_array_equal(found > found.mean(), y[~is_old] > 5)


def test_a_months_first_and_last_days_are_learned():
    days = pd.date_range("2021-01-01", "2022-12-31")
    mean = np.array(70 + 10 * days.day_of_week + 40 * (days.is_month_start | days.is_month_end))
    X, y = pd.DataFrame({"day": days}), np.random.default_rng(0).normal(mean, 3)
    found = Regressor(**CHEAP).fit(X[:600], y[:600]).predict(X[600:])
    np.testing.assert_allclose(found, mean[600:], atol=4)


@pytest.mark.parametrize(
    "is_left_out",
    [
        lambda times: times.day_of_week >= 5,
        lambda times: times.is_month_end,
        lambda times: times.month == 8,
        lambda times: times.hour < 6,
    ],
)
def test_a_kind_of_date_that_training_lacks_is_flagged_and_wider(is_left_out):
    times = pd.date_range("2021-01-01", "2022-12-31", freq="19h")
    X, is_odd = pd.DataFrame({"time": times}), is_left_out(times)
    y = np.random.default_rng(0).normal(times.day_of_week)
    model = Regressor(**CHEAP).fit(X[~is_odd], y[~is_odd])
    assert model.is_unfamiliar(X[is_odd]).all()
    assert model.is_unfamiliar(X[~is_odd]).mean() < 0.02
    assert model.predict_dist(X[is_odd]).std.min() > 2 * model.predict_dist(X[~is_odd]).std.mean()
