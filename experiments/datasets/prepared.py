"""A table with its splits, as the prepare stage writes it and the later stages read it."""

import functools
import hashlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from experiments.cache import digest, read_json, write_json
from experiments.datasets.splits import Split
from experiments.errors import PipelineError
from experiments.methods.base import Problem, Rows
from experiments.methods.columns import conform


@dataclass
class Table:
    """The features and the target in `frame`, with where they came from."""

    frame: pd.DataFrame
    task: str
    target: str | None
    column_kinds: dict[str, str]
    splits: list[Split]
    split_kind: str
    sha256: str
    credit: str = ""

    def write(self, folder: Path) -> None:
        """Describe each split by its content, so that a key follows the rows and nothing else."""
        frame = conform(self.frame, self.column_kinds)
        if self.target is not None:
            y = self.frame[self.target]
            frame[self.target] = y.astype(float if self.task == "regression" else str)
        row_hashes = pd.util.hash_pandas_object(frame, index=False).to_numpy()
        splits = []
        for index, split in enumerate(self.splits):
            if min(len(split.train) - 1, len(split.validation), len(split.test)) < 1:
                sizes = ", ".join(f"{len(rows)} {part}" for part, rows in split._asdict().items())
                raise PipelineError(
                    f"{folder.name}: too few rows, groups or times for split {index} ({sizes})"
                )
            hashes = [hashlib.sha256(row_hashes[rows].tobytes()).hexdigest() for rows in split]
            facts = self._learn(frame.iloc[np.concatenate([split.train, split.validation])])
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
        described = ("task", "target", "column_kinds", "split_kind", "sha256", "credit")
        about = {name: getattr(self, name) for name in described}
        write_json(folder / "about.json", about | {"n_rows": len(frame), "splits": splits}, 1)

    def _learn(self, training: pd.DataFrame) -> dict[str, Any]:
        from priorflow.outcome.target import detect_grid_step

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

    @functools.cached_property
    def frame(self) -> pd.DataFrame:
        return pd.read_parquet(self.folder / "table.parquet")

    def problem(self, split: int, seed: int) -> Problem:
        facts = self.about["splits"][split]
        return Problem(
            task=self.task,
            column_kinds=self.about["column_kinds"],
            seed=seed,
            grid_step=facts.get("grid_step"),
            grid_origin=facts.get("grid_origin", 0.0),
            classes=tuple(facts.get("classes", ())),
            exchangeable=self.about["split_kind"] not in ("grouped", "time-ordered"),
        )

    def rows(self, split: int, part: str) -> Rows:
        """The "train", "validation" or "test" rows of a split."""
        chosen = self.frame.iloc[np.load(self.folder / f"split-{split}" / f"{part}.npy")]
        X = chosen[list(self.about["column_kinds"])].reset_index(drop=True)
        # Spread rounded values over their bins, alike for all models: none can score by spikes.
        noise = np.random.default_rng([split, Split._fields.index(part)])
        for name, step in self.about["splits"][split].get("column_steps", {}).items():
            X[name] = X[name] + step * noise.uniform(-0.5, 0.5, len(X))
        target = self.about["target"]
        return Rows(X, None if target is None else chosen[target].to_numpy(copy=True))
