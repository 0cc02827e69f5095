"""The observations of `calibrate`, and their Gaussian noise, whose sd may be unknown."""

import math
from typing import Any

import torch
from torch import Tensor
from torch import distributions as dist

from flows.checks import as_tensor
from flows.inference.prior import Prior
from flows.inference.randomness import make_generator

NAME = "noise_sd"
# With no prior given, the sd is log-uniform between these multiples of the observations' size.
_DEFAULT_RANGE = (1e-7, 10.0)


class Noise:
    """`prior` is that of the sd, or None if the sd is known."""

    def __init__(self, observed: Any, noise_sd: Any) -> None:
        rows = torch.atleast_2d(as_tensor(observed, "observed"))
        if rows.dim() != 2 or not rows.numel() or not rows.isfinite().all():
            raise ValueError("observed must be finite, and (outputs,) or (repeats, outputs)")
        self.mean, (self.repeats, width) = rows.mean(0), rows.shape
        self._scatter = (rows - self.mean).square().sum(0)
        if noise_sd is None:
            size = float(rows.square().mean().sqrt()) or 1.0
            low, high = (rows.new_tensor(size * share).log() for share in _DEFAULT_RANGE)
            noise_sd = dist.TransformedDistribution(dist.Uniform(low, high), dist.ExpTransform())
        self.prior = noise_sd if isinstance(noise_sd, dist.Distribution) else None
        if self.prior is None:
            sds = as_tensor(noise_sd, NAME).reshape(1, -1)
        else:
            space = Prior({NAME: self.prior})
            space.require_proper("calibrate")
            sds = space.to_theta(space.sample(2000, make_generator(0)))
        if sds.shape[1] not in (1, width) or not ((sds > 0) & sds.isfinite()).all():
            raise ValueError(
                f"noise_sd must be one positive number or {width} of them, or a prior for those"
            )
        self._least, self._typical, self._most = sds.amin(0), sds.median(0).values, sds.amax(0)
        if self.prior is not None:  # A prior's draws seldom come as near zero as the truth may.
            self._least = self._least.minimum(space.to_theta(torch.full_like(sds[:1], -10))[0])
        given = getattr(observed, "dtype", None)
        rounding = torch.finfo(torch.float32).eps / 2 * self.mean.abs()
        if "float32" in str(given) and (rounding > self._typical).any():
            raise ValueError("observed is float32, whose rounding exceeds noise_sd: give float64")

    def sd_of_the_mean(self, outputs: Tensor, n_parameters: int) -> Tensor:
        """(outputs,). An unknown sd is estimated from the best of the calls `outputs`."""
        sd, solved = self._typical, outputs[outputs.isfinite().all(1)]
        if self.prior is not None and len(solved):
            squares = (self._scatter + self.repeats * (solved - self.mean).square()) / sd.square()
            freedom = max(self.repeats * len(self.mean) - n_parameters, 1)
            pooled = squares.sum(1, keepdim=True) / freedom
            # An output's own estimate leans on the others', as if on one more repeat.
            variances = pooled if len(sd) == 1 else (squares + pooled) / (self.repeats + 1)
            best = variances[variances.log().sum(1).argmin()]
            sd = (sd * best.sqrt()).clamp(self._least, self._most)
        return sd.expand_as(self.mean) / math.sqrt(self.repeats)

    def log_likelihood_at_the_mean(self, sd: Tensor) -> Tensor:
        """(B,), for sds (B, 1) or (B, outputs): the part that the simulator does not change."""
        constant = self.repeats * (sd * math.sqrt(2 * math.pi)).log()
        return -(constant + 0.5 * self._scatter / sd.square()).sum(1)
