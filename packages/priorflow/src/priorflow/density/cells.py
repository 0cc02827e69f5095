"""Rows in the form that the masked network reads, which is kept up as their cells are filled."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from priorflow.density.layout import Layout, middle, middle_scores
from priorflow.density.variables import Numbers
from priorflow.plain import Floats, Indices


class Cells(NamedTuple):
    """N rows of D columns, with O orders and G guesses. NaN stands for a gap, or for no answer."""

    score: Tensor  # (N, D): the middle of the cell's interval of normal scores
    low: Tensor  # (N, D): where that interval starts
    width: Tensor  # (N, D)
    standard: Tensor  # (N, D): a number less its mean, over its sd
    level: Tensor  # (N, D): its level's number, or −1
    floors: Tensor  # (N, O): the least score that an order leaves to its high column
    ceilings: Tensor  # (N, O): the greatest that it leaves to its low one
    guessed: Tensor  # (N, G): the scores of the guesses
    is_hit: Tensor  # (N, G)

    def take(self, rows: Tensor | Indices) -> "Cells":
        return Cells(*(part[rows] for part in self))

    def to(self, device: str, dtype: torch.dtype) -> "Cells":
        return Cells(*(t.to(device, dtype if t.is_floating_point() else None) for t in self))


class Sheet:
    """`values`, (N, D), with their `cells`, and the value of each of the `guesses`, (N, G)."""

    def __init__(self, layout: Layout, values: Floats) -> None:
        self.layout, self.values = layout, values.copy()
        n_rows, n_orders, n_guesses = len(values), len(layout.orders), len(layout.guesses)
        self.guesses = np.full((n_rows, n_guesses), np.nan)
        self._arrays = {
            **{name: np.full(values.shape, np.nan) for name in Cells._fields[:4]},
            "level": np.full(values.shape, -1),
            **{name: np.full((n_rows, n_orders), np.nan) for name in ("floors", "ceilings")},
            "guessed": self.guesses.copy(),
            "is_hit": np.zeros((n_rows, n_guesses), bool),
        }
        self.cells = Cells(**{name: torch.from_numpy(a) for name, a in self._arrays.items()})
        for column in range(values.shape[1]):
            self.write(np.arange(n_rows), column, values[:, column])

    def write(self, rows: Indices, column: int, values: Floats) -> None:
        """Fill cells that were empty."""
        layout, arrays, variable = self.layout, self._arrays, self.layout.variables[column]
        arrays["level"][rows, column] = layout.level_of(column, values)
        rows, values = rows[~np.isnan(values)], values[~np.isnan(values)]
        if not len(rows):
            return
        low, high = variable.interval(values)
        self.values[rows, column] = values
        arrays["score"][rows, column] = middle(low, high)
        arrays["low"][rows, column], arrays["width"][rows, column] = low, high - low
        if isinstance(variable, Numbers):
            arrays["standard"][rows, column] = (values - variable.centre) / variable.spread
        for at, order in enumerate(layout.orders):
            if column == order.low:
                floors = limit_score(layout.variables[order.high], values, -1, order.is_strict)
                arrays["floors"][rows, at] = floors
            elif column == order.high:
                ceilings = limit_score(layout.variables[order.low], values, 1, order.is_strict)
                arrays["ceilings"][rows, at] = ceilings
        for at, guess in enumerate(layout.guesses):
            if column in guess.sources:
                target, known = layout.variables[guess.target], self.values[rows]
                guessed = guess(known)
                self.guesses[rows, at] = guessed
                arrays["guessed"][rows, at] = middle_scores(target, guessed)
                is_hit = target.index(guessed) == target.index(known[:, guess.target])
                arrays["is_hit"][rows, at] = is_hit


def limit_score(variable: object, limits: Floats, side: int, is_strict: bool = False) -> Floats:
    """The score at which a number's values end, if `limits` are upper (`side` 1) or lower (−1)."""
    assert isinstance(variable, Numbers)
    margin = variable.margin
    position = side * (limits.clip(-1e200, 1e200) - margin.origin) / margin.step
    if margin.is_rounded:
        last = np.ceil(position - 1e-2) - 1 if is_strict else np.floor(position + 1e-2)
    else:
        last = np.round(position)
    return margin.upper_score(last if side > 0 else -last - 1)
