"""Training a posterior: one model with early stopping, or the ensemble in two rounds."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from bayes import BayesianLinear, BayesianModule, kl_divergence
from priorflow.networks import Blueprint
from priorflow.plan import Plan, Setting, apportion
from priorflow.posterior import Posterior, block_size
from priorflow.stacking import fit_pooling, member_log_probs, stacking_weights
from priorflow.training import Progress, shuffled_batches, train

# A member of the first round saw fewer rows, so it counts for this much of a second-round one.
_FIRST_ROUND_SHARE = 0.5
# Under this held-out NLL of the standardised target, steps limit a fit more than noise does.
_NEARLY_NOISELESS = -1.2


class Examples(NamedTuple):
    """Rows with their targets. Adding `offsets` puts a head's `log_prob` in the target's units."""

    numbers: Tensor
    codes: Tensor
    cells: Tensor
    offsets: Tensor
    weights: Tensor


@dataclass
class Fit:
    """One run of training. `folds`, (K, n), index the `examples` to validate on.

    Examples from `n_training` on came as validation rows, and are never trained on.
    """

    posterior: Posterior
    blueprint: Blueprint
    plan: Plan
    examples: Examples
    n_training: int
    folds: Tensor
    callback: Callable[[Progress], None] | None

    def __post_init__(self) -> None:
        self.history: list[Progress] = []

    def run(self) -> float:
        """Train, and return the NLL of the held-out rows."""
        plan, posterior = self.plan, self.posterior
        everything = torch.arange(self.n_training, device=self.folds.device)
        rows = torch.stack([everything[~torch.isin(everything, fold)] for fold in self.folds])
        rows = rows.repeat_interleave(len(plan.settings), 0)
        self._train(plan.settings * len(self.folds), rows, self._validate, plan.patience)
        if not plan.pools:
            return self._validate()

        held_out = self.folds.flatten()
        cells, weights = self.examples.cells[held_out], self.examples.weights[held_out]
        with torch.no_grad():
            pooling, log_probs = fit_pooling(posterior.head, self._outputs(), cells, weights)
        nll = self._nll(log_probs, held_out)
        if plan.may_run_longer and self._standard_nll(log_probs, held_out) < _NEARLY_NOISELESS:
            self.plan = plan.longer(pooling.weights.tolist())
            posterior.clear()
            return self.run()

        owners = list(range(len(plan.settings))) * len(self.folds)
        shares = [_FIRST_ROUND_SHARE] * len(owners)
        if plan.n_finalists:
            finalists = apportion(pooling.weights.tolist(), plan.n_finalists)
            settings = [plan.settings[owner] for owner in finalists]
            self._train(settings, everything.expand(len(settings), -1), lambda: nll, None)
            pooling = pooling._replace(
                spread=pooling.spread * plan.second_round_spread,
                width=pooling.width * plan.second_round_width,
            )
            owners += finalists
            shares += [1.0] * len(finalists)
        within_setting = np.array(shares) / np.bincount(owners, shares)[owners]
        posterior.weights = pooling.weights[owners] * pooling.weights.new_tensor(within_setting)
        posterior.spread, posterior.width = pooling.spread, pooling.width
        return nll

    def _train(
        self,
        settings: Sequence[Setting],
        rows: Tensor,
        validate: Callable[[], float],
        patience: int | None,
    ) -> None:
        """Add a member for each setting, and train it on its own line of `rows`, (M, n)."""
        plan, head = self.plan, self.posterior.head
        members = [setting.member() for setting in settings]
        network = self.posterior.add_network(replace(self.blueprint, members=members))
        layers = [layer for layer in network.modules() if isinstance(layer, BayesianModule)]
        dense = nn.ModuleList(layer for layer in layers if isinstance(layer, BayesianLinear))
        tables = nn.ModuleList(layer for layer in layers if not isinstance(layer, BayesianLinear))
        kl_weights = [[setting.kl_weight, setting.table_kl_weight] for setting in settings]
        kl_shares = self.examples.weights.new_tensor(kl_weights).T / rows.numel()
        priors = [pair for pair in zip((dense, tables), kl_shares, strict=True) if len(pair[0])]
        batches = shuffled_batches(rows, plan.batch_size)

        def batch_loss() -> tuple[Tensor, Tensor]:
            index = next(batches)
            numbers, codes, cells, offsets, weights = (
                column.index_select(0, index.flatten()).unflatten(0, index.shape)
                for column in self.examples
            )
            if self.posterior.n_draws is None:
                for layer in layers:
                    layer.eval()
            log_probs = head.log_prob(network(numbers, codes), cells)
            nll = -((log_probs + offsets) * weights).mean()
            if self.posterior.n_draws is None:
                return nll, nll
            return sum(((share * kl_divergence(part)).sum() for part, share in priors), nll), nll

        steps_done = self.history[-1].step if self.history else 0
        steps_to_come = plan.steps if plan.n_finalists and len(self.posterior.networks) == 1 else 0

        def record(progress: Progress) -> None:
            progress = replace(
                progress,
                step=steps_done + progress.step,
                total_steps=steps_done + plan.steps + steps_to_come,
                posterior_sd=progress.posterior_sd if self.posterior.n_draws else None,
            )
            self.history.append(progress)
            if self.callback is not None:
                self.callback(progress)

        train(
            nn.ModuleList([network, head]),
            batch_loss,
            validate,
            steps=plan.steps,
            learning_rate=plan.learning_rate,
            n_checks=plan.n_checks,
            patience=patience,
            max_gradient_norm=plan.max_gradient_norm,
            callback=record,
        )

    def _outputs(self) -> Tensor:
        """Each setting's parameters, (S, settings, K·n, P), from the member that held a row out."""
        numbers, codes = self.examples.numbers, self.examples.codes
        index = self.folds.repeat_interleave(len(self.plan.settings), 0)
        with self.posterior.drawn():
            blocks = index.split(block_size(numbers.shape[1] + codes.shape[1]), 1)
            outputs = torch.cat([self.posterior.outputs(numbers[i], codes[i]) for i in blocks], 2)
        return outputs.unflatten(1, (len(self.folds), -1)).transpose(1, 2).flatten(2, 3)

    @torch.no_grad()
    def _validate(self) -> float:
        held_out = self.folds.flatten()
        cells, weights = self.examples.cells[held_out], self.examples.weights[held_out]
        each = member_log_probs(self.posterior.head, self._outputs(), cells)
        return self._nll(stacking_weights(each, weights)[1], held_out)

    def _nll(self, log_probs: Tensor, index: Tensor) -> float:
        weights = self.examples.weights[index]
        return -float((log_probs + self.examples.offsets[index]) @ weights / weights.sum())

    def _standard_nll(self, log_probs: Tensor, index: Tensor) -> float:
        """As `_nll`, but on the standardised scale, where a bin's mass counts over its width."""
        cells = self.examples.cells[index]
        if cells.shape[-1] == 2:
            log_probs = log_probs - cells.diff()[:, 0].log()
        return -float(log_probs.mean())
