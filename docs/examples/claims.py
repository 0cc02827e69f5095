"""Price motor policies, most of which cost nothing: atoms, exposure, a total and reasons.

python docs/examples/claims.py    # writes claims.png
"""

from typing import Any

import numpy as np
import pandas as pd

from priorflow import Regressor, plots


def simulate(n_policies: int, rng: np.random.Generator) -> tuple[pd.DataFrame, np.ndarray]:
    """Young drivers, strong cars and cities have more claims."""
    policies = pd.DataFrame(
        {
            "age": rng.integers(18, 80, n_policies),
            "power": rng.uniform(40, 200, n_policies).round(),
            "area": rng.choice(["city", "town", "country"], n_policies),
            "years": rng.uniform(0.1, 1, n_policies).round(2),
        }
    )
    risk = (
        (45 - policies["age"]) / 30 + policies["power"] / 200 + 0.6 * (policies["area"] == "city")
    )
    n_claims = rng.poisson(policies["years"] * np.exp(risk - 2))
    return policies, rng.gamma(2 * n_claims, 600)


def main(**options: Any) -> dict[str, float]:
    rng = np.random.default_rng(0)
    (policies, costs), (portfolio, later_costs) = simulate(4000, rng), simulate(2000, rng)

    model = Regressor(exposure="years", random_state=0, **options).fit(policies, costs)
    dist = model.predict_dist(portfolio)
    total = dist.sum()
    [low], [high] = total.interval(0.9)

    reasons = model.explain(portfolio.iloc[[dist.mean.argmax()]]).iloc[0]
    plots.explanation(reasons, target="expected cost", title="The dearest policy").savefig(
        "claims.png"
    )
    return {
        "share without a claim, expected": dist.cdf(0).mean(),
        "share without a claim, actual": np.mean(later_costs == 0),
        "total, expected": total.mean[0],
        "total, 5%": low,
        "total, 95%": high,
        "total, actual": later_costs.sum(),
    }


if __name__ == "__main__":
    print(pd.Series(main()).to_string(float_format="{:,.3f}".format))
