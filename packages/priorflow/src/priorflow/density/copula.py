"""A Gaussian copula, whose conditionals are the masked network's starting point."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from priorflow.plain import Floats, Plain

_MOST_ROWS, _ROWS_AT_ONCE = 4000, 500
_SHRINKAGE = 0.05  # towards independence, in rows for each column


@dataclass(frozen=True)
class Copula(Plain, tag="density.copula"):
    """The columns' scores, less `centres` and over `scales`, are normal with `correlations`."""

    centres: Floats
    scales: Floats
    correlations: Floats

    @classmethod
    def fit(cls, scores: Floats, weights: Floats) -> "Copula":
        """By expectation-maximisation, since `scores`, (N, D), have NaN for gaps."""
        is_seen, n_columns = ~np.isnan(scores), scores.shape[1]
        if not is_seen.all():
            scores, is_seen, weights = (a[:_MOST_ROWS] for a in (scores, is_seen, weights))
        weights, ridge = weights / weights.sum(), _SHRINKAGE * n_columns / len(scores) + 1e-5
        centres, covariance = np.zeros(n_columns), np.eye(n_columns)
        for _ in range(1 if is_seen.all() else 15):
            filled, unexplained = np.where(is_seen, scores, centres), np.zeros_like(covariance)
            gappy = np.flatnonzero(~is_seen.all(1))
            for start in range(0, len(gappy), _ROWS_AT_ONCE):
                rows = gappy[start : start + _ROWS_AT_ONCE]
                slopes = _slopes(torch.tensor(covariance), torch.tensor(is_seen[rows])).numpy()
                filled[rows] = centres + np.einsum("ni,nij->nj", filled[rows] - centres, slopes)
                mean_slopes = np.einsum("n,nij->ij", weights[rows], slopes)
                unexplained += weights[rows].sum() * covariance - covariance @ mean_slopes
            centres = weights @ filled
            covariance = (filled - centres).T * weights @ (filled - centres) + unexplained
            covariance += np.diag(ridge * covariance.diagonal() + 1e-6)
        scales = np.sqrt(covariance.diagonal())
        return cls(centres, scales, covariance / np.outer(scales, scales))


def conditionals(correlations: Tensor, scores: Tensor, is_seen: Tensor) -> tuple[Tensor, Tensor]:
    """Each column's mean and variance, (N, D), given a row's standard `scores` that are seen."""
    packed = np.packbits(is_seen.cpu().numpy(), 1)
    keys = np.ascontiguousarray(packed).view(f"V{packed.shape[1]}")[:, 0]
    _, firsts, patterns = np.unique(keys, return_index=True, return_inverse=True)
    slopes = _slopes(correlations, is_seen[firsts])
    variances = (1 - (slopes * correlations).sum(1)).clamp(min=1e-5)
    if len(firsts) == 1:
        return scores @ slopes[0], variances.expand_as(scores)
    return torch.bmm(scores[:, None], slopes[patterns])[:, 0], variances[patterns]


def _slopes(covariance: Tensor, is_seen: Tensor) -> Tensor:
    """(N, D, D): the regression of every column on the seen ones."""
    seen = is_seen.to(covariance.dtype)
    right = seen[:, :, None] * covariance
    return torch.linalg.solve(right * seen[:, None] + torch.diag_embed(1 - seen), right)
