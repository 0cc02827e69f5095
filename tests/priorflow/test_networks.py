"""The NumPy path that predicts, against the torch modules that were trained."""

import numpy as np
import pytest
import torch

from bayes import quantile_knots
from priorflow.members.networks.bodies import build_body
from priorflow.members.networks.freezing import drawn, freeze_draws, state_arrays
from priorflow.members.networks.frozen import Blueprint
from priorflow.members.networks.heads import build_head
from priorflow.members.networks.outputs import Outputs
from priorflow.outcome.observed import Observed
from priorflow.outcome.target import Target
from priorflow.seeding import SeededBuilding
from priorflow.table.rows import Rows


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


@pytest.mark.parametrize(
    "kind",
    [
        ("mixture", 1),
        ("mixture", 3),
        ("spline", 2),
        ("maf", 2, 1, 8),
        ("nsf", 1, 2, 8),
        ("classes", 3),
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
    params = rng.normal(size=(1, 20, head.n_params))
    expected = head.double().log_prob(*map(torch.tensor, (params, low, high)))[0].detach()
    ours = outputs.components(params).finished(target).log_likelihood(Observed(low, high, 0))
    np.testing.assert_allclose(ours, expected, rtol=1e-9)
