"""Draws of one network's weights by `bayes.fit`: sampling, Laplace or a deep ensemble."""

from dataclasses import replace

import torch
from torch import Tensor, nn

import bayes
from priorflow.members.networks.frozen import TorchNetwork
from priorflow.members.networks.heads import Head
from priorflow.members.networks.plan import Plan


class _HeadLikelihood(bayes.Likelihood):
    """Its targets, (rows, 3), are each outcome's low end, high end and exposure."""

    takes_chains = True

    def __init__(self, head: Head) -> None:
        super().__init__()
        self.head = head

    def log_prob(self, outputs: Tensor, y: Tensor) -> Tensor:
        return self.head.log_prob(outputs, *y.unbind(-1))


def draw_weights(
    start: TorchNetwork,
    network: nn.Module,
    head: Head,
    inputs: tuple[Tensor, Tensor],
    outcomes: Tensor,
    weights: Tensor,
    plan: Plan,
) -> TorchNetwork:
    """`start`, which describes the untrained `network`, with draws from its posterior."""
    assert plan.n_draws is not None
    prior = bayes.ScaleMixturePrior(*plan.prior)
    for parameter in network.parameters():  # start where a narrow prior has its mass
        parameter.detach().mul_(min(1.0, prior.sd))
    posterior = bayes.fit(
        network,
        inputs,
        outcomes,
        _HeadLikelihood(head),
        plan.inference,
        prior,
        start.seed,
        sample_weight=weights,
        steps=plan.steps,
        chains=plan.n_draws if plan.inference == "ensemble" else None,
        batch_size=plan.batch_size,
        progress=False,
    )
    draws, mode = (
        {name: tensor.to("cpu", torch.float32).numpy() for name, tensor in tensors.items()}
        for tensors in (posterior.sample_weights(plan.n_draws), posterior.mode or {})
    )
    return replace(start, state=start.state | mode, draws=draws, is_linearised=bool(mode))
