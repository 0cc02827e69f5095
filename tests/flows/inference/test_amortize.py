import copy
import math

import pytest
import torch
from scipy import stats
from torch import nn
from torch.distributions import LogNormal, Normal, Uniform

from flows.inference import InferenceWarning, amortize


def test_two_modes_inside_a_bounded_prior():
    prior = {"x": Uniform(-1e3, 2e3)}
    theta = prior["x"].sample((4000,))
    learned = amortize(theta, theta.abs() + 100 * torch.randn(4000), prior, max_steps=400)
    draws = learned.posterior([600.0]).sample(20_000)[:, 0]
    assert draws.min() >= -1e3 and len(draws.unique()) > 19_000
    assert (draws > 0).double().mean() == pytest.approx(0.5, abs=0.1)
    assert stats.kstest(draws.abs(), stats.norm(600, 100).cdf).statistic < 0.12


def test_an_embedding_is_trained_on_a_copy():
    class Pool(nn.Sequential):
        def forward(self, x):
            return super().forward(x).mean(1)

    prior = {"sd": LogNormal(0.0, 0.5)}
    theta = prior["sd"].sample((3000, 1))
    x = theta[:, None] * torch.randn(3000, 20, 1)
    embedding = Pool(nn.Linear(1, 16), nn.ReLU())
    before, state = copy.deepcopy(embedding.state_dict()), torch.get_rng_state()
    learned = amortize(theta.numpy(), x.numpy(), prior, embedding=embedding, max_steps=200)
    assert torch.equal(state, torch.get_rng_state())
    torch.testing.assert_close(embedding.state_dict(), before)

    observed = 1.5 * Normal(0.0, 1.0).icdf((torch.arange(20) + 0.5) / 20)[torch.randperm(20)]
    log_sd = torch.linspace(-2, 2, 1000)
    mass = (Normal(0, log_sd.exp()[:, None]).log_prob(observed).sum(1) - 2 * log_sd**2).softmax(0)
    mean, draws = mass @ log_sd, learned.posterior(observed).sample(5000).log()
    assert draws.mean() == pytest.approx(float(mean), abs=0.1)
    assert draws.std() == pytest.approx(float(mass @ (log_sd - mean) ** 2) ** 0.5, rel=0.3)


@pytest.fixture(scope="module")
def linear():
    generator = torch.Generator().manual_seed(0)
    theta, noise = torch.randn(2, 5000, 2, generator=generator)
    return amortize(theta, theta + noise, {"x": Normal(torch.zeros(2), 1.0)}, max_steps=50)


def test_a_conjugate_model_is_calibrated_and_a_changed_simulator_is_caught(linear):
    posterior = linear.posterior([[1.0, -2.0]])
    assert posterior.draws.mean(0).tolist() == pytest.approx([0.5, -1.0], abs=0.08)
    assert posterior.draws.std(0).tolist() == pytest.approx([0.5**0.5] * 2, rel=0.08)
    assert posterior.log_evidence is None
    assert list(linear.check().coverage.values()) == pytest.approx([0.9, 0.9], abs=0.05)

    theta = torch.randn(500, 2)
    with pytest.warns(InferenceWarning, match=r"x\[1\] are not calibrated"):
        check = linear.check(theta, theta + torch.randn(500, 2) * torch.tensor([1.0, 2.5]))
    assert check.coverage["x[1]"] < 0.75 and check.p_values["x[1]"] < 1e-6


def test_an_observation_unlike_the_simulations(linear):
    with pytest.warns(InferenceWarning, match="outside the range"):
        assert linear.posterior([30.0, 0.0]).warnings
    for observed in ([1.0], [1.0, math.nan], torch.zeros(3, 2)):
        with pytest.raises(ValueError, match="one finite observation"):
            linear.posterior(observed)


def test_simulations_are_checked():
    prior, theta = {"x": Uniform(0.0, 1.0)}, torch.rand(500, 1)
    x = theta + torch.randn(500, 1)
    with pytest.warns(InferenceWarning, match="20 of 500 simulations failed"):
        amortize(theta, x.index_fill(0, torch.arange(20), math.nan), prior, max_steps=1)
    with pytest.warns(InferenceWarning, match="x was not drawn from its prior"):
        amortize(theta / 2, x, prior, max_steps=1)
    for arguments, message in [
        ((theta + 0.5, x), "outside the prior"),
        ((theta, x[:-1]), r"theta must be \(N, 1\)"),
        ((theta[:9], x[:9]), "100 finite simulations"),
    ]:
        with pytest.raises(ValueError, match=message):
            amortize(*arguments, prior)
