"""Mass matrices. At equilibrium the gradient's second moment is the posterior's mean curvature."""

import torch
from torch import Tensor

from bayes.inference import defaults


class DiagonalMass:
    """One mass for each weight of each chain, starting from `curvature`, (chains, size).

    Attributes:
        friction: the rate, for each step, at which directions are replaced by noise.
        energy_error: the target for the variance of a step's energy error, for each direction.
        heating: the target for what the noise of minibatches would add to the temperature.
        period: the steps between two replacements, each of which also tunes the chains.
    """

    def __init__(self, curvature: Tensor) -> None:
        self.friction, self.energy_error, self.period = defaults.FRICTION, defaults.ENERGY_ERROR, 5
        self.heating, self.curvature = defaults.MINIBATCH_HEATING, curvature
        self.factor = (curvature + 1).rsqrt()

    def whiten(self, gradient: Tensor) -> Tensor:
        return gradient * self.factor

    def move(self, position: Tensor, displacement: Tensor) -> None:
        position.addcmul_(displacement, self.factor)

    def update(self, gradient: Tensor, is_sound: Tensor, direction: Tensor) -> None:
        """Learn from the chains that are sound. A mass whose axes turn carries `direction` over."""
        squares = gradient.square().where(is_sound, self.curvature)
        self.curvature.lerp_(squares, defaults.MASS_RATE)
        # The prior alone gives a curvature of 1, which a short stretch of a chain may not show.
        self.factor = (self.curvature + 1).rsqrt_()

    def copy_chains(self, sources: Tensor) -> None:
        self.curvature, self.factor = self.curvature[sources], self.factor[sources]


class DenseMass:
    """One full matrix for all chains: with few weights, it takes out their correlations."""

    def __init__(self, curvature: Tensor) -> None:
        self.friction, self.energy_error = defaults.DENSE_FRICTION, defaults.DENSE_ENERGY_ERROR
        self.heating, self.period = defaults.DENSE_HEATING, 4
        self.curvature = curvature.double().mean(0).diag()
        self._factorise(curvature.dtype)

    def whiten(self, gradient: Tensor) -> Tensor:
        return gradient @ self.factor.T

    def move(self, position: Tensor, displacement: Tensor) -> None:
        position.addmm_(displacement, self.factor)

    def update(self, gradient: Tensor, is_sound: Tensor, direction: Tensor) -> None:
        sound = gradient.double().where(is_sound, 0)
        n_remembered = 8 * max(len(self.curvature), 24, len(sound))
        self.curvature.lerp_(sound.T @ sound / len(sound), len(sound) / n_remembered)
        self._factorise(gradient.dtype)

    def copy_chains(self, sources: Tensor) -> None:
        """All chains have the same mass already."""

    def _factorise(self, dtype: torch.dtype) -> None:
        floor = (1 + 1e-10 * self.curvature.diagonal()).diag()
        self.factor = torch.linalg.cholesky(self.curvature + floor).inverse().to(dtype)


Mass = DiagonalMass | DenseMass
