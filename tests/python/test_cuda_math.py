"""The arithmetic of CUDA kernels against NumPy's, on the simulator."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import pytest
from onnx import helper

import tensorkiln
from cuda_simulator import CudaSimulator
from node_graph import Array, NodeGraph, assert_same

INTEGERS = ["int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64"]
EXACT: dict[str, Callable[..., Any]] = {
    "Abs": np.abs,
    "Ceil": np.ceil,
    "Floor": np.floor,
    "Round": np.rint,
    "Sqrt": np.sqrt,
    "Reciprocal": np.reciprocal,
}
FROM_LIBCLC: dict[str, Callable[..., Any]] = {
    "Acos": np.arccos,
    "Acosh": np.arccosh,
    "Asin": np.arcsin,
    "Asinh": np.arcsinh,
    "Atan": np.arctan,
    "Atanh": np.arctanh,
    "Cos": np.cos,
    "Cosh": np.cosh,
    "Log": np.log,
    "Sin": np.sin,
    "Sinh": np.sinh,
    "Tan": np.tan,
}
# For float32 these are the polynomials of topi/math.cc, as on a CPU.
DOUBLE_FROM_LIBCLC: dict[str, Callable[..., Any]] = {
    "Erf": lambda x: np.array([math.erf(value) for value in x]),
    "Exp": np.exp,
    "Tanh": np.tanh,
}
MOST_ULPS = 2


def run_on_gpu(g: NodeGraph) -> dict[str, Array]:
    model = tensorkiln.compile(g.model(), target="cuda")
    return model.run(g.feeds)


def call(simulator: CudaSimulator, function: Callable[[str], None], dtype: str, kernels: int) -> None:
    simulator.call(function, dtype)
    assert simulator.counts()["launches"] >= kernels


def float_pairs(dtype: str) -> tuple[Array, Array]:
    """Every pair of special values, then numbers of every size, then those of the sizes that models have."""
    info, random = np.finfo(dtype), np.random.default_rng(0)
    ends = [info.max, info.tiny, info.tiny / 3, info.smallest_subnormal, np.inf, np.nan]
    special = np.array([0, 0.5, 1, 1.5, 2, 3, 89.3, 710.2, 1e10, *ends], dtype)
    special = np.concatenate([special, -special])

    def others() -> Array:
        usual = [random.uniform(-limit, limit, 300).astype(dtype) for limit in (1, 20, 750)]
        return np.concatenate([np.frombuffer(random.bytes(600 * info.dtype.itemsize), dtype), *usual])

    return np.r_[special.repeat(len(special)), others()], np.r_[np.tile(special, len(special)), others()]


def assert_within(got: Array, exact: Array, ulps: int, what: str) -> None:
    want = exact.astype(got.dtype)
    np.testing.assert_array_equal(got[~np.isfinite(want)], want[~np.isfinite(want)], what)
    got, want = got[np.isfinite(want)], want[np.isfinite(want)]
    wrong = ~(np.abs(got - want) <= ulps * np.abs(want - np.nextafter(want, 0))) | (np.signbit(got) != np.signbit(want))
    assert not wrong.any(), f"{what} gives {got[wrong]} for {want[wrong]}"


@np.errstate(all="ignore")
def check_functions(dtype: str) -> None:
    x, y = float_pairs(dtype)
    g = NodeGraph(opset=22)
    g.input("x", x)
    g.input("y", y)
    inexact = FROM_LIBCLC | (DOUBLE_FROM_LIBCLC if dtype == "float64" else {})
    wide = x.astype(np.longdouble)
    expected = {g(op, "x"): (function(wide), MOST_ULPS) for op, function in inexact.items()}
    expected[g("Pow", "x", "y")] = (np.power(wide, y), MOST_ULPS)
    expected |= {g(op, "x"): (function(x), 0) for op, function in EXACT.items()}
    expected[g("Mod", "x", "y", fmod=1)] = (np.fmod(x, y), 0)
    expected |= {g("Div", "x", "y"): (x / y, 0), g("Mul", "x", "y"): (x * y, 0), g("Sub", "x", "y"): (x - y, 0)}
    exact = {g("Less", "x", "y"): x < y, g("GreaterOrEqual", "x", "y"): x >= y, g("Equal", "x", "y"): x == y}
    exact |= {g("IsNaN", "x"): np.isnan(x), g("IsInf", "x"): np.isinf(x), g("Max", "x", "y"): np.maximum(x, y)}
    softplus = g("Softplus", "x")
    results = run_on_gpu(g)
    assert_same(results[softplus], np.logaddexp(x, 0), "log1p", rtol=1e-6, atol=1e-37)
    for name, (want, ulps) in expected.items():
        assert_within(results[name], want, ulps, name)
    for name, want in exact.items():
        assert_same(results[name], want, name)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_functions_of_floats(cuda_simulator: CudaSimulator, dtype: str) -> None:
    call(cuda_simulator, check_functions, dtype, kernels=29)


def integer_pairs(dtype: str) -> tuple[Array, Array]:
    info, random = np.iinfo(dtype), np.random.default_rng(0)
    special = np.array([info.min, info.min + 1, info.max, info.max // 2 + 1, 0, 1, 2, 7], dtype)
    special = np.concatenate([special, ~special])

    def others() -> Array:
        return random.integers(info.min, info.max, 200, dtype) >> random.integers(0, info.bits, 200, dtype)

    return np.r_[special.repeat(len(special)), others()], np.r_[np.tile(special, len(special)), others()]


@np.errstate(all="ignore")
def check_integers(dtype: str) -> None:
    x, y = integer_pairs(dtype)
    seven = np.array(7, dtype)
    g = NodeGraph()
    g.input("x", x)
    g.input("y", y)
    expected = {
        g("Sub", g("Mul", g("Add", "x", "y"), "x"), "y"): (x + y) * x - y,
        g("Div", "x", "y"): (x - np.fmod(x, y)) // y,
        g("Div", "x", seven): (x - np.fmod(x, seven)) // seven,
        g("Mod", "x", "y"): x % y,
        g("Max", g("Abs", "x"), "y"): np.maximum(np.abs(x), y),
        g("Less", "x", "y"): x < y,
        g("BitwiseXor", g("BitwiseOr", g("BitwiseNot", "x"), "y"), g("BitwiseAnd", "x", "y")): (~x | y) ^ (x & y),
    }
    if x.dtype.kind == "u":
        count = y % np.array(8 * x.itemsize, dtype)
        g.input("count", count)
        expected[g("BitShift", "x", "count", direction="LEFT")] = x << count
        expected[g("BitShift", "x", "count", direction="RIGHT")] = x >> count
    for name, got in run_on_gpu(g).items():
        assert_same(got, expected[name], name)


@pytest.mark.parametrize("dtype", INTEGERS)
def test_integer_arithmetic(cuda_simulator: CudaSimulator, dtype: str) -> None:
    call(cuda_simulator, check_integers, dtype, kernels=7)


def check_small_divisions(dtype: str) -> None:
    x = np.arange(1 << 16, dtype=dtype)
    g = NodeGraph()
    g.input("x", x)
    expected = {}
    for most, divisor in [(255, 3), (3135, 56), (9999, 7), (40000, 19), (65535, 7), (65535, 65533)]:
        small, by = g("Min", "x", np.array(most, dtype)), np.array(divisor, dtype)
        both = g("Add", g("Mul", g("Div", small, by), np.array(1 << 16, dtype)), g("Mod", small, by))
        expected[both] = (np.minimum(x, most) // by << 16) + np.minimum(x, most) % by
    for name, got in run_on_gpu(g).items():
        assert_same(got, expected[name], name)


def test_every_small_number_divides_exactly(cuda_simulator: CudaSimulator) -> None:
    call(cuda_simulator, check_small_divisions, "uint32", kernels=6)


def cast(x: Array, dtype: str) -> Array:
    """As NumPy's, except that a float goes to the nearest value of int32, int64 or uint64, and wraps from there."""
    if x.dtype.kind != "f" or dtype not in INTEGERS:
        return x.astype(dtype)
    info = np.iinfo({"uint32": "int64", "int64": "int64", "uint64": "uint64"}.get(dtype, "int32"))
    return np.array([int(min(max(value, info.min), info.max)) for value in x.tolist()], info.dtype).astype(dtype)


@np.errstate(all="ignore")
def check_casts(dtype: str) -> None:
    if dtype in INTEGERS:
        x = integer_pairs(dtype)[1]
    else:
        x = float_pairs("float64")[1]
        x = np.r_[x[~np.isnan(x)], 2.0 ** np.arange(65), -(2.0 ** np.arange(65))].astype(dtype)
    g = NodeGraph()
    g.input("x", x)
    others = [other for other in [*INTEGERS, "bool", "float16", "float32", "float64"] if other != dtype]
    expected = {g("Cast", "x", to=helper.np_dtype_to_tensor_dtype(np.dtype(to))): cast(x, to) for to in others}
    for name, got in run_on_gpu(g).items():
        assert_same(got, expected[name], f"{name} to {got.dtype}")


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint16", "int64", "uint64", "float16", "float32", "float64"])
def test_casts(cuda_simulator: CudaSimulator, dtype: str) -> None:
    call(cuda_simulator, check_casts, dtype, kernels=11)
