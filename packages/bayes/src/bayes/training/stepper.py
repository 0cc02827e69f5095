"""A training step of a `BayesianEnsemble`, with no autograd.

The networks are so small that autograd's bookkeeping costs several times their arithmetic. Here
all weights lie in one buffer, a step draws them once, and the ensemble's own backward pass fills
a second buffer with their gradient.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from bayes.ensemble import Weights
from bayes.kl import SMALLEST_LOG_ODDS
from bayes.noise import current_generator
from bayes.seeding import normal_like
from bayes.training.loop import Adam

# The sds move slowly, so their gradients are gathered over this many steps.
_STEPS_AN_SD_UPDATE = 4
_SPARE_NOISE = 2**16  # a step's noise is a window, at a random place, on one longer stream
_ROWS_IN_A_BLOCK = 2**14


class Stepper:
    """Trains `ensemble` in place, on the table's `numbers`, (N, F), and `codes`, (N, C).

    `kl_shares`, (2, M), multiply each member's KL: of its dense layers, and of its tables. With
    None, the weights are point estimates. A batch has `n_rows` for each member. The `shared`
    parameters, whose gradients the loss fills in, take their steps with the means.
    """

    def __init__(
        self,
        ensemble: Any,
        numbers: Tensor,
        codes: Tensor,
        kl_shares: Tensor | None,
        n_rows: int,
        shared: Sequence[Tensor] = (),
        max_gradient_norm: float | None = None,
    ) -> None:
        self.net, self.n_steps, self.is_noisy = ensemble, 0, kl_shares is not None
        self.numbers, self.n_numbers = numbers, numbers.shape[1]
        if ensemble.piecewise is not None:
            places = [ensemble.piecewise.places(rows) for rows in numbers.split(_ROWS_IN_A_BLOCK)]
            self.numbers = torch.cat([numbers, torch.cat(places)], 1)
        self.ids, self.has_unseen = ensemble.level_ids(codes).int(), bool((codes == 0).any())

        tables = [table for table in (ensemble.piecewise, ensemble.categories) if table is not None]
        layers = [*ensemble.layers, *tables]
        waves = [] if ensemble.periodic is None else list(ensemble.periodic.parameters())
        means = [*(layer.mu for layer in layers), *waves]
        self.means, self.rho = _in_one_buffer(means), _in_one_buffer([x.rho for x in layers])
        self.weights, self.gradient, self.sigma, self.sigma_gradient, self.shares = (
            torch.zeros_like(self.means) for _ in range(5)
        )

        def by_part(buffer: Tensor) -> tuple[Weights, Any]:
            views = _views(buffer, means)
            of = dict(zip(layers, views, strict=False))
            dense, wave_views = views[: len(ensemble.layers)], views[len(layers) :]
            parts = Weights(dense, wave_views, of.get(ensemble.piecewise))
            return parts, of.get(ensemble.categories)

        self.weight_parts, self.level_table = by_part(self.weights)
        self.gradient_parts, self.level_gradient = by_part(self.gradient)
        if kl_shares is not None:
            for layer, share in zip(layers, _views(self.shares, means), strict=False):
                share.flatten(1).copy_(kl_shares[int(layer in tables)][:, None])
            self.sigma[: len(self.rho)] = functional.softplus(self.rho)
        self.wide, *self.narrow = layers[0].prior.components
        self.precisions = self.shares / self.wide[1] ** 2
        self.mean_adam, self.rho_adam = (
            Adam([self.means, *shared], max_gradient_norm),
            Adam([self.rho]),
        )

        self.noise = normal_like(numbers.new_empty(len(self.means) + _SPARE_NOISE))
        longest = max(layer.in_features + 1 for layer in ensemble.layers) * n_rows + _SPARE_NOISE
        self.row_noise = normal_like(numbers.new_empty(ensemble.n_members, longest))
        self.dropout = 1 + self.row_noise * ensemble.dropout_sd[:, 0]
        self.starts: list[int] = []

    @torch.no_grad()
    def step(self, index: Tensor, loss_gradient: Callable[[Tensor], Tensor], rate: float) -> None:
        """Learn from the rows at `index`, (M, B). `loss_gradient` takes outputs, (M, P, B)."""
        self.find_gradient(index, loss_gradient)
        self.n_steps += 1
        if self.is_noisy and self.n_steps % _STEPS_AN_SD_UPDATE == 0:
            self.rho.grad = self.rho_gradient(_STEPS_AN_SD_UPDATE)
            self.rho_adam.step(rate * _STEPS_AN_SD_UPDATE)
            self.sigma[: len(self.rho)] = functional.softplus(self.rho)
            self.sigma_gradient.zero_()
        self.means.grad = self.gradient
        self.mean_adam.step(rate)

    def find_gradient(self, index: Tensor, loss_gradient: Callable[[Tensor], Tensor]) -> None:
        """Draw `weights`, fill `gradient` with that of the means, and add to that of the sds."""
        noise = self.noise.narrow(0, self._start(), len(self.means))
        torch.addcmul(self.means, self.sigma, noise, out=self.weights)
        columns = _columns(self.numbers, index)
        numbers, places = columns[:, : self.n_numbers], columns[:, self.n_numbers :]
        levels, through_levels = self._levels(index) if self.ids.shape[1] else (None, None)
        dropout = self._dropout if self.net.has_dropout else None
        outputs, backward = self.net.propagate(self.weight_parts, numbers, places, levels, dropout)
        of_levels = backward(loss_gradient(outputs), self.gradient_parts)
        if through_levels is not None:
            through_levels(of_levels)
        if self.is_noisy:
            if self.narrow:
                self._add_narrow_gradient()
            self.sigma_gradient.addcmul_(self.gradient, noise)
            self.gradient.addcmul_(self.means, self.precisions)

    def rho_gradient(self, n_steps: int) -> Tensor:
        """The mean over the `n_steps` that `sigma_gradient` has gathered, with the KL's."""
        sampled, sigma, precisions, shares = (
            buffer[: len(self.rho)]
            for buffer in (self.sigma_gradient, self.sigma, self.precisions, self.shares)
        )
        gradient = (sampled / n_steps).addcmul_(sigma, precisions).addcdiv_(shares, sigma, value=-1)
        return gradient.mul_(self.rho.sigmoid())

    def _add_narrow_gradient(self) -> None:
        """That of the one term of a scale mixture's KL that is sampled: see `FusedKL`."""
        (wide_share, wide_sd), (share, sd), weights = self.wide, self.narrow[0], self.weights
        peak, gap = math.log(share * wide_sd / (wide_share * sd)), sd**-2 - wide_sd**-2
        log_odds = torch.addcmul(weights.new_full((), peak), weights, weights, value=-gap / 2)
        is_narrow = log_odds.clamp_(min=SMALLEST_LOG_ODDS).sigmoid_()
        self.gradient.addcmul_(is_narrow.mul_(weights), self.shares, value=gap)

    def _levels(self, index: Tensor) -> tuple[Tensor, Callable[[Tensor], None]]:
        """The rows' drawn level vectors, (M, C, width, B), and the way back to their table."""
        ids, vectors = _columns(self.ids, index).long(), self.level_table.mT
        vectors[..., 0] = 0
        at = ids.flatten(1).unsqueeze(1).expand(-1, vectors.shape[1], -1)
        values = vectors.gather(-1, at).unflatten(-1, ids.shape[1:]).transpose(1, 2)
        if self.has_unseen and self.is_noisy:
            noise = self._window(self.row_noise, values.shape)
            values.addcmul_(noise, (ids == 0).unsqueeze(2), value=self.net.categories.padding_sigma)

        def backward(gradient: Tensor) -> None:
            by_entry = gradient.transpose(1, 2).flatten(2)
            self.level_gradient.zero_().mT.scatter_add_(-1, at, by_entry)[..., 0] = 0

        return values, backward

    def _dropout(self, units: Tensor) -> Tensor:
        return self._window(self.dropout, units.shape)

    def _window(self, stream: Tensor, shape: torch.Size) -> Tensor:
        return stream.narrow(1, self._start(), shape[1:].numel()).view(shape)

    def _start(self) -> int:
        if not self.starts:
            source: dict[str, Any] = {"generator": current_generator(), "device": self.means.device}
            self.starts = torch.randint(_SPARE_NOISE, (1024,), **source).tolist()
        return self.starts.pop()


def _columns(table: Tensor, index: Tensor) -> Tensor:
    """(M, columns, B)."""
    return table.index_select(0, index.flatten()).unflatten(0, index.shape).mT.contiguous()


def _in_one_buffer(parameters: list[Tensor]) -> Tensor:
    buffer = torch.cat([parameter.detach().flatten() for parameter in parameters])
    for parameter, view in zip(parameters, _views(buffer, parameters), strict=True):
        parameter.data = view
    return buffer


def _views(buffer: Tensor, likes: list[Tensor]) -> list[Tensor]:
    parts = buffer.split([like.numel() for like in likes])
    return [part.view(like.shape) for part, like in zip(parts, likes, strict=True)]
