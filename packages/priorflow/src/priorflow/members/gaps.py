"""A member's answer for rows with gaps and levels that it never saw.

This serves the held-out rows of a fit, and model files up to version 2. A newer model guesses as a
whole, in `priorflow.stack.guessing`.
"""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy.special import ndtri

from priorflow.plain import Floats
from priorflow.table.rows import Rows

_N_GUESSES = 7


def answer_of(
    member: Any, state: Any, rows: Rows, knows_unseen: Any, n_classes: int
) -> tuple[Floats, Floats]:
    """Means or logits, and doubts, (N, 2): the member's own variance, and that of `_guesses`."""

    def ask(rows: Rows) -> tuple[Floats, Floats]:
        answer = member.predict(state, rows)
        means, variances = answer if isinstance(answer, tuple) else (answer, np.zeros(len(rows)))
        means, shape = np.array(means, np.float64), (len(rows), n_classes)[: 1 + bool(n_classes)]
        if means.shape != shape or not (np.isfinite(means).all() and (variances >= 0).all()):
            raise ValueError(
                f"{type(member).__name__}.predict must give finite numbers of shape {shape}, and "
                f"no negative variance; got shape {means.shape}"
            )
        return means, np.stack([variances, np.zeros(len(rows))], 1)

    is_unseen = (rows.codes == 0) & ~knows_unseen
    is_open = np.isnan(rows.numbers).any(1) | is_unseen.any(1)
    means, doubts = ask(replace(rows, numbers=np.nan_to_num(rows.numbers)))
    if is_open.any():
        guesses = _guesses(rows.take(is_open), is_unseen[is_open])
        each = np.stack([ask(guess)[0] for guess in guesses])
        means[is_open] = each.mean(0)
        doubts[is_open, 1] = 0.0 if n_classes else each.var(0)
    return means, doubts


def _guesses(rows: Rows, is_unseen: Any) -> list[Rows]:
    """`rows` with plausible values for gaps and levels of a kind that training never showed."""
    guesses = []
    for guess in range(_N_GUESSES):
        ranks = (guess + 3 * np.arange(rows.numbers.shape[1])) % _N_GUESSES
        values = ndtri((ranks + 0.5) / _N_GUESSES).astype(np.float32)
        levels = (guess % np.array(rows.n_levels, np.int32)) + 1
        numbers = np.where(np.isnan(rows.numbers), values, rows.numbers)
        guesses.append(
            replace(rows, numbers=numbers, codes=np.where(is_unseen, levels, rows.codes))
        )
    return guesses
