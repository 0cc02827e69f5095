"""Training a density model in the loop of `bayes`, and the defaults for a table's size."""

import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from bayes.training.loop import Schedule, autograd_steps, run, shuffled_batches
from priorflow.density.codec import EncodedRows
from priorflow.density.network import RowDensity
from priorflow.plain import Floats
from priorflow.progress import Progress

_N_CHECKS = 25
_ROWS_FOR_STATISTICS = 10_000


class WeightedRows(NamedTuple):
    rows: EncodedRows
    weights: Floats

    def on(self, device: str) -> tuple[EncodedRows, Tensor]:
        weights = torch.from_numpy(self.weights / self.weights.mean())
        return self.rows.to(device, torch.float32), weights.to(device, torch.float32)


def fit_density(
    network: RowDensity,
    training: WeightedRows,
    validation: WeightedRows,
    options: Mapping[str, Any],
    callback: Callable[[Progress], None] | None,
) -> list[Progress]:
    """Train under the estimator's `options`, and leave the best weights in `network`."""
    rows, weights = training.on(options["device"])
    held_rows, held_weights = validation.on(options["device"])
    n_rows, n_columns = rows.low.shape
    everyone = torch.arange(n_rows, device=weights.device)
    batches = shuffled_batches(everyone, options["batch_size"] or 256)
    typical = rows.take(next(shuffled_batches(everyone, _ROWS_FOR_STATISTICS)))
    if network.state_model is not None:
        network.state_model.start_independent(rows.states)

    # A flow overfits as its columns grow many for its rows.
    decay = options["weight_decay"]
    decay = min(n_columns**2 / (4 * n_rows), 0.05) if decay is None else decay
    modules = [] if network.flow is None else network.flow.modules()
    decayed = [module.weight for module in modules if isinstance(module, nn.Linear)]

    def batch_loss() -> tuple[Tensor, Tensor]:
        batch = next(batches)
        nll = -(network.noisy_log_prob(rows.take(batch)) * weights[batch]).mean()
        if not decayed:
            return nll, nll
        flat = torch.cat([weight.flatten() for weight in decayed])
        return nll + decay / 2 * flat.dot(flat), nll

    def validation_loss() -> float:
        if options["batch_norm"] and network.flow is not None:
            network.refresh_statistics(typical)
        return -float((network.log_prob(held_rows) * held_weights).mean())

    if network.flow is None and network.state_model is None:  # every column is constant
        return [Progress(0, 0, float(batch_loss()[1]), validation_loss())]
    schedule = Schedule(
        steps=options["max_steps"] or min(max(round(15 * math.sqrt(n_rows)), 300), 10_000),
        learning_rate=options["learning_rate"] or 5e-3,
        n_checks=_N_CHECKS,
        patience=options["patience"] or 10,
    )
    take_step = autograd_steps(network, batch_loss, max_gradient_norm=5.0)
    report = None if callback is None else lambda check: callback(Progress(*check))
    checks = run(network, take_step, schedule, validation_loss, report)
    return [Progress(*check) for check in checks]
