"""Opening model files of format version 2, as the plain data of today's.

That version stored each object under the name that its class then had.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from priorflow.likelihoods.amounts import Amounts
from priorflow.likelihoods.base import Likelihood
from priorflow.likelihoods.classes import Classes
from priorflow.likelihoods.counts import Counts
from priorflow.members import Linear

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
    "JointForecast": "forecast.joint",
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
# What an estimator stores today, and did not then.
LACKING = {"recipe_": None, "_sketch": None}


def upgrade(name: str, contents: dict[str, Any]) -> tuple[str, dict[str, Any]]:
    """A stored object's tag and contents of today. The objects inside it are already upgraded."""
    if name == "Boosted":
        n_classes = len(contents["start"]) if len(contents["start"]) > 1 else 0
        contents["likelihood"] = _likelihood(n_classes, contents.pop("is_rate"))
    elif name == "Fitted" and type(contents["member"]).predict is Linear.predict:
        state = contents["state"]
        state["likelihood"] = _likelihood(state.pop("n_classes"), state.pop("is_rate"))
    elif name == "Noise":
        contents["matched_sds"] = 0.0
    elif name == "Pool":
        contents["pooling"] = replace(contents["pooling"], moves_draws=False)
    return _TAGS[name], contents


def _likelihood(n_classes: int, is_rate: bool) -> Likelihood:
    """As far as a member's predictions need it."""
    if not isinstance(is_rate, bool):
        raise ValueError("a member does not say whether it learned rates")
    if n_classes:
        return Classes(np.full(n_classes, 1 / n_classes))
    return Counts() if is_rate else Amounts()
