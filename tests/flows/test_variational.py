import math
import warnings

import pytest
import torch
from torch.distributions import Gamma, MultivariateNormal, Normal

from flows import MAF, NSF, Flow, Positive, fit_variational


@pytest.mark.parametrize("gradient", ["score", "path"])
def test_correlated_gaussian_moments_and_normaliser(gradient):
    torch.manual_seed(0)
    mean = torch.tensor([1.0, -2.0, 0.5])
    covariance = torch.tensor([[1.0, 1.2, -0.3], [1.2, 2.25, -0.2], [-0.3, -0.2, 0.25]])
    target, flow = MultivariateNormal(mean, covariance), MAF(2, 3, 16, 0)
    options = {"steps": 400, "n_samples": 512, "learning_rate": 0.02, "gradient": gradient}
    fit = fit_variational(flow, lambda x: target.log_prob(x) + 7, **options)

    draws = flow.sample(40_000)
    torch.testing.assert_close(draws.mean(0), mean, atol=0.06, rtol=0)
    torch.testing.assert_close(draws.T.cov(), covariance, atol=0.03, rtol=0.07)
    assert 6.95 < fit.elbo < fit.log_normalizer == pytest.approx(7, abs=0.02)
    assert fit.effective_share > 0.9
    assert fit.losses.shape == (400,) and fit.losses[0] > -5 > fit.losses[-1]


@pytest.mark.parametrize("seed", [0, 1])
def test_annealing_finds_both_modes_with_their_weights(seed):
    torch.manual_seed(seed)
    centres, weights = torch.tensor([[-2.5, -1.0], [2.5, 1.0]]), torch.tensor([0.3, 0.7])

    def log_density(x):
        return (Normal(centres, 0.5).log_prob(x[:, None]).sum(-1) + weights.log()).logsumexp(-1)

    flow = NSF(2, 2, 16, 0)
    fit = fit_variational(flow, log_density, steps=250, learning_rate=0.01, start_temperature=10)
    near = (flow.sample(10_000)[:, None] - centres).norm(dim=-1) < 2
    torch.testing.assert_close(near.float().mean(0), weights, atol=0.1, rtol=0)
    assert fit.log_normalizer == pytest.approx(0, abs=0.05)


def test_positive_target_with_a_condition_in_float64():
    torch.manual_seed(0)
    flow = Flow([Positive(), NSF(1, 1, 8, 0, cond_label_size=1)], 1, 1).double()
    y, target = torch.ones(1), Gamma(torch.tensor([3.0]), 2.0)
    fit_variational(flow, lambda x: target.log_prob(x).sum(-1), steps=120, learning_rate=0.02, y=y)
    draws = flow.sample(20_000, y)
    assert (draws.mean().item(), draws.var().item()) == pytest.approx((1.5, 0.75), abs=0.1)


def test_forward_as_the_sampler_in_training_mode():
    """LINFA's convention: noise goes through `forward`, batch normalisation and all."""
    torch.manual_seed(0)
    flow, target = MAF(2, 2, 8, 0).double(), Normal(torch.tensor([2.0, -1.0]), 0.5)
    optimizer = torch.optim.Adam(flow.parameters(), 0.05)
    for _ in range(120):
        x, log_det = flow(flow.base_dist.sample([256]))
        optimizer.zero_grad()
        (-(log_det + target.log_prob(x)).sum(-1).mean()).backward()
        optimizer.step()
    assert x.mean(0).tolist() == pytest.approx([2, -1], abs=0.05)
    assert x.std(0).tolist() == pytest.approx([0.5, 0.5], abs=0.05)


@pytest.mark.parametrize(
    ("log_density", "error", "message"),
    [
        (lambda x: -x.square(), ValueError, r"map \(128, 2\) to \(128,\), got \(128, 2\)"),
        (lambda x: x.detach().sum(-1), ValueError, "differentiable"),
        (lambda x: x.sum(-1).masked_fill(x[:, 0] < 0, -math.inf), FloatingPointError, "Bounded"),
    ],
)
def test_a_bad_target_is_explained_and_leaves_the_flow_sound(log_density, error, message):
    flow = MAF(1, 2, 4, 0)
    with pytest.raises(error, match=message):
        fit_variational(flow, log_density, steps=3, gradient="path")
    assert flow.sample(5).isfinite().all()


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_a_numpy_density_is_fitted_without_a_warning():
    torch.manual_seed(0)
    fit = fit_variational(
        MAF(1, 2, 8, 0), lambda x: -((x.numpy() - 1) ** 2).sum(1), steps=150, learning_rate=0.02
    )
    assert fit.log_normalizer == pytest.approx(math.log(math.pi), abs=0.05)


@pytest.mark.parametrize("seed", range(3))
def test_a_fit_that_ends_far_from_the_target_warns(seed):
    torch.manual_seed(seed)
    with pytest.warns(RuntimeWarning, match="diverged"):
        fit_variational(MAF(2, 2, 8, 0), lambda x: -(x - 1e3).abs().sum(-1), steps=40)


@pytest.mark.parametrize("seed", range(3))
def test_a_fit_that_blows_up_says_so(seed):
    """Whether its numbers overflow on the way depends on the seed and the CPU."""
    torch.manual_seed(seed)
    with warnings.catch_warnings():
        warnings.simplefilter("error", RuntimeWarning)
        with pytest.raises((RuntimeWarning, FloatingPointError), match=r"[Ll]ower learning_rate"):
            fit_variational(MAF(2, 2, 8, 0), lambda x: -x.abs().sum(-1), steps=40, learning_rate=30)
