"""The panel's filter, forecasts and ties, against Gaussian conditioning and simulation."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from priorflow.panels.dynamics import Dynamics, States
from priorflow.panels.filters import Models, run
from priorflow.panels.ties import Paths
from priorflow.smoothing import Smoothing

SLOPE, CYCLE = DECAYS = Smoothing().decays


def covariance_of_outcomes(n, period, first, shocks):
    """Of steps 1 to n, by writing out each outcome as a sum of the first state and the shocks."""
    size = 4 + period
    move = np.eye(size)
    move[0, 1:3], move[2, 2], move[3, 3] = (1, SLOPE), SLOPE, CYCLE
    state = np.hstack([np.linalg.cholesky(first), np.zeros((size, 5 * n))])
    noise, level, slope, cycle, season = np.sqrt(shocks)
    outcomes = []
    for step in range(n):
        place, at = 4 + step % period, size + 5 * step
        state = move @ state
        state[[0, 2, 3, place], range(at, at + 4)] = level, slope, cycle, season
        outcomes.append(state[0] + state[3] + state[place])
        outcomes[-1][at + 4] = noise
    return np.array(outcomes) @ np.array(outcomes).T


@settings(max_examples=15, deadline=None)
@given(st.integers(0, 1000), st.sampled_from([1, 2]))
def test_the_filters_errors_are_those_of_gaussian_conditioning(seed, period):
    rng, n = np.random.default_rng(seed), 12
    models = Models(*rng.uniform(0.1, 1, (7, 1, 1)))
    noise, level, cycle, drift, slope, first_season, season = np.ravel(models)
    first = np.diag([1e6, drift, slope / (1 - SLOPE**2), cycle / (1 - CYCLE**2), *[0] * period])
    first[4:, 4:] = first_season * np.where(np.eye(period), 1, np.exp(-4) / 2)
    precisions = rng.uniform(0.3, 3, n) * (rng.random(n) > 0.25)
    y, seen = rng.normal(size=n), precisions > 0
    whole = covariance_of_outcomes(n, period, first, [0, level, slope, cycle, season])
    root = np.linalg.cholesky(whole[seen][:, seen] + np.diag(noise / precisions[seen]))

    steps = run(y[:, None, None], precisions[:, None], models, Smoothing(), period)
    errors, variances = np.array([(s.errors.item(), s.variances.item()) for s in steps])[seen].T
    np.testing.assert_allclose(variances, np.diag(root) ** 2, rtol=1e-6)
    np.testing.assert_allclose(errors / variances**0.5, np.linalg.solve(root, y[seen]), atol=1e-6)


@pytest.fixture
def dynamics():
    rng = np.random.default_rng(0)
    roots = rng.normal(size=(2, 4, 4))
    states = States(
        rng.normal(size=(2, 4)),
        roots @ roots.swapaxes(1, 2),
        rng.normal(size=(2, 3)),
        rng.uniform(size=(2, 3)),
        rng.uniform(size=(2, 5)),
    )
    return Dynamics(states, DECAYS, 8, np.zeros(11))


def paths_of(dynamics, factors):
    series, ahead = np.arange(2).repeat(9), np.tile(np.arange(1, 10), 2)
    outlook = dynamics.outlook(series, ahead)
    sds = np.sqrt([outlook.uncertainty, outlook.noise])
    return Paths(dynamics, np.arange(2), series, ahead, sds, factors), (sds**2).sum(0)


def test_variances_and_ties_follow_from_the_state(dynamics):
    (paths, variances), states = paths_of(dynamics, np.zeros((2, 1))), dynamics.states
    first = np.diag([0, 0, 0, 0, *np.roll(states.season_variances[0], -1)])
    first[:4, :4] = states.covariances[0]
    expected = covariance_of_outcomes(9, 3, first, states.shocks[0])
    found = np.array([paths.times(unit) for unit in np.eye(18)])
    np.testing.assert_allclose(variances[:9], np.diag(expected))
    np.testing.assert_allclose(found[:9], np.pad(expected, ((0, 0), (0, 9))), atol=1e-9)


@pytest.mark.parametrize("factors", [[[0, 0.8], [0, 0.7]], [[0.5], [0.6]]], ids=str)
def test_joint_draws_have_the_covariances_that_totals_use(dynamics, factors):
    paths, variances = paths_of(dynamics, np.array(factors))
    covariances = np.array([paths.times(unit) for unit in np.eye(18)])
    expected = covariances / np.sqrt(np.outer(variances, variances))
    draws = paths.draws(20_000, np.random.default_rng(0))
    np.testing.assert_allclose(np.diag(expected), 1)
    np.testing.assert_allclose(np.corrcoef(draws.T), expected, atol=0.04)
    assert np.abs(expected[:9, 9:]).max() > 0.05
