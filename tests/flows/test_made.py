"""The masked network's fast passes, against the plain definition."""

import pytest
import torch
from hypothesis import example, given, settings
from hypothesis import strategies as st

from flows import MADE, MAF, Affine, MaskedLinear, Spline, create_masks


def shaken(module, scale=0.1):
    with torch.no_grad():
        for parameter in module.double().parameters():
            parameter.add_(torch.randn_like(parameter) * scale)
    return module


def plain_params(made, x, y):
    output = made.net(made.net_input(x, y)) + (0 if y is None else made.cond_skip(y))
    return output.unflatten(-1, (made.input_size, -1))[:, made.input_degrees]


def plain_forward(made, x, y):
    return made.elementwise.forward(x, plain_params(made, x, y))


def plain_inverse(made, u, y):
    """Each pass through the whole network settles one more variable."""
    x = torch.zeros_like(u)
    for _ in range(made.input_size):
        x, log_det = made.elementwise.inverse(u, plain_params(made, x, y))
    return x, log_det


def gradients(outputs, inputs, **options):
    loss = sum(output.sin().sum() for output in outputs)
    return torch.autograd.grad(loss, inputs, materialize_grads=True, **options)


@pytest.mark.filterwarnings("ignore:hidden_size")
@given(
    size=st.integers(1, 13),
    hidden_size=st.sampled_from([3, 20, 90, 170]),
    n_hidden=st.integers(0, 2),
    cond=st.sampled_from([None, 2]),
    activation=st.sampled_from(["relu", "tanh", "sigmoid"]),
    spline=st.booleans(),
)
@example(size=17, hidden_size=170, n_hidden=1, cond=2, activation="relu", spline=True)
@example(size=2, hidden_size=330, n_hidden=1, cond=None, activation="tanh", spline=False)
@example(size=170, hidden_size=5, n_hidden=1, cond=None, activation="sigmoid", spline=False)
@settings(max_examples=15)
def test_fast_passes_equal_plain_ones(size, hidden_size, n_hidden, cond, activation, spline):
    torch.manual_seed(size)
    elementwise = Spline(4) if spline else Affine()
    made = MADE(size, hidden_size, n_hidden, cond, activation, "random", elementwise=elementwise)
    made = shaken(made, 0.05)
    values = torch.randn(101, size, dtype=torch.float64, requires_grad=True)
    y = None if cond is None else torch.randn(101, cond, dtype=torch.float64, requires_grad=True)
    inputs = [values, *made.parameters()] + [y] * (y is not None)

    for fast, plain in [(made.forward, plain_forward), (made.inverse, plain_inverse)]:
        found, expected = fast(values, y), plain(made, values, y)
        torch.testing.assert_close(found, expected)
        torch.testing.assert_close(gradients(found, inputs), gradients(expected, inputs))
        with torch.no_grad():
            torch.testing.assert_close(fast(values, y), expected)


def test_second_derivatives_of_both_directions_and_of_a_layer_used_twice():
    torch.manual_seed(0)
    made = shaken(MADE(3, 12, 1, activation="tanh"))
    values = torch.randn(120, 3, dtype=torch.float64, requires_grad=True)
    inputs = [values, *made.parameters()]
    for fast, plain in [(made.forward, plain_forward), (made.inverse, plain_inverse)]:
        found, expected = (
            gradients(gradients(outputs, inputs, create_graph=True), inputs)
            for outputs in (fast(fast(values)[0]), plain(made, plain(made, values, None)[0], None))
        )
        torch.testing.assert_close(found, expected)


@pytest.mark.parametrize("direction", ["forward", "inverse"])
def test_batched_and_forward_mode_derivatives(direction):
    torch.manual_seed(0)
    flow = shaken(MAF(2, 3, 12, 1, batch_norm=False))
    values = torch.randn(120, 3, dtype=torch.float64)

    def shifted(offset):
        return getattr(flow, direction)(values + offset)[0].mean(0)

    offset = torch.zeros(3, dtype=torch.float64)
    jacobian = torch.autograd.functional.jacobian
    expected = jacobian(shifted, offset)
    torch.testing.assert_close(torch.func.jacrev(shifted)(offset), expected)
    torch.testing.assert_close(jacobian(shifted, offset, vectorize=True), expected)
    with torch.no_grad():
        torch.testing.assert_close(torch.func.jacfwd(shifted)(offset), expected)


def test_a_sample_can_be_used_in_a_later_gradient():
    flow = MAF(2, 3, 8, 1, batch_norm=False)
    for x in (flow.sample(1), flow.sample(120), flow.net[0].sample(1)):
        flow.log_prob(x).sum().backward()
    assert all(parameter.grad.abs().sum() > 0 for parameter in flow.parameters())


@given(order=st.permutations(range(5)), cond=st.sampled_from([None, 1]))
def test_jacobian_is_full_and_triangular_in_the_given_order(order, cond):
    torch.manual_seed(0)
    made = shaken(MADE(5, 5, 1, cond, "tanh", input_degrees=order))
    x = torch.randn(5, dtype=torch.float64)
    y = None if cond is None else torch.ones(1, dtype=torch.float64)
    jacobian = torch.autograd.functional.jacobian(lambda x: made(x, y)[0], x)
    degrees = torch.tensor(order)
    assert torch.equal(jacobian != 0, degrees[:, None] >= degrees)
    torch.testing.assert_close(made.inverse(made(x, y)[0], y, "ignored")[0], x)


def test_masks_have_the_documented_shapes():
    masks, degrees = create_masks(3, 7, 2)
    assert [tuple(mask.shape) for mask in masks] == [(7, 3), (7, 7), (7, 7), (3, 7)]
    assert degrees.tolist() == [0, 1, 2]


def test_too_few_hidden_units_warn():
    with pytest.warns(UserWarning, match="hidden_size=4 drops some dependencies.*at least 5"):
        MADE(6, 4, 1)
    with pytest.warns(UserWarning, match="at least 6"):
        MADE(6, 5, 1, cond_label_size=1)


def test_masked_linear_ignores_masked_weights_and_centres_its_condition():
    torch.manual_seed(0)
    layer = MaskedLinear(2, 200, torch.tensor([[1, 0]] * 200), cond_label_size=3)
    y = torch.ones(1, 3)
    assert torch.equal(layer(torch.tensor([[1.0, 0.0]]), y), layer(torch.tensor([[1.0, 9.0]]), y))
    assert 0.4 < (layer.cond_weight > 0).float().mean() < 0.6
    assert "mask" in dict(layer.named_buffers())


@pytest.mark.parametrize("degrees", [[2, 1, 0], [1, 2, 0]])
def test_a_loaded_state_brings_its_order(degrees):
    saved, fresh, x = MADE(3, 8, 1, input_degrees=degrees), MADE(3, 8, 1), torch.randn(5, 3)
    fresh.load_state_dict(saved.state_dict())
    torch.testing.assert_close(fresh(x), saved(x), rtol=0, atol=0)
    torch.testing.assert_close(fresh.inverse(x), saved.inverse(x), rtol=0, atol=0)


def test_an_inverse_past_the_reach_maps_each_variable_once():
    calls = []

    class Counted(Affine):
        def apply(self, values, params, inverse):
            calls.append(inverse)
            return super().apply(values, params, inverse)

    made, u = shaken(MADE(4, 8, 1, elementwise=Counted(), reach=2.0)), 50 * torch.randn(6, 4)
    x = made.inverse(u.double())[0]
    assert calls == [True] * 4
    torch.testing.assert_close(made(x)[0], u.double())
