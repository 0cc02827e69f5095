"""One table of layers and flows, all put through the same properties."""

import copy
import math

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import flows
from flows import MADE, MAF, NSF, Flow, LinearMaskedCoupling, RealNVP

HIDDEN = 8


def coupling(size, cond, **options):
    return LinearMaskedCoupling(size, HIDDEN, 1, torch.arange(size) % 2, cond, **options)


def alone(make_layer):
    return lambda size, cond: Flow([make_layer(size, cond)], size, cond)


BUILDERS = {
    "made": lambda d, c: MADE(d, HIDDEN, 1, c),
    "made_random": lambda d, c: MADE(d, HIDDEN, 2, c, "tanh", "random"),
    "made_spline": lambda d, c: MADE(d, HIDDEN, 0, c, "sigmoid", elementwise=flows.Spline(4)),
    "made_mixture": lambda d, c: MADE(d, HIDDEN, 1, c, elementwise=flows.GaussianMixture(3)),
    "coupling": alone(coupling),
    "coupling_spline": alone(lambda d, c: coupling(d, c, elementwise=flows.Spline(4))),
    "batch_norm": alone(lambda d, c: flows.BatchNorm(d)),
    "actnorm": alone(lambda d, c: flows.ActNorm(d)),
    "lu": alone(lambda d, c: flows.LULinear(d)),
    "heavy_tails": alone(lambda d, c: flows.HeavyTails(d)),
    "short_reach": lambda d, c: MAF(2, d, HIDDEN, 1, c, reach=0.5),
    "positive": alone(lambda d, c: flows.Positive()),
    "bounded": alone(
        lambda d, c: flows.Bounded(
            [-1, -math.inf, 2, -math.inf][:d], [3, 1, math.inf, math.inf][:d]
        )
    ),
    "maf": lambda d, c: MAF(2, d, HIDDEN, 1, c, input_order="random"),
    "realnvp": lambda d, c: RealNVP(2, d, HIDDEN, 1, c),
    "nsf": lambda d, c: NSF(2, d, HIDDEN, 1, c, bins=4),
    "nsf_coupling": lambda d, c: NSF(2, d, HIDDEN, 1, c, bins=4, coupling=True),
    "every_option": lambda d, c: NSF(
        1, d, HIDDEN, 1, c, batch_norm=True, actnorm=True, lu=True, mixture_components=2
    ),
}
RESTRICTED = {"positive", "bounded"}

each_flow = pytest.mark.parametrize("name", BUILDERS)
cases = given(size=st.integers(1, 4), cond=st.sampled_from([None, 2]), seed=st.integers(0, 999))


def build(name, size, cond, seed=0, dtype=torch.float64, rows=6):
    """A flow in evaluation mode, moved well away from the identity, and `rows` conditions."""
    torch.manual_seed(seed)
    flow = BUILDERS[name](size, cond).to(dtype)
    y = None if cond is None else torch.randn(rows, cond, dtype=dtype)
    flow(torch.randn(rows, size, dtype=dtype) * 0.8 + 0.2, y)  # fills the normalising layers
    with torch.no_grad():
        for parameter in flow.parameters():
            parameter.add_(torch.randn_like(parameter) * 0.15)
    return flow.eval(), y


def log_abs_det(function, rows):
    jacobians = torch.autograd.functional.jacobian(lambda r: function(r)[0].sum(0), rows)
    return jacobians.transpose(0, 1).slogdet().logabsdet


@each_flow
@settings(max_examples=10)
@cases
def test_round_trip_and_log_determinants(name, size, cond, seed):
    flow, y = build(name, size, cond, seed)
    u = torch.randn(6, size, dtype=torch.float64) * 2
    x, inverse_log_det = flow.inverse(u, y)
    back, log_det = flow(x, y)

    assert x.shape == log_det.shape == inverse_log_det.shape == u.shape
    torch.testing.assert_close(back, u)
    torch.testing.assert_close(log_det.sum(-1), log_abs_det(lambda r: flow(r, y), x.detach()))
    torch.testing.assert_close(
        inverse_log_det.sum(-1), log_abs_det(lambda r: flow.inverse(r, y), u)
    )
    with torch.no_grad():
        torch.testing.assert_close(flow.inverse(u, y), (x, inverse_log_det))


@each_flow
@pytest.mark.parametrize("size", [1, 2])
@settings(max_examples=2)
@given(cond=st.sampled_from([None, 2]), seed=st.integers(0, 999))
@torch.no_grad()
def test_density_integrates_to_one_and_samples_follow_it(name, size, cond, seed):
    flow, y = build(name, size, cond, seed)
    y = None if y is None else y[0]
    # Cells cut at quantiles of one sample are fine where the density is, whatever its shape.
    levels = torch.special.ndtr(torch.linspace(-4, 4, 161, dtype=torch.float64))
    edges = flow.sample(10_000, y).quantile(levels, dim=0).T
    centres = torch.cartesian_prod(*(edges[:, 1:] + edges[:, :-1]) / 2).view(-1, size)
    volumes = torch.cartesian_prod(*edges.diff()).view(-1, size).prod(-1)
    mass = (flow.log_prob(centres, y).exp() * volumes).view([160] * size)
    assert mass.sum().item() == pytest.approx(1, abs=0.01)

    coarse = edges[:, [0, 60, 80, 100, 160]]
    counts = torch.histogramdd(flow.sample(4000, y), bins=list(coarse.contiguous())).hist
    for axis in range(size):
        parts = mass.split([60, 20, 20, 60], axis)
        mass = torch.stack([part.sum(axis) for part in parts], axis)
    expected = mass / mass.sum() * counts.sum()
    assert stats.chisquare(counts.flatten(), expected.flatten()).pvalue > 1e-4


@each_flow
@settings(max_examples=4)
@cases
def test_state_dict_gives_a_fresh_object_the_same_numbers(name, size, cond, seed):
    flow, y = build(name, size, cond, seed)
    fresh = BUILDERS[name](size, cond).double().eval()
    fresh.load_state_dict(flow.state_dict())
    u = torch.randn(6, size, dtype=torch.float64)
    x = flow.inverse(u, y)[0]
    torch.testing.assert_close(fresh.inverse(u, y), flow.inverse(u, y), rtol=0, atol=0)
    torch.testing.assert_close(fresh(x, y), flow(x, y), rtol=0, atol=0)


@each_flow
@settings(max_examples=4)
@cases
def test_sampling_interfaces_agree_with_log_prob(name, size, cond, seed):
    flow, y = build(name, size, cond, seed)
    batch = () if y is None else (6,)
    x, log_prob = flow.rsample_and_log_prob(3, y, generator=torch.Generator().manual_seed(1))
    assert x.shape == (3, *batch, size)
    torch.testing.assert_close(log_prob, flow.log_prob(x, y))
    torch.testing.assert_close(flow.sample(3, y, generator=torch.Generator().manual_seed(1)), x)

    u, log_det = flow(x, y)
    torch.testing.assert_close(log_prob, (flow.base_dist.log_prob(u) + log_det).sum(-1))
    view = flow.distribution(y)
    assert (view.batch_shape, view.event_shape) == (batch, (size,))
    assert view.sample((2, 3)).shape == (2, 3, *batch, size)
    assert view.expand((5, *batch)).rsample().shape == (5, *batch, size)
    torch.testing.assert_close(view.log_prob(x), log_prob)


@each_flow
def test_sampling_gradients_equal_finite_differences(name):
    flow, y = build(name, 3, 2, rows=2)
    u = torch.randn(2, 3, dtype=torch.float64, requires_grad=True)
    # gradcheck nudges its inputs in place, which reaches the parameters inside the flow.
    inputs = (u, y.requires_grad_(), *flow.parameters())
    assert torch.autograd.gradcheck(lambda u, y, *_: flow.inverse(u, y), inputs, fast_mode=True)


@each_flow
@pytest.mark.parametrize("rows", [[], [[1e6, -1e6, 1e6], [0.1, 0.2, 2.5], [-1e6, 50, 4]]])
@pytest.mark.parametrize("training", [False, True])
def test_huge_inputs_and_empty_batches_stay_finite(name, rows, training):
    flow, y = build(name, 3, 2, dtype=torch.float32)
    flow.train(training)
    given_rows, y = torch.tensor(rows).view(-1, 3).requires_grad_(), y[: len(rows)]
    x, log_det = flow.inverse(given_rows, y)
    log_prob = flow.log_prob(x if name in RESTRICTED else given_rows, y)
    (x.sum() + log_det.sum() + log_prob.sum()).backward()

    assert log_prob.shape == (len(rows),)
    gradients = [given_rows.grad, *(parameter.grad for parameter in flow.parameters())]
    with torch.no_grad():
        undifferentiated = flow.inverse(given_rows, y)
    for values in (x, log_det, log_prob, *undifferentiated, *gradients):
        assert values.isfinite().all()


@each_flow
def test_leading_axes_are_batch_axes(name):
    flow, y = build(name, 3, 2)
    x = flow.sample(4, y)
    log_prob = flow.log_prob(x, y)
    assert log_prob.shape == (4, 6)
    torch.testing.assert_close(log_prob[2], flow.log_prob(x[2], y))
    torch.testing.assert_close(log_prob[2, 5], flow.log_prob(x[2, 5], y[5]))
    assert all(part.is_contiguous() for part in (*flow(x, y), *flow.inverse(x, y)))


@each_flow
def test_wrong_shapes_are_named(name):
    conditional, y = build(name, 3, 2)
    plain, _ = build(name, 3, None)
    x = torch.zeros(6, 3, dtype=torch.float64)
    for flow, arguments, message in [
        (plain, (x[:, :1],), r"\(\.\.\., 3\), got \(6, 1\)"),
        (plain, (x, y), r"\(6, 2\), but cond_label_size is None"),
        (conditional, (x,), r"\(\.\.\., 2\) is needed"),
        (conditional, (x, y[:, :1]), r"\(\.\.\., 2\), got \(6, 1\)"),
        (conditional, (x, y[:4]), r"\(6, 3\).*\(4, 2\)"),
    ]:
        for method in (flow.forward, flow.inverse, flow.log_prob):
            with pytest.raises(ValueError, match=message):
                method(*arguments)
    with pytest.raises(ValueError, match="is needed"):
        conditional.sample(1)


@each_flow
def test_new_flow_inverts_first_and_copies_after_a_training_step(name):
    torch.manual_seed(0)
    flow = BUILDERS[name](3, None)
    x = flow.inverse(torch.randn(8, 3))[0].detach().requires_grad_()
    flow.log_prob(x).sum().backward()
    twin = copy.deepcopy(flow)
    assert torch.equal(twin.inverse(x)[0], flow.inverse(x)[0])


@each_flow
@pytest.mark.parametrize(("device", "dtype"), [("cpu", torch.float64), ("meta", torch.float32)])
def test_flow_follows_its_own_device_and_dtype(name, device, dtype):
    flow = BUILDERS[name](3, 2).to(device, dtype)
    y = torch.zeros(4, 2, device=device, dtype=dtype)
    x = flow.sample(2, y)
    results = (x, flow.log_prob(x, y), *flow.rsample_and_log_prob(2, y), flow.base_dist.mean)
    assert {(result.device.type, result.dtype) for result in results} == {(device, dtype)}
    assert torch.get_default_dtype() == torch.float32
