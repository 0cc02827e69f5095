"""Running the members' auditions: within a budget of time, and side by side."""

import math
from collections import deque
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
from joblib import effective_n_jobs
from joblib.externals.loky import ProcessPoolExecutor
from threadpoolctl import threadpool_limits

from priorflow.members import Member, Networks, Trees
from priorflow.members.member import WEIGHT_FOR_A_REFIT
from priorflow.members.task import Candidate, Task

# Of the time that is left: for all auditions and the networks' refit, and for each kind of member.
_SHARE_BEFORE_STACKING, _SHARE_OF_TREES = 0.8, 0.4
_SECONDS_FOR_NETWORKS = 2.0  # with less, they would hardly have started


def audition_all(
    task: Task, members: Sequence[Member], rng: np.random.Generator
) -> list[tuple[str, Candidate]]:
    """Each candidate, under its member's name. Every variant has its own stream of chance."""
    variants = [variant for member in members for variant in member._variants(task)]
    jobs = list(zip(variants, rng.spawn(len(variants)), strict=True))
    task = replace(task, budget=task.budget.share(_SHARE_BEFORE_STACKING))
    n_workers = min(effective_n_jobs(task.options["n_jobs"]), len(jobs)) - 1
    results = _side_by_side(task, jobs, n_workers) if n_workers else _in_turn(task, jobs)
    return [(variants[i].name, each) for i in sorted(results) for each in results[i]]


Job = tuple[Member, np.random.Generator]


def _in_turn(task: Task, jobs: list[Job]) -> dict[int, list[Candidate]]:
    """Under a budget, each kind of member has a turn before any has two. Networks take the rest."""
    names = [member.name for member, _ in jobs]
    results: dict[int, list[Candidate]] = {}
    is_network = [isinstance(member, Networks) for member, _ in jobs]
    is_short, whole = math.isfinite(task.budget.end), task.budget.left
    order = sorted(range(len(jobs)), key=lambda i: (is_network[i], names[:i].count(names[i])))
    for position in order if is_short else range(len(jobs)):
        member, rng = jobs[position]
        needed = _SECONDS_FOR_NETWORKS if is_network[position] else 0.45 * whole * any(is_network)
        if is_short and results and task.budget.left <= needed:
            continue
        share = _SHARE_OF_TREES if isinstance(member, Trees) and len(jobs) > 1 else 1.0
        results[position] = member.audition(replace(task, budget=task.budget.share(share)), rng)
    return results


def _side_by_side(task: Task, jobs: list[Job], n_workers: int) -> dict[int, list[Candidate]]:
    """This process takes the networks, so that the workers need no torch and progress is seen."""
    is_network = [isinstance(member, Networks) for member, _ in jobs]
    waiting = deque(i for i in range(len(jobs)) if not is_network[i])
    options = {name: value for name, value in task.options.items() if name != "cv"}
    silent, results = replace(task, report=_ignore, options=options), {}

    def work(is_here: bool) -> None:
        while True:
            try:
                position = waiting.pop() if is_here else waiting.popleft()
            except IndexError:
                return
            if is_here:
                results[position] = jobs[position][0].audition(task, jobs[position][1])
            elif not results or task.budget.left:
                results[position] = processes.submit(_finished, silent, *jobs[position]).result()

    # Processes of its own: loky's shared ones belong to joblib, and do not survive a fork.
    with ProcessPoolExecutor(n_workers) as processes, ThreadPoolExecutor(n_workers) as threads:
        feeders = [threads.submit(work, False) for _ in range(n_workers)]
        try:
            for position in np.flatnonzero(is_network).tolist():
                results[position] = jobs[position][0].audition(task, jobs[position][1])
                if not all(feeder.done() for feeder in feeders):
                    results[position][0].finish(1.0)  # kept, in case that it earns its place
            work(True)
        finally:
            waiting.clear()
        for feeder in feeders:
            feeder.result()
    return results


def _finished(task: Task, member: Member, rng: np.random.Generator) -> list[Candidate]:
    def both_ways(candidate: Candidate) -> Candidate:
        minor, major = candidate.finish(0.0), candidate.finish(1.0)
        return candidate._replace(finish=lambda w: minor if w < WEIGHT_FOR_A_REFIT else major)

    with threadpool_limits(1):
        return [both_ways(candidate) for candidate in member.audition(task, rng)]


def _ignore(check: object) -> None:
    pass
