"""What each swept setting changes: the study's findings, in sentences and in one figure."""

import json
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from experiments.reporting import comparisons, statistics
from experiments.reporting.quoting import number
from experiments.reporting.table import Estimate, listed

_QUESTIONS = {
    "prior_sigma_1": "the prior's scale",
    "prior_pi": "the prior's mixture",
    "inference": "the method of inference",
    "n_blocks": "the flow's depth",
    "acquire.rule": "the choice of rows",
    "seed": "the seed",
}
_PANELS_IN_A_ROW = 4
_MOST_TABLES_SHOWN_APART = 4
_KINDS_OF_TABLE = {
    "usual": "tables with the usual splits",
    "untouched": "tables that informed nothing",
    "shift": "tables tested off the training rows",
    "few-rows": "tables with few training rows",
}


@dataclass
class Effect:
    """One axis of one sweep on one data set. A grid's other axes are averaged over.

    `cells` has a row for each `value` and split, of the splits on which the whole grid is finished.
    """

    sweep: str
    axis: str
    dataset: str
    setting: str
    cells: pd.DataFrame

    @property
    def question(self) -> str:
        return _QUESTIONS.get(self.axis, self.axis)

    @property
    def spread(self) -> float:
        return float(self.means("nll").max() - self.means("nll").min())

    def means(self, metric: str) -> pd.Series:
        return self.cells.groupby("value", sort=False)[metric].mean()

    def above_best(self, value: str) -> pd.DataFrame:
        """That value's splits, with the `difference` of its NLL from the best value's."""
        best, own = (
            self.cells[self.cells["value"] == each].set_index("split")
            for each in (self.means("nll").idxmin(), value)
        )
        return own.assign(difference=own["nll"] - best["nll"])

    def gap(self, value: str) -> Estimate:
        return Estimate.of(self.above_best(value)["difference"])

    def sentence(self) -> str:
        nlls, coverages = self.means("nll"), self.means("coverage_90")
        best, worst = nlls.idxmin(), nlls.idxmax()
        if best == worst:
            return f"On {self.dataset} it changes nothing."
        pairs = self.above_best(worst)
        lead, n_wins = statistics.paired(pairs), int((pairs["difference"] > 0).sum())
        # The two were picked out of all pairs of values, so the test allows for that many.
        is_clear = statistics.p_value(lead) * math.comb(len(nlls), 2) < statistics.LEVEL
        verdict = "significant" if is_clear else "not significant"
        error = "" if math.isnan(lead.se) else f" ± {lead.se:.2f}"
        lowest = number(nlls[best], ".2f")
        text = (
            f"On {self.dataset}, the NLL is lowest with {best} ({lowest}) and highest with "
            f"{worst}, by {lead.mean:.2f}{error} (on {n_wins} of {lead.n} splits; {verdict})"
        )
        if coverages.notna().all():
            text += f"; their 90% ranges cover {coverages[best]:.0%} and {coverages[worst]:.0%}"
        if (regrets := self.means("regret")).notna().all():
            text += (
                f". The regret is {listed(f'{r:.3g} with {name}' for name, r in regrets.items())}"
            )
        return f"{text}."


class EffectAcrossTables(Effect):
    """One axis on several data sets. Its figures are medians, since one NLL can dwarf the rest.

    `cells` has a row for each `value` and data set, with the NLL above that data set's lowest.
    """

    @classmethod
    def of(cls, effects: list[Effect]) -> "EffectAcrossTables":
        parts = [
            pd.DataFrame({"nll": each.means("nll") - each.means("nll").min()}).assign(
                coverage_90=each.means("coverage_90")
            )
            for each in effects
        ]
        first = effects[0]
        label = f"{len(effects)} {_KINDS_OF_TABLE[first.setting]}"
        return cls(first.sweep, first.axis, label, first.setting, pd.concat(parts).reset_index())

    def means(self, metric: str) -> pd.Series:
        return self.cells.groupby("value", sort=False)[metric].median()

    def gap(self, value: str) -> Estimate:
        return Estimate(self.means("nll")[value], math.nan, (self.cells["value"] == value).sum())

    def sentence(self) -> str:
        wins = self.cells.loc[self.cells["nll"] == 0, "value"].value_counts()
        gaps, coverages = self.means("nll").sort_values(), self.means("coverage_90")
        text = (
            f"Of {self.dataset}, the NLL is lowest "
            f"{listed(f'on {count} with {value}' for value, count in wins.items())}. "
            f"Its median excess over the lowest is "
            f"{listed(f'{gap:.2f} with {value}' for value, gap in gaps.items())}"
        )
        if coverages.notna().all():
            shares = listed(f"{coverages[value]:.0%}" for value in gaps.index)
            text += f". In that order, the median coverage of their 90% ranges is {shares}"
        return f"{text}."


def effects_of(scores: pd.DataFrame) -> list[Effect]:
    cells = comparisons.comparable(scores).dropna(subset="point")
    found = []
    for (sweep, dataset), own in cells.groupby(["sweep", "dataset"], sort=False):
        own = own[own.groupby("split")["model"].transform("size") == own["model"].nunique()]
        points = [json.loads(point) for point in own["point"]]
        measured = own[["nll", "coverage_90", "regret", "n_train", "n_test"]].astype(float)
        for axis in points[0] if points else ():
            values = pd.Series([_text(point[axis]) for point in points], own.index, name="value")
            if values.nunique() > 1:
                means = measured.groupby([values, own["split"]], sort=False).mean()
                setting = comparisons.settings_of(own).iloc[0]
                found.append(Effect(str(sweep), axis, str(dataset), setting, means.reset_index()))
    return found


def _text(value: object) -> str:
    return f"{value:.12g}" if isinstance(value, float) else str(value)


def _by_axis(effects: list[Effect]) -> list[list[Effect]]:
    groups: dict[tuple[str, str], list[Effect]] = {}
    for effect in effects:
        groups.setdefault((effect.sweep, effect.axis), []).append(effect)
    return [_condensed(group) for group in groups.values()]


def _condensed(group: list[Effect]) -> list[Effect]:
    """The data sets of one setting are taken together, if there are too many to read one by one."""
    # Regrets are in each table's own units, so they have no median.
    has_regrets = any(each.cells["regret"].notna().any() for each in group)
    if len(group) <= _MOST_TABLES_SHOWN_APART or has_regrets:
        return group
    alike = ([each for each in group if each.setting == name] for name in comparisons.SETTINGS)
    return [EffectAcrossTables.of(own) if len(own) > 1 else own[0] for own in alike if own]


def _name(effect: Effect, effects: list[Effect], quote: str = "") -> str:
    """Its keyword, and its sweep if another has that keyword too."""
    is_shared = any(each.axis == effect.axis and each.sweep != effect.sweep for each in effects)
    names = [effect.axis, effect.sweep] if is_shared else [effect.axis]
    return " of ".join(f"{quote}{name}{quote}" for name in names)


def findings(effects: list[Effect]) -> Iterator[str]:
    """An item of a Markdown list for each axis, and one for each data set that ranks the axes."""
    for group in _by_axis(effects):
        first = group[0]
        heading = first.question[0].upper() + first.question[1:]
        name = _name(first, effects, "`")
        start = f"**{heading}** ({name})." if first.axis in _QUESTIONS else f"**{name}.**"
        joint = "\n    - " if len(group) > 1 else " "
        yield joint.join([start, *(each.sentence() for each in group)])
    for dataset in dict.fromkeys(effect.dataset for effect in effects):
        own = sorted((e for e in effects if e.dataset == dataset), key=lambda e: -e.spread)
        if len(own) > 1:
            parts = listed(f"{each.spread:.2f} for {each.question}" for each in own)
            yield f"**On {dataset},** the best choice leads the worst in NLL by {parts}."


def draw_effects(effects: list[Effect]) -> Figure:
    """For each axis: the NLL above the best value's, and under it the coverage."""
    groups = _by_axis(effects)
    names = dict.fromkeys(effect.dataset for group in groups for effect in group)
    colors = {name: f"C{i}" for i, name in enumerate(names)}
    n_bands = math.ceil(len(groups) / _PANELS_IN_A_ROW)
    n_rows, n_columns = 2 * n_bands, math.ceil(len(groups) / n_bands)
    figure = Figure(figsize=(max(3.2 * n_columns, 5.5), 2.7 * n_rows + 0.6), layout="constrained")
    grid = figure.add_gridspec(n_rows, n_columns)
    lines: dict[str, Any] = {}
    firsts: dict[tuple[str, ...], tuple[Axes, Axes]] = {}
    for index, group in enumerate(groups):
        row, column = divmod(index, n_columns)
        top, bottom = (figure.add_subplot(grid[2 * row + i, column]) for i in (0, 1))
        # Panels of the same data sets share their scales, so that sizes compare at a glance.
        first = firsts.setdefault(tuple(effect.dataset for effect in group), (top, bottom))
        if first[0] is not top:
            top.sharey(first[0])
            bottom.sharey(first[1])
        values = list(dict.fromkeys(v for effect in group for v in effect.means("nll").index))
        for offset, effect in enumerate(group):
            coverages, nudge = effect.means("coverage_90"), (offset - (len(group) - 1) / 2) / 25
            x = [values.index(value) + nudge for value in coverages.index]
            means, errors, *_ = zip(*map(effect.gap, coverages.index), strict=True)
            color = colors[effect.dataset]
            lines[effect.dataset] = top.errorbar(x, means, errors, fmt="o-", c=color, capsize=2)
            bottom.plot(x, coverages.to_numpy(), "o-", color=color)
        bottom.axhline(0.9, color="0.4", linewidth=1, linestyle="--")
        is_long = sum(map(len, values)) > 24
        for axes in (top, bottom):
            axes.set_xticks(range(len(values)), values, rotation=20 * is_long, parse_math=False)
            axes.set_xlim(-0.4, len(values) - 0.6)
            axes.spines[["top", "right"]].set_visible(False)
        top.set_title(group[0].question, fontsize="medium")
        bottom.set_xlabel(_name(group[0], effects))
        bottom.set_visible(any(effect.cells["coverage_90"].notna().any() for effect in group))
        if not column:
            top.set_ylabel("test NLL above the best value's")
            bottom.set_ylabel("coverage of 90% ranges")
    figure.legend(lines.values(), list(lines), loc="outside lower center", ncols=4, frameon=False)
    return figure
