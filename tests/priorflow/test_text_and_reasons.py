"""Text columns, explanations, and the conveniences that scikit-learn's users expect."""

import numpy as np
import pandas as pd
import pytest
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import RidgeCV
from sklearn.metrics import r2_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from priorflow import Classifier, DensityEstimator, Regressor, load

CHEAP = {"members": ["linear", "trees"], "preset": "fast", "random_state": 0}


def notes(n=900):
    rng = np.random.default_rng(0)
    words = np.array(["".join(rng.choice(list("abcdefgh"), 7)) for _ in range(80)])
    picks = rng.integers(80, size=(n, 6))
    X = pd.DataFrame({"note": [" ".join(row) for row in words[picks]], "x": rng.normal(size=n)})
    return X, rng.normal(size=80)[picks].sum(1) + rng.normal(0, 0.5, n), words


def test_text_is_detected_learned_and_not_stored(tmp_path):
    X, y, words = notes()
    X.loc[::50, "note"] = None
    model = Regressor(**CHEAP).fit(X[:600], y[:600])
    peer = make_pipeline(TfidfVectorizer(), RidgeCV()).fit(X["note"][:600].fillna(""), y[:600])
    assert model.column_kinds_ == {"note": "text", "x": "numeric"}
    theirs = r2_score(y[600:], peer.predict(X["note"][600:].fillna("")))
    assert model.score(X[600:], y[600:]) > theirs - 0.03
    model.save(tmp_path / "m")
    assert words[0].encode() not in (tmp_path / "m").read_bytes()
    loud = X.assign(note=X["note"].str.upper())
    np.testing.assert_allclose(load(tmp_path / "m").predict(loud[5:6]), model.predict(X)[5])
    broken = pd.Series(["lorem ipsum \ud800"], dtype=object)
    assert model.is_unfamiliar(pd.DataFrame({"note": broken, "x": 0.0})).all()
    assert Classifier(**CHEAP).fit(X[:600], y[:600] > 0).score(X[600:], y[600:] > 0) > 0.8
    with pytest.raises(ValueError, match="no column kind 'text'"):
        DensityEstimator(column_kinds={"note": "text"}).fit(X)


def test_text_without_a_signal_is_left_out_with_a_word():
    X = notes()[0]
    with pytest.warns(UserWarning, match="text that says nothing more.*'note'"):
        Regressor(**CHEAP).fit(X, X["x"] + np.random.default_rng(1).normal(size=len(X)))


def effects_table(n=1500):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(
        rng.normal(size=(n, 3)), columns=["a", "noise", "spread"], index=np.arange(n) + 7
    )
    X["town"] = rng.choice(["Ayr", "Ely"], n)
    effects = pd.DataFrame({"a": 2 * X["a"], "town": 3.0 * (X["town"] == "Ely")})
    return X, effects, effects.sum(axis=1) + np.exp(0.5 * X["spread"] - 1) * rng.normal(size=n)


def test_explanations_add_up_and_recover_the_effects():
    X, effects, y = effects_table()
    model = Regressor(
        members=["networks"], n_members=1, hidden_size=16, max_steps=400, random_state=0
    )
    new = X[:60].iloc[:, ::-1].assign(unused=1)
    shares, spreads = model.fit(X, y).explain(new), model.explain(new, output="std")
    assert list(shares) == ["baseline", *new]
    assert shares.index.equals(new.index)
    mean, std = model.predict(new, return_std=True)
    np.testing.assert_allclose([shares.sum(axis=1), spreads.sum(axis=1)], [mean, std])
    truth = (effects - effects.mean())[:60].reindex(columns=new.columns, fill_value=0)
    assert (shares[new.columns] - truth).abs().mean().max() < 0.15
    assert spreads.drop(columns="baseline").abs().mean().idxmax() == "spread"
    pd.testing.assert_frame_equal(model.explain(new[3:4]), shares[3:4])


def test_a_class_is_explained_by_name():
    X, _, y = effects_table(400)
    model = Classifier(**CHEAP).fit(X, pd.cut(y, [-99, 0, 3, 99], labels=list("lmh")))
    np.testing.assert_allclose(
        model.explain(X[:5], "l").sum(axis=1), model.predict_proba(X[:5])[:, 1]
    )
    with pytest.raises(ValueError, match="one of the classes"):
        model.explain(X[:5])


def test_stds_and_quantiles_pass_through_a_pipeline_and_rows_can_be_picked():
    X, _, y = effects_table(200)
    X = X.drop(columns="town")
    pipeline = make_pipeline(StandardScaler(), Regressor(**CHEAP)).fit(X, y)
    dist = pipeline[-1].predict_dist(pipeline[0].transform(X))
    np.testing.assert_array_equal(pipeline.predict(X, return_std=True), [dist.mean, dist.std])
    np.testing.assert_array_equal(
        pipeline.predict(X, quantiles=[0.1, 0.9]), dist.quantile([0.1, 0.9])
    )
    for rows in (slice(3, 9), (X["a"] > 1), [5, -1], []):
        np.testing.assert_allclose(dist[rows].mean, dist.mean[rows])
    assert len(dist[4]) == 1


@pytest.mark.parametrize("class_weight", ["balanced", {True: 9}])
def test_class_weight_is_a_sample_weight(class_weight):
    X, _, y = effects_table(400)
    labels = (y > y.quantile(0.9)).to_numpy()
    ours = Classifier(class_weight=class_weight, **CHEAP).fit(X, labels)
    same = Classifier(**CHEAP).fit(X, labels, 1 + 8 * labels)
    np.testing.assert_allclose(ours.predict_proba(X), same.predict_proba(X), atol=1e-3)
