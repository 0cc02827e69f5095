"""A script's measurements as a CSV file, with one row for each setting.

The columns before `runs` hold the settings. After it come the processor and the figures.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from experiments.engine.cache import write_bytes

#: A run's settings, and its figures. Its CPU time, if it has one, is the figure `seconds`.
Run = tuple[dict[str, Any], dict[str, float]]
UNPUBLISHED = Path("outputs/measured")
PUBLISHED = Path("docs/results/measured")
_REPEATS = ("seed", "split")


def file_name(script: str) -> str:
    """The name of the file that a script's rows go to.

    >>> file_name("experiments.studies.bayes.gap"), file_name("experiments.speed.pipeline")
    ('bayes_gap.csv', 'speed_pipeline.csv')
    """
    return script.removeprefix("experiments.").removeprefix("studies.").replace(".", "_") + ".csv"


def summarise(runs: Sequence[Run], processor: str, *, worst: bool = False) -> pd.DataFrame:
    """One row for the runs that differ only in their seed or split.

    A figure `x` is their mean, and `x_se` its standard error. With `worst`, `x` is their median,
    and `x_max` the greatest.
    """
    settings = pd.DataFrame(
        {name: str(value) for name, value in params.items() if name not in _REPEATS}
        for params, _ in runs
    ).fillna("")
    figures = pd.DataFrame([values for _, values in runs], dtype=float)
    groups = figures.groupby([settings[name] for name in settings], sort=False)
    if worst:
        parts = groups.median(), groups.max().add_suffix("_max")
    else:
        parts = groups.mean(), groups.sem().add_suffix("_se")
    counts = pd.DataFrame({"runs": groups.size(), "processor": processor})
    return counts.join(parts).dropna(axis=1, how="all").reset_index()


def add_rows(path: Path, rows: pd.DataFrame) -> None:
    """Each row takes the place of the one with its settings, so a script may be run in parts."""
    parts = [read_rows(path), rows] if path.exists() else [rows]
    settings = list(dict.fromkeys(name for part in parts for name in _settings(part)))
    merged = pd.concat(parts, ignore_index=True).fillna(dict.fromkeys(settings, ""))
    merged.index = merged.groupby(settings, sort=False).ngroup()
    merged = merged.drop_duplicates(settings, keep="last").sort_index()
    merged = merged[[*settings, *merged.columns.drop(settings)]]
    write_bytes(path, merged.to_csv(index=False, float_format="%.6g").encode())


def read_rows(path: Path) -> pd.DataFrame:
    """With the settings as text, as `summarise` gives them."""
    as_text = dict.fromkeys(_settings(pd.read_csv(path, nrows=0)), str)
    return pd.read_csv(path, dtype=as_text, keep_default_na=False, na_values="")


def publish(root: Path) -> list[Path]:
    """Move new rows into the manual. Left behind, they might one day overwrite newer ones."""
    published = []
    for path in sorted((root / UNPUBLISHED).glob("*.csv")):
        published.append(root / PUBLISHED / path.name)
        add_rows(published[-1], read_rows(path))
        path.unlink()
    return published


def _settings(rows: pd.DataFrame) -> list[str]:
    names = list(rows.columns)
    return names[: names.index("runs")]
