"""Outputs that a stream keeps as its next inputs."""

from pathlib import Path
from typing import Any

import numpy as np
import onnx
import pytest

import tensorkiln
from command import run
from small_models import parse
from text_models import normal, text_model


def assert_steps_as_runs(model: tensorkiln.Model, states: dict[str, Any], steps: list[dict[str, Any]]) -> None:
    """`states` are the values that they should start with."""
    stream = model.stream()
    for _ in range(2):
        held = states
        for feeds in steps:
            want = model.run(feeds | held)
            held = {name: want.pop(output) for name, output in model.states.items()}
            np.testing.assert_equal(stream.step(feeds), want)
        np.testing.assert_equal({name: stream.get(name) for name in held}, held)
        stream.reset()


def summer(before: str, after: str) -> onnx.ModelProto:
    model = text_model("(float[3] x, float[3] a) => (float[3] y, float[3] b) { b = Add(a, x) y = Neg(b) }")
    model.graph.input[1].name = model.graph.node[0].input[0] = before
    model.graph.output[1].name = model.graph.node[0].output[0] = model.graph.node[1].input[0] = after
    return model


def test_a_recurrent_model_streams() -> None:
    graph = """(float[time, batch, 3] x, float[1, ?, 5] h0, float[1, ?, 5] c0) => (y, hn, cn) {
        y, hn, cn = LSTM <hidden_size = 5> (x, w, r, , , h0, c0)
    }"""
    model = tensorkiln.compile(text_model(graph, w=normal(1, 20, 3), r=normal(1, 20, 5)))
    assert model.states == {"h0": "hn", "c0": "cn"}
    zeros = np.zeros((1, 2, 5), np.float32)
    assert_steps_as_runs(model, {"h0": zeros, "c0": zeros}, [{"x": normal(n, 2, 3, seed=n)} for n in (4, 1, 3)])


def test_another_batch_size_needs_a_reset() -> None:
    stream = tensorkiln.compile(parse("(float[n, 3] x, float[n, 3] h) => (float[n, 3] hn) { hn = Add(x, h) }")).stream()
    stream.step({"x": normal(2, 3)})
    with pytest.raises(tensorkiln.Error, match="reset them to change the batch size"):
        stream.step({"x": normal(4, 3)})
    stream.reset()
    stream.step({"x": normal(4, 3)})
    assert stream.get("h").shape == (4, 3)


@pytest.mark.parametrize(
    ("before", "after", "is_found"),
    [
        ("state", "stateN", True),
        ("in_cache0", "out_cache0", True),
        ("cached_key_3", "new_cached_key_3", True),
        ("past_key_values.0.key", "present.0.key", True),
        ("past_key_self_0", "present_key_self_0", True),
        ("past_0", "present_1", False),
        ("audio_in", "audio_out", False),
    ],
)
def test_pairs_are_found_by_name(before: str, after: str, is_found: bool) -> None:
    assert tensorkiln.compile(summer(before, after)).states == ({before: after} if is_found else {})


def test_pairs_may_be_told() -> None:
    stream = tensorkiln.compile(summer("a", "b"), states={"a": "b"}).stream()
    stream.set("a", [1, 2, 3])
    assert [stream.step({"x": [1, 1, 1]})["y"].tolist() for _ in range(2)] == [[-2, -3, -4], [-3, -4, -5]]
    with pytest.raises(tensorkiln.Error, match=r'"a" must be float32\[3\], but is float32\[2\]'):
        stream.set("a", [1, 2])
    with pytest.raises(tensorkiln.Error, match='a step has no input named "a"'):
        stream.step({"x": [1, 1, 1], "a": [1, 1, 1]})
    with pytest.raises(tensorkiln.Error, match='no state named .b.\n.*"a"'):
        stream.get("b")
    with pytest.raises(tensorkiln.Error, match="has no states"):
        tensorkiln.compile(summer("h", "hn"), states={"h": None}).stream()


@pytest.mark.parametrize(
    ("states", "message"),
    [
        ({"q": "y"}, '"q", which is not a plain tensor input'),
        ({"a": "q"}, '"q", which is not a plain tensor output'),
        ({"a": "y", "x": "y"}, "of two inputs"),
        ({"a": "n"}, r"it is i64\[1\], and the input f32\[3\]"),
        ({"a": "z"}, r"it is f32\[6\], and the input f32\[3\]"),
    ],
)
def test_a_wrong_pair_is_refused(states: dict[str, str], message: str) -> None:
    graph = "(float[3] x, float[3] a) => (y, n, z) { y = Add(a, x) n = Shape(x) z = Concat <axis = 0> (a, x) }"
    with pytest.raises(tensorkiln.Error, match=message):
        tensorkiln.compile(text_model(graph), states=states)


@pytest.mark.parametrize("disabled", [[], ["views"]])
def test_states_grow_slide_and_pass_through(disabled: list[str]) -> None:
    graph = """(float[b, n, 2] x, float[b, p, 2] log, float[q, b, 2] other, float[b, w, 2] cache_in, float[2] h)
            => (y, longer, flat, more, cache_out, hn) {
        bent = Sin(x)
        longer = Concat <axis = 1> (log, bent, x)
        flat = Flatten(longer)
        turned = Transpose <perm = [1, 0, 2]> (x)
        more = Concat <axis = 0> (other, turned)
        window = Concat <axis = 1> (cache_in, x)
        cache_out = Slice(window, start, end, axis)
        hn = Identity(h)
        y = Add(window, h)
    }"""
    model = tensorkiln.compile(text_model(graph, start=[-5], end=[2**40], axis=[1]), disabled_passes=disabled)
    assert model.states == {"log": "longer", "other": "more", "cache_in": "cache_out", "h": "hn"}
    shapes = {"log": (3, 0, 2), "other": (0, 3, 2), "cache_in": (3, 0, 2), "h": (2,)}
    steps = [{"x": normal(3, n, 2, seed=n)} for n in (2, 0, 1, 30, 7, 100, 1)]
    assert_steps_as_runs(model, {name: np.zeros(shape, np.float32) for name, shape in shapes.items()}, steps)


def test_an_empty_state_takes_the_sizes_of_what_is_appended() -> None:
    graph = "(float[b, n] x, float[b, p] log) => (longer, y) { longer = Concat <axis = 1> (log, x) y = Neg(longer) }"
    stream = tensorkiln.compile(text_model(graph)).stream()
    stream.step({"x": normal(1, 0)})
    first, second = normal(300, 2), normal(300, 3)
    stream.step({"x": first})
    np.testing.assert_array_equal(stream.step({"x": second})["y"], -np.hstack([first, second]))


def test_the_command_takes_and_shows_states(tmp_path: Path) -> None:
    onnx.save(summer("a", "b"), tmp_path / "sum.onnx")
    run("compile", tmp_path / "sum.onnx", "-o", tmp_path / "sum.so", "--state", "a=b")
    assert "states:\n  a  from b\n" in run("inspect", tmp_path / "sum.so").stdout
    assert "states:\n  x  from y\n" in run("inspect", tmp_path / "sum.onnx", "--state", "x=y").stdout


def test_a_failed_step_leaves_the_states() -> None:
    graph = """(float[2, n] x, int64 i, float[2, p] log, float[2, 1] h) => (y, longer, hn) {
        bent = Neg(x)
        longer = Concat <axis = 1> (log, bent)
        total = ReduceSum(x, axis)
        hn = Add(h, total)
        y = Gather <axis = 1> (longer, i)
    }"""
    stream = tensorkiln.compile(text_model(graph, axis=[1])).stream()
    stream.step({"x": [[1, 2], [3, 4]], "i": 0})
    with pytest.raises(tensorkiln.Error, match="index 999"):
        stream.step({"x": normal(2, 500), "i": 999})
    assert stream.step({"x": [[5], [6]], "i": 1})["y"].tolist() == [-2, -4]
    assert stream.get("log").tolist() == [[-1, -2, -5], [-3, -4, -6]] and stream.get("h").tolist() == [[8], [13]]


@pytest.mark.parametrize("after", ["", "unread = Neg(y)"])
def test_an_empty_present_leaves_its_state(after: str) -> None:
    """As the encoder's keys in Optimum's merged decoders. With a node after it, the If stays a branch."""
    graph = """(float[1, n] x, float[1, p] past_own, float[1, 2] past_given, bool[1] use_cache_branch)
            => (float[1, ?] y, float[1, ?] present_own, float[?, ?] present_given) {
        y, present_own, present_given = If(use_cache_branch) <
            then_branch = later () => (float[1, ?] y1, float[1, ?] own1, float[?, ?] given1) {
                own1 = Concat <axis = 1> (past_own, x)
                given1 = Identity(nothing)
                y1 = Concat <axis = 1> (past_given, own1)
            },
            else_branch = first () => (float[1, ?] y0, float[1, ?] own0, float[?, ?] given0) {
                own0 = Identity(x)
                given0 = Neg(x)
                y0 = Abs(x)
            }>
        AFTER
    }""".replace("AFTER", after)
    stream = tensorkiln.compile(text_model(graph, nothing=np.zeros((0, 1), np.float32))).stream()
    with pytest.raises(tensorkiln.Error, match=r"must be float32\[1, 2\], and .* is float32\[1, 3\]"):
        stream.step({"x": [[1, 2, 3]], "use_cache_branch": [False]})
    for _ in range(2):
        stream.step({"x": [[1, 2]], "use_cache_branch": [False]})
        stream.step({"x": [[3]], "use_cache_branch": [True]})
        assert stream.step({"x": [[4]], "use_cache_branch": [True]})["y"].tolist() == [[-1, -2, 1, 2, 3, 4]]


def test_a_gpu_keeps_states_too() -> None:
    graph = """(float[n, 64] x, float[p, 64] log, float[64, 64] h) => (y, longer, hn) {
        bent = MatMul(x, h)
        longer = Concat <axis = 0> (log, bent)
        hn = Add(h, w)
        y = MatMul(longer, w)
    }"""
    model = tensorkiln.compile(text_model(graph, w=normal(64, 64)), target="opencl")
    states = {"log": np.zeros((0, 64), np.float32), "h": np.zeros((64, 64), np.float32)}
    assert_steps_as_runs(model, states, [{"x": normal(n, 64)} for n in (3, 1, 2)])
