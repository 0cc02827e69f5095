"""How rows relate: the columns that hold their group, time and exposure."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from priorflow.plain import Floats, Indices, Plain
from priorflow.table.kinds import KINDS
from priorflow.table.schema import are_gaps, read_levels, read_numbers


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
