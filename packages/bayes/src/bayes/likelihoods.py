"""Likelihoods: how a network's outputs give the distribution of a row's target."""

import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn
from torch.distributions import Categorical, Distribution, Independent, Normal
from torch.nn import functional

from bayes.checks import check_counts
from bayes.mixture import Mixture
from bayes.noise import normal_noise

_LOG_ROOT_TWO_PI = 0.5 * math.log(2 * math.pi)
# As a share of the targets' sd. Without a floor, one row's density could grow without limit.
SMALLEST_NOISE = 1e-3


class Likelihood(nn.Module):
    """The base of a likelihood for `bayes.fit`.

    Write `distribution`, or `log_prob` for targets that are not plain values, such as censored
    ones. Both get one network's outputs, (rows, outputs). Parameters are inferred with the weights.

    >>> class Counts(Likelihood):
    ...     def distribution(self, outputs):
    ...         return torch.distributions.Poisson(outputs[:, 0].exp())
    >>> Counts().log_prob(torch.zeros(2, 1), torch.tensor([0.0, 1.0]))
    tensor([-1., -1.])
    """

    #: Whether `log_prob` takes a first axis of chains on the outputs and on every parameter.
    takes_chains = False

    def distribution(self, outputs: Tensor) -> Distribution:
        """The targets' distribution, of batch shape (rows,)."""
        raise NotImplementedError(f"{type(self).__name__} has no `distribution` to predict with")

    def log_prob(self, outputs: Tensor, y: Tensor) -> Tensor:
        """Each row's log-likelihood, (rows,), of the targets `y`, (rows, ...)."""
        return self.distribution(outputs).log_prob(y)

    def checked_targets(self, y: Tensor, n_outputs: int) -> Tensor:
        """`y` as `log_prob` takes it, or a `ValueError`."""
        return y

    def mix(self, components: Sequence[Distribution]) -> Distribution:
        """The equal mixture of the distributions that draws of the weights give."""
        return Mixture(components)

    def identified(self, outputs: Tensor) -> Tensor:
        """`outputs`, (..., outputs), less any part that has no bearing on the targets."""
        return outputs

    def curvature(self, outputs: Tensor, y: Tensor) -> Tensor:
        """Each row's Hessian of −`log_prob` in its outputs, (rows, outputs, outputs)."""
        outputs = outputs.detach().requires_grad_()
        loss = -self.log_prob(outputs, y).sum()
        (gradient,) = torch.autograd.grad(loss, outputs, create_graph=True)
        if not gradient.requires_grad:
            return outputs.new_zeros(*outputs.shape, outputs.shape[1])
        columns = [
            torch.autograd.grad(total, outputs, retain_graph=True, materialize_grads=True)[0]
            for total in gradient.sum(0)
        ]
        return torch.stack(columns, -1)


class GaussianLikelihood(Likelihood):
    """`target ~ N(output, sd²)`, with `sd` learned. A call sums the negative log-likelihood.

    Use it as the `loss_fn` of `sample_elbo`, and give its parameters to the optimiser too.
    `sd` has one entry for each of the `pred_dim` outputs, and starts at `initial_sd`, for which
    the target's own sd is a good choice. `bayes.fit` takes it too; freeze it for a known noise.

    >>> likelihood = GaussianLikelihood(initial_sd=2.0)
    >>> round(likelihood(torch.zeros(3, 1), torch.ones(3)).item(), 3)
    5.211
    >>> likelihood.sample(torch.zeros(50, 3, 1)).shape
    torch.Size([50, 3, 1])
    """

    takes_chains = True

    def __init__(self, pred_dim: int = 1, initial_sd: float = 1.0) -> None:
        super().__init__()
        check_counts(pred_dim=pred_dim)
        if not 0 < initial_sd < math.inf:
            raise ValueError(f"initial_sd must be positive and finite, got {initial_sd!r}")
        self.log_sd = nn.Parameter(torch.full((pred_dim,), math.log(initial_sd)))

    @property
    def sd(self) -> Tensor:
        return self.log_sd.exp()

    def forward(self, output: Tensor, target: Tensor) -> Tensor:
        """Score outputs (B, pred_dim) against targets of that shape, or (B,) for one output."""
        if target.dim() == output.dim() - 1:
            target = target.unsqueeze(-1)
        if target.shape != output.shape or output.shape[-1:] != self.log_sd.shape:
            raise ValueError(
                f"expected an output and a target of shape (rows, {len(self.log_sd)}), "
                f"got {tuple(output.shape)} and {tuple(target.shape)}"
            )
        squares = ((target - output) / self.sd).square()
        return (0.5 * squares + (self.log_sd + _LOG_ROOT_TWO_PI)).sum()

    @torch.no_grad()
    def sample(self, outputs: Tensor, *, generator: torch.Generator | None = None) -> Tensor:
        """Add the noise to `outputs`, (..., pred_dim), such as those of `sample_predictions`."""
        return torch.addcmul(outputs, self.sd, normal_noise(outputs.shape, outputs, generator))

    def distribution(self, outputs: Tensor) -> Distribution:
        if outputs.shape[1] == 1:
            return Normal(outputs[:, 0], self.sd, validate_args=False)
        return Independent(Normal(outputs, self.sd, validate_args=False), 1)

    def log_prob(self, outputs: Tensor, y: Tensor) -> Tensor:
        y = y.reshape(outputs.shape[-2:])
        return _normal_log_prob(y - outputs, self.sd.unsqueeze(-2)).sum(-1)

    def checked_targets(self, y: Tensor, n_outputs: int) -> Tensor:
        y = _finite_columns(y)
        if not y.shape[1] == n_outputs == len(self.log_sd):
            raise ValueError(
                "a Gaussian likelihood needs one output and one noise for each column of y, "
                f"but there are {n_outputs} outputs, {len(self.log_sd)} noises and {y.shape[1]} "
                "columns. A mean and a scale as outputs need likelihood='heteroscedastic', and "
                "one output for each class needs 'categorical'"
            )
        return y


class HeteroscedasticLikelihood(Likelihood):
    """`target ~ N(first output, sd²)`, with `sd = unit · (softplus(second output) + 0.001)`."""

    takes_chains = True
    unit: Tensor

    def __init__(self, unit: float = 1.0) -> None:
        super().__init__()
        self.register_buffer("unit", torch.tensor(unit))

    def distribution(self, outputs: Tensor) -> Distribution:
        return Normal(outputs[:, 0], self._sd(outputs[:, 1]), validate_args=False)

    def log_prob(self, outputs: Tensor, y: Tensor) -> Tensor:
        mean, raw_sd = outputs.mT.unbind(-2)
        return _normal_log_prob(y - mean, self._sd(raw_sd))

    def checked_targets(self, y: Tensor, n_outputs: int) -> Tensor:
        y = _finite_columns(y)
        if (n_outputs, y.shape[1]) != (2, 1):
            raise ValueError(
                "a heteroscedastic likelihood needs two outputs, a mean and a scale, and one "
                f"column of y, but there are {n_outputs} and {y.shape[1]}"
            )
        return y[:, 0]

    def curvature(self, outputs: Tensor, y: Tensor) -> Tensor:
        """The Fisher information, since the Hessian is indefinite at most rows."""
        sd = self._sd(outputs[:, 1])
        log_sd_gradient = self.unit * outputs[:, 1].sigmoid() / sd
        return torch.stack([sd**-2, 2 * log_sd_gradient**2], -1).diag_embed()

    def _sd(self, raw_sd: Tensor) -> Tensor:
        return self.unit * (functional.softplus(raw_sd) + SMALLEST_NOISE)


class CategoricalLikelihood(Likelihood):
    """The outputs are the logits of the classes 0, 1, and so on."""

    takes_chains = True

    def distribution(self, outputs: Tensor) -> Distribution:
        return Categorical(logits=outputs, validate_args=False)

    def log_prob(self, outputs: Tensor, y: Tensor) -> Tensor:
        # With the rows last, the softmax runs along long stretches: far quicker for few classes.
        log_shares = outputs.mT.log_softmax(-2)
        return log_shares.gather(-2, y.long().expand(*outputs.shape[:-2], 1, -1)).squeeze(-2)

    def checked_targets(self, y: Tensor, n_outputs: int) -> Tensor:
        y = _finite_columns(y)
        if n_outputs < 2 or y.shape[1] != 1:
            raise ValueError(
                "a categorical likelihood needs one output for each class, so at least two, and "
                f"one column of labels, but there are {n_outputs} and {y.shape[1]}"
            )
        labels = y[:, 0].long()
        is_wrong = (labels != y[:, 0]) | (labels < 0) | (labels >= n_outputs)
        if is_wrong.any():
            raise ValueError(
                f"y holds the label {y[is_wrong][0].item():g}: with {n_outputs} outputs, labels "
                f"must be whole numbers from 0 to {n_outputs - 1}"
            )
        return labels

    def identified(self, outputs: Tensor) -> Tensor:
        return outputs.softmax(-1)

    def mix(self, components: Sequence[Distribution]) -> Distribution:
        logits = torch.stack([component.logits for component in components])  # type: ignore[attr-defined]
        return Categorical(logits=logits.logsumexp(0), validate_args=logits.numel() > 0)


class FunctionLikelihood(Likelihood):
    """A function from outputs, (rows, outputs), to a distribution of batch shape (rows,)."""

    def __init__(self, function: Callable[[Tensor], Distribution]) -> None:
        super().__init__()
        self.function = function

    def distribution(self, outputs: Tensor) -> Distribution:
        distribution = self.function(outputs)
        if not isinstance(distribution, Distribution):
            raise TypeError(f"the likelihood must return a Distribution, got {type(distribution)}")
        if distribution.batch_shape != outputs.shape[:1]:
            raise ValueError(
                f"the likelihood's distribution must have the batch shape ({len(outputs)},), got "
                f"{tuple(distribution.batch_shape)}: pick a column, as in outputs[:, 0], or "
                "join several with torch.distributions.Independent"
            )
        return distribution


def _normal_log_prob(residual: Tensor, sd: Tensor) -> Tensor:
    return (residual / sd).square().mul(-0.5) - (sd.log() + _LOG_ROOT_TWO_PI)


def _finite_columns(y: Tensor) -> Tensor:
    if y.dim() > 2:
        raise ValueError(f"y must have the shape (rows,) or (rows, columns), got {tuple(y.shape)}")
    columns = y.reshape(len(y), -1)
    if columns.isinf().any():
        raise ValueError(f"y is infinite in row {columns.isinf().nonzero()[0, 0]}")
    return columns
