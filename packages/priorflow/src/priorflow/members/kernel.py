"""A Gaussian process with a length for each column, for small tables."""

import math
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from scipy.linalg import cho_factor, cho_solve
from scipy.linalg.lapack import dpotri
from scipy.optimize import minimize

from priorflow.likelihoods.examples import Examples
from priorflow.members.member import Member
from priorflow.members.task import Task
from priorflow.plain import Floats
from priorflow.table.rows import Rows

_LOG_NOISE_RANGE = (-12.0, 5.0)
_PAIRS_AT_ONCE = 14_000  # so that they stay in the cache


@dataclass(kw_only=True, eq=False)
class Kernel(Member, tag="member.kernel"):
    """Gaussian process regression with a Matérn 5/2 kernel, on at most 2,500 rows.

    Classes are regressed on as flags. The fitted model holds those rows, and anyone who has its
    file can read them. So it is never among the default members.

    Args:
        rows_for_lengths: the lengths and the noise are those that suit so many rows best.
        length_sd: the prior's sd of each column's log-length, around their mean.
        softness: a class's regressed probability levels off at about this much.

    >>> from priorflow import Regressor
    >>> X = np.linspace(0, 6, 60)[:, None]
    >>> model = Regressor(members=[Kernel()], random_state=0).fit(X, np.sin(X[:, 0]))
    >>> model.predict([[np.pi / 2]]).round(2)
    array([1.])
    """

    most_rows: int = 2500
    rows_for_lengths: int = 300
    length_sd: float = 1.0
    softness: float = 0.02
    cv_folds: int | None = None

    rows_for_all_folds: ClassVar[int] = 2000

    def is_default(self, task: Task, preset: str) -> bool:
        return False

    def learn(
        self, examples: Examples, rng: np.random.Generator, logs: Floats | None = None
    ) -> dict[str, Any]:
        """`logs` are those of each input's inverse length, and then of the noise's share."""
        examples = examples.at_most(self.most_rows, rng)
        if logs is None:
            logs = _most_likely_logs(examples.at_most(self.rows_for_lengths, rng), self.length_sd)
        inputs = examples.rows.dense().astype(np.float32)
        outcomes = examples.likelihood.columns(examples.observed)
        centre = np.average(outcomes, 0, examples.weights)
        scaled = inputs.astype(np.float64) * np.exp(logs[:-1])
        covariance = _matern(np.matmul(*_lifted(scaled, scaled)))[0]
        covariance[np.diag_indices(len(scaled))] += math.exp(logs[-1]) / examples.weights
        loads = cho_solve(cho_factor(covariance, check_finite=False), outcomes - centre)
        variance = float((loads * (outcomes - centre)).mean())
        state = {"inputs": inputs, "logs": logs, "loads": loads, "centre": centre}
        return state | {"variance": variance, "has_classes": bool(examples.n_classes)}

    def predict(self, state: dict[str, Any], rows: Rows) -> Floats | tuple[Floats, Floats]:
        gains = np.exp(state["logs"][:-1])
        new, old = _lifted(rows.dense() * gains, state["inputs"] * gains)
        means, nearest = np.empty((len(rows), len(state["centre"]))), np.empty(len(rows))
        step = _PAIRS_AT_ONCE // old.shape[1] + 1
        for start in range(0, len(rows), step):
            block = slice(start, start + step)
            similarities = _matern(new[block] @ old)[0]
            means[block], nearest[block] = similarities @ state["loads"], similarities.max(1)
        means += state["centre"]
        if state["has_classes"]:
            softness = self.softness * (2 * state["centre"] + 0.01)
            return np.log((means + np.hypot(means, 2 * softness)) / 2)
        # What the nearest row alone would leave: the exact variance costs the rows squared.
        return means[:, 0], state["variance"] * (1 - nearest**2).clip(0)

    def _learn_folds(self, task: Task, rng: np.random.Generator) -> tuple[list[Any], Any]:
        states = super()._learn_folds(task, rng)[0]
        has_own_learn = type(self).learn is not Kernel.learn
        return states, {} if has_own_learn else {"logs": np.mean([s["logs"] for s in states], 0)}

    def _learn_again(self, task: Task, tuned: Any, rng: np.random.Generator) -> Any:
        return self.learn(task.examples.take(task.training), rng, **tuned)


def _lifted(a: Floats, b: Floats) -> tuple[Floats, Floats]:
    """Two matrices whose product holds the squared distances between the rows of `a` and `b`."""
    return (
        np.column_stack([a, (a * a).sum(1), np.ones(len(a))]),
        np.vstack([-2 * b.T, np.ones(len(b)), (b * b).sum(1)]),
    )


def _matern(squares: Floats) -> tuple[Floats, Floats]:
    """The kernel at squared distances, which it overwrites, and −6 times its slope in them."""
    slopes = np.sqrt(squares.clip(0, 1e5, out=squares))
    decay = np.negative(slopes)
    np.exp(decay, out=decay)
    slopes += 1
    slopes *= decay
    squares *= decay
    squares *= 1 / 3
    squares += slopes
    return squares, slopes


def _most_likely_logs(examples: Examples, length_sd: float) -> Floats:
    inputs, outcomes = examples.rows.dense(), examples.columns
    outcomes = outcomes - np.average(outcomes, 0, examples.weights)
    (n_rows, n_outcomes), n_numbers = outcomes.shape, examples.rows.numbers.shape[1]
    # The flags of one column share a length.
    groups = np.append(np.arange(n_numbers), n_numbers + examples.rows.take([]).flags()[1])
    n_groups = groups.max() + 1
    usual = -0.5 * math.log(n_groups)

    def loss_and_slope(logs: Floats) -> tuple[float, Floats]:
        scaled, noise = inputs * np.exp(logs[groups]), math.exp(logs[-1]) / examples.weights
        kernel, slopes = _matern(np.matmul(*_lifted(scaled, scaled)))
        factor = cho_factor(kernel + np.diag(noise), check_finite=False)
        loads, inverse = cho_solve(factor, outcomes), np.triu(dpotri(factor[0])[0])
        variance = (loads * outcomes).mean() + 1e-12  # the signal's, at its most likely value
        loss = n_outcomes * (n_rows * math.log(variance) / 2 + np.log(factor[0].diagonal()).sum())
        pull = (n_outcomes * (inverse + np.triu(inverse, 1).T) - loads @ loads.T / variance) / 2
        weighted = pull * slopes
        by_input = weighted.sum(1) @ scaled**2 - (scaled * (weighted @ scaled)).sum(0)
        slope = np.append(np.bincount(groups, -2 / 3 * by_input), pull.diagonal() @ noise)
        mean = logs[:-1].mean()
        apart = (logs[:-1] - mean) / length_sd
        slope[:-1] += apart / length_sd + (mean - usual) / n_groups
        return (loss + apart @ apart / 2 + (mean - usual) ** 2 / 2) / n_rows, slope / n_rows

    logs = minimize(
        loss_and_slope,
        np.append(np.full(n_groups, usual), -2.0),
        jac=True,
        method="L-BFGS-B",
        bounds=[(-8.0, 4.0)] * n_groups + [_LOG_NOISE_RANGE],
        options={"maxfun": 20, "ftol": 1e-4},
    ).x
    return np.append(logs[groups], logs[-1])
