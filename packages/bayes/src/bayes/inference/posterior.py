"""What `bayes.fit` returns, and its file."""

import os
from typing import Any

import torch
from torch import Tensor, nn
from torch.distributions import Distribution

from bayes.checks import check_counts
from bayes.inference import storage
from bayes.inference.approximations import Approximation, Draws, MeanField
from bayes.inference.linearised import Linearised
from bayes.inference.model import LikelihoodChoice, Model
from bayes.inference.network import Inputs, Network
from bayes.inference.rows import checked_inputs

_VERSION = 1
_APPROXIMATIONS: dict[str, type[Approximation]] = {
    "sampling": Draws,
    "ensemble": Draws,
    "variational": MeanField,
    "laplace": Linearised,
}


class Posterior:
    """A distribution over a module's weights, on the module's device and in its dtype.

    Draws come from a stream of the posterior's own, which the fit's `seed` fixes, or from a given
    `generator`. Sampling and ensembles store their draws, and repeat them if asked for more.

    Attributes:
        method: the method that made it.
        warnings: sentences on anything that makes it doubtful; empty if nothing does.
    """

    def __init__(
        self,
        model: Model,
        approximation: Approximation,
        *,
        method: str,
        warnings: list[str],
        seed: int,
        row_shapes: list[list[int]],
    ) -> None:
        self.method, self.warnings = method, warnings
        self._model, self._approximation = model, approximation
        self._seed, self._row_shapes = seed, row_shapes
        self._generator = torch.Generator().manual_seed(seed)

    @torch.no_grad()
    def sample_predictions(
        self, X: Any, n: int, *, generator: torch.Generator | None = None
    ) -> Tensor:
        """The outputs of `n` draws, (n, rows, outputs). Each is one function, for all the rows.

        They have no noise. Means are in the targets' own units.
        """
        check_counts(n=n)
        model, approximation, inputs = self._model, self._approximation, self._checked(X)
        blocks = approximation.draw_in_blocks(model, n, generator or self._generator)
        return torch.cat([approximation.outputs(model, *block, inputs) for block in blocks])

    @torch.no_grad()
    def predictive(self, X: Any) -> Distribution:
        """The targets' distribution, noise included, of batch shape (rows,). Calls agree."""
        generator = torch.Generator().manual_seed(self._seed)
        return self._approximation.predictive(self._model, self._checked(X), generator)

    def sample_weights(
        self, n: int, *, generator: torch.Generator | None = None
    ) -> dict[str, Tensor]:
        """`n` draws of each trainable parameter, (n, *shape), by its name in `named_parameters`.

        A Bayesian layer's weights have the name of its `mu`, and the likelihood's parameters the
        prefix `likelihood.`. A draw predicts `output_shift + output_scale * module(X)`, in the
        `eval()` mode of `self.module`. Laplace's draws belong in the network linearised at `mode`:
        in the network itself they predict far worse.
        """
        check_counts(n=n)
        return self._by_name(self._approximation.draw(n, generator or self._generator)[0])

    @property
    def mode(self) -> dict[str, Tensor] | None:
        """The parameters at which Laplace linearised the network; None for other methods."""
        if isinstance(self._approximation, Linearised):
            return self._by_name(self._approximation.mode.clone())
        return None

    @property
    def module(self) -> nn.Module:
        """The posterior's own copy of the module, with its frozen weights and batch statistics."""
        return self._model.network.module

    @property
    def output_shift(self) -> Tensor:
        """What is added to the module's outputs: the targets' mean if they were standardised."""
        return self._model.network.shift.expand(self._model.n_outputs).clone()

    @property
    def output_scale(self) -> Tensor:
        """What multiplies the module's outputs: the targets' sd if they were standardised."""
        return self._model.network.scale.expand(self._model.n_outputs).clone()

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a safetensors file, which holds no code and no pickle. `bayes.load` reads it."""
        model = self._model
        header = {
            "version": _VERSION,
            "likelihood": model.likelihood_name,
            "n_outputs": model.n_outputs,
            "trainable": model.network.flat.names,
            "likelihood_trainable": model.likelihood_flat.names,
            "posterior": {
                "method": self.method,
                "warnings": self.warnings,
                "seed": self._seed,
                "row_shapes": self._row_shapes,
            },
        }
        groups = {
            "module": self.module.state_dict(),
            "likelihood": model.likelihood.state_dict(),
            "approximation": vars(self._approximation),
            "outputs": {"shift": model.network.shift, "scale": model.network.scale},
        }
        tensors = {f"{group}/{k}": v for group, own in groups.items() for k, v in own.items()}
        storage.write(path, header, tensors)

    def __repr__(self) -> str:
        n_weights = self._model.sizes[0]
        return f"Posterior({self.method!r}, {n_weights:,} weights, {len(self.warnings)} warnings)"

    def _checked(self, X: Any) -> Inputs:
        inputs = checked_inputs(X, self._model.network)
        shapes = [list(part.shape[1:]) for part in inputs]
        # Sequences and images may change in size, which the module is left to judge.
        is_table = all(len(shape) < 2 for shape in self._row_shapes)
        if is_table and shapes != self._row_shapes and inputs[0].is_floating_point():
            raise ValueError(
                f"a row of X had the shape {', '.join(map(str, self._row_shapes))} in the fit, "
                f"but now has {', '.join(map(str, shapes))}"
            )
        return self._model.network.as_arguments(inputs)

    def _by_name(self, vectors: Tensor) -> dict[str, Tensor]:
        network, likelihood = self._model.network.flat, self._model.likelihood_flat
        weights, parameters = vectors.split_with_sizes(self._model.sizes, -1)
        names = [*network.names, *(f"likelihood.{name}" for name in likelihood.names)]
        return dict(zip(names, network.split(weights) + likelihood.split(parameters), strict=True))


def load(
    path: str | os.PathLike[str], module: nn.Module, likelihood: LikelihoodChoice | None = None
) -> Posterior:
    """Read what `Posterior.save` wrote, onto the device of `module`, which is left as it is.

    A file holds no code. So give a module that is built as the fitted one was, with any weights,
    and give the likelihood again if it was your own.
    """
    header, tensors = storage.read(path)
    if header["version"] > _VERSION:
        raise ValueError(f"{path} was saved by a later release of bayes: upgrade to read it")
    likelihood = header["likelihood"] or likelihood
    if likelihood is None:
        raise ValueError(
            f"{path} was fitted with a likelihood of your own: pass it as `likelihood`"
        )
    network = Network(module, header["trainable"], tensors["outputs/shift"].dtype)
    model = Model(network, likelihood, header["n_outputs"])

    def group(prefix: str) -> dict[str, Tensor]:
        named = ((name.partition("/"), tensor) for name, tensor in tensors.items())
        return {name: t.to(network.device) for (own, _, name), t in named if own == prefix}

    try:
        network.module.load_state_dict(group("module"))
        model.likelihood.load_state_dict(group("likelihood"))
    except RuntimeError as error:
        raise ValueError(f"{path} was fitted to another module or likelihood: {error}") from error
    trainable = [network.flat.names, model.likelihood_flat.names]
    if trainable != [header["trainable"], header["likelihood_trainable"]]:
        raise ValueError(f"{path} was fitted with other parameters tied, frozen or first in order")
    network.shift, network.scale = group("outputs")["shift"], group("outputs")["scale"]
    approximation = _APPROXIMATIONS[header["posterior"]["method"]](**group("approximation"))
    return Posterior(model, approximation, **header["posterior"])
