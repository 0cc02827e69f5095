import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.distributions import Categorical, MixtureSameFamily, Normal

from flows import Affine, Bounded, Chain, GaussianMixture, Positive, Spline

MAPS = [Affine(), Spline(5), GaussianMixture(3), Chain(Affine(), Spline(3), Spline(2))]
each_map = pytest.mark.parametrize("elementwise", MAPS, ids=lambda m: type(m).__name__)
seeds = st.integers(0, 999)


@each_map
def test_zero_parameters_give_the_identity(elementwise):
    x, params = torch.linspace(-10, 10, 41, dtype=torch.float64), torch.zeros(elementwise.n_params)
    for direction in (elementwise.forward, elementwise.inverse):
        torch.testing.assert_close(direction(x, params.double()), (x, torch.zeros_like(x)))


@each_map
@pytest.mark.parametrize(("x_shape", "shape"), [((4, 3, 2), (3, 2)), ((3, 1), (2,)), ((), ())])
def test_values_and_parameters_broadcast(elementwise, x_shape, shape):
    torch.manual_seed(0)
    x, params = torch.randn(x_shape), torch.randn(*shape, elementwise.n_params)
    full = torch.broadcast_shapes(x_shape, shape)
    for direction in (elementwise.forward, elementwise.inverse):
        expected = direction(x.expand(full), params.expand(*full, -1))
        torch.testing.assert_close(direction(x, params), expected)
    with pytest.raises(ValueError, match=rf"\(\.\.\., {elementwise.n_params}\), got"):
        elementwise.forward(x, params[..., 1:])


@given(seed=seeds, bins=st.integers(2, 12))
def test_spline_agrees_with_zukos_on_the_same_knots(seed, bins):
    zuko = pytest.importorskip("zuko")
    torch.manual_seed(seed)
    spline, x = Spline(bins), torch.randn(50, dtype=torch.float64) * 3
    params = torch.randn(50, spline.n_params, dtype=torch.float64) * 2
    theirs = zuko.transforms.MonotonicRQSTransform(*params.split([bins, bins, bins - 1], -1))
    theirs.horizontal, theirs.vertical, theirs.derivatives = spline.knots(params)
    torch.testing.assert_close(spline.forward(x, params), theirs.call_and_ladj(x))
    torch.testing.assert_close(spline.inverse(x, params)[0], theirs.inv(x))


@given(seed=seeds, scale=st.sampled_from([1.0, 10.0, 1e4]))
def test_float32_spline_at_its_knots_and_bounds(seed, scale):
    torch.manual_seed(seed)
    spline = Spline()
    params = (torch.randn(20, 1, spline.n_params) * scale).requires_grad_()
    x_knots, u_knots, slopes = (knots.detach()[:, 0] for knots in spline.knots(params))
    for direction, start, end, slope in [
        (spline.forward, x_knots, u_knots, slopes),
        (spline.inverse, u_knots, x_knots, 1 / slopes),
    ]:
        start = start.clone().requires_grad_()
        mapped, log_slope = direction(start, params)
        gradients = torch.autograd.grad((mapped + log_slope).sum(), (start, params))
        assert all(values.isfinite().all() for values in (mapped, log_slope, *gradients))
        # Rounding a knot moves it into a bin, whose slope can be thousands at these parameters.
        torch.testing.assert_close(mapped, end, atol=1e-4 if scale == 1 else 0.03, rtol=0)
        assert (log_slope - slope.log()).abs().median() < 1e-3


@given(seed=seeds, scale=st.sampled_from([1.0, 10.0, 1e4]))
def test_float32_round_trip_is_as_exact_as_the_slope_allows(seed, scale):
    torch.manual_seed(seed)
    spline, u = Spline(), torch.rand(2000) * 8 - 4
    params = torch.randn(2000, spline.n_params) * scale
    x, log_slope = spline.inverse(u, params)
    error = (spline.forward(x, params)[0] - u).abs()
    assert (error < 5e-6 * (1 + (-log_slope).exp())).all()


@pytest.mark.parametrize("values", [[0.1, 50.0, -1e6], [7.0, -7.0, 1e30], [3.0, -3.0, 0.0]])
def test_spline_tails_leave_gradients_finite(values):
    torch.manual_seed(0)
    spline, x = Spline(bound=3), torch.tensor(values, requires_grad=True)
    params = torch.randn(3, spline.n_params, requires_grad=True)
    for direction in (spline.forward, spline.inverse):
        mapped, log_slope = direction(x, params)
        assert torch.equal(mapped[x.abs() > 3], x[x.abs() > 3])
        gradients = torch.autograd.grad((mapped + log_slope).sum(), (x, params))
        assert all(gradient.isfinite().all() for gradient in gradients)


def test_affine_scale_is_bounded_yet_never_flat():
    params = torch.tensor([[0.0, 1e30], [0.0, -1e30], [0.0, 12.0]], requires_grad=True)
    log_slope = Affine(max_log_scale=4).forward(torch.full((3,), 1e4), params)[1]
    assert log_slope[:2].tolist() == [-4, 4]
    assert torch.autograd.grad(log_slope[2], params)[0][2, 1] < 0


@given(seed=seeds)
def test_mixture_map_gives_the_mixtures_density_and_cdf(seed):
    torch.manual_seed(seed)
    params, x = torch.randn(9, dtype=torch.float64), torch.linspace(-1, 1, 21).double()
    logits, means, log_scales = params.split(3)
    expected = MixtureSameFamily(
        Categorical(logits=5 * (logits / 5).tanh()),
        Normal(means, (4 * (log_scales / 4).tanh()).exp()),
    )
    u, log_slope = GaussianMixture(3).forward(x, params)
    torch.testing.assert_close(torch.special.ndtr(u), expected.cdf(x))
    torch.testing.assert_close(Normal(0.0, 1.0).log_prob(u) + log_slope, expected.log_prob(x))


def test_bounds_are_finite_on_the_edge_and_empty_beyond():
    layer = Bounded([0.1, 0.0, -math.inf], [0.7, math.inf, 2.0])
    x = torch.tensor([[0.1, 0.0, 2.0], [0.7, 1e6, -1e6], [0.8, -1e-9, 2.1]], requires_grad=True)
    u, log_det = layer(x)
    (u.square() + log_det)[:2].sum().backward()
    assert u.isfinite().all() and log_det[:2].isfinite().all() and x.grad.isfinite().all()
    assert (log_det[2] == -math.inf).all()
    extremes = torch.tensor([[-1e6] * 3, [1e6] * 3])
    assert layer(layer.inverse(extremes)[0])[1].isfinite().all()
    assert (Positive().inverse(extremes)[0] >= 0).all()
