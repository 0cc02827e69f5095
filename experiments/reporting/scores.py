"""The outputs of the stages, gathered by data set and model, and as one table of scores."""

import json
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd

from experiments.config import Model
from experiments.datasets.registry import registry
from experiments.datasets.splits import Split
from experiments.engine.cache import Record, digest
from experiments.errors import PipelineError
from experiments.scoring import EPISTEMIC_SCORES, SCORES
from experiments.study import Cell, Study

_MEASURED = [
    *dict.fromkeys(metric for metrics in SCORES.values() for metric in metrics),
    *EPISTEMIC_SCORES,
    *("twin_share", "nll_new_rows", "validation_nll", "fit_seconds", "search_seconds"),
    *("processor", "params", "atoms"),
]
_PLANNED = [
    *("dataset", "table", "split_kind", "train_rows", "purpose", "task", "grid_step"),
    *("arena_metric", "model", "is_peer", "is_reference", "is_stored", "variant_of"),
    *("is_unsearched", "has_equal_steps", "sweep", "point", "swept", "swept_value"),
    *("split", "n_train", "n_test", "rows_key", "trials"),
]
_TEXTS = [
    *("dataset", "table", "split_kind", "purpose", "model", "variant_of", "sweep", "point"),
    *("swept", "rows_key", "processor", "params", "note", "atoms"),
]
_FLAGS = ["is_reference", "is_stored", "is_unsearched", "has_equal_steps"]
RESERVED = {*_PLANNED, *_MEASURED, "note"}
_READ_BY_TABLES = ["auc", "pit_coverage_90", "regret"]
_OWN_METHODS = tuple(
    f"experiments.methods.{name}:" for name in ("supervised", "density", "ablated")
)


@dataclass
class Result:
    """The finished splits of one model on one data set."""

    cells: list[Cell] = field(default_factory=list)
    searches: list[Record] = field(default_factory=list)  # of the first cells, or of none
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


def collect_results(study: Study, dataset: str | None = None) -> list[Result]:
    results: dict[tuple[str, str], Result] = {}
    for cell in (cell for cell in study.cells if dataset in (None, cell.dataset)):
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
            trials = result.searches[index]["trials"] if index < len(result.searches) else []
            measured[str(cell)] = result.evaluations[index]["scores"] | {
                "validation_nll": fit["validation_nll"],
                "fit_seconds": fit["cpu_seconds"],
                "search_seconds": sum(trial["cpu_seconds"] for trial in trials),
                "processor": fit["processor"],
                "params": json.dumps(fit["params"]),
                "atoms": atoms_of(fit) or None,
            }
    rows = [_planned(study, cell) | measured.get(str(cell), {}) for cell in study.cells]
    others = (name for scores in measured.values() for name in scores if name not in RESERVED)
    extra = dict.fromkeys([*study.config.metrics, *_READ_BY_TABLES, *others])
    return pd.DataFrame(rows, columns=[*_PLANNED, *_MEASURED, *extra])


def _planned(study: Study, cell: Cell) -> dict[str, Any]:
    model, table, entry = cell.model, cell.table, study.config.datasets[cell.dataset]
    base = study.config.models.get(model.variant_of or "")
    source = None if entry.path else registry().get(str(entry.base))
    is_published = table.about["split_kind"] == "standard" and not cell.n_train
    n_train, n_validation, n_test = (len(table.positions(cell.split, p)) for p in Split._fields)
    is_control = bool(base and base.search and not model.search and _fit_of(model) == _fit_of(base))
    values = list(model.point.values())
    is_one_number = len(values) == 1 and type(values[0]) in (int, float)
    return {
        "dataset": cell.dataset,
        "table": entry.base,
        "split_kind": table.about["split_kind"],
        "train_rows": cell.n_train,
        "purpose": table.about.get("purpose"),
        "task": table.kind,
        "grid_step": table.about["splits"][cell.split].get("grid_step"),
        "arena_metric": source.arena.metric if source and source.arena and is_published else None,
        "model": cell.name,
        "is_peer": not cell.method.startswith(_OWN_METHODS),
        "is_reference": cell.name == study.config.reference,
        "is_stored": False,
        "variant_of": model.variant_of,
        "is_unsearched": is_control and not model.inherit,
        "has_equal_steps": is_control and model.inherit == ["max_steps"],
        "sweep": study.config.model_entries[cell.name] if values else None,
        "point": json.dumps(model.point) if values else None,
        "swept": ", ".join(model.point) or None,
        "swept_value": values[0] if is_one_number else None,
        "split": cell.split,
        "n_train": n_train + n_validation,
        "n_test": n_test,
        "rows_key": table.rows_key(cell.split),
        "trials": cell.search.trials if cell.search else 0,
    }


def _fit_of(model: Model) -> tuple[Any, ...]:
    return model.method, model.params, model.folds, model.seed, model.acquire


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
    kinds = dict.fromkeys(_TEXTS, object)
    parts = [pd.read_csv(path, dtype=kinds, keep_default_na=False, na_values="") for path in paths]
    cell = ["dataset", "model", "split"]
    for path, part in zip(paths, parts, strict=True):
        if missing := {*cell, "nll"} - set(part):
            raise PipelineError(f"{path} is no table of scores: it lacks {min(missing)!r}")
    scores = _with_later_columns(pd.concat(parts, ignore_index=True))
    scores.index = scores.groupby(cell, sort=False).ngroup()
    finished_first = scores.sort_values("nll", key=pd.isna, kind="stable")
    return finished_first.drop_duplicates(cell).sort_index().rename_axis(None)


def _with_later_columns(scores: pd.DataFrame) -> pd.DataFrame:
    """The files of earlier releases lack some columns. Their sweeps were of one number."""
    names = list(dict.fromkeys([*_PLANNED, *_MEASURED, *scores, *_READ_BY_TABLES]))
    scores = scores.reindex(columns=names).astype({n: object for n in _TEXTS if n in names})
    scores["is_peer"] = scores["is_peer"].ne(False)
    scores[_FLAGS] = scores[_FLAGS].eq(True)
    is_registered = scores["table"].isna() & scores["dataset"].isin(list(registry()))
    scores.loc[is_registered, ["split_kind", "purpose"]] = ["standard", "design"]
    scores["table"] = scores["table"].where(scores["table"].notna(), scores["dataset"])
    for index, cell in scores[scores["swept"].notna() & scores["point"].isna()].iterrows():
        entry = re.sub(r"--?\d[\d.]*(e[-+]\d+)?$", "", cell["model"])
        point = json.dumps({cell["swept"]: cell["swept_value"]})
        scores.loc[index, ["sweep", "point"]] = [entry, point]
    return scores


def as_csv(scores: pd.DataFrame) -> bytes:
    return scores.to_csv(index=False, float_format="%.6g").encode()


def finished(scores: pd.DataFrame) -> pd.DataFrame:
    return scores[scores["nll"].notna()]
