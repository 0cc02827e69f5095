"""The Bayesian linear layer, trained by local reparameterisation (Kingma et al. 2015)."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable
from torch.nn import functional

from bayes.checks import check_counts
from bayes.noise import row_noise
from bayes.posterior import BayesianModule
from bayes.priors import ScaleMixturePrior

_SMALLEST_VARIANCE = 1e-30


class BayesianLinear(BayesianModule):
    """A linear layer with a Gaussian posterior on every weight and bias.

    It maps (..., in) to (..., out). With `n_members=M` it is M independent layers, and maps
    (M, B, in) or (B, in) to (M, B, out). `fan_in_init` draws the means with sd `in ** -0.5`
    instead of 0.1.

    The parameters `mu` and `rho` are ([M,] in + 1, out), with the bias as the last row if there is
    one. `weight_mu` and `weight_rho`, ([M,] out, in), `bias_mu` and `bias_rho` are views of them.

    >>> layer = BayesianLinear(3, 2, n_members=4)
    >>> layer(torch.randn(5, 3)).shape, layer.kl_divergence().shape
    (torch.Size([4, 5, 2]), torch.Size([4]))
    """

    def __init__(
        self,
        in_features: int,
        out_features: int,
        use_bias: bool = True,
        prior_sigma_1: float = 1.0,
        prior_sigma_2: float = 0.002,
        prior_pi: float = 0.8,
        posterior_mu_init: float = 0.0,
        posterior_rho_init: float = -7.0,
        *,
        n_members: int | None = None,
        fan_in_init: bool = False,
    ) -> None:
        check_counts(in_features=in_features, out_features=out_features)
        super().__init__(
            (in_features + bool(use_bias), out_features),
            ScaleMixturePrior(prior_sigma_1, prior_sigma_2, prior_pi),
            posterior_mu_init,
            posterior_rho_init,
            n_members=n_members,
        )
        self.in_features = in_features
        self.out_features = out_features
        self.use_bias = use_bias
        if fan_in_init:
            torch.nn.init.normal_(self.mu, posterior_mu_init, in_features**-0.5)

    @property
    def weight_mu(self) -> Tensor:
        return self.mu[..., : self.in_features, :].mT

    @property
    def weight_rho(self) -> Tensor:
        return self.rho[..., : self.in_features, :].mT

    @property
    def bias_mu(self) -> Tensor | None:
        return self.mu[..., -1, :] if self.use_bias else None

    @property
    def bias_rho(self) -> Tensor | None:
        return self.rho[..., -1, :] if self.use_bias else None

    def forward(self, x: Tensor) -> Tensor:
        weights = self.mu if self.held_draw is None else self.held_draw
        stack = weights.shape[:-2]
        self._check_shape(x, stack)
        if not stack and x.dim() != 2:
            return self.forward(x.reshape(-1, x.shape[-1])).view(*x.shape[:-1], self.out_features)
        if x.shape[:-2] != stack:
            x = x.expand(*stack, -1, -1)
        if self.training and self.held_draw is None:
            return self._sample_output(x)
        if len(stack) == 2:
            return _affine(x.flatten(0, 1), weights.flatten(0, 1)).unflatten(0, stack)
        return _affine(x, weights)

    def _sample_output(self, x: Tensor) -> Tensor:
        device = x.device.type
        if torch.amp.is_autocast_available(device) and torch.is_autocast_enabled(device):
            with torch.autocast(device, enabled=False):  # variances underflow in half precision
                return self._sample_output(x.to(self.mu.dtype))
        return _LocalReparameterisation.apply(x, self.mu, self.rho)

    def _check_shape(self, x: Tensor, stack: torch.Size) -> None:
        fits = x.shape[-1:] == (self.in_features,)
        if stack:
            sizes = zip(reversed(x.shape[:-2]), reversed(stack), strict=False)
            fits &= 2 <= x.dim() <= len(stack) + 2 and all(got in (1, n) for got, n in sizes)
        if not fits:
            leading = "".join(f"{size}, " for size in stack) + "rows" if stack else "..."
            raise ValueError(
                f"expected an input of shape ({leading}, {self.in_features}), got {tuple(x.shape)}"
            )

    def extra_repr(self) -> str:
        return f"{self.in_features}, {self.out_features}, members={self.members}, {self.prior}"


def _affine(x: Tensor, weights: Tensor) -> Tensor:
    """`x @ weights`, plus the last row of `weights` if it has one more than `x` has columns."""
    width = x.shape[-1]
    if weights.shape[-2] == width:
        return x @ weights
    matrix, bias = weights.split_with_sizes((width, 1), -2)
    return (torch.addmm if x.dim() == 2 else torch.baddbmm)(bias, x, matrix)


class _LocalReparameterisation(torch.autograd.Function):
    """Samples `N(x @ mu, x² @ sigma²)`: the output's law if each row drew its own weights."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, mu: Tensor, rho: Tensor) -> Tensor:
        ctx.width = x.shape[-1]
        if mu.shape[-2] > ctx.width:
            x = torch.constant_pad_nd(x, (0, 1), 1.0)
        sigma = functional.softplus(rho)
        x_squared, variance = x * x, sigma * sigma
        output_sd = (x_squared @ variance).clamp_(min=_SMALLEST_VARIANCE).sqrt_()
        noise = row_noise(output_sd)
        output = (x @ mu).addcmul_(output_sd, noise)
        noise_over_sd = torch.div(noise, output_sd, out=output_sd)
        ctx.save_for_backward(x, x_squared, mu, rho, sigma, variance, noise_over_sd)
        return output

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, Tensor, Tensor | None]:
        x, x_squared, mu, rho, sigma, variance, noise_over_sd = ctx.saved_tensors
        # Twice the gradient of the output's variance; the 2 cancels in both squares below.
        spread_grad = grad * noise_over_sd
        x_grad = rho_grad = None
        if ctx.needs_input_grad[0]:
            width = ctx.width
            x_grad = (grad @ mu.narrow(-2, 0, width).mT).addcmul_(
                spread_grad @ variance.narrow(-2, 0, width).mT, x.narrow(-1, 0, width)
            )
        if ctx.needs_input_grad[2]:
            rho_grad = (x_squared.mT @ spread_grad).mul_(sigma).mul_(rho.sigmoid())
        return x_grad, x.mT @ grad, rho_grad
