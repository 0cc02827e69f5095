import pytest
import torch
from torch import nn

import flows
from flows import MADE, MAF, NSF, LinearMaskedCoupling, RealNVP

MODELS = {
    "maf": lambda *sizes: MAF(*sizes, batch_norm=False),
    "realnvp": lambda *sizes: RealNVP(*sizes, batch_norm=False),
    "nsf": NSF,
    "nsf_coupling": lambda *sizes: NSF(*sizes, coupling=True),
}
each_model = pytest.mark.parametrize("build", MODELS.values(), ids=MODELS)


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


@each_model
def test_a_new_flow_is_near_the_identity(build):
    x = torch.randn(200, 4)
    u, log_det = build(5, 4, 32, 1, 2)(x, torch.randn(200, 2))
    assert (u - x).abs().mean() < 0.1 and log_det.abs().mean() < 0.1


@each_model
@pytest.mark.parametrize("size", [1, 4])
@pytest.mark.parametrize("value", [0.3, 30.0], ids=["inside", "in the tails"])
def test_every_variable_depends_on_the_condition(build, size, value):
    flow = build(1 if build in (MODELS["maf"], NSF) else 2, size, 8, 1, 2).double()
    x, y = torch.full((size,), value).double(), torch.randn(2).double()
    jacobian = torch.autograd.functional.jacobian(lambda y: flow(x, y)[0], y)
    assert (jacobian.abs().sum(1) > 1e-6).all()


@each_model
def test_a_huge_learning_rate_leaves_the_loss_finite(build):
    flow, x = build(5, 3, 16, 1), torch.randn(64, 3)
    optimizer = torch.optim.Adam(flow.parameters(), 0.5)
    for _ in range(10):
        loss = -flow.log_prob(x).mean()
        assert loss.isfinite()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()


@each_model
def test_a_deep_flow_takes_inputs_of_a_million(build):
    flow = build(12, 8, 16, 1)
    log_prob = flow.log_prob(torch.randn(120, 8).sign() * 1e6)
    log_prob.mean().backward()
    assert log_prob.isfinite().all() and all(p.grad.isfinite().all() for p in flow.parameters())


def test_maf_reverses_its_order_and_realnvp_alternates():
    first, norm, second, _ = MAF(2, 5, 8, 1, input_order="random").net
    assert isinstance(norm, flows.BatchNorm)
    assert torch.equal(first.input_degrees.argsort(), second.input_degrees.argsort().flip(0))
    couplings = RealNVP(2, 3, 8, 1, batch_norm=False).net
    assert [layer.mask.tolist() for layer in couplings] == [[0, 1, 0], [1, 0, 1]]


def test_scale_and_shift_networks_are_independent():
    layer = LinearMaskedCoupling(2, 8, 1, [1, 0])
    assert isinstance(layer.s_net[1], nn.Tanh) and isinstance(layer.t_net[1], nn.ReLU)
    assert not torch.equal(layer.s_net[0].weight, layer.t_net[0].weight)


def test_a_mask_of_ones_is_the_identity():
    x = torch.randn(3, 2)
    torch.testing.assert_close(LinearMaskedCoupling(2, 4, 0, [1, 1])(x), (x, 0 * x))


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: MADE(2, 8, 1, activation="gelu"), "activation must be one of relu, tanh"),
        (lambda: MAF(1, 2, 8, 1, input_order="reversed"), "input_order must be"),
        (lambda: MADE(3, 8, 1, input_degrees=[0, 0, 1]), "each of 0 to 2 once"),
        (lambda: MAF(0, 2, 8, 1), "n_blocks must be"),
        (lambda: RealNVP(1, 2, 8.5, 1), "hidden_size must be"),
        (lambda: NSF(1, 2, 8, 1, bins=1), "bins must be"),
        (lambda: NSF(1, 2, 8, 1, mixture_components=0), "components must be"),
        (lambda: LinearMaskedCoupling(2, 8, 1, [1, 0, 1]), "mask must be 2 zeros and ones"),
        (lambda: flows.MaskedLinear(2, 3, torch.ones(2, 3)), r"shape \(3, 2\), got \(2, 3\)"),
        (lambda: flows.Bounded(1, 0), "one low under one high"),
        (lambda: flows.BatchNorm(2)(torch.zeros(4, 1)), r"\(\.\.\., 2\), got \(4, 1\)"),
    ],
)
def test_bad_arguments_are_named(build, message):
    with pytest.raises(ValueError, match=message):
        build()


@pytest.mark.parametrize(
    "build",
    [
        lambda: NSF(1, 3, 8, 0, 2, bins=3, actnorm=True, lu=True, batch_norm=True),
        lambda: RealNVP(1, 3, 8, 0, 2),
    ],
    ids=["nsf", "realnvp"],
)
def test_both_directions_compile_into_one_graph(build):
    """Traces forward and backward, but leaves out code generation, which takes minutes."""
    flow, x, y = build().eval(), torch.randn(120, 3), torch.randn(120, 2)

    def both(x, y):
        return flow.log_prob(x, y) + sum(flow.inverse(x, y)).sum(-1)

    found, expected = torch.compile(both, backend="aot_eager", fullgraph=True)(x, y), both(x, y)
    torch.testing.assert_close(found, expected)
    torch.testing.assert_close(
        *(torch.autograd.grad(out.mean(), list(flow.parameters())) for out in (found, expected))
    )


def test_a_partial_load_changes_the_reach_only_with_the_networks_weights():
    flow, x = MAF(2, 3, 8, 1, actnorm=True, batch_norm=False).eval(), 1e3 * torch.randn(5, 3)
    before, state = flow.log_prob(x), flow.state_dict()
    for part in ({}, {key: value for key, value in state.items() if key.startswith("net.1.")}):
        flow.load_state_dict(part, strict=False)
        nn.ModuleDict({"flow": flow}).load_state_dict({"other.weight": x}, strict=False)
        assert torch.equal(flow.log_prob(x), before)
    del state["reach"]
    flow.load_state_dict(state)
    assert "reach" not in flow.state_dict() and not torch.equal(flow.log_prob(x), before)
