"""Elementwise operators, casts and quantization."""

from typing import Any

import ml_dtypes
import numpy as np
import pytest
from onnx import TensorProto, helper

import tensorkiln
from node_graph import Array, NodeGraph, assert_same, ints, ramp

SPECIALS = np.array([-np.inf, -30, -2.5, -1, -1e-4, -0.0, 0, 1e-4, 0.5, 1.5, 2.5, 30, np.inf, np.nan], np.float32)
FLOAT8 = [ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e4m3fnuz, ml_dtypes.float8_e5m2, ml_dtypes.float8_e5m2fnuz]


def onnx_type(dtype: Any) -> int:
    return int(helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))


def test_functions_of_special_values() -> None:
    g = NodeGraph()
    x = g.input("x", SPECIALS)
    for op in ("Abs", "Neg", "Sign", "Sqrt", "Log", "Floor", "Round", "Relu", "Reciprocal", "IsNaN", "IsInf", "Atanh"):
        g(op, x)
    g("IsInf", x, detect_negative=0)
    g("Max", x, g.input("y", SPECIALS[::-1].copy()))
    g("GreaterOrEqual", x, "y")
    g("Clip", x, np.array(-1, np.float32), np.array(2, np.float32))
    g.check(rtol=1e-6)


def test_activations_keep_precision_near_zero_and_do_not_overflow() -> None:
    x = np.array([-200, -30, -2.5, -1e-5, 0, 1e-5, 0.7, 30, 200], np.float32)
    wide = x.astype(np.float64)
    softplus = np.logaddexp(wide, 0)
    g = NodeGraph()
    g.input("x", x)
    expected = {
        g("Softplus", "x"): softplus,
        g("Mish", "x"): wide * np.tanh(softplus),
        g("Elu", "x", alpha=2.0): np.where(x < 0, 2 * np.expm1(wide), wide),
        g("Gelu", "x", approximate="tanh"): wide * (1 + np.tanh((2 / np.pi) ** 0.5 * (wide + 0.044715 * wide**3))) / 2,
    }
    for name, got in g.run().items():
        assert_same(got, expected[name].astype(np.float32), name, rtol=1e-5, atol=1e-30)


@pytest.mark.parametrize("dtype", [np.int8, np.int64])
def test_integers_wrap_and_never_trap(dtype: Any) -> None:
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    g = NodeGraph()
    a = g.input("a", np.array([7, -7, 7, -7, low, 5, high], dtype))
    b = g.input("b", np.array([2, 2, -2, -2, -1, 0, 1], dtype))
    expected = {
        g("Div", a, b): [3, -3, -3, 3, low, 0, high],
        g("Mod", a, b): [1, 1, -1, -1, 0, 0, 0],
        g("Mod", a, b, fmod=1): [1, -1, 1, -1, 0, 0, 0],
        g("Add", a, b): [9, -5, 5, -9, high, 5, low],
    }
    assert {name: got.tolist() for name, got in g.run().items()} == expected


def test_integer_powers_are_exact() -> None:
    g = NodeGraph()
    g("Pow", g.input("base", ints(3, -1, -1, 2, 0, 1, -2)), g.input("exponent", ints(39, 1001, -4, -1, 0, -9, 63)))
    assert g.run()["Pow_0_0"].tolist() == [3**39, -1, 1, 0, 1, 1, -(2**63)]


def test_sizes_that_are_one_only_at_run_time_broadcast() -> None:
    g = NodeGraph()
    x = g.input("x", ramp(2, 3), ["a", "b"])
    y = g.input("y", ramp(2, 3), ["c", "d"])
    g("Sub", g("Mul", g("Add", x, y), x), y)
    g.check({"x": ramp(1, 3), "y": ramp(4, 1)}, {"x": ramp(0, 1), "y": ramp(1, 5)}, {"y": ramp(1, 1)})
    with pytest.raises(tensorkiln.Error, match=r"(?s)\[2, 3\] and \[2, 4\].*Add_0"):
        g.compile().run({"x": ramp(2, 3), "y": ramp(2, 4)})


def test_broadcast_axis_before_opset_7() -> None:
    g = NodeGraph(opset=6)
    g("Sub", g.input("x", ramp(2, 3, 3)), g.input("y", ramp(3)), broadcast=1, axis=1)
    assert_same(g.run()["Sub_0_0"], ramp(2, 3, 3) - ramp(3, 1), "Sub")


def every_value(dtype: Any) -> Array:
    bits = ml_dtypes.finfo(dtype).bits
    return np.arange(2**bits, dtype=np.uint16 if bits == 16 else np.uint8).view(dtype)


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, *FLOAT8, ml_dtypes.float4_e2m1fn])
def test_narrow_floats_convert_bit_for_bit(dtype: Any) -> None:
    codes = every_value(dtype)
    with np.errstate(all="ignore"):
        values = codes.astype(np.float32)
        finite = np.unique(values[np.isfinite(values)]).astype(np.float64)
        past_the_end = 2 * finite[-1] - finite[-2]
        ladder = np.concatenate([[-past_the_end], finite, [past_the_end]])
        ties = ((ladder[1:] + ladder[:-1]) / 2).astype(np.float32)
        probes = np.concatenate([values, ties, np.nextafter(ties, np.inf), np.nextafter(ties, -np.inf), SPECIALS])
        rounded = probes.astype(dtype).astype(np.float32)

    g = NodeGraph(opset=24)
    decoded = g("Cast", g.input("codes", codes), to=TensorProto.FLOAT)
    encoded = g("Cast", g.input("probes", probes), to=onnx_type(dtype), saturate=0)
    results = g.run()
    for got, want in ((results[decoded], values), (results[encoded].astype(np.float32), rounded)):
        np.testing.assert_array_equal(got, want)
        np.testing.assert_array_equal(np.signbit(got[got == 0]), np.signbit(want[want == 0]))


def test_float64_is_rounded_once() -> None:
    g = NodeGraph()
    g("Cast", g.input("x", np.array([1 + 2**-11 + 2**-40, 1e300, 2**-25 + 2**-60])), to=TensorProto.FLOAT16)
    assert g.run()["Cast_0_0"].tolist() == [1 + 2**-10, np.inf, 2**-24]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_sign_of_zero(dtype: Any) -> None:
    g = NodeGraph(28)
    x, y = g.input("x", np.array([0.0, -0.0, 0.0, -0.0], dtype)), g.input("y", np.array([-2, 2, 2, -2], dtype))
    signs = {g("Abs", x): np.ones(4), g("Mod", x, y): g.feeds["y"]}
    for narrow in (TensorProto.FLOAT16, TensorProto.BFLOAT16, TensorProto.FLOAT8E4M3FN):
        signs[g("Cast", x, to=narrow)] = g.feeds["x"]
    for name, zeros in g.run().items():
        assert zeros.astype(np.float64).tobytes() == np.copysign(np.zeros(4), signs[name]).tobytes(), name


def test_exponent_only_floats_round_as_asked() -> None:
    g = NodeGraph(opset=24)
    x = g.input("x", np.array([1, 1.25, 1.5, 3.9, 3e38], np.float32))
    expected = {
        g("Cast", x, to=TensorProto.FLOAT8E8M0, round_mode="up"): [127, 128, 128, 129, 254],
        g("Cast", x, to=TensorProto.FLOAT8E8M0, round_mode="down"): [127, 127, 127, 128, 254],
        g("Cast", x, to=TensorProto.FLOAT8E8M0, round_mode="nearest", saturate=0): [127, 127, 128, 129, 255],
    }
    assert {name: got.view(np.uint8).tolist() for name, got in g.run().items()} == expected


def test_floats_outside_an_integer_type_give_its_limits() -> None:
    g = NodeGraph()
    g("Cast", g.input("x", np.array([-1e30, -2.9, 2.9, 2**31, np.inf], np.float32)), to=TensorProto.INT32)
    assert g.run()["Cast_0_0"].tolist() == [-(2**31), -2, 2, 2**31 - 1, 2**31 - 1]


def test_quantization_by_axis_and_by_uneven_blocks() -> None:
    g = NodeGraph()
    x = g.input("x", ramp(2, 5) * np.float32(2.5) - 12)
    g("QuantizeLinear", x, np.array([0.05, 1], np.float32), np.array([3, 251], np.uint8), axis=0)
    scale, zero = ramp(2, 3), (ramp(2, 3) - 4).astype(ml_dtypes.int4)
    g("DequantizeLinear", g("QuantizeLinear", x, scale, zero, block_size=2), scale, zero, block_size=2)
    g.check()


def test_a_scale_of_the_wrong_length_is_refused() -> None:
    g = NodeGraph()
    g("QuantizeLinear", g.input("x", ramp(2, 5)), ramp(4))
    with pytest.raises(tensorkiln.Error, match="4 entries, but axis 1 of the input has size 5"):
        g.compile()


def test_dropout_that_would_drop_is_refused() -> None:
    g = NodeGraph()
    g("Dropout", g.input("x", ramp(3)), np.array(0.5, np.float32), g.input("training", np.array(False)))
    model = g.compile()
    assert_same(model.run(g.feeds)["Dropout_0_0"], ramp(3), "Dropout")
    with pytest.raises(tensorkiln.Error, match="training mode"):
        model.run({**g.feeds, "training": np.array(True)})
