"""Refusing a loaded model that no fit can have made, which its file's checksum does not show.

`check_parts` finds what would hang or end the process, or give wrong numbers quietly. Whether the
parts fit each other is then left to `try_out`, which asks the model for its answers.
"""

import math
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import Field, fields
from typing import Any

import numpy as np
import pandas as pd

from priorflow.members import Member, booster_text
from priorflow.optional import NeedsTorch
from priorflow.plain import Arrays, Plain, is_own

_MOST_DRAWS = _MOST_OUTPUTS = 10_000
_MOST_SIMULATED = 100_000
_TRIAL_ROWS = 3  # a single one would fit arrays of any shape
_SPARE_DEPTH, _SPARE_WIDTH = 100, 1024  # a network need not use each of its keywords

# By stored class, the fields whose numbers are finite, above zero, at least zero, or in order.
_FINITE = {
    "networks.draws": ("layers", "waves", "lines", "levels"),
    "training_region": ("box", "whitening"),
    "training_region.clusters": ("axes", "centres", "whitenings"),
    "forest.nodes": ("value",),
    "stack.weights": ("spread",),
    "text.ridge": ("rarities", "slopes", "centres"),
    "column.scaling": ("centre", "shift"),
    "shared_errors": ("centre", "root", "level_sd", "within_group", "within_period"),
    "shift": ("shift",),
    "target": ("centre", "shift", "grid_origin"),
}
_POSITIVE = {
    "forecast.accrued": ("usual_units", "width"),
    "forecast.counts": ("base_rate",),
    "time.drift": ("horizon", "unit"),
    "errors.normal": ("unit",),
    "stack.weights": ("width",),
    "density.quantity": ("n_rows",),
    "column.scaling": ("width", "scale", "largest"),
    "columns": ("most_flags",),
    "density.support": ("unit",),
    "target": ("width", "scale", "sd", "grid_step"),
}
_NOT_NEGATIVE = {
    "density.category": ("counts",),
    "marginal.shares": ("shares",),
    "forest.nodes": ("shares", "roots", "column"),
    "errors.normal": ("variance_unit",),
    "stack.weights": ("weights", "spread"),
    "text.ridge": ("buckets", "rarities"),
    "shared_errors": ("level_sd", "within_group", "within_period"),
    "time.trend": ("clock", "clocks"),
}
_IN_ORDER = {
    "training_region": ("box",),
    "training_region.holes": ("ends",),
    "stack.fallback": ("edges",),
    "errors.normal": ("mean_range",),
    "networks.head": ("reach",),
    "density.quantity": ("extremes", "support"),
    "density.support": ("limits",),
    "target": ("asinh_range", "support"),
    "time.trend": ("limits",),
    "target.warp": ("inputs", "outputs"),
}
# Elsewhere, no number is NaN.
_WITH_GAPS = (("density.category", "labels"), ("encoded_rows", "numbers"))


def check_parts(state: dict[str, Any]) -> None:
    """Raise `ValueError` for the first impossible part of an estimator's unpacked `state`."""
    for part in _parts(state):
        kind = part.tag
        for field in fields(part):
            if not _is_possible(part, field):
                raise ValueError(f"its {kind!r} has an impossible {field.name!r}")
        if kind in _RULES and not _RULES[kind](part):
            raise ValueError(f"the contents of its {kind!r} do not agree")
    if _has_nan([value for value in state.values() if isinstance(value, np.ndarray)]):
        raise ValueError("one of its arrays holds NaN")
    if sizes := state.get("_architecture"):
        depths = sizes["n_blocks"], sizes["n_hidden"]
        widths = [sizes[name] for name in ("hidden_size", "cond_label_size", "mixture_components")]
        if not _can_fill(state["network"], depths, [*widths, state["parameters"].get("bins")]):
            raise ValueError("the network is larger than its weights")


def try_out(model: Any) -> None:
    """Have a restored estimator answer for a few rows of gaps. Any exception tells of damage."""
    if not isinstance(model.metadata_, dict):
        raise ValueError("its metadata is no dict")
    rows = pd.DataFrame(np.nan, range(_TRIAL_ROWS), list(model.column_kinds_))
    if exposure := getattr(getattr(model, "_relations", None), "exposure", None):
        rows[exposure] = 1.0
    # Without torch, a model that needs it still loads, and says so when it is used.
    with suppress(NeedsTorch), warnings.catch_warnings(action="ignore"):
        if any(np.isnan(answer).any() for answer in _answers(model, rows, exposure)):
            raise ValueError("its answers are not numbers")


def _answers(model: Any, rows: pd.DataFrame, exposure: str | None) -> Iterator[Any]:
    yield model.is_unfamiliar(rows)
    if hasattr(model, "score_samples"):
        yield model.score_samples(rows)
        yield model.score_samples(model.sample(2, random_state=0))
        return
    _check_forests(model, rows)
    dist = model.predict_dist(rows)
    if hasattr(model, "classes_"):
        yield dist.probabilities.reshape(len(rows), len(model.classes_)) @ model.class_prior_
        return
    yield from (dist.mean, dist.std, dist.sample(1, random_state=0))
    if hasattr(dist, "margin"):
        yield dist.log_prob(dist.mean)
    elif hasattr(dist, "sum"):
        yield from (dist.interval(0.9), dist.sum().std)
        yield model.baseline_dist(1, exposure and 1.0).mean


def _check_forests(model: Any, rows: pd.DataFrame) -> None:
    """The rows meet few of the nodes, and a column past the last is read from the next row."""
    n_inputs = model._encode(rows).dense().shape[1]
    for part in _parts(vars(model)):
        if part.tag == "forest.nodes" and part.column.max() >= n_inputs:
            raise ValueError("a forest asks for a column that the table lacks")


def _parts(value: Any) -> Iterator[Any]:
    """Our stored objects in `value`, inner ones first. Members hold only the user's keywords."""
    if isinstance(value, Plain) and is_own(type(value)) and not isinstance(value, Member):
        yield from _parts(value.contents())
        yield value
    elif isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            if not isinstance(item, str | int | float):
                yield from _parts(item)


def _floats(value: Any) -> Iterator[Any]:
    if isinstance(value, float | np.ndarray):
        yield value
    elif isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _floats(item)


def _is_possible(part: Any, field: Field[Any]) -> bool:
    kind, name, value = part.tag, field.name, getattr(part, field.name)
    if value is None:
        return field.type is Any or "None" in str(field.type)
    is_users = (kind, name) == ("base_model", "state") and not is_own(type(part.member))
    if is_users or (kind, name) in _WITH_GAPS:
        return True
    if name in _POSITIVE.get(kind, ()) and not 0 < value < math.inf:
        return False
    if name in _NOT_NEGATIVE.get(kind, ()) and np.any(np.less(value, 0)):
        return False
    if name in _IN_ORDER.get(kind, ()) and np.any(np.greater(value[:-1], value[1:])):
        return False
    if name in _FINITE.get(kind, ()):
        return all(np.isfinite(each).all() for each in _floats(value))
    return not _has_nan(value)


def _has_nan(value: Any) -> bool:
    return any(np.isnan(each).any() for each in _floats(value))


def _can_fill(weights: Arrays, depths: Iterable[int], widths: Iterable[int | None]) -> bool:
    """Whether a network of these sizes is small enough to build, and so to compare with them."""
    widest = max((side for array in weights.values() for side in array.shape), default=0)
    return all(0 <= depth <= len(weights) + _SPARE_DEPTH for depth in depths) and all(
        0 <= (width or 0) <= widest + _SPARE_WIDTH for width in widths
    )


def _is_forest(forest: Any) -> bool:
    """Every walk ends: a node is a leaf, or both its children come after it."""
    n_nodes, children = len(forest.children), forest.children
    own = np.arange(n_nodes)[:, None]
    return (
        children.shape == (n_nodes, 2)
        and forest.column.shape == forest.cut.shape == forest.value.shape[:1] == (n_nodes,)
        and all(each.dtype.kind in "iu" for each in (children, forest.column, forest.roots))
        and max(children.max(), forest.roots.max()) < n_nodes
        and ((children == own).all(1) | (children > own).all(1)).all()
    )


def _is_network(network: Any) -> bool:
    plan = network.blueprint
    widths = [plan.n_numbers, plan.n_outputs, *plan.n_levels, *plan.hidden_dims]
    has_few_draws = network.n_draws is None or 0 < network.n_draws <= _MOST_DRAWS
    return has_few_draws and _can_fill(network.state, [len(plan.hidden_dims)], widths)


def _are_outputs(outputs: Any) -> bool:
    depth = outputs.size if outputs.state else 0
    widths = [outputs.width, outputs.n_conditions]
    is_in_range = 0 <= outputs.size <= _MOST_OUTPUTS and 0 <= outputs.smoothing <= 1
    return is_in_range and _can_fill(outputs.state, [depth], widths)


def _are_rows(rows: Any) -> bool:
    return (
        rows.codes.shape == (len(rows.numbers), len(rows.n_levels))
        and rows.transforms.shape == (2, rows.numbers.shape[1])
        and ((rows.codes >= 0) & (rows.codes <= rows.n_levels)).all()
    )


def _is_category(column: Any) -> bool:
    return 0 <= column.n_levels <= column.means.shape[1] == len(column.levels)


def _is_summing(summing: Any) -> bool:
    draws = *summing.draws_of_a_total, *summing.draws_a_row, summing.fewest_joint_draws
    return all(0 < n <= _MOST_SIMULATED for n in (*draws, summing.fewest_values))


def _add_up_to_one(shares: Any) -> bool:
    return math.isclose(shares.sum(), 1, rel_tol=1e-3)


_RULES: dict[str, Callable[[Any], bool]] = {
    "trees.booster": lambda trees: booster_text.is_whole(trees.text),
    "density.category": lambda column: (
        0 < column.n_states <= len(column.labels) == len(column.counts) == len(column.levels)
    ),
    "column.categorical": _is_category,
    "column.categorical.crc32": _is_category,
    "marginal.shares": lambda constant: _add_up_to_one(constant.shares),
    "training_region": lambda region: region.box.shape == (2, len(region.whitening)),
    "forest.nodes": _is_forest,
    "stack.fallback": lambda mixed: 0 < mixed.usual_weight < 1,
    "networks.head": _are_outputs,
    "stack.weights": lambda pooling: _add_up_to_one(pooling.weights),
    "text.ridge": lambda text: len(text.buckets) == len(text.rarities) == len(text.slopes),
    "encoded_rows": _are_rows,
    "networks.module": _is_network,
    "totals": _is_summing,
    "totals.simulated": _is_summing,
    "base_model": lambda fitted: 0 < fitted.n_guesses <= _MOST_DRAWS,
    "forecast.joint": lambda joint: max(joint.points_a_draw, joint.points_a_bin) <= _MOST_DRAWS,
    "forecast.coupled": lambda joint: (
        max(joint.points_a_bin, joint.fewest_ranked, joint.draws_of_a_total) <= _MOST_SIMULATED
    ),
    "forecast.coupling.flow": lambda flow: _can_fill(flow.state, flow.sizes[::3], flow.sizes),
    "density.chain": lambda chain: _can_fill(
        chain.weights, [chain.sizes["n_blocks"]], [*chain.sizes.values(), chain.most_redraws]
    ),
    "time.trend": lambda trend: trend.limits.shape == (2, len(trend.clocks)),
    "target.warp": lambda warp: len(warp.inputs) == len(warp.outputs) > 1,
}
