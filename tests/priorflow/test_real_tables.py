"""The estimators on tables as they come, and the faults that other libraries have with them."""

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import stats

from priorflow import Classifier, Regressor
from priorflow.members import Networks
from priorflow.plain import pack
from priorflow.table.columns import MAX_EMBEDDED_LEVELS, Signal
from priorflow.table.encoder import Encoder
from priorflow.table.schema import infer_column_kinds

QUICK = {"preset": "fast", "hidden_size": 32, "max_steps": 150, "random_state": 0}
TINY = {"n_members": 2, "hidden_size": 8, "max_steps": 10, "random_state": 0}


def messy_table(n, seed=0):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(
        {
            "size": rng.normal(size=n),
            "gappy": np.where(rng.random(n) < 0.3, np.nan, rng.normal(size=n)),
            "city": rng.choice(["Leeds", "Porto", "007", None], n),
            "grade": pd.Categorical(rng.choice([1, 2, 3], n)),
            "flag": rng.random(n) < 0.5,
            "count": pd.array(rng.choice([1, 2, None], n), dtype="Int64"),
            "day": pd.Timestamp("2021-01-01") + pd.to_timedelta(rng.integers(700, size=n), "D"),
            "constant": 7.0,
            "empty": np.nan,
        }
    )
    signal = X["size"] + 3 * X["gappy"].isna() + 2 * (X["city"] == "Porto") + X["flag"]
    signal += 2 * (X["day"].dt.day_of_week >= 5)
    return X, signal.astype(float) + 0.3 * rng.normal(size=n)


def line(n, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, 2))
    return X, X[:, 0] + 0.3 * rng.normal(size=n)


@pytest.fixture(scope="module")
def model():
    return Regressor(**QUICK | {"max_steps": 300}).fit(*messy_table(1500))


def test_gaps_text_flags_and_dates_are_all_used_and_the_ranges_hold(model):
    X, y = messy_table(600, seed=1)
    dist = model.predict_dist(X)
    low, high = dist.interval(0.9)
    assert np.sqrt(np.mean((dist.mean - y) ** 2)) < 0.4  # ignoring any one effect gives over 0.55
    assert 0.85 < np.mean((low <= y) & (y <= high)) < 0.95
    assert model.is_unfamiliar(X).mean() < 0.02
    assert dist.log_prob(y).mean() > model.baseline_dist(600).log_prob(y).mean() + 1.5


@pytest.mark.parametrize("change", [{"size": 30.0}, {"city": "Oslo"}, {"size": np.nan}])
def test_doubt_grows_away_from_the_training_rows(model, change):
    X, _ = messy_table(50, seed=1)
    usual, odd = model.predict_dist(X), model.predict_dist(X.assign(**change))
    assert np.median(odd.epistemic_std) > 2 * np.median(usual.epistemic_std)
    assert model.is_unfamiliar(X.assign(**change)).all()


def test_columns_match_by_name_and_levels_ignore_case(model):
    X, _ = messy_table(20, seed=1)
    retyped = X[X.columns[::-1]].assign(
        extra=1,
        city=" " + X["city"].str.upper(),
        day=X["day"].astype(str),
        grade=X["grade"].astype(float),
    )
    np.testing.assert_array_equal(model.predict(retyped), model.predict(X))
    assert model.predict(X[:0]).shape == (0,)


def test_bad_input_names_its_column(model):
    X, y = messy_table(20)
    with pytest.raises(ValueError, match=r"lacks.*'city'"):
        model.predict(X.drop(columns="city"))
    with pytest.raises(ValueError, match=r"'size', row 0.*'tall'"):
        model.predict(X.assign(size="tall"))
    with pytest.raises(ValueError, match=r"'size'.*finite"):
        Regressor().fit(X.assign(size=np.inf), y)
    with pytest.raises(ValueError, match=r"'price' is missing.*row 3"):
        Regressor().fit(X, y.rename("price").mask(X.index == 3))
    with pytest.raises(ValueError, match="more than one column named 'size'"):
        Regressor().fit(X[["size", "size"]], y)


@pytest.mark.parametrize("name", ["ensemble", "bayesian_mlp", "wide"])
def test_classifiers_learn_from_a_messy_table(name):
    X, y = messy_table(1300)
    labels = np.array(["low", "mid", "top"])[np.digitize(y, [1.5, 3.5])]
    model = Classifier(name, **QUICK | {"learning_rate": 0.05}).fit(X[:1000], labels[:1000])
    assert model.score(X[1000:], labels[1000:]) > 0.75
    np.testing.assert_allclose(model.predict_proba(X[:9]).sum(1), 1)


def test_a_classifier_is_not_sure_of_noisy_labels_that_it_could_learn_by_heart():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(2300, 6))
    chance = stats.logistic.cdf(X[:, 0] + X[:, 1])
    y = rng.random(len(X)) < chance
    model = Classifier(max_steps=400, random_state=0).fit(X[:300], y[:300])
    ours = stats.bernoulli.logpmf(y, model.predict_proba(X)[:, 1])
    assert (stats.bernoulli.logpmf(y, chance) - ours)[300:].mean() < 0.12


@pytest.mark.parametrize("name", ["bayesian_mlp", "wide", "maf", "realnvp", "nsf"])
def test_each_model_learns_its_noise_even_from_sorted_rows(name):
    X, y = line(2000)
    order = np.argsort(y)
    model = Regressor(name, **QUICK | {"learning_rate": 0.03}).fit(X[order], 17 * y[order])
    X, y = line(2000, seed=1)
    low, high = model.predict_dist(X).interval(0.9)
    assert 0.84 < np.mean((low <= 17 * y) & (17 * y <= high)) < 0.97
    assert np.median(high - low) < 17 * 1.5  # the noise alone gives 17


def test_crossed_levels_do_not_collide():
    X = pd.DataFrame([(a, b) for a in ("a-b", "a") for b in ("c", "b-c")] * 50, columns=["p", "q"])
    y = np.array([1, 0, 0, 2] * 50) + 0.05 * np.random.default_rng(0).normal(size=200)
    model = Regressor("wide", crossed_columns=[("p", "q")], learning_rate=0.05, random_state=0)
    np.testing.assert_allclose(model.fit(X, y).predict(X[:4]), [1, 0, 0, 2], atol=0.1)


@pytest.mark.parametrize(("unit", "offset"), [(1000, 0), (1e-8, 0), (1e3, 1e12)])
def test_other_units_give_the_same_fit(unit, offset):
    X, y = line(100)
    plain = Regressor(**TINY).fit(X, y).predict_dist(X)
    scaled = Regressor(**TINY).fit(X * unit, y * unit + offset).predict_dist(X * unit)
    slack = 50 if offset else 1  # the offset rounds the targets, and a tree may then cut elsewhere
    np.testing.assert_allclose((scaled.mean - offset) / unit, plain.mean, atol=1e-3 * slack)
    np.testing.assert_allclose(
        scaled.log_prob(y * unit + offset) + np.log(unit), plain.log_prob(y), atol=1e-2 * slack
    )


def test_heavy_tails_do_not_spoil_the_bulk():
    rng = np.random.default_rng(0)
    X = rng.standard_cauchy(size=(1500, 2))
    centre = 3 * np.tanh(X[:, 0])
    y = centre + rng.standard_t(1.5, 1500)
    dist = Regressor(**QUICK).fit(X[:1000], y[:1000]).predict_dist(X[1000:])
    truth = stats.t.logpdf(y - centre, 1.5)[1000:]
    assert dist.log_prob(y[1000:]).mean() > truth.mean() - 0.15


def test_a_noiseless_table_trains_longer_and_its_sd_agrees_with_its_intervals():
    X = np.random.default_rng(0).uniform(-1, 1, (250, 1))
    model, checks = Regressor(members=[Networks(n_members=2, hidden_size=16)], random_state=0), []
    model.fit(X[:50], X[:50, 0] ** 2, callback=checks.append)
    assert checks[-1].step == checks[-1].total_steps == 300 + 2 * 1200
    dist = model.predict_dist(X[50:])
    low, high = dist.interval(0.9)
    assert np.median(dist.std / (high - low)) < 1.5 / 3.29  # idle wide components once ruled it


def test_a_constant_target():
    X, _ = line(50)
    dist = Regressor(**TINY).fit(X, np.full(50, 5000)).predict_dist(X)
    low, high = dist.interval(0.9)
    assert ((low > 4999.9) & (low < 5000) & (high > 5000) & (high < 5000.1)).all()


@pytest.mark.parametrize("n", [10, 65])
def test_few_rows_and_an_odd_last_batch_train(n):
    X, y = line(n)
    model = Regressor(**QUICK, batch_size=64).fit(X, y)
    assert model.history_[-1]["train_loss"] < model.history_[0]["train_loss"] - 0.2


def test_thirty_rows_give_honest_ranges():
    # One table's coverage has an sd of 0.06, and least squares covers 0.89 on average.
    coverages, nlls = [], []
    for seed in range(12):
        X, y = line(330, seed)
        dist = Regressor(random_state=seed).fit(X[:30], y[:30]).predict_dist(X[30:])
        low, high = dist.interval(0.9)
        coverages.append(np.mean((low <= y[30:]) & (y[30:] <= high)))
        nlls.append(-dist.log_prob(y[30:]).mean())
    assert 0.85 < np.mean(coverages) < 0.96
    assert np.mean(nlls) < 0.5  # 1.46 without the features, 0.21 at best


@pytest.mark.parametrize("patience", [5, 1000])
def test_the_best_weights_are_the_ones_returned(patience):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(80, 5)), rng.normal(size=80)
    model = Regressor("bayesian_mlp", patience=patience, max_steps=200, random_state=0)
    model.fit(X[:40], y[:40], validation_data=(X[40:], y[40:]))
    losses = [check["validation_loss"] for check in model.history_]
    assert min(losses) < losses[-1]
    assert (model.history_[-1]["step"] < 200) == (patience == 5)
    assert model.validation_nll_ == min(losses)
    # Prediction is in float64, where the same seed gives other weight draws.
    assert -model.predict_dist(X[40:]).log_prob(y[40:]).mean() == pytest.approx(min(losses), 0.1)


@pytest.mark.parametrize("name", ["ensemble", "bayesian_mlp"])
def test_validation_rows_move_no_scale_and_add_no_level(name):
    X, y = messy_table(60)
    odd = (X.assign(size=X["size"] + 1e6, city="Oslo"), y + 1e6)
    usual, shifted = (Regressor(name, **TINY).fit(X, y, validation_data=v) for v in ((X, y), odd))
    assert pack(shifted._encoder, {}) == pack(usual._encoder, {})
    assert shifted._forecast.target == usual._forecast.target


def test_weights_count_and_zero_drops_a_row():
    rng = np.random.default_rng(0)
    X, is_high = np.zeros((600, 1)), np.arange(600) % 2
    y, weights = 10 * is_high + rng.normal(size=600), 1 + 3.0 * is_high
    y[0], weights[0] = 1e9, 0
    assert Regressor(**QUICK).fit(X, y, weights).predict(X[:1]) == pytest.approx(8, abs=0.5)
    probabilities = Classifier(**QUICK).fit(X, is_high, weights).predict_proba(X[:1])
    assert probabilities[0, 1] == pytest.approx(0.8, abs=0.05)


def test_a_hundred_thousand_levels_are_told_apart_without_leaking():
    rng = np.random.default_rng(0)
    levels = np.repeat(np.arange(100_000), 3)
    X = pd.DataFrame({"shop": levels.astype(str)})
    effect, noise = rng.normal(size=100_000)[levels], rng.normal(size=len(X))
    signal = Signal((effect + noise)[:, None], rng.integers(10, size=len(X)))
    _, rows = Encoder.fit(X, infer_column_kinds(X), signal)
    assert rows.n_levels == [MAX_EMBEDDED_LEVELS]
    assert np.corrcoef(rows.numbers[:, 0], effect)[0, 1] > 0.7
    assert abs(np.corrcoef(rows.numbers[:, 0], noise)[0, 1]) < 0.01


def test_a_seed_fixes_the_model_and_nothing_else_is_touched():
    X, y = messy_table(60)
    before, torch_state, numpy_state = X.copy(), torch.get_rng_state(), np.random.get_state()[1]  # noqa: NPY002
    first, again, other = (
        Regressor(**TINY | {"random_state": seed}).fit(X, y).predict(X) for seed in (1, 1, None)
    )
    np.testing.assert_array_equal(first, again)
    assert (first != other).all()
    pd.testing.assert_frame_equal(X, before)
    assert torch.equal(torch.get_rng_state(), torch_state)
    np.testing.assert_array_equal(np.random.get_state()[1], numpy_state)  # noqa: NPY002


def test_a_float64_default_dtype_is_no_obstacle():
    torch.set_default_dtype(torch.float64)
    try:
        assert np.isfinite(Regressor(**TINY).fit(*messy_table(60)).validation_nll_)
    finally:
        torch.set_default_dtype(torch.float32)


def test_the_posterior_sd_moves_with_the_kl_weight():
    weak, strong = (Regressor(**QUICK, kl_weight=w).fit(*line(200)) for w in (0.0, 1.0))
    assert strong.history_[-1]["posterior_sd"] > 1.2 * weak.history_[-1]["posterior_sd"]


def test_divergence_is_an_error_and_leaves_no_fitted_model():
    model = Regressor("bayesian_mlp", learning_rate=1e20, max_steps=30, random_state=0)
    with pytest.raises(FloatingPointError, match="learning_rate"):
        model.fit(*line(50))
    with pytest.raises(ValueError, match="not fitted"):
        model.predict([[0, 0]])


def test_cuda_is_used_or_refused():
    X, y = messy_table(60)
    model = Regressor(**TINY, device="cuda")
    if torch.cuda.is_available():
        assert np.isfinite(model.fit(X, y).predict_dist(X).interval(0.9)).all()
    else:
        with pytest.raises(ValueError, match="CUDA"):
            model.fit(X, y)
