import lightgbm
import numpy as np
import pytest

from priorflow.members.booster_text import is_whole
from priorflow.members.packed_trees import PackedTrees


def boosted(n_leaves, n_classes, seed):
    rng = np.random.default_rng(seed)
    X = np.column_stack([rng.normal(size=(1500, 3)).round(1), rng.integers(70, size=(1500, 2))])
    y = X[:, 0] * X[:, 1] + rng.normal(size=70)[X[:, 3].astype(int)] + rng.normal(size=1500)
    options = {"num_leaves": n_leaves, "min_data_in_leaf": 2, "min_data_per_group": 5}
    if n_classes > 1:
        y = np.digitize(y, [-1, 1])
        options |= {"objective": "multiclass", "num_class": n_classes}
    table = lightgbm.Dataset(X[:1000], y[:1000], categorical_feature=[3, 4])
    booster = lightgbm.train(options | {"verbose": -1, "num_threads": 1}, table, 30)
    X[-20:, 3] = np.arange(70, 270, 10)  # levels that no tree has seen
    return booster, X.astype(np.float32)


@pytest.mark.parametrize("n_classes", [1, 3])
@pytest.mark.parametrize("n_leaves", [2, 8, 9, 31, 64])
def test_it_gives_the_scores_that_lightgbm_gives(n_leaves, n_classes):
    booster, X = boosted(n_leaves, n_classes, seed=n_leaves)
    expected = booster.predict(X, raw_score=True).reshape(len(X), -1)
    scores = PackedTrees.of(booster.model_to_string()).scores(X, n_classes)
    np.testing.assert_allclose(scores, expected, atol=1e-12)


def test_trees_without_a_split_count_too():
    X, y = np.arange(60.0)[:, None], np.repeat([0, 1], 30)  # the third class never occurs
    options = {"objective": "multiclass", "num_class": 3, "verbose": -1, "num_threads": 1}
    booster = lightgbm.train(options, lightgbm.Dataset(X, y), 5)
    assert "num_leaves=1\n" in booster.model_to_string()
    assert is_whole(booster.model_to_string())
    scores = PackedTrees.of(booster.model_to_string()).scores(X, 3)
    np.testing.assert_allclose(scores, booster.predict(X, raw_score=True), atol=1e-12)


def test_large_trees_are_left_to_lightgbm():
    assert PackedTrees.of(boosted(65, 1, seed=0)[0].model_to_string()) is None


@pytest.mark.parametrize("n_classes", [1, 3])
def test_what_lightgbm_writes_counts_as_whole(n_classes):
    assert is_whole(boosted(31, n_classes, seed=0)[0].model_to_string())
