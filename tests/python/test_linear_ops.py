"""Matrix products, convolutions, pools and normalizations, against ONNX Runtime or ONNX's reference."""

from pathlib import Path
from typing import Any

import numpy as np
import pytest

import tensorkiln
from command import run, saved
from node_graph import Array, NodeGraph, ints


def noise(*shape: int) -> Array:
    return np.random.default_rng([7, *shape]).standard_normal(shape).astype(np.float32)


def codes(dtype: type, *shape: int) -> Array:
    return np.asarray(np.random.default_rng(shape).integers(0, 256, shape)).astype(dtype)


def test_matmul_broadcasts_at_any_size() -> None:
    g = NodeGraph()
    a = g.input("a", noise(2, 1, 3, 4), ["n", 1, "m", 4])
    b = g.input("b", noise(5, 4, 2), ["p", 4, 2])
    g("MatMul", a, b)
    g("MatMul", a, noise(4))
    g("MatMul", noise(4), b)
    g("MatMul", a, noise(1, 1, 1, 4, 6))
    g("MatMul", g.input("c", noise(5, 3, 4), ["q", 3, 4]), b)
    g.check({"a": noise(1, 1, 0, 4), "b": noise(1, 4, 2)}, {"c": noise(1, 3, 4)}, atol=1e-5)


def test_gemm() -> None:
    g = NodeGraph()
    a = g.input("a", noise(4, 3))
    g("Gemm", a, noise(5, 4), noise(3, 1), transA=1, transB=1, alpha=0.5, beta=-2.0)
    g("Gemm", a, noise(3, 2), np.full(2, np.nan, np.float32), beta=0.0)
    g("Gemm", g.input("i", ints(1 << 40, 3).reshape(1, 2)), ints(2, 5).reshape(2, 1), ints(1))
    g.check(atol=1e-5)


def test_convolutions_of_each_rank() -> None:
    g = NodeGraph()
    line = g.input("line", noise(2, 4, 11), ["n", 4, "length"])
    g("Conv", line, noise(6, 2, 3), noise(6), group=2, strides=[2], dilations=[2], pads=[3, 0])
    g("Conv", line, noise(3, 4, 4), strides=[3], auto_pad="SAME_LOWER")
    volume = g.input("volume", noise(2, 2, 18, 5, 3), ["m", 2, "depth", 5, 3])
    g("Conv", volume, noise(4, 1, 2, 3, 1), group=2, pads=[2, 1, 0, 1, 1, 2], strides=[2, 1, 1], dilations=[3, 1, 1])
    g("Conv", volume, noise(3, 2, 17, 1, 2), noise(3))
    g("Conv", g.input("image", noise(1, 3, 5, 5)), g.input("w", noise(2, 3, 2, 3)), auto_pad="VALID")
    g.check({"line": noise(1, 4, 2)}, {"line": noise(1, 4, 9)}, peer=True, atol=1e-5)


def test_transposed_convolutions() -> None:
    g = NodeGraph()
    x = g.input("x", noise(2, 4, 3, 5), ["n", 4, "h", "w"])
    g("ConvTranspose", x, noise(4, 3, 2, 2), noise(3), strides=[2, 2])
    g("ConvTranspose", x, noise(4, 3, 3, 4), noise(3), strides=[2, 2], pads=[1, 1, 1, 1], output_padding=[1, 0])
    g("ConvTranspose", x, noise(4, 3, 5, 1), noise(6), strides=[2, 3], pads=[4, 0, 0, 0], group=2)
    g("ConvTranspose", x, noise(4, 2, 2, 3), noise(4), strides=[1, 2], dilations=[2, 3], group=2)
    g("ConvTranspose", x, noise(4, 1, 3, 3), strides=[2, 2], auto_pad="SAME_UPPER")
    g("ConvTranspose", g.input("line", noise(1, 2, 4)), noise(2, 2, 3), strides=[2], output_shape=[8])
    g.check({"x": noise(1, 4, 1, 1)}, peer=True, atol=1e-5)


def test_pools_at_every_remainder() -> None:
    g = NodeGraph()
    x = g.input("x", noise(2, 2, 6, 7), [2, 2, "h", "w"])
    window: dict[str, Any] = {"kernel_shape": [3, 2], "strides": [2, 3], "pads": [1, 0, 1, 1], "ceil_mode": 1}
    g.multi("MaxPool", 2, x, storage_order=1, **window)
    g.multi("MaxPool", 2, x, kernel_shape=[2, 2], dilations=[2, 1])
    g("AveragePool", x, **window)
    g("AveragePool", x, count_include_pad=1, **window)
    g("AveragePool", x, kernel_shape=[3, 3], strides=[2, 2], auto_pad="SAME_UPPER", count_include_pad=1)
    g("LpPool", x, kernel_shape=[2, 3], p=3)
    g("GlobalMaxPool", x)
    g("GlobalLpPool", x)
    g.check({"x": noise(2, 2, 5, 3)}, {"x": noise(2, 2, 3, 8)}, peer=True, atol=1e-5)


def test_normalizations() -> None:
    g = NodeGraph()
    x = g.input("x", noise(2, 6, 3, 4), ["n", 6, "h", 4])
    g.multi("LayerNormalization", 3, x, noise(4), noise(4))
    g("InstanceNormalization", x, noise(6), noise(6))
    g("GroupNormalization", x, noise(6), noise(6), num_groups=3)
    g("LRN", x, size=3, alpha=0.5)
    g("LpNormalization", x, axis=1, p=1)
    g("LogSoftmax", x, axis=1)
    g.check({"x": noise(1, 6, 5, 4)}, peer=True, atol=1e-4)


def test_variance_survives_a_large_mean() -> None:
    g = NodeGraph()
    x = noise(3, 64) + 1000
    g("LayerNormalization", g.input("x", x), np.ones(64, np.float32))
    exact = x.astype(np.float64)
    (got,) = g.run().values()
    np.testing.assert_allclose(got, (exact - exact.mean(1, keepdims=True)) / exact.std(1, keepdims=True), atol=2e-3)


@pytest.mark.parametrize(("dtype", "atol"), [(np.float16, 3e-2), (np.float64, 1e-12)])
def test_other_floats_and_an_empty_batch(dtype: type, atol: float) -> None:
    g = NodeGraph()
    x = g.input("x", noise(2, 3, 4, 4).astype(dtype), ["n", 3, 4, 4])
    g("Conv", x, noise(2, 3, 3, 3).astype(dtype), pads=[1, 1, 1, 1])
    g("AveragePool", x, kernel_shape=[2, 2], pads=[1, 0, 0, 0])
    g("Softmax", x, axis=1)
    g.check(atol=atol)
    empty = g.compile().run({"x": np.zeros((0, 3, 4, 4), dtype)})
    assert [y.shape for y in empty.values()] == [(0, 2, 4, 4), (0, 3, 4, 3), (0, 3, 4, 4)]


def test_einsum() -> None:
    g = NodeGraph()
    a = g.input("a", noise(2, 3, 4), ["n", 3, 4])
    g("Einsum", a, noise(4, 5), noise(5, 3), equation="bij, jk, kl -> lb")
    g("Einsum", a, noise(6, 1, 4, 2), equation="...ij,...jk")
    g("Einsum", a, noise(3), equation="ZbA,c")
    g("Einsum", g.input("cube", noise(3, 2, 3, 3)), equation="ijii->ji")
    g("Einsum", a, noise(1, 4), equation="bij,ij->b")
    g.check({"a": noise(1, 3, 4)}, atol=1e-4)


def test_quantized_products() -> None:
    g = NodeGraph()
    x = g.input("x", codes(np.uint8, 1, 3, 5, 4))
    scale, zero = np.array(1 / 64, np.float32), np.array(120, np.uint8)
    per_filter = np.array([1 / 128, 1 / 256], np.float32)
    filters = codes(np.uint8, 2, 3, 3, 3)
    g("ConvInteger", x, filters, zero, zero, pads=[1, 1, 1, 1])
    g("QLinearConv", x, scale, zero, filters, per_filter, np.full(2, zero), scale, zero, np.array([900, -70], np.int32))
    g("MatMulInteger", x, codes(np.uint8, 4, 2), zero, codes(np.uint8, 2))
    g("QLinearMatMul", x, scale, zero, codes(np.uint8, 4, 2), per_filter, codes(np.uint8, 2), scale, zero)
    g.check(peer=True)


@pytest.mark.parametrize("shape", [None, [1, 2, "height", "width"]])
def test_a_padded_convolution_of_an_empty_axis_gives_its_bias(shape: list[int | str] | None) -> None:
    g = NodeGraph()
    x = g.input("x", noise(1, 2, 0, 5), shape)
    g("Relu", g("Conv", x, noise(8, 2, 2, 2), noise(8), pads=[1] * 4))
    g("Conv", x, noise(2, 1, 3, 1), noise(2), group=2, pads=[0, 1, 4, 0], strides=[2, 1])
    g("Conv", g("Pad", x, ints(0, 0, 2, 1, 0, 0, 1, 2)), noise(3, 2, 3, 3), noise(3))
    g("ConvInteger", g("Cast", g("Abs", x), to=2), codes(np.uint8, 2, 2, 1, 1), np.array(3, np.uint8), pads=[1] * 4)
    variants = [{"x": noise(1, 2, *sizes)} for sizes in [(3, 0), (0, 0), (3, 4)]] if shape else []
    g.check(*variants, peer=True, atol=1e-5)


def test_a_pool_of_an_empty_dynamic_axis_is_an_error() -> None:
    g = NodeGraph()
    g("MaxPool", g.input("x", noise(1, 1, 0, 9), [1, 1, "height", "width"]), kernel_shape=[2, 2], pads=[1] * 4)
    with pytest.raises(tensorkiln.Error, match=r"(?s)has size 0.*MaxPool_0"):
        g.run()


@pytest.mark.parametrize("opset", [11, 19])
@pytest.mark.parametrize("shape", [None, ["n", 8, "height", "width"]])
def test_pooling_windows_larger_than_the_input(opset: int, shape: list[int | str] | None) -> None:
    g = NodeGraph(opset)
    x = g.input("x", noise(2, 8, 2, 4), shape)
    g.multi("MaxPool", 2, x, kernel_shape=[3, 2], strides=[3, 2])
    g("MaxPool", g("MaxPool", x, kernel_shape=[2, 2], strides=[2, 2]), kernel_shape=[2, 2], strides=[2, 2])
    g("MaxPool", x, kernel_shape=[4, 1], strides=[2, 1])  # No row, unless there are three.
    g("AveragePool", x, kernel_shape=[3, 5], strides=[3, 5], auto_pad="VALID")
    g("LpPool", x, kernel_shape=[3, 2], strides=[3, 2])
    for ceil_mode in (0, 1):
        attributes = {"strides": [4, 2], "pads": [1, 0, 1, 0], "ceil_mode": ceil_mode}
        g("AveragePool", x, kernel_shape=[5, 2], count_include_pad=1, **attributes)
    variants = [{"x": noise(1, 8, *sizes)} for sizes in [(1, 1), (3, 2), (9, 7)]] if shape else []
    g.check(*variants, peer=True, atol=1e-5)


def test_a_window_that_does_not_fit_is_an_error_at_run_time() -> None:
    g = NodeGraph()
    g("Conv", g.input("x", noise(1, 1, 4), [1, 1, "length"]), noise(1, 1, 7), pads=[1, 1])
    with pytest.raises(tensorkiln.Error, match=r"(?s)spans 7 does not fit a size of 4 with 2 of padding.*Conv_0"):
        g.run()


@pytest.mark.parametrize(
    ("op", "operands", "attributes", "message"),
    [
        ("Conv", [noise(2, 5, 1, 1)], {}, "4 channels, but the weight is for 5"),
        ("Conv", [noise(3, 2, 1, 1)], {"group": 2}, "3 filters do not divide into 2 groups"),
        ("Conv", [noise(2, 4, 1, 1), noise(3)], {}, "bias has 3 values for 2"),
        ("Conv", [noise(2, 4, 1, 1)], {"strides": [0, 1]}, r"strides is \[0, 1\]"),
        ("Conv", [noise(2, 4, 1, 1)], {"pads": [1, 1]}, "pads has 2 values"),
        ("Conv", [noise(2, 4, 1, 1)], {"kernel_shape": [3, 3]}, "kernel_shape says 3"),
        ("Conv", [noise(2, 4, 1, 1)], {"auto_pad": "SAME"}, "SAME_UPPER"),
        ("ConvTranspose", [noise(4, 1, 1, 1)], {"pads": [4, 0, 4, 0]}, "cut 8 from a result of size 6"),
        ("MaxPool", [], {"kernel_shape": [8, 1]}, "spans 8 does not fit a size of 6"),
        ("MatMul", [noise(5, 2)], {}, "6 columns by one of 5 rows"),
        ("InstanceNormalization", [noise(3), noise(4)], {}, "scale has 3 values for 4 channels"),
        ("GroupNormalization", [noise(4), noise(4)], {"num_groups": 0}, "do not divide into 0 groups"),
        ("Einsum", [], {"equation": "ab->a"}, "does not fit"),
        ("Einsum", [], {"equation": "abcd->e"}, "in no input"),
        ("Einsum", [], {"equation": "a..cd"}, "subscripts"),
    ],
)
def test_refusals(op: str, operands: list[Array], attributes: dict[str, Any], message: str) -> None:
    g = NodeGraph()
    g(op, g.input("x", noise(1, 4, 6, 6)), *operands, **attributes)
    with pytest.raises(tensorkiln.Error, match=message):
        g.compile()


def test_the_mean_of_nothing_is_nan() -> None:
    g = NodeGraph()
    g("GlobalAveragePool", g.input("x", noise(1, 2, 0, 2)))
    (mean,) = g.run().values()
    assert mean.shape == (1, 2, 1, 1)
    assert np.isnan(mean).all()


def test_dilations_that_reach_past_the_image() -> None:
    g = NodeGraph()
    for name, shape in (("fixed", None), ("open", ["n", 64, "h", "w"])):
        x = g.input(name, noise(2, 64, 13, 17), shape)
        g("Relu", g("Conv", x, noise(9, 64, 3, 3), noise(9), dilations=[12, 15], pads=[12, 15, 12, 15]))
        g("Conv", x, noise(5, 64, 2, 3), dilations=[30, 20], pads=[25, 40, 11, 3])
    g.check({"open": noise(1, 64, 1, 1)}, {"open": noise(1, 64, 41, 33)}, peer=True, atol=1e-4)


def test_a_tap_that_never_meets_the_image_is_not_stored(tmp_path: Path) -> None:
    g = NodeGraph()
    g("Conv", g.input("x", noise(1, 256, 8, 8)), noise(256, 256, 3, 3), dilations=[8, 8], pads=[8] * 4)
    tensorkiln.compile(g.model(), tmp_path / "m.so", target="native")
    assert (tmp_path / "m.so").stat().st_size < 256 * 256 * 4 * 3


def test_thin_volumes() -> None:
    g = NodeGraph()
    x = g.input("x", noise(2, 4, 7, 5, 6), ["n", 4, "depth", 5, 6])
    g("Relu", g("Conv", x, noise(3, 4, 3, 3, 3), noise(3), pads=[1] * 6))
    g("Conv", x, noise(2, 4, 3, 1, 2), pads=[5, 0, 0, 2, 0, 1], dilations=[3, 1, 1], strides=[1, 2, 1])
    g("Conv", x, noise(6, 4, 2, 3, 1), noise(6), pads=[1, 1, 0, 1, 1, 0], strides=[2, 1, 2])
    g.check({"x": noise(1, 4, 1, 5, 6)}, peer=True, atol=2e-5)


@pytest.mark.parametrize("seed", range(3))
def test_dilated_transposed_convolutions(seed: int) -> None:
    random = np.random.default_rng(seed)
    g = NodeGraph()
    x = g.input("x", noise(2, 4, 4, 5), ["n", 4, "h", "w"] if seed else None)
    for groups in (1, 2, 1):
        taps, strides, dilations = random.integers([[2], [1], [2]], [[5], [4], [5]], (3, 2)).tolist()
        shape = {"strides": strides, "dilations": dilations, "pads": random.integers(0, 2, 4).tolist()}
        extra = [int(random.integers(stride)) for stride in strides]
        g("ConvTranspose", x, noise(4, 3, *taps), noise(3 * groups), group=groups, output_padding=extra, **shape)
    g.check(*([{"x": noise(1, 4, 1, 1)}] if seed else []), peer=True, atol=2e-5)


@pytest.mark.parametrize("shape", [None, ["n", 4, "h", "w"]])
def test_normalizations_between_convolutions_stay_channels_last(shape: list | None, tmp_path: Path) -> None:
    g = NodeGraph()
    x = g("Conv", g.input("x", noise(2, 4, 9, 7), shape), noise(24, 4, 1, 1), noise(24) + 50)
    x = g("Relu", g("InstanceNormalization", x, noise(24), noise(24)))
    x = g("GroupNormalization", g("Conv", x, noise(12, 24, 1, 1)), noise(12), noise(12), num_groups=3)
    x = g("GroupNormalization", g("Conv", x, noise(12, 12, 1, 1)), noise(12), noise(12), num_groups=1)
    grouped = g("InstanceNormalization", g("Reshape", x, ints(0, 4, -1)), noise(4), noise(4))
    g("Conv", g("Reshape", grouped, g("Shape", x)), noise(5, 12, 1, 1))
    g.check(*([{"x": noise(1, 4, 2, 30)}] if shape else []), peer=True, atol=2e-3)
    code = run("inspect", saved(g.model(), str(tmp_path / "m.onnx")), "--after", "layout").stdout
    assert "normalize(" not in code
