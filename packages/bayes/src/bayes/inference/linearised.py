"""The Gaussian posterior of a network that is linearised at its mode (Immer et al. 2021)."""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.distributions import Distribution, Normal

from bayes.inference import defaults
from bayes.inference.approximations import Approximation
from bayes.inference.model import Model
from bayes.inference.network import Inputs
from bayes.inference.rows import split_inputs
from bayes.likelihoods import GaussianLikelihood
from bayes.noise import normal_noise, random_keys

_ENTRIES_IN_A_BLOCK = 2**20


@dataclass(frozen=True)
class Linearised(Approximation):
    """Weights over their prior's `sd` have the precision `I + GᵀG`, for the curvature's root `G`.

    Attributes:
        mode: the whole vector, (size,).
        positions: which of the network's tensors vary.
        entries: where their weights lie in `mode`.
        root: `G`, if it has fewer rows than columns; else it is empty.
        factor: the Cholesky factor of `I + GGᵀ` if `root` is kept, or else of `I + GᵀG`.
    """

    mode: Tensor
    positions: Tensor
    entries: Tensor
    sd: Tensor
    root: Tensor
    factor: Tensor

    def draw(self, n: int, generator: torch.Generator) -> tuple[Tensor, Tensor]:
        noise = normal_noise((n, len(self.sd)), self.factor, generator)
        if len(self.root):
            # Matheron's rule: a draw of the prior, corrected by its own noisy observations.
            observed = self.root @ noise.T + normal_noise((len(self.root), n), noise, generator)
            whitened = noise - torch.cholesky_solve(observed, self.factor).T @ self.root
        else:
            whitened = torch.linalg.solve_triangular(self.factor, noise, upper=False, left=False)
        offsets = (whitened * self.sd).to(self.mode.dtype)
        vectors = self.mode.repeat(n, 1).index_add_(1, self.entries, offsets)
        return vectors, random_keys((n,), self.mode, generator)

    def outputs(self, model: Model, vectors: Tensor, keys: Tensor, inputs: Inputs) -> Tensor:
        shared_keys = keys if model.network.open_tables else torch.zeros_like(keys)
        at_mode = super().outputs(model, self.mode.expand_as(vectors), shared_keys, inputs)
        if not len(inputs[0]):
            return at_mode
        offsets = (vectors - self.mode)[:, self.entries]
        changes = [jacobian @ offsets.T for jacobian in self._jacobians(model, inputs)]
        return at_mode + torch.cat(changes).permute(2, 0, 1)

    def predictive(self, model: Model, inputs: Inputs, generator: torch.Generator) -> Distribution:
        """With Gaussian noise on one output, it is a Gaussian itself and needs no draws."""
        is_gaussian = type(model.likelihood) is GaussianLikelihood and model.n_outputs == 1
        if not is_gaussian or model.network.open_tables or not len(inputs[0]):
            return super().predictive(model, inputs, generator)
        key = self.entries.new_zeros(1)
        outputs = super().outputs(model, self.mode[None], key, inputs)[0]
        noise = model.distribution(outputs, self.mode[model.sizes[0] :])
        variance = torch.cat([self._variance(j[:, 0]) for j in self._jacobians(model, inputs)])
        return Normal(noise.mean, noise.stddev.hypot(variance.sqrt().to(outputs.dtype)))

    def _variance(self, jacobian: Tensor) -> Tensor:
        whitened = (jacobian * self.sd).T
        projected = self.root @ whitened if len(self.root) else whitened
        solved = torch.linalg.solve_triangular(self.factor, projected, upper=False).square().sum(0)
        return (whitened.square().sum(0) - solved).clamp(min=0) if len(self.root) else solved

    def _jacobians(self, model: Model, inputs: Inputs) -> Iterator[Tensor]:
        weights, positions = self.mode[: model.sizes[0]], self.positions.tolist()
        for block in split_inputs(inputs, rows_in_a_jacobian(model, len(self.entries))):
            yield model.network.jacobian(weights, positions, block)


def rows_in_a_jacobian(model: Model, n_weights: int) -> int:
    n_rows = _ENTRIES_IN_A_BLOCK // (model.n_outputs * n_weights)
    return min(max(n_rows, 1), defaults.ROWS_IN_A_BLOCK)
