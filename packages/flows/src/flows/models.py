"""Whole flows. Each only assembles conditioners, elementwise maps and the layers between them."""

import math
from typing import Any

import torch
from torch import nn
from torch.distributions import Distribution

from flows.checks import check_at_least
from flows.coupling import LinearMaskedCoupling
from flows.elementwise import Affine, Chain, ElementwiseMap
from flows.flow import Flow
from flows.linear import LULinear
from flows.made import MADE
from flows.mixture import GaussianMixture
from flows.normalization import ActNorm, BatchNorm
from flows.spline import Spline
from flows.tails import HeavyTails

# A shift and a scale that grew with large inputs would make the map too ill-conditioned to invert.
_REACH = 8.0


class _BlockFlow(Flow):
    """`n_blocks` conditioners with one elementwise map, each followed by the chosen extras."""

    def __init__(
        self,
        n_blocks: int,
        input_size: int,
        hidden_size: int,
        n_hidden: int,
        cond_label_size: int | None,
        *,
        spline: Spline | None = None,
        coupling: bool = False,
        activation: str = "relu",
        input_order: str = "sequential",
        batch_norm: bool,
        actnorm: bool,
        lu: bool,
        mixture_components: int | None,
        heavy_tails: bool,
        base: Distribution | None,
        reach: float,
    ) -> None:
        check_at_least(1, n_blocks=n_blocks, input_size=input_size)
        if not reach > 0:
            raise ValueError(f"reach must be positive, got {reach}")
        if coupling and input_order != "sequential":
            raise ValueError(f"a coupling flow's input_order is sequential, got {input_order!r}")
        # However deep, the blocks stretch by at most e^20 together, so 1e6 squared fits float32.
        affine = Affine(max_log_scale=min(6.0, 20 / n_blocks))
        elementwise: ElementwiseMap = affine if spline is None else Chain(affine, spline)
        sizes = (input_size, hidden_size, n_hidden)
        extras = [
            layer
            for layer, wanted in ((BatchNorm, batch_norm), (ActNorm, actnorm), (LULinear, lu))
            if wanted
        ]
        degrees = None

        def next_made(elementwise: ElementwiseMap) -> MADE:
            nonlocal degrees
            made = MADE(
                *sizes,
                cond_label_size,
                activation,
                input_order,
                degrees,
                elementwise=elementwise,
                reach=reach,
            )
            degrees = input_size - 1 - made.input_degrees
            return made

        layers: list[nn.Module] = [HeavyTails(input_size)] if heavy_tails else []
        for block in range(n_blocks):
            if coupling:
                # A lone variable has no partner to alternate with: every block changes it.
                mask = [(i + block) % 2 if input_size > 1 else 0 for i in range(input_size)]
                layers.append(
                    LinearMaskedCoupling(
                        *sizes,
                        mask,
                        cond_label_size,
                        elementwise=elementwise,
                        activation=activation,
                        reach=reach,
                    )
                )
            else:
                layers.append(next_made(elementwise))
            layers += [extra(input_size) for extra in extras]
        if mixture_components is not None:
            layers.append(next_made(GaussianMixture(mixture_components)))
        super().__init__(layers, input_size, cond_label_size, base=base)

    def _conditioners(self) -> list[MADE | LinearMaskedCoupling]:
        return [layer for layer in self.net if isinstance(layer, MADE | LinearMaskedCoupling)]

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        """Weights hold only for the reach that they were trained with. No entry means no limit."""
        super()._save_to_state_dict(destination, prefix, keep_vars)
        if (reach := self._conditioners()[0].reach) < math.inf:
            destination[f"{prefix}reach"] = torch.tensor(reach, dtype=torch.float64, device="cpu")

    def _load_from_state_dict(self, state_dict: Any, prefix: str, *rest: Any) -> None:
        # A partial load that leaves the conditioners' weights alone leaves their reach alone too.
        conditioners = self._conditioners()
        own = [f"{prefix}{name}." for name, part in self.named_modules() if part in conditioners]
        if any(key.startswith((f"{prefix}reach", *own)) for key in state_dict):
            reach = float(state_dict.pop(f"{prefix}reach", math.inf))
            for conditioner in conditioners:
                conditioner.reach = reach
        super()._load_from_state_dict(state_dict, prefix, *rest)


class MAF(_BlockFlow):
    """Affine `MADE` blocks, the variables' order reversed from each to the next.

    A block is followed by a `BatchNorm`, an `ActNorm` and an `LULinear`, as far as `batch_norm`,
    `actnorm` and `lu` ask. `mixture_components` ends the flow in a mixture-of-Gaussians MADE,
    and `heavy_tails` starts it with `HeavyTails`. `base` is the noise's distribution, as in `Flow`.
    The networks read a variable as it is within `reach` of zero, and logarithmically beyond, which
    keeps a float32 round trip of large inputs accurate.

    >>> flow = MAF(2, 3, 16, 1).eval()
    >>> flow.log_prob(flow.sample(5)).shape
    torch.Size([5])
    """

    def __init__(
        self,
        n_blocks: int,
        input_size: int,
        hidden_size: int,
        n_hidden: int,
        cond_label_size: int | None = None,
        activation: str = "relu",
        input_order: str = "sequential",
        batch_norm: bool = True,
        *,
        actnorm: bool = False,
        lu: bool = False,
        mixture_components: int | None = None,
        heavy_tails: bool = False,
        base: Distribution | None = None,
        reach: float = _REACH,
    ) -> None:
        super().__init__(
            *(n_blocks, input_size, hidden_size, n_hidden, cond_label_size),
            activation=activation,
            input_order=input_order,
            batch_norm=batch_norm,
            actnorm=actnorm,
            lu=lu,
            mixture_components=mixture_components,
            heavy_tails=heavy_tails,
            base=base,
            reach=reach,
        )


class RealNVP(_BlockFlow):
    """Affine coupling blocks that change the even and odd variables in turn. Options as `MAF`'s.

    >>> import torch
    >>> RealNVP(2, 3, 16, 1, cond_label_size=2).sample(5, torch.randn(4, 2)).shape
    torch.Size([5, 4, 3])
    """

    def __init__(
        self,
        n_blocks: int,
        input_size: int,
        hidden_size: int,
        n_hidden: int,
        cond_label_size: int | None = None,
        batch_norm: bool = True,
        *,
        actnorm: bool = False,
        lu: bool = False,
        mixture_components: int | None = None,
        heavy_tails: bool = False,
        base: Distribution | None = None,
        reach: float = _REACH,
    ) -> None:
        super().__init__(
            *(n_blocks, input_size, hidden_size, n_hidden, cond_label_size),
            coupling=True,
            batch_norm=batch_norm,
            actnorm=actnorm,
            lu=lu,
            mixture_components=mixture_components,
            heavy_tails=heavy_tails,
            base=base,
            reach=reach,
        )


class NSF(_BlockFlow):
    """A neural spline flow: autoregressive blocks, or `coupling` ones. Other options as `MAF`'s.

    Each block shifts and scales a variable, and then bends it by a `Spline` of `bins` pieces on
    [-bound, bound]. So the spline moves to where the data is, and the tails stay conditional.

    >>> x, log_prob = NSF(2, 3, 16, 1, lu=True).rsample_and_log_prob(5)
    >>> x.shape, log_prob.shape
    (torch.Size([5, 3]), torch.Size([5]))
    """

    def __init__(
        self,
        n_blocks: int,
        input_size: int,
        hidden_size: int,
        n_hidden: int,
        cond_label_size: int | None = None,
        *,
        bins: int = 8,
        coupling: bool = False,
        bound: float = 4.0,
        activation: str = "relu",
        input_order: str = "sequential",
        batch_norm: bool = False,
        actnorm: bool = False,
        lu: bool = False,
        mixture_components: int | None = None,
        heavy_tails: bool = False,
        base: Distribution | None = None,
        reach: float = _REACH,
    ) -> None:
        super().__init__(
            *(n_blocks, input_size, hidden_size, n_hidden, cond_label_size),
            spline=Spline(bins, bound=bound),
            coupling=coupling,
            activation=activation,
            input_order=input_order,
            batch_norm=batch_norm,
            actnorm=actnorm,
            lu=lu,
            mixture_components=mixture_components,
            heavy_tails=heavy_tails,
            base=base,
            reach=reach,
        )
