"""Model files: one safetensors file, whose header holds the rest of the model as JSON."""

import hashlib
import json
import os
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from priorflow.atomic import atomic_path

FORMAT_VERSION = 1

_KEY = "priorflow"
_ESTIMATORS = ("Classifier", "DensityEstimator", "Regressor")


def write_model(
    path: str | os.PathLike[str], estimator: str, state: dict[str, Any], tensors: dict[str, Tensor]
) -> None:
    tensors = {name: tensor.detach().cpu().contiguous().clone() for name, tensor in tensors.items()}
    text = json.dumps(state, default=_plain)
    header = {
        "format_version": FORMAT_VERSION,
        "estimator": estimator,
        "sha256": _digest(text, tensors),
        "state": text,
    }
    with atomic_path(path) as temporary:
        temporary.write_bytes(save(tensors, {_KEY: json.dumps(header)}))


def load(path: str | os.PathLike[str]) -> Any:
    """Open a file written by an estimator's `save`, on the CPU. No code in the file is run.

    A file that is cut off, damaged or not a model raises `ValueError`.

    >>> import tempfile
    >>> from priorflow import Regressor
    >>> model = Regressor(max_steps=10, random_state=0).fit([[0], [1], [2], [3]], [0.1, 1, 2, 3.2])
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     model.save(Path(folder, "line.priorflow"))
    ...     bool(load(Path(folder, "line.priorflow")).predict([[1]]) == model.predict([[1]]))
    True
    """
    if not Path(path).is_file():
        raise FileNotFoundError(f"{path}: no such model file")
    try:
        with safe_open(os.fspath(path), framework="pt") as file:
            header = json.loads((file.metadata() or {})[_KEY])
            tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
        if header["format_version"] > FORMAT_VERSION:
            raise ValueError(
                f"{path} has format version {header['format_version']}, and this release reads up "
                f"to {FORMAT_VERSION}: upgrade priorflow"
            )
        is_intact = header["sha256"] == _digest(header["state"], tensors)
        name = header["estimator"]
    except (SafetensorError, KeyError, TypeError, json.JSONDecodeError) as error:
        raise ValueError(f"{path} is cut off, or is not a priorflow model file") from error
    if not is_intact or name not in _ESTIMATORS:
        raise ValueError(f"{path} is damaged: its content does not match its checksum")
    state = json.loads(header["state"])
    estimator = getattr(import_module("priorflow"), name)(**state["parameters"])
    # Building a network draws first weights, which must not disturb the caller's generator.
    with torch.random.fork_rng(devices=[]):
        estimator._restore(state, tensors)
    return estimator


def _digest(text: str, tensors: dict[str, Tensor]) -> str:
    digest = hashlib.sha256(text.encode())
    for name in sorted(tensors):
        digest.update(name.encode())
        digest.update(tensors[name].numpy().tobytes())
    return digest.hexdigest()


def _plain(value: Any) -> Any:
    """NumPy values, as a parameter search hands them over, in a form that JSON holds."""
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    raise TypeError(f"a model file cannot hold {value!r}, of type {type(value).__name__}")
