"""A table with its splits, as the prepare stage writes it and the later stages read it."""

import functools
import hashlib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from experiments.datasets.splits import Split, keeping_copies_together, with_fewer_rows
from experiments.engine.cache import digest, read_json, write_json
from experiments.errors import PipelineError
from experiments.methods.base import Problem, Rows, side_kinds
from experiments.methods.columns import conform, zones_of
from priorflow.table.copies import find_originals


@dataclass
class Table:
    """The features and the target in `frame`, with where they came from.

    `frame` also has the columns that `roles` names. `ranges` are the outcomes, if censored.
    `purpose` says what part a registered table had in the design of priorflow's defaults.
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
    may_have_atoms: bool = False
    purpose: str | None = None
    series_by: Any = None
    train_rows: int | None = None

    @property
    def features(self) -> pd.DataFrame:
        return conform(self.frame, self.column_kinds).reset_index(drop=True)

    @property
    def outcomes(self) -> Any:
        if self.ranges is not None or self.target is None:
            return self.ranges
        return self.frame[self.target].to_numpy(float if self.task == "regression" else str)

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
            originals = self._originals(given, frame)
            split = keeping_copies_together(given, originals, self.split_kind != "standard")
            parts = {"pool": np.concatenate(split[:2])} if self.train_rows else {}
            if self.train_rows:
                if self.train_rows > len(parts["pool"]):
                    raise PipelineError(
                        f"{folder.name}: `train_rows` is {self.train_rows}, but split {index} has "
                        f"only {len(parts['pool'])} training rows"
                    )
                split = with_fewer_rows(split, self.train_rows, self.split_kind)
            if min(len(split.train) - 1, len(split.validation), len(split.test)) < 1:
                sizes = ", ".join(f"{len(rows)} {part}" for part, rows in split._asdict().items())
                raise PipelineError(
                    f"{folder.name}: too few rows, groups or times for split {index} ({sizes})"
                )
            parts |= split._asdict()
            facts = self._learn(frame.iloc[np.concatenate(split[:2])])
            facts |= {"zones": zones} if zones else {}
            keys = {
                part: _checksum(row_hashes[rows], pd.factorize(originals[rows])[0])
                for part, rows in parts.items()
            }
            told = (list(frame.columns), facts)
            splits.append(
                facts
                | {"train_key": digest(keys["train"], keys["validation"], *told)}
                | {f"{part}_key": keys[part] for part in ("test", "pool") if part in keys}
            )
            (folder / f"split-{index}").mkdir(parents=True, exist_ok=True)
            for part, rows in (parts | {"originals": originals}).items():
                np.save(folder / f"split-{index}" / f"{part}.npy", rows.astype(np.int32))
        frame.to_parquet(folder / "table.parquet", index=False)
        described: tuple[str, ...] = (
            "task",
            "target",
            "column_kinds",
            "split_kind",
            "sha256",
            "credit",
            "roles",
        )
        described += ("may_have_atoms", "purpose", "series_by")
        about = {name: getattr(self, name) for name in described}
        about["is_censored"] = self.ranges is not None
        about["has_atoms"] = self._has_atoms(frame)
        write_json(folder / "about.json", about | {"n_rows": len(frame), "splits": splits}, 1)

    def _originals(self, split: Split, frame: pd.DataFrame) -> np.ndarray:
        """(N,): the first row that each is a copy of, since it must not judge what was learned from
        that. Every later split of the rows, into folds too, goes by these."""
        is_own = self.split_kind != "standard"
        rows = np.sort(np.concatenate(split if is_own else split[:2]))
        y = self.ranges if self.ranges is not None else frame.get(self.target)
        outcomes = None if y is None else np.asarray(y)[rows]
        kinds, originals = self.column_kinds | side_kinds(self.roles), np.arange(len(frame))
        originals[rows] = rows[
            find_originals(frame.iloc[rows], kinds, outcomes, self.roles.values())
        ]
        return originals

    def _has_atoms(self, frame: pd.DataFrame) -> bool:
        from priorflow.target.atoms import detect_atoms

        if self.task != "regression" or not self.may_have_atoms:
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


def _checksum(*arrays: np.ndarray) -> str:
    return hashlib.sha256(b"".join(each.tobytes() for each in arrays)).hexdigest()[:24]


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
            may_have_atoms=self.about.get("may_have_atoms", self.about["split_kind"] != "standard"),
            series_by=self.about.get("series_by"),
            zones=facts.get("zones", {}),
        )

    def positions(self, split: int, part: str) -> np.ndarray:
        return np.load(self.folder / f"split-{split}" / f"{part}.npy")

    def training(self, split: int) -> np.ndarray:
        """The positions of the training rows, followed by those of the validation rows."""
        return np.concatenate([self.positions(split, part) for part in ("train", "validation")])

    def copies(self, split: int, positions: np.ndarray) -> np.ndarray:
        """A number for each of these rows, which it shares with its copies alone."""
        return self.positions(split, "originals")[positions]

    def rows_key(self, split: int) -> str:
        """The same for two splits, in any study, only if they train and test on the same rows."""
        sides = (self.training(split), self.positions(split, "test"))
        about = (
            [self.about[name] for name in ("sha256", "target")],
            sorted(self.about["column_kinds"]),
        )
        return digest(about, [_checksum(np.sort(rows)) for rows in sides])[:12]

    def twins(self, split: int, training: np.ndarray) -> np.ndarray:
        """For each test row, whether one of the `training` rows has its features and outcome."""
        hashes = pd.util.hash_pandas_object(self.frame, index=False).to_numpy()
        return np.isin(hashes[self.positions(split, "test")], hashes[training])

    def rows(
        self, split: int, part: str, with_side_columns: bool = False, positions: Any = None
    ) -> Rows:
        """The "train", "validation" or "test" rows of a split, unless `positions` names others.

        See `Method.own` for the side columns.
        """
        positions = self.positions(split, part) if positions is None else positions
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
