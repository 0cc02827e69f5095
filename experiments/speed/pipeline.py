"""How the pipeline scales: two workers against one, its overhead, and the driver's cost a trial.

Run from the repository's root, on an otherwise idle machine:

    python -m experiments.speed.pipeline speedup   # about three minutes
    python -m experiments.speed.pipeline overhead  # as long as `make experiment`
    python -m experiments.speed.pipeline driver    # about half a minute
"""

import json
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Literal

import pandas as pd
import psutil

from experiments import tuning
from experiments.commands import run_script
from experiments.engine.cache import Record, read_json
from experiments.params_file import load_config
from experiments.tracking.recording import record


def speedup(folder: Path, n_splits: int) -> dict[str, float]:
    """The default run's search on concrete, from an empty cache, through to the scores."""
    model = load_config(Path("params.yaml")).models["bayesian_mlp"]
    params = {
        "datasets": {"concrete": {"splits": n_splits, "models": ["searched"]}},
        "models": {"searched": model.model_dump(exclude_defaults=True, exclude={"max_splits"})},
    }
    environment = os.environ | {"PRIORFLOW_DATA_MIRROR": str(Path("data").resolve())}
    seconds, scores = [], []
    for workers in ("1", "2"):
        (folder / workers).mkdir()
        (folder / workers / "params.yaml").write_text(json.dumps(params))
        command = [
            sys.executable,
            "-m",
            "experiments",
            "run",
            "--no-tracking",
            "--workers",
            workers,
        ]
        start = time.monotonic()
        subprocess.run(
            command, cwd=folder / workers, env=environment, check=True, capture_output=True
        )
        seconds.append(time.monotonic() - start)
        table = pd.read_csv(folder / workers / "outputs/report/scores.csv")
        scores.append(table[["nll", "crps", "params"]])
    print(f"one worker {seconds[0]:.0f} s, two {seconds[1]:.0f} s: {seconds[0] / seconds[1]:.2f}x")
    print(f"the same results for every split: {scores[0].equals(scores[1])}")
    return {"seconds": seconds[1], "time over that of one worker": seconds[1] / seconds[0]}


def overhead(folder: Path, n_workers: int = 2) -> dict[str, float]:
    """The default run in a fresh clone, with its overhead counted in two ways.

    Tracking and orchestration happen in DVC and in the stages' drivers, whose CPU time is counted
    in full, as if no worker ran meanwhile. The wider count is all the time that the trials, fits,
    scores and figures would not need if shared out evenly. It includes the workers' imports.
    """
    subprocess.run(["git", "clone", "--quiet", ".", folder], check=True)
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment = os.environ | {"PATH": path, "PRIORFLOW_WORKERS": str(n_workers)}
    command = [sys.executable, "-m", "dvc", "repro"]
    start = time.monotonic()
    with psutil.Popen(command, cwd=folder, env=environment, stdout=subprocess.PIPE) as dvc:
        output = dvc.stdout.read().decode()
        seconds = time.monotonic() - start
        driving = {"DVC": sum(dvc.cpu_times()[:2])}
    if dvc.returncode:
        sys.exit(output)
    for stage, cpu in re.findall(r"(\w+): done in .* used ([\d.]+) s", output):
        driving[stage] = float(cpu)
    records = [read_json(file) for file in folder.glob(".cache/cells/*/record.json")]
    for file in folder.glob("outputs/search/*/*/*/record.json"):
        records += read_json(file)["trials"]
    work = sum(record["cpu_seconds"] for record in records) / n_workers
    parts = ", ".join(f"{name} {cpu:.1f} s" for name, cpu in driving.items())
    print(f"the run: {seconds:.0f} s")
    print(f"tracking and orchestration: {sum(driving.values()) / seconds:.1%} ({parts})")
    print(f"all but the work itself: {1 - work / seconds:.1%}")
    shares = {"tracking": sum(driving.values()) / seconds, "all but the work": 1 - work / seconds}
    return {"seconds": seconds} | shares


def driver(n_trials: int = 30) -> dict[str, float]:
    """CPU time that the one driver process spends on a trial, whatever the number of workers."""
    search = load_config(Path("params.yaml"), benchmark=True).models["bayesian_mlp"].search
    assert search is not None
    store, trials = tuning.TrialStore(), list[Record]()
    drawing = storing = 0.0
    for index in range(n_trials):
        start = time.process_time()
        trial = tuning.suggest(search, index, trials, seed=0)
        drawn = time.process_time()
        nll = trial["params"].get("prior_pi", 1.0)
        history = [{"step": s, "train_loss": nll, "validation_loss": nll} for s in range(25)]
        trials.append(trial | {"state": "complete", "validation_nll": nll, "history": history})
        store.add("benchmark", search, trials[-1], trials[0])
        drawing, storing = drawing + drawn - start, storing + time.process_time() - drawn
    print(f"drawing a trial: {1000 * drawing / n_trials:.0f} ms")
    print(f"storing a trial: {1000 * storing / n_trials:.0f} ms")
    times = {"seconds to draw": drawing / n_trials, "seconds to store": storing / n_trials}
    return {"seconds": drawing + storing} | times


def main(measure: Literal["speedup", "overhead", "driver"], splits: int = 4) -> None:
    own = dict(os.environ)
    for variable in ("CACHE", "SCHEDULER", "OPTUNA_STORAGE"):
        os.environ.pop(f"PRIORFLOW_{variable}", None)
    os.environ.pop("MLFLOW_TRACKING_URI", None)
    with tempfile.TemporaryDirectory() as temporary:
        if measure == "speedup":
            values = speedup(Path(temporary), splits)
        elif measure == "overhead":
            values = overhead(Path(temporary))
        else:
            os.environ["PRIORFLOW_CACHE"] = temporary
            values = driver()
            del os.environ["PRIORFLOW_CACHE"]
    os.environ.update(own)
    record("priorflow-speed", __spec__.name, [({"problem": measure}, values)])


if __name__ == "__main__":
    run_script(main, __doc__)
