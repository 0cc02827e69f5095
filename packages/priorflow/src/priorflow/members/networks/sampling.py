"""Handing a plain MLP to the sampler of `bayes.fit`, and freezing the draws that come back."""

import warnings
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from threadpoolctl import threadpool_limits
from torch import Tensor, nn

import bayes
from bayes.seeding import SeededBuilding
from priorflow.likelihoods.examples import Examples
from priorflow.members.networks.freezing import arrays_of, checked_device
from priorflow.members.networks.frozen import DrawnMlps
from priorflow.members.networks.heads import Head, build_head, head_targets
from priorflow.members.networks.outputs import Outputs
from priorflow.plain import Floats


def sample_networks(
    inputs: Floats,
    examples: Examples,
    outputs: Outputs,
    *,
    hidden_dims: Sequence[int],
    steps: int | None,
    n_chains: int,
    batch_size: int,
    n_draws: int,
    device: str,
    seed: int,
) -> DrawnMlps:
    """Draws of a network from the `inputs`, (N, P), of the `examples` to their `outputs`."""
    likelihood = _Prepared(build_head(outputs, examples.likelihood.scale))
    with SeededBuilding(seed):
        widths = pairwise([inputs.shape[1], *hidden_dims, likelihood.head.n_params])
        layers = [layer for sizes in widths for layer in (nn.Linear(*sizes), nn.SiLU())]
    network = nn.Sequential(*layers[:-1]).to(checked_device(device), torch.float32)
    X, y = (
        torch.as_tensor(values, dtype=torch.float32)
        for values in (inputs, head_targets(examples.observed))
    )
    # Chains that disagree are what is wanted here. Threads would only change the rounding.
    with warnings.catch_warnings(action="ignore"), threadpool_limits(1, "openmp"):
        posterior = bayes.fit(
            network,
            X,
            y,
            likelihood,
            seed=seed,
            sample_weight=examples.weights,
            steps=steps,
            chains=n_chains,
            batch_size=batch_size,
            progress=False,
        )
    draws = list(arrays_of(posterior.sample_weights(n_draws)).values())
    frozen = [
        np.concatenate([weight.swapaxes(1, 2), bias[:, None]], 1)[:, None]
        for weight, bias in zip(draws[::2], draws[1::2], strict=True)
    ]
    gains, starts = arrays_of([likelihood.gains, likelihood.starts])
    frozen[-1] *= gains
    frozen[-1][:, :, -1] += starts
    return DrawnMlps(frozen, None, None, None)


class _Prepared(bayes.Likelihood):
    """A `head`, for outputs that the prior makes about standard normal."""

    takes_chains = True
    gains: Tensor
    starts: Tensor

    def __init__(self, head: Head) -> None:
        super().__init__()
        self.head = head
        for name, values in zip(("starts", "gains"), head.prior_outputs(), strict=True):
            self.register_buffer(name, torch.tensor(values, dtype=torch.float32))

    def log_prob(self, outputs: Tensor, y: Tensor) -> Tensor:
        params = torch.addcmul(self.starts, outputs, self.gains)
        by_hand = getattr(self.head, "log_prob_and_gradient", None)
        if by_hand is None or params.dim() != 3:
            return self.head.log_prob(params, y)
        return _ByHand.apply(params, y.expand(len(params), -1, -1), by_hand)


class _ByHand(torch.autograd.Function):
    """A head's own gradient, which is several times as quick as autograd's."""

    @staticmethod
    def forward(context: Any, params: Tensor, y: Tensor, by_hand: Any) -> Tensor:
        log_probs, context.gradient = by_hand(params.mT, y)
        return log_probs

    @staticmethod
    def backward(context: Any, *of_log_probs: Tensor) -> tuple[Tensor, None, None]:
        return (context.gradient * of_log_probs[0][:, None]).mT, None, None
