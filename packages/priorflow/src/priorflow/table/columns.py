"""What every kind of column takes and gives, and columns of numbers and of categories.

Each kind fits, encodes, judges novelty and is plain data.
"""

import warnings
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from priorflow.plain import Floats, Indices, Plain
from priorflow.table.rows import Novelty
from priorflow.table.schema import are_gaps, read_levels, read_numbers
from priorflow.table.values import LARGEST_EXACT_FLOAT
from priorflow.table.vocabulary import Vocabulary

MAX_EMBEDDED_LEVELS = 1000
_LONE_ROWS, _RARE_ROWS = 2, 9  # the most that such a level has
_LEVELS_THAT_NEED_MEANS, _FEWEST_REPEATED_LEVELS, _MANY_LONE_LEVELS = 100, 10, 20
# Beside a mean that leaves a row out, the code of a smaller level would give its target away.
_ROWS_FOR_A_CODE = 3
_RARE_ROWS_FOR_A_VARIANCE = 30
# The noise's variance over that of the levels' effects: how many rows the prior is worth.
_PRIOR_ROWS = np.geomspace(0.01, 1000, 41)
# Values are scaled linearly within about this many robust sds, and logarithmically beyond.
_LINEAR_RANGE = 3.0


class Signal(NamedTuple):
    """A few numbers, (N, T), for each training row's target, and the rows' `parts`, (N,).

    What a row learns from targets comes from the other parts, so it cannot leak its own.
    """

    values: Floats
    parts: Indices


class Features(NamedTuple):
    """What a column becomes: numbers, codes or None, and each cell's `Novelty`. All are (N,)."""

    numbers: list[Floats]
    codes: NDArray[Any] | None
    novelty: Any = Novelty.NONE


@dataclass(frozen=True)
class Column(Plain):
    """A kind of column, and what a fit learned of one such column. `KINDS` registers it.

    A new kind subclasses the built-in one that it is learned as, its `base`. Its `read` turns
    users' cells into values of that kind, which are all that the other methods see.
    """

    name: str

    base: ClassVar[str]
    written_as: ClassVar[str]  # the built-in kind as which files and the report take its cells
    why_left_out: ClassVar[str]
    # Columns are fitted in turn. One that learns from the targets learns what earlier ones leave.
    turn: ClassVar[int]
    learns_from_targets: ClassVar[bool] = False
    most_signals: ClassVar[int | None] = None

    if TYPE_CHECKING:  # as fields or properties

        @property
        def n_levels(self) -> int: ...

        @property
        def transforms(self) -> list[tuple[float, float]]: ...

    @staticmethod
    def read(column: pd.Series) -> pd.Series:
        """Users' cells as values of the `base` kind. A gap stays a gap."""
        return column

    @staticmethod
    def write(column: pd.Series) -> pd.Series:
        """The way back, for the values that a density model draws."""
        return column

    @staticmethod
    def numbers(column: pd.Series) -> Floats | None:
        """The values on one scale, or None if they are levels."""
        return None

    @classmethod
    def turn_for(cls, column: pd.Series) -> tuple[int, bool]:
        return cls.turn, cls.learns_from_targets

    @classmethod
    def fit(cls, column: pd.Series, signal: Signal) -> tuple["Column | None", Features]:
        """The fitted column, or None if it is of no use, and the training rows' features."""
        raise NotImplementedError

    def encode(self, column: pd.Series) -> Features:
        raise NotImplementedError

    def is_new(self, column: pd.Series) -> NDArray[np.bool_]:
        """(N,): the cells of a sort that training never showed."""
        raise NotImplementedError


@dataclass(frozen=True)
class Scaling(Plain, tag="column.scaling"):
    """Standardises one number, and draws in its long tails."""

    centre: float
    width: float
    shift: float
    scale: float
    largest: float = 100.0

    @classmethod
    def fit(cls, present: Floats) -> "Scaling":
        low, centre, high = np.quantile(present, [0.16, 0.5, 0.84]).tolist()
        deviations = np.abs(present - centre)
        width = _LINEAR_RANGE * ((high - low) / 2 or float(np.median(deviations[deviations > 0])))
        transformed = np.arcsinh((present - centre) / width)
        return cls(centre, width, float(transformed.mean()), float(transformed.std()))

    def apply(self, values: Floats) -> Floats:
        scaled = (np.arcsinh((values - self.centre) / self.width) - self.shift) / self.scale
        return scaled.clip(-self.largest, self.largest)


@dataclass(frozen=True)
class NumberColumn(Column, tag="column.numeric"):
    """Numbers. If training showed gaps, a code tells them from the centre that fills them."""

    scalings: dict[str, Scaling]  # for each of `parts` that varies
    has_gaps: bool

    base = written_as = "numeric"
    why_left_out, turn = "empty or constant", 0
    numbers = staticmethod(read_numbers)

    @staticmethod
    def parts(values: Floats) -> dict[str, Floats]:
        """What members learn from, (N,) each, under names that files keep. A gap is NaN in all."""
        return {"value": values}

    @classmethod
    def fit(cls, column: pd.Series, signal: Signal) -> tuple["NumberColumn | None", Features]:
        return cls(str(column.name), {}, False)._fitted(cls.parts(cls.numbers(column)))

    @property
    def transforms(self) -> list[tuple[float, float]]:
        return [(scaling.shift, scaling.scale) for scaling in self.scalings.values()]

    @property
    def n_levels(self) -> int:
        return 2 * self.has_gaps

    def encode(self, column: pd.Series) -> Features:
        return self._features(self.parts(self.numbers(column)))

    def is_new(self, column: pd.Series) -> NDArray[np.bool_]:
        """A gap where training had none. `Familiarity` judges the values, all columns together."""
        return (self.encode(column).novelty == Novelty.GAP) & (not self.has_gaps)

    def _fitted(self, parts: dict[str, Floats]) -> tuple["NumberColumn | None", Features]:
        is_present = ~np.isnan(next(iter(parts.values())))
        present = {part: values[is_present] for part, values in parts.items()}
        scalings = {p: Scaling.fit(v) for p, v in present.items() if len(v) and v.min() < v.max()}
        has_gaps = bool(is_present.any() and not is_present.all())
        fitted = replace(self, scalings=scalings, has_gaps=has_gaps)
        return fitted if scalings or has_gaps else None, fitted._features(parts)

    def _features(self, parts: dict[str, Floats]) -> Features:
        numbers = [scaling.apply(parts[part]) for part, scaling in self.scalings.items()]
        is_gap = np.isnan(next(iter(parts.values())))
        novelty = is_gap.view(np.uint8)  # `Novelty.GAP` is 1
        if not self.has_gaps:
            return Features(numbers, None, novelty)
        return Features([np.nan_to_num(n) for n in numbers], 1 + is_gap, novelty)


@dataclass(frozen=True)
class CategoryColumn(Column, tag="column.categorical"):
    """The levels, commonest first. `n_lone` and `n_rare` count the last, which few rows carry.

    Among many, the rarest share the code of unseen levels. They are told apart by `means`:
    random intercepts, and then how far the rows have cut each one's sd. With `expects_new`,
    new levels are the rule, and make no row unfamiliar.
    """

    levels: Vocabulary
    n_levels: int  # how many of them have a code
    means: Floats  # (features, levels), and zero for an unseen level
    expects_new: bool
    n_lone: int
    n_rare: int

    base = written_as = "categorical"
    why_left_out, turn, most_signals = "one value throughout, or none that comes twice", 2, 4

    @classmethod
    def turn_for(cls, column: pd.Series) -> tuple[int, bool]:
        return cls.turn, _needs_means(np.bincount(read_levels(column)[0]))

    @classmethod
    def fit(cls, column: pd.Series, signal: Signal) -> tuple["CategoryColumn | None", Features]:
        codes, levels = read_levels(column)
        counts = np.bincount(codes)
        n_repeated = int(np.count_nonzero(counts > 1))
        if not n_repeated or len(levels) < 2:
            return None, Features([], None)
        has_means = _needs_means(counts)
        # Nearly an identifier: too few levels come twice to tell what one row says of its level.
        is_identifier = n_repeated < _FEWEST_REPEATED_LEVELS
        is_identifier &= len(levels) - n_repeated >= _MANY_LONE_LEVELS
        kept = np.flatnonzero(counts > is_identifier)
        vocabulary, order = Vocabulary.fit([levels[i] for i in kept], counts[kept])
        order, positions = kept[order], np.full(len(levels), -1)
        positions[order] = np.arange(len(order))
        means, held_out = _means(codes, signal) if has_means else (np.empty((0, len(levels))), [])
        n_coded = int(np.count_nonzero(counts >= _ROWS_FOR_A_CODE)) if has_means else len(order)
        fitted = cls(
            str(column.name),
            vocabulary,
            min(n_coded, MAX_EMBEDDED_LEVELS),
            means[:, order].astype(np.float32),
            2 * n_repeated < len(levels),
            int(np.count_nonzero(counts[order] <= _LONE_ROWS)),
            int(np.count_nonzero(counts[order] <= _RARE_ROWS)),
        )
        _, own_codes, novelty = fitted._features(positions[codes], are_gaps(codes, levels))
        if has_means:  # a level's only row stands for the levels that are yet to come
            novelty[(counts[codes] == 1) & (novelty != Novelty.GAP)] = Novelty.NEW_LEVEL
        return fitted, Features(held_out, own_codes, novelty)

    @property
    def transforms(self) -> list[tuple[float, float]]:
        return [(0.0, 0.0)] * len(self.means)

    def encode(self, column: pd.Series) -> Features:
        positions = self.levels.positions(column)
        is_gap = positions == self._gap_position
        if self._gap_position < 0 and is_gap.any():
            is_gap[is_gap] = are_gaps(*read_levels(column[is_gap]))
        if column.dtype.kind == "f":
            _warn_of_lost_digits(column[positions < 0])
        return self._features(positions, is_gap)

    def is_new(self, column: pd.Series) -> NDArray[np.bool_]:
        return (self.levels.positions(column) < 0) & (not self.expects_new)

    @cached_property
    def _gap_position(self) -> int:
        return int(self.levels.positions(pd.Series([None]))[0])

    def _features(self, positions: Indices, is_gap: NDArray[np.bool_]) -> Features:
        from_the_end = len(self.levels) - positions
        novelty = np.where(from_the_end <= self.n_rare, Novelty.RARE_LEVEL, Novelty.NONE)
        novelty[from_the_end <= self.n_lone] = Novelty.LONE_LEVEL
        novelty[positions < 0] = Novelty.NEW_LEVEL
        novelty[is_gap] = Novelty.GAP
        numbers = [np.where(positions < 0, 0.0, means[positions]) for means in self.means]
        codes = np.where(positions < self.n_levels, positions + 1, 0)
        return Features(numbers, codes if self.n_levels else None, novelty)


def _needs_means(counts: Indices) -> bool:
    n_lone = np.count_nonzero(counts <= _LONE_ROWS)
    is_large = len(counts) > _LEVELS_THAT_NEED_MEANS or n_lone >= _MANY_LONE_LEVELS
    return bool(is_large and np.count_nonzero(counts > 1) >= _FEWEST_REPEATED_LEVELS)


def _means(codes: Indices, signal: Signal) -> tuple[Floats, list[Floats]]:
    """The `means` of all levels, and each row's own from the rows of the other parts."""
    counts, cells = np.bincount(codes), codes * (signal.parts.max() + 1) + signal.parts
    others = counts[codes] - np.bincount(cells)[cells]
    centred = signal.values - signal.values.mean(0)
    means, held_out, priors = [], [], []
    for values in (centred / (centred.std(0) + 1e-12)).T:
        totals = np.bincount(codes, values).astype(np.float64)
        priors.append(prior_rows := _prior_rows(counts, totals, values @ values))
        means.append(totals / (counts + prior_rows))
        held_out.append((totals[codes] - np.bincount(cells, values)[cells]) / (others + prior_rows))
    if counts[counts <= _RARE_ROWS].sum() >= _RARE_ROWS_FOR_A_VARIANCE:
        means.append(1 - np.sqrt(priors[0] / (counts + priors[0])))
        held_out.append(1 - np.sqrt(priors[0] / (others + priors[0])))
    return np.array(means), held_out


def _prior_rows(counts: Indices, totals: Floats, sum_of_squares: float) -> float:
    """The likeliest of `_PRIOR_ROWS` for normal effects and noise, from each level's total."""
    sizes, by_size = np.unique(counts, return_inverse=True)
    explained = (1 / (sizes + _PRIOR_ROWS[:, None])) @ np.bincount(by_size, totals**2)
    losses = counts.sum() * np.log(sum_of_squares - explained + 1e-9)
    losses += np.log1p(sizes / _PRIOR_ROWS[:, None]) @ np.bincount(by_size)
    return float(_PRIOR_ROWS[losses.argmin()])


def _warn_of_lost_digits(unknown: pd.Series) -> None:
    if (unknown.abs() >= LARGEST_EXACT_FLOAT).any():
        warnings.warn(
            f"column {unknown.name!r} holds long codes as floats, which have lost their last "
            "digits, so they count as new levels: keep them as text, or as the type Int64",
            stacklevel=2,
        )
