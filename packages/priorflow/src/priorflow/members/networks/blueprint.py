"""The description of a network that a model file holds."""

from dataclasses import dataclass, field

from priorflow.plain import Plain


@dataclass(frozen=True, kw_only=True)
class Blueprint(Plain, tag="networks.architecture"):
    """A network that maps `numbers` and `codes`, ([M,] B, ·), to (M, B, n_outputs)."""

    kind: str  # "ensemble", "bayesian_mlp" or "wide"
    n_numbers: int
    n_levels: list[int]
    n_outputs: int
    hidden_dims: list[int]
    prior: tuple[float, float, float]
    members: list[dict[str, float]] = field(default_factory=lambda: [{}])
    # Pairs of positions among the numbers, followed by the codes.
    crosses: list[tuple[int, int]] = field(default_factory=list)
    # If given, a layer divides its inputs by the root of their number, and multiplies hidden units
    # by this too. Weights of one size then give outputs of one size, however wide the network is.
    hidden_gain: float | None = None
    # With it, what multiplies each output's dependence on the features, but not its bias.
    output_gains: list[float] = field(default_factory=list)
