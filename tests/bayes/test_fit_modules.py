"""`bayes.fit` takes any module, leaves it alone, and its posterior survives a file."""

import copy

import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

import bayes
from bayes.inference.network import Network

pytestmark = pytest.mark.filterwarnings("ignore:.*chains")
METHODS = ["sampling", "laplace", "variational", "ensemble"]
N = 12


class Recurrent(nn.Module):
    def __init__(self, kind):
        super().__init__()
        self.cell, self.head = kind(2, 3, 2, batch_first=True, dropout=0.5), nn.Linear(3, 1)

    def forward(self, x):
        return self.head(self.cell(x)[0][:, -1]).squeeze()


class Tied(nn.Module):
    def __init__(self):
        super().__init__()
        self.table, self.head = nn.Embedding(5, 3, 0, sparse=True), nn.Linear(3, 5)
        self.head.weight = self.table.weight

    def forward(self, codes):
        return self.head(self.table(codes).mean(1)).sum(1)


class TwoArguments(nn.Module):
    def __init__(self):
        super().__init__()
        self.gain, self.unused = nn.Parameter(torch.tensor(1.0)), nn.Linear(2, 2)
        self.table = nn.Embedding(3, 1)

    def forward(self, numbers, codes):
        return (self.gain * numbers + self.table(codes))[None]


class Checkpointed(nn.Sequential):
    def forward(self, x):
        return checkpoint(super().forward, x, use_reentrant=False)


def mlp(*middle):
    return nn.Sequential(nn.Linear(3, 20), *middle, nn.Linear(20, 1))


def partly_frozen():
    network = mlp(nn.Tanh())
    network[0].requires_grad_(False)
    return network


def convolutional():
    return nn.Sequential(nn.Conv2d(1, 2, 3), nn.BatchNorm2d(2), nn.Flatten(), nn.Linear(8, 1))


def attention():
    layer = nn.TransformerEncoderLayer(4, 2, 4, batch_first=True)
    return nn.Sequential(layer, nn.Flatten(), nn.Linear(8, 1))


def tab_mlp():
    return bayes.BayesianTabMlp(
        {"city": 0, "age": 1},
        cat_embed_input=[("city", 3, 2)],
        continuous_cols=["age"],
        cont_norm_layer="batchnorm",
        embed_continuous=True,
        cont_embed_dim=2,
        mlp_hidden_dims=[4],
    )


def numbers(*shape):
    return lambda: torch.randn(N, *shape)


MODULES = {
    "dropout": (lambda: mlp(nn.ReLU(inplace=True), nn.Dropout(0.5)), numbers(3)),
    "batch_norm": (lambda: mlp(nn.BatchNorm1d(20, track_running_stats=False)), numbers(3)),
    "float64": (lambda: mlp(nn.LayerNorm(20)).double(), numbers(3)),
    "frozen": (partly_frozen, numbers(3)),
    "whole_numbers": (lambda: nn.Linear(2, 1), lambda: torch.randint(3, (N, 2))),
    "convolutional": (convolutional, numbers(1, 4, 4)),
    "lstm": (lambda: Recurrent(nn.LSTM), numbers(4, 2)),
    "gru": (lambda: Recurrent(nn.GRU), numbers(4, 2)),
    "attention": (attention, numbers(2, 4)),
    "tied": (Tied, lambda: torch.randint(5, (N, 3))),
    "two_arguments": (TwoArguments, lambda: (torch.randn(N, 1), torch.randint(3, (N,)))),
    "tab_mlp": (tab_mlp, lambda: torch.stack([torch.randint(1, 4, (N,)), torch.randn(N)], 1)),
    "wide": (lambda: bayes.BayesianWide(4, sparse=True), lambda: torch.randint(1, 5, (N, 2))),
    "bayesified": (lambda: bayes.bayesify(mlp(nn.Tanh())), numbers(3)),
}


def rows_of(X, index):
    return tuple(part[index] for part in X) if isinstance(X, tuple) else X[index]


def seeded():
    return torch.Generator().manual_seed(1)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("name", MODULES)
def test_a_draw_is_one_function_and_the_module_is_untouched(name, method, tmp_path, monkeypatch):
    monkeypatch.setattr("bayes.inference.defaults.PREDICTIVE_DRAWS", 3)
    build, make_inputs = MODULES[name]
    module, X, y = build(), make_inputs(), torch.randn(N)
    before, random_state = copy.deepcopy(module.state_dict()), torch.get_rng_state()
    chains = None if method == "laplace" else 2
    posterior = bayes.fit(module, X, y, method=method, steps=8, chains=chains)

    draws = posterior.sample_predictions(X, 6, generator=seeded())
    assert draws.shape == (6, N, 1) and draws.dtype == next(module.parameters()).dtype
    assert draws.std(0).max() > 0
    for index in (slice(3, 4), slice(5, None)):
        part = posterior.sample_predictions(rows_of(X, index), 6, generator=seeded())
        torch.testing.assert_close(part, draws[:, index], atol=1e-4, rtol=1e-4)

    torch.testing.assert_close(module.state_dict(), before, atol=0, rtol=0)
    assert all(layer.training for layer in module.modules())
    assert all(parameter.grad is None for parameter in module.parameters())
    assert torch.equal(torch.get_rng_state(), random_state)

    posterior.save(tmp_path / "posterior")
    loaded = bayes.load(tmp_path / "posterior", build())
    assert torch.equal(loaded.sample_predictions(X, 6, generator=seeded()), draws)
    assert torch.equal(loaded.predictive(X).log_prob(y), posterior.predictive(X).log_prob(y))
    assert loaded.warnings == posterior.warnings


@pytest.mark.parametrize("name", ["dropout", "convolutional", "lstm", "tied", "tab_mlp"])
def test_chains_and_jacobians_agree_with_plain_autograd(name):
    build, make_inputs = MODULES[name]
    network, X = Network(build().double()), make_inputs()
    X, flat = X.double() if X.is_floating_point() else X.clamp(min=1), network.flat
    weights = torch.randn(3, flat.size, dtype=torch.float64)

    def plainly(vector):
        values = dict(zip(flat.names, flat.split(vector), strict=True))
        return torch.func.functional_call(network.module, values, X).reshape(N, 1)

    expected = torch.stack([plainly(vector) for vector in weights])
    torch.testing.assert_close(network.outputs(weights, (X,)), expected)
    jacobian = network.jacobian(weights[0], list(range(len(flat.names))), (X,))
    torch.testing.assert_close(jacobian, torch.autograd.functional.jacobian(plainly, weights[0]))


@pytest.mark.parametrize("method", ["sampling", "variational", "ensemble"])
def test_named_draws_give_the_same_predictions_in_the_users_module(method):
    module, X, y = partly_frozen(), torch.randn(N, 3), 500 + 40 * torch.randn(N)
    posterior = bayes.fit(module, X, y, method=method, steps=20)
    weights = posterior.sample_weights(3, generator=seeded())
    assert set(weights) == {"2.weight", "2.bias", "likelihood.log_sd"}
    module.load_state_dict({name: draws[2] for name, draws in weights.items()}, strict=False)
    expected = posterior.output_shift + posterior.output_scale * module(X)
    torch.testing.assert_close(posterior.sample_predictions(X, 3, generator=seeded())[2], expected)


def test_laplaces_named_draws_belong_in_the_linearised_network():
    module, X = mlp(nn.Tanh()).double(), torch.randn(N, 3).double()
    posterior = bayes.fit(module, X, torch.randn(N), method="laplace", steps=20)
    draws, mode = posterior.sample_weights(1, generator=seeded()), posterior.mode

    def along(distance):
        names = dict(module.named_parameters())
        weights = {name: mode[name].lerp(draws[name][0], distance) for name in names}
        return torch.func.functional_call(module, weights, X)

    linearised = along(0.0) + (along(1e-7) - along(0.0)) / 1e-7
    expected = posterior.output_shift + posterior.output_scale * linearised
    actual = posterior.sample_predictions(X, 1, generator=seeded())[0]
    torch.testing.assert_close(actual, expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("method", METHODS)
def test_an_unseen_category_has_the_priors_spread_and_a_padding_row_none(method):
    codes = torch.randint(1, 4, (60, 1))
    wide = bayes.BayesianWide(3, prior_sigma_1=2.0, prior_pi=1.0)
    options = {"method": method, "steps": 30, "chains": None if method == "laplace" else 200}
    posterior = bayes.fit(wide, codes, 0.1 * torch.randn(60), **options)
    draws = posterior.sample_predictions(torch.tensor([[0]]), 200)
    assert 1.6 < draws.std() < 3

    table = nn.Embedding(4, 1, padding_idx=0)
    posterior = bayes.fit(table, codes[:, 0], torch.randn(60), **options)
    assert not posterior.sample_weights(5)["weight"][:, 0].any()


def test_a_new_batch_normalisation_gets_the_training_rows_statistics():
    X = 1000 + 50 * torch.randn(100, 1)
    y = (X[:, 0] - 1000) / 50
    module = nn.Sequential(nn.BatchNorm1d(1), nn.Linear(1, 1))
    posterior = bayes.fit(module, X, y, method="laplace", steps=200)
    assert (posterior.predictive(X).mean - y).abs().max() < 0.05


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("wrapper", [Checkpointed, type("Subclass", (nn.Sequential,), {})])
def test_the_fast_step_autograd_and_checkpointing_give_one_posterior(wrapper, method):
    activations = [nn.ReLU(), nn.LeakyReLU(0.3), nn.SiLU(), nn.GELU("tanh"), nn.Tanh()]
    hidden = [layer for f in activations for layer in (nn.Linear(4, 4), f)]
    plain = nn.Sequential(nn.Linear(3, 4, False), *hidden, nn.ReLU(), nn.Linear(4, 2)).double()
    X, y = torch.randn(N, 3), 5 * torch.randn(N)
    options = {"steps": 10, "batch_size": 5, "chains": None if method == "laplace" else 2}
    fast, general = (
        bayes.fit(module, X, y, "heteroscedastic", method, **options).sample_predictions(X, 4)
        for module in (plain, wrapper(*plain))
    )
    torch.testing.assert_close(fast, general, atol=1e-5, rtol=1e-5)


def test_laplace_with_no_steps_keeps_a_trained_modules_predictions():
    module, X = mlp(nn.Tanh()), torch.randn(N, 3)
    nn.init.constant_(module[-1].bias, 50)
    outputs = module(X)[:, 0].detach()
    posterior = bayes.fit(module, X, outputs + 0.1 * torch.randn(N), method="laplace", steps=0)
    torch.testing.assert_close(posterior.predictive(X).mean, outputs)
