"""Reading and checking the simulations that `amortize` is given."""

import math
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from flows.checks import as_tensor
from flows.inference.prior import Prior
from flows.inference.randomness import make_generator


def as_rows(x: Any, name: str, *, may_be_ragged: bool) -> Tensor:
    """A list of sets of unequal size is padded with NaN."""
    if may_be_ragged and isinstance(x, list | tuple) and x and hasattr(x[0], "__len__"):
        return pad_sequence([as_tensor(row, name) for row in x], True, math.nan)
    return as_tensor(x, name)


def read_simulations(
    theta: Any, x: Any, space: Prior, *, has_any_count: bool
) -> tuple[Tensor, Tensor, list[str]]:
    """The rows whose simulations succeeded, and what is amiss."""
    theta, x = as_tensor(theta, "theta"), as_rows(x, "x", may_be_ragged=has_any_count)
    theta, x = (values[:, None] if values.dim() == 1 else values for values in (theta, x))
    if theta.shape[1:] != (len(space.names),) or x.shape[:1] != theta.shape[:1]:
        raise ValueError(
            f"theta must be (N, {len(space.names)}) and x (N, ...), "
            f"got {tuple(theta.shape)} and {tuple(x.shape)}"
        )
    outside = ~space.to_free(theta).isfinite().all(1)
    if outside.any():
        raise ValueError(
            f"{int(outside.sum())} rows of theta are outside the prior, the first being "
            f"{theta[outside][0].tolist()}: its columns must follow {space.names}"
        )
    problems = []
    if space.is_proper and (name := _unlike_the_prior(theta, space)):
        problems.append(f"{name} was not drawn from its prior: results follow the draws, not that")
    solved = is_whole(x, has_any_count=has_any_count)
    if not solved.all():
        problems.append(f"{int((~solved).sum())} of {len(x)} simulations failed, and are left out")
    return theta[solved], x[solved], problems


def is_whole(x: Tensor, *, has_any_count: bool) -> Tensor:
    """(N,): which rows are finite, but for trials that are absent, which are all NaN."""
    if not has_any_count:
        return x.flatten(1).isfinite().all(1)
    trials = x.reshape(*x.shape[:2], -1)
    there = trials.isfinite().all(2)
    return there.any(1) & (there | trials.isnan().all(2)).all(1)


def _unlike_the_prior(theta: Tensor, space: Prior) -> str | None:
    """A column that a Kolmogorov-Smirnov test, at about one in a million, tells from its prior."""
    reference = space.to_theta(space.sample(10_000, make_generator(0)))
    signed = torch.cat(
        [torch.full((len(t),), s / len(t)) for t, s in ((theta, 1), (reference, -1))]
    )
    gaps = signed[torch.cat([theta, reference]).argsort(0)].cumsum(0).abs().amax(0)
    return space.names[int(gaps.argmax())] if gaps.max() > 2.8 * signed.norm() else None
