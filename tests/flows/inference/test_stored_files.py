"""The files in `fixtures` were written by release 3bd8b66, and are never written again."""

import json
import shutil
from pathlib import Path

import pytest
import torch
from torch.distributions import Normal

from flows.inference import Posterior, calibrate

FIXTURES = Path(__file__).parent / "fixtures"
ANSWERS = json.loads((FIXTURES / "answers.json").read_text())


def test_a_released_posterior_gives_the_answers_it_gave():
    posterior = Posterior.load(FIXTURES / "posterior.json")
    assert repr(posterior) == ANSWERS["printed"]
    assert posterior.sample(3).tolist() == ANSWERS["sample"]


def test_a_released_store_of_calls_is_reused(tmp_path):
    store, rows = shutil.copytree(FIXTURES / "calls", tmp_path / "calls"), []

    def simulator(theta):
        rows.append(theta)
        return torch.exp(theta)

    posterior = calibrate(simulator, {"x": Normal(0.0, 1.0)}, [2.0], 0.1, budget=14, store=store)
    assert len(rows) == 1 and posterior.calls == 14
    assert posterior.summary()["x"] == pytest.approx(ANSWERS["calibrated"], abs=0.008)
