"""`method="variational"`: Bayes by backprop (Blundell et al. 2015), for any module."""

import torch
from torch import Tensor
from torch.nn import functional

from bayes.inference.approximations import Approximation, MeanField
from bayes.inference.optimise import ascend
from bayes.inference.problem import Problem
from bayes.kl import FusedKL
from bayes.noise import drawing_from

_FIRST_SD = 0.01  # as a share of a typical weight
# The KL joins gradually. From the first step, it would prune units before they fit anything.
_KL_RAMP_SHARE = 0.3


def variational(problem: Problem, n_steps: int, n_draws: int) -> tuple[Approximation, list[str]]:
    """Each step averages the gradients of `n_draws` draws of the weights."""
    prior, count = problem.prior, 0

    def elbo(position: Tensor) -> tuple[Tensor, Tensor]:
        nonlocal count
        count += 1
        mu, rho = position
        noise = problem.noise(n_draws, problem.size)
        value, gradients = problem.gradient(torch.addcmul(mu, functional.softplus(rho), noise))
        gradient = torch.stack([gradients.mean(0), (gradients * noise).mean(0) * rho.sigmoid()])
        kl_weight = min(1, count / (_KL_RAMP_SHARE * n_steps)) ** 2
        return value, gradient.sub_(_kl_gradient(problem, position), alpha=kl_weight)

    start = torch.stack([problem.starts(1)[0], (_FIRST_SD * prior.stride).expm1().log()])
    stride = torch.stack([prior.stride, torch.ones_like(prior.stride)])
    with drawing_from(problem.generator):
        mu, rho = ascend(elbo, start, stride, n_steps, problem.progress, problem.likelihood_entries)
    return MeanField(prior.vector(mu), prior.sd * functional.softplus(rho)), []


def _kl_gradient(problem: Problem, position: Tensor) -> Tensor:
    position = position.detach().requires_grad_()
    terms = [
        FusedKL.apply(family, (), *position.index_select(1, positions))
        for family, positions in problem.prior.families.items()
    ]
    return torch.autograd.grad(terms, position)[0]
