"""The networks' defaults: from the options and a table's size to a plan for training."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from priorflow.members.networks.outputs import FLOW_MODELS, Outputs
from priorflow.members.task import Task

_SMALL_TABLE_STEPS = 750
_WANTED_HELD_ROWS, _MOST_FOLDS = 50, 3


@dataclass(frozen=True)
class Setting:
    """How one member is regularised. The last three are those of `bayes.Member`."""

    kl_weight: float
    table_kl_weight: float  # for the tables that levels and knots are looked up in
    frequency: float = 0.0
    piecewise: float = 0.0
    dropout: float = 0.0

    def member(self) -> dict[str, float]:
        return {"frequency": self.frequency, "piecewise": self.piecewise, "dropout": self.dropout}


# From nearly free, for simulated tables, to strongly held back, for small noisy ones. The order
# keeps the first few diverse, because a smaller ensemble takes only those.
SETTINGS = (
    Setting(0.1, 0.5, frequency=0.03),
    Setting(0.03, 0.15, frequency=0.5),
    Setting(0.04, 0.8, dropout=0.7),
    Setting(0.05, 0.15, frequency=0.3, piecewise=0.5),
    Setting(0.05, 0.4, frequency=0.1, piecewise=0.5, dropout=0.25),
    Setting(0.01, 0.05, frequency=0.1),
    Setting(0.08, 0.3, frequency=2.0),
)


@dataclass(frozen=True, kw_only=True)
class Plan:
    settings: list[Setting]  # one member each, for each fold, in the first round
    n_finalists: int  # members of the second round
    n_folds: int
    pools: bool  # whether the members' weights and calibration are fitted
    n_draws: int | None
    hidden_dims: list[int]
    n_knots: int
    prior: tuple[float, float, float]
    steps: int
    batch_size: int
    learning_rate: float
    n_checks: int
    patience: int | None
    max_gradient_norm: float | None
    may_run_longer: bool

    def longer(self, weights: Sequence[float]) -> "Plan":
        """A new start with twice the steps, for the few settings that have the most `weights`."""
        n_members = min(len(self.settings), 3 if self.steps <= _SMALL_TABLE_STEPS else 2)
        settings = [self.settings[owner] for owner in apportion(weights, n_members)]
        return replace(
            self,
            settings=settings,
            n_finalists=n_members,
            steps=2 * self.steps,
            may_run_longer=False,
        )


def choose_outputs(task: Task, options: Mapping[str, Any]) -> Outputs:
    if task.examples.n_classes:
        return Outputs("classes", task.examples.n_classes)
    model, head, n_blocks = options["model"], options["head"], options["n_blocks"]
    n_targets = len(task.examples.targets)
    if model in FLOW_MODELS or n_targets > 1:
        width = max(options["hidden_size"] or 32, 2 * n_targets)
        return Outputs(model if model in FLOW_MODELS else "nsf", n_blocks or 2, n_targets, width)
    if head == "spline":
        return Outputs("spline", n_blocks or 1)
    if head == "gaussian" or (head == "auto" and model != "ensemble"):
        return Outputs("mixture", 1)
    return Outputs("mixture", 3 if len(task.training) < 10_000 else 5)


def make_plan(task: Task, options: Mapping[str, Any], outputs: Outputs) -> Plan:
    """Fill in every one of the `options` that is None."""

    def chosen(name: str, default: Any) -> Any:
        return default if options[name] is None else options[name]

    n_rows, n_numbers = len(task.training), task.examples.rows.numbers.shape[1]
    n_classes, model, is_fast = task.examples.n_classes, options["model"], task.is_fast
    head_has_weights, is_ensemble = outputs.kind in FLOW_MODELS, model == "ensemble"
    n_members = chosen("n_members", 4 if is_fast else len(SETTINGS))
    settings = [Setting(1.0, 1.0) if model == "wide" else Setting(0.1, 0.1)]
    if is_ensemble:
        settings = [SETTINGS[member % len(SETTINGS)] for member in range(n_members)]
    overrides = {n: options[n] for n in ("kl_weight", "dropout") if options[n] is not None}
    if "kl_weight" in overrides:
        overrides["table_kl_weight"] = overrides["kl_weight"]
    if options["embedding"] == "none":
        overrides |= {"frequency": 0.0, "piecewise": 0.0}

    steps = max(_SMALL_TABLE_STEPS, 9.5 * math.sqrt(n_rows))
    if not n_classes:  # the shape of the noise keeps gaining from more
        steps = max(steps, n_rows / 12)
    steps = min(100 + 4 * n_rows, steps, 5000)
    # Members that share a head's weights cannot be trained apart, so they get a single round.
    has_two_rounds = is_ensemble and not is_fast and not head_has_weights
    wanted_folds = math.ceil(_WANTED_HELD_ROWS / len(task.folds[0].held)) if has_two_rounds else 1
    is_variational = options["weight_uncertainty"] and model not in FLOW_MODELS
    n_hidden = chosen("n_hidden", 1 if model in FLOW_MODELS else 2)
    pi = chosen("prior_pi", 1.0 if is_ensemble else 0.8)
    stops_early = not is_ensemble or head_has_weights
    # Each draw costs a pass at prediction, and weights are less in doubt when rows are many.
    n_draws = 32 if n_rows < 20_000 else 16 if n_rows < 100_000 else 8
    return Plan(
        settings=[replace(setting, **overrides) for setting in settings],
        n_finalists=math.ceil(0.7 * n_members) if has_two_rounds else 0,
        n_folds=min(wanted_folds, _MOST_FOLDS, len(task.folds)),
        pools=is_ensemble,
        n_draws=max(1, n_draws // len(settings)) if is_variational else None,
        hidden_dims=[int(chosen("hidden_size", 128 if n_classes > 10 else 64))] * n_hidden,
        n_knots=16
        if model == "wide"
        else max(8, min(512, n_rows // 16, max(32, 4096 // n_numbers))),
        prior=(options["prior_sigma_1"], options["prior_sigma_2"], pi),
        steps=chosen("max_steps", round(steps * (0.5 if is_fast else 1))),
        batch_size=chosen("batch_size", 128 if n_rows < 4000 else 256),
        learning_rate=chosen("learning_rate", 3e-3 if model in FLOW_MODELS else 1e-2),
        n_checks=25 if stops_early else 5,
        patience=chosen("patience", 12 if stops_early else None),
        max_gradient_norm=5.0 if head_has_weights else None,
        may_run_longer=has_two_rounds and options["max_steps"] is None,
    )


def apportion(weights: Sequence[float], n_seats: int) -> list[int]:
    """Share out seats in proportion to `weights` (Sainte-Laguë), as each seat's owner."""
    owners: list[int] = []
    for _ in range(n_seats):
        claims = [weight / (2 * owners.count(i) + 1) for i, weight in enumerate(weights)]
        owners.append(claims.index(max(claims)))
    return sorted(owners)
