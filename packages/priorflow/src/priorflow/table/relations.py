"""How rows relate: the columns that hold their group, time and exposure."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from priorflow.plain import Floats, Indices, Plain
from priorflow.table.encoder import Encoder
from priorflow.table.familiarity import Familiarity
from priorflow.table.kinds import KINDS
from priorflow.table.rows import Rows
from priorflow.table.schema import are_gaps, read_levels, read_numbers

_FARTHEST = 1.01  # past the last training row, in spans of the training rows


@dataclass(frozen=True)
class Relations(Plain, tag="column_roles"):
    """The names of those columns, or None."""

    group_by: str | None = None
    order_by: str | None = None
    exposure: str | None = None

    @classmethod
    def named(cls, options: dict[str, Any], kinds: dict[str, str]) -> "Relations":
        given = {n: options.get(n) for n in ("group_by", "order_by", "exposure")}
        names = {role: str(name) for role, name in given.items() if name is not None}
        for role, name in names.items():
            if name not in kinds:
                raise ValueError(f"{role} names {name!r}, which is not a column of X")
        if len(set(names.values())) < len(names):
            raise ValueError(f"{', '.join(names)} must name different columns")
        for role, allowed in (("order_by", ("date", "numeric")), ("exposure", ("numeric",))):
            if role in names and kinds[names[role]] not in allowed:
                raise ValueError(
                    f"{role} needs a column that is {' or '.join(allowed)}, but {names[role]!r} "
                    f"is {kinds[names[role]]}"
                )
        return cls(**names)

    def features(self, kinds: dict[str, str]) -> dict[str, str]:
        return {n: kind for n, kind in kinds.items() if n not in (self.group_by, self.exposure)}

    def groups(self, frame: pd.DataFrame) -> Indices | None:
        """Codes, (N,). A row without a group is one of its own."""
        if self.group_by is None or self.group_by not in frame:
            return None
        return group_codes(frame[self.group_by])

    def times(self, frame: pd.DataFrame, kinds: dict[str, str]) -> Floats | None:
        if self.order_by is None:
            return None
        column = frame[self.order_by]
        times = np.asarray(KINDS[kinds[self.order_by]].numbers(column))
        _refuse(np.isnan(times), column, "order_by needs a time in every training row")
        if times.min() == times.max():
            raise ValueError(f"order_by needs more than one time, but {column.name!r} is constant")
        return times

    def exposures(self, frame: pd.DataFrame) -> Floats | None:
        if self.exposure is None:
            return None
        exposure = read_numbers(frame[self.exposure])
        _refuse(~(exposure > 0), frame[self.exposure], "an exposure must be above zero")
        return exposure


def looking_ahead(encoder: Encoder, rows: Rows, times: Any) -> Encoder:
    """`encoder`, to which a row is not unfamiliar just because it is later than the `rows`.

    A column that only ever grows with the `times`, (N,), is left out of its region, and may go on
    for as long again as it ran. `DateColumn` still knows the kinds of date that training lacked.
    """
    region, order = encoder.familiarity, np.argsort(times, kind="stable")
    numbers = rows.numbers[:, : len(region.whitening)]
    changes, is_later = np.diff(numbers[order], axis=0), np.diff(times[order]) > 0
    is_clock = (changes >= 0).all(0) & (changes[~is_later] == 0).all(0) & changes.any(0)
    names = encoder.sources[: len(is_clock)]
    clocks = {name for name, holds in zip(names, is_clock, strict=True) if holds}
    is_free = np.array([name in clocks for name in names])
    box = np.where(is_free, np.array([[-1], [1]]) * np.finfo(np.float32).max, region.box)
    for slot in np.flatnonzero(is_clock):
        shift, scale = rows.transforms[:, slot]
        first, last = np.sinh(numbers[order[[0, -1]], slot] * scale + shift)
        reach = (np.arcsinh(last + _FARTHEST * (last - first)) - shift) / (scale or 1e-9)
        box[:, slot] = region.box[0, slot], max(reach, region.box[1, slot])
    if not is_free.any():
        return encoder
    rest = Familiarity.fit(numbers * ~is_free)
    # Clusters span all the numbers, so every later row would lie outside them.
    whitening = rest.whitening * ~is_free[:, None]
    region = replace(rest, box=box.astype(np.float32), whitening=whitening, clusters=None)
    return replace(encoder, familiarity=region)


def group_codes(column: pd.Series) -> Indices:
    codes, levels = read_levels(column)
    is_alone = are_gaps(codes, levels)
    return np.where(is_alone, len(levels) + is_alone.cumsum(), codes)


def _refuse(is_bad: Any, column: pd.Series, rule: str) -> None:
    if is_bad.any():
        row = int(is_bad.argmax())
        raise ValueError(
            f"{rule}: column {column.name!r}, row {column.index[row]} has {str(column.iloc[row])!r}"
        )
