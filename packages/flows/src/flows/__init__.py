"""Normalizing flows for PyTorch, with fast autoregressive sampling."""

from flows.coupling import LinearMaskedCoupling
from flows.elementwise import Affine, Chain, ElementwiseMap
from flows.flow import Flow, FlowSequential
from flows.linear import LULinear
from flows.made import MADE
from flows.masks import MaskedLinear, create_masks
from flows.mixture import GaussianMixture
from flows.models import MAF, NSF, RealNVP
from flows.normalization import ActNorm, BatchNorm
from flows.spline import Spline
from flows.support import Bounded, Positive
from flows.tails import HeavyTails
from flows.variational import VariationalFit, fit_variational

__all__ = [
    "MADE",
    "MAF",
    "NSF",
    "ActNorm",
    "Affine",
    "BatchNorm",
    "Bounded",
    "Chain",
    "ElementwiseMap",
    "Flow",
    "FlowSequential",
    "GaussianMixture",
    "HeavyTails",
    "LULinear",
    "LinearMaskedCoupling",
    "MaskedLinear",
    "Positive",
    "RealNVP",
    "Spline",
    "VariationalFit",
    "create_masks",
    "fit_variational",
]
