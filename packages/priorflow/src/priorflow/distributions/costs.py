"""What each kind of wrong class costs, and the decision that follows."""

from collections.abc import Mapping
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from priorflow.plain import Floats
from priorflow.table.levels import level_key


def cost_matrix(costs: Mapping[Any, Any], classes: NDArray[Any]) -> Floats:
    """(actual, decided). A class's one number is the cost of deciding on any other for its rows.

    An error that `costs` leaves out costs 1, and a right decision 0.

    >>> cost_matrix({"fraud": 20}, np.array(["fraud", "ok"])).tolist()
    [[0.0, 20.0], [1.0, 0.0]]
    >>> cost_matrix({"ok": {"fraud": 3}}, np.array(["fraud", "ok"])).tolist()
    [[0.0, 1.0], [3.0, 0.0]]
    """
    names = classes.tolist()
    # A label may come as text, from a flag or a configuration file.
    positions = {level_key(name): at for at, name in enumerate(names)}

    def position(label: Any) -> int:
        if label in names:
            return names.index(label)
        if level_key(label) not in positions:
            raise ValueError(f"costs names {label!r}, which is not among the classes {names[:20]}")
        return positions[level_key(label)]

    matrix = 1 - np.eye(len(names))
    for actual, given in costs.items():
        row = position(actual)
        if not isinstance(given, Mapping):
            given = {name: given for at, name in enumerate(names) if at != row}
        for decided, cost in given.items():
            if not isinstance(cost, Real) or not np.isfinite(float(cost)):
                raise ValueError(f"costs must be finite numbers, but {actual!r} has {cost!r}")
            matrix[row, position(decided)] = cost
    regrets = matrix - np.diag(matrix)[:, None]
    if (regrets < 0).any() or (len(names) > 1 and not regrets.any()):
        raise ValueError("costs must make an error cost more than the right decision")
    return matrix


def threshold(costs: Floats) -> float:
    """The probability of the second of two classes above which deciding on it costs less.

    >>> threshold(np.array([[0, 1], [4, 0]]))
    0.2
    """
    false_alarm, miss = costs[0, 1] - costs[0, 0], costs[1, 0] - costs[1, 1]
    return float(false_alarm / (false_alarm + miss))
