"""Which head a regressor gets, as a description that a model file can hold."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from flows import MAF, NSF, RealNVP
from priorflow.heads.base import Head
from priorflow.heads.joint import JointHead
from priorflow.heads.scalar import FlowHead, MixtureHead, SplineHead
from priorflow.table.target import Target

_FLOWS: dict[str, Any] = {
    "maf": partial(MAF, batch_norm=False),
    "realnvp": partial(RealNVP, batch_norm=False),
    "nsf": NSF,
}
_N_CONDITIONS = 16


def choose_head(parameters: dict[str, Any], n_rows: int, n_targets: int) -> dict[str, Any]:
    """The keywords of `make_head` for a `Regressor`'s parameters."""
    model, head, n_blocks = parameters["model"], parameters["head"], parameters["n_blocks"]
    if model in _FLOWS or n_targets > 1:
        if head != "auto":
            raise ValueError(f"head={head!r} needs a single target, and a model that is no flow")
        width = max(parameters["hidden_size"] or 32, 2 * n_targets)
        return {"kind": model if model in _FLOWS else "nsf", "size": n_blocks or 2, "width": width}
    if head == "spline":
        return {"kind": "spline", "size": n_blocks or 1}
    if head == "gaussian" or (head == "auto" and model != "ensemble"):
        return {"kind": "mixture", "size": 1}
    return {"kind": "mixture", "size": 3 if n_rows < 10_000 else 5}


def make_head(targets: Sequence[Target], *, kind: str, size: int, width: int = 0) -> Head:
    """`size` counts components, splines or blocks, and `width` a flow's hidden units."""
    if kind in ("mixture", "spline"):
        return (MixtureHead if kind == "mixture" else SplineHead)(targets[0], size)
    flow = _FLOWS[kind](size, len(targets), width, 0, _N_CONDITIONS)
    if len(targets) > 1:
        return JointHead(flow, _N_CONDITIONS)
    return FlowHead(targets[0], flow, _N_CONDITIONS)
