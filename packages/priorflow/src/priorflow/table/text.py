"""Free text, as what its words and letters say about the target."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from priorflow.plain import Floats, Plain
from priorflow.table.columns import Column, Features, Signal
from priorflow.table.rows import Novelty
from priorflow.table.schema import read_levels

_MOST_CHARACTERS_FOR_LETTERS = 10_000_000
_PENALTIES = (30.0, 8.0, 2.5, 0.8, 0.25, 0.08)
_N_PARTS = 5
_CLEAR_SIGNAL = 2.5  # standard errors of the held-out correlation


@dataclass(frozen=True)
class Hashing(Plain, tag="text.hashing"):
    """Counts the n-grams of these `lengths` in a text's first `n_characters`, by their hashes.

    With `most_repeats`, their weights are plain counts up to so many, and else TF-IDF.
    """

    analyzer: str
    lengths: tuple[int, int]
    most_repeats: int | None = None
    n_buckets: int = 2**20
    n_characters: int = 5000

    def counts(self, texts: list[str]) -> Any:
        from sklearn.feature_extraction.text import HashingVectorizer

        hasher = HashingVectorizer(
            analyzer=self.analyzer,
            ngram_range=self.lengths,
            n_features=self.n_buckets,
            alternate_sign=False,
            norm=None,
        )
        readable = [text[: self.n_characters].encode(errors="replace") for text in texts]
        return hasher.transform([*readable, b""])[:-1]

    def weighted(self, counts: Any, rarities: Any) -> Any:
        if self.most_repeats:
            counts.data = np.minimum(counts.data, self.most_repeats) * rarities[counts.indices]
            return counts
        counts.data = (1 + np.log(counts.data)) * rarities[counts.indices]
        norms = np.sqrt(np.asarray(counts.power(2).sum(1)))[:, 0]
        counts.data /= norms.repeat(np.diff(counts.indptr))
        return counts


# Plain counts suit words whose effects add up, and TF-IDF texts of very different lengths.
_OF_WORDS = (Hashing("word", (1, 1), 3), Hashing("word", (1, 1)), Hashing("word", (1, 2)))
_OF_LETTERS = Hashing("char_wb", (3, 5))


@dataclass(frozen=True)
class Reading(Plain, tag="text.ridge"):
    """Ridge regression on hashed n-grams. The `buckets` are those seen twice."""

    hashing: Hashing
    buckets: NDArray[np.int32]
    rarities: NDArray[np.float32]
    slopes: NDArray[np.float32]  # (buckets, T)
    centres: Floats

    def scores(self, texts: list[str]) -> Floats:
        """(texts, T), in standard units."""
        weighted = self.hashing.weighted(self.hashing.counts(texts)[:, self.buckets], self.rarities)
        return weighted @ self.slopes.astype(np.float64) - self.centres

    def novelty(self, scores: Floats) -> NDArray[np.intp]:
        """A text without a known word says as little as a gap does."""
        return np.where((scores == -self.centres).all(1), Novelty.GAP, Novelty.NONE)


@dataclass(frozen=True)
class TextColumn(Column, tag="column.text"):
    """A few scores of each text. No word is stored, only weights for its hash."""

    readings: list[Reading]

    base = written_as = "text"
    why_left_out = "text that says nothing more about the target"
    turn, learns_from_targets = 3, True
    n_levels: ClassVar[int] = 0

    @classmethod
    def fit(cls, column: pd.Series, signal: Signal) -> tuple["TextColumn | None", Features]:
        codes, texts = read_levels(column)
        n_letters = sum(min(len(text), _OF_LETTERS.n_characters) for text in texts)
        is_long = n_letters > _MOST_CHARACTERS_FOR_LETTERS
        readings: list[Reading] = []
        numbers: list[Floats] = []
        for hashing in _OF_WORDS if is_long else (*_OF_WORDS, _OF_LETTERS):
            counts = hashing.counts(texts)[codes]
            frequencies = np.bincount(counts.indices, minlength=hashing.n_buckets)
            buckets = np.flatnonzero(frequencies > 1).astype(np.int32)
            if not len(buckets):
                continue
            texts_a_use = (1 + len(codes)) / (1 + frequencies[buckets])
            rarities = (1 + np.log(texts_a_use)).astype(np.float32)
            if hashing.most_repeats:
                rarities = np.full_like(rarities, (len(codes) / max(counts.nnz, 1)) ** 0.5)
            if found := _ridge(hashing.weighted(counts[:, buckets], rarities), signal):
                slopes, centres, held_out = found
                readings.append(Reading(hashing, buckets, rarities, slopes, centres))
                numbers += list(held_out.T)
        if not readings:
            return None, Features([], None)
        novelty = readings[0].novelty(readings[0].scores(texts))[codes]
        return cls(str(column.name), readings), Features(numbers, None, novelty)

    @property
    def transforms(self) -> list[tuple[float, float]]:
        return [(0.0, 0.0)] * sum(len(reading.centres) for reading in self.readings)

    def encode(self, column: pd.Series) -> Features:
        codes, texts = read_levels(column)
        scores = [reading.scores(texts) for reading in self.readings]
        novelty = self.readings[0].novelty(scores[0])[codes]
        return Features([s for own in scores for s in own[codes].T], None, novelty)

    def is_new(self, column: pd.Series) -> NDArray[np.bool_]:
        """A text with none of the training texts' words."""
        (codes, texts), first = read_levels(column), self.readings[0]
        counts = first.hashing.counts(texts)
        return ((counts.getnnz(1) > 0) & (counts[:, first.buckets].getnnz(1) == 0))[codes]


def _ridge(terms: Any, signal: Signal) -> tuple[Any, Floats, Floats] | None:
    """Slopes and centres, and each row's scores from the other parts, for the clear signals."""
    from sklearn.linear_model import Ridge

    values, parts = signal.values, np.unique(signal.parts, return_inverse=True)[1] % _N_PARTS
    if parts.max() == 0 or len(values) < 20:
        return None

    def fitted(rows: Any, penalty: float) -> Any:
        return Ridge(penalty, solver="sparse_cg", tol=1e-3).fit(terms[rows], values[rows])

    def scores(part: int, penalty: float) -> Floats:
        is_held = parts == part
        predicted = fitted(~is_held, penalty).predict(terms[is_held])
        return predicted.reshape(-1, values.shape[1]) - values[~is_held].mean(0)

    centred = values - values.mean(0)
    penalty = min(_PENALTIES, key=lambda p: np.sum((centred[parts == 0] - scores(0, p)) ** 2))
    held_out = np.empty(values.shape)
    for part in range(parts.max() + 1):
        held_out[parts == part] = scores(part, penalty)
    products = held_out * centred
    is_clear = products.sum(0) > _CLEAR_SIGNAL * np.linalg.norm(products, axis=0) + 1e-9
    if not is_clear.any():
        return None
    model, sds = fitted(slice(None), penalty), held_out.std(0)[is_clear]
    slopes = model.coef_.reshape(values.shape[1], -1).T[:, is_clear] / sds
    centres = (values.mean(0) - model.intercept_)[is_clear] / sds
    return slopes.astype(np.float32), centres, held_out[:, is_clear] / sds
