"""The flows that turn a head's standardised target into normal noise."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from bayes.seeding import SeededBuilding
from flows import MAF, NSF, Chain, RealNVP, Spline
from priorflow.members.networks.freezing import with_state
from priorflow.plain import Arrays, Floats

_FLOWS: dict[str, Any] = {
    "maf": partial(MAF, batch_norm=False),
    "realnvp": partial(RealNVP, batch_norm=False),
    "nsf": NSF,
}


def build_flow(kind: str, size: int, n_targets: int, width: int, n_conditions: int) -> Any:
    """The arguments are the fields of `Outputs`."""
    if kind == "spline":
        return Chain(*[Spline() for _ in range(size)])
    return _FLOWS[kind](size, n_targets, width, 0, n_conditions)


def transform(flow: Any, values: Tensor, shape: Tensor, inverse: bool) -> tuple[Tensor, Tensor]:
    """Standardised values to normal noise, or back, with the log of the Jacobian."""
    direction = flow.inverse if inverse else flow.forward
    if isinstance(flow, Chain) or flow.input_size > 1:
        return direction(values, shape)
    mapped, log_det = direction(values.unsqueeze(-1), shape)
    return mapped.squeeze(-1), log_det.squeeze(-1)


def stored_transform(state: Arrays, *sizes: Any) -> Callable[..., list[Floats]]:
    """`transform` for arrays, by the flow of these `sizes` that has a trained head's `state`."""
    with SeededBuilding():
        flow = build_flow(*sizes)
    if isinstance(flow, nn.Module):  # splines have no weights of their own
        with_state(nn.ModuleDict({"flow": flow}), state)

    def on_arrays(values: Floats, shape: Floats, inverse: bool) -> list[Floats]:
        results = transform(flow, torch.tensor(values), torch.tensor(shape), inverse)
        return [result.numpy() for result in results]

    return on_arrays
