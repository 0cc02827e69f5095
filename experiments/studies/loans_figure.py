"""Draws the picture of docs/whole-rows.md: python -m experiments.studies.loans_figure"""

from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from priorflow import DensityEstimator


def loans(n_rows: int, seed: int) -> pd.DataFrame:
    rng = np.random.default_rng(seed)
    price = rng.lognormal(6.9, 0.35, n_rows).round()
    amount = np.minimum(price, price * rng.beta(4, 1.2, n_rows) * 1.1).round()
    amount = np.where(rng.random(n_rows) < 0.85, amount // 50 * 50, amount)
    return pd.DataFrame({"price": price, "amount": amount})


def main() -> None:
    tables = {"Real rows, held out": loans(1500, 1)}
    for title, model in (("The default model", "auto"), ("A flow alone", "nsf")):
        tables[title] = DensityEstimator(model, random_state=0).fit(loans(1500, 0)).sample(1500, 0)
    figure = Figure((10, 3.8), layout="constrained")
    for axes, (title, rows) in zip(figure.subplots(1, 3, sharey=True), tables.items(), strict=True):
        is_over, is_round = rows["amount"] > rows["price"], rows["amount"] % 50 == 0
        axes.scatter(rows["price"], rows["amount"], 3, np.where(is_over, "tab:red", "tab:blue"))
        shares = f"{is_round.mean():.0%} round, {is_over.mean():.0%} over the price"
        axes.set(xlim=(300, 1700), ylim=(100, 1500), xlabel="price", title=f"{title}\n{shares}")
    figure.axes[0].set_ylabel("amount")
    figure.savefig(Path(__file__).parents[2] / "docs/images/whole-rows.png", dpi=100)


if __name__ == "__main__":
    main()
