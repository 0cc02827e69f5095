"""What `infer`, `calibrate` and `amortize` all return."""

import math
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Generator, Tensor

from flows.checks import check_at_least
from flows.inference.diagnostics import effective_size
from flows.inference.export import corner_plot, inference_data
from flows.inference.prior import column_names
from flows.inference.randomness import make_generator, resample
from flows.inference.storage import read_json, write_json
from flows.inference.summary import Summary, summarise

_FIGURES = ("log_evidence", "log_evidence_error", "khat", "calls")


class Posterior:
    """Weighted draws of named parameters, in their own units.

    `draws` is (N, D) and `weights` (N,), in float64; `names` has the D columns' names. Where there
    is a likelihood, `log_evidence` comes with its standard error `log_evidence_error` and with
    `khat`, the Pareto shape of the weights; otherwise those are None. `calls` counts the rows that
    the model was given, and `warnings` keeps the text of every check that failed.

    >>> posterior = Posterior(torch.randn(1000, 3), {"rate": (), "effects": (2,)})
    >>> posterior.names, posterior.sample(5).shape
    (['rate', 'effects[0]', 'effects[1]'], torch.Size([5, 3]))
    """

    def __init__(
        self,
        draws: Tensor,
        shapes: Mapping[str, Sequence[int]],
        *,
        log_weights: Tensor | None = None,
        log_evidence: float | None = None,
        log_evidence_error: float | None = None,
        khat: float | None = None,
        calls: int | None = None,
        warnings: Sequence[str] = (),
        seed: int = 0,
        sampler: Callable[[int, Generator], Tensor] | None = None,
    ) -> None:
        self.shapes = {name: tuple(shape) for name, shape in shapes.items()}
        width = sum(map(math.prod, self.shapes.values()))
        if draws.shape[1:] != (width,) or not len(draws) or not draws.isfinite().all():
            raise ValueError(f"draws must be finite and (N, {width}), got {tuple(draws.shape)}")
        self.names, self.draws = column_names(self.shapes), draws.double()
        self._log_weights = (draws[:, 0] * 0 if log_weights is None else log_weights).double()
        self.weights = self._log_weights.softmax(0)
        if self.weights.shape != (len(draws),) or not self.weights.isfinite().all():
            raise ValueError(f"log_weights must be {len(draws)} numbers, none of them NaN or +inf")
        self.log_evidence, self.log_evidence_error = log_evidence, log_evidence_error
        self.khat, self.calls, self.warnings = khat, calls, list(warnings)
        self._seed, self._generator, self._sampler = seed, make_generator(seed), sampler

    @property
    def effective_size(self) -> float:
        """How many independent draws the stored ones are worth."""
        return effective_size(self._log_weights)

    def sample(self, n: int, *, generator: Generator | None = None) -> Tensor:
        """(n, D) equally weighted draws, from the posterior's own seeded stream or `generator`.

        They are picked among `draws`, so they repeat as `n` nears `effective_size`. An amortised
        posterior makes new ones, unless it was loaded from a file.
        """
        check_at_least(0, n=n)
        generator = self._generator if generator is None else generator
        if n and self._sampler is not None:
            return self._sampler(n, generator)
        return self.draws[resample(self.weights, n, generator)]

    def summary(self) -> Summary:
        """Each name's "mean", "sd", "5%", "50%" and "95%", as a dict that prints as a table."""
        notes = [f"{self.effective_size:,.0f} effective draws"]
        if self.log_evidence is not None and None not in (self.log_evidence_error, self.khat):
            notes[0] += f"; log evidence {self.log_evidence:.3f} +/- {self.log_evidence_error:.3f}"
            notes[0] += f"; k-hat {self.khat:.2f}"
        notes += [f"Warning: {warning}" for warning in self.warnings]
        return summarise(self.names, self.draws, self.weights, notes)

    def to_arviz(self, n: int | None = None) -> Any:
        """`n` draws, by default `effective_size`, as one ArviZ chain, with arrays unflattened."""
        n = round(self.effective_size) if n is None else n
        figures = {name: getattr(self, name) for name in _FIGURES}
        return inference_data(
            self.sample(n, generator=make_generator(self._seed)), self.shapes, figures
        )

    def plot(self, names: Sequence[str] | None = None, *, truth: Any = None) -> Any:
        """A corner plot as a matplotlib `Figure`, of all columns or of `names`.

        An array's name stands for all its entries. `truth`, (D,), is marked.
        """
        wanted = self.names if names is None else [names] if isinstance(names, str) else names
        columns: list[int] = []
        for name in wanted:
            entries = column_names({name: self.shapes.get(name, ())})
            if entries[0] not in self.names:
                raise ValueError(f"there is no parameter {name!r}; there are {list(self.shapes)}")
            columns += map(self.names.index, entries)
        return corner_plot(self.draws, self.weights, self.names, columns, truth)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the draws, weights and diagnostics as JSON, atomically."""
        content = {name: getattr(self, name) for name in (*_FIGURES, "shapes", "warnings")}
        content |= {"draws": self.draws.tolist(), "log_weights": self._log_weights.tolist()}
        write_json(Path(path), "posterior", content | {"seed": int(self._seed)})

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Posterior":
        """Read what `save` wrote. The file is plain data, and no code in it can run."""
        content = read_json(Path(path), "posterior")
        try:
            draws, log_weights = (
                torch.tensor(content[key], dtype=torch.float64) for key in ("draws", "log_weights")
            )
            rest = {key: content[key] for key in (*_FIGURES, "warnings", "seed")}
            return cls(draws, content["shapes"], log_weights=log_weights, **rest)
        except (KeyError, TypeError, ValueError, AttributeError) as error:
            raise ValueError(f"{path} is a damaged posterior: {error!r}") from None

    def __repr__(self) -> str:
        return repr(self.summary())
