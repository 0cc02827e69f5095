"""Between torch modules and the plain data that a fitted model is."""

import math
from contextlib import AbstractContextManager, ExitStack, nullcontext
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from bayes import fixed_draw
from priorflow.members.networks.bodies import build_body
from priorflow.members.networks.frozen import DrawnMlps, TorchNetwork
from priorflow.members.networks.heads import Head, build_head
from priorflow.members.networks.outputs import Outputs
from priorflow.plain import Arrays, Floats
from priorflow.seeding import SeededBuilding

AnyModule = TypeVar("AnyModule", bound=nn.Module)


def drawn(network: nn.Module, n_draws: int | None, seed: int) -> AbstractContextManager[None]:
    """Hold the weight draws that `seed` stands for. `n_draws` of None leaves the means."""
    if n_draws is None:
        return nullcontext()
    return fixed_draw(network, n_draws, generator=torch.Generator().manual_seed(seed))


@torch.no_grad()
def freeze_draws(ensemble: Any) -> DrawnMlps:
    """The draws that a `BayesianEnsemble` holds inside `drawn`."""

    def weights(layer: Any) -> Tensor:
        return layer.mu[None] if layer.held_draw is None else layer.held_draw

    waves = lines = levels = None
    if (periodic := ensemble.periodic) is not None:
        mix = periodic.mix * ensemble.periodic_gain.view(-1, 1, 1, 1)
        waves = _array(periodic.frequency * (2 * math.pi)), _array(periodic.phase), _array(mix)
    if (piecewise := ensemble.piecewise) is not None:
        heights = weights(piecewise).mT * ensemble.piecewise_gain.view(-1, 1, 1, 1)
        lines = _array(piecewise.knots), _array(heights)
    if (table := ensemble.categories) is not None:
        unseen = ensemble.n_levels.new_zeros(ensemble.n_members, 1, len(ensemble.n_levels))
        known = torch.arange(1, table.n_embed, device=unseen.device).expand(ensemble.n_members, -1)
        rows = torch.cat([table(unseen).squeeze(-3), table(known)], -2)
        levels = _array(rows if rows.dim() == 4 else rows[None])
    return DrawnMlps([_array(weights(layer)) for layer in ensemble.layers], waves, lines, levels)


def freeze_pairs(ensemble: Any, n_draws: int | None, seed: int) -> DrawnMlps:
    """Draws in pairs that lie opposite each other, so that so few do not move the mean."""
    means = freeze_draws(ensemble)
    if n_draws is None:
        return means
    with drawn(ensemble, math.ceil(n_draws / 2), seed):
        half = freeze_draws(ensemble)

    def paired(draws: Floats, mean: Floats) -> Floats:
        return np.concatenate([draws, 2 * mean - draws])

    lines, levels = half.lines, half.levels
    if lines is not None and means.lines is not None:
        lines = lines[0], paired(lines[1], means.lines[1])
    if levels is not None and means.levels is not None:
        levels = paired(levels, means.levels)
    return DrawnMlps(list(map(paired, half.layers, means.layers)), half.waves, lines, levels)


def state_arrays(module: nn.Module) -> Arrays:
    return {name: _array(tensor) for name, tensor in module.state_dict().items()}


def with_state(module: AnyModule, state: Arrays) -> AnyModule:
    """`module` with the weights in `state`, ready to predict in float64."""
    module.float().load_state_dict({name: torch.tensor(array) for name, array in state.items()})
    return module.double().eval().requires_grad_(False)


def thaw_head(outputs: Outputs) -> Head:
    with SeededBuilding():
        return with_state(build_head(outputs, None), outputs.state)


class Thawed:
    """A `TorchNetwork` that holds its draws for good, so that threads can share it."""

    def __init__(self, frozen: TorchNetwork) -> None:
        with SeededBuilding():
            body = build_body(frozen.blueprint, torch.tensor(frozen.knots))
        self.network, self.has_draws = with_state(body, frozen.state), frozen.n_draws is not None
        self._holding = ExitStack()
        self._holding.enter_context(drawn(self.network, frozen.n_draws, frozen.seed))

    def __call__(self, numbers: Floats, codes: Any) -> Floats:
        outputs = self.network(torch.tensor(numbers), torch.tensor(codes)).numpy()
        return outputs if self.has_draws else outputs[None]


def _array(tensor: Tensor) -> Any:
    return np.array(tensor.detach().cpu().numpy(), order="C")
