"""Any method, fitted once for each fold: it learns from all the rows, and is recalibrated."""

import copy
import json
import tempfile
import zipfile
from collections.abc import Callable
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from experiments.methods import recalibration
from experiments.methods.base import Method, Problem, Report, Rows

_SEEDS_APART = 100_003
_ROWS_FOR_THE_DISAGREEMENT = 500


def cut_folds(
    train: Rows, validation: Rows, n_folds: int, copies: np.ndarray | None = None
) -> list[tuple[Rows, Rows]]:
    """Pairs of rows to learn from and to validate on. The first is the split's own.

    The others hold out the training rows part by part: those come in random order. Rows with one
    number in `copies` are held out together.
    """
    folds, n_train = [(train, validation)], len(train.X)
    sets, names = pd.factorize(np.arange(n_train) if copies is None else copies[:n_train])
    distinct = np.arange(len(names))
    for part in np.array_split(distinct, n_folds - 1) if 1 < n_folds <= len(distinct) else ():
        is_held = np.isin(sets, part)
        kept, held = np.flatnonzero(~is_held), np.flatnonzero(is_held)
        folds.append((train.take(kept).plus(validation), train.take(held)))
    return folds


class CrossFitted(Method):
    """The pool of the `members`, with a stretch for numbers and a temperature for classes."""

    def __init__(self, problem: Problem, build: Callable[[Problem], Method], n_folds: int) -> None:
        super().__init__(problem)
        self._build, self._n_folds = build, n_folds
        self.members: list[Method] = []
        self.stretch, self.temperature = recalibration.Stretch(), 1.0
        self.are_centred = False
        self._held_out: list[np.ndarray] = []
        self._labels: list[np.ndarray] = []

    def add_fold(self, train: Rows, validation: Rows, report: Report) -> float:
        """Fit one more member, and return the NLL of all rows held out so far, recalibrated."""
        problem = self.problem
        seed = (problem.seed + _SEEDS_APART * len(self.members)) % 2**31
        member = self._build(replace(problem, seed=seed, may_have_atoms=False))
        train, validation = member.own(train), member.own(validation)
        member.fit(train, validation, report)
        self.members.append(member)
        if problem.task == "density":
            self._held_out.append(member.score_samples(validation.X))
            return -float(np.concatenate(self._held_out).mean())
        if problem.task == "regression":
            dist = member.predict_dist(validation.X)
            self._held_out.append(recalibration.stretched_log_probs(dist, validation.y, problem))
            self.stretch, nll = recalibration.best_stretch(np.hstack(self._held_out))
            return nll
        self._held_out.append(member.predict_proba(validation.X))
        self._labels.append(pd.Index(problem.classes).get_indexer(validation.y))
        self.temperature, nll = recalibration.best_temperature(
            np.vstack(self._held_out), np.concatenate(self._labels)
        )
        return nll

    def fit_final(self, train: Rows, validation: Rows, report: Report) -> float:
        """The learning curve is the first fold's."""
        first, *others = cut_folds(train, validation, self._n_folds, self.copies)
        nll = self.add_fold(*first, report)
        for fold in others:
            nll = self.add_fold(*fold, lambda *_: None)
        if others and self.problem.task == "regression" and not self.problem.grid_step:
            some = train.take(np.arange(min(len(train.X), _ROWS_FOR_THE_DISAGREEMENT)))
            dists = [member.predict_dist(member.own(some).X) for member in self.members]
            self.stretch = recalibration.narrowed_for_a_pool(self.stretch, dists)
        return nll

    def latest(self) -> "CrossFitted":
        """The last member alone, recalibrated: the one that has not seen the last fold's rows."""
        alone = copy.copy(self)
        alone.members = self.members[-1:]
        return alone

    def settings(self) -> dict[str, Any]:
        return self.members[0].settings() if self.members else self._build(self.problem).settings()

    def own(self, rows: Rows) -> Rows:
        return rows

    def predict_dist(self, X: pd.DataFrame) -> recalibration.Pooled:
        dists = [member.predict_dist(X) for member in self.members]
        return recalibration.Pooled(dists, self.stretch, self.problem, self.are_centred)

    def predict_proba(self, X: pd.DataFrame) -> np.ndarray:
        each = (member.predict_proba(X) for member in self.members)
        return np.mean([recalibration.tempered(own, self.temperature) for own in each], axis=0)

    def score_samples(self, X: pd.DataFrame) -> np.ndarray:
        each = [member.score_samples(X) for member in self.members]
        return special.logsumexp(each, axis=0) - np.log(len(each))

    def save(self, path: Path) -> None:
        """A zip file of the members' own files."""
        state = {
            "stretch": asdict(self.stretch),
            "temperature": self.temperature,
            "are_centred": self.are_centred,
            "problems": [asdict(member.problem) for member in self.members],
        }
        with zipfile.ZipFile(path, "w") as archive, tempfile.TemporaryDirectory() as folder:
            archive.writestr("pool.json", json.dumps(state))
            for index, member in enumerate(self.members):
                member.save(Path(folder, "member"))
                archive.write(Path(folder, "member"), f"fold-{index}")


def load_cross_fitted(kind: type[Method], path: Path, problem: Problem) -> CrossFitted:
    with zipfile.ZipFile(path) as archive, tempfile.TemporaryDirectory() as folder:
        state: dict[str, Any] = json.loads(archive.read("pool.json"))
        pool = CrossFitted(problem, kind, len(state["problems"]))
        pool.members = [
            kind.load(Path(archive.extract(f"fold-{index}", folder)), Problem(**own))
            for index, own in enumerate(state["problems"])
        ]
    pool.stretch, pool.temperature = recalibration.Stretch(**state["stretch"]), state["temperature"]
    pool.are_centred = state.get("are_centred", not problem.grid_step)
    return pool
