"""Posteriors for any PyTorch network, and Bayes-by-backprop layers and models for tables."""

from bayes.convert import bayesify
from bayes.elbo import BaseBayesianModel
from bayes.embedding import BayesianEmbedding
from bayes.ensemble import BayesianEnsemble, Member
from bayes.inference.fitting import fit
from bayes.inference.posterior import Posterior, load
from bayes.likelihoods import GaussianLikelihood, Likelihood
from bayes.linear import BayesianLinear
from bayes.numeric import quantile_knots
from bayes.posterior import BayesianModule, fixed_draw, kl_divergence
from bayes.priors import ScaleMixturePrior
from bayes.tab_mlp import BayesianTabMlp
from bayes.training.loop import Check, Schedule
from bayes.training.variational import train
from bayes.wide import BayesianWide

__all__ = [
    "BaseBayesianModel",
    "BayesianEmbedding",
    "BayesianEnsemble",
    "BayesianLinear",
    "BayesianModule",
    "BayesianTabMlp",
    "BayesianWide",
    "Check",
    "GaussianLikelihood",
    "Likelihood",
    "Member",
    "Posterior",
    "ScaleMixturePrior",
    "Schedule",
    "bayesify",
    "fit",
    "fixed_draw",
    "kl_divergence",
    "load",
    "quantile_knots",
    "train",
]
