"""`method="ensemble"`: a deep ensemble (Lakshminarayanan et al. 2017), each member at a mode."""

from torch import Tensor

from bayes.inference.approximations import Approximation, Draws
from bayes.inference.optimise import ascend
from bayes.inference.problem import Problem


def ensemble(problem: Problem, n_steps: int, n_members: int) -> tuple[Approximation, list[str]]:
    def log_density(whitened: Tensor) -> tuple[Tensor, Tensor]:
        value, gradient = problem.gradient(whitened)
        return value, gradient.sub_(whitened)

    starts = problem.starts(n_members)
    late = problem.likelihood_entries if len(problem.rows) > problem.size else slice(0)
    modes = ascend(log_density, starts, problem.prior.stride, n_steps, problem.progress, late)
    return Draws(problem.prior.vector(modes)), []
