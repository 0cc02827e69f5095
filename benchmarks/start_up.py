"""`priorflow predict` on a small file, start-up included, as a ratio to the first release's.

    python benchmarks/start_up.py

Each release fits its own default model to red wines, and predicts 20 rows in a new process. The
two take turns, and each keeps its compiled modules, as an installation does. It needs git.
"""

import io
import os
import resource
import subprocess
import sys
import tarfile
import tempfile
import time
from pathlib import Path

import numpy as np

ROOT, RELEASE, N_TURNS = Path(__file__).parents[1], "d5abd4e", 7


def seconds_of(checkout: Path, folder: Path, line: str) -> tuple[float, float]:
    """The wall and CPU time of one command."""
    environment = os.environ | {"OMP_NUM_THREADS": "1"}
    environment["PYTHONPATH"] = os.pathsep.join(map(str, checkout.glob("packages/*/src")))
    environment.pop("PYTHONDONTWRITEBYTECODE", None)
    command = [sys.executable, "-c", "from priorflow.cli.main import main; main()", *line.split()]

    def clocks() -> np.ndarray:
        used = resource.getrusage(resource.RUSAGE_CHILDREN)
        return np.array([time.perf_counter(), used.ru_utime + used.ru_stime])

    start = clocks()
    subprocess.run(command, cwd=folder, env=environment, check=True, capture_output=True)
    return tuple(clocks() - start)


def main(folder: Path) -> None:
    archive = subprocess.check_output(["git", "-C", ROOT, "archive", RELEASE, "packages"])
    with tarfile.open(fileobj=io.BytesIO(archive)) as files:
        files.extractall(folder, **({"filter": "data"} if hasattr(tarfile, "data_filter") else {}))
    lines = (ROOT / "data/wine/winequality-red.csv").read_text().splitlines(keepends=True)
    (folder / "train.csv").write_text("".join(lines[:501]))
    (folder / "new.csv").write_text("".join([lines[0], *lines[-20:]]))
    checkouts = {"released": folder, "today": ROOT}
    for name, checkout in checkouts.items():
        seconds_of(checkout, folder, f"fit train.csv --target alcohol -o {name}")
    turns = [
        [
            seconds_of(path, folder, f"predict {name} new.csv -o out.csv")
            for name, path in checkouts.items()
        ]
        for _ in range(N_TURNS)
    ]
    print("| Median seconds | Released | Today | Ratio |\n|---|---|---|---|")
    for clock, (old, new) in zip(("Wall", "CPU"), np.median(turns, axis=0).T, strict=True):
        print(f"| {clock} | {old:.2f} | {new:.2f} | {new / old:.2f} |")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
