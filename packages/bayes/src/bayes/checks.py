"""Checks of arguments and inputs, each with a message that names the cause."""

from collections.abc import Sequence
from numbers import Integral

import torch
from torch import Tensor


def check_counts(**counts: object) -> None:
    """Require every named value to be a whole number of at least one."""
    for name, count in counts.items():
        if isinstance(count, bool) or not isinstance(count, Integral) or int(count) < 1:
            raise ValueError(f"{name} must be a whole number of at least 1, got {count!r}")


def checked_codes(codes: Tensor, largest: int | Tensor, names: Sequence[str] = ()) -> Tensor:
    """Return `codes` as int64, refusing any that is not a whole number from 0 to `largest`.

    `largest` and `names` may have one entry for each column, that is, along the last axis.
    """
    whole = codes.long().clamp(max=largest).clamp_(min=0)
    is_valid = whole == codes
    if is_valid.all():
        return whole
    position = tuple((~is_valid).nonzero()[0].tolist())
    if names:
        place = f"column {names[position[-1]]!r}"
    else:
        place = f"column {position[-1]}" if len(position) > 1 else "the input"
    limit = int(torch.as_tensor(largest).expand(codes.shape)[position])
    raise ValueError(
        f"{place} holds the code {codes[position].item()}: "
        f"expected a whole number from 0 to {limit}"
    )
