"""Between torch modules and the plain data that a fitted model is."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from bayes import fixed_draw
from priorflow.plain import Arrays

AnyModule = TypeVar("AnyModule", bound=nn.Module)


def drawn(network: nn.Module, n_draws: int | None, seed: int) -> AbstractContextManager[None]:
    """Hold the weight draws that `seed` stands for. `n_draws` of None leaves the means."""
    if n_draws is None:
        return nullcontext()
    return fixed_draw(network, n_draws, generator=torch.Generator().manual_seed(seed))


def state_arrays(module: nn.Module) -> Arrays:
    return arrays_of(module.state_dict())


def with_state(module: AnyModule, state: Arrays) -> AnyModule:
    """`module` with the weights in `state`, ready to predict in float64."""
    module.float().load_state_dict({name: torch.tensor(array) for name, array in state.items()})
    return module.double().eval().requires_grad_(False)


def arrays_of(tensors: Any) -> Any:
    """Copies as arrays, in the same nest of lists, tuples and dicts."""
    if isinstance(tensors, Tensor):
        return np.array(tensors.detach().cpu().numpy(), order="C")
    if isinstance(tensors, dict):
        return {name: arrays_of(each) for name, each in tensors.items()}
    if isinstance(tensors, tuple):
        return tuple(map(arrays_of, tensors))
    return None if tensors is None else [arrays_of(each) for each in tensors]


def checked_device(name: Any) -> torch.device:
    try:
        device = torch.device(name)
    except (RuntimeError, TypeError) as error:
        raise ValueError(f"device must be 'cpu' or 'cuda', got {name!r}") from error
    if device.type not in ("cpu", "cuda"):
        raise ValueError(f"device must be 'cpu' or 'cuda', since a fit needs float64; got {name!r}")
    if device.type == "cuda" and not torch.cuda.is_available():
        raise ValueError(f"device is {name!r}, but this torch has no usable CUDA device")
    return device
