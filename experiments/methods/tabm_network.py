"""TabM (Gorishniy, Kotelnikov and Babenko 2025), from its authors' package."""

import copy
import math
import warnings
from typing import Any

import numpy as np
import pandas as pd
import rtdl_num_embeddings
import tabm
import torch
from torch import Tensor

from experiments.methods.base import Method, Problem, Report, Rows
from experiments.methods.features import categorical_columns, dense_encoder, numbers_and_text
from experiments.methods.networks import head_size, log_likelihood, n_outputs, sampled_models
from experiments.methods.normal_mixture import SampledModels

_CHECKS, _PATIENCE = 16, 5
_ROWS_AT_ONCE = 2048
_EMBEDDING_SIZE = 8


class TabM(Method):
    """With piecewise-linear embeddings. Each of the `members` has the head of `Networks`.

    The default size is for one CPU core; the paper's is 32 members of width 512.
    """

    tasks = ("regression", "classification")

    def __init__(
        self,
        problem: Problem,
        members: int = 8,
        hidden_size: int = 64,
        n_layers: int = 2,
        n_bins: int = 32,
        dropout: float = 0.1,
        learning_rate: float = 0.01,
        weight_decay: float = 3e-4,
        max_steps: int | None = None,
        components: int | None = None,
    ) -> None:
        super().__init__(problem)
        self.size = {"k": members, "d_block": hidden_size, "n_blocks": n_layers, "dropout": dropout}
        self.n_bins, self.max_steps, self.components = n_bins, max_steps, components
        self.learning_rate, self.weight_decay = learning_rate, weight_decay
        self.is_regression = problem.task == "regression"

    def fit(self, train: Rows, validation: Rows, report: Report) -> None:
        kinds = self.problem.column_kinds
        table = numbers_and_text(train.X, kinds)
        self.levels = {name: pd.Index(table[name].unique()) for name in categorical_columns(kinds)}
        numeric = {name: kind for name, kind in kinds.items() if name not in self.levels}
        self.encoder = dense_encoder(numeric).fit(train.X) if numeric else None
        if self.encoder:
            self.varies = np.ptp(self.encoder.transform(train.X).astype(np.float32), axis=0) > 0
        self.shift, self.scale = 0.0, 1.0
        if self.is_regression:
            self.shift, self.scale = train.y.mean(), train.y.std() or 1.0
        with torch.random.fork_rng([]):
            torch.manual_seed(self.problem.seed)
            self._train(train, validation, report)

    def settings(self) -> dict[str, Any]:
        of_head = {"components": self.components} if self.is_regression else {}
        return {"max_steps": self.max_steps} | of_head

    def predict_dist(self, X: pd.DataFrame) -> SampledModels:
        return sampled_models(self._outputs(*self._inputs(X)), self.shift, self.scale, self.problem)

    def predict_proba(self, X: pd.DataFrame) -> np.ndarray:
        return self._outputs(*self._inputs(X)).double().softmax(-1).mean(0).numpy()

    def _train(self, train: Rows, validation: Rows, report: Report) -> None:
        (numbers, codes), held = self._inputs(train.X), self._inputs(validation.X)
        y, held_y = self._targets(train.y), self._targets(validation.y)
        self.components = head_size(self.components, len(y))
        self.network = self._new_network(numbers, n_outputs(self.problem, self.components))
        self.max_steps = n_steps = self.max_steps or max(600, round(12 * math.sqrt(len(y))))
        optimiser = torch.optim.AdamW(
            self.network.parameters(),
            self.learning_rate,
            weight_decay=self.weight_decay,
            fused=True,
        )
        schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, n_steps)
        checks = {math.ceil(n_steps * ((i + 1) / _CHECKS) ** 1.5) for i in range(_CHECKS)}
        best, best_nll, stale = None, math.inf, 0
        for step in range(1, n_steps + 1):
            batch = torch.randint(len(y), (128 if len(y) < 4000 else 256,))
            self.network.train()
            loss = -log_likelihood(self._forward(numbers[batch], codes[batch]), y[batch]).mean()
            optimiser.zero_grad()
            loss.backward()
            torch.nn.utils.clip_grad_norm_(self.network.parameters(), 1.0, foreach=True)
            optimiser.step()
            schedule.step()
            if step not in checks:
                continue
            each = log_likelihood(self._outputs(*held), held_y)
            nll = math.log(len(each)) - each.logsumexp(0).mean().item()
            report(step, loss.item() + math.log(self.scale), nll + math.log(self.scale))
            stale += 1
            if nll < best_nll:
                best, best_nll, stale = copy.deepcopy(self.network.state_dict()), nll, 0
            if stale == _PATIENCE:
                break
        if best is None:
            raise FloatingPointError("the validation loss was never finite")
        self.network.load_state_dict(best)
        self.network.zero_grad()

    def _new_network(self, numbers: Tensor, n_last: int) -> torch.nn.Module:
        embeddings = None
        if numbers.shape[1]:
            with warnings.catch_warnings(action="ignore"):  # of columns with two values
                bins = rtdl_num_embeddings.compute_bins(numbers, min(self.n_bins, len(numbers) - 1))
                embeddings = rtdl_num_embeddings.PiecewiseLinearEmbeddings(
                    bins, _EMBEDDING_SIZE, activation=False, version="B"
                )
        return tabm.TabM.make(
            n_num_features=numbers.shape[1],
            cat_cardinalities=[len(levels) + 1 for levels in self.levels.values()] or None,
            d_out=n_last,
            num_embeddings=embeddings,
            **self.size,
        )

    def _forward(self, numbers: Tensor, codes: Tensor) -> Tensor:
        """(members, N, outputs)."""
        return self.network(*(x if x.shape[1] else None for x in (numbers, codes))).transpose(0, 1)

    @torch.no_grad()
    def _outputs(self, numbers: Tensor, codes: Tensor) -> Tensor:
        self.network.eval()
        blocks = zip(numbers.split(_ROWS_AT_ONCE), codes.split(_ROWS_AT_ONCE), strict=True)
        return torch.cat([self._forward(*block) for block in blocks], 1)

    def _inputs(self, X: pd.DataFrame) -> tuple[Tensor, Tensor]:
        """Standardised numbers, and the codes of levels, where 0 stands for a new one."""
        table = numbers_and_text(X, self.problem.column_kinds)
        codes = [levels.get_indexer(table[name]) + 1 for name, levels in self.levels.items()]
        numbers = (
            self.encoder.transform(X)[:, self.varies] if self.encoder else np.empty((len(X), 0))
        )
        return (
            torch.tensor(numbers, dtype=torch.float32),
            torch.tensor(np.array(codes, np.int64).reshape(len(codes), len(X)).T),
        )

    def _targets(self, y: np.ndarray) -> Tensor:
        if self.is_regression:
            return torch.tensor((y - self.shift) / self.scale, dtype=torch.float32)
        return torch.tensor(pd.Index(self.problem.classes).get_indexer(y))
