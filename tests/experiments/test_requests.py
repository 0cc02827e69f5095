"""A served baseline reads a value as it did in training, whatever its type and its neighbours."""

import numpy as np
import pandas as pd
import pytest

from experiments.methods.columns import conform
from experiments.methods.features import numbers_and_text
from experiments.tracking.requests import needs_text, read_request, spellings_of


@pytest.mark.parametrize("neighbour", [None, np.nan, "other", 2.5, "N/A"])
@pytest.mark.parametrize(
    ("trained", "sent"),
    [
        *[("30", 30), ("30", "30.0"), ("30.0", 30), ("01234", 1234), ("1.10", 1.1)],
        *[("TRUE", True), ("Acme Inc", " acme inc.")],
    ],
)
def test_a_level_gets_its_training_spelling(trained, sent, neighbour):
    kinds = {"code": "categorical"}
    spellings = spellings_of(pd.DataFrame({"code": 5 * [trained] + 4 * ["rare"]}), kinds)
    assert list(spellings["code"].values()) == [trained]
    codes = read_request(pd.DataFrame({"code": [sent, neighbour]}), kinds, spellings)["code"]
    assert codes[0] == trained
    assert (codes[1] is None) == (neighbour not in ("other", 2.5))


@pytest.mark.parametrize(
    ("levels", "is_needed"), [(["007", "7"], True), (["1.1", "1.10"], True), (["007", "8"], False)]
)
def test_levels_that_are_one_number_stay_apart(levels, is_needed):
    kinds = {"code": "categorical"}
    spellings = spellings_of(pd.DataFrame({"code": 2 * levels}), kinds)
    assert needs_text(spellings) == is_needed
    assert read_request({"code": levels}, kinds, spellings)["code"].tolist() == levels


def test_stored_models_get_whole_codes_beside_a_gap():
    conformed = conform(pd.DataFrame({"code": [30, None, 1.5]}), {"code": "categorical"})
    assert conformed["code"].tolist() == ["30", None, "1.5"]


def test_the_last_date_is_a_date():
    kinds = {"day": "date"}
    X = read_request({"day": ["1970-01-03", "9999-12-31", None]}, kinds, {})
    np.testing.assert_array_equal(numbers_and_text(X, kinds)["day"], [2, 2932896, np.nan])


@pytest.mark.parametrize(
    "as_request", [list, pd.DataFrame, lambda rows: {"code": [rows[0]["code"], None]}]
)
def test_a_long_code_beside_a_gap_keeps_its_digits(as_request):
    kinds, codes = {"code": "categorical"}, [912345678901234567, 812345678901234561]
    spellings = spellings_of(pd.DataFrame({"code": list(map(str, codes)) * 2}), kinds)
    request = as_request([{"code": codes[0]}, {"code": None}])
    assert read_request(request, kinds, spellings)["code"].tolist() == [str(codes[0]), None]


def test_long_codes_that_a_float_cannot_tell_apart_are_refused():
    kinds, codes = {"code": "categorical"}, ["912345678901234567", "912345678901234568"]
    spellings = spellings_of(pd.DataFrame({"code": codes * 2}), kinds)
    with pytest.raises(ValueError, match="send them as text"):
        read_request(pd.DataFrame({"code": [int(codes[0]), None]}), kinds, spellings)
