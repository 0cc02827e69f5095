"""Run the study: `python -m experiments.simulation`. It exits with 1 if a check fails."""

from itertools import product
from typing import Annotated

import pandas as pd
from threadpoolctl import threadpool_limits
from typer import Exit, Option

from experiments.commands import one_of, run_script
from experiments.simulation import checks
from experiments.simulation.tables import FLAWS, OUTCOMES, Scenario


def main(
    outcomes: Annotated[list[str] | None, Option(**one_of(OUTCOMES), help="Default: all.")] = None,
    flaws: Annotated[list[str] | None, Option(**one_of(FLAWS), help="Default: all.")] = None,
    rows: Annotated[list[int] | None, Option(help="Default: 200 2000.")] = None,
    seeds: Annotated[list[int] | None, Option(help="Default: 0.")] = None,
    preset: str = "default",
    members: list[str] | None = None,
) -> None:
    found = []
    for cell in product(outcomes or OUTCOMES, rows or [200, 2000], flaws or FLAWS, seeds or [0]):
        scenario = Scenario(*cell)
        for check in checks.run(scenario, preset=preset, members=members):
            found.append(vars(scenario) | check._asdict() | {"passes": check.passes})
            if not check.passes:
                print(scenario, check, flush=True)
    results = pd.DataFrame(found)
    for factor in ("outcome", "flaw", "n_rows"):
        means = results.pivot_table("error", factor, ["measure", "segment"], sort=False)
        print(f"\nMean error by {factor}\n{means.sort_index(axis=1).round(3).to_string()}")
    print(f"\n{results['passes'].sum():,} of {len(results):,} checks pass")
    raise Exit(int(not results["passes"].all()))


if __name__ == "__main__":
    with threadpool_limits(1):
        run_script(main, __doc__)
