import numpy as np
import pytest
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

from priorflow import Classifier, Regressor

SMALL = {"preset": "fast", "n_members": 2, "hidden_size": 16, "max_steps": 30, "random_state": 0}
MINIBATCHES = {
    "check_sample_weight_equivalence_on_dense_data": "a repeated row changes the minibatches"
}


@pytest.mark.parametrize("estimator", [Regressor, Classifier])
def test_scikit_learns_checks(estimator):
    results = check_estimator(
        estimator(**SMALL, learning_rate=0.03), expected_failed_checks=MINIBATCHES, on_fail=None
    )
    assert {r["check_name"]: r["exception"] for r in results if r["status"] == "failed"} == {}
    assert sum(r["status"] == "passed" for r in results) > 40


def test_pipelines_and_searches():
    X = np.random.default_rng(0).normal(size=(120, 2))
    pipeline = make_pipeline(StandardScaler(), Regressor(**SMALL, members=["networks"]))
    grid = {"regressor__learning_rate": [1e-6, 0.03]}
    search = GridSearchCV(pipeline, grid, cv=2).fit(X, X[:, 0])
    assert search.best_params_ == {"regressor__learning_rate": 0.03}
    assert cross_val_score(Classifier(**SMALL), X, X[:, 0] > 0, cv=2).min() > 0.8
