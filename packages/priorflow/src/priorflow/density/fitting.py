"""Training a flow in the loop of `bayes`, and what its training shares with the masked one's."""

import math
from collections.abc import Callable
from typing import NamedTuple

import pandas as pd
import torch
from torch import Tensor, nn

from bayes.training.loop import Schedule, autograd_steps, run, shuffled_batches
from priorflow.density.codec import EncodedRows, TableCodec
from priorflow.density.network import RowDensity
from priorflow.plain import Floats, Indices
from priorflow.progress import Progress

N_CHECKS, BATCH_SIZE, MAX_GRADIENT_NORM = 25, 256, 5.0
_ROWS_FOR_STATISTICS = 10_000


class Settings(NamedTuple):
    """The estimator's keywords of these names. None leaves the choice to the model's defaults."""

    n_blocks: int | None = None
    hidden_size: int | None = None
    batch_norm: bool = False
    learning_rate: float | None = None
    weight_decay: float | None = None
    batch_size: int | None = None
    max_steps: int | None = None
    patience: int | None = None
    device: str = "cpu"


class Split(NamedTuple):
    """Some rows of a table, with their weights."""

    frame: pd.DataFrame
    weights: Floats

    def take(self, rows: Indices) -> "Split":
        return Split(self.frame.iloc[rows], self.weights[rows])


def fit_flow(
    network: RowDensity,
    codec: TableCodec,
    training: Split,
    held: Split,
    settings: Settings,
    callback: Callable[[Progress], None],
) -> float:
    """Leave the best weights in `network`, and return the `held` rows' NLL under them."""

    def as_tensors(part: Split) -> tuple[EncodedRows, Tensor]:
        weights = torch.from_numpy(part.weights / part.weights.mean())
        rows = codec.encode(part.frame).to(settings.device, torch.float32)
        return rows, weights.to(settings.device, torch.float32)

    (rows, weights), (held_rows, held_weights) = as_tensors(training), as_tensors(held)
    n_rows, n_columns = rows.low.shape
    everyone = torch.arange(n_rows, device=weights.device)
    batches = shuffled_batches(everyone, settings.batch_size or BATCH_SIZE)
    typical = rows.take(next(shuffled_batches(everyone, _ROWS_FOR_STATISTICS)))
    if network.state_model is not None:
        network.state_model.start_independent(rows.states)

    # A flow overfits as its columns grow many for its rows.
    decay = settings.weight_decay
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
        if settings.batch_norm and network.flow is not None:
            network.refresh_statistics(typical)
        return -float((network.log_prob(held_rows) * held_weights).mean())

    if network.flow is None and network.state_model is None:  # every column is constant
        return validation_loss()
    schedule = Schedule(
        steps=settings.max_steps or min(max(round(15 * math.sqrt(n_rows)), 300), 10_000),
        learning_rate=settings.learning_rate or 5e-3,
        n_checks=N_CHECKS,
        patience=settings.patience or 10,
    )
    take_step = autograd_steps(network, batch_loss, max_gradient_norm=MAX_GRADIENT_NORM)
    checks = run(network, take_step, schedule, validation_loss, lambda c: callback(Progress(*c)))
    return min(check.validation_loss for check in checks)
