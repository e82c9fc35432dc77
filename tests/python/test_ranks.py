"""Ranks, and equalities of sizes, that are known only at run time."""

from pathlib import Path

import numpy as np
import pytest

import tensorkiln
from command import run, saved
from text_models import check_with_peer, normal, text_model

SQUEEZE = "(float[a,3,b] x) => (float[?,?,?] y) { s = Squeeze(x)  y = Relu(s) }"
BY_FLAG = """(float[2,3] x, bool flat) => (float[?] y, int64[?] shape) {
    y = If<then_branch = t () => (float[6] u) { u = Reshape(x, all) },
           else_branch = e () => (float[2,3] v) { v = Neg(x) }>(flat)
    shape = Shape(y) }"""


def test_squeeze_drops_whichever_axes_are_1() -> None:
    shapes = [(2, 3, 4), (1, 3, 4), (2, 3, 1), (1, 3, 1), (0, 3, 1), (2, 3, 4)]
    check_with_peer(text_model(SQUEEZE), *({"x": normal(*shape)} for shape in shapes))


def test_squeezes_of_one_size_are_one_question() -> None:
    nodes = " ".join(f"s{i} = Squeeze(v{i})  v{i + 1} = Add(s{i}, x)" for i in range(8))
    model = text_model(f"(float[n,3] x) => (float[n,3] v8) {{ v0 = Neg(x) {nodes} }}")
    check_with_peer(model, {"x": normal(1, 3)}, {"x": normal(2, 3)})


def test_squeeze_of_a_size_that_depends_on_data() -> None:
    model = text_model("(float[5] x) => (int64[?] y, float[5] z) { z = Neg(x)  i = NonZero(x)  y = Squeeze(i) }")
    check_with_peer(model, *({"x": np.float32(np.arange(5) < count)} for count in (3, 1, 0, 1, 5)))


def test_an_input_chooses_the_rank_of_an_output() -> None:
    runs = ({"x": normal(2, 3), "flat": np.array(flat)} for flat in (True, False, False, True))
    compiled = check_with_peer(text_model(BY_FLAG, all=[-1]), *runs)
    assert [isinstance(size, str) for size in compiled.outputs[0].shape] == [True, True]


def test_the_command_saves_an_output_of_either_rank(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.chdir(tmp_path)
    run("compile", saved(text_model(SQUEEZE)), "-o", "m.so")
    for shape in [(1, 3, 1), (2, 3, 2), (1, 3, 2)]:
        np.save("x.npy", x := normal(*shape))
        run("run", "m.so", "--input", "x.npy", "--output", "out")
        np.testing.assert_array_equal(np.load("out/y.npy"), np.maximum(x.squeeze(), 0), strict=True)


def test_a_case_for_which_the_model_is_invalid_says_why() -> None:
    model = text_model("(float[n,4,1] x) => (float[n,2] y) { s = Squeeze(x)  y = Gemm(s, w) }", w=normal(4, 2))
    compiled = check_with_peer(model, {"x": normal(3, 4, 1)})
    with pytest.raises(tensorkiln.Error, match=r"(?s)axis 0 of Squeeze's input has size 1.*Gemm"):
        compiled.run({"x": normal(1, 4, 1)})


def test_a_model_that_is_valid_only_in_an_unusual_case() -> None:
    model = text_model("(float[n,2,4] x) => (float[2,2] y) { s = Squeeze(x)  y = Gemm(s, w) }", w=normal(4, 2))
    check_with_peer(model, {"x": normal(1, 2, 4)})


def test_an_error_comes_from_the_case_that_the_inputs_are_in() -> None:
    model = text_model("(float[n,3] x, int64[1] i) => (float[?] y) { s = Squeeze(x)  y = Gather(s, i) }")
    with pytest.raises(tensorkiln.Error, match=r"(?s)index 7.*Gather"):
        tensorkiln.compile(model).run({"x": normal(1, 3), "i": np.array([7])})


def test_a_retried_run_draws_the_same_numbers() -> None:
    text = """(float[3] x) => (float[4] r, int64[?] y) {
        r = RandomUniform<shape=[4], seed=1.0>()  m = ReduceMax(r)  s = Mul(x, m)  i = NonZero(s)  y = Squeeze(i) }"""
    draws = [tensorkiln.compile(text_model(text)).run({"x": np.float32([1, x, 0])})["r"] for x in (0, 1)]
    np.testing.assert_array_equal(*draws)


def unranked(text: str, *names: str):
    model = text_model(text)
    for value in (*model.graph.input, *model.graph.output):
        if value.name in names:
            value.type.tensor_type.ClearField("shape")
    return model


def test_an_input_with_no_rank_takes_any_that_fits() -> None:
    model = unranked("(float[2,3] x, float t) => (float[2,3] y) { y = Div(x, t) }", "t")
    shapes = [(), (1,), (3,), (2, 1)]
    compiled = check_with_peer(model, *({"x": normal(2, 3), "t": normal(*shape, seed=1)} for shape in shapes))
    with pytest.raises(tensorkiln.Error, match=r'(?s)input "t".*--shape'):
        compiled.run({"x": normal(2, 3), "t": normal(1, 1, 1)})


def test_inputs_with_no_rank_need_not_have_the_same() -> None:
    model = unranked(
        "(float x, float w) => (float[?,?,?] y) { t = Transpose<perm=[0,2,1]>(x)  y = Mul(t, w) }", "x", "w"
    )
    check_with_peer(model, *({"x": normal(2, 3, 4), "w": normal(*shape)} for shape in [(), (3,), (2, 4, 3)]))


def test_a_small_model_gets_many_cases() -> None:
    model = unranked("(float x, float b) => (float y) { y = Add(x, b) }", "x", "b", "y")
    check_with_peer(model, {"x": normal(2, 2), "b": normal(2)}, {"x": normal(3, 1, 1), "b": normal(1, 3, 2, 2)})


FRAME_AND_STATE = """(float[1,2,h,w] frame, float[1,2,h,w] state) => (float[1,2,?,?] y) {
    small = AveragePool<kernel_shape=[2,2], strides=[2,2]>(frame)  y = Add(small, state) }"""


def test_axes_of_one_name_may_differ() -> None:
    check_with_peer(text_model(FRAME_AND_STATE), {"frame": normal(1, 2, 8, 6), "state": normal(1, 2, 4, 3)})
    model = text_model("(float[n,n] x, float[n] b) => (float[n,n] y) { y = Add(x, b) }")
    shapes = [((3, 3), 3), ((2, 3), 3), ((2, 3), 1), ((3, 3), 3)]
    compiled = check_with_peer(model, *({"x": normal(*x), "b": normal(b)} for x, b in shapes))
    assert [port.shape for port in compiled.inputs] == [("n", "n"), ("n",)]
    with pytest.raises(tensorkiln.Error, match="Add"):
        compiled.run({"x": normal(2, 3), "b": normal(2)})


@pytest.mark.parametrize("shapes", [{"frame": (1, 2, 8, 6)}, {"frame": (1, 2, 8, 6), "state": (1, 2, 4, 3)}])
def test_fixed_axes_of_one_name_may_differ(shapes) -> None:
    feeds = {"frame": normal(1, 2, 8, 6), "state": normal(1, 2, 4, 3)}
    check_with_peer(text_model(FRAME_AND_STATE), feeds, shapes=shapes)
