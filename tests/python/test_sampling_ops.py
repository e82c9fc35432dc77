"""Operators that read at positions given as data, and those for signals."""

import itertools

import numpy as np
import pytest

import tensorkiln
from node_graph import Array, NodeGraph, ints


def noise(*shape: int) -> Array:
    return np.random.default_rng([3, *shape]).standard_normal(shape).astype(np.float32)


def test_grid_sample() -> None:
    g = NodeGraph()
    x = g.input("x", noise(2, 2, 4, 5), ["n", 2, "h", "w"])
    grid = g.input("grid", 2 * noise(2, 3, 6, 2), ["n", 3, 6, 2])
    paddings = [("zeros", 0), ("border", 1), ("reflection", 0), ("reflection", 1)]
    for mode, (padding, corners) in itertools.product(["nearest", "linear", "cubic"], paddings):
        g("GridSample", x, grid, mode=mode, padding_mode=padding, align_corners=corners)
    g.check({"x": noise(1, 2, 2, 3), "grid": noise(1, 3, 6, 2)}, atol=1e-4)


def test_a_wild_grid_reads_zeros() -> None:
    g = NodeGraph()
    x = g.input("x", noise(1, 1, 3, 3))
    grid = g.input("grid", np.array([1e30, 0, 0, -1e12, np.inf, 0, np.nan, 0], np.float32).reshape(1, 1, 4, 2))
    g("GridSample", x, grid)
    g("GridSample", x, grid, mode="nearest")
    for result in g.run().values():
        assert result.ravel().tolist() == [0, 0, 0, 0]


def test_roi_align() -> None:
    g = NodeGraph()
    x = g.input("x", noise(2, 3, 8, 9))
    boxes = np.array([[0, 0, 17, 15], [3.3, 2.1, 4, 9], [-6, -5, 30, 4]], np.float32)
    rois, images = g.input("rois", boxes, ["r", 4]), g.input("images", ints(1, 0, 1), ["r"])
    g("RoiAlign", x, rois, images, output_height=2, output_width=3, spatial_scale=0.5)
    g("RoiAlign", x, rois, images, mode="max", sampling_ratio=2, coordinate_transformation_mode="output_half_pixel")
    g.check({"rois": boxes[:0], "images": ints()}, atol=1e-5)
    with pytest.raises(tensorkiln.Error, match="index 2"):
        g.compile().run({**g.feeds, "images": ints(0, 2, 1)})


def test_max_roi_pool() -> None:
    g = NodeGraph()
    x = g.input("x", noise(2, 3, 40, 33), ["n", 3, "h", 33])
    rng = np.random.default_rng(5)
    # Halves test the rounding. Some regions are inside out, and some lie partly or wholly outside.
    boxes = np.column_stack([rng.integers(0, 2, 300), rng.integers(-30, 120, (300, 4)) / 2]).astype(np.float32)
    rois = g.input("rois", boxes, ["r", 5])
    g("MaxRoiPool", x, rois, pooled_shape=[7, 7])
    g("MaxRoiPool", x, rois, pooled_shape=[3, 6], spatial_scale=0.3)
    g.check({"x": noise(2, 3, 2, 33)}, {"rois": np.array([[1, 500, 500, 600, 600]], np.float32)}, peer=True)
    compiled = g.compile()
    assert [y.shape for y in compiled.run({**g.feeds, "rois": boxes[:0]}).values()] == [(0, 3, 7, 7), (0, 3, 3, 6)]
    with pytest.raises(tensorkiln.Error, match="index 2"):
        compiled.run({**g.feeds, "rois": np.array([[2, 0, 0, 1, 1]], np.float32)})


def test_unpooling_and_folding() -> None:
    g = NodeGraph()
    x = g.input("x", noise(2, 2, 5, 4), ["n", 2, 5, 4])
    pooled, indices = g.multi("MaxPool", 2, x, kernel_shape=[2, 2], strides=[2, 2])
    g("MaxUnpool", pooled, indices, g("Shape", x), kernel_shape=[2, 2], strides=[2, 2])
    columns = g.input("columns", noise(2, 12, 9))
    g("Col2Im", columns, ints(5, 5), ints(2, 3), strides=[2, 1], dilations=[2, 1], pads=[1, 0, 1, 0])
    g.check(peer=True, atol=1e-5)


def test_folding_blocks_whose_size_is_given_at_run_time() -> None:
    g = NodeGraph()
    sizes = g.input("image", ints(5, 5)), g.input("block", ints(3, 3))
    g("Col2Im", g.input("x", noise(1, 9, 4)), *sizes, strides=[2, 2])
    g.check({"image": ints(7, 9), "block": ints(1, 9)}, peer=True, atol=1e-5)


def test_deform_conv() -> None:
    g = NodeGraph()
    x, offset, mask = noise(2, 4, 4, 3), noise(2, 16, 2, 2), noise(2, 8, 2, 2)
    operands = (g.input("x", x), noise(6, 2, 2, 2), g.input("offset", offset), noise(6), g.input("mask", mask))
    g("DeformConv", *operands, group=2, offset_group=2, strides=[2, 1], pads=[1, 0, 0, 0])
    g.check(atol=1e-4)


def test_fourier_transforms_of_any_length() -> None:
    g = NodeGraph()
    real = g.input("real", noise(2, 12, 3, 1), [2, "n", 3, 1])
    spectrum = g("DFT", real, "", np.array(1), onesided=1)
    g("DFT", spectrum, np.array(11), np.array(1), onesided=1, inverse=1)
    g("DFT", spectrum, np.array(8), np.array(1), onesided=1, inverse=1)
    g("DFT", spectrum, "", g.input("axis", np.array(-2)), inverse=1)
    g.check({"real": noise(2, 37, 3, 1), "axis": np.array(1)}, {"real": noise(2, 90, 3, 1)}, atol=1e-4)


def test_stft_and_determinant() -> None:
    g = NodeGraph()
    g("STFT", g.input("signal", noise(2, 40, 1), [2, "length", 1]), np.array(7), noise(10))
    g("Det", g.input("matrices", noise(3, 4, 4)))
    g.check({"signal": noise(2, 10, 1), "matrices": np.ones((3, 4, 4), np.float32)}, peer=True, atol=1e-4)


def test_random_operators_draw_from_their_distributions() -> None:
    g = NodeGraph()
    count = 40_000
    g("RandomUniform", shape=[count], low=2.0, high=4.0, seed=1.0)
    g("RandomNormal", shape=[count], mean=-1.0, scale=2.0, seed=1.0)
    g("Bernoulli", g.input("chance", np.full(count, 0.3, np.float32)), seed=2.0)
    g("Multinomial", g.input("logits", np.log(np.array([[1, 6, 3]], np.float32))), sample_size=count, seed=3.0)
    model = g.compile()
    uniform, normal, coins, classes = model.run(g.feeds).values()
    np.testing.assert_allclose([uniform.min(), uniform.mean(), uniform.max()], [2, 3, 4], atol=0.02)
    np.testing.assert_allclose([normal.mean(), normal.std()], [-1, 2], atol=0.05)
    np.testing.assert_allclose(coins.mean(), 0.3, atol=0.02)
    np.testing.assert_allclose(np.bincount(classes[0]) / count, [0.1, 0.6, 0.3], atol=0.02)
    assert not np.array_equal(next(iter(model.run(g.feeds).values())), uniform)


def test_dft_of_every_kind_of_length() -> None:
    g = NodeGraph()
    x = g.input("x", np.zeros((1, 1, 1, 2)), ["outer", "n", "inner", 2])
    g("DFT", x, "", np.array(1))
    g("DFT", x, "", np.array(1), inverse=1)
    compiled = g.compile()
    for n in (1, 2, 3, 8, 30, 31, 37, 64, 400, 2 * 101, 1009):
        parts = np.random.default_rng(n).standard_normal((3, n, 1 + n % 7, 2))
        signal = parts.view(complex)
        for got, transform in zip(compiled.run({"x": parts}).values(), (np.fft.fft, np.fft.ifft), strict=True):
            np.testing.assert_allclose(got.view(complex), transform(signal, axis=1), atol=1e-11)
