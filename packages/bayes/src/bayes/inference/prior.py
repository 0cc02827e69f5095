"""The prior on a model's vector, and the whitened coordinates in which every method works."""

import math
from collections import defaultdict
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _NormBase
from torch.nn.modules.conv import _ConvTransposeNd

from bayes.inference import defaults
from bayes.inference.model import Model
from bayes.posterior import BayesianModule
from bayes.priors import ScaleMixturePrior

STANDARD_NORMAL = ScaleMixturePrior(pi=1.0)
_NORMALISATIONS = (_NormBase, nn.LayerNorm, nn.GroupNorm, nn.RMSNorm)


@dataclass(frozen=True)
class VectorPrior:
    """`vector = mean + sd · whitened`, where `whitened` has mean 0 and variance 1.

    Attributes:
        families: the positions that have each prior, which is scaled to the variance 1.
        stride: the whitened size of a typical weight, which a vague prior makes small.
    """

    mean: Tensor
    sd: Tensor
    stride: Tensor
    families: dict[ScaleMixturePrior, Tensor]

    def vector(self, whitened: Tensor) -> Tensor:
        return torch.addcmul(self.mean, self.sd, whitened)

    def whitened(self, vector: Tensor) -> Tensor:
        return torch.where(self.sd > 0, (vector - self.mean) / self.sd, 0)


def vector_prior(model: Model, prior: ScaleMixturePrior | None) -> VectorPrior:
    """`prior` for every weight, or else a Bayesian layer's own, or one scaled to the fan-in."""
    start = model.start()
    mean, sd, typical = torch.zeros_like(start), torch.ones_like(start), torch.ones_like(start)
    families, end = defaultdict(list), 0
    for flat in (model.network.flat, model.likelihood_flat):
        owners = {position: (layer, name) for layer, name, position in reversed(flat.slots)}
        for position, tensor in enumerate(flat.tensors):
            (layer, name), own = owners[position], slice(end, end := end + tensor.numel())
            chosen = prior or (layer.prior if isinstance(layer, BayesianModule) else None)
            sd[own] = typical[own] = _default_sd(layer, name, tensor)
            if flat is model.likelihood_flat:
                chosen = None
                if model.likelihood_name == "gaussian":
                    mean[own] = start[own] + math.log(defaults.USUAL_NOISE / defaults.FIRST_NOISE)
                elif tensor.dim() < 2:
                    mean[own], sd[own] = start[own], defaults.LIKELIHOOD_PARAMETER_SD
            elif isinstance(layer, _NORMALISATIONS) and name == "weight":
                chosen, mean[own], sd[own] = None, 1.0, defaults.NORMALISATION_GAIN_SD
            elif chosen is not None:
                sd[own] = chosen.sd
            if (row := _padding_row(layer, name)) is not None:
                sd[own].view_as(tensor)[row] = 0
                mean[own].view_as(tensor)[row] = tensor.detach()[row]
            families[_whitened(chosen)].append(torch.arange(own.start, end, device=start.device))
    positions = {family: torch.cat(parts) for family, parts in families.items()}
    return VectorPrior(mean, sd, (typical / sd).clamp(max=1), positions)


def is_table(layer: nn.Module) -> bool:
    return isinstance(layer, nn.Embedding | nn.EmbeddingBag) or hasattr(layer, "n_embed")


def _default_sd(layer: nn.Module, name: str, tensor: Tensor) -> float:
    if tensor.dim() < 2 or is_table(layer) or "bias" in name:
        return 1.0
    fan_in = getattr(layer, "in_features", tensor[0].numel())
    if isinstance(layer, _ConvTransposeNd):
        fan_in = tensor[:, 0].numel() // layer.groups
    return 1 / math.sqrt(max(fan_in, 1))


def _padding_row(layer: nn.Module, name: str) -> int | None:
    """The row of a table that no gradient reaches, and that must stay as it is."""
    if name not in ("weight", "mu"):
        return None
    return getattr(layer, "padding_idx", getattr(layer, "padding_row", None))


def _whitened(prior: ScaleMixturePrior | None) -> ScaleMixturePrior:
    if prior is None or len(prior.components) == 1:
        return STANDARD_NORMAL
    return ScaleMixturePrior(prior.sigma_1 / prior.sd, prior.sigma_2 / prior.sd, prior.pi)
