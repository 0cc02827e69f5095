"""The outputs of the stages, gathered by data set and model, and as one table of scores."""

import json
from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd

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
    *("validation_nll", "fit_seconds", "search_seconds", "processor", "params", "atoms"),
]
_PLANNED = ["dataset", "task", "grid_step", "model", "variant_of", "swept", "swept_value", "split"]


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
    rows = []
    for cell in study.cells:
        swept, [value] = next(iter(cell.model.sweep.items()), (None, [None]))
        grid_step = cell.table.about["splits"][cell.split].get("grid_step")
        task = "censored" if cell.table.is_censored else cell.table.task
        planned = (cell.dataset, task, grid_step, cell.name, cell.model.variant_of)
        row = dict(zip(_PLANNED, (*planned, swept, value, cell.split), strict=True))
        row["trials"] = cell.search.trials if cell.search else 0
        rows.append(row | measured.get(str(cell), {}))
    return pd.DataFrame(rows, columns=[*_PLANNED, "trials", *_MEASURED])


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
    scores.index = scores.groupby(cell, sort=False).ngroup()
    finished_first = scores.sort_values("nll", key=pd.isna, kind="stable")
    return finished_first.drop_duplicates(cell).sort_index().rename_axis(None)


def as_csv(scores: pd.DataFrame) -> bytes:
    return scores.to_csv(index=False, float_format="%.6g").encode()


def finished(scores: pd.DataFrame) -> pd.DataFrame:
    return scores[scores["nll"].notna()]
