import numpy as np
import pandas as pd
import pytest
import scoringrules
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from experiments.errors import PipelineError
from experiments.fitting import Recipe, load_method, run_final
from experiments.methods.base import Problem, Rows
from experiments.methods.columns import conform
from experiments.methods.normal_mixture import NormalMixture
from experiments.scoring import run_evaluation
from priorflow.metrics import crps

KINDS = {"x": "numeric", "site": "categorical", "day": "date"}
CONTINUOUS = Problem("regression", KINDS, seed=0)
GRID = Problem("regression", KINDS, seed=0, grid_step=0.5, grid_origin=0.25)
TREES = {"max_trees": 60, "learning_rate": 0.1}
NUMBERS_ONLY = ("ngboost", "lightgbm_quantiles", "boosted_mixture", "gaussian_process")
METHODS = {
    "linear": ("linear:Linear", {}),
    "deep_ensemble": ("networks:Networks", {"members": 2, "max_steps": 80}),
    "mc_dropout": ("networks:Networks", {"dropout": 0.1, "draws": 10, "max_steps": 80}),
    "ngboost": ("ngboost_trees:NGBoost", TREES),
    "catboost": ("catboost_trees:CatBoost", TREES),
    "lightgbm": ("lightgbm_trees:LightGBM", {"learning_rate": 0.1, "patience": 10}),
    "lightgbm_quantiles": ("lightgbm_quantiles:LightGBMQuantiles", {"min_data_in_leaf": 8}),
    "boosted_mixture": ("boosted_mixture:BoostedMixture", {"min_data_in_leaf": 8}),
    "gaussian_process": ("gaussian_process:GaussianProcess", {}),
    "tabm": ("tabm_network:TabM", {"members": 2, "hidden_size": 16, "n_bins": 4, "max_steps": 120}),
    "ensemble": ("supervised:Supervised", {"preset": "fast", "max_steps": 20}),
    "bayesian_mlp": ("supervised:Supervised", {"model": "bayesian_mlp", "max_steps": 80}),
}


@given(st.floats(-30, 30), st.floats(0.01, 0.99))
def test_a_mixture_agrees_with_scipy(y, level):
    means, sds = np.array([[-1.0], [2.0]]), np.array([[0.5], [1.5]])
    dist, each = NormalMixture(means, sds, CONTINUOUS), stats.norm(means, sds)
    assert dist.log_prob([y]) == pytest.approx(np.log(each.pdf(y).mean()))
    assert dist.cdf([[y], [y]]) == pytest.approx(np.full((2, 1), each.cdf(y).mean()))
    assert each.cdf(dist.quantile(level)).mean() == pytest.approx(level)
    expected = scoringrules.crps_mixnorm(y, means[:, 0], sds[:, 0])
    assert crps(dist, [y]) == pytest.approx(expected, rel=0.01)


def test_on_a_grid_a_value_is_scored_by_its_bins_mass():
    dist = NormalMixture([[-1.0], [2.0]], [[1e-4], [1.5]], GRID)
    values = (0.25 + 0.5 * np.arange(-40, 40))[:, None]
    masses = 0.5 * np.exp(dist.log_prob(values))
    assert masses.sum() == pytest.approx(1)
    assert dist.cdf(values) == pytest.approx(masses.cumsum(axis=0))
    assert dist.cdf(values + 0.4) == pytest.approx(dist.cdf(values))
    assert dist.quantile(0.8) == values[np.argmax(dist.cdf(values) >= 0.8)]
    spike = NormalMixture([0.75], 1e-6, GRID)
    assert spike.log_prob([0.75]) == pytest.approx(-np.log(0.5))
    assert np.isfinite(spike.log_prob([[-1e3], [1e3]])).all()


def rows(n, seed, task):
    rng = np.random.default_rng(seed)
    x, site = rng.normal(size=n), rng.choice(["a", "b"], n)
    y = 500 + 100 * (x + (site == "a") + 0.3 * rng.normal(size=n))
    days = pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(0, 99, n), "D")
    X = pd.DataFrame({"x": x, "site": site, "day": days})
    X.loc[0, "x"], X.loc[1, "site"], X.loc[2, "day"] = np.nan, None, pd.NaT
    X.loc[3, "site"] = f"only in table {seed}"
    labels = np.where(y > 550, "high", "low").astype(object)
    return Rows(conform(X, KINDS), y if task == "regression" else labels)


def scores_of(name, problem, test):
    method, params = METHODS[name]
    if name.endswith("boost"):
        pytest.importorskip(name)
    recipe = Recipe(name, f"experiments.methods.{method}", params, problem)
    record, model = run_final(recipe, rows(200, 0, problem.task), rows(60, 1, problem.task))
    assert record["state"] == "complete", record["error"]
    about = pd.DataFrame({"has_twin": np.zeros(len(test.y), bool)})
    return run_evaluation(record, model, test, rows(200, 0, problem.task), about, {})[0]["scores"]


@pytest.mark.parametrize("name", METHODS)
def test_regression_beats_ignoring_the_features_and_repeats(name):
    test = rows(60, 2, "regression")
    first, second = (scores_of(name, CONTINUOUS, test) for _ in range(2))
    noise, marginal = (stats.norm(scale=sd).entropy() for sd in (30, test.y.std()))
    assert noise - 0.3 < first["nll"] < marginal - 0.3
    assert first == second


@pytest.mark.parametrize("name", [name for name in METHODS if name not in NUMBERS_ONLY])
def test_classification_beats_ignoring_the_features(name):
    problem = Problem("classification", KINDS, seed=0, classes=("absent", "high", "low"))
    scores = scores_of(name, problem, rows(60, 2, "classification"))
    assert scores["accuracy"] > 0.75
    assert scores["nll"] < 0.55


@pytest.mark.parametrize(
    ("method", "params"),
    [
        ("gaussian_mixture:GaussianMixture", {"max_components": 4}),
        ("density:Density", {"model": "nsf", "n_blocks": 1, "max_steps": 100}),
        ("zuko_nsf:ZukoNSF", {"n_blocks": 1, "max_steps": 100, "learning_rate": 0.1}),
    ],
)
def test_a_density_is_normalised_in_the_tables_units(method, params, tmp_path):
    def table(seed):
        rng = np.random.default_rng(seed)
        return Rows(pd.DataFrame({"x": rng.normal(rng.choice([0, 60], 300), 10)}), None)

    problem = Problem("density", {"x": "numeric"}, seed=0)
    recipe = Recipe("", f"experiments.methods.{method}", params, problem)
    record, model = run_final(recipe, table(0), table(1))
    (tmp_path / "model").write_bytes(model)
    x = np.linspace(-200, 260, 4000)
    density = np.exp(load_method(record, tmp_path / "model").score_samples(pd.DataFrame({"x": x})))
    assert np.trapezoid(density, x) == pytest.approx(1, abs=0.01)
    assert record["validation_nll"] < stats.norm(scale=table(1).X["x"].std()).entropy()


@pytest.mark.parametrize("exchangeable", [True, False])
def test_the_ensemble_gets_all_the_rows_unless_their_order_matters(exchangeable, monkeypatch):
    problem = Problem("regression", KINDS, seed=0, exchangeable=exchangeable)
    params = {"preset": "fast", "max_steps": 2, "members": ["networks"]}
    method = Recipe("", "experiments.methods.supervised:Supervised", params, problem).build()
    calls, real_fit = [], method.estimator.fit
    monkeypatch.setattr(
        method.estimator, "fit", lambda X, y, **more: calls.append(len(X)) or real_fit(X, y, **more)
    )
    method.fit_final(rows(40, 0, "regression"), rows(10, 1, "regression"), lambda *_: None)
    assert calls == [50 if exchangeable else 40]


@pytest.mark.parametrize(
    ("method", "params", "message"),
    [
        ("supervised:Supervised", {"hiden_size": 3}, "did you mean 'hidden_size'"),
        ("supervised:Supervised", {"prior_pi": 1.5}, "prior_pi"),
        ("linear:Linear", {"depth": 3}, "depth"),
        ("linear:Lasso", {}, "Lasso"),
        ("gaussian_mixture:GaussianMixture", {}, "does not do regression"),
    ],
)
def test_a_wrong_setting_is_named(method, params, message):
    with pytest.raises(PipelineError, match=message):
        Recipe("models.m", f"experiments.methods.{method}", params, CONTINUOUS).build()
