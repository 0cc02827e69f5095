"""Signs that a posterior should not be trusted, as sentences for the user."""

import torch
from torch import Tensor
from torch.nn.modules.batchnorm import _BatchNorm

from bayes.inference import defaults
from bayes.inference.problem import Problem
from bayes.inference.rows import Rows

_N_ROWS, _N_DRAWS = 128, 24
_LARGEST_USUAL_SIZE = 30.0


@torch.no_grad()
def scale_warnings(problem: Problem) -> list[str]:
    """Whether the rows are on a scale that the prior was not made for."""
    model, rows, warnings = problem.model, problem.rows.spread(defaults.ROWS_IN_A_BLOCK), []
    numbers = [part for part in rows.inputs if part.is_floating_point() and part.numel()]
    size = max((float(part.abs().mean(0).max()) for part in numbers), default=0)
    is_normalised = any(isinstance(layer, _BatchNorm) for layer in model.network.module.modules())
    if problem.prior_is_default and size > _LARGEST_USUAL_SIZE and not is_normalised:
        warnings.append(
            f"a column of X is about {size:.3g} in size, and the default prior is made for sizes "
            "near 1. Standardise the columns, unless the module does so itself"
        )
    has_gaussian_noise = model.likelihood_name in ("gaussian", "heteroscedastic")
    if has_gaussian_noise and not problem.prior_is_default:
        size, prior_sd = float(rows.y.abs().mean()), float(problem.prior.sd[: model.sizes[0]].max())
        if size > _LARGEST_USUAL_SIZE * max(prior_sd, 1):
            warnings.append(
                f"the targets are about {size:.3g} in size, and the prior's sd is {prior_sd:.3g}. "
                "A prior of your own, or a Bayesian layer's, is not rescaled: standardise y"
            )
        spread = _prior_spread(problem, rows)
        if spread > _LARGEST_USUAL_SIZE * size > 0 and len(problem.rows) < model.sizes[0]:
            warnings.append(
                f"the prior expects outputs of about {spread:.3g}, and the targets are about "
                f"{size:.3g}. With fewer rows than weights, predictions will be far too vague. "
                "Narrow the prior, use prior=None, or build BayesianTabMlp with fan_in_prior=True"
            )
    return warnings


def _prior_spread(problem: Problem, rows: Rows) -> float:
    network, inputs = problem.model.network, rows.spread(_N_ROWS).inputs
    weights = problem.prior.vector(problem.noise(4, problem.size))[:, : network.flat.size]
    return float(network.outputs(weights, inputs).square().mean().sqrt())


@torch.no_grad()
def disagreement_warnings(problem: Problem, draws: Tensor) -> list[str]:
    """Compare the chains of `draws`, (draws, chains, size), by their outputs on training rows.

    Their weights always disagree, since many orders of the hidden units give one function.
    """
    if len(draws.unique(dim=0)) < 4:
        return ["the chains are too short to check whether they agree: raise `steps`"]
    network, inputs = problem.model.network, problem.rows.spread(_N_ROWS).inputs
    weights = draws[:: -(-len(draws) // _N_DRAWS), :, : network.flat.size]
    outputs = torch.stack([network.outputs(chains, inputs) for chains in weights])
    r_hat = float(split_r_hat(problem.model.likelihood.identified(outputs)).nanmedian())
    if not r_hat > defaults.LARGEST_R_HAT:
        return []
    return [
        f"the chains disagree in their predictions: the median R-hat on training rows is "
        f"{r_hat:.2f}, where 1 is agreement. Their pooled spread is only a rough guide. "
        "Raise `steps`, and standardise the inputs"
    ]


def split_r_hat(values: Tensor) -> Tensor:
    """The split R-hat (Gelman et al. 2013) of each entry of `values`, (draws, chains, ...)."""
    n_draws = len(values) // 2
    halves = torch.cat([values[:n_draws], values[-n_draws:]], 1).double()
    within, between = halves.var(0).mean(0), halves.mean(0).var(0)
    return ((n_draws - 1) / n_draws + between / within).sqrt()
