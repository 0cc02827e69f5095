"""Whether an observation, taken as a whole, is like the simulations.

Each reading may lie within its range while no parameters give them all. So a regression predicts
the observation from the parameters, and the observation is compared with its predictions at the
posterior's draws. Held-out simulations set the limit, so a poor regression raises no false alarm.
"""

import torch
from torch import Generator, Tensor, nn

from flows.inference.randomness import normal
from flows.inference.scaling import Ridge, add_buffers

_N_FEATURES, _MOST_FITTED = 200, 5000


class Typicality(nn.Module):
    weights: Tensor

    def __init__(self, size: int, width: int) -> None:
        super().__init__()
        add_buffers(self, weights=(size + 1, _N_FEATURES), whitening=(width, width), limit=())
        self.mean, self.log_sd = Ridge(_N_FEATURES, width), Ridge(_N_FEATURES, width)

    def fit(self, theta: Tensor, x: Tensor, generator: Generator) -> None:
        """`theta`, (N, D), and `x`, (N, width), are both of about unit scale."""
        theta, x = theta[:_MOST_FITTED], x[:_MOST_FITTED]
        self.weights = normal(generator, *self.weights.shape) / theta.shape[1] ** 0.5
        features, split = self._features(theta), torch.arange(len(x)).tensor_split([len(x) // 5])
        residuals = x - self.mean.fit(features, x, *split[::-1])(features)
        sizes = (residuals.abs() + 0.3 * residuals.abs().median(0).values + 1e-6).log()
        residuals = residuals / self.log_sd.fit(features, sizes, *split[::-1])(features).exp()
        covariance = residuals.clamp(-10, 10).T @ residuals.clamp(-10, 10) / len(x)
        covariance += (0.02 + x.shape[1] / len(x)) * torch.eye(x.shape[1])
        self.whitening = torch.linalg.cholesky(covariance).inverse().T

    def set_limit(self, draws: Tensor, x: Tensor) -> None:
        """Beyond the worst of these simulations, by a margin that grows as they are fewer."""
        misfits = self.misfit(draws, x).sqrt()
        margin = 0.3 + 30 / len(x)
        self.limit = (misfits.max() + margin * (misfits.max() - misfits.median())).square()

    def misfit(self, draws: Tensor, x: Tensor) -> Tensor:
        """(B,): the least chi-square of each row of `x` among its posterior's draws, (n, B, D)."""
        chi_squares = []
        for theta in draws:
            features = self._features(theta)
            residuals = (x - self.mean(features)) / self.log_sd(features).exp()
            chi_squares.append((residuals @ self.whitening).square().sum(1))
        return torch.stack(chi_squares).nan_to_num(torch.inf).amin(0)

    def _features(self, theta: Tensor) -> Tensor:
        return nn.functional.softplus(theta @ self.weights[1:] + self.weights[0], beta=3)
