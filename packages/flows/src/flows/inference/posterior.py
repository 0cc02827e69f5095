"""What `infer`, `calibrate` and `amortize` all return."""

import math
import os
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from torch import Generator, Tensor
from torch.distributions import Distribution

from flows.checks import as_tensor, check_at_least
from flows.distributions import borrowed_stream
from flows.inference.convergence import Convergence, convergence
from flows.inference.diagnostics import effective_size
from flows.inference.export import corner_plot, inference_data
from flows.inference.naming import Named, arguments, by_name, column_names
from flows.inference.randomness import make_generator, resample
from flows.inference.storage import read_json, write_json
from flows.inference.summary import Summary, summarise

_FIGURES = ("log_evidence", "log_evidence_error", "khat", "calls")
# Files from before these were kept have none of them.
_OPTIONAL_FIGURES = ("failures", "chains")


class Posterior:
    """Weighted draws of named parameters, in their own units.

    `draws` is (N, D) and `weights` (N,), in float64; `names` has the D columns' names. Where there
    is a likelihood, `log_evidence` comes with its standard error `log_evidence_error` and with
    `khat`, the Pareto shape of the weights; otherwise those are None. `calls` counts the rows that
    the model was given, and `failures` those that it could not solve. `warnings` keeps the text of
    every check that failed. If the draws are those of `chains` Markov chains, one after another,
    `r_hat` and `effective_sizes` have an entry for each name.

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
        failures: int | None = None,
        chains: int | None = None,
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
        check_at_least(1, chains=chains)
        if chains and (len(draws) % chains or len(draws) < 4 * chains):
            raise ValueError(f"{len(draws)} draws are not {chains} equal chains of four or more")
        self.failures, self.chains = failures, chains
        self._seed, self._generator, self._sampler = seed, make_generator(seed), sampler

    @property
    def effective_size(self) -> float:
        """How many independent draws the stored ones are worth; of chains, for the worst name."""
        sizes = self.effective_sizes
        return effective_size(self._log_weights) if sizes is None else min(sizes.values())

    @property
    def r_hat(self) -> dict[str, float] | None:
        """Each name's rank-normalised split R-hat, or None if the draws are not from chains."""
        return self._for_each_name(self._convergence.r_hat) if self.chains else None

    @property
    def effective_sizes(self) -> dict[str, float] | None:
        """Each name's bulk effective sample size, or None if the draws are not from chains."""
        return self._for_each_name(self._convergence.effective_sizes) if self.chains else None

    @cached_property
    def _convergence(self) -> Convergence:
        return convergence(self.draws.unflatten(0, (self.chains, -1)))

    def _for_each_name(self, values: Tensor) -> dict[str, float]:
        return dict(zip(self.names, values.tolist(), strict=True))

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

    def sample_by_name(self, n: int, *, generator: Generator | None = None) -> dict[str, Tensor]:
        """As `sample`, with (n, *shape) draws for each name: (n,) for a number."""
        values = by_name(self.sample(n, generator=generator), self.shapes)
        return {name: values[name].reshape(n, *shape) for name, shape in self.shapes.items()}

    def derive(self, **quantities: Callable[..., Any]) -> "Posterior":
        """A posterior that also has these functions of the parameters, or of earlier quantities.

        Each takes the names that it needs, as (N, *shape), and a number as (N, 1).

        >>> posterior = Posterior(torch.rand(100, 1), {"rate": ()})
        >>> posterior.derive(half_life=lambda rate: math.log(2) / rate).names
        ['rate', 'half_life']
        """
        draws, shapes = self.draws, dict(self.shapes)
        for name, function in quantities.items():
            if name in shapes:
                raise ValueError(f"there is already a parameter {name!r}")
            named = Named(function, shapes, arguments(function, shapes, name))
            values = as_tensor(named(draws.clone()), name)
            if values.shape[:1] != draws.shape[:1] or not values.isfinite().all():
                raise ValueError(
                    f"{name} must be finite, with a row for each of the {len(draws)} draws, got "
                    f"shape {tuple(values.shape)} with {int((~values.isfinite()).sum())} not finite"
                )
            shapes[name] = () if values.shape[1:] == (1,) else tuple(values.shape[1:])
            draws = torch.cat([draws, values.reshape(len(draws), -1)], 1)
        kept = {name: getattr(self, name) for name in (*_FIGURES, *_OPTIONAL_FIGURES, "warnings")}
        return Posterior(draws, shapes, log_weights=self._log_weights, seed=self._seed, **kept)

    def predict(
        self, model: Callable[..., Any], n: int = 1000, *, generator: Generator | None = None
    ) -> Tensor:
        """Posterior predictive draws, (n, ...): one of `model` for each of `n` parameter draws.

        `model` takes names as in `derive`, and returns a torch distribution or simulated data.

        >>> posterior = Posterior(torch.rand(100, 1), {"rate": ()})
        >>> posterior.predict(lambda rate: torch.distributions.Poisson(rate * torch.ones(7))).shape
        torch.Size([1000, 7])
        """
        check_at_least(1, n=n)
        generator = self._generator if generator is None else generator
        named = Named(model, self.shapes, arguments(model, self.shapes, "model"))
        with borrowed_stream(generator):
            result = named(self.sample(n, generator=generator))
            draws = result.sample() if isinstance(result, Distribution) else result
        draws = as_tensor(draws, "model's result")
        if draws.shape[:1] != (n,):
            raise ValueError(
                f"model must give a row for each of {n} draws, got {tuple(draws.shape)}"
            )
        return draws

    def summary(self) -> Summary:
        """Each name's "mean", "sd", "5%", "50%" and "95%", as a dict that prints as a table."""
        notes = [f"{self.effective_size:,.0f} effective draws"]
        if self.log_evidence is not None and self.log_evidence_error is not None:
            notes[0] += f"; log evidence {self.log_evidence:.3f} +/- {self.log_evidence_error:.3f}"
        if self.khat is not None:
            notes[0] += f"; k-hat {self.khat:.2f}"
        if self.chains:
            notes[0] += f"; R-hat at most {self._convergence.r_hat.max():.3f}"
        if self.log_evidence is None and self.khat is not None:
            notes.append("There is no log evidence, since the prior is flat")
        elif self.log_evidence is None and self.chains:
            notes.append("There is no log evidence: the prior is flat, or the flow fits too poorly")
        if self.failures:
            notes.append(f"{self.failures:,} of {self.calls:,} calls failed")
        notes += [f"Warning: {warning}" for warning in self.warnings]
        return summarise(self.names, self.draws, self.weights, notes)

    def to_arviz(self, n: int | None = None) -> Any:
        """`n` draws, by default `effective_size`, as one ArviZ chain, with arrays unflattened.

        Without `n`, the draws of Markov chains are given as those chains.
        """
        if self.chains and n is None:
            draws = self.draws.unflatten(0, (self.chains, -1)).clone()
        else:
            n = round(self.effective_size) if n is None else n
            draws = self.sample(n, generator=make_generator(self._seed))[None]
        return inference_data(draws, self.shapes, {name: getattr(self, name) for name in _FIGURES})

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
        kept = (*_FIGURES, *_OPTIONAL_FIGURES, "shapes", "warnings")
        content = {name: getattr(self, name) for name in kept}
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
            rest |= {key: content.get(key) for key in _OPTIONAL_FIGURES}
            return cls(draws, content["shapes"], log_weights=log_weights, **rest)
        except (KeyError, TypeError, ValueError, AttributeError) as error:
            raise ValueError(f"{path} is a damaged posterior: {error!r}") from None

    def __repr__(self) -> str:
        return repr(self.summary())
