"""The networks' part of a recipe: every number that their training follows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from priorflow.plain import Plain

INFERENCE_AT_MODES = ("laplace", "ensemble")  # the methods that optimise the weights


@dataclass(frozen=True)
class Setting(Plain, tag="recipe.networks.setting"):
    """How one network is regularised. The last three are those of `bayes.Member`."""

    kl_weight: float
    table_kl_weight: float  # for the tables that levels and knots are looked up in
    frequency: float = 0.0
    piecewise: float = 0.0
    dropout: float = 0.0

    def member(self) -> dict[str, float]:
        return {"frequency": self.frequency, "piecewise": self.piecewise, "dropout": self.dropout}


@dataclass(frozen=True, kw_only=True)
class LongerStart(Plain, tag="recipe.networks.longer"):
    """If the standardised target's held-out NLL is `under` this, steps limit the fit, not noise.

    The best `n_settings` then start again, with so many times the steps and the learning rate.
    """

    under: float = -1.15
    n_settings: int
    step_factor: int
    rate_factor: float


@dataclass(frozen=True, kw_only=True)
class Plan(Plain, tag="recipe.networks"):
    """In the first round, one network for each of the `settings` trains on each of `n_folds`.

    If their stacking weight is at least `weight_for_a_second_round`, `n_finalists` more train on
    all the rows. These copy the settings, in proportion to the settings' weights.
    """

    model: str
    inference: str
    learns: str  # the `head` of the likelihood
    head: str  # with the next two, as `Outputs` takes them
    head_size: int
    head_width: int
    settings: tuple[Setting, ...]
    hidden_dims: tuple[int, ...]
    n_knots: int
    prior: tuple[float, float, float]
    hidden_gain: float | None = None  # see `Blueprint`
    first_sd: float | None = None  # of the variational posterior, where not the layers' own
    n_draws: int | None  # for each network. None trains point estimates
    keeps_means: bool = False  # of the weights' posterior, in place of those draws
    steps: int
    batch_size: int
    learning_rate: float
    max_gradient_norm: float | None
    n_checks: int
    patience: int | None
    n_folds: int
    longer_start: LongerStart | None
    n_finalists: int
    weight_for_a_second_round: float = 0.2
    first_round_share: float = 0.5  # of a finalist's weight, since it saw fewer rows
    # These two come from the task, when training starts.
    device: str = "cpu"
    crosses: tuple[tuple[int, int], ...] = ()

    def longer(self, weights: Sequence[float]) -> "Plan":
        """The longer start, for the settings that have the most `weights`."""
        start = self.longer_start
        assert start is not None
        owners = apportion(weights, min(len(self.settings), start.n_settings))
        return replace(
            self,
            settings=tuple(self.settings[owner] for owner in owners),
            n_finalists=len(owners),
            n_draws=self.n_draws and 2 * self.n_draws,
            steps=self.steps * start.step_factor,
            learning_rate=self.learning_rate * start.rate_factor,
            longer_start=None,
        )


def apportion(weights: Sequence[float], n_seats: int) -> list[int]:
    """Share out seats in proportion to `weights` (Sainte-Laguë), as each seat's owner."""
    owners: list[int] = []
    for _ in range(n_seats):
        claims = [weight / (2 * owners.count(i) + 1) for i, weight in enumerate(weights)]
        owners.append(claims.index(max(claims)))
    return sorted(owners)
