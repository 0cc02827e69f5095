"""Ways of answering that only files of earlier versions have. No fit makes these classes."""

import unicodedata
import zlib
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from priorflow.distributions.checks import checked_generator
from priorflow.distributions.summing import Addends, Summing
from priorflow.distributions.total import Outcomes, Simulated, Total
from priorflow.plain import Floats, Indices, Plain
from priorflow.table.columns import CategoryColumn
from priorflow.table.explanation import Answer, path_gains
from priorflow.table.rows import Rows
from priorflow.table.schema import read_levels
from priorflow.table.vocabulary import Vocabulary


@dataclass(frozen=True)
class SpelledVocabulary(Vocabulary, tag="levels.spelled"):
    """Levels of which some are one by today's rule, but were learned apart as `spellings`."""

    spellings: list[str]

    def positions(self, column: pd.Series) -> Indices:
        codes, values = pd.factorize(column, use_na_sentinel=False)
        exact = pd.Index(self.spellings, dtype=object).get_indexer([_spelling(v) for v in values])
        return np.where(exact[codes] >= 0, exact[codes], super().positions(column))


@dataclass(frozen=True)
class CategoryWithChecksums(CategoryColumn, tag="column.categorical.crc32"):
    """It knows its `rare` levels only by their checksums, and only as no news."""

    rare: NDArray[np.int64]

    def is_new(self, column: pd.Series) -> NDArray[np.bool_]:
        codes, levels = read_levels(column)
        checksums = [zlib.crc32(level.encode(errors="surrogatepass")) for level in levels]
        return super().is_new(column) & ~np.isin(checksums, self.rare)[codes]


@dataclass(frozen=True)
class FewReferences(Plain, tag="explanation.references"):
    """Explains against a few `references` alone. `owners` gives the column of each slot."""

    references: Rows
    owners: Indices

    def shares(self, answer: Answer, output: int, rows: Rows) -> tuple[float, Floats]:
        rows = replace(rows, novelty=None)
        steps = np.broadcast_to(self.owners, (len(rows), len(self.owners)))
        gains = path_gains(answer, rows, answer(rows), self.references, steps)
        return float(answer(self.references).mean()), gains.mean(1)


class PlainSimulation(Summing, tag="totals.simulated"):
    """Every total is its draws, with no curve and no smoothed tails."""

    def total(self, addends: Addends, factors: Floats, rng: np.random.Generator) -> Total:
        mean = sum(dist.moments().mean @ factors[block] for block, dist in addends.blocks())
        return _DrawnTotal(float(mean), self.drawn_totals(addends, factors, rng))


class _DrawnTotal(Total):
    def __init__(self, mean: float, draws: Floats) -> None:
        super().__init__(mean, draws.std(), Simulated(draws, 0.0, 0), Outcomes(-np.inf, np.inf))
        self._draws = np.sort(draws)

    def sample(self, n: int = 1, random_state: int | None = None) -> Floats:
        return checked_generator(n, random_state).choice(self._draws, (n, 1))


def _spelling(value: Any) -> str:
    if pd.isna(value) is True:
        return ""
    if isinstance(value, Real) and not isinstance(value, bool) and float(value).is_integer():
        return str(int(value))  # type: ignore[call-overload]
    return " ".join(unicodedata.normalize("NFKC", str(value)).casefold().split())
