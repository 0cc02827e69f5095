"""What is taken out of simulations before a network sees them."""

import math

import torch
from torch import Tensor

_RIDGES = (1e-8, 1e-3, 1e-2, 0.1, 1.0, 10.0, math.inf)
# Past this many sds, values are drawn in logarithmically.
_REACH = 3.0


class Standardize:
    """Centres and scales each entry of `x` by its quartiles, or else all entries together."""

    def __init__(self, x: Tensor, *, each: bool) -> None:
        values = (x if each else x.flatten()).sort(0)[0]
        low, self._centre, high = values[[len(values) * k // 4 for k in (1, 2, 3)]]
        # Counts that are mostly zero have no spread between their quartiles.
        scale = ((high - low) / 1.349).where(high > low, values.std(0))
        self._scale = scale.where(scale > 0, 1.0)

    def __call__(self, x: Tensor) -> Tensor:
        scaled = (x - self._centre) / self._scale
        return (
            scaled.clamp(-_REACH, _REACH) + scaled.sign() * (scaled.abs() - _REACH).relu().log1p()
        )


class LinearGuess:
    """A ridge regression of the parameters on the observation. The flow learns what it leaves.

    A network would spend thousands of simulations on what least squares gets exactly.
    """

    def __init__(self, targets: Tensor, features: Tensor, rows: Tensor, held_out: Tensor) -> None:
        self._means = features[rows].mean(0), targets[rows].mean(0)
        features, targets = features - self._means[0], targets - self._means[1]
        left, singular, right = torch.linalg.svd(features[rows], full_matrices=False)
        projected = left.T @ targets[rows]
        slopes = [
            right.T @ (projected * (singular / (singular.square() + ridge * len(rows)))[:, None])
            for ridge in _RIDGES
        ]
        errors = torch.stack([(targets - features @ s)[held_out].square().mean(0) for s in slopes])
        # A slope that explains next to nothing would only add its noise.
        errors[-1] *= 0.98
        self._slopes = torch.stack(slopes)[errors.argmin(0), :, torch.arange(targets.shape[1])].T
        self.spread = (targets - features @ self._slopes).square().mean(0).sqrt().clamp(min=1e-9)

    def __call__(self, features: Tensor) -> Tensor:
        return self._means[1] + (features - self._means[0]) @ self._slopes
