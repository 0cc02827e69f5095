"""The report's verdict tells sound, useless, leaking, biased and overconfident models apart."""

import html
import re
import shlex
from contextlib import chdir
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, softmax
from typer.testing import CliRunner

import priorflow
from priorflow.cli.main import app
from priorflow.report import page

FLAGS = {
    "amounts": "",
    "fraud": "",
    "grades": "",
    "costs": "",
    "counts": "--exposure years",
    "times": "--event ended",
    "forecast": "--order-by day",
}


def run(line):
    result = CliRunner().invoke(app, shlex.split(line), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result


def rows(kind, seed, n=600, signal=1.0, shift=0.0, noise=0.0):
    """`shift` and `noise` move the outcomes in ways that the columns do not show."""
    rng = np.random.default_rng(seed)
    a, b, luck, hidden = rng.normal(size=(4, n))
    table = pd.DataFrame({"a": a, "b": b, "region": rng.choice(["north", "south"], n)})
    score = signal * (a + b / 2) + shift + noise * hidden
    if kind == "fraud":
        return table.assign(y=np.where(rng.random(n) < expit(2 * score - 4), "fraud", "ok"))
    if kind == "grades":
        chances = softmax(np.outer(score, np.linspace(-2, 2, 5)), 1)
        return table.assign(y=np.array(list("vwxyz"))[rng.multinomial(1, chances).argmax(1)])
    if kind == "costs":
        is_some = rng.random(n) < expit(signal * 1.5 * a + shift - 2)
        return table.assign(y=is_some * 1e8 * np.exp((score + luck) / 3))
    if kind == "counts":
        years = rng.uniform(0.5, 2, n)
        return table.assign(years=years, y=rng.poisson(3 * years * np.exp(score / 2)))
    if kind == "times":
        times, ends = 100 * np.exp((score + luck) / 2), rng.uniform(50, 400, n)
        return table.assign(y=np.minimum(times, ends), ended=(times < ends) * 1)
    if kind == "forecast":
        table["day"] = pd.Timestamp("2020-01-01") + pd.to_timedelta(range(n), "D")
        table["day"] += pd.Timedelta(days=600 * (seed % 2))
    return table.assign(y=50 + score + luck)


def fit(kind, table, name):
    table.to_csv("train.csv", index=False)
    run(f"fit train.csv --target y -o {name} --members linear --preset fast {FLAGS[kind]}")
    return name


def verdict(model, table):
    """Its kind, its words, and the whole page's."""
    table.to_csv("test.csv", index=False)
    run(f"evaluate {model} test.csv --report page.html")
    text = Path("page.html").read_text(encoding="utf-8").partition("</style>")[2]
    kind, box = re.search(r'<section class="verdict (\w+)">(.*?)</section>', text, re.S).groups()
    return kind, *(html.unescape(re.sub("<.*?>", "", each)) for each in (box, text))


@pytest.fixture(scope="module", autouse=True)
def folder(tmp_path_factory):
    with chdir(tmp_path_factory.mktemp("verdict")), pytest.MonkeyPatch.context() as patch:
        patch.setattr(page, "charts", lambda *_: [])  # the figures take most of the time
        yield


@pytest.fixture(scope="module", params=FLAGS)
def kind(request):
    return fit(
        request.param,
        rows(request.param, 0, 1500 if request.param == "fraud" else 600),
        request.param,
    )


def test_a_sound_model_is_called_sound(kind):
    found, words, whole = verdict(kind, rows(kind, 1, 400))
    assert found == "sound", words
    assert not re.search("drifted|outside the training range in [0-9]{2}|[0-9]e[+]", whole)


def test_a_biased_model_is_doubted(kind):
    found, words, _ = verdict(kind, rows(kind, 1, 400, shift=-1))
    assert found == "doubtful" and "It is biased" in words, words
    assert kind == "grades" or re.search("too (high|late)", words)
    assert ("in every one of the 8 periods" in words) == (kind == "forecast")


def test_an_overconfident_model_is_doubted(kind):
    found, words, _ = verdict(kind, rows(kind, 1, 400, noise=3 if kind == "forecast" else 1.4))
    assert found == "doubtful" and "overconfident" in words, words


def test_a_shuffled_target_is_useless(kind):
    model = fit(kind, rows(kind, 0, signal=0, shift=0.5), "shuffled")
    found, words, _ = verdict(model, rows(kind, 1, 400, signal=0, shift=0.5))
    assert found == "useless" and "Yes" not in words, words


def test_a_leak_is_named(kind):
    def leaking(table):
        outcome = table["y"] if table["y"].dtype.kind in "fi" else pd.factorize(table["y"], True)[0]
        return table.assign(refund=outcome * 1.2 + 0.001 * table["b"] ** 2)

    found, words, _ = verdict(
        fit(kind, leaking(rows(kind, 0, 300)), "leak"), leaking(rows(kind, 1, 300))
    )
    assert found == "doubtful" and re.search("'refund'.*this is a leak", words), words


def test_few_rows_or_seen_rows_cannot_vouch_for_a_model():
    model = fit("fraud", rows("fraud", 0), "few")
    for table in (rows("fraud", 1, 5), rows("fraud", 1, 40), rows("fraud", 0)[:300]):
        found, words, _ = verdict(model, table)
        assert found == "unknown" and "Yes" not in words, words


def test_the_page_follows_the_rare_class():
    model, table = fit("fraud", rows("fraud", 0), "rare"), rows("fraud", 1)
    is_fraud = table["y"] == "fraud"
    is_flagged = priorflow.load(model).predict(table) == "fraud"
    _, words, whole = verdict(model, table)
    assert (
        f"catches {(is_fraud & is_flagged).sum()} of the {is_fraud.sum()} rows of 'fraud'" in words
    )
    assert "AUC is 0." in words and "'ok'" not in whole


def test_the_fits_warnings_are_on_every_page():
    table = rows("amounts", 0, 200).assign(twin=lambda t: t["y"] * 2, flat=1)
    table.to_csv("train.csv", index=False)
    said = run("fit train.csv --target y -o warned --members linear --report fit.html").stderr
    warnings = re.findall("^warning: (.*)", said, re.M)
    later = verdict("warned", rows("amounts", 1, 50).assign(twin=lambda t: t["y"] * 2, flat=1))[2]
    assert len(warnings) >= 2
    for text in (html.unescape(Path("fit.html").read_text(encoding="utf-8")), later):
        assert all(warning in text for warning in warnings)


def test_a_forecast_that_loses_to_the_last_value_is_doubted():
    model = priorflow.load(fit("amounts", rows("amounts", 0), "panel"))
    row = {"model": 3.0, "last_value": 2.0, "seasonal_naive": None, "coverage_90": 0.9, "bias": 0.0}
    backtest = {"horizon": 6, "overall": row, "rows": [row | {"origin": "2023-01-01"}]}
    model.metadata_["backtest"] = backtest
    model.save("panel")
    found, words, whole = verdict("panel", rows("amounts", 1, 200))
    assert found == "doubtful" and "repeating the last value is 2" in words
    assert "2023-01-01" in whole.partition("Backtest")[2]


def test_whole_rows_are_judged_beside_independent_columns():
    def related(seed, tie):
        table = rows("amounts", seed, 300)
        return table[["a"]].assign(b=tie * table["a"] + table["b"] / 2)

    for tie, expected in ((0, "useless"), (1, "sound")):
        related(0, tie).to_csv("train.csv", index=False)
        run("fit train.csv --task density -o whole --max-steps 100")
        found, words, whole = verdict("whole", related(1, tie))
        assert found == expected and "Detection AUC" in whole, words
    found, words, _ = verdict("whole", related(1, 1).round())
    assert found == "doubtful" and "pass for real ones? No" in words, words
