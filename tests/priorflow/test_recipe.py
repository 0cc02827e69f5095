"""A recipe shows every choice of a fit, is saved, and repeats the fit."""

import pickle
from dataclasses import FrozenInstanceError, replace

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.ensemble import RandomForestRegressor
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC, SVR

from priorflow import Classifier, Regressor, censored, load

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
RNG = np.random.default_rng(0)
X = pd.DataFrame({"x": RNG.normal(size=160), "years": RNG.uniform(1, 2, 160)})
X["site"], X["week"] = RNG.choice(list("abcdefghij"), 160), np.arange(160)
SCORE = (np.sin(3 * X["x"]) + RNG.normal(0, 0.2, 160)).to_numpy()
AMOUNT = np.exp(SCORE)
QUICK = {"preset": "fast", "max_steps": 5, "hidden_size": 4}
FITS = {
    "default": (Regressor(max_steps=5, hidden_size=4), SCORE),
    "zeros": (Regressor(support=(0, None), **QUICK), AMOUNT * (SCORE > -0.5)),
    "accrued": (Regressor(exposure="years", **QUICK), AMOUNT * (SCORE > -0.5)),
    "counts": (Regressor(exposure="years", order_by="week", **QUICK), RNG.poisson(AMOUNT)),
    "censored": (Regressor(**QUICK), censored(AMOUNT, np.where(X["years"] < 1.8, AMOUNT, np.inf))),
    "conformal": (Regressor(members=["linear"], conformal=True, group_by="site"), SCORE),
    "flow": (Regressor("nsf", max_steps=5, column_kinds={"week": "categorical"}), SCORE),
    "classes": (Classifier(class_weight={True: 3}, cv=3, **QUICK), SCORE > 0),
}


def answers(model):
    dist = model.predict_dist(X[:9])
    return dist.probabilities if isinstance(model, Classifier) else np.stack([dist.mean, dist.std])


@pytest.mark.parametrize("name", FITS)
def test_a_saved_recipe_repeats_an_unseeded_fit(name, tmp_path):
    estimator, y = FITS[name]
    model = clone(estimator).fit(X, y)
    model.save(tmp_path / "first")
    recipe = load(tmp_path / "first").recipe_
    assert recipe == model.recipe_ == pickle.loads(pickle.dumps(recipe))
    again = clone(type(model)(recipe=recipe)).fit(X, y)
    assert again.recipe_ == recipe
    again.save(tmp_path / "second")
    np.testing.assert_array_equal(answers(load(tmp_path / "second")), answers(model))


@pytest.fixture(scope="module")
def model():
    return Regressor(random_state=0, **QUICK).fit(X, SCORE)


def test_a_recipe_leaves_no_choice_open(model):
    networks, trees, *linear = model.recipe_.stack.members
    assert (networks.plan.steps, networks.plan.hidden_dims) == (5, (4, 4))
    assert model.recipe_.shape.kind == "amounts"
    for part in (trees, *linear, model.recipe_.stack.weighing):
        assert None not in vars(part).values()
    with pytest.raises(FrozenInstanceError):
        model.recipe_.seed = 1


def test_an_edit_changes_the_fit(model):
    recipe = model.recipe_
    networks, trees, *others = recipe.stack.members
    stacks = [
        replace(recipe.stack, weighing=replace(recipe.stack.weighing, prior_rows=100.0)),
        replace(recipe.stack, members=(networks, replace(trees, num_leaves=2), *others)),
        replace(recipe.stack, members=(replace(networks, plan=replace(networks.plan, steps=9)),)),
    ]
    for edited in (replace(recipe, seed=1), *(replace(recipe, stack=stack) for stack in stacks)):
        again = Regressor(recipe=edited).fit(X, SCORE)
        assert again.recipe_ == edited
        assert not np.allclose(answers(again), answers(model))


def test_a_keyword_that_tunes_cannot_go_with_a_recipe(model):
    with pytest.raises(ValueError, match="max_steps cannot go with a recipe"):
        Regressor(recipe=model.recipe_, max_steps=9).fit(X, SCORE)
    with pytest.raises(ValueError, match="another kind of outcome"):
        Classifier(recipe=model.recipe_).fit(X, SCORE > 0)


@pytest.mark.parametrize(
    "estimator",
    [SVR(C=10), RandomForestRegressor(20), make_pipeline(StandardScaler(), KNeighborsRegressor())],
    ids=lambda estimator: type(estimator).__name__,
)
def test_a_scikit_learn_regressor_can_be_a_member(estimator):
    def fit():
        model = Regressor(members=["linear", estimator], preset="fast", random_state=0)
        return model.fit(X[["x"]], SCORE, sample_weight=X["years"])

    model, new = fit(), pd.DataFrame({"x": np.linspace(-1.5, 1.5, 50)})
    assert model.member_weights_[type(estimator).__name__.lower()] > 0.1
    assert np.abs(model.predict(new) - np.sin(3 * new["x"])).mean() < 0.2
    np.testing.assert_array_equal(
        fit().predict(new), pickle.loads(pickle.dumps(model)).predict(new)
    )
    assert not hasattr(estimator, "n_features_in_")


def test_a_regressor_serves_zeros_and_counts_too():
    for y, keywords in (
        (AMOUNT * (SCORE > -0.5), {}),
        (RNG.poisson(AMOUNT), {"exposure": "years"}),
    ):
        model = Regressor(members=[SVR(C=10)], random_state=0, **keywords).fit(X[["x", "years"]], y)
        assert np.corrcoef(model.predict(X), AMOUNT)[0, 1] > 0.4


@pytest.mark.parametrize("estimator", [LogisticRegression(), SVC()])
def test_a_scikit_learn_classifier_can_be_a_member(estimator):
    labels = np.digitize(X["x"], [-0.5, 0.5])
    assert Classifier(members=[estimator], random_state=0).fit(X, labels).score(X, labels) > 0.85
    with pytest.raises(ValueError, match="is a classifier"):
        Regressor(members=[estimator]).fit(X, SCORE)


def test_a_model_with_another_library_s_estimator_is_not_saved(tmp_path):
    model = Regressor(members=[SVR()]).fit(X, SCORE)
    with pytest.raises(ValueError, match=r"SVR.*pickle"):
        model.save(tmp_path / "model")
    assert not list(tmp_path.iterdir())


def test_a_recipe_from_plain_amounts_finds_the_zeros_of_another_table():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(200, 2))
    y = X[:, 0] + rng.normal(size=200) / 3
    recipe = Regressor(members=["linear"], random_state=0).fit(X, y).recipe_
    recipe = replace(recipe, events=Regressor(members=["linear"]).draft_recipe().stack)
    assert Regressor(recipe=recipe).fit(X, (rng.random(200) < 0.6) * np.exp(y)).atoms_ == [0]
    assert Regressor(recipe=recipe).fit(X, np.column_stack([y, y**2])).predict(X).shape == (200, 2)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_recipe_for_more_folds_than_there_are_keeps_to_those_there_are():
    X = np.random.default_rng(1).normal(size=(200, 2))
    recipe = Regressor(members=["networks"], max_steps=5, random_state=0).fit(X, X[:, 0]).recipe_
    assert recipe.stack.members[0].plan.n_folds > 1
    model = Regressor(recipe=recipe).fit(X[:150], X[:150, 0], validation_data=(X[150:], X[150:, 0]))
    assert np.isfinite(model.predict_dist(X).log_prob(X[:, 0])).all()
