"""The conditional spline flow between several targets' scores. Only this part needs torch."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from bayes.seeding import SeededBuilding, seeded_training
from bayes.training.loop import Schedule, autograd_steps, run, shuffled_batches
from flows import NSF
from priorflow.members.networks.freezing import state_arrays, with_state
from priorflow.plain import Arrays, Floats

_SCHEDULE = Schedule(steps=600, learning_rate=5e-3, batch_size=256, n_checks=30, patience=5)
_SPARSITY = 1.0  # nats, over all rows, for each unit of the first layers' absolute weights


def train(
    sizes: tuple[int, ...], white: Floats, conditions: Floats, n_held: int, seed: int
) -> tuple[Arrays, Floats]:
    """The weights that do best on the first `n_held` rows, and those rows' log-densities."""
    flow = _build(sizes, seed).float()
    z, x = (torch.tensor(each, dtype=torch.float32) for each in (white, conditions))
    firsts = [w for w in flow.parameters() if w.ndim == 2 and w.shape[0] == sizes[2]]
    with seeded_training(seed, torch.device("cpu")):
        batches = shuffled_batches(torch.arange(n_held, len(z)), _SCHEDULE.batch_size)

        def batch_loss() -> tuple[Tensor, Tensor]:
            batch = next(batches)
            nll = -flow.log_prob(z[batch], x[batch]).mean()
            return nll + _SPARSITY / len(z) * sum(w.abs().sum() for w in firsts), nll

        def held_log_probs() -> Tensor:
            return flow.log_prob(z[:n_held], x[:n_held]).detach()

        steps = autograd_steps(flow, batch_loss, max_gradient_norm=5.0)
        run(flow, steps, _SCHEDULE, lambda: -float(held_log_probs().mean()))
    return state_arrays(flow), held_log_probs().double().numpy()


def restore(sizes: tuple[int, ...], state: Arrays) -> Any:
    return with_state(_build(sizes), state)


def apply(flow: Any, values: Floats, conditions: Floats, *, inverse: bool) -> Floats:
    """The log-densities of `values`, (K, N, T), or with `inverse` the scores of that noise."""
    x = torch.tensor(np.broadcast_to(conditions, (len(values), *conditions.shape))).flatten(0, 1)
    pairs = zip(torch.tensor(values).flatten(0, 1).split(4096), x.split(4096), strict=True)
    parts = [flow.inverse(*pair)[0] if inverse else flow.log_prob(*pair) for pair in pairs]
    return torch.cat(parts).numpy().reshape(values.shape if inverse else values.shape[:-1])


def _build(sizes: tuple[int, ...], seed: int = 0) -> Any:
    """`sizes` are the blocks, targets, hidden units, hidden layers and conditions."""
    with SeededBuilding(seed):
        return NSF(*sizes, reach=math.inf)
