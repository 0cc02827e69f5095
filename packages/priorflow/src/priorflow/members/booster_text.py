"""Whether LightGBM can be trusted with a text model. Given a broken one, it ends the process."""

import math
import re
from itertools import accumulate, pairwise

_NUMBER = r"-?(?:\d++(?:\.\d++)?(?:e[+-]?\d++)?|inf|nan)"
_NUMBERS = re.compile(rf"(?:{_NUMBER}(?: {_NUMBER})*+)?", re.ASCII)
_MODEL = re.compile(
    r"tree\nversion=v\d\nnum_class=(?P<n_outputs>[1-9]\d*)\n"
    r"num_tree_per_iteration=(?P=n_outputs)\nlabel_index=0\nmax_feature_idx=(?P<last_column>\d+)\n"
    r"(?:(?:objective|feature_names|feature_infos|monotone_constraints)=.+\n)+"
    r"tree_sizes=(?P<sizes>[\d ]*)\n\n(?P<trees>(?s:.*))end of trees\n"
    r"(?:\nfeature_importances:\n(?:.+=\d+\n)*)?"
    r"(?:\nparameters:\n(?:\[\w+: .*\]\n)*\nend of parameters\n)?(?:\npandas_categorical:null\n)?",
    re.ASCII,
)
_ONCE = ("Tree", "num_leaves", "num_cat", "is_linear", "shrinkage")
_OF_LEAVES = ("leaf_value", "leaf_weight", "leaf_count")
_OF_CATEGORIES = ("cat_boundaries", "cat_threshold")


def is_whole(text: str) -> bool:
    """Whether `text` is laid out as LightGBM writes it, and each tree leads every row to a leaf."""
    if not text.isascii() or not (model := _MODEL.fullmatch(text)):
        return False
    trees, last_column = model["trees"], int(model["last_column"])
    ends = [0, *accumulate(map(int, model["sizes"].split()))]
    if ends[-1] != len(trees) or (len(ends) - 1) % int(model["n_outputs"]):
        return False
    try:
        return all(_is_tree(trees[start:end], last_column) for start, end in pairwise(ends))
    except (KeyError, ValueError):  # a list is absent, or a count is no whole number
        return False


def _is_tree(text: str, last_column: int) -> bool:
    lines = [line.split("=") for line in text.removesuffix("\n\n\n").split("\n")]
    lists = dict(lines)
    if lines[0][0] != "Tree" or len(lists) < len(lines) or lists.get("is_linear", "0") != "0":
        return False
    n_leaves, n_sets = int(lists["num_leaves"]), int(lists["num_cat"])
    for name, numbers in lists.items():
        length = 1 if name in _ONCE else n_leaves if name in _OF_LEAVES else n_leaves - 1
        is_free = name in _OF_CATEGORIES or (n_leaves == 1 and name != "leaf_value")
        if not _NUMBERS.fullmatch(numbers) or not (is_free or len(numbers.split()) == length):
            return False

    def integers(name: str) -> list[int]:
        return [*map(int, lists[name].split())]

    bounds, words = map(integers, _OF_CATEGORIES) if n_sets else ([0], [])
    cuts = zip(integers("decision_type"), map(float, lists["threshold"].split()), strict=True)
    return (
        _are_children(integers("left_child"), integers("right_child"), n_leaves)
        and all(0 <= column <= last_column for column in integers("split_feature"))
        and all(math.isfinite(float(value)) for value in lists["leaf_value"].split())
        # A category's cut is the position of a set of levels, which `bounds` find in `words`.
        and all(cut in range(n_sets) if kind % 2 else not math.isnan(cut) for kind, cut in cuts)
        and len(bounds) == n_sets + 1
        and bounds == sorted(bounds)
        and (bounds[0], bounds[-1]) == (0, len(words))
        and all(0 <= word < 2**32 for word in words)
    )


def _are_children(left: list[int], right: list[int], n_leaves: int) -> bool:
    """Each node but the root has one parent, which comes before it. Leaf i is the child ~i."""
    if n_leaves == 1:
        return not left and not right
    are_later = (
        child < 0 or child > node for side in (left, right) for node, child in enumerate(side)
    )
    return sorted(left + right) == [*range(-n_leaves, 0), *range(1, n_leaves - 1)] and all(
        are_later
    )
