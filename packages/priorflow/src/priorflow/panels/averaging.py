"""Each series' state, as the average of the candidate models' by how well they forecast it."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy.special import softmax

from priorflow.panels.dynamics import States
from priorflow.panels.filters import LEVEL, N_PARTS, Models, Step, run
from priorflow.panels.layout import Block, Layout
from priorflow.plain import Floats, Indices
from priorflow.smoothing import Smoothing

_SPREAD_OF_A_GUESS = 4.0  # the variance of a guess's logarithm, times its number of rows
_FINEST_SCALE = 1e-6  # of a series' size


@dataclass(frozen=True)
class Tracks:
    """What the filter follows: `values` and their `precisions`, (N,), on a `layout`.

    `is_sparse`, (S,), marks series of small counts or many zeros, whose spikes are no outliers.
    `is_log`, (S,), marks logarithms, whose scale says nothing of the others'.
    """

    layout: Layout
    values: Floats
    precisions: Floats
    is_sparse: Any
    is_log: Any

    @cached_property
    def guesses(self) -> Floats:
        """(S,): a first guess of the variance of a forecast, for which short series borrow."""
        layout, values = self.layout, self.values
        centred = values - layout.means(values)[layout.series]
        own = layout.means(centred**2, self.precisions)
        own *= layout.counts / np.maximum(layout.counts - 1, 1)
        step, season = (layout.rows_at(layout.series, layout.steps - n) for n in (1, layout.period))
        for earlier in ((step,), (step, step), (season,), (season, step)):
            changes = values
            for before in earlier:
                changes = np.where(before >= 0, changes - changes[before], np.nan)
            is_known = ~np.isnan(changes)
            squares = 0.7 * layout.means(np.nan_to_num(changes) ** 2, is_known * self.precisions)
            own = np.where(np.bincount(layout.series, is_known) > 5, np.minimum(own, squares), own)
        sizes = np.where(self.is_log, 1.0, layout.means(np.abs(values)))
        sizes = np.where(sizes > 0, sizes, np.median(sizes[sizes > 0]) if sizes.any() else 1.0)
        own = np.maximum(own, (_FINEST_SCALE * sizes) ** 2)
        for kind in (self.is_log, ~self.is_log):
            own[kind] = _shrunk(own[kind], sizes[kind], layout.counts[kind] - 1)
        return own


def _shrunk(variances: Floats, sizes: Floats, n_errors: Indices) -> Floats:
    """Towards a power of the series' size, as far as the other series bear that out."""
    is_telling = (n_errors > 0) & (variances > 2 * (_FINEST_SCALE * sizes) ** 2)
    if not is_telling.any():
        return np.where(n_errors > 2, variances, sizes**2 / 10)
    x, y = np.log(sizes) - np.log(sizes[is_telling]).mean(), np.log(variances)
    known_x, known_y = x[is_telling], y[is_telling]
    power = (known_x @ known_y + 1.5) / (known_x @ known_x + 1)
    expected = known_y.mean() + power * x
    # A few equal values are chance, and many are a constant.
    noise = _SPREAD_OF_A_GUESS / np.maximum(n_errors, 1e-9) * np.where(is_telling, 1, 10)
    spread = max(np.mean((y - expected)[is_telling] ** 2 - noise[is_telling]), 0.2)
    return np.exp(expected + (y - expected) * spread / (spread + noise))


class Evidence(NamedTuple):
    """For each of C models and B series: the log-likelihood, and the scale of its variances."""

    likelihoods: Floats
    scales: Floats


@dataclass(frozen=True)
class Bank:
    """Candidate `models`, with the `weights`, (C,), that a panel's series have given them."""

    models: Models
    weights: Floats
    settings: Smoothing

    @classmethod
    def of(cls, settings: Smoothing, period: int) -> "Bank":
        models = Models.candidates(settings, period)
        return cls(models, np.full(len(models.noise), 1 / len(models.noise)), settings)

    def prior_after(self, counts: Indices) -> Floats:
        """Log-weights, (C, B). A series of more rows may well be unlike the others."""
        settings = self.settings
        freedom = settings.even_share * counts**2 / (counts**2 + settings.rows_to_differ**2)
        return np.log(self.weights[:, None] * (1 - freedom) + freedom * self.weights.mean())

    def survey(self, tracks: Tracks, series: Indices | None = None) -> Evidence:
        """(C, S) each, and zero outside the `series`."""
        found = np.zeros((2, len(self.weights), len(tracks.layout.counts)))
        for block in tracks.layout.blocks(series):
            *_, (_, evidence, _) = self._follow(tracks, block)
            found[:, :, block.series] = evidence
        return Evidence(*found)

    def fitted(self, likelihoods: Floats) -> "Bank":
        """With the prior that a survey's series, (C, B), make likely, and the most useful first."""
        chances = softmax(likelihoods, 0)
        even = weights = self.weights
        for _ in range(self.settings.rounds_for_the_prior):
            shares = weights[:, None] * chances
            weights = (shares / shares.sum(0)).sum(1) + even * self.settings.prior_series
            weights /= weights.sum()
        # Each next model is the one that adds most to those before it.
        order: list[int] = []
        covered = np.full(chances.shape[1], 1e-9)
        for _ in weights:
            gains = np.log1p((weights + even)[:, None] * chances / covered).sum(1)
            gains[order] = -1
            order.append(int(gains.argmax()))
            covered += (weights + even)[order[-1]] * chances[order[-1]]
        return replace(self, models=self.models.take(order), weights=weights[order])

    @property
    def middling(self) -> int:
        """A model that suits most series fairly well, for a start."""
        models = self.models
        pairs = [(models.level, 0.1), (models.first_drift, 0.1), (models.first_season, 10)]
        distances = sum(np.abs(np.log(own / models.noise / aim + 1e-3)) for own, aim in pairs)
        return int(np.argmin(distances + models.slope + models.cycle + models.season))

    def affordable(self, tracks: Tracks, n_rows: int) -> int:
        """How many rows of the `tracks` take as long as so many monthly ones without gaps.

        A series with gaps or weights needs a covariance of its own.
        """
        layout, size = tracks.layout, N_PARTS + tracks.layout.period
        blocks = [(b.rows.size, b.shared(tracks.precisions)[0].size) for b in layout.blocks()]
        n_cells, n_covariances = np.sum(blocks, 0)
        work = (n_cells * (size + 16) + n_covariances * size**2) / len(tracks.values)
        return max(int(n_rows * min(1, 40 / work)), 1)

    def first(self, n_models: int) -> "Bank":
        return Bank(self.models.take(slice(n_models)), self.weights[:n_models], self.settings)

    def states(self, tracks: Tracks, origins: Indices) -> tuple[States, Indices, Indices]:
        """Each series' states so many steps before its end as its `origins`, (S, K), say.

        Returns them with their series and origins. An origin of -1 is left out.
        """
        found, series, lags = [], [], []
        for block in tracks.layout.blocks():
            own = origins[block.series]
            due = np.where(own >= 0, block.lengths[:, None] - 1 - own, -1)
            starts = tracks.values[block.rows[0]]
            for step, (last, evidence, patterns) in enumerate(self._follow(tracks, block)):
                columns, which = np.nonzero(due == step)
                if len(columns):
                    is_seen = block.rows[: step + 1, columns] >= 0
                    states = self._averaged(last, evidence, columns, patterns[columns], is_seen)
                    states.parts[:, LEVEL] += starts[columns]
                    found.append(states)
                    series.append(block.series[columns])
                    lags.append(own[columns, which])
        return States.joined(found), np.concatenate(series), np.concatenate(lags)

    def _follow(self, tracks: Tracks, block: Block) -> Iterator[tuple[Step, Evidence, Indices]]:
        """The scale is learned on the way and may change, as in West and Harrison (1997)."""
        settings, is_sparse = self.settings, tracks.is_sparse[block.series]
        values = block.of(tracks.values) - tracks.values[block.rows[0]]
        precisions, patterns = block.shared(tracks.precisions)
        memory = np.where(is_sparse, 1.0, settings.memory)
        largest = np.where(is_sparse, np.inf, settings.largest_error**2)
        guessed = settings.prior_errors * tracks.guesses[block.series]
        likelihoods, squares = np.zeros((2, len(self.weights), len(block.series)))
        n_errors, models = np.zeros(len(block.series)), self.models.take((slice(None), None))
        steps = run(values[:, None], precisions, models, settings, tracks.layout.period, patterns)
        for position, step in enumerate(steps):
            is_seen = (block.rows[position] >= 0) & (position > 0)
            own, total = step.errors**2 / step.variances * is_seen, squares + guessed
            freedom = n_errors + settings.prior_errors
            surprise = np.log(step.variances * total) + (freedom + 1) * np.log1p(own / total)
            likelihoods -= surprise * (is_seen / 2)
            kept = np.where(is_seen, memory, 1.0)
            squares = kept * squares + np.minimum(own, total * (largest / freedom))
            n_errors = kept * n_errors + is_seen
            scales = (squares + guessed) / (n_errors + settings.prior_errors - 2)
            yield step, Evidence(likelihoods, scales), patterns

    def _averaged(
        self, last: Step, evidence: Evidence, columns: Indices, patterns: Indices, is_seen: Any
    ) -> States:
        """The mean and covariance of the mixture, for the series in some `columns`.

        `is_seen`, (steps so far, B), marks their rows. The mean of the places in the season that a
        series has shown counts as level, which leaves the two nearly independent.
        """
        n_steps, period = len(is_seen), len(last.state) - N_PARTS
        prior = self.prior_after(is_seen.sum(0))
        weights = softmax(evidence.likelihoods[:, columns] + prior, 0)
        scaled = weights * evidence.scales[:, columns]
        shown = np.pad(is_seen, ((0, -n_steps % period), (0, 0))).reshape(-1, period, len(columns))
        shares = shown.any(0) / shown.any(0).sum(0)
        state = last.state[:, :, columns]
        centre = np.einsum("pcb,pb->cb", state[N_PARTS:], shares)
        state[LEVEL] += centre
        state[N_PARTS:] -= centre
        mean = (state * weights).sum(1)
        apart = state - mean[:, None]

        distinct, firsts, own = np.unique(patterns, return_index=True, return_inverse=True)
        covariance, shares = last.covariance[..., distinct], shares[:, firsts]
        with_centre = np.einsum("dpcg,pg->dcg", covariance[:, N_PARTS:], shares)
        of_centre = np.einsum("pcg,pg->cg", with_centre[N_PARTS:], shares)
        of_places = np.einsum("ppcg->pcg", covariance[N_PARTS:, N_PARTS:])
        of_places = of_places - 2 * with_centre[N_PARTS:] + of_centre
        of_parts = covariance[:N_PARTS, :N_PARTS]
        of_parts[LEVEL] += with_centre[:N_PARTS]
        of_parts[:, LEVEL] += with_centre[:N_PARTS]
        of_parts[LEVEL, LEVEL] += of_centre
        within = np.einsum("ijcb,cb->bij", of_parts[..., own], scaled)
        between = np.einsum("icb,jcb->bij", apart[:N_PARTS] * weights, apart[:N_PARTS])
        unsure = (scaled * of_places[..., own] + weights * apart[N_PARTS:] ** 2).sum(1).clip(0)
        seasons, unsure = (np.roll(each.T, 1 - n_steps, 1) for each in (mean[N_PARTS:], unsure))
        models = self.models
        shocks = np.stack([models.noise, models.level, models.slope, models.cycle, models.season])
        return States(mean[:N_PARTS].T, within + between, seasons, unsure, (shocks @ scaled).T)
