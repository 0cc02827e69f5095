"""The unnormalised posterior that the samplers see, and the count of its calls."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from flows.checks import as_tensor
from flows.inference.naming import Named
from flows.inference.prior import Prior
from flows.inference.progress import Progress

# Autograd keeps every intermediate result, so it gets fewer rows at a time.
_MOST_ROWS, _MOST_DIFFERENTIATED_ROWS = 8192, 768


class OutOfCalls(Exception):
    """The next batch would take more calls than are left."""


class _Evaluated(NamedTuple):
    log_prior: Tensor
    log_likelihood: Tensor
    gradient: Tensor


class Target:
    """`calls` counts the rows that the likelihood was given, and `failures` those that were NaN."""

    def __init__(
        self,
        log_likelihood: Callable[[Tensor], Any],
        prior: Prior,
        progress: Progress,
        *,
        differentiable: bool = False,
        budget: float = math.inf,
    ) -> None:
        self.log_likelihood, self.prior, self.progress = log_likelihood, prior, progress
        self.differentiable, self.budget, self.reserved = differentiable, budget, 0.0
        self.calls = self.failures = 0
        self.stage = ""
        self.highest, self._height = torch.zeros(1, prior.size, dtype=torch.float64), -math.inf
        self._refusal: Exception | None = None

    @property
    def calls_left(self) -> float:
        return self.budget - self.reserved - self.calls

    def parts(self, free: Tensor) -> tuple[Tensor, Tensor]:
        """The log-prior and log-likelihood, each (B,). A failed solve has a likelihood of zero."""
        return self._evaluate(free, None)[:2]

    def log_density(self, free: Tensor, prior_power: float = 1.0) -> Tensor:
        log_prior, log_likelihood = self.parts(free)
        return prior_power * log_prior + log_likelihood

    def with_gradient(self, free: Tensor, prior_power: float = 1.0) -> tuple[Tensor, Tensor]:
        """`log_density` and its gradient, (B, D), which is zero where there is none."""
        log_prior, log_likelihood, gradient = self._evaluate(free, prior_power)
        return prior_power * log_prior + log_likelihood, gradient

    def _evaluate(self, free: Tensor, prior_power: float | None) -> _Evaluated:
        if len(free) > self.calls_left:
            raise OutOfCalls
        blocks = free.split(_MOST_ROWS if prior_power is None else _MOST_DIFFERENTIATED_ROWS)
        results = [self._isolating_refusals(block, prior_power) for block in blocks]
        log_prior, log_likelihood, gradient = map(torch.cat, zip(*results, strict=True))
        failed = log_likelihood.isnan()
        self.failures += int(failed.sum())
        log_likelihood = log_likelihood.masked_fill(failed, -math.inf)
        heights = log_prior + log_likelihood
        if len(free) and heights.max() > self._height:
            self.highest, self._height = free[heights.argmax()][None].clone(), float(heights.max())
        if self._refusal is not None and self._height == -math.inf:
            raise self._refusal
        self.progress.show(f"{self.stage}, {self.calls:,} calls")
        gradient = gradient.nan_to_num(0.0, 0.0, 0.0).where(heights.isfinite()[:, None], 0.0)
        return _Evaluated(log_prior, log_likelihood, gradient)

    def _isolating_refusals(self, free: Tensor, prior_power: float | None) -> _Evaluated:
        """torch refuses a whole batch for one row's bad scale or matrix: halve it to find that."""
        try:
            return self._evaluate_block(free, prior_power)
        except (ValueError, torch.linalg.LinAlgError) as error:
            is_validation = str(error).startswith(("Expected parameter", "Expected value argument"))
            if isinstance(error, ValueError) and not is_validation:
                raise
            self._refusal = error
        if len(free) == 1:
            self.calls += 1
            return _Evaluated(free.new_zeros(1), free.new_full((1,), math.nan), free * 0)
        halves = [self._isolating_refusals(half, prior_power) for half in free.chunk(2)]
        return _Evaluated(*map(torch.cat, zip(*halves, strict=True)))

    def _evaluate_block(self, free: Tensor, prior_power: float | None) -> _Evaluated:
        """With a `prior_power`, the gradient too."""
        is_differentiated = prior_power is not None
        free = free.detach().requires_grad_(is_differentiated)
        with torch.set_grad_enabled(is_differentiated):
            theta, log_prior = self.prior.evaluate(free)
        possible = log_prior.isfinite()
        log_likelihood, gradient = torch.full_like(log_prior, -math.inf), torch.zeros_like(free)
        if possible.any():
            with torch.set_grad_enabled(is_differentiated or torch.is_grad_enabled()):
                values = self._call(theta[possible], is_differentiated)
                if prior_power is not None:
                    total = prior_power * log_prior[possible].sum() + values.sum()
                    (gradient,) = torch.autograd.grad(total, free)
            log_likelihood[possible] = values.detach()
        return _Evaluated(log_prior.detach(), log_likelihood, gradient)

    def _call(self, theta: Tensor, is_differentiated: bool) -> Tensor:
        try:
            values = self.log_likelihood(theta.clone())
        except RuntimeError as error:
            if is_differentiated and "numpy()" in str(error):
                raise TypeError(_NO_GRADIENT) from error
            raise
        if not is_differentiated:
            values = as_tensor(values, "log_likelihood's result")
        elif not (isinstance(values, Tensor) and values.requires_grad):
            raise TypeError(_NO_GRADIENT)
        if len(theta) == 1:  # SciPy's densities, and `squeeze`, drop the axis of a single row.
            values = torch.atleast_1d(values)
        if isinstance(self.log_likelihood, Named) and values.shape == (len(theta), 1):
            values = values[:, 0]
        if values.shape != (len(theta),):
            raise ValueError(
                f"log_likelihood must map {tuple(theta.shape)} to ({len(theta)},), one value for "
                f"each row, got {tuple(values.shape)}"
            )
        if values.isposinf().any():
            raise ValueError(f"log_likelihood is +inf at {theta[values.isposinf()][0].tolist()}")
        self.calls += len(theta)
        return values.to("cpu", torch.float64)


_NO_GRADIENT = (
    "with differentiable=True, log_likelihood must be torch code from its argument to its result, "
    "with no NumPy, detach() or item() between them"
)
