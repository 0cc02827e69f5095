"""The page's tables: scores by segment and by period, and a confusion matrix."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from priorflow.io.errors import quoted
from priorflow.plain import Indices
from priorflow.report.actuals import actuals_of, bands
from priorflow.report.evaluation import Evaluation
from priorflow.report.words import brief, figure, plain, share

_N_COLUMNS, _N_BANDS, _MOST_PARTS = 2, 4, 8
_FEWEST_ROWS, _MOST_CLASSES, _CLASSES_WITH_NAMES = 30, 10, 3
_GAP, _OTHERS = "(empty)", "(all others)"


@dataclass(frozen=True)
class Breakdown:
    """A table whose first column names its rows. A matrix has `shades` for its cells, to 9."""

    title: str
    caption: str
    header: list[str]
    rows: list[list[str]]
    shades: list[list[int]] | None = None


@dataclass(frozen=True)
class Parts:
    """Each row's part, (N,), by the values of one `column`, and the parts' `labels`."""

    column: str
    codes: Indices
    labels: list[str]

    @classmethod
    def of(cls, column: pd.Series, n_bands: int, most: int = _MOST_PARTS) -> "Parts":
        """The commonest levels, a few numbers as they are, or else ranges of near equal size."""
        present = column.notna().to_numpy()
        values = column[present]
        if column.dtype.kind in "fM":
            ranks = np.unique(values, return_inverse=True)[1]
            has_few = values.nunique() <= most
            found = ranks if has_few else bands(ranks.astype(np.float64), n_bands)
            labels = _range_labels(values.groupby(found).agg(["min", "max"]))
        else:
            commonest = values.value_counts().index[:most]
            found = np.where(values.isin(commonest), commonest.get_indexer(values), len(commonest))
            labels = [*map(str, commonest), *[_OTHERS] * bool((found == len(commonest)).any())]
        codes = np.full(len(column), len(labels))
        codes[present] = found
        return cls(str(column.name), codes, [*labels, *[_GAP] * (not present.all())])

    def positions(self) -> list[Indices]:
        """The rows of each part."""
        return [np.flatnonzero(self.codes == at) for at in range(len(self.labels))]


def periods_of(evaluation: Evaluation) -> Parts | None:
    """By the column that orders the rows, or else by the first of dates."""
    table = evaluation.table
    dated = [name for name in table.kinds if table.written_as(name) == "date"]
    name = evaluation.time_column or next(iter(dated), None)
    if name is None or len(table.features) < _FEWEST_ROWS or table.features[name].nunique() < 2:
        return None
    return Parts.of(table.features[name], _MOST_PARTS)


def breakdowns(evaluation: Evaluation, ranked: Sequence[str]) -> Iterator[Breakdown]:
    """`ranked` are the columns, the most important first."""
    table, periods = evaluation.table, periods_of(evaluation)
    if table.task == "classification":
        yield _confusion(evaluation)
    if periods is not None:
        yield scores_by(f"Scores over time, by {periods.column}", evaluation, periods)
    if table.target is None or len(table.features) < _FEWEST_ROWS:
        return
    names = [name for name in ranked if table.written_as(name) in ("categorical", "numeric")]
    names = [name for name in names if periods is None or name != periods.column]
    names = [name for name in names if table.features[name].nunique() > 1]
    levels = [name for name in names if table.written_as(name) == "categorical"]
    for name in list(dict.fromkeys([*levels[:1], *names]))[:_N_COLUMNS]:
        segments = Parts.of(table.features[name], _N_BANDS)
        yield scores_by(f"Scores by segment: {name}", evaluation, segments)


def scores_by(title: str, evaluation: Evaluation, parts: Parts) -> Breakdown:
    dist, y, notes = evaluation.prediction, evaluation.outcomes, []

    def means(values: np.ndarray) -> pd.Series:
        return pd.Series(values).groupby(parts.codes).mean()

    columns = {"rows": pd.Series(np.bincount(parts.codes)).map("{:,}".format)}
    if (actuals := actuals_of(evaluation)) is not None:
        columns |= dict(actuals.means(parts.codes).map(_cell).items())
        notes.append(f"Actual and expected are the {actuals.quantity}.")
    if evaluation.table.task == "classification":
        columns["accuracy"] = means(dist.mode == y).map("{:.0%}".format)
    elif evaluation.has_exact_numbers:
        columns["RMSE"] = np.sqrt(means((dist.mean - y) ** 2)).map(_cell)
        columns["inside"] = means(evaluation.is_inside).map("{:.0%}".format)
        notes.append("Inside is the share that the 90% intervals hold.")
    columns["NLL"] = means(-evaluation.log_probs).map(figure)
    notes.append("A part with few rows strays by chance.")
    rows = [list(row) for row in zip(parts.labels, *columns.values(), strict=True)]
    return Breakdown(title, " ".join(notes), ["", *columns], rows)


def _cell(value: float) -> str:
    return "" if np.isnan(value) else brief(value) if abs(value) >= 1e6 else figure(value)


def _confusion(evaluation: Evaluation) -> Breakdown:
    dist, actual = evaluation.prediction, evaluation.outcomes
    labels = pd.Series(np.concatenate([actual, dist.decision]), dtype=object)
    n_named = _MOST_CLASSES - (labels.nunique() > _MOST_CLASSES)
    both = Parts.of(labels, 0, n_named)
    names, counts = both.labels, np.zeros((len(both.labels), len(both.labels)), int)
    np.add.at(counts, tuple(np.split(both.codes, 2)), 1)
    places = {str(label): at for at, label in enumerate(dist.classes)}
    order = np.argsort([places.get(name, len(places)) for name in names])
    names, counts = [names[at] for at in order], counts[np.ix_(order, order)]
    shares = counts / np.maximum(counts.sum(1, keepdims=True), 1)
    caption = "The number of rows, by their actual class (down) and the predicted one (across)."
    header, cells = names, [list(map("{:,}".format, row)) for row in counts]
    if len(names) > _CLASSES_WITH_NAMES:  # so many names would not fit side by side
        header = [chr(ord("A") + at) for at in range(len(names))]
        names = [f"{letter}: {name}" for letter, name in zip(header, names, strict=True)]
        if counts.max() >= 1000:
            caption = "Per cent of each actual class (down), by the predicted one (across)."
            cells = [list(map("{:.0f}".format, 100 * row)) for row in shares]
    if n_named < _MOST_CLASSES:
        caption += f" Rarer classes count as one, {quoted(_OTHERS)}, even where they are mixed up."
    rows = [[name, *row] for name, row in zip(names, cells, strict=True)]
    shades = np.ceil(9 * shares).astype(int).tolist()
    return Breakdown("Confusion matrix", caption, ["", *header], rows, shades)


def backtest_table(backtest: Mapping[str, Any]) -> Breakdown:
    names = {"model": "model", "last_value": "last value", "seasonal_naive": "last season"}
    names = {key: name for key, name in names.items() if backtest["overall"].get(key) is not None}
    rows = [
        [
            str(row["origin"]),
            *("" if row.get(key) is None else _cell(row[key]) for key in names),
            share(row["coverage_90"]),
            f"{row['bias']:+.1%}",
        ]
        for row in (*backtest["rows"], backtest["overall"] | {"origin": "all"})
    ]
    caption = (
        f"Forecasts up to {backtest['horizon']} steps ahead, each from the rows before its date. "
        "The first columns are mean absolute errors: the model's, and those of repeating an "
        "earlier value. Inside is the share that the 90% intervals hold, and bias is the total's "
        "excess."
    )
    return Breakdown("Backtest", caption, ["", *names.values(), "inside", "bias"], rows)


def _range_labels(ends: pd.DataFrame) -> list[str]:
    """With as few digits as keep the different ends apart."""
    values = pd.Series(ends.to_numpy().ravel())
    if values.dtype.kind == "M":
        spellings = [values.astype("string").str[:length] for length in (10, 16, 30)]
    else:
        spellings = [values.apply(_with_digits, args=(digits,)) for digits in (3, 5, 8, 15)]
    texts = next((s for s in spellings if s.nunique() == values.nunique()), spellings[-1])
    return [" to ".join(dict.fromkeys(pair)) for pair in texts.to_numpy().reshape(-1, 2)]


def _with_digits(value: float, digits: int) -> str:
    return brief(value, digits) if abs(value) >= 1e6 and digits < 8 else plain(value, digits)
