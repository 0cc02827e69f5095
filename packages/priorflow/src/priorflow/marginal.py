"""The distribution of the training targets alone: the baseline that ignores the features."""

import numpy as np
import torch
from torch import Tensor, nn

from priorflow.heads.scalar import MixtureHead
from priorflow.posterior import Posterior
from priorflow.table.target import Floats, Target

_MOST_SLICES = 24


def summarise(z: Floats) -> list[list[float]]:
    """The (share, centre, sd) of Gaussians, one for each slice of the sorted `z` and one for all.

    A slice's Gaussian is wider than its values, so that neighbours overlap smoothly.
    """
    n_slices = min(_MOST_SLICES, max(1, round(len(z) ** 0.4)))
    slices = np.array_split(np.sort(z), n_slices)
    overall_share = 1 / (n_slices + 1) ** 1.5
    share = (1 - overall_share) / n_slices
    parts = [[share, float(s.mean()), 1.5 * float(s.std()) + 0.05] for s in slices]
    return [*parts, [overall_share, float(z.mean()), 1.5 * float(z.std()) + 0.05]]


def marginal_posterior(target: Target, summary: list[list[float]]) -> Posterior:
    """A posterior whose one member answers every row with the mixture in `summary`."""
    head = MixtureHead(target, len(summary))
    shares, centres, sds = torch.tensor(summary).T
    starts = head.components(torch.zeros(head.n_params)).loc
    outputs = torch.cat([torch.zeros(2), shares.log(), centres - starts, sds.log()])
    posterior = Posterior(head, torch.zeros(0), None, 0)
    posterior.networks.append(_Constant(outputs))
    posterior.weights = torch.ones(1)
    return posterior.eval()


class _Constant(nn.Module):
    def __init__(self, outputs: Tensor) -> None:
        super().__init__()
        self.outputs = nn.Parameter(outputs)

    def forward(self, numbers: Tensor, codes: Tensor) -> Tensor:
        return self.outputs.expand(1, len(numbers), -1)
