"""What is known of a table before a network learns it: its variables, rules and copula."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.sparse import csr_array
from scipy.special import ndtr, ndtri

from priorflow.density import rules
from priorflow.density.codec import TableCodec
from priorflow.density.columns import Category
from priorflow.density.copula import Copula
from priorflow.density.identities import find_identities
from priorflow.density.rules import Guess, Lookup, Order
from priorflow.density.variables import Labels, Numbers, Reading, Variable
from priorflow.plain import Floats, Indices, Plain

Mask = NDArray[np.bool_]

_MOST_ROWS = 50_000
_SHARE_OF_A_STATE = 0.05  # a rarer number is not taken for a state, which others may exclude


@dataclass(frozen=True)
class Layout(Plain, tag="density.layout"):
    """D `variables`, which are drawn in the order of `chain`.

    The levels of all variables are numbered in turn, each variable's gap last. `level_shares` are
    their shares of the rows, and `exclusions`, (E, 2), the pairs that no row has together.
    `guesses` are sorted by their target.
    """

    variables: list[Variable]
    orders: list[Order]
    guesses: list[Guess]
    level_shares: Floats
    exclusions: Indices
    copula: Copula
    chain: list[int]
    n_rows: int

    @classmethod
    def fit(
        cls, codec: TableCodec, frame: pd.DataFrame, weights: Floats, rng: np.random.Generator
    ) -> "Layout":
        variables, shuffled = fit_variables(codec, frame), rng.permutation(len(frame))
        values, weights = read(codec, variables, frame).values[shuffled], weights[shuffled]
        some = values[:_MOST_ROWS]
        variables, scores = _with_label_scores(variables, some)
        numeric = np.flatnonzero([isinstance(variable, Numbers) for variable in variables])
        identities = list(find_identities(values, variables))
        lookups = [*rules.find_bands(values, variables), *rules.find_lookups(values, variables)]
        copies = [
            replace(copy, share=rules.hit_share(copy, values, variables))
            for copy in rules.find_copies(values, variables)
        ]
        guesses: list[Guess] = [*(way for ways in identities for way in ways), *lookups, *copies]
        n_distinct = [len(np.unique(column)) for column in some.T]
        layout = cls(
            variables=variables,
            orders=rules.find_orders(values, numeric),
            guesses=sorted(guesses, key=lambda guess: guess.target),
            level_shares=np.zeros(0),
            exclusions=np.zeros((0, 2), np.intp),
            copula=Copula.fit(scores, weights[:_MOST_ROWS]),
            chain=_chain(n_distinct, [ways[0] for ways in identities], lookups),
            n_rows=len(values),
        )
        return layout._with_levels_counted(values)

    @cached_property
    def level_starts(self) -> Indices:
        """(D + 1,): where each variable's levels begin."""
        return np.cumsum([0, *(len(each.levels) + each.has_gaps for each in self.variables)])

    @cached_property
    def level_owners(self) -> Indices:
        return np.repeat(np.arange(len(self.variables)), np.diff(self.level_starts))

    @cached_property
    def level_values(self) -> Floats:
        each = [[*own.levels, *[np.nan] * own.has_gaps] for own in self.variables]
        return np.concatenate(each)

    def level_of(self, column: int, values: Floats) -> Indices:
        """The number of each value's level, or −1."""
        variable, start = self.variables[column], self.level_starts[column]
        found = pd.Index(variable.index(variable.levels)).get_indexer(variable.index(values))
        if variable.has_gaps:
            found[np.isnan(values)] = len(variable.levels)
        return np.where(found < 0, -1, start + found)

    def breaches(self, values: Floats, is_known: Mask) -> Iterator[tuple[list[int], Mask]]:
        """The columns of each rule that every training row keeps, and the rows that break it."""
        for column, variable in enumerate(self.variables):
            if isinstance(variable, Numbers):
                low, high = variable.index(np.array(variable.bounds))
                own = variable.index(values[:, column])
                yield [column], (own < low) | (own > high)
        for order in self.orders:
            yield [order.low, order.high], order.is_broken(values)
        for guess in (guess for guess in self.guesses if guess.share == 1):
            index = self.variables[guess.target].index
            errors = index(guess(values)) - index(values[:, guess.target])
            yield [*guess.sources, guess.target], np.abs(errors) > 0
        levels = np.where(is_known, self._levels(values), -1)
        pairs = self.level_owners[self.exclusions]
        for pair in np.unique(pairs, axis=0):
            own, base = self.exclusions[(pairs == pair).all(1)], [len(self.level_owners) + 1, 1]
            yield pair.tolist(), np.isin(levels[:, pair] @ base, own @ base)

    def n_breaches(self, values: Floats, is_known: Mask) -> Indices:
        counts = np.zeros(len(values), np.intp)
        for _, is_broken in self.breaches(values, is_known):
            counts += is_broken
        return counts

    def _levels(self, values: Floats) -> Indices:
        return np.column_stack([self.level_of(at, column) for at, column in enumerate(values.T)])

    def _with_levels_counted(self, values: Floats) -> "Layout":
        levels = self._levels(values)
        rows, columns = np.nonzero(levels >= 0)
        shape = len(values), len(self.level_owners)
        one_hot = csr_array((np.ones(len(rows)), (rows, levels[rows, columns])), shape)
        counts, owners = one_hot.sum(0), self.level_owners
        is_label = np.array([isinstance(each, Labels) for each in self.variables])[owners]
        is_gap = np.isnan(self.level_values)
        states = np.flatnonzero(is_label | is_gap | (counts >= _SHARE_OF_A_STATE * len(values)))
        states = states[counts[states] >= rules.FEWEST_BREAKS]
        together = (one_hot[:, states].T @ one_hot[:, states]).toarray()
        by_chance = np.outer(counts[states], counts[states]) / len(values)
        is_excluded = (together == 0) & (by_chance >= rules.FEWEST_BREAKS)
        is_excluded &= owners[states, None] < owners[states]
        shares = (counts + 0.1) / len(values)
        return replace(self, level_shares=shares, exclusions=states[np.argwhere(is_excluded)])


def fit_variables(codec: TableCodec, frame: pd.DataFrame) -> list[Variable]:
    return [
        Labels.fit(column) if isinstance(column, Category) else Numbers.fit(column, frame[name])
        for name, column in codec.columns.items()
    ]


def paired(codec: TableCodec, variables: Sequence[Variable]) -> Iterator[tuple[str, Any, Any]]:
    """Each column's name, its entry in the codec, and its variable."""
    return zip(codec.columns, codec.columns.values(), variables, strict=True)


def independent_log_prob(
    codec: TableCodec, variables: Sequence[Variable], frame: pd.DataFrame
) -> Floats:
    """(N,): the rows' log-densities if their columns were independent."""
    total = np.zeros(len(frame))
    for name, column, variable in paired(codec, variables):
        values, is_known, offset = variable.read(column, frame[name])
        total += np.where(is_known, variable.log_prob(column, values), 0.0) + offset
    return total


def read(codec: TableCodec, variables: Sequence[Variable], frame: pd.DataFrame) -> Reading:
    """All the columns of `frame`, (N, D) each."""
    readings = [own.read(column, frame[name]) for name, column, own in paired(codec, variables)]
    return Reading(*(np.column_stack(part) for part in zip(*readings, strict=True)))


def middle_scores(variable: Variable, values: Floats) -> Floats:
    """One normal score for each value, and NaN for a gap."""
    is_given, scores = ~np.isnan(values), np.full(len(values), np.nan)
    scores[is_given] = middle(*variable.interval(values[is_given]))
    return scores


def middle(low: Floats, high: Floats) -> Floats:
    """The median of the standard normal between `low` and `high`."""
    return ndtri((ndtr(low) + ndtr(high)) / 2).clip(low, high)


def _with_label_scores(variables: list[Variable], values: Floats) -> tuple[list[Variable], Floats]:
    """Place each category's levels where the other columns predict them best. Also all scores."""
    variables = list(variables)
    scores = np.column_stack(
        [middle_scores(*pair) for pair in zip(variables, values.T, strict=True)]
    )
    labelled = [(at, each) for at, each in enumerate(variables) if isinstance(each, Labels)]
    for at, _ in labelled:
        scores[:, at] = np.minimum(values[:, at], 1)  # the commonest level against the others
    for at, labels in 2 * labelled:
        is_given = ~np.isnan(values[:, at])
        if len(labels.scores) < 2:
            continue
        codes, others = values[is_given, at].astype(np.intp), pd.DataFrame(scores[is_given])
        others = others.drop(columns=at).assign(none=0.0)
        others = ((others - others.mean()) / others.std()).fillna(0.0)
        counts = np.bincount(codes, minlength=len(labels.scores))
        sums = others.groupby(codes).sum().reindex(range(len(counts)), fill_value=0.0).to_numpy()
        means = sums / (counts[:, None] + 10)
        direction = np.linalg.svd(means * np.sqrt(counts)[:, None], full_matrices=False)[2][0]
        placed = means @ direction
        placed = (placed - placed[codes].mean()) / (placed[codes].std() or 1.0)
        variables[at] = replace(labels, scores=placed.clip(-4, 4))
        scores[is_given, at] = placed.clip(-4, 4)[codes]
    return variables, scores.clip(-5, 5)


def _chain(n_distinct: list[int], computed: Sequence[Guess], lookups: list[Lookup]) -> list[int]:
    """Coarse columns first, but none before the columns that determine it."""
    needs: list[set[int]] = [set() for _ in n_distinct]
    for guess in computed:
        needs[guess.target] |= set(guess.sources)
    for lookup in lookups:
        if lookup.share == 1 and n_distinct[lookup.sources[0]] > n_distinct[lookup.target]:
            needs[lookup.target] |= set(lookup.sources)
    chain: list[int] = []
    while len(chain) < len(needs):
        left = [column for column in range(len(needs)) if column not in chain]
        chain.append(min(left, key=lambda at: (len(needs[at] - set(chain)), n_distinct[at])))
    return chain
