from concurrent.futures import BrokenExecutor
from functools import partial

import pytest

from experiments import workers
from experiments.errors import PipelineError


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
