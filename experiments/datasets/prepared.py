"""A table with its splits, as the prepare stage writes it and the later stages read it."""

import functools
import hashlib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from experiments.datasets.splits import Split, keeping_copies_together
from experiments.engine.cache import digest, read_json, write_json
from experiments.errors import PipelineError
from experiments.methods.base import Problem, Rows, side_kinds
from experiments.methods.columns import conform, zones_of
from priorflow.table.copies import find_originals


@dataclass
class Table:
    """The features and the target in `frame`, with where they came from.

    `frame` also has the columns that `roles` names. `ranges` are the outcomes, if censored.
    """

    frame: pd.DataFrame
    task: str
    target: str | None
    column_kinds: dict[str, str]
    splits: list[Split]
    split_kind: str
    sha256: str
    credit: str = ""
    roles: dict[str, str] = field(default_factory=dict)
    ranges: np.ndarray | None = None

    def write(self, folder: Path) -> None:
        """Describe each split by its content, so that a key follows the rows and nothing else."""
        frame = conform(self.frame, self.column_kinds | side_kinds(self.roles))
        if self.target is not None:
            y = self.frame[self.target]
            frame[self.target] = y.astype(float if self.task == "regression" else str)
        row_hashes = pd.util.hash_pandas_object(frame, index=False).to_numpy()
        if self.ranges is not None:
            folder.mkdir(parents=True, exist_ok=True)
            np.save(folder / "ranges.npy", self.ranges)
            of_ranges = pd.util.hash_pandas_object(pd.DataFrame(self.ranges), index=False)
            row_hashes = np.stack([row_hashes, of_ranges], axis=1)
        splits, zones = [], zones_of(self.frame[list(self.column_kinds)])
        for index, given in enumerate(self.splits):
            split = self._without_leaks(given, frame)
            if min(len(split.train) - 1, len(split.validation), len(split.test)) < 1:
                sizes = ", ".join(f"{len(rows)} {part}" for part, rows in split._asdict().items())
                raise PipelineError(
                    f"{folder.name}: too few rows, groups or times for split {index} ({sizes})"
                )
            hashes = [hashlib.sha256(row_hashes[rows].tobytes()).hexdigest() for rows in split]
            facts = self._learn(frame.iloc[np.concatenate([split.train, split.validation])])
            facts |= {"zones": zones} if zones else {}
            splits.append(
                facts
                | {
                    "train_key": digest(hashes[:2], list(frame.columns), facts),
                    "test_key": digest(hashes[2]),
                }
            )
            for part, rows in split._asdict().items():
                (folder / f"split-{index}").mkdir(parents=True, exist_ok=True)
                np.save(folder / f"split-{index}" / f"{part}.npy", rows.astype(np.int32))
        frame.to_parquet(folder / "table.parquet", index=False)
        described = ("task", "target", "column_kinds", "split_kind", "sha256", "credit", "roles")
        about = {name: getattr(self, name) for name in described}
        about["is_censored"] = self.ranges is not None
        about["has_atoms"] = self._has_atoms(frame)
        write_json(folder / "about.json", about | {"n_rows": len(frame), "splits": splits}, 1)

    def _without_leaks(self, split: Split, frame: pd.DataFrame) -> Split:
        """Copies of a row must not judge what was learned from it."""
        is_own = self.split_kind != "standard"
        rows = np.sort(np.concatenate(split if is_own else split[:2]))
        y = self.ranges if self.ranges is not None else frame.get(self.target)
        outcomes = None if y is None else np.asarray(y)[rows]
        kinds, originals = self.column_kinds | side_kinds(self.roles), np.arange(len(frame))
        originals[rows] = rows[
            find_originals(frame.iloc[rows], kinds, outcomes, self.roles.values())
        ]
        return keeping_copies_together(split, originals, moves_test_rows=is_own)

    def _has_atoms(self, frame: pd.DataFrame) -> bool:
        from priorflow.target.atoms import detect_atoms

        if self.task != "regression" or self.split_kind == "standard":
            return False
        first = self.splits[0]
        y = frame[self.target].to_numpy(float)[np.concatenate([first.train, first.validation])]
        return bool(detect_atoms(y))

    def _learn(self, training: pd.DataFrame) -> dict[str, Any]:
        from priorflow.target.target import detect_grid_step

        if self.task == "classification":
            return {"classes": sorted(training[self.target].unique())}
        if self.task == "regression":
            y = training[self.target].to_numpy(float)
            return {"grid_step": detect_grid_step(y), "grid_origin": float(y.min())}
        numeric = [name for name, kind in self.column_kinds.items() if kind == "numeric"]
        steps = {
            name: detect_grid_step(training[name].dropna().to_numpy(float)) for name in numeric
        }
        return {"column_steps": {name: step for name, step in steps.items() if step}}


class Prepared:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.about = read_json(folder / "about.json")
        self.task: str = self.about["task"]
        self.is_censored: bool = self.about.get("is_censored", False)
        self.kind = "censored" if self.is_censored else self.task
        self.is_exchangeable = self.about["split_kind"] not in ("grouped", "time-ordered")
        is_special = self.about.get("roles", {}).keys() & {"exposure", "weight"}
        self.has_plain_outcomes = not (
            self.is_censored or is_special or self.about.get("has_atoms")
        )

    @functools.cached_property
    def frame(self) -> pd.DataFrame:
        return pd.read_parquet(self.folder / "table.parquet")

    def problem(self, split: int, seed: int) -> Problem:
        facts, kinds = self.about["splits"][split], self.about["column_kinds"]
        return Problem(
            task=self.task,
            column_kinds={
                n: "categorical" if kind == "text" else kind for n, kind in kinds.items()
            },
            seed=seed,
            grid_step=facts.get("grid_step"),
            grid_origin=facts.get("grid_origin", 0.0),
            classes=tuple(facts.get("classes", ())),
            exchangeable=self.is_exchangeable,
            text_columns=tuple(name for name, kind in kinds.items() if kind == "text"),
            roles=self.about.get("roles", {}),
            is_censored=self.is_censored,
            may_have_atoms=self.about["split_kind"] != "standard",
            zones=facts.get("zones", {}),
        )

    def positions(self, split: int, part: str) -> np.ndarray:
        return np.load(self.folder / f"split-{split}" / f"{part}.npy")

    def twins(self, split: int) -> np.ndarray:
        """For each test row, whether a training row has the same features and outcome."""
        hashes = pd.util.hash_pandas_object(self.frame, index=False).to_numpy()
        train, validation, test = (hashes[self.positions(split, part)] for part in Split._fields)
        return np.isin(test, np.concatenate([train, validation]))

    def rows(self, split: int, part: str, with_side_columns: bool = False) -> Rows:
        """The "train", "validation" or "test" rows of a split. See `Method.own` for the rest."""
        positions = self.positions(split, part)
        chosen, roles = self.frame.iloc[positions], self.about.get("roles", {})
        names = [*self.about["column_kinds"], *(side_kinds(roles) if with_side_columns else ())]
        X = chosen[names].reset_index(drop=True)
        # Spread rounded values over their bins, alike for all models: none can score by spikes.
        noise = np.random.default_rng([split, Split._fields.index(part)])
        for name, step in self.about["splits"][split].get("column_steps", {}).items():
            X[name] = X[name] + step * noise.uniform(-0.5, 0.5, len(X))
        if self.is_censored:
            return Rows(X, np.load(self.folder / "ranges.npy")[positions])
        target = self.about["target"]
        return Rows(X, None if target is None else chosen[target].to_numpy(copy=True))
