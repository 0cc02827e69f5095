"""`amortize`: one conditional flow, trained on simulations, that answers for any observation."""

import copy
import warnings
from typing import Any

import torch
from torch import Generator, Tensor, nn

from flows.checks import as_tensor, check_at_least
from flows.inference.conditional import ConditionalDensity, fit_conditional
from flows.inference.diagnostics import InferenceWarning
from flows.inference.posterior import Posterior
from flows.inference.prior import Prior, PriorLike
from flows.inference.progress import Progress
from flows.inference.randomness import make_generator, next_seed
from flows.inference.ranks import RankCheck, check_ranks

_FEWEST_SIMULATIONS = 100
_STORED_DRAWS = 10_000


def amortize(
    theta: Any,
    x: Any,
    prior: PriorLike,
    *,
    embedding: nn.Module | None = None,
    seed: int = 0,
    max_steps: int = 20_000,
    progress: bool | None = None,
) -> "AmortizedPosterior":
    """Learn the posterior from simulations: `theta`, (N, D), drawn from `prior`, and `x`, (N, ...).

    A row of `x` with a NaN or an infinity is a failed simulation, and is left out. `embedding` maps
    a batch of `x`, shifted and scaled as a whole, to features (B, F); a copy is trained with the
    flow. A tenth of the rows is held out, to stop the training and for `check`.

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
    space, generator = Prior(prior), make_generator(seed)
    theta, x = _simulations(theta, x, space)
    if len(x) < _FEWEST_SIMULATIONS:
        raise ValueError(f"need {_FEWEST_SIMULATIONS} finite simulations or more, got {len(x)}")
    order = torch.randperm(len(x), generator=generator)
    held_out, rows = order.tensor_split([max(len(x) // 10, _FEWEST_SIMULATIONS // 4)])
    with Progress("amortize", progress) as line:
        density = fit_conditional(
            space, theta, x, rows, held_out, copy.deepcopy(embedding), max_steps, line, generator
        )
    return AmortizedPosterior(space, density, theta[held_out], x, held_out, next_seed(generator))


def _simulations(theta: Any, x: Any, space: Prior) -> tuple[Tensor, Tensor]:
    """The checked rows whose simulations succeeded."""
    theta, x = as_tensor(theta, "theta"), as_tensor(x, "x")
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
    if name := _unlike_the_prior(theta, space):
        problems.append(f"{name} was not drawn from its prior: results follow the draws, not that")
    solved = x.flatten(1).isfinite().all(1)
    if not solved.all():
        problems.append(f"{int((~solved).sum())} of {len(x)} simulations failed, and are left out")
    for problem in problems:
        warnings.warn(problem, InferenceWarning, stacklevel=3)
    return theta[solved], x[solved]


def _unlike_the_prior(theta: Tensor, space: Prior) -> str | None:
    """A column that a Kolmogorov-Smirnov test, at about one in a million, tells from its prior."""
    reference = space.to_theta(space.sample(10_000, make_generator(0)))
    signed = torch.cat(
        [torch.full((len(t),), s / len(t)) for t, s in ((theta, 1), (reference, -1))]
    )
    gaps = signed[torch.cat([theta, reference]).argsort(0)].cumsum(0).abs().amax(0)
    return space.names[int(gaps.argmax())] if gaps.max() > 2.8 * signed.norm() else None


class AmortizedPosterior:
    """What `amortize` returns: a posterior for any observation, and a check of them all."""

    def __init__(
        self,
        space: Prior,
        density: ConditionalDensity,
        held_out_theta: Tensor,
        x: Tensor,
        held_out: Tensor,
        seed: int,
    ) -> None:
        self._space, self._density, self._seed = space, density, seed
        self._held_out, self._calls = (held_out_theta, x[held_out]), len(x)
        self._low, self._high = x.amin(0), x.amax(0)

    def posterior(self, x_observed: Any) -> Posterior:
        """The posterior for one observation, shaped like a row of `x`."""
        x = as_tensor(x_observed, "x_observed")
        if x.squeeze().shape != self._low.squeeze().shape or not x.isfinite().all():
            raise ValueError(
                f"x_observed must be one finite observation of shape {tuple(self._low.shape)}, "
                f"got shape {tuple(x.shape)}"
            )
        x, problems = x.reshape(1, *self._low.shape), []
        margin = 0.05 * (self._high - self._low) + 1e-6 * self._high.abs()
        if ((x < self._low - margin) | (x > self._high + margin)).any():
            problems.append(
                "x_observed lies outside the range of the simulations, where the network only "
                "guesses: widen the prior, or check the simulator"
            )
            warnings.warn(problems[0], InferenceWarning, stacklevel=2)

        def sample(n: int, generator: Generator) -> Tensor:
            return self._density.sample(n, x, generator)[:, 0]

        generator = make_generator(self._seed)
        return Posterior(
            sample(_STORED_DRAWS, generator),
            self._space.shapes,
            calls=self._calls,
            warnings=problems,
            seed=next_seed(generator),
            sampler=sample,
        )

    def check(self, theta: Any = None, x: Any = None) -> RankCheck:
        """Simulation-based calibration, on new simulations or on up to 1,000 held-out ones.

        Each true parameter's rank among its posterior's draws should be uniform. An
        `InferenceWarning` names the parameters whose ranks are not.
        """
        if (theta is None) != (x is None):
            raise ValueError("give both theta and x, or neither")
        if theta is None:
            theta, x = (values[:1000] for values in self._held_out)
        else:
            theta, x = _simulations(theta, x, self._space)
        if x.shape[1:] != self._low.shape or not len(x):
            raise ValueError(f"x must have rows of shape {tuple(self._low.shape)}, got {x.shape}")
        generator = make_generator(self._seed)
        draws = torch.cat([self._density.sample(199, rows, generator) for rows in x.split(100)], 1)
        result = check_ranks(self._space.names, theta, draws, generator)
        if result.failed:
            warnings.warn(
                f"the posteriors of {', '.join(result.failed)} are not calibrated: simulate more, "
                "or give an embedding that suits x",
                InferenceWarning,
                stacklevel=2,
            )
        return result
