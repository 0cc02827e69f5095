"""Rows in a hole, between clusters or past an edge are flagged, and get wider answers."""

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from priorflow import Classifier, Regressor, load
from priorflow.members import Sampled
from priorflow.members.networks.heads import MixtureHead
from priorflow.members.networks.sampling import _Prepared
from priorflow.table.familiarity import Familiarity
from priorflow.target.target import Target


def flagged(training, new):
    training, new = (
        ((each - training.mean(0)) / training.std(0)).astype(np.float32) for each in (training, new)
    )
    causes = Familiarity.fit(training).causes(new, ["x"] * new.shape[1])
    return np.any([cause.rows for cause in causes], 0)


def bump(x):
    return np.sin(2 * x) + np.exp(-4 * x**2)


@pytest.fixture(scope="module")
def with_a_gap():
    rng = np.random.default_rng(0)
    x = rng.uniform(1, 3, 300) * rng.choice([-1, 1], 300)
    X, y = np.c_[x, rng.normal(size=300)], bump(x) + 0.1 * rng.normal(size=300)
    members = ["trees", "forest"]
    return [
        Regressor(members=own, random_state=0).fit(X, y) for own in (members, [*members, "sampled"])
    ]


def test_the_sampled_networks_widen_a_gap_and_leave_the_rest(with_a_gap):
    rng = np.random.default_rng(1)
    inside, usual = rng.uniform(-0.7, 0.7, 400), rng.uniform(1.1, 2.9, 400)
    losses = {}
    for name, x in {"inside": inside, "usual": usual}.items():
        X, y = np.c_[x, rng.normal(size=400)], bump(x) + 0.1 * rng.normal(size=400)
        losses[name] = [-model.predict_dist(X).log_prob(y).mean() for model in with_a_gap]
    assert losses["inside"][1] < losses["inside"][0] - 0.3
    assert losses["usual"][1] < losses["usual"][0] + 0.05
    near, within, beyond = with_a_gap[1].predict_dist([[2, 0], [0, 0], [6, 0]]).epistemic_std
    assert min(within, beyond) > 3 * near


def test_rows_in_one_gap_err_together(with_a_gap):
    draws = with_a_gap[1].predict_dist([[0, 0], [0.05, 0]]).sample(2000, random_state=0, joint=True)
    assert np.corrcoef(draws.T)[0, 1] > 0.4


def test_an_answer_is_the_same_alone_and_after_saving(with_a_gap, tmp_path):
    model, X = with_a_gap[1], np.c_[np.linspace(-5, 5, 41), np.zeros(41)]
    model.save(tmp_path / "m")
    alone = [load(tmp_path / "m").predict_dist(X[[row]]).quantile(0.9)[0] for row in (3, 20, 29)]
    np.testing.assert_allclose(alone, model.predict_dist(X).quantile(0.9)[[3, 20, 29]], 1e-9)
    assert sum(model.member_weights_.values()) == pytest.approx(1)


def test_the_default_has_them_unless_weights_are_certain():
    def has_them(model):
        return any(isinstance(member, Sampled) for member in model.draft_recipe().stack.members)

    assert has_them(Regressor())
    assert not has_them(Regressor(weight_uncertainty=False))


def test_a_subclass_with_its_own_learn_is_refused():
    class Own(Sampled):
        def learn(self, examples, rng):
            return None

    with pytest.raises(TypeError, match="subclass Member"):
        Regressor(members=[Own()]).fit(np.arange(20.0)[:, None], np.arange(20.0))


def test_the_gradient_by_hand_is_autograd_s():
    rng = np.random.default_rng(0)
    likelihood = _Prepared(MixtureHead(Target.fit(rng.normal(size=50), None, (-np.inf, np.inf)), 2))
    outputs = torch.tensor(rng.normal(size=(3, 7, 8)), requires_grad=True)
    y, weights = torch.tensor(rng.normal(size=(7, 1))).expand(7, 3), torch.tensor(rng.random(7))
    by_hand = likelihood.log_prob(outputs, y)
    plain = torch.stack([likelihood.log_prob(chain, y) for chain in outputs])
    gradients = [
        torch.autograd.grad((each @ weights).sum(), outputs)[0] for each in (by_hand, plain)
    ]
    torch.testing.assert_close(by_hand, plain)
    torch.testing.assert_close(*gradients)


@settings(max_examples=15, deadline=None, derandomize=True)
@given(st.integers(0, 2**32 - 1), st.integers(1, 12), st.sampled_from([400, 2000]))
def test_few_ordinary_rows_are_flagged(seed, n_columns, n_rows):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows + 3000, n_columns)) @ rng.normal(size=(n_columns, n_columns))
    X[:, ::3], X[:, 1::3] = np.round(4 * X[:, ::3]), np.abs(X[:, 1::3])
    assert flagged(X[:n_rows], X[n_rows:]).mean() <= 0.03


def test_a_hole_in_one_column_is_seen():
    X = np.random.default_rng(0).normal(size=(600, 5))
    is_held = np.abs(X[:, 2]) < 0.43
    assert flagged(X[~is_held], X[is_held]).mean() > 0.9


def test_a_missing_level_is_a_hole_but_a_grid_s_own_step_is_not():
    levels = np.repeat([0.0, 1, 2, 4, 5], 40)[:, None]
    assert flagged(levels, np.array([[3], [1.5], [2], [4]])).tolist() == [True, False, False, False]


def test_the_middle_of_a_ring_is_seen_though_no_column_has_a_hole():
    rng = np.random.default_rng(0)
    angles = rng.uniform(0, 2 * np.pi, 1600)
    ring = np.c_[np.cos(angles), np.sin(angles)] + 0.05 * rng.normal(size=(1600, 2))
    assert flagged(ring[:600], rng.uniform(-0.2, 0.2, (100, 2))).all()
    assert flagged(ring[:600], ring[600:]).mean() < 0.03


def test_gaps_that_are_rare_in_each_column_but_common_in_a_row_are_familiar():
    X = pd.DataFrame(np.random.default_rng(0).normal(size=(300, 12)))
    holed = X.mask(np.arange(300)[:, None] % 75 == np.arange(12))
    model = Classifier(members=["linear"], random_state=0).fit(holed, X[0] > 0)
    assert model.is_unfamiliar(holed).mean() < 0.03
