"""A Gaussian process that stands in for a slow simulator."""

import math

import torch
from torch import Tensor

_JITTER, _KERNEL_AT_ZERO = 1e-11, 2.0


class Surrogate:
    """Predicts `residuals`, (N, outputs): the simulated less the observed, in noise sds.

    Rows of NaN are failed solves. All outputs share one Matérn kernel. A call that fits the data
    badly is only followed loosely, so that wild corners of the prior cannot spoil the fit where the
    posterior lies.
    """

    def __init__(self, inputs: Tensor, residuals: Tensor) -> None:
        self._visited, self._solved = inputs, residuals.isfinite().all(1)
        self._inputs, residuals = inputs[self._solved], residuals[self._solved].clamp(-1e100, 1e100)
        self.misfits, self.n_outputs = residuals.square().sum(1), residuals.shape[1]
        self._origin = residuals[self.misfits.argmin()]
        self._distances = (residuals - self._origin).norm(dim=1)
        # Outliers are drawn in, and the scale is that of the better half of the calls.
        self._unit = max(float(self._distances.median()), 1e-6)
        far = (self._distances / (5 * self._unit)).clamp(min=1)
        targets = (residuals - self._origin) * ((1 + far.log()) / far / self._unit)[:, None]
        # At most N directions vary, however many outputs there are.
        left, singular, self._directions = torch.linalg.svd(targets, full_matrices=False)
        self._fit(left * singular)

    def log_likelihood(
        self, inputs: Tensor, noise: Tensor | None = None, *, hopeful: bool = False
    ) -> Tensor:
        """The Gaussian log-likelihood less its constant, lowered where the surrogate is in doubt.

        If `hopeful`, doubt also excuses a bad fit. That is the likelihood's expectation: the guide
        to where calls are worth making, but it puts mass wherever none has been made.
        `noise`, (B, outputs), is the noise's sd in the residuals' units, if that is not one.
        It is NaN where the simulator is taken to fail.
        """
        cross = self._kernel(self._inputs, inputs)
        half = torch.linalg.solve_triangular(self._factor, cross, upper=False)
        doubt = (_KERNEL_AT_ZERO - half.square().sum(0)).clamp(min=0)
        noise_variance = 1.0 if noise is None else (2 * noise.log().mean(1, keepdim=True)).exp()
        variance = 1 + doubt[:, None] * self._amplitudes / noise_variance
        residuals = self._offset + half.T @ self._whitened
        residuals = residuals / variance.sqrt() if hopeful else residuals
        if noise is None:
            misfit = residuals.square().sum(1) + self._unreachable.square().sum()
        else:
            misfit = ((residuals @ self._directions + self._unreachable) / noise).square().sum(1)
        return (-0.5 * (misfit + variance.log().sum(1))).masked_fill(self.fails(inputs), math.nan)

    def best_calls(self, n: int) -> Tensor:
        """The inputs of the `n` calls that fit the data best."""
        return self._inputs[self.misfits.argsort()[:n]]

    def fails(self, inputs: Tensor) -> Tensor:
        """A solve is taken to fail where the nearest call did."""
        if self._solved.all():
            return torch.zeros(len(inputs), dtype=torch.bool)
        return ~self._solved[torch.cdist(inputs, self._visited).argmin(1)]

    def most_doubtful(self, candidates: Tensor, n: int) -> list[int]:
        """The first candidate and `n - 1` more, each the least known given those before it."""
        points = torch.cat([self._visited, candidates])
        covariance = self._kernel(points, points)
        known = len(self._visited)
        eye = torch.eye(known, dtype=torch.float64)
        factor = torch.linalg.cholesky(covariance[:known, :known] + _JITTER * eye)
        half = torch.linalg.solve_triangular(factor, covariance[:known, known:], upper=False)
        covariance = covariance[known:, known:] - half.T @ half
        chosen = [0]
        while len(chosen) < n:
            column = covariance[chosen[-1]]
            covariance = covariance - column.outer(column) / (column[chosen[-1]].abs() + _JITTER)
            doubts = covariance.diagonal().index_fill(0, torch.tensor(chosen), -math.inf)
            chosen.append(int(doubts.argmax()))
        return chosen

    def left_out_errors(self) -> Tensor:
        """For each solved call, the error in its log-likelihood when predicted from the others."""
        precision = torch.cholesky_inverse(self._factor)
        actual = self._factor @ self._whitened
        predicted = actual - precision @ actual / precision.diagonal()[:, None]
        reachable = self.misfits - self._unreachable.square().sum()
        return 0.5 * (reachable - (self._offset + predicted).square().sum(1))

    def _kernel(self, left: Tensor, right: Tensor) -> Tensor:
        """Matérn 5/2 under a learned metric, plus a constant."""
        offsets = (left @ self._metric)[:, None] - right @ self._metric
        r = (offsets.square().sum(-1) + 1e-30).sqrt().clamp(max=200)
        return 1 + (1 + r + r.square() / 3) * (-r).exp()

    def _fit(self, targets: Tensor) -> None:
        """Choose the metric and the looseness by marginal likelihood."""
        n, size = self._inputs.shape
        badness = (self._distances / self._unit).clamp(max=30)
        looseness = torch.stack([torch.ones_like(badness), badness**4], 1)

        def factorise(raw: Tensor) -> Tensor:
            shape = raw[2:].view(size, size)
            self._metric = (shape.tril(-1) + torch.eye(size)) * (
                6 * (shape.diagonal() / 6).tanh()
            ).exp()
            nugget = (
                looseness @ (raw[:2].clamp(max=3).exp() * raw.new_tensor([1e-8, 1e-4])) + _JITTER
            )
            return torch.linalg.cholesky(self._kernel(self._inputs, self._inputs) + nugget.diag())

        raw = torch.zeros(2 + size * size, dtype=torch.float64, requires_grad=True)
        optimizer = torch.optim.LBFGS(
            [raw], max_iter=25, tolerance_change=1e-4, line_search_fn="strong_wolfe"
        )

        def loss() -> Tensor:
            optimizer.zero_grad()
            factor = factorise(raw)
            whitened = torch.linalg.solve_triangular(factor, targets, upper=False)
            value = (whitened.square().sum() + 1e-30).log() / 2 + factor.diagonal().log().mean()
            value = value + (raw[2:].square().sum() / 8 + raw[:2].square().sum() / 200) / n
            value.backward()
            return value.detach()

        optimizer.step(loss)
        self._factor = factorise(raw.detach())
        whitened = torch.linalg.solve_triangular(self._factor, targets, upper=False) * self._unit
        # Turn the outputs so that the surrogate's errors in them are independent.
        left, singular, turn = torch.linalg.svd(whitened, full_matrices=False)
        self._whitened, self._amplitudes = left * singular, singular.square() / n
        self._directions = turn @ self._directions
        self._offset = self._directions @ self._origin
        self._unreachable = self._origin - self._offset @ self._directions
