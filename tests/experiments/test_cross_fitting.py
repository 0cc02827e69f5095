"""Pooled folds and their recalibration, and the mathematics of the peers."""

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats
from sklearn.gaussian_process import GaussianProcessRegressor, kernels

from experiments.errors import PipelineError
from experiments.fitting import Recipe, load_method, run_final
from experiments.methods import recalibration
from experiments.methods.base import Problem, Rows
from experiments.methods.boosted_mixture import BoostedMixture
from experiments.methods.cross_fitted import cut_folds
from experiments.methods.gaussian_process import GaussianProcess
from experiments.methods.lightgbm_quantiles import LightGBMQuantiles
from experiments.methods.networks import Networks
from experiments.methods.normal_mixture import NormalMixture
from experiments.methods.recalibration import Pooled, Stretch
from priorflow.stack import fitting

PLAIN = Problem("regression", {"x": "numeric"}, seed=0)
GRID = Problem("regression", {"x": "numeric"}, seed=0, grid_step=0.5, grid_origin=0.25)
STRETCH = Stretch([0.8, 4.0], [0.9, 0.1])


def rows(n, seed, noise=lambda x, rng: 0.3 * rng.normal(size=len(x))):
    rng = np.random.default_rng(seed)
    x = rng.uniform(-2, 2, n)
    return Rows(pd.DataFrame({"x": x}), np.sin(2 * x) + noise(x, rng))


def ignore(*_):
    pass


@given(st.integers(2, 40), st.integers(1, 10), st.integers(2, 6))
def test_every_row_is_held_out_once_and_never_learned_from_then(n_train, n_held, n_folds):
    train, validation = rows(n_train, 0), rows(n_held, 1)
    everything = np.sort(train.plus(validation).y)
    folds = cut_folds(train, validation, n_folds)
    for old, held in folds:
        assert np.array_equal(np.sort(old.plus(held).y), everything)
    if n_folds <= n_train:
        assert np.array_equal(np.sort(np.concatenate([held.y for _, held in folds])), everything)


def test_copies_of_a_row_are_held_out_together():
    copies = np.random.default_rng(0).permutation(np.arange(40).repeat(3))
    folds = cut_folds(rows(40, 0).take(copies), rows(10, 1), 5, copies)
    assert [len(held.y) for _, held in folds] == [10, 30, 30, 30, 30]
    for old, held in folds:
        assert not np.isin(held.y, old.y).any()


@given(st.floats(-20, 20), st.floats(0.01, 0.99))
def test_a_pool_of_normals_agrees_with_scipy(y, level):
    pool = Pooled([NormalMixture([m], s, PLAIN) for m, s in ((0, 1), (2, 3))], STRETCH, PLAIN)
    each, shares = stats.norm([0, 0, 2, 2], [0.8, 4, 2.4, 12]), np.array([0.45, 0.05, 0.45, 0.05])
    assert pool.log_prob([y]) == pytest.approx(np.log(shares @ each.pdf(y)))
    assert pool.cdf([[y], [y]]) == pytest.approx(np.full((2, 1), shares @ each.cdf(y)))
    assert shares @ each.cdf(pool.quantile(level)) == pytest.approx(level, abs=1e-5)
    assert pool.std**2 == pytest.approx(shares @ each.var() + 1)
    assert pool.epistemic_std == pytest.approx(1)


def test_a_pool_widens_where_its_folds_disagree_and_only_there():
    def folds(apart):
        return [NormalMixture([mean], 1.0, PLAIN) for mean in (-apart, apart)]

    stretch = recalibration.narrowed_for_a_pool(Stretch([1.0, 2.0], [1.0, 0.0]), folds(0.4))
    assert Pooled(folds(0.4), stretch, PLAIN).std == pytest.approx(0.92)
    low, high = Pooled(folds(10), stretch, PLAIN).interval(0.9)
    assert low < -10 < 10 < high


def test_lightgbms_own_folds_keep_copies_together(tmp_path):
    copies = np.arange(150).repeat(4)
    noisy = rows(150, 0, lambda x, rng: rng.normal(size=len(x))).take(copies)
    method = "experiments.methods.lightgbm_trees:LightGBM"
    params = {"min_data_in_leaf": 2, "learning_rate": 0.3, "num_leaves": 64, "patience": 5}
    recipe = Recipe("", method, params, PLAIN, copies=copies)
    record, saved = run_final(recipe, noisy.take(np.arange(480)), noisy.take(np.arange(480, 600)))
    (tmp_path / "model").write_bytes(saved)
    assert load_method(record, tmp_path / "model").predict_dist(noisy.X[:1]).std > 0.8


def test_neural_peers_find_two_modes():
    def two_modes(x, rng):
        return rng.choice([-3, 3], len(x)) + 0.5 * rng.normal(size=len(x))

    nlls = []
    for components in (None, 1):
        method = Networks(PLAIN, max_steps=200, hidden_size=16, components=components)
        method.fit(rows(400, 0, two_modes), rows(100, 1, two_modes), ignore)
        nlls.append(method.nll(rows(300, 2, two_modes)))
    assert nlls[0] < nlls[1] - 0.4


def test_on_a_grid_a_pool_keeps_all_its_mass_and_a_sharp_bin():
    pool = Pooled([NormalMixture([m], s, GRID) for m, s in ((0, 0.1), (2, 1))], STRETCH, GRID)
    values = (0.25 + 0.5 * np.arange(-80, 80))[:, None]
    masses = 0.5 * np.exp(pool.log_prob(values))
    assert masses.sum() == pytest.approx(1)
    assert pool.cdf(values + 0.4) == pytest.approx(masses.cumsum(axis=0))
    assert pool.quantile(0.8) == values[np.argmax(pool.cdf(values) >= 0.8)]
    sharp = Pooled([NormalMixture([m], 1e-3, GRID) for m in (0.6, 0.9)], Stretch(), GRID)
    assert sharp.log_prob([0.75]) == pytest.approx(-np.log(0.5))


def test_the_stretch_and_the_temperature_undo_a_known_miscalibration():
    rng = np.random.default_rng(0)
    too_sure = NormalMixture(np.zeros(4000), 0.5, PLAIN)
    log_probs = recalibration.stretched_log_probs(too_sure, rng.normal(size=4000), PLAIN)
    stretch, nll = recalibration.best_stretch(log_probs)
    assert stretch.scales[0] == pytest.approx(2, rel=0.13)
    assert nll == pytest.approx(stats.norm.entropy(), abs=0.05)

    logits = rng.normal(size=(8000, 3))
    labels = (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)
    too_sure = special.softmax(2 * logits, axis=1)
    temperature, nll = recalibration.best_temperature(too_sure, labels)
    assert temperature == pytest.approx(2, rel=0.1)
    expected = special.softmax(2 * logits / temperature, axis=1)
    np.testing.assert_allclose(recalibration.tempered(too_sure, temperature), expected)
    assert nll == pytest.approx(-np.log(expected[np.arange(8000), labels]).mean())


@pytest.mark.parametrize("task", ["regression", "classification", "density"])
def test_a_saved_pool_answers_as_the_fitted_one(task, tmp_path):
    def labelled(each):
        labels = np.where(each.y > 0, "up", "down").astype(object)
        return each._replace(y={"regression": each.y, "classification": labels}.get(task))

    classes = ("down", "up") if task == "classification" else ()
    problem = Problem(task, {"x": "numeric"}, seed=0, classes=classes)
    method = "gaussian_mixture:GaussianMixture" if task == "density" else "linear:Linear"
    recipe = Recipe("", f"experiments.methods.{method}", {}, problem, folds=3)
    train, validation, test = (labelled(rows(n, n)) for n in (80, 20, 10))
    record, saved = run_final(recipe, train, validation)
    (tmp_path / "model").write_bytes(saved)
    fitted, loaded = recipe.build(), load_method(record, tmp_path / "model")
    assert fitted.fit_final(train, validation, ignore) == record["validation_nll"]
    assert len(loaded.members) == 3
    assert loaded.nll(test) == fitted.nll(test)


def test_a_bound_that_the_stretch_would_cross_is_refused():
    method = "experiments.methods.supervised:Supervised"
    with pytest.raises(PipelineError, match="`support` needs a model without `folds`"):
        Recipe("", method, {"support": [0, None]}, PLAIN, folds=5).build()


def test_the_gaussian_process_agrees_with_scikit_learns():
    train, test, ours = rows(60, 0), rows(9, 1), GaussianProcess(PLAIN)
    ours.fit(train, test, ignore)
    noise, rough, smooth, length = np.exp(ours.logs)
    kernel = rough * kernels.Matern(length, nu=0.5) + kernels.WhiteKernel(noise)
    kernel += smooth * kernels.Matern(length * 5**0.5, nu=2.5)
    theirs = GaussianProcessRegressor(kernel, optimizer=None, normalize_y=True)
    theirs.fit(ours.x.numpy(), train.y)
    mean, sd = theirs.predict(ours.encoder.transform(test.X), return_std=True)
    dist = ours.predict_dist(test.X)
    assert np.stack([dist.mean, dist.std]) == pytest.approx(np.stack([mean, sd]), abs=1e-4)
    point, steps = ours.logs + 0.5, 1e-5 * np.eye(4)
    slopes = [
        (ours.loss_and_slope(point + h)[0] - ours.loss_and_slope(point - h)[0]) / 2e-5
        for h in steps
    ]
    assert ours.loss_and_slope(point)[1] == pytest.approx(slopes, abs=1e-5)


def test_the_boosted_mixture_has_autograds_slopes_and_finds_two_modes():
    def two_modes(x, rng):
        return rng.choice([-3, 3], len(x)) + 0.5 * rng.normal(size=len(x))

    method = BoostedMixture(PLAIN, num_leaves=4)
    method.fit(rows(800, 0, two_modes), rows(200, 1, two_modes), ignore)
    assert method.nll(rows(500, 2, two_modes)) < stats.norm(scale=0.5).entropy() + np.log(2) + 0.25

    outputs, y = np.random.default_rng(0).normal(size=(5, 6)), np.linspace(-1, 1, 5)
    point = torch.tensor(outputs + method.start, requires_grad=True)
    logits, means, log_sds = point.chunk(3, 1)
    mixture = torch.distributions.MixtureSameFamily(
        torch.distributions.Categorical(logits=logits),
        torch.distributions.Normal(means, log_sds.exp()),
    )
    (-mixture.log_prob(torch.tensor(y)).sum()).backward()
    assert method.slopes_and_information(outputs, y)[0] == pytest.approx(point.grad.numpy())


def test_conformalised_quantiles_cover_where_the_noise_is_low_and_where_it_is_high():
    def uneven(x, rng):
        return np.where(x > 0, 2.0, 0.3) * rng.normal(size=len(x))

    method, test = LightGBMQuantiles(PLAIN, num_leaves=4), rows(3000, 2, uneven)
    method.fit(rows(1500, 0, uneven), rows(500, 1, uneven), ignore)
    low, high = method.predict_dist(test.X).interval(0.9)
    coverage = pd.Series((low < test.y) & (test.y < high)).groupby(test.X["x"] > 0).mean()
    assert coverage.between(0.83, 0.985).all()


def ablated(without, **params):
    params = {"without": without, "preset": "fast", "max_steps": 10} | params
    method = Recipe("", "experiments.methods.ablated:Ablated", params, PLAIN).build()
    method.fit_final(rows(120, 0), rows(30, 1), ignore)
    return method.estimator


def width_of(estimator):
    predictor = estimator._forecast.predictor
    while not hasattr(predictor, "pooling"):
        predictor = predictor.predictor
    return predictor.pooling.width


def test_an_ablation_removes_its_part_and_leaves_the_library_as_it_was():
    before = dict(vars(fitting))
    assert ablated("trees").member_weights_.keys() == {"networks", "linear"}
    cheap = {"members": ["trees", "linear"], "max_steps": None}
    equal = ablated("stacking", **cheap)
    assert [member.name for member in equal.recipe_.stack.members] == ["trees", "linear", "linear"]
    assert equal.member_weights_ == pytest.approx({"trees": 1 / 3, "linear": 2 / 3}, abs=0.01)
    widths = [width_of(ablated(part, **cheap)) for part in ("calibration", None)]
    assert widths[0] == 1 != widths[1]
    assert vars(fitting) == before


def test_the_gaussian_process_can_weigh_the_far_corner_of_its_bounds_on_twins():
    rng = np.random.default_rng(0)
    method = GaussianProcess(Problem("regression", {}, seed=0))
    method.x = torch.tensor(np.repeat(rng.normal(size=(50, 8)), 4, axis=0))
    method.x[:, 0] = torch.tensor(rng.normal(size=200))
    method.y = torch.tensor(rng.normal(size=(200, 1)))
    loss, slope = method.loss_and_slope(np.array([-12.0, 7.0, 7.0, 7.0, *[-12.0] * 7]))
    assert np.isfinite([loss, *slope]).all()
