"""What a run needs to be repeated: its settings, its data set and its commit."""

import getpass
import json
import os
import subprocess
from pathlib import Path
from typing import Any

from mlflow.entities import Dataset, DatasetInput, InputTag

from experiments.engine import sources
from experiments.study import Cell, Study
from priorflow.io.parquet import files_of

_STAGES = [f"experiments.stages.{name}" for name in ("prepare", "search", "train", "evaluate")]
_LONGEST_DIGEST = 36


def resolved_params(study: Study, cell: Cell) -> dict[str, Any]:
    """A whole params.yaml for this one model and data set."""
    dataset, model = study.config.datasets[cell.dataset], cell.model
    own = dataset.model_dump(mode="json", exclude_unset=True, exclude={"max_splits", "max_trials"})
    entry = model.model_copy(update={"search": cell.search, "method": cell.method}).model_dump(
        mode="json", exclude_defaults=True, exclude={"variant_of", "sweep", "max_splits"}
    )
    metrics = study.config.metrics
    return {
        "seed": study.config.seed,
        "datasets": {
            cell.dataset: own | {"models": [cell.name], "splits": dataset.splits_of(model)}
        },
        "models": {cell.name: entry},
        "metrics": {name: metrics[name].model_dump() for name in study.metrics_of(cell)},
    }


def used_modules(study: Study, cell: Cell) -> set[str]:
    paths = [cell.method, *study.metrics_of(cell).values()]
    return sources.used_modules(*_STAGES, *(path.partition(":")[0] for path in paths))


def used_files(study: Study, cell: Cell) -> list[Path]:
    code = filter(None, map(sources.source_file, used_modules(study, cell)))
    path = study.config.datasets[cell.dataset].path
    data = Path(path).expanduser() if path else Path(__file__).parents[1] / "datasets/registry.yaml"
    # Under DVC, a file's pointer is brought up to date before any stage runs.
    if os.environ.get("DVC_ROOT") and Path(f"{data}.dvc").is_file():
        data = Path(f"{data}.dvc")
    return [study.params_file, *code, *(files_of(data) if data.is_dir() else [data])]


def dataset_input(study: Study, cell: Cell) -> DatasetInput:
    about, path = cell.table.about, study.config.datasets[cell.dataset].path
    source = {"uri": path or f"experiments/datasets/registry.yaml#{cell.dataset}"}
    profile = {
        "num_rows": about["n_rows"],
        "num_elements": about["n_rows"] * len(about["column_kinds"]),
    }
    dataset = Dataset(
        cell.dataset,
        about["sha256"][:_LONGEST_DIGEST],
        "local",
        json.dumps(source),
        profile=json.dumps(profile),
    )
    return DatasetInput(dataset, [InputTag("mlflow.data.context", "train and test")])


class Checkout:
    """The state of git, read once."""

    def __init__(self) -> None:
        self._commit = _git("rev-parse", "HEAD").strip()
        changed = _git("diff", "HEAD", "--name-only", "--relative", "-z").split("\0")
        names = set(_git("ls-files", "-z").split("\0")) - set(changed)
        self._committed = {Path(name).resolve() for name in names if name}

    def tags(self, source: str, used: list[Path]) -> dict[str, str]:
        """The commit is dirty if any of the `used` files is changed or untracked."""
        dirty = sorted({os.path.relpath(f) for f in used if f.resolve() not in self._committed})
        tags = {"mlflow.user": getpass.getuser(), "mlflow.source.type": "LOCAL"}
        tags["mlflow.source.name"] = source
        if name := os.environ.get("DVC_EXP_NAME"):
            tags["dvc_experiment"] = name
        if self._commit:
            tags["mlflow.source.git.commit"] = self._commit
            tags["mlflow.source.git.dirty"] = str(bool(dirty)).lower()
        if self._commit and dirty:
            tags |= {"git_has_changes": "true", "uncommitted": ", ".join(dirty)[:1000]}
        return tags


def _git(*arguments: str) -> str:
    try:
        return subprocess.run(["git", *arguments], capture_output=True, text=True).stdout
    except FileNotFoundError:
        return ""
