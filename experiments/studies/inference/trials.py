"""`amortize` on sets of normal trials, against the exact posterior of their mean and sd.

    python -m experiments.studies.inference.trials [--any-count] [--seed 0]

A width is the posterior sd over the exact one, and a miss is the mean's error in exact sds. Each is
the median over 20 new observations, with the least and greatest width.
"""

from collections.abc import Iterator

import torch
import typer
from torch import Tensor
from torch.distributions import LogNormal, Normal

from experiments.studies.inference import EXPERIMENT
from experiments.tracking.recording import Run, record, timed
from flows.inference import amortize

PRIOR = {"mean": Normal(0.0, 2.0), "sd": LogNormal(0.0, 0.7)}
TRIALS, SIMULATIONS = 100, 10_000


def simulate(n: int) -> tuple[Tensor, Tensor]:
    theta = torch.stack([prior.sample((n,)) for prior in PRIOR.values()], 1).double()
    return theta, theta[:, :1] + theta[:, 1:] * torch.randn(n, TRIALS)


def exact(x: Tensor) -> tuple[Tensor, Tensor]:
    """The means and sds, (B, 2). Given the sd, the mean's posterior is normal."""
    n, log_sd = x.shape[1], torch.linspace(-4, 4, 2000, dtype=torch.float64)
    sd, average = log_sd.exp(), x.mean(1, keepdim=True)
    log_mass = Normal(0.0, (4 + sd**2 / n).sqrt()).log_prob(average) - 0.5 * (log_sd / 0.7) ** 2
    log_mass -= (n - 1) * log_sd + (x - average).square().sum(1, keepdim=True) / (2 * sd**2)
    mass, variance = log_mass.softmax(1)[..., None], 1 / (1 / 4 + n / sd**2)
    values = torch.stack(torch.broadcast_tensors(variance * n * average / sd**2, sd), 2)
    means, within = (mass * values).sum(1), torch.stack([variance, 0 * sd], 1)
    return means, (mass * (within + (values - means[:, None]).square())).sum(1).sqrt()


def runs(any_count: bool, seed: int) -> Iterator[Run]:
    torch.manual_seed(seed)
    theta, x = simulate(SIMULATIONS)
    learned, seconds = timed(amortize, theta, x, PRIOR, trials=any_count or None, seed=seed)
    for count in (3, 20, TRIALS) if any_count else (TRIALS,):
        observed = simulate(20)[1][:, :count]
        (means, sds), draws = exact(observed), learned.sample(2000, observed)
        widths, misses = (draws.std(0) / sds).T, ((draws.mean(0) - means) / sds).abs().T
        for name, width, miss in zip(PRIOR, widths, misses, strict=True):
            figures = {
                "width": float(width.median()),
                "least_width": float(width.min()),
                "greatest_width": float(width.max()),
                "mean_miss": float(miss.median()),
                "seconds": seconds,
            }
            params = {"problem": f"{name} of {count} trials", "any_count": any_count, "seed": seed}
            yield params, figures


def main(any_count: bool = False, seed: int = 0) -> None:
    record(EXPERIMENT, __spec__.name, runs(any_count, seed))


if __name__ == "__main__":
    typer.run(main)
