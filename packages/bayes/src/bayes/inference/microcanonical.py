"""Microcanonical Langevin dynamics (Robnik and Seljak 2023) that tune themselves, for many chains.

A chain moves at a constant speed, and the gradient only turns it. So a cliff in the posterior, or
a noisy minibatch, cannot fling it away, and it takes longer steps than Hamiltonian dynamics can.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from bayes.inference import defaults
from bayes.inference.mass import Mass
from bayes.inference.optimise import LogDensity

#: In one dimension a chain could not turn.
FEWEST_DIMENSIONS = 4
_FIRST_STEP_SIZE = 0.03
_SMOOTHING = 0.2
_LARGEST_TURN = 8.0


class _Point(NamedTuple):
    """What a step saw, each as (chains, 1). The force is the whitened gradient."""

    log_density: Tensor
    turn: Tensor  # how far the force turns the chain, as a rapidity
    cosine: Tensor  # between the force and the direction before that turn


class Microcanonical:
    """The chains' state. `step` moves it by one gradient of `log_density`.

    Args:
        noise: gives standard normal numbers in a shape.
        batch_share: a batch's share of the rows, which says how noisy a gradient is.
        n_rows: errors gather in the directions that the rows determine, which are at most so many.

    Attributes:
        step_size: the root mean square move of a whitened coordinate, (chains, 1).
        checkpoint: each chain's last position that was checked and had not diverged.
    """

    def __init__(
        self,
        log_density: LogDensity,
        position: Tensor,
        mass: Mass,
        noise: Callable[..., Tensor],
        batch_share: float,
        n_rows: int,
    ) -> None:
        self.log_density, self.mass, self.noise = log_density, mass, noise
        self.batch_share, self.size = batch_share, position.shape[1]
        self.n_stiff = min(self.size, n_rows)
        self.position, self.checkpoint = position.clone(), position
        self.direction = _normalised(noise(*position.shape))
        self.step_size = position.new_full((len(position), 1), _FIRST_STEP_SIZE)
        self.excess = torch.zeros_like(self.step_size)
        self.n_divergences = torch.zeros_like(self.step_size)
        self.count, self.is_warming_up = 0, True
        self.force = torch.zeros_like(position)
        self.points: list[_Point] = []  # since the last check, and with it
        self.was_sound = torch.zeros_like(self.step_size, dtype=torch.bool)

    def step(self) -> None:
        self.count += 1
        log_density, gradient = self.log_density(self.position)
        force = self.mass.whiten(gradient)
        self.points.append(self._turn(log_density, force))
        if self.count % self.mass.period:
            self._move()
        else:
            is_sound = self._tune(force)
            self.points, self.was_sound = self.points[-1:], is_sound
            self.checkpoint = self.position.where(is_sound, self.checkpoint)
            self._move()
            self._refresh(is_sound)
            if self.is_warming_up:
                self.mass.update(gradient * math.sqrt(self.batch_share), is_sound, self.direction)
        self.force = force

    def replace_stragglers(self, log_density: Tensor) -> None:
        """Make each chain that is stuck far below the others a copy of one of the best quarter.

        `log_density` is each chain's, (chains,). In one mode, two differ by about the root of the
        size. A straggler's mode has no mass to speak of, yet it would get its share of the draws.
        """
        values, order = log_density.nan_to_num(-math.inf).sort(descending=True)
        best = order[: math.ceil(len(order) / 4)]
        threshold = values[len(best) - 1] - defaults.STRAGGLER_GAP * math.sqrt(self.size + 4)
        own = torch.arange(len(order), device=order.device)
        sources = own.where(log_density >= threshold, best[own % len(best)])
        self.position, self.checkpoint = self.position[sources], self.checkpoint[sources]
        self.direction, self.step_size = self.direction[sources], self.step_size[sources]
        self.force, self.was_sound = self.force[sources], self.was_sound[sources]
        self.points = [_Point(*(part[sources] for part in point)) for point in self.points]
        self.mass.copy_chains(sources)

    def _turn(self, log_density: Tensor, force: Tensor) -> _Point:
        """Solve exactly for the direction under a constant force."""
        strength = torch.linalg.vector_norm(force, dim=1, keepdim=True).add_(1e-20)
        turn = (strength * self.step_size).mul_(math.sqrt(self.size) / (self.size - 1))
        cosine = torch.linalg.vecdot(force, self.direction).unsqueeze(1).div_(strength)
        bounded = turn.clamp(max=_LARGEST_TURN)
        pull = torch.addcmul(bounded.sinh(), cosine, bounded.cosh_().sub_(1)).div_(strength)
        self.direction = _normalised(self.direction.addcmul_(force, pull))
        return _Point(log_density.unsqueeze(1), turn, cosine)

    def _move(self) -> None:
        self.mass.move(self.position, self.direction * (self.step_size * math.sqrt(self.size)))

    def _refresh(self, is_sound: Tensor) -> None:
        """Mix noise into the directions, and take chains that diverged back to a checkpoint."""
        noise_variance = math.expm1(2 * self.mass.friction * self.mass.period) / self.size
        noise = self.noise(*self.direction.shape)
        self.direction.add_(noise, alpha=math.sqrt(noise_variance))
        if not is_sound.all():
            self.direction = self.direction.where(is_sound, noise)
            self.position = self.position.where(is_sound, self.checkpoint)
            self.n_divergences += ~is_sound & (not self.is_warming_up)
        self.direction = _normalised(self.direction)

    def _tune(self, force: Tensor) -> Tensor:
        """Move each step size towards its target error. It returns which chains are sound."""
        change = (force - self.force).square_().mean(1, keepdim=True)
        if self.batch_share < 1:
            # A batch says nothing of the energy. Its noise heats the chain by about this much.
            heating = self.step_size.square() * change / (4 * self.mass.friction)
            excess = heating * (self.size / self.n_stiff / self.mass.heating)
            is_sound = (heating + self.points[-1].log_density).isfinite()
        else:
            errors = self._energy_errors().square().to(change.dtype) / self.n_stiff
            # The first step followed a check, which may have changed it or moved the chain.
            is_small, energy_error = errors < defaults.DIVERGENT_ENERGY_ERROR, errors[1:].mean(0)
            is_sound = is_small[1:].all(0) & (is_small[0] | ~self.was_sound)
            # If the force hardly changes, the error is rounding, which no smaller step would mend.
            relative_change = change / force.square().mean(1, keepdim=True).add_(1e-30)
            excess = (energy_error / self.mass.energy_error).minimum(relative_change * 1000)
        self.excess = self.excess.lerp(excess.clamp_(max=20), _SMOOTHING).where(is_sound, 1)
        gain = defaults.WARM_UP_GAIN if self.is_warming_up else defaults.SAMPLING_GAIN
        factor = self.excess.clamp(min=1e-3).pow_(-gain).where(is_sound, 0.8)
        self.step_size = (self.step_size * factor).clamp_(max=1)
        return is_sound

    def _energy_errors(self) -> Tensor:
        """Of each step between the points: the second half of a turn, a move, and half the next."""
        log_density, turn, cosine = (
            torch.stack(own).double() for own in zip(*self.points, strict=True)
        )
        turns = torch.stack([turn, turn / 2])
        gains = turns + ((1 + cosine + (1 - cosine) * (-2 * turns).exp()) / 2).log()
        whole, first_half = (self.size - 1) * gains
        return (whole - first_half)[:-1] + first_half[1:] - log_density.diff(dim=0)


def _normalised(vectors: Tensor) -> Tensor:
    return vectors.div_(torch.linalg.vector_norm(vectors, dim=1, keepdim=True))
