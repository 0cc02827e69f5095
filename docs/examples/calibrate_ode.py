"""Calibrate a drug's uptake and clearance from ten blood samples, in 80 solves of its ODE.

    python docs/examples/calibrate_ode.py [folder]

Each solve is kept in the folder as it returns: kill the script, run it again, and it goes on.
"""

import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from scipy.integrate import solve_ivp
from torch import Tensor
from torch.distributions import LogNormal, Uniform

from flows.inference import Posterior, calibrate

DOSE = 500.0  # mg
HALF_SATURATION = 0.004  # mg/mL
HOURS = np.array([0.25, 0.5, 1, 1.5, 2, 4, 6, 9, 12, 18])
NOISE_SD = 4e-4  # mg/mL
PRIOR = {
    "uptake": Uniform(0.2, 4.0),  # 1/h
    "volume": LogNormal(10.5, 0.6),  # mL
    "top_clearance": LogNormal(3.7, 0.6),  # mg/h
}
TRUTH = [1.3, 32_000.0, 45.0]


def concentrations(uptake: float, volume: float, top_clearance: float) -> np.ndarray:
    """The drug passes from the gut to the blood, and an enzyme that saturates clears it."""

    def slope(_: float, amounts: np.ndarray) -> list[float]:
        gut, blood = amounts
        cleared = top_clearance * blood / (HALF_SATURATION * volume + blood)
        return [-uptake * gut, uptake * gut - cleared]

    solution = solve_ivp(slope, (0, HOURS[-1]), [DOSE, 0], t_eval=HOURS, rtol=1e-6)
    return solution.y[1] / volume if solution.success else np.full(len(HOURS), np.nan)


def simulator(theta: Tensor) -> np.ndarray:
    return np.stack([concentrations(*row) for row in theta.tolist()])


OBSERVED = concentrations(*TRUTH) + np.random.default_rng(0).normal(0, NOISE_SD, len(HOURS))


def main(folder: Path) -> Posterior:
    # Threads suit a solver that is another program; one in Python wants a ProcessPoolExecutor.
    with ThreadPoolExecutor(2) as executor:
        posterior = calibrate(
            simulator,
            PRIOR,
            OBSERVED,
            NOISE_SD,
            budget=80,
            executor=executor,
            store=folder / "calls",
        )
    print(posterior.summary())
    posterior.save(folder / "posterior.json")
    posterior.plot(truth=TRUTH).savefig(folder / "posterior.png", dpi=80)

    remaining = simulator(posterior.sample(100))[:, -1]
    low, high = np.quantile(remaining, [0.05, 0.95])
    print(f"After {HOURS[-1]:.0f} hours: {low:.2g} to {high:.2g} mg/mL, with 90% probability")
    return posterior


if __name__ == "__main__":
    main(Path(sys.argv[1] if len(sys.argv) > 1 else "outputs/calibrate_ode"))
