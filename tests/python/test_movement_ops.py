"""Operators that move, index, generate and reduce, at sizes and bounds that are known only at run time."""

import itertools

import numpy as np
import pytest
from onnx import TensorProto

import tensorkiln
from node_graph import Array, NodeGraph, assert_same, ints, ramp

LOWEST, HIGHEST = -(2**63), 2**63 - 1


def test_slice_with_run_time_bounds() -> None:
    g = NodeGraph()
    x = g.input("x", ramp(3, 5), ["rows", "columns"])
    g("Slice", x, *(g.input(name, ints(1)) for name in ("start", "end", "axis", "step")))
    bounds = (LOWEST, -6, -2, 0, 1, 4, 5, HIGHEST - 1)
    cases = itertools.product(bounds, bounds, (0, -1), (-9, -2, -1, 1, 3))
    g.check(
        *({"start": ints(s), "end": ints(e), "axis": ints(a), "step": ints(k)} for s, e, a, k in cases),
        {"x": ramp(0, 5), "axis": ints(0), "start": ints(-1), "end": ints(LOWEST), "step": ints(-1)},
        peer=True,
    )


def test_constant_slices_of_a_dynamic_axis() -> None:
    g = NodeGraph()
    x = g.input("x", ramp(7, 2), ["n", 2])
    bounds = [(2, HIGHEST, 1), (-3, -1, 1), (0, 4, 3), (-1, LOWEST, -1), (4, 0, -2), (1, HIGHEST, HIGHEST)]
    g("Concat", *(g("Slice", x, ints(s), ints(e), ints(0), ints(k)) for s, e, k in bounds), axis=0)
    g.check(*({"x": ramp(n, 2)} for n in range(6)))


def test_reshapes_of_dynamic_and_strided_tensors() -> None:
    g = NodeGraph()
    x = g.input("x", ramp(2, 6, 3, 4), ["n", 6, "h", "w"])
    g("Reshape", x, ints(0, 2, -1))
    g("Reshape", g("Transpose", x, perm=[0, 2, 3, 1]), ints(0, -1, 3))
    sizes = g("Concat", ints(-1, 3), g("Shape", x, start=2), axis=0)
    g("Neg", g("Reshape", g("Slice", x, ints(3), ints(6), ints(1)), sizes))
    g("Flatten", g("Tile", x, ints(1, 2, 1, 3)), axis=-1)
    g.check({"x": ramp(1, 6, 1, 5)}, {"x": ramp(3, 6, 2, 1)})


def test_run_time_shapes_and_axes() -> None:
    g = NodeGraph()
    x = g.input("x", ramp(2, 1, 3, 1))
    axes = g.input("axes", ints(1, -1))
    g("Reshape", x, g.input("shape", ints(0, -1)))
    g("Squeeze", x, axes)
    g("Unsqueeze", x, axes)
    g("Expand", x, g.input("sizes", ints(4, 1, 2)))
    g.check({"shape": ints(-1, 2), "axes": ints(3, 1), "sizes": ints(1, 3, 0)}, {"shape": ints(1, 6)}, peer=True)


@pytest.mark.parametrize("mode", ["constant", "reflect", "edge", "wrap"])
def test_pads_longer_than_the_axis_and_crops(mode: str) -> None:
    g = NodeGraph()
    g("Pad", g.input("x", ramp(2, 4), ["h", "w"]), g.input("pads", ints(0, 0, 0, 0)), mode=mode)
    model = g.compile()
    for shape, pads in (((2, 4), (1, 9, 5, 2)), ((1, 3), (2, 0, 2, 1)), ((3, 5), (-1, 3, 2, -2))):
        x = ramp(*shape)
        kept = x[max(-pads[0], 0) :, : shape[1] + min(pads[3], 0)]
        want = np.pad(kept, np.maximum(pads, 0).reshape(2, 2).T, mode)  # type: ignore[call-overload]
        assert_same(model.run({"x": x, "pads": ints(*pads)})["Pad_0_0"], want, str(pads))


def test_empty_tensors_are_padded_joined_and_reduced() -> None:
    g = NodeGraph()
    x = g.input("x", ramp(2, 3), ["n", 3])
    g("Pad", x, ints(1, 0, 1, 1), np.array(7, np.float32))
    g("Concat", x, ramp(1, 3), x, axis=0)
    for op in ("ReduceSum", "ReduceProd", "ReduceMax"):
        g(op, x, ints(0))
    g("CumSum", x, np.array(0), reverse=1)
    g.check({"x": ramp(0, 3)})


def test_concat_skips_an_empty_part_whatever_its_other_sizes() -> None:
    g = NodeGraph()
    a, b = g.input("a", ramp(0, 0), ["n", "m"]), g.input("b", ramp(2, 3), ["k", "j"])
    g("Neg", g("Concat", a, b, a, axis=0))
    g("Concat", a, g.input("c", ramp(1, 3)), axis=0)
    g("Concat", g("Transpose", b), g("Transpose", a), axis=-1)
    variants = [((0, 5), (2, 3)), ((4, 3), (0, 1)), ((2, 3), (1, 3)), ((0, 3), (0, 3))]
    g.check(*({"a": ramp(*first), "b": ramp(*second)} for first, second in variants), peer=True)
    with pytest.raises(tensorkiln.Error, match=r"has shape \[2, 3\], and needs \[2, 2\]"):
        g.compile().run({**g.feeds, "a": ramp(1, 2)})


@pytest.mark.parametrize("empty", [(0,), (0, 0, 0), (5, 0, 1)])
def test_concat_skips_a_part_that_is_always_empty(empty: tuple[int, ...]) -> None:
    g = NodeGraph()
    x = g.input("x", ramp(2, 3, 4), ["n", 3, 4])
    g("Concat", ramp(*empty), x, g.input("nothing", ramp(*empty)), x, axis=-2)
    (y,) = g.run().values()
    np.testing.assert_array_equal(y, np.concatenate([g.feeds["x"]] * 2, axis=1), strict=True)


def test_concat_of_many_parts() -> None:
    g = NodeGraph()
    x = g.input("x", ramp(2, 1))
    g("Concat", *(x if k % 3 else ramp(2, k % 4) for k in range(40)), axis=1)
    g.check()


def test_gathers_and_scatters_with_negative_and_repeated_indices() -> None:
    g = NodeGraph()
    x = g.input("x", ramp(3, 4), ["n", 4])
    indices = g.input("indices", ints(0, -1, 2, 2, -3, 1).reshape(3, 2))
    g("Gather", x, g("Cast", indices, to=TensorProto.INT32), axis=1)
    g("Gather", x, np.array(-1))
    g("GatherElements", x, indices, axis=1)
    g("GatherND", x, indices)
    g("ScatterElements", x, indices, ramp(3, 2), axis=1, reduction="add")
    g("ScatterND", x, indices, ramp(3), reduction="mul")
    g("ScatterND", x, ints(1, 1), np.array(9, np.float32))
    g.check(peer=True)


@pytest.mark.parametrize("index", [4, -5, 2**32, LOWEST])
def test_an_index_out_of_range_names_node_and_index(index: int) -> None:
    g = NodeGraph()
    g("GatherND", g.input("x", ramp(9, 4)), g.input("indices", ints(8, 3, 0, index).reshape(2, 2)))
    with pytest.raises(tensorkiln.Error) as raised:
        g.run()
    assert f"index {index} " in str(raised.value).replace(",", "")
    assert "GatherND_0" in str(raised.value)


def test_reductions_along_run_time_axes() -> None:
    g = NodeGraph()
    x = g.input("x", np.random.default_rng(0).normal(0, 50, (2, 3, 4)).astype(np.float32), ["a", "b", 4])
    axes = g.input("axes", ints(0, 1))
    g("ReduceMean", x, axes, keepdims=0)
    g("ReduceLogSumExp", x, axes)
    g("CumSum", x, g.input("axis", np.array(0)), exclusive=1, reverse=1)
    g.check(
        {"axes": ints(-1, 0), "axis": np.array(-1)}, {"axes": ints(2, 1), "axis": np.array(1)}, rtol=1e-5, atol=1e-4
    )


def test_long_sums_keep_their_precision() -> None:
    g = NodeGraph()
    g("ReduceMean", g.input("x", np.full((3, 640, 640), 0.1, np.float32)), keepdims=0)
    assert_same(g.run()["ReduceMean_0_0"], np.array(0.1, np.float32), "ReduceMean", rtol=1e-6)


def test_channels_stay_static_beside_sizes_computed_in_floats() -> None:
    g = NodeGraph()
    x = g.input("x", ramp(1, 2, 4, 6), ["n", 2, "h", "w"])
    scaled = g("Mul", g("Cast", g("Shape", x, start=2), to=TensorProto.FLOAT), np.array(1.5, np.float32))
    sizes = g("Concat", g("Shape", x, end=2), g("Cast", g("Floor", scaled), to=TensorProto.INT64), axis=0)
    g("Conv", g("Resize", x, "", "", sizes), ramp(3, 2, 1, 1))
    g("Conv", g("Expand", ramp(1), sizes), ramp(3, 2, 1, 1))
    g.check({"x": ramp(2, 2, 2, 8)}, peer=True)


def test_extremes_with_ties_and_nan() -> None:
    g = NodeGraph()
    x = g.input("x", np.array([[1, 5, 5, 1], [2, np.nan, 9, np.nan], [-np.inf] * 4], np.float32))
    g("ArgMax", x, axis=1, keepdims=0)
    g("ArgMin", x, axis=-1, select_last_index=1)
    g("Hardmax", x)
    g.check()


def test_generators_at_dynamic_sizes() -> None:
    g = NodeGraph()
    x = g.input("x", ramp(3, 4), ["h", "w"])
    height = g("Gather", g("Shape", x), np.array(0))
    g("Range", height, np.array(-2), np.array(-2))
    g("Range", np.array(0, np.float32), g("Cast", height, to=TensorProto.FLOAT), np.array(1, np.float32))
    g("Range", np.array(0.5, np.float32), g.input("limit", np.array(2, np.float32)), np.array(0.25, np.float32))
    g("Trilu", x, g.input("k", np.array(-1)), upper=0)
    g("EyeLike", x, k=1)
    g("OneHot", ints(0, -1, 9), height, np.array([2, 5], np.float32), axis=0)
    g.check({"x": ramp(6, 2), "k": np.array(1), "limit": np.array(-1, np.float32)}, peer=True)


REFUSALS: list[tuple[str, list[Array], dict[str, object], str]] = [
    ("Reshape", [ints(1, 3, 5, 4)], {}, "24 elements into 60(?s:.*)2 would fit in place of the 5"),
    ("Reshape", [ints(-1, -1)], {}, "more than one -1"),
    ("Reshape", [ints(-1, 5)], {}, "24 elements, which is no multiple of 5"),
    ("Reshape", [ints(-2, 12)], {}, "size 0 of the shape is -2"),
    ("Squeeze", [ints(1)], {}, "axis 1, whose size is 6"),
    ("Unsqueeze", [ints(1, -4)], {}, "axis 1 is named twice"),
    ("Slice", [ints(0), ints(2), ints(1), ints(0)], {}, "step on axis 1 is 0"),
    ("Slice", [ints(0), ints(2), ints(3)], {}, "axis 3 is out of range for rank 3"),
    ("Expand", [ints(5, 4)], {}, "do not broadcast"),
    ("Tile", [ints(1, -2, 1)], {}, "repeat count is -2"),
    ("Pad", [ints(0, -4, 0, 0, -3, 0)], {}, "crop more than the 6 elements"),
    ("Gather", [ints(0, 6)], {"axis": 1}, "index 6 .*out of range for axis 1"),
    ("Split", [ints(5)], {"axis": 1}, "add up to 5, but the axis has size 6"),
]


@pytest.mark.parametrize(("op", "operands", "attributes", "message"), REFUSALS)
def test_bad_constants_are_refused_when_compiling(
    op: str, operands: list[Array], attributes: dict[str, object], message: str
) -> None:
    g = NodeGraph()
    g(op, g.input("x", ramp(1, 6, 4)), *operands, **attributes)
    with pytest.raises(tensorkiln.Error, match=message):
        g.compile()


@pytest.mark.parametrize(("op", "operands", "attributes", "message"), REFUSALS[1:])
def test_the_same_values_are_refused_at_run_time(
    op: str, operands: list[Array], attributes: dict[str, object], message: str
) -> None:
    g = NodeGraph()
    g(op, g.input("x", ramp(1, 6, 4)), *(g.input(f"operand{k}", x) for k, x in enumerate(operands)), **attributes)
    model = g.compile()
    with pytest.raises(tensorkiln.Error, match=message):
        model.run(g.feeds)
