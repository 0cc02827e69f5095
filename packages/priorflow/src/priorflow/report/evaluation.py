"""A model's scores on a table, beside those of a baseline that ignores the features."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from priorflow import metrics
from priorflow.distributions.answers import RowDensities, predict
from priorflow.distributions.classes import ClassPredictive
from priorflow.io.errors import listed, quoted
from priorflow.io.reader import TypedTable
from priorflow.plain import Floats, Indices
from priorflow.report import memory
from priorflow.report.coverage import LEVELS, Coverage
from priorflow.report.words import figure
from priorflow.table.levels import level_key
from priorflow.table.relations import Relations
from priorflow.target.censoring import read_ranges

_N_PERIODS = 8
_FEWEST_ROWS, _FEWEST_CLUSTERS, _FEWEST_EVENTS = 30, 4, 10
_LOWER, _HIGHER = "lower is better", "higher is better"
# Each score's name in full, what it measures, and which way is better.
_SCORES = {
    "nll": ("Negative log-likelihood (NLL)", "surprise at the outcomes", _LOWER),
    "rmse": ("Root mean squared error (RMSE)", "typical error of the mean", _LOWER),
    "crps": (
        "Continuous ranked probability score (CRPS)",
        "error of the whole distribution",
        _LOWER,
    ),
    "coverage_90": (
        "Coverage",
        "share of outcomes inside the 90% interval",
        "about 0.9 is right",
    ),
    "width_90": ("Width", "mean width of the 90% interval", f"{_LOWER} at equal coverage"),
    "calibration_error": ("Calibration error", "how far the quantiles are off", _LOWER),
    "brier": ("Brier score", "squared error of the probabilities", _LOWER),
    "ece": ("Expected calibration error (ECE)", "gap between confidence and accuracy", _LOWER),
    "accuracy": ("Accuracy", "share of rows whose likeliest class is right", _HIGHER),
    "auc": ("Area under the ROC curve (AUC)", "how well it ranks, where chance is 0.5", _HIGHER),
    "cost": ("Cost", "mean cost of the decisions", _LOWER),
    "set_coverage_90": (
        "Coverage of the sets",
        "share of rows whose 90% set holds the true class",
        "0.9 or more is right",
    ),
    "set_size_90": ("Size of the sets", "classes in a 90% set", f"{_LOWER} at equal coverage"),
    "concordance": ("Concordance", "share of pairs of outcomes put in the right order", _HIGHER),
    "integrated_brier": ("Integrated Brier score", "squared error of the survival curves", _LOWER),
}


class ScoreRow(NamedTuple):
    name: str
    title: str
    model: str
    baseline: str
    meaning: str


@dataclass
class Evaluation:
    """`prediction` and `baseline` are `Prediction`s. Whole rows have no outcomes or baseline."""

    estimator: Any
    table: TypedTable
    outcomes: Any
    prediction: Any
    baseline: Any

    @classmethod
    def of(cls, estimator: Any, table: TypedTable) -> "Evaluation":
        n_rows, outcomes, baseline = len(table.features), None, None
        if table.task == "regression":
            outcomes = _in_support(table, estimator.support)
            exposure = table.features.get(table.roles.get("exposure"))
            baseline = estimator.baseline_dist(n_rows, exposure)
        elif table.task == "classification":
            outcomes = _as_classes(table, table.target, estimator.classes_)
            prior = np.broadcast_to(estimator.class_prior_, (n_rows, len(estimator.classes_)))
            baseline = ClassPredictive(prior, estimator.classes_, estimator._cost_matrix())
        return cls(estimator, table, outcomes, predict(estimator, table.features), baseline)

    @cached_property
    def scores(self) -> dict[str, float]:
        return self._scores_of(self.prediction, self.outcomes)

    @cached_property
    def baseline_scores(self) -> dict[str, float]:
        return {} if self.baseline is None else self._scores_of(self.baseline, self.outcomes)

    def scores_of_rows(self, rows: Indices) -> tuple[dict[str, float], dict[str, float]]:
        """The model's and the baseline's."""
        if self.outcomes is None:
            return RowDensities(self.log_probs[rows]).scores(), {}
        y = self.outcomes[rows]
        return self._scores_of(self.prediction[rows], y), self._scores_of(self.baseline[rows], y)

    @cached_property
    def judgement(self) -> Any:
        """Of a density model, beside one of independent columns. It takes a while."""
        from priorflow.density.quality import judge_density

        return judge_density(self.estimator, self.table.features)

    @cached_property
    def rare_class(self) -> int:
        """The position of the class that was the rarest in training, and of equals the last."""
        shares = self.estimator.class_prior_
        if self.estimator.recipe_ is None or self.estimator.recipe_.shape.class_weight is not None:
            shares = (self.outcomes[:, None] == self.prediction.classes).mean(0)
        return len(shares) - 1 - int(shares[::-1].argmin())

    @cached_property
    def rare_share(self) -> float:
        """Of the rows that say the most: those with an event, or without the commonest outcome."""
        if self.ends is not None:
            return float(np.isfinite(self.ends[1]).mean())
        if self.outcomes is None:
            return 1.0
        return 1 - float(pd.Series(self.outcomes).value_counts(normalize=True).iloc[0])

    @cached_property
    def objection(self) -> str | None:
        """Why these rows cannot show that a model is good."""
        n_rows = len(self.log_probs)
        if self.flattery:
            return "The model has seen some or all of these rows"
        if n_rows < _FEWEST_ROWS:
            return f"Under {_FEWEST_ROWS} rows are too few to judge a model by"
        if self.clusters is not None and len(np.unique(self.clusters)) < _FEWEST_CLUSTERS:
            return f"Under {_FEWEST_CLUSTERS} groups or times are too few to judge a model by"
        if round(self.rare_share * n_rows) < _FEWEST_EVENTS:
            return f"Under {_FEWEST_EVENTS} of these rows have the rare outcome, or the event"
        return None

    @cached_property
    def pit_ranges(self) -> Floats:
        """(2, N), as `metrics.pit_ranges` gives them."""
        return np.array(metrics.pit_ranges(self.prediction, self.outcomes))

    @cached_property
    def is_inside(self) -> NDArray[np.bool_]:
        """Whether each exact outcome lies in its 90% interval."""
        low, high = self.prediction.interval(0.9)
        return metrics.is_inside(self.outcomes, low, high, self.prediction.grid_step)

    @cached_property
    def coverages(self) -> dict[float, Coverage]:
        """Of exact outcomes, by level."""
        rows = self.prediction, self.outcomes, is_conformal(self.estimator), self.clusters
        return {level: Coverage.of(level, *rows) for level in LEVELS}

    @property
    def target_name(self) -> str:
        return "Whole rows" if self.table.target is None else str(self.table.target.name)

    @property
    def has_exact_numbers(self) -> bool:
        return self.table.task == "regression" and self.table.ranges is None

    @cached_property
    def ends(self) -> tuple[Floats, Floats] | None:
        """Of censored outcomes' ranges."""
        if self.table.ranges is None:
            return None
        ranges = read_ranges(self.table.ranges)
        return ranges["low"], ranges["high"]

    @property
    def time_column(self) -> str | None:
        """That by which new rows come later, whether the model was told of it or found it."""
        relations = getattr(self.estimator, "_relations", None)
        return self.table.roles.get("order_by") or getattr(relations, "order_by", None)

    @cached_property
    def clusters(self) -> Indices | None:
        """The rows' groups, or else their periods, if the model was told that rows relate."""
        table = self.table
        groups = Relations(table.roles.get("group_by")).groups(table.features)
        if groups is not None or self.time_column is None:
            return groups
        ranks = table.features[self.time_column].rank(method="min", na_option="bottom")
        return ((ranks.to_numpy() - 1) * _N_PERIODS // len(ranks)).astype(np.intp)

    @cached_property
    def caveats(self) -> list[str]:
        """Where these rows, or how they are scored, are not what the model was fitted for."""
        table, found = self.table, []
        if name := table.roles.get("weight"):
            found.append(f"the fit weighed rows by {quoted(name)}, but here each row counts once")
        if getattr(self.estimator, "class_weight", None) is not None:
            found.append("the fit weighed the classes, so its probabilities are not the real rates")
        return found + self.advantages

    @cached_property
    def advantages(self) -> list[str]:
        """Where these rows are easier than those to come."""
        table, found = self.table, []
        if n_known := memory.rows_of_known_groups(table):
            found.append(f"{n_known:,} rows are of groups that the model was trained on")
        if n_early := memory.rows_before_the_end(table):
            found.append(f"{n_early:,} rows are no later than the last training row")
        return found

    @cached_property
    def log_probs(self) -> Floats:
        return self.prediction.log_prob(self.outcomes)

    @cached_property
    def overlap(self) -> memory.Overlap | None:
        return memory.find_overlap(self.table)

    @cached_property
    def flattery(self) -> str | None:
        """A warning, if the model was trained on some of these rows."""
        if memory.is_the_training_table(self.table):
            return "these are the training rows, so the scores flatter the model"
        if self.overlap is None and (share := self._share_seen()):
            seen = f"about {share:.0%} of these rows are among the training rows"
            return f"{seen}, so the scores flatter the model"
        if self.overlap is None or not self.overlap.exceeds_chance:
            return None
        warning = f"{self.overlap}, so the scores flatter the model"
        others = self.log_probs[~self.overlap.is_seen]
        if self.overlap.is_checked.all() and len(others):
            warning += f"; on the other {len(others):,} the NLL is {figure(-others.mean())}"
        return warning

    def _share_seen(self) -> float:
        """By the coarse sketch of its training rows that a model fitted in Python has too."""
        if self.outcomes is None or (sketch := self.estimator._sketch) is None:
            return 0.0
        model = self.estimator
        frame = model._read_table(self.table.features)
        checksums = model._checksums(model._labelled(frame, self.outcomes))
        return min(1.0, sketch._share_held(checksums, sketch.significance))

    def score_rows(self) -> list[ScoreRow]:
        rows = []
        for name, value in self.scores.items():
            title, meaning, direction = _SCORES[name]
            if name == "coverage_90" and self.prediction.grid_step:
                direction += ", or more on a coarse grid"
            elif name == "coverage_90" and self.prediction.atoms:
                direction += ", or more where many outcomes equal an end"
            other = self.baseline_scores.get(name)
            figures = figure(value), figure(other and round(other, 12) if name == "ece" else other)
            rows.append(ScoreRow(name, title, *figures, f"{meaning}; {direction}"))
        return rows

    def _scores_of(self, dist: Any, y: Any) -> dict[str, float]:
        scores = dist.scores(y)
        if self.table.task == "classification":
            scores["auc"] = metrics.auc(dist.probabilities, y, dist.classes)
        # Rows that are all of one class, or all censored, cannot be ranked.
        return {
            name: value
            for name, value in scores.items()
            if not (name in ("auc", "concordance") and math.isnan(value))
        }


def is_conformal(estimator: Any) -> bool:
    """Whether its intervals were calibrated on rows set aside, in the fit or after it."""
    return getattr(estimator, "_conformal_tails", None) is not None


def describe_threshold(estimator: Any) -> str | None:
    """Where costs have moved the decision between two classes."""
    if getattr(estimator, "costs", None) is None or len(estimator.classes_) != 2:
        return None
    (first, second), threshold = estimator.classes_, estimator.threshold_
    label, least = (second, threshold) if threshold <= 0.5 else (first, 1 - threshold)
    rule = f"the prediction is {quoted(label)} where its probability is over {least:.1%}"
    return f"by the costs, {rule}"


def _in_support(table: TypedTable, support: Any) -> Any:
    """The outcomes, of which exact ones must lie in the `support`."""
    if table.ranges is not None:
        return table.ranges
    values = table.outcomes
    low, high = support or (None, None)
    bounds = -math.inf if low is None else low, math.inf if high is None else high
    outside = values[~values.between(*bounds)]
    if len(outside):
        problem = f"{outside.iloc[0]:g} is outside the support that the model was given, {bounds}"
        raise table.sheet.error(values.name, outside.index[0], problem)
    return values.to_numpy()


def _as_classes(table: TypedTable, labels: pd.Series, classes: np.ndarray) -> np.ndarray:
    """The labels in the model's own spelling and type."""
    positions = {level_key(str(label)): at for at, label in enumerate(classes)}
    found = labels.map({label: positions.get(level_key(label)) for label in labels.unique()})
    unknown = labels[found.isna()]
    if len(unknown):
        problem = f"{quoted(unknown.iloc[0])} is not one of the model's classes"
        raise table.sheet.error(labels.name, unknown.index[0], f"{problem}, {listed(classes, 8)}")
    return classes[found.to_numpy(int)]
