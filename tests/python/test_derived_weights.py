"""A library stores each weight once, at the file's width, and derives the rest when it is first used."""

from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import onnxruntime
import pytest

import tensorkiln
from node_graph import NodeGraph, assert_same

CHANNELS = 192
WEIGHTS = 2 * CHANNELS * CHANNELS * 9
CODE_BYTES = 480_000
TARGETS = [("x86-64-v3", None), ("cortex-a72", "qemu")]


def noise(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(np.float32)


def filters(g, kind, seed):
    w = noise(CHANNELS, CHANNELS, 3, 3, seed=seed) / 40
    if kind == "float32":
        return w
    if kind in ("float16", "bfloat16"):
        return g("Cast", w.astype(np.float16 if kind == "float16" else ml_dtypes.bfloat16), to=onnx.TensorProto.FLOAT)
    scales = np.abs(w).max((1, 2, 3)) / 120
    zeros = np.arange(CHANNELS) % 9 + 124 if kind == "uint8" else np.zeros(CHANNELS)
    codes = np.round(w / scales[:, None, None, None]) + zeros[:, None, None, None]
    return g("DequantizeLinear", codes.astype(kind), scales, zeros.astype(kind), axis=0)


def two_layers(kind, side=20):
    """The first suits Winograd's method, and the second does not."""
    g = NodeGraph()
    x = g.input("x", noise(1, CHANNELS, side, side))
    if kind == "int8":
        grid = np.array(0.04, np.float32), np.array(128, np.uint8)
        x = g("DequantizeLinear", g("QuantizeLinear", x, *grid), *grid)
    y = g("Conv", x, filters(g, kind, 1), pads=[1] * 4)
    if kind == "float16":
        g("BatchNormalization", y, noise(CHANNELS), noise(CHANNELS, seed=1), noise(CHANNELS), noise(CHANNELS) ** 2 + 1)
    g("Conv", x, filters(g, kind, 2), strides=[3, 3])
    return g


def check(library, g, on=None):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    expected = onnxruntime.InferenceSession(g.model().SerializeToString(), options).run(None, g.feeds)
    for got, want in zip(tensorkiln.load(library, on=on).run(g.feeds).values(), expected, strict=True):
        np.testing.assert_allclose(got, want, atol=3e-4)


@pytest.mark.parametrize(("target", "on"), TARGETS)
@pytest.mark.parametrize(
    ("kind", "width"), [("float32", 4), ("float16", 2), ("bfloat16", 2), ("int8", 1), ("uint8", 1)]
)
def test_a_library_is_no_larger_than_its_weights(kind, width, target, on, tmp_path):
    g = two_layers(kind)
    tensorkiln.compile(g.model(), tmp_path / "m.so", target=target)
    assert (tmp_path / "m.so").stat().st_size < WEIGHTS * width + CODE_BYTES
    check(tmp_path / "m.so", g, on)


def test_kernels_with_different_tiles_share_their_weights(tmp_path):
    g = NodeGraph()
    w, matrix = g("Identity", noise(CHANNELS, CHANNELS, 3, 3) / 40), g("Identity", noise(600, 700) / 25)
    for side in (1, 3, 24):
        g("Conv", g.input(f"image_{side}", noise(1, CHANNELS, side, side)), w, pads=[1] * 4)
        g("MatMul", g.input(f"rows_{side}", noise(side, 600)), matrix)
    tensorkiln.compile(g.model(), tmp_path / "m.so")
    assert (tmp_path / "m.so").stat().st_size < 4 * (WEIGHTS // 2 + 600 * 700) + CODE_BYTES
    check(tmp_path / "m.so", g)


@pytest.mark.parametrize(("kind", "width"), [("float32", 4), ("int8", 1)])
def test_a_head_on_every_level_of_a_pyramid_is_stored_once(kind, width, tmp_path):
    g = NodeGraph()
    w = g("Identity", filters(g, kind, 1))
    grid = np.array(0.04, np.float32), np.array(128, np.uint8)
    for side in (32, 16, 8, 4, 2):
        x = g.input(f"level_{side}", noise(1, CHANNELS, side, side))
        g("Conv", g("DequantizeLinear", g("QuantizeLinear", x, *grid), *grid) if width == 1 else x, w, pads=[1] * 4)
    tensorkiln.compile(g.model(), tmp_path / "m.so")
    assert (tmp_path / "m.so").stat().st_size < WEIGHTS // 2 * width + CODE_BYTES
    check(tmp_path / "m.so", g)


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize(
    ("op", "channels", "shape", "attributes"),
    [
        ("ConvTranspose", 192, (192, 192, 3, 3), {"strides": [2, 2], "pads": [1] * 4, "output_padding": [1, 1]}),
        ("ConvTranspose", 128, (128, 128, 5, 5), {"strides": [2, 2]}),
        ("Conv", 40 * 40, (40 * 40, 40, 3, 3), {"group": 40, "pads": [1] * 4}),
        ("Conv", 160 * 12, (160 * 12, 12, 3, 3), {"group": 160}),
    ],
)
def test_what_only_fills_a_kernels_vectors_is_not_stored(op, channels, shape, attributes, dtype, tmp_path):
    g = NodeGraph()
    w = (noise(*shape) / 30).astype(dtype)
    g(op, g.input("x", noise(1, channels, 6, 6)), g("Cast", w, to=onnx.TensorProto.FLOAT), **attributes)
    tensorkiln.compile(g.model(), tmp_path / "m.so")
    assert (tmp_path / "m.so").stat().st_size < w.nbytes + CODE_BYTES
    check(tmp_path / "m.so", g)


def test_narrow_weights_come_back_bit_for_bit():
    every = np.arange(2**16, dtype=np.uint16).view(np.float16)
    for weights in (every[np.isfinite(every)], every):
        g = NodeGraph()
        g("Mul", g.input("one", np.ones(1, np.float32)), g("Cast", weights, to=onnx.TensorProto.FLOAT))
        (got,) = g.run().values()
        np.testing.assert_array_equal(got, weights.astype(np.float32))
        np.testing.assert_array_equal(np.signbit(got)[weights == 0], [False, True])


def test_each_target_of_a_library_derives_its_own(tmp_path):
    g = two_layers("float16")
    tensorkiln.compile(g.model(), tmp_path / "m.so", target=["x86-64-v2", "x86-64-v3", "x86-64-v4"])
    check(tmp_path / "m.so", g)


def test_unloading_gives_the_memory_back(tmp_path):
    g = two_layers("float16")
    tensorkiln.compile(g.model(), tmp_path / "m.so")

    def mapped_bytes():
        return int(Path("/proc/self/statm").read_text().split()[0]) * 4096

    def use():
        tensorkiln.load(tmp_path / "m.so", threads=1).run(g.feeds)

    use()
    before = mapped_bytes()
    for _ in range(20):
        use()
    assert mapped_bytes() - before < 10 * WEIGHTS * 4


@pytest.mark.parametrize("cpu", ["Nehalem", "Haswell"])
def test_lesser_cpus_derive_their_weights_from_the_best_ones(tmp_path, monkeypatch, cpu):
    g = NodeGraph()
    x = g.input("x", noise(1, 96, 12, 12))
    filters = [noise(70, 96, 3, 3), noise(203, 96, 1, 1), noise(3, 96, 3, 3), noise(21, 32, 3, 3), noise(57, 32, 1, 1)]
    for w in filters:
        g("Conv", x, w / 40, pads=[w.shape[2] // 2] * 4, group=96 // w.shape[1])
    halves = (noise(300, 96, 3, 3) / 40).astype(np.float16)
    g("Conv", x, g("Cast", halves, to=onnx.TensorProto.FLOAT), strides=[3, 3])
    g("MatMul", g("Flatten", x, axis=2), noise(144, 3001) / 12)
    tensorkiln.compile(g.model(), tmp_path / "all.so", target="x86_64-linux")
    stored = sum(w.nbytes for w in filters) + halves.nbytes + 144 * 3001 * 4
    assert (tmp_path / "all.so").stat().st_size < stored + 800_000
    monkeypatch.setenv("QEMU_CPU", cpu)
    check(tmp_path / "all.so", g, "qemu")


@pytest.mark.parametrize(
    ("target", "cpus"),
    [
        ("x86_64-linux", ["Nehalem", "Haswell"]),
        (["aarch64+i8mm", "aarch64+dotprod", "aarch64"], ["cortex-a76", "cortex-a53"]),
    ],
)
def test_lesser_cpus_derive_integer_and_narrow_weights_too(tmp_path, monkeypatch, target, cpus):
    random = np.random.default_rng(0)
    g = NodeGraph()
    image = g.input("image", random.integers(0, 256, (1, 66, 24, 24), np.uint8))
    rows = g.input("rows", random.integers(0, 256, (5, 1001), np.uint8))
    zero = np.array(3, np.uint8)
    for shape in ((700, 66, 3, 3), (203, 66, 1, 1), (21, 22, 3, 3), (66, 1, 3, 3)):
        g("ConvInteger", image, random.integers(-127, 128, shape, np.int8), zero, group=66 // shape[1])
    g("MatMulInteger", rows, random.integers(-127, 128, (1001, 1003), np.int8), zero)
    x = g.input("x", noise(5, 1024))
    codes, zeros = random.integers(0, 256, (2001, 32, 16), np.uint8), random.integers(0, 256, (2001, 16), np.uint8)
    sizes = {"K": 1024, "N": 2001, "bits": 4, "block_size": 32}
    g("MatMulNBits", x, codes, noise(2001, 32) / 64, zeros, domain="com.microsoft", **sizes)
    g("MatMul", x, (noise(1024, 501) / 32).astype(np.float16).astype(np.float32))
    expected = g.run()
    for name, targets in (("best.so", "x86-64-v4+vnni" if target == "x86_64-linux" else target[0]), ("all.so", target)):
        tensorkiln.compile(g.model(), tmp_path / name, target=targets)
    assert (tmp_path / "all.so").stat().st_size < (tmp_path / "best.so").stat().st_size + 400_000
    for cpu in cpus:
        monkeypatch.setenv("QEMU_CPU", cpu)
        for name, got in tensorkiln.load(tmp_path / "all.so", on="qemu").run(g.feeds).items():
            assert_same(got, expected[name], f"{name} on {cpu}", atol=3e-4)
