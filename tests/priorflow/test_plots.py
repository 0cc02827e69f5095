import io
from itertools import pairwise

import matplotlib
import numpy as np
import pandas as pd
import pytest

from priorflow import plots

BROKEN_MATHEMATICS = r"$\nope{x$"


@pytest.mark.parametrize(
    "draw",
    [
        lambda name: plots.reliability([0.2, 0.8], [0.1, 0.9], [3, 5], title=name),
        lambda name: plots.intervals([1, 2], [1, 1], [0, 0], [3, 3], target=name),
        lambda name: plots.densities([[0], [1]], [[1], [1]], [0.5], [name], target=name),
        lambda name: plots.importance([name, "b"], [1, 2]),
        lambda name: plots.marginals({name: ([name], [name])}),
        lambda name: plots.explanation(pd.Series({"baseline": 1, name: 2}), target=name),
        lambda name: plots.actual_and_expected([name], [1], [2], by=name, measure=name),
        lambda name: plots.survival_curves([0, 1], {name: ([1, 0], [1, 0])}, target=name),
    ],
)
def test_names_are_drawn_as_text(draw):
    svg = io.StringIO()
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        draw(BROKEN_MATHEMATICS).savefig(svg, format="svg")
    assert BROKEN_MATHEMATICS in svg.getvalue()


def test_an_explanations_bars_lead_from_the_baseline_to_the_answer():
    row = pd.Series([10, 1, -5, 0.5, 3], ["baseline", "a", "b", "c", "d"])
    [axes] = plots.explanation(row, max_bars=3).axes
    assert [(bar.get_x(), bar.get_width()) for bar in axes.patches] == [(10, -5), (5, 3), (8, 1.5)]
    assert [each.get_text() for each in axes.get_yticklabels()[-2:]] == [
        "2 others: +1.5",
        "answer: 9.5",
    ]


def test_intervals_mark_the_outcomes_they_miss():
    figure = plots.intervals(y=[9, 2, 3], mean=[3, 2, 1], low=[2, 1, 0], high=[4, 3, 3])
    lines = {line.get_label(): line.get_xydata().tolist() for line in figure.axes[0].lines}
    assert lines["outside"] == [[2, 9]]
    assert lines["inside"] == [[0, 3], [1, 2]]


def test_marginals_show_shares_in_common_bins():
    figure = plots.marginals({"x": ([0, 0, 0, 1], [1, 2]), "kind": (["a", "b", "a"], ["b", "c"])})
    numbers, kinds = ([step.get_data().values for step in axes.patches] for axes in figure.axes)
    assert np.array(numbers)[:, [0, 10, 19]].tolist() == [[0.75, 0.25, 0], [0, 0.5, 0.5]]
    np.testing.assert_allclose(kinds, [[2 / 3, 1 / 3], [0, 0.5]])


def test_long_numbers_under_the_densities_do_not_touch():
    values = np.linspace([100_000] * 3, 275_000, 9)
    figure = plots.densities(values, np.ones_like(values), values[4], ["a", "b", "c"])
    figure.draw_without_rendering()
    boxes = [label.get_window_extent() for label in figure.axes[0].get_xticklabels()]
    assert all(right.x0 - left.x1 > 5 for left, right in pairwise(boxes))


def test_pit_histogram_counts_every_row():
    bars = plots.pit_histogram([0.0, 0.05, 1.0]).axes[0].containers[0]
    assert [bar.get_height() for bar in bars] == [2] + [0] * 8 + [1]


def test_learning_curves_follow_the_history():
    history = [{"step": s, "train_loss": 1 / s, "validation_loss": 2 / s} for s in (1, 2)]
    train, validation = plots.learning_curves(history).axes[0].lines
    assert np.array_equal(train.get_xydata(), [[1, 1], [2, 0.5]])
    assert np.array_equal(validation.get_xydata(), [[1, 2], [2, 1]])
