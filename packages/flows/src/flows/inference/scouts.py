"""A search for the modes that annealing lost.

At high temperatures a narrow mode holds almost no mass, however much it holds in the end, so no
particle stays in it. But its basin of attraction is far wider, and climbing from there finds it.
"""

import math

import torch
from torch import Generator, Tensor

from flows.inference.annealing import Annealed
from flows.inference.climbing import climb
from flows.inference.diagnostics import log_mean_exp
from flows.inference.newton import Peaks, ascend
from flows.inference.randomness import uniform
from flows.inference.screening import order_by_surprise
from flows.inference.student import Mixture, join
from flows.inference.target import Target

# In nats: a mode this much lighter than the rest is left out, and a dip this deep parts two modes.
_NEGLIGIBLE, _VALLEY = 8.0, 3.0
_MOST_FALSE_LEADS, _MOST_NEW_MODES = 3, 64
_SCREENED_SHARE, _MOST_SCREENED = 0.7, 200_000
_LEAST_REACH = 0.25
_POLISHING_STEPS = 4


class Survey:
    """The posterior's mass as far as known: annealing's mixture, if any, and the modes found."""

    def __init__(self, target: Target, annealed: Annealed | None, generator: Generator) -> None:
        self.target, self.generator = target, generator
        self._parts = [annealed.mixture] if annealed else []
        self._summits, self._is_summit = list(self._parts), [False] * len(self._parts)
        masses = [annealed.log_evidence] if annealed else []
        self._log_masses = torch.tensor(masses, dtype=torch.float64)
        self._first_trusted = 0

    def __len__(self) -> int:
        return len(self._parts)

    @property
    def first_share(self) -> float:
        """The share of the mass that lies in the first part, which is annealing's."""
        return float(self._log_masses.softmax(0)[0])

    @property
    def is_peaked(self) -> bool:
        """Whether most of the mass lies around summits, as it does not in a funnel."""
        return bool(self._log_masses.softmax(0)[self._is_summit].sum() > 0.5)

    @property
    def mixture(self) -> Mixture:
        return join(self._parts, self._log_masses)

    def scout(self, calls: int, *, trust_annealing: bool) -> None:
        """Climb from draws of the prior, the most surprising first, until `calls` are spent.

        Annealing describes a mode badly if few particles reached it. Without `trust_annealing`,
        its modes are found and measured afresh.
        """
        self.target.stage = "looking for other modes"
        self._first_trusted = int(not trust_annealing and not self._is_summit[0])
        prior, end = self.target.prior, self.target.calls + calls
        starts = self.promising_starts(min(round(_SCREENED_SHARE * calls), _MOST_SCREENED))
        wave, cost = 6, 15.0 * (prior.size + 2)
        while (count := min(wave, len(starts), round((end - self.target.calls) / cost))) > 0:
            before = self.target.calls
            self._weigh(*climb(self.target, starts[:count].clone(), self._is_known))
            starts, wave = starts[count:], 2 * wave
            cost = max(1.0, (self.target.calls - before) / count)

    def follow(self, leads: Tensor) -> bool:
        """Climb from points, (N, D), that are known to be high. True if that finds a new mode."""
        known = len(self._parts)
        self._weigh(*climb(self.target, leads.clone(), self._is_known))
        return len(self._parts) > known

    def has_several_modes(self) -> bool:
        """Whether some components neither touch the rest nor are joined to them by high ground."""
        mixture = join(self._summits, torch.zeros(len(self._summits)))
        means, touch = mixture.means, mixture.overlaps()
        reached = torch.arange(len(means)) == 0
        along = torch.linspace(0, 1, 6, dtype=torch.float64)[:, None]
        while not reached.all():
            joined = touch[reached].any(0) & ~reached
            if not joined.any():
                gaps = torch.cdist(means, means).masked_fill(~reached[:, None] | reached, math.inf)
                start, end = divmod(int(gaps.argmin()), len(means))
                heights = self.target.log_density(means[start].lerp(means[end], along))
                if heights.min() < heights[[0, -1]].min() - _VALLEY:
                    return True
                joined[end] = True
            reached |= joined
        return False

    def promising_starts(self, n: int) -> Tensor:
        """Of `n` draws from the prior, those that can be solved, the most surprising first.

        Most are pulled part of the way to the prior's centre or the modes': with many variables
        the prior's own draws all lie in a thin shell, far from either.
        """
        prior = self.target.prior
        draws = prior.unwarp(prior.sample(n, self.generator))
        middle = draws.median(0).values
        modes = [prior.unwarp(summit.means).mean(0) for summit in self._summits] or [middle]
        centres = torch.stack([middle, torch.stack(modes).mean(0)])[torch.arange(n) % 2]
        reach = (_LEAST_REACH + uniform(self.generator, n, 1)).clamp(max=1)
        starts = prior.warp(centres.lerp(draws, reach))
        starts = starts[starts.isfinite().all(1)]
        return starts[order_by_surprise(prior.unwarp(starts), self.target.parts(starts)[1])]

    def _is_known(self, points: Tensor, heights: Tensor) -> Tensor:
        """Whether a point is within a known component, and not far higher than that predicts."""
        size, log_masses = points.shape[1], self._log_masses[self._first_trusted :]
        if not len(log_masses):
            return torch.zeros(len(points), dtype=torch.bool)
        mixture = join(self._parts[self._first_trusted :], log_masses)
        near = mixture.squared_radii(points).amin(0) < size + 3 * math.sqrt(2 * size)
        return near & (heights < mixture.log_prob(points) + log_masses.logsumexp(0) + 5)

    def _weigh(self, points: Tensor, heights: Tensor) -> None:
        """Add a component for each end of a climb, highest first, that holds mass not yet known."""
        size, false_leads = points.shape[1], 0
        for point, height in zip(points[:, None], heights[:, None], strict=True):
            floor = self._log_masses.logsumexp(0) - _NEGLIGIBLE
            # Not even a mode as wide as the prior would matter at this height.
            too_low = height + size / 2 * math.log(2 * math.pi) < floor
            if too_low or false_leads == _MOST_FALSE_LEADS or len(self._parts) > _MOST_NEW_MODES:
                return
            if self._is_known(point, height):
                continue
            false_leads += not self.admit(ascend(self.target, point, _POLISHING_STEPS))

    def admit(self, peaks: Peaks) -> bool:
        """Add a component for each peak that holds mass not yet known. True if one is a summit."""
        size, known, others = self.target.prior.size, len(self._summits), 0
        for row, is_summit in enumerate(peaks.is_summit.tolist()):
            floor = self._log_masses.logsumexp(0) - _NEGLIGIBLE
            if peaks.log_masses[row] < floor - _NEGLIGIBLE or len(self._parts) > _MOST_NEW_MODES:
                break
            is_known = self._is_known(peaks.points[row][None], peaks.heights[row][None])
            if is_known or (not is_summit and others == _MOST_FALSE_LEADS):
                continue
            others += not is_summit
            candidate = peaks.laplace(row)
            draws = candidate.sample(10 * size + 20, self.generator)
            log_density = self.target.log_density(draws)
            log_weights = log_density - candidate.log_prob(draws)
            log_mass = log_mean_exp(
                log_weights.where(~self._is_known(draws, log_density), -math.inf)
            )
            if log_mass > floor:
                self._parts.append(candidate)
                self._is_summit.append(is_summit)
                self._log_masses = torch.cat([self._log_masses, floor.new_tensor([log_mass])])
                if is_summit or not self._summits:
                    self._summits.append(candidate)
        return len(self._summits) > known
