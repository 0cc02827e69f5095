"""A flow that carries a posterior to about a standard normal, fitted to draws and their gradients.

Most posteriors that are hard to sample are nearly normal given a few parameters, such as the scales
of a hierarchy. So the flow has one affine coupling layer, conditioned on those few, between two
linear layers. Each layer minimises the Fisher divergence, the mean of |noise + gradient|² on its
noise side. For a normal density that is exact with hardly more draws than parameters, and here it
takes only least squares.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Generator, Tensor

from flows.inference.proposal import Proposal

_KNOTS = (-1.5, -0.5, 0.5, 1.5)
_MOST_CONDITIONS, _CANDIDATES, _ALTERNATIONS = 6, 3, 3
# A further condition must leave at most this share of the error, and none is tried under the floor.
_GAIN, _ERROR_FLOOR = 0.93, 0.2
_RIDGE, _MOST_LOG_SCALE, _LONGEST_OFFSET = 0.3, 20.0, 1.0
_MEAN_LOG_ABS_NORMAL = -0.635


class Linear(NamedTuple):
    """`points = mean + factor @ noise`."""

    mean: Tensor
    factor: Tensor

    def to_points(self, noise: Tensor) -> Tensor:
        return torch.addmm(self.mean, noise, self.factor.T)

    def to_noise(self, points: Tensor) -> Tensor:
        return torch.linalg.solve(self.factor, (points - self.mean).T).T


class Coupling(NamedTuple):
    """Passes the `conditions`, and from them shifts and scales the rest along `basis`."""

    conditions: list[int]
    order: Tensor
    """The conditions' columns, and then the others."""
    centre: Tensor
    spread: Tensor
    basis: Linear
    scale_weights: Tensor
    shift_weights: Tensor

    def to_points(self, values: Tensor) -> tuple[Tensor, Tensor]:
        given, rest = values.tensor_split([len(self.conditions)], 1)
        shift, log_scale = self._shift_and_log_scale(given)
        rest = self.basis.to_points(torch.addcmul(shift, rest, log_scale.exp()))
        points = torch.cat([torch.addcmul(self.centre, given, self.spread), rest], 1)
        return points[:, self.order.argsort()], log_scale.sum(1)

    def to_noise(self, points: Tensor) -> Tensor:
        given, rest = points[:, self.order].tensor_split([len(self.conditions)], 1)
        given = (given - self.centre) / self.spread
        shift, log_scale = self._shift_and_log_scale(given)
        return torch.cat([given, (self.basis.to_noise(rest) - shift) / log_scale.exp()], 1)

    def _shift_and_log_scale(self, given: Tensor) -> tuple[Tensor, Tensor]:
        features, n_linear = _features(given), given.shape[1] + 1
        log_scale = _log_scale(features, self.scale_weights)
        # What is not linear shrinks with the scale, so that the neck of a funnel stays centred.
        curved = log_scale.exp() * (features @ self.shift_weights[n_linear:])
        return features[:, :n_linear] @ self.shift_weights[:n_linear] + curved, log_scale


class Transport(NamedTuple):
    linear: Linear
    coupling: Coupling | None = None

    def to_points(self, noise: Tensor) -> tuple[Tensor, Tensor]:
        """The points, and the part of the log-determinant that varies."""
        values = self.linear.to_points(noise)
        if self.coupling is None:
            return values, values.new_zeros(len(values))
        return self.coupling.to_points(values)

    def to_noise(self, points: Tensor) -> Tensor:
        values = points if self.coupling is None else self.coupling.to_noise(points)
        return self.linear.to_noise(values)

    def log_volume(self) -> Tensor:
        """The part of the log-determinant that is constant."""
        total = self.linear.factor.slogdet().logabsdet
        if self.coupling is None:
            return total
        basis, spread = self.coupling.basis, self.coupling.spread
        return total + basis.factor.slogdet().logabsdet + spread.log().sum()


class Transported(NamedTuple):
    """A proposal on the noise side of a flow, as one for the points."""

    transport: Transport
    noise: Proposal

    def sample(self, n: int, generator: Generator) -> Tensor:
        return self.transport.to_points(self.noise.sample(n, generator))[0]

    def log_prob(self, points: Tensor) -> Tensor:
        noise = self.transport.to_noise(points)
        log_det = self.transport.to_points(noise)[1] + self.transport.log_volume()
        return (self.noise.log_prob(noise) - log_det).nan_to_num(-torch.inf, neginf=-torch.inf)


def pull_back(
    layer: Transport | Coupling, points: Tensor, gradients: Tensor
) -> tuple[Tensor, Tensor]:
    """Draws and the log-density's gradients at them, on the noise side of `layer`."""
    noise = layer.to_noise(points).requires_grad_()
    with torch.enable_grad():
        rebuilt, log_det = layer.to_points(noise)
        (pulled,) = torch.autograd.grad((rebuilt * gradients).sum() + log_det.sum(), noise)
    return noise.detach(), pulled


def fit_transport(points: Tensor, gradients: Tensor, hints: Sequence[int] = ()) -> Transport:
    """Fit (N, D) draws. Conditions are added one by one, each tried on three quarters of the rows.

    `hints` are the conditions of an earlier fit, which are tried first.
    """
    size, cut = points.shape[1], 3 * len(points) // 4

    def trial(conditions: list[int]) -> tuple[float, list[int], Tensor]:
        transport = _fit(points[:cut], gradients[:cut], conditions)
        misses = torch.add(*pull_back(transport, points, gradients)).nan_to_num(1e100)
        # All rows count, since the few in a funnel's neck decide what the flow needs.
        return float(misses.square().sum(1).mean().sqrt()), conditions, misses

    error, conditions, misses = trial([])
    if hints and (hinted := trial(list(hints)))[0] < _GAIN * error:
        error, conditions, misses = hinted
    while len(conditions) < min(_MOST_CONDITIONS, size - 1) and error > _ERROR_FLOOR:
        suspects = [k for k in _suspects(points, misses) if k not in conditions][:_CANDIDATES]
        best = min((trial([*conditions, k]) for k in suspects), key=lambda result: result[0])
        if not best[0] < _GAIN * error:
            break
        error, conditions, misses = best
    return _fit(points, gradients, conditions)


def _fit(points: Tensor, gradients: Tensor, conditions: list[int]) -> Transport:
    if not conditions:
        return Transport(_fit_linear(points, gradients))
    coupling = _fit_coupling(points, gradients, conditions)
    return Transport(_fit_linear(*pull_back(coupling, points, gradients)), coupling)


def _suspects(points: Tensor, misses: Tensor) -> list[int]:
    """The columns, first those that say most about the size and the sign of the flow's misses."""
    ranks = points.argsort(0).argsort(0).double() / len(points) - 0.5
    sizes = misses.abs()
    symptoms = torch.cat([(sizes + 0.1 * sizes.median(0).values + 1e-12).log(), misses.sign()], 1)
    symptoms = _standardised(symptoms)
    scores = sum((_standardised(f).T @ symptoms).square().sum(1) for f in (ranks, ranks.square()))
    return torch.as_tensor(scores).argsort(descending=True).tolist()


def _standardised(values: Tensor) -> Tensor:
    return (values - values.mean(0)) / (values.std(0) + 1e-12)


def _fit_linear(points: Tensor, gradients: Tensor) -> Linear:
    """The axes along which both are uncorrelated, scaled so that both have the same spread."""
    n, offsets = len(points), points - points.mean(0)
    # QR keeps the digits that a covariance matrix would lose, and the extra rows keep the rank.
    floor = (1e-9 * offsets.norm(dim=0) + 1e-100).diag()
    root = torch.linalg.qr(torch.cat([offsets, floor]), mode="r").R.T / n**0.5
    whitened = ((gradients - gradients.mean(0)) @ root).nan_to_num(0.0).clamp(-1e50, 1e50)
    variances, axes = torch.linalg.eigh(whitened.T @ whitened / n)
    # Between hard edges the gradient may vanish, which is no reason for a wide axis.
    factor = root @ axes * variances.clamp(min=1e-2) ** -0.25
    # Draws that lie to one side of the mass have a mean gradient that points to it.
    offset = (gradients.mean(0) @ factor).nan_to_num(0.0).clamp(-_LONGEST_OFFSET, _LONGEST_OFFSET)
    return Linear(points.mean(0) + factor @ offset, factor)


def _fit_basis(linear: Tensor, features: Tensor, points: Tensor, gradients: Tensor) -> Linear:
    """Axes along which the precision is diagonal both where the density is narrow and where wide.

    If the precision is a sum of two fixed matrices, a prior's and a likelihood's, it is then
    diagonal whatever the conditions do to the weights of the two.
    """
    steepness = (gradients @ _fit_linear(points, gradients).factor).norm(dim=1, keepdim=True)
    weights = _solve(features.T @ features, -(steepness + 1e-8).log().T @ features, _RIDGE)
    scale = _log_scale(features, weights).exp()
    design, scaled = linear / scale, points / scale
    residuals = scaled - design @ _solve(design.T @ design, scaled.T @ design, 1e-6)
    narrow, wide = (
        _fit_linear(residuals[rows], (gradients * scale)[rows]).factor
        for rows in scale[:, 0].argsort().chunk(2)
    )
    axes = torch.linalg.svd(torch.linalg.solve(narrow, wide)).U
    return Linear(points.mean(0), narrow @ axes * scale.median())


def _fit_coupling(points: Tensor, gradients: Tensor, conditions: list[int]) -> Coupling:
    others = [column for column in range(points.shape[1]) if column not in conditions]
    centre, spread = points[:, conditions].mean(0), points[:, conditions].std(0) + 1e-100
    features = _features((points[:, conditions] - centre) / spread)
    linear, rest = features[:, : len(conditions) + 1], points[:, others]
    basis = _fit_basis(linear, features, rest, gradients[:, others])
    values, gradients = basis.to_noise(rest), gradients[:, others] @ basis.factor

    # A normal variable's gradient has the inverse of its scale, wherever its mean lies.
    sizes = gradients.abs().clamp(min=1e-8).log() - _MEAN_LOG_ABS_NORMAL
    scale_weights = _solve(features.T @ features, -sizes.T @ features, _RIDGE)
    products = (features[:, :, None] * features[:, None]).flatten(1)
    for _ in range(_ALTERNATIONS):
        scale = _log_scale(features, scale_weights).exp()
        residuals = _fit_shift(linear, features, values, gradients, scale)[1]
        for _ in range(
            2
        ):  # Newton's method on the sum of (residual / scale)² + (gradient * scale)²
            scale = _log_scale(features, scale_weights).exp()
            wide, steep = (residuals / scale).square(), (gradients * scale).square()
            curvature = (2 * (wide + steep).T @ products).unflatten(1, (features.shape[1], -1))
            descent = (wide - steep).T @ features - _RIDGE * scale_weights.T
            scale_weights = scale_weights + _solve(curvature, descent, _RIDGE)
    scale = _log_scale(features, scale_weights).exp()
    shift_weights = _fit_shift(linear, features, values, gradients, scale)[0]
    order = torch.tensor(conditions + others)
    return Coupling(conditions, order, centre, spread, basis, scale_weights, shift_weights)


def _fit_shift(
    linear: Tensor, features: Tensor, values: Tensor, gradients: Tensor, scale: Tensor
) -> tuple[Tensor, Tensor]:
    """The shift's weights, and what it leaves of the values."""
    design = torch.cat([linear / scale.T[..., None], features.expand(scale.shape[1], -1, -1)], 2)
    wanted = (values / scale + gradients * scale).T[:, None]
    ridge = torch.cat([1e-6 * torch.ones_like(linear[0]), _RIDGE * torch.ones_like(features[0])])
    weights = _solve(design.mT @ design, (wanted @ design)[:, 0], ridge)
    return weights, values - scale * (design @ weights.T[..., None])[..., 0].T


def _solve(gram: Tensor, right: Tensor, ridge: Tensor | float) -> Tensor:
    """(F, M) ridge solutions, for one Gram matrix or M of them, and `right`, (M, F)."""
    gram = gram + torch.diag_embed(ridge + 1e-12 * gram.diagonal(0, -2, -1))
    return torch.linalg.solve_ex(gram, right[..., None]).result[..., 0].T.nan_to_num(0.0, 0.0, 0.0)


def _features(given: Tensor) -> Tensor:
    """One, the conditions, smooth hinges and bounded products: all are straight far out."""
    hinges = ((given[..., None] - given.new_tensor(_KNOTS)).square() + 0.5).sqrt().flatten(1)
    columns = [torch.ones_like(given[:, :1]), given, hinges]
    if given.shape[1] > 1:
        first, second = torch.triu_indices(given.shape[1], given.shape[1], 1)
        bounded = 3 * (given / 3).tanh()
        columns.append(bounded[:, first] * bounded[:, second])
    return torch.cat(columns, 1)


def _log_scale(features: Tensor, weights: Tensor) -> Tensor:
    return (features @ weights).clamp(-_MOST_LOG_SCALE, _MOST_LOG_SCALE)
