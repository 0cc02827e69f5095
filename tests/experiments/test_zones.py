"""Dates with a time zone, from a prepared table to a served model's answer."""

import numpy as np
import pandas as pd
import pytest

from experiments.datasets.prepared import Prepared, Table
from experiments.datasets.splits import random_splits
from experiments.methods.supervised import Supervised
from experiments.tracking.answering import answer
from priorflow import Regressor


def prepared(folder, zone):
    rng = np.random.default_rng(0)
    at = pd.Series(pd.date_range("2024-01-01", periods=300, freq="29h", tz=zone))
    frame = pd.DataFrame({"at": at, "y": np.cos(at.dt.hour / 24 * 2 * np.pi) + rng.random(300) / 9})
    splits = random_splits(300, 1)
    Table(frame, "regression", "y", {"at": "date"}, splits, "random", "").write(folder)
    return frame, Prepared(folder)


@pytest.mark.parametrize("zone", ["America/New_York", "+01:00"])
def test_our_estimator_answers_as_if_it_had_the_zoned_column(tmp_path, zone):
    frame, table = prepared(tmp_path, zone)
    train = table.rows(0, "train")
    assert train.X["at"].dtype == "datetime64[us]"  # as every other method expects
    method = Supervised(table.problem(0, seed=0), members=["linear"])
    method.fit(train, None, lambda *_: None)
    old, new = (frame.iloc[table.positions(0, part)] for part in ("train", "test"))
    direct = Regressor(members=["linear"], random_state=0).fit(old[["at"]], old["y"])

    means = method.predict_dist(table.rows(0, "test").X).mean
    np.testing.assert_allclose(means, direct.predict(new[["at"]]), atol=1e-6)
    request = pd.DataFrame({"at": ["2024-07-01T09:00+02:00", "2024-01-05T09:00Z", None]})
    served = answer(method, request, {})
    np.testing.assert_allclose(served["mean"], direct.predict(request), atol=1e-6)


def test_the_same_moments_in_another_zone_are_fitted_again(tmp_path):
    frame, table = prepared(tmp_path / "a", "Europe/Oslo")
    moved = frame.assign(at=frame["at"].dt.tz_convert("Asia/Tokyo"))
    splits = random_splits(300, 1)
    Table(moved, "regression", "y", {"at": "date"}, splits, "random", "").write(tmp_path / "b")
    [first], [second] = table.about["splits"], Prepared(tmp_path / "b").about["splits"]
    assert first["train_key"] != second["train_key"]
