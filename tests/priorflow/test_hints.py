import warnings

import numpy as np
import pandas as pd
import pytest

from priorflow.estimators.hints import warn_of_related_rows
from priorflow.table.schema import infer_column_kinds


def hints(frame, y):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        warn_of_related_rows(frame, infer_column_kinds(frame), np.asarray(y))
    return [str(each.message).split("pass ")[1].split(" (")[0] for each in caught]


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("is_shuffled", [False, True])
def test_groups_under_a_number_are_noticed(seed, is_shuffled):
    rng = np.random.default_rng(seed)
    farms = np.arange(40).repeat(12)
    farms = rng.permutation(farms) if is_shuffled else farms
    frame = pd.DataFrame({"farm_no": 100 + farms, "rain": rng.normal(size=480)})
    y = 2 * frame["rain"] + rng.normal(size=40)[farms] + 0.3 * rng.normal(size=480)
    assert hints(frame, y) == ["group_by='farm_no'"]


@pytest.mark.parametrize(("name", "is_shuffled"), [("week", False), ("week", True), ("k", False)])
def test_time_as_a_number_is_noticed(name, is_shuffled):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({name: np.arange(300), "price": rng.normal(size=300)})
    y = (frame["price"] + rng.normal(0, 0.5, 300).cumsum()).to_numpy()
    order = rng.permutation(300) if is_shuffled else np.arange(300)
    assert hints(frame.iloc[order], y[order]) == [f"order_by={name!r}"]


@pytest.mark.parametrize("seed", range(5))
def test_measurements_in_whole_numbers_raise_no_alarm(seed):
    rng = np.random.default_rng(seed)
    sizes = {"age": 70, "hour": 24, "month": 12, "rooms": 10}
    frame = pd.DataFrame({name: rng.integers(size, size=800) for name, size in sizes.items()})
    waves = np.sin(frame["hour"] / 2) + np.cos(frame["month"] / 2)
    y = np.log1p(frame["age"]) + waves + (frame["rooms"] > 4) + 0.3 * rng.normal(size=800)
    assert hints(frame, y) == []
