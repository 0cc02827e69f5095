"""The factorised Gaussian posterior that every layer has, its KL term, and fixed draws from it."""

import math
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn
from torch.nn import functional

from bayes.checks import check_counts
from bayes.kl import FusedKL
from bayes.noise import normal_noise
from bayes.priors import ScaleMixturePrior

_INIT_SD = 0.1


class BayesianModule(nn.Module):
    """A tensor of weights with the posterior `N(mu, softplus(rho)²)`: the base of every layer.

    The parameters `mu` and `rho` have the shape `shape`, or `(n_members, *shape)`. A subclass
    uses `held_draw` if that is set, else samples in `train()` mode and uses `mu` in `eval()` mode.

    >>> weights = BayesianModule((3, 2), ScaleMixturePrior(), n_members=4)
    >>> weights.sigma.shape, weights.kl_divergence().shape
    (torch.Size([4, 3, 2]), torch.Size([4]))
    """

    def __init__(
        self,
        shape: tuple[int, ...],
        prior: ScaleMixturePrior,
        posterior_mu_init: float = 0.0,
        posterior_rho_init: float = -7.0,
        *,
        n_members: int | None = None,
    ) -> None:
        super().__init__()
        if n_members is not None:
            check_counts(n_members=n_members)
        if not (math.isfinite(posterior_mu_init) and math.isfinite(posterior_rho_init)):
            raise ValueError(
                "posterior_mu_init and posterior_rho_init must be finite, "
                f"got {posterior_mu_init!r} and {posterior_rho_init!r}"
            )
        self.prior = prior
        self.members: tuple[int, ...] = () if n_members is None else (n_members,)
        self.held_draw: Tensor | None = None
        shape = (*self.members, *shape)
        self.mu = nn.Parameter(torch.empty(shape).normal_(posterior_mu_init, _INIT_SD))
        self.rho = nn.Parameter(torch.empty(shape).normal_(posterior_rho_init, _INIT_SD))

    @property
    def sigma(self) -> Tensor:
        """The posterior's standard deviations, in the shape of `mu`."""
        return functional.softplus(self.rho)

    def kl_divergence(self) -> Tensor:
        """KL(posterior ‖ prior), summed over the weights: a scalar, or (M,) with members."""
        return kl_divergence(self)

    def _kl_inputs(self) -> tuple[Tensor, Tensor, int]:
        """The `mu` and `rho` to sum the KL over, and the factor that makes it the whole KL."""
        return self.mu, self.rho, 1

    def _draw(self, draws: tuple[int, ...], generator: torch.Generator | None) -> Tensor:
        """What `fixed_draw` puts in `held_draw`: here the weights, `(*draws, *mu.shape)`."""
        noise = normal_noise((*draws, *self.mu.shape), self.mu, generator)
        return torch.addcmul(self.mu, self.sigma, noise)


def kl_divergence(module: nn.Module) -> Tensor:
    """The KL term of all Bayesian layers in `module`: a scalar, or (M,) with members.

    It depends on the parameters alone. It is exact for a Gaussian prior, and an unbiased estimate
    for a scale mixture or a large embedding. One call for a network is faster than one a layer.

    >>> from bayes import BayesianLinear
    >>> network = nn.Sequential(BayesianLinear(3, 8), nn.ReLU(), BayesianLinear(8, 1))
    >>> kl_divergence(network).shape
    torch.Size([])
    """
    groups = defaultdict(list)
    for layer in module.modules():
        if isinstance(layer, BayesianModule):
            mu, rho, factor = layer._kl_inputs()
            groups[layer.prior, layer.members, factor].append((mu, rho))
    if not groups:
        raise ValueError(f"{type(module).__name__} has no Bayesian layer")
    terms = []
    for (prior, members, factor), pairs in groups.items():
        mus, rhos = zip(*pairs, strict=True)
        term = FusedKL.apply(prior, members, *mus, *rhos)
        terms.append(term if factor == 1 else term * factor)
    return sum(terms[1:], terms[0])


@contextmanager
def fixed_draw(
    module: nn.Module, n_draws: int | None = None, *, generator: torch.Generator | None = None
) -> Iterator[None]:
    """Hold one draw of the weights of `module` for a `with` block.

    Inside, the module is a deterministic function of each row: it is in `eval()` mode, so dropout
    is off and batch statistics stay as they are. With `n_draws`, that many draws are held at once,
    and outputs gain a first axis of that length. The modes are restored afterwards.

    >>> from bayes import BayesianLinear
    >>> layer, x = BayesianLinear(3, 1, posterior_rho_init=0.0), torch.randn(5, 3)
    >>> with fixed_draw(layer):
    ...     torch.allclose(layer(x)[:2], layer(x[:2]), atol=1e-6)
    True
    """
    if n_draws is not None:
        check_counts(n_draws=n_draws)
    modes = [(child, child.training) for child in module.modules()]
    held = [(child, child.held_draw) for child, _ in modes if isinstance(child, BayesianModule)]
    try:
        for child, is_training in modes:
            if is_training:
                child.training = False
        for layer, _ in held:
            layer.held_draw = layer._draw(() if n_draws is None else (n_draws,), generator)
        yield
    finally:
        for child, is_training in modes:
            if child.training != is_training:
                child.training = is_training
        for layer, earlier_draw in held:
            layer.held_draw = earlier_draw
