"""`python -m experiments`: the stages, and the commands around them."""

import argparse
import errno
import importlib
import os
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from experiments.engine.imports import long_lived
from experiments.errors import PipelineError, unknown

if TYPE_CHECKING:
    from experiments.study import Study

STAGES = ("prepare", "search", "train", "evaluate", "report")


def main(argv: list[str] | None = None) -> None:
    # Before NumPy or torch load, here or in a worker: parallelism is across cells.
    for variable in ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"):
        os.environ[variable] = "1"
    arguments = _parser().parse_args(argv)
    if getattr(arguments, "workers", None):
        os.environ["PRIORFLOW_WORKERS"] = arguments.workers
    try:
        arguments.action(arguments)
    except PipelineError as error:
        sys.exit(f"error: {error}")
    except OSError as error:
        is_full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        remedy = ". Finished work is kept: free some space, and run again" if is_full else ""
        sys.exit(f"error: {error}{remedy}")
    except KeyboardInterrupt:
        sys.exit("interrupted: the same command goes on from the finished work")


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m experiments")
    commands = parser.add_subparsers(required=True, dest="command", metavar="COMMAND")
    study = argparse.ArgumentParser(add_help=False)
    study.add_argument("--benchmark", action="store_true", help="the full study")
    study.add_argument("--params", type=Path, default=Path("params.yaml"))
    study.add_argument("--workers", help="local worker processes")

    for stage in STAGES:
        command = commands.add_parser(stage, parents=[study], help=f"the {stage} stage")
        command.set_defaults(action=_run_command)

    command = commands.add_parser("run", parents=[study], help="all five stages, without DVC")
    command.add_argument("--finished-only", action="store_true", help="report what is fitted")
    command.add_argument("--no-tracking", action="store_true", help="no MLflow runs, nor figures")
    command.set_defaults(action=_run_command)

    command = commands.add_parser("cells", parents=[study], help="compute some cells, to the cache")
    command.add_argument("--datasets", nargs="+", metavar="NAME")
    command.add_argument("--models", nargs="+", metavar="NAME")
    command.add_argument("--splits", type=_split_range, metavar="FIRST[-LAST]")
    command.set_defaults(action=_run_cells)

    command = commands.add_parser("link", help="tell DVC of the files that params.yaml names")
    command.set_defaults(action=_link)

    command = commands.add_parser("page", help="write the results page")
    command.add_argument("--docs", type=Path, default=Path("docs"))
    last_run = [Path("outputs/benchmark/report/scores.csv")]
    command.add_argument(
        "--scores", type=Path, nargs="+", default=last_run, help="merged, if several"
    )
    command.set_defaults(action=_write_page)

    command = commands.add_parser("paper-tables", help="the page's tables as LaTeX and CSV")
    command.add_argument("--scores", type=Path, default=Path("docs/results/scores.csv"))
    command.add_argument("--output", type=Path, default=Path("outputs/paper-tables"))
    command.set_defaults(action=_write_paper_tables)

    command = commands.add_parser("register", parents=[study], help="register the best model")
    command.add_argument("dataset")
    command.add_argument("--model", help="default: the one with the lowest validation NLL")
    command.set_defaults(action=_register)

    command = commands.add_parser("ui", help="serve MLflow's pages on localhost")
    command.add_argument("--port", type=int, default=5000)
    command.set_defaults(action=_serve_ui)

    command = commands.add_parser("cluster", help="start Dask, PostgreSQL and MLflow locally")
    command.add_argument("--workers")
    command.add_argument("--folder", type=Path, help="for its data; default: .cache/cluster")
    command.set_defaults(action=_serve_cluster)
    return parser


def _split_range(text: str) -> range:
    first, _, last = text.partition("-")
    return range(int(first), int(last or first) + 1)


@contextmanager
def _opened(arguments: argparse.Namespace) -> Iterator["Study"]:
    """The study with its workers. They come first, so as to load while this process does."""
    from experiments.engine.pool import local_pool

    finished_only = getattr(arguments, "finished_only", False)
    fits = arguments.command not in ("prepare", "report", "register") and not finished_only
    with local_pool(for_fits=fits) as pool:
        with long_lived():
            from experiments.config import load_config
            from experiments.datasets.registry import is_absent
            from experiments.study import Study

        config = load_config(arguments.params, arguments.benchmark)
        public = [name for name, each in config.datasets.items() if not each.path]
        if arguments.benchmark and (absent := list(filter(is_absent, public))):
            print(
                f"left out, for want of their files in the mirror: {', '.join(absent)}", flush=True
            )
            config = config.narrowed([name for name in config.datasets if name not in absent], None)
        yield Study(
            config,
            outputs=Path("outputs/benchmark" if arguments.benchmark else "outputs"),
            name="priorflow-benchmark" if arguments.benchmark else "priorflow",
            params_file=arguments.params,
            finished_only=finished_only,
            tracked=not getattr(arguments, "no_tracking", False),
            pool=pool,
        )


def _run_command(arguments: argparse.Namespace) -> None:
    with _opened(arguments) as study:
        _run_stages(STAGES if arguments.command == "run" else [arguments.command], study)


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


def _run_cells(arguments: argparse.Namespace) -> None:
    with _opened(arguments) as study, tempfile.TemporaryDirectory() as folder:
        from experiments.reporting.scores import collect_results, score_table
        from experiments.reporting.summary import summary_tables

        study.config = study.config.narrowed(arguments.datasets, arguments.models)
        study.only_splits = arguments.splits
        study.outputs, study.tracked = Path(folder), False
        _run_stages(STAGES[:-1], study)
        for table in summary_tables(score_table(study, collect_results(study))):
            print(f"\n{table.title}\n\n{table.markdown()}")


def _link(arguments: argparse.Namespace) -> None:
    from experiments.config import load_config
    from experiments.datasets.dependencies import link

    link(load_config(Path("params.yaml")))


def _write_page(arguments: argparse.Namespace) -> None:
    from experiments.reporting.page import write_page

    print(f"wrote {write_page(arguments.scores, arguments.docs)}")


def _write_paper_tables(arguments: argparse.Namespace) -> None:
    from experiments.reporting.page import write_paper_tables

    write_paper_tables(arguments.scores, arguments.output)
    print(f"wrote {arguments.output}/*.tex and *.csv")


def _register(arguments: argparse.Namespace) -> None:
    from experiments.tracking.models import register_best

    with _opened(arguments) as study:
        if arguments.dataset not in study.config.datasets:
            raise PipelineError(unknown("data set", arguments.dataset, study.config.datasets))
        print(register_best(study, arguments.dataset, arguments.model))


def _serve_ui(arguments: argparse.Namespace) -> None:
    from experiments.tracking.ui import serve_ui

    serve_ui(arguments.port)


def _serve_cluster(arguments: argparse.Namespace) -> None:
    from experiments.engine.cluster import serve

    serve(arguments.folder)


if __name__ == "__main__":
    main()
