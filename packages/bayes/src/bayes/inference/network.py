"""Any module as a function of a vector of weights, for many vectors at once."""

import copy
from collections.abc import Sequence
from threading import RLock

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from bayes.embedding import BayesianEmbedding
from bayes.inference.flat import Batched, FlatParameters
from bayes.posterior import BayesianModule

Inputs = tuple[Tensor, ...]
_KEYS_OF_A_TABLE = 2**40


class Network:
    """A private copy of a module, in which a row's output depends on that row and the weights only.

    Dropout is off, and batch normalisation has fixed statistics. A Bayesian layer's weights are its
    `mu`. The outputs are `shift + scale · module(*inputs)`, always as (rows, outputs).
    `trainable` and `dtype` replace the module's own, as a saved posterior needs.
    """

    def __init__(
        self,
        module: nn.Module,
        trainable: Sequence[str] | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        if not isinstance(module, nn.Module):
            raise TypeError(f"module must be a torch.nn.Module, got {type(module).__name__}")
        if any(map(nn.parameter.is_lazy, module.parameters())):
            raise ValueError("the module has lazy layers: call it once, so that they get shapes")
        self.module = copy.deepcopy(module).to(dtype=dtype).eval()
        if trainable is not None:
            for name, parameter in self.module.named_parameters():
                parameter.requires_grad_(name in trainable)
        for layer in self.module.modules():
            _make_deterministic(layer)
        self.flat = FlatParameters(self.module)
        if not self.flat.size:
            raise ValueError(f"{type(module).__name__} has no trainable parameter")
        kinds = {(tensor.dtype, tensor.device) for tensor in self.flat.tensors}
        self.dtype, self.device = kinds.pop()
        if kinds or self.dtype not in (torch.float32, torch.float64):
            raise ValueError("the parameters must be on one device, and all float32 or all float64")
        self.module.to(self.device)  # for the batch statistics that were just added
        self.shift = torch.zeros(1, dtype=self.dtype, device=self.device)
        self.scale = torch.ones_like(self.shift)
        #: The tables in which a category never seen in training is drawn from the prior.
        self.open_tables = [
            layer
            for layer in self.module.modules()
            if isinstance(layer, BayesianEmbedding) and layer.padding_idx is not None
        ]
        self._over_chains, self._over_rows = Batched(), Batched()
        self._lock = RLock()

    @torch.no_grad()
    def as_arguments(self, inputs: Inputs) -> Inputs:
        """`inputs` as the module takes them. Whole numbers are codes, unless it refuses those."""
        as_floats, errors = tuple(part.to(self.dtype) for part in inputs), []
        for candidate in (inputs, as_floats):
            try:
                self.call(self.flat.tensors, tuple(part[:2] for part in candidate))
                return candidate
            except (RuntimeError, IndexError) as error:
                errors.append(error)
        shapes = ", ".join(f"{tuple(part.shape)} of {part.dtype}" for part in inputs)
        raise ValueError(f"the module cannot take X, of shape {shapes}: {errors[0]}") from errors[0]

    def call(self, tensors: Sequence[Tensor], inputs: Inputs) -> Tensor:
        """The outputs, (rows, outputs), of one network."""
        with self._lock, self.flat.holding(tensors):
            outputs = self.module(*inputs)
        outputs = torch.addcmul(self.shift, self.scale, _as_rows(outputs, len(inputs[0])))
        self.flat.hold_for_backward(outputs, tensors)
        return outputs

    def outputs(self, weights: Tensor, inputs: Inputs) -> Tensor:
        """The differentiable outputs, (chains, rows, outputs), of `weights`, (chains, size)."""
        tensors = self.flat.split(weights)
        if len(weights) == 1:
            return self.call([tensor[0] for tensor in tensors], inputs)[None]
        return self._over_chains(lambda *own: self.call(own, inputs), *tensors)

    @torch.no_grad()
    def predict(self, weights: Tensor, key: Tensor, inputs: Inputs) -> Tensor:
        """The outputs of one draw, (size,). Its integer `key` fixes those of unseen categories."""
        with self._lock:
            try:
                for position, table in enumerate(self.open_tables):
                    table.held_draw = key + position * _KEYS_OF_A_TABLE
                return self.call(self.flat.split(weights), inputs)
            finally:
                for table in self.open_tables:
                    table.held_draw = None

    @torch.inference_mode(False)
    @torch.enable_grad()
    def jacobian(self, weights: Tensor, positions: list[int], inputs: Inputs) -> Tensor:
        """(rows, outputs, ·): the outputs' gradients in the tensors at `positions`, flattened."""
        inputs = tuple(part.clone() for part in inputs)  # Autograd refuses inference tensors.
        tensors, n_rows = self.flat.split(weights.clone()), len(inputs[0])
        copies = [tensors[p].expand(n_rows, *tensors[p].shape).requires_grad_() for p in positions]

        def one_row(*own: Tensor) -> Tensor:
            replaced = dict(enumerate(tensors)) | dict(zip(positions, own, strict=False))
            row = tuple(part[None] for part in own[len(positions) :])
            return self.call(list(replaced.values()), row)[0]

        gradients = []
        with self._lock:  # The backward passes put weights into the module too.
            for total in self._over_rows(one_row, *copies, *inputs).sum(0):
                parts = torch.autograd.grad(
                    total, copies, retain_graph=True, materialize_grads=True
                )
                gradients.append(torch.cat([part.reshape(n_rows, -1) for part in parts], 1))
        return torch.stack(gradients, 1)

    @torch.no_grad()
    def fix_batch_statistics(self, inputs: Inputs) -> None:
        """Give each batch normalisation that never saw a row the statistics of `inputs`."""
        layers = [layer for layer in self.module.modules() if isinstance(layer, _BatchNorm)]
        new_layers = [layer for layer in layers if layer.num_batches_tracked == 0]
        if not new_layers or len(inputs[0]) == 1:
            return
        for layer in new_layers:
            layer.training, layer.momentum = True, None
        self.module(*inputs)
        for layer in new_layers:
            layer.training = False


def _make_deterministic(layer: nn.Module) -> None:
    if isinstance(layer, BayesianModule):
        layer.held_draw = None
        layer.rho.requires_grad_(False).fill_(-torch.inf)
    if isinstance(layer, nn.Embedding | nn.EmbeddingBag | BayesianEmbedding):
        layer.sparse = False
    if isinstance(layer, nn.RNNBase):
        layer.training, layer.dropout = True, 0.0  # cuDNN has no backward pass in `eval()` mode.
    if isinstance(layer, _BatchNorm) and layer.running_mean is None:
        zeros = (
            torch.zeros(layer.num_features) if layer.weight is None else layer.weight.detach() * 0
        )
        layer.running_mean, layer.running_var = zeros, zeros + 1
        layer.num_batches_tracked = zeros.new_zeros((), dtype=torch.long)
        layer.track_running_stats = True


def _as_rows(outputs: object, n_rows: int) -> Tensor:
    if not isinstance(outputs, Tensor):
        raise TypeError(f"the module must return one tensor, got a {type(outputs).__name__}")
    if outputs.dim() == 2 and len(outputs) == n_rows:
        return outputs
    if outputs.dim() == 3 and outputs.shape[:2] == (1, n_rows):
        return outputs[0]
    if outputs.dim() < 2 and n_rows in (1, outputs.numel()):  # The module has squeezed them.
        return outputs.reshape(n_rows, -1 if n_rows else 1)
    raise ValueError(
        f"the module must return the shape (rows, outputs) or (rows,), "
        f"but gave {tuple(outputs.shape)} for {n_rows} rows"
    )
