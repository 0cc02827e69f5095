"""Products with a masked layer that skip its zeros.

With units sorted by degree, a layer's inputs and outputs each fall into D consecutive groups, and
output group `s` reads input groups 0 to `s`: the weight is block lower-triangular. Activations here
are feature-major, (units, rows), so that any run of groups is one contiguous piece of memory.
"""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor

Edges = Sequence[int]
"""Group `s` is the units from `edges[s]` up to `edges[s + 1]`. A group may be empty."""


def group_sizes(edges: Edges) -> list[int]:
    return [stop - start for start, stop in pairwise(edges)]


def panel_product(
    weight: Tensor, mask: Tensor, bias: Tensor, panels: list[Tensor], edges: Edges
) -> list[Tensor]:
    """`(weight * mask) @ inputs + bias`, for inputs cut into `panels` and outputs at `edges`.

    Both cuts fall between the same groups, so only the blocks on the diagonal need their mask.
    """
    if len(panels) == 1:
        return [torch.addmm(bias, weight * mask, panels[0])]
    heights, widths = group_sizes(edges), [panel.shape[0] for panel in panels]
    # Splitting, unlike slicing, does not cost a weight-sized gradient for every block.
    rows = zip(weight.split_with_sizes(heights), bias.split_with_sizes(heights), strict=True)
    outputs, column = [], 0
    for index, (band, offset) in enumerate(rows):
        blocks = band.split_with_sizes(widths, 1)
        corner = mask[edges[index] : edges[index + 1], column : column + widths[index]]
        output = torch.addmm(offset, blocks[index] * corner, panels[index])
        for block, panel in zip(blocks[:index], panels, strict=False):
            output.addmm_(block, panel)
        outputs.append(output)
        column += widths[index]
    return outputs
