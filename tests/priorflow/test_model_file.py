import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

from priorflow import Classifier, Regressor, load, model_file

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
