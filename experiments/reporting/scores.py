"""The outputs of the stages, gathered by data set and model, and as one table of scores."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd

from experiments.config import Model
from experiments.datasets.registry import registry
from experiments.datasets.splits import Split
from experiments.engine.cache import Record, digest
from experiments.errors import PipelineError
from experiments.study import Cell, Study

METRICS = {
    "regression": ["nll", "rmse", "crps", "coverage_90", "width_90", "calibration_error"],
    "censored": ["nll", "concordance", "integrated_brier", "calibration_error"],
    "classification": ["nll", "brier", "ece", "accuracy"],
    "density": ["nll", "log_likelihood"],
}
_MEASURED = [
    *dict.fromkeys(metric for metrics in METRICS.values() for metric in metrics),
    *("twin_share", "nll_new_rows", "validation_nll", "fit_seconds", "search_seconds"),
    *("processor", "params", "atoms"),
]
_PLANNED = [
    *("dataset", "task", "grid_step", "arena_metric", "model", "is_peer", "variant_of"),
    *("is_unsearched", "swept", "swept_value", "split", "n_train", "n_test", "trials"),
]
RESERVED = {*_PLANNED, *_MEASURED, "note"}
_READ_BY_TABLES = ["auc", "pit_coverage_90"]
_OWN_METHODS = tuple(
    f"experiments.methods.{name}:" for name in ("supervised", "density", "ablated")
)


@dataclass
class Result:
    """The finished splits of one model on one data set."""

    cells: list[Cell] = field(default_factory=list)
    searches: list[Record] = field(default_factory=list)  # empty for a model without a search
    fits: list[Record] = field(default_factory=list)
    evaluations: list[Record] = field(default_factory=list)

    def __str__(self) -> str:
        return f"{self.cells[0].dataset}/{self.cells[0].name}"

    @property
    def key(self) -> str:
        return digest(str(self), [record["key"] for record in self.searches + self.evaluations])

    @property
    def scores(self) -> pd.DataFrame:
        return pd.DataFrame([evaluation["scores"] for evaluation in self.evaluations])

    @property
    def cpu_seconds(self) -> float:
        trials = [trial for search in self.searches for trial in search["trials"]]
        return sum(record["cpu_seconds"] for record in trials + self.fits)

    @property
    def validation_nll(self) -> float:
        return sum(fit["validation_nll"] for fit in self.fits) / len(self.fits)


def collect_results(study: Study) -> list[Result]:
    results: dict[tuple[str, str], Result] = {}
    for cell in study.cells:
        evaluation, fit = study.record("evaluate", cell), study.record("train", cell)
        if evaluation and fit:
            result = results.setdefault((cell.dataset, cell.name), Result())
            result.cells.append(cell)
            result.fits.append(fit)
            result.evaluations.append(evaluation)
            if cell.search and (search := study.record("search", cell)):
                result.searches.append(search)
    return list(results.values())


def score_table(study: Study, results: list[Result]) -> pd.DataFrame:
    """A row for each cell of the study. An unfinished cell has no scores."""
    measured = {}
    for result in results:
        for index, (cell, fit) in enumerate(zip(result.cells, result.fits, strict=True)):
            trials = result.searches[index]["trials"] if result.searches else []
            measured[str(cell)] = result.evaluations[index]["scores"] | {
                "validation_nll": fit["validation_nll"],
                "fit_seconds": fit["cpu_seconds"],
                "search_seconds": sum(trial["cpu_seconds"] for trial in trials),
                "processor": fit["processor"],
                "params": json.dumps(fit["params"]),
                "atoms": atoms_of(fit) or None,
            }
    rows = [_planned(study, cell) | measured.get(str(cell), {}) for cell in study.cells]
    extra = dict.fromkeys([*study.config.metrics, *_READ_BY_TABLES])
    return pd.DataFrame(rows, columns=[*_PLANNED, *_MEASURED, *extra])


def _planned(study: Study, cell: Cell) -> dict[str, Any]:
    model, table = cell.model, cell.table
    swept, [value] = next(iter(model.sweep.items()), (None, [None]))
    base = study.config.models.get(model.variant_of or "")
    source = None if study.config.datasets[cell.dataset].path else registry().get(cell.dataset)
    n_train, n_validation, n_test = (len(table.positions(cell.split, p)) for p in Split._fields)
    is_unsearched = base and base.search and not model.search
    return {
        "dataset": cell.dataset,
        "task": table.kind,
        "grid_step": table.about["splits"][cell.split].get("grid_step"),
        "arena_metric": source and source.arena and source.arena.metric,
        "model": cell.name,
        "is_peer": not cell.method.startswith(_OWN_METHODS),
        "variant_of": model.variant_of,
        "is_unsearched": bool(is_unsearched and base and _fit_of(model) == _fit_of(base)),
        "swept": swept,
        "swept_value": value,
        "split": cell.split,
        "n_train": n_train + n_validation,
        "n_test": n_test,
        "trials": cell.search.trials if cell.search else 0,
    }


def _fit_of(model: Model) -> tuple[Any, ...]:
    return model.method, model.params, model.folds


def extra_metrics(cells: pd.DataFrame) -> list[str]:
    """The metrics of params.yaml that these cells have."""
    return [name for name in cells if name not in RESERVED and cells[name].notna().any()]


def atoms_of(fit: Record) -> str:
    return " ".join(f"{atom:g}" for atom in fit.get("atoms", ()))


def with_unlike_atoms(cells: pd.DataFrame) -> list[str]:
    """The data sets whose NLLs do not compare: some models put a mass, others a density."""
    atoms = cells.reindex(columns=["dataset", "split", "atoms"]).groupby(["dataset", "split"])
    counts = atoms["atoms"].nunique(dropna=False)
    return list(dict.fromkeys(dataset for dataset, _ in counts.index[counts > 1]))


def read_scores(*paths: Path) -> pd.DataFrame:
    """Merge scores, as from several machines. Of a cell finished twice, the first counts."""
    for path in paths:
        if not path.is_file():
            raise PipelineError(f"{path} is missing: `make benchmark` writes it")
    names = dict.fromkeys(
        ("dataset", "model", "variant_of", "swept", "processor", "params", "note", "atoms"), object
    )
    parts = [pd.read_csv(path, dtype=names, keep_default_na=False, na_values="") for path in paths]
    scores, cell = pd.concat(parts, ignore_index=True), ["dataset", "model", "split"]
    # Earlier files lack some columns.
    scores = scores.reindex(
        columns=list(dict.fromkeys([*_PLANNED, *_MEASURED, *scores, *_READ_BY_TABLES]))
    )
    scores["is_peer"] = scores["is_peer"].ne(False)
    scores["is_unsearched"] = scores["is_unsearched"].eq(True)
    scores.index = scores.groupby(cell, sort=False).ngroup()
    finished_first = scores.sort_values("nll", key=pd.isna, kind="stable")
    return finished_first.drop_duplicates(cell).sort_index().rename_axis(None)


def as_csv(scores: pd.DataFrame) -> bytes:
    return scores.to_csv(index=False, float_format="%.6g").encode()


def finished(scores: pd.DataFrame) -> pd.DataFrame:
    return scores[scores["nll"].notna()]
