"""A training step of a `BayesianEnsemble` with a Gaussian prior, differentiated by hand.

The networks are so small that autograd's bookkeeping costs several times their arithmetic. Here
all weights lie in one buffer, a step draws them once, and activations have the rows last.
"""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from bayes.seeding import normal_like, whole_numbers
from bayes.training.loop import Adam

# The sds move slowly, so their gradients are gathered over this many steps.
_STEPS_AN_SD_UPDATE = 4
_SPARE_NOISE = 2**16  # a step's noise is a window, at a random place, on one longer stream


class Stepper:
    """Trains `ensemble` in place, on the table's `numbers`, (N, F), and `codes`, (N, C).

    `kl_shares`, (2, M), multiply each member's KL: of its dense layers, and of its tables. With
    None, the weights are point estimates.
    """

    def __init__(
        self, ensemble: Any, numbers: Tensor, codes: Tensor, kl_shares: Tensor | None, n_rows: int
    ) -> None:
        self.net, self.n_steps, self.is_noisy = ensemble, 0, kl_shares is not None
        self.numbers, self.n_numbers = numbers, numbers.shape[1]
        if ensemble.piecewise is not None:
            self.numbers = torch.cat([numbers, _places(numbers, ensemble.piecewise.knots)], 1)
        self.ids = (codes + ensemble.level_starts * codes.sign()).int()
        self.has_unseen = bool((codes == 0).any())

        tables = [table for table in (ensemble.piecewise, ensemble.categories) if table is not None]
        layers = [*ensemble.layers, *tables]
        waves = [] if ensemble.periodic is None else list(ensemble.periodic.parameters())
        means = [*(layer.mu for layer in layers), *waves]
        self.means, self.rho = _in_one_buffer(means), _in_one_buffer([x.rho for x in layers])
        self.weights, self.gradients = self.means.clone(), torch.zeros_like(self.means)
        keys = [*layers, *("frequency", "phase", "mix")[: len(waves)]]
        self.weight_of, self.gradient_of = (
            dict(zip(keys, _views(buffer, means), strict=True))
            for buffer in (self.weights, self.gradients)
        )
        self.sigma, self.pulls = torch.zeros_like(self.means), torch.zeros_like(self.means)
        self.sigma_gradients, self.shares = (
            torch.zeros_like(self.means),
            torch.zeros_like(self.means),
        )
        if kl_shares is not None:
            for layer, share in zip(layers, _views(self.shares, means), strict=False):
                share.flatten(1).copy_(kl_shares[int(layer in tables)][:, None])
            self.pulls = self.shares / layers[0].prior.sigma_1 ** 2
            self.sigma[: len(self.rho)] = functional.softplus(self.rho)
        self.mean_adam, self.rho_adam = Adam([self.means]), Adam([self.rho])

        self.inputs = [
            numbers.new_ones(ensemble.n_members, layer.in_features + 1, n_rows)
            for layer in ensemble.layers
        ]
        self.noise = normal_like(numbers.new_empty(len(self.means) + _SPARE_NOISE))
        longest = max(inputs[0].numel() for inputs in self.inputs) + _SPARE_NOISE
        self.row_noise = normal_like(numbers.new_empty(ensemble.n_members, longest))
        self.dropout = 1 + self.row_noise * ensemble.dropout_sd[:, 0]
        self.places: list[int] = []

    @torch.no_grad()
    def step(self, index: Tensor, loss_gradient: Callable[[Tensor], Tensor], rate: float) -> None:
        """Learn from the rows at `index`, (M, B). `loss_gradient` takes outputs, (M, P, B)."""
        noise = self.find_gradients(index, loss_gradient)
        self.n_steps += 1
        if self.is_noisy:
            self.sigma_gradients.addcmul_(self.gradients, noise)
            self.gradients.addcmul_(self.means, self.pulls)
            if self.n_steps % _STEPS_AN_SD_UPDATE == 0:
                self.rho.grad = self.rho_gradients(_STEPS_AN_SD_UPDATE)
                self.rho_adam.step(rate * _STEPS_AN_SD_UPDATE)
                self.sigma[: len(self.rho)] = functional.softplus(self.rho)
                self.sigma_gradients.zero_()
        self.means.grad = self.gradients
        self.mean_adam.step(rate)

    def rho_gradients(self, n_steps: int) -> Tensor:
        of_loss, sigma, pulls, shares = (
            buffer[: len(self.rho)]
            for buffer in (self.sigma_gradients, self.sigma, self.pulls, self.shares)
        )
        gradients = (of_loss / n_steps).addcmul_(sigma, pulls).addcdiv_(shares, sigma, value=-1)
        return gradients.mul_(self.rho.sigmoid())

    def find_gradients(self, index: Tensor, loss_gradient: Callable[[Tensor], Tensor]) -> Tensor:
        """Draw `weights`, and fill `gradients` with the loss's in them. Returns their noise."""
        noise = self.noise.narrow(0, self._place(), len(self.means))
        torch.addcmul(self.means, self.sigma, noise, out=self.weights)
        embeddings = self._embed(index)
        *hidden, last = layers = list(self.net.layers)
        sums, factors = [], []
        for layer, inputs, outputs in zip(hidden, self.inputs, self.inputs[1:], strict=False):
            sums.append(torch.bmm(self.weight_of[layer].mT, inputs))
            if self.net.has_dropout:
                factors.append(self._window(self.dropout, sums[-1].shape))
                torch.mul(functional.silu(sums[-1]), factors[-1], out=outputs[:, :-1])
            else:
                outputs[:, :-1] = functional.silu(sums[-1])
        gradient = loss_gradient(torch.bmm(self.weight_of[last].mT, self.inputs[-1]))
        for layer, inputs in zip(layers[::-1], self.inputs[::-1], strict=True):
            torch.bmm(inputs, gradient.mT, out=self.gradient_of[layer])
            if sums:
                gradient = torch.bmm(self.weight_of[layer][:, :-1], gradient)
                gradient = gradient.mul_(factors.pop()) if factors else gradient
                gradient = torch.ops.aten.silu_backward(gradient, sums.pop())
            elif embeddings:
                gradient = torch.bmm(self.weight_of[layer][:, self.n_numbers : -1], gradient)
                parts = gradient.split([size for size, _ in embeddings], 1)
                for part, (_, backward) in zip(parts, embeddings, strict=True):
                    backward(part)
        return noise

    def _embed(self, index: Tensor) -> list[tuple[int, Callable[[Tensor], None]]]:
        """Fill the first inputs. Returns each embedding's width, and the way back through it."""
        columns = _columns(self.numbers, index)
        numbers, places = columns[:, : self.n_numbers], columns[:, self.n_numbers :]
        self.inputs[0][:, : self.n_numbers] = numbers
        parts = []
        if self.net.periodic is not None:
            parts.append(self._waves(numbers))
        if self.net.piecewise is not None:
            parts.append(self._lines(places))
        if self.net.categories is not None:
            parts.append(self._levels(_columns(self.ids, index).long()))
        start, embeddings = self.n_numbers, []
        for values, backward in parts:
            size = values.shape[1] * values.shape[2]
            self.inputs[0][:, start : start + size].view(values.shape).copy_(values)
            embeddings.append((size, backward))
            start += size
        return embeddings

    def _waves(self, numbers: Tensor) -> tuple[Tensor, Callable[[Tensor], None]]:
        x, gain = numbers.unsqueeze(2), self.net.periodic_gain.view(-1, 1, 1, 1)
        weights, gradients = self.weight_of, self.gradient_of
        angles = torch.addcmul(weights["phase"], weights["frequency"], x, value=2 * math.pi)
        sines, mix = angles.sin(), weights["mix"] * gain

        def backward(gradient: Tensor) -> None:
            gradient = gradient.unflatten(1, mix.shape[1:3]).contiguous()
            torch.mul(gradient @ sines.mT, gain, out=gradients["mix"])
            of_angles = (mix.mT @ gradient).mul_(angles.cos_())
            torch.sum(of_angles, -1, keepdim=True, out=gradients["phase"])
            torch.sum(
                of_angles.mul_(x * (2 * math.pi)), -1, keepdim=True, out=gradients["frequency"]
            )

        return mix @ sines, backward

    def _lines(self, places: Tensor) -> tuple[Tensor, Callable[[Tensor], None]]:
        table, gain = self.net.piecewise, self.net.piecewise_gain.view(-1, 1, 1, 1)
        heights, places = self.weight_of[table], places.unsqueeze(2)
        below = places.long()
        above = (below + 1).clamp_(max=heights.shape[-1] - 1)
        right = places.frac().mul_(gain)
        left = gain - right
        below, above = (at.expand(*heights.shape[:-1], -1) for at in (below, above))

        def backward(gradient: Tensor) -> None:
            gradient, of_heights = (
                gradient.unflatten(1, heights.shape[1:3]),
                self.gradient_of[table].zero_(),
            )
            of_heights.scatter_add_(-1, below, gradient * left).scatter_add_(
                -1, above, gradient * right
            )

        values = heights.gather(-1, below).mul_(left).addcmul_(heights.gather(-1, above), right)
        return values, backward

    def _levels(self, ids: Tensor) -> tuple[Tensor, Callable[[Tensor], None]]:
        table = self.net.categories
        vectors = self.weight_of[table].mT
        vectors[..., 0] = 0
        at = ids.flatten(1).unsqueeze(1).expand(-1, table.embed_dim, -1)
        values = vectors.gather(-1, at).unflatten(-1, ids.shape[1:]).transpose(1, 2)
        if self.has_unseen and self.is_noisy:
            noise = self._window(self.row_noise, values.shape)
            values.addcmul_(noise, (ids == 0).unsqueeze(2), value=table.padding_sigma)

        def backward(gradient: Tensor) -> None:
            gradient = gradient.unflatten(1, values.shape[1:3]).transpose(1, 2).flatten(2)
            self.gradient_of[table].zero_().mT.scatter_add_(-1, at, gradient)[..., 0] = 0

        return values, backward

    def _window(self, stream: Tensor, shape: torch.Size) -> Tensor:
        return stream.narrow(1, self._place(), shape[1:].numel()).view(shape)

    def _place(self) -> int:
        self.places = self.places or whole_numbers(1024, _SPARE_NOISE, self.means.device)
        return self.places.pop()


def _columns(table: Tensor, index: Tensor) -> Tensor:
    """(M, columns, B)."""
    return table.index_select(0, index.flatten()).unflatten(0, index.shape).mT.contiguous()


def _places(numbers: Tensor, knots: Tensor) -> Tensor:
    """(N, F): where each number lies among its column's knots, as a fractional position."""
    places = torch.empty_like(numbers)
    for column, own, place in zip(numbers.T, knots, places.T, strict=True):
        x = torch.minimum(column, own[-1])
        above = torch.searchsorted(own, x)
        below = (above - 1).clamp_(min=0)
        along = (x - own[below]) / (own[above] - own[below]).clamp(min=1e-30)
        place.copy_(below + along * (above > 0))
    return places


def _in_one_buffer(parameters: list[Tensor]) -> Tensor:
    buffer = torch.cat([parameter.detach().flatten() for parameter in parameters])
    for parameter, view in zip(parameters, _views(buffer, parameters), strict=True):
        parameter.data = view
    return buffer


def _views(buffer: Tensor, likes: list[Tensor]) -> list[Tensor]:
    parts = buffer.split([like.numel() for like in likes])
    return [part.view(like.shape) for part, like in zip(parts, likes, strict=True)]
