"""Fitting a `MonotoneNetwork` by weighted least squares. It needs no torch."""

from typing import Any

import numpy as np

from priorflow.distributions.monotone_network import MonotoneNetwork, softplus, unit_signs
from priorflow.plain import Arrays, Floats

_N_KNOTS, _N_LINES, _N_HIDDEN, _N_UNITS = 64, 3, 32, 16
_BATCH_SIZE, _LEARNING_RATE, _RATE_OF_THE_RISES = 256, 0.01, 0.06
_DECAYS = 0.9, 0.99


def train(
    constrained: Floats,
    free: Floats,
    targets: Floats,
    weights: Floats,
    n_steps: int,
    rng: np.random.Generator,
) -> MonotoneNetwork:
    """Adam, on rows drawn by their `weights`. Inputs and `targets` are of about unit size."""
    knots: Any = np.stack([_knots(column) for column in constrained.T]).astype(np.float32)
    singles: list[Any] = [each.astype(np.float32) for each in (constrained, free, targets)]
    constrained, free, targets = singles
    network = MonotoneNetwork(knots, _first_weights(knots, free.shape[1], rng))
    means, squares = ({n: np.zeros_like(w) for n, w in network.weights.items()} for _ in range(2))
    batches = rng.choice(len(targets), (n_steps, _BATCH_SIZE), p=weights / weights.sum())
    for step, rows in enumerate(batches, 1):
        pace = min(step / 50, 1.0) * (1 - (step - 1) / n_steps)
        for name, slope in gradients(network, constrained[rows], free[rows], targets[rows]).items():
            own = network.weights[name]
            slope = slope * own if name == "rises" else slope
            means[name] += (1 - _DECAYS[0]) * (slope - means[name])
            squares[name] += (1 - _DECAYS[1]) * (slope * slope - squares[name])
            move = pace * means[name] / (np.sqrt(squares[name]) + 1e-9)
            if name == "rises":  # in logarithms, so that a line can both flatten and jump
                np.maximum(own * np.exp(-_RATE_OF_THE_RISES * move), 1e-6, out=own)
            else:
                own -= _LEARNING_RATE * move
        np.maximum(network.weights["mixing"], 0, out=network.weights["mixing"])
    return MonotoneNetwork(knots.astype(np.float64), network.weights)


def gradients(
    network: MonotoneNetwork, constrained: Floats, free: Floats, targets: Floats
) -> Arrays:
    """Of half the mean squared error, by each of the network's weights."""
    weights, seen = network.weights, network.layers(constrained, free)
    n_lines, n_free = seen.lines.shape[1], free.shape[1]
    by_output = (seen.output - targets)[:, None] / len(targets)
    gate_slopes = 4 * seen.gates**2 / (4 * seen.gates**2 + 1)
    by_gates, by_terms = by_output * seen.terms * gate_slopes, by_output * seen.gates
    turned = unit_signs(seen.before) * seen.before
    by_before = by_terms[:, n_lines:] * softplus(turned) / np.sqrt(turned * turned + 1)
    by_lines = by_terms[:, :n_lines] + by_before @ weights["mixing"].T
    hidden = slice(n_free, -1)
    by_hidden = (seen.context[:, hidden] > 0) * (
        by_gates @ weights["gates"][hidden].T
        + by_before @ weights["biases"][hidden].T
        + by_output * weights["offset"][hidden]
    )
    by_column = by_lines.reshape(len(targets), len(seen.ramps), -1).swapaxes(0, 1)
    return {
        "rises": seen.ramps.swapaxes(1, 2) @ by_column,
        "hidden": free.T @ by_hidden,
        "hidden_bias": by_hidden.sum(0),
        "mixing": seen.lines.T @ by_before,
        "biases": seen.context.T @ by_before,
        "gates": seen.context.T @ by_gates,
        "offset": seen.context.T @ by_output[:, 0],
    }


def _knots(values: Floats) -> Floats:
    """Most are quantiles, and the others are evenly spaced, for the tails. Ties are set apart."""
    even = np.linspace(values.min(), values.max(), _N_KNOTS // 4)
    quantiles = np.quantile(values, np.linspace(0, 1, _N_KNOTS - len(even) + 2)[1:-1])
    knots, least = np.sort(np.append(even, quantiles)), 1e-4 * np.arange(_N_KNOTS)
    return np.maximum.accumulate(knots - least) + least


def _first_weights(knots: Floats, n_free: int, rng: np.random.Generator) -> Arrays:
    n_lines, n_context = len(knots) * _N_LINES, n_free + _N_HIDDEN + 1
    straight = np.diff(knots)[..., None] * rng.lognormal(-1, 0.3, (len(knots), 1, _N_LINES))
    weights = {
        "rises": straight,
        "hidden": rng.normal(0, n_free**-0.5, (n_free, _N_HIDDEN)),
        "hidden_bias": rng.normal(0, 0.5, _N_HIDDEN),
        "mixing": rng.exponential(2 / n_lines, (n_lines, _N_UNITS)),
        "biases": rng.normal(0, 0.3 * n_context**-0.5, (n_context, _N_UNITS)),
        "gates": np.zeros((n_context, n_lines + _N_UNITS)),
        "offset": np.zeros(n_context),
    }
    weights["biases"][-1] = rng.normal(0, 1, _N_UNITS)
    weights["gates"][-1] = np.append(np.full(n_lines, -1.0), np.full(_N_UNITS, -3.0))
    return {name: values.astype(np.float32) for name, values in weights.items()}
