"""The results page, from scores whose answers are known."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from experiments.reporting import statistics
from experiments.reporting.effects import draw_effects, effects_of, findings
from experiments.reporting.overview import sample_sizes
from experiments.reporting.page import write_page, write_paper_tables
from experiments.reporting.ratios import ratios
from experiments.reporting.scores import read_scores
from experiments.reporting.summary import summary_tables

SPLIT_EFFECTS = np.array([0.0, 1.0, 2.0, 3.0])
NOISE = np.array([0.01, -0.01, 0.01, -0.01])


def cells(dataset, model, nll, **columns):
    frame = pd.DataFrame({"split": pd.Series(range(4)), "nll": pd.Series(nll, dtype=float)})
    frame = frame.assign(dataset=dataset, model=model, task="regression", trials=0, **columns)
    for metric in ("crps", "rmse", "coverage_90", "fit_seconds", "nll_new_rows"):
        frame[metric] = columns.get(metric, frame["nll"])
    twins = 0.25 * (dataset == "yacht")
    return frame.assign(processor="a test's CPU", n_train=80, n_test=20, twin_share=twins)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("report")
    sweep = {"variant_of": "bayesian_mlp", "swept": "prior_pi"}
    depth = {"variant_of": "nsf", "swept": "n_blocks"}
    scores = [
        cells("concrete", "ensemble", SPLIT_EFFECTS),
        cells("concrete", "ngboost", SPLIT_EFFECTS[:2] + 0.5),
        cells("concrete", "catboost", []),
        cells("concrete", "nsf", SPLIT_EFFECTS + 0.1, is_peer=False),
        cells("concrete", "plain_nsf", SPLIT_EFFECTS + 0.3, variant_of="nsf", is_unsearched=True),
        cells("yacht", "ensemble", SPLIT_EFFECTS),
        cells("yacht", "ngboost", SPLIT_EFFECTS - 0.1 + NOISE, nll_new_rows=SPLIT_EFFECTS + 0.05),
        cells("yacht", "catboost", SPLIT_EFFECTS + np.array([0.2, 0.2, 8.2, 0.2])),
        cells("arena_fish", "ensemble", [0.910836 / 2], arena_metric="rmse")[:1],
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
        nll = scores["nll"].where((scores["dataset"] == "yacht") == (name == "yacht"))
        scores.assign(nll=nll).to_csv(folder / f"{name}.csv", index=False)
    write_page([folder / "concrete.csv", folder / "yacht.csv"], folder / "docs")
    write_paper_tables(folder / "docs/results/scores.csv", folder / "paper")
    return folder


@pytest.mark.parametrize(
    "expected",
    [
        "| ensemble | 1.500 ± 0.645 (4) | 1.500 ± 0.645 (4) |",
        # On shared splits only. The error is 0.0058 · √(1 + 4 · 20 / 80).
        "| ngboost | 0.500 ± 0.000* (2) | −0.100 ± 0.008* (4) |",
        "| quoted: NGBoost (Duan et al. 2020) | 3.04 | 0.20 |",
        "| ngboost | 1 of 2, +0.200, p = 1 |",
        "on 1 of 2 tables, and its lead is significant on 1. It leads by 0.500 nats",
        "It loses to `ngboost` on yacht (by 0.100 nats).",
        "is significant against no peer. There are too few tables to test `ngboost`",
        "goes from −0.100 to 0.050 nats on yacht (25% of its test rows).",
        "| ensemble's own NLL | 1.500 ± 0.645 (4) | 1.500 ± 0.645 (4) |",
        "| yacht | catboost | 2 | 3.700 ± 2.255 (4) | 1.533 ± 0.882 (3) |",
        "On 1 of its tables, the default's error is 0.500 times that of tuned CatBoost",
        "it gains 0.200 nats for `nsf`.",
        "0.300 nats with `one_member` (on yacht). With `flow_head`, no table that was tried loses "
        "0.01 nats.",
        "| concrete | ensemble 4/4; ngboost 2/4; nsf 4/4; plain_nsf 4/4 | catboost |",
        "**Note.** 4 fits of `one_member`: an earlier recipe.",
        "47 of the study's 53 fits",
    ],
)
def test_the_page_states(folder, expected):
    pages = (folder / "docs" / name for name in ("results.md", "results/tables.md"))
    assert expected in "".join(page.read_text() for page in pages)


def test_confirming_tables_are_tested_apart_from_the_tuning_ones(tmp_path):
    parts = []
    for index, (purpose, gain) in enumerate([("tuning", 0.2)] * 6 + [("confirming", -0.1)] * 6):
        for model, nll in (("ensemble", SPLIT_EFFECTS), ("tuned", SPLIT_EFFECTS - gain)):
            parts.append(cells(f"t{index}", model, nll, purpose=purpose, split_kind="random"))
    pd.concat(parts).to_csv(tmp_path / "scores.csv", index=False)
    [table] = (
        t for t in summary_tables(read_scores(tmp_path / "scores.csv")) if t.name == "across"
    )
    assert "| tuning | tuned | 6 | −0.200 ± 0.000 | 6 | 0.031 |" in table.markdown(padded=False)
    assert "| confirming | tuned | 6 | 0.100 ± 0.000 | 0 | 0.031 |" in table.markdown(padded=False)


def test_a_sweep_on_many_tables_is_told_by_medians(tmp_path):
    """One table's huge loss must not speak for the others."""
    parts = []
    for index, loss in enumerate([0.1, 0.2, 0.3, 50.0, -0.4]):
        for value, nll, held in (("a", SPLIT_EFFECTS, 0.9), ("b", SPLIT_EFFECTS + loss, 0.6)):
            point = {"sweep": "s", "swept": "head", "point": f'{{"head": "{value}"}}'}
            parts.append(
                cells(f"t{index}", value, nll, split_kind="gap", coverage_90=held, **point)
            )
    pd.concat(parts).to_csv(tmp_path / "scores.csv", index=False)
    effects = effects_of(read_scores(tmp_path / "scores.csv"))
    [line] = findings(effects)
    assert "5 tables tested off the training rows, the NLL is lowest on 4 with a and on 1" in line
    assert "0.00 with a and 0.20 with b" in line
    assert "90% and 60%" in line
    [drawn] = draw_effects(effects).axes[0].containers
    assert drawn.lines[0].get_ydata().tolist() == pytest.approx([0, 0.2])

    [line] = findings(effects_of(read_scores(tmp_path / "scores.csv").assign(regret=1.0)))
    assert line.count("The regret is") == 5


def test_a_diverged_model_does_not_flatten_the_others_curves():
    nlls = {("a", 30): 3.5, ("a", 100): 3.0, ("b", 30): 200.0, ("b", 100): 3.2}
    sized = pd.concat(
        cells("t", model, [nll] * 4, table="t", split_kind="random").assign(n_train=n_rows)
        for (model, n_rows), nll in nlls.items()
    )
    low, high = sample_sizes(sized).axes[0].get_ylim()
    assert 2 < low < 3 < 3.5 < high < 5


def test_each_question_has_its_figure(folder):
    figures = re.findall(r"\]\((\S+png)\)", (folder / "docs/results.md").read_text())
    assert len(figures) == 2
    assert all((folder / "docs" / figure).read_bytes().startswith(b"\x89PNG") for figure in figures)


def test_paper_tables_hold_the_pages_numbers(folder):
    latex = (folder / "paper/ablations.tex").read_text()
    assert r"one\_member & 0.300 $\pm$ 0.008* (4) \\" in latex
    table = pd.read_csv(folder / "paper/regression-nll.csv", index_col="model")
    columns = ["concrete", "concrete se", "concrete splits"]
    assert table.loc["ngboost", columns].tolist() == [1, 0.5, 2]


def test_the_paired_test_keeps_its_level_on_overlapping_splits():
    """Each row's difference has mean zero, and twenty splits draw on the same hundred rows."""
    rng, alarms = np.random.default_rng(0), []
    for rows in rng.normal(size=(300, 100)):
        gaps = [rng.choice(rows, 20, replace=False).mean() for _ in range(20)]
        ours = statistics.paired(pd.DataFrame({"difference": gaps, "n_train": 80, "n_test": 20}))
        alarms.append((bool(ours.mark), stats.ttest_1samp(gaps, 0).pvalue < 0.05))
    corrected, naive = np.mean(alarms, axis=0)
    assert corrected < 0.12 < 0.25 < naive


def test_the_first_releases_scores_still_make_a_page(tmp_path):
    """The file has the rows of energy and german from that release's docs/results/scores.csv."""
    scores = Path(__file__).parent / "fixtures/scores-d5abd4e.csv"
    page = write_page([scores], tmp_path).read_text()
    assert "| energy | catboost | " in page  # its mean rests on one split


def test_a_lone_split_that_is_hard_for_every_model_has_not_diverged():
    cells = pd.DataFrame({"model": list("abcd"), "nll": [2.0, 2.1, 2.2, 4.0]})
    cells = cells.assign(dataset="hard", split=0, validation_nll=1.0)
    assert statistics.has_diverged(cells).tolist() == [False, False, False, True]
    assert statistics.has_diverged(cells[:1]).all()


def test_ratios_are_geometric_means_of_each_task_s_own_loss():
    rows = [
        (model, dataset, task, nll, pinball)
        for model, losses in (("trees", (1, 2, 4)), ("ours", (0.5, 4, 0.5)))
        for dataset, task, nll, pinball in (
            ("a", "classification", losses[0], np.nan),
            ("b", "regression", -7, losses[1]),
            ("c", "regression", 7, losses[2]),
        )
    ]
    columns = ["model", "dataset", "task", "nll", "pinball"]
    scores = pd.DataFrame(rows, columns=columns).assign(split=0, pit_coverage_90=0.9)
    found = ratios(scores, "trees").set_index("model")
    assert found.loc["ours"].tolist() == pytest.approx([0.5, 0.5, 2, 0.9, 3])
    assert found.loc["trees"].tolist() == pytest.approx([1, 1, 1, 0.9, 3])
