"""What a network's outputs mean: the NumPy counterpart of `heads`, which trains them."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from priorflow.distributions.components import (
    Components,
    Gaussians,
    Logits,
    Rates,
    Vectors,
    log_sum,
)
from priorflow.likelihoods.base import Likelihood
from priorflow.optional import needing_torch
from priorflow.plain import Arrays, Floats, Plain
from priorflow.target.observed import Observed

LARGEST_LOG_SCALE = 1.0
LARGEST_OFFSET = 6.0
LARGEST_LOG_RATIO = 1.5
FIRST_LOG_EXCESS = -2.0
N_CONDITIONS = 16
FLOW_MODELS = ("maf", "realnvp", "nsf")


@dataclass(frozen=True)
class Outputs(Plain, tag="networks.head"):
    """`kind` is `classes`, `rates`, `mixture`, `spline` or a flow's name.

    `size` counts classes, components, splines or blocks, and `width` a flow's hidden units.
    `state` holds a flow's weights. A mixture's centres grow only logarithmically beyond `reach`.
    `smoothing` is the share of the variance between draws that moves into each draw's own.
    """

    kind: str
    size: int
    n_targets: int = 1
    width: int = 0
    state: Arrays = field(default_factory=dict)
    reach: tuple[float, float] | None = None
    smoothing: float = 0.0
    largest_log_scale: float = LARGEST_LOG_SCALE
    largest_offset: float = LARGEST_OFFSET
    largest_log_ratio: float = LARGEST_LOG_RATIO
    first_log_excess: float = FIRST_LOG_EXCESS
    n_conditions: int = N_CONDITIONS

    @classmethod
    def of(cls, likelihood: Likelihood, observed: Observed, n_gaussians: int) -> "Outputs":
        """The head without a flow for the training rows' `observed` outcomes."""
        if likelihood.head != "density":
            return cls(likelihood.head, likelihood.n_classes or 1)
        # A long tail's map magnifies a stray component, until it rules an odd row's mean.
        has_long_tail = likelihood.scale and likelihood.scale.is_transformed
        is_bounded = has_long_tail and n_gaussians > 1 and not likelihood.is_censored
        reach = (float(observed.low.min()), float(observed.high.max())) if is_bounded else None
        return cls("mixture", n_gaussians, reach=reach)

    def components(self, params: Floats) -> Components:
        """From D draws' outputs, (D, B, P). The K components of draw d are at d, D + d, ..."""
        draw, zeros = np.arange(len(params)), np.zeros(params.shape[:2])
        if self.kind == "classes":
            return Logits(zeros, params, draw)
        if self.kind == "rates":
            burst, frailty = np.exp(
                np.moveaxis(params[..., 1:], -1, 0).clip(max=8) + self.first_log_excess
            )
            return Rates(zeros, params[..., 0], draw, burst, frailty)
        loc, log_scale, rest = np.split(params, [self.n_targets, 2 * self.n_targets], -1)
        log_scale = np.minimum(log_scale, self.largest_log_scale)
        if self.n_targets > 1:
            return Vectors(zeros, loc, draw, np.exp(log_scale), rest, self)
        loc, log_scale = loc[..., 0], log_scale[..., 0]
        if self.kind != "mixture":
            return Gaussians(zeros, loc, draw, np.exp(log_scale), zeros, rest, self)
        if self.size == 1:
            return Gaussians(zeros, loc, draw, np.exp(log_scale), zeros)
        logits, offsets, log_ratios = np.split(np.moveaxis(rest, -1, 0).copy(), 3)
        offsets += np.linspace(-0.5, 0.5, self.size)[:, None, None]
        loc = loc + np.exp(log_scale) * offsets.clip(-self.largest_offset, self.largest_offset)
        if self.reach is not None:
            beyond = loc - loc.clip(*self.reach)
            loc += np.copysign(np.log1p(np.abs(beyond)), beyond) - beyond
        log_scale = log_scale + np.minimum(log_ratios, self.largest_log_ratio)
        log_weight, loc, scale = (
            part.reshape(-1, params.shape[1])
            for part in (
                logits - log_sum(logits),
                loc,
                np.exp(log_scale.clip(max=self.largest_log_scale)),
            )
        )
        return Gaussians(log_weight, loc, np.tile(draw, self.size), scale, np.zeros_like(scale))

    def to_noise(self, values: Floats, shape: Floats) -> tuple[Floats, Floats]:
        return tuple(self._transform(values, shape, inverse=False))

    def from_noise(self, noise: Floats, shape: Floats) -> Floats:
        return self._transform(noise, shape, inverse=True)[0]

    @cached_property
    def _transform(self) -> Any:
        with needing_torch("this kind of model"):
            from priorflow.members.networks.transforms import stored_transform

        sizes = self.size, self.n_targets, self.width, self.n_conditions
        return stored_transform(self.state, self.kind, *sizes)
