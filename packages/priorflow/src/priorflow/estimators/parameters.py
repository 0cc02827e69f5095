"""The keywords of `Regressor` and `Classifier`: their defaults, and what they may be.

As dataclasses they give the estimators an `__init__` that only keeps each keyword, as scikit-learn
asks. `Regressor` documents them, and `keywords.py` turns them into a recipe.
"""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from numbers import Integral, Real
from typing import Any, ClassVar

import numpy as np

from priorflow.constraints import COUNT, POSITIVE, Interval, StrOptions
from priorflow.members import Networks
from priorflow.members.networks.outputs import FLOW_MODELS
from priorflow.recipe import Recipe

COLUMN_NAME = [str, Integral, None]
SHARED_CONSTRAINTS = {
    "preset": [StrOptions({"default", "fast", "best"})],
    "embedding": [StrOptions({"auto", "none"})],
    "recipe": [Recipe, None],
    "members": [list, tuple, None],
    **Networks._parameter_constraints,
    "inference": [StrOptions({"variational", "sampling", "laplace", "ensemble"})],
    "weight_uncertainty": ["boolean"],
    "prior_sigma_1": [POSITIVE],
    "prior_sigma_2": [POSITIVE],
    "prior_pi": [Interval(Real, 0, 1, closed="both"), None],
    "patience": COUNT,
    "validation_fraction": [Interval(Real, 0, 1, closed="neither")],
    "group_by": COLUMN_NAME,
    "order_by": COLUMN_NAME,
    "cv": ["cv_object"],
    "column_kinds": [dict, None],
    "crossed_columns": [list, tuple, None],
    "monotonic": [dict, None],
    "conformal": ["boolean"],
    "time_budget": [POSITIVE, None],
    "n_jobs": [
        Interval(Integral, 1, None, closed="left"),
        Interval(Integral, None, -1, closed="right"),
        None,
    ],
    "device": "no_validation",
    "random_state": ["random_state"],
}


@dataclass(eq=False, repr=False)
class Parameters:
    model: str = "ensemble"
    _: KW_ONLY
    preset: str = "default"
    members: Sequence[Any] | None = None
    recipe: Recipe | None = None
    embedding: str = "auto"
    n_members: int | None = None
    hidden_size: int | None = None
    n_hidden: int | None = None
    dropout: float | None = None
    inference: str = "variational"
    weight_uncertainty: bool = True
    prior_sigma_1: float = 1.0
    prior_sigma_2: float = 0.002
    prior_pi: float | None = None
    kl_weight: float | None = None
    learning_rate: float | None = None
    batch_size: int | None = None
    max_steps: int | None = None
    patience: int | None = None
    validation_fraction: float = 0.2
    conformal: bool = False
    group_by: str | int | None = None
    order_by: str | int | None = None
    cv: Any = None
    monotonic: dict[Any, int] | None = None
    column_kinds: dict[Any, str] | None = None
    crossed_columns: list[tuple[str, str]] | None = None
    time_budget: float | None = None
    n_jobs: int | None = None
    device: str = "cpu"
    random_state: int | np.random.RandomState | None = None


@dataclass(eq=False, repr=False, kw_only=True)
class RegressorParameters(Parameters):
    head: str = "auto"
    n_blocks: int | None = None
    support: tuple[float | None, float | None] | None = None
    grid: str | float | None = "auto"
    atoms: str | Sequence[float] | None = "auto"
    exposure: str | int | None = None
    series_by: str | int | Sequence[str | int] | None = None

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        **SHARED_CONSTRAINTS,
        "model": [StrOptions({"ensemble", "bayesian_mlp", "wide", *FLOW_MODELS})],
        "head": [StrOptions({"auto", "gaussian", "mixture", "spline"})],
        "n_blocks": COUNT,
        "support": [tuple, list, None],
        "grid": [StrOptions({"auto"}), POSITIVE, None],
        "atoms": [StrOptions({"auto"}), "array-like", None],
        "exposure": COLUMN_NAME,
        "series_by": [*COLUMN_NAME, list, tuple],
    }


@dataclass(eq=False, repr=False, kw_only=True)
class ClassifierParameters(Parameters):
    class_weight: dict[Any, float] | str | None = None
    costs: dict[Any, Any] | None = None

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        **SHARED_CONSTRAINTS,
        "model": [StrOptions({"ensemble", "bayesian_mlp", "wide"})],
        "class_weight": [dict, StrOptions({"balanced"}), None],
        "costs": [dict, None],
    }
