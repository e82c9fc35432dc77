"""An OpenCL device that offers no more than the specification requires gives the same answers."""

import os
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TypeAlias

import ml_dtypes
import numpy as np
import onnxruntime
import pytest
from onnx import TensorProto

import tensorkiln
from node_graph import NodeGraph, assert_same, ints
from small_models import parse
from test_gpu_kernels import compare

HERE = Path(__file__).parent
Call: TypeAlias = Callable[..., None]


@pytest.fixture(scope="module")
def on_plain_device(tmp_path_factory: pytest.TempPathFactory) -> Call:
    """Calls a function of this module with literal arguments, in a process whose device is that."""
    shim = tmp_path_factory.mktemp("opencl") / "shim.so"
    flags = ["-Wall", "-Wextra", "-Werror", "-shared", "-fPIC", "-Wl,--no-as-needed", "-l:libOpenCL.so.1"]
    subprocess.run(["clang-22", HERE / "c/plain_opencl_device.c", *flags, "-o", shim], check=True)

    def call(function: Call, *arguments: object, **environment: str) -> None:
        code = f"from test_opencl_devices import *; {function.__name__}(*{arguments!r})"
        environment = os.environ | environment | {"LD_PRELOAD": str(shim)}
        subprocess.run([sys.executable, "-c", code], cwd=HERE, env=environment, check=True)

    return call


def divide_and_take_roots(folder: str, error: int) -> None:
    random = np.random.default_rng(0)
    whole = np.arange(1, 400, dtype=np.float32)
    special = np.array([0, -0.0, np.inf, -np.inf, np.nan, 1e-40, 1, -3, 3.4e38, 1.2e-38], np.float32)
    spread = (random.standard_normal((2, 100_000)) * 10.0 ** random.integers(-15, 15, (2, 100_000))).astype(np.float32)
    a, b = np.hstack(
        [np.reshape(np.meshgrid(whole, whole), (2, -1)), np.reshape(np.meshgrid(special, special), (2, -1)), spread]
    )
    library = Path(folder, "model.so")
    graph = "(float[n] a, float[n] b) => (float[n] q, float[n] r) { q = Div(a, b) r = Sqrt(a) }"
    tensorkiln.compile(parse(graph), library, target="opencl")
    # PoCL's own results are exact, so this spoils them by `error` units in the last place.
    assert b"* 8388608.0f" in library.read_bytes()
    library.write_bytes(library.read_bytes().replace(b"* 8388608.0f", b"* %d.0f" % (8388608 + error)))
    quotients, roots = tensorkiln.load(library).run({"a": a, "b": b}).values()
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(quotients, a / b)
        np.testing.assert_array_equal(roots, np.sqrt(a))


@pytest.mark.parametrize("error", [-4, 4])
def test_quotients_and_roots_are_correctly_rounded(on_plain_device: Call, tmp_path: Path, error: int) -> None:
    on_plain_device(divide_and_take_roots, str(tmp_path), error)


def run_without_float64() -> None:
    g = NodeGraph()
    whole, real = (
        g.input("whole", np.arange(12, dtype=np.int32)),
        g.input("real", np.linspace(0, 3, 12, dtype=np.float32)),
    )
    g("Pow", whole, real)
    g("Pow", real, whole)
    g("Cast", whole, to=TensorProto.FLOAT16)
    g("ReduceL2", whole)
    g("Resize", g("Reshape", real, ints(1, 1, 3, 4)), "", "", ints(1, 1, 7, 9))
    model = g.model()
    expected = onnxruntime.InferenceSession(model.SerializeToString()).run(None, g.feeds)
    for (name, got), want in zip(
        tensorkiln.compile(model, target="opencl").run(g.feeds).items(), expected, strict=True
    ):
        assert_same(got, want, name, rtol=1e-6)
    with pytest.raises(tensorkiln.Error, match="lacks cl_khr_fp64"):
        tensorkiln.compile(parse("(double[1] x) => (double[1] y) { y = Mul(x, x) }"), target="opencl").run({"x": [1]})


def test_only_a_model_of_float64_needs_it(on_plain_device: Call) -> None:
    on_plain_device(run_without_float64)


@pytest.mark.parametrize("target", ["native", "opencl"])
def test_an_integer_is_rounded_to_bfloat16_once(target: str) -> None:
    """Each lies at or next to the middle between two neighbours, where a float32 on the way would land on it."""
    cases = [
        (sign * ((257 << shift) + step), sign * ((256 + 2 * (step > 0)) << shift))
        for sign in (1, -1)
        for shift in range(1, 55)
        for step in (-1, 0, 1)
    ]
    x, nearest = np.array(cases, np.int64).T
    model = tensorkiln.compile(parse("(int64[n] x) => (bfloat16[n] y) { y = Cast <to = 16> (x) }"), target=target)
    np.testing.assert_array_equal(model.run({"x": x})["y"], nearest.astype(np.float32).astype(ml_dtypes.bfloat16))


@pytest.mark.parametrize("device_limit", ["4096", "7"])
def test_a_block_may_be_larger_than_a_work_group(on_plain_device: Call, device_limit: str) -> None:
    on_plain_device(compare, "ragged", "opencl", POCL_MAX_WORK_GROUP_SIZE=device_limit)
