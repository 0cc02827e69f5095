"""Opening model files of format version 1, as the plain data of today's."""

import hashlib
import unicodedata
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from priorflow.distributions.forecasts import AmountForecast
from priorflow.distributions.joint import JointForecast
from priorflow.distributions.predictor import Constant, Pooling
from priorflow.members.networks.blueprint import Blueprint
from priorflow.members.networks.frozen import DrawnMlps, FrozenNetworks, TorchNetwork
from priorflow.members.networks.outputs import Outputs
from priorflow.plain import Arrays, Indices, Plain
from priorflow.storage.checks import check_parts
from priorflow.table.columns import CategoryColumn, Scaling, checksums
from priorflow.table.encoder import COLUMNS, Encoder
from priorflow.table.familiarity import Familiarity
from priorflow.table.levels import level_key
from priorflow.table.relations import Relations
from priorflow.table.vocabulary import Vocabulary
from priorflow.target.target import Target


@dataclass(frozen=True)
class VocabularyOfVersion1(Vocabulary, tag="levels.spelled"):
    """Levels of which some are one by today's rule, but were learned apart as `spellings`."""

    spellings: list[str]

    def positions(self, column: pd.Series) -> Indices:
        codes, values = pd.factorize(column, use_na_sentinel=False)
        exact = pd.Index(self.spellings, dtype=object).get_indexer([_spelling(v) for v in values])
        return np.where(exact[codes] >= 0, exact[codes], super().positions(column))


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
    familiarity = Familiarity(**_under("familiarity.", arrays))
    if estimator == "DensityEstimator":
        return state | _density(old, arrays) | {"_familiarity": familiarity}
    if estimator == "Classifier":
        outputs = Outputs("classes", len(old["classes"]))
        state |= {name: old[name] for name in ("classes", "classes_dtype")}
        state["class_prior_"] = np.array(old["class_prior"])
    else:
        head = _under("posterior.head.", arrays)
        outputs = Outputs(**old["head"], n_targets=len(old["targets"]), state=head)
        state |= {
            "_targets": [_target(target) for target in old["targets"]],
            "_sharing": None,
            "is_censored_": False,
            "_is_column": old["is_column"],
            "_conformal_tails": arrays.get("conformal_tails"),
        }
        if support := state["parameters"]["support"]:
            state["parameters"]["support"] = tuple(support)
    encoder = Encoder(_columns(old["encoder"]), familiarity)
    predictor = _networks(old["posterior"], _under("posterior.", arrays), outputs)
    if estimator == "Regressor" and len(targets := state.pop("_targets")) > 1:
        state |= {"_forecast": JointForecast(predictor, targets), "_baseline": None}
    elif estimator == "Regressor":
        state["_forecast"] = AmountForecast(predictor, targets[0])
        state["_baseline"] = AmountForecast(Constant(old["marginal"]), targets[0])
    return state | {
        "_encoder": encoder,
        "_predictor": predictor,
        "_relations": Relations(),
        "_references": None,
        "member_weights_": {"networks": 1.0},
    }


def _columns(encoder: dict[str, Any]) -> list[Any]:
    columns: list[Plain] = []
    for name, kind in encoder["kinds"].items():
        scalings = {
            number["part"]: Scaling(*(number[k] for k in ("centre", "width", "shift", "scale")))
            for number in encoder["numbers"]
            if number["column"] == name
        }
        if scalings or name in encoder["gaps"]:
            columns.append(COLUMNS[kind](name, scalings, name in encoder["gaps"]))  # type: ignore[arg-type, call-arg]
    for old in encoder["categories"]:
        n_levels, n_known = old["n_embedded"], len(old["levels"])
        means = np.reshape(old["means"], (len(old["means"]), n_known))
        rare = checksums([]) if 2 * n_levels >= n_known else None
        columns.append(
            CategoryColumn(old["column"], _vocabulary(old["levels"]), n_levels, means, rare)
        )
    return columns


def _networks(posterior: dict[str, Any], arrays: Arrays, outputs: Outputs) -> FrozenNetworks:
    """Draw the weights as version 1 did at every prediction: in float64, from one generator."""
    import torch
    from torch import nn

    from bayes.seeding import SeededBuilding
    from priorflow.members.networks.bodies import build_body
    from priorflow.members.networks.freezing import arrays_of, drawn, with_state

    blueprints = [Blueprint(**blueprint) for blueprint in posterior["networks"]]
    states = [_under(f"networks.{position}.", arrays) for position in range(len(blueprints))]
    n_draws, seed, knots = posterior["n_draws"], posterior["seed"], arrays["knots"]
    weights, width = arrays["weights"].astype(np.float64), float(arrays["width"])
    pooling = Pooling(weights / weights.sum(), float(arrays["spread"]), width)
    singles = [
        TorchNetwork(blueprint, state, knots, n_draws, seed)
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
    from priorflow.density.codec import TableCodec
    from priorflow.density.columns import Category, Quantity
    from priorflow.density.support import SupportMap

    def column(fields: Any) -> Category | Quantity:
        if "levels" in fields:
            return Category(**fields | {"levels": _vocabulary(fields["levels"])})
        support_map = fields["support_map"] and SupportMap(**fields["support_map"])
        return Quantity(**fields | {"scale": _target(fields["scale"]), "support_map": support_map})

    return {
        "_codec": TableCodec({name: column(fields) for name, fields in old["columns"].items()}),
        "_architecture": old["architecture"],
        "_gives_frames": old["gives_frames"],
        "network": _under("network.", arrays),
    }


def _target(fields: Any) -> Target:
    return Target(**fields | {name: tuple(fields[name]) for name in ("bend", "support")})


def _vocabulary(spellings: list[str]) -> Vocabulary:
    keys = [level_key(spelling) or "" for spelling in spellings]
    return (
        Vocabulary(keys) if len(set(keys)) == len(keys) else VocabularyOfVersion1(keys, spellings)
    )


def _spelling(value: Any) -> str:
    if pd.isna(value) is True:
        return ""
    if isinstance(value, Real) and not isinstance(value, bool) and float(value).is_integer():
        return str(int(value))  # type: ignore[call-overload]
    return " ".join(unicodedata.normalize("NFKC", str(value)).casefold().split())


def _under(prefix: str, arrays: Arrays) -> Arrays:
    return {name.removeprefix(prefix): a for name, a in arrays.items() if name.startswith(prefix)}
