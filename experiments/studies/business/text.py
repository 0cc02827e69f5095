"""Text columns beside TF-IDF with ridge, and what explanations cost and recover.

The real texts are the first lines of the docstrings of three installed libraries.
"""

import ast
from collections.abc import Iterator
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import RidgeCV
from sklearn.metrics import root_mean_squared_error
from sklearn.pipeline import make_pipeline

from experiments.studies.business.common import main
from experiments.tracking.recording import seconds_in_turns
from priorflow import Regressor


def _docstrings() -> tuple[list[str], Any]:
    """A function's summary, and the log of its length in lines."""
    lengths = {}
    for library in ("sklearn", "scipy", "pandas"):
        for path in sorted(Path(str(find_spec(library).origin)).parent.glob("*/*.py")):  # type: ignore[union-attr]
            for node in ast.walk(ast.parse(path.read_bytes())):
                if isinstance(node, ast.FunctionDef) and (doc := ast.get_docstring(node)):
                    lengths[doc.split("\n\n")[0]] = np.log((node.end_lineno or 0) - node.lineno + 1)
    return list(lengths), np.array(list(lengths.values()))


def _reviews(rng: np.random.Generator) -> tuple[list[str], Any]:
    words = np.array(["".join(rng.choice(list("abcdefghilmnoprstu"), 6)) for _ in range(1500)])
    effects, shares = rng.normal(size=1500) * (rng.random(1500) < 0.2), 1 / np.arange(5, 1505)
    picks = rng.choice(1500, (3000, 12), p=shares / shares.sum())
    return [" ".join(row) for row in words[picks]], effects[picks].sum(1) + rng.normal(0, 0.5, 3000)


def text(data: Path) -> Iterator[dict[str, Any]]:
    rng = np.random.default_rng(0)
    for table, (texts, y) in {"docstrings": _docstrings(), "simulated": _reviews(rng)}.items():
        for _ in range(2):
            old, new = np.split(rng.permutation(len(y))[:3000], [1500])
            X = pd.DataFrame({"note": texts, "x": rng.normal(size=len(y))})
            peer = make_pipeline(TfidfVectorizer(), RidgeCV(np.logspace(-2, 2, 9)))
            other = np.sin(2 * X["x"].to_numpy()) + rng.normal(0, 0.5, len(y))
            for name, model, rows, target in (
                ("priorflow", Regressor(random_state=0), X, y),
                ("TF-IDF and ridge", peer, X["note"], y),
                ("no signal, with the text", Regressor(random_state=0), X, other),
                ("no signal, without it", Regressor(random_state=0), X[["x"]], other),
            ):
                predicted = model.fit(rows.iloc[old], target[old]).predict(rows.iloc[new])
                yield {
                    "table": table,
                    "model": name,
                    "rmse": root_mean_squared_error(target[new], predicted),
                }


def explanations(data: Path) -> Iterator[dict[str, Any]]:
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(2000, 6)), columns=list("abcdef"))
    effects = pd.DataFrame({"a": 2 * X["a"], "b": X["b"].abs(), "c": X["c"] > 0}, dtype=float)
    y = effects.sum(axis=1) + rng.normal(0, 0.3, len(X))
    model, new = Regressor(random_state=0).fit(X[:1500], y[:1500]), X[1500:]
    calls = {"predict": partial(model.predict, new), "explain": partial(model.explain, new)}
    times = seconds_in_turns(calls, budget=0.5)
    means, shares = model.predict(new), model.explain(new)
    truth = (effects - effects.mean())[1500:].reindex(columns=X.columns, fill_value=0)
    yield {"table": "additive", "model": "priorflow"} | {
        "predictions' time a column": times["explain"] / times["predict"] / X.shape[1],
        "largest gap to the mean": np.abs(shares.sum(axis=1) - means).max(),
        "rmse of the effects": np.sqrt(((shares[X.columns] - truth) ** 2).to_numpy().mean()),
    }


if __name__ == "__main__":
    main(__doc__, text, explanations)
