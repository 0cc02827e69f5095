"""The NumPy path that predicts, against the torch modules that were trained."""

import numpy as np
import pytest
import torch

from bayes import kl_divergence, quantile_knots
from priorflow.members.networks.bodies import build_body
from priorflow.members.networks.freezing import drawn, freeze_draws, freeze_pairs, state_arrays
from priorflow.members.networks.frozen import Blueprint
from priorflow.members.networks.heads import Head, build_head
from priorflow.members.networks.outputs import Outputs
from priorflow.members.networks.stepper import Stepper
from priorflow.seeding import SeededBuilding
from priorflow.table.rows import Rows
from priorflow.target.observed import Observed
from priorflow.target.target import Target


@pytest.mark.parametrize("n_draws", [None, 3])
def test_frozen_draws_give_the_modules_outputs(n_draws):
    rng = np.random.default_rng(0)
    numbers, codes = rng.normal(size=(40, 3)).astype(np.float32), rng.integers([3, 6], size=(40, 2))
    members = [{"frequency": 0.5, "piecewise": 0.5}, {"frequency": 0.0, "dropout": 0.3}]
    blueprint = Blueprint(
        kind="ensemble",
        n_numbers=3,
        n_levels=[2, 5],
        n_outputs=4,
        hidden_dims=[8, 8],
        prior=(1, 0.1, 1),
        members=members,
    )
    with SeededBuilding():
        network = (
            build_body(blueprint, quantile_knots(torch.tensor(numbers[:20]), 6)).double().eval()
        )
    with drawn(network, n_draws, 0), torch.no_grad():
        expected = network(torch.tensor(numbers).double(), torch.tensor(codes))
        ours = freeze_draws(network).outputs(Rows(numbers, codes, [2, 5], np.zeros((2, 3))))
    np.testing.assert_allclose(ours, expected.expand(n_draws or 1, -1, -1, -1), atol=1e-12)

    pairs, means = freeze_pairs(network, 4, 0), freeze_draws(network)
    for drawn_weights, mean in zip(
        (*pairs.layers, pairs.lines[1], pairs.levels),
        (*means.layers, means.lines[1], means.levels),
        strict=True,
    ):
        assert drawn_weights.std(0).max() > 0
        np.testing.assert_allclose(drawn_weights.mean(0), mean[0], atol=1e-12)


@pytest.mark.parametrize(
    "kind",
    [
        ("mixture", 1),
        ("mixture", 3),
        ("spline", 2),
        ("maf", 2, 1, 8),
        ("nsf", 1, 2, 8),
        ("classes", 3),
        ("rates", 1),
    ],
)
def test_outputs_mean_in_numpy_what_they_meant_in_training(kind):
    rng, outputs = np.random.default_rng(0), Outputs(*kind)
    target = Target.fit(rng.lognormal(size=100), None, (-np.inf, np.inf))
    with SeededBuilding():
        head = build_head(outputs, target).eval()
    outputs.state.update(state_arrays(head))
    low = rng.integers(3, size=(20, 2)[: outputs.n_targets]).astype(float)
    high = low + (rng.random(low.shape) < 0.5) * (outputs.kind != "classes")
    if outputs.kind == "rates":
        low, high = np.where(high > low, 1.0, low), np.where(high > low, np.inf, high)
    params = rng.normal(size=(1, 20, head.n_params))
    expected = head.double().log_prob(*map(torch.tensor, (params, low, high, 1.0)))[0].detach()
    ours = outputs.components(params).finished(target).log_likelihood(Observed.between(low, high))
    np.testing.assert_allclose(ours, expected, rtol=1e-9)


@pytest.mark.parametrize("hidden_dims", [[], [5, 4]])
def test_a_step_by_hand_has_the_slopes_that_autograd_finds(hidden_dims):
    rng = np.random.default_rng(0)
    numbers, codes = (
        torch.tensor(rng.normal(size=(40, 3))),
        torch.tensor(rng.integers(1, 3, (40, 2))),
    )
    members = [{"frequency": 0.5, "piecewise": 0.5}, {"frequency": 0.0, "piecewise": 1.0}]
    blueprint = Blueprint(
        kind="ensemble",
        n_numbers=3,
        n_levels=[2, 5],
        n_outputs=4,
        hidden_dims=hidden_dims,
        prior=(0.7, 0.1, 1),
        members=members,
    )
    with SeededBuilding():
        network = build_body(blueprint, quantile_knots(numbers[:20], 6)).double().eval()
    shares, index = (
        torch.tensor([[0.1, 0.2]] * 2).double(),
        torch.tensor(rng.integers(40, size=(2, 9))),
    )
    stepper = Stepper(network, numbers, codes, shares, 9)
    with torch.no_grad():
        stepper.find_slopes(index, torch.cos)
    layers = [*network.layers, network.piecewise, network.categories]

    (kl_divergence(network) @ shares[0]).backward()
    learned = slice(-network.categories.rho[0].numel() * 2)  # the unseen level's row is no weight
    for ours, name in ((stepper.rho_slopes(1), "rho"), (stepper.means * stepper.pulls, "mu")):
        expected = torch.cat([getattr(layer, name).grad.to_dense().flatten() for layer in layers])
        torch.testing.assert_close(ours[: len(expected)][learned], expected[learned])

    network.zero_grad()
    stepper.means.copy_(stepper.weights)
    network(numbers[index], codes[index]).sin().sum().backward()
    parameters = [*(layer.mu for layer in layers), *network.periodic.parameters()]
    torch.testing.assert_close(stepper.slopes, torch.cat([p.grad.flatten() for p in parameters]))


@pytest.mark.parametrize("kind", [("mixture", 3), ("classes", 3)])
@pytest.mark.parametrize("share_of_ranges", [0, 0.5])
def test_a_heads_slope_by_hand_is_autograds(kind, share_of_ranges):
    rng = np.random.default_rng(0)
    head = build_head(Outputs(*kind), Target.fit(rng.lognormal(size=100), None, (-np.inf, np.inf)))
    low = torch.tensor(rng.integers(3, size=(2, 200))).double()
    high = low + torch.tensor(rng.random(low.shape) < share_of_ranges) * (kind[0] != "classes")
    params = torch.tensor(rng.normal(0, 2, size=(2, head.n_params, 200)))
    ours = head.log_prob_and_slope(params.clone(), low, high, None)
    torch.testing.assert_close(ours, Head.log_prob_and_slope(head, params, low, high, None))
