"""Opening model files of format version 1, by way of what version 2 would have stored."""

import hashlib
from dataclasses import replace
from typing import Any

import numpy as np

from priorflow.members.networks.frozen import DrawnMlps, FrozenNetworks
from priorflow.members.networks.outputs import Outputs
from priorflow.plain import Arrays
from priorflow.storage.checks import check_parts
from priorflow.storage.version_2 import upgraded
from priorflow.table.levels import level_key


def is_intact(header: dict[str, Any], arrays: Arrays) -> bool:
    digest = hashlib.sha256(str(header.get("state")).encode())
    for name, array in sorted(arrays.items()):
        digest.update(name.encode())
        digest.update(array.tobytes())
        # The checksum left the types out, and these are the only ones that were written.
        kinds = ("float64",) if name == "conformal_tails" else ("float32", "bool", "int64")
        if array.dtype.name not in kinds:
            return False
    return bool(digest.hexdigest() == header["sha256"])


def migrate(estimator: str, old: dict[str, Any], arrays: Arrays) -> dict[str, Any]:
    state = {
        "parameters": old["parameters"],
        "column_kinds_": old["column_kinds"],
        "has_names": old["has_names"],
        "target_name_": old["target_name"],
        "metadata_": old["metadata"],
        "validation_nll_": old["validation_nll"],
        "history_": old["history"],
    }
    familiarity = upgraded("Familiarity", **_under("familiarity.", arrays))
    if estimator == "DensityEstimator":
        return state | _density(old, arrays) | {"_familiarity": familiarity}
    state |= _classifier(old, arrays) if estimator == "Classifier" else _regressor(old, arrays)
    return state | {
        "_encoder": upgraded("Encoder", columns=_columns(old["encoder"]), familiarity=familiarity),
        "_relations": upgraded("Relations", group_by=None, order_by=None, exposure=None),
        "_references": None,
        "member_weights_": {"networks": 1.0},
    }


def _classifier(old: dict[str, Any], arrays: Arrays) -> dict[str, Any]:
    outputs = _outputs(kind="classes", size=len(old["classes"]), n_targets=1, state={})
    return {
        "classes": old["classes"],
        "classes_dtype": old["classes_dtype"],
        "class_prior_": np.array(old["class_prior"]),
        "_predictor": _networks(old["posterior"], _under("posterior.", arrays), outputs),
    }


def _regressor(old: dict[str, Any], arrays: Arrays) -> dict[str, Any]:
    targets, head = [_target(each) for each in old["targets"]], _under("posterior.head.", arrays)
    outputs = _outputs(**old["head"], n_targets=len(targets), state=head)
    predictor = _networks(old["posterior"], _under("posterior.", arrays), outputs)
    if len(targets) > 1:
        forecast, baseline = upgraded("JointForecast", predictor=predictor, targets=targets), None
    else:
        forecast = upgraded("Amounts", predictor=predictor, target=targets[0])
        baseline = replace(forecast, predictor=upgraded("Constant", summary=old["marginal"]))
    support = old["parameters"]["support"]
    return {
        "parameters": old["parameters"] | {"support": support and tuple(support)},
        "_forecast": forecast,
        "_baseline": baseline,
        "_sharing": None,
        "is_censored_": False,
        "_is_column": old["is_column"],
        "_conformal_tails": arrays.get("conformal_tails"),
    }


def _columns(encoder: dict[str, Any]) -> list[Any]:
    columns, fields = [], ("centre", "width", "shift", "scale")
    for name, kind in encoder["kinds"].items():
        scalings = {
            number["part"]: upgraded("Scaling", **{field: number[field] for field in fields})
            for number in encoder["numbers"]
            if number["column"] == name
        }
        if scalings or name in encoder["gaps"]:
            stored_as = {"numeric": "NumberColumn", "date": "DateColumn"}[kind]
            has_gaps = name in encoder["gaps"]
            columns.append(upgraded(stored_as, name=name, scalings=scalings, has_gaps=has_gaps))
    for old in encoder["categories"]:
        n_levels, n_known = old["n_embedded"], len(old["levels"])
        means = np.reshape(old["means"], (len(old["means"]), n_known))
        rare: Any = [] if 2 * n_levels >= n_known else None
        levels = {"levels": _vocabulary(old["levels"]), "n_levels": n_levels, "rare": rare}
        columns.append(upgraded("CategoryColumn", name=old["column"], means=means, **levels))
    return columns


def _networks(posterior: dict[str, Any], arrays: Arrays, outputs: Outputs) -> FrozenNetworks:
    """Draw the weights as version 1 did at every prediction: in float64, from one generator."""
    import torch
    from torch import nn

    from bayes.seeding import SeededBuilding
    from priorflow.members.networks.bodies import build_body
    from priorflow.members.networks.freezing import arrays_of, drawn, with_state

    blueprints = [upgraded("Blueprint", **blueprint) for blueprint in posterior["networks"]]
    states = [_under(f"networks.{position}.", arrays) for position in range(len(blueprints))]
    n_draws, seed, knots = posterior["n_draws"], posterior["seed"], arrays["knots"]
    weights, width = arrays["weights"].astype(np.float64), float(arrays["width"])
    weights, spread = weights / weights.sum(), float(arrays["spread"])
    pooling = upgraded("Pooling", weights=weights, spread=spread, width=width, bias=None)
    shared = {"knots": knots, "n_draws": n_draws, "seed": seed}
    singles = [
        upgraded("TorchNetwork", blueprint=blueprint, state=state, **shared)
        for blueprint, state in zip(blueprints, states, strict=True)
    ]
    check_parts({"networks": singles})  # before memory is set aside for them
    with SeededBuilding():
        bodies = [build_body(blueprint, torch.tensor(knots)) for blueprint in blueprints]
    networks: Any = nn.ModuleList(map(with_state, bodies, states))
    if blueprints[0].kind != "ensemble":
        return FrozenNetworks([singles[0]], outputs, pooling)
    with drawn(networks, n_draws, seed):
        frozen = [DrawnMlps(*arrays_of(network.held_weights())) for network in networks]
    if outputs.kind != "classes":
        # The width was applied before the limits on the scales, as a larger bias is.
        is_mixture, n = outputs.kind == "mixture" and outputs.size > 1, outputs.n_targets
        scales = slice(-outputs.size, None) if is_mixture else slice(n, 2 * n)
        for body in frozen:
            body.layers[-1][..., -1, scales] += np.log(width)
        pooling = replace(pooling, width=1.0)
    return FrozenNetworks([*frozen], outputs, pooling)


def _density(old: dict[str, Any], arrays: Arrays) -> dict[str, Any]:
    def column(fields: Any) -> Any:
        if "levels" in fields:
            return upgraded("Category", **fields | {"levels": _vocabulary(fields["levels"])})
        support_map = fields["support_map"] and upgraded("SupportMap", **fields["support_map"])
        scale = _target(fields["scale"])
        return upgraded("Quantity", **fields | {"scale": scale, "support_map": support_map})

    columns = {name: column(fields) for name, fields in old["columns"].items()}
    return {
        "_codec": upgraded("TableCodec", columns=columns),
        "_architecture": old["architecture"],
        "_gives_frames": old["gives_frames"],
        "network": _under("network.", arrays),
    }


def _outputs(**fields: Any) -> Outputs:
    return upgraded("Outputs", **{"width": 0, "reach": None} | fields)


def _target(fields: Any) -> Any:
    pairs = {name: tuple(fields[name]) for name in ("bend", "support")}
    return upgraded("Target", **fields | pairs, warp=None)


def _vocabulary(spellings: list[str]) -> Any:
    keys = [level_key(spelling) or "" for spelling in spellings]
    if len(set(keys)) == len(keys):
        return upgraded("Vocabulary", keys=keys)
    return upgraded("VocabularyOfVersion1", keys=keys, spellings=spellings)


def _under(prefix: str, arrays: Arrays) -> Arrays:
    return {name.removeprefix(prefix): a for name, a in arrays.items() if name.startswith(prefix)}
