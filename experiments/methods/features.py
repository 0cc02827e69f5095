"""Tables as numbers, for the baselines."""

import numpy as np
import pandas as pd
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler

_MOST_CATEGORIES = 100  # rarer ones share a column


def numbers_and_text(X: pd.DataFrame, kinds: dict[str, str]) -> pd.DataFrame:
    """Dates become days, numbers floats, and categories text in one letter case."""
    columns = {}
    for name, kind in kinds.items():
        if kind == "categorical":
            text = X[name].astype("string").fillna("").str.strip().str.casefold()
            columns[name] = text.to_numpy(dtype=object)
        elif kind == "date":
            dates = pd.to_datetime(X[name], utc=True, format="ISO8601")
            columns[name] = (
                (dates - pd.Timestamp(0, unit="s", tz="UTC")) / np.timedelta64(1, "D")
            ).to_numpy()
        else:
            columns[name] = X[name].to_numpy(dtype=float, na_value=np.nan)
    return pd.DataFrame(columns)


def categorical_columns(kinds: dict[str, str]) -> list[str]:
    return [name for name, kind in kinds.items() if kind == "categorical"]


def dense_encoder(kinds: dict[str, str]) -> Pipeline:
    """Standardised numbers, with a flag where one was missing, and one-hot categories."""
    imputer = SimpleImputer(strategy="median", add_indicator=True, keep_empty_features=True)
    one_hot = OneHotEncoder(
        handle_unknown="infrequent_if_exist", max_categories=_MOST_CATEGORIES, sparse_output=False
    )
    return make_pipeline(
        FunctionTransformer(numbers_and_text, kw_args={"kinds": kinds}),
        make_column_transformer(
            (one_hot, categorical_columns(kinds)),
            remainder=make_pipeline(imputer, StandardScaler()),
        ),
    )
