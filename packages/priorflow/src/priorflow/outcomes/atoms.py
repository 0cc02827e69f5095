"""A number with some values that hold a share of the rows, such as zero or a cap."""

from dataclasses import replace

import numpy as np

from priorflow.distributions.forecasts import WithAtoms
from priorflow.outcomes.amounts import PlainAmounts, with_total
from priorflow.outcomes.balance import Ledger
from priorflow.outcomes.base import Observations, Outcome
from priorflow.outcomes.classes import learn_classes
from priorflow.stack.learner import Learner
from priorflow.target.atoms import detect_atoms
from priorflow.target.censoring import known_values

FEWEST_OTHER_ROWS = 5
SHARE_OF_TIME_FOR_EVENTS = 0.55


class AmountsWithAtoms(Outcome):
    """One stack learns the chance of each atom, and another the other values."""

    name = "atoms"

    def suits(self, seen: Observations) -> bool:
        return seen.sample.rows.exposure is None and bool(_atoms(seen))

    def learn(self, learner: Learner, seen: Observations) -> WithAtoms:
        atoms, sample, y = _atoms(seen), seen.sample, seen.low
        is_rest = ~(np.isin(y, atoms) & (y == seen.high))
        kinds = np.where(is_rest, len(atoms), np.searchsorted(atoms, y))
        hurried = sample.sharing_time(SHARE_OF_TIME_FOR_EVENTS)
        chooser = learn_classes(learner, hurried, kinds, len(atoms) + 1, of_events=True)
        rest = seen.only(is_rest)
        amounts = PlainAmounts().unbalanced(learner, replace(rest, support=_between(atoms, rest)))
        if not seen.is_censored:
            ledger = Ledger.of(sample, y)
            chances = np.exp(chooser.joined(ledger.rows).log_probabilities()[:, -1])
            others = np.where(is_rest, y, 0.0)
            amounts = with_total(amounts, learner.last_fit, ledger, others, chances)
        return WithAtoms(atoms, chooser, amounts)


def _atoms(seen: Observations) -> list[float]:
    low, high = seen.low[seen.sample.training], seen.high[seen.sample.training]
    given, is_exact = seen.atoms, low == high

    def is_clear(atom: float) -> bool:
        """A censored row that may lie on an atom would belong to neither part."""
        return not ((low < atom) & (atom <= high)).any()

    if isinstance(given, str):
        return [atom for atom in detect_atoms(low[is_exact]) if is_clear(atom)]
    atoms = sorted(set(map(float, given or ())))
    if not all(map(is_clear, atoms)):
        raise ValueError("a censored row's range holds one of the atoms, so its part is unknown")
    if atoms and np.count_nonzero(~(is_exact & np.isin(low, atoms))) < FEWEST_OTHER_ROWS:
        raise ValueError(
            f"atoms={list(given or ())} leaves under {FEWEST_OTHER_ROWS} rows with other values"
        )
    return atoms


def _between(atoms: list[float], rest: Observations) -> tuple[float, float]:
    """The support of the `rest`. An atom below all of them is a floor, and one above a cap."""
    values = known_values(rest.low, rest.high)[rest.sample.training]
    margin, (low, high) = rest.step_of(values) or 0.0, rest.support
    if atoms[0] + margin <= values.min() and rest.low.min() > -np.inf:
        low = max(low, atoms[0] + margin)
    if atoms[-1] - margin >= values.max() and rest.high.max() < np.inf:
        high = min(high, atoms[-1] - margin)
    return low, high
