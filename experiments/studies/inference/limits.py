"""Where `infer` stops being right, and whether it then says so.

    python -m experiments.studies.inference.limits [--seeds 10]

Each seed puts the three modes somewhere else. A run is right if its log evidence is within 0.1, and
the probability of each region within 0.05.
"""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import product

import typer

from experiments.studies.inference import EXPERIMENT
from experiments.studies.inference.evidence import measure
from experiments.studies.inference.problems import Problem, corners, scattered_modes
from experiments.tracking.recording import Run, record

FAMILIES: dict[str, Callable[[int], Problem]] = {
    f"3 modes in {size} dimensions, of widths {widths}": partial(scattered_modes, size, widths)
    for size, widths in [
        (10, (0.5, 0.5, 0.5)),
        (10, (1.0, 0.7, 0.5)),
        (10, (1.0, 0.5, 0.3)),
        (5, (1.0, 0.5, 0.3)),
    ]
} | {"256 modes in 8 dimensions": lambda seed: corners()}


def runs(seeds: int) -> Iterator[Run]:
    for name, seed in product(FAMILIES, range(seeds)):
        figures = measure("flows", FAMILIES[name](seed), seed)
        is_right = figures["evidence_miss"] < 0.1 and figures["share_miss"] < 0.05
        figures |= {"wrong": not is_right, "silently_wrong": not (is_right or figures["warned"])}
        yield {"problem": name, "sampler": "flows", "seed": seed}, figures


def main(seeds: int = 10) -> None:
    record(EXPERIMENT, __spec__.name, runs(seeds))


if __name__ == "__main__":
    typer.run(main)
