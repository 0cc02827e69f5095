"""Deep ensembles (Lakshminarayanan et al. 2017) and MC dropout (Gal and Ghahramani 2016)."""

from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torch.nn import functional

from experiments.methods.base import Method, Problem, Report, Rows
from experiments.methods.features import dense_encoder
from experiments.methods.normal_mixture import SampledModels

_CHECKS = 40
_PATIENCE = 10  # checks in which no member improves
_SMALLEST_SD = 1e-3  # of the target's
_DRAWS_WHEN_CHECKING = 10
_ROWS_FOR_FIVE_COMPONENTS = 10_000


class Networks(Method):
    """ReLU networks that predict a mixture of normals, or class logits.

    The mixture has as many `components` as priorflow's own networks, unless that is given.
    Several `members` make a deep ensemble. `dropout` stays on in prediction, for `draws` passes.
    Members differ in their start and their batches, and each keeps its best checkpoint.
    """

    tasks = ("regression", "classification")
    layers: list[tuple[Tensor, Tensor]]

    def __init__(
        self,
        problem: Problem,
        members: int = 1,
        dropout: float = 0.0,
        draws: int = 100,
        hidden_size: int = 64,
        n_layers: int = 2,
        learning_rate: float = 0.01,
        weight_decay: float = 0.0,
        batch_size: int = 128,
        max_steps: int = 4000,
        components: int | None = None,
    ) -> None:
        super().__init__(problem)
        self.members, self.dropout, self.draws = members, dropout, draws
        self.hidden_sizes = [hidden_size] * n_layers
        self.learning_rate, self.weight_decay = learning_rate, weight_decay
        self.batch_size, self.max_steps = batch_size, max_steps
        self.components = components
        self.is_regression = problem.task == "regression"

    def fit(self, train: Rows, validation: Rows, report: Report) -> None:
        generator = torch.Generator().manual_seed(self.problem.seed)
        self.encoder = dense_encoder(self.problem.column_kinds).fit(train.X)
        self.shift, self.scale = 0.0, 1.0
        if self.is_regression:
            self.shift, self.scale = train.y.mean(), train.y.std() or 1.0
        x, y = self._features(train.X), self._targets(train.y)
        held_x, held_y = self._features(validation.X), self._targets(validation.y)
        self.components = head_size(self.components, len(x))
        self._initialise(x.shape[1], n_outputs(self.problem, self.components), generator)
        parameters = [tensor for layer in self.layers for tensor in layer]
        optimiser = torch.optim.AdamW(
            parameters, self.learning_rate, weight_decay=self.weight_decay, fused=True
        )
        schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, self.max_steps)
        best = [tensor.detach().clone() for tensor in parameters]
        best_nll, stale = torch.full((self.members,), torch.inf), 0
        # Dense at first: on a small noisy table, the best checkpoint comes very early.
        checks = {round(self.max_steps * ((i + 1) / _CHECKS) ** 2) for i in range(_CHECKS)}
        for step in range(1, self.max_steps + 1):
            batch = torch.randint(len(x), (self.members, self.batch_size), generator=generator)
            loss = -log_likelihood(self._forward(x[batch], generator, True), y[batch]).mean()
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
            schedule.step()
            if step not in checks:
                continue
            each = log_likelihood(self._outputs(held_x, _DRAWS_WHEN_CHECKING), held_y)
            nll = np.log(len(each)) - each.logsumexp(dim=0).mean(dim=-1)
            improved = nll < best_nll
            best_nll = torch.where(improved, nll, best_nll)
            for kept, tensor in zip(best, parameters, strict=True):
                kept[improved] = tensor.detach()[improved]
            report(step, loss.item() + np.log(self.scale), nll.mean().item() + np.log(self.scale))
            stale = 0 if improved.any() else stale + 1
            if stale == _PATIENCE:
                break
        if not best_nll.isfinite().all():
            raise FloatingPointError("the validation loss was never finite")
        self.layers = list(zip(best[::2], best[1::2], strict=True))

    def settings(self) -> dict[str, Any]:
        return {"components": self.components} if self.is_regression else {}

    def predict_dist(self, X: pd.DataFrame) -> SampledModels:
        outputs = self._outputs(self._features(X), self.draws).flatten(0, 1)
        return sampled_models(outputs, self.shift, self.scale, self.problem)

    def predict_proba(self, X: pd.DataFrame) -> np.ndarray:
        logits = self._outputs(self._features(X), self.draws).double()
        return logits.softmax(dim=-1).mean(dim=(0, 1)).numpy()

    def _initialise(self, n_features: int, n_last: int, generator: torch.Generator) -> None:
        def uniform(n_in: int, *shape: int) -> Tensor:
            values = 2 * torch.rand(self.members, *shape, generator=generator) - 1
            return (values / n_in**0.5).requires_grad_()

        sizes = [n_features, *self.hidden_sizes, n_last]
        self.layers = [(uniform(i, i, o), uniform(i, 1, o)) for i, o in pairwise(sizes)]

    def _forward(self, x: Tensor, generator: torch.Generator, mask_each_row: bool) -> Tensor:
        """(members, N, features) to (members, N, outputs)."""
        for weight, bias in self.layers[:-1]:
            x = torch.baddbmm(bias, x, weight).relu()
            if self.dropout:
                shape = x.shape if mask_each_row else bias.shape
                x = x * (torch.rand(shape, generator=generator) > self.dropout) / (1 - self.dropout)
        weight, bias = self.layers[-1]
        return torch.baddbmm(bias, x, weight)

    @torch.no_grad()
    def _outputs(self, x: Tensor, draws: int) -> Tensor:
        """(draws, members, N, outputs), from the same masks at every call and for every row."""
        generator = torch.Generator().manual_seed(self.problem.seed)
        x = x.expand(self.members, -1, -1)
        return torch.stack(
            [self._forward(x, generator, False) for _ in range(draws if self.dropout else 1)]
        )

    def _features(self, X: pd.DataFrame) -> Tensor:
        return torch.tensor(self.encoder.transform(X), dtype=torch.float32)

    def _targets(self, y: np.ndarray) -> Tensor:
        if self.is_regression:
            return torch.tensor((y - self.shift) / self.scale, dtype=torch.float32)
        return torch.tensor(pd.Index(self.problem.classes).get_indexer(y))


def head_size(components: int | None, n_rows: int) -> int:
    if components is not None and components < 1:
        raise ValueError(f"components must be at least 1; got {components}")
    return components or (3 if n_rows < _ROWS_FOR_FIVE_COMPONENTS else 5)


def n_outputs(problem: Problem, components: int) -> int:
    """A mean and an sd for each component, and a logit for each but the last."""
    return len(problem.classes) or 3 * components - 1


def mixture_of(outputs: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The means, sds and log-shares, (..., K), of (..., 3K − 1) outputs."""
    means, scales, logits = functional.pad(outputs, (0, 1)).chunk(3, dim=-1)
    return means, functional.softplus(scales) + _SMALLEST_SD, logits.log_softmax(dim=-1)


def sampled_models(outputs: Tensor, shift: float, scale: float, problem: Problem) -> SampledModels:
    """From (models, N, outputs), for the standardised target."""
    means, sds, log_shares = (each.mT.numpy() for each in mixture_of(outputs.double()))
    return SampledModels(shift + scale * means, scale * sds, problem, np.exp(log_shares))


def log_likelihood(outputs: Tensor, y: Tensor) -> Tensor:
    """Of numbers, or of the positions of classes, under (..., N, outputs)."""
    if y.is_floating_point():
        means, sds, log_shares = mixture_of(outputs)
        each = torch.distributions.Normal(means, sds, validate_args=False).log_prob(y[..., None])
        return (each + log_shares).logsumexp(dim=-1)
    labels = y.expand(outputs.shape[:-1])[..., None]
    return outputs.log_softmax(dim=-1).gather(-1, labels)[..., 0]
