"""Telling DVC of the files that params.yaml names: users' tables and code."""

import io
import subprocess
import sys
from pathlib import Path

from ruamel.yaml import YAML

from experiments import settings
from experiments.config import Config
from experiments.engine import sources
from experiments.engine.cache import write_bytes
from experiments.errors import PipelineError

_PIPELINE = Path("dvc.yaml")


def link(config: Config) -> None:
    """Make those files the last `deps` of the prepare stage, and give the tables to DVC to keep.

    DVC's templates cannot express a key that only some data sets have, so dvc.yaml is edited.
    """
    if not _PIPELINE.is_file():
        raise PipelineError(f"{_PIPELINE} is missing: run this in the checkout")
    named = [Path(entry.path).expanduser() for entry in config.datasets.values() if entry.path]
    tables = [path for path in dict.fromkeys(named) if path.exists()]  # prepare names the others
    stored = [path for path in map(Path, config.compare_with) if path.exists()]
    yaml = YAML()
    yaml.width = 100
    yaml.indent(mapping=2, sequence=4, offset=2)
    pipeline = yaml.load(_PIPELINE)
    deps = pipeline["stages"]["prepare"]["deps"]
    n_fixed = deps.index("experiments") + 1
    wanted = list(dict.fromkeys(map(_as_dep, [*tables, *stored, *_outside_code(config)])))
    if deps[n_fixed:] != wanted:
        deps[n_fixed:] = wanted
        yaml.dump(pipeline, text := io.BytesIO())
        write_bytes(_PIPELINE, text.getvalue())
        print(
            f"link  {_PIPELINE} now follows: {', '.join(wanted) or 'no file of yours'}", flush=True
        )
    for table in map(_as_dep, tables):
        if Path.cwd().resolve() == settings.checkout() and _is_loose(table):
            _add(table)


def _outside_code(config: Config) -> list[Path]:
    models = [config.models[name] for each in config.datasets for name in config.fitted_on(each)]
    paths = [
        *(model.method for model in models),
        *(model.acquire.function for model in models if model.acquire),
        *(metric.function for metric in config.metrics.values()),
        *(dataset.split_function for dataset in config.datasets.values()),
    ]
    modules = {path.partition(":")[0] for path in paths if path}
    own = {module for module in modules if module.partition(".")[0] not in sources.OWN_PACKAGES}
    used = (
        m for m in sources.used_modules(*own) if m.partition(".")[0] not in sources.OWN_PACKAGES
    )
    return sorted(filter(None, map(sources.source_file, used)))


def _as_dep(path: Path) -> str:
    whole = path.parent.resolve() / path.name  # a link to a file is followed by DVC itself
    return (whole.relative_to(Path.cwd()) if whole.is_relative_to(Path.cwd()) else whole).as_posix()


def _is_loose(table: str) -> bool:
    """In the checkout, and kept by neither DVC nor git."""
    path = Path(table)
    if path.is_absolute() or any(
        Path(f"{each}.dvc").is_file() for each in (path, *path.parents[:-1])
    ):
        return False
    listed = subprocess.run(["git", "ls-files", "--", f":(literal){table}"], capture_output=True)
    return not listed.stdout


def _add(table: str) -> None:
    command = [sys.executable, "-m", "dvc", "add", "--quiet", "--", table]
    added = subprocess.run(command, capture_output=True, text=True)
    if added.returncode:
        print(f"warning: `dvc add {table}` failed, so `dvc push` will leave it out", flush=True)
    else:
        print(f"link  DVC now keeps {table}: commit {table}.dvc", flush=True)
