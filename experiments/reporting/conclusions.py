"""The lines that open the results page, computed from the same scores as its tables."""

import re
from collections.abc import Iterator

import pandas as pd

from experiments.reporting import comparisons, statistics, tables
from experiments.reporting.scores import finished
from experiments.reporting.table import listed

_NOTABLE_NATS = 0.01


def conclusions(scores: pd.DataFrame) -> Iterator[str]:
    headline = _against_the_best_peers(scores, "regression", "nll")
    lines = {
        "Regression, NLL": headline and f"{headline} {_caveat(scores)}".strip(),
        "Regression, CRPS": _against_the_best_peers(scores, "regression", "crps"),
        **{
            about.capitalize(): _in_a_setting(scores, setting)
            for setting, about in comparisons.SETTINGS.items()
            if about
        },
        "Across tables": _across_tables(scores),
        "Duplicate rows": _duplicates(scores),
        "Intervals": _coverage(scores),
        "Classes": _against_the_best_peers(scores, "classification", "nll"),
        "TabArena": _arena(scores),
        "Densities": _against_the_best_peers(scores, "density", "nll"),
        "The search": _search(scores),
        "The parts": _parts(scores),
    }
    for heading, line in lines.items():
        if line:
            yield f"**{heading}.** " + re.sub(r"(?<=[ (])-(?=\d)", "−", line)


def notes(scores: pd.DataFrame) -> Iterator[str]:
    """A file of scores may have a column `note`. A cell that is run again loses its note."""
    cells = finished(scores)
    for note, noted in cells.groupby("note") if "note" in cells else ():
        models = ", ".join(f"`{model}`" for model in noted["model"].unique())
        yield f"{len(noted):,} fits of {models}: {note}"


def _caveat(scores: pd.DataFrame) -> str:
    cells = comparisons.compared(scores, "regression").drop_duplicates("dataset")
    limits = []
    if cells["split_kind"].isin(["standard", "random"]).all():
        limits.append("the splits are random, so the test rows are like the training rows")
    if n_seen := cells["purpose"].isin(["design", "tuning", "confirming"]).sum():
        share = "all" if n_seen == len(cells) else n_seen
        limits.append(f"{share} of these tables were in view as the default was designed")
    return f"Read this with care: {', and '.join(limits)}." if limits else ""


def _in_a_setting(scores: pd.DataFrame, setting: str) -> str:
    numbers = _against_the_best_peers(scores, "regression", "nll", setting)
    classes = _against_the_best_peers(scores, "classification", "nll", setting)
    parts = [numbers, _coverage(scores, setting), classes and f"For classes, {classes}"]
    return " ".join(filter(None, parts))


def _against_the_best_peers(
    scores: pd.DataFrame, task: str, metric: str, setting: str = "usual"
) -> str:
    pairs = comparisons.peers_of(comparisons.against_reference(scores, task, metric, setting))
    if pairs.empty:
        return ""
    leads = comparisons.by_table(pairs)
    lead, peer = leads.min(axis=1), leads.idxmin(axis=1)

    def amount(value: float) -> str:
        return f"{abs(value):.1f}%" if metric == "crps" else f"{_size(value)} nats"

    ours, wins = pairs["variant_of"].iloc[0], lead[lead > 0]
    line = f"`{ours}` beats every peer on {len(wins)} of {_tables(len(lead))}"
    if len(wins):
        by_cell = pairs.groupby(["dataset", "model"])
        n_clear = sum(
            bool(statistics.paired(by_cell.get_group(cell)).mark)
            for cell in peer[wins.index].items()
        )
        line += f", and its lead is significant on {n_clear or 'none'}. "
        closest = f"{amount(wins.min())}, over `{peer[wins.idxmin()]}` on {wins.idxmin()}"
        if len(wins) == 1:
            line += f"It leads by {closest}"
        else:
            median = amount(wins.median())
            line += f"Where it wins, its median lead is {median}, and its smallest is {closest}"
    losses = [
        f"to `{peer[name]}` on {name} (by {amount(gap)})" for name, gap in lead[lead <= 0].items()
    ]
    return f"{line}. It loses {listed(losses)}." if losses else f"{line}."


def _size(nats: float) -> str:
    return "under 0.001" if abs(nats) < 0.001 else f"{abs(nats):.3f}"


def _tables(count: int) -> str:
    return f"{count} table{'s' * (count != 1)}"


def _across_tables(scores: pd.DataFrame) -> str:
    peers = comparisons.peers_of(comparisons.against_reference(scores, "regression"))["model"]
    if peers.empty:
        return ""
    p = pd.concat({m: tables.standings(scores, "regression", m) for m in ("nll", "crps")}, axis=1)
    p = p[p.index.isin(peers)]
    is_clear = pd.concat(
        [(p[m, "p"] < statistics.LEVEL) & (p[m, "median"] > 0) for m in p.columns.unique(0)], axis=1
    ).all(axis=1)
    is_too_few = p["nll", "tables"] < statistics.FEWEST_TABLES
    clear, unclear, untested = (
        listed(f"`{name}`" for name in p.index[mask])
        for mask in (is_clear, ~is_clear & ~is_too_few, is_too_few)
    )
    line = f"The lead in both scores is significant against {clear or 'no peer'}"
    line += f", and not against {unclear}." if unclear else "."
    return f"{line} There are too few tables to test {untested}." if untested else line


def _duplicates(scores: pd.DataFrame) -> str:
    duplicates = tables.duplicates(scores)
    if duplicates.empty:
        return ""
    parts = [
        f"from {row.all.mean:.3f} to {row.new.mean:.3f} nats on {row.dataset} "
        f"({row.share:.0%} of its test rows)"
        for row in duplicates.itertuples()
        if abs(row.all.mean - row.new.mean) >= _NOTABLE_NATS
    ]
    start = "Without the test rows that equal a training row, the lead over the best peer"
    if not parts:
        return f"{start} changes by under {_NOTABLE_NATS} nats on every table."
    return f"{start} goes {listed(parts)}."


def _coverage(scores: pd.DataFrame, setting: str = "usual") -> str:
    """On a grid, intervals must cover more than their level, so those sets are left out."""
    cells = comparisons.compared(scores, "regression", setting)
    reference = comparisons.reference_of(cells)
    cells = cells[(cells["model"] == reference) & cells["grid_step"].isna()]
    held = cells.groupby("dataset")["coverage_90"].mean()
    if held.empty:
        return ""
    return (
        f"The 90% intervals of `{reference}` hold between {held.min():.1%} of the outcomes "
        f"({held.idxmin()}) and {held.max():.1%} ({held.idxmax()}), where the target is continuous."
    )


def _arena(scores: pd.DataFrame) -> str:
    cells = comparisons.arena_ratios(scores)
    ratios = cells[cells["model"] == "ensemble"]
    if ratios.empty:
        return ""
    means = comparisons.arena_means(ratios)
    parts = listed(f"{mean:.3f} times that of {peer}" for peer, mean in means.items())
    return f"On {len(ratios)} of its tables, the default's error is {parts}."


def _search(scores: pd.DataFrame) -> str:
    pairs = comparisons.unsearched(scores)
    parts, losses = [], []
    for model, cells in pairs.groupby("variant_of", sort=False):
        gains = cells.groupby("dataset")["difference"].mean()
        parts.append(f"{gains.mean():.3f} nats for `{model}`")
        losses += [
            f"{_size(gain)} for `{model}` on {name}" for name, gain in gains[gains < 0].items()
        ]
    if not parts:
        return ""
    line = f"On average over {_tables(pairs['dataset'].nunique())} it gains {listed(parts)}."
    line += f" It loses {listed(losses)}." if losses else ""
    controls = comparisons.by_table(comparisons.unsearched(scores, "has_equal_steps")).mean()
    if controls.empty:
        return f"{line} That includes what longer training alone gains."
    left = listed(f"{gain:.3f} over `{name}`" for name, gain in controls.items())
    return f"{line} Against the defaults trained for as many steps, it gains {left}."


def _parts(scores: pd.DataFrame) -> str:
    pairs = comparisons.ablations(scores)
    costs = comparisons.by_table(pairs)
    if costs.empty:
        return ""
    worst = costs.max().sort_values(ascending=False)
    matter = [
        f"{cost:.3f} nats with `{name}` (on {costs[name].idxmax()})"
        for name, cost in worst[worst >= _NOTABLE_NATS].items()
    ]
    idle = [f"`{name}`" for name in worst.index[worst < _NOTABLE_NATS]]
    lines = [f"Taking a part out raises the NLL by up to {listed(matter)}."] * bool(matter)
    if idle:
        lines.append(f"With {listed(idle)}, no table that was tried loses {_NOTABLE_NATS} nats.")
    gains = {cell: statistics.paired(own) for cell, own in pairs.groupby(["model", "dataset"])}
    better = [
        f"`{name}` on {dataset} (by {_size(gain.mean)})"
        for (name, dataset), gain in gains.items()
        if gain.mark and gain.mean < 0
    ]
    lines += [f"The default is significantly worse than {listed(better)}."] * bool(better)
    return " ".join(lines)
