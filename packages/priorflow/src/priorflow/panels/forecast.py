"""A fitted panel, as plain data that turns rows into their distributions."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from priorflow.distributions.forecasts import Forecast
from priorflow.panels.design import Design
from priorflow.panels.dynamics import Common, Dynamics
from priorflow.panels.encoder import PanelRows
from priorflow.panels.outcomes import ByKind, Kind, Shapes
from priorflow.plain import Floats, Indices, Plain
from priorflow.table.rows import Rows


@dataclass(frozen=True)
class Series(Plain, tag="panel.series"):
    """What a model keeps of S series beside their states. All but `codes` end with one more
    entry, which stands for any new series.

    `ends` are last steps. `log_shares` weigh the forecast in logarithms against the plain one.
    A past row had on average the outcome in `means` and the exposure in `exposures`, and was
    divided by its one of the `sizes`. `floors` are the least that a unit of size brings. The
    outcomes that are not zero have logarithms with the variances in `spreads`.

    Of the `factors`, (S + 1, 1 + K), the first is a series' part in the noise of the common path.
    The others are its correlations with shocks that some series share.
    """

    codes: Indices
    ends: Indices
    kinds: Indices
    log_shares: Floats
    means: Floats
    exposures: Floats
    sizes: Floats
    floors: Floats
    zero_shares: Floats
    spreads: Floats
    factors: Floats

    def positions(self, codes: Indices) -> Indices:
        found = np.searchsorted(self.codes, codes).clip(max=len(self.codes) - 1)
        return np.where(self.codes[found] == codes, found, len(self.codes))


@dataclass(frozen=True)
class Effects(Plain, tag="panel.effects"):
    """Of the design's terms: the `shared` slopes, (P,), and further ones that give a new series
    its level. Each series has `own` slopes, (S + 1, K), for the terms `varying`, (K,), and its one
    of the `loadings` on the common path. A gap in a number adds its one of the `gap_variances`.
    The slopes `of_noise` and its shift give the logarithm of a factor on the noise's variance."""

    design: Design
    shared: Floats
    of_new_series: Floats
    varying: Indices
    own: Floats
    loadings: Floats
    gap_variances: Floats
    of_noise: Floats
    noise_shift: float

    def at(self, cells: PanelRows, series: Indices) -> tuple[Floats, Floats]:
        """The effects, and the logarithms of the factors on the noise."""
        terms = self.design.terms(cells.inputs, cells.steps)
        is_new = series == len(self.own) - 1
        slopes = self.shared + is_new[:, None] * self.of_new_series
        slopes[:, self.varying] += self.own[series]
        return (terms * slopes).sum(1), (terms * self.of_noise).sum(1) + self.noise_shift


class Parts(NamedTuple):
    """For B rows: their `series`, steps `ahead` of its end, and the centre of their outcome or
    its logarithm. `variances`, (4, B), come from the state, the noise, and the same two of the
    common path."""

    series: Indices
    ahead: Indices
    centres: Floats
    variances: Floats


@dataclass(frozen=True)
class PanelForecast(Forecast, tag="forecast.panel"):
    """Each series goes on by its `plain` dynamics and, where effects multiply, its `logs`."""

    series: Series
    effects: Effects
    plain: Dynamics
    logs: Dynamics | None
    common: Common | None
    shapes: Shapes
    is_additive: bool
    largest_effect: float

    def distribution(self, rows: Rows) -> ByKind:
        series, _, centres, variances = self.parts(rows)
        known, total = self.series, variances.sum(0)
        zeros = known.zero_shares[series] ** (centres / known.means[series]).clip(1e-3, 1e3)
        lumps = np.stack([zeros.clip(max=1 - 1e-6), known.spreads[series]])
        kinds = known.kinds[series]
        parts = self.shapes.distribution(kinds, centres, total, lumps, PanelRows.of(rows).exposure)
        return ByKind(parts, ((variances[0] + variances[2]) / total).clip(0, 1))

    @property
    def grid_step(self) -> float | None:
        return self.shapes.plain.grid_step

    @property
    def atoms(self) -> list[float]:
        return [0.0] if (self.series.kinds == Kind.LUMPY).any() else []

    @property
    def extremes(self) -> Floats:
        extremes = self.shapes.plain.extremes()
        return extremes.clip(0) if (self.series.kinds != Kind.PLAIN).all() else extremes

    def parts(self, rows: Rows) -> Parts:
        cells, known = PanelRows.of(rows), self.series
        series, exposure = known.positions(cells.series), cells.exposure
        ahead, (effects, noise) = cells.steps - known.ends[series], self.effects.at(cells, series)
        noise = np.exp(noise.clip(-self.largest_effect, self.largest_effect))
        shared = np.zeros((3, len(rows)))
        if self.common is not None:
            loadings = self.effects.loadings[series]
            shared = np.array(self.common.at(cells.steps)) * [loadings, loadings**2, loadings**2]
        of_gaps = np.isnan(cells.inputs.numbers) @ self.effects.gap_variances
        # On the effects' scale, in the order of `Parts.variances`.
        unsure = np.stack([0 * of_gaps, of_gaps, *shared[1:]])
        effects = effects + shared[0]

        means, variances = self._plainly(series, ahead, effects, unsure, exposure, noise)
        if self.logs is None:
            return Parts(series, ahead, means, variances + 1e-300)
        shares = known.log_shares[series]
        own = self.logs.forecast(series, ahead, True)
        unsure[:2] += own.uncertainty, own.noise * noise * known.exposures[series] / exposure
        logs = np.where(shares > 0, own.mean + effects + np.log(exposure), 0).clip(-300, 300)
        is_log = known.kinds[series] == Kind.LOG
        centres, variances = _blended(means, variances, logs, unsure, shares, is_log)
        return Parts(series, ahead, centres, variances + 1e-300)

    def _plainly(
        self,
        series: Indices,
        ahead: Indices,
        effects: Floats,
        unsure: Floats,
        exposure: Floats,
        noise: Floats,
    ) -> tuple[Floats, Floats]:
        known, sizes = self.series, exposure
        own = self.plain.forecast(series, ahead, False)
        if self.is_additive:
            levels = own.mean + effects
        else:
            levels = own.mean
            sizes = exposure * np.exp(effects.clip(-self.largest_effect, self.largest_effect))
        # An amount that seems to have ended may come back, the more so the less its level is known.
        floors, usual = known.floors[series], known.sizes[series]
        doubt = np.minimum(0.3 * own.uncertainty**0.5, known.means[series] / usual / 2)
        floors = np.where(floors > 0, np.maximum(floors, doubt), floors)
        means = np.maximum(levels, floors) * sizes
        variances = unsure * (exposure if self.is_additive else means) ** 2
        # The noise of counts and lumps grows with their mean, and any other's with its size.
        has_events = known.kinds[series] >= Kind.LUMPY
        load = np.where(has_events, means / known.means[series], sizes / usual)
        variances[:2] += own.uncertainty * sizes**2, own.noise * noise * usual**2 * load
        return means, variances


def _blended(
    means: Floats, variances: Floats, logs: Floats, of_logs: Floats, shares: Floats, is_log: Any
) -> tuple[Floats, Floats]:
    """The weighted mean of two forecasts' centres and sds, on the scale of the weightier one.

    Where they disagree by more than a factor of two, the other counts as if they did not.
    """
    medians, sds, log_sds = np.exp(logs), np.sqrt(variances.sum(0)), np.sqrt(of_logs.sum(0))
    leading = np.where(is_log, medians, means)
    other = np.where(is_log, means, medians).clip(leading / 2, leading * 2)
    weights = np.where(is_log, 1 - shares, shares)
    centres = leading + weights * (other - leading)
    safe = np.maximum(centres, 1e-300)
    ratios = np.where(is_log, sds / safe / (log_sds + 1e-300), log_sds * safe / (sds + 1e-300))
    widths = 1 + weights * (ratios.clip(0.5, 2) - 1)
    return np.where(is_log, np.log(safe), centres), np.where(is_log, of_logs, variances) * widths**2
