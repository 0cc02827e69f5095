"""Fitting the parts of a model one by one, while settling its recipe."""

from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from priorflow.distributions.predictor import Predictor
from priorflow.distributions.sharing import Sharing
from priorflow.likelihoods.examples import Examples
from priorflow.likelihoods.weights import effective_rows
from priorflow.recipe import Recipe, Stack
from priorflow.stack.drift import fit_in_time
from priorflow.stack.fitting import Fit, fit_stack
from priorflow.stack.guessing import guessing
from priorflow.stack.sample import Sample, shared_variance


@dataclass
class Learner:
    """Keeps the `fits` of a model's parts, each with its rows, and the `recipe` that they follow.

    `draft` is the stack of the events, should they need one that the recipe lacks. With
    `is_baseline`, every part ignores the features, and nothing is kept.
    """

    recipe: Recipe
    draft: Stack
    is_baseline: bool = False
    fits: list[tuple[Fit, Sample]] = field(default_factory=list)

    @property
    def last_fit(self) -> Fit | None:
        return self.fits[-1][0] if self.fits else None

    def learn(self, sample: Sample, examples: Examples, *, of_events: bool = False) -> Predictor:
        """The stack for the outcome, or with `of_events` for the chances of its atoms."""
        likelihood, rng = examples.likelihood, sample.splitter.rng
        if self.is_baseline:
            training = examples.take(sample.training)
            return likelihood.marginal(training.observed, training.weights)
        task = sample.task(examples)
        if of_events:
            stack = self.recipe.for_task(self.recipe.events or self.draft, task)
            self.recipe = replace(self.recipe, events=stack)
        else:
            for member in self.recipe.stack.members:
                member.check(likelihood)
            stack = self.recipe.for_task(self.recipe.stack, task)
            self.recipe = replace(self.recipe, stack=stack)

        fit = partial(fit_stack, stack=stack, n_jobs=sample.machine.n_jobs, rng=rng)
        if sample.clock is None or not likelihood.can_drift:
            found = fit(task)
        else:
            found = fit_in_time(task, sample.clock, fit, stack.drift, rng)
        predictor = guessing(found, examples, sample.n_training, sample.owners)
        self.fits.append((replace(found, predictor=predictor), sample))
        return predictor

    def change_units(self, log_factor: float) -> None:
        """Restate the last part's NLLs, whose outcomes were divided by that factor on average."""
        fit, sample = self.fits[-1]
        marginal = None if fit.marginal_nll is None else fit.marginal_nll + log_factor
        fit = replace(fit, validation_nll=fit.validation_nll + log_factor, marginal_nll=marginal)
        self.fits[-1] = fit, sample

    def sharing(self, sample: Sample) -> Sharing:
        """How far new rows will err together, by what the held rows of all parts had in common."""
        within_group = within_period = 0.0
        for fit, own in self.fits:
            errors, splitter = fit.answers.residuals(fit.held_out.observed), own.splitter
            if splitter.groups is not None:
                within_group = max(within_group, shared_variance(errors, splitter.groups[fit.held]))
            if splitter.times is not None:  # the held rows come fold by fold
                periods = np.arange(len(errors)) * fit.n_folds // len(errors)
                within_period = max(within_period, shared_variance(errors, periods), 1e-6)
        n_independent = effective_rows(sample.weights[sample.training])
        if sample.splitter.groups is not None:
            sizes = np.bincount(sample.splitter.groups[sample.training])
            n_independent /= 1 + (sizes @ sizes / sizes.sum() - 1) * within_group
        shared = Sharing.fit(sample.rows.take(sample.training), float(n_independent))
        return replace(shared, within_group=within_group, within_period=within_period)
