"""The fit that `Regressor` and `Classifier` share."""

import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import astuple, replace
from numbers import Integral, Real
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.base import is_classifier
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from priorflow.budget import Budget
from priorflow.constraints import COUNT, POSITIVE, Interval, StrOptions
from priorflow.distributions.answers import reason_columns
from priorflow.estimators import keywords
from priorflow.estimators.base import TableEstimator
from priorflow.estimators.hints import warn_of_related_rows
from priorflow.members import Networks
from priorflow.members.task import Fold
from priorflow.outcomes.monotone import read_directions
from priorflow.plain import Floats, Indices
from priorflow.progress import Progress
from priorflow.recipe import Recipe, Stack
from priorflow.stack.folds import Splitter
from priorflow.stack.learner import Learner
from priorflow.stack.sample import Machine, Sample
from priorflow.table.checksums import Checksums, in_single_precision, row_checksums
from priorflow.table.columns import Signal
from priorflow.table.copies import find_originals, merged_weights
from priorflow.table.encoder import Encoder
from priorflow.table.explanation import Background
from priorflow.table.familiarity import Cause
from priorflow.table.families import find_families
from priorflow.table.frames import as_pandas, with_text_names
from priorflow.table.kinds import base_kinds
from priorflow.table.relations import Relations, group_codes, looking_ahead
from priorflow.table.rows import Rows
from priorflow.table.schema import is_free_text
from priorflow.table.sketch import Sketch

_TOLERATED_OVERRUN = 0.2
_MOST_TYPICAL_ROWS = 10_000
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


class SupervisedEstimator(TableEstimator, ABC):
    """Table → encoder → members → stack. A subclass says what its target is."""

    _saved: ClassVar[tuple[str, ...]] = (
        *TableEstimator._saved,
        *("_encoder", "_relations", "_references", "member_weights_", "recipe_"),
    )
    _references: Background | None
    _sketch: Sketch | None = None
    recipe_: Recipe
    recipe: Recipe | None
    cv: Any
    n_jobs: int | None

    @abstractmethod
    def _read_target(self, y: Any) -> NDArray[Any]:
        """`y`, checked, as an array with one entry for each row."""

    @abstractmethod
    def _signal(self, y: NDArray[Any], exposure: Floats | None) -> Floats:
        """Each target in a few numbers, (N, T), for what columns learn from it."""

    def is_unfamiliar(self, X: Any) -> NDArray[np.bool_]:
        """(N,): True for a row unlike the training rows, whose prediction deserves less trust.

        That is a number well outside their range, a combination of numbers that they do not show,
        a new category, a kind of date that they lack, or a gap in a column that had hardly any.
        """
        return self._are_unfamiliar(X)

    def reasons(
        self, X: Any, n_reasons: int = 4, output: Any = None, *, only: str | None = None
    ) -> pd.DataFrame:
        """Each row's largest effects in `explain`: `reason_1` names a column, `effect_1` its share.

        `only` keeps those that are `raising` the `output`, or those `lowering` it. So the reasons
        against an applicant are `reasons(X, output="default", only="raising")`.

        >>> from priorflow import Regressor
        >>> X = pd.DataFrame(np.random.default_rng(0).normal(size=(200, 2)), columns=["a", "b"])
        >>> model = Regressor(members=["linear"], random_state=0).fit(X, 3 * X["a"] + X["b"])
        >>> model.reasons({"a": 2, "b": -1}, 1, only="lowering")["reason_1"].tolist()
        ['b']
        """
        check_is_fitted(self)
        if not isinstance(n_reasons, Integral) or n_reasons < 1:
            raise ValueError(f"n_reasons must be a whole number from 1, got {n_reasons!r}")
        X = as_pandas(X)
        names = self._read_table(X, self._relations.group_by).columns
        table = with_text_names(X)
        table = table if names.isin(table.columns).all() else table.set_axis(names, axis=1)
        return reason_columns(self, table, n_reasons, output, only).set_axis(table.index)

    def draft_recipe(self) -> Recipe:
        """The keywords as a recipe to edit, in which what depends on the table is still open.

        >>> from priorflow import Regressor
        >>> Regressor(members=["trees"], validation_fraction=0.1).draft_recipe().validation.fraction
        0.1
        """
        self._validate_params()
        return keywords.with_members(self, keywords.described(self, self._seed()))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        return tags

    def _causes(self, X: Any) -> Iterator[Cause]:
        return self._encoder.causes(self._read_table(X, self._relations.group_by))

    def _roles(self) -> dict[str, Any]:
        return vars(self._relations)

    def _settle_columns(self, frame: pd.DataFrame) -> None:
        columns, kinds = self.recipe_.columns, self.column_kinds_
        declared = {str(name) for name, _ in columns.kinds}
        for name, kind in kinds.items():
            if kind == "categorical" and name not in declared and is_free_text(frame[name]):
                kinds[name] = "text"
        self._relations = Relations.named(vars(columns), kinds)
        self._directions()  # a fault in them is refused before the work starts

    def _directions(self) -> dict[str, int]:
        """The sign of each column that `monotonic` constrains."""
        kinds = self.column_kinds_
        return read_directions(
            self.recipe_.columns.monotonic, kinds, self._relations.features(kinds)
        )

    def _encode(self, X: Any) -> Rows:
        check_is_fitted(self)
        return self._rows_of(self._read_table(X, self._relations.group_by))

    def _rows_of(self, frame: pd.DataFrame) -> Rows:
        exposure, groups = self._relations.exposures(frame), self._relations.groups(frame)
        return replace(self._encoder.encode(frame), exposure=exposure, groups=groups)

    def _outputs(self, rows: Rows) -> Floats:
        """All that can be explained, (N, outputs): the probabilities, or the mean and the sd."""
        estimator: Any = self
        if is_classifier(self):
            return estimator._probabilities(rows)
        dist = estimator._one_target(rows)
        return np.stack([dist.mean, dist.std], 1)

    def _explain(self, X: Any, answer: Callable[[Rows], Floats]) -> pd.DataFrame:
        """`answer` gives one of the `_outputs`."""
        check_is_fitted(self)
        X = as_pandas(X)  # once, since a stream can be read only once
        frame, table = self._read_table(X, self._relations.group_by), with_text_names(X)
        rows, background = self._rows_of(frame), self._references
        if background is None:
            answer(rows.take([]))  # a model of several targets refuses here
            raise ValueError(
                "this model's file keeps no reference rows: fit it again to explain it"
            )
        baseline, shares = background.shares(answer, self._outputs, rows)
        by_name = dict(
            zip([*self._encoder.names, self._relations.exposure], shares.T, strict=False)
        )
        names = table.columns if frame.columns.isin(table.columns).all() else frame.columns
        columns = {"baseline": np.full(len(rows), baseline)}
        for name in names:
            label = name
            while label in columns or (label != name and label in names):
                label = f"{label}_column"
            columns[label] = by_name.get(name, np.zeros(len(rows)))
        return pd.DataFrame(columns, table.index)

    def _read_training_set(
        self, X: Any, y: Any, sample_weight: Any
    ) -> tuple[pd.DataFrame, NDArray[Any], Floats]:
        """Start a fit, whose recipe is `recipe_` from here on."""
        self._validate_params()
        self.recipe_ = keywords.described(self, self._seed())
        columns = self.recipe_.columns
        frame, y = self._read_training_table(X, dict(columns.kinds)), as_pandas(y)
        if y is None:
            name = type(self).__name__
            raise ValueError(f"{name} requires y to be passed, but the target y is None")
        kinds = self.column_kinds_
        if isinstance(y, pd.Series) and y.name is not None:
            self.target_name_ = str(y.name)
        targets, weights = self._matching(frame, y), self._read_weights(sample_weight, len(frame))
        weights = merged_weights(frame, kinds, targets, weights, astuple(self._relations))
        some = np.random.default_rng(0).permutation(np.flatnonzero(weights))[:_MOST_TYPICAL_ROWS]
        is_explained = targets.ndim == 1 or targets.shape[1] == 1
        self._typical_rows = (frame.iloc[some], weights[some]) if is_explained else None
        return frame, targets, weights

    def _matching(self, frame: Any, y: Any) -> NDArray[Any]:
        targets = self._read_target(as_pandas(y))
        if len(targets) != len(frame):
            raise ValueError(f"X has {len(frame)} rows, but y has {len(targets)}")
        return targets

    def _learner(self, has_validation_data: bool) -> Learner:
        if has_validation_data and not self.recipe_.validation.conformal:
            keywords.warn_of_idle(self, [keywords.IDLE_FRACTION])
        self.recipe_ = recipe = keywords.with_members(self, self.recipe_)
        # A stack that was settled for the outcome would not suit its events.
        is_settled = recipe.shape.kind is not None
        return Learner(recipe, Stack.usual() if is_settled else recipe.stack)

    def _splitter(
        self,
        frame: pd.DataFrame,
        y: NDArray[Any],
        weights: Floats,
        groups: Any,
        has_validation_data: bool,
    ) -> Splitter:
        relations, kinds, rules = self._relations, self.column_kinds_, self.recipe_.validation
        cv = rules.n_splits if self.cv is None else self.cv
        if groups is not None and relations.group_by is not None:
            raise ValueError("give either group_by or fit's groups, not both")
        if cv is not None and has_validation_data:
            raise ValueError("give either cv or validation_data, not both")
        if groups is not None and np.shape(groups) != (len(frame),):
            raise ValueError(f"groups must have shape ({len(frame)},), got {np.shape(groups)}")
        codes = (
            relations.groups(frame)
            if groups is None
            else group_codes(pd.Series(np.asarray(groups)))
        )
        if codes is not None and codes.min() == codes.max():
            raise ValueError("all rows are in one group, so none is left to validate on")
        times, given, used = relations.times(frame, kinds), None, np.flatnonzero(weights)
        if cv is not None:
            from sklearn.model_selection import check_cv

            if isinstance(cv, Integral) and (codes is not None or times is not None):
                raise ValueError(
                    "a number as cv splits without regard to groups and time: leave it out"
                )
            labels = y if is_classifier(self) else y[:, 0, 0]
            # The user's own splits number all the rows, copies included.
            rows = used if isinstance(cv, Integral) else np.arange(len(frame))
            splits = check_cv(cv, labels, classifier=is_classifier(self)).split(
                frame.iloc[rows], labels[rows], codes
            )
            given = [Fold(*(rows[part] for part in split)) for split in splits]
            if any(np.isin(*fold).any() for fold in given):
                raise ValueError("cv gave a split that validates on rows that it trains on")
        elif codes is None and times is None and not has_validation_data:
            features, frame, y = relations.features(kinds), frame.iloc[used], y[used]
            if (families := find_families(frame, features, y)) is None:
                warn_of_related_rows(frame, base_kinds(features), self._signal(y, None)[:, 0])
            else:
                codes = np.zeros(len(weights), int)
                codes[used] = families
        return Splitter(rules, np.random.default_rng(self.recipe_.seed), None, codes, times, given)

    def _prepare(
        self,
        frame: pd.DataFrame,
        y: NDArray[Any],
        weights: Floats,
        splitter: Splitter,
        validation_data: tuple[Any, Any] | None,
        report: Callable[[Progress], None],
        budget: Budget,
    ) -> tuple[Sample, NDArray[Any]]:
        """Fit the encoder to the rows that have a weight. Returns their sample, and its targets."""
        used = np.flatnonzero(weights)
        if len(used) < len(frame):
            frame, y, weights, splitter = (
                frame.iloc[used],
                y[used],
                weights[used],
                splitter.among(used),
            )
        training: Indices = np.arange(len(frame))
        held_out = None
        if validation_data is not None:
            held_frame = self._read_table(validation_data[0], self._relations.group_by)
            if not len(held_frame):
                raise ValueError("validation_data has no rows")
            held_y = self._matching(held_frame, validation_data[1])
            is_fresh = self._are_fresh(frame, y, held_frame, held_y)
            held_out = held_frame[is_fresh], held_y[is_fresh], np.ones(is_fresh.sum())
        elif splitter.rules.sets_rows_aside:
            training, held = splitter.hold_out(training)
            held_out = frame.iloc[held], y[held], weights[held] / weights[training].mean()
            frame, y, weights = frame.iloc[training], y[training], weights[training]

        relations, exposure = self._relations, self._relations.exposures(frame)
        features, parts = relations.features(self.column_kinds_), splitter.parts(training)
        if features and np.ptp(weights) > 0 and not splitter.relates_rows:
            # A frequency table has a row for each outcome of a cell. Apart, each would be
            # encoded by the other's outcome, and so give away its own.
            keys = row_checksums([(frame[name], kind) for name, kind in features.items()])
            _, firsts, cells = np.unique(keys, return_index=True, return_inverse=True)
            parts = parts[firsts][cells]
        self._encoder, rows = Encoder.fit(frame, features, Signal(self._signal(y, exposure), parts))
        if splitter.times is not None:
            self._encoder = looking_ahead(self._encoder, rows, splitter.times[training])
        rows, weights, n_training = (
            replace(rows, exposure=exposure),
            weights / weights.mean(),
            len(y),
        )
        if held_out is not None:
            rows = rows.plus(self._rows_of(held_out[0]))
            y, weights = np.concatenate([y, held_out[1]]), np.append(weights, held_out[2])
            groups = splitter.groups
            if groups is not None:
                new = relations.groups(held_out[0]) if validation_data else groups[held]
                new = np.arange(len(held_out[0])) if new is None else new
                groups = np.append(groups[training], groups.max() + 1 + new)
            times = None if splitter.times is None else np.zeros(len(y))
            given = [Fold(np.arange(n_training), np.arange(n_training, len(y)))]
            splitter = Splitter(splitter.rules, splitter.rng, None, groups, times, given)
        crosses = [
            (self._encoder.position(str(a)), self._encoder.position(str(b)))
            for a, b in self.recipe_.columns.crossed
        ]
        clock = None if relations.order_by is None else self._encoder.position(relations.order_by)
        owners = self._encoder.owners(replace(rows, exposure=None, novelty=None))
        sample = Sample(
            rows=rows,
            weights=weights,
            n_training=n_training,
            n_set_aside=0 if validation_data else len(y) - n_training,
            splitter=splitter,
            owners=owners,
            clock=clock,
            crosses=crosses,
            budget=budget,
            machine=Machine(report, self.device, self.n_jobs),
        )
        return sample, y

    def _learn_and_calibrate(
        self,
        learn: Callable[[Floats, Budget], None],
        frame: pd.DataFrame,
        y: NDArray[Any],
        weights: Floats,
        splitter: Splitter,
        budget: Budget,
    ) -> list[tuple[Floats, Indices]]:
        """`learn` from the weighted rows. A conformal fit returns its held rows' `_tails`."""
        checksums, calibration = self._checksums(frame, y), []
        has_copies = bool(np.isin(checksums[weights == 0], checksums[weights > 0]).any())
        if splitter.rules.conformal:
            if np.count_nonzero(weights) < 3:
                raise ValueError("conformal=True needs at least 3 rows")
            # Held rows must be like new ones, so their classes are left to chance.
            plain = replace(splitter, given=None, strata=None)
            folds = plain.conformal_folds(np.flatnonzero(weights))
            for turn, (training, held) in enumerate(folds):
                used = weights * np.isin(np.arange(len(weights)), training)
                learn(used, budget.share(1 / (len(folds) + splitter.relates_rows - turn)))
                calibration.append((self._tails(self._rows_of(frame.iloc[held]), y[held]), held))
        if splitter.relates_rows or not splitter.rules.conformal:
            learn(used := weights, budget)
        self._sketch = Sketch.of(checksums[np.isin(checksums, checksums[used > 0])], has_copies)
        return calibration

    def _tails(self, rows: Rows, y: NDArray[Any]) -> Floats:
        """(N,): how plausible each outcome is, which conformal calibration ranks."""
        raise NotImplementedError

    def _checksums(self, frame: pd.DataFrame, y: NDArray[Any]) -> Checksums:
        kinds = self._relations.features(self.column_kinds_)
        values, kind = (y, "categorical") if is_classifier(self) else (y[:, 0, 0], "numeric")
        columns = [*((frame[name], kinds[name]) for name in kinds), (pd.Series(values), kind)]
        # A training row that went through float32 is still that row.
        return row_checksums((in_single_precision(column), kind) for column, kind in columns)

    def _calibration_rows(self, frame: pd.DataFrame, y: NDArray[Any]) -> tuple[Rows, NDArray[Any]]:
        """Without their copies. Training rows are refused."""
        kinds = {name: self.column_kinds_[name] for name in frame.columns}
        is_fresh = merged_weights(frame, kinds, y, np.ones(len(y))) > 0
        if self._sketch is not None:
            is_fresh[is_fresh] = self._sketch.checked(self._checksums(frame, y)[is_fresh])
        return self._rows_of(frame[is_fresh]), y[is_fresh]

    def _are_fresh(
        self, frame: pd.DataFrame, y: NDArray[Any], held: pd.DataFrame, held_y: NDArray[Any]
    ) -> NDArray[np.bool_]:
        """Which of the user's validation rows are no copies, of training rows or of each other."""
        both = pd.concat([frame[held.columns], held], ignore_index=True)
        kinds = {name: self.column_kinds_[name] for name in held.columns}
        originals = find_originals(
            both, kinds, np.concatenate([y, held_y]), astuple(self._relations)
        )
        is_fresh = (originals == np.arange(len(both)))[len(frame) :]
        if not is_fresh.any():
            warnings.warn(
                "every row of validation_data is a training row, so the ranges will be too narrow",
                stacklevel=2,
            )
        return is_fresh if is_fresh.any() else ~is_fresh

    def _conclude(self, learner: Learner, history: list[Progress], budget: Budget) -> None:
        """End a fit. Its first part learned from all the rows, and any other from a share."""
        self.recipe_, fits = learner.recipe, learner.fits
        parts = [(fit, sample.n_training / fits[0][1].n_training) for fit, sample in fits]
        nll = sum(fit.validation_nll * share for fit, share in parts)
        sums = {
            name: float(np.sum([fit.member_weights.get(name, 0.0) for fit, _ in parts]))
            for name in dict.fromkeys(name for fit, _ in parts for name in fit.member_weights)
        }
        self.member_weights_ = {name: each / sum(sums.values()) for name, each in sums.items()}
        marginals = [f.marginal_nll * share for f, share in parts if f.marginal_nll is not None]
        if parts and len(marginals) == len(parts):
            warnings.warn(
                f"on {len(parts[0][0].held):,} held-out rows the model does no better than "
                f"ignoring the features: its NLL is {nll:.3f}, and that of the training targets' "
                f"own distribution {sum(marginals):.3f}",
                stacklevel=2,
            )
        seconds = self.recipe_.time_budget
        if seconds is not None and budget.overrun > _TOLERATED_OVERRUN * seconds:
            warnings.warn(
                f"time_budget={seconds:g} was too short for this table: the smallest "
                f"model took {seconds + budget.overrun:.2g} seconds",
                stacklevel=2,
            )
        self._references = self._background()
        self._finish(history, nll)

    def _background(self) -> Background | None:
        """Sum up the rows that the fit kept for explanations, and let go of them."""
        if (kept := self.__dict__.pop("_typical_rows")) is None:
            return None
        rows = replace(self._rows_of(kept[0]), groups=None)
        return Background.fit(rows, self._encoder.owners(rows), kept[1], self._outputs(rows))
