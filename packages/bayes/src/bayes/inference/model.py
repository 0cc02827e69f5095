"""A network and a likelihood, as functions of one vector: the weights, then its parameters."""

import copy
from collections.abc import Callable
from dataclasses import replace
from threading import Lock

import torch
from torch import Tensor
from torch.distributions import Distribution

from bayes.inference import defaults
from bayes.inference.flat import Batched, FlatParameters
from bayes.inference.network import Network
from bayes.inference.rows import Rows
from bayes.likelihoods import (
    CategoricalLikelihood,
    FunctionLikelihood,
    GaussianLikelihood,
    HeteroscedasticLikelihood,
    Likelihood,
)

LikelihoodChoice = str | Likelihood | Callable[[Tensor], Distribution]
_NAMED: dict[str, Callable[[int], Likelihood]] = {
    "gaussian": GaussianLikelihood,
    "heteroscedastic": lambda n_outputs: HeteroscedasticLikelihood(),
    "categorical": lambda n_outputs: CategoricalLikelihood(),
}


class Model:
    def __init__(self, network: Network, likelihood: LikelihoodChoice, n_outputs: int) -> None:
        self.network, self.n_outputs = network, n_outputs
        self.likelihood_name = likelihood if isinstance(likelihood, str) else None
        self.likelihood = _built(likelihood, n_outputs).to(network.device, network.dtype).eval()
        self.likelihood_flat = FlatParameters(self.likelihood)
        self.sizes = [network.flat.size, self.likelihood_flat.size]
        self._over_chains, self._lock = Batched(), Lock()

    def start(self) -> Tensor:
        """The vector that the module and the likelihood came with."""
        tensors = self.network.flat.tensors + self.likelihood_flat.tensors
        return torch.cat([tensor.detach().flatten() for tensor in tensors])

    @torch.no_grad()
    def adapt_to(self, rows: Rows, standardise: bool) -> Rows:
        """Check the targets, and put a named likelihood's noise and the outputs in their units."""
        y = self.likelihood.checked_targets(rows.y, self.n_outputs)
        if self.likelihood_name not in ("gaussian", "heteroscedastic"):
            return replace(rows, y=y)
        columns, shares = y.reshape(len(y), -1).double(), rows.weight.double() / rows.weight.sum()
        mean = shares @ columns / shares.sum()
        sd = (shares @ (columns - mean).square()).sqrt()
        is_constant = (columns == columns[0]).all(0)
        sd = torch.where(is_constant, mean.abs().clamp(min=1), sd)
        if isinstance(self.likelihood, GaussianLikelihood):
            self.likelihood.log_sd.copy_((defaults.FIRST_NOISE * sd).log())
        elif isinstance(self.likelihood, HeteroscedasticLikelihood):
            self.likelihood.unit.copy_(sd[0])
        if standardise:
            network = self.network
            network.shift = network.shift.repeat(self.n_outputs)
            network.scale = network.scale.repeat(self.n_outputs)
            network.shift[: len(sd)], network.scale[: len(sd)] = mean, sd
        return replace(rows, y=y.to(self.network.dtype))

    def log_probs(self, outputs: Tensor, parameters: Tensor, y: Tensor) -> Tensor:
        """Each row's log-likelihood, (chains, rows), under each chain's outputs and parameters."""

        def log_prob(outputs: Tensor, *tensors: Tensor) -> Tensor:
            with self.likelihood_flat.holding(tensors):
                return self.likelihood.log_prob(outputs, y)

        tensors = self.likelihood_flat.split(parameters)
        if self.likelihood.takes_chains:
            return log_prob(outputs, *tensors)
        return self._over_chains(log_prob, outputs, *tensors)

    def distribution(self, outputs: Tensor, parameters: Tensor) -> Distribution:
        """The targets' distribution under one draw of the outputs and of the parameters."""
        tensors = self.likelihood_flat.split(parameters)
        with self._lock, self.likelihood_flat.holding(tensors):
            return self.likelihood.distribution(outputs)

    def curvature(self, outputs: Tensor, parameters: Tensor, y: Tensor) -> Tensor:
        tensors = self.likelihood_flat.split(parameters)
        with self.likelihood_flat.holding(tensors):
            return self.likelihood.curvature(outputs, y)


def _built(likelihood: LikelihoodChoice, n_outputs: int) -> Likelihood:
    if isinstance(likelihood, str) and likelihood in _NAMED:
        return _NAMED[likelihood](n_outputs)
    if isinstance(likelihood, Likelihood):
        return copy.deepcopy(likelihood)
    if isinstance(likelihood, torch.nn.Module):
        return FunctionLikelihood(copy.deepcopy(likelihood))
    if callable(likelihood):
        return FunctionLikelihood(likelihood)
    raise ValueError(
        f"likelihood must be one of {', '.join(map(repr, _NAMED))}, a bayes.Likelihood, or a "
        f"function from outputs to a torch Distribution; got {likelihood!r}"
    )
