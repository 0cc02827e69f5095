"""zuko's spline flow, with `DensityEstimator`'s preprocessing, size and training loop."""

from pathlib import Path
from typing import Any, Self

import zuko
from torch import Tensor, nn

from experiments.methods.base import Method, Problem
from experiments.methods.density import Density
from priorflow import DensityEstimator


class ZukoNSF(Density):
    def new_estimator(self) -> Any:
        return _ZukoEstimator()

    # A priorflow model file would open with our flow in place of zuko's.
    save = Method.save

    @classmethod
    def load(cls, path: Path, problem: Problem) -> Self:
        return Method.load(path, problem)  # type: ignore[return-value]


class _ZukoEstimator(DensityEstimator):
    def _build_flow(self, n_columns: int) -> nn.Module:
        size = self._architecture
        flow = zuko.flows.NSF(
            n_columns,
            context=size["cond_label_size"] or 0,
            bins=self.bins,
            transforms=size["n_blocks"],
            hidden_features=[size["hidden_size"]] * (size["n_hidden"] + 1),
        )
        return _WithLogProb(flow)


class _WithLogProb(nn.Module):
    def __init__(self, flow: nn.Module) -> None:
        super().__init__()
        self.flow = flow

    def log_prob(self, x: Tensor, y: Tensor | None = None) -> Tensor:
        return self.flow(y).log_prob(x)
