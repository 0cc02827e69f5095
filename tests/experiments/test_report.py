"""The results page, from scores whose answers are known."""

import re

import numpy as np
import pandas as pd
import pytest

from experiments.reporting.page import write_page, write_paper_tables

SPLIT_EFFECTS = np.array([0.0, 1.0, 2.0, 3.0])
NOISE = np.array([0.01, -0.01, 0.01, -0.01])


def cells(dataset, model, nll, **columns):
    frame = pd.DataFrame({"split": pd.Series(range(4)), "nll": pd.Series(nll, dtype=float)})
    frame = frame.assign(dataset=dataset, model=model, task="regression", trials=0, **columns)
    for metric in ("crps", "rmse", "coverage_90", "fit_seconds", "search_seconds"):
        frame[metric] = frame["nll"]
    return frame.assign(processor="a test's CPU", grid_step=None)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("report")
    sweep = {"variant_of": "bayesian_mlp", "swept": "prior_pi"}
    depth = {"variant_of": "nsf", "swept": "n_blocks"}
    scores = [
        cells("concrete", "ensemble", SPLIT_EFFECTS),
        cells("concrete", "ngboost", SPLIT_EFFECTS[:2] + 0.5),
        cells("concrete", "catboost", []),
        cells("yacht", "ensemble", SPLIT_EFFECTS),
        cells("yacht", "ngboost", 0.2 + NOISE),
        cells("yacht", "one_member", SPLIT_EFFECTS + 0.3 + NOISE, variant_of="ensemble"),
        cells("yacht", "flow_head", SPLIT_EFFECTS + NOISE, variant_of="ensemble"),
        cells("yacht", "pi-0.1", SPLIT_EFFECTS + 0.2 + NOISE, swept_value=0.1, **sweep),
        cells("yacht", "pi-1.0", SPLIT_EFFECTS, swept_value=1.0, **sweep),
        cells("yacht", "depth-1", SPLIT_EFFECTS, swept_value=1, **depth),
    ]
    # As from two machines: each lists every cell, and has finished those of one data set.
    scores = pd.concat(scores, ignore_index=True)
    scores["note"] = np.where(scores["model"] == "one_member", "an earlier recipe.", None)
    for name in ("concrete", "yacht"):
        nll = scores["nll"].where(scores["dataset"] == name)
        scores.assign(nll=nll).to_csv(folder / f"{name}.csv", index=False)
    write_page([folder / "concrete.csv", folder / "yacht.csv"], folder / "docs")
    write_paper_tables(folder / "docs/results/scores.csv", folder / "paper")
    return folder


@pytest.mark.parametrize(
    "expected",
    [
        "| ensemble | 1.500 ± 0.645 (4) | 1.500 ± 0.645 (4) |",
        "| ngboost | 0.500 ± 0.000 (2) | −1.300 ± 0.648 (4) |",  # paired on shared splits only
        "| quoted: NGBoost (Duan et al. 2020) | 3.04 | 0.20 |",
        "| ensemble | 1.50 |",  # first on concrete, second on yacht
        "| concrete | 1.000 ± 0.500 (2) | 3.04 | no |",
        "| yacht | 0.200 ± 0.006 (4) | 0.20 | yes |",
        "so the protocol does not explain those two gaps",
        "`one_member` is worse on yacht.",
        "`flow_head` makes no clear difference on yacht.",
        "`prior_pi` of bayesian_mlp on yacht: 1 is best and 0.1 worst, by 0.200 ± 0.006 (4).",
        "| concrete | ensemble 4/4; ngboost 2/4 | catboost |",
        "`ensemble` is ahead on concrete (ngboost +0.500); behind on yacht (ngboost −1.300).",
        "**Note.** 4 fits of `one_member`: an earlier recipe.",
        "34 of the study's 40 fits",
    ],
)
def test_the_page_states(folder, expected):
    assert expected in re.sub(" +", " ", (folder / "docs/results.md").read_text())


def test_each_question_has_its_figure(folder):
    figures = re.findall(r"\]\((\S+png)\)", (folder / "docs/results.md").read_text())
    assert len(figures) == 3
    assert all((folder / "docs" / figure).read_bytes().startswith(b"\x89PNG") for figure in figures)


def test_paper_tables_hold_the_pages_numbers(folder):
    assert r"one\_member & 0.300 $\pm$ 0.006 (4) \\" in (folder / "paper/ablations.tex").read_text()
    table = pd.read_csv(folder / "paper/regression-nll.csv", index_col="model")
    assert table.loc["ngboost", ["concrete", "concrete se", "concrete splits"]].tolist() == [
        1,
        0.5,
        2,
    ]
