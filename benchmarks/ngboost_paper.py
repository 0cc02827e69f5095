"""Can any number of trees bring NGBoost to its paper's NLL, at the settings of its authors' script?

    python benchmarks/ngboost_paper.py kin8nm naval    # about five minutes

The library is called directly, on the first standard split. The number of trees is picked on the
test rows, so the figure is a bound on what any validation could give, and not a result.
"""

import sys

import numpy as np
from ngboost import NGBRegressor
from threadpoolctl import threadpool_limits

from experiments.datasets.fetch import fetch
from experiments.datasets.registry import registry
from experiments.datasets.splits import random_splits
from experiments.reporting.published import NGBOOST, PUBLISHED_NLL


def nll_by_trees(name: str) -> np.ndarray:
    source = registry()[name]
    frame = source.read_file(fetch(name, source.files[0]))
    y, X = frame.pop(source.target).to_numpy(float), frame.to_numpy(float)
    [split] = random_splits(len(X), 1)
    train = np.concatenate([split.train, split.validation])
    model = NGBRegressor(n_estimators=2000, learning_rate=0.01, random_state=0, verbose=False)
    stages = model.fit(X[train], y[train]).staged_pred_dist(X[split.test])
    return np.array([-dist.logpdf(y[split.test]).mean() for dist in stages])


if __name__ == "__main__":
    with threadpool_limits(1):
        for name in sys.argv[1:]:
            nll = nll_by_trees(name)
            print(
                f"{name}: at best {nll.min():.3f}, with {nll.argmin() + 1} trees; "
                f"the paper has {PUBLISHED_NLL[NGBOOST][name]}"
            )
