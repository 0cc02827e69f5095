"""What a method leaves behind: tensors from which vectors, and so predictions, can be drawn."""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.distributions import Distribution

from bayes.inference import defaults
from bayes.inference.model import Model
from bayes.inference.network import Inputs
from bayes.inference.rows import split_inputs
from bayes.noise import normal_noise, random_keys


class Approximation:
    """A dataclass of tensors, which a file holds under the names of its fields."""

    def draw(self, n: int, generator: torch.Generator) -> tuple[Tensor, Tensor]:
        """`n` vectors, (n, size), and their keys, (n,), which fix unseen categories."""
        raise NotImplementedError

    def outputs(self, model: Model, vectors: Tensor, keys: Tensor, inputs: Inputs) -> Tensor:
        """The outputs of the draws, (n, rows, outputs)."""
        network, blocks = model.network, list(split_inputs(inputs, defaults.ROWS_IN_A_BLOCK))
        by_key: dict[int, Tensor] = {}  # Few stored draws may be asked for many times.
        for weights, key in zip(vectors[:, : network.flat.size], keys, strict=True):
            if int(key) not in by_key:
                by_key[int(key)] = torch.cat([network.predict(weights, key, b) for b in blocks])
        return torch.stack([by_key[key] for key in keys.tolist()])

    def draw_in_blocks(
        self, model: Model, n: int, generator: torch.Generator
    ) -> Iterator[tuple[Tensor, Tensor]]:
        block = max(1, defaults.LARGEST_STATE // 4 // sum(model.sizes))
        return (self.draw(min(block, n - start), generator) for start in range(0, n, block))

    def n_predictive_draws(self) -> int:
        return defaults.PREDICTIVE_DRAWS

    def predictive(self, model: Model, inputs: Inputs, generator: torch.Generator) -> Distribution:
        components: list[Distribution] = []
        for vectors, keys in self.draw_in_blocks(model, self.n_predictive_draws(), generator):
            outputs = self.outputs(model, vectors, keys, inputs)
            components += map(model.distribution, outputs, vectors[:, model.sizes[0] :].clone())
        return model.likelihood.mix(components)


@dataclass(frozen=True)
class Draws(Approximation):
    """Stored vectors, (draws, size). None is drawn a second time until all have been drawn."""

    vectors: Tensor

    def draw(self, n: int, generator: torch.Generator) -> tuple[Tensor, Tensor]:
        order = torch.randperm(len(self.vectors), generator=generator, device=generator.device)
        chosen = order.repeat(-(-n // len(order)))[:n].to(self.vectors.device)
        return self.vectors[chosen], chosen

    def draw_in_blocks(
        self, model: Model, n: int, generator: torch.Generator
    ) -> Iterator[tuple[Tensor, Tensor]]:
        block = len(self.vectors) * max(1, defaults.LARGEST_STATE // 4 // self.vectors.numel())
        return (self.draw(min(block, n - start), generator) for start in range(0, n, block))

    def n_predictive_draws(self) -> int:
        return min(len(self.vectors), 2 * defaults.PREDICTIVE_DRAWS)


@dataclass(frozen=True)
class MeanField(Approximation):
    """An independent Gaussian for each entry of the vector."""

    mean: Tensor
    sd: Tensor

    def draw(self, n: int, generator: torch.Generator) -> tuple[Tensor, Tensor]:
        noise = normal_noise((n, len(self.mean)), self.mean, generator)
        return torch.addcmul(self.mean, self.sd, noise), random_keys((n,), self.mean, generator)
