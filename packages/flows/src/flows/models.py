"""Whole flows. Each only assembles conditioners, elementwise maps and the layers between them."""

from torch import nn

from flows.checks import check_at_least
from flows.coupling import LinearMaskedCoupling
from flows.elementwise import Affine, Chain, ElementwiseMap
from flows.flow import Flow
from flows.linear import LULinear
from flows.made import MADE
from flows.mixture import GaussianMixture
from flows.normalization import ActNorm, BatchNorm
from flows.spline import Spline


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
    ) -> None:
        check_at_least(1, n_blocks=n_blocks, input_size=input_size)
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
                *sizes, cond_label_size, activation, input_order, degrees, elementwise=elementwise
            )
            degrees = input_size - 1 - made.input_degrees
            return made

        layers: list[nn.Module] = []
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
                    )
                )
            else:
                layers.append(next_made(elementwise))
            layers += [extra(input_size) for extra in extras]
        if mixture_components is not None:
            layers.append(next_made(GaussianMixture(mixture_components)))
        super().__init__(layers, input_size, cond_label_size)


class MAF(_BlockFlow):
    """Affine `MADE` blocks, the variables' order reversed from each to the next.

    A block is followed by a `BatchNorm`, an `ActNorm` and an `LULinear`, as far as `batch_norm`,
    `actnorm` and `lu` ask. `mixture_components` ends the flow in a mixture-of-Gaussians MADE.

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
    ) -> None:
        super().__init__(
            *(n_blocks, input_size, hidden_size, n_hidden, cond_label_size),
            activation=activation,
            input_order=input_order,
            batch_norm=batch_norm,
            actnorm=actnorm,
            lu=lu,
            mixture_components=mixture_components,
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
    ) -> None:
        super().__init__(
            *(n_blocks, input_size, hidden_size, n_hidden, cond_label_size),
            coupling=True,
            batch_norm=batch_norm,
            actnorm=actnorm,
            lu=lu,
            mixture_components=mixture_components,
        )


class NSF(_BlockFlow):
    """A neural spline flow: autoregressive blocks, or `coupling` ones. Other options as `MAF`'s.

    Each block shifts and scales a variable, and then bends it by a `Spline` of `bins` pieces on
    [-bound, bound]. So the spline moves to where the data is, and the tails stay conditional.

    Standardise the data. Under "relu" a variable's shift and scale grow with the other variables,
    and from inputs of about 100 the map can be too ill-conditioned to invert in float32. The
    bounded `activation="tanh"` keeps a round trip accurate at any size.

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
        )
