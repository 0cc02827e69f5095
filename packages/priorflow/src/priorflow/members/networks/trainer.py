"""Training one batch of members, each on its own rows."""

import math
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from threadpoolctl import threadpool_limits
from torch import Tensor, nn

from bayes import BayesianLinear, BayesianModule, kl_divergence, quantile_knots
from priorflow.budget import Budget
from priorflow.distributions.components import log_sum
from priorflow.distributions.pooling import stacking_weights
from priorflow.distributions.predictor import block_size, row_blocks
from priorflow.likelihoods.examples import Examples
from priorflow.members.networks.bodies import build_body
from priorflow.members.networks.freezing import drawn, freeze_pairs, state_arrays
from priorflow.members.networks.frozen import Blueprint, DrawnMlps, TorchNetwork
from priorflow.members.networks.heads import build_head
from priorflow.members.networks.outputs import FLOW_MODELS, Outputs
from priorflow.members.networks.plan import Plan, Setting
from priorflow.members.networks.posteriors import draw_weights
from priorflow.members.networks.stepper import Stepper
from priorflow.members.task import Fold
from priorflow.plain import Indices
from priorflow.progress import Progress
from priorflow.seeding import SeededBuilding, checked_device, seeded_training
from priorflow.training import autograd_steps, shuffled_batches, train

_ROWS_FOR_KNOTS, _ROWS_FOR_A_LOSS = 100_000, 1000

# A label says less than a number, so logits may be large. Few rows show how the noise varies.
_LOGIT_GAIN, _CENTRE_GAIN, _NOISE_GAIN = 6.0, 2.0, 0.25


def _output_gains(outputs: Outputs, n_params: int) -> list[float]:
    if outputs.kind == "classes":
        return [_LOGIT_GAIN] * n_params
    return [_CENTRE_GAIN] * outputs.n_targets + [_NOISE_GAIN] * (n_params - outputs.n_targets)


class Trainer:
    """The examples as tensors, and the head that all its networks share."""

    def __init__(
        self,
        examples: Examples,
        training: Indices,
        outputs: Outputs,
        plan: Plan,
        rng: np.random.Generator,
    ) -> None:
        self.rng, self.device = rng, checked_device(plan.device)
        self.examples, rows = examples, examples.rows
        low, high, offset, _, exposure = examples.observed
        self.numbers, *self.outcomes = (
            torch.as_tensor(values, dtype=torch.float32, device=self.device)
            for values in (
                np.nan_to_num(rows.numbers),
                low,
                high,
                exposure,
                offset,
                examples.weights,
            )
        )
        self.weights = self.outcomes[-1]
        self.codes = torch.as_tensor(rows.codes, device=self.device)
        sample = training[:: len(training) // _ROWS_FOR_KNOTS + 1]
        self.knots = quantile_knots(torch.from_numpy(rows.numbers[sample]), plan.n_knots)
        with SeededBuilding(self._seed()):
            head = build_head(outputs, examples.likelihood.scale)
        self.head = head.to(self.device, torch.float32)
        self.blueprint = Blueprint(
            kind="ensemble" if plan.model in FLOW_MODELS else plan.model,
            n_numbers=rows.numbers.shape[1],
            n_levels=rows.n_levels,
            n_outputs=head.n_params,
            hidden_dims=list(plan.hidden_dims),
            prior=plan.prior,
            crosses=list(plan.crosses),
            hidden_gain=plan.hidden_gain,
            output_gains=_output_gains(outputs, head.n_params) if plan.hidden_gain else [],
        )

    def run(
        self,
        plan: Plan,
        settings: Sequence[Setting],
        folds: Sequence[Fold],
        report: Callable[[Progress], None],
        budget: Budget,
    ) -> DrawnMlps | TorchNetwork:
        """Train a member for each fold and setting, fold by fold. A fold may hold no rows out."""
        members = [setting.member() for _ in folds for setting in settings]
        blueprint, draw_seed = replace(self.blueprint, members=members), self._seed()
        with SeededBuilding(self._seed()):
            network = build_body(blueprint, self.knots).to(self.device, torch.float32)
        if plan.inference != "variational":
            state = state_arrays(network)
            start = TorchNetwork(blueprint, state, self.knots.numpy(), plan.n_draws, draw_seed)
            return self._posterior(start, network, plan, folds[0], report)
        if plan.first_sd is not None:
            for layer in network.modules():
                if isinstance(layer, BayesianModule):
                    layer.rho.detach().fill_(math.log(math.expm1(plan.first_sd)))
        rows = self._lines([fold.training for fold in folds], len(settings))
        held = self._lines([fold.held for fold in folds], len(settings))
        kl_weights = [[s.kl_weight, s.table_kl_weight] for _ in folds for s in settings]
        kl_shares = self.weights.new_tensor(kl_weights).T / rows.numel() if plan.n_draws else None
        is_by_hand = blueprint.kind == "ensemble" and plan.prior[2] == 1
        is_by_hand &= not list(self.head.parameters())
        steps = self._steps_by_hand if is_by_hand else self._steps_by_autograd

        def validation_loss() -> float:
            with drawn(network, plan.n_draws, draw_seed):
                return self._mixture_nll(network, held, len(folds))

        # Threads gain nothing on tensors so small, and their number would change the rounding.
        one_thread = threadpool_limits(1, "openmp") if is_by_hand else nullcontext()
        with seeded_training(self._seed(), self.device), one_thread:
            train(
                nn.ModuleList([network, self.head]),
                steps(network, plan, rows, kl_shares),
                validation_loss if held.numel() else None,
                steps=plan.steps,
                learning_rate=plan.learning_rate,
                budget=budget,
                n_checks=plan.n_checks,
                patience=plan.patience if held.numel() else None,
                callback=lambda check: report(
                    check if plan.n_draws else replace(check, posterior_sd=None)
                ),
            )
        if blueprint.kind != "ensemble":
            state = state_arrays(network)
            return TorchNetwork(blueprint, state, self.knots.numpy(), plan.n_draws, draw_seed)
        return freeze_pairs(network, plan.n_draws, draw_seed)

    def _posterior(
        self,
        start: TorchNetwork,
        network: nn.Module,
        plan: Plan,
        fold: Fold,
        report: Callable[[Progress], None],
    ) -> TorchNetwork:
        numbers, codes, *observed, _, weights = (
            column[fold.training] for column in (self.numbers, self.codes, *self.outcomes)
        )
        outcomes = torch.stack(observed, -1)
        body = draw_weights(start, network, self.head, (numbers, codes), outcomes, weights, plan)
        some = fold.training[:: len(fold.training) // _ROWS_FOR_A_LOSS + 1]
        sd = float(np.concatenate([each.std(0).ravel() for each in body.draws.values()]).mean())
        losses = self._nll(body, some), self._nll(body, fold.held)
        report(Progress(plan.steps, plan.steps, *losses, sd))
        return body

    def _nll(self, body: TorchNetwork, positions: Indices) -> float:
        if not len(positions):
            return math.nan
        blocks = row_blocks(self.examples.rows.take(positions))
        params = np.concatenate([body.outputs(rows) for _, rows in blocks], 2)[:, 0]
        *observed, offsets, weights = (column[positions] for column in self.outcomes)
        each = self.head.eval().log_prob(torch.as_tensor(params).to(weights), *observed) + offsets
        return math.log(len(each)) - float(each.logsumexp(0) @ weights / weights.sum())

    def _steps_by_hand(
        self, network: nn.Module, plan: Plan, rows: Tensor, kl_shares: Tensor | None
    ) -> Callable[[float], Tensor]:
        batches, size = shuffled_batches(rows, plan.batch_size), min(plan.batch_size, rows.shape[1])
        stepper = Stepper(network, self.numbers, self.codes, kl_shares, size)

        def take_step(learning_rate: float) -> Tensor:
            index, nlls = next(batches), []
            *observed, offsets, weights = (column[index] for column in self.outcomes)

            def loss_slope(outputs: Tensor) -> Tensor:
                log_probs, slopes = self.head.log_prob_and_slope(outputs, *observed)
                nlls.append(-((log_probs + offsets) * weights).mean())
                return slopes * (weights / -weights.numel()).unsqueeze(1)

            stepper.step(index, loss_slope, learning_rate)
            return nlls[0]

        return take_step

    def _steps_by_autograd(
        self, network: nn.Module, plan: Plan, rows: Tensor, kl_shares: Tensor | None
    ) -> Callable[[float], Tensor]:
        layers = [layer for layer in network.modules() if isinstance(layer, BayesianModule)]
        dense = nn.ModuleList(layer for layer in layers if isinstance(layer, BayesianLinear))
        tables = nn.ModuleList(layer for layer in layers if not isinstance(layer, BayesianLinear))
        batches = shuffled_batches(rows, plan.batch_size)

        def batch_loss() -> tuple[Tensor, Tensor]:
            if kl_shares is None:
                for layer in layers:
                    layer.eval()
            log_probs, weights = self._log_probs(network, next(batches))
            nll = -(log_probs * weights).mean()
            if kl_shares is None:
                return nll, nll
            priors = (pair for pair in zip((dense, tables), kl_shares, strict=True) if len(pair[0]))
            return sum(((share * kl_divergence(part)).sum() for part, share in priors), nll), nll

        everything = nn.ModuleList([network, self.head])
        return autograd_steps(everything, batch_loss, plan.max_gradient_norm)

    def _seed(self) -> int:
        return int(self.rng.integers(2**31))

    def _lines(self, each_fold: Sequence[Any], n_settings: int) -> Tensor:
        """(M, n): each member's rows. A shorter fold repeats its first ones."""
        longest = max(map(len, each_fold))
        lines = np.stack([np.resize(rows, longest) for rows in each_fold]).repeat(n_settings, 0)
        return torch.as_tensor(lines, device=self.device)

    def _log_probs(self, network: nn.Module, index: Tensor) -> tuple[Tensor, Tensor]:
        """Of the rows at `index`, (M, B), in the target's units, and their weights."""
        numbers, codes, *observed, offsets, weights = (
            column.index_select(0, index.flatten()).unflatten(0, index.shape)
            for column in (self.numbers, self.codes, *self.outcomes)
        )
        return self.head.log_prob(network(numbers, codes), *observed) + offsets, weights

    def _mixture_nll(self, network: nn.Module, held: Tensor, n_folds: int) -> float:
        """The held rows' NLL under the best mixture of the settings."""
        blocks = held.split(block_size(self.numbers.shape[1] + self.codes.shape[1]), 1)
        each = torch.cat([self._log_probs(network, block)[0] for block in blocks], -1)
        draws = (
            each.reshape(-1, n_folds, len(held) // n_folds, held.shape[1]).double().cpu().numpy()
        )
        by_setting = np.hstack(list(log_sum(draws) - np.log(len(draws))))
        row_weights = self.weights[held[:: len(held) // n_folds]].flatten().double().cpu().numpy()
        weights = stacking_weights(by_setting, row_weights, 1.0)
        log_likelihoods = log_sum(by_setting + np.log(weights)[:, None])
        return -float(np.average(log_likelihoods, weights=row_weights))
