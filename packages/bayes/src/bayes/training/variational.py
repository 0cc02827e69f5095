"""`bayes.train`: Bayes by backprop for a module of Bayesian layers, in place."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.distributions import Distribution

from bayes.ensemble import BayesianEnsemble
from bayes.likelihoods import FunctionLikelihood, Likelihood
from bayes.linear import BayesianLinear
from bayes.posterior import BayesianModule, kl_divergence
from bayes.seeding import seeded_training
from bayes.training.loop import Check, Schedule, Step, autograd_steps, run, shuffled_batches
from bayes.training.stepper import Stepper


def train(
    module: nn.Module,
    X: Tensor | tuple[Tensor, ...],
    y: Tensor,
    likelihood: Likelihood | Callable[[Tensor], Distribution],
    schedule: Schedule | None = None,
    *,
    sample_weight: Tensor | None = None,
    member_rows: Tensor | None = None,
    kl_weight: float | Tensor | None = 1.0,
    validation_loss: Callable[[], float] | None = None,
    callback: Callable[[Check], None] | None = None,
    seed: int = 0,
) -> list[Check]:
    """Train the Bayesian layers of `module`, and the likelihood's parameters, in place.

    A `BayesianEnsemble` takes a step that is differentiated by hand, and several times as quick as
    autograd's. The module is left in `eval()` mode, and the record of the checks is returned.

    Args:
        X: the module's argument, with the rows first, or a tuple of its arguments.
        y: the targets, (rows, ...).
        likelihood: a `Likelihood`, or a function from outputs, (rows, outputs), to a distribution.
            The members of an ensemble share it. To spare autograd there, it may have a method
            `log_prob_and_gradient(outputs, y)`, from (M, outputs, B) and (M, B, ...) to the
            log-likelihoods, (M, B), and their gradient in the outputs.
        sample_weight: how many times each row counts, (rows,).
        member_rows: the positions of the rows that each member learns from, (M, n). By default
            every member has them all.
        kl_weight: the loss of a row is its NLL + `kl_weight` · KL / rows. A tensor, (2, M), gives
            each member one weight for its dense layers and one for its tables. None trains the
            means alone, as point estimates with no prior.
        validation_loss: called at each check, in `eval()` mode. `schedule.patience` needs it.
        seed: fixes the batches and the noise. Torch's global generator is not used.

    >>> from bayes import GaussianLikelihood, Member
    >>> X = torch.linspace(-2, 2, 100)[:, None]
    >>> ensemble = BayesianEnsemble([Member(), Member(dropout=0.1)], n_numbers=1)
    >>> checks = train(ensemble, X, X.sin(), GaussianLikelihood(), Schedule(steps=50))
    >>> checks[-1].train_loss < checks[0].train_loss
    True
    >>> ensemble.sample_predictions(X, 10).shape
    torch.Size([10, 2, 100, 1])
    """
    schedule = schedule or Schedule()
    if not isinstance(likelihood, Likelihood):
        likelihood = FunctionLikelihood(likelihood)
    inputs = X if isinstance(X, tuple) else (X,)
    like = next(module.parameters()).detach()
    weights = like.new_ones(len(y)) if sample_weight is None else sample_weight.to(like)
    _check_rows(inputs, y, weights)
    with torch.no_grad():
        n_outputs = module.eval()(*(part[:1] for part in inputs)).shape[-1]
    n_members = module.n_members if isinstance(module, BayesianEnsemble) else 1
    if member_rows is None:
        member_rows = torch.arange(len(y), device=like.device).expand(n_members, -1)
    if member_rows.dim() != 2 or len(member_rows) != n_members or not member_rows.numel():
        raise ValueError(f"member_rows must have the shape ({n_members}, rows)")
    kl_shares = None
    if kl_weight is not None:
        kl_weights = torch.as_tensor(kl_weight).to(like).expand(2, n_members)
        if not ((kl_weights >= 0) & (kl_weights < math.inf)).all():
            raise ValueError(f"kl_weight must be finite and at least 0, got {kl_weight!r}")
        kl_shares = kl_weights / member_rows.numel()

    y = likelihood.checked_targets(y, n_outputs)
    objective = _Objective(inputs, y, weights, member_rows, likelihood, kl_shares)
    # A subclass may compute something else, and the step by hand would move a frozen weight.
    is_plain = type(module) is BayesianEnsemble and all(
        p.requires_grad for p in module.parameters()
    )
    steps = objective.steps_by_hand if is_plain else objective.steps_by_autograd
    with seeded_training(seed, like.device):
        everything = nn.ModuleList([module, likelihood])
        checks = run(everything, steps(module, schedule), schedule, validation_loss, callback)
    for parameter in module.parameters() if is_plain else ():
        parameter.data = parameter.data.clone()  # out of the one buffer that the step gave them
    return checks


@dataclass(frozen=True)
class _Objective:
    """The mean NLL of the members' weighted rows, plus the KL terms times `kl_shares`, (2, M)."""

    inputs: tuple[Tensor, ...]
    y: Tensor
    weights: Tensor
    member_rows: Tensor
    likelihood: Likelihood
    kl_shares: Tensor | None

    def steps_by_hand(self, ensemble: nn.Module, schedule: Schedule) -> Step:
        batches = shuffled_batches(self.member_rows, schedule.batch_size)
        batch_size = min(schedule.batch_size, self.member_rows.shape[1])
        numbers, codes, *_ = *self.inputs, self.member_rows.new_zeros(len(self.y), 0)
        shared = list(self.likelihood.parameters())
        by_hand: Any = None if shared else getattr(self.likelihood, "log_prob_and_gradient", None)
        stepper = Stepper(
            ensemble, numbers, codes, self.kl_shares, batch_size, shared, schedule.max_gradient_norm
        )

        def take_step(learning_rate: float) -> Tensor:
            index, nlls = next(batches), []
            y, weights = self.y[index], self.weights[index]

            def loss_gradient(outputs: Tensor) -> Tensor:
                if by_hand is not None:
                    log_probs, gradient = by_hand(outputs, y)
                    nlls.append(-(log_probs * weights).mean())
                    return gradient * (weights / -weights.numel()).unsqueeze(1)
                with torch.enable_grad():
                    nll = -(self._log_probs(outputs.requires_grad_().mT, y) * weights).mean()
                    nll.backward()
                nlls.append(nll.detach())
                assert outputs.grad is not None
                return outputs.grad

            stepper.step(index, loss_gradient, learning_rate)
            return nlls[0]

        return take_step

    def steps_by_autograd(self, module: nn.Module, schedule: Schedule) -> Step:
        layers = [layer for layer in module.modules() if isinstance(layer, BayesianModule)]
        if not layers and self.kl_shares is not None:
            raise ValueError(f"{type(module).__name__} has no Bayesian layer: see `bayesify`")
        dense = nn.ModuleList(layer for layer in layers if isinstance(layer, BayesianLinear))
        tables = nn.ModuleList(layer for layer in layers if not isinstance(layer, BayesianLinear))
        batches = shuffled_batches(self.member_rows, schedule.batch_size)

        def batch_loss() -> tuple[Tensor, Tensor]:
            if self.kl_shares is None:
                for layer in layers:
                    layer.eval()
            index = next(batches)
            own = index if isinstance(module, BayesianEnsemble) else index[0]
            outputs = module(*(part[own] for part in self.inputs))
            nll = -(self._log_probs(outputs, self.y[index]) * self.weights[index]).mean()
            if self.kl_shares is None:
                return nll, nll
            parts = zip((dense, tables), self.kl_shares, strict=True)
            return sum(
                ((share * kl_divergence(part)).sum() for part, share in parts if part), nll
            ), nll

        everything = nn.ModuleList([module, self.likelihood])
        return autograd_steps(everything, batch_loss, schedule.max_gradient_norm)

    def _log_probs(self, outputs: Tensor, y: Tensor) -> Tensor:
        """(M, B). The likelihood sees all the members' rows as one batch."""
        rows = y.flatten(0, 1)
        log_probs = self.likelihood.log_prob(outputs.reshape(len(rows), -1), rows)
        if log_probs.shape != (len(rows),):
            raise ValueError(
                f"the likelihood must give one log-probability for each of {len(rows)} rows, "
                f"got the shape {tuple(log_probs.shape)} from y of shape {tuple(rows.shape)}"
            )
        return log_probs.view(y.shape[:2])


def _check_rows(inputs: tuple[Tensor, ...], y: Tensor, weights: Tensor) -> None:
    if not all(isinstance(part, Tensor) for part in (*inputs, y)):
        raise TypeError("X and y must be tensors, on the module's device")
    if any(len(part) != len(y) for part in inputs) or not len(y):
        raise ValueError(f"X has {[len(part) for part in inputs]} rows, and y has {len(y)}")
    if not all(part.isfinite().all() for part in inputs) or y.isnan().any():
        raise ValueError("X has a NaN or an infinite value, or y has a NaN")
    if weights.shape != (len(y),) or not (weights.isfinite() & (weights >= 0)).all():
        raise ValueError(f"sample_weight must be {len(y)} finite numbers of at least 0")
