"""A flow as an importance sampler's proposal, and blends of proposals."""

import copy
import math
from collections.abc import Sequence
from typing import NamedTuple, Protocol

import torch
from torch import Generator, Tensor

from flows.distributions import borrowed_stream
from flows.flow import Flow
from flows.inference.randomness import resample
from flows.inference.student import standard_student, student_log_prob
from flows.inference.training import train
from flows.models import MAF

_BATCH = 256
_PULL = 0.03


class Proposal(Protocol):
    def sample(self, n: int, generator: Generator) -> Tensor: ...
    def log_prob(self, points: Tensor) -> Tensor: ...


class Blend(NamedTuple):
    parts: Sequence[Proposal]
    shares: Tensor

    def sample(self, n: int, generator: Generator) -> Tensor:
        counts = resample(self.shares, n, generator).bincount(minlength=len(self.parts)).tolist()
        return torch.cat(
            [part.sample(k, generator) for part, k in zip(self.parts, counts, strict=True) if k]
        )

    def log_prob(self, points: Tensor) -> Tensor:
        log_probs = torch.stack([part.log_prob(points) for part in self.parts], 1)
        return (log_probs + (self.shares / self.shares.sum()).log()).logsumexp(1)


class FlowProposal(NamedTuple):
    """A flow over whitened points. Its noise is Student's, so its tails err on the wide side."""

    flow: Flow
    mean: Tensor
    factor: Tensor

    def whiten(self, points: Tensor) -> Tensor:
        return torch.linalg.solve_triangular(self.factor, (points - self.mean).T, upper=False).T

    @torch.no_grad()
    def sample(self, n: int, generator: Generator) -> Tensor:
        noise = standard_student(generator, n, len(self.mean))
        return self.mean + self.flow.inverse(noise)[0] @ self.factor.T

    @torch.no_grad()
    def log_prob(self, points: Tensor) -> Tensor:
        noise, log_det = self.flow(self.whiten(points))
        log_prob = student_log_prob(noise.square().sum(1), len(self.mean)) + log_det.sum(1)
        return log_prob.nan_to_num(-math.inf) - self.factor.diagonal().log().sum()


def fit_flow(
    points: Tensor,
    log_density: Tensor,
    weights: Tensor,
    start: FlowProposal | None,
    generator: Generator,
) -> FlowProposal:
    """Fit weighted points, (N, D), going on from the weights of `start` if there is one."""
    size = points.shape[1]
    if start is None:
        covariance = points.T.cov(correction=0, aweights=weights).view(size, size)
        scales = covariance.diagonal().sqrt()
        correlation = covariance / scales / scales[:, None]
        # Whitening mixes the variables, which blurs a funnel: it pays only for strong correlations.
        if torch.linalg.eigvalsh(correlation)[0] > 0.2:
            correlation = correlation.diagonal().diag()
        factor = scales[:, None] * torch.linalg.cholesky(correlation + 1e-12 * torch.eye(size))
        with borrowed_stream(generator):
            flow: Flow = MAF(4, size, max(32, 3 * size), 0, batch_norm=False)
        start = FlowProposal(flow, weights @ points / weights.sum(), factor)
    weights = weights.sqrt()
    rows = start.whiten(points).float()
    # Repeated states of a chain share their values, and so their side of the split.
    held_out = (points[:, 0].contiguous().view(torch.int64) >> 8) % 7 == 0
    held_out |= torch.arange(len(points)) == weights.argsort()[len(weights) // 2]
    checks = resample(weights * held_out, 4 * _BATCH, generator)
    heights = (log_density - log_density.max()).float()

    def loss(flow: Flow, batch: Tensor) -> Tensor:
        log_prob = flow.log_prob(rows[batch])
        miss = heights[batch] - log_prob
        return (1 + (miss - miss.mean()).square()).sqrt().mean() - _PULL * log_prob.mean()

    batches = iter(resample(weights * ~held_out, 400 * _BATCH, generator).split(_BATCH))
    flow, _ = train(
        copy.deepcopy(start.flow).float().requires_grad_(),
        loss,
        lambda: next(batches),
        lambda flow: loss(flow, checks),
        generator,
        steps=400,
        learning_rate=5e-3,
        patience=2,
    )
    return start._replace(flow=flow.double())
