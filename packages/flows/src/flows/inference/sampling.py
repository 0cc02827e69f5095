"""The routes from a target to a posterior, and the choice among them."""

import math

import torch
from torch import Generator, Tensor

from flows.distributions import next_seed
from flows.inference.annealing import Annealed, anneal
from flows.inference.diagnostics import bridge
from flows.inference.hamiltonian import Chains
from flows.inference.importance import adapt, draw, refit
from flows.inference.model_checks import failures_at_the_edge, mass_at_both_ends, prior_conflict
from flows.inference.newton import (
    ascend,
    ascend_out_of_a_funnel,
    ascend_past_the_prior,
    calls_for_a_step,
)
from flows.inference.posterior import Posterior
from flows.inference.proposal import Proposal
from flows.inference.scouts import Survey
from flows.inference.target import OutOfCalls, Target
from flows.inference.weighing import Answer, weigh

_LEAST_EFFORT, _RESERVED_SHARE = 0.25, 0.3
# Annealing that holds under this share of the mass has lost its way, and starts again.
_LOST = 0.01
_LAPLACE_EFFICIENCY = 0.2
_FEWEST_BRIDGED, _WORST_EVIDENCE_ERROR = 200, 0.15
_MOST_ANNEALED_WITH_GRADIENTS, _MOST_SCREENED_SIZE = 30, 20
_CHAINS_FOR_EACH_RUN, _MOST_STARTS_FOR_EACH_RUN = 32, 32


def sample_posterior(
    target: Target,
    effort: float,
    runs: int,
    generator: Generator,
    *,
    remedy: str,
    leads: Tensor | None = None,
) -> Posterior:
    """A sampler's warnings end with `remedy`. `leads`, (N, D), are points known to be high."""
    prior = target.prior
    affordable = target.budget / (runs * (8000 + 1500 * prior.size))
    sampler = _Sampler(target, min(effort, max(affordable, _LEAST_EFFORT)), runs, generator)
    if math.isfinite(target.budget):
        target.reserved = _RESERVED_SHARE * target.budget
    try:
        if target.differentiable or not prior.is_proper or affordable < _LEAST_EFFORT:
            answer = sampler.from_peaks()
        else:
            answer = sampler.from_the_prior(leads)
    except OutOfCalls:
        answer = sampler.with_the_last_calls()
    target.reserved = 0
    if not len(answer.points):
        raise RuntimeError("log_likelihood failed at every final draw: is it random?")
    weights = answer.log_weights.softmax(0)
    theta = prior.unwrap_angles(prior.to_theta(answer.points), weights)
    remarks = [
        mass_at_both_ends(prior, theta, weights),
        prior_conflict(prior, answer.points, weights),
        failures_at_the_edge(target, answer.points, weights, generator),
    ]
    return Posterior(
        theta,
        prior.shapes,
        log_weights=answer.log_weights,
        log_evidence=answer.log_evidence if prior.is_proper else None,
        log_evidence_error=answer.log_evidence_error if prior.is_proper else None,
        khat=answer.khat,
        calls=target.calls,
        failures=target.failures,
        chains=answer.chains,
        warnings=[*(f"{problem}: {remedy}" for problem in answer.problems), *filter(None, remarks)],
        seed=next_seed(generator),
    )


class _Sampler:
    def __init__(self, target: Target, effort: float, runs: int, generator: Generator) -> None:
        self.target, self.effort, self.runs, self.generator = target, effort, runs, generator
        self.size = size = target.prior.size
        self.particles = round(effort * (200 + 10 * size + size**2 / 4))

    def from_the_prior(self, leads: Tensor | None) -> Answer:
        """Anneal, and then climb to the modes that annealing lost or fell short of."""
        target, generator = self.target, self.generator
        populations = [anneal(target, self.particles, generator) for _ in range(self.runs)]
        surveys = [Survey(target, annealed, generator) for annealed in populations]
        target.stage = "climbing to the mode"
        best = max(populations, key=lambda annealed: annealed.log_evidence)
        peaks = ascend_past_the_prior(target, best.points[best.log_density.argmax()][None])
        for survey in surveys:
            survey.admit(peaks)
            if leads is not None:
                survey.follow(leads)
            survey.scout(round(self.effort * 400 * (self.size + 2)), trust_annealing=True)
        self._search_longer_if_several_modes(surveys)
        for run, survey in enumerate(surveys):
            if survey.first_share < _LOST:
                populations[run] = anneal(target, self.particles, generator, survey.mixture)
        return self._adapt_and_weigh(populations, surveys)

    def from_peaks(self) -> Answer:
        """Weigh draws of Laplace fits. Where they are poor, run chains or anneal from them."""
        target, generator = self.target, self.generator
        surveys = self._survey_peaks()
        has_several_modes = self._search_longer_if_several_modes(surveys)
        if all(survey.is_peaked for survey in surveys):
            n = int(min(self.effort * (1000 + 10 * self.size), target.calls_left / (4 * self.runs)))
            runs = [refit(target, survey.mixture, max(n, 20), generator) for survey in surveys]
            if min(efficiency for _, efficiency in runs) > _LAPLACE_EFFICIENCY:
                answer = self._weigh(runs)
                if not answer.problems or math.isfinite(target.budget):
                    return answer
        # Chains do not cross between modes, so they cannot weigh them.
        can_anneal = has_several_modes and self.size <= _MOST_ANNEALED_WITH_GRADIENTS
        if target.differentiable and not can_anneal:
            return self._run_chains(surveys[0])
        populations = [anneal(target, self.particles, generator, s.mixture) for s in surveys]
        surveys = [Survey(target, annealed, generator) for annealed in populations]
        return self._adapt_and_weigh(populations, surveys)

    def with_the_last_calls(self) -> Answer:
        """A Laplace fit above the highest point seen, weighed with the calls kept in reserve."""
        target = self.target
        target.reserved = 0
        steps = int(min(0.5 * target.calls_left / calls_for_a_step(target), 100))
        peaks = ascend(target, target.highest, steps)
        if not len(peaks.points):
            raise RuntimeError(f"{target.budget:,} calls found no peak to sample: raise budget")
        answer = self._weigh([(peaks.laplace(0), 0.0)] * self.runs)
        cut_short = "the calls ran out early, so the posterior covers only the highest mode seen"
        return answer._replace(problems=[cut_short, *answer.problems])

    def _survey_peaks(self) -> list[Survey]:
        """The runs climb in one batch. They share a lone mode, but must each find several."""
        target, generator, step_cost = self.target, self.generator, calls_for_a_step(self.target)
        target.stage = "climbing to the modes"
        count = min(max(400 / step_cost, 2), _MOST_STARTS_FOR_EACH_RUN) * self.effort * self.runs
        count = max(1, int(min(count, target.calls_left / (80 * step_cost))))
        joint = Survey(target, None, generator)
        # Few draws slope toward a narrow mode. With many parameters, no number would be enough.
        wanted = min(600 * (self.size + 2), 8000) if self.size <= _MOST_SCREENED_SIZE else 1000
        screened = int(min(max(wanted * self.effort, 4 * count), target.calls_left / 10))
        peaks = ascend(target, joint.promising_starts(screened)[:count])
        if len(peaks.points) and not peaks.is_summit[0]:
            peaks = peaks.merge(ascend_out_of_a_funnel(target, peaks.points[:1]))
        joint.admit(peaks)
        if not len(joint):
            raise ValueError(
                f"log_likelihood was finite around none of {screened:,} starting points: check it, "
                "or narrow the prior to where the model can be solved"
            )
        shared = ascend_past_the_prior(target, peaks.points[:1])
        joint.admit(shared)
        if not joint.has_several_modes():
            return [joint] * self.runs
        surveys = [Survey(target, None, generator) for _ in range(self.runs)]
        for survey in surveys:
            survey.admit(shared.merge(ascend(target, joint.promising_starts(screened)[:count])))
        return surveys

    def _search_longer_if_several_modes(self, surveys: list[Survey]) -> bool:
        """Where there are two modes there may be more, and basins shrink as the dimension grows."""
        if not any(survey.has_several_modes() for survey in surveys):
            return False
        calls = self.effort * min(1000 + 15 * self.size**4, 150_000)
        calls = min(calls, self.target.calls_left / (4 * self.runs))
        for survey in surveys:
            survey.scout(max(round(calls), 10), trust_annealing=False)
        return True

    def _adapt_and_weigh(self, populations: list[Annealed], surveys: list[Survey]) -> Answer:
        pairs = zip(populations, surveys, strict=True)
        n, generator = 4 * self.particles, self.generator
        return self._weigh([adapt(self.target, a, s.mixture, n, generator) for a, s in pairs])

    def _weigh(self, runs: list[tuple[Proposal, float]]) -> Answer:
        self.target.reserved = 0
        return weigh(self.target, runs, self.effort, self.generator)

    def _run_chains(self, survey: Survey) -> Answer:
        count = max(8, round(_CHAINS_FOR_EACH_RUN * self.runs * min(self.effort, 1)))
        chains = Chains(self.target, survey.mixture, count, self.generator)
        chains.warm_up()
        draws, worth, problems = chains.sample(wanted=1500 * self.effort)
        answer = Answer(draws.points, torch.zeros_like(draws.log_density), problems, chains=count)
        self.target.reserved, self.target.stage = 0, "estimating the evidence"
        n = int(min(len(draws.points), self.target.calls_left))
        if problems or not self.target.prior.is_proper or n < _FEWEST_BRIDGED:
            return answer
        fresh = draw(self.target, chains.proposal, n, self.generator)
        log_evidence, error = bridge(draws.log_weights, worth, fresh.log_weights)
        if not error < _WORST_EVIDENCE_ERROR:
            return answer
        return answer._replace(log_evidence=log_evidence, log_evidence_error=error)
