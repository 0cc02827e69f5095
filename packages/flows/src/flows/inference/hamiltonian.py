"""Hamiltonian Monte Carlo on the noise side of a flow, with all chains in one batch."""

import math
from typing import NamedTuple

import torch
from torch import Generator, Tensor

from flows.inference.convergence import convergence
from flows.inference.importance import Draws
from flows.inference.proposal import Proposal
from flows.inference.randomness import normal, resample, uniform
from flows.inference.student import Mixture, standard
from flows.inference.target import Target
from flows.inference.transport import Linear, Transport, Transported, fit_transport

_WINDOWS = (10, 10, 14, 20, 20, 30, 30, 40, 40, 60)
_FEWEST_WINDOWS, _MIXING_R_HAT = 3, 1.15
_BLOCK, _MOST_BLOCKS = 50, 10
_ACCEPTANCE, _MOST_LEAPS = 0.85, 64
_DIVERGENT_ENERGY, _MOST_DIVERGENT = 1000.0, 0.005
_WORST_R_HAT, _FEWEST_EFFECTIVE = 1.05, 400


class _State(NamedTuple):
    noise: Tensor
    log_density: Tensor
    """Of the noise."""
    force: Tensor
    points: Tensor
    heights: Tensor
    gradients: Tensor

    def where(self, keep: Tensor, other: "_State") -> "_State":
        pairs = zip(self, other, strict=True)
        return _State(*(a.where(keep if a.dim() == 1 else keep[:, None], b) for a, b in pairs))


class _Stretch(NamedTuple):
    points: Tensor
    """(chains, steps, D)"""
    gradients: Tensor
    heights: Tensor
    acceptance: Tensor
    """(chains,)"""
    divergent_share: float


class Chains:
    def __init__(self, target: Target, start: Mixture, count: int, generator: Generator) -> None:
        self.target, self.generator = target, generator
        heaviest = start.log_shares.argmax()
        self.transport = Transport(Linear(start.means[heaviest], start.factors[heaviest]))
        self.step, self.duration = 0.5 * target.prior.size**-0.25, math.pi / 2
        # Every mode gets chains, however light it seems, so that R-hat can tell of them.
        points = start._replace(log_shares=start.log_shares / 4).sample(4 * count, generator)
        heights = target.log_density(points)
        usable = heights.isfinite() & (heights >= heights.median())
        self._restart(points[resample(usable.double(), count, generator)])

    def warm_up(self) -> None:
        """Refit the flow to each window's draws, until the chains mix within a window."""
        count, size = self._state.points.shape
        for window, steps in enumerate(_WINDOWS, 1):
            self.target.stage = f"fitting the flow, round {window}"
            # Under a poor flow, long trajectories gain less than an early refit.
            self._most_leaps = min(8 * window, _MOST_LEAPS)
            # The first steps of a window adapt the step size, and are left out.
            self._run(4, gain=4.0)
            stretch = self._run(max(steps, math.ceil(6 * size / count)), gain=1.5)
            moving = stretch.acceptance >= 0.2 * stretch.acceptance.median()
            thinning = max(1, stretch.points[..., 0].numel() // max(1200, 6 * size))
            points, gradients = (values[moving, ::thinning].flatten(0, 1) for values in stretch[:2])
            coupling = self.transport.coupling
            self.transport = fit_transport(
                points, gradients, coupling.conditions if coupling else ()
            )
            spread = self.transport.to_noise(points).std(0).max()
            self.duration = math.pi / 2 * float(spread.clamp(1, 10))
            self._restart(self._state.points[resample(moving.double(), count, self.generator)])
            if (
                window >= _FEWEST_WINDOWS
                and convergence(stretch.points).r_hat.max() < _MIXING_R_HAT
            ):
                break
        self._most_leaps = _MOST_LEAPS
        self._run(8, gain=1.0)

    def sample(self, wanted: float) -> tuple[Draws, float, list[str]]:
        """Each chain's draws in turn, their worth in independent ones, and what is wrong."""
        self.target.stage = "running the chains"
        blocks: list[_Stretch] = []
        retries = 2
        while True:
            before = self.target.calls
            blocks.append(self._run(_BLOCK))
            can_go_on = self.target.calls_left > 1.5 * (self.target.calls - before)
            divergent = sum(block.divergent_share for block in blocks) / len(blocks)
            if divergent > _MOST_DIVERGENT and retries and can_go_on:
                blocks, retries, self.step = [], retries - 1, 0.6 * self.step
                continue
            points = torch.cat([block.points for block in blocks], 1)
            theta = self.target.prior.to_theta(points.flatten(0, 1))
            r_hats, sizes = convergence(theta.unflatten(0, points.shape[:2]))
            r_hat, worth = float(r_hats.max()), float(sizes.min())
            # Many short chains keep R-hat above 1.01 long after their draws are enough.
            is_enough = (r_hat < 1.01 and worth > wanted) or (r_hat < 1.02 and worth > 1.5 * wanted)
            if is_enough or len(blocks) == _MOST_BLOCKS or not can_go_on:
                break
        problems = []
        if not (r_hat < _WORST_R_HAT and worth > _FEWEST_EFFECTIVE):
            name = self.target.prior.names[int(r_hats.argmax())]
            problems.append(
                f"the chains have not mixed (R-hat {r_hat:.2f} for {name}, {worth:,.0f} effective "
                "draws), so the posterior may be wrong"
            )
        if divergent > _MOST_DIVERGENT:
            problems.append(
                f"{divergent:.1%} of the chains' moves diverged, so they may miss a narrow part of "
                "the posterior"
            )
        points, heights = points.flatten(0, 1), torch.cat([b.heights for b in blocks], 1).flatten()
        worth = min(worth, float(convergence(heights.view(len(blocks[0].points), -1, 1))[1]))
        return Draws(points, heights, self.proposal.log_prob(points)), worth, problems

    @property
    def proposal(self) -> Proposal:
        """The flow as a distribution, with Student's noise."""
        return Transported(self.transport, standard(self.target.prior.size))

    def _restart(self, points: Tensor) -> None:
        self._state = self._at(self.transport.to_noise(points))

    def _at(self, noise: Tensor) -> _State:
        with torch.enable_grad():
            noise = noise.detach().requires_grad_()
            points, log_det = self.transport.to_points(noise)
            heights, gradients = self.target.with_gradient(points.detach())
            (force,) = torch.autograd.grad((points * gradients).sum() + log_det.sum(), noise)
        log_density = heights + log_det.detach()
        return _State(noise.detach(), log_density, force, points.detach(), heights, gradients)

    def _run(self, steps: int, gain: float = 0.0) -> _Stretch:
        """`gain` is how fast the step size adapts."""
        moves = []
        for _ in range(steps):
            acceptance, diverged, left_support = self._move()
            state = self._state
            moves.append((state.points, state.gradients, state.heights, acceptance, diverged))
            if gain:
                # No step is short enough for a hard edge, so those moves count for little.
                rate = float(acceptance.where(~left_support, _ACCEPTANCE - 0.1).mean())
                rate -= min(10 * float(diverged.double().mean()), 0.2)
                self.step = min(self.step * math.exp(gain * (rate - _ACCEPTANCE)), 1.5)
        points, gradients, heights, acceptance, diverged = (
            torch.stack(values, 1) for values in zip(*moves, strict=True)
        )
        return _Stretch(
            points, gradients, heights, acceptance.mean(1), float(diverged.double().mean())
        )

    def _move(self) -> tuple[Tensor, Tensor, Tensor]:
        """One trajectory a chain: its acceptance, whether it diverged or left the support."""
        start = state = self._state
        count, size = start.noise.shape
        # A quarter turn renews a normal variable, and the widest direction needs `duration`.
        duration = math.pi / 2 + (self.duration - math.pi / 2) * float(uniform(self.generator, 1))
        leaps = min(math.ceil(duration / self.step), self._most_leaps)
        # Varied steps break cycles, and the short ones free a chain from a narrow place.
        step = min(self.step, duration / leaps) * (0.6 + 0.7 * uniform(self.generator, count, 1))
        step = step.where(uniform(self.generator, count, 1) > 0.05, step / 5)
        momentum = normal(self.generator, count, size)
        energy = momentum.square().sum(1) / 2 - start.log_density
        alive, left_support = torch.ones(count, dtype=torch.bool), torch.zeros(count).bool()
        for _ in range(leaps):
            momentum = momentum + step / 2 * state.force
            state = self._at((state.noise + step * momentum).where(alive[:, None], start.noise))
            momentum = momentum + step / 2 * state.force
            error = momentum.square().sum(1) / 2 - state.log_density - energy
            left_support |= alive & state.log_density.isneginf()
            alive &= error < _DIVERGENT_ENERGY
        acceptance = (-error).clamp(max=0).exp().where(alive, 0.0)
        self._state = state.where(uniform(self.generator, count) < acceptance, start)
        return acceptance, ~alive & ~left_support, left_support
