"""Quantized models: that their sums are exact on every instruction set, and that they run on the integer kernels."""

import json
import subprocess
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx.reference import ReferenceEvaluator
from onnxruntime import quantization

import tensorkiln
from node_graph import Array, Feeds, NodeGraph, assert_same, ints

KILN = Path(__file__).parents[2] / "build/kiln"
HAS_AVX_VNNI = "avx_vnni" in Path("/proc/cpuinfo").read_text().split()


def extremes(random: np.random.Generator, dtype: type[np.integer[Any]], *shape: int) -> Array:
    """Half of the values are at the ends of the type's range."""
    limits = np.iinfo(dtype)
    return random.integers(limits.min - 128, limits.max + 128, shape).clip(limits.min, limits.max).astype(dtype)


def normal(random: np.random.Generator, *shape: int) -> Array:
    return (random.standard_normal(shape) / np.sqrt(np.prod(shape[1:]))).astype(np.float32)


def kernels_of(library: Path) -> list[str]:
    command: list[str | Path] = [KILN, "bench", library, "--profile", "--runs", "1", "--threads", "1", "--json"]
    return [row["kernel"] for row in json.loads(subprocess.check_output(command))["kernels"]]


def in_floats(model: Path, feeds: Feeds) -> list[Array]:
    """Runs each node as it is written. Fused, ONNX Runtime's own products would saturate on AVX2."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return list(onnxruntime.InferenceSession(model, options).run(None, feeds))


def integer_products() -> NodeGraph:
    """One of each kernel, at sizes that fill no tile, vector or word."""
    random = np.random.default_rng(0)
    g = NodeGraph()
    rows = g.input("rows", extremes(random, np.uint8, 13, 75))
    g("MatMulInteger", rows, extremes(random, np.int8, 75, 37), g.input("zero", np.array(201, np.uint8)))
    image = g.input("image", extremes(random, np.uint8, 1, 3, 14, 21))
    g("ConvInteger", image, extremes(random, np.int8, 18, 3, 3, 3), np.array(7, np.uint8), pads=[1] * 4, strides=[2, 2])
    planes = g.input("planes", extremes(random, np.int8, 1, 19, 6, 7))
    zero = np.array(-3, np.int8)
    g("ConvInteger", planes, extremes(random, np.int8, 21, 19, 2, 3), zero, pads=[1, 0, 0, 2])
    g("ConvInteger", planes, extremes(random, np.int8, 19, 1, 3, 3), zero, pads=[1] * 4, group=19)
    g("ConvInteger", planes, extremes(random, np.int8, 19, 1, 3, 3), zero, pads=[1, 1, 1, 2], group=19)
    # Unsigned weights, with one zero point and with one for each channel.
    signal = g.input("signal", extremes(random, np.uint8, 2, 24, 11))
    zeros = (np.array(9, np.uint8), np.array(77, np.uint8))
    g("ConvInteger", signal, extremes(random, np.uint8, 5, 24, 3), *zeros, pads=[2, 1], strides=[2])
    for count in (1, 3, 4):
        tokens = g.input(
            f"tokens{count}",
            extremes(random, np.uint8, 1, count, 48),
            [1, f"count{count}", 48 if count < 4 else "depth"],
        )
        g("MatMulInteger", tokens, extremes(random, np.uint8, 48, 35), zeros[0], extremes(random, np.uint8, 35))
    return g


@pytest.mark.parametrize(
    ("target", "on"),
    [
        ("native", None),
        ("x86-64-v2", None),
        pytest.param("x86-64-v3+avxvnni", None, marks=pytest.mark.skipif(not HAS_AVX_VNNI, reason="the CPU lacks it")),
        ("aarch64", "qemu"),
        ("aarch64+dotprod", "qemu"),
        ("aarch64+i8mm", "qemu"),
    ],
)
def test_sums_are_exact(target: str, on: str | None, tmp_path: Path) -> None:
    g = integer_products()
    tensorkiln.compile(g.model(), tmp_path / "model.so", target=target)
    outputs = tensorkiln.load(tmp_path / "model.so", on=on).run(g.feeds)
    for (name, got), want in zip(outputs.items(), ReferenceEvaluator(g.model()).run(None, g.feeds), strict=True):
        assert_same(got, np.asarray(want), name)


@pytest.mark.parametrize(
    ("target", "instruction"),
    [
        ("x86-64-v3", "vpmaddwd"),
        ("x86-64-v3+avxvnni", "vpdpbusd"),
        ("x86-64-v4+vnni", "vpdpbusd"),
        ("aarch64+dotprod", "sdot"),
        ("aarch64+i8mm", "smmla"),
    ],
)
def test_uses_the_targets_instruction_and_none_that_saturates(target: str, instruction: str, tmp_path: Path) -> None:
    g = NodeGraph()
    g("MatMulInteger", g.input("x", np.zeros((24, 64), np.uint8)), extremes(np.random.default_rng(0), np.int8, 64, 64))
    onnx.save(g.model(), tmp_path / "model.onnx")
    command: list[str | Path] = [
        KILN,
        "schedule",
        tmp_path / "model.onnx",
        "--target",
        target,
        "--all",
        "--show",
        "asm",
    ]
    words = set(subprocess.check_output(command, text=True).split())
    assert instruction in words
    assert not words & {"vpmaddubsw", "udot"}


@pytest.mark.parametrize("channels", [64, 128])
def test_winograd_survives_the_largest_sums(channels: int, tmp_path: Path) -> None:
    """255 x -128 throughout. With 128 channels that is too much for the largest transform, so a smaller one is used."""
    g = NodeGraph()
    weights = np.full((32, channels, 3, 3), -128, np.int8)
    weights[1::2] = 127
    g("ConvInteger", g.input("x", np.full((1, channels, 26, 26), 255, np.uint8)), weights)
    (got,) = tensorkiln.compile(g.model(), tmp_path / "model.so", target="x86-64-v2").run(g.feeds).values()
    want = 255 * weights.sum((1, 2, 3), np.int32).reshape(1, -1, 1, 1)
    np.testing.assert_array_equal(got, np.broadcast_to(want, got.shape))
    assert any(name.endswith("integer_winograd") for name in kernels_of(tmp_path / "model.so"))


def test_quantize_rounds_halves_to_even_and_saturates() -> None:
    values = np.array(
        [-np.inf, -3e38, -2e7, -300, -1.5, -0.5, 0.5, 1.5, 2.5, 126.5, 300, 2e7, 3e38, np.inf], np.float32
    )
    g = NodeGraph()
    x = g.input("x", values)
    zeros = [np.array(3, np.uint8), np.array(255, np.uint8), np.array(-128, np.int8)]
    for zero in zeros:
        g("QuantizeLinear", x, np.array(1, np.float32), zero)
    for got, zero in zip(g.run().values(), zeros, strict=True):
        limits = np.iinfo(zero.dtype)
        assert_same(got, (np.rint(values) + zero).clip(limits.min, limits.max).astype(zero.dtype), str(zero))


def small_network(batch: int | str = 2) -> NodeGraph:
    """Has each thing that CNNs put between their convolutions."""
    random = np.random.default_rng(1)
    g = NodeGraph(opset=13)

    def conv(x: str, *shape: int, **attributes: Any) -> str:
        return g(
            "Conv", x, normal(random, *shape), normal(random, shape[0]) / 4, pads=[shape[2] // 2] * 4, **attributes
        )

    image = g.input("image", random.standard_normal((2, 3, 12, 16), np.float32), [batch, 3, 12, 16])
    stem = g("Relu", conv(image, 16, 3, 3, 3))
    pooled = g("MaxPool", stem, kernel_shape=[2, 2], strides=[2, 2])
    inner = conv(pooled, 16, 1, 3, 3, group=16)
    summed = g("Add", conv(g("Mul", inner, g("Sigmoid", inner)), 16, 16, 1, 1), conv(pooled, 16, 16, 1, 1))
    grown = g("Resize", g("LeakyRelu", summed, alpha=0.1), "", np.array([1, 1, 2, 2], np.float32), mode="nearest")
    averaged = g("AveragePool", g("Concat", grown, stem, axis=1), kernel_shape=[2, 2], strides=[2, 2])
    features = g("Reshape", g("GlobalAveragePool", averaged), ints(-1, 32))
    g("Gemm", features, normal(random, 10, 32), normal(random, 10) / 4, transB=1)
    return g


def quantize(g: NodeGraph, output: Path, **options: Any) -> None:
    class Samples(quantization.CalibrationDataReader):  # type: ignore[misc]
        def __init__(self) -> None:
            self.left = iter([g.feeds])

        def get_next(self) -> Feeds | None:
            return next(self.left, None)

    quantization.quantize_static(onnx.shape_inference.infer_shapes(g.model()), output, Samples(), **options)


@pytest.mark.parametrize(
    ("form", "activations", "weights", "per_channel", "batch"),
    [
        ("QDQ", "QUInt8", "QInt8", True, 2),
        ("QDQ", "QInt8", "QInt8", False, "batch"),
        ("QOperator", "QUInt8", "QUInt8", True, 2),
    ],
)
def test_onnx_runtimes_quantized_models(
    form: str, activations: str, weights: str, per_channel: bool, batch: int | str, tmp_path: Path
) -> None:
    g = small_network(batch)
    quantize(
        g,
        tmp_path / "model.onnx",
        quant_format=quantization.QuantFormat[form],
        activation_type=quantization.QuantType[activations],
        weight_type=quantization.QuantType[weights],
        per_channel=per_channel,
    )
    (got,) = tensorkiln.compile(tmp_path / "model.onnx", tmp_path / "model.so").run(g.feeds).values()
    (want,) = in_floats(tmp_path / "model.onnx", g.feeds)
    one_step = (max(want.max(), 0) - min(want.min(), 0)) / 250
    np.testing.assert_allclose(got, want, atol=one_step)
    kernels = kernels_of(tmp_path / "model.so")
    assert sum(name.startswith(("integer_conv", "integer_matmul")) for name in kernels) == 6, kernels
    assert not any(name.startswith(("conv", "matmul", "reduce")) or name == "dequantize" for name in kernels), kernels


def test_traces_serve_without_the_later_path_and_for_either_sign(tmp_path: Path) -> None:
    g = NodeGraph()
    random = np.random.default_rng(7)
    x = g.input("x", random.standard_normal((2, 32), np.float32), ["rows", 32])
    grid = (np.array(1 / 32, np.float32), np.array(5, np.int8))
    w = g("DequantizeLinear", extremes(random, np.int8, 32, 48), grid[0])
    g("MatMul", g("DequantizeLinear", g("QuantizeLinear", x, *grid), *grid), w)
    onnx.save(g.model(), tmp_path / "model.onnx")
    listing: list[str | Path] = [KILN, "schedule", "model.onnx", "--all", "--show", "trace"]
    traces = subprocess.check_output([*listing, "--disable-pass", "choose-signedness"], cwd=tmp_path, text=True)
    assert "out_2:" in traces
    (tmp_path / "traces").write_text(
        "\n".join(line for line in traces.splitlines() if "_2:" not in line and "_2." not in line)
    )
    command: list[str | Path] = [KILN, "compile", "model.onnx", "--schedules", "traces", "-o", "model.so"]
    assert "warning" not in subprocess.run(command, cwd=tmp_path, check=True, text=True, capture_output=True).stderr
    for rows in (2, 9):
        feeds = {"x": random.standard_normal((rows, 32), np.float32)}
        (got,) = tensorkiln.load(tmp_path / "model.so").run(feeds).values()
        assert_same(got, in_floats(tmp_path / "model.onnx", feeds)[0], f"{rows} rows")


def test_weights_are_found_behind_quantize_and_rearrangement(tmp_path: Path) -> None:
    """As PyTorch exports quantization-aware training: float weights, here of a ConvTranspose and a 1D Conv."""
    random = np.random.default_rng(2)
    g = NodeGraph()

    def rounded(x: str | Array, scale: Array, **attributes: Any) -> str:
        zero = np.zeros(scale.shape, np.int8)
        return g("DequantizeLinear", g("QuantizeLinear", x, scale, zero, **attributes), scale, zero, **attributes)

    step = np.array(1 / 32, np.float32)
    scales = np.array([1 / 64, 1 / 128, 1 / 256], np.float32)
    image = rounded(g.input("image", random.standard_normal((1, 4, 5, 6), np.float32)), step)
    g("ConvTranspose", image, rounded(normal(random, 4, 3, 3, 3), scales, axis=1), strides=[2, 2])
    signal = g(
        "Pad", rounded(g.input("signal", random.standard_normal((1, 4, 9), np.float32)), step), ints(0, 0, 2, 0, 0, 1)
    )
    g("Conv", signal, rounded(normal(random, 3, 4, 3), scales, axis=0))
    onnx.save(g.model(), tmp_path / "model.onnx")

    outputs = tensorkiln.compile(g.model(), tmp_path / "model.so").run(g.feeds)
    for (name, got), want in zip(outputs.items(), in_floats(tmp_path / "model.onnx", g.feeds), strict=True):
        assert_same(got, want, name)  # With scales that are powers of two, floats are exact too.
    assert sum(name.startswith("integer_conv") for name in kernels_of(tmp_path / "model.so")) == 2


def test_dynamically_quantized_layer(tmp_path: Path) -> None:
    random = np.random.default_rng(3)
    g = NodeGraph(opset=13)
    x = g.input("x", random.standard_normal((2, 7, 48), np.float32), ["batch", "tokens", 48])
    g("Add", g("MatMul", x, normal(random, 48, 40)), normal(random, 40))
    quantization.quantize_dynamic(onnx.shape_inference.infer_shapes(g.model()), tmp_path / "model.onnx")
    (got,) = tensorkiln.compile(tmp_path / "model.onnx", tmp_path / "model.so").run(g.feeds).values()
    (want,) = ReferenceEvaluator(str(tmp_path / "model.onnx")).run(None, g.feeds)
    assert_same(got, np.asarray(want), "y", rtol=1e-5, atol=1e-5)
    assert any(name.endswith("integer_dense") for name in kernels_of(tmp_path / "model.so"))


@pytest.mark.parametrize("target", ["native", "x86-64-v2"])
def test_dynamic_quantization_finds_both_ends_wherever_they_are(target: str) -> None:
    g = NodeGraph()
    x = g.input("x", np.zeros((1, 1), np.float32), ["rows", "columns"])
    for view in (x, g("Transpose", x), g("Slice", x, ints(0), ints(2**31), ints(1), ints(2))):
        g.multi("DynamicQuantizeLinear", 3, view)
    model = tensorkiln.compile(g.model(), target=target)
    peer = onnxruntime.InferenceSession(g.model().SerializeToString())
    random = np.random.default_rng(5)
    for shape in [(1, 1), (3, 7), (4, 32), (131, 401)]:
        plain = random.standard_normal(shape, np.float32)
        peaked = plain.copy()
        peaked[0, 0], peaked[-1, -1] = -9, 11
        for values in (plain, peaked, -peaked, abs(plain), -abs(plain), 0 * plain):
            for (name, got), want in zip(model.run({"x": values}).items(), peer.run(None, {"x": values}), strict=True):
                assert_same(got, want, f"{name} of {shape}")
    plain[70, 2] = np.nan
    assert all(np.isnan(scale) for scale in list(model.run({"x": plain}).values())[1::3])


@pytest.mark.parametrize("target", ["x86-64-v3", "x86-64-v4+vnni", "aarch64"])
def test_weights_take_one_byte_each(target: str, tmp_path: Path) -> None:
    random = np.random.default_rng(6)
    g = NodeGraph()
    x = g.input("x", np.zeros((1, 1024), np.uint8), ["rows", 1024])
    g("MatMulInteger", x, extremes(random, np.uint8, 1024, 4096), np.array(3, np.uint8), np.array(100, np.uint8))
    onnx.save(g.model(), tmp_path / "model.onnx")
    subprocess.run([KILN, "compile", "model.onnx", "--target", target, "-o", "model.so"], cwd=tmp_path, check=True)
    code_and_alignment = 2**20
    assert (tmp_path / "model.so").stat().st_size < 1024 * 4096 + code_and_alignment


def test_other_operators_of_onnx_runtime() -> None:
    random = np.random.default_rng(4)
    g = NodeGraph(opset=13)
    grid = (np.array(0.03, np.float32), np.array(100, np.uint8))
    x = g.input("x", extremes(random, np.uint8, 2, 4, 6, 5))
    ours = {"domain": "com.microsoft"}
    for opset in (11, 13):
        g("QLinearSoftmax", x, *grid, np.array(1 / 256, np.float32), np.array(0, np.uint8), axis=2, opset=opset, **ours)
    g("QLinearGlobalAveragePool", x, *grid, *grid, channels_last=1, **ours)
    g("QLinearAveragePool", x, *grid, *grid, kernel_shape=[3, 3], pads=[1] * 4, channels_last=1, **ours)
    mask = g.input("mask", random.random((2, 4, 6, 5)) < 0.5)
    g("QLinearWhere", mask, x, *grid, x, np.array(0.01, np.float32), np.array(0, np.uint8), *grid, **ours)
    a = g.input("a", extremes(random, np.uint8, 6, 5))
    b = (extremes(random, np.uint8, 6, 3), np.array([0.01, 0.02, 0.03], np.float32), np.array([0, 9, 255], np.uint8))
    g("QGemm", a, *grid, *b, np.array([-500, 0, 500], np.int32), alpha=0.5, transA=1, **ours)
    g("MatMulIntegerToFloat", a, b[0][:5], grid[0], b[1], grid[1], b[2], normal(random, 3), **ours)

    model = g.model()
    expected = onnxruntime.InferenceSession(model.SerializeToString()).run(None, g.feeds)
    for (name, got), want in zip(tensorkiln.compile(model).run(g.feeds).items(), expected, strict=True):
        assert got.dtype == want.dtype, name
        np.testing.assert_allclose(got.astype(float), want, atol=1 if want.dtype == np.uint8 else 1e-4, err_msg=name)


def test_a_scale_for_each_channel_is_refused_where_there_must_be_one() -> None:
    g = NodeGraph()
    scales, zero = np.ones(3, np.float32), np.array(0, np.uint8)
    g("QLinearSigmoid", g.input("x", np.zeros(3, np.uint8)), scales, zero, scales[0], zero, domain="com.microsoft")
    with pytest.raises(tensorkiln.Error, match="input 1 has 3 scales"):
        tensorkiln.compile(g.model())
