"""`monotonic` holds for every row, whatever the outcome, and costs little where it is true."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import expit

from priorflow import Classifier, Regressor, censored, load
from priorflow.distributions.monotone_network import MonotoneNetwork
from priorflow.outcomes import monotone, monotone_training

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

# That of `age` is false, so the stack breaks it, and the guarantee has work to do.
SIGNS = {"income": -1, "late": 1, "age": 1}
QUICK = {"members": ["trees", "linear"], "preset": "fast", "random_state": 0}


def table(n, seed):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(
        {
            "income": rng.lognormal(10, 0.6, n),
            "late": rng.poisson(0.7, n).astype(float),
            "age": rng.uniform(20, 70, n),
            "score": rng.normal(size=n),
            "town": rng.choice(["a", "b", "c"], n),
            "years": rng.integers(3, 9, n).astype(float),
        }
    )
    risk = -(np.log(X["income"]) - 10) * (1.5 + np.tanh(X["score"])) + 0.5 * X["late"]
    risk += ((X["age"] - 50) / 20) ** 2 + 0.5 * (X["town"] == "a") - 1
    return X.assign(income=X["income"].mask(rng.random(n) < 0.05)), risk.to_numpy(), rng


X, RISK, RNG = table(400, 0)
NOISE, LUCK = RNG.normal(size=400), RNG.random(400)
TIMES = np.exp(RISK / 2 + NOISE / 2)
OUTCOMES = {
    "classes": (Classifier, {"conformal": True}, expit(RISK) > LUCK),
    "amounts": (Regressor, {"conformal": True}, RISK + NOISE),
    "ratings": (
        Regressor,
        {"support": (1, 5), "atoms": None},
        (3 + RISK + NOISE).round().clip(1, 5),
    ),
    "zeros": (Regressor, {}, TIMES * (expit(RISK) > LUCK)),
    "counts": (Regressor, {"exposure": "years"}, RNG.poisson(X["years"] * np.exp(RISK / 2) / 4)),
    "trials": (Regressor, {"exposure": "years"}, RNG.binomial(X["years"].astype(int), expit(RISK))),
    "costs": (Regressor, {"exposure": "years"}, 100 * TIMES * RNG.poisson(X["years"] / 5)),
    "times": (Regressor, {}, censored(TIMES.clip(max=2), np.where(TIMES < 2, TIMES, np.inf))),
}


@pytest.fixture(scope="module", params=OUTCOMES)
def model(request, tmp_path_factory):
    kind, options, y = OUTCOMES[request.param]
    path = tmp_path_factory.mktemp("monotonic") / "model"
    with pytest.MonkeyPatch.context() as patch:  # the guarantee does not rest on the training
        patch.setattr(monotone, "_MOST_ROWS", 200)
        kind(monotonic=SIGNS, **QUICK | {"members": ["trees"]}, **options).fit(X, y).save(path)
    return load(path)


def answer(model, rows):
    return model.predict_proba(rows)[:, 1] if hasattr(model, "classes_") else model.predict(rows)


def numbers(low, high):
    return st.floats(low, high) | st.floats(-1e12, 1e12) | st.just(np.nan)


@settings(max_examples=4, deadline=None, derandomize=True)
@given(
    row=st.fixed_dictionaries(
        {
            "income": numbers(5e3, 1e5),
            "late": numbers(0, 4),
            "age": numbers(20, 70),
            "score": numbers(-3, 3),
            "town": st.sampled_from(["a", "b", "unseen", None]),
            "years": st.floats(0.01, 50),
        }
    )
)
def test_no_row_moves_against_a_constraint(model, row):
    far = np.geomspace(1e-3, 1e15, 5)
    for name, sign in SIGNS.items():
        values = np.sort([*-far, *far, *np.nanquantile(X[name], np.linspace(0, 1, 20))])
        rows = pd.DataFrame([row] * len(values)).assign(**{name: values})
        answers = answer(model, rows)
        assert np.isfinite(answers).all()
        assert (sign * np.diff(answers) >= 0).all()


def test_the_stated_mean_is_that_of_the_distribution(model):
    if hasattr(model, "classes_"):
        return np.testing.assert_allclose(model.predict_proba(X).sum(1), 1)
    rows = X[:12].assign(age=np.tile([0, 25, 60, 200], 3))
    dist = model.predict_dist(rows)
    draws = dist.sample(10_000, random_state=0)
    assert (np.abs(draws.mean(0) - dist.mean) < 0.05 * draws.std(0) + 1e-3).all()
    return np.testing.assert_allclose(model.predict(rows[3:4]), dist.mean[3], 1e-6)


def test_a_true_constraint_costs_under_a_hundredth_and_keeps_the_total():
    (train, risk, rng), (test, new_risk, _) = table(500, 1), table(2000, 2)
    y, new_y = risk + rng.normal(0, 0.5, 500), new_risk + rng.normal(0, 0.5, 2000)
    free = Regressor(**QUICK).fit(train, y)
    bound = Regressor(**QUICK, monotonic={"income": -1, "late": 1}).fit(train, y)
    errors = [np.sqrt(np.mean((each.predict(test) - new_y) ** 2)) for each in (free, bound)]
    assert errors[1] < 1.01 * errors[0]
    assert bound.predict(train).mean() == pytest.approx(y.mean(), abs=1e-3)
    assert bound.recipe_.columns.monotonic == (("income", -1), ("late", 1))


def test_a_false_constraint_is_named_and_the_ranges_still_hold(monkeypatch):
    monkeypatch.setattr(monotone, "_MOST_ROWS", 1000)
    with pytest.warns(UserWarning, match="the opposite of what monotonic says of 'income'"):
        model = Regressor(**QUICK, monotonic={"income": 1}).fit(X, RISK + NOISE / 4)
    test, risk, rng = table(500, 3)
    assert model.predict_dist(test).scores(risk + rng.normal(size=500) / 4)["coverage_90"] > 0.85


@pytest.mark.parametrize(
    ("model", "y", "message"),
    [
        (Regressor(monotonic={"wage": 1}), RISK, "not a column"),
        (Regressor(monotonic={"town": 1}), RISK, "needs a numeric column"),
        (Regressor(monotonic={"age": "up"}), RISK, "takes 1"),
        (Regressor(monotonic={"years": 1}, exposure="years"), TIMES, "no feature"),
        (Regressor(monotonic={"age": 1}), np.stack([RISK, NOISE], 1), "a single target"),
        (Classifier(monotonic={"age": 1}), X["town"], "two classes"),
    ],
)
def test_what_cannot_be_guaranteed_is_refused(model, y, message):
    with pytest.raises(ValueError, match=message):
        model.fit(X, y)


def test_the_gradients_agree_with_finite_differences():
    rng = np.random.default_rng(0)
    constrained, free, targets = rng.normal(size=(30, 2)), rng.normal(size=(30, 3)), NOISE[:30]
    trained = monotone_training.train(constrained, free, targets, np.ones(30), 30, rng)
    weights = {name: each.astype(float) + 0.01 for name, each in trained.weights.items()}

    def loss(changes):
        output = MonotoneNetwork(trained.knots, weights | changes).layers(constrained, free).output
        return np.mean((output - targets) ** 2) / 2

    network = MonotoneNetwork(trained.knots, weights)
    for name, slopes in monotone_training.gradients(network, constrained, free, targets).items():
        step = 1e-7 * rng.normal(size=slopes.shape)
        change = loss({name: weights[name] + step}) - loss({name: weights[name] - step})
        assert (slopes * step).sum() == pytest.approx(change / 2, rel=1e-4)
