"""A method that costs nothing, notes each of its fits, and can be made to fail or to wait."""

import json
import os
import time
from pathlib import Path

import numpy as np

from experiments.methods.base import Method
from experiments.methods.normal_mixture import NormalMixture


class Toy(Method):
    """Predicts the training targets' mean plus `shift` standard deviations."""

    tasks = ("regression",)

    def __init__(self, problem, shift=0.0, spread=1.0, fail_above=np.inf, ballast=0):
        super().__init__(problem)
        self.shift, self.spread, self.fail_above = shift, spread, fail_above
        self.ballast = np.random.default_rng(0).bytes(ballast)
        self.stage = "search"

    def fit(self, train, validation, report):
        self._note(np.concatenate([train.y, validation.y]))
        if self.shift > self.fail_above:
            raise FloatingPointError("diverged")
        self.sd = train.y.std() * self.spread
        for step in range(1, 9):
            self.centre = train.y.mean() + (self.shift + 1 / step - 1 / 8) * train.y.std()
            report(step, self.nll(train), self.nll(validation))

    def fit_final(self, train, validation, report):
        self.stage = "train"
        return super().fit_final(train, validation, report)

    def predict_dist(self, X):
        return NormalMixture(np.full(len(X), self.centre), self.sd, self.problem)

    def _note(self, targets):
        """While the file `hold` says "STAGE N", fits of that stage wait, once N have been noted."""
        folder = Path(os.environ["TOY_FOLDER"])
        while (held := _read(folder / "hold").split()) and held[0] == self.stage:
            if _read(folder / "fits").count(f'"stage": "{self.stage}"') < int(held[1]):
                break
            (folder / f"waiting-{os.getpid()}").touch()
            time.sleep(0.05)
        note = {"stage": self.stage, "shift": self.shift, "seed": self.problem.seed}
        with (folder / "fits").open("a") as log:
            log.write(json.dumps(note | {"checksum": float(np.sort(targets).sum())}) + "\n")


def _read(path):
    try:
        return path.read_text()
    except FileNotFoundError:
        return ""
