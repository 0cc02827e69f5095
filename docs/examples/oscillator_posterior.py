"""Infer a damped oscillator's frequency and damping from a few noisy readings.

    python docs/examples/oscillator_posterior.py [picture.png]

The readings come about once a second, so a frequency w and its alias 2π - w both fit them,
and the posterior has two modes. With two parameters, quadrature can check the flow.
"""

import sys

import torch
from matplotlib.figure import Figure
from torch import Tensor
from torch.distributions import Normal

from flows import NSF, Bounded, Flow, fit_variational

LOW, HIGH = [1.5, 0.0], [4.8, 0.8]  # A flat prior on (frequency, damping).
TRUTH = torch.tensor([2.4, 0.25])
NOISE = 0.15


def displacement(parameters: Tensor, times: Tensor) -> Tensor:
    """(..., T) positions of a mass let go from 1, for (..., 2) parameters."""
    frequency, damping = parameters[..., :1], parameters[..., 1:]
    return torch.exp(-damping * times) * torch.cos(frequency * times)


def main(picture: str) -> None:
    torch.manual_seed(0)
    times = torch.arange(1.0, 9.0) + 0.03 * torch.randn(8)
    readings = displacement(TRUTH, times) + NOISE * torch.randn(8)

    def log_density(parameters: Tensor) -> Tensor:
        return Normal(displacement(parameters, times), NOISE).log_prob(readings).sum(-1)

    flow = Flow([Bounded(LOW, HIGH), NSF(3, 2, 32, 1)], input_size=2)
    fit = fit_variational(flow, log_density, steps=1200, n_samples=256, start_temperature=20)
    draws = flow.sample(20_000)

    axes = [torch.linspace(low, high, 400) for low, high in zip(LOW, HIGH, strict=True)]
    grid = torch.stack(torch.meshgrid(axes, indexing="xy"), -1)
    exact = log_density(grid).exp()
    marginal = torch.trapezoid(exact, axes[1], dim=0)
    normalizer = torch.trapezoid(marginal, axes[0])
    slow = marginal[axes[0] < torch.pi].sum() / marginal.sum()
    print(f"log-normaliser: flow {fit.log_normalizer:.3f}, quadrature {normalizer.log():.3f}")
    print(f"slow mode: flow {(draws[:, 0] < torch.pi).float().mean():.3f}, quadrature {slow:.3f}")

    figure = Figure(figsize=(9, 3.2), layout="constrained")
    motion, posterior = figure.subplots(1, 2)
    fine = torch.linspace(0, 8.5, 400)
    motion.plot(fine, displacement(draws[:60], fine).T, color="C0", alpha=0.15, linewidth=1)
    motion.errorbar(times, readings, NOISE, fmt="ko", markersize=4)
    motion.set(xlabel="time, s", ylabel="displacement", title="Readings, and 60 draws' motion")
    posterior.scatter(*draws[:3000].T, s=3, alpha=0.3, linewidths=0)
    levels = exact.max() * torch.tensor([0.02, 0.2, 0.6])
    posterior.contour(*axes, exact, levels, colors="k", linewidths=0.7)
    posterior.set(
        xlabel="frequency, rad/s", ylabel="damping, 1/s", title="Draws over the exact contours"
    )
    figure.savefig(picture, dpi=110)


if __name__ == "__main__":
    main(sys.argv[1] if len(sys.argv) > 1 else "oscillator_posterior.png")
