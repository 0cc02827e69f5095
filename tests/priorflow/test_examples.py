"""The worked examples run, draw their pictures and show what they say, with the cheapest member."""

import runpy
from pathlib import Path

import pytest


@pytest.fixture
def run(tmp_path, monkeypatch):
    def figures_of(name):
        script = Path(__file__).parents[2] / "docs" / "examples" / f"{name}.py"
        figures = runpy.run_path(str(script))["main"](members=["linear"])
        assert Path(f"{name}.png").stat().st_size > 5000
        return figures

    monkeypatch.chdir(tmp_path)
    return figures_of


def test_claims(run):
    figures = run("claims")
    expected, actual = (figures[f"share without a claim, {n}"] for n in ("expected", "actual"))
    assert expected == pytest.approx(actual, abs=0.04)
    assert figures["total, expected"] == pytest.approx(figures["total, actual"], rel=0.3)
    assert figures["total, 5%"] < figures["total, expected"] < figures["total, 95%"]


def test_demand(run):
    figures = run("demand")
    assert figures["days inside the 90% range"] > 0.7
    assert figures["total, expected"] == pytest.approx(figures["total, actual"], rel=0.1)


def test_time_to_event(run):
    figures = run("time_to_event")
    expected, seen = (
        figures[f"monthly plans past a year, {n}"] for n in ("expected", "Kaplan-Meier")
    )
    assert expected == pytest.approx(seen, abs=0.08)
    assert figures["concordance"] > 0.65
