"""Split-conformal intervals on the predictive cdf (Chernozhukov et al. 2021)."""

import math

import numpy as np
from numpy.typing import NDArray


def conformal_tail(tails: NDArray[np.float64], level: float) -> float:
    """The mass to leave on each side so that an interval covers with at least `level`.

    `tails` holds, for each calibration row, the predicted probability of an outcome at least as
    far out on its side. With too few rows for the level the answer is 0: no finite bound.

    >>> conformal_tail(np.arange(1, 20) / 40, 0.9), conformal_tail(np.arange(1, 9) / 40, 0.9)
    (0.05, 0.0)
    """
    rank = math.ceil((len(tails) + 1) * level - 1e-9)  # 0.9 * 20 is a hair above 18
    return 0.0 if rank > len(tails) else float(np.sort(tails)[-max(rank, 1)])
