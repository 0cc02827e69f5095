"""`infer`: the posterior of a model whose likelihood is quick to evaluate."""

import math
import warnings
from collections.abc import Callable
from typing import Any

from flows.checks import check_at_least
from flows.inference.diagnostics import InferenceWarning
from flows.inference.naming import on_flat_tensor
from flows.inference.newton import calls_for_a_step
from flows.inference.posterior import Posterior
from flows.inference.prior import Prior, PriorLike
from flows.inference.progress import Progress
from flows.inference.randomness import make_generator
from flows.inference.sampling import sample_posterior
from flows.inference.target import Target

# Both samplers keep dense matrices of the parameters.
_MOST_PARAMETERS, _MOST_WITHOUT_GRADIENTS = 2000, 200


def infer(
    log_likelihood: Callable[..., Any],
    prior: PriorLike,
    *,
    differentiable: bool = False,
    budget: int | None = None,
    seed: int = 0,
    effort: float = 1.0,
    runs: int = 2,
    progress: bool | None = None,
) -> Posterior:
    """The posterior and its evidence, from a likelihood.

    `prior` maps names to torch distributions, or to functions of earlier parameters that return
    one. A `log_likelihood` of one argument takes a (B, D) float64 tensor whose columns follow the
    prior, arrays flattened. Any other takes the parameters that it names, each (B, *shape), and a
    number as (B, 1). It returns (B,), as a tensor or a NumPy array. -inf is a likelihood of zero.
    NaN marks a failed solve, which counts as zero too, with a warning if that matters.

    Each of `runs` independent runs anneals from the prior, looks for modes that it lost, fits a
    proposal and weighs fresh draws from it. If the function is torch code, `differentiable=True`
    starts from Laplace fits instead, and goes on with Hamiltonian Monte Carlo where they are poor.
    That is faster, and reaches hundreds of parameters.

    An `InferenceWarning` says if a check fails. `effort` scales the particles, the search and the
    draws; `budget` is the most rows that the function may be given. `progress` is shown at a
    terminal or in a notebook by default.

    >>> import torch
    >>> from torch.distributions import Normal
    >>> posterior = infer(lambda t: Normal(t[:, 0], 1.0).log_prob(torch.tensor(2.0)),
    ...                   {"mean": Normal(0.0, 1.0)})
    >>> posterior.names, round(posterior.sample(5000).mean().item()), round(posterior.log_evidence)
    (['mean'], 1, -2)
    """
    check_at_least(2, runs=runs)
    if not 0.25 <= effort < math.inf:
        raise ValueError(f"effort must be finite and at least 0.25, got {effort!r}")
    generator = make_generator(seed)
    with Progress("infer", progress) as line:
        space = Prior(prior)
        if space.size > (_MOST_PARAMETERS if differentiable else _MOST_WITHOUT_GRADIENTS):
            raise ValueError(
                f"infer takes up to {_MOST_WITHOUT_GRADIENTS} parameters, or {_MOST_PARAMETERS:,} "
                f"with differentiable=True, got {space.size:,}"
            )
        target = Target(
            on_flat_tensor(log_likelihood, space.shapes, "log_likelihood"),
            space,
            line,
            differentiable=differentiable,
            budget=math.inf if budget is None else budget,
        )
        check_at_least(max(1000, 50 * calls_for_a_step(target)), budget=budget)
        remedy = f"raise {'effort and runs' if budget is None else 'budget'}, or reparameterise"
        posterior = sample_posterior(target, effort, runs, generator, remedy=remedy)
    for problem in posterior.warnings:
        warnings.warn(problem, InferenceWarning, stacklevel=2)
    return posterior
