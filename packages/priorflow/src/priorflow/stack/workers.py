"""Running the members' work: within a budget of time, and side by side."""

import math
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from joblib import effective_n_jobs
from joblib.externals.loky import ProcessPoolExecutor
from threadpoolctl import threadpool_limits

from priorflow.members import Member
from priorflow.members.task import Task, ignore

_SHARE_FOR_SLOW_MEMBERS = 0.45  # of a budget of time


class Job(NamedTuple):
    """A call of a `member`'s `method`, with the `task`, the `arguments` and the `rng`."""

    member: Member
    method: str
    task: Task
    arguments: tuple[Any, ...]
    rng: np.random.Generator

    def run(self) -> tuple[Any, np.random.Generator]:
        """The result, and the generator as the call left it, which in a worker is a copy."""
        return getattr(self.member, self.method)(self.task, *self.arguments, self.rng), self.rng

    def run_here(self) -> Future:
        done: Future = Future()
        done.set_result(self.run())
        return done


# What `Job.run` gives, by the job's position. Only a fallback's may still be under way.
Results = dict[int, Future]
Run = Callable[..., Results]


@contextmanager
def workers(n_jobs: int | None, n_members: int) -> Iterator[Run]:
    """A function that runs jobs. With `may_skip`, it leaves out those that have no time left."""
    n_workers = min(effective_n_jobs(n_jobs), n_members) - 1
    if not n_workers:
        yield _in_turn
        return
    # Processes of its own: loky's shared ones belong to joblib, and do not survive a fork.
    with ProcessPoolExecutor(n_workers) as processes:
        yield lambda jobs, may_skip: _side_by_side(jobs, may_skip, processes, n_workers)


def _in_turn(jobs: Sequence[Job], may_skip: bool) -> Results:
    """Under a budget, each kind of member has a turn before any has two. Slow ones go last."""
    if not may_skip or math.isinf(jobs[0].task.budget.end):
        return {position: job.run_here() for position, job in enumerate(jobs)}
    members, budget, results = [job.member for job in jobs], jobs[0].task.budget, Results()
    turns = [[m.name for m in members[:at]].count(own.name) for at, own in enumerate(members)]
    reserved = _SHARE_FOR_SLOW_MEMBERS * budget.left * any(member.is_slow for member in members)
    for position in sorted(range(len(jobs)), key=lambda at: (members[at].is_slow, turns[at])):
        member, job = members[position], jobs[position]
        if not results or budget.left > member.least_seconds + reserved * (not member.is_slow):
            own = budget.share(member.time_share if len(jobs) > 1 else 1.0)
            results[position] = job._replace(task=replace(job.task, budget=own)).run_here()
    return results


def _side_by_side(jobs: Sequence[Job], may_skip: bool, processes: Any, n_workers: int) -> Results:
    """This process takes the slow members, so that their progress is seen.

    A fallback goes last, to a worker. Nothing needs it until the others have been refitted.
    """
    quick = {at: job.member for at, job in enumerate(jobs) if not job.member.is_slow}
    late = deque(position for position, member in quick.items() if member.is_fallback)
    waiting = deque(position for position in quick if position not in late)
    results = Results()

    def taken(take: Callable[[], int]) -> Iterator[int]:
        with suppress(IndexError):  # the queue is empty
            while True:
                position = take()
                job = jobs[position]
                if job.task.budget.left > job.member.least_seconds or not (may_skip and results):
                    yield position

    def submitted(job: Job) -> Future:
        return processes.submit(_alone, job._replace(task=replace(job.task, report=ignore)))

    def feed_a_worker() -> None:
        for position in taken(waiting.popleft):
            results[position] = submitted(jobs[position])
            results[position].result()
        for position in taken(late.popleft):
            results[position] = submitted(jobs[position])

    with ThreadPoolExecutor(n_workers) as threads:
        feeders = [threads.submit(feed_a_worker) for _ in range(n_workers)]
        try:
            for position, job in enumerate(jobs):
                if job.member.is_slow:
                    results[position] = job.run_here()
            for position in taken(waiting.pop):
                results[position] = jobs[position].run_here()
        except BaseException:
            waiting.clear()
            late.clear()
            raise
        for feeder in feeders:
            feeder.result()
    return results


def _alone(job: Job) -> Any:
    with threadpool_limits(1):
        return job.run()
