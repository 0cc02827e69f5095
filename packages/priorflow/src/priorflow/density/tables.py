"""The masked model on whole tables, whose cells its chain knows only as numbers."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.random import Generator
from pandas.api import types

from priorflow.density.chain import Chain
from priorflow.density.codec import TableCodec
from priorflow.density.columns import Category
from priorflow.density.layout import Layout, Mask, middle_scores, paired, read
from priorflow.density.variables import Numbers, Reading
from priorflow.plain import Floats

_FARTHEST_SCORE = 6.0


class MaskedModel(NamedTuple):
    codec: TableCodec
    chain: Chain

    def log_prob(self, frame: pd.DataFrame) -> Floats:
        values, is_known, offset = self._read(frame)
        return self.chain.log_prob(values, is_known) + offset.sum(1)

    def surprises(self, frame: pd.DataFrame) -> Floats:
        return self.chain.surprises(*self._read(frame)[:2])

    def keeps_the_rules(self, frame: pd.DataFrame) -> Mask:
        return self.chain.layout.n_breaches(*self._read(frame)[:2]) == 0

    def draw(self, n: int, rng: Generator) -> pd.DataFrame:
        shape = n, len(self.codec.columns)
        return self._write(self.chain.draw(np.full(shape, np.nan), np.zeros(shape, bool), rng), rng)

    def draw_given(
        self, n: int, given: Mapping[str, Any], row: pd.DataFrame, rng: Generator
    ) -> pd.DataFrame:
        """`row` holds the cells that are `given`, as their columns' kinds read them."""
        names, reading = list(self.codec.columns), self._read(row)
        _check_condition(self.chain.layout, names, given, reading)
        is_given = np.tile(np.isin(names, list(given)), (n, 1))
        drawn = self._write(self.chain.draw(reading.values.repeat(n, 0), is_given, rng), rng)
        for name in given:
            # The model knows a rare label only by its hash, so the condition must spell it.
            if isinstance(column := self.codec.columns[name], Category):
                position = column.levels.positions(row[name])
                is_spelled = position[0] < len(column.levels.keys)
                drawn[name] = (column.write(position) if is_spelled else row[name]).array.repeat(n)
        return drawn

    def fill(
        self, frame: pd.DataFrame, is_gap: Mask, n_draws: int | None, rng: Generator
    ) -> Iterator[pd.DataFrame]:
        """So many tables with their gaps drawn, or else one with their typical values."""
        values, is_known, _ = self._read(frame)
        is_known &= ~is_gap
        if n_draws is None:
            filled = self.chain.typical(values, is_known)
        else:
            values, is_known = np.tile(values, (n_draws, 1)), np.tile(is_known, (n_draws, 1))
            filled = self.chain.draw(values, is_known, rng, as_fillings=True)
        for own in np.split(filled, n_draws or 1):
            table = self._write(own, rng)
            # A made-up label would pass for data, so a column with only rare ones keeps its gaps.
            for name, variable, cells in zip(
                table, self.chain.layout.variables, own.T, strict=True
            ):
                if not isinstance(variable, Numbers) and variable.has_pool:
                    is_real = cells != variable.levels[-1]
                    table[name] = table[name].astype(object).where(is_real, None)
            yield table

    def _read(self, frame: pd.DataFrame) -> Reading:
        return read(self.codec, self.chain.layout.variables, frame)

    def _write(self, values: Floats, rng: Generator) -> pd.DataFrame:
        columns = {}
        for at, (name, column, own) in enumerate(paired(self.codec, self.chain.layout.variables)):
            columns[name] = own.write(column, values[:, at], rng).reset_index(drop=True)
        return pd.DataFrame(columns)


def as_row(given: Mapping[str, Any], names: Sequence[str]) -> pd.DataFrame:
    """A condition as a table of one row, with gaps in the other columns."""
    for name, value in given.items():
        if name not in names:
            raise ValueError(f"given names {name!r}, which is not a column of the training table")
        if types.is_list_like(value):
            raise ValueError(f"given[{name!r}] must be one value, got {value!r}")
    return pd.DataFrame({name: [given.get(name)] for name in names}, ["given"])


def _check_condition(
    layout: Layout, names: Sequence[str], given: Mapping[str, Any], row: Reading
) -> None:
    """Refuse a condition, `given` and read as one `row`, that the model cannot meet."""

    def refuse(columns: Sequence[int], reason: str) -> None:
        stated = " and ".join(f"{names[at]}={given[names[at]]!r}" for at in sorted(set(columns)))
        raise ValueError(f"cannot draw rows with {stated}: {reason}")

    is_given = np.isin(names, list(given))
    for column in np.flatnonzero(is_given).tolist():
        variable, value = layout.variables[column], row.values[:, column]
        if not row.is_known[0, column]:
            refuse([column], "no training row has that value")
        if not isinstance(variable, Numbers) or np.isnan(value[0]):
            continue
        margin = variable.margin
        if np.isneginf(row.offset[0, column]):
            refuse([column], "it is outside the column's support")
        if abs(middle_scores(variable, value)[0]) > _FARTHEST_SCORE:
            refuse([column], "it is far outside the training rows' range")
        if variable.is_discrete and abs(margin.snap(value)[0] - value[0]) > margin.step / 100:
            refuse([column], f"the column's values go in steps of {margin.step:g}")
    for columns, is_broken in layout.breaches(row.values, row.is_known & is_given):
        if is_broken[0]:
            if len(columns) > 1:
                refuse(columns, "it breaks a rule of the training rows")
            refuse(columns, "it is beyond the column's bounds, which every training row keeps")
