"""zuko's spline flow, with `DensityEstimator`'s preprocessing, size and training loop."""

import sys
from pathlib import Path
from typing import Any, Self

import zuko
from torch import Tensor, nn

from experiments.methods.base import Method, Problem
from experiments.methods.density import Density
from priorflow import DensityEstimator
from priorflow.density.columns import Category
from priorflow.storage import version_1, version_2
from priorflow.target import target


class ZukoNSF(Density):
    def new_estimator(self) -> Any:
        return _ZukoEstimator("nsf")

    # A priorflow model file would open with our flow in place of zuko's.
    save = Method.save

    @classmethod
    def load(cls, path: Path, problem: Problem) -> Self:
        """Earlier files name `Target` by its old modules, and hold categories in old forms."""
        for old_name in ("priorflow.table.target", "priorflow.outcome.target"):
            sys.modules.setdefault(old_name, target)
        method: Any = Method.load(path, problem)
        columns = method.estimator._codec.columns
        for name, column in columns.items():
            if isinstance(column, Category) and "n_states" not in (fields := vars(column)):
                if isinstance(column.levels, list):
                    fields["levels"] = version_1._vocabulary(column.levels)
                columns[name] = version_2.upgraded("Category", **fields)
        return method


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

    def inverse(self, z: Tensor, y: Tensor | None = None) -> tuple[Tensor, None]:
        return self.flow(y).transform.inv(z), None
