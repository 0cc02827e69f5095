"""A stored model holds all that its prediction reads: no number or name in the code changes it."""

import pkgutil
from dataclasses import fields, is_dataclass
from functools import partial
from importlib import import_module
from itertools import chain
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import priorflow
from priorflow import Classifier, DensityEstimator, Regressor, censored, load, plain
from priorflow.table.checksums import row_checksums
from priorflow.table.vocabulary import Vocabulary

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

FIXTURES = Path(__file__).parent / "fixtures"
# No model answers through these, and `storage` holds the earlier releases' own numbers.
OUTSIDE = ("cli", "io", "report", "plots", "metrics", "storage", "__main__")
# They set only speed, precision or a limit of size.
TOLERANCES = {
    *("_COMPONENTS_TO_KEEP", "_MOST_ROWS_IN_A_BLOCK", "_VALUES_IN_A_BLOCK", "_ROWS_AT_ONCE"),
    *(
        "_FLOW_VALUES_AT_ONCE",
        "_PAIRS_AT_ONCE",
        "_VALUES_AT_ONCE",
        "_CELLS_AT_ONCE",
        "_BLOCK_CELLS",
    ),
    *(
        "_FEW_ROWS",
        "_ROWS_FOR_PACKED_TREES",
        "_STEPS_A_SORTING",
        "_MOST_BYTES",
        "_MOST_BYTES_A_TREE",
    ),
    *("_MOST_ROOT_STEPS", "_ROUGH_STEPS", "_ODD", "_SCORES", "_NARROW_VARIANCE"),
    *("_GRID_TOLERANCE", "_NUDGE", "LARGEST_NOISE", "_LARGEST_LOG_SD", "OPEN_END"),
    "MAX_CROSSED_LEVELS",
}
# Facts of mathematics, the calendar and floats, and the checksums' format, which a test pins.
DEFINITIONS = {
    *("LOG_ROOT_TWO_PI", "_LOG_ROOT_TWO_PI", "_ROUNDING_VARIANCE", "_WINDOW", "EVERYWHERE"),
    *("_FIRST_KINDS", "_DAYS_WITH_ZONE_RULES", "_SECONDS_OF_PANDAS_DATES"),
    *("_SECONDS_OF_YEARS_1_TO_9999", "LARGEST_EXACT_FLOAT", "_EXPONENT_OF_ONE", "_MOST_LEAVES"),
    *("BYTES", "_DROPPED_BITS"),
}


def table(n, seed):
    rng = np.random.default_rng(seed)
    x, z = rng.normal(size=(2, n))
    words = np.where(z > 0, "a really good visit", "a rather poor stay")
    return pd.DataFrame(
        {
            "x": np.where(np.arange(n) == 1, np.nan, x),
            "z": z,
            "town": rng.choice(
                ["Oslo", "Rome", "Bern", f"lone {seed}"], n, p=[0.4, 0.3, 0.28, 0.02]
            ),
            "day": pd.Timestamp("2021-01-01", tz="Europe/Oslo") + pd.to_timedelta(range(n), "D"),
            "years": rng.integers(4, 9, n),
            "site": rng.integers(0, 20, n),
            "note": [f"{text} {row}" for row, text in enumerate(words)],
        }
    )


def fits():
    X, rng = table(150, 0), np.random.default_rng(1)
    y = X["z"] + (X["z"] > 0) + rng.normal(size=len(X)) * np.where(X["town"] == "Oslo", 2, 0.1)
    few, quick = X[["x", "z", "town", "years"]], {"preset": "fast", "max_steps": 3}
    linear = {"members": ["linear"]}
    yield Regressor(members=["linear", "trees", "forest", "kernel"], preset="fast"), X, y
    yield Regressor(**linear, group_by="site", order_by="day"), X.drop(columns="note"), np.exp(y)
    yield Regressor(**linear, conformal=True), few, y.clip(0)
    yield Regressor(**linear), few, censored(np.exp(y), np.where(y < 1, np.exp(y), np.inf))
    yield Regressor(**linear, exposure="years"), few, rng.binomial(X["years"], 0.8)
    yield Regressor(**linear, exposure="years"), few, np.exp(y) * rng.poisson(1, len(X))
    yield Regressor(members=["networks", "sampled"], **quick), few, y
    yield Regressor(members=["networks"], exposure="years", **quick), few, rng.poisson(1, len(X))
    yield Regressor(model="nsf", n_blocks=1, max_steps=3), few, y
    yield Regressor(model="maf", n_blocks=1, max_steps=3), few, np.stack([y, X["years"]], 1)
    yield Classifier(members=["linear", "kernel"], preset="fast"), few, y > 0
    yield Regressor(members=["trees"], preset="fast"), X[["x", "note"]], y
    yield Regressor("bayesian_mlp", inference="laplace", hidden_size=4, max_steps=3), few, y
    yield DensityEstimator(max_steps=3, column_support={"z": (-9, None)}), X.iloc[:, :5], None
    days = pd.Series(np.arange(150) // 10)
    panel = X[["x"]].assign(site=np.arange(150) % 10, day=X["day"][0] + pd.to_timedelta(days, "D"))
    sales = np.exp(panel["site"] / 2 + rng.normal(size=15)[days] + y / 20).round()
    yield Regressor(order_by="day", preset="fast"), panel, sales


def answers(path):
    """Those that no seed steers, and those that one does."""
    model = load(path)
    X = table(8, 2).assign(count=2, new=True, cost=1.0)[list(model.column_kinds_)]
    X.iloc[2, 0] = None
    X = X.assign(town=X["town"].mask(X.index == 3, "Lima")) if "town" in X else X
    exact, drawn = [model.is_unfamiliar(X)], []
    if isinstance(model, DensityEstimator):
        sample = model.sample(2, random_state=0)
        return [*exact, model.score_samples(X)], [model.score_samples(sample)]
    dist = model.predict_dist(X)
    if isinstance(model, Classifier):
        exact.append(dist.probabilities)
    elif dist.mean.ndim > 1:
        return [*exact, dist.log_prob(np.ones((8, 2))), dist[:1].std], [dist.sample(1, 0)]
    else:
        baseline = model.baseline_dist(2, model.exposure and 1.0)
        exact += [dist.mean, dist.std, dist.interval(0.8), dist.log_prob(2.0), baseline.std]
        exact.append(dist.log_prob(censored(np.ones(8), np.full(8, np.inf))))
        drawn += [dist.sample(1, 0, joint=True), baseline.sum().quantile(0.9)]
        drawn += [dist.sum().quantile(0.9), dist[:2].sum().quantile(0.999)]
    if path.stem in ("new-0", "new-10", "v2-trees"):
        exact.append(model.explain(X[:1]))
    return exact, drawn


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    for number, (model, X, y) in enumerate(fits()):
        model.set_params(random_state=0).fit(X, y).save(folder / f"new-{number}.priorflow")
    paths = [*sorted(folder.iterdir()), *sorted(FIXTURES.glob("v[12]-*.priorflow"))]
    return {path: answers(path) for path in paths}


def modules():
    names = (each.name for each in pkgutil.walk_packages(priorflow.__path__, "priorflow."))
    return [import_module(name) for name in names if name.split(".")[1] not in OUTSIDE]


def is_numeric(value):
    if isinstance(value, tuple | list | dict):
        return any(map(is_numeric, value.values() if isinstance(value, dict) else value))
    return isinstance(value, int | float | np.ndarray | plain.Plain)


def constants():
    for module in modules():
        for name, value in vars(module).items():
            if name.isupper() and is_numeric(value):
                yield module, name, value


class Unreadable:
    """In place of a number: any use of it fails, which is surer than that a change would show."""

    def __init__(self, name):
        self.name = name

    def fail(self, *args, **keywords):
        pytest.fail(f"a loaded model reads {self.name} from the code: store it")

    __bool__ = __eq__ = __lt__ = __gt__ = __le__ = __ge__ = __neg__ = __index__ = __float__ = fail
    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __pow__ = __rpow__ = fail
    __truediv__ = __rtruediv__ = __floordiv__ = __rfloordiv__ = __mod__ = __rmod__ = fail
    __array__ = __iter__ = __getitem__ = __len__ = __hash__ = fail


def hide_defaults(cls, monkeypatch):
    def hidden(name, value):
        return Unreadable(f"the default of {cls.__name__}.{name}") if is_numeric(value) else value

    init = cls.__init__
    names, defaults = (
        init.__code__.co_varnames[: init.__code__.co_argcount],
        init.__defaults__ or (),
    )
    by_position = tuple(map(hidden, names[len(names) - len(defaults) :], defaults))
    by_name = {name: hidden(name, value) for name, value in (init.__kwdefaults__ or {}).items()}
    monkeypatch.setattr(init, "__defaults__", by_position)
    monkeypatch.setattr(init, "__kwdefaults__", by_name)
    for name in (field.name for field in fields(cls)):
        if is_numeric(vars(cls).get(name)):
            monkeypatch.setattr(cls, name, hidden(name, vars(cls)[name]))


def test_no_constant_or_default_reaches_a_loaded_model(recorded, monkeypatch):
    for module, name, _ in list(constants()):
        if name not in TOLERANCES | DEFINITIONS:
            monkeypatch.setattr(module, name, Unreadable(f"{module.__name__}.{name}"))
    for module in modules():
        for cls in vars(module).values():
            if isinstance(cls, type) and is_dataclass(cls) and cls.__module__ == module.__name__:
                hide_defaults(cls, monkeypatch)
    for path, (exact, drawn) in recorded.items():
        for found, expected in zip(chain(*answers(path)), exact + drawn, strict=True):
            np.testing.assert_array_equal(found, expected, path.name)


def test_tolerances_hardly_move_an_answer(recorded, monkeypatch):
    found = [each for each in constants() if each[1] in TOLERANCES]
    assert {name for _, name, _ in constants()} >= TOLERANCES | DEFINITIONS
    for module, name, value in found:
        moved = value + value // 2 if isinstance(value, int) else np.multiply(value, 1.1)
        monkeypatch.setattr(module, name, moved)
    for path in (path for path in recorded if path.name.startswith("new")):
        for found, expected in zip(answers(path)[0], recorded[path][0], strict=True):
            np.testing.assert_allclose(found, expected, 1e-3, 1e-6, err_msg=path.name)


def test_checksums_are_those_that_files_hold():
    cells = [(pd.Series(["Oslo"]), "categorical"), (pd.Series([0.1]), "numeric")]
    assert row_checksums(cells).tolist() == [193794299868687]
    assert Vocabulary.fit(["oslo"], np.array([1]))[0].hashes.tolist() == [8079082606332175587]


def test_renaming_the_stored_classes_changes_nothing_in_a_file(
    recorded, monkeypatch, request, tmp_path
):
    for number, cls in enumerate(plain._CLASSES.values()):
        request.addfinalizer(partial(setattr, cls, "__name__", cls.__name__))
        cls.__name__ = f"Renamed{number}"
        monkeypatch.setattr(cls, "__module__", "priorflow.elsewhere")
    for path in (path for path in recorded if path.name.startswith("new")):
        load(path).save(tmp_path / "again")
        assert (tmp_path / "again").read_bytes() == path.read_bytes(), path.name
