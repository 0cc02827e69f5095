"""Priors and functions as scientists write them."""

import math

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from torch import distributions as dist

import flows
from flows.inference import (
    Flat,
    InferenceWarning,
    Ordered,
    Posterior,
    Truncated,
    amortize,
    calibrate,
    infer,
)
from flows.inference.naming import on_flat_tensor
from flows.inference.prior import Prior

NORMAL = dist.Normal(0.0, 1.0)


@pytest.mark.parametrize(
    ("prior", "reference"),
    [
        (Truncated(dist.Normal(1.0, 2.0), low=0.0), stats.truncnorm(-0.5, np.inf, 1, 2)),
        (Truncated(NORMAL, 5.0, 6.0), stats.truncnorm(5, 6)),
        (Truncated(dist.Exponential(1.0), high=2.0), stats.truncexpon(2)),
        (Truncated(dist.Gamma(1.0, 1.0), high=2.0), stats.truncexpon(2)),
        (dist.GeneralizedPareto(1.0, 2.0, 0.3), stats.genpareto(0.3, 1, 2)),
        (dist.GeneralizedPareto(1.0, 2.0, -0.3), stats.genpareto(-0.3, 1, 2)),
        (dist.Weibull(2.0, 1.5), stats.weibull_min(1.5, scale=2)),
        (dist.Gumbel(1.0, 2.0), stats.gumbel_r(1, 2)),
        (dist.InverseGamma(3.0, 2.0), stats.invgamma(3, scale=2)),
    ],
    ids=lambda value: type(value).__name__,
)
def test_density_and_draws_against_scipy(prior, reference):
    space = Prior({"x": prior})
    free = torch.linspace(-15, 15, 10_001, dtype=torch.float64)[:, None]
    below = space.log_prob(free).exp().cumsum(0) * 0.003
    np.testing.assert_allclose(below, reference.cdf(space.to_theta(free)[:, 0].numpy()), atol=3e-3)
    draws = space.to_theta(space.sample(2000, torch.default_generator))[:, 0]
    assert stats.kstest(draws.numpy(), reference.cdf).pvalue > 1e-4


MIXED = {
    "scale": dist.TransformedDistribution(dist.Uniform(-1.0, 1.0), dist.ExpTransform()),
    "cuts": lambda scale: Ordered(dist.HalfNormal(scale), 3),
    "below": lambda cuts: dist.Uniform(0.0, cuts[:, :1]),
    "kept": lambda below: Truncated(dist.Normal(torch.zeros(2), below), low=-below),
    "tails": dist.GeneralizedPareto(0.0, 1.0, torch.tensor([0.2, -0.2])),
}


@settings(max_examples=5)
@given(seed=st.integers(0, 999))
def test_a_dependent_prior_has_the_density_that_its_parts_give(seed):
    space = Prior(MIXED)
    assert space.shapes == {"scale": (), "cuts": (3,), "below": (), "kept": (2,), "tails": (2,)}
    free = space.sample(1, torch.Generator().manual_seed(seed))
    theta, log_prob = space.evaluate(free)
    jacobian = torch.autograd.functional.jacobian(lambda f: space.evaluate(f[None])[0][0], free[0])
    scale, cuts, below, kept, tails = np.split(theta[0].numpy(), [1, 4, 5, 7])
    expected = [
        stats.loguniform(1 / math.e, math.e).logpdf(scale),
        stats.halfnorm(scale=scale).logpdf(cuts) + math.log(6) / 3,
        stats.uniform(0, cuts[0]).logpdf(below),
        stats.truncnorm(-1, np.inf, scale=below).logpdf(kept),
        stats.genpareto([0.2, -0.2]).logpdf(tails),
    ]
    log_det = float(jacobian.slogdet().logabsdet)
    assert float(log_prob) - log_det == pytest.approx(np.concatenate(expected).sum(), abs=1e-4)
    back, volume = space.to_free_with_volume(theta)
    torch.testing.assert_close(back, free)
    assert float(volume) == pytest.approx(log_det)


def test_a_truncated_student_t_is_normalised():
    prior, exact = Truncated(dist.StudentT(3.5), -1.0, 3.0), stats.t(3.5)
    expected = exact.pdf(0.5) / (exact.cdf(3) - exact.cdf(-1))
    assert prior.log_prob(torch.tensor(0.5)).exp() == pytest.approx(expected, rel=1e-4)


def test_ordered_draws_are_order_statistics():
    draws = Ordered(dist.Uniform(0.0, 1.0), 3).sample((4000,))
    assert draws.mean(0).tolist() == pytest.approx([0.25, 0.5, 0.75], abs=0.02)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: {"t0": dist.Normal(2459000.39, 0.01)}, "'t0' is too narrow for torch.float32"),
        (lambda: {"t0": dist.Uniform(1e9, 1e9 + 200)}, "too narrow"),
        (lambda: {"t0": dist.LogNormal(14.7, 1e-7)}, "too narrow"),
        (lambda: {"a": lambda b: dist.Normal(b, 1), "b": NORMAL}, "asks for 'b'"),
        (lambda: {"a": NORMAL, "b": lambda a: NORMAL}, "a row for each"),
        (lambda: {"a": dist.Normal(torch.zeros(2), 1), "a[0]": NORMAL}, "both called"),
        (lambda: {"a": Truncated(dist.Beta(2.0, 2.0), 0.3)}, "no cdf"),
        (lambda: {"a": Truncated(NORMAL, 50.0)}, "some mass"),
        (lambda: {"a": Flat(low=1.0, high=0.0)}, "under high"),
        (lambda: {"a": Ordered(dist.Normal(torch.zeros(2), 1), 2)}, "one distribution"),
        (lambda: {"a": dist.Normal(torch.zeros(201), 1)}, "differentiable=True"),
    ],
)
def test_a_prior_that_cannot_be_used_is_refused_by_name(make, message):
    with pytest.raises((ValueError, TypeError), match=message):
        infer(lambda theta: theta[:, 0], make())


def test_a_julian_date_in_float64():
    space = Prior({"t0": dist.Normal(torch.tensor(2459000.39, dtype=torch.float64), 0.01)})
    draws = space.to_theta(space.sample(1000, torch.default_generator))
    assert draws.mean() == pytest.approx(2459000.39, abs=0.002)


def test_only_infer_takes_a_flat_prior():
    with pytest.raises(ValueError, match="Flat"):
        calibrate(torch.exp, {"x": Flat()}, [1.0], 0.1)
    with pytest.raises(ValueError, match="Flat"):
        amortize(torch.randn(200), torch.randn(200), {"x": Flat()})


@pytest.mark.parametrize("prior", [dist.VonMises(0.0, 0.01), dist.Uniform(-math.pi, math.pi)])
def test_an_angle_near_pi_is_summarised_on_the_circle(prior):
    posterior = infer(lambda t: 25 * (t[:, 0] - 3.1).cos(), {"angle": prior}, effort=0.5)
    row = posterior.summary()["angle"]
    assert row["mean"] % (2 * math.pi) == pytest.approx(3.1, abs=0.03)
    assert row["sd"] == pytest.approx(0.202, rel=0.1)


def test_a_period_in_other_units_is_named_and_a_rough_turn_is_an_angle():
    prior = {"rough": dist.Uniform(-3.14, 3.14), "degrees": dist.Uniform(torch.zeros(2), 360.0)}
    with pytest.warns(InferenceWarning, match="'degrees' lies at both ends"):
        posterior = infer(
            lambda rough, degrees: 25 * ((rough - 3.1).cos() + degrees[:, 1:].deg2rad().cos()),
            prior,
            effort=0.5,
        )
    assert posterior.summary()["rough"]["sd"] == pytest.approx(0.202, rel=0.15)


def test_the_fixed_entries_of_a_correlations_factor_raise_no_alarm():
    posterior = infer(lambda t: 0 * t[:, 0], {"factor": dist.LKJCholesky(2, 2.0)}, effort=0.25)
    assert posterior.summary()["factor[1, 0]"]["sd"] == pytest.approx(5**-0.5, rel=0.1)


def test_draws_of_no_weight_do_not_overflow_the_moments():
    posterior = infer(lambda t: 0 * t[:, 0], {"x": dist.Gamma(0.001, 0.001)}, effort=0.25)
    assert math.isfinite(posterior.summary()["x"]["sd"])


def test_a_float32_flow_as_a_prior():
    flow = flows.Flow([flows.Positive(), flows.MAF(1, 2, 8, 0)], 2)
    posterior = infer(lambda t: -t[:, 0], {"x": flow.distribution()}, differentiable=True)
    assert flow.training and flow.origin.dtype == torch.float32
    exact = (-flow.eval().sample(50_000)[:, 0]).exp().mean().log()
    assert posterior.log_evidence == pytest.approx(float(exact), abs=0.05)


def test_a_function_takes_names_unless_one_argument_will_do():
    shapes, theta = {"a": (), "b": (2, 2)}, torch.arange(10.0).view(2, 5)

    def call(function):
        return on_flat_tensor(function, shapes, "f")(theta)

    assert call(lambda t, scale=2: t) is theta
    assert call(lambda b, a: (a.tolist(), b.shape)) == ([[0], [5]], (2, 2, 2))
    assert call(lambda *, a, other=3: a.shape) == (2, 1)
    assert call(lambda **all: list(all)) == ["a", "b"]
    with pytest.warns(UserWarning, match=r"write \(\*, b\)"):
        assert call(lambda b: b) is theta
    with pytest.raises(TypeError, match="asks for 'c'"):
        call(lambda a, c: a)


def test_derived_quantities_and_predictive_draws_follow_the_weights():
    draws = torch.randn(20_000, 1, dtype=torch.float64)
    posterior = Posterior(draws, {"mean": ()}, log_weights=draws[:, 0], warnings=["odd"])
    derived = posterior.derive(
        twice=lambda mean: 2 * mean, pair=lambda twice: twice + torch.ones(2)
    )
    assert derived.names == ["mean", "twice", "pair[0]", "pair[1]"] and derived.warnings == ["odd"]
    assert derived.summary()["pair[1]"]["mean"] == pytest.approx(3, abs=0.15)
    assert [tuple(v.shape) for v in derived.sample_by_name(4).values()] == [(4,), (4,), (4, 2)]
    state = torch.get_rng_state()
    predicted = posterior.predict(lambda mean: dist.Normal(mean, 1.0), 5000)
    assert torch.equal(state, torch.get_rng_state())
    assert [predicted.mean(), predicted.var()] == pytest.approx([1, 2], rel=0.12)
    with pytest.raises(ValueError, match="log must be finite"):
        posterior.derive(log=lambda mean: mean.log())


def test_nan_beside_the_mass_warns_where_minus_infinity_and_distant_failures_do_not():
    def run(cut, value):
        def log_likelihood(t):
            return (-50 * t[:, 0].square()).where(t[:, 0] < cut, value)

        return infer(log_likelihood, {"x": NORMAL}, effort=0.25)

    with pytest.warns(InferenceWarning, match="fails right beside the posterior"):
        run(0.0, math.nan)
    assert run(0.0, -math.inf).failures == 0
    assert "calls failed" in repr(run(1.0, math.nan))


def test_the_map_to_the_parameters_needs_no_density(monkeypatch):
    space = Prior({"sd": dist.HalfNormal(2.0), "x": lambda sd: dist.Uniform(0, sd.expand(-1, 3))})
    free = torch.randn(7, 4, dtype=torch.float64)
    expected = space.evaluate(free)[0]
    monkeypatch.delattr(dist.HalfNormal, "log_prob")
    monkeypatch.delattr(dist.Uniform, "log_prob")
    assert torch.equal(space.to_theta(free), expected)
