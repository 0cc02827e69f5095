"""`calibrate`: a surrogate of a slow simulator, refined where the posterior lies."""

import os
import warnings
from collections.abc import Callable
from concurrent.futures import Executor
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Generator, Tensor

from flows.checks import check_at_least
from flows.distributions import next_seed
from flows.inference.annealing import anneal
from flows.inference.diagnostics import InferenceWarning
from flows.inference.importance import draw
from flows.inference.journal import Journal
from flows.inference.naming import on_flat_tensor
from flows.inference.noise import NAME, Noise
from flows.inference.posterior import Posterior
from flows.inference.prior import Prior, PriorLike
from flows.inference.progress import Progress
from flows.inference.randomness import make_generator, resample
from flows.inference.sampling import sample_posterior
from flows.inference.scouts import Survey
from flows.inference.surrogate import Surrogate
from flows.inference.surrogate_checks import check_surrogate
from flows.inference.target import Target

_PRIOR_SHARE = 0.2
# Calls go to a posterior this much flatter, so that the true one's tails lie among them.
_FLATTENING = 0.6
_LEADS = 3


def calibrate(
    simulator: Callable[..., Any],
    prior: PriorLike,
    observed: Any,
    noise_sd: Any = None,
    *,
    budget: int = 200,
    seed: int = 0,
    batch_size: int = 10,
    executor: Executor | None = None,
    store: str | os.PathLike[str] | None = None,
    progress: bool | None = None,
) -> Posterior:
    """The posterior for `observed = simulator(theta) + Gaussian noise`, in `budget` calls.

    `simulator` is deterministic. It is given one row at a time, flat or by name as in `infer`, and
    returns (1, outputs) as a tensor or a NumPy array; NaN or an infinity marks a failed solve.
    `observed` is (outputs,), or (repeats, outputs). `noise_sd` is one number, or (outputs,). If it
    is a torch distribution of either shape, the noise is inferred under that prior, as the last
    parameter, "noise_sd". If it is left out, one sd is inferred under a wide log-uniform prior.

    A fifth of the budget covers the prior. The rest goes, `batch_size` calls at a time, to where
    the surrogate is least sure among the plausible parameters. A batch runs in parallel on a
    `concurrent.futures` `executor`. With a folder as `store`, each call is saved as it returns, and
    the calls found there count toward the budget. Only the best of them is repeated, and one that
    failed, to see that the simulator has not changed.

    An `InferenceWarning` says if the surrogate predicts left-out calls badly, or if no parameters
    fit the data. `log_evidence_error` includes the surrogate's error.

    >>> import math
    >>> from torch.distributions import Uniform
    >>> posterior = calibrate(torch.exp, {"rate": Uniform(0.0, 2.0)}, [math.e], 0.05, budget=20)
    >>> round(posterior.summary()["rate"]["mean"], 1)
    1.0
    """
    space, generator = Prior(prior), make_generator(seed)
    check_at_least(4 * (space.size + 2), budget=budget)
    check_at_least(1, batch_size=batch_size)
    space.require_proper("calibrate")
    simulator = on_flat_tensor(simulator, space.shapes, "simulator")
    noise, joint = Noise(observed, noise_sd), space
    if noise.prior is not None:
        if NAME in space.shapes:
            raise ValueError(f"the inferred noise is called {NAME!r}: rename that parameter")
        joint = Prior({**space.given, NAME: noise.prior})
    journal = Journal(None if store is None else Path(store), space.names, len(noise.mean))
    base_seed = next_seed(generator)
    n_initial = max(round(_PRIOR_SHARE * budget), 2 * (space.size + 2))

    def working_sd() -> Tensor:
        return noise.sd_of_the_mean(journal.finished()[1], space.size)

    def usable_calls() -> tuple[Tensor, Tensor]:
        theta, outputs = journal.finished()
        free = space.to_free(theta)
        inside = free.isfinite().all(1)  # A stored call may date from a wider prior.
        return space.unwarp(free[inside]), (outputs[inside] - noise.mean) / working_sd()

    def is_enough(residuals: Tensor) -> bool:
        return int(residuals.isfinite().all(1).sum()) >= space.size + 2

    with Progress("calibrate", progress) as line:
        journal.verify(simulator, executor, noise.mean, working_sd())
        while (left := budget - len(journal)) > 0:
            if not journal.pending():
                # The stream follows from the calls made, so a resumed run picks the same next ones.
                stream = make_generator(base_seed + len(journal))
                inputs, residuals = usable_calls()
                if len(inputs) >= n_initial and is_enough(residuals):
                    fit = _Fit(Surrogate(inputs, residuals), space, joint, noise, working_sd())
                    free = _refine(fit, min(batch_size, left), stream)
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
        fit = _Fit(Surrogate(inputs, residuals), space, joint, noise, working_sd())
        remedy = "raise budget, or reparameterise"
        posterior = sample_posterior(
            fit.target(hopeful=False), 1.0, 2, generator, remedy=remedy, leads=fit.leads()
        )
    posterior.calls = len(journal)
    posterior.failures = int((~journal.finished()[1].isfinite().all(1)).sum())
    draws = posterior.sample(500, generator=generator)[:, : len(space.names)]
    hoped = anneal(fit.target(hopeful=True), 400, generator).log_evidence
    check_surrogate(posterior, fit.surrogate, space.unwarp(space.to_free(draws)), hoped)
    for problem in posterior.warnings:
        warnings.warn(problem, InferenceWarning, stacklevel=2)
    return posterior


class _Fit(NamedTuple):
    surrogate: Surrogate
    space: Prior
    joint: Prior
    """`space`, and after it the noise's sd if that is inferred."""
    noise: Noise
    unit: Tensor
    """Of the surrogate's residuals: the sd of the repeats' mean, known or estimated."""

    @property
    def sd(self) -> Tensor:
        return self.unit[None] * self.noise.repeats**0.5

    def target(self, *, hopeful: bool, power: float = 1.0) -> Target:
        def for_block(theta: Tensor) -> Tensor:
            theta, sd = theta.tensor_split([len(self.space.names)], 1)
            sd, relative = (self.sd, None) if self.noise.prior is None else (sd, sd / self.sd)
            inputs = self.space.unwarp(self.space.to_free(theta))
            fit = self.surrogate.log_likelihood(inputs, relative, hopeful=hopeful)
            return fit + self.noise.log_likelihood_at_the_mean(sd)

        def log_likelihood(theta: Tensor) -> Tensor:
            return power * torch.cat([for_block(block) for block in theta.split(1024)])

        return Target(log_likelihood, self.joint, Progress("", enabled=False))

    def leads(self) -> Tensor:
        """The best calls, with the noise at its estimate."""
        theta = self.space.to_theta(self.space.warp(self.surrogate.best_calls(_LEADS)))
        sd = self.sd[:, : len(self.joint.names) - len(self.space.names)]
        return self.joint.to_free(torch.cat([theta, sd.expand(len(theta), -1)], 1))


def _cover(space: Prior, n: int, generator: Generator) -> Tensor:
    """`n` draws from the prior, each the farthest in rank from those before it."""
    draws = space.sample(5 * n, generator)
    ranks, chosen = draws.argsort(0).argsort(0).double(), [0]
    while len(chosen) < n:
        chosen.append(int(torch.cdist(ranks, ranks[chosen]).amin(1).argmax()))
    return draws[chosen]


def _refine(fit: _Fit, n: int, generator: Generator) -> Tensor:
    """A batch: one draw from the flattened posterior, and then its least known ones."""
    surrogate, space, target = fit.surrogate, fit.space, fit.target(hopeful=True, power=_FLATTENING)
    annealed = anneal(target, max(200, 4 * n), generator)
    survey, candidates = Survey(target, annealed, generator), annealed.points
    # Where the surrogate knows nothing, any fit seems possible. Annealing can settle on that
    # plateau, and miss the narrow peak beside the best calls.
    if survey.follow(fit.leads()):
        draws = draw(target, survey.mixture, 4 * len(candidates), generator)
        candidates = draws.points[
            resample(draws.log_weights.softmax(0), len(candidates), generator)
        ]
    candidates = space.to_free(fit.joint.to_theta(candidates)[:, : len(space.names)]).unique(dim=0)
    candidates = candidates[torch.randperm(len(candidates), generator=generator)[: max(300, 4 * n)]]
    return candidates[surrogate.most_doubtful(space.unwarp(candidates), min(n, len(candidates)))]
