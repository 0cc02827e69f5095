"""Answers for rows off the training rows, where held-out rows could not judge the stack."""

from dataclasses import dataclass, replace

import numpy as np

from priorflow.distributions.components import Components
from priorflow.distributions.pooling import stacking_weights
from priorflow.distributions.predictor import Predictor
from priorflow.members.task import CrossValidation, Task
from priorflow.plain import Floats
from priorflow.recipe import Fallback
from priorflow.table.familiarity import Familiarity
from priorflow.table.rows import Rows

_PRIOR_ROWS = np.array([2.0, 0.1])  # that favour the stack, and the fallback
_NO_WEIGHT, _MOST_ROWS = 1e-15, 20_000


@dataclass(frozen=True)
class WithFallback(Predictor, tag="stack.fallback"):
    """A mixture of the `stack` and the `fallback`, whose weight is `usual_weight` in the `region`.

    The region is of the rows' first numbers, which training saw between their `edges`, (2, F).
    """

    stack: Predictor
    fallback: Predictor
    usual_weight: float
    region: Familiarity
    edges: Floats
    rules: Fallback

    @classmethod
    def fit(
        cls, stack: Predictor, answers: Components, cv: CrossValidation, task: Task, rules: Fallback
    ) -> "WithFallback":
        """`answers` are the stack's for held rows, and `cv` is the fallback's."""
        held_out = task.held_out(1)
        both = answers.take(slice(len(held_out.weights))), cv.answers[0]
        each = np.stack([held_out.log_likelihoods(own) for own in both])
        weight = min(stacking_weights(each, held_out.weights, _PRIOR_ROWS)[1], rules.usual_weight)
        # A few wide draws would still rule a precise row's variance, and pull its mean.
        weight = weight if weight >= rules.smallest_weight else _NO_WEIGHT
        rows = task.examples.rows
        n_values = max(1, np.count_nonzero(rows.transforms[1]))
        numbers = rows.numbers[task.training, :n_values]
        edges, region = np.stack([numbers.min(0), numbers.max(0)]), Familiarity.fit(numbers)
        some = numbers[:: len(numbers) // _MOST_ROWS + 1]
        outer = np.quantile(region.depths(some)[1], max(0, 1 - rules.outer_rows / len(numbers)))
        near, far = rules.cluster_distances
        further = max(0.0, float(outer) - near)
        rules = replace(rules, cluster_distances=(near + further, far + further))
        return cls(stack, cv.learned, float(weight), region, edges, rules)

    def components(self, rows: Rows) -> Components:
        rules, (depth, novelty) = self.rules, self._novelty(rows)
        weight = self.usual_weight + (rules.far_weight - self.usual_weight) * novelty
        stack, draws = self.stack.components(rows), self.fallback.components(rows).as_one_member()
        if novelty.any() and draws.draw.any():
            draws = _further_apart(draws, depth, novelty, rules)
        return Components.join(
            [
                replace(stack, log_weight=stack.log_weight + np.log1p(-weight)),
                replace(draws, log_weight=draws.log_weight + np.log(weight)),
            ],
            axis=0,
        )

    def _novelty(self, rows: Rows) -> tuple[Floats, Floats]:
        """(B,) each: how many sds a row is into a hole or past an edge, and a score from 0 to 1."""
        rules, (low, high) = self.rules, self.edges
        numbers = rows.numbers[:, : len(low)]
        in_holes, from_clusters = self.region.depths(numbers)
        past_edges = np.nan_to_num(np.maximum(low - numbers, numbers - high)).max(1)
        depth = np.maximum(in_holes, past_edges).clip(0, rules.largest_depth)
        between_clusters = np.interp(from_clusters, rules.cluster_distances, (0, 1))
        return depth, np.maximum(np.minimum(depth / rules.full_depth, 1), between_clusters)


def _further_apart(
    draws: Components, depth: Floats, novelty: Floats, rules: Fallback
) -> Components:
    """`draws`, stretched from their mean and blurred, for rows of that `depth` and `novelty`."""
    stretch = rules.far_stretch * novelty + rules.stretch_an_sd * depth
    departures = draws.departures(draws.draw)
    between = draws.mean_of(departures**2) * (1 + stretch) ** 2
    # A few narrow draws that lie far apart would leave nearly no density between them.
    blur = rules.far_smoothing * novelty * between
    # The networks are all smooth, so one draw stands for a jump that the rows could not show.
    jump_sd = np.minimum(rules.jump_an_sd * depth, rules.largest_jump)
    return draws.drifted(stretch * departures, blur + np.outer(draws.draw == 0, jump_sd**2))
