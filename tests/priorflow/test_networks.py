"""The NumPy path that predicts, against the torch modules that were trained."""

import numpy as np
import pytest
import torch

from bayes import quantile_knots
from bayes.seeding import SeededBuilding
from priorflow.members.networks.blueprint import Blueprint
from priorflow.members.networks.bodies import build_body
from priorflow.members.networks.freezing import arrays_of, drawn, state_arrays
from priorflow.members.networks.frozen import DrawnMlps
from priorflow.members.networks.heads import build_head
from priorflow.members.networks.outputs import Outputs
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
        ours = DrawnMlps(*arrays_of(network.held_weights())).outputs(
            Rows(numbers, codes, [2, 5], np.zeros((2, 3)))
        )
    np.testing.assert_allclose(ours, expected.expand(n_draws or 1, -1, -1, -1), atol=1e-12)

    pairs, means = network.paired_weights(2), network.held_weights()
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
        ("nsf", 1, 1, 8),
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
    low = rng.integers(3, size=20).astype(float)
    high = low + (rng.random(low.shape) < 0.5) * (outputs.kind != "classes")
    if outputs.kind == "rates":
        low, high = np.where(high > low, 1.0, low), np.where(high > low, np.inf, high)
    params = rng.normal(size=(1, 20, head.n_params))
    y = torch.tensor(np.stack([low, high, np.ones_like(low)], -1))
    expected = head.double().log_prob(torch.tensor(params), y)[0].detach()
    ours = outputs.components(params).finished(target).log_likelihood(Observed.between(low, high))
    np.testing.assert_allclose(ours, expected, rtol=1e-9)


@pytest.mark.parametrize("kind", [("mixture", 3), ("classes", 3)])
@pytest.mark.parametrize("share_of_ranges", [0, 0.5])
def test_a_heads_gradient_by_hand_is_autograds(kind, share_of_ranges):
    rng = np.random.default_rng(0)
    head = build_head(Outputs(*kind), Target.fit(rng.lognormal(size=100), None, (-np.inf, np.inf)))
    low = torch.tensor(rng.integers(3, size=(2, 200))).double()
    high = low + torch.tensor(rng.random(low.shape) < share_of_ranges) * (kind[0] != "classes")
    params = torch.tensor(rng.normal(0, 2, size=(2, head.n_params, 200)))
    y = torch.stack([low, high, torch.ones_like(low)], -1)
    ours = head.log_prob_and_gradient(params.clone(), y)
    log_probs = head.log_prob(params.requires_grad_().mT, y)
    torch.testing.assert_close(ours, (log_probs, *torch.autograd.grad(log_probs.sum(), params)))
