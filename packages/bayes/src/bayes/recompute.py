"""Activation checkpointing calls layers again in the backward pass, with the same weights."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves


def during_backward(outputs: Any, enter: Callable[[], None], leave: Callable[[], None]) -> None:
    """Call `enter` when a backward pass reaches `outputs`, and `leave` when that pass ends.

    Autograd finishes the later of two calls before it starts on the earlier, so each call's
    recomputation follows its own `enter`.
    """

    def hook(gradient: Tensor) -> None:
        enter()
        torch.autograd.Variable._execution_engine.queue_callback(leave)

    for output in tree_leaves(outputs):
        if isinstance(output, Tensor) and output.grad_fn is not None:
            output.register_hook(hook)


def is_in_backward() -> bool:
    return torch._C._current_graph_task_id() != -1
