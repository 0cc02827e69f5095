"""Forecast a quarter of growing demand: time order, and the quarter's total.

python docs/examples/demand.py    # writes demand.png
"""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.dates import ConciseDateFormatter
from matplotlib.figure import Figure

from priorflow import Regressor


def simulate(n_days: int, rng: np.random.Generator) -> tuple[pd.DataFrame, np.ndarray]:
    """A trend, busy weekends and promotions."""
    days = pd.DataFrame({"day": pd.date_range("2023-01-01", periods=n_days)})
    days["promotion"] = rng.random(n_days) < 0.1
    level = 200 + 0.3 * np.arange(n_days)
    peaks = 30 * (days["day"].dt.day_of_week >= 5) + 50 * days["promotion"]
    return days, (level + peaks + rng.normal(scale=12, size=n_days)).to_numpy()


def main(**options: Any) -> dict[str, float]:
    days, sales = simulate(820, np.random.default_rng(0))
    past, quarter = slice(730), slice(730, None)

    model = Regressor(order_by="day", random_state=0, **options).fit(days[past], sales[past])
    dist = model.predict_dist(days[quarter])
    low, high = dist.interval(0.9)
    [total_low], [total_high] = dist.sum().interval(0.9)

    figure = Figure(figsize=(7, 3.4), layout="constrained")
    axes = figure.add_subplot(ylabel="sales")
    axes.fill_between(days["day"][quarter], low, high, alpha=0.4, label="90% range of the forecast")
    axes.plot(days["day"][500:], sales[500:], ".", color="black", markersize=3, label="actual")
    axes.xaxis.set_major_formatter(ConciseDateFormatter(axes.xaxis.get_major_locator()))
    axes.legend(frameon=False, loc="upper left")
    figure.savefig("demand.png")
    return {
        "days inside the 90% range": dist.scores(sales[quarter])["coverage_90"],
        "total, expected": dist.mean.sum(),
        "total, 5%": total_low,
        "total, 95%": total_high,
        "total, actual": sales[quarter].sum(),
    }


if __name__ == "__main__":
    print(pd.Series(main()).to_string(float_format="{:,.3f}".format))
