"""Scores from earlier studies, such as the published ones, beside this study's own."""

from pathlib import Path

import pandas as pd

from experiments.errors import PipelineError
from experiments.reporting.comparisons import are_models_of_their_own
from experiments.reporting.scores import finished, read_scores

_OF_THIS_STUDY = ["dataset", "table", "split", "rows_key"]


def read_stored(paths: list[str]) -> pd.DataFrame:
    if missing := [path for path in paths if not Path(path).is_file()]:
        raise PipelineError(f"compare_with: there is no file {missing[0]}")
    return finished(read_scores(*map(Path, paths))) if paths else pd.DataFrame(columns=["model"])


def with_stored(scores: pd.DataFrame, paths: list[str], reference: str | None) -> pd.DataFrame:
    """`scores`, and the stored cells that trained and tested on the very same rows.

    A model that this study ran on a data set is not taken from the store, and nor are variants.
    """
    if not paths:
        return scores
    stored = read_stored(paths)
    stored = stored.assign(is_reference=stored["model"] == reference, is_stored=True)
    stored = stored[are_models_of_their_own(stored)]
    splits = scores.drop_duplicates(["dataset", "split"])
    # A file from before `rows_key` had only the published splits of the registered tables.
    has_key, published = stored["rows_key"].notna(), ["table", "split_kind", "split"]
    found = pd.concat(
        [
            _matched(splits, stored[has_key], ["rows_key"]),
            _matched(splits, stored[~has_key], [*published, "n_train", "n_test"]),
        ]
    ).drop_duplicates(["dataset", "model", "split"])
    run_here = pd.MultiIndex.from_frame(scores[["dataset", "model"]])
    for dataset in splits.loc[~splits["dataset"].isin(found["dataset"]), "dataset"].unique():
        print(f"report  {dataset}: no stored scores are of the same rows", flush=True)
    found = found[~pd.MultiIndex.from_frame(found[["dataset", "model"]]).isin(run_here)]
    # By records, since the columns that one side lacks have no type of their own.
    records = [*scores.to_dict("records"), *found.to_dict("records")]
    return pd.DataFrame(records, columns=scores.columns)


def _matched(splits: pd.DataFrame, stored: pd.DataFrame, by: list[str]) -> pd.DataFrame:
    own = list(dict.fromkeys([*_OF_THIS_STUDY, *by]))
    theirs = stored.drop(columns=[name for name in own if name not in by])
    as_objects = dict.fromkeys(by, object)
    return splits[own].astype(as_objects).merge(theirs.astype(as_objects), on=by)
