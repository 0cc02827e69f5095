"""Write the tables and figures, and bring MLflow up to date with them."""

import functools
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import pandas as pd

from experiments.engine import sources
from experiments.engine.cache import Record, digest, write_bytes, write_json
from experiments.engine.imports import long_lived
from experiments.engine.workers import Call, InThisProcess, Workers
from experiments.errors import PipelineError
from experiments.reporting.scores import Result, as_csv, collect_results, finished, score_table
from experiments.reporting.stored import with_stored
from experiments.reporting.summary import summary_tables
from experiments.study import Study


def run(study: Study) -> None:
    results = collect_results(study)
    if not results:
        raise PipelineError("no cell of this study is finished")
    config = study.config
    scores = with_stored(score_table(study, results), config.compare_with, config.reference)
    if not study.tracked:
        _write_summary(study, results, scores)
        return
    # The workers draw while this process writes the tables and logs the trials.
    with ThreadPoolExecutor(1) if study.pool else InThisProcess() as background:
        drawn = background.submit(_draw_figures, study, results)
        _write_summary(study, results, scores)
        exported = background.submit(lambda: _export_figures(study, drawn.result()))
        with long_lived():
            from experiments.tracking.runs import sync

        sync(study, results, scores, wait_for_figures=exported.result)


def _write_summary(study: Study, results: list[Result], scores: pd.DataFrame) -> None:
    with long_lived():
        from experiments.reporting import effects, overview
        from experiments.reporting.page import study_figures, write_tables
        from experiments.reporting.png import png

    tables, figures = summary_tables(scores), study_figures(scores)
    findings = "".join(f"- {line}\n" for line in effects.findings(effects.effects_of(scores)))
    summary = "\n".join(f"{table.title}\n\n{table.markdown()}\n" for table in tables)
    summary += f"\nWhat each choice changes, on test rows\n\n{findings}" if findings else ""
    cells = finished(scores)
    main = cells[cells["variant_of"].isna() | cells["is_unsearched"]]
    figures["comparison.png"] = png(overview.comparison(main if len(main) else cells))
    with study.replacing("report") as folder:
        write_bytes(folder / "scores.csv", as_csv(scores))
        write_bytes(folder / "summary.md", summary.encode())
        write_bytes(folder / "findings.md", findings.encode())
        write_json(folder / "metrics.json", _metrics(results), indent=1)
        write_tables(tables, folder / "tables")
        for name, content in figures.items():
            write_bytes(folder / name, content)
        write_bytes(folder / "curves.csv", _curves(results).to_csv(index=False).encode())
    drawn = ", ".join(str(study.outputs / "report" / name) for name in figures)
    print(f"\n{summary}\nThe figures: {drawn}\n", flush=True)


def _metrics(results: list[Result]) -> dict[str, dict[str, dict[str, float]]]:
    """For `dvc metrics`: the mean of every score."""
    metrics: dict[str, dict[str, dict[str, float]]] = {}
    for result in results:
        cell = result.cells[0]
        means = result.scores.mean().dropna()
        metrics.setdefault(cell.dataset, {})[cell.name] = means.add_prefix("test_").to_dict()
    return metrics


def _curves(results: list[Result]) -> pd.DataFrame:
    """For `dvc plots`: the first split's learning curves."""
    rows = [check | {"run": str(each)} for each in results for check in each.fits[0]["history"]]
    return pd.DataFrame(rows, columns=["run", "step", "train_loss", "validation_loss"])


@functools.cache
def _drawer() -> Callable[..., dict[str, bytes]]:
    with long_lived():
        from experiments.reporting.figures import draw_result  # only a worker needs it

    return draw_result


def _draw_result(*arguments: Any) -> tuple[Record, dict[str, bytes]]:
    draw, start = _drawer(), time.process_time()
    files = draw(*arguments)
    return {"cpu_seconds": time.process_time() - start}, files


def _draw_figures(study: Study, results: list[Result]) -> dict[str, str]:
    """Draw into the cache, and return each result's key there."""

    def call(result: Result) -> Call:
        cell = result.cells[0]
        shown = (result.fits[0]["history"], result.evaluations, cell.search, result.searches)
        return functools.partial(_draw_result, str(result), cell.table.about["target"], *shown)

    def finish(result: Result, key: str, drawn: tuple[Record, dict[str, bytes]]) -> str:
        study.cache.put(key, *drawn)
        return f"figures of {result}"

    code = sources.fingerprint("experiments.reporting.figures")
    keys = [digest(result.key, code) for result in results]
    workers = Workers("report", study.pool)
    for result, key in zip(results, keys, strict=True):
        if key not in study.cache:
            workers.add(functools.partial(call, result), functools.partial(finish, result, key))
    workers.run()
    return dict(zip(map(str, results), keys, strict=True))


def _export_figures(study: Study, keys: dict[str, str]) -> None:
    for place, key in keys.items():
        folder = study.outputs / "report/figures" / place
        study.cache.export(key, folder)
        (folder / "record.json").unlink()
