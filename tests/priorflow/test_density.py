import numpy as np
import pandas as pd
import pytest
import torch
from scipy import stats
from sklearn.utils.estimator_checks import check_estimator

from priorflow import DensityEstimator, load

SMALL = {"n_blocks": 1, "hidden_size": 16, "learning_rate": 0.02, "random_state": 0}
KINDS = pytest.mark.parametrize(("kind", "steps"), [("nsf", 150), ("masked", 100)])


def fit(X, max_steps=150, fit_options=None, **options):
    options = {"model": "nsf"} | options
    return DensityEstimator(**SMALL | options, max_steps=max_steps).fit(X, **fit_options or {})


def curved(n, seed=0):
    a, noise = np.random.default_rng(seed).normal(size=(2, n))
    return np.column_stack([50 + 3 * a, a**2 + 0.5 * noise])


def curved_log_density(X):
    return stats.norm(50, 3).logpdf(X[:, 0]) + stats.norm(((X[:, 0] - 50) / 3) ** 2, 0.5).logpdf(
        X[:, 1]
    )


@pytest.fixture(scope="module", params=["nsf", "auto"])
def shop(request):
    rng, n = np.random.default_rng(0), 1500
    kind = rng.choice(["Flat", "House", None], n, p=[0.5, 0.4, 0.1])
    table = pd.DataFrame(
        {
            "kind": kind,
            "garden": (kind == "House") & (rng.random(n) < 0.9),
            "price": (np.where(kind == "House", 300, 100) * rng.lognormal(0, 0.1, n)).round(2),
            "rooms": rng.integers(1, 5, n),
            "debt": np.where(rng.random(n) < 0.6, 0, rng.lognormal(3, 0.5, n)),
            "area": np.where(rng.random(n) < 0.2, np.nan, rng.normal(80, 10, n)),
            "sold": pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(0, 900, n), "D"),
            "seen": pd.Timestamp("2020", tz="Asia/Tokyo") + pd.to_timedelta(rng.random(n), "D"),
            "street": pd.Categorical(rng.integers(0, 600, n).astype(str)),
            "country": "NZ",
            "version": 2.5,
            "empty": np.nan,
        }
    ).astype({"sold": "datetime64[ns]"})
    return table, fit(
        table, 200 if request.param == "nsf" else 50, model=request.param, hidden_size=32
    )


@pytest.mark.parametrize(
    "options",
    [
        {"model": "maf", "lu": False, "batch_norm": True},
        {"model": "realnvp", "n_blocks": 4, "actnorm": True},
        {"model": "maf", "mixture_components": 3},
        {"model": "nsf", "bins": 4},
        {"model": "nsf_coupling", "n_blocks": 2, "lu": False},
    ],
    ids=str,
)
def test_each_flow_learns_a_known_density_and_survives_a_file(options, tmp_path):
    model, new = fit(curved(1500), **options), curved(1000, seed=1)
    assert -0.02 < curved_log_density(new).mean() - model.score(new) < 0.15
    draws = model.sample(2000, random_state=0)
    assert curved_log_density(draws).mean() == pytest.approx(
        curved_log_density(new).mean(), abs=0.5
    )

    model.save(tmp_path / "model")
    loaded = load(tmp_path / "model")
    np.testing.assert_array_equal(loaded.score_samples(new), model.score_samples(new))
    np.testing.assert_array_equal(loaded.sample(2000, random_state=0), draws)


@pytest.mark.parametrize("model", ["nsf", "maf", "realnvp", "masked"])
def test_one_column_keeps_both_peaks(model):
    rng = np.random.default_rng(0)
    fitted = fit(rng.normal(rng.choice([-30, 30], 1000), 5)[:, None], model=model)
    left, middle, right = fitted.score_samples([[-30], [0], [30]])
    assert min(left, right) > middle + 2
    axis = np.linspace(-150, 150, 3001)
    assert np.exp(fitted.score_samples(axis[:, None])).sum() * 0.1 == pytest.approx(1, abs=0.01)


def test_a_few_steps_with_batch_norm_give_sound_scores():
    X = curved(400)
    model = fit(X, 3, {"validation_data": X[:100]}, model="maf", n_blocks=3, batch_norm=True)
    assert model.score(X) > curved_log_density(X).mean() - 1.5
    assert model.validation_nll_ == pytest.approx(-model.score(X[:100]), abs=1e-4)


def test_returned_model_is_the_best_one_checked():
    X, held, checks = curved(20), curved(200, seed=1), []
    model = fit(X, 200, {"validation_data": held, "callback": checks.append}, patience=3)
    losses = [check["validation_loss"] for check in model.history_]
    assert len(checks) == len(losses) == np.argmin(losses) + 4
    assert -model.score(held) == pytest.approx(min(losses), abs=1e-4)


@KINDS
def test_a_grid_is_scored_by_bin_mass(kind, steps):
    shares = np.array([0.1, 0.5, 0.3, 0.1])
    model = fit(0.5 * np.random.default_rng(0).choice(4, (2000, 1), p=shares), steps, model=kind)
    masses = 0.5 * np.exp(model.score_samples(0.5 * np.arange(-3, 8)[:, None]))
    assert masses.sum() == pytest.approx(1, abs=0.02)
    np.testing.assert_allclose(masses[3:7], shares, atol=0.04)
    assert model.score_samples([[0.6]]) == model.score_samples([[0.5]])
    assert set(model.sample(500)[:, 0]) == {0, 0.5, 1, 1.5}


@KINDS
def test_masses_and_densities_of_a_mixed_row_add_up_to_one(kind, steps):
    rng = np.random.default_rng(0)
    x = rng.choice([0, np.nan, 1], 1000, p=[0.3, 0.2, 0.5]) * rng.normal(5, 1, 1000)
    model = fit(pd.DataFrame({"level": rng.choice(["a", "b"], 1000), "x": x}), steps, model=kind)

    def total(values):
        rows = pd.DataFrame([(k, v) for k in "ab" for v in values], columns=["level", "x"])
        return np.exp(model.score_samples(rows)).sum()

    parts = [total([0.0]), total([np.nan]), total(np.arange(-4.99, 15, 0.02)) * 0.02]
    np.testing.assert_allclose(parts, [0.3, 0.2, 0.5], atol=0.04)
    assert sum(parts) == pytest.approx(1, abs=0.02)


@pytest.mark.parametrize("unit", [1e-8, 1e12])
def test_scores_follow_the_units(unit):
    X = curved(200)
    scaled = fit(X * unit, 10).score_samples(X * unit)
    np.testing.assert_allclose(scaled + 2 * np.log(unit), fit(X, 10).score_samples(X), atol=0.01)


@pytest.mark.parametrize(
    ("truth", "support"),
    [
        (stats.expon(0, 1e-6), (0, None)),
        (stats.beta(0.5, 2, 10, 5), (10, 15)),
        (stats.weibull_max(1, 3), [None, 3]),
    ],
    ids=["positive", "bounded", "capped"],
)
def test_a_declared_support_holds_all_the_mass(truth, support, tmp_path):
    X, new = truth.rvs((2, 1500, 1), random_state=0)
    fit(X, 80, column_support={0: support}).save(tmp_path / "model")
    model = load(tmp_path / "model")
    assert -0.01 < truth.logpdf(new).mean() - model.score(new) < 0.03
    # Each point stands for an equal share of the true mass; the ratio of densities reweights it.
    grid = truth.ppf((np.arange(20_000) + 0.5) / 20_000)
    cdf = np.exp(model.score_samples(grid[:, None]) - truth.logpdf(grid)).cumsum() / len(grid)
    assert cdf[-1] == pytest.approx(1, abs=0.005)
    draws, (low, high) = model.sample(5000, random_state=0)[:, 0], truth.support()
    assert low < draws.min() and draws.max() < high
    assert stats.kstest(draws, lambda x: np.interp(x, grid, cdf)).pvalue > 1e-3

    edge, outward = (low, -1) if np.isfinite(low) else (high, 1)
    rows = [[edge], [edge + outward * 1e-9]]
    on_edge, outside = model.score_samples(rows)
    assert np.isfinite(on_edge) and outside == -np.inf and model.is_unfamiliar(rows)[1]


@pytest.mark.parametrize("kind", ["nsf", "masked"])
def test_supports_go_with_gaps_atoms_and_grids(kind):
    rng = np.random.default_rng(0)
    debt = rng.choice([0, np.nan, 1], 300) * rng.exponential(5, 300)
    table = pd.DataFrame({"debt": debt, "rooms": rng.integers(0, 4, 300), "zero": 0.0})
    model = fit(table, 20, model=kind, column_support=dict.fromkeys(table, (0, None)))
    assert np.isfinite(model.score_samples(table)).all()
    assert model.sample(500, random_state=0).min().tolist() == [0, 0, 0]
    for name in table:
        assert model.score_samples(table[:1].assign(**{name: -1})) == -np.inf


@pytest.mark.parametrize(
    ("support", "message"),
    [
        ({"kind": (0, 1)}, "'kind', which is not a numeric column"),
        ({"x": (1, 0)}, "low < high"),
        ({"x": 0}, "low < high"),
        ({"x": (0, 2)}, r"X, column 'x', row 2: 2.5 is outside the support \(0, 2\)"),
        ({"x": (0, 3)}, "validation_data, column 'x', row 2: 3.5 is outside"),
    ],
)
def test_a_wrong_support_is_refused(support, message):
    table = pd.DataFrame({"kind": list("aba"), "x": [0.1, 1.2, 2.5]})
    with pytest.raises(ValueError, match=message):
        fit(table, 1, {"validation_data": table.assign(x=table.x + 1)}, column_support=support)


def test_samples_look_like_the_table(shop):
    table, model = shop
    draws = model.sample(3000, random_state=0)
    assert draws.dtypes.astype(str).equals(table.dtypes.astype(str))
    for name in ("kind", "rooms", "country", "version"):
        assert set(draws[name]) == set(table[name])
    streets = draws.street[~draws.street.str.startswith("rare level")]
    assert set(streets) <= set(table.street) and draws.street.nunique() > 400
    assert draws["empty"].isna().all() and draws.price.equals(draws.price.round(2))
    assert draws.sold.equals(draws.sold.dt.normalize()) and draws.seen.dt.year.median() == 2020
    assert (draws.debt == 0).mean() == pytest.approx(0.6, abs=0.05)
    assert draws.area.isna().mean() == pytest.approx(0.2, abs=0.05)
    houses, flats = (draws[draws.kind == kind] for kind in ("House", "Flat"))
    assert houses.garden.mean() > 0.7 > 0.2 > flats.garden.mean()
    assert houses.price.median() > 250 > 130 > flats.price.median()
    assert model.sample(0).shape == (0, table.shape[1])


def test_novelties_are_finite_and_flagged(shop):
    table, model = shop
    rows = table.iloc[[0] * 6].reset_index(drop=True)
    changes = {"kind": "Castle", "version": 3.0, "price": 1e30, "empty": 1.0, "sold": pd.NaT}
    for row, (name, value) in enumerate(changes.items(), 1):
        rows.loc[row, name] = value
    rows["street"] = table.street.mode()[0]
    scores = model.score_samples(rows)
    assert np.isfinite(scores).all() and (scores[1:5] < scores[0] - 3).all()
    assert model.is_unfamiliar(rows).tolist() == [False] + [True] * 5
    with pytest.raises(ValueError, match="'price', row 0"):
        model.score_samples(rows.assign(price="dear"))


def test_a_mixed_table_survives_a_file_and_reordering(shop, tmp_path):
    table, model = shop
    model.save(tmp_path / "model")
    loaded, rows = load(tmp_path / "model"), table[:50]
    np.testing.assert_array_equal(
        loaded.score_samples(rows.iloc[:, ::-1]), model.score_samples(rows)
    )
    np.testing.assert_allclose(model.score_samples(rows[7:8]), model.score_samples(rows)[7])
    pd.testing.assert_frame_equal(
        loaded.sample(50, random_state=1), model.sample(50, random_state=1)
    )
    assert model.score_samples(rows[:0]).shape == (0,)


@pytest.mark.parametrize("columns", [{"a": list("xxxy") * 10}, {"a": [5000.0] * 40, "b": "x"}])
@pytest.mark.parametrize("kind", ["nsf", "masked"])
def test_tables_without_a_continuous_column(columns, kind):
    table = pd.DataFrame(columns)
    model = fit(table, 20, model=kind)
    assert np.exp(model.score_samples(table.drop_duplicates())).sum() == pytest.approx(1, abs=0.07)
    assert set(model.sample(100, random_state=0).a) == set(table.a)


@pytest.mark.parametrize("kind", ["nsf", "masked"])
def test_weights_shift_the_density_and_the_global_seed_is_left_alone(kind):
    X, before = np.random.default_rng(0).normal(size=(2000, 1)), torch.get_rng_state()
    model = fit(X, 60, {"sample_weight": np.exp(0.7 * X[:, 0])}, model=kind)
    assert model.sample(4000, random_state=0).mean() == pytest.approx(0.7, abs=0.15)
    assert torch.equal(torch.get_rng_state(), before)


def test_scikit_learns_checks():
    results = check_estimator(
        DensityEstimator(**SMALL, max_steps=3),
        expected_failed_checks={
            "check_sample_weight_equivalence_on_dense_data": "a repeated row changes the batches"
        },
        on_fail=None,
    )
    assert {r["check_name"]: r["exception"] for r in results if r["status"] == "failed"} == {}
    assert sum(r["status"] == "passed" for r in results) > 35


def test_a_date_that_stands_for_never_is_sampled_as_it_is():
    days = np.datetime64("2020-01-01") + np.random.default_rng(0).integers(900, size=200)
    X = pd.DataFrame({"end": np.where(np.arange(200) < 60, "9999-12-31", days.astype(str))})
    drawn = DensityEstimator(max_steps=5, random_state=0).fit(X).sample(400, random_state=0)
    assert 0.15 < (drawn["end"].dt.year == 9999).mean() < 0.45
