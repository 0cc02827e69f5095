import json
import pickle
import subprocess
import sys
import types
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

from priorflow import Classifier, Regressor, load, plain
from priorflow.members import Member
from priorflow.storage import model_file

TINY = {"n_members": 3, "hidden_size": 8, "max_steps": 5, "random_state": np.int64(0)}
FIXTURES = Path(__file__).parent / "fixtures"


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(
        {
            "x": np.where(rng.random(60) < 0.2, np.nan, rng.normal(size=60)),
            "town": rng.choice(["Zürich", "007"], 60),
            "day": pd.date_range("2021-01-01", periods=60),
        }
    )
    return X, pd.Series(rng.lognormal(size=60), name="price")


@pytest.fixture
def saved(table, tmp_path):
    path = tmp_path / "model.priorflow"
    Regressor(**TINY).fit(*table).save(path)
    return path


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"head": "spline", "support": (0, None), "conformal": True},
        {"grid": 0.5, "weight_uncertainty": False},
        {"model": "wide", "crossed_columns": [("x", "town")]},
        *({"model": name} for name in ("bayesian_mlp", "maf", "realnvp", "nsf")),
    ],
)
def test_a_loaded_regressor_predicts_bit_for_bit(table, tmp_path, options):
    X, y = table
    model = Regressor(**TINY, **options).fit(X, y)
    model.metadata_["note"] = "<b>"
    model.save(tmp_path / "m")
    rng_state = torch.get_rng_state()
    loaded = load(tmp_path / "m")
    assert torch.equal(torch.get_rng_state(), rng_state)
    before, after = (
        [(d := m.predict_dist(X[:5])).mean, d.log_prob(y[:5]), *d.interval(0.8), d.sample(1, 0)[0]]
        for m in (model, loaded)
    )
    np.testing.assert_array_equal(before, after)
    assert loaded.history_ == model.history_
    assert (loaded.target_name_, loaded.metadata_) == ("price", {"note": "<b>"})


def test_several_targets_are_saved(table, tmp_path):
    X, y = table
    model = Regressor(**TINY).fit(X, np.stack([y, y.round()], 1))
    model.save(tmp_path / "m")
    np.testing.assert_array_equal(load(tmp_path / "m").predict(X[:2]), model.predict(X[:2]))


@pytest.mark.parametrize("labels", [["007", "7"], [False, True], [3, 10], [1.0, 2.0]])
def test_a_loaded_classifier_keeps_its_labels(table, tmp_path, labels):
    X, _ = table
    model = Classifier(**TINY).fit(X, pd.Series(labels * 30))
    model.save(tmp_path / "m")
    loaded = load(tmp_path / "m")
    np.testing.assert_array_equal(loaded.predict_proba(X), model.predict_proba(X))
    np.testing.assert_array_equal(loaded.classes_, model.classes_, strict=True)


def test_a_pickle_is_refused_and_not_run(tmp_path):
    class Touches:
        def __reduce__(self):
            return Path.touch, (tmp_path / "ran",)

    (tmp_path / "m").write_bytes(pickle.dumps(Touches()))
    with pytest.raises(ValueError, match="not a priorflow model"):
        load(tmp_path / "m")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: b"", "cut off"),
        (lambda data: data[:-100], "cut off"),
        (lambda data: data[:-1] + bytes([data[-1] ^ 1]), "damaged"),
    ],
)
def test_a_damaged_file_is_refused(saved, damage, message):
    saved.write_bytes(damage(saved.read_bytes()))
    with pytest.raises(ValueError, match=message):
        load(saved)


def test_a_newer_format_asks_for_an_upgrade(saved, monkeypatch):
    monkeypatch.setattr(model_file, "FORMAT_VERSION", 0)
    with pytest.raises(ValueError, match="upgrade priorflow"):
        load(saved)


def test_a_failed_save_keeps_the_old_file(saved, monkeypatch):
    def fill_the_disk(path, data):
        path.write_text("half")
        raise OSError("No space left on device")

    model, before = load(saved), saved.read_bytes()
    monkeypatch.setattr(Path, "write_bytes", fill_the_disk)
    with pytest.raises(OSError, match="No space"):
        model.save(saved)
    assert [file.read_bytes() for file in saved.parent.iterdir()] == [before]


@pytest.mark.parametrize(
    ("name", "method"),
    [
        ("regressor", "predict"),
        ("spline", "predict"),
        ("bayesian_mlp", "predict"),
        ("wide", "predict"),
        ("joint", "predict"),
        ("classifier", "predict_proba"),
        ("density", "score_samples"),
    ],
)
def test_version_1_files_still_give_their_answers(name, method):
    """The files were written by the first release. Never write them again: migrate on load."""
    recorded = json.loads((FIXTURES / "v1.json").read_text())
    model = load(FIXTURES / f"v1-{name}.priorflow")
    answer = getattr(model, method)(pd.DataFrame(recorded["rows"]))
    np.testing.assert_allclose(answer, recorded[name], rtol=1e-5)


@pytest.mark.parametrize("name", ["regressor", "spline", "bayesian_mlp", "wide"])
def test_version_1_files_give_their_whole_distributions_with_gaps_and_new_levels(name):
    recorded = json.loads((FIXTURES / "v1-distributions.json").read_text())
    model, X = load(FIXTURES / f"v1-{name}.priorflow"), pd.DataFrame(recorded["rows"])
    dist = model.predict_dist(X)
    answers = {
        **{moment: getattr(dist, moment) for moment in ("mean", "std", "epistemic_std")},
        **{"interval": dist.interval(0.8), "log_prob": dist.log_prob(1.5), "cdf": dist.cdf(1.5)},
        "baseline": model.baseline_dist(1).quantile([0.2, 0.8]),
        "unfamiliar": model.is_unfamiliar(X),
    }
    for key, expected in recorded[name].items():
        np.testing.assert_allclose(answers[key], expected, rtol=1e-5, atol=1e-8, err_msg=key)


V2 = json.loads((FIXTURES / "v2.json").read_text())


def answers_of(model, X):
    if not hasattr(model, "predict"):
        return {"score_samples": model.score_samples(X)}
    answers = {"unfamiliar": model.is_unfamiliar(X)}
    if hasattr(model, "classes_"):
        return answers | {"probabilities": model.predict_proba(X)}
    dist = model.predict_dist(X)
    if not hasattr(dist, "interval") or not hasattr(dist, "sum"):
        return answers | {"log_prob": dist.log_prob(np.ones((len(X), 2)))}
    exposure = None if model.exposure is None else 1.0
    return answers | {
        **{moment: getattr(dist, moment) for moment in ("mean", "std", "epistemic_std")},
        **{"interval": dist.interval(0.8), "log_prob": dist.log_prob(2.0), "cdf": dist.cdf(0.0)},
        "baseline": model.baseline_dist(1, exposure).quantile([0.2, 0.8]),
        "reasons": model.explain(X[:1]),
    }


@pytest.mark.parametrize("name", V2["answers"])
def test_version_2_files_still_give_their_answers(name):
    """Never write these files again: a change to what is stored needs a migration."""
    model = load(FIXTURES / f"v2-{name}.priorflow")
    answers = answers_of(model, pd.DataFrame(V2["rows"])[list(model.column_kinds_)])
    for key, expected in V2["answers"][name].items():
        np.testing.assert_allclose(answers[key], expected, rtol=1e-4, atol=1e-5, err_msg=key)


@pytest.mark.parametrize("version", [1, model_file.FORMAT_VERSION])
@pytest.mark.parametrize("edit", [(b'"F32"', b'"I32"'), (b'Regressor\\"', b'Regressoz\\"')])
def test_an_edited_type_or_name_is_refused(saved, version, edit):
    data = (FIXTURES / "v1-regressor.priorflow" if version == 1 else saved).read_bytes()
    assert edit[0] in data
    saved.write_bytes(data.replace(*edit, 1))
    with pytest.raises(ValueError, match="damaged"):
        load(saved)


def test_a_rare_value_is_not_stored(tmp_path):
    notes = [f"заметка{row}" for row in range(60)] + ["частая"] * 5 + [None, None]
    X = pd.DataFrame({"note": notes, "x": np.arange(67.0)})
    Regressor(members=["linear"]).fit(X, X["x"] ** 2).save(tmp_path / "m")
    data = (tmp_path / "m").read_bytes()
    assert json.dumps("частая").encode() in data
    assert json.dumps("заметка")[:-1].encode() not in data


def test_a_fresh_process_loads_and_predicts_without_torch(saved):
    script = (
        "import sys, priorflow; model = priorflow.load(sys.argv[1]);"
        "model.predict_dist([[0.5, '007', '2021-02-01']]).interval();"
        "assert 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script, saved], check=True)


OWN_MEMBER = """
from priorflow.members import Member

class Mine(Member):
    def learn(self, examples, rng):
        return None

    def predict(self, state, rows):
        return rows.numbers[:, {column}]
"""
OWN_X = np.random.default_rng(0).normal(size=(40, 2))


@pytest.fixture
def define(monkeypatch):
    """Defines a member called Mine, which repeats one column, in a module of that name."""
    monkeypatch.setattr(plain, "_USER_CLASSES", {})

    def in_module(name, column):
        module = types.ModuleType(name)
        exec(OWN_MEMBER.format(column=column), module.__dict__)
        return module.Mine

    return in_module


def saved_with(kinds, path):
    model = Regressor(members=[kind() for kind in kinds], random_state=0).fit(OWN_X, OWN_X.sum(1))
    model.save(path)
    return model.predict(OWN_X)


def local_member(column):
    class Mine(Member):
        def learn(self, examples, rng):
            return None

        def predict(self, state, rows):
            return rows.numbers[:, column]

    return Mine


@pytest.mark.parametrize("homes", [("a", "b"), ("a", "__main__"), None])
def test_members_of_one_name_are_told_apart(define, tmp_path, homes):
    kinds = [define(homes[at], at) if homes else local_member(at) for at in (0, 1)]
    for used in (kinds[:1], kinds[1:], kinds):
        expected = saved_with(used, tmp_path / "m")
        np.testing.assert_array_equal(load(tmp_path / "m").predict(OWN_X), expected)


@pytest.mark.parametrize(
    ("then", "now", "refusal"),
    [
        ("a", ["b"], r"needs the class Mine \(a:Mine\): import"),
        ("__main__", ["a", "b"], "cannot choose between a:Mine and b:Mine"),
        ("__main__", ["a"], None),
        ("a", ["__main__"], None),
    ],
)
def test_only_a_scripts_member_may_have_moved(define, tmp_path, then, now, refusal):
    expected = saved_with([define(then, 0)], tmp_path / "m")
    plain._USER_CLASSES.clear()
    for home in now:
        define(home, 0)
    if refusal:
        with pytest.raises(ValueError, match=refusal):
            load(tmp_path / "m")
    else:
        np.testing.assert_array_equal(load(tmp_path / "m").predict(OWN_X), expected)


def test_a_member_stored_by_its_name_alone_as_in_version_2_is_found(define):
    kind = define("a", 0)
    assert type(plain.unpack({"class": "user.Mine", "of": {"dict": []}}, {})) is kind
