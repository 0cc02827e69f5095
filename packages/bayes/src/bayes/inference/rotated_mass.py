"""A mass matrix that takes out the correlations among each layer's inputs.

The rows of a weight matrix are rotated to the eigenvectors of their gradients' Gram matrix, and the
mass is diagonal there. That is one side of George et al. 2018, "Fast Approximate Natural Gradient
Descent in a Kronecker-factored Eigenbasis"; the other side doubles the cost and gains nothing.
"""

import torch
from torch import Tensor

from bayes.inference import defaults
from bayes.inference.flat import FlatParameters
from bayes.inference.mass import DiagonalMass
from bayes.inference.prior import is_table


def weight_matrices(flat: FlatParameters, n_rows: int) -> list[Tensor]:
    """The positions of each layer's weights, with its bias as one more column.

    There are none if rotating them would cost too much beside a gradient from `n_rows`.
    """
    entries = flat.split(torch.arange(flat.size, device=flat.tensors[0].device))
    owners = {position: (layer, name) for layer, name, position in flat.slots}
    biases = {layer: entries[at] for at, (layer, name) in owners.items() if name == "bias"}
    matrices = []
    for position, (layer, name) in owners.items():
        own = entries[position]
        if own.dim() < 2 or is_table(layer):
            continue
        matrix = (own.squeeze(0) if own.dim() > 2 else own).flatten(1)
        if name == "weight" and layer in biases and biases[layer].shape == (len(matrix),):
            matrix = torch.cat([matrix, biases[layer][:, None]], 1)
        matrices.append(matrix)
    height, width = _padded_shape(matrices)
    products = 2 * len(matrices) * height * width**2
    return matrices if products <= defaults.ROTATION_BUDGET * n_rows * flat.size else []


class RotatedMass(DiagonalMass):
    """`DiagonalMass` in rotated coordinates. The `matrices` are padded to one batch of blocks."""

    def __init__(self, curvature: Tensor, matrices: list[Tensor]) -> None:
        super().__init__(curvature)
        (n_chains, size), (height, width) = curvature.shape, _padded_shape(matrices)
        self.shapes = [matrix.shape for matrix in matrices]
        sources = matrices[0].new_full((len(matrices), height, width), -1)
        for block, matrix in zip(sources, matrices, strict=True):
            block[: len(matrix), : matrix.shape[1]] = matrix
        places = (sources.flatten() >= 0).nonzero()[:, 0]
        # A rotation leaves the padding alone, and it is dropped on the way back.
        self.to_blocks = sources.flatten().clamp(min=0)
        self.from_blocks = torch.arange(size, device=places.device) + len(self.to_blocks)
        self.from_blocks[self.to_blocks[places]] = places
        self.axes = torch.eye(width).to(curvature).repeat(n_chains, len(matrices), 1, 1)
        self.grams = torch.zeros_like(self.axes, dtype=torch.float64)
        self.earlier: list[Tensor] = []
        self.latest: list[Tensor] = []

    def whiten(self, gradient: Tensor) -> Tensor:
        return self._rotated(gradient, self.axes).mul_(self.factor)

    def move(self, position: Tensor, displacement: Tensor) -> None:
        position += self._rotated(displacement * self.factor, self.axes.mT)

    def update(self, gradient: Tensor, is_sound: Tensor, direction: Tensor) -> None:
        self.latest.append(gradient.where(is_sound, 0))
        super().update(self._rotated(gradient, self.axes), is_sound, direction)
        if len(self.latest) < defaults.UPDATES_A_ROTATION:
            return
        if self.earlier:
            unrotated = self._rotated(direction, self.axes.mT)
            # Axes that were fitted to all the gradients would find their chance gaps to be flat.
            self._fit_axes(self.earlier)
            direction.copy_(self._rotated(unrotated, self.axes))
            rotated = [self._rotated(own, self.axes) for own in self.earlier + self.latest]
            self.curvature = torch.stack(rotated).square_().mean(0)
            self.factor = (self.curvature + 1).rsqrt_()
        self.earlier, self.latest = self.latest, []

    def copy_chains(self, sources: Tensor) -> None:
        super().copy_chains(sources)
        self.axes, self.grams = self.axes[sources], self.grams[sources]
        self.earlier = [gradient[sources] for gradient in self.earlier]
        self.latest = [gradient[sources] for gradient in self.latest]

    def _fit_axes(self, gradients: list[Tensor]) -> None:
        blocks = torch.stack([self._blocks(gradient) for gradient in gradients], 2)
        self.grams *= defaults.GRAM_DECAY
        for layer, (height, width) in enumerate(self.shapes):
            rows = blocks[:, layer, :, :height, :width].flatten(1, 2).double()
            gram = self.grams[:, layer, :width, :width].add_(rows.mT @ rows)
            self.axes[:, layer, :width, :width] = torch.linalg.eigh(gram)[1]

    def _rotated(self, vectors: Tensor, axes: Tensor) -> Tensor:
        blocks = self._blocks(vectors) @ axes
        return torch.cat([blocks.flatten(1), vectors], 1).index_select(1, self.from_blocks)

    def _blocks(self, vectors: Tensor) -> Tensor:
        """(chains, layers, height, width)."""
        padded = vectors.index_select(1, self.to_blocks)
        return padded.view(*self.axes.shape[:2], -1, self.axes.shape[2])


def _padded_shape(matrices: list[Tensor]) -> tuple[int, int]:
    height, width = (max((own.shape[axis] for own in matrices), default=0) for axis in (0, 1))
    return height, width
