"""A spline flow's KL divergence from Student-t data, with and without heavy tails.

    python -m experiments.studies.inference.tails [--seeds 3]

The data have two variables and 2 degrees of freedom. A flow of 3 blocks takes 600 steps of Adam on
20,000 rows, and is scored on 200,000 new ones.
"""

from collections.abc import Iterator
from itertools import product
from typing import Any

import torch
import typer
from torch import Tensor
from torch.distributions import StudentT

from experiments.studies.inference import EXPERIMENT
from experiments.tracking.recording import Run, record, timed
from flows import NSF

TRUTH = StudentT(2 * torch.ones(2))
STEPS, BATCH = 600, 256
OPTIONS: dict[str, dict[str, Any]] = {
    "NSF": {},
    "heavy_tails=True": {"heavy_tails": True},
    "base=StudentT(4.0)": {"base": StudentT(4.0)},
}


def train(flow: NSF, rows: Tensor) -> None:
    optimiser = torch.optim.Adam(flow.parameters(), 5e-3, fused=True)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, STEPS)
    for batch in torch.randint(len(rows), (STEPS, BATCH)):
        optimiser.zero_grad()
        (-flow.log_prob(rows[batch]).mean()).backward()
        torch.nn.utils.clip_grad_norm_(flow.parameters(), 5.0)
        optimiser.step()
        schedule.step()


def runs(seeds: int) -> Iterator[Run]:
    for name, seed in product(OPTIONS, range(seeds)):
        torch.manual_seed(seed)
        rows, new = TRUTH.sample((20_000,)), TRUTH.sample((200_000,))
        flow = NSF(3, 2, 32, 1, **OPTIONS[name])
        _, seconds = timed(train, flow, rows)
        with torch.no_grad():
            kl = float((TRUTH.log_prob(new).sum(1) - flow.eval().log_prob(new)).mean())
        yield {"problem": "student_t", "flow": name, "seed": seed}, {"kl": kl, "seconds": seconds}


def main(seeds: int = 3) -> None:
    record(EXPERIMENT, __spec__.name, runs(seeds), worst=True)


if __name__ == "__main__":
    typer.run(main)
