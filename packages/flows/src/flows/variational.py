"""Fitting a flow to an unnormalised density."""

import math
import warnings
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor

from flows.checks import as_tensor, check_at_least
from flows.flow import FlowBase

_MAX_GRADIENT_NORM = 10.0
_DRAWS_FOR_ESTIMATES = 4096
# In nats. A fit that ends this far behind its own best, or behind its evidence, has gone wrong.
_WORST_SETBACK, _WORST_GAP = 2.0, 5.0


class VariationalFit(NamedTuple):
    """How a fit went. The last three come from fresh draws of the fitted flow."""

    losses: Tensor
    """(steps,): the negative ELBO of each step's draws, at temperature one."""
    elbo: float
    """A lower bound on the log-normaliser, short of it by KL(flow ‖ target)."""
    log_normalizer: float
    """The importance-sampling estimate, which is closer."""
    effective_share: float
    """Effective sample size over draws: 1 for a perfect fit. It cannot see a mode never drawn."""


def fit_variational(
    flow: FlowBase,
    log_density: Callable[[Tensor], Any],
    *,
    steps: int = 1000,
    n_samples: int = 128,
    learning_rate: float = 5e-3,
    start_temperature: float = 1.0,
    annealed_share: float = 0.5,
    gradient: Literal["score", "path"] = "score",
    y: Tensor | None = None,
    generator: torch.Generator | None = None,
) -> VariationalFit:
    """Train `flow` in place to maximise the ELBO of `log_density`, a map from (n, D) to (n,).

    Over the first `annealed_share` of the steps, the log-density is divided by a temperature that
    falls geometrically from `start_temperature` to one, so that the flow finds every mode before
    they part. A conditional flow takes one condition `y`. The flow is trained, and left, in
    `eval()` mode, where a `BatchNorm` is a fixed function.

    The "score" `gradient` needs only the values of `log_density`. Its noise vanishes as the fit
    becomes exact, and every draw bears on the modes' weights. The "path" gradient runs through
    the draws and `log_density`. It learns more from each draw when there are many variables, but
    weighs separate modes poorly, since only the few draws between them tell it anything.

    With the score gradient, `log_density` may return a NumPy array. A `RuntimeWarning` says if the
    fit diverged, or ended far from the target. For a posterior with checks, see `flows.inference`.

    >>> from flows import MAF
    >>> fit = fit_variational(MAF(1, 2, 8, 0), lambda x: -x.square().sum(-1), steps=100)
    >>> abs(fit.log_normalizer - math.log(math.pi)) < 0.1
    True
    """
    check_at_least(1, steps=steps, n_samples=n_samples)
    if not (1 <= start_temperature < math.inf and 0 < annealed_share <= 1):
        raise ValueError(
            "need a finite start_temperature of at least 1 and annealed_share in (0, 1], "
            f"got {start_temperature} and {annealed_share}"
        )
    if gradient not in ("score", "path"):
        raise ValueError(f"gradient must be score or path, got {gradient!r}")
    if gradient == "score":
        check_at_least(2, n_samples=n_samples)
    if y is not None and y.dim() != 1:
        raise ValueError(f"y must be one condition, (cond_label_size,), got {tuple(y.shape)}")

    def draw(differentiable: bool) -> tuple[Tensor, Tensor, Tensor]:
        with torch.set_grad_enabled(differentiable):
            x, log_q = flow.rsample_and_log_prob(n_samples, y, generator=generator)
            log_p = log_density(x if differentiable else x.clone())
        if not isinstance(log_p, Tensor):
            log_p = as_tensor(log_p, "log_density's result").to(log_q)
        if log_p.shape != log_q.shape:
            raise ValueError(
                f"log_density must map {tuple(x.shape)} to {tuple(log_q.shape)}, "
                f"got {tuple(log_p.shape)}"
            )
        if differentiable and not log_p.requires_grad:
            raise ValueError('gradient="path" needs a differentiable log_density, written in torch')
        return x, log_p, log_q

    flow.eval()
    parameters = [parameter for parameter in flow.parameters() if parameter.requires_grad]
    optimizer = torch.optim.Adam(parameters, learning_rate, betas=(0.9, 0.99), foreach=True)
    losses = []
    for step in range(steps):
        temperature = start_temperature ** max(1 - (step + 1) / (annealed_share * steps), 0)
        optimizer.param_groups[0]["lr"] = learning_rate * min(1, 2 * (1 - step / steps))
        optimizer.zero_grad()
        x, log_p, log_q = draw(differentiable=gradient == "path")
        with torch.enable_grad():
            terms = log_q - log_p / temperature
            if gradient == "score":
                terms = (terms - terms.mean()) * flow.log_prob(x, y)
            terms.mean().backward(inputs=parameters)
        losses.append((log_q - log_p).detach().mean())
        norm = torch.nn.utils.clip_grad_norm_(parameters, _MAX_GRADIENT_NORM)
        if not (losses[-1] + norm).isfinite():
            raise FloatingPointError(
                f"the ELBO or its gradient is not finite at step {step + 1}: if log_density has "
                "bounds, start the flow with Bounded or Positive; otherwise lower learning_rate"
            )
        optimizer.step()
    optimizer.zero_grad()

    batches = range(math.ceil(_DRAWS_FOR_ESTIMATES / n_samples))
    log_weights = torch.cat([torch.sub(*draw(differentiable=False)[1:]) for _ in batches])
    count = len(log_weights)
    fit = VariationalFit(
        torch.stack(losses),
        elbo=float(log_weights.mean()),
        log_normalizer=float(log_weights.logsumexp(0)) - math.log(count),
        effective_share=1 / (count * float(log_weights.softmax(0).square().sum())),
    )
    _warn_if_astray(fit, log_weights)
    return fit


def _warn_if_astray(fit: VariationalFit, log_weights: Tensor) -> None:
    # The median over a window, since one lucky batch says nothing of the flow.
    best = float(fit.losses.unfold(0, min(10, len(fit.losses)), 1).median(1).values.min())
    if not -float(log_weights.median()) < best + _WORST_SETBACK:
        problem = (
            f"diverged: its loss fell to {best:.4g} and ended at {-fit.elbo:.4g}. "
            "Lower learning_rate"
        )
    elif not fit.log_normalizer - fit.elbo < _WORST_GAP:
        problem = (
            f"diverged or has not converged: its ELBO is {fit.log_normalizer - fit.elbo:.3g} short "
            "of its log-normaliser. Bring the variables to about unit scale, lower learning_rate "
            "or raise steps"
        )
    else:
        return
    warnings.warn(f"the variational fit {problem}", RuntimeWarning, stacklevel=3)
