"""A panel's rows: the known inputs as any table's, and then each row's step and series."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from priorflow.panels.clock import Clock
from priorflow.plain import Floats, Indices, Plain
from priorflow.table.checksums import Checksums, row_checksums
from priorflow.table.columns import Signal
from priorflow.table.encoder import Encoder
from priorflow.table.familiarity import Cause
from priorflow.table.rows import Rows

_PARTS = 10


class PanelRows(NamedTuple):
    """Encoded rows taken apart: their `inputs`, and their series' codes, steps and exposure."""

    inputs: Rows
    series: Indices
    steps: Indices
    exposure: Floats

    @classmethod
    def of(cls, rows: Rows) -> "PanelRows":
        inputs = Rows(
            rows.numbers[:, :-1],
            rows.codes[:, :-1],
            rows.n_levels[:-1],
            rows.transforms[:, :-1],
            most_flags=rows.most_flags,
        )
        steps = np.round(rows.numbers[:, -1]).astype(np.intp)
        exposure = np.ones(len(rows)) if rows.exposure is None else rows.exposure
        return cls(inputs, rows.codes[:, -1].astype(np.intp), steps, exposure)


@dataclass(frozen=True)
class PanelEncoder(Plain, tag="panel.columns"):
    """Stands in for an `Encoder`. A series is known by the checksum of its `keys` alone.

    `ends`, (S,), are the series' last steps, in the order of the sorted `checksums`. `span` is the
    number of steps that training saw.
    """

    inputs: Encoder
    clock: Clock
    keys: list[str]
    checksums: Checksums
    ends: Indices
    span: int

    @classmethod
    def fit(
        cls, frame: pd.DataFrame, kinds: dict[str, str], order_by: str, keys: list[str], y: Floats
    ) -> tuple["PanelEncoder", Rows]:
        """`kinds` are those of the features, the keys and `order_by` among them.

        `y` is what columns such as text learn from.
        """
        checksums, series = np.unique(_checksums(frame, keys), return_inverse=True)
        clock = Clock.fit(frame[order_by], kinds[order_by] == "date", series)
        steps = clock.steps(frame[order_by]).astype(np.intp)
        # Of several keys, each says something of a new series: a known shop, with a new product.
        inputs = {name: kind for name, kind in kinds.items() if name not in (order_by, *keys)}
        inputs |= dict.fromkeys(keys if len(keys) > 1 else (), "categorical")
        parts = (series if len(checksums) >= _PARTS else np.arange(len(y))) % _PARTS
        encoder, rows = Encoder.fit(frame, inputs, Signal(y, parts), steps)
        ends = np.full(len(checksums), steps.min())
        np.maximum.at(ends, series, steps)
        fitted = cls(encoder, clock, keys, checksums, ends, int(np.ptp(steps)) + 1)
        return fitted, fitted._joined(rows, frame)

    @cached_property
    def sources(self) -> list[str | None]:
        """The column that each of the numbers, and then each of the codes, comes from."""
        sources, n_codes = self.inputs.sources, sum(c.n_levels > 0 for c in self.inputs.columns)
        split = len(sources) - n_codes
        return [*sources[:split], self.clock.name, *sources[split:], next(iter(self.keys), None)]

    @cached_property
    def names(self) -> list[str | None]:
        return list(dict.fromkeys(self.sources))

    def owners(self, rows: Rows) -> Indices:
        owners = [self.names.index(source) for source in self.sources]
        return np.array(owners + [len(self.names)] * (rows.exposure is not None))

    def encode(self, frame: pd.DataFrame) -> Rows:
        return self._joined(self.inputs.encode(frame), frame)

    def causes(self, frame: pd.DataFrame) -> Iterator[Cause]:
        yield from self.inputs.causes(frame)
        name, codes = self.clock.name, self._codes(frame)
        steps, is_new = self.clock.steps(frame[name]), codes > len(self.ends)
        ahead = steps - np.where(is_new, 0, self.ends[np.minimum(codes, len(self.ends)) - 1])
        yield Cause(next(iter(self.keys), None), "names a new series", is_new)
        is_daily_or_finer = self.clock.size < 1.5 and not self.clock.in_months
        if is_daily_or_finer and (zone := self.clock.zone) is not None:
            is_odd = zone.are_odd(zone.local_days(frame[name]))
            yield Cause(name, "has a new kind of date", is_odd)
        yield Cause(name, "has a gap", np.isnan(steps))
        yield Cause(name, "is no later than its series' last training row", ~is_new & (ahead <= 0))
        yield Cause(name, "lies further ahead than the training rows reach back", ahead > self.span)

    def _joined(self, inputs: Rows, frame: pd.DataFrame) -> Rows:
        # A row without a time may lie anywhere, so it gets the uncertainty of one far ahead.
        steps = np.nan_to_num(self.clock.steps(frame[self.clock.name]), nan=self.span // 4 + 1)
        return replace(
            inputs,
            numbers=np.column_stack([inputs.numbers, steps.astype(np.float32)]),
            codes=np.column_stack([inputs.codes, self._codes(frame).astype(np.int32)]),
            n_levels=[*inputs.n_levels, len(self.ends)],
            transforms=np.pad(inputs.transforms, ((0, 0), (0, 1))),
            novelty=None,
        )

    def _codes(self, frame: pd.DataFrame) -> Indices:
        """From 1. A new series gets a code of its own past the others', from its checksum."""
        checksums, n_series = _checksums(frame, self.keys), len(self.checksums)
        found = np.searchsorted(self.checksums, checksums).clip(max=n_series - 1)
        new = n_series + (checksums >> np.uint64(18)).astype(np.intp)
        return 1 + np.where(self.checksums[found] == checksums, found, new)


def _checksums(frame: pd.DataFrame, keys: list[str]) -> Checksums:
    if not keys:
        return np.zeros(len(frame), np.uint64)
    return row_checksums((frame[name], "categorical") for name in keys)
