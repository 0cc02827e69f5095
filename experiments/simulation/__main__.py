"""Run the study: `python -m experiments.simulation`. It exits with 1 if a check fails."""

import argparse
import sys
from itertools import product

import pandas as pd
from threadpoolctl import threadpool_limits

from experiments.simulation import checks
from experiments.simulation.tables import FLAWS, OUTCOMES, Scenario


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--outcomes", nargs="+", choices=OUTCOMES, default=list(OUTCOMES))
    parser.add_argument("--flaws", nargs="+", choices=FLAWS, default=FLAWS)
    parser.add_argument("--rows", nargs="+", type=int, default=[200, 2000])
    parser.add_argument("--seeds", nargs="+", type=int, default=[0])
    parser.add_argument("--preset", default="default")
    parser.add_argument("--members", nargs="+")
    given = parser.parse_args()

    found = []
    for cell in product(given.outcomes, given.rows, given.flaws, given.seeds):
        scenario = Scenario(*cell)
        for check in checks.run(scenario, preset=given.preset, members=given.members):
            found.append(vars(scenario) | check._asdict() | {"passes": check.passes})
            if not check.passes:
                print(scenario, check, flush=True)
    results = pd.DataFrame(found)
    for factor in ("outcome", "flaw", "n_rows"):
        means = results.pivot_table("error", factor, ["measure", "segment"], sort=False)
        print(f"\nMean error by {factor}\n{means.sort_index(axis=1).round(3).to_string()}")
    print(f"\n{results['passes'].sum():,} of {len(results):,} checks pass")
    return int(not results["passes"].all())


if __name__ == "__main__":
    with threadpool_limits(1):
        sys.exit(main())
