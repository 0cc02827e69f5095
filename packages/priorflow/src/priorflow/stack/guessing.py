"""Answers for cells that training hardly showed: the whole model, asked about likely values."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.special import softmax

from priorflow.distributions.blending import blended, loosened, variance_between, variance_within
from priorflow.distributions.components import Components, Gaussians
from priorflow.distributions.pooling import HeldOut, stacking_weights
from priorflow.distributions.predictor import Predictor
from priorflow.likelihoods.examples import Examples
from priorflow.plain import Floats, Indices
from priorflow.stack.fitting import Fit
from priorflow.table.rows import Novelty, Rows
from priorflow.table.typical import Typical

_N_GUESSES = 20
_UNKNOWN = [Novelty.GAP, Novelty.NEW_LEVEL]
# The variance that a known value adds, as a multiple of that which the column's values make.
_EXCESS = {Novelty.LONE_LEVEL: 0.5, Novelty.RARE_LEVEL: 0.15, Novelty.ODD_DATE: 4.0}
_SHARE_OF_A_COMMON_SORT = 0.2
# With so many rows of a sort, the members are expected to have learned it.
_ROWS_TO_LEARN_FROM, _SHARE_TO_LEARN_FROM = (100, 500), 0.01
# Guesses are dear, so they serve the rarest sorts: those that so many rows hold between them.
_ROWS_TO_GUESS_FOR, _SHARE_TO_GUESS_FOR = 3, 0.01
_PRIOR_ROWS = np.array([0.1, 1.5])  # that favour what was learned, and the guesses
_MULTIPLES, _MULTIPLE_SD = np.linspace(0, 1.4, 15) ** 2, 0.4
_ROWS_TO_ASK_ABOUT, _MOST_ROWS_TO_ASK_ABOUT, _ROWS_TO_JUDGE = (2, 16), 300, 300
_MOST_TYPICAL_ROWS = 4000


@dataclass(frozen=True)
class Guessing(Predictor, tag="novel_cells"):
    """A `predictor`, whose answer for a novel cell is widened, or mixed with those for `guesses`.

    Three arrays, (columns, novelties), say how: `added` is a fixed variance, `trust` the weight of
    its own answer, and `excess` a multiple of the guesses' variance. `owners` gives the column of
    each slot of the guesses.
    """

    predictor: Predictor
    guesses: Rows
    owners: Indices
    added: Floats
    trust: Floats
    excess: Floats

    def components(self, rows: Rows) -> Components:
        if rows.novelty is None or not rows.novelty.any():
            return self.predictor.components(rows)
        cells = np.arange(len(self.trust)), rows.novelty
        added, trust, excess = self.added[cells].sum(1), self.trust[cells], self.excess[cells]
        is_open = (trust < 1) | (excess > 0)
        at = np.flatnonzero(is_open.any(1))
        if not len(at):
            return loosened(self.predictor.components(rows), added)
        # Where its own answer counts for nothing, the members need not puzzle over the cell.
        own = self.predictor.components(self._filled(rows, trust == 0, np.zeros(len(rows), int)))
        guessed, own_share = self.guessed(rows.take(at), is_open[at]), trust[at].prod(1)
        shares = np.vstack([own_share, *[(1 - own_share) / len(guessed)] * len(guessed)])
        mixed = blended([own.take(at), *guessed], shares, excess[at].max(1))
        order = np.arange(len(rows))
        order[at] = len(rows) + np.arange(len(at))
        return loosened(Components.join([own, mixed], 1).take(order), added)

    def guessed(self, rows: Rows, is_open: Any) -> list[Components]:
        """An answer for each guess at the cells that are open, (B, columns)."""
        row, guess = np.divmod(np.arange(len(rows) * len(self.guesses)), len(self.guesses))
        # A column of few values repeats its guesses, and each is asked about once.
        marks = np.sqrt(np.arange(len(self.owners)) + np.pi) * self.guesses.table()
        keys = row + 1j * np.einsum("bs,ks->bk", is_open[:, self.owners], marks).ravel()
        _, firsts, inverse = np.unique(keys, return_index=True, return_inverse=True)
        asked = self._filled(rows.take(row[firsts]), is_open[row[firsts]], guess[firsts])
        answers = self.predictor.joined(asked)
        return [answers.take(own) for own in inverse.reshape(len(rows), -1).T]

    def _filled(self, rows: Rows, is_open: Any, guess: Indices) -> Rows:
        guesses, n_numbers = self.guesses.take(guess), rows.numbers.shape[1]
        in_numbers, in_codes = np.split(is_open[:, self.owners], [n_numbers], 1)
        return replace(
            rows,
            numbers=np.where(in_numbers, guesses.numbers, rows.numbers),
            codes=np.where(in_codes, guesses.codes, rows.codes),
        )


def guessing(fit: Fit, examples: Examples, n_training: int, owners: Indices) -> Predictor:
    """`fit`'s predictor, trusted with each sort of novel cell as far as its rows bear that out."""
    novelty = examples.rows.novelty
    if novelty is None:
        return fit.predictor
    counts = np.stack([(novelty[:n_training] == sort).sum(0) for sort in Novelty], 1)
    counts[:, Novelty.NONE] = 0
    model = _before_the_evidence(fit.predictor, examples.take(slice(n_training)), owners, counts)
    # An odd date may differ where the known ones do not.
    usual = examples.likelihood.usual_variance(fit.answers.take(slice(_ROWS_TO_JUDGE)))
    model.added[:, Novelty.ODD_DATE] = usual
    # Held rows make a known value look rarer than it is, so they are no judge of a common sort.
    counts[(model.trust == 1) & (model.excess == 0) & ~np.isin(list(Novelty), _UNKNOWN)] = 0
    shown = np.argwhere(counts)[np.argsort(counts[counts > 0], kind="stable")]
    most_guessed = max(_ROWS_TO_GUESS_FOR, _SHARE_TO_GUESS_FOR * n_training)
    are_guessed = counts[tuple(shown.T)].cumsum() <= most_guessed
    n_asked = np.clip(_MOST_ROWS_TO_ASK_ABOUT // max(1, len(shown)), *_ROWS_TO_ASK_ABOUT)
    added_so_far = np.zeros(len(fit.held))
    for (column, sort), is_guessed in zip(shown, are_guessed, strict=True):
        cell, is_of_sort = (column, sort), novelty[:, column] == sort
        at = np.flatnonzero(is_of_sort[fit.held])
        # The held rows come first, so that their guesses can be scored.
        others = np.setdiff1d(np.flatnonzero(is_of_sort), fit.held[at])
        asked = examples.take(np.append(fit.held[at], others)[:n_asked])
        is_open = np.tile(np.arange(len(counts)) == column, (len(asked), 1))
        guessed = model.guessed(asked.rows, is_open)
        mixed = blended(guessed, np.full((len(guessed), len(asked)), 1 / len(guessed)))
        earned = _earned(fit, at[:n_asked], mixed, asked) if sort in _UNKNOWN else 1.0
        model.trust[cell] = max(model.trust[cell], earned)
        if not is_guessed:
            unit, judges = variance_between(guessed), at[:_ROWS_TO_JUDGE]
            lacking = 1 - model.trust[cell]
            if isinstance(mixed, Gaussians):  # the members may have learned the width
                own: Any = fit.predictor.components(asked.rows)
                unlearned = (variance_within(mixed) - variance_within(own)) / unit
                lacking = (1 - earned**2) * np.clip(unlearned, 0, 1)
            expected = float(lacking + model.excess[cell])
            multiple = _probable_multiple(fit, judges, added_so_far[judges], unit, expected)
            model.added[cell] += multiple * unit
            model.trust[cell], model.excess[cell] = 1.0, 0.0
            added_so_far[at] += multiple * unit
    return model


def _before_the_evidence(
    predictor: Predictor, training: Examples, owners: Indices, counts: Indices
) -> Guessing:
    """From how many rows hold each sort of cell, `counts`, (columns, novelties), alone."""
    some = training.take(slice(None, None, len(training) // _MOST_TYPICAL_ROWS + 1))
    is_known = ~np.isin(np.asarray(some.rows.novelty), _UNKNOWN)
    is_known[:, ~is_known.any(0)] = True
    bare = replace(some.rows, exposure=None, groups=None, novelty=None)
    typical = Typical.fit(bare, owners, some.weights, _N_GUESSES, is_known)
    guesses = typical.layout.with_table(typical.table(typical.picks(_N_GUESSES)))

    enough = np.clip(_SHARE_TO_LEARN_FROM * len(training), *_ROWS_TO_LEARN_FROM)
    learned = np.minimum(counts / enough, 1.0) ** 2
    added, excess = np.zeros((2, *counts.shape))
    trust = np.where(np.isin(list(Novelty), _UNKNOWN), learned, 1.0)
    for sort, multiple in _EXCESS.items():
        excess[:, sort] = multiple * (counts[:, sort] < _SHARE_OF_A_COMMON_SORT * len(training))
    # A few levels show less than the spread of all that there may be.
    excess[:, Novelty.NEW_LEVEL] = [4 / len(points) for points in typical.points]
    return Guessing(predictor, guesses, owners, added, trust, excess * (1 - learned))


def _earned(fit: Fit, at: Indices, mixed: Components, asked: Examples) -> float:
    """The weight of the model's own answers for the held rows `at`, the first of those `asked`."""
    if not len(at):
        return 0.0
    first, judge = slice(len(at)), fit.held_out.take(at)
    own = _log_likelihoods(fit.answers.take(at), judge)
    other = _log_likelihoods(mixed.take(first), judge._replace(observed=asked.observed.take(first)))
    return float(stacking_weights(np.stack([own, other]), np.ones(len(at)), _PRIOR_ROWS)[0])


def _probable_multiple(fit: Fit, at: Indices, added: Floats, unit: float, expected: float) -> float:
    """Of the variance `unit`, to add to the answers for the held rows `at`."""
    if not len(at):
        return expected
    answers, judge = fit.answers.take(at), fit.held_out.take(at)
    multiples = _MULTIPLES * max(1.0, expected)
    fits = [_log_likelihoods(loosened(answers, added + m * unit), judge).sum() for m in multiples]
    surprises = (np.sqrt(multiples) - np.sqrt(expected)) / _MULTIPLE_SD
    return float(softmax(fits - surprises**2 / 2) @ multiples)


def _log_likelihoods(answers: Components, held_out: HeldOut) -> Floats:
    return held_out.log_likelihoods(answers).clip(-1e6)
