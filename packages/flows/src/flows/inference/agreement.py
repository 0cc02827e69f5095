"""Whether independent runs found the same posterior."""

import itertools
import math

import torch

from flows.inference.diagnostics import log_evidence_error, log_mean_exp
from flows.inference.importance import Draws
from flows.inference.prior import Prior
from flows.inference.proposal import Proposal

# Runs disagree when they differ by four standard errors, and by enough to matter.
_STANDARD_ERRORS, _EVIDENCE_GAP, _PROBABILITY_GAP = 4.0, 0.1, 0.05


def disagreement(proposals: list[Proposal], batches: list[Draws], prior: Prior) -> str | None:
    """The end of the sentence "runs disagree ...", or None if every pair of them agrees."""
    for (_, first), (proposal, second) in itertools.permutations(
        zip(proposals, batches, strict=True), 2
    ):
        if how := (
            _in_evidence(first, second)
            or _in_marginals(first, second, prior)
            or _in_reach(first, proposal, len(second.points))
        ):
            return how
    return None


def _in_evidence(first: Draws, second: Draws) -> str | None:
    pair = first.log_weights, second.log_weights
    gap = abs(log_mean_exp(pair[0]) - log_mean_exp(pair[1]))
    allowed = max(_EVIDENCE_GAP, _STANDARD_ERRORS * math.hypot(*map(log_evidence_error, pair)))
    return None if gap <= allowed else f"by {gap:.2f} in log evidence"


def _in_marginals(first: Draws, second: Draws, prior: Prior) -> str | None:
    signed = torch.cat([first.log_weights.softmax(0), -second.log_weights.softmax(0)])
    values, order = prior.to_theta(torch.cat([first.points, second.points])).sort(0)
    # Tied values, such as the fixed entries of a Cholesky factor, count together.
    gaps = (signed[order].cumsum(0)[:-1].abs() * (values[1:] > values[:-1])).amax(0)
    # The largest gap between two distribution functions passes 2.5 norms about once in 100,000.
    if gaps.max() <= max(_PROBABILITY_GAP, 2.5 * float(signed.norm())):
        return None
    return f"by {gaps.max():.2f} in a probability of {prior.names[int(gaps.argmax())]}"


def _in_reach(draws: Draws, other: Proposal, n_other: int) -> str | None:
    """Runs that each hold a different part of many modes can match in evidence and marginals."""
    log_posterior = draws.log_density - log_mean_exp(draws.log_weights)
    unseen = log_posterior - other.log_prob(draws.points) > math.log(n_other)
    share = float(draws.log_weights.softmax(0)[unseen].sum())
    if share <= _PROBABILITY_GAP:
        return None
    return f"about {share:.0%} of the mass, which lies where one of them never draws"
