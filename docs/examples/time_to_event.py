"""How long will customers stay, when many have not left yet? Censored outcomes.

python docs/examples/time_to_event.py    # writes time_to_event.png
"""

from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from priorflow import Regressor, censored, plots


def simulate(n_customers: int, rng: np.random.Generator) -> tuple[pd.DataFrame, np.ndarray]:
    """Monthly plans and complaints shorten a stay. Customers joined up to three years ago."""
    customers = pd.DataFrame(
        {
            "plan": rng.choice(["monthly", "yearly"], n_customers),
            "complaints": rng.poisson(1, n_customers),
        }
    )
    usual = np.where(customers["plan"] == "yearly", 40, 16) * 0.7 ** customers["complaints"]
    stays, watched = usual * rng.weibull(1.5, n_customers), rng.uniform(1, 36, n_customers)
    # One who has not left stays longer than we have watched, for all we know without end.
    return customers, censored(
        np.minimum(stays, watched), np.where(stays <= watched, stays, np.inf)
    )


def main(**options: Any) -> dict[str, float]:
    rng = np.random.default_rng(0)
    (customers, months), (others, their_months) = simulate(1500, rng), simulate(1500, rng)

    model = Regressor(support=(0, None), random_state=0, **options).fit(customers, months)
    dist = model.predict_dist(others)

    times, curves = np.arange(31.0), {}
    for plan in ("monthly", "yearly"):
        rows = (others["plan"] == plan).to_numpy()
        own = their_months[rows]
        sample = stats.CensoredData.right_censored(own["low"], np.isinf(own["high"]))
        kaplan_meier = stats.ecdf(sample).sf.evaluate(times)
        curves[plan] = dist[rows].sf(times[:, None]).mean(axis=1), kaplan_meier
    title = "The model, and Kaplan-Meier's steps"
    plots.survival_curves(times, curves, target="months", title=title).savefig("time_to_event.png")
    return {
        "share censored": np.isinf(months["high"]).mean(),
        "monthly plans past a year, expected": curves["monthly"][0][12],
        "monthly plans past a year, Kaplan-Meier": curves["monthly"][1][12],
        **dist.scores(their_months),
    }


if __name__ == "__main__":
    print(pd.Series(main()).to_string(float_format="{:,.3f}".format))
