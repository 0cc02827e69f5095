"""Draws for ArviZ and for the eye. Those libraries are an extra, imported only when asked for."""

import importlib
import math
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from flows.checks import as_tensor
from flows.inference.summary import quantiles

_BINS, _MOST_PLOTTED = 40, 20


def _optional(module: str) -> Any:
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        package = module.partition(".")[0]
        if error.name not in (package, module):  # it is there, and its own error says what is wrong
            raise
        raise ImportError(f"this needs {package}: pip install {package}") from error


def inference_data(
    draws: Tensor, shapes: Mapping[str, tuple[int, ...]], figures: Mapping[str, float | None]
) -> Any:
    """`draws` is (chains, steps, D)."""
    arviz = _optional("arviz")
    axes = {f"{name}_dim_{axis}" for name, shape in shapes.items() for axis in range(len(shape))}
    if taken := sorted(shapes.keys() & {"chain", "draw", *axes}):
        raise ValueError(f"ArviZ keeps the name {taken[0]!r} for an axis: rename that parameter")
    parts = draws.split([math.prod(shape) for shape in shapes.values()], 2)
    variables = {
        name: part.reshape(*draws.shape[:2], *shape).numpy()
        for (name, shape), part in zip(shapes.items(), parts, strict=True)
    }
    if arviz.__version__.startswith("0."):
        data = arviz.from_dict(posterior=variables)
    else:
        data = arviz.from_dict({"posterior": variables})
    data.posterior.attrs.update({name: v for name, v in figures.items() if v is not None})
    return data


def corner_plot(
    draws: Tensor, weights: Tensor, names: list[str], columns: list[int], truth: Any
) -> Any:
    size = len(columns)
    if not 0 < size <= _MOST_PLOTTED:
        raise ValueError(f"a corner plot takes 1 to {_MOST_PLOTTED} names, got {size}: choose some")
    marks = None if truth is None else as_tensor(truth, "truth").flatten()
    if marks is not None and len(marks) != len(names):
        raise ValueError(f"truth must have {len(names)} values, got {len(marks)}")
    low, high = quantiles(draws, weights, [0.002, 0.998])
    if marks is not None:
        low, high = low.minimum(marks), high.maximum(marks)
    ranges = torch.stack([low - 0.03 * (high - low), high + 0.03 * (high - low)], 1).tolist()
    values, mass = draws.T.numpy(), weights.numpy()

    side = 1.5 + 1.6 * size
    figure = _optional("matplotlib.pyplot").figure(figsize=(side, side), layout="constrained")
    grid = figure.add_gridspec(size, size)
    for row, i in enumerate(columns):
        for place, j in enumerate(columns[: row + 1]):
            axes = figure.add_subplot(grid[row, place])
            if place == row:
                axes.hist(values[i], _BINS, range=ranges[i], weights=mass)
                axes.set(yticks=[], xlim=ranges[i])
            else:
                box = ranges[j], ranges[i]
                axes.hist2d(values[j], values[i], bins=_BINS, range=box, weights=mass, cmap="Blues")
                axes.set(ylabel=names[i] if place == 0 else None)
            if marks is not None:
                axes.axvline(float(marks[j]), color="C3", linewidth=1)
                if place < row:
                    axes.axhline(float(marks[i]), color="C3", linewidth=1)
            axes.set(xlabel=names[j] if row == size - 1 else None)
            axes.locator_params(nbins=3)
            axes.tick_params(labelbottom=row == size - 1, labelleft=place == 0, labelsize=8)
    return figure
