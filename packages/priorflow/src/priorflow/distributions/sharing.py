"""How far the errors of different rows go together, and samples that show it."""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri

from priorflow.distributions.laws import Law
from priorflow.plain import Floats, Indices, Plain
from priorflow.table.rows import Rows

_MOST_DIRECTIONS, _MOST_COLUMNS, _MOST_ROWS = 64, 1000, 20_000


@dataclass(frozen=True)
class Sharing(Plain):
    """What rows have in common beyond the stack's own draws.

    All rows share the error of a linear fit to the training rows, whose sd, as a multiple of the
    noise, is `level_sd` for the intercept and follows `root`, (P, K), for the slopes. The rows of
    one new group, or of one later period, also share that much of their variance.
    """

    centre: Floats
    root: Floats
    level_sd: float
    within_group: float = 0.0
    within_period: float = 0.0

    @classmethod
    def fit(cls, rows: Rows, n_independent: float) -> "Sharing":
        """`n_independent` is how many independent rows the training `rows` are worth."""
        inputs = _inputs(rows.take(slice(None, None, len(rows) // _MOST_ROWS + 1)))
        centre = inputs.mean(0)
        variances, axes = np.linalg.eigh((inputs - centre).T @ (inputs - centre) / len(inputs))
        # The prior holds the slopes together to about the size of the noise.
        root = axes / np.sqrt(variances.clip(0) * n_independent + len(centre))
        return cls(centre, root[:, -_MOST_DIRECTIONS:].astype(np.float32), n_independent**-0.5)

    def loadings(self, rows: Rows) -> Floats:
        """(K + 1, B): each row's share of independent standard normal errors of the fit."""
        slopes = (_inputs(rows) - self.centre) @ self.root
        errors = np.vstack([slopes.T, np.full(len(rows), self.level_sd)])
        return errors / np.sqrt(1 + (errors**2).sum(0))


class SharedDraws:
    """`n` joint draws for blocks of rows, by a Gaussian copula that keeps each row's own law.

    Each row's independent draws are put in the order of a normal score that it partly shares
    (Iman and Conover 1982). `groups`, (N,), are codes, or None if each row is alone.
    """

    def __init__(
        self, sharing: Sharing | None, groups: Indices | None, n: int, rng: np.random.Generator
    ) -> None:
        self.sharing, self.groups, self.n, self.rng = sharing, groups, n, rng
        self.factors: Floats | None = None
        self.group_seed = int(rng.integers(2**63))

    def of(self, law: Law, rows: Rows, block: slice) -> Floats:
        """(n, B)."""
        _, epistemic, aleatoric, departures = law.moments()
        std, sharing = np.maximum(np.hypot(epistemic, aleatoric), 1e-300), self.sharing
        loadings, of_group = departures / std, np.zeros(len(rows))
        if sharing is not None:
            loadings = np.vstack([loadings, sharing.loadings(rows)])
            used = (loadings**2).sum(0)
            if sharing.within_period:
                of_period = np.maximum(sharing.within_period, (epistemic / std) ** 2 - used)
                loadings = np.vstack([loadings, np.sqrt(of_period)])
            if self.groups is not None:
                of_group += np.sqrt(sharing.within_group)
        if self.factors is None:
            self.factors = self.rng.standard_normal((len(loadings), self.n))

        draws = np.sort(law.sample(self.n, self.rng).T)
        # A skewed or discrete outcome follows its score loosely, so the score must share more.
        centred = (draws - draws.mean(1, keepdims=True)) / std[:, None]
        scores = ndtri((np.arange(self.n) + 0.5) / self.n)
        closeness = centred @ scores / (np.linalg.norm(centred, axis=1) * np.sqrt(self.n) + 1e-300)
        shared = np.sqrt((loadings**2).sum(0) + of_group**2)
        gain = 1 / np.maximum(np.maximum(closeness, 0.05), shared)
        latent = (loadings * gain).T @ self.factors
        if self.groups is not None and of_group.any():
            latent += (of_group * gain)[:, None] * self._group_factors(self.groups[block])
        own = np.sqrt((1 - (shared * gain) ** 2).clip(1e-12))
        latent += own[:, None] * self.rng.standard_normal(latent.shape, np.float32)
        np.put_along_axis(latent, latent.argsort(1), draws, 1)
        return latent.T

    def _group_factors(self, groups: Indices) -> Floats:
        codes, positions = np.unique(groups, return_inverse=True)
        each = [np.random.default_rng([self.group_seed, c]).standard_normal(self.n) for c in codes]
        return np.array(each)[positions]


def _inputs(rows: Rows) -> Floats:
    return np.nan_to_num(rows.dense()[:, :_MOST_COLUMNS])
