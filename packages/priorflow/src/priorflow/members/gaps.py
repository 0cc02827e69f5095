"""A member's answer for rows with gaps and levels that it never saw.

This serves the held-out rows of a fit, and any gap that `priorflow.stack.guessing` leaves open.
"""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy.special import ndtri

from priorflow.plain import Floats
from priorflow.table.rows import Rows

N_GUESSES = 7


def answer_of(
    member: Any,
    state: Any,
    rows: Rows,
    knows_unseen: Any,
    n_classes: int,
    n_guesses: int = N_GUESSES,
) -> tuple[Floats, Floats]:
    """Means or logits, and variances, (N, 2): the member's own variance, and that of `_guesses`."""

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
    means, epistemic_variances = ask(replace(rows, numbers=np.nan_to_num(rows.numbers)))
    if is_open.any():
        guesses = _guesses(rows.take(is_open), is_unseen[is_open], n_guesses)
        each = np.stack([ask(guess)[0] for guess in guesses])
        means[is_open] = each.mean(0)
        epistemic_variances[is_open, 1] = 0.0 if n_classes else each.var(0)
    return means, epistemic_variances


def _guesses(rows: Rows, is_unseen: Any, n_guesses: int) -> list[Rows]:
    """`rows` with plausible values for gaps and levels of a kind that training never showed."""
    guesses = []
    for guess in range(n_guesses):
        ranks = (guess + 3 * np.arange(rows.numbers.shape[1])) % n_guesses
        values = ndtri((ranks + 0.5) / n_guesses).astype(np.float32)
        levels = (guess % np.array(rows.n_levels, np.int32)) + 1
        numbers = np.where(np.isnan(rows.numbers), values, rows.numbers)
        guesses.append(
            replace(rows, numbers=numbers, codes=np.where(is_unseen, levels, rows.codes))
        )
    return guesses
