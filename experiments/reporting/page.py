"""The results page and the paper's tables. Both are functions of one file of scores."""

from collections.abc import Iterable
from pathlib import Path

import jinja2
import pandas as pd

from experiments.engine.cache import write_bytes
from experiments.errors import PipelineError
from experiments.reporting import comparisons, overview
from experiments.reporting.conclusions import conclusions, notes
from experiments.reporting.effects import draw_effects, effects_of, findings
from experiments.reporting.png import png
from experiments.reporting.scores import as_csv, finished, read_scores
from experiments.reporting.table import Table
from experiments.reporting.tables import all_tables


def write_page(scores_files: list[Path], docs: Path) -> Path:
    """Write results.md, with its figures, long tables and a copy of the scores under results/."""
    scores = read_scores(*scores_files)
    cells, tables = finished(scores), all_tables(scores)
    if cells.empty:
        raise PipelineError("these scores hold no finished cell")
    files = _figures(scores) | {"scores.csv": as_csv(scores)}
    shown = []

    def show(name: str) -> str:
        shown.append(name)
        return _section(tables[name]) if name in tables else "Not run yet."

    template = jinja2.Template(
        Path(__file__).with_name("results.md.jinja").read_text(encoding="utf-8"),
        trim_blocks=True,
        keep_trailing_newline=True,
        undefined=jinja2.StrictUndefined,
    )
    page = template.render(
        conclusions=list(conclusions(scores)),
        findings=list(findings(effects_of(scores))),
        notes=list(notes(scores)),
        n_finished=len(cells),
        n_stored=int(cells["is_stored"].sum()),
        most_trials=int(scores["trials"].max()),
        n_planned=len(scores),
        cpu_hours=cells[["fit_seconds", "search_seconds"]].sum().sum() / 3600,
        processors=cells["processor"].unique(),
        gridded=cells[cells["arena_metric"].isna()].dropna(subset="grid_step")["dataset"].unique(),
        files=files,
        tables=tables,
        show=show,
    )
    rest = (_section(table) for name, table in tables.items() if name not in shown)
    heading = "# The study's long tables\n\n[results.md](../results.md) says how to read them."
    files["tables.md"] = "\n\n".join([heading, *rest]).encode() + b"\n"
    for name in ("effects", "leads", "sample_sizes", "regret", "prior", "depth"):
        (docs / "results" / f"{name}.png").unlink(missing_ok=True)
    for name, content in files.items():
        write_bytes(docs / "results" / name, content)
    write_bytes(docs / "results.md", page.encode())
    return docs / "results.md"


def write_paper_tables(scores_file: Path, folder: Path) -> None:
    write_tables(all_tables(read_scores(scores_file)).values(), folder)


def write_tables(chosen: Iterable[Table], folder: Path) -> None:
    for table in chosen:
        write_bytes(folder / f"{table.name}.tex", table.latex().encode())
        write_bytes(folder / f"{table.name}.csv", table.csv().encode())


def _section(table: Table) -> str:
    return f"**{table.title}**\n\n{table.markdown(padded=False)}"


def study_figures(scores: pd.DataFrame) -> dict[str, bytes]:
    """What the sweeps change, and what more training rows do, where the study asks that."""
    files, sized = {}, comparisons.comparable(scores).dropna(subset="train_rows")
    if effects := effects_of(scores):
        files["effects.png"] = png(draw_effects(effects))
    for name, metric in (("sample_sizes", "nll"), ("regret", "regret")):
        if (cells := sized.dropna(subset=metric))["n_train"].nunique() > 1:
            files[f"{name}.png"] = png(overview.sample_sizes(cells, metric))
    return files


def _figures(scores: pd.DataFrame) -> dict[str, bytes]:
    files = study_figures(scores)
    leads = {
        label: comparisons.by_table(
            comparisons.peers_of(
                pd.concat(comparisons.against_reference(scores, task, metric) for task in tasks)
            )
        )
        for label, metric, tasks in (
            ("test NLL less the reference's, nats", "nll", ("regression", "classification")),
            ("CRPS above the reference's, %", "crps", ("regression",)),
        )
    }
    if leads := {label: each for label, each in leads.items() if not each.empty}:
        files["leads.png"] = png(overview.leads(leads))
    return files
