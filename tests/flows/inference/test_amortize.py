import copy
import math

import pytest
import torch
from scipy import stats
from torch import nn
from torch.distributions import LogNormal, Normal, Uniform

from flows.inference import AmortizedPosterior, InferenceWarning, amortize
from flows.inference.trials import is_exchangeable


def test_two_modes_inside_a_bounded_prior():
    prior = {"x": Uniform(-1e3, 2e3)}
    theta = prior["x"].sample((4000,))
    learned = amortize(theta, theta.abs() + 100 * torch.randn(4000), prior, max_steps=400)
    draws = learned.posterior([600.0]).sample(20_000)[:, 0]
    assert draws.min() >= -1e3 and len(draws.unique()) > 19_000
    assert (draws > 0).double().mean() == pytest.approx(0.5, abs=0.1)
    assert stats.kstest(draws.abs(), stats.norm(600, 100).cdf).statistic < 0.12
    grid = torch.linspace(-1200, 2200, 3401)[:, None]
    below = learned.log_prob(grid, [600.0]).exp().cumsum(0)
    assert below[-1] == pytest.approx(1, abs=0.02) and below[199] == 0
    assert below[1200] == pytest.approx(float((draws < 0).double().mean()), abs=0.02)


def test_an_embedding_is_trained_on_a_copy(tmp_path):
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

    learned.save(tmp_path / "saved")
    loaded = AmortizedPosterior.load(tmp_path / "saved", embedding=embedding)
    assert torch.equal(loaded.posterior(observed).draws, learned.posterior(observed).draws)
    with pytest.raises(ValueError, match="trained with an embedding"):
        AmortizedPosterior.load(tmp_path / "saved")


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


def test_a_batch_is_its_rows(linear):
    x = torch.tensor([[1.0, -2.0], [0.0, 1.0], [2.0, 2.0]])
    torch.testing.assert_close(linear.sample(4000, x).mean(0), x.double() / 2, atol=0.12, rtol=0)
    assert torch.equal(linear.posteriors(x)[1].draws, linear.posterior(x[1]).draws)
    theta = x / 2 + 0.5 * torch.randn(5, 3, 2)
    log_prob = linear.log_prob(theta, x)
    torch.testing.assert_close(
        log_prob[:, 1], linear.log_prob(theta[:, 1], x[1]), atol=1e-4, rtol=0
    )
    exact = Normal(x / 2, 0.5**0.5).log_prob(theta).sum(-1)
    assert (log_prob - exact).abs().mean() < 0.15


def test_a_file_holds_the_trained_network(linear, tmp_path):
    linear.save(path := tmp_path / "saved")
    for prior in (None, {"x": Normal(torch.zeros(2), 1.0)}):
        loaded = AmortizedPosterior.load(path, prior)
        assert torch.equal(loaded.posterior([1.0, 0.0]).draws, linear.posterior([1.0, 0.0]).draws)
        assert loaded.warnings == linear.warnings
    with pytest.raises(ValueError, match="another prior"):
        AmortizedPosterior.load(path, {"x": Normal(torch.zeros(2), 5.0)})
    path.write_text(path.read_text().replace("density.guess.slopes", "other"))
    with pytest.raises(ValueError, match="damaged"):
        AmortizedPosterior.load(path)


def test_readings_that_no_parameters_give_together_are_caught():
    prior = {"rate": LogNormal(-9.0, 1.0), "amount": Uniform(500.0, 3000.0)}
    theta = torch.stack([p.sample((3000,)) for p in prior.values()], 1)
    x = theta[:, 1:] * (-theta[:, :1] * torch.tensor([1e3, 3e3, 9e3])).exp()
    x += 50 * torch.randn_like(x)
    learned = amortize(theta[100:], x[100:], prior, max_steps=150)
    learned.sample(1, x[:100])  # New simulations raise no warning.
    with pytest.warns(InferenceWarning, match="unlike the simulations as a whole"):
        assert learned.posterior([330.0, 1100.0, 1640.0]).warnings


def test_any_number_of_trials():
    prior = {"sd": LogNormal(0.0, 0.5)}
    theta = prior["sd"].sample((3000, 1))
    learned = amortize(theta, theta * torch.randn(3000, 30), prior, trials=True, max_steps=300)
    sets = [1.3 * Normal(0.0, 1.0).icdf((torch.arange(n) + 0.5) / n) for n in (5, 30)]
    log_sd = torch.linspace(-2, 2, 1000)
    for observed, draws in zip(sets, learned.sample(5000, sets).log().unbind(1), strict=True):
        mass = (Normal(0, log_sd.exp()[:, None]).log_prob(observed).sum(1) - 2 * log_sd**2).softmax(
            0
        )
        sd = float(mass @ (log_sd - mass @ log_sd) ** 2) ** 0.5
        assert draws.mean() == pytest.approx(float(mass @ log_sd), abs=0.4 * sd)
        assert draws.std() == pytest.approx(sd, rel=0.2)
    with pytest.raises(ValueError, match="has 31 trials"):
        learned.posterior(torch.randn(31))


def test_only_an_order_that_says_nothing_is_taken_for_a_set():
    theta, noise = torch.rand(2000, 1).double() - 0.5, torch.randn(2000, 20).double()
    steps = torch.arange(20)
    assert is_exchangeable(theta, theta + theta.exp() * noise)
    assert is_exchangeable(theta, torch.poisson(theta.exp()[..., None].expand(-1, 20, 2)))
    for series in (
        noise + theta * steps / 20,
        noise + theta * noise.roll(1, 1),
        noise * (theta * steps / 20).exp(),
        noise + (steps * (1 + theta) + 7 * torch.rand(2000, 1)).sin(),
    ):
        assert not is_exchangeable(theta, series)


def test_simulations_are_checked():
    prior, theta = {"x": Uniform(0.0, 1.0)}, torch.rand(500, 1)
    x = theta + torch.randn(500, 1)
    with pytest.warns(InferenceWarning, match="20 of 500 simulations failed"):
        learned = amortize(theta, x.index_fill(0, torch.arange(20), math.nan), prior, max_steps=1)
    assert "20 of 500" in learned.posterior([0.5]).warnings[0]
    with pytest.warns(InferenceWarning, match="x was not drawn from its prior"):
        amortize(theta / 2, x, prior, max_steps=1)
    for arguments, message in [
        ((theta + 0.5, x), "outside the prior"),
        ((theta, x[:-1]), r"theta must be \(N, 1\)"),
        ((theta[:9], x[:9]), "100 finite simulations"),
    ]:
        with pytest.raises(ValueError, match=message):
            amortize(*arguments, prior)
