"""`bayesify`: a posterior on the weights of any network, which keeps its own code."""

import copy
import warnings
from collections.abc import Container, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils import parametrize

from bayes.checks import check_counts
from bayes.elbo import BaseBayesianModel
from bayes.posterior import BayesianModule, fixed_draw
from bayes.priors import ScaleMixturePrior
from bayes.recompute import during_backward, is_in_backward

_LAYERS = (
    *(nn.Linear, nn.Embedding, nn.MultiheadAttention),
    *(nn.Conv1d, nn.Conv2d, nn.Conv3d),
    *(nn.ConvTranspose1d, nn.ConvTranspose2d, nn.ConvTranspose3d),
)


def bayesify(
    module: nn.Module,
    *,
    prior_sigma_1: float = 1.0,
    prior_sigma_2: float = 0.002,
    prior_pi: float = 0.8,
    posterior_rho_init: float = -7.0,
) -> "BayesianNetwork":
    """A copy of `module` whose linear, embedding, convolution and attention weights are Bayesian.

    The posterior is centred on the present weights, with the sd `softplus(posterior_rho_init)`, so
    in `eval()` mode the copy predicts as `module` does. Tied weights stay tied. Frozen ones, and
    those of other layers, stay as they are; a warning names any trainable matrix among them, such
    as a recurrent layer's. The copy is in the same mode as `module`.

    >>> network, x = nn.Sequential(nn.Linear(3, 8), nn.ReLU(), nn.Linear(8, 2)), torch.randn(5, 3)
    >>> model = bayesify(network)
    >>> torch.equal(model.eval()(x), network(x)), model.sample_predictions(x, 20).shape
    (True, torch.Size([20, 5, 2]))
    """
    prior = ScaleMixturePrior(prior_sigma_1, prior_sigma_2, prior_pi)
    for name, layer in module.named_modules():
        if isinstance(layer, _LAYERS) and not _has_plain_weights(layer):
            raise ValueError(
                f"{name or type(layer).__name__} has no plain weights: run a lazy layer once, and "
                "remove weight or spectral normalisation, pruning and parametrisations"
            )
    network = copy.deepcopy(module)
    posteriors: dict[Tensor, _Weights] = {}
    for layer in network.modules():
        if isinstance(layer, _LAYERS):
            for weight in layer.parameters(recurse=False):
                if weight.requires_grad and weight not in posteriors:
                    posteriors[weight] = _Weights(weight, prior, posterior_rho_init)
        if isinstance(layer, nn.Embedding) and layer.weight in posteriors:
            # A draw touches every row, so its gradient is dense.
            layer.sparse, posteriors[layer.weight].padding_row = False, layer.padding_idx
    if not posteriors:
        raise ValueError(
            f"{type(module).__name__} has no trainable Linear, Embedding or Conv layer. "
            "bayes.fit puts a posterior on the weights of any layer"
        )
    _warn_of_plain_matrices(network, posteriors)
    # Replacing the tensors, not the layers, also reaches code that reads `layer.weight` itself, as
    # attention and the transformers' fused pass do.
    for layer in list(network.modules()):
        for name, weight in list(layer.named_parameters(recurse=False, remove_duplicate=False)):
            if weight in posteriors:
                parametrize.register_parametrization(layer, name, posteriors[weight], unsafe=True)
    model = BayesianNetwork(network)
    model.training = module.training
    return model


def _warn_of_plain_matrices(network: nn.Module, converted: Container[Tensor]) -> None:
    names = [
        f"{prefix}.{name}".lstrip(".")
        for prefix, layer in network.named_modules()
        if not isinstance(layer, BayesianModule | nn.LayerNorm)
        for name, weight in layer.named_parameters(recurse=False)
        if weight.requires_grad and weight.dim() > 1 and weight not in converted
    ]
    if names:
        warnings.warn(
            f"bayesify leaves {', '.join(names)} without a posterior: it converts only linear, "
            "embedding, convolution and attention layers. bayes.fit takes any layer, recurrent "
            "ones included",
            stacklevel=3,
        )


def _has_plain_weights(layer: nn.Module) -> bool:
    weight = layer.out_proj.weight if isinstance(layer, nn.MultiheadAttention) else layer.weight
    return isinstance(weight, nn.Parameter) and not nn.parameter.is_lazy(weight)


class _Weights(BayesianModule):
    """A parametrisation with no original: it gives the held draw, a new one, or the means."""

    def __init__(self, weight: Tensor, prior: ScaleMixturePrior, rho: float) -> None:
        with torch.device("meta"):  # The base's random start would only be thrown away.
            super().__init__(tuple(weight.shape), prior, posterior_rho_init=rho)
        self.mu = nn.Parameter(weight.detach().contiguous())
        self.rho = nn.Parameter(torch.full_like(self.mu, rho))
        self.padding_row: int | None = None
        self.backward_draw: Tensor | None = None

    @property
    def sigma(self) -> Tensor:
        sigma = super().sigma
        return sigma if self.padding_row is None else sigma * self._is_learned()[:, None]

    def forward(self) -> Tensor:
        if self.held_draw is not None or not is_in_backward():
            return self.current()
        if self.backward_draw is not None:
            return self.backward_draw
        if self.training:
            raise RuntimeError(
                "activation checkpointing needs the draw that the forward pass used: call the "
                "whole model, and take the loss from what it returns"
            )
        return self.mu

    def current(self) -> Tensor:
        if self.held_draw is None:
            return self._draw((), None) if self.training else self.mu
        if self.held_draw.shape != self.mu.shape:
            raise ValueError("under fixed_draw with n_draws, call the whole model and not a part")
        return self.held_draw

    def right_inverse(self, weight: Tensor) -> tuple[()]:
        self.mu.detach().copy_(weight)
        return ()

    def _kl_inputs(self) -> tuple[Tensor, Tensor, int]:
        if self.padding_row is None:
            return super()._kl_inputs()
        return self.mu[self._is_learned()], self.rho[self._is_learned()], 1

    def _is_learned(self) -> Tensor:
        return torch.arange(len(self.mu), device=self.mu.device).ne(self.padding_row or 0)


class BayesianNetwork(BaseBayesianModel):
    """What `bayesify` returns. It is called as the original is; the converted copy is `network`.

    In `train()` mode each call makes one draw of the weights, for all its rows.
    """

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        posteriors = [layer for layer in self.modules() if isinstance(layer, _Weights)]
        held: list[Any] = [posterior.held_draw for posterior in posteriors]

        def call(draws: Sequence[Tensor]) -> Any:
            with _holding(posteriors, draws):
                outputs = self.network(*args, **kwargs)
            during_backward(
                outputs,
                lambda: _put(posteriors, "backward_draw", draws),
                lambda: _put(posteriors, "backward_draw", [None] * len(draws)),
            )
            return outputs

        if held[0] is not None and held[0].dim() > posteriors[0].mu.dim():
            return torch.stack([call(draws) for draws in zip(*held, strict=True)])
        # A weight that is read twice must be the same draw both times.
        return call([posterior.current() for posterior in posteriors])

    @torch.no_grad()
    def sample_predictions(
        self, input: Tensor, n_samples: int, *, generator: torch.Generator | None = None
    ) -> Tensor:
        """The outputs under `n_samples` draws of the weights, (n_samples, *output's shape).

        `input` is passed whole, since its first axis need not be the batch.
        """
        check_counts(n_samples=n_samples)
        outputs = []
        for _ in range(n_samples):
            with fixed_draw(self, generator=generator):
                outputs.append(self(input))
        return torch.stack(outputs)


@contextmanager
def _holding(posteriors: Sequence[_Weights], draws: Sequence[Tensor]) -> Iterator[None]:
    earlier = [posterior.held_draw for posterior in posteriors]
    try:
        _put(posteriors, "held_draw", draws)
        yield
    finally:
        _put(posteriors, "held_draw", earlier)


def _put(posteriors: Sequence[_Weights], name: str, draws: Sequence[Tensor | None]) -> None:
    # Through `vars`, or a mean, which is a parameter, would be registered under a second name.
    for posterior, draw in zip(posteriors, draws, strict=True):
        vars(posterior)[name] = draw
