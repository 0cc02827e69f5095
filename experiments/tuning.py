"""Optuna: sampling, pruning and the store of finished trials.

Trial 0 is the model's defaults, so that a search has them to beat. Trial i is drawn with its own
seed, from the trials of the batches before its own. So a search gives the same trials whatever the
number of workers, and however often it was interrupted. Only finished trials are stored, each in
one transaction: a kill leaves nothing half done.
"""

import contextlib
import datetime
import math
import re
import statistics
import warnings
from collections.abc import Iterator
from typing import Any

import optuna
import sqlalchemy
from filelock import FileLock
from optuna import distributions
from optuna.study import StudyDirection
from optuna.trial import FrozenTrial, TrialState

from experiments import settings
from experiments.config import Range, Search
from experiments.engine.cache import Record
from experiments.errors import PipelineError
from priorflow.atomic import atomic_path

_RANDOM_TRIALS = 4
_TRIALS_BEFORE_PRUNING_A_CURVE = 3
_WARM_UP_FRACTION = 0.25  # of the longest finished trial
_STATES = {"complete": TrialState.COMPLETE, "pruned": TrialState.PRUNED, "failed": TrialState.FAIL}

optuna.logging.set_verbosity(optuna.logging.ERROR)


def suggest(search: Search, index: int, earlier: list[Record], seed: int) -> Record:
    """Trial `index`: the `draws` on the search's axes, and the `params` that the model gets."""
    if index == 0:
        return {"trial": 0, "draws": {}, "params": {}}
    sampler = optuna.samplers.TPESampler(
        seed=(seed * 100_003 + index) % 2**32, n_startup_trials=_RANDOM_TRIALS
    )
    draws = _replay(search, earlier[1:], sampler=sampler).ask(_axes(search)).params
    factors = {name: draws[axis.times] for name, axis in search.space.items() if axis.times}
    params = draws | {name: draws[name] * factor for name, factor in factors.items()}
    return {"trial": index, "draws": draws, "params": params}


def loss_of(trial: Record) -> float:
    """What the search minimises, for a complete trial."""
    return trial["fold_losses"][-1] if "fold_losses" in trial else trial["validation_nll"]


def _losses_so_far(trial: Record) -> list[float]:
    return trial.get("fold_losses") or trial.get("fold_nlls") or []


def across_tables(parts: dict[str, Record], is_scale: bool) -> Record:
    """One trial's record, from those of its tables.

    If the loss `is_scale`, as an error in the target's units is, its mean is the geometric one.
    """
    records = list(parts.values())
    shared = {
        name: value
        for name, value in records[0]["settings"].items()
        if all(each["settings"].get(name) == value for each in records)
    }
    seconds = sum(each["cpu_seconds"] for each in records)
    record: Record = {"history": [], "settings": shared, "cpu_seconds": seconds}
    for name, part in parts.items():
        if part["state"] != "complete":
            return record | {"state": "failed", "error": f"on {name}: {part['error']}"}
    losses = list(map(loss_of, records))
    if "fold_losses" in records[0]:
        mean = statistics.geometric_mean if is_scale and min(losses) > 0 else statistics.fmean
        record["fold_losses"] = [mean(losses)]
    nll = statistics.fmean(each["validation_nll"] for each in records)
    by_table = dict(zip(parts, losses, strict=True))
    return record | {"state": "complete", "validation_nll": nll, "losses_by_table": by_table}


class Pruner:
    """The median rule. It travels to the worker with the `earlier` trials that it judges by."""

    def __init__(self, earlier: list[Record]) -> None:
        self._complete = [trial for trial in earlier if trial["state"] == "complete"]
        self._best = math.inf

    def after_fold(self, fold: int, loss: float) -> bool:
        others = [_losses_so_far(trial)[fold] for trial in self._complete]
        return bool(others) and loss > statistics.median(others)

    def at_step(self, step: int, nll: float) -> bool:
        """Against the best that the others had reached by then, once past their first part."""
        self._best = min(self._best, nll)
        histories = [trial["history"] for trial in self._complete if trial["history"]]
        if len(histories) < _TRIALS_BEFORE_PRUNING_A_CURVE:
            return False
        if step < _WARM_UP_FRACTION * max(history[-1]["step"] for history in histories):
            return False
        others = (
            min((c["validation_loss"] for c in history if c["step"] <= step), default=math.inf)
            for history in histories
        )
        return self._best > statistics.median(others)


def importances(search: Search, trials: list[Record]) -> dict[str, float]:
    """Each axis's share in what separates the best trials from the rest (PED-ANOVA)."""
    trials = [trial for trial in trials if trial["draws"]]
    if sum(trial["state"] == "complete" for trial in trials) < 2:
        return {}
    with warnings.catch_warnings(action="ignore"):
        return optuna.importance.get_param_importances(_replay(search, trials))


class TrialStore:
    """Finished trials, in SQLite or at PRIORFLOW_OPTUNA_STORAGE, with a study for each search."""

    def __init__(self) -> None:
        url = settings.optuna_storage() or _local_database()
        self._url = re.sub(r"^postgres(ql)?://", "postgresql+psycopg://", url)
        self._study_ids: dict[str, int] = {}
        with self._explained():
            # A server or firewall may drop the connection while a long trial runs.
            self._storage = optuna.storages.RDBStorage(self._url, {"pool_pre_ping": True})

    def load(self, name: str) -> dict[int, Record]:
        """The trials by index. Two drivers may have stored the same one; the first counts."""
        with self._explained():
            try:
                self._study_ids[name] = self._storage.get_study_id_from_name(name)
            except KeyError:
                return {}
            trials = self._storage.get_all_trials(self._study_ids[name], deepcopy=False)
        records = [trial.user_attrs["record"] for trial in reversed(trials)]
        return {record["trial"]: record for record in records}

    def add(
        self, name: str, search: Search, record: Record, first: Record, is_maximised: bool = False
    ) -> None:
        """`first` is the search's trial 0."""
        trial = _as_the_model_got_it(search, record, first, is_maximised)
        direction = StudyDirection.MAXIMIZE if is_maximised else StudyDirection.MINIMIZE
        with self._explained():
            if name not in self._study_ids:
                with contextlib.suppress(optuna.exceptions.DuplicatedStudyError):
                    self._storage.create_new_study([direction], name)
                self._study_ids[name] = self._storage.get_study_id_from_name(name)
            self._storage.create_new_trial(self._study_ids[name], template_trial=trial)

    @contextlib.contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except ImportError:
            raise PipelineError(
                "Optuna's storage needs its driver: pip install -e './experiments[cluster]'"
            ) from None
        except sqlalchemy.exc.ArgumentError:
            raise PipelineError("PRIORFLOW_OPTUNA_STORAGE is not a database URL") from None
        except (sqlalchemy.exc.SQLAlchemyError, optuna.exceptions.StorageInternalError) as error:
            cause = getattr(error, "orig", None) or getattr(error.__cause__, "orig", error)
            raise PipelineError(
                f"cannot use Optuna's storage at {sqlalchemy.make_url(self._url)}: "
                f"{str(cause).splitlines()[0]}. Finished trials are kept"
            ) from None


def _local_database() -> str:
    """Made under another name, since a kill during creation leaves a file that never opens."""
    path = settings.cache_folder() / "optuna.db"
    path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(path.with_suffix(".lock")):
        if not path.exists():
            with atomic_path(path) as temporary:
                try:
                    optuna.storages.RDBStorage(f"sqlite:///{temporary}").engine.dispose()
                except sqlalchemy.exc.OperationalError as error:
                    raise PipelineError(f"cannot create {path}: {error.orig}") from None
    return f"sqlite:///{path}?timeout=60"


def _replay(search: Search, trials: list[Record], **parts: Any) -> optuna.Study:
    study = optuna.create_study(direction="minimize", **parts)
    study.add_trials(_frozen(search, trial) for trial in trials)
    return study


def _frozen(search: Search, record: Record) -> FrozenTrial:
    return optuna.trial.create_trial(
        state=_STATES[record["state"]],
        value=loss_of(record) if record["state"] == "complete" else None,
        params=record["draws"],
        distributions=_axes(search) if record["draws"] else {},
        intermediate_values=dict(enumerate(_losses_so_far(record))),
    )


def _as_the_model_got_it(
    search: Search, record: Record, first: Record, is_maximised: bool
) -> FrozenTrial:
    """The trial for Optuna's own tools. The sampler sees `_frozen`, which may hold ratios."""
    defaults = first.get("settings", {})
    axes = {name: _spanned(search, name, defaults.get(name)) for name in search.space}
    params = record["params"] or {
        name: defaults[name] for name in axes if _suits(search.space[name], defaults.get(name))
    }
    sign = -1 if is_maximised else 1
    curve = {check["step"]: check["validation_loss"] for check in record["history"]}
    if "fold_losses" in record or not curve:
        curve = {fold: sign * loss for fold, loss in enumerate(_losses_so_far(record))}
    trial = optuna.trial.create_trial(
        state=_STATES[record["state"]],
        value=sign * loss_of(record) if record["state"] == "complete" else None,
        params=params,
        distributions={name: axes[name] for name in params},
        intermediate_values=curve,
        user_attrs={"record": record},
    )
    trial.datetime_complete = datetime.datetime.now()
    duration = datetime.timedelta(seconds=record.get("cpu_seconds", 0))
    trial.datetime_start = trial.datetime_complete - duration
    return trial


def _suits(axis: Range, default: Any) -> bool:
    if axis.choices and not axis.times:
        return isinstance(default, bool | int | float | str)
    return isinstance(default, int | float) and math.isfinite(default)


def _spanned(search: Search, name: str, default: Any) -> distributions.BaseDistribution:
    """All that the model may get on an axis: the draws, times any other axis, and its default."""
    axis = search.space[name]
    more = [default] if _suits(axis, default) else []
    if axis.choices and not axis.times:
        return distributions.CategoricalDistribution(list(dict.fromkeys([*axis.choices, *more])))

    def ends(of: Range) -> list[Any]:
        return of.choices or [of.low, of.high]

    factors = ends(search.space[axis.times]) if axis.times else [1]
    values = [end * factor for end in ends(axis) for factor in factors] + more
    low, high = min(values), max(values)
    if axis.integer and not axis.times and all(value == int(value) for value in values):
        return distributions.IntDistribution(int(low), int(high), log=axis.log and low > 0)
    return distributions.FloatDistribution(low, high, log=axis.log and low > 0)


def _axes(search: Search) -> dict[str, distributions.BaseDistribution]:
    return {name: _distribution(axis) for name, axis in search.space.items()}


def _distribution(axis: Range) -> distributions.BaseDistribution:
    if axis.low is None or axis.high is None:
        return distributions.CategoricalDistribution(axis.choices)
    if axis.integer:
        return distributions.IntDistribution(int(axis.low), int(axis.high), log=axis.log)
    return distributions.FloatDistribution(axis.low, axis.high, log=axis.log)
