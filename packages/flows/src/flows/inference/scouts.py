"""A search for the modes that annealing lost.

At high temperatures a narrow mode holds almost no mass, however much it holds in the end, so no
particle stays in it. But its basin of attraction is wide, and climbing from the prior finds it.
"""

import math

import torch
from torch import Generator, Tensor

from flows.inference.annealing import Annealed
from flows.inference.diagnostics import log_mean_exp
from flows.inference.student import Mixture, join
from flows.inference.target import Target

_MOST_STEPS, _MOST_BACKTRACKS = 30, 6
_DIFFERENCE = 1e-5
# A mode with under exp(-this) of the known mass is left out.
_NEGLIGIBLE = 8.0
_MOST_FALSE_LEADS, _MOST_NEW_MODES = 3, 64


class Survey:
    """The posterior's mass as far as it is known: annealing's mixture, and the modes found since."""

    def __init__(self, target: Target, annealed: Annealed, generator: Generator) -> None:
        self.target, self.generator = target, generator
        self.parts, self.log_masses = [annealed.mixture], [annealed.log_evidence]
        radii = annealed.mixture.squared_radii(annealed.points).amin(0)
        self._squared_reach = float(radii.quantile(0.95))

    @property
    def mixture(self) -> Mixture:
        return join(self.parts, torch.tensor(self.log_masses, dtype=torch.float64))

    def scout(self, calls: int) -> None:
        """Climb from draws of the prior until about `calls` are spent."""
        self.target.stage = "looking for other modes"
        size, end = self.target.prior.size, self.target.calls + calls
        wave, cost = 8, 15.0 * (size + 2)
        while (count := min(wave, round((end - self.target.calls) / cost))) > 0:
            before = self.target.calls
            self._weigh(*self._climb(self.target.prior.sample(count, self.generator)))
            wave, cost = 2 * wave, max(1.0, (self.target.calls - before) / count)

    def _is_known(self, points: Tensor, heights: Tensor) -> Tensor:
        """Whether a point is within a known component, and not far higher than that predicts."""
        mixture = self.mixture
        near = mixture.squared_radii(points).amin(0) < self._squared_reach
        return near & (heights < mixture.log_prob(points) + self._log_mass() + 5)

    def _log_mass(self) -> float:
        return float(torch.tensor(self.log_masses, dtype=torch.float64).logsumexp(0))

    def _climb(self, points: Tensor) -> tuple[Tensor, Tensor]:
        """BFGS from every point at once: the ends outside the known modes, and their heights."""
        size = points.shape[1]
        eye = torch.eye(size, dtype=torch.float64)
        heights = self.target.log_density(points)
        inverse = eye.repeat(len(points), 1, 1)
        slopes, moves = torch.zeros_like(points), torch.zeros_like(points)
        active = heights.isfinite()
        for step in range(_MOST_STEPS):
            rows = (active & ~self._is_known(points, heights)).nonzero()[:, 0]
            if not len(rows):
                break
            beside = self.target.log_density((points[rows, None] + _DIFFERENCE * eye).flatten(0, 1))
            slope = (beside.view(-1, size) - heights[rows, None]) / _DIFFERENCE
            slope = slope.nan_to_num(0.0, 0.0, 0.0).clamp(-1e100, 1e100)
            if step:
                inverse[rows] = _bfgs(inverse[rows], moves[rows], slopes[rows] - slope, step == 1)
            slopes[rows] = slope
            move = (inverse[rows] @ slope[..., None])[..., 0]
            # Longer steps would leap from one basin to another.
            move *= (0.5 * math.sqrt(size) / move.norm(dim=1, keepdim=True)).clamp(max=1)
            active[rows] = False
            for _ in range(_MOST_BACKTRACKS):
                gain = self.target.log_density(points[rows] + move) - heights[rows]
                rose = gain > 0
                done = rows[rose]
                points[done] += move[rose]
                heights[done] += gain[rose]
                moves[done], active[done] = move[rose], gain[rose] > 1e-3
                rows, move = rows[~rose], move[~rose] / 4
                if not len(rows):
                    break
        order = heights.argsort(descending=True)
        return points[order], heights[order]

    def _weigh(self, points: Tensor, heights: Tensor) -> None:
        """Add a component for each summit, highest first, that holds mass not yet known."""
        size, false_leads = points.shape[1], 0
        for point, height in zip(points[:, None], heights[:, None], strict=True):
            floor = self._log_mass() - _NEGLIGIBLE
            # Not even a mode as wide as the prior would matter at this height.
            too_low = height + size / 2 * math.log(2 * math.pi) < floor
            if too_low or false_leads == _MOST_FALSE_LEADS or len(self.parts) > _MOST_NEW_MODES:
                return
            if self._is_known(point, height):
                continue
            candidate = self._laplace(point, height)
            draws = candidate.sample(10 * size + 20, self.generator)
            log_density = self.target.log_density(draws)
            log_weights = log_density - candidate.log_prob(draws)
            log_mass = log_mean_exp(
                log_weights.masked_fill(self._is_known(draws, log_density), -math.inf)
            )
            if log_mass > floor:
                self.parts.append(candidate)
                self.log_masses.append(log_mass)
            else:
                false_leads += 1

    def _laplace(self, point: Tensor, height: Tensor) -> Mixture:
        """One component from the curvature at `point`, (1, D), and no wider than the prior."""
        size = point.shape[1]

        def bend(offsets: Tensor) -> Tensor:
            sides = self.target.log_density(torch.cat([point + offsets, point - offsets]))
            return (2 * height - sides.view(2, -1).sum(0)).nan_to_num(0.0, 0.0, 0.0)

        eye = torch.eye(size, dtype=torch.float64)
        widths = 0.1 * (bend(1e-3 * eye) / 1e-6).clamp(min=1.0).rsqrt()
        first, second = torch.triu_indices(size, size)
        bends = torch.zeros_like(eye)
        bends[first, second] = bends[second, first] = bend((eye[first] + eye[second]) / 2 * widths)
        along = bends.diagonal()
        curvature = (4 * bends - along - along[:, None]) / (2 * widths * widths[:, None])
        values, vectors = torch.linalg.eigh(curvature)
        precisions = values.abs().clamp(min=max(1.0, 1e-12 * float(values.abs().max())))
        factor = torch.linalg.cholesky(vectors / precisions @ vectors.T)
        return Mixture(point.new_zeros(1), point, factor[None])


def _bfgs(inverse: Tensor, move: Tensor, change: Tensor, is_first: bool) -> Tensor:
    """Update (B, D, D) inverse curvatures, where the slope's `change` shows a concave stretch."""
    along = (move * change).sum(1)[:, None, None]
    start = inverse * along / change.square().sum(1)[:, None, None] if is_first else inverse
    shear = torch.eye(move.shape[1], dtype=move.dtype) - move[..., None] * change[:, None] / along
    updated = shear @ start @ shear.mT + move[..., None] * move[:, None] / along
    return updated.where((along > 0) & updated.isfinite().all(2, True).all(1, True), inverse)
