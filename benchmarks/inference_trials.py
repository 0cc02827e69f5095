"""`amortize` on sets of normal trials, against the exact posterior of their mean and sd.

    python benchmarks/inference_trials.py [--any-count] [--simulations 10000] [--max-steps 20000]

A width is the posterior sd over the exact one, and a miss is the mean's error in exact sds. Each is
the median over 20 new observations, with the least and greatest width.
"""

import argparse
import time

import torch
from torch import Tensor
from torch.distributions import LogNormal, Normal

from flows.inference import amortize

PRIOR = {"mean": Normal(0.0, 2.0), "sd": LogNormal(0.0, 0.7)}
TRIALS = 100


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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--any-count", action="store_true")
    parser.add_argument("--simulations", type=int, default=10_000)
    parser.add_argument("--max-steps", type=int, default=20_000)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    torch.set_num_threads(1)
    torch.manual_seed(options.seed)
    start, settings = time.process_time(), {"seed": options.seed, "max_steps": options.max_steps}
    theta, x = simulate(options.simulations)
    learned = amortize(theta, x, PRIOR, trials=options.any_count or None, **settings)
    print(f"Training took {time.process_time() - start:.0f} CPU s\n")
    print("| Trials | Parameter | Width | Least and greatest | Miss |\n|--:|---|--:|--:|--:|")
    for count in (3, 20, TRIALS) if options.any_count else (TRIALS,):
        observed = simulate(20)[1][:, :count]
        (means, sds), draws = exact(observed), learned.sample(2000, observed)
        widths, misses = (draws.std(0) / sds).T, ((draws.mean(0) - means) / sds).abs().T
        for name, width, miss in zip(PRIOR, widths, misses, strict=True):
            spread = f"{width.min():.2f}, {width.max():.2f}"
            print(f"| {count} | {name} | {width.median():.2f} | {spread} | {miss.median():.2f} |")


if __name__ == "__main__":
    main()
