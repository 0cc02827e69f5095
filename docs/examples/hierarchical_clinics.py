"""A hierarchical model: the rate of complications at each of 30 clinics, some of them tiny.

    python docs/examples/hierarchical_clinics.py [picture.png]

A small clinic's own rate is mostly chance. The model learns how much clinics really differ, and
pulls each one toward the rest by as much as its few patients warrant.
"""

import sys
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import torch
from torch import Tensor
from torch.distributions import Binomial, HalfNormal, Normal

from flows.inference import Posterior, infer

N_CLINICS = 30
rng = np.random.default_rng(0)
PATIENTS = torch.tensor(np.geomspace(8, 800, N_CLINICS).round())
TRUE_RATES = torch.tensor(rng.normal(-2.0, 0.4, N_CLINICS)).sigmoid()
COMPLICATIONS = torch.tensor(rng.binomial(PATIENTS.long(), TRUE_RATES)).double()

PRIOR = {
    "typical": Normal(0.0, 3.0),  # log-odds
    "spread": HalfNormal(1.0),
    "log_odds": lambda typical, spread: Normal(typical.expand(-1, N_CLINICS), spread),
}


def complications(log_odds: Tensor) -> Binomial:
    return Binomial(PATIENTS, logits=log_odds)


def log_likelihood(*, log_odds: Tensor) -> Tensor:
    return complications(log_odds).log_prob(COMPLICATIONS).sum(1)


def main(picture: Path) -> Posterior:
    posterior = infer(log_likelihood, PRIOR, differentiable=True)
    posterior = posterior.derive(rate=lambda log_odds: log_odds.sigmoid())
    summary = posterior.summary()
    print(f"Clinics differ by {summary['spread']['mean']:.2f} in log-odds; the truth is 0.40")
    print(*summary.notes)

    rates, raw = posterior.sample_by_name(4000)["rate"], COMPLICATIONS / PATIENTS
    for name, estimate in (("raw", raw), ("pooled", rates.mean(0))):
        print(f"The {name} rates miss the true ones by {(estimate - TRUE_RATES).abs().mean():.3f}")
    replicated = posterior.predict(complications) / PATIENTS
    share = (replicated.std(1) > raw.std()).double().mean()
    print(f"{share:.0%} of replicated data sets vary more than the observed one")

    low, high = rates.quantile(rates.new_tensor([0.05, 0.95]), 0)
    figure, axes = plt.subplots(figsize=(7, 3.5), layout="constrained")
    axes.vlines(PATIENTS, low, high, linewidth=4, alpha=0.5, label="90% posterior interval")
    axes.plot(PATIENTS, raw, "k.", label="raw rate")
    axes.plot(PATIENTS, TRUE_RATES, "C3_", label="true rate")
    axes.set(xscale="log", xlabel="Patients at the clinic", ylabel="Rate of complications")
    axes.legend()
    picture.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(picture, dpi=90)
    return posterior


if __name__ == "__main__":
    main(Path(sys.argv[1] if len(sys.argv) > 1 else "outputs/hierarchical_clinics.png"))
