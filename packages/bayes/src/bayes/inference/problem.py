"""What every method is given: a model, its prior and the rows, with the gradients they need."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor, nn

from bayes.inference import defaults
from bayes.inference.mlp import BatchedMlp
from bayes.inference.model import Model
from bayes.inference.prior import VectorPrior
from bayes.inference.progress import Progress
from bayes.inference.rows import Rows
from bayes.noise import drawing_from, normal_noise
from bayes.training.loop import shuffled_batches

_JITTER = 0.1  # It parts the starts of constant tensors, which a shuffle leaves as they are.


@dataclass
class Problem:
    """Its vectors are whitened by the prior, and have a first axis of chains."""

    model: Model
    prior: VectorPrior
    rows: Rows
    batch_size: int
    generator: torch.Generator
    progress: Progress
    prior_is_default: bool

    @property
    def size(self) -> int:
        return len(self.prior.sd)

    @property
    def is_full_batch(self) -> bool:
        return self.batch_size >= len(self.rows)

    @property
    def has_few_weights(self) -> bool:
        return self.size <= defaults.FEW_WEIGHTS

    @property
    def likelihood_entries(self) -> slice:
        return slice(self.model.sizes[0], self.size)

    def can_polish(self, n_chains: int) -> bool:
        """Whether gradients from all the rows, and a history of them, are cheap enough."""
        is_small = n_chains * self.size <= defaults.LARGEST_POLISHED_STATE
        return self.has_few_weights or (self.is_full_batch and is_small)

    @torch.no_grad()
    def layers_in_order_of_use(self) -> list[nn.Module]:
        """The layers that have trainable weights, once for each time that they run."""
        network, used = self.model.network, []
        layers = dict.fromkeys(layer for layer, _, _ in network.flat.slots)
        hooks = [layer.register_forward_hook(lambda own, *_: used.append(own)) for layer in layers]
        network.call(network.flat.tensors, self.rows[:2].inputs)
        for hook in hooks:
            hook.remove()
        return used

    def starts(self, n_chains: int) -> Tensor:
        """The module's own weights, and then copies with each tensor's entries shuffled.

        A shuffle keeps whatever scale the module's author chose for a tensor.
        """
        vectors = self.model.start().repeat(n_chains, 1)
        for tensor in vectors[1:, : self.model.sizes[0]].split(self.model.network.flat.sizes, 1):
            for chain in tensor:
                chain.copy_(chain[self._permutation(len(chain))])
        whitened = self.prior.whitened(vectors)
        whitened[1:] += _JITTER * self.prior.stride * self.noise(n_chains - 1, self.size)
        return whitened

    def gradient(self, whitened: Tensor, batch: Rows | None = None) -> tuple[Tensor, Tensor]:
        """Estimate the log-likelihood of all rows, and its gradient, from the next batch."""
        batch = self.next_batch() if batch is None else batch
        weights, parameters = self.prior.vector(whitened).split_with_sizes(self.model.sizes, 1)
        outputs, pull_back = self._forward(weights, batch)
        try:
            log_probs = self.model.log_probs(outputs, parameters.requires_grad_(), batch.y)
        except ValueError:
            # A torch distribution refuses the parameters of a chain that has diverged.
            if len(whitened) == 1:
                return whitened.new_full((1,), torch.nan), torch.full_like(whitened, torch.nan)
            each = [self.gradient(chain[None], batch) for chain in whitened]
            return torch.cat([value for value, _ in each]), torch.cat([g for _, g in each])
        row_weights = (batch.weight * (len(self.rows) / len(batch))).to(log_probs.dtype)
        of_outputs, of_parameters = torch.autograd.grad(
            log_probs,
            [outputs, parameters],
            row_weights.expand_as(log_probs),
            materialize_grads=True,
        )
        gradient = torch.cat([pull_back(of_outputs), of_parameters], 1).mul_(self.prior.sd)
        return (log_probs.detach() @ row_weights).to(gradient.dtype), gradient

    def exact_gradient(self, whitened: Tensor) -> tuple[Tensor, Tensor]:
        """The same from all the rows."""
        value, gradient = whitened.new_zeros(len(whitened)), torch.zeros_like(whitened)
        for batch in self.rows.split(max(self.batch_size, defaults.ROWS_IN_A_BLOCK)):
            batch_value, batch_gradient = self.gradient(whitened, batch)
            value.add_(batch_value, alpha=len(batch) / len(self.rows))
            gradient.add_(batch_gradient, alpha=len(batch) / len(self.rows))
        return value, gradient

    def next_batch(self) -> Rows:
        if self.is_full_batch:
            return self.rows
        with drawing_from(self.generator):
            return self.rows[next(self._batches)]

    def noise(self, *shape: int) -> Tensor:
        return normal_noise(shape, self.prior.sd, self.generator)

    def _forward(self, weights: Tensor, batch: Rows) -> tuple[Tensor, Callable[[Tensor], Tensor]]:
        """The outputs, as a leaf, and the map from their gradient to that of the weights."""
        network, mlp = self.model.network, self._mlp
        if mlp is None:
            outputs = network.outputs(weights.requires_grad_(), batch.inputs)
            leaf = outputs.detach().requires_grad_()
            return leaf, lambda gradient: torch.autograd.grad(outputs, weights, gradient)[0]
        tensors = network.flat.split(weights)
        outputs = (mlp.forward(tensors, batch.inputs[0]) * network.scale).add_(network.shift)
        return outputs.requires_grad_(), lambda g: mlp.backward(tensors, g * network.scale)

    @cached_property
    def _mlp(self) -> BatchedMlp | None:
        network = self.model.network
        is_plain = BatchedMlp.fits(network.module) and self.rows.inputs[0].dim() == 2
        return BatchedMlp(network.module, network.flat) if is_plain else None

    @cached_property
    def _batches(self) -> Iterator[Tensor]:
        """All chains share them. Their size leaves few rows over, so an epoch's noise cancels."""
        n_batches = -(-len(self.rows) // self.batch_size)
        rows = torch.arange(len(self.rows), device=self.generator.device)
        return shuffled_batches(rows, len(rows) // n_batches)

    def _permutation(self, n: int) -> Tensor:
        return torch.randperm(n, generator=self.generator, device=self.generator.device)
