import math
import runpy
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pytest
import torch
from scipy import stats
from torch.distributions import Normal, Uniform

from flows.inference import InferenceWarning, Posterior, calibrate

PRIOR = {"x": Normal(0.0, 1.0)}


def test_the_worked_example_matches_quadrature(tmp_path):
    example = runpy.run_path(str(Path(__file__).parents[3] / "examples" / "calibrate_ode.py"))
    example["main"](tmp_path)
    plt.close("all")
    posterior = Posterior.load(tmp_path / "posterior.json")
    assert posterior.calls == len(list((tmp_path / "calls").iterdir())) == 80

    # A grid along the posterior's own axes, out to 4.5 sds, on which the ODE itself is solved.
    draws = posterior.sample(4000)
    axis, factor = torch.linspace(-4.5, 4.5, 9).double(), torch.linalg.cholesky(draws.T.cov())
    grid = draws.mean(0) + torch.cartesian_prod(axis, axis, axis) @ factor.T
    noise = stats.norm(example["OBSERVED"], example["NOISE_SD"])
    log_mass = torch.tensor(noise.logpdf(example["simulator"](grid)).sum(1))
    log_mass += sum(p.log_prob(v) for p, v in zip(example["PRIOR"].values(), grid.T, strict=True))
    mean = log_mass.softmax(0) @ grid
    sd = (log_mass.softmax(0) @ (grid - mean).square()).sqrt()
    assert ((draws.mean(0) - mean).abs() < 0.2 * sd).all()
    assert ((draws.std(0) / sd - 1).abs() < 0.2).all()
    log_volume = (factor * axis.diff()[0]).logdet()
    assert posterior.log_evidence == pytest.approx(
        float(log_mass.logsumexp(0) + log_volume), abs=0.1
    )


def test_repeats_and_unequal_noise_give_the_conjugate_answer():
    observed, slopes, sd = np.array([[0.9, 2.3], [1.2, 1.6]]), np.array([1.0, 2.0]), [0.2, 0.5]
    posterior = calibrate(lambda t: t.numpy() * slopes, PRIOR, observed, sd, budget=20)
    tiled = np.tile(slopes, 2)
    marginal = stats.multivariate_normal(cov=np.outer(tiled, tiled) + np.diag(np.tile(sd, 2) ** 2))
    assert posterior.log_evidence == pytest.approx(marginal.logpdf(observed.ravel()), abs=0.05)
    assert posterior.summary()["x"]["sd"] == pytest.approx((1 + 2 * 25 + 2 * 16) ** -0.5, rel=0.05)


def test_failed_solves_cut_the_posterior_off():
    posterior = calibrate(lambda t: t.where(t < 1, math.nan), PRIOR, [1.0], 0.2, budget=40)
    mean, sd = 25 / 26, 26**-0.5
    exact = stats.truncnorm(-np.inf, (1 - mean) / sd, mean, sd)
    assert posterior.summary()["x"]["mean"] == pytest.approx(exact.mean(), abs=0.2 * exact.std())


@pytest.mark.parametrize("workers", [None, 3])
def test_a_killed_run_resumes_without_repeating_a_call(workers, tmp_path):
    returned, fuse = [], iter(range(99))

    def simulator(theta):
        if next(fuse) == 13:
            raise KeyboardInterrupt
        returned.append(theta.item())
        return theta.exp()

    def run(simulator, **options):
        return calibrate(simulator, PRIOR, [2.0], 0.1, budget=24, **options)

    with ThreadPoolExecutor(workers) as executor:
        options = {"store": tmp_path, "executor": executor if workers else None}
        with pytest.raises(KeyboardInterrupt):
            run(simulator, **options)
        resumed = run(simulator, **options)
    assert len(returned) == len(set(returned)) == 24
    assert torch.equal(resumed.draws, run(torch.exp).draws)
    with pytest.raises(ValueError, match="another model"):
        calibrate(simulator, {"y": Normal(0.0, 1.0)}, [2.0], 0.1, store=tmp_path)


def test_a_batch_runs_at_the_same_time():
    barrier = threading.Barrier(2, timeout=60)

    def simulator(theta):
        barrier.wait()
        return theta

    with ThreadPoolExecutor(2) as executor:
        assert calibrate(simulator, PRIOR, [0.5], 0.3, budget=20, executor=executor).calls == 20


@pytest.mark.parametrize(
    ("simulator", "message"),
    [
        (lambda t: t + 0.3 * torch.randn(1, 1), "surrogate"),
        (lambda t: t + 5, "no call fits the data"),
    ],
)
def test_a_model_that_defeats_it_gets_a_warning(simulator, message):
    with pytest.warns(InferenceWarning) as caught:
        calibrate(simulator, {"x": Uniform(0.0, 1.0)}, [0.5], 0.1, budget=30)
    assert any(message in str(warning.message) for warning in caught)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"observed": [1.0, 2.0]}, r"to \(1, 2\)"),
        ({"observed": [math.nan]}, "observed must be finite"),
        ({"noise_sd": 0.0}, "noise_sd"),
        ({"noise_sd": [1.0, 1.0]}, "noise_sd"),
        ({"budget": 3}, "budget"),
        ({"simulator": lambda t: t * math.nan}, "failed in nearly all"),
    ],
)
def test_bad_input_is_explained(changes, message):
    arguments = {"simulator": torch.exp, "prior": PRIOR, "observed": [1.0], "noise_sd": 1.0}
    with pytest.raises(ValueError, match=message):
        calibrate(**arguments | changes)
