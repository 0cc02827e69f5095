"""One class for each kind of column. Each fits, encodes, judges novelty and is plain data."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from priorflow.plain import Floats, Indices, Plain
from priorflow.table.schema import read_days, read_levels, read_numbers
from priorflow.table.vocabulary import Vocabulary

# Rarer levels share the code of unseen ones, and are told apart by their mean target alone.
MAX_EMBEDDED_LEVELS = 1000
_LEVELS_THAT_NEED_MEANS = 100
_MEAN_PRIOR_ROWS = 3.0
# Values are scaled linearly within about this many robust sds, and logarithmically beyond.
_LINEAR_RANGE = 3.0
_LARGEST_INPUT = 100.0


class Signal(NamedTuple):
    """A few numbers, (N, T), for each training row's target, and the rows' `parts`, (N,).

    What a row learns from targets comes from the other parts, so it cannot leak its own.
    """

    values: Floats
    parts: Indices


class Features(NamedTuple):
    """What a column becomes: some numbers, and codes or None. All are (N,)."""

    numbers: list[Floats]
    codes: NDArray[Any] | None


@dataclass(frozen=True)
class Scaling(Plain):
    """Standardises one number, and draws in its long tails."""

    centre: float
    width: float
    shift: float
    scale: float

    @classmethod
    def fit(cls, present: Floats) -> "Scaling":
        low, centre, high = np.quantile(present, [0.16, 0.5, 0.84]).tolist()
        deviations = np.abs(present - centre)
        width = _LINEAR_RANGE * ((high - low) / 2 or float(np.median(deviations[deviations > 0])))
        bent = np.arcsinh((present - centre) / width)
        return cls(centre, width, float(bent.mean()), float(bent.std()))

    def apply(self, values: Floats) -> Floats:
        scaled = (np.arcsinh((values - self.centre) / self.width) - self.shift) / self.scale
        return scaled.clip(-_LARGEST_INPUT, _LARGEST_INPUT)


@dataclass(frozen=True)
class NumberColumn(Plain):
    """Numbers. If training showed gaps, a code tells them from the centre that fills them."""

    name: str
    scalings: dict[str, Scaling]  # for each of `parts` that varies
    has_gaps: bool

    why_left_out: ClassVar[str] = "empty or constant"

    @staticmethod
    def parts(column: pd.Series) -> dict[str, Floats]:
        return {"value": read_numbers(column)}

    @classmethod
    def fit(cls, column: pd.Series, signal: Signal) -> tuple["NumberColumn | None", Features]:
        """The fitted column, or None if it is of no use, and the training rows' features."""
        parts = cls.parts(column)
        is_present = ~np.isnan(parts["value"])
        present = {part: values[is_present] for part, values in parts.items()}
        scalings = {p: Scaling.fit(v) for p, v in present.items() if len(v) and v.min() < v.max()}
        fitted = cls(str(column.name), scalings, bool(is_present.any() and not is_present.all()))
        return fitted if scalings or fitted.has_gaps else None, fitted._features(parts)

    @property
    def bends(self) -> list[tuple[float, float]]:
        return [(scaling.shift, scaling.scale) for scaling in self.scalings.values()]

    @property
    def n_levels(self) -> int:
        return 2 * self.has_gaps

    def encode(self, column: pd.Series) -> Features:
        return self._features(self.parts(column))

    def is_new(self, column: pd.Series) -> NDArray[np.bool_]:
        """A gap where training had none. `Familiarity` judges the values, all columns together."""
        return np.isnan(self.parts(column)["value"]) & (not self.has_gaps)

    def _features(self, parts: dict[str, Floats]) -> Features:
        numbers = [scaling.apply(parts[part]) for part, scaling in self.scalings.items()]
        if not self.has_gaps:
            return Features(numbers, None)
        return Features([np.nan_to_num(n) for n in numbers], 1 + np.isnan(parts["value"]))


@dataclass(frozen=True)
class DateColumn(NumberColumn):
    """Dates, as elapsed time and a place in the year, the week and the day."""

    @staticmethod
    def parts(column: pd.Series) -> dict[str, Floats]:
        days = read_days(column)
        year_angle = 2 * np.pi * np.floor(days) / 365.2425
        return {
            "value": days,
            "year_sine": np.sin(year_angle),
            "year_cosine": np.cos(year_angle),
            "weekday": (np.floor(days) + 3) % 7,  # 1970 began on a Thursday
            "time_of_day": (days % 1).round(6),
        }


@dataclass(frozen=True)
class CategoryColumn(Plain):
    """The levels that repeat, commonest first, and for a large column their mean targets.

    A level seen once trains the code of unseen levels, and is not stored. Unless new levels are
    the rule, its checksum is, in `rare`, so that it does not count as new.
    """

    name: str
    levels: Vocabulary
    n_levels: int  # how many of them have a code
    means: Floats  # (targets, levels), in standard units
    rare: NDArray[np.int64] | None

    why_left_out: ClassVar[str] = "one value throughout, or none that comes twice"

    @classmethod
    def fit(cls, column: pd.Series, signal: Signal) -> tuple["CategoryColumn | None", Features]:
        codes, levels = read_levels(column)
        counts = np.bincount(codes)
        order = np.argsort(-counts, kind="stable")
        repeated, single = order[counts[order] > 1], order[counts[order] == 1]
        means, held_out_means = [], []
        if len(levels) > _LEVELS_THAT_NEED_MEANS:
            cells = codes * (signal.parts.max() + 1) + signal.parts
            others = counts[codes] - np.bincount(cells)[cells]
            centred = signal.values - signal.values.mean(0)
            for values in (centred / (centred.std(0) + 1e-12)).T:
                totals = np.bincount(codes, values)
                means.append((totals / (counts + _MEAN_PRIOR_ROWS))[repeated])
                other_totals = totals[codes] - np.bincount(cells, values)[cells]
                held_out_means.append(other_totals / (others + _MEAN_PRIOR_ROWS))
        n_levels = min(len(repeated), MAX_EMBEDDED_LEVELS)
        fitted = cls(
            str(column.name),
            Vocabulary([levels[i] for i in repeated]),
            n_levels,
            np.reshape(means, (len(means), len(repeated))),
            checksums([levels[i] for i in single]) if 2 * n_levels >= len(levels) else None,
        )
        positions = np.argsort(order)[codes]
        features = Features(held_out_means, np.where(positions < n_levels, positions + 1, 0))
        return fitted if n_levels and len(levels) > 1 else None, features

    @property
    def bends(self) -> list[tuple[float, float]]:
        return [(0.0, 0.0)] * len(self.means)

    def encode(self, column: pd.Series) -> Features:
        positions = self.levels.positions(column)
        numbers = [np.append(means, 0.0)[positions] for means in self.means]
        return Features(numbers, np.where(positions < self.n_levels, positions + 1, 0))

    def is_new(self, column: pd.Series) -> NDArray[np.bool_]:
        if self.rare is None:
            return np.zeros(len(column), bool)
        codes, levels = read_levels(column)
        return (self.levels.positions(column) < 0) & ~np.isin(checksums(levels), self.rare)[codes]


def checksums(levels: Sequence[str]) -> NDArray[np.int64]:
    encoded = (level.encode(errors="surrogatepass") for level in levels)
    return np.array([zlib.crc32(level) for level in encoded], np.int64)
