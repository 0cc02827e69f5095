"""Telling that a batch holds training rows, without being able to tell it of any one row."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import bdtrc

from priorflow.plain import Plain
from priorflow.table.checksums import Checksums

_MOST_ROWS = 50_000
_LARGEST_SHARE_OF_COPIES = 0.8


@dataclass(frozen=True)
class Sketch(Plain, tag="row_filter"):
    """A bit for each of `n_rows` rows, among so few `bits` that one new row in 16 meets a set one.

    Of a large table, only the rows whose checksum `every` divides are marked. `repeat_share` of
    the rows equal another, so that share of new rows would too. `has_copies` if not by chance.
    """

    bits: Any
    n_rows: int
    every: int
    repeat_share: float
    has_copies: bool
    bits_a_row: int = 16
    significance: float = 1e-5
    standard_errors: float = 3.0
    suspicion: float = 0.01

    @classmethod
    def of(cls, checksums: Checksums, has_copies: bool) -> "Sketch":
        distinct, counts = np.unique(checksums, return_counts=True)
        every = len(distinct) // _MOST_ROWS + 1
        repeat_share = counts[counts > 1].sum() / counts.sum()
        if has_copies:
            repeat_share = min(repeat_share, _LARGEST_SHARE_OF_COPIES)
        marked = distinct[distinct % every == 0]
        bits = np.zeros(cls.bits_a_row * max(1, len(marked)), bool)
        bits[marked // every % len(bits)] = True
        return cls(np.packbits(bits), len(checksums), every, float(repeat_share), has_copies)

    def checked(self, checksums: Checksums) -> Any:
        """(N,): which rows to calibrate on. A batch that holds training rows raises ValueError."""
        is_met = self._may_hold(checksums)
        # A few rows cannot prove it, but those that may be training rows are then left out.
        is_suspect = self.has_copies or self._share_held(checksums, self.suspicion) > 0
        is_fresh = ~(is_met & is_suspect)
        share = self._share_held(checksums, self.significance) if is_fresh.any() else 1.0
        if share:
            raise ValueError(
                f"the guarantee needs fresh rows, but about {share:.0%} of these are among the "
                "training rows. To set some aside in the fit itself, pass conformal=True"
            )
        return is_fresh

    def _may_hold(self, checksums: Checksums) -> Any:
        """(N,): True for every marked row, and for a few others."""
        bits = np.unpackbits(self.bits).astype(bool)
        return (checksums % self.every == 0) & bits[checksums // self.every % len(bits)]

    def _share_held(self, checksums: Checksums, significance: float) -> float:
        """The estimated share of training rows among these, or 0 if chance explains the matches."""
        checked = checksums[checksums % self.every == 0]
        n_met, by_luck = int(self._may_hold(checked).sum()), 1 / self.bits_a_row
        error = np.sqrt(2 * self.repeat_share * (1 - self.repeat_share) / self.n_rows)
        repeats = min(1.0, self.repeat_share + self.standard_errors * error)
        chance = repeats + (1 - repeats) * by_luck
        if not n_met or bdtrc(n_met - 1, len(checked), chance) > significance:
            return 0.0
        return (n_met / len(checked) - by_luck) / (1 - by_luck)
