"""The fit that `Regressor` and `Classifier` share."""

import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import astuple, dataclass, replace
from numbers import Integral
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.base import is_classifier
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from priorflow.budget import Budget
from priorflow.distributions.answers import reason_columns
from priorflow.estimators import keywords
from priorflow.estimators.base import TableEstimator
from priorflow.estimators.hints import warn_of_related_rows
from priorflow.estimators.parameters import Parameters
from priorflow.estimators.splitting import (
    Table,
    read_groups,
    with_held_rows,
    with_users_folds,
    without_copies,
)
from priorflow.outcomes.monotone import read_directions
from priorflow.plain import Floats, Indices
from priorflow.progress import Progress, Recorder
from priorflow.recipe import Recipe, Stack
from priorflow.stack.folds import Splitter
from priorflow.stack.learner import Learner
from priorflow.stack.sample import Machine, Sample
from priorflow.table.checksums import Checksums, in_single_precision, row_checksums
from priorflow.table.columns import Signal
from priorflow.table.copies import merged_weights
from priorflow.table.encoder import Encoder
from priorflow.table.explanation import Background
from priorflow.table.familiarity import Cause
from priorflow.table.families import find_families
from priorflow.table.frames import as_pandas, with_text_names
from priorflow.table.kinds import base_kinds
from priorflow.table.relations import Relations
from priorflow.table.rows import Rows
from priorflow.table.schema import is_free_text
from priorflow.table.sketch import Sketch

_TOLERATED_OVERRUN = 0.2
_MOST_TYPICAL_ROWS = 10_000


@dataclass(frozen=True)
class Run:
    """What the steps of one fit share. `validation` holds the user's `validation_data`."""

    learner: Learner
    splitter: Splitter
    validation: Table | None
    budget: Budget
    recorder: Recorder


class SupervisedEstimator(TableEstimator, Parameters, ABC):
    """Table → encoder → members → stack. A subclass says what its target is."""

    _saved: ClassVar[tuple[str, ...]] = (
        *TableEstimator._saved,
        *("_encoder", "_relations", "_references", "member_weights_", "recipe_"),
    )
    _added: ClassVar[tuple[str, ...]] = (*TableEstimator._added, "_sketch", "_conformal_tails")
    _target_kind: ClassVar[str]  # the kind of column as which outcomes are compared
    _references: Background | None
    _sketch: Sketch | None = None
    _conformal_tails: Any = None
    recipe_: Recipe

    @abstractmethod
    def _read_target(self, y: Any) -> NDArray[Any]:
        """`y`, checked, as an array with one entry for each row."""

    @abstractmethod
    def _signal(self, y: NDArray[Any], exposure: Floats | None) -> Floats:
        """Each target in a few numbers, (N, T), for what columns learn from it."""

    @abstractmethod
    def _outputs(self, rows: Rows) -> Floats:
        """All that can be explained, (N, outputs): the probabilities, or the mean and the sd."""

    @abstractmethod
    def _tails(self, rows: Rows, y: NDArray[Any]) -> Floats:
        """(N,): how plausible each outcome is, which conformal calibration ranks."""

    @abstractmethod
    def _calibrate(self, tails: Floats, y: NDArray[Any]) -> None:
        """Keep the `_tails` of calibration rows with the outcomes `y`."""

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
        names = self._read_table(X).columns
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
        return self._encoder.causes(self._read_table(X))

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
        return read_directions(self.recipe_.columns.monotonic, self.column_kinds_, self._features())

    def _features(self) -> dict[str, str]:
        """The kinds of the columns that members see."""
        return self._relations.features(self.column_kinds_)

    def _encode(self, X: Any) -> Rows:
        check_is_fitted(self)
        return self._rows_of(self._read_table(X))

    def _rows_of(self, frame: pd.DataFrame) -> Rows:
        exposure, groups = self._relations.exposures(frame), self._relations.groups(frame)
        return replace(self._encoder.encode(frame), exposure=exposure, groups=groups)

    def _explain(self, X: Any, output: int) -> pd.DataFrame:
        """`output` is a position among the `_outputs`."""
        check_is_fitted(self)
        X = as_pandas(X)  # once, since a stream can be read only once
        frame, table = self._read_table(X), with_text_names(X)
        rows = self._rows_of(frame)
        if self._references is None:
            self._outputs(rows.take([]))  # a model of several targets refuses here
            raise ValueError(
                "this model's file keeps no reference rows: fit it again to explain it"
            )
        baseline, shares = self._references.shares(
            lambda rows: self._outputs(rows)[:, output], output, rows
        )
        owners = [*self._encoder.names, self._relations.exposure]
        by_name = dict(zip(owners, shares.T, strict=False))
        names = table.columns if frame.columns.isin(table.columns).all() else frame.columns
        columns = {"baseline": np.full(len(rows), baseline)}
        for name in names:
            label = name
            while label in columns or (label != name and label in names):
                label = f"{label}_column"
            columns[label] = by_name.get(name, np.zeros(len(rows)))
        return pd.DataFrame(columns, table.index)

    # The steps of a fit, in their order

    def _begin(self) -> Budget:
        """Start the clock of a fit, whose recipe is `recipe_` from here on."""
        self._validate_params()
        self.recipe_ = keywords.described(self, self._seed())
        return Budget.of(self.recipe_.time_budget)

    def _read_training_set(self, X: Any, y: Any, sample_weight: Any) -> Table:
        """Each copy of a row gives its weight to the original."""
        frame, given = self._read_training_table(X, dict(self.recipe_.columns.kinds), sample_weight)
        if (y := as_pandas(y)) is None:
            name = type(self).__name__
            raise ValueError(f"{name} requires y to be passed, but the target y is None")
        if isinstance(y, pd.Series) and y.name is not None:
            self.target_name_ = str(y.name)
        table, needed = self._labelled(frame, y), astuple(self._relations)
        weights = merged_weights(frame, self.column_kinds_, table.y, given, needed)
        return replace(table, weights=weights)

    def _labelled(self, frame: pd.DataFrame, y: Any) -> Table:
        targets = self._read_target(as_pandas(y))
        if len(targets) != len(frame):
            raise ValueError(f"X has {len(frame)} rows, but y has {len(targets)}")
        return Table(frame, targets, np.ones(len(frame)))

    def _plan(
        self,
        table: Table,
        groups: Any,
        validation_data: tuple[Any, Any] | None,
        callback: Callable[[Progress], None] | None,
        budget: Budget,
    ) -> Run:
        """Choose the members, and the way to split the rows."""
        if validation_data is not None and not self.recipe_.validation.conformal:
            keywords.warn_of_idle(self, [keywords.IDLE_FRACTION])
        self.recipe_ = recipe = keywords.with_members(self, self.recipe_)
        # A stack that was settled for the outcome would not suit its events.
        is_settled = recipe.shape.kind is not None
        learner = Learner(recipe, Stack.usual() if is_settled else recipe.stack)
        splitter, validation = self._splitter(table, groups, validation_data is not None), None
        if validation_data is not None:
            if not len(frame := self._read_table(validation_data[0])):
                raise ValueError("validation_data has no rows")
            validation = self._labelled(frame, validation_data[1])
        return Run(learner, splitter, validation, budget, Recorder(callback))

    def _splitter(self, table: Table, groups: Any, has_validation_data: bool) -> Splitter:
        rules, rng = self.recipe_.validation, np.random.default_rng(self.recipe_.seed)
        cv = rules.n_splits if self.cv is None else self.cv
        if cv is not None and has_validation_data:
            raise ValueError("give either cv or validation_data, not both")
        codes = read_groups(groups, table.frame, self._relations)
        times = self._relations.times(table.frame, self.column_kinds_)
        splitter = Splitter(rules, rng, None, codes, times)
        if cv is not None:
            return with_users_folds(splitter, cv, table, is_classifier(self))
        if splitter.relates_rows or has_validation_data:
            return splitter
        # The rows may be related though the fit was not told.
        used, features = table.take(table.used), self._features()
        if (families := find_families(used.frame, features, used.y)) is None:
            warn_of_related_rows(used.frame, base_kinds(features), self._signal(used.y, None)[:, 0])
            return splitter
        codes = np.zeros(len(table), int)
        codes[table.used] = families
        return replace(splitter, groups=codes)

    def _learn_and_calibrate(
        self, learn: Callable[[Sample, NDArray[Any]], None], table: Table, y: NDArray[Any], run: Run
    ) -> None:
        """`learn` takes a sample and its part of `y`, which stands in for the `table`'s outcomes.

        A conformal fit learns without its calibration rows. Related rows take turns at that, and
        the model then learns from them all.
        """

        def learn_from(rows: Indices, budget: Budget) -> None:
            run.learner.fits = []
            learn(*self._sample(replace(table, y=y), rows, replace(run, budget=budget)))

        splitter, learned = run.splitter, table.used
        if splitter.rules.conformal:
            if len(table.used) < 3:
                raise ValueError("conformal=True needs at least 3 rows")
            # Held rows must be like new ones, so their classes are left to chance.
            folds = replace(splitter, given=None, strata=None).conformal_folds(table.used)
            n_fits, tails = len(folds) + splitter.relates_rows, []
            for turn, (learned, held) in enumerate(folds):
                learn_from(learned, run.budget.share(1 / (n_fits - turn)))
                tails.append(self._tails(self._rows_of(table.frame.iloc[held]), table.y[held]))
            all_held = np.concatenate([fold.held for fold in folds])
            self._calibrate(np.concatenate(tails), table.y[all_held])
        if splitter.relates_rows or not splitter.rules.conformal:
            learn_from(learned := table.used, run.budget)
        checksums = self._checksums(table)
        has_copies = bool(np.isin(checksums[table.weights == 0], checksums[table.used]).any())
        self._sketch = Sketch.of(checksums[np.isin(checksums, checksums[learned])], has_copies)

    def _sample(self, table: Table, rows: Indices, run: Run) -> tuple[Sample, NDArray[Any]]:
        """Fit the encoder to the `table`'s sorted `rows`. Returns their sample and its outcomes."""
        splitter, relations = run.splitter, self._relations
        if len(rows) < len(table):
            table, splitter = table.take(rows), splitter.among(rows)
        training: Indices = np.arange(len(table))
        held, n_set_aside = None, 0
        if run.validation is not None:
            held = without_copies(run.validation, table, self.column_kinds_, astuple(relations))
            if not held.weights.any():
                raise ValueError("validation_data has only rows of classes whose weight is 0")
            held_weights = held.weights / held.weights.mean()
            held_groups = relations.groups(held.frame)
        elif splitter.rules.sets_rows_aside:
            training, aside = splitter.hold_out(training)
            table, held, n_set_aside = table.take(training), table.take(aside), len(aside)
            held_weights = held.weights / table.weights.mean()
            held_groups = None if splitter.groups is None else splitter.groups[aside]

        encoded = self._fit_encoder(table, splitter, training)
        y, weights = table.y, table.weights / table.weights.mean()
        if held is not None:
            encoded = encoded.plus(self._rows_of(held.frame))
            y, weights = np.concatenate([y, held.y]), np.append(weights, held_weights)
            splitter = with_held_rows(splitter, training, len(held), held_groups)
        position = self._encoder.position
        sample = Sample(
            rows=encoded,
            weights=weights,
            n_training=len(table),
            n_set_aside=n_set_aside,
            splitter=splitter,
            owners=self._encoder.owners(replace(encoded, exposure=None, novelty=None)),
            clock=None if relations.order_by is None else position(relations.order_by),
            crosses=[(position(str(a)), position(str(b))) for a, b in self.recipe_.columns.crossed],
            budget=run.budget,
            machine=Machine(run.recorder, self.device, self.n_jobs),
        )
        return sample, y

    def _fit_encoder(self, table: Table, splitter: Splitter, training: Indices) -> Rows:
        """Returns the `table`'s rows, which the `splitter` knows as its `training` ones."""
        frame, features, parts = table.frame, self._features(), splitter.parts(training)
        if features and np.ptp(table.weights) > 0 and not splitter.relates_rows:
            # A frequency table has a row for each outcome of a cell. Apart, each would be
            # encoded by the other's outcome, and so give away its own.
            keys = row_checksums([(frame[name], kind) for name, kind in features.items()])
            _, firsts, cells = np.unique(keys, return_index=True, return_inverse=True)
            parts = parts[firsts][cells]
        exposure = self._relations.exposures(frame)
        signal = Signal(self._signal(table.y, exposure), parts)
        times = None if splitter.times is None else splitter.times[training]
        self._encoder, rows = Encoder.fit(frame, features, signal, times)
        return replace(rows, exposure=exposure)

    def _conclude(self, table: Table, run: Run) -> None:
        """End a fit. Its first part learned from all the rows, and any other from a share."""
        self.recipe_, fits = run.learner.recipe, run.learner.fits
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
        seconds, overrun = self.recipe_.time_budget, run.budget.overrun
        if seconds is not None and overrun > _TOLERATED_OVERRUN * seconds:
            warnings.warn(
                f"time_budget={seconds:g} was too short for this table: the smallest "
                f"model took {seconds + overrun:.2g} seconds",
                stacklevel=2,
            )
        has_several_targets = table.y.ndim > 1 and table.y.shape[1] > 1
        self._references = None if has_several_targets else self._background(table)
        self._finish(run.recorder.checks, nll)

    def _background(self, table: Table) -> Background:
        """The training rows summed up, for explanations."""
        some = table.take(table.some(_MOST_TYPICAL_ROWS))
        rows = replace(self._rows_of(some.frame), groups=None)
        return Background.fit(rows, self._encoder.owners(rows), some.weights, self._outputs(rows))

    def _checksums(self, table: Table) -> Checksums:
        columns = [(table.frame[name], kind) for name, kind in self._features().items()]
        columns.append((pd.Series(table.labels), self._target_kind))
        # A training row that went through float32 is still that row.
        return row_checksums((in_single_precision(column), kind) for column, kind in columns)

    def _conformalize(self, table: Table) -> None:
        """Calibrate on the `table` without its copies. Training rows are refused."""
        kinds = {name: self.column_kinds_[name] for name in table.frame.columns}
        table = table.take(merged_weights(table.frame, kinds, table.y, table.weights) > 0)
        if self._sketch is not None:
            table = table.take(self._sketch.checked(self._checksums(table)))
        self._calibrate(self._tails(self._rows_of(table.frame), table.y), table.y)
