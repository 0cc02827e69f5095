import json
import math
from pathlib import Path

import pytest
import torch
from scipy import stats
from torch import distributions as dist

from flows import MAF, NSF, Bounded, Flow, HeavyTails, LULinear, Positive, RealNVP


class LaplaceFlow(Flow):
    @property
    def base_dist(self):
        return dist.Laplace(torch.zeros(1), 1.0)


@pytest.mark.parametrize(
    ("make", "reference"),
    [
        (lambda layers: Flow(layers, 1, base=dist.StudentT(3.0)).double(), stats.t(3, -1)),
        (lambda layers: Flow(layers, 1, base=dist.Uniform(0.0, 2.0)), stats.uniform(-1, 2)),
        (lambda layers: LaplaceFlow(layers, 1), stats.laplace(-1)),
    ],
)
@torch.no_grad()
def test_a_base_distribution_is_honoured_everywhere(make, reference):
    torch.manual_seed(0)
    shift = LULinear(1)
    shift.bias.fill_(1.0)
    flow = make([shift])
    x = torch.linspace(-3.05, 3.05, 7, dtype=flow.origin.dtype)
    assert flow.log_prob(x[:, None]).tolist() == pytest.approx(reference.logpdf(x), abs=1e-5)
    state = torch.get_rng_state()
    draws, log_prob = flow.rsample_and_log_prob(2000, generator=torch.Generator().manual_seed(1))
    assert torch.equal(state, torch.get_rng_state()) and draws.dtype == flow.origin.dtype
    assert log_prob.tolist() == pytest.approx(reference.logpdf(draws[:, 0]), abs=1e-4)
    for sample in (draws, flow.distribution().sample((2000,))):
        assert stats.kstest(sample[:, 0], reference.cdf).pvalue > 1e-4


def test_a_base_of_the_wrong_kind_is_refused():
    with pytest.raises(ValueError, match="one number or of 2"):
        MAF(1, 2, 4, 0, base=dist.Normal(torch.zeros(3), 1.0))
    with pytest.raises(TypeError, match="continuous"):
        MAF(1, 2, 4, 0, base=dist.Poisson(1.0))


def test_a_bounded_flow_states_its_support():
    points = torch.tensor([[0.5, 3.0], [1.5, 3.0], [0.5, -3.0]])
    for layer, inside in [
        (Positive(), [True, True, False]),
        (Flow([Bounded([0, -math.inf], [1, math.inf])], 2), [True, False, True]),
        (LULinear(2), [True] * 3),
    ]:
        assert Flow([layer], 2).distribution().support.check(points).tolist() == inside


def test_heavy_tails_bring_a_flow_close_to_student_t():
    torch.manual_seed(0)
    truth, divergences = dist.StudentT(2.5), []
    held_out = truth.sample((20_000, 1))
    for layers in ([LULinear(1)], [HeavyTails(1), LULinear(1)]):
        flow = Flow(layers, 1)
        optimizer = torch.optim.Adam(flow.parameters(), 0.03)
        for _ in range(150):
            optimizer.zero_grad()
            (-flow.log_prob(truth.sample((256, 1))).mean()).backward()
            optimizer.step()
        divergences.append((truth.log_prob(held_out)[:, 0] - flow.log_prob(held_out)).mean().item())
    assert divergences[1] < 0.02 and divergences[0] > 0.1


@pytest.mark.parametrize("scale", [1e2, 1e6])
@pytest.mark.parametrize(
    "make",
    [
        lambda: NSF(3, 4, 32, 1),
        lambda: NSF(3, 4, 32, 1, coupling=True),
        lambda: MAF(3, 4, 32, 1, batch_norm=False),
        lambda: RealNVP(3, 4, 32, 1, batch_norm=False),
    ],
)
@pytest.mark.parametrize("with_gradients", [False, True])
def test_a_float32_round_trip_of_large_inputs_is_accurate(make, scale, with_gradients):
    torch.manual_seed(0)
    flow, x = make(), scale * torch.randn(500, 4)
    for parameter in flow.parameters():
        parameter.data.add_(0.05 * torch.randn_like(parameter))
    with torch.set_grad_enabled(with_gradients):
        torch.testing.assert_close(flow.inverse(flow(x)[0])[0], x, atol=1e-4 * scale, rtol=0)


@pytest.mark.parametrize("kind", ["autoregressive", "coupling"])
def test_weights_saved_by_release_3bd8b66_give_the_answers_they_gave(kind):
    saved = json.loads((Path(__file__).parent / "nsf_state.json").read_text())[kind]
    flow, again = (NSF(1, 2, 4, 0, bins=2, coupling=kind == "coupling") for _ in range(2))
    flow.load_state_dict({key: torch.tensor(value) for key, value in saved["state"].items()})
    again.load_state_dict(flow.state_dict())
    for loaded in (flow, again):
        log_prob = loaded.log_prob(torch.tensor(saved["x"]))
        assert log_prob.tolist() == pytest.approx(saved["log_prob"], rel=1e-4)
