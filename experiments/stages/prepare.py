"""Check the configuration, verify and read the tables, and cut their splits."""

import os
from pathlib import Path

from experiments.config import Config
from experiments.datasets.dependencies import link
from experiments.datasets.prepared import Prepared
from experiments.datasets.tables import check_entry, read_table
from experiments.engine.cache import digest, write_json
from experiments.engine.plugins import load_function
from experiments.errors import PipelineError, unknown
from experiments.reporting.scores import RESERVED
from experiments.reporting.stored import read_stored
from experiments.scoring import DECISION_SCORES, EPISTEMIC_SCORES, SCORES
from experiments.study import Study, code_of, scoring_code_of


def run(study: Study) -> None:
    config = study.config
    _check(config)
    if os.environ.get("DVC_STAGE") == "prepare":  # else DVC would miss the next edit of a new file
        link(config)
    with study.replacing("prepare") as folder:
        code = {}
        for name, entry in config.datasets.items():
            table = read_table(name, entry)
            table.write(folder / name)
            prepared = Prepared(folder / name)
            print(
                f"prepare  {name}: {table.task}, {len(table.frame):,} rows, "
                f"{len(table.column_kinds)} features, {table.split_kind} splits: {entry.splits}",
                flush=True,
            )
            _check_on_table(config, name, prepared)
            for model in config.fitted_on(name):
                method = config.models[model].method_for(table.task)
                code[method] = code_of(method)
        # As outputs, these make DVC run the later stages after any edit that matters to them.
        metrics = {name: each.model_dump() for name, each in config.metrics.items()}
        scoring = scoring_code_of(each["function"] for each in metrics.values())
        write_json(folder / "scoring.json", {"code": scoring, "metrics": metrics}, indent=1)
        write_json(folder / "code.json", code, indent=1)
        rules = sorted({m.acquire.function for m in config.models.values() if m.acquire})
        stored = [Path(path).read_bytes() for path in config.compare_with]
        rest = digest(list(map(code_of, rules)), stored)
        write_json(folder / "study.json", {"file": study.params_file.as_posix(), "key": rest}, 1)


def _check(config: Config) -> None:
    for name, entry in config.datasets.items():
        check_entry(name, entry)
    for name, metric in config.metrics.items():
        if name in RESERVED:
            raise PipelineError(f"metrics.{name}: the table of scores has that name already")
        load_function(f"metrics.{name}", metric.function)
    for name, model in config.models.items():
        if model.acquire:
            load_function(f"models.{name}.acquire", model.acquire.function)
    known = {*config.models, *read_stored(config.compare_with)["model"]}
    if config.reference and config.reference not in known:
        raise PipelineError(f"reference: {unknown('model', config.reference, known)}")


def _check_on_table(config: Config, name: str, table: Prepared) -> None:
    of_some_models = {"regression": EPISTEMIC_SCORES, "classification": DECISION_SCORES}
    known = [*SCORES[table.kind], *of_some_models.get(table.kind, ())]
    known += [key for key, metric in config.metrics.items() if table.kind in metric.tasks]
    for label in config.fitted_on(name):
        model = config.models[label]
        if model.search and model.search.metric not in known:
            problem = unknown(f"metric of {name}", model.search.metric, known)
            raise PipelineError(f"models.{label}.search.metric: {problem}")
        if model.acquire and table.kind not in ("regression", "classification"):
            raise PipelineError(
                f"models.{label}: `acquire` needs known outcomes, which {name} lacks"
            )
    pooled = [label for label in config.datasets[name].models if config.models[label].folds]
    if pooled and not table.has_plain_outcomes:
        print(
            f"prepare  {name}: with atoms, censoring, an exposure or weights, `folds` does "
            f"not apply: one plain fit of {', '.join(pooled)}",
            flush=True,
        )
