"""Between torch modules and the plain data that a fitted model is."""

import math
from contextlib import AbstractContextManager, ExitStack, nullcontext
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from bayes import BayesianEmbedding, BayesianLinear, fixed_draw
from priorflow.members.networks.bodies import build_body
from priorflow.members.networks.frozen import DrawnMlps, TorchNetwork
from priorflow.members.networks.heads import Head, build_head
from priorflow.members.networks.outputs import Outputs
from priorflow.plain import Arrays, Floats
from priorflow.seeding import SeededBuilding

AnyModule = TypeVar("AnyModule", bound=nn.Module)
_NUDGE = 1e-5  # the step of the finite difference that linearises a network, in float64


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
        self.frozen, self._holding, self.at_mode = frozen, ExitStack(), None
        draws = {name: torch.tensor(each).double() for name, each in frozen.draws.items()}
        if frozen.is_linearised:
            mode = {name: torch.tensor(frozen.state[name]).double() for name in draws}
            self.at_mode = self._built({name: mode[name].expand_as(draws[name]) for name in draws})
            draws = {name: mode[name].lerp(draws[name], _NUDGE) for name in draws}
        self.network = self._built(draws)

    def __call__(self, numbers: Floats, codes: Any) -> Floats:
        inputs = torch.tensor(numbers), torch.tensor(codes)
        outputs = self.network(*inputs)
        if self.at_mode is not None:
            outputs = self.at_mode(*inputs).lerp(outputs, 1 / _NUDGE)
        return (outputs if self.frozen.n_draws else outputs[None]).numpy()

    def _built(self, draws: dict[str, Tensor]) -> nn.Module:
        frozen = self.frozen
        with SeededBuilding():
            network = build_body(frozen.blueprint, torch.tensor(frozen.knots))
        network = with_state(network, frozen.state)
        self._holding.enter_context(drawn(network, frozen.n_draws, frozen.seed))
        for name, values in draws.items():
            layer = network.get_submodule(name.rpartition(".")[0])
            if isinstance(layer, BayesianLinear):
                layer.held_draw = values
                continue
            network.get_parameter(name).data = values
            if isinstance(layer, BayesianEmbedding):  # only an unseen level keeps its noise
                layer.rho.fill_(-math.inf)
        return network


def _array(tensor: Tensor) -> Any:
    return np.array(tensor.detach().cpu().numpy(), order="C")
