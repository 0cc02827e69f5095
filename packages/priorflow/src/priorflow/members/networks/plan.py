"""The networks' defaults: from the options and a table's size to a plan for training."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from priorflow.members.networks.outputs import FLOW_MODELS, Outputs
from priorflow.members.task import Task

_SMALL_TABLE_STEPS = 750
_LONGER_STEPS = 4  # times the first steps, on a small table
_LONGER_RATE = 1.8  # of the first rate: with little noise, larger steps do no harm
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
    Setting(0.05, 0.15, frequency=0.3, piecewise=0.5),
    Setting(0.01, 0.05, frequency=0.1),
    Setting(0.08, 0.3, frequency=2.0),
    Setting(0.04, 0.8, dropout=0.7),
    Setting(0.05, 0.4, frequency=0.1, piecewise=0.5, dropout=0.25),
)
# A label says little, so a small table of classes is soon learned by heart, and a fifth of it
# cannot tell settings apart. It gets these, for few steps, on every fold.
SETTINGS_FOR_FEW_LABELS = (
    Setting(0.3, 0.5, frequency=0.03),
    Setting(0.1, 0.3, frequency=0.2, dropout=0.3),
)
FEW_LABELS = 4000
SETTINGS_FOR_ALL_FOLDS = (SETTINGS[0], SETTINGS[5])
_NO_DROPOUT_ROWS = 4000  # from here the first four settings suffice
# From this many rows the networks underfit, and are wider.
MANY_ROWS, VERY_MANY_ROWS = 10_000, 100_000
_WIDTH, WIDTH_FOR_MANY_ROWS, _WIDEST_AT_FULL_RATE = 64, 96, 128
# With many columns for their rows, embeddings cost most of the time, and only add ways to overfit.
MOST_EMBEDDED_COLUMNS, ROWS_AN_EMBEDDED_COLUMN = 40, 30
# A posterior narrows with the root of the rows. Started far narrower, a variational one has no
# time to widen, and learns a small table by heart.
_FIRST_SD = 0.8
_ROWS_FOR_THE_WHOLE_KL = 3  # the weight of the KL falls from 1 to 0.1 as rows grow past these
_SCALED_RATE = 5e-2  # where layers scale their inputs, weights are some five times as large
# For the methods that go through `bayes.fit`.
_STEPS_AND_DRAWS = {"sampling": (2500, 128), "laplace": (1000, 128), "ensemble": (1000, 8)}
_WIDTH_FOR_A_POSTERIOR, _BATCH_FOR_A_POSTERIOR = 32, 1024


@dataclass(frozen=True, kw_only=True)
class Plan:
    model: str
    inference: str
    device: Any
    crosses: list[tuple[int, int]]  # pairs of positions among the numbers, followed by the codes
    settings: list[Setting]  # one member each, for each fold, in the first round
    n_finalists: int  # members of the second round
    n_folds: int
    pools: bool  # whether the members' weights and calibration are fitted
    n_draws: int | None
    hidden_dims: list[int]
    n_knots: int
    prior: tuple[float, float, float]
    hidden_gain: float | None  # see `Blueprint`
    first_sd: float | None  # of the variational posterior, where not the layers' own
    steps: int
    batch_size: int
    learning_rate: float
    n_checks: int
    patience: int | None
    max_gradient_norm: float | None
    may_run_longer: bool

    def longer(self, weights: Sequence[float], may_hurry: bool) -> "Plan":
        """A new start with more steps, for the few settings that have the most `weights`."""
        is_small = self.steps <= _SMALL_TABLE_STEPS
        n_members = min(len(self.settings), 3 if is_small else 2)
        settings = [self.settings[owner] for owner in apportion(weights, n_members)]
        return replace(
            self,
            settings=settings,
            n_finalists=n_members,
            n_draws=self.n_draws and 2 * self.n_draws,
            steps=self.steps * (_LONGER_STEPS if is_small else 2),
            learning_rate=self.learning_rate * (_LONGER_RATE if may_hurry else 1),
            may_run_longer=False,
        )


def choose_outputs(task: Task, options: Mapping[str, Any]) -> Outputs:
    if task.examples.n_classes:
        return Outputs("classes", task.examples.n_classes)
    if task.examples.is_rate:
        return Outputs("rates", 1)
    model, head, n_blocks = options["model"], options["head"], options["n_blocks"]
    n_targets = len(task.examples.targets)
    if model in FLOW_MODELS or n_targets > 1:
        width = max(options["hidden_size"] or 32, 2 * n_targets)
        return Outputs(model if model in FLOW_MODELS else "nsf", n_blocks or 2, n_targets, width)
    if head == "spline":
        return Outputs("spline", n_blocks or 1)
    if head == "gaussian" or (head == "auto" and model != "ensemble"):
        return Outputs("mixture", 1)
    # A long tail's map magnifies a stray component, until it rules an odd row's mean.
    is_bent = task.examples.targets[0].is_bent and not task.examples.is_censored
    low, high = task.examples.observed.take(task.training)[:2]
    reach = (float(low.min()), float(high.max())) if is_bent else None
    return Outputs("mixture", 3 if len(task.training) < MANY_ROWS else 5, reach=reach)


def make_plan(task: Task, options: Mapping[str, Any], outputs: Outputs) -> Plan:
    """Fill in every one of the `options` that is None."""

    def chosen(name: str, default: Any) -> Any:
        return default if options[name] is None else options[name]

    n_rows, n_numbers = len(task.training), task.examples.rows.numbers.shape[1]
    n_classes, model, is_fast = task.examples.n_classes, options["model"], task.is_fast
    head_has_weights, is_ensemble = outputs.kind in FLOW_MODELS, model == "ensemble"
    says_little = n_classes > 0 or task.examples.is_rate or task.examples.is_censored
    has_few_labels = is_ensemble and says_little and n_rows < FEW_LABELS
    menu = _menu(task, has_few_labels)
    n_members = chosen("n_members", math.ceil(len(menu) / 2) if is_fast else len(menu))
    kl_weight = float(min(1, max(0.1, _ROWS_FOR_THE_WHOLE_KL / n_rows)))
    settings = [Setting(1.0, 1.0) if model == "wide" else Setting(kl_weight, kl_weight)]
    if is_ensemble:
        menu = (*menu, *(setting for setting in SETTINGS if setting not in menu))
        settings = [menu[member % len(menu)] for member in range(n_members)]
    overrides = {n: options[n] for n in ("kl_weight", "dropout") if options[n] is not None}
    if "kl_weight" in overrides:
        overrides["table_kl_weight"] = overrides["kl_weight"]
    is_wide = n_numbers > max(MOST_EMBEDDED_COLUMNS, n_rows / ROWS_AN_EMBEDDED_COLUMN)
    if options["embedding"] == "none" or is_wide:
        overrides |= {"frequency": 0.0, "piecewise": 0.0}

    # Members that share a head's weights cannot be trained apart, so they get a single round.
    has_two_rounds = is_ensemble and not (is_fast or head_has_weights or has_few_labels)
    has_two_rounds &= task.needs_refit
    wanted_folds = math.ceil(_WANTED_HELD_ROWS / len(task.folds[0].held)) if has_two_rounds else 1
    is_thorough = has_few_labels or task.needs_all_folds or task.is_best
    is_thorough &= is_ensemble and not head_has_weights
    n_folds = min(5 if is_thorough else min(wanted_folds, _MOST_FOLDS), len(task.folds))
    rate = 3e-3 if model in FLOW_MODELS else 3e-2 if has_few_labels else 1e-2
    is_scaled = model in ("bayesian_mlp", "wide") and not head_has_weights
    rate = _SCALED_RATE if is_scaled else rate
    steps, batch_size, width = _size(task, says_little, has_few_labels)
    width = max(width if is_ensemble else _WIDTH, 128 * (n_classes > 10))
    if is_ensemble:
        rate *= min(1, _WIDEST_AT_FULL_RATE / chosen("hidden_size", width)) ** 2
    is_variational = options["weight_uncertainty"] and model not in FLOW_MODELS
    n_hidden = chosen(
        "n_hidden",
        1
        if model in FLOW_MODELS
        else 2 + (is_ensemble and n_rows >= MANY_ROWS and not says_little),
    )
    pi = chosen("prior_pi", 1.0 if is_ensemble else 0.8)
    stops_early = not is_ensemble or head_has_weights
    # Each draw costs a pass at prediction, and weights are less in doubt when rows are many.
    n_draws = 4 if n_rows >= MANY_ROWS else 12 if is_ensemble else 32
    n_finalists = math.ceil(0.6 * n_members)
    if n_rows < MANY_ROWS and options["n_members"] is None:
        n_finalists = math.ceil(0.6 * len(SETTINGS))
    plan = Plan(
        model=model,
        inference=options["inference"],
        device=options["device"],
        crosses=options["crosses"],
        hidden_gain=math.sqrt(2) if is_scaled else None,
        first_sd=_FIRST_SD / math.sqrt(n_rows) if is_scaled else None,
        settings=[replace(setting, **overrides) for setting in settings],
        n_finalists=n_finalists if has_two_rounds else 0,
        n_folds=n_folds,
        pools=is_ensemble,
        n_draws=max(2, n_draws // (len(settings) * n_folds)) if is_variational else None,
        hidden_dims=[int(chosen("hidden_size", width))] * n_hidden,
        n_knots=16
        if model == "wide"
        else max(8, min(512, n_rows // 16, max(32, 4096 // n_numbers))),
        prior=(options["prior_sigma_1"], options["prior_sigma_2"], pi),
        steps=chosen("max_steps", steps),
        batch_size=chosen("batch_size", batch_size),
        learning_rate=chosen("learning_rate", rate),
        n_checks=25 if stops_early else 5,
        patience=chosen("patience", 12 if stops_early else None),
        max_gradient_norm=5.0 if head_has_weights else None,
        may_run_longer=has_two_rounds and not is_thorough and options["max_steps"] is None,
    )
    if plan.inference == "variational":
        return plan
    steps, n_draws = _STEPS_AND_DRAWS[plan.inference]
    return replace(
        plan,
        pools=plan.inference != "sampling",  # a mode says little about the noise of new rows
        n_draws=n_draws,
        hidden_dims=[int(chosen("hidden_size", _WIDTH_FOR_A_POSTERIOR))] * n_hidden,
        prior=(*plan.prior[:2], chosen("prior_pi", 1.0)),
        steps=chosen("max_steps", round(steps * (0.4 if is_fast else 2 if task.is_best else 1))),
        batch_size=chosen("batch_size", _BATCH_FOR_A_POSTERIOR),
    )


def _menu(task: Task, has_few_labels: bool) -> tuple[Setting, ...]:
    n_rows = len(task.training)
    if has_few_labels:
        return SETTINGS_FOR_FEW_LABELS + SETTINGS[1:3] * task.is_best
    if task.needs_all_folds:
        return SETTINGS_FOR_ALL_FOLDS
    return SETTINGS[: 2 if n_rows >= VERY_MANY_ROWS else 4 if n_rows >= _NO_DROPOUT_ROWS else None]


def _size(task: Task, says_little: bool, has_few_labels: bool) -> tuple[int, int, int]:
    """A round's steps, its batches' rows, and the hidden layers' width."""
    n_rows = len(task.training)
    batch_size = 128 if n_rows < 4000 else 256 if n_rows < VERY_MANY_ROWS else 512
    steps = max(_SMALL_TABLE_STEPS, 9.5 * math.sqrt(n_rows))
    if not says_little:  # the shape of the noise keeps gaining from more
        steps = max(steps, min(n_rows / 10, 18 * math.sqrt(n_rows)))
    steps = 150 + n_rows / 10 if has_few_labels else min(100 + 4 * n_rows, steps)
    width = (
        _WIDTH
        if n_rows < MANY_ROWS
        else WIDTH_FOR_MANY_ROWS
        if n_rows < 3 * VERY_MANY_ROWS
        else 128
    )
    # On a larger table, wider or longer networks overfit: there `best` only has more of them.
    if task.is_best and not has_few_labels and n_rows < MANY_ROWS:
        steps *= 1.5
    return round(steps * (0.4 if task.is_fast else 1)), batch_size, width


def apportion(weights: Sequence[float], n_seats: int) -> list[int]:
    """Share out seats in proportion to `weights` (Sainte-Laguë), as each seat's owner."""
    owners: list[int] = []
    for _ in range(n_seats):
        claims = [weight / (2 * owners.count(i) + 1) for i, weight in enumerate(weights)]
        owners.append(claims.index(max(claims)))
    return sorted(owners)
