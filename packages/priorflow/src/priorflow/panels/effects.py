"""What known inputs do to the series, by generalised least squares.

The filter is linear, so a term that goes through it beside the outcomes has errors of its own.
A regression of the outcomes' errors on those sees past each series' level, trend and season.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from priorflow.panels.averaging import Tracks
from priorflow.panels.filters import Models, run
from priorflow.panels.history import History, Link
from priorflow.panels.layout import Block
from priorflow.plain import Floats, Indices
from priorflow.smoothing import Smoothing

Terms = Callable[[Indices], Floats]  # (n, P), of some of the history's rows

_VALUES_IN_A_FILTER, _ROWS_FOR_TERMS = 4_000_000, 20_000
_ROUNDS_FOR_A_PRIOR, _SERIES_FOR_A_PRIOR = 12, 400
LASTING_STEPS = 6
_SMALL_MOVE, _LARGEST_MOVE = 0.03, 1.5  # of an effect that multiplies, in one step
_NOISE_STEPS, _NOISE_PENALTY, _GAIN_A_TERM, _LEAST_GAIN = 12, 20.0, 4.0, 20.0


class Slopes(NamedTuple):
    """`values`, (1 or S, P), and the degrees of `freedom` that each set of them used up."""

    values: Floats
    freedom: Floats


@dataclass(frozen=True)
class Regression:
    """Each series has one of the `models`, (S,), whose variances are times its `scales`."""

    history: History
    link: Link
    models: Models
    scales: Floats
    settings: Smoothing

    def pooled(
        self, terms: Terms, groups: Indices, signs: Floats, start: Floats, series: Indices
    ) -> Slopes:
        """Slopes that all share, from some `series`. `groups`, (P,), share a prior's variance.

        No slope goes against its one of the `signs`.
        """
        rows = np.flatnonzero(np.isin(self.history.layout.series, series))
        slopes, effects = Slopes(start[None], np.zeros(1)), np.zeros(len(self.history.y))
        effects[rows] = applied(terms, start, rows)
        for _ in range(self.settings.steps_of_a_regression[0]):
            gram = self._pooled_gram(effects, terms, len(groups), series)
            found = _within_signs(gram, slopes.values, groups, signs)
            moves = applied(terms, (found.values - slopes.values)[0], rows)
            size = self._size(moves)
            share = 1 / max(size / _LARGEST_MOVE, 1)
            effects[rows] += share * moves
            slopes = found._replace(values=slopes.values + share * (found.values - slopes.values))
            if size < _SMALL_MOVE:
                break
        return slopes

    def own(self, terms: Terms, groups: Indices, effects: Floats) -> Slopes:
        """Each series' departures from the shared `effects`, (N,), shrunk by their evidence."""
        history, layout = self.history, self.history.layout
        slopes = Slopes(np.zeros((len(self.scales), len(groups))), np.zeros(len(self.scales)))
        # An effect that adds may differ by more in a series that varies more.
        units = np.sqrt(self.scales[:, None]) ** self.link.is_additive
        rows, moves = np.arange(len(history.y)), np.zeros(len(history.y))
        for _ in range(self.settings.steps_of_a_regression[1]):
            tracks = history.tracks(self.link, effects + moves)
            gains = history.gains(self.link, tracks) * units[:, 0]
            grams = np.empty((len(gains), len(groups) + 1, len(groups) + 1))
            for block, errors in self._errors_of_terms(tracks, gains, terms, len(groups), None):
                grams[block.series] = errors @ errors.swapaxes(1, 2)
            grams /= self.scales[:, None, None]
            shrunk = _ridge(grams, slopes.values / units, groups)
            slopes, before = shrunk._replace(values=shrunk.values * units), moves
            moves = applied(terms, slopes.values, rows, layout.series)
            if self._size(moves - before) < _LARGEST_MOVE / 5:
                break
        return slopes

    def errors(self, effects: Floats) -> Floats:
        """(N,): each outcome's error one step ahead, in its series' root mean square."""
        tracks, errors = self.history.tracks(self.link, effects), np.zeros(len(effects))
        for block in tracks.layout.blocks():
            found = self._whitened(tracks, block, block.of(tracks.values)[:, None])
            errors[block.rows[block.rows >= 0]] = found[:, 0][block.rows >= 0]
        sizes = np.sqrt(tracks.layout.means(errors**2))
        return errors / np.maximum(sizes, 1e-300)[tracks.layout.series]

    def _size(self, moves: Floats) -> float:
        """Of a step towards the slopes. Only ratios need more than one."""
        spread = np.abs(moves - np.median(moves))
        return 0.0 if self.link.is_linear else float(np.quantile(spread, 0.995))

    def _pooled_gram(self, effects: Floats, terms: Terms, n_terms: int, series: Indices) -> Floats:
        """(P+1, P+1): the products of the terms' errors and the track's, over the `series`.

        Series that err together are worth fewer rows, or any term of the calendar would seem to
        explain what they share. So each step has a random effect.
        """
        tracks = self.history.tracks(self.link, effects)
        gains, steps = self.history.gains(self.link, tracks), tracks.layout.steps
        # A series that hardly moves must not outvote all the others.
        strengths = gains**2 / self.scales
        most = np.quantile(strengths[gains > 0], 0.75) if gains.any() else 1.0
        weights = (self.scales * np.maximum(strengths / most, 1)) ** -0.5
        steps, gram = np.unique(steps, return_inverse=True)[1], np.zeros((n_terms + 1, n_terms + 1))
        sums, sizes, n_rows = np.zeros((steps.max() + 1, n_terms + 1)), np.zeros(steps.max() + 1), 0
        for block, errors in self._errors_of_terms(tracks, gains, terms, n_terms, series):
            columns, positions = np.nonzero(block.rows.T >= 0)
            own, at = block.series[columns], steps[block.rows[positions, columns]]
            errors = errors[columns, :, positions] * weights[own, None]
            loadings = (weights * gains)[own]
            gram, n_rows = gram + errors.T @ errors, n_rows + len(own)
            np.add.at(sums, at, errors * loadings[:, None])
            np.add.at(sizes, at, loadings**2)
        if len(series) == 1 or not sizes.any():
            return gram
        rough = _ridge(gram[None], np.zeros((1, n_terms)), np.zeros(n_terms, np.intp))
        left = np.append(-rough.values, 1)
        shared = (sums @ left)[sizes > 0] / np.sqrt(sizes[sizes > 0])
        noise = left @ gram @ left / n_rows + 1e-300
        variance = max(lasting_variance(shared) / noise - 1, 0) / sizes[sizes > 0].mean()
        return gram - (sums.T * (variance / (1 + variance * sizes))) @ sums

    def _errors_of_terms(
        self, tracks: Tracks, gains: Floats, terms: Terms, n_terms: int, series: Indices | None
    ) -> Iterator[tuple[Block, Floats]]:
        """Blocks, with the errors of their terms and then of their tracks: (B, P+1, T)."""
        for block in tracks.layout.blocks(series, _VALUES_IN_A_FILTER // (n_terms + 1)):
            values = np.zeros((*block.rows.shape, n_terms + 1))
            values[block.rows >= 0, :-1] = terms(block.rows[block.rows >= 0])
            values *= gains[block.series, None]
            values[..., -1] = block.of(tracks.values)
            yield block, self._whitened(tracks, block, values.transpose(0, 2, 1)).T.copy()

    def _whitened(self, tracks: Tracks, block: Block, values: Floats) -> Floats:
        """(T, A, B): errors over their sds, and zero at a gap."""
        values = np.subtract(values, values[0], order="C")
        models, period = self.models.take((None, block.series)), tracks.layout.period
        steps = run(values, block.of(tracks.precisions), models, self.settings, period)
        errors = np.array([step.errors / np.sqrt(step.variances) for step in steps])
        return errors * (block.rows >= 0)[:, None]


def noise_slopes(terms: Floats, errors: Floats) -> Floats:
    """(P,), of the logarithm of the variance of `errors`, (N,), on standardised `terms`, (N, P).

    It is a gamma regression of their squares, and zero unless it gains clearly.
    """
    squares = errors**2 / ((errors**2).mean() + 1e-300) + 1e-9
    design = np.column_stack([terms - terms.mean(0), np.ones(len(errors))])
    penalties = np.append(np.full(terms.shape[1], _NOISE_PENALTY), 1e-9)
    curvature, slopes = design.T @ design + np.diag(penalties), np.zeros(len(penalties))
    for _ in range(_NOISE_STEPS):
        excess = squares * np.exp(-design @ slopes) - 1
        step = np.linalg.solve(curvature, design.T @ excess - penalties * slopes)
        slopes += step / max(np.abs(design @ step).max(), 1)
    logs = design @ slopes
    ratios = squares * np.exp(-logs)
    # Heavy tails make squares vary more than a normal's, whose variance is 2.
    gain = (len(logs) - (logs + ratios).sum()) / max(ratios.var(), 2)
    return slopes[:-1] * (gain > _LEAST_GAIN + _GAIN_A_TERM * terms.shape[1])


def lasting_variance(values: Floats) -> float:
    """The mean square of successive `values` or, if larger, that of their moving sums."""
    sums = np.convolve(values, np.ones(LASTING_STEPS))
    return float(max(values @ values, sums @ sums / LASTING_STEPS) / len(values))


def applied(terms: Terms, slopes: Floats, rows: Indices, owners: Indices | None = None) -> Floats:
    """The effects on `rows` of `slopes`, (P,), or with `owners` of each one's own, (S, P)."""
    effects = np.empty(len(rows))
    for start in range(0, len(rows), _ROWS_FOR_TERMS):
        part = slice(start, start + _ROWS_FOR_TERMS)
        own = slopes if owners is None else slopes[owners[part]]
        effects[part] = (terms(rows[part]) * own).sum(1)
    return effects


def _within_signs(gram: Floats, current: Floats, groups: Indices, signs: Floats) -> Slopes:
    """Leaves out the terms whose slopes go against their `signs`, the worst first."""
    gram = gram.copy()
    gram[:-1, -1] += gram[:-1, :-1] @ current[0]
    while True:
        found = _ridge(gram[None], 0 * current, groups)
        if (agreement := found.values[0] * signs).min() >= 0:
            return found
        gram[agreement.argmin()] = gram[:, agreement.argmin()] = 0


def _ridge(grams: Floats, current: Floats, groups: Indices) -> Slopes:
    """Ridge regressions whose groups' priors maximise the evidence (MacKay 1992).

    `grams`, (B, P+1, P+1), are of the terms and of what the `current` slopes, (B, P), leave.
    """
    squares = grams[:, :-1, :-1]
    moments = grams[:, :-1, -1] + np.einsum("bpq,bq->bp", squares, current)
    groups = np.unique(groups, return_inverse=True)[1]

    def solved(sds: Floats, some: slice) -> tuple[Floats, Floats]:
        inverse = np.linalg.inv(squares[some] * sds * sds[:, None] + np.eye(len(sds)))
        slopes = sds * np.einsum("bpq,bq->bp", inverse, moments[some] * sds)
        return slopes, 1 - np.einsum("bpp->bp", inverse)

    some = slice(None, None, len(grams) // _SERIES_FOR_A_PRIOR + 1)
    information = np.bincount(groups, np.einsum("bpp->p", squares[some])) / np.bincount(groups)
    is_informed = information > 1e-12 * information.max()
    typical = np.where(is_informed, information, np.inf) / len(grams[some])
    variances = 10 / np.maximum(typical, 1e-300)
    for _ in range(_ROUNDS_FOR_A_PRIOR):
        slopes, used = solved(np.sqrt(variances)[groups], some)
        freedom = np.bincount(groups, used.sum(0)) + 1e-9
        variances = np.bincount(groups, (slopes**2).sum(0)) / freedom
        variances = np.minimum(variances, 1e9 / np.maximum(typical, 1e-290))
    slopes, used = solved(np.sqrt(variances)[groups], slice(None))
    return Slopes(slopes, used.sum(1))
