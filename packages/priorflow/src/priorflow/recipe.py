"""A recipe: every choice of a fit, as data.

An estimator translates its keywords into a draft, in which what depends on the table is still
open. `Recipe.for_task` settles that, and the fitted model keeps the result as `recipe_`.
"""

from dataclasses import dataclass, field, replace
from typing import Any

from priorflow.likelihoods.errors import NoisePrior
from priorflow.members import MEMBERS, Member
from priorflow.members.task import Task
from priorflow.plain import Plain
from priorflow.smoothing import Smoothing


@dataclass(frozen=True, kw_only=True)
class Columns(Plain, tag="recipe.columns"):
    """The columns' declared `kinds`, as pairs, and the columns that have a role."""

    kinds: tuple[tuple[Any, str], ...] = ()
    group_by: str | int | None = None
    order_by: str | int | None = None
    series_by: str | int | tuple[str | int, ...] | None = None  # False if it is no panel
    exposure: str | int | None = None
    crossed: tuple[tuple[str, str], ...] = ()
    monotonic: tuple[tuple[Any, int], ...] = ()


@dataclass(frozen=True, kw_only=True)
class Shape(Plain, tag="recipe.shape"):
    """What is known of the target. `kind` records which of the `OUTCOMES` a fit found.

    The others are the estimators' keywords. `class_weight` holds a dict's pairs.
    """

    kind: str | None = None
    support: tuple[float | None, float | None] | None = None
    grid: str | float | None = "auto"
    atoms: str | tuple[float, ...] | None = "auto"
    class_weight: str | tuple[tuple[Any, float], ...] | None = None

    def __post_init__(self) -> None:
        if isinstance(self.class_weight, str) and self.class_weight != "balanced":
            raise ValueError(f"class_weight must be 'balanced' or pairs, got {self.class_weight!r}")


@dataclass(frozen=True, kw_only=True)
class Validation(Plain, tag="recipe.validation"):
    """How rows are held out."""

    fraction: float = 0.2
    n_splits: int | None = None  # a number given as `cv`
    sets_rows_aside: bool = False  # one fold, whose rows the final model never learns from
    conformal: bool = False
    conformal_folds: int = 3  # for rows in groups
    most_folds: int = 10
    # A fold need hold no more rows than these to judge by, and the rest are better spent on
    # training. Where events are rare it needs more, down to the `rarest_share` of them.
    most_held_rows: int = 4000
    most_held_values: int = 500_000
    rarest_share: float = 0.08
    # Related rows of a larger table get only the `folds_of_a_large_table`.
    rows_for_all_folds: int = 30_000
    folds_of_a_large_table: int = 2
    # Forecasts are tried from these points in time, as shares of the rows.
    origins: tuple[float, ...] = (0.8, 0.9, 0.7, 0.6, 0.5)
    held_rows_in_time: int = 150  # the most that they are worth, since they err together
    rows_a_group: float = 3.0  # the least that a group is worth
    # A first fold that trains on so many rows, and on this share of all, needs no refit.
    rows_without_a_refit: int = 10_000
    share_without_a_refit: float = 0.9


@dataclass(frozen=True, kw_only=True)
class Weighing(Plain, tag="recipe.weighing"):
    """How held-out rows decide the members' weights, and the mixture's calibration."""

    # Each member counts as the best on so many more rows, which shrinks towards equal weights.
    prior_rows: float | None = None
    prior_rows_across_tiers: float = 2.0  # where members were judged on different folds
    smallest_weight: float = 0.04  # a member with less is dropped
    weight_for_a_refit: float = 0.06  # with less, what it learned on one fold will do
    calibrates: bool = True
    spread: float = 0.6  # the prior's factor on the members' disagreement
    spread_sd: float = 0.5  # of its logarithm, as is the next
    width_sd: float | None = None
    squared_error: float = 1.0  # the weight of the mean's error, beside the NLL
    coverage: float = 3.0  # the weight of the 90% interval's coverage
    most_rows: int = 2500


@dataclass(frozen=True, kw_only=True)
class DriftPrior(Plain, tag="recipe.drift"):
    """The normal prior on `Drifting.shape`, in its order, and what all held rows are worth to it.

    It leans to uncertainty: a few past periods also chose the members' weights, and show less than
    the next one can bring.
    """

    means: tuple[float, ...] = (1.0, -0.7, -2.0, 0.0)
    sds: tuple[float, ...] = (0.3, 0.7, 1.0)
    n_independent: int = 40
    coverage: float = 3.0  # as in `Weighing`


@dataclass(frozen=True, kw_only=True)
class Fallback(Plain, tag="recipe.fallback"):
    """How the fallback member takes over as a row's novelty goes from 0 to 1.

    Novelty is 1 at `full_depth` sds into a hole of a column or past its edge. It also rises over
    the `cluster_distances`, of which 1 is the edge of the training rows' nearest cluster. They
    move out until at most `outer_rows` lie past the first, since the stack knows where rows abound.
    """

    usual_weight: float = 0.4  # the most that held-out rows may give it
    smallest_weight: float = 0.04  # with less, it serves only novel rows
    far_weight: float = 0.6
    full_depth: float = 0.1
    cluster_distances: tuple[float, float] = (0.5, 1.0)
    outer_rows: int = 50
    # Short chains of a small network part too little, so the draws are stretched from their mean:
    # by this share at full novelty, and by this much more for each sd of depth, up to the largest.
    far_stretch: float = 0.3
    stretch_an_sd: float = 0.4
    largest_depth: float = 2.0
    far_smoothing: float = 0.6  # of the variance between the draws, added to each
    # One draw gets this much more sd for each sd of depth, in sds of the target, up to the largest.
    jump_an_sd: float = 3.0
    largest_jump: float = 1.5

    def __post_init__(self) -> None:
        if not (0 < self.usual_weight < 1 and 0 < self.far_weight < 1 and self.full_depth > 0):
            raise ValueError("a fallback's weights must be inside (0, 1), and full_depth above 0")


@dataclass(frozen=True, kw_only=True)
class Stack(Plain, tag="recipe.stack"):
    """The `members` of one part of a model. If `are_optional`, only those that suit it are used.

    The whole stack is fitted `n_repeats` times, each with another first fold, and then averaged.
    """

    members: tuple[Member, ...]
    are_optional: bool = False
    n_repeats: int = 1
    weighing: Weighing = Weighing()
    noise: NoisePrior = field(default_factory=NoisePrior)
    drift: DriftPrior = DriftPrior()
    fallback: Fallback = Fallback()

    def __post_init__(self) -> None:
        if self.n_repeats < 1:
            raise ValueError(f"n_repeats must be 1 or more, got {self.n_repeats}")

    @classmethod
    def usual(cls) -> "Stack":
        return cls(members=tuple(kind() for kind in MEMBERS), are_optional=True)


@dataclass(frozen=True, kw_only=True)
class Recipe(Plain, tag="recipe"):
    """Every choice of a fit. `Regressor(recipe=model.recipe_)` fits the same model again.

    `stack` learns the outcome. If that has zeros or other atoms, `events` learns their chances.
    `dataclasses.replace` makes an edited copy, which is an experiment.

    >>> import numpy as np
    >>> from priorflow import Regressor
    >>> X = np.random.default_rng(0).normal(size=(100, 2))
    >>> recipe = Regressor(members=["trees"]).fit(X, X[:, 0]).recipe_
    >>> stumps = replace(recipe.stack.members[0], num_leaves=2)
    >>> edited = replace(recipe, stack=replace(recipe.stack, members=(stumps,)))
    >>> Regressor(recipe=edited).fit(X, X[:, 0]).recipe_.stack.members[0].num_leaves
    2
    """

    seed: int = 0
    preset: str = "default"
    time_budget: float | None = None
    columns: Columns = Columns()
    shape: Shape = Shape()
    validation: Validation = Validation()
    stack: Stack = field(default_factory=Stack.usual)
    events: Stack | None = None
    smoothing: Smoothing = field(default_factory=Smoothing)  # a panel's, in place of the stack

    def for_task(self, draft: Stack, task: Task) -> Stack:
        """One of its stacks, with all that was left open chosen for the size of the `task`."""
        kinds = [
            member
            for member in draft.members
            if not draft.are_optional or member.is_default(task, self.preset)
        ]
        task = replace(task, has_fallback=any(member.is_fallback for member in kinds))
        members = [variant for member in kinds for variant in member.variants(task, self.preset)]
        weighing = draft.weighing
        if weighing.prior_rows is None:
            weighing = replace(weighing, prior_rows=0.5 if task.likelihood.has_noise else 0.35)
        if weighing.width_sd is None:
            weighing = replace(weighing, width_sd=0.6 if task.are_rows_related else 0.3)
        return replace(draft, members=tuple(members), are_optional=False, weighing=weighing)
