import time
from concurrent.futures import BrokenExecutor, ThreadPoolExecutor
from functools import partial

import numpy as np
import pandas as pd
import pytest
import torch

from experiments.engine import workers
from experiments.errors import PipelineError
from experiments.fitting import Recipe, run_final, run_trial
from experiments.methods import linear
from experiments.methods.base import Problem, Rows
from experiments.tuning import Pruner


def test_a_pool_that_breaks_between_tasks_keeps_the_finished_ones(monkeypatch):
    class BreaksAfterOneTask(workers.InThisProcess):
        used = False

        def submit(self, call):
            if self.used:
                raise BrokenExecutor
            self.used = True
            return super().submit(call)

    monkeypatch.setenv("PRIORFLOW_WORKERS", "2")
    queue, stored = workers.Workers("train", BreaksAfterOneTask()), []
    for text in "12":
        queue.add(lambda text=text: partial(int, text), stored.append)
    with pytest.raises(PipelineError, match="lost the workers"):
        queue.run()
    assert stored == [1]


@pytest.mark.parametrize(
    "run", [lambda *task: run_trial(*task, 1, Pruner([])), lambda *task: run_final(*task)[0]]
)
def test_two_threads_do_not_share_a_generator_that_a_method_seeds(run, monkeypatch):
    def fit(method, train, validation, report):
        torch.manual_seed(method.problem.seed)
        time.sleep(0.1)  # lets the other thread in, if it may
        real_fit(method, Rows(train.X, train.y + torch.randn(20).numpy()), validation, report)

    def nll(_):
        return run(recipe, rows, rows)["validation_nll"]

    real_fit = linear.Linear.fit
    monkeypatch.setattr(linear.Linear, "fit", fit)
    rows = Rows(pd.DataFrame({"x": np.arange(20.0)}), np.arange(20.0))
    problem = Problem("regression", {"x": "numeric"}, seed=0)
    recipe = Recipe("", "experiments.methods.linear:Linear", {}, problem)
    with torch.random.fork_rng(devices=[]), ThreadPoolExecutor(2) as threads:
        assert list(threads.map(nll, range(2))) == [nll(None)] * 2
