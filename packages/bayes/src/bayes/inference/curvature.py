"""The generalised Gauss-Newton matrix of a network, in whichever of its two forms is smaller."""

from collections.abc import Iterator

import torch
from torch import Tensor

from bayes.inference import defaults
from bayes.inference.linearised import rows_in_a_jacobian
from bayes.inference.problem import Problem

_COLUMNS_IN_A_BLOCK = 256


class Curvature:
    """`gain · GᵀG`, for the whitened weights at `entries`. `G` has a row for each row's output."""

    def __init__(
        self, problem: Problem, vector: Tensor, positions: list[int], entries: Tensor
    ) -> None:
        self.gain = 1.0
        blocks = _root_blocks(problem, vector, positions, entries)
        is_wide = len(problem.rows) * problem.model.n_outputs < len(entries)
        self.root = vector.new_empty(0, len(entries), dtype=torch.float64)
        if is_wide:
            self.root = torch.cat(list(blocks))
            blocks = iter([self.root.T])
        rank = len(self.root) if is_wide else len(entries)
        # Only the lower triangle is filled, which is all that the factorisations read.
        self.gram = self.root.new_zeros(rank, rank)
        for block in blocks:
            for start in range(0, rank, _COLUMNS_IN_A_BLOCK):
                end = start + _COLUMNS_IN_A_BLOCK
                self.gram[start:end, :end].addmm_(block[:, start:end].T, block[:, :end])
        if not self.gram.isfinite().all():
            raise FloatingPointError("the curvature at the mode is not finite")

    def eigenvalues(self) -> Tensor:
        return torch.linalg.eigvalsh(self.gram).clamp(min=0)

    def factorised(self, prior_precision: float) -> tuple[Tensor, Tensor]:
        """The `root` and `factor` of `Linearised`."""
        ratio = self.gain / prior_precision
        matrix = self.gram * ratio
        matrix.diagonal().mul_(1 + 1e-12).add_(1)  # Rounding must not outweigh a vague prior.
        return self.root * ratio**0.5, torch.linalg.cholesky(matrix)


def _root_blocks(
    problem: Problem, vector: Tensor, positions: list[int], entries: Tensor
) -> Iterator[Tensor]:
    model, sd = problem.model, problem.prior.sd[entries].double()
    weights, parameters = vector.split_with_sizes(model.sizes)
    for block in problem.rows.split(rows_in_a_jacobian(model, len(entries))):
        outputs = model.network.outputs(weights[None], block.inputs)[0].detach()
        hessians = model.curvature(outputs, parameters, block.y).detach().double()
        values, vectors = torch.linalg.eigh(hessians)
        roots = (values.clamp(min=0) * block.weight[:, None]).sqrt()[..., None] * vectors.mT
        jacobian = model.network.jacobian(weights, positions, block.inputs).double()
        yield (roots @ jacobian).flatten(0, 1).mul_(sd)


def varying_positions(problem: Problem) -> list[int]:
    """The network's tensors that get a posterior: all, or as many of the last layers as fit."""
    flat, n_outputs = problem.model.network.flat, len(problem.rows) * problem.model.n_outputs

    def fits(n_weights: int) -> bool:
        is_short = n_outputs <= defaults.LARGEST_RANK
        is_short &= n_outputs * n_weights <= defaults.LARGEST_JACOBIAN
        return is_short or n_weights <= defaults.LARGEST_RANK

    if fits(flat.size):
        return list(range(len(flat.sizes)))
    chosen: set[int] = set()
    for layer in reversed(problem.layers_in_order_of_use()):
        more = chosen | {position for owner, _, position in flat.slots if owner is layer}
        if not fits(sum(flat.sizes[position] for position in more)):
            break
        chosen = more
    if not chosen:
        raise ValueError(
            f"the module is too large for method='laplace': its last layer alone has more than "
            f"{defaults.LARGEST_RANK:,} weights. Use 'sampling', or freeze some of it"
        )
    return sorted(chosen)
