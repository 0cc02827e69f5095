"""All that `amortize` learns, and its file."""

import copy
import math
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from flows.distributions import borrowed_stream
from flows.inference.conditional import ConditionalDensity
from flows.inference.families import Flat
from flows.inference.prior import Prior
from flows.inference.randomness import make_generator
from flows.inference.scaling import add_buffers
from flows.inference.storage import read_json, write_json
from flows.inference.typicality import Typicality

_KIND = "amortized posterior"
_MOST_KEPT_ROWS, _MOST_KEPT_VALUES = 1000, 1_000_000


class Layout(NamedTuple):
    """With the prior and the embedding, all that it takes to rebuild the networks."""

    shape: list[int]
    is_set: bool
    has_any_count: bool
    has_embedding: bool
    calls: int
    n_held_out: int
    seed: int

    def arranged(self, x: Tensor) -> Tensor:
        return x.reshape(*x.shape[:2], -1) if self.is_set else x


class Learned(nn.Module):
    """The density, the checks of an observation, and some held-out simulations."""

    low: Tensor
    high: Tensor
    held_out_theta: Tensor
    held_out_x: Tensor

    def __init__(
        self, space: Prior, layout: Layout, embedding: nn.Module | None, warnings: list[str]
    ) -> None:
        super().__init__()
        self.space, self.layout, self.warnings = space, layout, list(warnings)
        shape = layout.arranged(torch.empty(1, *layout.shape)).shape[1:]
        with borrowed_stream(make_generator(layout.seed)):
            self.density = ConditionalDensity(space, shape, copy.deepcopy(embedding), layout.is_set)
        self.typicality = Typicality(space.size + 2 * layout.is_set, self.density.width)
        add_buffers(self, low=shape[layout.is_set :], high=shape[layout.is_set :])
        n = min(layout.n_held_out, _MOST_KEPT_ROWS, max(_MOST_KEPT_VALUES // math.prod(shape), 100))
        add_buffers(self, held_out_theta=(n, len(space.names)), held_out_x=(n, *shape))


def save_learned(learned: Learned, path: Path) -> None:
    space = learned.space
    ranges = _ranges(space)
    content = {
        "layout": learned.layout._asdict(),
        "warnings": learned.warnings,
        "shapes": space.shapes,
        "ranges": ranges,
        "coordinates": [space.centre.tolist(), space.scale.tolist()],
        "is_angle": space.is_angle.tolist(),
        "state": {key: value.tolist() for key, value in learned.state_dict().items()},
    }
    write_json(path, _KIND, content)


def load_learned(path: Path, space: Prior | None, embedding: nn.Module | None) -> Learned:
    content = read_json(path, _KIND)
    try:
        layout = Layout(**content["layout"])
        if not (mismatch := _mismatch(content, layout, space, embedding)):
            learned = Learned(_saved_space(content, space), layout, embedding, content["warnings"])
            types = {key: value.dtype for key, value in learned.state_dict().items()}
            state = content["state"].items()
            learned.load_state_dict({key: torch.tensor(v, dtype=types[key]) for key, v in state})
            return learned.eval().requires_grad_(False)
    except (KeyError, TypeError, ValueError, AttributeError, RuntimeError) as error:
        other = "" if embedding is None else ", or has another embedding"
        raise ValueError(f"{path} is a damaged {_KIND}{other}: {error!r}") from None
    raise ValueError(f"{path} was trained {mismatch}")


def _mismatch(
    content: dict[str, Any], layout: Layout, space: Prior | None, embedding: nn.Module | None
) -> str | None:
    """The end of the sentence "the file was trained ...", if the caller's arguments do not fit."""
    if layout.has_embedding != (embedding is not None):
        return (
            "with an embedding: give one like it" if layout.has_embedding else "with no embedding"
        )
    if space is None:
        is_plain = content["ranges"].keys() == content["shapes"].keys()
        return None if is_plain else "under a prior that is more than fixed ranges: give it to load"
    centre, scale = torch.tensor(content["coordinates"], dtype=torch.float64)
    shapes = [(name, tuple(shape)) for name, shape in content["shapes"].items()]
    ranges = _ranges(space)
    if list(space.shapes.items()) != shapes or ranges != content["ranges"]:
        return "under another prior"
    # The quartiles come from draws, which another version of torch may make differently.
    is_alike = (space.centre - centre).abs() + (space.scale - scale).abs() < 0.5 * scale
    return None if is_alike.all() else "under another prior"


def _saved_space(content: dict[str, Any], space: Prior | None) -> Prior:
    if space is None:
        shapes, ranges = content["shapes"], content["ranges"].items()
        space = Prior({name: Flat(shapes[name], low=lo, high=hi) for name, (lo, hi) in ranges})
    space.centre, space.scale = torch.tensor(content["coordinates"], dtype=torch.float64)
    space.is_angle = torch.tensor(content["is_angle"])
    return space


def _ranges(space: Prior) -> dict[str, list[Any]]:
    return {name: [end.tolist() for end in ends] for name, ends in space.ranges().items()}
