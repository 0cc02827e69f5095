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
from torch.distributions import LogNormal, Normal, Uniform

from flows.inference import InferenceWarning, Posterior, calibrate

PRIOR = {"x": Normal(0.0, 1.0)}


def test_the_worked_example_matches_quadrature(tmp_path):
    example = runpy.run_path(
        str(Path(__file__).parents[3] / "docs" / "examples" / "calibrate_ode.py")
    )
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


@pytest.mark.parametrize("noise", ["default", "one for each output"])
def test_unknown_noise_is_inferred_as_by_quadrature(noise):
    slopes, each = torch.tensor([1.0, 2.0], dtype=torch.float64), noise != "default"
    observed = 2 * slopes + torch.tensor([0.03, 0.2 if each else 0.03]) * torch.randn(8, 2)
    noise_sd = LogNormal(-2 * torch.ones(2), 1.0) if each else None
    posterior = calibrate(lambda *, x: x.exp() * slopes, PRIOR, observed, noise_sd, budget=40)

    x, log_sd = torch.linspace(0.6, 0.8, 400).double(), torch.linspace(-6, 1, 300).double()
    means = (x.exp()[:, None] * slopes)[:, None, None]
    fits = Normal(means, log_sd.exp()[:, None, None]).log_prob(observed).sum(2)
    if each:
        fits += Normal(-2.0, 1.0).log_prob(log_sd)[:, None]
        log_mass = fits[..., 0] + fits[..., 1].logsumexp(1, keepdim=True) + math.log(7 / 299)
    else:
        log_mass = fits.sum(2) - math.log(math.log(1e8))
    log_mass += PRIOR["x"].log_prob(x)[:, None] + math.log(0.2 / 399 * 7 / 299)
    mass = log_mass.flatten().softmax(0).view_as(log_mass)
    exact = (x, mass.sum(1)), (log_sd.exp(), mass.sum(0))
    for row, (values, shares) in zip(posterior.summary().values(), exact, strict=False):
        sd = float(shares @ (values - shares @ values).square()) ** 0.5
        assert row["mean"] == pytest.approx(float(shares @ values), abs=0.1 * sd)
        assert row["sd"] == pytest.approx(sd, rel=0.12)
    assert posterior.log_evidence == pytest.approx(float(log_mass.logsumexp((0, 1))), abs=0.1)


def test_failed_solves_cut_the_posterior_off():
    with pytest.warns(InferenceWarning, match="fails right beside"):
        posterior = calibrate(lambda t: t.where(t < 1, math.nan), PRIOR, [1.0], 0.2, budget=40)
    assert 0 < posterior.failures < 40
    mean, sd = 25 / 26, 26**-0.5
    exact = stats.truncnorm(-np.inf, (1 - mean) / sd, mean, sd)
    assert posterior.summary()["x"]["mean"] == pytest.approx(exact.mean(), abs=0.2 * exact.std())


@pytest.mark.parametrize("workers", [None, 3])
def test_a_killed_run_resumes_and_repeats_one_call_only(workers, tmp_path):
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
    assert len(returned) - 1 == len(set(returned)) == 24
    assert torch.equal(resumed.draws, run(torch.exp).draws)
    with pytest.raises(ValueError, match="it has changed"):
        run(lambda theta: 1.01 * theta.exp(), store=tmp_path)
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
        ({"noise_sd": Normal(0.0, 1.0)}, "noise_sd"),
        ({"observed": torch.tensor([2459000.39]), "noise_sd": 0.01}, "float32"),
        ({"budget": 3}, "budget"),
        ({"simulator": lambda t: t * math.nan}, "failed in nearly all"),
    ],
)
def test_bad_input_is_explained(changes, message):
    arguments = {"simulator": torch.exp, "prior": PRIOR, "observed": [1.0], "noise_sd": 1.0}
    with pytest.raises(ValueError, match=message):
        calibrate(**arguments | changes)
