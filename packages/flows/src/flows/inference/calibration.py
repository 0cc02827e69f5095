"""`calibrate`: a surrogate of a slow simulator, refined where the posterior lies."""

import math
import os
import warnings
from collections.abc import Callable
from concurrent.futures import Executor
from pathlib import Path
from typing import Any

import torch
from torch import Generator, Tensor

from flows.checks import as_tensor, check_at_least
from flows.inference.annealing import anneal
from flows.inference.diagnostics import InferenceWarning
from flows.inference.importance import draw
from flows.inference.journal import Journal
from flows.inference.likelihood import sample_posterior
from flows.inference.posterior import Posterior
from flows.inference.prior import Prior, PriorLike
from flows.inference.progress import Progress
from flows.inference.randomness import make_generator, next_seed, resample
from flows.inference.scouts import Survey
from flows.inference.surrogate import Surrogate
from flows.inference.surrogate_checks import check_surrogate
from flows.inference.target import Target

_PRIOR_SHARE = 0.2
# Calls go to a posterior this much flatter, so that the true one's tails lie among them.
_FLATTENING = 0.6
_LEADS = 3


def calibrate(
    simulator: Callable[[Tensor], Any],
    prior: PriorLike,
    observed: Any,
    noise_sd: Any,
    *,
    budget: int = 200,
    seed: int = 0,
    batch_size: int = 10,
    executor: Executor | None = None,
    store: str | os.PathLike[str] | None = None,
    progress: bool | None = None,
) -> Posterior:
    """The posterior for `observed = simulator(theta) + Gaussian noise`, in `budget` calls.

    `simulator` is deterministic. It is given one row at a time, a (1, D) float64 tensor, and
    returns (1, outputs) as a tensor or a NumPy array; NaN or an infinity marks a failed solve.
    `observed` is (outputs,), or (repeats, outputs). `noise_sd` is one number, or (outputs,).

    A fifth of the budget covers the prior. The rest goes, `batch_size` calls at a time, to where
    the surrogate is least sure among the plausible parameters. A batch runs in parallel on a
    `concurrent.futures` `executor`. With a folder as `store`, each call is saved as it returns, and
    the calls found there count toward the budget and are not repeated.

    An `InferenceWarning` says if the surrogate predicts left-out calls badly, or if no parameters
    fit the data. `log_evidence_error` includes the surrogate's error.

    >>> from torch.distributions import Uniform
    >>> posterior = calibrate(torch.exp, {"rate": Uniform(0.0, 2.0)}, [math.e], 0.05, budget=20)
    >>> round(posterior.summary()["rate"]["mean"], 1)
    1.0
    """
    space, generator = Prior(prior), make_generator(seed)
    check_at_least(4 * (space.size + 2), budget=budget)
    check_at_least(1, batch_size=batch_size)
    mean, sd, constant = _gaussian_noise(observed, noise_sd)
    journal = Journal(None if store is None else Path(store), space.names, len(mean))
    base_seed = next_seed(generator)
    n_initial = max(round(_PRIOR_SHARE * budget), 2 * (space.size + 2))

    def usable_calls() -> tuple[Tensor, Tensor]:
        theta, outputs = journal.finished()
        free = space.to_free(theta)
        inside = free.isfinite().all(1)  # A stored call may date from a wider prior.
        return space.unwarp(free[inside]), (outputs[inside] - mean) / sd

    def is_enough(residuals: Tensor) -> bool:
        return int(residuals.isfinite().all(1).sum()) >= space.size + 2

    with Progress("calibrate", progress) as line:
        while (left := budget - len(journal)) > 0:
            if not journal.pending():
                # The stream follows from the calls made, so a resumed run picks the same next ones.
                stream = make_generator(base_seed + len(journal))
                inputs, residuals = usable_calls()
                if len(inputs) >= n_initial and is_enough(residuals):
                    free = _refine(
                        Surrogate(inputs, residuals), space, min(batch_size, left), stream
                    )
                else:
                    free = _cover(
                        space, min(max(n_initial - len(inputs), batch_size), left), stream
                    )
                journal.plan(space.to_theta(free))
            line.show(f"{len(journal)} of {budget} calls")
            journal.run(
                journal.pending()[:left],
                simulator,
                executor,
                lambda: line.show(f"{len(journal)} of {budget} calls"),
            )
        inputs, residuals = usable_calls()
        if not is_enough(residuals):
            raise ValueError(
                f"simulator failed in nearly all of {len(journal)} calls: check it, or narrow the "
                "prior to where it can be solved"
            )
        surrogate = Surrogate(inputs, residuals)
        posterior = sample_posterior(
            _target(surrogate, space, hopeful=False, constant=constant),
            1.0,
            2,
            generator,
            remedy="raise budget, or reparameterise",
            leads=space.warp(surrogate.best_calls(_LEADS)),
        )
    posterior.calls = len(journal)
    draws = posterior.sample(500, generator=generator)
    hoped = anneal(_target(surrogate, space, hopeful=True, constant=constant), 400, generator)
    check_surrogate(posterior, surrogate, space.unwarp(space.to_free(draws)), hoped.log_evidence)
    for problem in posterior.warnings:
        warnings.warn(problem, InferenceWarning, stacklevel=2)
    return posterior


def _gaussian_noise(observed: Any, noise_sd: Any) -> tuple[Tensor, Tensor, float]:
    """The repeats' mean, its sd, and the part of the log-likelihood that no parameter changes."""
    rows, sd = torch.atleast_2d(as_tensor(observed, "observed")), as_tensor(noise_sd, "noise_sd")
    if rows.dim() != 2 or not rows.numel() or not rows.isfinite().all():
        raise ValueError("observed must be finite, and (outputs,) or (repeats, outputs)")
    if sd.numel() not in (1, rows.shape[1]) or not ((sd > 0) & sd.isfinite()).all():
        raise ValueError(f"noise_sd must be one positive number, or {rows.shape[1]} of them")
    mean, sd = rows.mean(0), sd.flatten()
    constant = torch.distributions.Normal(mean, sd).log_prob(rows).sum()
    return mean, sd / math.sqrt(len(rows)), float(constant)


def _target(
    surrogate: Surrogate, space: Prior, *, hopeful: bool, power: float = 1, constant: float = 0
) -> Target:
    def log_likelihood(theta: Tensor) -> Tensor:
        blocks = space.unwarp(space.to_free(theta)).split(1024)
        values = torch.cat([surrogate.log_likelihood(block, hopeful=hopeful) for block in blocks])
        return constant + power * values

    return Target(log_likelihood, space, Progress("", enabled=False))


def _cover(space: Prior, n: int, generator: Generator) -> Tensor:
    """`n` draws from the prior, each the farthest in rank from those before it."""
    draws = space.sample(5 * n, generator)
    ranks, chosen = draws.argsort(0).argsort(0).double(), [0]
    while len(chosen) < n:
        chosen.append(int(torch.cdist(ranks, ranks[chosen]).amin(1).argmax()))
    return draws[chosen]


def _refine(surrogate: Surrogate, space: Prior, n: int, generator: Generator) -> Tensor:
    """A batch: one draw from the flattened posterior, and then its least known ones."""
    target = _target(surrogate, space, hopeful=True, power=_FLATTENING)
    annealed = anneal(target, max(200, 4 * n), generator)
    survey, candidates = Survey(target, annealed, generator), annealed.points
    # Where the surrogate knows nothing, any fit seems possible. Annealing can settle on that
    # plateau, and miss the narrow peak beside the best calls.
    if survey.follow(space.warp(surrogate.best_calls(_LEADS))):
        draws = draw(target, survey.mixture, 4 * len(candidates), generator)
        candidates = draws.points[
            resample(draws.log_weights.softmax(0), len(candidates), generator)
        ]
    candidates = candidates.unique(dim=0)
    candidates = candidates[torch.randperm(len(candidates), generator=generator)[: max(300, 4 * n)]]
    return candidates[surrogate.most_doubtful(space.unwarp(candidates), min(n, len(candidates)))]
