"""Widening and mixing answers, in as many components as they had.

A row then keeps its number of components, and so its answer, whatever else its block holds.
"""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy.special import ndtri, softmax

from priorflow.distributions.components import Components, Gaussians, Logits, Rates
from priorflow.plain import Floats

_SCORES = ndtri((np.arange(8) + 0.5) / 8)


def blended(answers: list[Components], shares: Floats, added: Floats | float = 0.0) -> Components:
    """The mean and variance of a mixture of K `answers` with `shares`, (K, B).

    `added`, (B,), is a further multiple of the variance between all but the first of them.
    """
    first = answers[0]

    def stacked(name: str) -> Floats:
        return np.stack([getattr(each, name) for each in answers])

    if isinstance(first, Logits):
        own = shares[0] / (1 + added)
        shares = np.vstack([own, shares[1:] + (shares[0] - own) / len(shares[1:])])
        chances = np.einsum("kb,kjbc->jbc", shares, softmax(stacked("loc"), -1))
        return replace(first, loc=np.log(chances + 1e-300))

    masses = shares[:, None] * np.exp(stacked("log_weight")) + 1e-300
    parts = masses / masses.sum(0)

    def mean(values: Floats) -> Floats:
        return np.einsum("kjb,kjb...->jb...", parts, values)

    def variance(values: Floats) -> Floats:
        return mean((values - mean(values)) ** 2) + added * values[1:].var(0)

    arrays: dict[str, Any] = {name: mean(stacked(name)) for name in first._arrays()}
    mixed = replace(first, **arrays | {"log_weight": np.log(masses.sum(0))})
    if isinstance(mixed, Rates):
        peak = stacked("loc").max(0)
        rates = np.exp(stacked("loc") - peak)
        rate = mean(rates) + 1e-150
        frailty = (mean(stacked("frailty") * rates**2) + variance(rates)) / rate**2
        return replace(mixed, loc=peak + np.log(rate), frailty=frailty)
    centres, sds = map(np.stack, zip(*map(_centres_and_sds, answers), strict=True))
    return _placed(mixed, mean(centres), mean(sds**2), variance(centres))


def loosened(answers: Components, variance: Floats) -> Components:
    """With each row's centre, log-rate or log-odds uncertain by `variance`, (B,)."""
    if not variance.any():
        return answers
    if isinstance(answers, Logits):  # the probit approximation
        return replace(answers, loc=answers.loc / np.sqrt(1 + np.pi / 8 * variance)[:, None])
    if isinstance(answers, Rates):
        return answers.drifted(0 * variance, variance)
    centres, sds = _centres_and_sds(answers)
    return _placed(answers, centres, sds**2, variance)


def variance_between(answers: list[Components]) -> float:
    """Of the answers' centres, log-rates or log-odds, as a mean over the rows."""
    centres = np.stack([_mean(each, _centres_and_sds(each)[0]) for each in answers])
    if isinstance(answers[0], Logits):
        centres = 2 * (centres - centres.mean(-1, keepdims=True))
    return float(centres.var(0).mean()) + 1e-12


def variance_within(answers: Gaussians) -> float:
    """Of each row's mixture, as a mean over the rows."""
    centres, sds = _centres_and_sds(answers)
    return float(_mean(answers, (centres - _mean(answers, centres)) ** 2 + sds**2).mean())


def _centres_and_sds(answers: Any) -> tuple[Floats, Floats]:
    """Of each component. A flow can carry them far from its `loc` and `scale`."""
    if getattr(answers, "flow", None) is None:
        return answers.loc, getattr(answers, "scale", 0 * answers.loc)
    nodes = np.random.default_rng(0).permuted(_SCORES / _SCORES.std())
    values = np.stack([answers.from_noise(node + 0 * answers.loc) for node in nodes])
    return values.mean(0), values.std(0)


def _placed(
    answers: Any, centres: Floats, squares: Floats, epistemic_variance: Floats
) -> Components:
    """With those `centres`, and the variances `squares` + `epistemic_variance`."""
    old_centres, old_sds = _centres_and_sds(answers)
    variances = squares + epistemic_variance
    gain = np.sqrt(variances) / old_sds
    loc = centres + gain * (answers.loc - old_centres)
    share = (answers.epistemic_share * squares + epistemic_variance) / variances
    return replace(answers, loc=loc, scale=gain * answers.scale, epistemic_share=share)


def _mean(answers: Components, values: Floats) -> Floats:
    return np.einsum("jb,jb...->b...", np.exp(answers.log_weight), values)
