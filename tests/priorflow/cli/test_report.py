"""Each sentence of the report is true of its figures, and the page can be read on a phone."""

import base64
import html
import json
import os
import re
import shlex
import shutil
import subprocess
from contextlib import chdir
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import priorflow
from priorflow.cli.main import app
from priorflow.report import importance
from priorflow.report.coverage import LEVELS, Coverage
from priorflow.report.findings import coverage_findings

LONG_NAME = "the dose in milligrams for each kilogram of body weight"


def run(line):
    result = CliRunner().invoke(app, shlex.split(line), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result


def report(model, table):
    """The page's words, the scores, and the words in each figure."""
    table.to_csv("later.csv", index=False)
    scores = json.loads(run(f"evaluate {model} later.csv --json --report {model}.html").stdout)
    page = Path(f"{model}.html").read_text(encoding="utf-8")
    images = re.findall(r'<img alt="(.*?)" src="data:image/svg\+xml;base64,(.*?)"', page)
    figures = {title: base64.b64decode(svg).decode() for title, svg in images}
    return html.unescape(re.sub("<.*?>", "", page)), scores, figures


def rows(n, seed):
    rng = np.random.default_rng(seed)
    dose = rng.normal(size=n)
    days = pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(0, 300, n), "D")
    return pd.DataFrame(
        {
            LONG_NAME: dose,
            "until": np.where(np.arange(n) % 40, days.astype(str), "9999-12-31"),
            "rating": np.round(5 + dose + rng.normal(scale=0.5, size=n)),
            "outcome": np.where(rng.random(n) < 0.75 + 0.22 * np.sign(dose), "stays", "leaves"),
        }
    )


TRAIN, TEST = rows(400, 0), rows(300, 1)


@pytest.fixture(scope="module", autouse=True)
def folder(tmp_path_factory):
    with chdir(tmp_path_factory.mktemp("report")):
        TRAIN.to_csv("train.csv", index=False)
        run("fit train.csv --target rating -o rating --model bayesian_mlp --max-steps 150")
        run("fit train.csv --target outcome -o outcome --preset fast --max-steps 10")
        run("fit train.csv --task density -o rows --model maf --max-steps 20")
        yield


def test_on_a_grid_the_words_the_chart_and_the_score_agree():
    words, scores, figures = report("rating", TEST)
    held = f"hold {scores['coverage_90']:.1%}"
    assert f"The 90% intervals {held} of the outcomes" in words
    assert f"90% intervals: {held}" in figures["Calibration"]
    assert f"{1 - scores['coverage_90']:.1%} lie outside" in words
    dist = priorflow.load("rating").predict_dist(TEST)
    low, high = dist.interval(0.9)
    ratings = np.arange(-20.0, 30)[:, None] + np.zeros(len(TEST))
    mass = (np.exp(dist.log_prob(ratings)) * ((low <= ratings) & (ratings <= high))).sum(axis=0)
    assert f"the model expects {mass.mean():.1%}" in words


@pytest.mark.parametrize(
    ("expected", "held", "verdict", "blames_the_grid"),
    [
        (0.9, 0.905, "as expected", False),
        (0.9, 0.85, "too narrow", False),
        (0.902, 0.964, "wider than they need be", False),
        (0.96, 0.962, "as expected", True),
        (0.97, 0.92, "keep the promise of 90%, but the model is overconfident", True),
    ],
)
def test_a_reason_is_given_only_if_it_is_the_reason(expected, held, verdict, blames_the_grid):
    [finding] = coverage_findings({0.9: Coverage(0.9, expected, held, 1000)}, is_conformal=False)
    assert verdict in finding
    assert ("outcomes can equal an end" in finding) == blames_the_grid


def test_a_chart_that_strays_at_another_level_is_mentioned():
    coverages = {level: Coverage(level, level, level, 1000) for level in LEVELS}
    coverages[0.5] = Coverage(0.5, 0.5, 0.4, 1000)
    assert "the 50% intervals hold 40.0%" in list(coverage_findings(coverages, False))[1]


@pytest.mark.parametrize("model", ["rating", "outcome", "rows"])
def test_training_rows_are_counted_in_any_order_and_format(model):
    mixed = pd.concat([TEST[:150], TRAIN[100:150]]).sample(frac=1, random_state=0)
    mixed.iloc[:, ::-1].to_excel("mixed.xlsx", index=False)
    warning = run(f"evaluate {model} mixed.xlsx").stderr
    assert "50 of the 200 rows (25.0%) are also among the training rows" in warning
    TEST.to_csv("new.csv", index=False)
    assert "training rows" not in run(f"evaluate {model} new.csv").stderr


@pytest.mark.parametrize("table", [TEST[:5], TRAIN[:100]], ids=["few", "seen"])
def test_few_rows_or_seen_rows_earn_no_test(table):
    words, scores, _ = report("outcome", table)
    assert re.search("Too little (new )?data to tell", words)
    assert f"Accuracy is {scores['accuracy']:.1%} against" in words
    assert not re.search("beats|worse than|cannot be told|as expected", words)


def test_probabilities_and_single_answers_are_judged_apart():
    words, _, _ = report("outcome", TEST)
    assert "In its probabilities, it beats" in words
    assert re.search("In its likeliest classes, it (cannot be told from|is worse than)", words)


def test_the_members_weights_are_drawn():
    figure = report("outcome", TEST)[2]["What the model is made of"]
    assert all(f">{name}<" in figure for name in priorflow.load("outcome").member_weights_)


def test_the_last_date_does_not_flatten_a_density_models_figure():
    _, _, figures = report("rows", TEST)
    labels = " ".join(re.findall(r"<text.*?>(.*?)</text>", figures["Real and synthetic rows"]))
    assert "until" in labels
    assert 2023 <= max(map(int, re.findall(r"\b\d{4}\b", labels))) < 2500


def test_many_columns_are_ranked_with_few_predictions(monkeypatch):
    rng = np.random.default_rng(0)
    wide = pd.DataFrame(rng.normal(size=(260, 200))).add_prefix("x")
    wide["y"] = 9 * wide["x137"] + rng.normal(size=260)
    priorflow.Regressor(members=["linear"]).fit(wide.drop(columns="y")[:200], wide.y[:200]).save(
        "w"
    )
    calls, predict = [], importance.predict
    monkeypatch.setattr(importance, "predict", lambda *each: calls.append(1) or predict(*each))
    _, _, figures = report("w", wide[200:])
    assert re.findall(r">(x\d+)<", figures["Feature importance"])[-1] == "x137"
    assert len(calls) <= 4


# The frame has the width of a screen, and the script writes down what the browser made of it.
MEASURE = """<!doctype html><body><iframe width={width} style="border: 0" srcdoc="{page}" onload="
const page = this.contentDocument;
const smallestText = image => {{
  const sizes = atob(image.currentSrc.split(',')[1]).matchAll(/font(?:-size)?:[^;]*?([\\d.]+)px/g);
  const pixelsInAPoint = 4 / 3 * image.clientWidth / image.naturalWidth;
  return Math.min(...[...sizes].map(size => size[1])) * pixelsInAPoint;
}};
document.body.textContent = JSON.stringify({{
  width: page.documentElement.scrollWidth,
  texts: [...page.images].map(smallestText),
  verdictEnds: page.querySelector('.verdict p').getBoundingClientRect().bottom,
  cutTables: [...page.querySelectorAll('.breakdown .scroll')].filter(
    each => each.scrollWidth > each.clientWidth).length,
  meanings: [...page.querySelectorAll('.scores .quiet')].map(each => each.innerText),
}})"></iframe>"""


@pytest.mark.integration
@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
@pytest.mark.parametrize("model", ["rating", "outcome", "rows"])
def test_the_page_can_be_read_on_a_phone_and_on_a_desktop(model, tmp_path):
    _, scores, figures = report(model, TEST)
    page = html.escape(Path(f"{model}.html").read_text(encoding="utf-8"))
    command = ["chromium", "--headless", "--disable-gpu", "--disable-quic", "--no-first-run"]
    command += ["--disable-background-networking", "--disable-component-update", "--disable-sync"]
    command += [f"--user-data-dir={tmp_path}", "--dump-dom", (tmp_path / "frame.html").as_uri()]
    command += ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
    for width in (390, 1280):
        (tmp_path / "frame.html").write_text(MEASURE.format(width=width, page=page), "utf-8")
        shown = subprocess.run(command, capture_output=True, check=True, timeout=300).stdout
        measured = json.loads(re.search(rb"<body>(.*)</body>", shown, re.DOTALL)[1])
        assert measured["width"] <= width
        assert len(measured["texts"]) == len(figures)
        assert min(measured["texts"]) >= 10
        assert measured["verdictEnds"] < 400 and not measured["cutTables"]
        assert len(measured["meanings"]) >= len(scores.keys() - {"rows", "baseline"})
        assert all(re.search("is better|is right", each) for each in measured["meanings"])
