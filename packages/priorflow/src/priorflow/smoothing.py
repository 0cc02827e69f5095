"""The part of a recipe that a panel follows."""

from dataclasses import dataclass

from priorflow.plain import Plain


@dataclass(frozen=True, kw_only=True)
class Smoothing(Plain, tag="recipe.smoothing"):
    """A series is a level, a drift, a slope, a cycle and a season, seen through noise.

    Each combination of one of the `levels`, `trends` and `seasons` is a candidate model. Their
    variances are relative, since each series has a scale of its own.
    """

    # A series with fewer rows is left out of the fit, since its state would spell them.
    fewest_rows: int = 2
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
        (30.0, 0.0),
        (0.1, 0.02),
        (2.0, 0.3),
    )
    # The variances of the first season, and of its change from one period to the next.
    seasons: tuple[tuple[float, float], ...] = (
        (0.0, 0.0),
        (0.4, 0.0),
        (2.0, 0.1),
        (20.0, 0.02),
        (30.0, 0.7),
    )
    decays: tuple[float, float] = (0.75, 0.8)  # what a step leaves of the slope, and of the cycle
    # A series' scale. An error counts for `memory` of itself one step later, and for at most the
    # `largest_error` in sds. The first guess is worth `prior_errors`.
    memory: float = 0.97
    largest_error: float = 5.0
    prior_errors: float = 5.0
    # The candidates' prior is fitted to the panel, from an even one that is worth `prior_series`.
    rounds_for_the_prior: int = 6
    prior_series: float = 5.0
    # A series of well over `rows_to_differ` takes the `even_share` of its prior from the even one.
    even_share: float = 0.6
    rows_to_differ: float = 12.0
    # So many candidates choose each series' scale and inputs, and so many make the forecast.
    few_candidates: int = 16
    rows_for_all_candidates: int = 200_000
    rows_for_a_survey: int = 20_000
    link_temperature: float = 5.0  # divides the log-likelihoods that weigh logarithms
    # Regressions: their most steps, shared and each series' own, and the terms with own slopes.
    steps_of_a_regression: tuple[int, int] = (6, 2)
    rows_for_a_regression: int = 100_000
    own_terms: int = 24
    # A common path needs few series to have ended, and their errors to be closely correlated or
    # their loadings on it to be alike.
    most_ended: float = 0.3
    close_correlation: float = 0.3
    loose_loadings: float = 0.15
    caution: float = 1.25  # multiplies the variances of what the series share
    # The backtest: the fewest and most origins, and what its errors are worth to the normal prior
    # on `Adjustments`.
    origins: tuple[int, int] = (6, 24)
    forecasts_tried: int = 4000
    errors_an_origin: float = 1.0
    most_errors: tuple[float, float] = (200.0, 1000.0)  # for the mean, and for the width
    # In the order of its fields: seven of the mean, and four of the width.
    adjustment_means: tuple[float, ...] = (
        *(-0.05, -0.2, 0.0, 0.0, 0.15, 2.0, 0.3),
        *(0.0, 0.05, 0.6, 0.1),
    )
    adjustment_sds: tuple[float, ...] = (0.1, 0.2, 0.2, 0.1, 0.15, 0.9, 0.15, 0.15, 0.15, 0.3, 0.1)
    tail_share: float = 0.3
    # Whole fits to the past, whose forecasts are reported.
    backtests: int = 3
    rows_for_a_backtest: int = 10_000
