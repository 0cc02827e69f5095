"""The rows that `fit --report` sets aside: as the rows to come will differ from the file's."""

from dataclasses import replace

import numpy as np
import pandas as pd

from priorflow.io.errors import quoted
from priorflow.io.reader import TypedTable
from priorflow.recipe import Validation
from priorflow.report.memory import memory_of
from priorflow.stack.folds import Splitter
from priorflow.table.copies import find_originals
from priorflow.table.families import find_families
from priorflow.table.relations import Relations

_HELD_SHARE = 0.2
_FEWEST_ROWS = 10


def hold_out(table: TypedTable, seed: int) -> tuple[TypedTable, TypedTable, str]:
    """The rows to train on, those to score on, and a phrase that says which those are."""
    n_rows, labels = len(table.features), table.target if table.task == "classification" else None
    if n_rows < _FEWEST_ROWS:
        raise ValueError(f"--report needs at least {_FEWEST_ROWS} rows, to set some aside")
    relations = Relations.named(table.roles, table.kinds)
    originals = find_originals(table.features, table.kinds, table.outcomes, table.roles.values())
    groups, times = relations.groups(table.features), relations.times(table.features, table.kinds)
    if groups is None and times is None:
        groups = find_families(table.features, relations.features(table.kinds), table.outcomes)
    splitter = Splitter(
        Validation(fraction=_HELD_SHARE),
        np.random.default_rng(seed),
        strata=None if labels is None else pd.factorize(labels)[0],
        groups=groups,
        times=times,
    )
    sides = splitter.hold_out(np.unique(originals))
    training, held = (np.flatnonzero(np.isin(originals, side)) for side in sides)
    ways = {"the latest by": relations.order_by, "whole groups of": relations.group_by}
    phrases = [f"{how} {quoted(name)}" for how, name in ways.items() if name]
    way = ", and ".join(phrases) or "at random"
    if labels is not None and not (known := labels.iloc[held].isin(labels.iloc[training])).all():
        held, way = held[known], f"{way}, less {(~known).sum():,} of classes that the others lack"
        if not len(held):
            raise ValueError("the rows that --report sets aside share no class with the others")
    trained_on = table.take(training)
    return trained_on, replace(table.take(held), memory=memory_of(trained_on)), way
