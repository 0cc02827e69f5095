"""The page's tables: scores by segment and by period, and a confusion matrix."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from priorflow import metrics
from priorflow.io.errors import quoted
from priorflow.plain import Indices
from priorflow.report.actuals import Actuals, bands
from priorflow.report.evaluation import Evaluation, figure

_N_COLUMNS, _N_BANDS, _MOST_PARTS = 2, 4, 8
_FEWEST_ROWS = 30
_GAP, _OTHERS = "(empty)", "(all others)"


@dataclass(frozen=True)
class Breakdown:
    """A table whose first column names its rows."""

    title: str
    caption: str
    header: list[str]
    rows: list[list[str]]


@dataclass(frozen=True)
class Parts:
    """Each row's part, (N,), by the values of one `column`, and the parts' `labels`."""

    column: str
    codes: Indices
    labels: list[str]

    @classmethod
    def of(cls, column: pd.Series, n_bands: int) -> "Parts":
        """The commonest levels, a few numbers as they are, or else ranges of near equal size."""
        present = column.notna().to_numpy()
        values = column[present]
        if column.dtype.kind in "fM":
            ranks = np.unique(values, return_inverse=True)[1]
            has_few = values.nunique() <= _MOST_PARTS
            found = ranks if has_few else bands(ranks.astype(np.float64), n_bands)
            labels = _range_labels(values.groupby(found).agg(["min", "max"]))
        else:
            commonest = values.value_counts().index[:_MOST_PARTS]
            found = np.where(values.isin(commonest), commonest.get_indexer(values), len(commonest))
            labels = [*map(str, commonest), *[_OTHERS] * bool((found == len(commonest)).any())]
        codes = np.full(len(column), len(labels))
        codes[present] = found
        return cls(str(column.name), codes, [*labels, *[_GAP] * (not present.all())])


def periods_of(evaluation: Evaluation) -> Parts | None:
    """By the column that orders the rows, or else by the first of dates."""
    table = evaluation.table
    dated = [name for name in table.kinds if table.written_as(name) == "date"]
    name = table.roles.get("order_by") or next(iter(dated), None)
    if name is None or len(table.features) < _FEWEST_ROWS or table.features[name].nunique() < 2:
        return None
    return Parts.of(table.features[name], _MOST_PARTS)


def breakdowns(
    evaluation: Evaluation, actuals: Actuals | None, periods: Parts | None, ranked: Sequence[str]
) -> Iterator[Breakdown]:
    """`ranked` are the columns, the most important first."""
    table = evaluation.table
    if table.task == "classification":
        yield _confusion(evaluation)
    if periods is not None:
        yield _scores(f"Scores over time, by {periods.column}", evaluation, actuals, periods)
    if table.target is None or len(table.features) < _FEWEST_ROWS:
        return
    names = [name for name in ranked if table.written_as(name) in ("categorical", "numeric")]
    names = [name for name in names if periods is None or name != periods.column]
    names = [name for name in names if table.features[name].nunique() > 1]
    levels = [name for name in names if table.written_as(name) == "categorical"]
    for name in list(dict.fromkeys([*levels[:1], *names]))[:_N_COLUMNS]:
        segments = Parts.of(table.features[name], _N_BANDS)
        yield _scores(f"Scores by segment: {name}", evaluation, actuals, segments)


def _scores(title: str, evaluation: Evaluation, actuals: Actuals | None, parts: Parts) -> Breakdown:
    dist, y, notes = evaluation.prediction, evaluation.outcomes, []

    def means(values: np.ndarray) -> pd.Series:
        return pd.Series(values).groupby(parts.codes).mean()

    columns = {"rows": pd.Series(np.bincount(parts.codes)).map("{:,}".format)}
    if actuals is not None:
        columns |= dict(actuals.means(parts.codes).map(figure).items())
        notes.append(f"Actual and expected are the {actuals.quantity}.")
    if evaluation.table.task == "classification":
        columns["accuracy"] = means(dist.mode == y).map("{:.0%}".format)
    elif evaluation.has_exact_numbers:
        low, high = dist.interval(0.9)
        is_inside = metrics.is_inside(y, low, high, dist.grid_step)
        columns["inside"] = means(is_inside).map("{:.0%}".format)
        notes.append("Inside is the share that the 90% intervals hold.")
    columns["NLL"] = means(-evaluation.log_probs).map(figure)
    notes.append("Few rows stray by chance.")
    rows = [list(row) for row in zip(parts.labels, *columns.values(), strict=True)]
    return Breakdown(title, " ".join(notes), ["", *columns], rows)


def _confusion(evaluation: Evaluation) -> Breakdown:
    actual, likeliest = evaluation.outcomes, evaluation.prediction.mode
    both = Parts.of(pd.Series(np.concatenate([actual, likeliest]), dtype=object), _MOST_PARTS)
    counts = np.zeros((len(both.labels), len(both.labels)), int)
    np.add.at(counts, tuple(np.split(both.codes, 2)), 1)
    caption = "The number of rows, by their actual class (down) and the likeliest one (across)."
    if len(both.labels) > _MOST_PARTS:
        caption += f" Rarer classes count as one, {quoted(_OTHERS)}, even where they are mixed up."
    rows = [[name, *map("{:,}".format, row)] for name, row in zip(both.labels, counts, strict=True)]
    return Breakdown("Confusion matrix", caption, ["", *both.labels], rows)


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
    is_long = 10**digits <= abs(value) < 1e15
    return f"{value:.0f}" if is_long else f"{value:.{digits}g}"
