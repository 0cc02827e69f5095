"""The estimator for numeric targets."""

import warnings
from collections.abc import Callable
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from sklearn.base import RegressorMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from priorflow.distributions.forecasts import Forecast
from priorflow.distributions.predictive import Predictive
from priorflow.distributions.several import JointForecast
from priorflow.distributions.sharing import Sharing
from priorflow.estimators import keywords, panel, targets
from priorflow.estimators.parameters import RegressorParameters
from priorflow.estimators.splitting import Table
from priorflow.estimators.supervised import Run, SupervisedEstimator
from priorflow.outcomes import Observations, outcome_for
from priorflow.outcomes.joint import learn_jointly
from priorflow.outcomes.monotone import monotone_forecast
from priorflow.panels.encoder import PanelEncoder
from priorflow.panels.forecast import PanelForecast
from priorflow.panels.ties import PanelSharing
from priorflow.plain import Floats
from priorflow.progress import Progress
from priorflow.stack.learner import Learner
from priorflow.stack.sample import Sample
from priorflow.table.frames import as_pandas, in_order
from priorflow.table.profile import Profile
from priorflow.table.rows import Rows
from priorflow.table.sketch import Sketch
from priorflow.target.censoring import are_times, has_ranges
from priorflow.target.survival import concordance

_ROWS_FOR_A_BASELINE = 500
_OUTPUTS = ("mean", "std")


class Regressor(RegressorMixin, SupervisedEstimator, RegressorParameters):
    """A predictive distribution of a numeric target, or of several jointly, for each row.

    A parameter left at None is chosen from the table's size or its held-out rows.

    Args:
        model: `ensemble`, one `bayesian_mlp`, the linear `wide` model, or a conditional flow:
            `maf`, `realnvp` or `nsf`.
        preset: `fast` trains fewer members for fewer steps. `best` averages five fits.
        members: what the ensemble stacks: those of `priorflow.members`, as objects or by name, or
            scikit-learn estimators. The keywords from `head` to `patience` are its networks'.
        recipe: a fitted model's `recipe_`, or an edited copy, in place of the keywords that tune.
        head: `gaussian`, `mixture` or `spline`. `auto` is the mixture for the ensemble, and the
            Gaussian for the other networks.
        embedding: `none` feeds the ensemble plain numbers, without their embeddings.
        n_members: how many settings of the networks compete in their first round.
        hidden_size, n_hidden: the width and number of the hidden layers.
        n_blocks: the depth of a flow, or the number of splines in the spline head.
        dropout, kl_weight: one value for all members, in place of the ensemble's own choice. The
            loss of a row is its NLL + `kl_weight` · KL / rows, so 1 is the plain ELBO.
        inference: how `bayes.fit` finds the posterior of a network's weights: `variational` (Bayes
            by backprop), `sampling`, `laplace` or `ensemble`.
        weight_uncertainty: False trains point estimates, with no prior.
        prior_sigma_1, prior_sigma_2, prior_pi: the scale-mixture prior. `prior_pi=1` is a Gaussian,
            and is the ensemble's default; the other networks' is 0.8.
        learning_rate, batch_size, max_steps: Adam's peak rate, and its batches, for each round.
        patience: stop after this many validation checks without a gain, and keep the best weights.
        validation_fraction: the share of rows to hold out, unless `fit` gets `validation_data`.
        support: `(low, high)`, either of which may be None. No mass is put outside.
        grid: `auto` detects a target on a grid; None rules it out, and a number is its step.
        conformal: set aside `validation_fraction` of the rows, to give `interval` a guarantee.
        atoms: values with a probability of their own, such as zero. `auto` detects them.
        exposure: the column that the expected outcome is proportional to, such as years insured.
        group_by: the column of the rows' groups, if new rows come from new groups. No feature.
        order_by: the column of the rows' time, if new rows come later.
        series_by: the column or columns that name each row's series, in a table with `order_by`.
            By default such a panel is detected; False rules it out.
        cv: a scikit-learn splitter, in place of the fit's own folds.
        monotonic: 1 or -1 by column, where the mean must never fall or never rise with it.
        column_kinds: `numeric`, `categorical`, `date` or `text` by name, where the guess is wrong.
        time_budget: the seconds of wall time after which a fit makes do with what it has.
        n_jobs: processes that fit members side by side, or -1 for all cores. The model is the same.
        crossed_columns: pairs of column names whose interaction the `wide` model learns.

    Attributes:
        recipe_: every choice of the fit, as a `priorflow.recipe.Recipe`.
        member_weights_: each kind of member's weight in the stack, by name.
        history_: a dict for each validation check of the networks, with the fields of `Progress`.
        validation_nll_: the NLL of the held-out rows, in the target's units.
        column_kinds_, grid_step_, atoms_, is_censored_, target_name_: what was made of the table.
        series_by_: a panel's columns that name its series (none for a single one), or else None.
        backtest_: a panel's errors from past origins, beside those of naive forecasts, or None.
        metadata_: a dict for notes of your own, saved with the model as JSON.

    >>> rng = np.random.default_rng(0)
    >>> X = pd.DataFrame({"dose": rng.uniform(size=200), "site": rng.choice(["a", "b"], 200)})
    >>> y = 3 * X["dose"] + rng.normal(scale=0.1, size=200)
    >>> model = Regressor(preset="fast", max_steps=100, random_state=0).fit(X, y)
    >>> low, high = model.predict_dist(X).interval(0.9)
    >>> bool(((low <= y) & (y <= high)).mean() > 0.8)
    True
    """

    _saved: ClassVar[tuple[str, ...]] = (
        *SupervisedEstimator._saved,
        *("_forecast", "_baseline", "_sharing", "_is_column", "is_censored_"),
    )
    _target_kind = "numeric"
    _forecast: Forecast | JointForecast
    _baseline: Forecast | None
    _sharing: Sharing | None

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        groups: Any = None,
        validation_data: tuple[Any, Any] | None = None,
        callback: Callable[[Progress], None] | None = None,
    ) -> "Regressor":
        """Learn from `X`, a DataFrame or (N, columns) array, and `y`: (N,), (N, T) or `censored`.

        `groups`, (N,), does what `group_by` does. `validation_data`, a pair like `X` and `y`, is
        used in place of held-out rows, and never trained on. `callback` gets a `Progress` at each
        validation check.
        """
        budget, y = self._begin(), as_pandas(y)
        table = self._read_training_set(X, y, sample_weight)
        frame, ends, weights = table.frame, table.y, table.weights
        self._is_column, self.is_censored_ = np.asarray(y).ndim == 2, has_ranges(y)
        names = [str(name) for name in getattr(y, "columns", ())]
        support = targets.bounds(self.recipe_.shape.support, are_times(y))
        targets.refuse_conflicts(self.recipe_, ends)
        if ends.shape[1] > 1 and self._directions():
            raise ValueError("monotonic needs a single target: fit a model for each")
        if validation_data is not None:
            validation_data = validation_data[0], in_order(validation_data[1], names)
        run = self._plan(table, groups, validation_data, callback, budget)
        if run.validation is not None:
            targets.refuse_mismatch(run.validation.y, ends, self.recipe_)
        screened = targets.screened(ends, weights, self.target_name_, frame.index)
        has_groups = run.splitter.groups is not None and run.splitter.times is not None
        if (keys := panel.series_keys(self, frame, ends, weights, has_groups)) is not None:
            weights = panel.without_short_series(self, keys, frame, weights)
            self._fit_panel(keys, Table(frame, screened, weights), support, run)
            return self

        def learn(sample: Sample, ends: Floats) -> None:
            self._learn(run.learner, self._observations(sample, ends, support), names)

        self._learn_and_calibrate(learn, table, screened, run)
        self._conclude(table, run)
        return self

    def predict(self, X: Any, *, return_std: bool = False, quantiles: Any = None) -> Any:
        """The predictive means: (N,), or (N, T) if `y` had columns.

        `return_std` gives the pair of the means and the sds. A list of Q `quantiles` gives those in
        place of the means, (N, Q).
        """
        dist = self.predict_dist(X)
        if quantiles is not None:
            if return_std:
                raise ValueError("ask for either return_std or quantiles")
            return dist.quantile(quantiles)
        shape = (len(dist), -1) if self._is_column and len(dist) else dist.mean.shape
        means = dist.mean.reshape(shape)
        return (means, dist.std.reshape(shape)) if return_std else means

    def predict_dist(self, X: Any) -> Any:
        """Each row's distribution: a `Predictive`, or for several targets a joint one."""
        rows, forecast = self._encode(X), self._forecast
        if isinstance(forecast, JointForecast):
            return forecast.predictive(rows)
        sharing = PanelSharing(forecast) if isinstance(forecast, PanelForecast) else self._sharing
        return Predictive(forecast, rows, self._conformal_tails, sharing, forecast.follow_up)

    def explain(self, X: Any, output: str = "mean") -> pd.DataFrame:
        """What each column of `X` adds to a row's `mean` or `std`: (N, 1 + columns).

        The first column, `baseline`, is the training rows' mean answer; a row adds up to its own.

        >>> X = pd.DataFrame(np.random.default_rng(0).normal(size=(200, 2)), columns=["a", "b"])
        >>> model = Regressor(members=["linear"], random_state=0).fit(X, 10 + 3 * X["a"])
        >>> model.explain(pd.DataFrame({"a": [2.0], "b": [1.0]})).round().abs()
           baseline    a    b
        0      10.0  6.0  0.0
        """
        if output not in _OUTPUTS:
            raise ValueError(f"output must be 'mean' or 'std', got {output!r}")
        return self._explain(X, _OUTPUTS.index(output))

    def conformalize(self, X: Any, y: Any) -> "Regressor":
        """Calibrate `interval` on rows that the fit has not seen, with no refit. Returns `self`.

        On further rows like them, an interval then covers at least its level. Training rows would
        make it too narrow, and are refused.
        """
        check_is_fitted(self)
        table = self._labelled(self._read_table(X), y)
        if table.y.shape[1] > 1 or not len(table) or (table.y[..., 0] < table.y[..., 1]).any():
            raise ValueError("conformalize needs rows with exact outcomes, of a single target")
        self._conformalize(table)
        return self

    def baseline_dist(self, n_rows: int, exposure: Any = None) -> Predictive:
        """The training targets' own distribution, `n_rows` times: the answer without features.

        A model with an `exposure` column needs the rows' values of it, (n_rows,).
        """
        check_is_fitted(self)
        if self._baseline is None:
            raise ValueError("baseline_dist needs a single target")
        if (exposure is None) != (self._relations.exposure is None):
            raise ValueError("baseline_dist takes an exposure if, and only if, the model has one")
        if exposure is not None:
            values = np.broadcast_to(np.asarray(exposure), n_rows)
            exposure = self._relations.exposures(pd.DataFrame({self._relations.exposure: values}))
        nothing = np.zeros((n_rows, 1), np.float32), np.zeros((n_rows, 0), np.int32)
        return Predictive(self._baseline, Rows(*nothing, [], np.zeros((2, 1)), exposure))

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """R² of the means; for `censored` outcomes, their concordance index."""
        if not has_ranges(y):
            return float(super().score(X, y, sample_weight))
        if sample_weight is not None:
            raise ValueError("the concordance index takes no sample_weight")
        return concordance(self.predict(X), *self._read_target(y)[:, 0].T)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    @property
    def grid_step_(self) -> float | None:
        """The step of the (first) target's grid, or None if it is continuous."""
        return self._forecast.grid_step

    @property
    def atoms_(self) -> list[float]:
        """The values that carry mass of their own, such as [0.0]."""
        return list(self._forecast.atoms)

    @property
    def series_by_(self) -> list[str] | None:
        """A panel's columns that name its series: none for a single series. Otherwise None."""
        encoder: Any = self._encoder
        return list(encoder.keys) if isinstance(encoder, PanelEncoder) else None

    @property
    def backtest_(self) -> pd.DataFrame | None:
        """A panel's mean absolute errors from each past origin, or None for another table."""
        check_is_fitted(self)
        scores = self.metadata_.get("backtest")
        return None if scores is None else pd.DataFrame(scores["rows"]).set_index("origin")

    def _one_target(self, rows: Rows) -> Predictive:
        if isinstance(self._forecast, JointForecast):
            raise ValueError("this needs a model of a single target")
        return Predictive(self._forecast, rows)

    def _read_target(self, y: Any) -> Floats:
        is_positive = are_times(y) or self._relations.exposure is not None
        support = self.recipe_.shape.support if self.recipe_ else self.support
        return targets.read_ends(y, targets.bounds(support, is_positive))

    def _signal(self, y: Floats, exposure: Floats | None) -> Floats:
        return targets.signal(y, exposure)

    def _outputs(self, rows: Rows) -> Floats:
        dist = self._one_target(rows)
        return np.stack([getattr(dist, output) for output in _OUTPUTS], 1)

    def _tails(self, rows: Rows, y: Floats) -> Floats:
        return self._one_target(rows).tails(y[:, 0, 0])

    def _calibrate(self, tails: Floats, y: Floats) -> None:
        self._conformal_tails = tails

    def _observations(
        self, sample: Sample, ends: Floats, support: tuple[float, float]
    ) -> list[Observations]:
        """Those of each target."""
        grid, atoms = self.recipe_.shape.grid, self.recipe_.shape.atoms
        pairs = np.moveaxis(ends, 0, -1)
        return [Observations(sample, low, high, support, grid, atoms) for low, high in pairs]

    def _learn(self, learner: Learner, each: list[Observations], names: list[str]) -> None:
        self._baseline = self._sharing = None
        if len(each) > 1:
            self._forecast = learn_jointly(learner, each, names)
            return
        seen, outcome = each[0], outcome_for(each[0])
        forecast = outcome.learn(learner, seen)
        self._forecast = monotone_forecast(forecast, seen.sample, self._encoder, self._directions())
        self._baseline = outcome.baseline(learner, seen)
        self._sharing = learner.sharing(seen.sample)
        shape = replace(learner.recipe.shape, kind=outcome.name)
        learner.recipe = replace(learner.recipe, shape=shape)

    def _fit_panel(
        self, keys: list[str], table: Table, support: tuple[float, float], run: Run
    ) -> None:
        # The answer without features is learned as for any table. A sample of rows will do.
        some = np.sort(table.some(_ROWS_FOR_A_BASELINE))
        with warnings.catch_warnings(action="ignore"):  # of columns, which it does not use
            sample, ends = self._sample(table, some, replace(run, validation=None))
        (seen,) = self._observations(sample, ends, support)
        self._baseline = outcome_for(seen).baseline(run.learner, seen)

        keywords.warn_of_idle(self, [panel.IDLE])
        used, roles = table.take(table.used), self._roles() | {"series_by": keys}
        self._sketch = Sketch.of(self._checksums(used), has_copies=False)
        self._profile = Profile.fit(used.frame, self.column_kinds_, roles)
        found = panel.learn_panel(self, keys, used.frame, used.y, used.weights, support)
        encoder: Any = found.encoder
        self._encoder, self._forecast, self._sharing = encoder, found.forecast, None
        self.metadata_["backtest"], nll, tails = found.backtest
        if (held := run.validation) is not None:
            nll = -float(self._one_target(self._rows_of(held.frame)).log_prob(held.labels).mean())
        self._conformal_tails = tails if self.recipe_.validation.conformal else None
        self.member_weights_, self._references = {"state space": 1.0}, self._background(table)
        self._finish([], nll)
