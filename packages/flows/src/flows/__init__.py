"""Normalizing flows for PyTorch, with fast autoregressive sampling."""

from flows.elementwise import Affine, Chain, ElementwiseMap
from flows.spline import Spline
from flows.support import Bounded, Positive

__all__ = ["Affine", "Bounded", "Chain", "ElementwiseMap", "Positive", "Spline"]
