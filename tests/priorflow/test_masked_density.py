"""The default density model: heaps, rules, conditioning, filled gaps and anomalies."""

import itertools

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from priorflow import DensityEstimator, load
from priorflow.density import quality
from priorflow.density.margins import Margin

SMALL = {"n_blocks": 1, "hidden_size": 32, "batch_size": 128, "random_state": 0}


def fit(X, max_steps=60, model="masked", **options):
    return DensityEstimator(model, **SMALL | options, max_steps=max_steps).fit(X)


def loans(n, seed):
    rng = np.random.default_rng(seed)
    town = rng.integers(6, size=n)
    price = np.round(rng.lognormal(7 + town / 10, 0.4))
    amount = np.ceil(price * rng.uniform(0.4, 1.1, n)).clip(max=price)
    amount = np.where(rng.random(n) < 0.8, amount // 50 * 50, amount)
    fee = rng.gamma(4, 5, n).round(2)
    return pd.DataFrame(
        {
            "town": np.array(list("ABCDEF"))[town],
            "region": np.where(town < 3, "north", "south"),
            "price": price.astype(int),
            "amount": amount,
            "fee": fee,
            "owed": (amount + fee).round(2),
            "savings": np.where(rng.random(n) < 0.6, 0, rng.lognormal(9, 0.5, n)),
            "rooms": rng.integers(1, 5, n),
        }
    )


@pytest.fixture(scope="module")
def lender():
    return fit(loans(1200, 0), 150)


@given(st.integers(0, 10_000), st.sampled_from([1, 5, 50]), st.sampled_from([8, 60, 600]))
@settings(max_examples=15, deadline=None)
def test_a_margin_gives_each_value_an_interval_and_finds_it_again(seed, period, n):
    rng = np.random.default_rng(seed)
    values = rng.lognormal(5, 0.7, n).round()
    values = np.where(rng.random(n) < 0.7, (values / period).round() * period, values)
    margin, lattice = Margin.fit(values, 0.0, 1.0, True), np.arange(-50.0, 3000)
    low, high = margin.interval(lattice)
    assert (high >= low).all() and (low[1:] == high[:-1]).all()
    low, high = margin.interval(values)
    np.testing.assert_array_equal(margin.value((low + high) / 2), values)


def test_the_probabilities_of_all_possible_rows_add_up_to_one():
    rng, n = np.random.default_rng(0), 400
    kind, high = rng.choice(["a", "b", None], n), rng.integers(2, 16, n)
    low = np.floor(high * rng.random(n) / 2) * 2
    table = pd.DataFrame({"kind": kind, "high": high, "low": low, "rest": high - low})
    model = fit(table.assign(low=table["low"].mask((kind == "a") & (rng.random(n) < 0.5))))
    layout = model._chain.layout
    assert layout.orders and layout.guesses and len(layout.exclusions)
    cells = ["a", "b", None], range(18), [*range(-4, 18, 2), np.nan], range(-2, 18)
    rows = pd.DataFrame(itertools.product(*cells), columns=table.columns)
    masses = np.exp(model.score_samples(rows)) * np.where(rows["low"].isna(), 1, 2)
    # Each column keeps one part in 401 for what training never showed.
    assert 1 - 2 / 401 < masses.sum() <= 1 + 1e-6
    drawn = model.sample(4000, random_state=0)
    for name in table:
        expected = pd.Series(masses).groupby(rows[name].fillna(-9)).sum()
        found = drawn[name].fillna(-9).value_counts(normalize=True)
        assert expected.sub(found, fill_value=0).abs().max() < 0.035


@pytest.mark.parametrize("model", ["masked", "auto"])
def test_a_density_of_unrounded_numbers_integrates_to_one(model):
    rng = np.random.default_rng(0)
    a = rng.normal(size=600)
    X = np.column_stack([a, np.abs(a) + rng.gamma(2, 0.5, 600)])
    fitted = fit(X, 40, model, column_support={1: (0, None)})
    grid = np.stack(np.meshgrid(np.arange(-6, 6, 0.08), np.arange(0.03, 10, 0.06)), -1)
    total = np.exp(fitted.score_samples(grid.reshape(-1, 2))).sum() * 0.08 * 0.06
    assert total == pytest.approx(1, abs=0.015)
    assert fitted.score_samples([[0, -0.1]]) == -np.inf


def test_a_flow_that_helps_is_mixed_in_and_saved(tmp_path):
    a, noise = np.random.default_rng(0).normal(size=(2, 800))
    X = np.column_stack([a, a**2 + 0.2 * noise])
    model = fit(X, 60, "auto", learning_rate=0.02)
    assert model.flow_share_ > 0
    model.save(tmp_path / "m")
    loaded = load(tmp_path / "m")
    np.testing.assert_array_equal(loaded.score_samples(X), model.score_samples(X))
    np.testing.assert_array_equal(loaded.sample(50, 0), model.sample(50, 0))


def test_draws_keep_round_amounts_and_every_rule(lender):
    real, drawn = loans(1200, 1), lender.sample(1200, random_state=0)
    assert drawn.dtypes.equals(real.dtypes)
    assert (drawn["amount"] % 50 == 0).mean() == pytest.approx(0.8, abs=0.06)
    assert (drawn["amount"] <= drawn["price"]).all() and (drawn["fee"] > 0).all()
    np.testing.assert_allclose(drawn["owed"], drawn["amount"] + drawn["fee"])
    assert ((drawn["town"] < "D") == (drawn["region"] == "north")).all()
    assert quality.detection_auc(real, drawn) < 0.62
    assert quality.nearer_to_training(loans(1200, 0), real, drawn) < 0.56


def test_computed_columns_are_found_through_logarithms_and_gaps():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"kg": rng.normal(80, 9, 500), "cm": rng.normal(175, 9, 500)}).round()
    table["bmi"] = (table["kg"] / (table["cm"] / 100) ** 2).round(2)
    table["log_kg"] = np.log(table["kg"]).astype(np.float32)
    table["build"] = pd.cut(table["bmi"], [0, 22, 28, 99], labels=["slim", "middle", "broad"])
    drawn = fit(table.mask(rng.random(table.shape) < 0.1), 5).sample(300, 0).dropna()
    assert np.isclose(drawn["bmi"], drawn["kg"] / (drawn["cm"] / 100) ** 2, atol=0.011).mean() > 0.9
    assert np.isclose(drawn["log_kg"], np.log(drawn["kg"]), atol=1e-4).mean() > 0.9
    assert ((drawn["bmi"] > 28) == (drawn["build"] == "broad")).mean() > 0.98


COVARIANCE = np.array([[1, 0.8, -0.5], [0.8, 1, -0.3], [-0.5, -0.3, 1]])


def normal(n, seed):
    rows = np.random.default_rng(seed).multivariate_normal(np.zeros(3), COVARIANCE, n)
    return pd.DataFrame(rows, columns=list("abc"))


@pytest.fixture(scope="module")
def gaussian():
    return fit(normal(4000, 0))


@pytest.mark.parametrize("known", [[0], [1], [2], [0, 1], [0, 2], [1, 2]])
def test_conditionals_are_those_of_a_known_distribution(gaussian, known):
    others, values = np.setdiff1d(range(3), known), np.array([1.0, 0.5, -1.0])[known]
    slopes = np.linalg.solve(COVARIANCE[np.ix_(known, known)], COVARIANCE[np.ix_(known, others)])
    rest = COVARIANCE[np.ix_(others, others)] - COVARIANCE[np.ix_(others, known)] @ slopes
    condition = dict(zip(np.array(list("abc"))[known], values, strict=True))
    drawn = gaussian.sample(3000, 0, given=condition).to_numpy()
    assert (drawn[:, known] == values).all()
    np.testing.assert_allclose(drawn[:, others].mean(0), values @ slopes, atol=0.1)
    np.testing.assert_allclose(np.cov(drawn[:, others].T), rest, atol=0.12)


def test_a_condition_on_a_total_keeps_the_rules(lender):
    drawn = lender.sample(200, 0, given={"owed": 820.5, "region": "SOUTH"})
    np.testing.assert_allclose(drawn["amount"] + drawn["fee"], 820.5)
    assert (drawn["town"] >= "D").all() and (drawn["region"] == "south").all()
    assert (drawn["amount"] <= drawn["price"]).all()


@pytest.mark.parametrize(
    ("condition", "message"),
    [
        ({"colour": 1}, "'colour', which is not a column"),
        ({"town": "Z"}, "town='Z': no training row has that value"),
        ({"fee": None}, "no training row has that value"),
        ({"rooms": 2.5}, "steps of 1"),
        ({"rooms": [1, 2]}, "one value"),
        ({"fee": -1}, "fee=-1"),
        ({"price": 1e12}, "far outside"),
        ({"price": "dear"}, "expected a number"),
        ({"amount": 1000, "price": 900}, "price=900 and amount=1000: it breaks a rule"),
        ({"town": "A", "region": "south"}, "breaks a rule"),
        ({"amount": 500, "fee": 20, "owed": 600}, "breaks a rule"),
    ],
)
def test_an_impossible_condition_is_refused(lender, condition, message):
    with pytest.raises(ValueError, match=message):
        lender.sample(5, given=condition)


def test_gaps_get_the_true_medians_and_honest_draws():
    truth = normal(1500, 1)
    is_hidden = np.random.default_rng(0).random(truth.shape) < 0.2
    X = truth.mask(is_hidden)
    model, rows = fit(X), is_hidden[:, 0] & ~is_hidden[:, 1:].any(1)
    best = truth[["b", "c"]] @ np.linalg.solve(COVARIANCE[1:, 1:], COVARIANCE[0, 1:])
    assert (model.impute(X)["a"] - best)[rows].abs().mean() < 0.1
    tables = np.stack(model.impute(X, n_draws=39, random_state=0))
    low, high = np.sort(tables, 0)[[1, -2]]
    assert ((low < truth) & (truth < high)).to_numpy()[is_hidden].mean() == pytest.approx(
        0.9, abs=0.04
    )
    assert (tables[:, ~is_hidden] == truth.to_numpy()[~is_hidden]).all()


def test_impute_changes_nothing_but_the_gaps(lender):
    whole = loans(6, 2).astype({"town": "category", "price": "Int64", "fee": "float32"})
    whole = whole.iloc[:, ::-1].assign(note=None).set_axis(list("uuvwxy"))
    X = whole.copy()
    for row, name in enumerate(["town", "region", "price", "owed", "amount"]):
        X.iloc[row, X.columns.get_loc(name)] = None
    before, filled = X.copy(), lender.impute(X)
    pd.testing.assert_frame_equal(X, before)
    assert filled.drop(columns="note").notna().all(axis=None)
    # The rules give these away.
    pd.testing.assert_frame_equal(*(t.drop(columns=["town", "price"]) for t in (filled, whole)))
    assert filled.dtypes.astype(str).equals(X.dtypes.astype(str))
    assert filled["price"].iloc[2] >= filled["amount"].iloc[2]
    pd.testing.assert_frame_equal(lender.impute(whole), whole)
    with pytest.raises(ValueError, match="n_draws"):
        lender.impute(X, n_draws=0)


def test_dates_labels_and_arrays_are_filled_in_their_own_form():
    rng = np.random.default_rng(0)
    days = pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(0, 900, 80), "D")
    names = [f"person {row}" if row % 2 else "nobody" for row in range(80)]
    X = pd.DataFrame(
        {"text": days.astype(str), "zoned": days.tz_localize("Asia/Tokyo"), "name": names}
    )
    model = fit(pa.table(X).to_reader(), 3)  # which can be read only once
    filled = model.impute(X.mask(np.eye(80, 3, dtype=bool)), n_draws=1, random_state=0)[0]
    assert filled.dtypes.equals(X.dtypes) and len(filled["text"][0]) == 10
    assert filled["name"][2] == "nobody"
    assert set(model.sample(3, given={"name": "person 1"})["name"]) == {"person 1"}
    unique = X.assign(name=[f"person {row}" for row in range(80)])
    assert fit(unique, 1).impute(unique[:1].assign(name=None))["name"].isna().all()
    array = normal(50, 0).to_numpy()
    assert np.isfinite(fit(array, 3).impute([[0.5, np.nan, None]]).astype(float)).all()


def test_a_flow_fills_gaps_through_a_network_that_learns_from_its_draws():
    model = fit(normal(1000, 0), 80, "maf", learning_rate=0.02)
    filled = model.impute(pd.DataFrame({"a": [1.0], "b": [np.nan], "c": [np.nan]}))
    np.testing.assert_allclose(filled.iloc[0], COVARIANCE[0], atol=0.2)


def test_anomalies_name_the_odd_cell_whatever_else_the_row_holds(lender):
    usual = loans(300, 3)
    odd = usual[usual["savings"] == 0][:3].reset_index(drop=True)
    odd.loc[0, "price"] *= 30
    odd.loc[1, "savings"] = 1e7
    odd.loc[2, "rooms"] = 9
    assert lender.cell_anomalies(odd).idxmax(axis=1).tolist() == ["price", "savings", "rooms"]
    assert lender.anomaly_scores(odd).min() > np.quantile(lender.anomaly_scores(usual), 0.98)
    assert lender.cell_anomalies(usual[:1].assign(owed=usual["owed"][0] + 3))["owed"][0] > 3


def test_a_cells_anomaly_is_its_tail_probability(gaussian):
    row = pd.DataFrame({"a": [1.0], "b": [-0.5], "c": [-0.7]})
    slopes = np.linalg.solve(COVARIANCE[1:, 1:], COVARIANCE[0, 1:])
    score = (1 - slopes @ [-0.5, -0.7]) / np.sqrt(1 - slopes @ COVARIANCE[0, 1:])
    expected = -np.log10(2 * stats.norm.sf(score))
    assert gaussian.cell_anomalies(row)["a"][0] == pytest.approx(expected, abs=0.3)


def test_the_measures_tell_good_models_from_bad(gaussian):
    training, held = normal(500, 1), normal(500, 2)
    judged = quality.judge_density(gaussian, held)
    assert judged.auc < 0.58 and judged.independent_auc > 0.7
    expected = stats.norm.logpdf(held).sum(1).mean()
    assert judged.independent_log_probs.mean() == pytest.approx(expected, abs=0.03)
    assert quality.nearer_to_training(training, held, training + 1e-3) > 0.99
    by_zero = quality.imputation_error(lambda X: X.fillna(0), held)
    assert by_zero == pytest.approx(np.sqrt(2 / np.pi), abs=0.1)
    assert quality.imputation_error(gaussian.impute, held) < 0.85 * by_zero


def test_no_number_of_a_row_can_be_read_from_the_masked_model(gaussian):
    cells = normal(4000, 0).to_numpy()
    for variable in gaussian._chain.layout.variables:
        curve = variable.margin.curve
        stored = [*curve.value(curve.scores), *variable.margin.atoms, *variable.levels]
        assert np.abs(cells[..., None] - stored).min() > 1e-9


def test_a_lone_extreme_is_no_bound():
    ages = np.append(np.random.default_rng(0).integers(18, 65, 200), 66)
    model = fit(pd.DataFrame({"age": ages, "pay": ages * 1.5 % 7}), 1)
    assert model._chain.layout.variables[0].bounds[1] > 66
    assert model.sample(2, given={"age": 67})["age"].tolist() == [67, 67]
