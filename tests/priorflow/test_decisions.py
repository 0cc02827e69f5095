"""Sets of classes, decisions by cost, reasons against a row, and batches that have drifted."""

import copy

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from scipy.special import expit

from priorflow import Classifier, Regressor, load
from priorflow.distributions.classes import ClassPredictive
from priorflow.table.profile import Profile
from priorflow.table.schema import infer_column_kinds

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

LINEAR = {"members": ["linear"], "preset": "fast", "random_state": 0}


def loans(n, seed):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(
        {
            "income": rng.lognormal(10, 0.5, n).round(),
            "debt": rng.normal(size=n),
            "late": rng.poisson(0.1, n),
            "town": rng.choice(["Oslo", "Rome", "Bern", None], n, p=[0.6, 0.3, 0.09, 0.01]),
        }
    )
    risk = expit(X["debt"] - 2 * (np.log(X["income"]) - 10) - 2)
    return X, np.where(rng.random(n) < risk, "bad", "good")


@pytest.fixture(scope="module")
def fitted():
    return Classifier(**LINEAR).fit(*loans(800, 0))


@pytest.fixture
def model(fitted):
    return copy.copy(fitted)


def test_sets_keep_their_level_however_wrong_the_probabilities():
    rng, covered = np.random.default_rng(0), []
    for _ in range(1500):
        probabilities, labels = rng.dirichlet(np.ones(4) / 3, 20), rng.integers(4, size=20)
        tails = probabilities[np.arange(19), labels[:19]]
        calibration = [tails[labels[:19] == each] for each in range(4)]
        dist = ClassPredictive(probabilities[19:], np.arange(4), None, calibration)
        covered.append(dist.sets(0.8)[0, labels[19]])
    assert np.mean(covered) == pytest.approx(0.8, abs=0.035)


def test_sets_cover_each_class_when_asked_and_survive_saving(model, tmp_path):
    (X, y), before = loans(4000, 2), model.predict_proba(loans(5, 3)[0])
    with pytest.raises(ValueError, match="conformalize first"):
        model.predict_set(X, per_class=True)
    model.conformalize(*loans(3000, 1)).save(tmp_path / "model")
    model = load(tmp_path / "model")
    np.testing.assert_array_equal(model.predict_proba(loans(5, 3)[0]), before)
    sets, by_class = model.predict_set(X, 0.9), model.predict_set(X, 0.9, per_class=True)
    assert sets.shape == (4000, 2) and sets.any(1).all()
    assert sets[y[:, None] == model.classes_].mean() == pytest.approx(0.9, abs=0.025)
    assert sets[y == "bad", 0].mean() < 0.7 < 0.85 < by_class[y == "bad", 0].mean()
    assert model.predict_dist(X).scores(y)["set_size_90"] == sets.sum(1).mean()


def test_a_conformal_fit_calibrates_its_own_sets():
    X, y = loans(4000, 2)
    model = Classifier(**LINEAR, conformal=True).fit(*loans(2500, 1))
    assert sum(map(len, model._conformal_tails)) == 500
    assert model.predict_dist(X).scores(y)["set_coverage_90"] == pytest.approx(0.9, abs=0.045)


@pytest.mark.parametrize("n_rows", [2, 4, 100])
def test_even_a_few_training_rows_are_refused_for_calibration(model, n_rows):
    X, y = loans(800, 0)
    regressor = Regressor(**LINEAR).fit(X.drop(columns="debt"), X["debt"])
    for each, outcomes in ((model, y), (regressor, X["debt"])):
        with pytest.raises(ValueError, match="needs fresh rows"):
            each.conformalize(X[:n_rows], outcomes[:n_rows])


def test_costs_move_the_decision_to_where_it_costs_least(model, tmp_path):
    X, y = loans(4000, 2)
    likeliest = model.predict(X)
    model.set_params(costs={"bad": 9}).save(tmp_path / "model")
    model = load(tmp_path / "model")
    decided = model.predict(X)
    assert model.threshold_ == pytest.approx(0.9)
    np.testing.assert_array_equal(decided == "good", model.predict_proba(X)[:, 1] > 0.9)
    costs = [np.mean((each != y) * np.where(y == "bad", 9, 1)) for each in (decided, likeliest)]
    assert model.predict_dist(X).scores(y)["cost"] == pytest.approx(costs[0])
    assert costs[0] < 0.7 * costs[1]


@pytest.mark.parametrize("costs", [{"ugly": 2}, {"bad": -1}, {"bad": "5"}, {"bad": 0, "good": 0}])
def test_impossible_costs_are_refused_before_the_fit(costs):
    with pytest.raises(ValueError, match="costs"):
        Classifier(costs=costs).fit(*loans(50, 0))


def test_reasons_against_a_row_hold_no_favourable_factor(model):
    X = loans(30, 2)[0].set_axis(range(100, 130))
    effects = model.explain(X, "bad").drop(columns="baseline")
    against = model.reasons(X, 4, "bad", only="raising")
    found = against.filter(like="effect_")
    np.testing.assert_allclose(found.sum(axis=1), effects.clip(0).sum(axis=1), atol=1e-8)
    assert found.isna().any().any() and (found.fillna(1) > 0).all().all()
    np.testing.assert_array_equal(found.isna(), against.filter(like="reason_").isna())
    mirrored = model.reasons(X, 4, "good", only="lowering")
    pd.testing.assert_series_equal(mirrored["reason_1"], against["reason_1"])


def test_a_stream_is_explained_though_it_can_be_read_only_once(model):
    X = loans(3, 2)[0]
    for ask in (model.explain, model.reasons):
        pd.testing.assert_frame_equal(ask(pa.table(X).to_reader()), ask(X))


def test_a_recipes_group_column_is_no_reason():
    X = loans(200, 0)[0].assign(branch=np.arange(200) % 20)
    recipe = Regressor(**LINEAR, group_by="branch").fit(X, X["debt"]).recipe_
    reasons = Regressor(recipe=recipe).fit(X, X["debt"]).reasons(X[:3], 9)
    assert "branch" not in reasons.to_numpy() and "reason_4" in reasons


def test_drift_is_found_in_the_columns_that_moved(model, tmp_path):
    model.save(tmp_path / "model")
    model, X = load(tmp_path / "model"), loans(200, 5)[0]
    for changes in (
        {"income": X["income"] / 10},
        {"debt": X["debt"] * 3, "town": "Bern"},
        {"late": X["late"].mask(X.index % 3 == 0)},
    ):
        assert set(model.drifted_columns(X.assign(**changes))["column"]) == set(changes)
    [change] = model.drifted_columns(X.assign(town="Bern"))["change"]
    assert change.startswith("100% are 'bern', against ")


def test_ordinary_batches_of_any_size_raise_no_alarm(model):
    X, rng = loans(5000, 1)[0], np.random.default_rng(0)
    for n_rows in np.geomspace(1, 5000, 60).astype(int):
        assert model.drifted_columns(X.sample(n_rows, random_state=rng)).empty


def profile_of(frame, **roles):
    return Profile.fit(frame, infer_column_kinds(frame), roles)


def test_what_a_later_period_must_bring_is_no_drift():
    days, rng = np.repeat(np.arange(800), 5), np.random.default_rng(0)
    frame = pd.DataFrame({"day": pd.Timestamp("2022-01-01") + pd.to_timedelta(days, "D")})
    frame = frame.assign(
        number=np.arange(4000),
        week=days // 7,
        month=frame["day"].dt.month,
        warmth=10 * np.sin(days / 58) + rng.normal(size=800)[days],
        price=rng.lognormal(days / 2000, 0.3),
    )
    profile, later = profile_of(frame[:3650], order_by="day"), frame[3650:]
    assert not any(profile.drifts(later[:n_rows]) for n_rows in (20, 100, 350))
    assert [each.column for each in profile.drifts(later.assign(price=0.1))] == ["price"]


def test_a_few_new_groups_are_no_drift():
    rng, farms = np.random.default_rng(0), np.repeat(np.arange(100), 30)
    frame = pd.DataFrame({"farm": farms, "acres": rng.normal(size=100)[farms]})
    profile = profile_of(frame[:1800], group_by="farm")
    assert not any(profile.drifts(frame[at : at + 90]) for at in range(1800, 3000, 90))
    assert profile.drifts(frame[1800:].assign(acres=frame["acres"] + 3))


@pytest.mark.parametrize("role", ["order_by", "group_by"])
def test_one_day_or_branch_can_drift_in_a_column_that_goes_a_little_with_it(role):
    rng, parts = np.random.default_rng(0), np.repeat(np.arange(120), 100)
    income = rng.lognormal(rng.normal(0, 0.15, 120)[parts], 0.5)
    frame = pd.DataFrame({"part": parts, "income": income})
    profile = profile_of(frame[:4000], **{role: "part"})
    assert profile.histograms[0].cluster == "part"
    for _, batch in frame[4000:].groupby("part"):
        assert not profile.drifts(batch)
        assert profile.drifts(batch.assign(income=batch["income"] / 10))


def test_the_histograms_hold_no_cell_of_a_row():
    frame = pd.DataFrame({"x": np.random.default_rng(0).normal(size=60), "who": range(60)})
    numbers, names = profile_of(frame.assign(who=frame["who"].map("p{}".format))).histograms
    assert len(numbers.edges) == 9 and not np.isin(numbers.edges, frame["x"]).any()
    assert not names.levels.keys


def test_costs_need_one_label_a_row():
    dist = ClassPredictive(np.array([[0.2, 0.8], [0.6, 0.4]]), np.array(["no", "yes"]))
    with pytest.raises(ValueError, match="expected 2 labels"):
        dist.row_costs(["no", "yes", "no"])


def test_validation_rows_that_weigh_nothing_are_refused():
    X, y = np.arange(60.0)[:, None], np.arange(60) % 3
    model = Classifier(members=["linear"], class_weight={0: 0.0})
    with pytest.raises(ValueError, match="classes whose weight is 0"):
        model.fit(X, y, validation_data=(X[:5] + 0.5, np.zeros(5, int)))
