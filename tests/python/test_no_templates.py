"""--no-templates, and the steps with which the automatic scheduler compiles a model's layers."""

import re

import numpy as np
import onnx
import onnxruntime
import pytest

import tensorkiln
from random_graph import random_model
from small_models import parse
from test_tune import kiln

RANDOM = np.random.default_rng(0)


def floats(*shape):
    return RANDOM.normal(size=shape).astype(np.float32)


def check(model, compiled, *inputs):
    oracle = onnxruntime.InferenceSession(model.SerializeToString())
    for x in inputs:
        for got, want in zip(compiled.run({"x": x}).values(), oracle.run(None, {"x": x}), strict=True):
            np.testing.assert_allclose(got, want, rtol=1e-3, atol=2e-4, strict=True)


def layer(node, shape, weights):
    sizes = ", ".join(map(str, shape))
    graph = f"(float[{sizes}] x) => (float[{', '.join('?' * len(shape))}] y) {{ z = {node} y = Relu(z) }}"
    return parse(graph, w=floats(*weights))


LAYERS = [
    ("Conv <pads = [1, 1, 1, 1]> (x, w)", (1, 24, 9, 14), (64, 24, 3, 3)),
    ("Conv <pads = [3, 0, 1, 2], strides = [2, 3], dilations = [2, 1]> (x, w)", (2, 3, 21, 20), (21, 3, 3, 2)),
    ("Conv <pads = [2, 2, 2, 2], group = 40> (x, w)", (1, 40, 11, 7), (40, 1, 5, 5)),
    ("Conv <pads = [1, 1, 1, 1], group = 4> (x, w)", (1, 16, 6, 6), (32, 4, 3, 3)),
    ("Conv <pads = [1, 1, 1, 1, 1, 1]> (x, w)", (1, 5, 4, 6, 7), (32, 5, 3, 3, 3)),
    ("Conv (x, w)", (1, 300, 7, 7), (256, 300, 1, 1)),
    ("ConvTranspose <strides = [2, 2], pads = [1, 1, 0, 0]> (x, w)", (1, 8, 5, 6), (8, 16, 3, 3)),
    ("AveragePool <kernel_shape = [3, 3], pads = [1, 1, 1, 1]> (x)", (1, 19, 8, 9), (1,)),
    ("MatMul(x, w)", (1, 3, 37, 50), (50, 96)),
]


@pytest.mark.parametrize(("node", "shape", "weights"), LAYERS)
def test_layers_of_fixed_and_open_sizes(node, shape, weights):
    model = layer(node, shape, weights)
    check(model, tensorkiln.compile(model, no_templates=True), floats(*shape))
    model = layer(node, ("n", shape[1], "rows", *shape[3:]), weights)
    others = [(count, shape[1], rows, *shape[3:]) for count, rows in ((1, 3), (3, 17))]
    check(model, tensorkiln.compile(model, no_templates=True), *(floats(*other) for other in others))


@pytest.mark.parametrize(("target", "on"), [("native", None), ("aarch64", "qemu"), ("opencl", None)])
@pytest.mark.parametrize("seed", range(3))
def test_random_graphs(seed, target, on, tmp_path):
    model = random_model(seed)
    tensorkiln.compile(model, tmp_path / "model.so", target=target, no_templates=True)
    _, *sizes = model.graph.input[0].type.tensor_type.shape.dim
    check(model, tensorkiln.load(tmp_path / "model.so", on=on), floats(1, *(size.dim_value for size in sizes)))


@pytest.fixture
def convolution(tmp_path):
    onnx.save(layer("Conv <pads = [1, 1, 1, 1]> (x, w)", (1, 256, 7, 7), (256, 256, 3, 3)), tmp_path / "model.onnx")
    return tmp_path / "model.onnx"


def schedule_of(model, *flags):
    return kiln("schedule", model, "--all", "--show=trace", "--target=x86-64-v3", *flags).stdout


def test_weights_are_packed_when_compiling_and_stored_once(convolution, tmp_path):
    trace = schedule_of(convolution, "--no-templates")
    assert set(re.findall(r"^algorithm (\w+)", trace, re.MULTILINE)) == {"reference"}
    assert "sum_packed: precompute panel" in trace
    flags = "--no-templates", "--target=x86-64-v3"
    kiln("compile", convolution, *flags, "-o", tmp_path / "own.so")
    assert (tmp_path / "own.so").stat().st_size < 1.1 * convolution.stat().st_size
    (tmp_path / "trace.txt").write_text(trace)
    kiln("compile", convolution, *flags, "--schedules", tmp_path / "trace.txt", "-o", tmp_path / "replayed.so")
    assert (tmp_path / "replayed.so").read_bytes() == (tmp_path / "own.so").read_bytes()


def test_a_schedule_without_templates_is_not_used_with_them(convolution):
    workloads = [
        re.findall(r"^kernel \w+", schedule_of(convolution, *flags), re.M) for flags in ([], ["--no-templates"])
    ]
    assert not set(workloads[0]) & set(workloads[1])


def with_steps(model, steps):
    """For its first kernel that does more than copy."""
    traces = kiln("schedule", model, "--all", "--show=trace").stdout
    heading = re.search(r"^# \d+\. (?!copy).*\n(kernel \w+)", traces, re.MULTILINE)[1]
    path = model.with_name("steps.txt")
    path.write_text(f"schedules version 1\n{heading}\nalgorithm reference\n{steps}\n")
    return path


@pytest.mark.parametrize("panel", [1, 7, 21])
def test_a_window_and_panels_by_hand(panel, tmp_path):
    model = layer(*LAYERS[1])
    onnx.save(model, tmp_path / "model.onnx")
    steps = f"sum: cache_window as p over n k d1 d2\nsum: hoist as w over k t0 t1 c\nw: precompute panel {panel}"
    compiled = tensorkiln.compile(model, schedules=with_steps(tmp_path / "model.onnx", steps))
    check(model, compiled, floats(*LAYERS[1][1]))


@pytest.mark.parametrize(
    ("steps", "message"),
    [
        ("sum: precompute panel 4", "sum is not known when compiling"),
        ("sum: cache_window as p over d1 d2 k\np: precompute panel 4", "p is not known when compiling"),
        ("sum: hoist as w over t0 t1 k c\nw: precompute panel 300", "give 1 to 256, the extent of c"),
        (
            "sum: hoist as w over t0 t1 k c\nw: precompute panel 8\nw: vectorize c",
            "w is precomputed, so it has no loops",
        ),
        ("sum: cache_read w as p over c", "sum reads input_0 by d1, d2, k, t0, t1; input_1 by c, k, t0, t1"),
        ("sum: cache_window as p over d1 c", "no part of the expression in sum depends on just c, d1"),
    ],
)
def test_a_step_that_is_not_possible_says_why(convolution, steps, message):
    with pytest.raises(tensorkiln.Error, match=message):
        tensorkiln.compile(convolution, schedules=with_steps(convolution, steps))


def test_the_knobs_of_a_kernel_without_a_template(tmp_path):
    onnx.save(parse("(float[4096] x) => (float[4096] y) { y = Relu(x) }"), tmp_path / "model.onnx")
    for width in (8, 32):
        steps = with_steps(tmp_path / "model.onnx", f"knob width = {width}\nknob parallel = 0")
        trace = schedule_of(tmp_path / "model.onnx", "--schedules", steps)
        assert f" by {width} -> axis0_tile " in trace
        assert "parallel" not in trace


def test_updates_that_may_write_anywhere_get_a_remark(tmp_path):
    graph = "(float[99] x, int64[9] at, float[9] new) => (float[99] y) { y = ScatterElements(x, at, new) }"
    onnx.save(parse(graph), tmp_path / "model.onnx")
    assert re.search(r"# remark: \w+ keeps the plain loops of its updates", schedule_of(tmp_path / "model.onnx"))


def test_a_stage_named_total_can_hold_a_long_sum(tmp_path):
    """In a new process, since Halide numbers a name only from its second use."""
    graph = """(float[1, 1, h, w] x, int64[4] sizes) => (float[?, ?, ?, ?] y) {
        y = Resize <mode = "linear", antialias = 1> (x, , , sizes)
    }"""
    onnx.save(parse(graph), tmp_path / "model.onnx")
    assert kiln("compile", tmp_path / "model.onnx", "-o", tmp_path / "model.so").stderr == ""
