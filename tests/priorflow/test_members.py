"""Every kind of member, and one of a user's own, through the same tests."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats
from sklearn.base import clone
from sklearn.gaussian_process import GaussianProcessRegressor, kernels
from sklearn.linear_model import BayesianRidge

from priorflow import Classifier, Regressor, censored, load, plain
from priorflow.likelihoods.amounts import Amounts
from priorflow.likelihoods.examples import Examples
from priorflow.members import Forest, Kernel, Linear, Member, Networks, Trees
from priorflow.table.rows import Rows
from priorflow.target.observed import Observed


class Ridge(Member):
    def __init__(self, penalty=1.0):
        self.penalty = penalty

    def learn(self, examples, rng):
        X = np.c_[examples.rows.dense(), np.ones(len(examples))]
        y = 4 * np.eye(examples.n_classes)[examples.y] if examples.n_classes else examples.y
        weighted = X.T * examples.weights
        return np.linalg.solve(weighted @ X + self.penalty * np.eye(len(X.T)), weighted @ y)

    def predict(self, state, rows):
        return rows.dense() @ state[:-1] + state[-1]


MEMBERS = {
    "networks": Networks(n_members=2, hidden_size=16, max_steps=120, learning_rate=0.03),
    **{f"{style} trees": Trees(style=style) for style in ("greedy", "random")},
    **{f"{style} linear": Linear(style=style) for style in ("ridge", "sparse", "additive")},
    "forest": Forest(),
    "kernel": Kernel(),
    "own": Ridge(0.5),
}


def table(n, seed):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame({"x": rng.normal(size=n), "noise": rng.normal(size=n)})
    X["town"] = rng.choice(["Ayr", "Ely", "Rye"], n)
    return X, 2 * X["x"].to_numpy() + 2 * (X["town"] == "Ely").to_numpy(), rng


@pytest.fixture(scope="module", params=MEMBERS)
def member(request):
    return MEMBERS[request.param]


@pytest.fixture(scope="module")
def regressor(member):
    X, signal, rng = table(400, 0)
    return Regressor(members=[member], random_state=0).fit(X, signal + rng.normal(size=400))


@pytest.fixture(scope="module")
def classifier(member):
    X, signal, rng = table(400, 0)
    labels = np.digitize(signal + rng.logistic(size=400), [0, 3])
    return Classifier(members=[member], random_state=0).fit(X, labels)


def test_it_gives_a_whole_calibrated_distribution(regressor, member):
    X, signal, rng = table(1000, 1)
    y, dist = signal + rng.normal(size=1000), regressor.predict_dist(X)
    low, high = dist.interval(0.9)
    assert regressor.member_weights_ == {member.name: 1.0}
    assert 0.82 < np.mean((low <= y) & (y <= high)) < 0.97
    # Without the features it would be 0.9 short of the truth.
    assert dist.log_prob(y).mean() > stats.norm.logpdf(y, signal).mean() - 0.25


def test_it_gives_probabilities_at_the_base_rates(classifier):
    X, signal, rng = table(2000, 1)
    labels = np.digitize(signal + rng.logistic(size=2000), [0, 3])
    truth = np.diff(special.expit(np.array([-np.inf, 0, 3, np.inf]) - signal[:, None]))
    ours = classifier.predict_dist(X)
    assert ours.log_prob(labels).mean() > np.log(truth[range(2000), labels]).mean() - 0.15
    seen = classifier.predict_proba(table(400, 0)[0]).mean(0)
    np.testing.assert_allclose(seen, classifier.class_prior_, atol=0.04)


def test_a_new_gap_or_level_adds_doubt(regressor):
    X = table(50, 1)[0]
    usual = np.median(regressor.predict_dist(X).epistemic_std)
    for change in ({"x": np.nan}, {"town": "Oslo"}):
        assert np.median(regressor.predict_dist(X.assign(**change)).epistemic_std) > usual


def test_a_row_is_answered_alike_alone_saved_and_pickled(regressor, classifier, tmp_path):
    X = table(300, 1)[0]
    X.loc[3, "x"], X.loc[4, "town"], X.loc[5, "x"] = np.nan, "Oslo", 1e12
    for model, method in ((regressor, "predict"), (classifier, "predict_proba")):
        answers = getattr(model, method)(X)
        assert np.isfinite(answers).all()
        for row in (0, 3, 4, 299):
            np.testing.assert_allclose(getattr(model, method)(X[row:][:1])[0], answers[row], 1e-8)
        model.save(tmp_path / "m")
        for copy in (load(tmp_path / "m"), pickle.loads(pickle.dumps(model))):
            np.testing.assert_array_equal(getattr(copy, method)(X), answers)
            assert repr(copy.members) == repr(model.members)


def test_weights_count(member):
    is_high = np.arange(300) % 2
    X, y = np.random.default_rng(0).normal(size=(2, 300))
    model = Regressor(members=[member], random_state=0)
    model.fit(X[:, None], y + 4 * is_high, 1 + 3.0 * is_high)
    assert model.predict(X[:, None] + 0.01).mean() == pytest.approx(3.2, abs=0.45)  # else 2


@pytest.mark.parametrize("n", [2, 7])
def test_a_few_rows_a_lone_class_and_nothing_that_varies(member, n):
    X, member = np.ones((n, 1)), clone(member)
    if isinstance(member, Networks):
        member.max_steps = 3
    low, high = Regressor(members=[member]).fit(X, np.arange(n) ** 2.1).predict_dist(X).interval()
    assert (np.isfinite(high - low) & (low < high)).all()
    for labels in (np.arange(n) == 0, np.arange(n), np.zeros(n)):
        np.testing.assert_allclose(
            Classifier(members=[member]).fit(X, labels).predict_proba(X).sum(1), 1
        )


@pytest.mark.parametrize(("best", "shape"), [("linear", lambda x: x), ("trees", np.sign)])
def test_the_member_that_suits_the_table_gets_the_weight(best, shape):
    X, noise = np.random.default_rng(0).normal(size=(2, 400, 3))
    model = Regressor(members=["trees", Linear(style="ridge")], preset="fast", random_state=0)
    model.fit(X, shape(X).sum(1) + 0.1 * noise[:, 0])
    assert model.member_weights_[best] > 0.8
    assert sum(model.member_weights_.values()) == pytest.approx(1)


def test_a_skewed_table_that_is_really_linear_is_fitted_as_well_as_by_least_squares():
    rng = np.random.default_rng(0)
    X = rng.lognormal(size=(1300, 3))
    signal = X @ [1.0, 2.0, 3.0]
    y = signal + 0.3 * rng.normal(size=1300)
    model = Regressor(members=[Linear()], random_state=0).fit(X[:300], y[:300])
    assert np.sqrt(np.mean((model.predict(X[300:]) - signal[300:]) ** 2)) < 0.1


def examples_of(X, y):
    rows = Rows(X.astype(np.float32), np.zeros((len(X), 0), np.int32), [], np.zeros((2, len(X.T))))
    return Examples(rows, Observed.exactly(y), np.ones(len(y)), Amounts())


def test_the_ridge_is_scikit_learns_bayesian_ridge():
    rng = np.random.default_rng(0)
    X = stats.zscore(rng.normal(size=(60, 20)))
    examples = examples_of(X, X @ rng.normal(0, 0.2, 20) + rng.normal(0, 0.7, 60))
    ours = Linear(style="ridge").predict(Linear(style="ridge").learn(examples, rng), examples.rows)
    np.testing.assert_allclose(ours[0], BayesianRidge().fit(X, examples.y).predict(X), atol=0.03)


def test_the_kernel_is_scikit_learns_gaussian_process_and_finds_the_column_that_matters():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(100, 3))
    examples = examples_of(X, np.sin(2 * X[:, 0]) + 0.1 * rng.normal(size=100))
    state = Kernel().learn(examples, rng)
    *gains, noise = np.exp(state["logs"])
    process = GaussianProcessRegressor(
        kernels.Matern(np.sqrt(5) / np.array(gains), nu=2.5),
        alpha=noise,
        optimizer=None,
        normalize_y=True,
    )
    theirs = process.fit(X, examples.y).predict(X)
    np.testing.assert_allclose(Kernel().predict(state, examples.rows)[0], theirs, atol=1e-4)
    assert gains[0] > 5 * max(gains[1:])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"members": []}, "must be a list of members"),
        ({"members": [Trees]}, "must be a list of members"),
        ({"members": ["tree"]}, "networks, sampled, trees"),
        ({"members": [Trees(style="tall")]}, "style"),
        ({"members": [Trees()], "head": "spline"}, "head='spline', members can only be"),
        ({"members": [Trees()], "model": "wide"}, "model='wide', members can only be"),
    ],
)
def test_members_that_cannot_work_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        Regressor(**options).fit(np.eye(4), np.arange(4.0))


def test_a_users_member_is_checked_and_must_be_defined_before_loading(tmp_path, monkeypatch):
    X, signal, _ = table(30, 0)
    Regressor(members=[Ridge()]).fit(X, signal).save(tmp_path / "m")
    monkeypatch.setattr(plain, "_USER_CLASSES", {})
    with pytest.raises(ValueError, match="needs the class Ridge"):
        load(tmp_path / "m")
    monkeypatch.setattr(Ridge, "predict", lambda self, state, rows: np.zeros((len(rows), 1)))
    with pytest.raises(ValueError, match=r"Ridge.predict must give finite numbers of shape \(6,\)"):
        Regressor(members=[Ridge()]).fit(X, signal)


def test_trees_learn_from_a_censored_row_s_range_and_not_from_one_value(tmp_path):
    # Follow-up is short only where z > 0, which says nothing of the time itself.
    rng = np.random.default_rng(0)
    x, z = rng.normal(size=(2, 1500))
    times, ends = x + 0.3 * rng.normal(size=1500), np.where(z > 0, rng.normal(-1, 1, 1500), np.inf)
    y = censored(np.minimum(times, ends), np.where(times < ends, times, np.inf))
    Regressor(members=["trees"], random_state=0).fit(np.c_[x, z], y).save(tmp_path / "m")
    grid = np.linspace(-1.5, 1.5, 300)
    medians = load(tmp_path / "m").predict_dist(np.c_[grid, np.ones(300)]).quantile(0.5)
    assert np.abs(medians - grid).mean() < 0.3
