"""A table of each parameter's moments and quantiles."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

_COLUMNS = ("mean", "sd", "5%", "50%", "95%")


class Summary(dict[str, dict[str, float]]):
    """`summary[name][statistic]`. `pandas.DataFrame(summary).T` makes a frame of it."""

    notes: Sequence[str] = ()

    def __repr__(self) -> str:
        rows = [["", *_COLUMNS], *([name, *_formatted(row)] for name, row in self.items())]
        first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
        lines = [
            "  ".join([name.ljust(first), *map(str.rjust, row, widths)]) for name, *row in rows
        ]
        return "\n".join([*lines, *self.notes])


def summarise(names: list[str], draws: Tensor, weights: Tensor, notes: list[str]) -> Summary:
    mean = weights @ draws
    sd = (weights @ (draws - mean).square()).sqrt()
    table = torch.stack([mean, sd, *quantiles(draws, weights, [0.05, 0.5, 0.95])], 1).tolist()
    summary = Summary(
        (name, dict(zip(_COLUMNS, row, strict=True)))
        for name, row in zip(names, table, strict=True)
    )
    summary.notes = notes
    return summary


def quantiles(draws: Tensor, weights: Tensor, levels: list[float]) -> Tensor:
    """(levels, D) quantiles of (N, D) draws whose `weights` add up to one."""
    ordered, order = draws.sort(0)
    below = weights[order].cumsum(0)
    rows = torch.stack([(below < level).sum(0) for level in levels])
    return ordered.gather(0, rows.clamp(max=len(draws) - 1))


def _formatted(row: dict[str, float]) -> list[str]:
    """Enough digits to show the spread, however far from zero the parameter lies."""
    ratio = abs(row["mean"]) / row["sd"] if 0 < row["sd"] < math.inf else 1.0
    digits = 3 + int(math.log10(max(ratio, 1.0)))
    return [f"{value:.{3 if column == 'sd' else digits}g}" for column, value in row.items()]
