"""What the distributions of one and of several targets share."""

from abc import ABC, abstractmethod

import numpy as np

from priorflow.plain import Floats


class WithMoments(ABC):
    @property
    @abstractmethod
    def _moments(self) -> Floats:
        """The mean, and the sds between and within the draws, stacked."""

    @property
    def mean(self) -> Floats:
        return self._moments[0].copy()

    @property
    def std(self) -> Floats:
        """The whole sd: its square is the sum of the squares of the two parts."""
        return np.hypot(self._moments[1], self._moments[2])

    @property
    def epistemic_std(self) -> Floats:
        """What the model does not know: the sd of the mean over members and weight draws."""
        return self._moments[1].copy()

    @property
    def aleatoric_std(self) -> Floats:
        """The noise: the root of the mean variance that one weight draw predicts."""
        return self._moments[2].copy()
