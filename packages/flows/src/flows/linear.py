"""A learned linear layer that mixes the variables."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from flows.checks import check_at_least, check_width
from flows.elementwise import soft_clip

_MAX_LOG_DIAGONAL = 4.0


class LULinear(nn.Module):
    """`u = L U x + bias`, for a unit lower-triangular L and an upper-triangular U.

    U's diagonal is positive, so the layer is always invertible. It starts as the identity.

    >>> LULinear(2)(torch.tensor([[1.0, 2.0]]))[0].tolist()
    [[1.0, 2.0]]
    """

    def __init__(self, input_size: int) -> None:
        super().__init__()
        check_at_least(1, input_size=input_size)
        self.input_size = input_size
        # L below the diagonal, U above it, and the logarithm of U's diagonal on it.
        self.factors = nn.Parameter(torch.zeros(input_size, input_size))
        self.bias = nn.Parameter(torch.zeros(input_size))

    def forward(self, x: Tensor, y: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """Data to noise: `(u, log_det)`, both (..., D). The condition is ignored."""
        check_width(x, self.input_size)
        lower, upper, log_diagonal = self._triangles()
        scaled = F.linear(x, upper)
        return scaled + F.linear(scaled, lower, self.bias), log_diagonal.expand_as(x).clone()

    def inverse(self, u: Tensor, y: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """Noise to data: `(x, log_det)`, both (..., D). The condition is ignored."""
        check_width(u, self.input_size)
        lower, upper, log_diagonal = self._triangles()
        columns = (u - self.bias).reshape(-1, self.input_size).T
        columns = torch.linalg.solve_triangular(lower, columns, upper=False, unitriangular=True)
        columns = torch.linalg.solve_triangular(upper, columns, upper=True)
        return columns.T.contiguous().view(u.shape), -log_diagonal.expand_as(u)

    def _triangles(self) -> tuple[Tensor, Tensor, Tensor]:
        """L without its diagonal of ones, U, and the logarithm of U's diagonal."""
        log_diagonal = soft_clip(self.factors.diagonal(), _MAX_LOG_DIAGONAL)
        # Adam moves all entries alike; unscaled, a wide layer would turn ill-conditioned at once.
        entries = self.factors * self.input_size**-0.5
        return entries.tril(-1), entries.triu(1) + log_diagonal.exp().diag(), log_diagonal
