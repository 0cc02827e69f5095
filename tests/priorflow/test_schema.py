"""A value means the same whatever the type of its column, and whatever its neighbours."""

import datetime as dt
import unicodedata
from decimal import Decimal
from numbers import Real

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from priorflow.table.levels import level_key
from priorflow.table.schema import infer_column_kinds, read_days, read_levels, read_numbers

PIECES = [*" .'=-0Aßİǰ\u0301\u200b\t…", "7", ".0", "NA", "True", "2021-03-01", "T00:00:00"]
VALUES = st.one_of(
    st.lists(st.sampled_from(PIECES), max_size=5).map("".join),
    st.text(max_size=8),
    st.integers(-(10**20), 10**20),
    st.floats(),
    st.floats(width=32).map(np.float32),
    st.decimals(allow_nan=False),
    st.booleans(),
    st.datetimes(),
    st.none(),
)


def version_1_level(value):
    """The form in which version-1 model files hold a level."""
    if pd.isna(value):
        return ""
    if isinstance(value, Real) and not isinstance(value, bool) and float(value).is_integer():
        return str(int(value))
    return " ".join(unicodedata.normalize("NFKC", str(value)).casefold().split())


def arrow(values, kind=None):
    return pd.Series(pd.arrays.ArrowExtensionArray(pa.array(values, kind)))


def kind_of(column):
    return infer_column_kinds(column.to_frame("x"))["x"]


@settings(max_examples=500)
@given(VALUES)
def test_a_key_is_its_own_key_and_that_of_the_level_in_an_old_model_file(value):
    key = level_key(value)
    assert level_key(key) == key
    assert level_key(version_1_level(value)) == key


SAME_LEVEL = [
    [30, 30.0, "30", "30.0", " 30.00", Decimal("30.0"), np.float32(30), np.uint8(30)],
    [0.1, np.float32(0.1), float(np.float32(0.1)), "0.1"],
    [True, np.True_, "TRUE", 1, 1.0],
    [False, 0, -0.0, "-0.0"],
    ["Acme Inc", "acme  inc.", "\ufeffACME INC . "],
    ["=1+1", "'=1+1"],
    [dt.date(2021, 3, 1), pd.Timestamp("2021-03-01"), "2021-03-01T00:00:00.000"],
    [None, np.nan, pd.NA, pd.NaT, "", " ", "N/A", "?"],
    *([text] for text in ("007", "7", "1.1", "1.10", "12E3", "12000", "none", ".", "-")),
    [1234567890123456789, "1234567890123456789"],
    [1234567890123456788],
]


def test_levels_merge_their_spellings_and_no_others():
    keys = [{level_key(value) for value in values} for values in SAME_LEVEL]
    assert [len(each) for each in keys] == [1] * len(keys)
    assert len(set.union(*keys)) == len(keys)


@given(st.lists(st.integers(-999, 999), min_size=1, max_size=5), st.booleans())
def test_integers_are_the_same_in_every_type(integers, has_gap):
    values = integers + [None] * has_gap
    columns = [pd.Series(values, dtype=kind) for kind in (float, "float32", "Int64", object)]
    columns += [pd.Series(values).astype(kind) for kind in ("category", "string", str)]
    columns += [arrow(values, kind) for kind in (pa.int16(), pa.float64(), pa.decimal128(9, 2))]
    columns.append(arrow(pa.array(values).dictionary_encode()))
    for column in columns:
        codes, levels = read_levels(column)
        assert [levels[code] for code in codes] == [*map(str, integers), *[""] * has_gap]
        np.testing.assert_array_equal(read_numbers(column), np.array(values, float))


def test_long_integers_beside_a_gap_stay_apart():
    ids = [1234567890123456789, 1234567890123456788]
    assert read_levels(arrow([*ids, None]))[1] == [*map(str, ids), ""]


@given(st.floats(allow_nan=False, allow_infinity=False))
def test_text_is_read_to_the_last_bit(number):
    assert read_numbers(pd.Series([repr(number), "NA"]))[0] == number


@given(st.lists(st.dates(), max_size=3))
def test_dates_of_any_year_are_the_same_in_every_type(days):
    days = [*days, dt.date(9999, 12, 31), dt.date(2021, 3, 1), None]
    expected = [np.nan if day is None else (day - dt.date(1970, 1, 1)).days for day in days]
    text = [day and day.isoformat() for day in days]
    columns = [pd.Series(days), pd.Series(text), pd.Series([*text[:-1], ""]), arrow(text)]
    columns += [pd.Series(np.array(days, "M8[s]")), arrow(days), pd.Series([text[0], *days[1:]])]
    columns.append(arrow(pa.array(days).cast(pa.timestamp("ms")).cast(pa.timestamp("ms", "UTC"))))
    for column in columns:
        assert kind_of(column) == "date"
        np.testing.assert_array_equal(read_days(column), expected)


def test_a_date_owes_nothing_to_its_neighbours():
    zoned = ["1970-01-02T06:00+06:00", "1970-01-02 00:00", "1970/1/2", pd.Period("1970-01-02")]
    assert read_days(pd.Series(zoned)).tolist() == [1] * 4
    np.testing.assert_array_equal(read_days(pd.Series([19700102, None])), [1, np.nan])


def test_durations_and_times_are_seconds_in_every_type():
    spans, times = [dt.timedelta(seconds=90), None], [dt.time(0, 1, 30), None]
    columns = [pd.Series(spans), pd.Series(spans, dtype=object), pd.Series(times), arrow(times)]
    columns.append(arrow([90 * 10**9 + 1, None], pa.time64("ns")))
    columns += [arrow(spans, pa.duration(unit)) for unit in ("s", "ns")]
    assert {kind_of(column) for column in columns} == {"numeric"}
    for column in [*columns, pd.Series(spans).astype("string"), pd.Series(["P0DT0H1M30S", None])]:
        np.testing.assert_array_equal(read_numbers(column), [90, np.nan])


@pytest.mark.parametrize(
    ("column", "kind"),
    [
        (arrow([True, None]), "categorical"),
        (arrow(pa.array([1, 2]).dictionary_encode()), "categorical"),
        (arrow([Decimal("1.5"), None]), "numeric"),
        (pd.Series([1.5, "", "NA"]), "numeric"),
        (pd.Series(["1", "2"]), "categorical"),
        (pd.Series([np.nan]), "categorical"),
        (arrow([None]), "categorical"),
    ],
)
def test_kinds(column, kind):
    assert kind_of(column) == kind


@pytest.mark.parametrize(
    ("read", "value"),
    [
        *((read_numbers, value) for value in ("3 days", "1_000", "inf", pd.Timestamp(0))),
        *((read_days, value) for value in ("2021-13-01", "01/02/2021", 45293, "now")),
    ],
)
def test_what_is_not_of_its_kind_is_refused_with_its_place(read, value):
    with pytest.raises(ValueError, match="column 'x', row 1: expected a"):
        read(pd.Series([None, value], name="x", dtype=object))
