"""`amortize`: one conditional flow, trained on simulations, that answers for any observation."""

import math
import os
import warnings
from pathlib import Path
from typing import Any

import torch
from torch import Generator, Tensor, nn

from flows.checks import as_tensor, check_at_least
from flows.distributions import next_seed
from flows.inference.diagnostics import InferenceWarning
from flows.inference.learned import Layout, Learned, load_learned, save_learned
from flows.inference.posterior import Posterior
from flows.inference.prior import Prior, PriorLike
from flows.inference.progress import Progress
from flows.inference.randomness import make_generator
from flows.inference.ranks import RankCheck, check_ranks, clearly_wrong
from flows.inference.simulations import as_rows, is_whole, read_simulations
from flows.inference.trials import is_exchangeable, present

_FEWEST_SIMULATIONS = 100
_STORED_DRAWS, _TYPICALITY_DRAWS = 10_000, 20
_LEAST_SHARE_INSIDE = 0.05


def amortize(
    theta: Any,
    x: Any,
    prior: PriorLike,
    *,
    embedding: nn.Module | None = None,
    trials: bool | None = None,
    seed: int = 0,
    max_steps: int = 20_000,
    progress: bool | None = None,
) -> "AmortizedPosterior":
    """Learn the posterior from simulations: `theta`, (N, D), drawn from `prior`, and `x`, (N, ...).

    A row of `x` with a NaN or an infinity is a failed simulation, and is left out. `embedding` maps
    a batch of `x`, shifted and scaled as a whole, to features (B, F); a copy is trained with the
    flow. A tenth of the rows is held out, to stop the training and to check the result.

    With `trials=True`, axis 1 of `x` holds independent trials, and an observation may have any
    number of them up to that many. `x` may then be a list of sets of unequal size, and a trial of
    NaN is an absent one. By default, an axis 1 whose order says nothing is also read as a set, of a
    fixed size; `trials=False` prevents that.

    >>> from torch.distributions import Normal
    >>> theta = torch.randn(2000, 1)
    >>> x = theta + 0.1 * torch.randn(2000, 3)
    >>> learned = amortize(theta, x, {"mean": Normal(0.0, 1.0)}, max_steps=50)
    >>> round(learned.posterior([1.0, 1.0, 1.0]).summary()["mean"]["50%"], 1)
    1.0
    """
    check_at_least(1, max_steps=max_steps)
    if not (embedding is None or isinstance(embedding, nn.Module)):
        raise TypeError(f"embedding must be a torch module, got {type(embedding).__name__}")
    if trials and embedding is not None:
        raise ValueError("trials=True has a set embedding of its own: give one or the other")
    space, generator = Prior(prior), make_generator(seed)
    space.require_proper("amortize")
    theta, x, problems = read_simulations(theta, x, space, has_any_count=bool(trials))
    if len(x) < _FEWEST_SIMULATIONS:
        raise ValueError(f"need {_FEWEST_SIMULATIONS} finite simulations or more, got {len(x)}")
    _warn(problems)
    is_set = embedding is None and is_exchangeable(theta, x) if trials is None else trials
    order = torch.randperm(len(x), generator=generator)
    held_out, rows = order.tensor_split([max(len(x) // 10, _FEWEST_SIMULATIONS // 4)])
    shape, has_embedding = list(x.shape[1:]), embedding is not None
    layout = Layout(shape, is_set, bool(trials), has_embedding, len(x), len(held_out), int(seed))
    learned = AmortizedPosterior(Learned(space, layout, embedding, problems))
    with Progress("amortize", progress) as line:
        learned._fit(theta, layout.arranged(x), (rows, held_out), max_steps, line, generator)
    _warn(learned.warnings[len(problems) :])
    return learned


class AmortizedPosterior:
    """What `amortize` returns: a posterior for any observation, and a check of them all.

    `warnings` keeps the text of each failed check of the training. Every posterior repeats them.
    """

    def __init__(self, learned: Learned) -> None:
        self._learned, self._density, self.warnings = learned, learned.density, learned.warnings
        self._space, self._layout = learned.space, learned.layout
        self._generator = make_generator(learned.layout.seed)

    def posterior(self, x_observed: Any) -> Posterior:
        """The posterior for one observation, shaped like a row of `x`."""
        x = self._one(x_observed)
        problems = self._doubts(x)[0]
        _warn(problems)
        return self._posterior(x, problems)

    def posteriors(self, x_observed: Any) -> list[Posterior]:
        """A posterior for each row of a batch of observations."""
        x = self._batch(x_observed)
        doubts = self._doubts(x)
        _warn(_for_a_batch(doubts))
        return [self._posterior(row, doubt) for row, doubt in zip(x.split(1), doubts, strict=True)]

    def sample(self, n: int, x_observed: Any, *, generator: Generator | None = None) -> Tensor:
        """(n, B, D) draws for a batch of B observations, all at once."""
        check_at_least(1, n=n)
        x = self._batch(x_observed)
        _warn(_for_a_batch(self._doubts(x)))
        return self._density.sample(n, x, self._generator if generator is None else generator)

    def log_prob(self, theta: Any, x_observed: Any) -> Tensor:
        """The posterior's log-density at `theta`, (..., D), in the parameters' own units.

        With a batch of B observations, `theta` is (..., B, D), or broadcasts to that.
        """
        theta, width = as_tensor(theta, "theta"), len(self._space.names)
        given = as_rows(x_observed, "x_observed", may_be_ragged=self._layout.has_any_count)
        is_batch = given.dim() == len(self._layout.shape) + 1
        x = self._batch(given) if is_batch else self._one(given)
        if theta.shape[-1:] != (width,) or (
            len(x) > 1 and theta.shape[-2:-1] not in ((), (1,), (len(x),))
        ):
            rows = f"{len(x)}, " if len(x) > 1 else ""
            raise ValueError(f"theta must be (..., {rows}{width}), got {tuple(theta.shape)}")
        _warn(_for_a_batch(self._doubts(x)))
        shape = torch.broadcast_shapes(theta.shape[:-1], (len(x),) if is_batch else ())
        theta = theta.expand(*shape, width).reshape(-1, len(x), width)
        return self._density.log_prob(theta, x).view(shape)

    def check(self, theta: Any = None, x: Any = None) -> RankCheck:
        """Simulation-based calibration, on new simulations or on up to 1,000 held-out ones.

        Each true parameter's rank among its posterior's draws should be uniform. An
        `InferenceWarning` names the parameters whose ranks are not, and is kept in `warnings`.
        """
        if (theta is None) != (x is None):
            raise ValueError("give both theta and x, or neither")
        if theta is None:
            theta, x = self._learned.held_out_theta, self._learned.held_out_x
        else:
            has_any_count = self._layout.has_any_count
            theta, x, problems = read_simulations(
                theta, x, self._space, has_any_count=has_any_count
            )
            x = self._batch(x)
            _warn(problems)
        result = self._ranks(theta, x, 199)
        if result.failed:
            _warn([problem := _miscalibration(result.failed)])
            self.warnings += [problem] * (problem not in self.warnings)
        return result

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the trained networks and their checks as JSON, atomically."""
        save_learned(self._learned, Path(path))

    @classmethod
    def load(
        cls,
        path: str | os.PathLike[str],
        prior: PriorLike | None = None,
        *,
        embedding: nn.Module | None = None,
    ) -> "AmortizedPosterior":
        """Read what `save` wrote. The file is plain data, and no code in it can run.

        So give the `prior` again if it is more than numbers in fixed ranges, and an `embedding` of
        the same architecture if there was one.
        """
        return cls(load_learned(Path(path), None if prior is None else Prior(prior), embedding))

    def _fit(
        self,
        theta: Tensor,
        x: Tensor,
        split: tuple[Tensor, Tensor],
        max_steps: int,
        progress: Progress,
        generator: Generator,
    ) -> None:
        learned, (rows, held_out) = self._learned, split
        values = x[present(x)[..., 0]] if self._layout.is_set else x
        learned.low, learned.high = values.amin(0), values.amax(0)
        vary_count = self._layout.has_any_count
        x = self._density.fit(theta, x, split, vary_count, max_steps, progress, generator)
        kept = held_out[: len(learned.held_out_x)]
        learned.held_out_theta, learned.held_out_x = theta[kept], x[kept]
        learned.typicality.fit(*self._for_typicality(theta[rows], x[rows]), generator)
        learned.typicality.set_limit(*self._for_typicality(self._few_draws(x[kept]), x[kept]))
        if wrong := clearly_wrong(self._ranks(theta[kept], x[kept], 49)):
            self.warnings.append(_miscalibration(wrong))

    def _posterior(self, x: Tensor, problems: list[str]) -> Posterior:
        def sample(n: int, generator: Generator) -> Tensor:
            # Angles are unwrapped around one fixed set of draws, so that all samples agree.
            draws = torch.cat([stored, self._density.sample(n, x, generator)[:, 0]])
            return self._space.unwrap_angles(draws, nn.functional.pad(weights, (0, n)))[-n:]

        generator = make_generator(self._layout.seed)
        stored = self._density.sample(_STORED_DRAWS, x, generator)[:, 0]
        weights = torch.full_like(stored[:, 0], 1 / _STORED_DRAWS)
        return Posterior(
            self._space.unwrap_angles(stored, weights),
            self._space.shapes,
            calls=self._layout.calls,
            warnings=[*self.warnings, *problems],
            seed=next_seed(generator),
            sampler=sample,
        )

    def _ranks(self, theta: Tensor, x: Tensor, n: int) -> RankCheck:
        generator = make_generator(self._layout.seed)
        draws = torch.cat([self._density.sample(n, rows, generator) for rows in x.split(100)], 1)
        return check_ranks(self._space.names, theta, draws, generator)

    def _few_draws(self, x: Tensor) -> Tensor:
        return self._density.sample(_TYPICALITY_DRAWS, x, make_generator(self._layout.seed))

    def _for_typicality(self, theta: Tensor, x: Tensor) -> tuple[Tensor, Tensor]:
        """`theta` is (..., B, D). A set's size is given, as the parameters are."""
        inputs = self._space.unwarp(self._space.to_free(theta.flatten(0, -2)))
        inputs, summary = inputs.unflatten(0, theta.shape[:-1]).asinh(), self._density.prepare(x)[1]
        if self._layout.is_set:
            inputs = torch.cat([inputs, summary[:, -2:].expand(*inputs.shape[:-1], 2)], -1)
        return inputs, summary

    def _doubts(self, x: Tensor) -> list[list[str]]:
        """For each observation, why its posterior may be a guess."""
        low, high, typicality = self._learned.low, self._learned.high, self._learned.typicality
        margin = 0.05 * (high - low) + 1e-6 * high.abs()
        outside = ((x < low - margin) | (x > high + margin)).flatten(1).any(1)
        unlike = torch.zeros_like(outside)
        if len(rest := x[~outside]):
            misfits = typicality.misfit(*self._for_typicality(self._few_draws(rest), rest))
            leaks = self._density.share_inside(100, rest) < _LEAST_SHARE_INSIDE
            unlike[~outside] = (misfits > typicality.limit) | leaks
        causes = (
            "lies outside the range of the simulations",
            "is unlike the simulations as a whole, though each value is within their range",
        )
        advice = ", so the network only guesses: widen the prior, or check the simulator"
        return [
            [
                f"x_observed {cause}{advice}"
                for cause, holds in zip(causes, row, strict=True)
                if holds
            ]
            for row in zip(outside.tolist(), unlike.tolist(), strict=True)
        ]

    def _one(self, x_observed: Any) -> Tensor:
        x, shape = as_tensor(x_observed, "x_observed"), list(self._layout.shape)
        if self._layout.has_any_count:
            shape[0] = x.numel() // math.prod(shape[1:])
        has_the_shape = x.squeeze().shape == torch.empty(shape).squeeze().shape
        if not has_the_shape or not self._is_whole(x.reshape(1, *shape)):
            raise ValueError(
                f"x_observed must be one finite observation of shape {tuple(self._layout.shape)}, "
                f"got shape {tuple(x.shape)}. For a batch, call posteriors"
            )
        return self._batch(x.reshape(1, *shape))

    def _batch(self, x_observed: Any) -> Tensor:
        layout = self._layout
        x = as_rows(x_observed, "x_observed", may_be_ragged=layout.has_any_count)
        x = x[:, None] if x.dim() == 1 and layout.shape == [1] else x
        fixed = int(layout.has_any_count)
        has_the_shape = x.dim() > 1 and list(x.shape[1 + fixed :]) == layout.shape[fixed:]
        if not has_the_shape or not self._is_whole(x):
            raise ValueError(
                f"x must have finite rows of shape {tuple(layout.shape)}, got {tuple(x.shape)}"
            )
        x = layout.arranged(x)
        if layout.has_any_count and (count := int(present(x).sum(1).max())) > layout.shape[0]:
            raise ValueError(
                f"an observation has {count} trials, but the simulations had at most "
                f"{layout.shape[0]}: simulate as many as you will observe"
            )
        return x

    def _is_whole(self, x: Tensor) -> bool:
        return bool(x.numel() and is_whole(x, has_any_count=self._layout.has_any_count).all())


def _miscalibration(names: list[str]) -> str:
    return (
        f"the posteriors of {', '.join(names)} are not calibrated: simulate more, or give an "
        "embedding that suits x"
    )


def _for_a_batch(doubts: list[list[str]]) -> list[str]:
    rows = [row for row, problems in enumerate(doubts) if problems]
    if not rows or len(doubts) == 1:
        return doubts[0]
    return [f"in {len(rows)} of {len(doubts)} rows, first in row {rows[0]}, {doubts[rows[0]][0]}"]


def _warn(problems: list[str]) -> None:
    for problem in problems:
        warnings.warn(problem, InferenceWarning, stacklevel=3)
