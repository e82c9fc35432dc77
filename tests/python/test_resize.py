"""Upsample and Resize: the validated `upsampling`, each constraint on it, and the general `resize`."""

import itertools
from typing import Any

import numpy as np
import pytest

import tensorkiln
from node_graph import Array, NodeGraph, ints, ramp

COORDINATES = ["half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric"]
NEAREST_MODES = ["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]


def floats(*values: float) -> Array:
    return np.array(values, np.float32)


def noise(*shape: int) -> Array:
    return np.random.default_rng(shape).standard_normal(shape).astype(np.float32)


def resize_graph(shape: tuple[int, ...], scales: tuple[float, ...], **attributes: Any) -> NodeGraph:
    g = NodeGraph()
    g("Resize", g.input("x", noise(*shape)), "", floats(*scales), **attributes)
    return g


MISSED_CONSTRAINTS = [
    ((1, 1, 2, 3, 2), (1, 1, 2, 2, 2), "linear", r"4D input.*rank 5.*\[1, 1, 2, 2, 2\]"),
    ((1, 2, 3, 3), (2, 1, 2, 2), "nearest", r"scale 1 on N and C.*\[2, 1, 2, 2\]"),
    ((1, 2, 3, 3), (1, 1.5, 2, 2), "linear", r"scale 1 on N and C.*\[1, 1.5, 2, 2\]"),
    ((1, 2, 3, 4), (1, 1, 3, 2), "nearest", r"same scale on H and W.*\[1, 1, 3, 2\]"),
    ((1, 1, 3, 4), (1, 1, 2, 2), "cubic", r"mode is cubic.*\[1, 1, 2, 2\]"),
]


@pytest.mark.parametrize(("shape", "scales", "mode", "constraint"), MISSED_CONSTRAINTS)
def test_a_missed_constraint_takes_the_general_resize(
    shape: tuple[int, ...], scales: tuple[float, ...], mode: str, constraint: str
) -> None:
    resize_graph(shape, scales, mode=mode).check(atol=1e-5)


@pytest.mark.parametrize(("shape", "scales", "mode", "constraint"), MISSED_CONSTRAINTS)
def test_strict_resize_names_the_node_the_constraint_and_the_scales(
    shape: tuple[int, ...], scales: tuple[float, ...], mode: str, constraint: str
) -> None:
    with pytest.raises(tensorkiln.Error, match=rf"(?s){constraint}.*Resize_0"):
        tensorkiln.compile(resize_graph(shape, scales, mode=mode).model(), strict_resize=True)


@pytest.mark.parametrize("shape", [(3, 4), (2, 3, 4), (2, 2, 3, 4)])
def test_upsampling_takes_ranks_2_to_4(shape: tuple[int, ...]) -> None:
    g = resize_graph(shape, (1,) * (len(shape) - 2) + (2, 2), mode="linear")
    tensorkiln.compile(g.model(), strict_resize=True)
    g.check(atol=1e-5)


def test_sizes_that_are_a_multiple_of_the_input_count_as_a_scale() -> None:
    g = NodeGraph()
    x = g.input("x", noise(1, 2, 3, 4), ["n", 2, "h", "w"])
    g("Resize", x, "", "", g("Mul", g("Shape", x), ints(1, 1, 3, 3)))
    tensorkiln.compile(g.model(), strict_resize=True)
    g.check({"x": noise(2, 2, 1, 5)})


@pytest.mark.parametrize("coordinates", COORDINATES)
def test_nearest_breaks_ties_as_onnx_runtime_does(coordinates: str) -> None:
    g = NodeGraph()
    x = g.input("x", ramp(1, 1, 7, 14))
    for rule, sizes in itertools.product(NEAREST_MODES, [ints(1, 1, 42, 84), ints(1, 1, 13, 6)]):
        g("Resize", x, "", "", sizes, coordinate_transformation_mode=coordinates, nearest_mode=rule)
    g.check(peer=True)


def test_filters() -> None:
    g = NodeGraph()
    x = g.input("x", noise(1, 2, 9, 8), [1, 2, "h", "w"])
    g("Resize", x, "", floats(1, 1, 2, 2), mode="linear", coordinate_transformation_mode="align_corners")
    g("Resize", x, "", floats(0.4, 1.5), mode="cubic", axes=[3, 2], exclude_outside=1, cubic_coeff_a=-0.5)
    g("Resize", x, "", "", ints(3, 3), mode="cubic", axes=[2, 3], antialias=1)
    g("Resize", x, "", "", ints(4, 4), mode="linear", axes=[2, 3], keep_aspect_ratio_policy="not_smaller")
    crop: dict[str, Any] = {"coordinate_transformation_mode": "tf_crop_and_resize", "extrapolation_value": 9.0}
    g("Resize", x, floats(0.1, -0.3, 0.8, 1.2), "", ints(4, 5), mode="linear", axes=[2, 3], **crop)
    g.check({"x": noise(1, 2, 3, 14)}, atol=1e-5)


def test_scales_at_run_time() -> None:
    g = NodeGraph()
    g("Resize", g.input("x", noise(10, 5)), "", g.input("scales", floats(0.7, 2.5)), mode="linear")
    g.check({"scales": floats(1, 0.5)}, peer=True, atol=1e-5)
    with pytest.raises(tensorkiln.Error, match="scale of axis 1 is not positive"):
        g.compile().run({**g.feeds, "scales": floats(1, np.nan)})


def test_integers_round_and_saturate() -> None:
    g = NodeGraph()
    g("Resize", g.input("x", np.array([0, 0, 255, 255, 7], np.uint8)), "", floats(3), mode="cubic")
    g("Resize", g.input("big", ints(1 << 60, 1 + (1 << 60))), "", floats(2))
    got = list(g.run().values())
    assert got[0].tolist()[2:10] == [0, 0, 0, 80, 175, 255, 255, 255]
    assert got[1].tolist() == [1 << 60] * 2 + [1 + (1 << 60)] * 2


@pytest.mark.parametrize(("opset", "op", "scale"), [(9, "Upsample", 1.5), (10, "Resize", 0.6)])
def test_early_forms(opset: int, op: str, scale: float) -> None:
    g = NodeGraph(opset)
    x = g.input("x", noise(1, 2, 5, 7))
    for mode in ("nearest", "linear"):
        g(op, x, floats(1, 1, scale, scale), mode=mode)
    g.check(peer=True, atol=1e-5)


@pytest.mark.parametrize(
    ("operands", "attributes", "message"),
    [
        (["", floats(2)], {}, "scales has 1 values, but needs 2"),
        (["", floats(1, -2)], {}, "scale of axis 1 is -2"),
        (["", floats(1, 1e30)], {}, "axis 1"),
        (["", floats(2, 2), ints(4, 4)], {}, "both scales and sizes"),
        ([], {}, "neither scales nor sizes"),
        (["", "", ints(4, -1)], {}, "axis 1"),
        (["", floats(2, 2)], {"axes": [1, -1]}, "axis 1 twice"),
        (["", floats(2, 2)], {"mode": "area"}, "nearest, linear, cubic"),
        (["", floats(2, 2)], {"coordinate_transformation_mode": "tf_crop_and_resize"}, "needs the input roi"),
    ],
)
def test_refusals(operands: list[Any], attributes: dict[str, Any], message: str) -> None:
    g = NodeGraph()
    g("Resize", g.input("x", noise(2, 3)), *operands, **attributes)
    with pytest.raises(tensorkiln.Error, match=message):
        g.compile()


def test_a_segmentation_is_enlarged_plane_by_plane() -> None:
    random = np.random.default_rng(0)
    g = NodeGraph()
    x = g.input("x", random.standard_normal((2, 3, 5, 7), np.float32), ["n", 3, "h", "w"])
    classes = g("Conv", x, random.standard_normal((21, 3, 1, 1), np.float32))
    g("Resize", classes, "", np.float32([1, 1, 8, 8]), mode="linear")
    g.check({"x": random.standard_normal((1, 3, 1, 1), np.float32)}, peer=True, atol=1e-5)
