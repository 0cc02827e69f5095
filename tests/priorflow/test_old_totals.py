"""Files of versions 1 and 2 give the totals, the draws and the reasons that they gave.

fixtures/v2-totals.json is what `ANSWERS` gave under the release that wrote version 2 (3bd8b66),
for the `rows` that it holds. Never write it again.
"""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from priorflow import load

FIXTURES = Path(__file__).parent / "fixtures"
RECORDED = json.loads((FIXTURES / "v2-totals.json").read_text())


def summary(total):
    middle = total.mean[0]
    return {
        "mean": total.mean,
        "std": total.std,
        "quantiles": total.quantile([0.05, 0.5, 0.95]),
        "cdf": total.cdf([0.9 * middle, 1.1 * middle]),
    }


ANSWERS = {
    "sum": lambda model, X: summary(model.predict_dist(X).sum()),
    "weighted sum": lambda model, X: summary(
        model.predict_dist(X).sum(np.linspace(-1, 2, len(X)), random_state=1)
    ),
    "sum of many": lambda model, X: summary(model.predict_dist(pd.concat([X] * 600)).sum()),
    "sample": lambda model, X: {"draws": model.predict_dist(X).sample(3, random_state=0)},
    "joint sample": lambda model, X: {
        "draws": model.predict_dist(X).sample(3, random_state=0, joint=True)
    },
    "explain": lambda model, X: {"effects": model.explain(X[:4]).to_numpy(float)},
}


def answer_of(name, question):
    model = load(FIXTURES / f"{name}.priorflow")
    X = pd.DataFrame(RECORDED["rows"][name[:2]])[list(model.column_kinds_)]
    return ANSWERS[question](model, X)


CASES = [(name, question) for name, own in RECORDED["answers"].items() for question in own]


@pytest.mark.filterwarnings("ignore:this model does not know how far its rows err together")
@pytest.mark.parametrize(("name", "question"), CASES)
def test_an_old_file_answers_as_it_did(name, question):
    found, expected = answer_of(name, question), RECORDED["answers"][name][question]
    assert found.keys() == expected.keys()
    for key in expected:
        np.testing.assert_allclose(found[key], expected[key], rtol=1e-4, atol=1e-5, err_msg=key)
