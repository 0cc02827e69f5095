"""The arithmetic of a block of predictive mixtures, on the standardised scale z."""

import math

import torch
from torch import Tensor

from priorflow.heads.scalar import Components, MixtureHead, normal_cdf

_NOISE_RANGE = 6.0
_MOST_ROOT_STEPS = 200


class Mixture:
    """For each of B rows, the components of all D weight draws, cut off at the z values `ends`."""

    def __init__(
        self, head: MixtureHead, params: Tensor, draw_weights: Tensor, ends: tuple[float, float]
    ) -> None:
        self.head, self.ends, self.n_draws = head, ends, len(params)
        log_weight, loc, scale, shape = head.components(params)
        log_weight = log_weight + draw_weights.log().unsqueeze(1)
        # A centre pushed out of the support, far from the training rows, would leave no mass in it.
        parts = (log_weight, loc.clamp(*ends), scale, shape)
        self.parts = Components(*(part.flatten(0, 1) for part in parts))
        below, up_to = (
            self.head.mass_below(self.parts, loc.new_tensor(end))
            if math.isfinite(end)
            else torch.full_like(loc[0, 0], end > 0)
            for end in ends
        )
        self.below, self.mass = below, (up_to - below).clamp(min=1e-300)

    def log_prob(self, cells: Tensor) -> Tensor:
        return self.head.score(self.parts, cells) - self.mass.log()

    def cdf(self, z: Tensor) -> Tensor:
        share = ((self.head.mass_below(self.parts, z) - self.below) / self.mass).clamp(0, 1)
        return share.masked_fill(z >= self.ends[1], 1).masked_fill(z <= self.ends[0], 0)

    def quantile(self, level: Tensor) -> Tensor:
        """(B,) from (B,) levels inside (0, 1), by Newton's method kept inside a shrinking bracket.

        A mixture's quantile lies between those of its components, which gives the first bracket.
        """
        parts, weights = self.parts, self.parts.log_weight.exp()
        goal = (self.below + level * self.mass).clamp(1e-300, 1 - 1e-16)
        each = self.head.from_noise(parts, torch.special.ndtri(goal).expand_as(parts.loc))
        low, high, z = each.amin(0), each.amax(0), (weights * each).sum(0)
        tolerance = 1e-11 * torch.minimum(level, 1 - level) * self.mass + 4e-16 * goal
        result, pending, last_move = z.clone(), torch.arange(len(z), device=z.device), high - low
        for _ in range(_MOST_ROOT_STEPS):
            result[pending] = z
            u, log_slope = self.head.to_noise(parts, z)
            excess = (weights * normal_cdf(u)).sum(0) - goal
            low, high = torch.where(excess < 0, z, low), torch.where(excess < 0, high, z)
            log_heights = torch.addcmul(log_slope, u, u, value=-0.5).clamp_(min=-500)
            move = excess / (weights * log_heights.exp_()).sum(0) * math.sqrt(2 * math.pi)
            is_sound = (low < z - move) & (z - move < high) & (2 * move.abs() < last_move)
            move = torch.where(is_sound, move, z - (low + high) / 2)
            is_open = (excess.abs() > tolerance) & (z - move != z)
            if not is_open.any():
                break
            z, last_move = z - move, move.abs()
            if not is_open.all():
                keep = is_open.nonzero()[:, 0]
                parts, weights = Components(*(part[:, keep] for part in parts)), weights[:, keep]
                z, low, high, goal, tolerance, pending, last_move = (
                    row[keep] for row in (z, low, high, goal, tolerance, pending, last_move)
                )
        return result.clamp(*self.ends)

    def sample(self, n: int, generator: torch.Generator) -> Tensor:
        """(n, B): a component for each draw, then the inverse of its cdf inside the support."""
        parts = self.parts
        low, high = (
            normal_cdf(self.head.to_noise(parts, parts.loc.new_tensor(end))[0]) for end in self.ends
        )
        cumulative = (parts.log_weight.exp() * (high - low)).cumsum(0).T.contiguous()
        uniforms = torch.rand(2, len(cumulative), n, generator=generator, dtype=low.dtype)
        pick, position = uniforms.to(low.device)
        chosen = torch.searchsorted(cumulative, pick * cumulative[:, -1:]).T
        index = (chosen.clamp(max=len(low) - 1), torch.arange(len(cumulative), device=low.device))
        level = torch.lerp(low[index], high[index], position.T).clamp(1e-16, 1 - 1e-16)
        picked = Components(*(part[index] for part in parts))
        return self.head.from_noise(picked, torch.special.ndtri(level)).clamp(*self.ends)

    def quadrature(self, n_nodes: int) -> tuple[Tensor, Tensor]:
        """Values of z and their masses, both (nodes, D, B), for expectations under each draw.

        It is the midpoint rule in each component's noise. Every draw shifts its nodes differently,
        so that errors at jumps (bin edges, the support's ends) cancel.
        """
        loc = self.parts.loc
        shifts = (torch.arange(len(loc)).to(loc) * (math.sqrt(5) - 1) / 2 + 0.5) % 1
        steps = torch.arange(n_nodes).to(loc).unsqueeze(1) + shifts
        u = ((2 * steps / n_nodes - 1) * _NOISE_RANGE).unsqueeze(-1)
        z = self.head.from_noise(self.parts, u)
        masses = (-0.5 * u * u).softmax(0) * self.parts.log_weight.exp()
        if any(map(math.isfinite, self.ends)):
            masses = masses * ((self.ends[0] <= z) & (z <= self.ends[1])) + 1e-300
        shape = (-1, self.n_draws, loc.shape[-1])
        return z.reshape(shape), (masses / masses.sum((0, 1))).reshape(shape)
