"""The library models behind one signature, built from a description that a model file can hold."""

import math
from collections.abc import Sequence
from contextlib import ExitStack
from itertools import accumulate
from typing import cast

import torch
from torch import Tensor, nn

from bayes import (
    BayesianEmbedding,
    BayesianEnsemble,
    BayesianLinear,
    BayesianTabMlp,
    BayesianWide,
    Member,
    ScaleMixturePrior,
)
from bayes.seeding import SeededBuilding
from priorflow.members.networks.blueprint import Blueprint
from priorflow.members.networks.freezing import drawn, with_state
from priorflow.plain import Arrays, Floats, Indices

MAX_CROSSED_LEVELS = 1_000_000
_NUDGE = 1e-5  # the step of the finite difference that linearises a network, in float64


def build_body(blueprint: Blueprint, knots: Tensor) -> nn.Module:
    """Under `bayes.fixed_draw` with several draws, its output gains a first axis for them."""
    if blueprint.kind == "wide":
        return _Wide(blueprint, knots)
    if blueprint.kind == "bayesian_mlp":
        return _TabMlp(blueprint)
    return BayesianEnsemble(
        [Member(**member) for member in blueprint.members],
        n_numbers=blueprint.n_numbers,
        n_levels=blueprint.n_levels,
        pred_dim=blueprint.n_outputs,
        hidden_dims=blueprint.hidden_dims,
        knots=knots,
        prior=ScaleMixturePrior(*blueprint.prior),
    )


class Thawed:
    """A `TorchNetwork`, from its fields. It holds its draws for good, so threads can share it."""

    def __init__(
        self,
        blueprint: Blueprint,
        state: Arrays,
        knots: Floats,
        n_draws: int | None,
        seed: int,
        draws: Arrays,
        is_linearised: bool,
    ) -> None:
        self.has_draws, self._holding = n_draws is not None, ExitStack()

        def built(weights: dict[str, Tensor]) -> nn.Module:
            with SeededBuilding():
                network = with_state(build_body(blueprint, torch.tensor(knots)), state)
            self._holding.enter_context(drawn(network, n_draws, seed))
            for name, values in weights.items():
                _hold(network, name, values)
            return network

        weights = {name: torch.tensor(each).double() for name, each in draws.items()}
        self.at_mode = None
        if is_linearised:
            mode = {name: torch.tensor(state[name]).double() for name in draws}
            self.at_mode = built({name: mode[name].expand_as(weights[name]) for name in draws})
            weights = {name: mode[name].lerp(weights[name], _NUDGE) for name in draws}
        self.network = built(weights)

    def __call__(self, numbers: Floats, codes: Indices) -> Floats:
        inputs = torch.tensor(numbers), torch.tensor(codes)
        outputs = self.network(*inputs)
        if self.at_mode is not None:
            outputs = self.at_mode(*inputs).lerp(outputs, 1 / _NUDGE)
        return (outputs if self.has_draws else outputs[None]).numpy()


def _hold(network: nn.Module, name: str, draws: Tensor) -> None:
    """Make `network` compute with `draws`, (S, ...), of its parameter of that `name`."""
    layer = network.get_submodule(name.rpartition(".")[0])
    network.get_parameter(name).data = draws
    if isinstance(layer, BayesianLinear):
        layer.held_draw = None
    if isinstance(layer, BayesianEmbedding):  # only an unseen level keeps its noise
        layer.rho.fill_(-math.inf)


class _TabMlp(nn.Module):
    output_gains: Tensor

    def __init__(self, blueprint: Blueprint) -> None:
        super().__init__()
        n_numbers, n_levels = blueprint.n_numbers, [max(1, n) for n in blueprint.n_levels]
        names = [str(position) for position in range(n_numbers + len(n_levels))]
        sigma_1, sigma_2, pi = blueprint.prior
        self.model = BayesianTabMlp(
            {name: position for position, name in enumerate(names)},
            continuous_cols=names[:n_numbers],
            cat_embed_input=[
                (name, n, min(n, 8)) for name, n in zip(names[n_numbers:], n_levels, strict=True)
            ],
            mlp_hidden_dims=blueprint.hidden_dims,
            mlp_activation="gelu",
            prior_sigma_1=sigma_1,
            prior_sigma_2=sigma_2,
            prior_pi=pi,
            posterior_rho_init=-5.0,
            pred_dim=blueprint.n_outputs,
            fan_in_init=True,
        )
        self.register_buffer("output_gains", torch.tensor(blueprint.output_gains), persistent=False)
        self.gains = dict.fromkeys(self.model.bayesian_tab_mlp, 1.0)
        if blueprint.hidden_gain is not None:
            linear = [layer for layer in self.gains if isinstance(layer, BayesianLinear)]
            for depth, layer in enumerate(linear):
                self.gains[layer] = (blueprint.hidden_gain if depth else 1) / layer.in_features**0.5
                layer.weight_mu.detach().mul_(layer.in_features**0.5)
            linear[-1].mu.detach().mul_(0.1)

    def forward(self, numbers: Tensor, codes: Tensor) -> Tensor:
        table = torch.cat([numbers.flatten(0, -2), codes.flatten(0, -2).to(numbers.dtype)], -1)
        x = self.model.bayesian_cat_and_cont_embed(table)
        for layer, gain in self.gains.items():
            x = layer(x if gain == 1 else x * gain)
        if len(self.output_gains):
            bias = cast(BayesianLinear, layer).mu[..., -1:, :]
            x = bias.lerp(x, self.output_gains)
        return x.unsqueeze(-3)


class _Wide(nn.Module):
    """A sum of one effect for each column's level, a number's level being its nearest knot."""

    knots: Tensor
    sizes: Tensor
    starts: Tensor

    def __init__(self, blueprint: Blueprint, knots: Tensor) -> None:
        super().__init__()
        self.crosses = blueprint.crosses
        sizes = [knots.shape[1]] * blueprint.n_numbers + blueprint.n_levels
        sizes += [_crossed_size(sizes, pair) for pair in self.crosses]
        self.register_buffer("knots", knots.clone())
        self.register_buffer("sizes", torch.tensor(sizes), persistent=False)
        self.register_buffer("starts", torch.tensor([0, *accumulate(sizes)][:-1]), persistent=False)
        self.gains = [gain / len(sizes) ** 0.5 for gain in blueprint.output_gains] or [1.0]
        self.model = BayesianWide(sum(sizes), blueprint.n_outputs, *blueprint.prior, 0.0, -4.0)

    def forward(self, numbers: Tensor, codes: Tensor) -> Tensor:
        columns = torch.minimum(numbers.flatten(0, -2).T, self.knots[:, -1:])
        edges = (self.knots[:, 1:] + self.knots[:, :-1]) / 2
        bins = (columns.unsqueeze(1) > edges.unsqueeze(2)).sum(1)
        levels = [*(bins + 1), *codes.flatten(0, -2).long().T]
        for a, b in self.crosses:
            # Codes are paired as numbers, so no two pairs of levels can share a key.
            pair = (levels[a] - 1) * self.sizes[b] + levels[b]
            levels.append(pair * levels[a].sign() * levels[b].sign())
        table = torch.stack(levels, -1)
        effects = self.model.bayesian_wide_linear(table + self.starts * table.sign())
        return (
            effects.sum(-2) * effects.new_tensor(self.gains) + self.model.bias.unsqueeze(-2)
        ).unsqueeze(-3)


def _crossed_size(sizes: Sequence[int], pair: tuple[int, int]) -> int:
    size = sizes[pair[0]] * sizes[pair[1]]
    if size > MAX_CROSSED_LEVELS:
        raise ValueError(f"a crossed column may have {MAX_CROSSED_LEVELS} levels, not {size}")
    return size
