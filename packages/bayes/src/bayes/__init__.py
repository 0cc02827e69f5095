"""Bayes-by-backprop layers and models for tables, in PyTorch."""

from bayes.elbo import BaseBayesianModel
from bayes.embedding import BayesianEmbedding
from bayes.linear import BayesianLinear
from bayes.posterior import BayesianModule, fixed_draw, kl_divergence
from bayes.priors import ScaleMixturePrior
from bayes.tab_mlp import BayesianTabMlp
from bayes.wide import BayesianWide

__all__ = [
    "BaseBayesianModel",
    "BayesianEmbedding",
    "BayesianLinear",
    "BayesianModule",
    "BayesianTabMlp",
    "BayesianWide",
    "ScaleMixturePrior",
    "fixed_draw",
    "kl_divergence",
]
