"""Where `infer` stops being right, and whether it then says so.

    python benchmarks/inference_limits.py [SEEDS]

Each seed puts the three modes somewhere else. A run is right if its log evidence is within 0.1, and
the probability of each region within 0.05.
"""

import sys
from collections import Counter
from collections.abc import Callable
from functools import partial

import torch
from inference_peers import measure
from inference_problems import Problem, corners, scattered_modes

FAMILIES: dict[str, Callable[[int], Problem]] = {
    f"3 modes in {size} dimensions, of widths {widths}": partial(scattered_modes, size, widths)
    for size, widths in [
        (10, (0.5, 0.5, 0.5)),
        (10, (1.0, 0.7, 0.5)),
        (10, (1.0, 0.5, 0.3)),
        (5, (1.0, 0.5, 0.3)),
    ]
} | {"256 modes in 8 dimensions": lambda seed: corners()}


def main(n_seeds: int) -> None:
    torch.set_num_threads(1)
    print("| Problem | Right | Right, warned | Wrong, warned | Wrong, no warning |")
    print("|---|--:|--:|--:|--:|")
    for name, family in FAMILIES.items():
        runs = [measure("flows", family(seed), seed) for seed in range(n_seeds)]
        counts = Counter(
            (run["evidence_miss"] < 0.1 and run["share_miss"] < 0.05, bool(run["warned"]))
            for run in runs
        )
        outcomes = (True, False), (True, True), (False, True), (False, False)
        print(f"| {name} | {' | '.join(str(counts[key]) for key in outcomes)} |", flush=True)


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 10)
