"""What keeps a network's spare units alive at the mode where Laplace linearises it.

A prior centred on zero takes every unit that the rows do not need to exactly zero. There its
gradient vanishes, so the linearised network has lost the very features that would make it unsure
between the rows. Centring the hidden layers on random weights keeps them (Pearce et al. 2020).
"""

import torch
from torch import Tensor, nn

from bayes.inference import defaults
from bayes.inference.prior import is_table
from bayes.inference.problem import Problem

_LEAST_BEND = 1e-3  # of the outputs' change; rounding is far less


def anchor(problem: Problem) -> Tensor:
    """The whitened prior's centre, (size,). It is zero unless the network has hidden layers."""
    flat, stride = problem.model.network.flat, problem.prior.stride
    centre = torch.zeros_like(stride)
    base, draw = defaults.ANCHOR_SD * stride * problem.noise(2, problem.size)
    entries = flat.split(torch.arange(flat.size, device=stride.device))
    used = problem.layers_in_order_of_use()
    for layer in dict.fromkeys(used):
        if layer is used[-1] or not _has_units(layer):
            continue
        own = torch.cat([entries[at].flatten() for owner, _, at in flat.slots if owner is layer])
        step = torch.zeros_like(draw).index_copy_(0, own, draw[own])
        if _bends(problem, base, step):
            centre[own] = draw[own]
    return centre


def _has_units(layer: nn.Module) -> bool:
    return not is_table(layer) and any(p.dim() > 1 for p in layer.parameters(recurse=False))


@torch.no_grad()
def _bends(problem: Problem, base: Tensor, step: Tensor) -> bool:
    """Whether the outputs are nonlinear along `step`, as they are not in a linear side branch."""
    network = problem.model.network
    inputs = problem.rows.spread(defaults.SMALLEST_BATCH).inputs
    vectors = problem.prior.vector(torch.stack([base - step, base, base + step]))
    before, at, after = network.outputs(vectors[:, : network.flat.size], inputs) - network.shift
    return bool((before + after - 2 * at).norm() > _LEAST_BEND * (after - before).norm())
