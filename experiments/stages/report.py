"""Write the tables and figures, and bring MLflow up to date with them."""

import functools
from pathlib import Path
from typing import Any

import pandas as pd

from experiments import sources
from experiments.cache import digest, write_bytes, write_json
from experiments.errors import PipelineError
from experiments.reporting import overview
from experiments.reporting.page import write_tables
from experiments.reporting.png import png
from experiments.reporting.scores import Result, as_csv, collect_results, finished, score_table
from experiments.reporting.tables import summary_tables
from experiments.study import Study
from experiments.workers import Call, Workers


def run(study: Study) -> None:
    results = collect_results(study)
    if not results:
        raise PipelineError("no cell of this study is finished")
    scores = score_table(study, results)
    tables = summary_tables(scores)
    summary = "\n".join(f"{table.title}\n\n{table.markdown()}\n" for table in tables)
    with study.replacing("report") as folder:
        write_bytes(folder / "scores.csv", as_csv(scores))
        write_bytes(folder / "summary.md", summary.encode())
        write_json(folder / "metrics.json", _metrics(results), indent=1)
        write_tables(tables, folder / "tables")
        cells = finished(scores)
        main = cells[cells["variant_of"].isna()]
        figure = overview.comparison(main if len(main) else cells, "nll", "test NLL")
        write_bytes(folder / "comparison.png", png(figure))
        write_bytes(folder / "curves.csv", _curves(results).to_csv(index=False).encode())
        if study.tracked:
            _draw_figures(study, results, folder / "figures")
    print(f"\n{summary}", flush=True)
    if study.tracked:
        from experiments.tracking.runs import sync

        sync(study, results)


def _metrics(results: list[Result]) -> dict[str, dict[str, dict[str, float]]]:
    """For `dvc metrics`: the mean test NLL, and each task's other headline scores."""
    metrics: dict[str, dict[str, dict[str, float]]] = {}
    for result in results:
        cell = result.cells[0]
        means = result.scores.filter(["nll", "rmse", "crps", "coverage_90", "accuracy"]).mean()
        metrics.setdefault(cell.dataset, {})[cell.name] = means.add_prefix("test_").to_dict()
    return metrics


def _curves(results: list[Result]) -> pd.DataFrame:
    """For `dvc plots`: the first split's learning curves."""
    rows = [check | {"run": str(each)} for each in results for check in each.fits[0]["history"]]
    return pd.DataFrame(rows, columns=["run", "step", "train_loss", "validation_loss"])


def _draw_result(*arguments: Any) -> dict[str, bytes]:
    from experiments.reporting.figures import draw_result  # slow to import, and often not needed

    return draw_result(*arguments)


def _draw_figures(study: Study, results: list[Result], folder: Path) -> None:
    def call(result: Result) -> Call:
        cell = result.cells[0]
        shown = (result.fits[0]["history"], result.evaluations, cell.search, result.searches)
        return functools.partial(_draw_result, str(result), cell.table.about["target"], *shown)

    def finish(result: Result, key: str, files: dict[str, bytes]) -> str:
        study.cache.put(key, {}, files)
        return f"figures of {result}"

    code = sources.fingerprint("experiments.reporting.figures")
    keys = [digest(result.key, code) for result in results]
    workers = Workers("report", study.pool)
    for result, key in zip(results, keys, strict=True):
        if key not in study.cache:
            workers.add(functools.partial(call, result), functools.partial(finish, result, key))
    workers.run()
    for result, key in zip(results, keys, strict=True):
        study.cache.export(key, folder / str(result))
        (folder / str(result) / "record.json").unlink()
