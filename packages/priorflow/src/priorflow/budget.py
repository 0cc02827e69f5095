"""The wall-clock time that a fit has left."""

import math
import time
from dataclasses import dataclass


@dataclass(frozen=True)
class Budget:
    """Until `end` on the monotonic clock, which all processes of a machine share."""

    end: float = math.inf

    @classmethod
    def of(cls, seconds: float | None) -> "Budget":
        return cls() if seconds is None else cls(time.monotonic() + seconds)

    @property
    def left(self) -> float:
        return max(0.0, self.end - time.monotonic())

    @property
    def overrun(self) -> float:
        return max(0.0, time.monotonic() - self.end)

    def share(self, fraction: float) -> "Budget":
        """That much of what is left, from now."""
        return self if math.isinf(self.end) else Budget.of(self.left * min(fraction, 1.0))


UNLIMITED = Budget()
