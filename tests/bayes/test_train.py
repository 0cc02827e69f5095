"""`bayes.train`, and its step by hand against autograd."""

import copy

import pytest
import torch
from torch import nn
from torch.distributions import Normal
from torch.nn import functional

from bayes import (
    BayesianEnsemble,
    BayesianLinear,
    GaussianLikelihood,
    Member,
    ScaleMixturePrior,
    Schedule,
    quantile_knots,
    train,
)
from bayes.training.loop import run
from bayes.training.stepper import Stepper

MEMBERS = [Member(frequency=0.5, piecewise=0.5, dropout=0.3), Member(frequency=0, piecewise=1.0)]


@pytest.fixture
def line():
    torch.manual_seed(0)
    X = torch.randn(60, 2) + 0.3
    return X, X @ torch.tensor([1.0, -0.5]) + 0.3 * torch.randn(60)


@pytest.mark.parametrize("hidden_dims", [[], [5, 4]])
@pytest.mark.parametrize("pi", [1.0, 0.6, 0.0])
def test_a_step_by_hand_has_the_gradients_that_autograd_finds(hidden_dims, pi):
    torch.manual_seed(0)
    numbers, codes = torch.randn(40, 3).double(), torch.randint(1, 3, (40, 2))
    prior, knots = ScaleMixturePrior(0.7, 0.1, pi), quantile_knots(numbers[:20], 6)
    sizes = {"n_numbers": 3, "n_levels": [2, 5], "pred_dim": 4, "hidden_dims": hidden_dims}
    ensemble = BayesianEnsemble(MEMBERS, **sizes, knots=knots, prior=prior).double()
    shares, index = torch.tensor([[0.1, 0.2], [0.3, 0.4]]).double(), torch.randint(40, (2, 9))
    stepper, factors = Stepper(ensemble, numbers, codes, shares, 9), []
    dropout = stepper._dropout
    stepper._dropout = lambda units: factors.append(dropout(units)) or factors[-1]
    with torch.no_grad():
        stepper.find_gradient(index, torch.cos)

    # The same draw of the weights and of the dropout, as a function of `mu` and `rho`.
    mu, rho = stepper.means.clone().requires_grad_(), stepper.rho.clone().requires_grad_()
    n = len(rho)
    sd = functional.softplus(rho)
    drawn = mu + functional.pad(sd * ((stepper.weights - mu)[:n] / sd).detach(), (0, len(mu) - n))
    layers = [*ensemble.layers, ensemble.piecewise, ensemble.categories]
    tensors = [*(layer.mu for layer in layers), *ensemble.periodic.parameters()]
    names = {parameter: name for name, parameter in ensemble.named_parameters()}
    parts = drawn.split([tensor.numel() for tensor in tensors])
    weights = {names[t]: part.view_as(t) for t, part in zip(tensors, parts, strict=True)}
    ensemble.eval().training, ensemble._dropout = True, lambda units: factors.pop(0)
    loss = torch.func.functional_call(ensemble, weights, (numbers[index], codes[index])).sin().sum()
    # The KL, exact for the wide component, with the rest of the prior's density at the draw.
    wide = Normal(0, mu.new_tensor(prior.components[0][1]))
    kl = torch.distributions.kl_divergence(Normal(mu[:n], sd), wide)
    kl = kl + wide.log_prob(drawn[:n]) - prior.log_prob(drawn[:n])
    kinds = [0] * len(ensemble.layers) + [1, 1]
    each = [
        shares[kind].repeat_interleave(layer.mu[0].numel())
        for kind, layer in zip(kinds, layers, strict=True)
    ]
    expected = torch.autograd.grad(loss + kl @ torch.cat(each), (mu, rho))
    torch.testing.assert_close((stepper.gradient, stepper.rho_gradient(1)), expected)


@pytest.mark.parametrize("by_hand", [True, False])
def test_a_linear_model_gets_the_conjugate_means_and_the_mean_field_sds(line, by_hand):
    X, y = line
    prior, weights = ScaleMixturePrior(0.2, pi=1.0), torch.linspace(0.5, 2, 60)
    if by_hand:
        module = BayesianEnsemble([Member(frequency=0)], n_numbers=2, hidden_dims=[], prior=prior)
    else:
        module = nn.Sequential(BayesianLinear(2, 1, prior_sigma_1=0.2, prior_pi=1.0))
    schedule = Schedule(steps=600, learning_rate=0.04)
    train(module, X, y, lambda outputs: Normal(outputs[:, 0], 0.5), schedule, sample_weight=weights)
    layer, design = list(module.modules())[-1], functional.pad(X, (0, 1), value=1.0)
    precision = design.T * weights @ design / 0.25 + torch.eye(3) / 0.04
    mean = torch.linalg.solve(precision, design.T * weights @ y / 0.25)
    torch.testing.assert_close(layer.mu.flatten(), mean, atol=0.05, rtol=0)
    torch.testing.assert_close(layer.sigma.flatten(), precision.diag() ** -0.5, atol=0, rtol=0.35)


def test_a_prior_that_is_nearly_gaussian_gives_nearly_the_same_fit(line):
    def fitted(pi):
        torch.manual_seed(0)
        prior = ScaleMixturePrior(1.0, 0.1, pi)
        ensemble = BayesianEnsemble([Member(dropout=0.2)], n_numbers=2, prior=prior)
        train(ensemble, *line, GaussianLikelihood(), Schedule(steps=30))
        return ensemble(line[0])

    torch.testing.assert_close(fitted(1 - 1e-6), fitted(1.0), atol=1e-3, rtol=0)


def test_members_learn_from_their_own_rows_and_the_likelihood_learns_its_noise(line):
    X, y = line
    y, likelihood = torch.cat([y[:30], -y[30:]]), GaussianLikelihood()
    ensemble = BayesianEnsemble([Member(frequency=0)] * 2, n_numbers=2, hidden_dims=[])
    schedule, halves = Schedule(steps=200, learning_rate=0.05), torch.arange(60).view(2, 30)
    train(ensemble, X, y, likelihood, schedule, member_rows=halves, kl_weight=None)
    expected = torch.tensor([[1.0, -0.5], [-1.0, 0.5]])
    torch.testing.assert_close(ensemble.layers[0].weight_mu[:, 0], expected, atol=0.2, rtol=0)
    assert likelihood.sd.item() == pytest.approx(0.3, rel=0.3)


def test_a_seed_fixes_the_fit_and_leaves_the_global_generator_and_frozen_weights(line):
    ensemble = BayesianEnsemble([Member()], n_numbers=2)
    frozen = ensemble.layers[0].requires_grad_(False).mu.clone()
    twin, state = copy.deepcopy(ensemble), torch.get_rng_state()
    for each in (ensemble, twin):
        train(each, *line, GaussianLikelihood(), Schedule(steps=5), seed=3)
    assert torch.equal(state, torch.get_rng_state())
    assert torch.equal(ensemble(line[0]), twin(line[0]))
    assert torch.equal(ensemble.layers[0].mu, frozen)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"y": torch.zeros(5)}, "y has 5"),
        ({"X": torch.zeros(60, 3)}, "numbers of shape"),
        ({"X": torch.full((60, 2), torch.nan)}, "NaN"),
        ({"sample_weight": -torch.ones(60)}, "sample_weight"),
        ({"member_rows": torch.arange(60)}, "member_rows"),
        ({"kl_weight": -1.0}, "kl_weight"),
        ({"schedule": Schedule(patience=2)}, "validation_loss"),
        ({"module": nn.Linear(2, 1)}, "no Bayesian layer"),
    ],
)
def test_bad_arguments_are_named(line, change, message):
    arguments = {"module": BayesianEnsemble([Member()], n_numbers=2), "X": line[0], "y": line[1]}
    with pytest.raises(ValueError, match=message):
        train(**arguments | change, likelihood=GaussianLikelihood())


def test_training_ends_when_its_time_is_up_but_for_a_rounding_error(monkeypatch):
    readings = iter([0.0, 1 - 1e-12, 2.0, 3.0])
    monkeypatch.setattr("time.monotonic", lambda: next(readings, 4.0))
    rates = []

    def take_step(rate):
        rates.append(rate)
        return torch.zeros(())

    run(nn.Identity(), take_step, Schedule(steps=100, seconds=1.0))
    assert len(rates) == 1
