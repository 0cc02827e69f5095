"""Handing examples to `bayes`, and freezing the draws that come back."""

import math
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from threadpoolctl import threadpool_limits
from torch import Tensor, nn

import bayes
from bayes.seeding import SeededBuilding
from priorflow.budget import Budget
from priorflow.distributions.components import log_sum
from priorflow.distributions.pooling import stacking_weights
from priorflow.distributions.predictor import block_size, row_blocks
from priorflow.likelihoods.examples import Examples
from priorflow.members.networks.blueprint import Blueprint
from priorflow.members.networks.bodies import build_body
from priorflow.members.networks.freezing import arrays_of, checked_device, drawn, state_arrays
from priorflow.members.networks.frozen import DrawnMlps, TorchNetwork
from priorflow.members.networks.heads import build_head, head_targets
from priorflow.members.networks.outputs import FLOW_MODELS, Outputs
from priorflow.members.networks.plan import Plan, Setting
from priorflow.members.task import Fold
from priorflow.plain import Indices
from priorflow.progress import Progress

_ROWS_FOR_KNOTS, _ROWS_FOR_A_LOSS = 100_000, 1000
# Where layers scale their inputs, weights are about this many times as large. So are their steps,
# and a learning rate then suits these networks as it does the others.
_SCALED_WEIGHT_SIZE = 5.0
Report = Callable[[Progress], None]


class Trainer:
    """The examples as tensors, and the head that all their networks share."""

    def __init__(
        self,
        examples: Examples,
        training: Indices,
        outputs: Outputs,
        plan: Plan,
        rng: np.random.Generator,
    ) -> None:
        self.rng, self.device, self.examples = rng, checked_device(plan.device), examples
        rows, y, offset = examples.rows, head_targets(examples.observed), examples.observed.offset
        numbers, self.y, self.offsets, self.weights = (
            torch.as_tensor(values, dtype=torch.float32, device=self.device)
            for values in (np.nan_to_num(rows.numbers), y, offset, examples.weights)
        )
        self.inputs = numbers, torch.as_tensor(rows.codes, device=self.device)
        sample = training[:: len(training) // _ROWS_FOR_KNOTS + 1]
        self.knots = bayes.quantile_knots(torch.from_numpy(rows.numbers[sample]), plan.n_knots)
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
            output_gains=head.output_gains() if plan.hidden_gain else [],
        )

    def run(
        self,
        plan: Plan,
        settings: Sequence[Setting],
        folds: Sequence[Fold],
        report: Report,
        budget: Budget,
    ) -> DrawnMlps | TorchNetwork:
        """Train a member for each fold and setting, fold by fold. A fold may hold no rows out."""
        members = [setting.member() for _ in folds for setting in settings]
        blueprint, draw_seed = replace(self.blueprint, members=members), self._seed()
        with SeededBuilding(self._seed()):
            network = build_body(blueprint, self.knots).to(self.device, torch.float32)

        def frozen() -> TorchNetwork:
            state = state_arrays(network)
            return TorchNetwork(blueprint, state, self.knots.numpy(), plan.n_draws, draw_seed)

        if plan.inference != "variational":
            return self._fit(network, frozen(), plan, folds[0], report)
        self._train(network, draw_seed, plan, settings, folds, report, budget)
        if not isinstance(network, bayes.BayesianEnsemble):
            return frozen()
        # Draws that lie opposite each other do not move the mean, however few they are.
        generator = torch.Generator().manual_seed(draw_seed)
        n_pairs = 0 if plan.keeps_means else math.ceil((plan.n_draws or 0) / 2)
        draws = network.paired_weights(n_pairs, generator) if n_pairs else network.held_weights()
        return DrawnMlps(*arrays_of(draws))

    def _train(
        self,
        network: nn.Module,
        draw_seed: int,
        plan: Plan,
        settings: Sequence[Setting],
        folds: Sequence[Fold],
        report: Report,
        budget: Budget,
    ) -> None:
        """Bayes by backprop."""
        for layer in network.modules():
            if plan.first_sd is not None and isinstance(layer, bayes.BayesianModule):
                layer.rho.detach().fill_(math.log(math.expm1(plan.first_sd)))
        rows = self._lines([fold.training for fold in folds], len(settings))
        held = self._lines([fold.held for fold in folds], len(settings))
        kl_weights = [[s.kl_weight, s.table_kl_weight] for _ in folds for s in settings]
        to_target_units = -float((self.offsets * self.weights)[rows].mean())
        schedule = bayes.Schedule(
            steps=plan.steps,
            learning_rate=plan.learning_rate * (_SCALED_WEIGHT_SIZE if plan.hidden_gain else 1),
            batch_size=plan.batch_size,
            n_checks=plan.n_checks,
            patience=plan.patience if held.numel() else None,
            seconds=budget.left,
            max_gradient_norm=plan.max_gradient_norm,
        )

        def validation_loss() -> float:
            with drawn(network, plan.n_draws, draw_seed):
                return self._mixture_nll(network, held, len(folds))

        def pass_on(check: bayes.Check) -> None:
            sd = check.posterior_sd if plan.n_draws else None
            train_loss = check.train_loss + to_target_units
            report(Progress(*check._replace(train_loss=train_loss, posterior_sd=sd)))

        # Threads gain nothing on tensors so small, and their number would change the rounding.
        is_ensemble = isinstance(network, bayes.BayesianEnsemble)
        with threadpool_limits(1, "openmp") if is_ensemble else nullcontext():
            bayes.train(
                network,
                self.inputs,
                self.y,
                self.head,
                schedule,
                sample_weight=self.weights,
                member_rows=rows,
                kl_weight=self.weights.new_tensor(kl_weights).T if plan.n_draws else None,
                validation_loss=validation_loss if held.numel() else None,
                callback=pass_on,
                seed=self._seed(),
            )

    def _fit(
        self, network: nn.Module, start: TorchNetwork, plan: Plan, fold: Fold, report: Report
    ) -> TorchNetwork:
        """`start`, which is the untrained `network`, with draws by a method of `bayes.fit`."""
        assert plan.n_draws is not None
        prior, rows = bayes.ScaleMixturePrior(*plan.prior), fold.training
        for parameter in network.parameters():  # start where a narrow prior has its mass
            parameter.detach().mul_(min(1.0, prior.sd))
        posterior = bayes.fit(
            network,
            tuple(part[rows] for part in self.inputs),
            self.y[rows],
            self.head,
            plan.inference,
            prior,
            start.seed,
            sample_weight=self.weights[rows],
            steps=plan.steps,
            chains=plan.n_draws if plan.inference == "ensemble" else None,
            batch_size=plan.batch_size,
            progress=False,
        )
        draws, mode = arrays_of([posterior.sample_weights(plan.n_draws), posterior.mode or {}])
        body = replace(start, state=start.state | mode, draws=draws, is_linearised=bool(mode))
        sd = float(np.concatenate([each.std(0).ravel() for each in draws.values()]).mean())
        train_loss = self._nll(body, rows[:: len(rows) // _ROWS_FOR_A_LOSS + 1])
        report(Progress(plan.steps, plan.steps, train_loss, self._nll(body, fold.held), sd))
        return body

    def _seed(self) -> int:
        return int(self.rng.integers(2**31))

    def _lines(self, each_fold: Sequence[Any], n_settings: int) -> Tensor:
        """(M, n): each member's rows. A shorter fold repeats its first ones."""
        longest = max(map(len, each_fold))
        lines = np.stack([np.resize(rows, longest) for rows in each_fold]).repeat(n_settings, 0)
        return torch.as_tensor(lines, device=self.device)

    def _log_probs(self, params: Tensor, rows: Any) -> Tensor:
        """In the target's own units."""
        return self.head.eval().log_prob(params, self.y[rows]) + self.offsets[rows]

    def _nll(self, body: TorchNetwork, rows: Indices) -> float:
        if not len(rows):
            return math.nan
        blocks = row_blocks(self.examples.rows.take(rows))
        params = np.concatenate([body.outputs(block) for _, block in blocks], 2)[:, 0]
        each, weights = self._log_probs(self.y.new_tensor(params), rows), self.weights[rows]
        return math.log(len(each)) - float(each.logsumexp(0) @ weights / weights.sum())

    def _mixture_nll(self, network: nn.Module, held: Tensor, n_folds: int) -> float:
        """The held rows' NLL under the best mixture of the settings."""
        numbers, codes = self.inputs
        blocks = held.split(block_size(numbers.shape[1] + codes.shape[1]), 1)
        each = torch.cat([self._log_probs(network(numbers[b], codes[b]), b) for b in blocks], -1)
        n_settings = len(held) // n_folds
        draws = each.reshape(-1, n_folds, n_settings, held.shape[1]).double().cpu().numpy()
        by_setting = np.hstack(list(log_sum(draws) - np.log(len(draws))))
        row_weights = self.weights[held[::n_settings]].flatten().double().cpu().numpy()
        weights = stacking_weights(by_setting, row_weights, 1.0)
        log_likelihoods = log_sum(by_setting + np.log(weights)[:, None])
        return -float(np.average(log_likelihoods, weights=row_weights))
