"""A file with a right checksum and impossible contents is refused by `load`."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
from safetensors import safe_open
from safetensors.numpy import save

from priorflow import load
from priorflow.members.booster_text import is_whole
from priorflow.storage import model_file

FIXTURES = Path(__file__).parent / "fixtures"


def opened(name):
    with safe_open(FIXTURES / f"v2-{name}.priorflow", framework="numpy") as file:
        header = json.loads(file.metadata()["priorflow"])
        arrays = {key: np.array(file.get_tensor(key)) for key in file.keys()}  # noqa: SIM118
    return header, arrays, json.loads(arrays["state"].tobytes())


def pairs(value, kind=""):
    """Each stored [name, value], which can be edited in place, under its class's name."""
    if isinstance(value, dict):
        kind = value.get("class", kind)
        yield from ((f"{kind}.{pair[0]}", pair) for pair in value.get("dict", ()))
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from pairs(item, kind)


def edited(name, field, edit, path):
    header, arrays, state = opened(name)
    *_, pair = (pair for found, pair in pairs(state) if found == field)
    if isinstance(pair[1], dict) and "array" in pair[1]:
        arrays[pair[1]["array"]] = np.ascontiguousarray(edit(arrays[pair[1]["array"]]))
    else:
        pair[1] = edit(pair[1])
    arrays["state"] = np.frombuffer(json.dumps(state).encode(), np.uint8)
    header["sha256"] = model_file._digest(header["estimator"], arrays)
    path.write_bytes(save(arrays, {"priorflow": json.dumps(header)}))
    return path


def last_is(value):
    def edit(array):
        array.flat[-1] = value
        return array

    return edit


def cut(values):
    return values[: len(values) // 2]


def huge(_):
    return 10**9


IMPOSSIBLE = [
    ("forest", "Grove.children", last_is(0)),
    ("forest", "Grove.children", last_is(10**6)),
    ("forest", "Grove.children", lambda children: children[::-1]),
    ("forest", "Grove.column", last_is(1000)),
    ("forest", "Grove.roots", last_is(-1)),
    ("forest", "Grove.value", last_is(np.inf)),
    ("forest", "Scaling.width", lambda _: 0.0),
    ("forest", "Familiarity.whitening", cut),
    ("forest", "CategoryColumn.n_levels", huge),
    ("forest", "Vocabulary.keys", cut),
    ("forest", "Pooling.weights", np.negative),
    ("forest", ".classes", cut),
    ("trees", "Boosted.text", cut),
    ("trees", "Boosted.is_rate", lambda _: None),
    ("kernel", "Fitted.loads", last_is(np.nan)),
    ("kernel", "Fitted.inputs", cut),
    ("kernel", "Noise.shape", cut),
    ("kernel", "Target.scale", lambda scale: -scale),
    ("kernel", "Sharing.root", cut),
    ("kernel", "._forecast", lambda _: "text"),
    ("censored", "Warp.inputs", lambda knots: {"tuple": knots["tuple"][::-1]}),
    ("networks", "DrawnMlps.layers", lambda layers: layers[1:]),
    ("networks", "Outputs.size", huge),
    ("bayesian_mlp", "TorchNetwork.n_draws", huge),
    ("bayesian_mlp", "Blueprint.hidden_dims", lambda _: [10**9]),
    ("density", ".n_blocks", huge),
    ("density", "Category.counts", cut),
]


@pytest.mark.parametrize(("name", "field", "edit"), IMPOSSIBLE, ids=[f for _, f, _ in IMPOSSIBLE])
def test_impossible_contents_are_refused(tmp_path, name, field, edit):
    load(edited(name, field, lambda value: value, tmp_path / "same"))
    with pytest.raises(ValueError, match="is damaged: it does not hold a whole"):
        load(edited(name, field, edit, tmp_path / "edited"))


@pytest.fixture(scope="module")
def text():
    return next(pair[1] for found, pair in pairs(opened("trees")[2]) if found == "Boosted.text")


def test_trees_that_are_cut_anywhere_are_refused(text):
    assert is_whole(text)
    assert not any(is_whole(text[:end]) for end in range(0, text.index("end of trees"), 7))
    assert not is_whole(text[: text.index("end of parameters")])


@pytest.mark.parametrize(
    ("field", "first"),
    [
        *(("left_child", first) for first in ("0", "9")),
        *(("split_feature", first) for first in ("9", "x")),
        *(("leaf_value", first) for first in ("nan", "1 1")),
        ("decision_type", "1"),
        ("num_leaves", "9"),
        ("num_cat", "7"),
        ("num_tree_per_iteration", "0"),
    ],
)
def test_trees_with_a_wrong_number_are_refused(text, field, first):
    def with_first(number):
        changed = re.sub(rf"(?<=\n{field}=)\S+", number, text, count=1)
        sizes = map(len, re.findall(r"(?s)Tree=.*?\n\n\n", changed))
        return re.sub("(?<=tree_sizes=).*", " ".join(map(str, sizes)), changed)

    assert is_whole(with_first(r"\g<0>"))
    assert not is_whole(with_first(first))
