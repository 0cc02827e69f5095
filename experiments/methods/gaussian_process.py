"""An exact Gaussian process, for tables of up to a few thousand rows."""

import numpy as np
import pandas as pd
import torch
from scipy import optimize
from torch import Tensor

from experiments.methods.base import Method, Report, Rows
from experiments.methods.features import dense_encoder
from experiments.methods.normal_mixture import NormalPosterior

_MOST_ROWS = 5000
_MOST_EVALUATIONS = 40
_LOG_BOUNDS = (-12.0, 7.0)


class GaussianProcess(Method):
    """A rough and a smooth Matérn kernel, with a length for each column.

    Its search is the marginal likelihood's, over the lengths, the two variances and the noise.
    """

    tasks = ("regression",)

    def fit(self, train: Rows, validation: Rows, report: Report) -> None:
        if len(train.X) > _MOST_ROWS:
            raise ValueError(f"a Gaussian process takes up to {_MOST_ROWS:,} training rows")
        self.encoder = dense_encoder(self.problem.column_kinds)
        self.x = torch.tensor(self.encoder.fit_transform(train.X))
        self.shift, self.scale = train.y.mean(), train.y.std() or 1.0
        self.y = torch.tensor((train.y - self.shift) / self.scale)[:, None]
        n_columns = self.x.shape[1]
        start = np.log([0.1, 0.1, 1.0, *[n_columns**0.5] * n_columns])
        self.logs = optimize.minimize(
            self.loss_and_slope,
            start,
            jac=True,
            method="L-BFGS-B",
            bounds=[_LOG_BOUNDS] * len(start),
            options={"maxfun": _MOST_EVALUATIONS, "ftol": 1e-4},
        ).x

    def loss_and_slope(self, logs: np.ndarray) -> tuple[float, np.ndarray]:
        """Minus the log marginal likelihood for each row, less a constant."""
        point = torch.tensor(logs, requires_grad=True)
        covariance = self._covariance(point)
        with torch.no_grad():
            root = torch.linalg.cholesky(covariance)
            inverse = torch.cholesky_inverse(root)
            weights = inverse @ self.y
            loss = (self.y * weights).sum() / 2 + root.diagonal().log().sum()
            # Rasmussen and Williams 2006, equation 5.9: cheaper than autograd through `root`.
            slope = (inverse - weights @ weights.T) / 2
        [gradient] = torch.autograd.grad(covariance, point, slope)
        return loss.item() / len(self.y), gradient.numpy() / len(self.y)

    def predict_dist(self, X: pd.DataFrame) -> NormalPosterior:
        logs, new = torch.tensor(self.logs), torch.tensor(self.encoder.transform(X))
        root = torch.linalg.cholesky(self._covariance(logs))
        both = torch.hstack([self.y, _kernel(self.x, new, logs)])
        whitened = torch.linalg.solve_triangular(root, both, upper=False)
        targets, across = whitened[:, 0], whitened[:, 1:]
        variance = (logs[1:3].exp().sum() - across.square().sum(0)).relu()
        return NormalPosterior(
            self.shift + self.scale * (targets @ across).numpy(),
            self.scale * variance.sqrt().numpy(),
            self.scale * float(np.exp(self.logs[0] / 2)),
            self.problem,
            lambda: self.scale**2 * (_kernel(new, new, logs) - across.T @ across).numpy(),
        )

    def _covariance(self, logs: Tensor) -> Tensor:
        return _kernel(self.x, self.x, logs) + torch.diag(logs[0].exp().expand(len(self.x)))


def _kernel(first: Tensor, second: Tensor, logs: Tensor) -> Tensor:
    """`logs` are those of the noise's variance, the rough and smooth variances, and the lengths."""
    first, second = first / logs[3:].exp(), second / logs[3:].exp()
    # By matrix product, short lengths leave equal rows a rounding error apart: Cholesky then fails.
    distance = torch.cdist(first, second, compute_mode="donot_use_mm_for_euclid_dist")
    rough, smooth = logs[1:3].exp()
    return (rough + smooth * (1 + distance + distance.square() / 3)) * torch.exp(-distance)
