"""A row's answer depends on its values alone, in every kind of table."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from priorflow import Regressor

STORES = [912345678901234567 + i for i in range(4)]
RECORDS = [
    {"size": 1.0, "store": STORES[1], "open": True},
    {"size": None, "store": None, "open": None},
    {"size": -1.0, "store": STORES[2], "open": False},
]


@pytest.fixture(scope="module")
def model():
    rng = np.random.default_rng(0)
    store = rng.integers(4, size=200)
    X = pd.DataFrame(
        {
            "store": np.take(STORES, store),
            "open": rng.random(200) < 0.5,
            "size": rng.normal(size=200),
        }
    )
    y = 10 * store + 3 * X["open"] + X["size"] + rng.normal(size=200)
    options = {"members": ["linear", "trees"], "column_kinds": {"store": "categorical"}}
    return Regressor(**options, random_state=0).fit(X, y)


def polars_frame(records):
    return pytest.importorskip("polars").DataFrame(records)


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize(
    "as_table",
    [
        list,
        lambda records: pa.Table.from_pylist(records).to_pydict(),
        pa.Table.from_pylist,
        pa.RecordBatch.from_pylist,
        lambda records: pa.Table.from_pylist(records).to_reader(),
        lambda records: pa.Table.from_pylist(records).to_pandas(types_mapper=pd.ArrowDtype),
        polars_frame,
        lambda records: polars_frame(records).lazy(),
    ],
)
def test_rows_get_the_answers_that_they_get_alone(model, as_table):
    alone = [model.predict(pd.DataFrame([row]), return_std=True) for row in RECORDS]
    np.testing.assert_allclose(model.predict(as_table(RECORDS), return_std=True), np.hstack(alone))
    assert alone[0][0] == pytest.approx(14, abs=1)


def test_one_record_is_one_row(model):
    np.testing.assert_allclose(model.predict(RECORDS[0]), model.predict(RECORDS)[:1])


def test_codes_that_pandas_has_rounded_are_named(model):
    with pytest.warns(UserWarning, match="'store' holds long codes as floats"):
        model.predict(pd.DataFrame(RECORDS))


def test_columns_without_names_get_a_word(model):
    with pytest.warns(UserWarning, match="taken to be 'store', 'open', 'size', in that order"):
        model.predict([[STORES[0], True, 1.0]])
