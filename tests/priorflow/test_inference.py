"""`inference=`: the methods of `bayes.fit` behind the estimators."""

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.stats import norm
from sklearn.datasets import make_friedman1

import priorflow
from priorflow import Classifier, Regressor
from priorflow.members.networks.blueprint import Blueprint
from priorflow.members.networks.bodies import build_body
from priorflow.members.networks.freezing import state_arrays
from priorflow.members.networks.frozen import TorchNetwork, drawn_components
from priorflow.members.networks.outputs import Outputs
from priorflow.table.rows import Rows

# Fits this short are no good, and say so.
pytestmark = pytest.mark.filterwarnings("ignore:.*(no better than|chains)")

RNG = np.random.default_rng(0)
X = pd.DataFrame({"x": RNG.normal(size=80), "site": RNG.choice(list("abc"), 80)})
X["years"] = RNG.uniform(0.5, 2, 80)
Y = X["x"] + (X["site"] == "a") + 0.3 * RNG.normal(size=80)
NEW = X[:6].assign(site=list("abcabz"))
OUTCOMES = {
    "numbers": (Y, {}),
    "mixture": (Y, {"head": "mixture"}),
    "spline": (Y, {"head": "spline"}),
    "grid": (Y.round(), {}),
    "censored": (priorflow.censored(Y.clip(upper=1), Y.where(Y < 1, np.inf)), {}),
    "counts": (RNG.poisson(np.exp(Y) * X["years"]), {"exposure": "years"}),
    "classes": (Y > 0.3, {}),
}


@pytest.mark.parametrize(
    ("model", "inference", "outcome"),
    [
        *(("bayesian_mlp", "sampling", outcome) for outcome in OUTCOMES),
        *(("bayesian_mlp", "laplace", outcome) for outcome in OUTCOMES),
        ("bayesian_mlp", "ensemble", "numbers"),
        ("wide", "sampling", "counts"),
        ("wide", "laplace", "numbers"),
        ("wide", "ensemble", "classes"),
    ],
)
def test_each_kind_of_outcome_is_learned_and_saved(model, inference, outcome, tmp_path):
    y, keywords = OUTCOMES[outcome]
    keywords = keywords | ({} if model == "wide" else {"hidden_size": 8, "n_hidden": 1})
    kind = Classifier if outcome == "classes" else Regressor
    fitted = kind(model, inference=inference, max_steps=120, random_state=0, **keywords)
    fitted.fit(X, y, sample_weight=X["years"]).save(tmp_path / "model")

    def answer(model, rows):
        return model.predict_proba(rows)[:, 1] if kind is Classifier else model.predict(rows)

    assert np.corrcoef(answer(fitted, X), Y)[0, 1] > 0.4
    assert fitted.history_[-1]["posterior_sd"] > 0
    loaded = priorflow.load(tmp_path / "model")
    np.testing.assert_array_equal(answer(loaded, NEW), answer(fitted, NEW))


@pytest.mark.parametrize(
    "prior", [{"prior_sigma_1": 0.01}, {"prior_sigma_2": 0.01, "prior_pi": 0.0}]
)
def test_a_narrow_prior_holds_the_weights_to_its_size(prior):
    model = Regressor("wide", inference="sampling", max_steps=200, random_state=0, **prior)
    assert model.fit(X, Y).history_[-1]["posterior_sd"] == pytest.approx(0.01, rel=0.3)
    assert model.predict(X).std() < 0.05 * Y.std()


def test_linearised_draws_follow_autograds_tangent():
    blueprint = Blueprint(
        kind="bayesian_mlp",
        n_numbers=2,
        n_levels=[3],
        n_outputs=2,
        hidden_dims=[4],
        prior=(1, 0.1, 1),
        hidden_gain=1.5,
        output_gains=[2.0, 0.5],
    )
    network, rng = build_body(blueprint, torch.zeros(2, 1)).eval(), np.random.default_rng(0)
    state = state_arrays(network)
    mode = {name: torch.tensor(state[name]).double() for name in state if name.endswith("mu")}
    step = {name: torch.tensor(rng.normal(size=each.shape)) for name, each in mode.items()}
    draws = {name: (mode[name] + step[name]).numpy()[None] for name in mode}
    rows = Rows(rng.normal(size=(5, 2)), rng.integers(1, 4, (5, 1)), [3], np.zeros((2, 3)))
    inputs = torch.tensor(rows.numbers), torch.tensor(rows.codes)

    def outputs(*weights):
        return torch.func.functional_call(
            network.double(), dict(zip(mode, weights, strict=True)), inputs
        )

    expected = sum(torch.autograd.functional.jvp(outputs, (*mode.values(),), (*step.values(),)))
    frozen = TorchNetwork(blueprint, state, np.zeros((2, 1)), 1, 0, draws, is_linearised=True)
    np.testing.assert_allclose(frozen.outputs(rows)[0], expected, atol=1e-3)


@pytest.mark.parametrize(("size", "n_params"), [(1, 2), (3, 11)])
def test_smoothing_keeps_the_draws_mean_and_sd(size, n_params):
    params = np.random.default_rng(0).normal(size=(16, 1, 5, n_params))
    heads = (Outputs("mixture", size, smoothing=share) for share in (0, 0.7))
    plain, smooth = (drawn_components(head, params)[0] for head in heads)
    np.testing.assert_allclose(smooth.mean_of(smooth.loc), plain.mean_of(plain.loc))
    np.testing.assert_allclose(smooth.sds(), plain.sds())
    assert (smooth.scale > plain.scale).all()


@pytest.mark.parametrize("inference", ["laplace", "ensemble"])
def test_a_mode_that_learns_few_rows_by_heart_gives_no_spikes(inference):
    X, y = make_friedman1(330, 6, noise=1.0, random_state=0)
    model = Regressor("bayesian_mlp", inference=inference, random_state=0).fit(X[:30], y[:30])
    dist = model.predict_dist(X[30:])
    as_normal = norm.logpdf(y[30:], dist.mean, dist.std).mean()
    assert dist.log_prob(y[30:]).mean() > as_normal - 0.5


def test_the_posteriors_warnings_reach_the_user():
    with pytest.warns(UserWarning, match="chains"):
        Regressor("bayesian_mlp", inference="sampling", max_steps=10, random_state=0).fit(X, Y)


def test_bayes_by_backprop_beats_ignoring_the_features_on_fifty_rows():
    X, y = make_friedman1(550, 8, noise=1.5, random_state=1)
    dist = Regressor("bayesian_mlp", random_state=0).fit(X[:50], y[:50]).predict_dist(X[50:])
    assert dist.log_prob(y[50:]).mean() > norm.logpdf(y[50:], y.mean(), y.std()).mean()


@pytest.mark.parametrize(
    ("keywords", "y", "message"),
    [
        ({}, Y, "is for model='bayesian_mlp' or 'wide'"),
        ({"model": "nsf"}, Y, "not 'nsf'"),
        ({"model": "wide", "weight_uncertainty": False}, Y, "weight_uncertainty=False"),
    ],
)
def test_what_has_no_such_posterior_is_refused(keywords, y, message):
    with pytest.raises(ValueError, match=message):
        Regressor(inference="sampling", **keywords).fit(X, y)


@pytest.mark.parametrize("keyword", ["kl_weight", "learning_rate", "patience", "time_budget"])
def test_keywords_of_bayes_by_backprop_are_said_to_be_idle(keyword):
    with pytest.warns(UserWarning, match=f"{keyword}=100 has no effect: inference='ensemble'"):
        Regressor("wide", inference="ensemble", max_steps=2, **{keyword: 100}).fit(X, Y)
