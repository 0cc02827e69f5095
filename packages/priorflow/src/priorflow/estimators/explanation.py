"""Shares of an answer by column: Shapley values against a few reference rows."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from priorflow.plain import Floats
from priorflow.table.rows import Rows

N_REFERENCES = 8
_ROWS_AT_ONCE = 2048
_MOST_TRAINING_ROWS = 20_000


def reference_rows(
    rows: Rows, y: Floats, sources: Sequence[str | None], rng: np.random.Generator
) -> Rows:
    """Rows in which each column on its own runs evenly through its training values.

    So few real rows would be a rough sample of each column, and would be somebody's data.
    """
    every = slice(None, None, len(rows) // _MOST_TRAINING_ROWS + 1)
    rows, y = rows.take(every), y[every]
    table = np.hstack([rows.numbers, rows.codes], dtype=np.float64)
    ranks = ((np.arange(N_REFERENCES) + 0.5) / N_REFERENCES * len(rows)).astype(np.intp)
    references, n_numbers = np.empty((N_REFERENCES, table.shape[1])), rows.numbers.shape[1]
    for own in _slots(sources).values():
        keys = table[:, own[0]]
        if own[0] >= n_numbers:  # levels go in the order of their mean targets
            codes = keys.astype(np.intp)
            keys = (np.bincount(codes, y) / np.maximum(np.bincount(codes), 1))[codes]
        references[:, own] = table[rng.permutation(np.argsort(keys)[ranks])][:, own]
    numbers, levels = np.split(references, [n_numbers], 1)
    exposure = None if rows.exposure is None else rng.permutation(np.sort(rows.exposure)[ranks])
    return Rows(
        numbers.astype(np.float32), levels.astype(np.int32), rows.n_levels, rows.bends, exposure
    )


def shapley_values(
    answer: Callable[[Rows], Floats],
    rows: Rows,
    references: Rows,
    sources: Sequence[str | None],
    exposure: str | None,
) -> tuple[float, dict[str | None, Floats]]:
    """The references' mean answer, and what each column adds to it, (N,).

    From each reference the columns change to the row's one by one. Half the orders are the others
    reversed, which makes an interaction of two columns come out even.
    """
    slots, n_numbers = _slots(sources), rows.numbers.shape[1]
    names = [*slots, *([] if exposure is None else [exposure])]
    rng = np.random.default_rng(0)
    orders = [rng.permutation(len(names)) for _ in range(len(references) // 2)]
    turns = np.argsort([way for order in orders for way in (order, order[::-1])], 1)
    owners = np.array([names.index(source) for source in sources])
    starts, ends = answer(references), answer(rows)
    shares = np.zeros((len(names), len(rows)))
    n_steps = len(names) - 1
    for reference, turn in enumerate(turns):
        path = np.empty(n_steps * len(rows))
        for start in range(0, len(path), _ROWS_AT_ONCE):
            steps, own = np.divmod(
                np.arange(start, min(len(path), start + _ROWS_AT_ONCE)), len(rows)
            )
            mixed, is_changed = rows.take(own), turn[owners] <= steps[:, None]
            mixed = replace(
                mixed,
                numbers=np.where(
                    is_changed[:, :n_numbers], mixed.numbers, references.numbers[reference]
                ),
                codes=np.where(is_changed[:, n_numbers:], mixed.codes, references.codes[reference]),
            )
            if mixed.exposure is not None and references.exposure is not None:
                usual = references.exposure[reference]
                mixed = replace(mixed, exposure=np.where(turn[-1] <= steps, mixed.exposure, usual))
            path[start : start + _ROWS_AT_ONCE] = answer(mixed)
        stops = np.vstack(
            [np.full(len(rows), starts[reference]), path.reshape(n_steps, len(rows)), ends]
        )
        shares += np.diff(stops, axis=0)[turn] / len(turns)
    return float(starts.mean()), dict(zip(names, shares, strict=True))


def _slots(sources: Sequence[str | None]) -> dict[str | None, list[int]]:
    slots: dict[str | None, list[int]] = {}
    for position, source in enumerate(sources):
        slots.setdefault(source, []).append(position)
    return slots
