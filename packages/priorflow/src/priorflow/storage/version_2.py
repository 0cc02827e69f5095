"""Opening model files of format version 2, as the plain data of today's.

That version stored each object under the name that its class then had.
"""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from priorflow.likelihoods.amounts import Amounts
from priorflow.likelihoods.base import Likelihood
from priorflow.likelihoods.classes import Classes
from priorflow.likelihoods.counts import Counts
from priorflow.members import Linear
from priorflow.plain import built
from priorflow.storage.former import FewReferences, PlainSimulation
from priorflow.storage.former_joint import FlowForecast
from priorflow.table.text import Hashing

_TAGS = {
    "Accrued": "forecast.accrued",
    "Amounts": "forecast.amounts",
    "Blueprint": "networks.architecture",
    "Boosted": "trees.booster",
    "Category": "density.category",
    "CategoryColumn": "column.categorical",
    "Constant": "marginal.mixture",
    "ConstantRate": "marginal.rate",
    "ConstantShares": "marginal.shares",
    "Counts": "forecast.counts",
    "DateColumn": "column.date",
    "Dispersion": "errors.counts",
    "DrawnMlps": "networks.draws",
    "Drifting": "time.drift",
    "Encoder": "columns",
    "Familiarity": "training_region",
    "Fitted": "base_model",
    "Forest": "member.forest",
    "FrozenNetworks": "networks",
    "Grove": "forest.nodes",
    "JointForecast": FlowForecast.tag,
    "Kernel": "member.kernel",
    "Linear": "member.linear",
    "Networks": "member.networks",
    "Noise": "errors.normal",
    "NumberColumn": "column.numeric",
    "Outputs": "networks.head",
    "Pool": "stack",
    "Pooling": "stack.weights",
    "Quantity": "density.quantity",
    "Reading": "text.ridge",
    "Relations": "column_roles",
    "Rows": "encoded_rows",
    "Scaling": "column.scaling",
    "Sharing": "shared_errors",
    "Shifted": "shift",
    "SupportMap": "density.support",
    "TableCodec": "density.table",
    "Target": "target",
    "Temperature": "errors.classes",
    "TextColumn": "column.text",
    "TorchNetwork": "networks.module",
    "Trees": "member.trees",
    "Trend": "time.trend",
    "Vocabulary": "levels",
    "VocabularyOfVersion1": "levels.spelled",
    "Warp": "target.warp",
    "WithAtoms": "forecast.atoms",
}
_SUMMING = PlainSimulation(
    n_values=4_000_000, draws_of_a_total=(400, 10_000), fewest_joint_draws=400
)
# The fields that have been added since, with what that release had in its code. They are spelled
# out so that no change of a default reaches an old file.
_ADDED: dict[str, dict[str, Any]] = {
    "Accrued": {"summing": _SUMMING},
    "Amounts": {"summing": _SUMMING},
    "Blueprint": {"hidden_gain": None, "output_gains": []},
    "CategoryColumn": {"n_lone": 0, "n_rare": 0},
    "Counts": {"summing": _SUMMING, "limits": (12.0, 1e-5)},
    "DateColumn": {"zone": "UTC", "follows_offsets": False, "is_odd": None},
    "Dispersion": {"smallest_rate": 0.005},
    "Encoder": {"shows_gaps": None, "most_flags": 100},
    "Fitted": {"noise_scale": None, "n_guesses": 7},
    "Forest": {"prior_share": 0.02},
    "JointForecast": {"smallest_scale": 1e-3, "points_a_draw": 64, "points_a_bin": 16},
    "Noise": {"matched_sds": 0.0},
    "Outputs": {
        "smoothing": 0.0,
        "largest_log_scale": 1.0,
        "largest_offset": 6.0,
        "largest_log_ratio": 1.5,
        "first_log_excess": -2.0,
        "n_conditions": 16,
    },
    "Pooling": {"moves_draws": True},
    "Quantity": {"largest_coordinate": 1e6},
    "Rows": {"novelty": None, "most_flags": 100},
    "Scaling": {"largest": 100.0},
    "Shifted": {"variance": 0.0, "in_sds": False, "target": None, "full_sd": 1.0, "reach": 4.0},
    "Target": {
        "is_linear": False,
        "follow_up": None,
        "end_bins": None,
        "soft_bounds": (-math.inf, math.inf),
        "leaks": (0.0, 0.0),
        "floor_in_sds": 1e-3,
        "floor_in_steps": 0.05,
        "quadrature_reach": 6.0,
    },
    "TorchNetwork": {"draws": {}, "is_linearised": False},
    "Trend": {"span": math.inf, "bend": 0.0},
    "Vocabulary": {"hashes": None},
    "VocabularyOfVersion1": {"hashes": None},
    "WithAtoms": {"summing": _SUMMING},
}
_NGRAMS = {
    "counts": ("word", (1, 1), 3),
    "word": ("word", (1, 1), None),
    "pairs": ("word", (1, 2), None),
    "char_wb": ("char_wb", (3, 5), None),
}


def upgrade_state(state: dict[str, Any]) -> dict[str, Any]:
    """An estimator's state of today. The objects in it are already upgraded."""
    if (references := state.get("_references")) is not None:
        state["_references"] = FewReferences(references, state["_encoder"].owners(references))
    return {"recipe_": None} | state


def upgraded(old_name: str, /, **contents: Any) -> Any:
    """Today's object for one that version 2 would have stored with these fields."""
    tag, contents = upgrade(old_name, contents)
    return built(tag, **contents)


def upgrade(name: str, contents: dict[str, Any]) -> tuple[str, dict[str, Any]]:
    """A stored object's tag and contents of today. The objects inside it are already upgraded."""
    contents = _ADDED.get(name, {}) | contents
    if name == "Boosted":
        n_classes = len(contents["start"]) if len(contents["start"]) > 1 else 0
        contents["likelihood"] = _likelihood(n_classes, contents.pop("is_rate"))
    elif name == "Fitted" and type(contents["member"]).predict is Linear.predict:
        state = contents["state"]
        state["likelihood"] = _likelihood(state.pop("n_classes"), state.pop("is_rate"))
    elif name == "Reading":
        contents["hashing"] = Hashing(*_NGRAMS[contents.pop("ngrams")], 2**20, 5000)
    elif name == "Category":
        counts = contents["counts"]
        enough = min(20, max(2, 0.02 * sum(counts)))
        contents["n_states"] = min(sum(n >= enough for n in counts[:200]) + 1, len(counts))
    elif name == "CategoryColumn":
        contents["expects_new"] = (rare := contents.pop("rare")) is None
        if rare is not None and len(rare):
            return "column.categorical.crc32", contents | {"rare": rare}
    elif name == "Pool":
        contents["pooling"] = replace(contents["pooling"], moves_draws=False)
    return _TAGS[name], contents


def _likelihood(n_classes: int, is_rate: bool) -> Likelihood:
    """As far as a member's predictions need it."""
    if not isinstance(is_rate, bool):
        raise ValueError("a member does not say whether it learned rates")
    if n_classes:
        return Classes(np.full(n_classes, 1 / n_classes))
    return Counts(largest_log_rate=12.0) if is_rate else Amounts()
