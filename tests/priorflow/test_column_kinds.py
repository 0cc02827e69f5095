"""One class and one line add a kind of column, wherever columns go."""

import numpy as np
import pandas as pd
import pytest

from priorflow import Classifier, DensityEstimator, Regressor, load
from priorflow.io import read_table
from priorflow.io.reader import read_for_fit, read_for_model
from priorflow.report.evaluation import Evaluation
from priorflow.report.memory import find_overlap, memory_of
from priorflow.report.novelty import Unfamiliar
from priorflow.report.page import write_report
from priorflow.table.columns import CategoryColumn, NumberColumn
from priorflow.table.kinds import KINDS

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

GRADES = ["poor", "fair", "good", "great"]
DECLARED = {"grade": "grade", "angle": "angle", "post": "area"}


class Grade(NumberColumn):
    written_as = "categorical"

    @staticmethod
    def read(column):
        return column.map({grade: rank for rank, grade in enumerate(GRADES)})

    @staticmethod
    def write(column):
        return column.map(dict(enumerate(GRADES)))


class Angle(NumberColumn):
    @staticmethod
    def read(column):
        return column % 360

    @staticmethod
    def parts(values):
        return {"sine": np.sin(np.radians(values)), "cosine": np.cos(np.radians(values))}


class Area(CategoryColumn):
    @staticmethod
    def read(column):
        return column.map(lambda code: code[:2], na_action="ignore")


@pytest.fixture(autouse=True)
def registered(monkeypatch):
    for name, kind in {"grade": Grade, "angle": Angle, "area": Area}.items():
        monkeypatch.setitem(KINDS, name, kind)


@pytest.fixture
def table():
    rng, n = np.random.default_rng(0), 120
    ranks, angles, is_north = (
        rng.integers(0, 4, n),
        rng.integers(0, 1440, n) / 4,
        rng.random(n) < 0.5,
    )
    posts = [f"{'NO' if north else 'SO'}-{row}x" for row, north in enumerate(is_north)]
    X = pd.DataFrame({"grade": np.array(GRADES)[ranks], "angle": angles, "post": posts})
    return X, ranks + np.cos(np.radians(angles)) + 2 * is_north + rng.normal(0, 0.05, n)


def linear(estimator=Regressor):
    return estimator(members=["linear"], preset="fast", column_kinds=DECLARED, random_state=0)


def test_the_kinds_are_learned_saved_and_explained(table, tmp_path):
    X, y = table
    before = X.copy()
    linear().fit(X, y).save(tmp_path / "m")
    pd.testing.assert_frame_equal(X, before)
    new = pd.DataFrame({"grade": ["good", "poor"], "angle": [720, -180], "post": ["NO-1", "SO-1"]})
    model = load(tmp_path / "m")
    np.testing.assert_allclose(model.predict(new), [5, -1], atol=0.15)
    np.testing.assert_array_equal(
        model.predict(new.astype({"grade": "category"})), model.predict(new)
    )
    np.testing.assert_allclose(model.explain(new).sum(axis=1), model.predict(new))
    assert linear(Classifier).fit(X, y > 2.5).predict(new).tolist() == [True, False]


def test_a_cell_that_the_kind_cannot_read_is_refused_and_a_gap_is_not(table):
    X, y = table
    model = linear().fit(X, y)
    assert model.is_unfamiliar(X[:2].assign(grade=[None, "n/a"])).all()
    with pytest.raises(ValueError, match="'grade', row 1: expected a value of the kind 'grade'"):
        model.predict(X[:2].assign(grade=["good", "superb"]))


@pytest.mark.parametrize("model", [linear(), DensityEstimator(max_steps=1, column_kinds=DECLARED)])
def test_the_model_itself_says_why_rows_are_unfamiliar(table, model):
    X, y = table[0].assign(size=np.sqrt(np.arange(120))), table[1]
    new = X[50:55].assign(post=["NO", "EA", "EA", "SO", "SO"], size=[7, 7, 7, None, 99])
    assert model.fit(X, y).is_unfamiliar(new).tolist() == [False, True, True, True, True]
    count, causes = str(Unfamiliar.of(model, new)).split(": ")
    assert count.startswith("4 of 5 rows")
    assert set(causes.split(", ")) == {
        "'post' has a new value in 2",
        "'size' has a gap in 1",
        "'size' is outside the training range in 1",
    }


def test_copies_and_training_rows_are_known_by_their_values(table):
    X, y = table
    turned = X.assign(angle=X["angle"] + 360)
    model, twice = linear().fit(X, y), linear().fit(pd.concat([X, turned]), np.tile(y, 2))
    np.testing.assert_allclose(twice.predict_dist(X).std, model.predict_dist(X).std)
    with pytest.raises(ValueError, match="among the training rows"):
        model.conformalize(turned, y)


def test_a_density_scores_values_and_draws_cells(table, tmp_path):
    X = table[0]
    DensityEstimator(max_steps=3, column_kinds=DECLARED, random_state=0).fit(X).save(tmp_path / "m")
    model = load(tmp_path / "m")
    turned = X.assign(angle=X["angle"] - 360)
    np.testing.assert_allclose(model.score_samples(turned), model.score_samples(X))
    assert set(model.sample(200, random_state=0)["grade"]) == set(GRADES)


@pytest.mark.parametrize("model", [linear(), DensityEstimator(max_steps=1, column_kinds=DECLARED)])
def test_a_kind_that_is_not_registered_is_named(table, tmp_path, monkeypatch, model):
    model.fit(*table).save(tmp_path / "m")
    monkeypatch.delitem(KINDS, "angle")
    for attempt in (lambda: load(tmp_path / "m"), lambda: model.fit(*table)):
        with pytest.raises(ValueError, match=r"^the kind of column 'angle' must be one of"):
            attempt()


def test_files_and_the_report_take_the_kinds(table, tmp_path):
    X, y = table
    X.assign(y=y).to_csv(path := tmp_path / "t.csv", sep=";", decimal=",", index=False)
    assert read_table(path, column_kinds=DECLARED, drop="y").to_dict("list") == X.to_dict("list")
    training = read_for_fit(path, target="y", kinds=DECLARED)
    model = linear().fit(training.features, training.target)
    X.assign(y=y, angle=X["angle"] + 360).to_csv(path, index=False)
    later = read_for_model(path, model.column_kinds_, "regression", memory_of(training), target="y")
    assert find_overlap(later).is_seen.all()
    write_report(Evaluation.of(model, later), "m", tmp_path / "report.html")
    assert "Scores by segment: grade" in (tmp_path / "report.html").read_text()
