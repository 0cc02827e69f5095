"""What is taken out of simulations before a network sees them.

Each is a module that is made by its size and then fitted, so that a saved one can be rebuilt.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from flows.inference.parameter import NORMAL_IQR, quartiles

_RIDGES = (1e-8, 1e-3, 1e-2, 0.1, 1.0, 10.0, math.inf)
# Past this many sds, values are drawn in logarithmically.
_REACH = 3.0


def add_buffers(module: nn.Module, **shapes: Sequence[int]) -> None:
    for name, shape in shapes.items():
        module.register_buffer(name, torch.zeros(tuple(shape), dtype=torch.float64))


class Standardize(nn.Module):
    """Centres and scales by quartiles. The last axes, of `shape`, each have their own."""

    centre: Tensor
    scale: Tensor

    def __init__(self, shape: Sequence[int]) -> None:
        super().__init__()
        add_buffers(self, centre=shape, scale=shape)

    def fit(self, x: Tensor) -> "Standardize":
        values = x.reshape(-1, *self.centre.shape)
        values = values[values.reshape(len(values), -1).isfinite().all(1)]
        low, self.centre, high = (quartile.clone() for quartile in quartiles(values))
        # Counts that are mostly zero have no spread between their quartiles.
        scale = ((high - low) / NORMAL_IQR).where(high > low, values.std(0))
        self.scale = scale.where(scale > 0, 1.0)
        return self

    def forward(self, x: Tensor) -> Tensor:
        scaled = (x - self.centre) / self.scale
        return (
            scaled.clamp(-_REACH, _REACH) + scaled.sign() * (scaled.abs() - _REACH).relu().log1p()
        )


class Ridge(nn.Module):
    """A linear regression, with each target's penalty chosen on held-out rows."""

    def __init__(self, n_features: int, n_targets: int) -> None:
        super().__init__()
        add_buffers(self, slopes=(n_features, n_targets), offset=(n_targets,), spread=(n_targets,))

    def fit(self, features: Tensor, targets: Tensor, rows: Tensor, held_out: Tensor) -> "Ridge":
        means = features[rows].mean(0), targets[rows].mean(0)
        features, targets = features - means[0], targets - means[1]
        variances, axes = torch.linalg.eigh(features[rows].T @ features[rows] / len(rows))
        projected = axes.T @ (features[rows].T @ targets[rows]) / len(rows)
        slopes = [axes @ (projected / (variances.abs() + ridge)[:, None]) for ridge in _RIDGES]
        errors = torch.stack(
            [(targets[held_out] - features[held_out] @ s).square().mean(0) for s in slopes]
        )
        # A slope that explains next to nothing would only add its noise.
        errors[-1] *= 0.98
        self.slopes = torch.stack(slopes)[errors.argmin(0), :, torch.arange(targets.shape[1])].T
        self.offset = means[1] - means[0] @ self.slopes
        self.spread = (targets - features @ self.slopes).square().mean(0).sqrt().clamp(min=1e-9)
        return self

    def forward(self, features: Tensor) -> Tensor:
        return self.offset + features @ self.slopes
