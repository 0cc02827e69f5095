"""KL(posterior ‖ prior) for many tensors in one autograd node, with its gradient by hand."""

import math
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable
from torch.nn import functional

from bayes.noise import current_generator
from bayes.priors import ScaleMixturePrior

# Below this, softplus(rho) is exp(rho) to float64's precision, and its square nears float32's end.
_SMALLEST_RHO = -40.0
# Below these log-odds the narrow component adds nothing, and exp would slow down on denormals.
SMALLEST_LOG_ODDS = -30.0
_N_NOISE_VALUES = 1024

# A table with more weights than this (for each member) estimates its KL from a sample of them.
_LARGEST_WHOLE_TABLE = 2**14
# Sparse optimisers pay for every row that has a gradient, so their sample is smaller.
_DENSE_SAMPLE_SIZE, _SPARSE_SAMPLE_SIZE = 2**12, 2**10
# Dense momentum decays into slow denormal numbers in rows that wait much longer for a gradient.
_LONGEST_DENSE_STRIDE = 200
_WEIGHTS_IN_A_CACHE_LINE = 16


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
        # One buffer holds the parameters at first, and their slopes in the end.
        slopes = torch.cat(flat, -1)
        mu, rho = slopes.tensor_split(2, -1)
        (wide_share, wide_sd), *narrow = prior.components
        precision = wide_sd**-2

        bounded_rho = rho.clamp(min=_SMALLEST_RHO)
        sd = functional.softplus(bounded_rho)
        # log sd is never above rho, and equals it wherever the bound applies.
        terms = sd.log().clamp_(max=rho)
        terms.addcmul_(sd, sd, value=-precision / 2).addcmul_(mu, mu, value=-precision / 2)
        # The slopes are in units of `precision`, which makes `mu` its own slope.
        sd_slope = torch.addcdiv(sd, sd.new_full((), -1 / precision), sd, out=rho)
        if narrow:
            narrow_share, narrow_sd = narrow[0]
            gap = narrow_sd**-2 - precision
            peak_log_odds = math.log(narrow_share * wide_sd / (wide_share * narrow_sd))
            noise = _tiled_noise(mu)
            weight = torch.addcmul(mu, sd, noise, out=sd)
            odds = torch.addcmul(mu.new_full((), peak_log_odds), weight, weight, value=-gap / 2)
            pull = weight.mul_(odds.clamp_(min=SMALLEST_LOG_ODDS).exp_())
            pull /= odds.add_(1)
            terms += odds.log_()
            mu.add_(pull, alpha=gap / precision)
            sd_slope.addcmul_(pull, noise, value=gap / precision)

        sd_slope *= bounded_rho.sigmoid_()
        ctx.save_for_backward(slopes)
        ctx.precision = precision
        ctx.shapes = [tensor.shape for tensor in tensors]
        ctx.sizes = [tensor.shape[-1] for tensor in flat]
        return terms.sub_(math.log(wide_sd / wide_share) - 0.5).sum(-1).neg_()

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        scale = grad.unsqueeze(-1) * ctx.precision
        parts = (ctx.saved_tensors[0] * scale).split_with_sizes(ctx.sizes, -1)
        return None, None, *map(Tensor.view, parts, ctx.shapes)


def _tiled_noise(like: Tensor) -> Tensor:
    """Noise along the last axis. The KL is a sum over weights, so repeats do not bias it."""
    n_weights = like.shape[-1]
    noise = like.new_empty(_N_NOISE_VALUES).normal_(generator=current_generator())
    return torch.cat([noise] * (n_weights // _N_NOISE_VALUES + 1))[:n_weights]


def sample_rows(n_rows: int, width: int, sparse: bool, device: torch.device) -> tuple[Tensor, int]:
    """Rows of a table to take the KL of, and `stride`: each row had the chance 1 / `stride`."""
    n_weights = n_rows * width
    if n_weights <= _LARGEST_WHOLE_TABLE:
        return torch.arange(n_rows, device=device), 1
    if sparse:
        stride = n_weights // _SPARSE_SAMPLE_SIZE
    else:
        stride = min(n_weights // _DENSE_SAMPLE_SIZE, _LONGEST_DENSE_STRIDE)
    # Every `stride`-th run of rows, from a random start.
    run = max(1, _WEIGHTS_IN_A_CACHE_LINE // width)
    stride = min(stride, n_rows // run)
    generator = current_generator()
    source = "cpu" if generator is None else generator.device
    first = int(torch.randint(stride, (), generator=generator, device=source)) * run
    starts = torch.arange(first, n_rows, stride * run, device=device)
    rows = (starts.unsqueeze(1) + torch.arange(run, device=device)).flatten()
    return rows[rows < n_rows], stride
