import math

import pytest
import torch

from flows import MAF, ActNorm, BatchNorm


@pytest.fixture
def x():
    torch.manual_seed(0)
    return 50 + 3 * torch.randn(200, 2)


def test_momentum_weights_the_old_value(x):
    layer = BatchNorm(2, momentum=0.9)
    u, _ = layer(x)
    torch.testing.assert_close(layer.running_mean, 0.1 * x.mean(0))
    torch.testing.assert_close(layer.running_var, 0.9 + 0.1 * x.var(0))
    torch.testing.assert_close(u, (x - x.mean(0)) / x.std(0))
    torch.testing.assert_close(layer.inverse(u)[0], x)


@pytest.mark.parametrize(
    "batch", [[[1.0, 2.0]], [[math.nan, 1.0], [0.0, 2.0]], [[1e30] * 2, [0, 0]]]
)
def test_one_row_or_a_broken_batch_leaves_the_statistics_intact(x, batch):
    layer = BatchNorm(2)
    layer(x)
    before = {name: value.clone() for name, value in layer.state_dict().items()}
    u, log_det = layer(torch.tensor(batch))
    torch.testing.assert_close(dict(layer.state_dict()), before, rtol=0, atol=0)
    assert len(batch) > 1 or (u + log_det).isfinite().all()


def test_scores_are_sound_after_a_few_steps_far_from_zero(x):
    flow = MAF(3, 2, 8, 1)
    optimizer = torch.optim.Adam(flow.parameters(), 1e-3)
    for _ in range(3):
        optimizer.zero_grad()
        (-flow.log_prob(x).mean()).backward()
        optimizer.step()
    in_training = flow.log_prob(x)
    assert flow.eval().log_prob(x).mean().item() == pytest.approx(in_training.mean().item(), abs=1)

    flow.refresh_statistics(x)
    torch.testing.assert_close(flow.log_prob(x), in_training, atol=1e-3, rtol=0)
    assert not flow.net[1].training and flow.net[1].momentum == 0.9


def test_actnorm_initialises_once_even_across_a_reload(x):
    layer = ActNorm(2)
    layer(x[:1])
    torch.testing.assert_close(layer(x)[0], (x - x.mean(0)) / x.std(0))
    reloaded = ActNorm(2)
    reloaded.load_state_dict(layer.state_dict())
    assert torch.equal(reloaded(x * 9)[0], layer.eval()(x * 9)[0])


def test_actnorm_keeps_what_it_learned_by_sampling(x):
    layer = ActNorm(2)
    layer.inverse(x)
    assert torch.equal(layer(x)[0], x)


def test_actnorm_leaves_a_constant_variable_unscaled(x):
    x[:, 0] = 0.1
    assert ActNorm(2)(x)[1][0, 0] == 0
