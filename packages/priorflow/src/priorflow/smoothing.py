"""The part of a recipe that a panel follows."""

from dataclasses import dataclass

from priorflow.plain import Plain


@dataclass(frozen=True, kw_only=True)
class Smoothing(Plain, tag="recipe.smoothing"):
    """A series is a level, a drift, a slope, a cycle and a season, seen through noise.

    Each combination of one of the `levels`, `trends` and `seasons` is a candidate model. Their
    variances are relative, since each series has a scale of its own.
    """

    # The variances of the noise, and of a step of the level and of the cycle.
    levels: tuple[tuple[float, float, float], ...] = (
        (1.0, 0.0, 0.0),
        (1.0, 0.001, 0.0),
        (0.9, 0.01, 0.0),
        (0.8, 0.05, 0.0),
        (0.6, 0.2, 0.0),
        (0.25, 0.55, 0.0),
        (0.01, 1.0, 0.0),
        (0.5, 0.01, 0.4),
        (0.01, 0.1, 0.9),
    )
    # The variances of the first drift, and of a step of the slope.
    trends: tuple[tuple[float, float], ...] = (
        (0.0, 0.0),
        (0.003, 0.0),
        (0.1, 0.0),
        (0.1, 0.02),
        (2.0, 0.3),
    )
    # The variances of the first season, and of its change from one period to the next.
    seasons: tuple[tuple[float, float], ...] = ((0.0, 0.0), (0.5, 0.0), (5.0, 0.03), (40.0, 0.3))
    decays: tuple[float, float, float] = (1.0, 0.85, 0.75)  # of drift, slope and cycle, by step
    memory: float = 0.97  # how much an error counts for the scale, one step later
    prior_errors: float = 4.0  # how many errors the first guess of the scale is worth
    temperature: float = 1.5  # divides the log-likelihoods that weigh the candidates
    most_candidates: int = 40
    rows_for_a_survey: int = 60_000
