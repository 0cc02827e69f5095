"""The results page and the paper's tables. Both are functions of one file of scores."""

from collections.abc import Iterable
from pathlib import Path

import jinja2
import pandas as pd

from experiments.engine.cache import write_bytes
from experiments.errors import PipelineError
from experiments.reporting import comparisons, overview
from experiments.reporting.conclusions import conclusions, notes
from experiments.reporting.png import png
from experiments.reporting.scores import as_csv, finished, read_scores
from experiments.reporting.table import Table
from experiments.reporting.tables import SWEEPS, all_tables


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
        notes=list(notes(scores)),
        n_finished=len(cells),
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
    for name in [*SWEEPS, "leads", "parts"]:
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


def _figures(scores: pd.DataFrame) -> dict[str, bytes]:
    swept = {name: comparisons.sweeps(scores, prefix) for name, prefix in SWEEPS.items()}
    files = {f"{name}.png": png(overview.sweeps(of)) for name, of in swept.items() if len(of)}
    leads = {
        label: comparisons.by_table(
            pd.concat(comparisons.against_ours(scores, task, metric) for task in tasks)
        )
        for label, metric, tasks in (
            ("test NLL less ours, nats", "nll", ("regression", "classification")),
            ("CRPS above ours, %", "crps", ("regression",)),
        )
    }
    if leads := {label: each for label, each in leads.items() if not each.empty}:
        files["leads.png"] = png(overview.leads(leads))
    return files
