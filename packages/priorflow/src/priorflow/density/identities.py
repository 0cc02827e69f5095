"""Finding columns that were computed from others: sums, products, ratios, powers and logarithms."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from priorflow.density.rules import Formula, hit_share
from priorflow.density.variables import Numbers, Variable
from priorflow.plain import Floats

_ROWS_TO_SEARCH, _ROWS_FOR_TRIPLES, _COLUMNS_FOR_TRIPLES = 2000, 200, 30
_MOST_TERMS = 16
_UNEXPLAINED = 1e-3  # of the variance, at most
_LEAST_SURPLUS = 0.4  # of rows that a formula gets right, over those of shuffled rows


def find_identities(values: Floats, variables: Sequence[Variable]) -> Iterator[list[Formula]]:
    """Each identity, solved for each of its columns. The computed column comes first.

    `values`, (N, D), are in random order.
    """
    some = values[:_ROWS_TO_SEARCH]
    # A computed column takes more steps of its lattice than those that it comes from.
    fineness = {
        at: variable.spread / variable.margin.step
        for at, variable in enumerate(variables)
        if isinstance(variable, Numbers) and len(np.unique(some[:, at])) > 1 + variable.has_gaps
    }
    free = sorted(fineness, key=lambda at: -fineness[at])

    def is_real(formula: Formula) -> bool:
        shuffled = some.copy()
        shuffled[:, formula.target] = np.roll(some[:, formula.target], 1)
        return formula.share - hit_share(formula, shuffled, variables) >= _LEAST_SURPLUS

    def regressions() -> Iterator[Formula]:
        # Pairs go first, or one of a pair would stand in for the other in a longer formula.
        ranks = pd.DataFrame(some[:, free]).corr("spearman").abs().to_numpy()
        pairs = [[free[a], free[b]] for a, b in np.argwhere(np.triu(ranks > 0.999, 1))]
        searches = [*((pair[0], pair) for pair in pairs), *((target, free) for target in free)]
        for (target, among), in_logs in itertools.product(searches, (False, True)):
            if target in free and (found := _regression(some, among, target, in_logs)):
                yield _simplest(found, some, variables)

    for found in itertools.chain(regressions(), _triples(some[:_ROWS_FOR_TRIPLES], free)):
        columns = {found.target, *found.sources}
        if len(columns) <= len(found.sources) or not columns <= set(free):
            continue
        ways = [found, *map(found.solved_for, found.sources)]
        ways = [replace(way, share=hit_share(way, values, variables)) for way in ways]
        ways.sort(key=lambda way: (way.share < 0.5, -fineness[way.target]))
        if any(map(is_real, ways)):
            free.remove(ways[0].target)
            yield [way for way in ways if way.share > 0.1]


def _regression(values: Floats, free: list[int], target: int, in_logs: bool) -> Formula | None:
    """The fewest of the `free` columns, or their logarithms, that all but determine `target`."""
    terms = [(target, in_logs), *itertools.product((at for at in free if at != target), (0, 1))]
    with np.errstate(all="ignore"):
        table = np.column_stack([np.log(values[:, c]) if log else values[:, c] for c, log in terms])
    is_finite = np.isfinite(table)
    # Give up the terms with most gaps, until enough rows are whole.
    kept = [0, *(1 + np.argsort(-is_finite[:, 1:].sum(0), kind="stable"))]
    n_whole = np.logical_and.accumulate(is_finite[:, kept], 1).sum(0)
    kept = kept[: np.count_nonzero(n_whole >= 20 + 2 * np.arange(len(kept)))]
    if len(kept) < 2:
        return None
    whole = table[is_finite[:, kept].all(1)]
    is_varied = np.ptp(whole[:, kept], axis=0) > 0
    if not is_varied[0] or is_varied.sum() < 2:
        return None
    kept = np.array(kept)[is_varied]
    correlations = np.corrcoef(whole[:, kept].T) + 1e-12 * np.eye(len(kept))
    used, floor = np.arange(1, len(kept)), None
    while len(used):
        inverse = np.linalg.inv(correlations[np.ix_(used, used)])
        slopes = np.linalg.solve(correlations[np.ix_(used, used)], correlations[used, 0])
        unexplained = 1 - slopes @ correlations[used, 0]
        floor = max(unexplained, 1e-10) if floor is None else floor
        if floor > _UNEXPLAINED:
            return None
        losses = slopes**2 / np.abs(inverse.diagonal())
        if unexplained + losses.min() > 3 * floor:
            break
        used = np.delete(used, losses.argmin())
    if not 0 < len(used) <= _MOST_TERMS:
        return None
    chosen = [0, *kept[used]]
    rows = table[is_finite[:, chosen].all(1)][:, chosen]
    means, sds = rows.mean(0), rows.std(0)
    standard = (rows - means) / sds
    weights = np.linalg.lstsq(standard[:, 1:], standard[:, 0])[0] * sds[0] / sds[1:]
    columns, logs = [terms[at][0] for at in chosen], [bool(terms[at][1]) for at in chosen]
    return Formula(target, columns[1:], logs, weights, float(means[0] - means[1:] @ weights))


def _simplest(formula: Formula, values: Floats, variables: Sequence[Variable]) -> Formula:
    """`formula` with round weights and a round constant, if it is then right as often."""
    target = values[:, formula.target]
    options = []
    for digits in (1, 2, 4):
        weights = np.array([_rounded(weight, digits) for weight in formula.weights])
        bare = replace(formula, weights=weights, constant=0.0)
        with np.errstate(all="ignore"):
            rests = np.log(target / bare(values)) if formula.in_logs[0] else target - bare(values)
        if np.isfinite(rests).any():
            rest = float(np.median(rests[np.isfinite(rests)]))
            plain = _rounded(rest, 3)
            if formula.in_logs[0] and abs(rest) < 100:
                plain = math.log(_rounded(math.exp(rest), 3))
            options += [replace(bare, constant=constant) for constant in (0.0, plain, rest)]

    def hit_shares(option: Formula) -> float:
        ways = [option, *map(option.solved_for, option.sources)]
        return sum(hit_share(way, values, variables) for way in ways)

    # Rough weights can be right by luck in a few more rows than the true, round ones.
    shares = np.array([hit_shares(option) for option in [*options, formula]])
    return [*options, formula][np.argmax(shares >= shares.max() - 0.05)]


def _rounded(number: float, digits: int) -> float:
    return float(f"{number:.{digits}g}")


def _triples(values: Floats, free: list[int]) -> Iterator[Formula]:
    """Sums and products of two columns that hold in most rows. Stray rows mislead a regression."""
    columns = free[:_COLUMNS_FOR_TRIPLES]
    table = values[:, columns]
    for first, second in itertools.combinations(range(len(columns)), 2):
        a, b = table[:, [first]], table[:, [second]]
        is_telling = (a * b != 0) & (a != 1) & (b != 1) & ~np.isnan(a + b + table)
        for in_logs, result in ((False, a + b), (True, a * b)):
            n_right = (np.isclose(table, result, 1e-3, 0) & is_telling).sum(0)
            n_right[[first, second]] = 0
            for at in np.flatnonzero(n_right > np.maximum(0.7 * is_telling.sum(0), 10)):
                sources = [columns[first], columns[second]]
                yield Formula(columns[at], sources, [in_logs] * 3, np.ones(2), 0.0)
