"""What the distributions of one and of several targets share."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import Any, Self

import numpy as np

from priorflow.distributions.checks import row_positions
from priorflow.distributions.predictor import row_blocks
from priorflow.plain import Floats
from priorflow.table.rows import Rows

# Up to this many components are kept; more are computed again for each question.
_COMPONENTS_TO_KEEP = 4_000_000


class BasePredictive(ABC):
    """N distributions, which are worked out a block of rows at a time."""

    def __init__(self, rows: Rows) -> None:
        self._rows = rows
        self._kept: list[tuple[slice, Any]] | None = None
        self._kept_moments: Floats | None = None

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, rows: Any) -> Self:
        """The distributions of some rows: by slice, mask or positions."""
        picked = copy.copy(self)
        BasePredictive.__init__(picked, self._rows.take(row_positions(len(self), rows)))
        return picked

    @property
    def mean(self) -> Floats:
        return self._moments[0].copy()

    @property
    def std(self) -> Floats:
        """The whole sd: its square is the sum of the squares of the two parts."""
        return np.hypot(self._moments[1], self._moments[2])

    @property
    def epistemic_std(self) -> Floats:
        """What the model does not know: the sd of the mean over members and weight draws."""
        return self._moments[1].copy()

    @property
    def aleatoric_std(self) -> Floats:
        """The noise: the root of the mean variance that one weight draw predicts."""
        return self._moments[2].copy()

    @abstractmethod
    def _answer(self, rows: Rows) -> tuple[Any, int]:
        """A block's answer, and its size for each row."""

    @abstractmethod
    def _find_moments(self) -> Floats:
        """The mean, and the sds between and within the draws, stacked."""

    @property
    def _moments(self) -> Floats:
        if self._kept_moments is None:
            self._kept_moments = self._find_moments()
        return self._kept_moments

    def _blocks(self) -> Iterable[tuple[slice, Any]]:
        if self._kept is not None:
            yield from self._kept
            return
        kept = []
        for block, rows in row_blocks(self._rows):
            answer, size = self._answer(rows)
            if size * len(self) <= _COMPONENTS_TO_KEEP:
                kept.append((block, answer))
            yield block, answer
        self._kept = kept or None
