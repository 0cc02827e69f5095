"""The coordinates in which chains move. In them, every prior is a standard normal."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional

from bayes.inference import defaults
from bayes.inference.microcanonical import FEWEST_DIMENSIONS
from bayes.inference.problem import Problem
from bayes.inference.warp import Warp


class Coordinates:
    """One for each entry of the vector, then one for each learned scale, then any spare ones.

    Under the default prior, each weight tensor's sd has a log-normal factor of its own. No fixed
    sd suits both a gentle trend and a fine wave, and this lets the rows choose. Each column that
    the first hidden layer reads has a further factor, which learns its relevance (Neal 1996).
    """

    def __init__(self, problem: Problem) -> None:
        self.warp, self.n_entries = Warp(problem.prior), problem.size
        self.scales = _Scales(problem) if problem.prior_is_default else None
        self.n_scales = len(self.scales.loadings) if self.scales else 0
        self.size = max(self.n_entries + self.n_scales, FEWEST_DIMENSIONS)

    def padded(self, entries: Tensor, value: float = 0) -> Tensor:
        n_missing = self.size - entries.shape[-1]
        return functional.pad(entries, (0, n_missing), value=value) if n_missing else entries

    def from_whitened(self, whitened: Tensor) -> Tensor:
        return self.padded(self.warp.inverse(whitened))

    def whitened(self, z: Tensor) -> tuple[Tensor, Callable[[Tensor], Tensor]]:
        """The whitened vectors at `z`, and the map from a gradient in them to one in `z`."""
        entries = z[:, : self.n_entries]
        if self.scales is None:
            whitened, derivative = self.warp(entries)
            return whitened, lambda gradient: self.padded(gradient.mul_(derivative))
        scales = self.scales
        factors = scales.factors(z.narrow(1, self.n_entries, self.n_scales))
        whitened = entries * factors

        def pull_back(gradient: Tensor) -> Tensor:
            of_scales = scales.pull_back(gradient * whitened)
            return self.padded(torch.cat([gradient.mul_(factors), of_scales], 1))

        return whitened, pull_back


class _Scales:
    """Entries share a factor in groups: each tensor, the likelihood's parameters, each column.

    Attributes:
        groups: each entry's group, (size,).
        loadings: from the scales to the groups' log-factors. The likelihood's is always 0.
    """

    def __init__(self, problem: Problem) -> None:
        flat, like = problem.model.network.flat, problem.prior.sd
        n_tensors, self.sizes = len(flat.sizes), [*flat.sizes, problem.model.sizes[1]]
        groups = torch.arange(n_tensors + 1).repeat_interleave(torch.tensor(self.sizes))
        loadings = defaults.LOG_SCALE_SD * torch.eye(n_tensors, n_tensors + 1)
        sds = [defaults.LOG_SCALE_SD] * n_tensors
        self.first = _first_hidden_weight(problem)
        if self.first is not None:
            self.n_columns = n = flat.tensors[self.first].shape[1]
            flat.split(groups[: flat.size])[self.first][:] = n_tensors + 1 + torch.arange(n)
            loadings = torch.block_diag(loadings, defaults.LOG_RELEVANCE_SD * torch.eye(n))
            loadings[self.first, n_tensors + 1 :] = defaults.LOG_SCALE_SD
            sds += [defaults.LOG_RELEVANCE_SD] * n
        self.groups, self.loadings = groups.to(like.device), loadings.to(like)
        self.sds = like.new_tensor(sds)

    def factors(self, scales: Tensor) -> Tensor:
        return (scales @ self.loadings).exp_().index_select(1, self.groups)

    def pull_back(self, of_log_factors: Tensor) -> Tensor:
        """From a gradient in each entry's log-factor, (chains, size), to one in the scales."""
        tensors = of_log_factors.split_with_sizes(self.sizes, 1)[:-1]
        sums = [tensor.sum(1, keepdim=True) for tensor in tensors]
        if self.first is not None:
            sums.append(tensors[self.first].unflatten(1, (-1, self.n_columns)).sum(1))
        return torch.cat(sums, 1).mul_(self.sds)


def _first_hidden_weight(problem: Problem) -> int | None:
    """The position of the weight of a `Linear` that runs first, if other layers follow it."""
    used = problem.layers_in_order_of_use()
    if len(used) < 2 or not isinstance(used[0], nn.Linear):
        return None
    if not 1 < used[0].in_features <= defaults.MOST_RELEVANCES:
        return None
    positions = {(layer, name): at for layer, name, at in problem.model.network.flat.slots}
    return positions.get((used[0], "weight"))
