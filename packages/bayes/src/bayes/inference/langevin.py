"""Underdamped Langevin dynamics that tune their own mass and step size, for many chains at once.

With minibatches this is stochastic-gradient Hamiltonian Monte Carlo (Chen et al. 2014). The
integrator is BAOAB (Leimkuhler and Matthews 2013), which on all the rows draws a Gaussian exactly,
at any stable step size.
"""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from bayes.inference import defaults
from bayes.inference.mass import Mass
from bayes.inference.optimise import LogDensity


class Langevin:
    """The chains' state. `step` moves it by one gradient of `log_density`.

    Args:
        noise: gives standard normal numbers in a shape.
        batch_share: a batch's share of the rows, which says how noisy a gradient is.
    """

    def __init__(
        self,
        log_density: LogDensity,
        position: Tensor,
        mass: Mass,
        noise: Callable[..., Tensor],
        batch_share: float,
    ) -> None:
        self.log_density, self.mass, self.noise = log_density, mass, noise
        self.batch_share = batch_share
        self.position = position.clone()
        self.checkpoint = self.next_checkpoint = position
        # Velocities and forces are in the coordinates that the mass whitens.
        self.velocity = noise(*position.shape)
        self.step_size = position.new_full((len(position), 1), defaults.FIRST_STEP_SIZE)
        self.force = torch.zeros_like(position)
        self.n_divergences = torch.zeros_like(self.step_size)
        self.change = self.magnitude = torch.zeros_like(self.step_size)
        self.count = 0
        self.is_warming_up = True

    def step(self) -> None:
        self.count += 1
        value, gradient = self.log_density(self.position)
        force = self.mass.whiten(gradient)
        self.velocity.addcmul_(force, self.step_size)
        if self.count % self.mass.period:
            self.mass.move(self.position, self.velocity * self.step_size)
        else:
            before = self.velocity.clone()
            kept = math.exp(-self.mass.friction * self.mass.period)
            self.velocity.mul_(kept).add_(self.noise(*force.shape), alpha=math.sqrt(1 - kept**2))
            self.mass.move(self.position, before.add_(self.velocity).mul_(self.step_size / 2))
            self._tune(value, gradient, force)
        self.force = force

    def _tune(self, value: Tensor, gradient: Tensor, force: Tensor) -> None:
        """Bring each chain's step size towards the largest that keeps its temperature near 1."""
        change = (force - self.force).square_().mean(1, keepdim=True)
        magnitude = force.square().mean(1, keepdim=True)
        temperature = self.velocity.square().mean(1, keepdim=True)
        is_sound = (temperature < defaults.DIVERGENT_TEMPERATURE) & value.isfinite()[:, None]
        is_sound &= change.isfinite()
        self.change = self.change.lerp(change, 0.3).where(is_sound, self.change)
        self.magnitude = self.magnitude.lerp(magnitude, 0.3).where(is_sound, self.magnitude)
        if self.batch_share == 1:
            # On a Gaussian this ratio is step_size² times the curvature, which must stay under 4.
            excess = self.change / (self.magnitude * defaults.FORCE_CHANGE + 1e-30)
        else:
            heating = self.step_size.square() * self.change / (4 * self.mass.friction)
            excess = heating / defaults.MINIBATCH_HEATING
        gain = defaults.WARM_UP_GAIN if self.is_warming_up else defaults.SAMPLING_GAIN
        factor = (1 - excess).clamp_(min=-3).mul_(gain).exp_().where(is_sound, 0.5)
        self.step_size = (self.step_size * factor).clamp_(max=1)
        if self.is_warming_up:
            self.mass.update(gradient * math.sqrt(self.batch_share), is_sound)
        if is_sound.all():
            self.checkpoint, self.next_checkpoint = self.next_checkpoint, self.position.clone()
        else:
            self._restart(is_sound, force)

    def _restart(self, is_sound: Tensor, force: Tensor) -> None:
        """Take the chains that diverged back to where they were a period before it showed."""
        self.position = self.position.where(is_sound, self.checkpoint)
        self.next_checkpoint = self.position.clone()
        self.velocity = self.velocity.where(is_sound, self.noise(*force.shape))
        force.masked_fill_(~is_sound, 0)
        if not self.is_warming_up:
            self.n_divergences += ~is_sound
