"""The head for classes."""

from torch import Tensor

from priorflow.heads.base import Head, weighted_mean


class CategoricalHead(Head):
    """The parameters are the classes' logits, and a cell is a class's position."""

    def __init__(self, n_classes: int) -> None:
        super().__init__()
        self.n_params = n_classes

    def log_prob(self, params: Tensor, cells: Tensor) -> Tensor:
        # Classes go first, so that the softmax runs along rows: far quicker for few classes.
        log_shares = params.movedim(-1, 0).contiguous().log_softmax(0)
        return log_shares.gather(0, cells[..., 0].expand(1, *params.shape[:-1]))[0]

    def pool(self, params: Tensor, weights: Tensor, spread: Tensor, width: Tensor) -> Tensor:
        consensus = weighted_mean(params, weights)
        return (consensus + spread * (params - consensus)) / width
