"""What `priorflow` promises alone. `.ci/check-packages` tries the real installation too."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from priorflow import Classifier, DensityEstimator, Regressor
from priorflow.optional import needing_torch

WITHOUT_TORCH = """
import shlex, sys

class Absent:
    def find_spec(self, name, *_):
        if name in ("torch", "flows", "bayes"):
            raise ModuleNotFoundError(f"No module named {name!r}", name=name)

sys.meta_path.insert(0, Absent())
from priorflow.cli.main import app

for line in sys.argv[1:]:
    app(shlex.split(line), standalone_mode=False)
"""


@pytest.mark.integration
def test_default_models_predict_and_the_rest_say_what_they_need(tmp_path):
    X = pd.DataFrame(np.random.default_rng(0).normal(size=(60, 2)), columns=["a", "b"])
    X.to_csv(tmp_path / "rows.csv", index=False)
    quick = {"preset": "fast", "max_steps": 3, "random_state": 0}
    numbers = Regressor(**quick).fit(X, X["a"] + X["b"] ** 2)
    classes = Classifier(members=["networks"], **quick).fit(X, X["a"] > 0)
    others = {"wide": Regressor("wide", max_steps=3), "maf": DensityEstimator("maf", max_steps=3)}
    others = {name: model.fit(X, X["a"]) for name, model in others.items()}
    for name, model in ({"numbers": numbers, "classes": classes} | others).items():
        model.save(tmp_path / name)
    lines = [f"predict {name} rows.csv -o {name}.csv" for name in ("numbers", "classes", *others)]
    lines.append(
        f"predict '{Path(__file__).parent}/fixtures/v1-regressor.priorflow' rows.csv -o a.csv"
    )
    command = [sys.executable, "-c", WITHOUT_TORCH, *lines, "fit rows.csv --target a -o new"]
    errors = subprocess.run(
        command, cwd=tmp_path, capture_output=True, text=True, check=True
    ).stderr
    assert errors.count("pip install ./packages/flows ./packages/bayes") == 4, errors
    np.testing.assert_allclose(pd.read_csv(tmp_path / "numbers.csv")["mean"], numbers.predict(X))
    assert (pd.read_csv(tmp_path / "classes.csv")["prediction"] == classes.predict(X)).all()


@pytest.mark.parametrize("statement", ["import bayes.absent", "from flows import absent"])
def test_another_package_of_our_libraries_name_is_explained_too(statement):
    with pytest.raises(ImportError, match=r"fitting needs torch.*absent"), needing_torch("fitting"):
        exec(statement)
