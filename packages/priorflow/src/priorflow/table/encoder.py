"""From a DataFrame to standardised numbers and category codes, by what the training rows held."""

from dataclasses import asdict, dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from priorflow.table.schema import read_days, read_levels, read_numbers

Floats = NDArray[np.float64]

# Rarer levels share the code of unseen ones, and are told apart by their mean target alone.
MAX_EMBEDDED_LEVELS = 1000
_LEVELS_THAT_NEED_MEANS = 100
_MEAN_FOLDS = 10
_MEAN_PRIOR_ROWS = 3.0
# Values are scaled linearly within about this many robust sds, and logarithmically beyond.
_LINEAR_RANGE = 3.0
_LARGEST_INPUT = 100.0


class Rows(NamedTuple):
    """Encoded rows: `numbers`, (N, F), and `codes`, (N, C), where 0 is an unseen level.

    A number is NaN only where it is missing in a column that had no gaps in training.
    """

    numbers: NDArray[np.float32]
    codes: NDArray[np.int32]


@dataclass(frozen=True)
class _Number:
    """One numeric input: a `part` of a column, standardised, with long tails drawn in."""

    column: str
    part: str
    centre: float
    width: float
    shift: float
    scale: float
    has_gaps: bool

    @classmethod
    def fit(cls, column: str, part: str, values: Floats) -> "_Number":
        present = values[~np.isnan(values)]
        low, centre, high = np.quantile(present, [0.16, 0.5, 0.84]).tolist()
        deviations = np.abs(present - centre)
        width = _LINEAR_RANGE * ((high - low) / 2 or float(np.median(deviations[deviations > 0])))
        bent = np.arcsinh((present - centre) / width)
        has_gaps = len(present) < len(values)
        return cls(column, part, centre, width, float(bent.mean()), float(bent.std()), has_gaps)

    def encode(self, values: Floats) -> Floats:
        scaled = (np.arcsinh((values - self.centre) / self.width) - self.shift) / self.scale
        scaled = scaled.clip(-_LARGEST_INPUT, _LARGEST_INPUT)
        return np.nan_to_num(scaled) if self.has_gaps else scaled


@dataclass(frozen=True)
class _Category:
    """A categorical column: its levels, commonest first, and for a large one their mean targets."""

    column: str
    levels: list[str]
    n_embedded: int
    means: list[list[float]]  # (targets, levels), in standard units

    def positions(self, frame: pd.DataFrame) -> NDArray[np.intp]:
        """Each row's position in `levels`, or -1."""
        codes, levels = read_levels(frame[self.column])
        return pd.Index(self.levels, dtype=object).get_indexer(levels)[codes]


@dataclass(frozen=True)
class Encoder:
    """Encodes tables that have the columns in `kinds`. Constants and identifiers are left out."""

    kinds: dict[str, str]
    numbers: list[_Number]
    gaps: list[str]  # numeric and date columns with a code for "missing"
    categories: list[_Category]

    @classmethod
    def fit(
        cls, frame: pd.DataFrame, kinds: dict[str, str], signal: Floats, rng: np.random.Generator
    ) -> tuple["Encoder", Rows]:
        """Learn from training rows, and encode them. `signal`, (N, T), stands for their targets.

        A training row's level means come from other rows only, so they cannot leak its target.
        """
        numbers, gaps, categories, held_out_means = [], [], [], []
        for name, kind in kinds.items():
            if kind == "categorical":
                category, means = _fit_category(frame, name, signal, rng)
                if category.n_embedded:  # else it is an identifier: no value comes twice
                    categories.append(category)
                held_out_means += means
                continue
            parts = _numeric_parts(frame[name], kind)
            is_missing = np.isnan(parts["value"])
            if is_missing.any() and not is_missing.all():
                gaps.append(name)
            for part, values in parts.items():
                if not is_missing.all() and np.nanmin(values) < np.nanmax(values):
                    numbers.append(_Number.fit(name, part, values))
        encoder = cls(kinds, numbers, gaps, categories)
        rows = encoder.encode(frame)
        for position, means_of_row in enumerate(held_out_means, len(numbers)):
            rows.numbers[:, position] = means_of_row
        return encoder, rows

    @property
    def n_numbers(self) -> int:
        """At least one: a table in which nothing varies gets a column of zeros."""
        return max(1, len(self.numbers) + sum(len(column.means) for column in self.categories))

    @property
    def n_levels(self) -> list[int]:
        """The largest code of each column of `Rows.codes`."""
        return [column.n_embedded for column in self.categories] + [2] * len(self.gaps)

    def encode(self, frame: pd.DataFrame) -> Rows:
        numbers = np.zeros((len(frame), self.n_numbers), np.float32)
        codes = np.zeros((len(frame), len(self.n_levels)), np.int32)
        number_columns, code_columns = iter(numbers.T), iter(codes.T)
        gap_columns = dict(zip(self.gaps, codes.T[len(self.categories) :], strict=True))
        for name, kind in self.kinds.items():
            if kind != "categorical":
                parts = _numeric_parts(frame[name], kind)
                for number in (number for number in self.numbers if number.column == name):
                    next(number_columns)[:] = number.encode(parts[number.part])
                if name in gap_columns:
                    gap_columns[name][:] = 1 + np.isnan(parts["value"])
        for category in self.categories:
            positions = category.positions(frame)
            next(code_columns)[:] = np.where(positions < category.n_embedded, positions + 1, 0)
            for means in category.means:
                next(number_columns)[:] = np.array([*means, 0.0])[positions]
        return Rows(numbers, codes)

    def position(self, name: str) -> int:
        """Where a column stands among the numbers, followed by the codes."""
        numbers = [number.column for number in self.numbers]
        categories = [category.column for category in self.categories]
        if name in categories:
            return self.n_numbers + categories.index(name)
        if name not in numbers:
            raise ValueError(f"X has no column {name!r} that varies")
        return numbers.index(name)

    def has_unseen_level(self, frame: pd.DataFrame) -> NDArray[np.bool_]:
        """Rows with a new level, in a column where new levels were not the rule in training."""
        unseen = np.zeros(len(frame), bool)
        for category in self.categories:
            if 2 * category.n_embedded >= len(category.levels):
                unseen |= category.positions(frame) < 0
        return unseen

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_json(cls, state: dict[str, Any]) -> "Encoder":
        numbers = [_Number(**number) for number in state["numbers"]]
        categories = [_Category(**category) for category in state["categories"]]
        return cls(state["kinds"], numbers, state["gaps"], categories)


def _numeric_parts(column: pd.Series, kind: str) -> dict[str, Floats]:
    """The numbers that stand for a column: itself, and for a date its place in each cycle."""
    if kind == "numeric":
        return {"value": read_numbers(column)}
    days = read_days(column)
    year_angle = 2 * np.pi * np.floor(days) / 365.2425
    return {
        "value": days,
        "year_sine": np.sin(year_angle),
        "year_cosine": np.cos(year_angle),
        "weekday": (np.floor(days) + 3) % 7,  # 1970 began on a Thursday
        "time_of_day": (days % 1).round(6),
    }


def _fit_category(
    frame: pd.DataFrame, name: str, signal: Floats, rng: np.random.Generator
) -> tuple[_Category, list[Floats]]:
    codes, levels = read_levels(frame[name])
    counts = np.bincount(codes)
    order = np.argsort(-counts, kind="stable")
    # A level seen once trains the code of unseen levels, which would otherwise never be met.
    n_embedded = min(int((counts > 1).sum()), MAX_EMBEDDED_LEVELS)
    level_means, held_out_means = [], []
    if len(levels) > _LEVELS_THAT_NEED_MEANS and counts.max() > 1:
        cells = codes * _MEAN_FOLDS + rng.integers(_MEAN_FOLDS, size=len(codes))
        others = counts[codes] - np.bincount(cells)[cells]
        for values in ((signal - signal.mean(0)) / (signal.std(0) + 1e-12)).T:
            totals = np.bincount(codes, values)
            level_means.append((totals / (counts + _MEAN_PRIOR_ROWS))[order].tolist())
            other_totals = totals[codes] - np.bincount(cells, values)[cells]
            held_out_means.append(other_totals / (others + _MEAN_PRIOR_ROWS))
    return _Category(name, [levels[i] for i in order], n_embedded, level_means), held_out_means
