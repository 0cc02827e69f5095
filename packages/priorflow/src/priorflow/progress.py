"""What a fit tells its `callback`."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Progress:
    """One check of training. Losses are mean NLLs.

    `validation_loss` is NaN while networks train on all the rows, since none is left to measure
    it on. `posterior_sd` is the mean sd of the weights, or None for a model with no posterior.
    """

    step: int
    total_steps: int
    train_loss: float
    validation_loss: float
    posterior_sd: float | None = None
