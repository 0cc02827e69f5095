"""A column's declared bounds, and the map that carries the values between them to the line."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import torch

from flows import Bounded
from priorflow.plain import Floats, Plain
from priorflow.table.schema import read_numbers

Limits = tuple[float, float]
EVERYWHERE = (-math.inf, math.inf)


def read_supports(given: Mapping[Any, Any] | None, kinds: dict[str, str]) -> dict[str, Limits]:
    """The estimator's `column_support`, checked, with infinities for its open ends."""
    supports = {}
    for name, ends in (given or {}).items():
        if kinds.get(str(name)) != "numeric":
            raise ValueError(f"column_support names {name!r}, which is not a numeric column of X")
        try:
            low, high = (
                far if end is None else float(end)
                for end, far in zip(ends, EVERYWHERE, strict=True)
            )
        except (TypeError, ValueError):
            low = high = math.nan
        if isinstance(ends, str) or not low < high:
            raise ValueError(
                f"column_support[{name!r}] must be (low, high) with low < high, got {ends!r}"
            )
        supports[str(name)] = low, high
    return supports


def check_inside(frame: pd.DataFrame, supports: dict[str, Limits], table: str) -> None:
    for name, (low, high) in supports.items():
        values = read_numbers(frame[name])
        if len(rows := np.flatnonzero((values < low) | (values > high))):
            raise ValueError(
                f"{table}, column {name!r}, row {rows[0]}: {values[rows[0]]:g} is outside the "
                f"support ({low:g}, {high:g})"
            )


@dataclass(frozen=True)
class SupportMap(Plain, tag="density.support"):
    """`flows.Bounded` on the values over `unit`, which keeps its softplus free of their units.

    A value on a bound has no image, and is taken for the nearest of the `innermost` ones.
    """

    limits: Limits
    unit: float
    innermost: Limits

    @classmethod
    def fit(cls, values: Floats, limits: Limits) -> "SupportMap | None":
        """None if no bound is finite, or no value lies strictly between them."""
        inside = values[(limits[0] < values) & (values < limits[1])]
        if limits == EVERYWHERE or not len(inside):
            return None
        gaps = np.minimum(inside - limits[0], limits[1] - inside)
        return cls(limits, float(np.median(gaps)), (float(inside.min()), float(inside.max())))

    def to_line(self, values: Floats) -> tuple[Floats, Floats]:
        """The images, and the logarithm of the map's slope."""
        (low, high), (lowest, highest) = self.limits, self.innermost
        values = np.where(values <= low, lowest, np.where(values >= high, highest, values))
        images, log_slopes = self._layer()(torch.from_numpy(values / self.unit))
        return images.numpy(), log_slopes.numpy() - math.log(self.unit)

    def from_line(self, images: Floats) -> Floats:
        return self._layer().inverse(torch.from_numpy(images))[0].numpy() * self.unit

    def _layer(self) -> Bounded:
        return Bounded(*(limit / self.unit for limit in self.limits))
