"""`python -m experiments`: the stages, and the commands around them."""

import errno
import importlib
import os
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Context, Option

from experiments.commands import ListCommand, new_app
from experiments.engine.imports import long_lived
from experiments.errors import PipelineError, unknown

if TYPE_CHECKING:
    from experiments.study import Study

STAGES = ("prepare", "search", "train", "evaluate", "report")

Benchmark = Annotated[bool, Option("--benchmark", help="The full study.")]
Workers = Annotated[str | None, Option(metavar="N", help="Local worker processes.")]
Names = Annotated[list[str] | None, Option(metavar="NAME...")]
_PARAMS = Path("params.yaml")

app = new_app()


def main(argv: list[str] | None = None) -> None:
    # Before NumPy or torch load, here or in a worker: parallelism is across cells.
    for variable in ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"):
        os.environ[variable] = "1"
    try:
        app(argv, prog_name="python -m experiments")
    except SystemExit as stop:  # typer exits after a success too, but a caller may have more to do
        if stop.code:
            raise


class _Command(ListCommand):
    """Passes `--workers` on through the environment, and gives errors in one line."""

    def invoke(self, context: Any) -> None:
        if workers := context.params.get("workers"):
            os.environ["PRIORFLOW_WORKERS"] = workers
        try:
            super().invoke(context)
        except PipelineError as error:
            sys.exit(f"error: {error}")
        except OSError as error:
            is_full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
            remedy = ". Finished work is kept: free some space, and run again" if is_full else ""
            sys.exit(f"error: {error}{remedy}")
        except KeyboardInterrupt:
            sys.exit("interrupted: the same command goes on from the finished work")


def _one_stage(
    context: Context, benchmark: Benchmark = False, params: Path = _PARAMS, workers: Workers = None
) -> None:
    stage = str(context.info_name)
    with _opened(params, benchmark, for_fits=stage not in ("prepare", "report")) as study:
        _run_stages([stage], study)


for _stage in STAGES:
    app.command(_stage, cls=_Command, help=f"Run the {_stage} stage.")(_one_stage)


@app.command(cls=_Command)
def run(
    benchmark: Benchmark = False,
    params: Path = _PARAMS,
    workers: Workers = None,
    finished_only: Annotated[
        bool, Option("--finished-only", help="Report what is fitted.")
    ] = False,
    no_tracking: Annotated[
        bool, Option("--no-tracking", help="No MLflow runs or figures.")
    ] = False,
) -> None:
    """Run all five stages, without DVC."""
    choices = {"finished_only": finished_only, "tracked": not no_tracking}
    with _opened(params, benchmark, for_fits=not finished_only, **choices) as study:
        _run_stages(STAGES, study)


def _split_range(text: str) -> range:
    first, _, last = text.partition("-")
    return range(int(first), int(last or first) + 1)


@app.command(cls=_Command)
def cells(
    benchmark: Benchmark = False,
    params: Path = _PARAMS,
    workers: Workers = None,
    datasets: Names = None,
    models: Names = None,
    splits: Annotated[range | None, Option(parser=_split_range, metavar="FIRST[-LAST]")] = None,
) -> None:
    """Compute some cells, to the cache."""
    with (
        _opened(params, benchmark, for_fits=True) as study,
        tempfile.TemporaryDirectory() as folder,
    ):
        from experiments.reporting.scores import collect_results, score_table
        from experiments.reporting.summary import summary_tables

        study.config = study.config.narrowed(datasets, models)
        study.only_splits = splits
        study.outputs, study.tracked = Path(folder), False
        _run_stages(STAGES[:-1], study)
        for table in summary_tables(score_table(study, collect_results(study))):
            print(f"\n{table.title}\n\n{table.markdown()}")


@app.command(cls=_Command)
def link() -> None:
    """Tell DVC of the files that params.yaml names."""
    from experiments.datasets import dependencies
    from experiments.params_file import load_config

    dependencies.link(load_config(_PARAMS))


@app.command(cls=_Command)
def page(
    docs: Path = Path("docs"),
    scores: Annotated[
        list[Path] | None,
        Option(metavar="PATH...", help="Merged, if several. Default: the full study's last run."),
    ] = None,
) -> None:
    """Write the results page."""
    from experiments.reporting.page import write_page

    print(f"wrote {write_page(scores or [Path('outputs/benchmark/report/scores.csv')], docs)}")


@app.command(cls=_Command)
def figures() -> None:
    """Publish new measurements, and refresh the manual's figures."""
    from experiments.reporting.manual import Manual
    from experiments.tracking.summaries import publish

    for path in (*publish(Path()), *Manual(Path()).refresh()):
        print(f"wrote {path}")


@app.command(cls=_Command)
def paper_tables(
    scores: Path = Path("docs/results/scores.csv"), output: Path = Path("outputs/paper-tables")
) -> None:
    """Write the page's tables as LaTeX and CSV."""
    from experiments.reporting.page import write_paper_tables

    write_paper_tables(scores, output)
    print(f"wrote {output}/*.tex and *.csv")


@app.command(cls=_Command)
def register(
    dataset: str,
    benchmark: Benchmark = False,
    params: Path = _PARAMS,
    workers: Workers = None,
    model: Annotated[str | None, Option(help="Default: that of the lowest validation NLL.")] = None,
) -> None:
    """Register the best model."""
    from experiments.tracking.models import register_best

    with _opened(params, benchmark, for_fits=False) as study:
        if dataset not in study.config.datasets:
            raise PipelineError(unknown("data set", dataset, study.config.datasets))
        print(register_best(study, dataset, model))


@app.command(cls=_Command)
def ui(port: int = 5000) -> None:
    """Serve MLflow's pages on localhost."""
    from experiments.tracking.ui import serve_ui

    serve_ui(port)


@app.command(cls=_Command)
def cluster(
    workers: Workers = None,
    folder: Annotated[Path | None, Option(help="For its data. Default: .cache/cluster.")] = None,
) -> None:
    """Start Dask, PostgreSQL and MLflow locally."""
    from experiments.engine.cluster import serve

    serve(folder)


@contextmanager
def _opened(
    params: Path, benchmark: bool, for_fits: bool, finished_only: bool = False, tracked: bool = True
) -> Iterator["Study"]:
    """The study with its workers. They come first, so as to load while this process does."""
    from experiments.engine.pool import local_pool

    with local_pool(for_fits=for_fits) as pool:
        with long_lived():
            from experiments.datasets.registry import is_absent
            from experiments.params_file import load_config
            from experiments.study import Study, outputs_of

        config = load_config(params, benchmark)
        public = {name: str(each.base) for name, each in config.datasets.items() if not each.path}
        if benchmark and (absent := [name for name in public if is_absent(public[name])]):
            print(
                f"left out, for want of their files in the mirror: {', '.join(absent)}", flush=True
            )
            config = config.narrowed([name for name in config.datasets if name not in absent], None)
        yield Study(
            config,
            outputs=outputs_of(params) / ("benchmark" if benchmark else ""),
            params_file=params,
            finished_only=finished_only,
            tracked=tracked,
            pool=pool,
        )


def _run_stages(stages: Sequence[str], study: "Study") -> None:
    cpu_before = 0.0
    for stage in stages:
        start = time.monotonic()
        with long_lived():
            module = importlib.import_module(f"experiments.stages.{stage}")
        module.run(study)
        seconds, cpu = time.monotonic() - start, time.process_time() - cpu_before
        print(f"{stage}: done in {seconds:.1f} s; the driver used {cpu:.1f} s of CPU", flush=True)
        cpu_before += cpu


if __name__ == "__main__":
    main()
