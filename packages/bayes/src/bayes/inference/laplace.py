"""`method="laplace"`: a Gaussian at the mode, with the prior and noise that the evidence picks."""

import math

import torch
from torch import Tensor

from bayes.inference import defaults
from bayes.inference.anchor import anchor
from bayes.inference.approximations import Approximation
from bayes.inference.curvature import Curvature, varying_positions
from bayes.inference.linearised import Linearised
from bayes.inference.optimise import ascend, polish
from bayes.inference.problem import Problem
from bayes.likelihoods import SMALLEST_NOISE, GaussianLikelihood

_N_FIXED_POINT_STEPS = 10


def laplace(problem: Problem, n_steps: int, n_chains: int) -> tuple[Approximation, list[str]]:
    """Take turns between the mode and the evidence. With no steps, the weights stay as they are."""
    positions = varying_positions(problem)
    state = _State(problem, positions)
    if n_steps:
        state.centre = anchor(problem)
    is_tuned = problem.prior_is_default or state.learns_noise
    n_rounds = 1
    if is_tuned and n_steps:
        rank = min(len(state.entries), len(problem.rows) * problem.model.n_outputs)
        n_rounds = defaults.EVIDENCE_ROUNDS if rank <= defaults.CHEAP_RANK else defaults.FEW_ROUNDS
    for _ in range(n_rounds):
        state.find_mode(-(-n_steps // n_rounds))
        curvature = Curvature(problem, state.vector(), positions, state.entries)
        if is_tuned:
            curvature.gain = state.maximise_evidence(curvature.eigenvalues())
    root, factor = curvature.factorised(state.precision)
    sd = problem.prior.sd[state.entries].double() / state.precision**0.5
    held = torch.tensor(positions, device=sd.device)

    warnings = []
    if len(state.entries) < problem.model.sizes[0]:
        warnings.append(
            f"the module is too large for a full Laplace approximation on these rows, so only the "
            f"last {len(state.entries):,} of its {problem.model.sizes[0]:,} weights vary. That "
            "understates the uncertainty far from the data; method='sampling' does not"
        )
    return Linearised(state.vector(), held, state.entries, sd, root, factor), warnings


class _State:
    """The whitened mode, (1, size), and the prior's centre and its precision at `entries`."""

    def __init__(self, problem: Problem, positions: list[int]) -> None:
        self.problem, self.precision = problem, 1.0
        model, self.mode = problem.model, problem.starts(1)
        self.centre = torch.zeros_like(problem.prior.stride)
        spans = torch.arange(model.sizes[0], device=self.mode.device).split(
            model.network.flat.sizes
        )
        self.entries = torch.cat([spans[position] for position in positions])
        self.learns_noise = type(model.likelihood) is GaussianLikelihood and model.sizes[1] > 0
        if self.learns_noise:
            self.first_noise = self._noise()

    def vector(self) -> Tensor:
        return self.problem.prior.vector(self.mode[0])

    def find_mode(self, n_steps: int) -> None:
        if not n_steps:
            return
        problem, stride = self.problem, self.problem.prior.stride
        precisions = torch.ones_like(stride).index_fill_(0, self.entries, self.precision)

        def log_density(whitened: Tensor, is_exact: bool = False) -> tuple[Tensor, Tensor]:
            value, gradient = (problem.exact_gradient if is_exact else problem.gradient)(whitened)
            offset = whitened - self.centre
            gradient.addcmul_(precisions, offset, value=-1)
            if self.learns_noise:  # At a joint mode the noise would shrink as the network overfits.
                gradient[:, problem.likelihood_entries] = 0
            return value - offset.square() @ precisions / 2, gradient

        self.mode = ascend(log_density, self.mode, stride, n_steps, problem.progress)
        if problem.can_polish(1):
            self.mode = polish(lambda z: log_density(z, True), self.mode, stride, n_steps // 4)

    def maximise_evidence(self, eigenvalues: Tensor) -> float:
        """MacKay's (1992) fixed point. It returns the factor by which the curvature has grown."""
        weight_squares = float((self.mode[0] - self.centre)[self.entries].square().sum())
        gain = 1.0
        if self.learns_noise:
            old_noise, residual_squares = self._noise(), self._residual_squares()
            n_rows = float(self.problem.rows.weight.sum())
        for _ in range(_N_FIXED_POINT_STEPS):
            n_determined = float((eigenvalues / (eigenvalues + self.precision / gain)).sum())
            if self.problem.prior_is_default:
                # One imagined weight of the default size keeps a few rows from ruling the prior.
                self.precision = (n_determined + 1) / (weight_squares + 1)
            if self.learns_noise:
                n_free = max(n_rows - n_determined / len(old_noise), 1e-3)
                # With no residuals at all, the noise's own prior stops it at about this floor.
                floor = max(SMALLEST_NOISE, math.exp(-n_free * defaults.LIKELIHOOD_PARAMETER_SD**2))
                noise = (residual_squares / n_free).sqrt().maximum(floor * self.first_noise)
                gain = float((old_noise / noise).log().mean().mul(2).exp())
                self._set_noise(noise)
        return gain

    def _residual_squares(self) -> Tensor:
        network, total = self.problem.model.network, torch.zeros_like(self.first_noise)
        weights = self.vector()[None, : network.flat.size]
        for block in self.problem.rows.split(defaults.ROWS_IN_A_BLOCK):
            residuals = block.y - network.outputs(weights, block.inputs)[0].detach()
            total += block.weight.double() @ residuals.double().square()
        return total

    def _noise(self) -> Tensor:
        return self.vector()[self.problem.model.sizes[0] :].double().exp()

    def _set_noise(self, noise: Tensor) -> None:
        prior, n_weights = self.problem.prior, self.problem.model.sizes[0]
        self.mode[0, n_weights:] = (noise.log() - prior.mean[n_weights:]) / prior.sd[n_weights:]
