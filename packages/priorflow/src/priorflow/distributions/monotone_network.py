"""A small network whose output cannot fall as any of its constrained inputs rises.

Each constrained input passes through rising broken lines. Those feed a layer of rising units by
weights that are not negative. The lines and units are then added up, each times a positive gate.
Gates and biases depend on the free inputs alone, and may do so in any way.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from priorflow.plain import Arrays, Floats, Plain

NOT_NEGATIVE = ("rises", "mixing")


class Layers(NamedTuple):
    """One pass through the network, (B, ...) each. `ramps` is (columns, B, knots)."""

    ramps: Floats
    context: Floats
    lines: Floats
    before: Floats
    terms: Floats
    gates: Floats
    output: Floats


@dataclass(frozen=True)
class MonotoneNetwork(Plain, tag="monotone.network"):
    """`knots`, (columns, K + 1), are where the lines bend. Beyond the ends they are flat."""

    knots: Floats
    weights: Arrays

    def __post_init__(self) -> None:
        is_rising = all((self.weights[name] >= 0).all() for name in NOT_NEGATIVE)
        if not (is_rising and (np.diff(self.knots) > 0).all()):
            raise ValueError("a monotone network needs rising knots and weights")

    def layers(self, constrained: Floats, free: Floats) -> Layers:
        """For `constrained`, (B, columns), and `free`, (B, F). The weights are named as here."""
        weights, knots = self.weights, self.knots[:, None]
        ramps = ((constrained.T[..., None] - knots[..., :-1]) / np.diff(knots)).clip(0, 1)
        ramps -= (knots[..., 1:] <= 0).astype(ramps.dtype)  # so that a usual value gives about 0
        lines = np.hstack(list(ramps @ weights["rises"]))
        hidden = np.maximum(free @ weights["hidden"] + weights["hidden_bias"], 0)
        context = np.hstack([free, hidden, np.ones_like(free[:, :1])])
        before = lines @ weights["mixing"] + context @ weights["biases"]
        terms = np.hstack([lines, activation(before)])
        gates = softplus(context @ weights["gates"])
        output = (terms * gates).sum(1) + context @ weights["offset"]
        return Layers(ramps, context, lines, before, terms, gates, output)


def softplus(values: Floats) -> Floats:
    """An algebraic one, whose derivative is `softplus / √(values² + 1)`."""
    return (values + np.sqrt(values * values + 1)) / 2


def activation(values: Floats) -> Floats:
    """Convex and concave units in turn, (B, units): either kind alone could bend only one way."""
    signs = unit_signs(values)
    return signs * softplus(signs * values)


def unit_signs(values: Floats) -> Floats:
    return np.resize(np.array([1, -1], values.dtype), values.shape[1])
