import copy

import pytest
import torch
from torch import nn
from torch.distributions import Normal
from torch.distributions import kl_divergence as exact_kl
from torch.utils.checkpoint import checkpoint

from bayes import BayesianModule, BayesianWide, bayesify, fixed_draw


class Tied(nn.Module):
    def __init__(self):
        super().__init__()
        self.table, self.head = nn.Embedding(7, 4, 0, sparse=True), nn.Linear(4, 7)
        self.head.weight = self.table.weight

    def forward(self, codes):
        return self.head(self.table(codes).mean(1))


def convolutional():
    first = nn.Conv2d(2, 4, 3, padding=1, groups=2, padding_mode="circular")
    return nn.Sequential(first, nn.Tanh(), nn.ConvTranspose2d(4, 1, 2), nn.Flatten())


def transformer(batch_first):
    return nn.TransformerEncoderLayer(8, 2, 16, dropout=0.0, batch_first=batch_first)


NETWORKS = {
    "linear": lambda: (nn.Linear(3, 2, bias=False).double(), torch.randn(5, 3).double()),
    "mlp": lambda: (nn.Sequential(nn.Linear(3, 8), nn.Tanh(), nn.Linear(8, 2)), torch.randn(5, 3)),
    "convolutional": lambda: (convolutional(), torch.randn(5, 2, 4, 4)),
    "transformer": lambda: (transformer(True), torch.randn(5, 6, 8)),
    "long_sequence_first": lambda: (transformer(False), torch.randn(300, 2, 8)),
    "tied": lambda: (Tied(), torch.randint(7, (5, 3))),
}
each_network = pytest.mark.parametrize("name", NETWORKS)


def posteriors(model):
    return [layer for layer in model.modules() if isinstance(layer, BayesianModule)]


@each_network
@torch.no_grad()
def test_it_starts_from_the_same_predictions_and_draws_about_them(name):
    network, x = NETWORKS[name]()
    expected = network.eval()(x)
    torch.testing.assert_close(bayesify(network)(x), expected)
    sharp = bayesify(network, posterior_rho_init=-30.0).sample_predictions(x, 2)
    torch.testing.assert_close(sharp[1], expected, atol=1e-4, rtol=1e-4)

    model = bayesify(network, posterior_rho_init=-3.0)
    assert (model.sample_predictions(x, 5).std(0) > 0).all()
    with fixed_draw(model, 3):
        outputs = model(x)
        assert torch.equal(outputs, model(x)) and not torch.equal(outputs[0], outputs[1])


@each_network
def test_every_weight_learns_and_the_original_is_untouched(name):
    network, x = NETWORKS[name]()
    before, model = copy.deepcopy(network.state_dict()), bayesify(network)
    outputs = model(x)
    (outputs * torch.randn_like(outputs)).sum().backward()
    assert all(layer.mu.grad.any() and layer.rho.grad.any() for layer in posteriors(model))
    plain = sum(p.numel() for key, p in network.named_parameters() if "norm" not in key)
    assert sum(layer.mu.numel() for layer in posteriors(model)) == plain

    torch.optim.Adam(model.parameters(), 0.1).step()
    torch.testing.assert_close(network.state_dict(), before)
    restored = bayesify(network)
    restored.load_state_dict(copy.deepcopy(model).state_dict())
    torch.testing.assert_close(restored.eval()(x), model.eval()(x))


def test_padding_stays_zero_and_the_kl_is_exact_for_the_rest():
    table = nn.Embedding(5, 3, padding_idx=2)
    model = bayesify(table, prior_pi=1.0, posterior_rho_init=-1.0)
    assert not model(torch.tensor([2])).any()
    learned = Normal(table.weight[[0, 1, 3, 4]], nn.functional.softplus(torch.tensor(-1.0)))
    torch.testing.assert_close(model.kl_divergence(), exact_kl(learned, Normal(0, 1)).sum())


@pytest.mark.parametrize("kl_weight", [1.0, 0.1])
def test_tempering_gives_the_conjugate_posterior_of_repeated_data(kl_weight):
    x = torch.randn(20, 1)
    y = 2 * x + torch.randn(20, 1)
    model = bayesify(nn.Linear(1, 1, bias=False), prior_pi=1.0, posterior_rho_init=-2.0)
    optimizer = torch.optim.Adam(model.parameters())
    for step in range(500):
        optimizer.param_groups[0]["lr"] = 0.1 * (1 - step / 500) ** 2
        optimizer.zero_grad()
        _, loss = model.sample_elbo(x, y, lambda a, b: (a - b).square().sum() / 2, 4, 1, kl_weight)
        loss.backward()
        optimizer.step()
    (weights,), precision = posteriors(model), 1 + x.square().sum().item() / kl_weight
    assert weights.sigma.item() == pytest.approx(precision**-0.5, rel=0.2)
    assert weights.mu.item() == pytest.approx(float(x.T @ y) / kl_weight / precision, abs=0.08)


def test_the_wide_model_takes_kl_weight():
    model, codes, y = BayesianWide(6, prior_pi=1.0).eval(), torch.tensor([[1, 4]]), torch.ones(1, 1)
    full, none = (model.sample_elbo(codes, y, nn.MSELoss(), 1, 2, kl_weight=w)[1] for w in (1, 0))
    torch.testing.assert_close(full - none, model.kl_divergence() / 2)
    with pytest.raises(ValueError, match="kl_weight"):
        model.sample_elbo(codes, y, nn.MSELoss(), 1, 2, kl_weight=-1)


def test_frozen_layers_stay_plain_and_what_cannot_be_converted_is_refused():
    network = nn.Sequential(nn.Linear(3, 8).requires_grad_(False), nn.Linear(8, 2))
    assert [layer.mu.shape for layer in posteriors(bayesify(network))] == [(2, 8), (2,)]
    with pytest.raises(ValueError, match="no trainable"):
        bayesify(network[0])
    for layer in (nn.LazyLinear(2), nn.utils.parametrizations.weight_norm(nn.Linear(2, 2))):
        with pytest.raises(ValueError, match="no plain weights"):
            bayesify(layer)


class Checkpointed(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleList(nn.Sequential(nn.Linear(3, 3), nn.Tanh()) for _ in range(3))
        self.reentrant = None

    def forward(self, x):
        x = self.layers[0](x)
        for layer in self.layers[1:]:
            is_plain = self.reentrant is None
            x = layer(x) if is_plain else checkpoint(layer, x, use_reentrant=self.reentrant)
        return x


@pytest.mark.parametrize("reentrant", [False, True])
@pytest.mark.parametrize("way", ["one draw", "three draws", "held draws", "whole model"])
def test_checkpointing_changes_no_gradient(way, reentrant):
    model = bayesify(Checkpointed(), posterior_rho_init=0.0)
    x = torch.randn(5, 3, requires_grad=True)

    def gradients(reentrant):
        model.network.reentrant = reentrant
        torch.manual_seed(1)
        if way == "held draws":
            with fixed_draw(model, 2):
                outputs = model(x)
        elif way == "whole model" and reentrant is not None:
            outputs = checkpoint(model, x, use_reentrant=False)
        else:
            outputs = torch.stack([model(x) for _ in range(3 if way == "three draws" else 1)])
        model.zero_grad()
        outputs.square().sum().backward()
        return [parameter.grad for parameter in model.parameters()]

    if (way, reentrant) == ("held draws", True):  # It would pass twice through the stack of draws.
        with pytest.raises(RuntimeError, match="a second time"):
            gradients(reentrant)
    else:
        torch.testing.assert_close(gradients(reentrant), gradients(None))
        copy.deepcopy(model)  # No draw is left behind: one could not be copied.


def test_checkpointing_a_part_alone_is_refused():
    model = bayesify(Checkpointed())
    model.network.reentrant = False
    with pytest.raises(RuntimeError, match="call the whole model"):
        model.network(torch.randn(5, 3)).sum().backward()


@pytest.mark.parametrize("layer", [nn.LSTM(3, 3), nn.GRUCell(3, 3), nn.Bilinear(3, 3, 3)])
def test_a_layer_that_gets_no_posterior_is_named(layer):
    with pytest.warns(UserWarning, match=r"leaves 0\.weight.* without a posterior"):
        bayesify(nn.Sequential(layer, nn.Linear(3, 1)))
