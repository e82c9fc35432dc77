"""tensorkiln.Graph, and the ONNX nodes with which a converter may answer."""

import os
import re
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator

import tensorkiln
from command import run
from tensorkiln import Error, Graph, dsl
from tensorkiln.testing import check_converter


def normal(*shape):
    return np.random.default_rng(sum(shape)).standard_normal(shape, np.float32)


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected.astype(actual.dtype), rtol=1e-4, atol=1e-5, strict=True)


WEIGHTS = normal(8, 16)


def dense():
    graph = Graph()
    x = graph.input("x", ["batch", 8])
    graph.label("encoder.dense", "Linear", "net.py:12")
    y = graph.call("relu", graph.call("matmul", x, graph.constant(WEIGHTS)))
    graph.output("y", y)
    graph.label("head", "Softmax", "net.py:13")
    graph.output("p", graph.call("softmax", y, axis=1))
    return graph


def test_calls_with_an_open_size():
    model = tensorkiln.compile(dense())
    assert [(port.name, port.shape) for port in model.outputs] == [("y", ("batch", 16)), ("p", ("batch", 16))]
    for batch in (0, 1, 5):
        x = normal(batch, 8)
        y = np.maximum(x @ WEIGHTS, 0)
        outputs = model.run({"x": x})
        assert_close(outputs["y"], y)
        assert_close(outputs["p"], np.exp(y) / np.exp(y).sum(1, keepdims=True))


@pytest.mark.parametrize("shapes", [None, {"x": (3, 10)}, {"x": (3, -1)}, {"x": [(3, 10), (1, 2)]}], ids=str)
def test_sizes_reach_attributes_computes_and_schedules(shapes):
    graph = Graph()
    x = graph.input("x", ["n", "length"])
    n, length = x.shape
    graph.require(length % 2 == 0, "the length must be even")
    pairs = graph.call("reshape", x, shape=[n, length // 2, 2])
    gaps = dsl.compute("gaps", (n, length // 2), lambda i, j: pairs[n - 1 - i, j, 1] - pairs[i, j, 0])
    graph.output("gaps", graph.call("mul", gaps, 0.1))
    k = dsl.axis("k", length)
    means = dsl.compute("means", n, lambda i: dsl.sum(x[i, k], k) / dsl.cast(length, "float32"))
    schedule = dsl.Schedule(means)
    schedule[means].parallel("i")
    graph.output("means", graph.build(schedule)[0])
    graph.output("sizes", graph.from_sizes([length * n, 7]))

    model = tensorkiln.compile(graph, shapes=shapes)
    data = normal(3, 10)
    outputs = model.run({"x": data})
    assert_close(outputs["gaps"], (data[::-1, 1::2] - data[:, ::2]) * 0.1)
    assert_close(outputs["means"], data.mean(1))
    assert outputs["sizes"].tolist() == [30, 7]
    assert (model.inputs[0].shape == (3, 10)) == (shapes == {"x": (3, 10)})


@pytest.mark.parametrize("shapes", [None, {"x": (6,)}], ids=str)
def test_sizes_that_depend_on_data(shapes):
    graph = Graph()
    x = graph.input("x", ["n"])
    positions = graph.call("nonzero", graph.call("less", 0.0, x))
    found = positions.shape[1]
    graph.output("backwards", dsl.compute("backwards", found, lambda i: positions[0, found - 1 - i]))
    (count,) = graph.sizes(graph.input("count", [1], "int64"))
    graph.output("first", graph.call("slice", x, starts=[0], steps=[1], sizes=[count]))

    model = tensorkiln.compile(graph, shapes=shapes)
    data = np.float32([1, -1, 2, 3, -4, 0])
    outputs = model.run({"x": data, "count": [2]})
    assert outputs["backwards"].tolist() == [3, 2, 0] and outputs["first"].tolist() == [1, -1]
    with pytest.raises(Error, match="cannot take indices 0 to 6"):
        model.run({"x": data, "count": [7]})


def test_convolutions_take_a_bias():
    w, b, x = normal(4, 3, 3, 3), normal(4), normal(2, 6, 5, 3)
    graph = Graph()
    image = graph.input("x", ["n", "h", "w", 3])
    window = {"strides": [2, 2], "dilations": [1, 1], "before": [1, 1], "after": [1, 1]}
    small = graph.call("conv", image, graph.constant(w), graph.constant(b), **window)
    graph.output("y", graph.call("conv_transpose", small, graph.constant(w), graph.constant(b[:3]), **window))
    reference = onnx.parser.parse_model("""<ir_version: 9, opset_import: ["": 18]> g (x, w, b, c) => (y) {
        small = Conv<strides = [2, 2], pads = [1, 1, 1, 1]>(x, w, b)
        y = ConvTranspose<strides = [2, 2], pads = [1, 1, 1, 1]>(small, w, c) }""")
    (y,) = ReferenceEvaluator(reference).run(None, {"x": x.transpose(0, 3, 1, 2), "w": w, "b": b, "c": b[:3]})
    assert_close(tensorkiln.compile(graph).run({"x": x})["y"], y.transpose(0, 2, 3, 1))


def test_any_tensor_may_be_an_output():
    graph = Graph()
    x = graph.input("x", [2], "int32")
    graph.input("unused", [])
    doubled = graph.call("add", x, x)
    table = np.array([[2**62 + 1, 2], [3, 4]]).T
    tensors = {"same": x, "a": doubled, "b": doubled, "table": graph.constant(table, "int64")}
    for name, tensor in (tensors | {"empty": graph.constant(np.zeros((0, 3), np.float32))}).items():
        graph.output(name, tensor)
    expected = {"same": [1, 2], "a": [2, 4], "b": [2, 4], "table": table.tolist(), "empty": []}
    table[:] = 0
    outputs = tensorkiln.compile(graph).run({"x": [1, 2], "unused": 0.0})
    assert {name: array.tolist() for name, array in outputs.items()} == expected


def test_a_compiled_graph_may_be_extended():
    graph = Graph()
    x = graph.input("x", ["n"])
    y = graph.call("neg", x)
    graph.output("y", y)
    first = tensorkiln.compile(graph)
    graph.output("z", graph.call("add", y, graph.input("more", ["n"])))
    assert first.run({"x": [1.0]})["y"].tolist() == [-1]
    (z,) = tensorkiln.compile(graph, outputs=["z"]).run({"x": [1.0], "more": [5.0]}).values()
    assert z.tolist() == [4]


def test_a_state():
    graph = Graph()
    total = graph.call("add", graph.input("x", [2]), graph.input("total", [2]))
    graph.output("next", total)
    graph.output("y", graph.call("neg", total))
    stream = tensorkiln.compile(graph, states={"total": "next"}).stream()
    assert [stream.step({"x": [1.0, 2.0]})["y"].tolist() for _ in range(2)] == [[-1, -2], [-2, -4]]


def test_errors_name_the_label():
    graph = Graph()
    x = graph.input("x", ["n"])
    graph.label("block.3", "Split", "net.py:40")
    with pytest.raises(Error, match=r'node "block.3" \(Split, from net.py:40\)'):
        graph.call("transpose", x, perm=[1, 0])
    graph.require(x.shape[0] % 2 == 0, "the length must be even")
    graph.output("y", graph.call("neg", x))
    with pytest.raises(Error, match=r'(?s)must be even.*node "block.3" \(Split\).*net.py:40'):
        tensorkiln.compile(graph, shapes={"x": (3,)})
    with pytest.raises(Error, match=r'(?s)must be even.*node "block.3" \(Split\)'):
        tensorkiln.compile(graph).run({"x": normal(3)})


def test_inspect_shows_the_labels():
    inspection = tensorkiln.inspect(dense(), normal(4, 8), after="import")
    assert "matmul" in inspection.ir and "encoder.dense" in inspection.ir
    page = inspection._repr_html_()
    assert "encoder.dense" in page and "net.py:13" in page
    assert "float32[batch, 16]" in str(tensorkiln.inspect(dense()))


def test_tune(tmp_path):
    log = tmp_path / "log.jsonl"
    shapes = {"x": (16, 8)}
    tuning = tensorkiln.tune(dense(), log, trials=2, shapes=shapes, threads=1)
    assert "2 trials" in str(tuning) and log.read_text()
    x = normal(16, 8)
    tuned = tensorkiln.compile(dense(), shapes=shapes, tuning_log=log)
    assert_close(tuned.run({"x": x})["y"], np.maximum(x @ WEIGHTS, 0))


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda g, x: g.call("neg", Graph().input("other", [2])), '"other" is not a tensor of this graph'),
        (lambda g, x: g.output("y", dsl.placeholder("free", [2])), '"free" is not a tensor of this graph'),
        (lambda g, x: g.output("y", np.zeros(2)), "must be a tensor"),
        (lambda g, x: g.input("x", [2]), 'two inputs are named "x"'),
        (lambda g, x: [g.output("y", x), g.output("y", x)], 'two outputs are named "y"'),
        (lambda g, x: g.input("", [2]), "needs a name"),
        (lambda g, x: g.input("b", [-1]), "negative"),
        (lambda g, x: g.input("b", [None]), "None"),
        (lambda g, x: g.input("b", [x.shape[0] + 1]), "neither a number nor a name"),
        (lambda g, x: g.input("b", [2], "float33"), "float33"),
        (lambda g, x: g.call("reshape", x, shape=[dsl.size("m"), 2]), "the size m is not one of this graph's"),
        (lambda g, x: g.call("Relu", x), 'no operator "Relu"'),
        (lambda g, x: g.call("softmax", x), "axis is required"),
        (lambda g, x: g.call("conv", x, strides=[], dilations=[], before=[], after=[]), "operands"),
        (lambda g, x: g.call("add", x, np.zeros(2)), "make a tensor of an array"),
        (lambda g, x: tensorkiln.compile(g), "the graph has no output"),
    ],
)
def test_misuse(misuse, message):
    graph = Graph()
    with pytest.raises(Error, match=re.escape(message)) as caught:
        misuse(graph, graph.input("x", ["n", 2]))
    assert "converter" not in str(caught.value)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"shapes": {"z": (1, 8)}}, 'no input named "z"'),
        ({"shapes": {"x": (1, 9)}}, "cannot have the shape [1, 9]"),
        ({"shapes": {"x": (1,)}}, "give 2 sizes"),
        ({"shapes": {"x": (-2, 8)}}, "-2"),
        ({"outputs": ["q"]}, 'no output named "q"'),
        ({"inputs": ["y"]}, "cannot be cut"),
    ],
)
def test_options_that_do_not_fit(options, message):
    with pytest.raises(Error, match=re.escape(message)) as caught:
        tensorkiln.compile(dense(), **options)
    assert "/graph" not in str(caught.value)


@pytest.mark.parametrize("function", [tensorkiln.check, lambda graph: tensorkiln.quantize(graph, normal(4, 8))])
def test_tools_that_need_onnx_say_so(function):
    with pytest.raises(Error, match="is a graph"):
        function(dense())


def test_evaluate():
    x = normal(6, 8)
    labels = (x @ WEIGHTS).argmax(1)
    evaluation = tensorkiln.evaluate(dense(), x, labels, metric={"hit": lambda out, label: out["p"].argmax() == label})
    assert re.search(r"hit\b.*\b1(\.0*)?\b", str(evaluation), re.DOTALL)


def test_a_profile_names_the_labels(tmp_path):
    tensorkiln.compile(dense(), tmp_path / "dense.so", shapes={"x": (4, 8)})
    assert "encoder.dense" in run("bench", tmp_path / "dense.so", "--profile", "--runs", "2").stdout


@pytest.mark.parametrize("name", ["missing.pt2", "", ".", "a\0b", os.fsdecode(b"\xff.pt2"), "x" * 5000, "cut.pt2"])
def test_odd_paths_are_refused(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("cut.pt2").write_bytes(b"PK\3\4 and no more")
    with pytest.raises(Error):
        tensorkiln.compile(name)


def check_answer(convert, reference, dtype=np.float32):
    converter = tensorkiln.converter("com.example::Op")(convert)
    check_converter(converter, "com.example::Op", [normal(2, 4, 3, 5).astype(dtype)], reference, dynamic=True)


def test_a_converter_answers_with_resize():
    def convert(node):
        scales = [1.0, 1.0, 2.0, 2.0]
        return node.onnx("Resize", node.input(0), None, scales, mode="nearest", nearest_mode="round_prefer_floor")

    check_answer(convert, lambda x: x.repeat(2, 2).repeat(2, 3))


def test_onnx_nodes_mix_with_calls_computes_and_sizes():
    def convert(node):
        x = node.input(0)
        rows = node.onnx("Reshape", node.call("neg", x), [x.shape[0], -1])
        twice = dsl.compute("twice", rows.shape, lambda i, j: rows[i, j] * 2)
        leaky = node.onnx("LeakyRelu", twice, alpha=0.25)
        left, right = node.onnx_multi("Split", 2, leaky, axis=1, num_outputs=2)
        return node.onnx("ReduceSum", node.onnx("Sub", left, right), axes=[1], keepdims=False, opset=11)

    def reference(x):
        rows = -2 * x.reshape(len(x), 2, -1)
        leaky = np.maximum(rows, rows / 4)
        return (leaky[:, 0] - leaky[:, 1]).sum(1)

    check_answer(convert, reference)


def test_a_converter_calls_the_operator_that_it_replaces():
    shifted = tensorkiln.converter("Relu")(lambda node: node.onnx("Relu", node.call("sub", node.input(0), 1)))
    check_converter(shifted, "Relu", [normal(7)], lambda x: np.maximum(x - 1, 0))


def test_a_converter_calls_another_domain():
    def convert(node):
        return node.onnx("com.microsoft::QuickGelu", node.input(0), alpha=1)

    check_answer(convert, lambda x: x / (1 + np.exp(-x)))


@pytest.mark.parametrize(
    ("convert", "message"),
    [
        (lambda node, x: node.onnx("Rezise", x), "Rezise"),
        (lambda node, x: node.onnx("Relu", x, alpha=1), "alpha"),
        (lambda node, x: node.onnx("Add", x), "within the Add"),
        (lambda node, x: node.onnx("Add", None, x), "within the Add"),
        (lambda node, x: node.onnx("Add", x, [1]), "within the Add"),
        (lambda node, x: node.onnx("Softmax", x, axis=0.5), '"axis" has the type INT'),
        (lambda node, x: node.onnx("RNN", x, activations=["Tanh"]), "the attribute 'activations' must be"),
        (lambda node, x: node.onnx("Concat", x, x), "axis"),
        (lambda node, x: node.onnx("Resize", x, None, [1.0] * 4, mode="area"), "area"),
        (lambda node, x: node.onnx("Relu", x, opset=99), "the opset must be"),
        (lambda node, x: node.onnx_multi("Relu", 2, x), "within the Relu"),
        (lambda node, x: node.onnx("SequenceConstruct", x), "is not a tensor"),
        (lambda node, x: node.onnx("If", np.array(True)), "within the If"),
    ],
)
def test_a_wrong_onnx_node(convert, message):
    with pytest.raises(Error, match=re.escape(message)):
        check_answer(lambda node: convert(node, node.input(0)), lambda x: x)
