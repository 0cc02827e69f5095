"""The networks' defaults: from a user's choices, the preset and a table's size to a `Plan`."""

import math
from dataclasses import dataclass, replace
from typing import Any

from priorflow.likelihoods.base import Likelihood
from priorflow.members.networks.outputs import FLOW_MODELS
from priorflow.members.networks.plan import LongerStart, Plan, Setting
from priorflow.members.task import Task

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
# The sizes of table at which the plan changes.
_SOME_ROWS, _MANY_ROWS, _VERY_MANY_ROWS = 4000, 10_000, 100_000
_SMALL_TABLE_STEPS = 750
_WANTED_HELD_ROWS, _MOST_FOLDS = 50, 3
_WIDEST_AT_FULL_RATE = 128
_ROWS_FOR_THE_WHOLE_KL = 3  # the weight of the KL falls from 1 to 0.1 as rows grow past these
_STEPS_AND_DRAWS = {"sampling": (2500, 128), "laplace": (1000, 128), "ensemble": (1000, 8)}
# With many columns for their rows, embeddings cost most of the time, and only add ways to overfit.
_MOST_EMBEDDED_COLUMNS, _ROWS_AN_EMBEDDED_COLUMN = 40, 30


@dataclass(kw_only=True, eq=False, repr=False)
class Choices:
    """What a user may say of the networks. See `Regressor`. None leaves the choice open."""

    model: str | None = None
    head: str | None = None
    embedding: str | None = None
    n_members: int | None = None
    hidden_size: int | None = None
    n_hidden: int | None = None
    n_blocks: int | None = None
    dropout: float | None = None
    inference: str | None = None
    weight_uncertainty: bool | None = None
    prior_sigma_1: float | None = None
    prior_sigma_2: float | None = None
    prior_pi: float | None = None
    kl_weight: float | None = None
    learning_rate: float | None = None
    batch_size: int | None = None
    max_steps: int | None = None
    patience: int | None = None


def make_plan(choices: Choices, task: Task, preset: str) -> Plan:
    model = choices.model or "ensemble"
    if model in FLOW_MODELS and task.likelihood.head != "density":  # the chances of atoms
        model = "bayesian_mlp"
    plan = _one_network(choices, task, preset, model)
    if model == "ensemble":
        plan = _as_ensemble(plan, choices, task, preset)
    elif plan.head not in FLOW_MODELS:
        plan = _with_scaled_layers(plan, len(task.training), preset)
    overrides: dict[str, Any] = {}
    if choices.kl_weight is not None:
        overrides |= {"kl_weight": choices.kl_weight, "table_kl_weight": choices.kl_weight}
    if choices.dropout is not None:
        overrides["dropout"] = choices.dropout
    n_rows, n_numbers = len(task.training), task.examples.rows.numbers.shape[1]
    is_wide = n_numbers > max(_MOST_EMBEDDED_COLUMNS, n_rows / _ROWS_AN_EMBEDDED_COLUMN)
    if choices.embedding == "none" or is_wide:
        overrides |= {"frequency": 0.0, "piecewise": 0.0}
    width, depth = (
        choices.hidden_size or plan.hidden_dims[0],
        _or(choices.n_hidden, len(plan.hidden_dims)),
    )
    return replace(
        plan,
        settings=tuple(replace(setting, **overrides) for setting in plan.settings),
        hidden_dims=(int(width),) * depth,
        prior=(
            _or(choices.prior_sigma_1, 1.0),
            _or(choices.prior_sigma_2, 0.002),
            _or(choices.prior_pi, plan.prior[2]),
        ),
        n_draws=None if choices.weight_uncertainty is False else plan.n_draws,
        steps=choices.max_steps or plan.steps,
        batch_size=choices.batch_size or plan.batch_size,
        learning_rate=choices.learning_rate or plan.learning_rate,
        patience=choices.patience or plan.patience,
    )


def _one_network(choices: Choices, task: Task, preset: str, model: str) -> Plan:
    n_rows, n_numbers, likelihood = (
        len(task.training),
        task.examples.rows.numbers.shape[1],
        task.likelihood,
    )
    head, head_size, head_width = _head(choices, likelihood, model, n_rows)
    is_flow = model in FLOW_MODELS
    kl_weight = 1.0 if model == "wide" else min(1.0, max(0.1, _ROWS_FOR_THE_WHOLE_KL / n_rows))
    return Plan(
        model=model,
        inference=choices.inference or "variational",
        learns=likelihood.head,
        head=head,
        head_size=head_size,
        head_width=head_width,
        settings=(Setting(kl_weight, kl_weight),),
        hidden_dims=(128 if likelihood.n_classes > 10 else 64,) * (1 if is_flow else 2),
        n_knots=16
        if model == "wide"
        else max(8, min(512, n_rows // 16, max(32, 4096 // n_numbers))),
        prior=(1.0, 0.002, 0.8),
        # Each draw costs a pass at prediction, and weights are surer when rows are many.
        n_draws=None if is_flow else 4 if n_rows >= _MANY_ROWS else 32,
        steps=_steps(n_rows, likelihood, preset),
        batch_size=128 if n_rows < _SOME_ROWS else 256 if n_rows < _VERY_MANY_ROWS else 512,
        learning_rate=3e-3 if is_flow else 1e-2,
        max_gradient_norm=5.0 if head in FLOW_MODELS else None,
        n_checks=25,
        patience=12,
        n_folds=1,
        longer_start=None,
        n_finalists=0,
    )


def _with_scaled_layers(plan: Plan, n_rows: int, preset: str) -> Plan:
    """Layers scale their inputs, so that the prior means the same at any width."""
    # A posterior narrows with the root of the rows. Started far narrower, a variational one has no
    # time to widen, and learns a small table by heart.
    first_sd = 0.8 / math.sqrt(n_rows)
    plan = replace(plan, hidden_gain=math.sqrt(2), first_sd=first_sd)
    if plan.inference == "variational":
        return plan
    steps, n_draws = _STEPS_AND_DRAWS[plan.inference]
    return replace(
        plan,
        n_draws=n_draws,
        hidden_dims=(32, 32),
        prior=(*plan.prior[:2], 1.0),
        steps=round(steps * {"fast": 0.4, "best": 2}.get(preset, 1)),
        batch_size=1024,
    )


def _as_ensemble(plan: Plan, choices: Choices, task: Task, preset: str) -> Plan:
    n_rows, is_weak = len(task.training), task.likelihood.is_weak
    has_few_labels, is_large = is_weak and n_rows < _SOME_ROWS, n_rows >= _MANY_ROWS
    settings = _settings(task, preset, has_few_labels, choices.n_members)
    width = max(plan.hidden_dims[0], 128 if n_rows >= 3 * _VERY_MANY_ROWS else 96 * is_large)
    rate = 3e-2 if has_few_labels else plan.learning_rate
    plan = replace(
        plan,
        settings=settings,
        hidden_dims=(width,) * (3 if is_large and not is_weak else 2),
        prior=(*plan.prior[:2], 1.0),
        learning_rate=rate * min(1, _WIDEST_AT_FULL_RATE / (choices.hidden_size or width)) ** 2,
    )
    if has_few_labels:
        plan = replace(plan, steps=round((150 + n_rows / 10) * (0.4 if preset == "fast" else 1)))
    # Networks that share a flow's weights cannot be trained apart: they get one round and fold.
    if plan.head not in FLOW_MODELS:
        plan = _in_rounds(
            replace(plan, n_checks=5, patience=None), choices, task, preset, has_few_labels
        )
    n_draws = max(2, (4 if is_large else 12) // (len(settings) * plan.n_folds))
    return replace(plan, n_draws=n_draws, keeps_means=task.has_fallback)


def _in_rounds(plan: Plan, choices: Choices, task: Task, preset: str, has_few_labels: bool) -> Plan:
    takes_all_folds = has_few_labels or task.needs_all_folds
    if takes_all_folds:
        plan = replace(plan, n_folds=min(5, len(task.folds)))
    if preset == "fast" or has_few_labels or not task.needs_refit:
        return plan
    has_all_settings = len(task.training) < _MANY_ROWS and choices.n_members is None
    plan = replace(
        plan, n_finalists=math.ceil(0.6 * len(SETTINGS if has_all_settings else plan.settings))
    )
    if takes_all_folds:
        return plan
    wanted_folds = math.ceil(_WANTED_HELD_ROWS / len(task.folds[0].held))
    n_settings, step_factor = (3, 4) if plan.steps <= _SMALL_TABLE_STEPS else (2, 2)
    # With little noise, larger steps do no harm.
    rate_factor = 1.0 if choices.learning_rate else 1.8
    start = LongerStart(n_settings=n_settings, step_factor=step_factor, rate_factor=rate_factor)
    n_folds = min(wanted_folds, _MOST_FOLDS, len(task.folds))
    return replace(plan, n_folds=n_folds, longer_start=None if choices.max_steps else start)


def _head(
    choices: Choices, likelihood: Likelihood, model: str, n_rows: int
) -> tuple[str, int, int]:
    if likelihood.head != "density":
        return likelihood.head, likelihood.n_classes or 1, 0
    if model in FLOW_MODELS:
        return model, choices.n_blocks or 2, max(choices.hidden_size or 32, 2)
    if choices.head == "spline":
        return "spline", choices.n_blocks or 1, 0
    is_mixture = choices.head == "mixture" or (model == "ensemble" and choices.head != "gaussian")
    return "mixture", (3 if n_rows < _MANY_ROWS else 5) if is_mixture else 1, 0


def _settings(
    task: Task, preset: str, has_few_labels: bool, n_members: int | None
) -> tuple[Setting, ...]:
    n_rows, menu = len(task.training), tuple[Setting, ...]()
    if has_few_labels:
        menu = SETTINGS_FOR_FEW_LABELS
    elif task.needs_all_folds:
        menu = SETTINGS[0], SETTINGS[5]
    else:  # dropout is for small tables
        menu = SETTINGS[: 2 if n_rows >= _VERY_MANY_ROWS else 4 if n_rows >= _SOME_ROWS else None]
    n_members = n_members or math.ceil(len(menu) / (2 if preset == "fast" else 1))
    menu = (*menu, *(setting for setting in SETTINGS if setting not in menu))
    return tuple(menu[member % len(menu)] for member in range(n_members))


def _steps(n_rows: int, likelihood: Likelihood, preset: str) -> int:
    steps = max(_SMALL_TABLE_STEPS, 9.5 * math.sqrt(n_rows))
    if not likelihood.is_weak:  # the shape of the noise keeps gaining from more
        steps = max(steps, min(n_rows / 10, 18 * math.sqrt(n_rows)))
    steps = min(100 + 4 * n_rows, steps)
    # On a larger table, longer networks overfit: there `best` only repeats the fit.
    factor = {"fast": 0.4, "best": 1.5 if n_rows < _MANY_ROWS else 1}.get(preset, 1)
    return round(steps * factor)


def _or(given: Any, default: Any) -> Any:
    return default if given is None else given
