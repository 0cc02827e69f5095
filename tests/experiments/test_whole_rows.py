"""The peers that generate rows, and the metrics of draws and filled gaps."""

import numpy as np
import pandas as pd
import pytest

from experiments import whole_rows
from experiments.methods.adversarial_forest import AdversarialForest
from experiments.methods.base import Problem, Rows
from experiments.methods.gaussian_copula import GaussianCopula

PEERS = [GaussianCopula, lambda problem: AdversarialForest(problem, n_trees=15, max_rounds=2)]


def table(seed):
    a, noise = np.random.default_rng(seed).normal(size=(2, 400))
    return pd.DataFrame({"a": a, "b": 10 * (a + 0.5 * noise)})


def fitted(peer, X, kinds):
    method = peer(Problem("density", kinds, seed=0))
    method.fit(Rows(X, None), Rows(X, None), print)
    return method


@pytest.mark.parametrize("peer", PEERS)
def test_a_peers_density_is_normalised_and_its_draws_are_scored(peer):
    method = fitted(peer, table(0), dict.fromkeys("ab", "numeric"))
    grid = np.stack(np.meshgrid(np.arange(-5, 5, 0.07), np.arange(-55, 55, 0.7)), -1).reshape(-1, 2)
    density = np.exp(method.score_samples(pd.DataFrame(grid, columns=["a", "b"])))
    assert density.sum() * 0.07 * 0.7 == pytest.approx(1, abs=0.05)
    assert whole_rows.detection_auc(None, None, table(1), method) < 0.62
    assert whole_rows.detection_auc(None, None, table(1) * [1, -1], method) > 0.8
    assert whole_rows.imputation_error(None, None, table(1), method) is None


@pytest.mark.parametrize("peer", PEERS)
def test_a_peer_draws_labels_and_gaps(peer):
    X = table(0).assign(kind=lambda rows: np.where(rows["a"] > 0, "up", "down"))
    X["b"] = X["b"].mask(X.index % 4 == 0)
    drawn = fitted(peer, X, {"a": "numeric", "b": "numeric", "kind": "categorical"}).sample(1000, 0)
    assert drawn["b"].isna().mean() == pytest.approx(0.25, abs=0.06)
    assert ((drawn["a"] > 0) == (drawn["kind"] == "up")).mean() > 0.7
