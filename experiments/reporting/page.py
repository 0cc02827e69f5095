"""The results page and the paper's tables. Both are functions of one file of scores."""

from collections.abc import Iterable
from pathlib import Path

import jinja2
import pandas as pd

from experiments.engine.cache import write_bytes
from experiments.errors import PipelineError
from experiments.reporting import overview, tables
from experiments.reporting.conclusions import conclusions, notes
from experiments.reporting.png import png
from experiments.reporting.scores import METRICS, as_csv, finished, read_scores
from experiments.reporting.table import Estimate, Table

_SWEEPS = {"prior": "prior_", "depth": "n_blocks"}


def write_page(scores_files: list[Path], docs: Path) -> Path:
    """Write results.md, with its figures and a copy of the scores under results/."""
    scores = read_scores(*scores_files)
    cells = finished(scores)
    if cells.empty:
        raise PipelineError("these scores hold no finished cell")
    swept = {name: tables.sweeps(scores, prefix) for name, prefix in _SWEEPS.items()}
    ablations = tables.ablations(scores)
    files = {f"{name}.png": png(overview.sweeps(of)) for name, of in swept.items() if len(of)}
    if len(ablations):
        label = "test NLL less the default's"
        files["parts.png"] = png(overview.comparison(ablations, "difference", label))
    files["scores.csv"] = as_csv(scores)

    template = jinja2.Template(
        Path(__file__).with_name("results.md.jinja").read_text(encoding="utf-8"),
        trim_blocks=True,
        keep_trailing_newline=True,
        undefined=jinja2.StrictUndefined,
    )
    page = template.render(
        conclusions=list(conclusions(scores)),
        notes=list(notes(scores)),
        n_finished=len(cells),
        n_planned=len(scores),
        cpu_hours=cells[["fit_seconds", "search_seconds"]].sum().sum() / 3600,
        processors=cells["processor"].unique(),
        gridded=cells.dropna(subset="grid_step")["dataset"].unique(),
        comparisons={task: tables.comparison_tables(scores, task) for task in METRICS},
        table={table.name: table for table in _other_tables(scores)},
        findings={name: list(_sweep_findings(of)) for name, of in swept.items()},
        part_findings=list(_part_findings(ablations)),
    )
    for name in [*_SWEEPS, "parts"]:
        (docs / "results" / f"{name}.png").unlink(missing_ok=True)
    for name, content in files.items():
        write_bytes(docs / "results" / name, content)
    write_bytes(docs / "results.md", page.encode())
    return docs / "results.md"


def write_paper_tables(scores_file: Path, folder: Path) -> None:
    scores = read_scores(scores_file)
    compared = [table for task in METRICS for table in tables.comparison_tables(scores, task)]
    write_tables([*compared, *_other_tables(scores)], folder)


def write_tables(chosen: Iterable[Table], folder: Path) -> None:
    for table in chosen:
        if table.rows:
            write_bytes(folder / f"{table.name}.tex", table.latex().encode())
            write_bytes(folder / f"{table.name}.csv", table.csv().encode())


def _other_tables(scores: pd.DataFrame) -> list[Table]:
    return [
        *(tables.sweep_table(scores, name, prefix) for name, prefix in _SWEEPS.items()),
        tables.ablation_table(scores),
        tables.ngboost_check(scores),
        tables.progress_table(scores),
    ]


def _sweep_findings(cells: pd.DataFrame) -> Iterable[str]:
    groups = cells.fillna({"variant_of": ""}).groupby(
        ["variant_of", "swept", "dataset"], sort=False
    )
    for (model, parameter, dataset), group in groups:
        excess = overview.above_best(group)
        if excess.shape[1] > 1 and len(excess):
            best, worst = excess.mean().idxmin(), excess.mean().idxmax()
            gap = Estimate.of(excess[worst])
            yield (
                f"`{parameter}` of {model} on {dataset}: {best:g} is best and {worst:g} worst, "
                f"by {gap} ({gap.n}){'' if gap.is_clear else ', which may be noise'}."
            )


def _part_findings(ablations: pd.DataFrame) -> Iterable[str]:
    for model, of_model in ablations.groupby("model", sort=False):
        verdicts: dict[str, list[str]] = {}
        for dataset, cells in of_model.groupby("dataset", sort=False):
            gap = Estimate.of(cells["difference"])
            direction = "is worse" if gap.mean > 0 else "is better"
            verdict = direction if gap.is_clear else "makes no clear difference"
            verdicts.setdefault(verdict, []).append(dataset)
        parts = (f"{verdict} on {', '.join(names)}" for verdict, names in verdicts.items())
        yield f"`{model}` {'; '.join(parts)}."
