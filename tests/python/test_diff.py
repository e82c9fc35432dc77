"""`kiln diff`."""

import random
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper, parser, version_converter

from command import report, run, saved
from small_models import parse
from stand_ins import named, weight
from tensorkiln._explain import graph
from tensorkiln._explain.diff import Diff

Change = Callable[[onnx.ModelProto], None]


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.chdir(tmp_path)


def model_at(opset: int, text: str, **weights: np.ndarray) -> onnx.ModelProto:
    model = parse(text, **weights)
    model.opset_import[0].version = opset
    return named(model)


def original() -> onnx.ModelProto:
    """Most of its operators are spelt differently in later opsets."""
    text = """(float[1, 3, 8, 8] x) => (float[1, 4, 8, 8] y, float[4] z) {
        stem = Conv <pads = [1, 1, 1, 1]> (x, w1)
        gate = Sigmoid(stem)
        gated = Mul(stem, gate)
        left, right = Split <axis = 1, split = [3, 5]> (gated)
        leaky = LeakyRelu <alpha = 0.1> (right)
        joined = Concat <axis = -3> (leaky, left)
        head = Conv(joined, w2)
        y = Softmax <axis = 1> (head)
        mean = ReduceMean <axes = [2, 3]> (head)
        z = Squeeze <axes = [0, 2, 3]> (mean)
    }"""
    return model_at(11, text, w1=weight(8, 3, 3, 3), w2=weight(4, 8, 1, 1))


def disguised(model: onnx.ModelProto, opset: int = 18) -> onnx.ModelProto:
    """Converted, with new names for everything, and its nodes and weights shuffled."""
    model = version_converter.convert_version(model, opset)
    body, shuffler = model.graph, random.Random(0)
    names = sorted(graph.given_names(body) | {name for node in body.node for name in graph.writes(node)})
    renamed = {"": "", **{name: f"t{i}" for i, name in enumerate(shuffler.sample(names, len(names)))}}
    for value in (*body.input, *body.output, *body.initializer, *body.value_info):
        value.name = renamed[value.name]
    for index, node in enumerate(body.node):
        node.name = f"n{index}"
        node.input[:] = [renamed[name] for name in node.input][:: -1 if node.op_type == "Mul" else 1]
        node.output[:] = [renamed[name] for name in node.output]
    body.node.sort(key=lambda _: shuffler.random())
    body.initializer.sort(key=lambda _: shuffler.random())
    return model


def differences(first: onnx.ModelProto, second: onnx.ModelProto) -> list[tuple[str, str | None, str]]:
    found = Diff(graph.tidied(first), graph.tidied(second)).differences()
    return [(difference.kind, difference.names[0], difference.text) for difference in found]


def change_weight(model: onnx.ModelProto) -> None:
    values = numpy_helper.to_array(model.graph.initializer[1]).copy()
    values[2, 5] = np.nextafter(values[2, 5], np.float32(9))
    model.graph.initializer[1].CopyFrom(numpy_helper.from_array(values, "w2"))


def change_attribute(model: onnx.ModelProto) -> None:
    model.graph.node[4].attribute[0].f = 0.2


def change_former_attribute(model: onnx.ModelProto) -> None:
    model.graph.node[3].attribute[1].ints[:] = [2, 6]


def change_operator(model: onnx.ModelProto) -> None:
    model.graph.node[1].op_type = "Tanh"


def add_node(model: onnx.ModelProto) -> None:
    model.graph.node.insert(6, helper.make_node("Relu", ["joined"], ["more"]))
    model.graph.node[7].input[0] = "more"


def remove_node(model: onnx.ModelProto) -> None:
    model.graph.node[5].input[0] = "right"
    del model.graph.node[4]


def test_a_disguised_model_is_the_same() -> None:
    found = report("diff", saved(original(), "a.onnx"), saved(disguised(original()), "b.onnx"))
    assert found["same"] and found["behaviour"]["same"] and found["differences"] == []


@pytest.mark.parametrize(
    ("change", "kind", "name", "words"),
    [
        (change_weight, "weight", "w2", "differs in 1 of 32 elements; most at [2, 5, 0, 0]"),
        (change_attribute, "attribute", "/leaky/LeakyRelu", "alpha is 0.1 in the first, and 0.2 in the second"),
        (change_former_attribute, "attribute", "/left/Split", "split is [3, 5] in the first, and [2, 6]"),
        (change_operator, "node", "/gate/Sigmoid", "the first has Sigmoid where the second has Tanh"),
        (add_node, "node", None, "only in the second"),
        (remove_node, "node", "/leaky/LeakyRelu", "only in the first"),
    ],
)
def test_one_change_is_one_difference_under_any_disguise(change: Change, kind: str, name: str, words: str) -> None:
    changed = original()
    change(changed)
    [found] = differences(original(), disguised(changed))
    assert found[:2] == (kind, name) and words in found[2]


def test_the_difference_nearest_the_input_comes_first() -> None:
    changed = original()
    change_weight(changed)
    change_attribute(changed)
    text = run("diff", saved(original(), "a.onnx"), saved(changed, "b.onnx"), status=1).stdout
    assert "first difference: the attribute alpha" in text and 'b.onnx, node "/leaky/LeakyRelu"' in text
    assert "weights:   1 difference" in text and "behaviour: differs" in text


@pytest.mark.parametrize(
    ("old", "new", "same"),
    [
        ("y = Clip <min = 0.0, max = 2.0> (x)", "y = Clip(x, zero, two)", True),
        ("y = Clip <min = 0.0> (x)", "y = Clip(x, , zero)", False),
        (
            "y = Upsample(x, scales)",
            'y = Resize <coordinate_transformation_mode = "asymmetric", nearest_mode = "floor"> (x, , scales)',
            True,
        ),
        ("y = Upsample(x, scales)", "y = Resize(x, , scales)", True),
        ('y = Upsample <mode = "linear"> (x, scales)', 'y = Resize <mode = "linear"> (x, , scales)', False),
        ("y = Softmax <axis = 3> (x)", "y = Softmax(x)", True),
        ("y = Softmax <axis = 1> (x)", "y = Softmax <axis = 1> (x)", False),
        ("y = Slice <starts = [0], ends = [1]> (x)", "y = Slice(x, start, end, start, end)", True),
        ("t = Dropout(x)  y = Neg(t)", "t = Neg(x)  y = Identity(t)", True),
        ("y = Sub(x, two)", "y = Sub(two, x)", False),
    ],
)
def test_spellings_of_opsets_9_and_19(old: str, new: str, same: bool) -> None:
    constants = {"zero": np.float32(0), "two": np.float32(2), "scales": np.array([1, 1, 2, 2], np.float32)}
    weights = {name: np.asarray(value) for name, value in {**constants, "start": [0], "end": [1]}.items()}
    head = "(float[1, 2, 3, 4] x) => (float[a, b, c, d] y)"
    first, second = model_at(9, f"{head} {{ {old} }}", **weights), model_at(19, f"{head} {{ {new} }}", **weights)
    assert (differences(first, second) == []) == same


def test_a_difference_inside_a_branch_is_found() -> None:
    def branching(alpha: float, inner: str) -> onnx.ModelProto:
        return parser.parse_model(f"""<ir_version: 10, opset_import: ["": 18]> g (bool c, float[2] x) => (float[2] y) {{
            y = If <then_branch = a () => (float[2] {inner}) {{ {inner} = Elu <alpha = {alpha}> (x) }},
                    else_branch = b () => (float[2] v) {{ v = Neg(x) }}> (c) }}""")

    assert differences(branching(0.5, "u"), branching(0.5, "w")) == []
    assert [found[:2] for found in differences(branching(0.5, "u"), branching(0.25, "w"))] == [("attribute", "u")]


def test_a_model_that_nothing_can_run_is_still_compared() -> None:
    model = original()
    model.graph.node[1].domain = "com.example"
    model.opset_import.append(helper.make_opsetid("com.example", 1))
    found = report("diff", saved(model), "model.onnx")
    assert found["same"] and found["behaviour"]["same"] is None
    Path("page.onnx").write_text("<html>Sign in</html>")
    assert "an HTML page" in run("diff", "model.onnx", "page.onnx", status=1).stderr


def test_a_made_up_cache_is_empty() -> None:
    text = """(float[1, n] x, float[1, total] mask, float[1, length] past) => (float[1, total] present) {
        joined = Concat<axis = 1>(past, x)  present = Mul(joined, mask) }"""
    path = saved(parse(text))
    assert report("diff", path, path)["behaviour"]["same"]
