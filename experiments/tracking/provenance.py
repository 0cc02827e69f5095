"""What a run needs to be repeated: its settings, its data set and its commit."""

import getpass
import io
import json
import os
import subprocess
from pathlib import Path
from typing import Any

from mlflow.entities import Dataset, DatasetInput, InputTag
from ruamel.yaml import YAML

from experiments import config
from experiments.datasets.registry import registry
from experiments.engine import sources
from experiments.study import Cell, Study
from priorflow.io.parquet import files_of

_STAGES = [f"experiments.stages.{name}" for name in ("prepare", "search", "train", "evaluate")]
_LONGEST_DIGEST = 36


def resolved_params(study: Study, cell: Cell) -> str:
    """A whole params.yaml for this one model and data set, with the search that it inherits."""
    searcher, known = study.searcher(cell), study.config.metrics
    judges = study.judges(searcher) if searcher else []
    datasets = {each.dataset: _dataset_entry(study, each) for each in [*judges, cell]}
    models = {cell.name: _model_entry(cell, searcher)}
    if searcher and searcher.name != cell.name:
        models[cell.name] |= {"variant_of": searcher.name, "inherit": cell.model.inherit}
        models[cell.name].setdefault("folds", None)
        models[searcher.name] = _model_entry(searcher, searcher)
    metrics = {name: known[name].model_dump() for name in study.metrics_of(cell)}
    if searcher and searcher.search and (name := searcher.search.metric) in known:
        metrics[name] = known[name].model_dump()
    params = {"seed": study.config.seed, "experiment": study.name, "datasets": datasets}
    # By the library that reads it: another would leave the text "1e5" unquoted, as a number.
    yaml, text = YAML(), io.StringIO()
    yaml.dump(params | {"models": models, "metrics": metrics}, text)
    return text.getvalue()


def _dataset_entry(study: Study, cell: Cell) -> dict[str, Any]:
    dataset = study.config.datasets[cell.dataset]
    left_out = {"max_splits", "max_trials", *(["base"] if dataset.path else [])}
    own = dataset.model_dump(mode="json", exclude_unset=True, exclude=left_out)
    return own | {"models": [cell.name], "splits": dataset.splits_of(cell.model)}


def _model_entry(cell: Cell, searcher: Cell | None) -> dict[str, Any]:
    search = searcher.search if searcher and searcher.name == cell.name else None
    left_out = {"variant_of", "inherit", "sweep", "max_splits"}
    model = cell.model.model_copy(update={"search": search})
    return model.model_dump(mode="json", exclude_defaults=True, exclude=left_out)


def used_modules(study: Study, cell: Cell) -> set[str]:
    paths = [cell.method, *study.metrics_of(cell).values()]
    paths += filter(None, [study.config.datasets[cell.dataset].split_function])
    paths += [cell.model.acquire.function] if cell.model.acquire else []
    return sources.used_modules(*_STAGES, *(path.partition(":")[0] for path in paths))


def used_files(study: Study, cell: Cell) -> list[Path]:
    code = filter(None, map(sources.source_file, used_modules(study, cell)))
    entry = study.config.datasets[cell.dataset]
    data = Path(entry.path or Path(__file__).parents[2] / _registry_of(entry)).expanduser()
    # Under DVC, a file's pointer is brought up to date before any stage runs.
    if os.environ.get("DVC_ROOT") and Path(f"{data}.dvc").is_file():
        data = Path(f"{data}.dvc")
    return [study.params_file, *code, *(files_of(data) if data.is_dir() else [data])]


def _registry_of(entry: config.Dataset) -> str:
    return f"experiments/datasets/{'registry' if entry.base in registry() else 'everyday'}.yaml"


def dataset_input(study: Study, cell: Cell) -> DatasetInput:
    about, entry = cell.table.about, study.config.datasets[cell.dataset]
    source = {"uri": entry.path or f"{_registry_of(entry)}#{entry.base}"}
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
