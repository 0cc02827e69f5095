"""Which kind of trial picks a good setting: a short one, a whole one, or whole ones on three folds?

    python benchmarks/search_judges.py [--settings 8]  # about a quarter of an hour

On tuning tables, random settings are ranked by each kind of trial, and by the NLL of their whole
fits on rows that no trial saw. A judge's regret is how far its choice is behind the best setting.
"""

import warnings
from typing import Any

import numpy as np
import pandas as pd
from sklearn.model_selection import KFold
from tuning_tables import TABLES, Split

from experiments import tuning
from experiments.commands import run_script
from experiments.config import Search
from priorflow import Regressor

_TABLES = ("autoMPG6", "laser", "treasury", "ele_1")
_SHORT_STEPS = {"bayesian_mlp": 400, "nsf": 250}
# Wide, as a first guess at a space is: the study's own were narrowed on these tables.
_SPACES: dict[str, dict[str, Any]] = {
    "bayesian_mlp": {
        "prior_sigma_1": {"low": 0.1, "high": 5.0, "log": True},
        "prior_sigma_2": {"low": 0.001, "high": 0.5, "log": True, "times": "prior_sigma_1"},
        "prior_pi": {"low": 0.1, "high": 1.0},
        "hidden_size": [32, 64, 128],
        "learning_rate": {"low": 0.002, "high": 0.03, "log": True},
    },
    "nsf": {
        "n_blocks": {"low": 1, "high": 5, "integer": True},
        "hidden_size": [64, 128],
        "learning_rate": {"low": 0.002, "high": 0.02, "log": True},
    },
}


def judge(split: Split, model: str, params: dict[str, Any]) -> dict[str, float]:
    def fit(train: np.ndarray, held: np.ndarray, **more: Any) -> list[float]:
        validation = (split.X.iloc[held], split.y[held])
        fitted = Regressor(model, random_state=0, atoms=None, **params, **more)
        fitted.fit(split.X.iloc[train], split.y[train], validation_data=validation)
        parts = (validation, (split.X_new, split.y_new))
        return [-fitted.predict_dist(X).log_prob(y).mean() for X, y in parts]

    folds = list(KFold(5, shuffle=True, random_state=0).split(split.X))[:3]
    on_held, on_new = np.transpose([fit(*fold) for fold in folds])
    return {
        "short, one fold": fit(*folds[0], max_steps=_SHORT_STEPS[model])[0],
        "whole, one fold": on_held[0],
        "whole, three folds": on_held.mean(),
        "unseen": on_new.mean(),
    }


def compare(table: str, model: str, n_settings: int) -> pd.DataFrame:
    """Each judge's rank correlation, regret, and gain over the defaults, which are setting 0."""
    search, split = Search(trials=n_settings, space=_SPACES[model]), TABLES[table](0)
    settings = [tuning.suggest(search, index, [], seed=0)["params"] for index in range(n_settings)]
    nlls = pd.DataFrame([judge(split, model, params) for params in settings])
    unseen = nlls.pop("unseen")
    chosen = nlls.idxmin().map(unseen)
    return pd.DataFrame(
        {
            "rank correlation": nlls.corrwith(unseen, method="spearman"),
            "regret": chosen - unseen.min(),
            "gain over the defaults": unseen[0] - chosen,
        }
    )


def main(settings: int = 8) -> None:
    warnings.simplefilter("ignore")
    for model in _SPACES:
        each = pd.concat({table: compare(table, model, settings) for table in _TABLES})
        means = each.groupby(level=1, sort=False).mean()
        print(f"{model}\n{each.round(3)}\n{means.round(3)}\n", flush=True)


if __name__ == "__main__":
    run_script(main, __doc__)
