"""Model files: one safetensors file of arrays, one of which holds the rest of the model as JSON."""

import hashlib
import json
import os
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from priorflow.atomic import atomic_path
from priorflow.optional import needing_torch
from priorflow.plain import Arrays, UnknownClass, pack, unpack
from priorflow.storage import checks, version_2

FORMAT_VERSION = 3

_KEY = "priorflow"
_ESTIMATORS = ("Classifier", "DensityEstimator", "Regressor")


def write_model(path: str | os.PathLike[str], estimator: str, state: dict[str, Any]) -> None:
    arrays: Arrays = {}
    # Not in the header, which safetensors holds to 100 MB.
    text = json.dumps(pack(state, arrays), separators=(",", ":"))
    arrays["state"] = np.frombuffer(text.encode(), np.uint8)
    header = {
        "format_version": FORMAT_VERSION,
        "estimator": estimator,
        "sha256": _digest(estimator, arrays),
    }
    with atomic_path(path) as temporary:
        temporary.write_bytes(save(arrays, {_KEY: json.dumps(header)}))


def load(path: str | os.PathLike[str]) -> Any:
    """Open a file written by an estimator's `save`, on the CPU. No code in the file is run.

    A file that is cut off, damaged, impossible or not a model raises `ValueError`.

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
        with safe_open(os.fspath(path), framework="numpy") as file:
            header = json.loads((file.metadata() or {})[_KEY])
            arrays = {name: np.array(file.get_tensor(name)) for name in file.keys()}  # noqa: SIM118
        version, name, checksum = (header[k] for k in ("format_version", "estimator", "sha256"))
        is_newer = version > FORMAT_VERSION
    except (SafetensorError, AttributeError, KeyError, TypeError, json.JSONDecodeError) as error:
        raise ValueError(f"{path} is cut off, or is not a priorflow model file") from error
    if is_newer:
        raise ValueError(
            f"{path} has format version {version}, and this release reads up to "
            f"{FORMAT_VERSION}: upgrade priorflow"
        )
    old = import_module("priorflow.storage.version_1") if version == 1 else None
    is_intact = old.is_intact(header, arrays) if old else checksum == _digest(name, arrays)
    if not is_intact or name not in _ESTIMATORS or version not in range(1, FORMAT_VERSION + 1):
        raise ValueError(f"{path} is damaged: its content does not match its checksum")
    kind = getattr(import_module("priorflow"), name)
    try:
        if old:
            with needing_torch("a model file of version 1"):
                state = old.migrate(name, json.loads(header["state"]), arrays)
        else:
            import_module("priorflow.members.networks.frozen")  # the estimators may not have
            upgrade = version_2.upgrade if version == 2 else None
            state = unpack(json.loads(arrays["state"].tobytes()), arrays, upgrade)
        if version < FORMAT_VERSION:
            state = version_2.upgrade_state(state)
        checks.check_parts(state)
        estimator = kind(**state.pop("parameters"))
        estimator._restore(state)
        checks.try_out(estimator)
    except (UnknownClass, ImportError):
        raise
    except Exception as error:  # impossible contents can make a library raise anything
        cause = str(error).strip().partition("\n")[0][:200]
        raise ValueError(f"{path} is damaged: it does not hold a whole {name} ({cause})") from error
    return estimator


def _digest(estimator: str, arrays: Arrays) -> str:
    digest = hashlib.sha256(str(estimator).encode())
    for name, array in sorted(arrays.items()):
        digest.update(json.dumps([name, array.dtype.name, array.shape]).encode())
        digest.update(array.tobytes())
    return digest.hexdigest()
