"""No answer takes the place of another, or of a column of the user's."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from typer.testing import CliRunner

from priorflow import Regressor
from priorflow.cli.main import app
from priorflow.distributions.answers import beside, percent

NAMES = ["baseline", "mean", "predicted_mean", "reason_1", "unfamiliar", "rows", "None"]


@given(st.lists(st.floats(0.5, 0.500001) | st.floats(0.999999, 1) | st.floats(0, 1), unique=True))
@example([0.9999999, 0.99999999, 0.3, 0.1 + 0.2, 1e-9])
def test_different_quantiles_have_different_names(quantiles):
    names = [percent(q, quantiles) for q in quantiles]
    assert len(set(names)) == len(names)
    np.testing.assert_allclose(np.array(names, float) / 100, quantiles, rtol=1e-5, atol=1e-300)
    assert ("100" in names) == (1 in quantiles)


def test_answers_that_are_renamed_keep_clear_of_each_other():
    both = beside(pd.DataFrame({"a": [1]}), pd.DataFrame({"a": [2], "predicted_a": [3]}))
    assert both.columns.is_unique and both.to_numpy().tolist() == [[1, 2, 3]]


@pytest.fixture
def predict(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    X = pd.DataFrame(np.random.default_rng(0).normal(size=(60, len(NAMES))), columns=NAMES)
    Regressor(members=["linear"], random_state=0).fit(X, X.sum(axis=1)).save("model")
    X[:4].to_parquet("rows.parquet")

    def run(options):
        line = f"predict model rows.parquet --output out.parquet {options}"
        assert CliRunner().invoke(app, line, catch_exceptions=False).exit_code == 0
        return X[:4], pd.read_parquet("out.parquet")

    return run


def test_features_may_be_named_like_answers(predict):
    X, written = predict("--explain 7 --quantile 0.9999999 --quantile 0.99999999")
    pd.testing.assert_frame_equal(written[NAMES], X)
    assert (written["q99.99999"] < written["q99.999999"]).all()
    assert set(written.filter(like="reason_").iloc[0, 1:]) == set(NAMES)
    total = written["predicted_baseline"] + written.filter(like="effect_").sum(axis=1)
    np.testing.assert_allclose(total, written["predicted_predicted_mean"], rtol=1e-5)


def test_totals_may_be_by_columns_named_like_answers(predict):
    X, written = predict("--total --by mean --by rows --quantile 0.5 --quantile 0.5000001")
    pd.testing.assert_frame_equal(written[["mean", "rows"]], X[["mean", "rows"]])
    assert {"predicted_mean", "predicted_rows", "q50", "q50.00001"} < set(written)
