"""Converters from outside: the example plugin, and Python functions."""

import subprocess
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator

import tensorkiln
from tensorkiln import Error, dsl
from tensorkiln.testing import check_converter

BUILD = Path(__file__).resolve().parents[2] / "build"
PLUGIN = BUILD / "my_ops.so"
IMAGE = np.random.default_rng(0).standard_normal((2, 3, 5, 11)).astype(np.float32)


def model(signature: str, body: str) -> onnx.ModelProto:
    return onnx.parser.parse_model(
        f'<ir_version: 9, opset_import: ["": 18, "com.example": 1]> g {signature} {{{body}}}'
    )


def blurred(x: Any) -> Any:
    padded = np.pad(x, [(0, 0), (0, 0), (2, 2), (2, 2)], "edge")
    return np.lib.stride_tricks.sliding_window_view(padded, (5, 5), (2, 3)).mean((-1, -2))


@tensorkiln.converter("com.example::Running")
def running_sum(node: dsl.Node) -> dsl.Tensor:
    x = node.input(0)
    k = dsl.axis("k", x.shape[-1])
    return dsl.compute("out", x.shape, lambda *at: dsl.sum(dsl.where(k <= at[-1], x[(*at[:-1], k)], 0), k))


def test_example_upsample() -> None:
    nearest = {"scale": 3}
    check_converter(
        PLUGIN,
        "com.example::Upsample",
        [IMAGE],
        lambda x: x.repeat(3, 2).repeat(3, 3),
        attributes=nearest,
        dynamic=True,
    )
    resize = model(
        "(float[2, 3, 5, 11] x) => (float y) <float[4] s = {1, 1, 2, 2}>",
        'y = Resize<mode="linear", coordinate_transformation_mode="asymmetric">(x, , s)',
    )
    linear = ReferenceEvaluator(resize).run
    check_converter(
        PLUGIN,
        "com.example::Upsample",
        [IMAGE],
        lambda x: tuple(linear(None, {"x": x})),
        attributes={"scale": 2, "mode": "linear"},
    )


def test_example_with_a_schedule() -> None:
    check_converter(PLUGIN, "com.example::BoxBlur", [IMAGE], blurred, attributes={"radius": 2}, dynamic=True)


@pytest.mark.parametrize(
    ("x", "attributes", "message"),
    [
        (IMAGE, {}, 'needs the attribute "scale"'),
        (IMAGE, {"scale": 0}, "at least 1"),
        (IMAGE, {"scale": 2.0}, "must have type INT"),
        (IMAGE, {"scale": 2, "mode": "cubic"}, "nearest, linear"),
        (IMAGE, {"scale": 2, "method": "linear"}, 'no attribute "method"'),
        (IMAGE[0], {"scale": 2}, "N, C, H, W"),
    ],
)
def test_example_validation(x: Any, attributes: dict[str, Any], message: str) -> None:
    with pytest.raises(Error, match=message) as caught:
        check_converter(PLUGIN, "com.example::Upsample", [x], lambda x: x, attributes=attributes)
    assert 'node "Upsample"' in str(caught.value) and "my_ops.so" in str(caught.value)


def test_custom_nodes_among_standard_ones() -> None:
    """They read strided views, write into a concatenation, and have elementwise readers."""
    graph = model(
        "(float[N, 3, 5, 11] x) => (float y)",
        """turned = Transpose<perm=[0, 1, 3, 2]>(x)
        blur = com.example.BoxBlur<radius=2>(turned)
        sums = com.example.Running(turned)
        positive = Relu(sums)
        y = Concat<axis=3>(blur, positive)""",
    )
    turned = IMAGE.swapaxes(2, 3)
    expected = np.concatenate([blurred(turned), np.maximum(turned.cumsum(3), 0)], 3)
    compiled = tensorkiln.compile(graph, plugins=[PLUGIN, running_sum])
    np.testing.assert_allclose(compiled.run({"x": IMAGE})["y"], expected, atol=1e-5)


def test_the_command_and_a_session_load_a_plugin(tmp_path: Path) -> None:
    onnx.save(model("(float[2, 3, 5, 11] x) => (float y)", "y = com.example.BoxBlur<radius=2>(x)"), tmp_path / "m.onnx")
    command: list[Any] = [BUILD / "kiln", "compile", tmp_path / "m.onnx", "-o", tmp_path / "m.so"]
    refused = subprocess.run(command, capture_output=True, text=True, check=False)
    assert refused.returncode == 1 and "--plugin" in refused.stderr
    subprocess.run([*command, "--plugin", "my_ops.so"], check=True, cwd=BUILD, capture_output=True)
    np.testing.assert_allclose(tensorkiln.load(tmp_path / "m.so").run({"x": IMAGE})["y"], blurred(IMAGE), atol=1e-5)

    options = tensorkiln.SessionOptions()
    options.register_custom_ops_library(PLUGIN)
    (y,) = tensorkiln.InferenceSession(tmp_path / "m.onnx", options).run(None, {"x": IMAGE})
    np.testing.assert_allclose(y, blurred(IMAGE), atol=1e-5)


def test_files_that_are_no_plugins(tmp_path: Path) -> None:
    graph = model("(float[2] x) => (float y)", "y = Relu(x)")
    tensorkiln.compile(graph, tmp_path / "model.so")
    (tmp_path / "text.so").write_text("int main() {}\n" * 10)
    (tmp_path / "short.so").write_bytes(PLUGIN.read_bytes()[:9000])
    (tmp_path / "ops.py").write_text("")
    for name, message in [
        ("absent.so", "No such file"),
        (".", "not a file"),
        ("text.so", "not a shared library"),
        ("short.so", "truncated"),
        ("model.so", "not a tensorkiln plugin"),
        ("ops.py", "has no converter"),
    ]:
        with pytest.raises(Error, match=message):
            tensorkiln.compile(graph, plugins=tmp_path / name)
    with pytest.raises(Error, match="leave one out"):
        tensorkiln.compile(graph, plugins=[PLUGIN, tensorkiln.converter("com.example::BoxBlur")(running_sum)])


def test_a_compute_on_weights_is_folded_and_half_floats_come_back() -> None:
    check_converter(running_sum, "com.example::Running", [IMAGE[0, 0]], lambda x: x.cumsum(-1), constants=[0])
    halves = np.arange(6, dtype=np.float16)
    check_converter(running_sum, "com.example::Running", [halves], np.cumsum)


def test_operators_constants_and_sizes() -> None:
    @tensorkiln.converter("com.example::Mixed")
    def mixed(node: dsl.Node) -> list[dsl.Tensor]:
        x, weights = node.input(0), node.values(node.input(2))
        assert not node.has_input(1) and node.values(x) is None and weights is not None
        assert (node.integers("ints"), node.reals("reals"), node.texts("texts")) == ([1, 2], [0.5], ["a"])
        (count,) = node.sizes(node.input(3))
        node.require(count <= x.shape[0], "the count {} is more than the rows")
        scaled = node.call("add", node.call("mul", x, node.constant(2 * weights)), node.real("shift", 1.5))
        head = dsl.compute("head", (count, x.shape[1]), lambda i, j: scaled[i, j] + 1)
        return [node.call("softmax", head, axis=1), node.tensor("table")]

    def reference(x: Any, _: None, weights: Any, count: Any) -> Any:
        raised = np.exp(x * 2 * weights)[: count[0]]
        return raised / raised.sum(1, keepdims=True), np.arange(3)

    attributes = {"ints": [1, 2], "reals": [0.5], "texts": ["a"], "table": onnx.numpy_helper.from_array(np.arange(3))}
    inputs = [IMAGE[0, 0], None, IMAGE[1, 0, 0]]
    check_converter(mixed, mixed.op, [*inputs, [3]], reference, attributes=attributes, constants=[2])
    with pytest.raises(Error, match="is more than the rows"):
        check_converter(mixed, mixed.op, [*inputs, [6]], reference, attributes=attributes, constants=[2])


def test_replacing_a_standard_operator_lasts_for_one_compile() -> None:
    @tensorkiln.converter("Mish")  # ONNX defines it as a function.
    def doubled(node: dsl.Node) -> dsl.Tensor:
        return node.call("mul", node.standard()[0], 2)

    def mish(x: Any) -> Any:
        return x * np.tanh(np.log1p(np.exp(x)))

    check_converter(doubled, "Mish", [IMAGE], lambda x: 2 * mish(x))
    check_converter([], "Mish", [IMAGE], mish)


@pytest.mark.parametrize("reference", [lambda x: x, lambda x: x.cumsum(-1)[None], lambda x: x.cumsum(-1).astype(int)])
def test_the_helper_fails_a_converter_that_disagrees(reference: Callable[..., Any]) -> None:
    with pytest.raises(AssertionError, match="output 0 of com.example::Running"):
        check_converter(running_sum, running_sum.op, [np.ones(4, np.float32)], reference)


@pytest.mark.parametrize(
    ("convert", "message"),
    [
        (lambda node: None, "must return a tensor"),
        (lambda node: [], "does not give its output 0"),
        (lambda node: node.input(1), "needs its input 1"),
        (lambda node: node.standard(), "outside the standard domain"),
        (lambda node: node.call("Relu", node.input(0)), "the IR has no operator"),
        (lambda node: node.call("loop", node.input(0)), "the IR has no operator"),
        (lambda node: node.call("add", node.input(0)), "expected 2 operands"),
        (lambda node: node.call("transpose", node.input(0)), "perm"),
        (lambda node: node.call("transpose", node.input(0), perm=[3]), "transpose|perm"),
        (lambda node: node.call("relu", node.input(0), alpha=1), "takes no attributes"),
        (lambda node: node.call("expand", node.constant([1]), shape=[dsl.size("n")]), "not one of this node's"),
        (lambda node: dsl.placeholder("x", 4), "not a tensor of this node"),
        (lambda node: dsl.compute("y", dsl.size("n"), lambda i: i), "not one of this node's"),
        (lambda node: dsl.compute("y", 5, lambda i: node.input(0)[i]), "from 0 to 4"),
    ],
)
def test_a_converters_mistakes_name_the_node(convert: Callable[[dsl.Node], Any], message: str) -> None:
    with pytest.raises(Error, match=message) as caught:
        check_converter(tensorkiln.converter("my::Op")(convert), "my::Op", [np.ones(4, np.float32)], lambda x: x)
    assert 'node "Op"' in str(caught.value)


def test_a_bug_in_a_converter_keeps_its_exception_and_a_kept_node_is_harmless() -> None:
    kept = []

    @tensorkiln.converter("my::Op")
    def buggy(node: dsl.Node) -> dsl.Tensor:
        kept.append(node)
        raise KeyError("oops")

    with pytest.raises(KeyError, match='while converting the node "Op"'):
        check_converter(buggy, buggy.op, [IMAGE], lambda x: x)
    with pytest.raises(Error, match="after its converter has returned"):
        kept[0].input(0)


def through(convert: Callable[[dsl.Node, dsl.Tensor], dsl.Tensor]) -> np.ndarray:
    plugin = tensorkiln.converter("com.example::Call")(lambda node: convert(node, node.input(0)))
    graph = model("(uint8[n, m] x) => (y)", "y = com.example.Call(x)")
    return tensorkiln.compile(graph, plugins=[plugin]).run({"x": np.arange(6, dtype=np.uint8).reshape(2, 3)})["y"]


@pytest.mark.parametrize(
    ("convert", "message"),
    [
        (
            lambda node, x: node.call("slice", x, starts=[0, 2], steps=[1, 1], sizes=[2, 3]),
            "indices 2 to 4 from axis 1",
        ),
        (lambda node, x: node.call("to_gpu", x), "no operator"),
        (lambda node, x: node.call("min", x, 256), "256 does not fit uint8"),
        (lambda node, x: node.call("max", x, -1), "-1 does not fit uint8"),
        (lambda node, x: node.call("add", x, [1, 2, 3]), "make a tensor of an array"),
        (lambda node, x: node.call("transpose", x), "perm is required"),
        (lambda node, x: node.call("reduce", x, reducer="avg", reduced=[1, 0]), "(?s)reducer cannot be 'avg'.*`mean`"),
    ],
)
def test_a_wrong_call_is_refused(convert: Any, message: str) -> None:
    with pytest.raises(Error, match=message):
        through(convert)


@pytest.mark.parametrize("name", ["float64", "f64", np.float64, np.dtype(np.float64)])
def test_a_cast_takes_any_name_of_a_type(name: Any) -> None:
    assert through(lambda node, x: node.call("cast", x, to=name)).dtype == np.float64
