"""KL(posterior ‖ prior) for many tensors in one autograd node, with its gradient by hand."""

import math
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable
from torch.nn import functional

from bayes.priors import ScaleMixturePrior

# Below this, softplus(rho) is exp(rho) to float64's precision, and its square nears float32's end.
_SMALLEST_RHO = -40.0
# Below these log-odds the narrow component adds nothing, and exp would slow down on denormals.
_SMALLEST_LOG_ODDS = -30.0
_N_NOISE_VALUES = 1024


class FusedKL(torch.autograd.Function):
    """`apply(prior, members, *mus, *rhos)` gives the summed KL, in the shape `members`.

    With the prior's wide component (share a, sd s) and narrow one (share b, sd t),

        KL = KL(q ‖ N(0, s²)) − log a − E_q softplus(log(b s / a t) − w² (1/t² − 1/s²) / 2).

    Only the last term is sampled, and a Gaussian prior does not have it.
    """

    @staticmethod
    def forward(
        ctx: Any, prior: ScaleMixturePrior, members: tuple[int, ...], *tensors: Tensor
    ) -> Tensor:
        flat = [tensor.reshape(*members, -1) for tensor in tensors]
        n_layers = len(flat) // 2
        mu, rho = torch.cat(flat[:n_layers], -1), torch.cat(flat[n_layers:], -1)
        (wide_share, wide_sd), *narrow = prior.components
        precision = wide_sd**-2

        kl = -rho.sum(-1)
        kl += rho.clamp_(min=_SMALLEST_RHO).sum(-1)  # what the clamp takes from −log sd
        sd = functional.softplus(rho)
        terms = sd.log().addcmul_(sd, sd, value=-precision / 2)
        terms.addcmul_(mu, mu, value=-precision / 2)
        # The slopes are in units of `precision`, which saves two passes.
        sd_slope = torch.addcdiv(sd, sd.new_full((), -1 / precision), sd)
        if narrow:
            narrow_share, narrow_sd = narrow[0]
            gap = narrow_sd**-2 - precision
            peak_log_odds = math.log(narrow_share * wide_sd / (wide_share * narrow_sd))
            noise = _tiled_noise(mu)
            weight = torch.addcmul(mu, sd, noise)
            odds = torch.addcmul(mu.new_full((), peak_log_odds), weight, weight, value=-gap / 2)
            odds.clamp_(min=_SMALLEST_LOG_ODDS).exp_()
            total = odds + 1
            pull = odds.div_(total).mul_(weight)
            terms += total.log_()
            mu.add_(pull, alpha=gap / precision)
            sd_slope.addcmul_(pull, noise, value=gap / precision)

        ctx.save_for_backward(mu, sd_slope.mul_(rho.sigmoid_()))
        ctx.precision = precision
        ctx.shapes = [tensor.shape for tensor in tensors]
        ctx.sizes = [tensor.shape[-1] for tensor in flat[:n_layers]]
        return kl.sub_(terms.sub_(math.log(wide_sd / wide_share) - 0.5).sum(-1))

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        scale = grad.unsqueeze(-1) * ctx.precision
        parts = [
            part
            for slope in ctx.saved_tensors
            for part in (slope * scale).split_with_sizes(ctx.sizes, -1)
        ]
        return None, None, *map(Tensor.view, parts, ctx.shapes)


def _tiled_noise(like: Tensor) -> Tensor:
    """Noise along the last axis. The KL is a sum over weights, so repeats do not bias it."""
    n_weights = like.shape[-1]
    noise = like.new_empty(_N_NOISE_VALUES).normal_()
    return noise.expand(n_weights // _N_NOISE_VALUES + 1, -1).reshape(-1)[:n_weights]
