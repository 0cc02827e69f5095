"""Small networks whose weights are sampled from their posterior, for rows unlike the others."""

import math
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np

from priorflow.distributions.components import Components
from priorflow.distributions.predictor import Predictor
from priorflow.likelihoods.base import Likelihood
from priorflow.members.member import Member
from priorflow.members.networks.frozen import DrawnMlps, drawn_components
from priorflow.members.networks.outputs import Outputs
from priorflow.members.task import CrossValidation, Task
from priorflow.optional import needing_torch
from priorflow.plain import Floats, Indices, Plain
from priorflow.table.rows import Rows

_SECONDS_NEEDED = 15.0
_USUAL_STEPS, _USUAL_ROWS = 800, 1000
# The sampler cannot be hurried, so a time budget cuts its steps beforehand: to about a sixth of it.
_STEPS_A_SECOND_OF_BUDGET, _FEWEST_STEPS = 60, 100
_ROWS_FOR_RELEVANCE = 2000


@dataclass(frozen=True)
class Inputs(Plain, tag="sampled.inputs"):
    """The `kept` ones of the numbers, the levels' flags, and a sine and cosine of each number."""

    kept: Indices | None
    frequency: float
    wave_height: float

    def of(self, rows: Rows) -> Floats:
        numbers = np.nan_to_num(rows.numbers).astype(np.float64)
        angles, height = self.frequency * numbers, self.wave_height
        terms = [numbers, rows.flags()[0], height * np.sin(angles), height * np.cos(angles)]
        return np.hstack(terms) if self.kept is None else np.hstack(terms)[:, self.kept]


@dataclass(frozen=True)
class PosteriorDraws(Predictor, tag="sampled.draws"):
    inputs: Inputs
    networks: DrawnMlps
    outputs: Outputs

    def components(self, rows: Rows) -> Components:
        as_numbers = replace(rows, numbers=self.inputs.of(rows).astype(np.float32))
        return drawn_components(self.outputs, self.networks.outputs(as_numbers))[0]


@dataclass(kw_only=True, eq=False)
class Sampled(Member, tag="member.sampled"):
    """Draws of a small network from its posterior, by `bayes.fit`, on the first fold's rows.

    The draws agree where there are rows and part where there are none. Beside other members it is
    the stack's fallback: its weight is that of held-out rows, and rises for an unfamiliar row.

    Args:
        steps, n_chains, batch_size: of the sampler. `steps` follows the table's size if None.
        n_draws: how many are kept. Each costs a pass at prediction.
        most_rows, most_inputs: it takes a sample of the rows, and the most telling inputs.
        frequency, wave_height: of the sine and cosine that come with each number.

    >>> from priorflow import Regressor
    >>> X = np.linspace(-1, 1, 60)[:, None]
    >>> model = Regressor(members=[Sampled(steps=100)], random_state=0).fit(X, np.sin(3 * X[:, 0]))
    >>> near, far = model.predict_dist([[0.0], [4.0]]).epistemic_std
    >>> bool(far > 2 * near)
    True
    """

    steps: int | None = None
    n_chains: int = 6
    batch_size: int = 128
    n_draws: int = 20
    hidden_dims: tuple[int, ...] = (32, 32)
    n_gaussians: int = 2
    most_rows: int = 4000
    most_inputs: int = 96
    frequency: float = 2.0
    wave_height: float = 0.4

    is_fallback: ClassVar[bool] = True
    least_seconds: ClassVar[float] = 4.0

    def is_default(self, task: Task, preset: str) -> bool:
        # Related rows are validated on new groups or later times, which shows the stack its errors.
        is_exact_number = task.likelihood.scale is not None and not task.likelihood.is_weak
        has_time = preset != "fast" and task.budget.left >= _SECONDS_NEEDED
        return is_exact_number and has_time and not task.are_rows_related

    def check(self, likelihood: Likelihood) -> None:
        self._refuse_unused_methods()

    def variants(self, task: Task, preset: str) -> list[Self]:
        size = min(len(task.training), self.most_rows) / _USUAL_ROWS
        factor = max(1.0, math.sqrt(size))
        affordable = max(task.budget.left * _STEPS_A_SECOND_OF_BUDGET, _FEWEST_STEPS)
        return [self.with_defaults(steps=round(min(_USUAL_STEPS * factor, affordable)))]

    def cross_validate(self, task: Task, rng: np.random.Generator) -> CrossValidation:
        with needing_torch("sampling networks"):
            from priorflow.members.networks.sampling import sample_networks

        fold = task.folds[0]
        examples = task.examples.take(fold.training).at_most(self.most_rows, rng)
        inputs, some = Inputs(None, self.frequency, self.wave_height), slice(_ROWS_FOR_RELEVANCE)
        relevance = _relevance(inputs.of(examples.rows.take(some)), examples.columns[some])
        kept = np.argsort(-relevance, kind="stable")[: self.most_inputs]
        inputs = replace(inputs, kept=np.sort(kept))
        outputs = Outputs.of(examples.likelihood, examples.observed, self.n_gaussians)
        networks = sample_networks(
            inputs.of(examples.rows),
            examples,
            outputs,
            hidden_dims=self.hidden_dims,
            steps=self.steps,
            n_chains=self.n_chains,
            batch_size=self.batch_size,
            n_draws=self.n_draws,
            device=task.device,
            seed=int(rng.integers(2**31)),
        )
        draws = PosteriorDraws(inputs, networks, outputs)
        return CrossValidation([draws.joined(task.examples.rows.take(fold.held))], 1, draws)

    def refit(
        self, task: Task, cv: CrossValidation, weights: Floats, rng: np.random.Generator
    ) -> Predictor:
        return cv.learned


def _relevance(terms: Floats, outcomes: Floats) -> Floats:
    """(P,): each term's largest covariance with an outcome, which favours the plain numbers."""
    return np.abs(terms.T @ (outcomes - outcomes.mean(0))).max(1)
