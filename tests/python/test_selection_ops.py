"""The operators that search and sort, whose results' sizes depend on the data."""

import numpy as np
import pytest

import tensorkiln
from node_graph import Array, NodeGraph, ints


def with_ties(dtype: type, *shape: int) -> Array:
    return np.random.default_rng(shape).integers(-3, 4, shape).astype(dtype)


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int32, np.int64])
def test_top_k_prefers_the_earlier_of_equals(dtype: type) -> None:
    g = NodeGraph()
    x = g.input("x", with_ties(dtype, 2, 70, 3), [2, "n", 3])
    k = g.input("k", ints(2))
    g.multi("TopK", 2, x, k, axis=1)
    g.multi("TopK", 2, x, k, axis=1, largest=0)
    g.check({"k": ints(70)}, {"k": ints(0)}, peer=True)


def test_top_k_ranks_nan_highest_and_checks_k() -> None:
    g = NodeGraph()
    g.multi("TopK", 2, g.input("x", np.array([1, -np.nan, -0.0, np.inf, 0.0], np.float32)), g.input("k", ints(5)))
    model = g.compile()
    assert list(model.run(g.feeds).values())[1].tolist() == [1, 3, 0, 2, 4]
    with pytest.raises(tensorkiln.Error, match="k is 6, but the axis has only 5"):
        model.run({**g.feeds, "k": ints(6)})


def test_unique() -> None:
    g = NodeGraph()
    x = g.input("x", with_ties(np.int8, 2, 60), [2, "n"])
    for ascending in (0, 1):
        g.multi("Unique", 4, x, sorted=ascending)
        g.multi("Unique", 4, x, sorted=ascending, axis=-1)
    g.check({"x": with_ties(np.int8, 2, 1)}, peer=True)


def test_nonzero_and_compress() -> None:
    g = NodeGraph()
    x = g.input("x", with_ties(np.float32, 2, 3, 4), ["n", 3, 4])
    keep = g.input("keep", np.array([True, False, True]))
    g("NonZero", x)
    g("Compress", x, keep, axis=-1)
    g("Compress", x, keep)
    g.check({"x": np.zeros((1, 3, 4), np.float32), "keep": np.zeros(3, bool)})


def test_non_max_suppression() -> None:
    random = np.random.default_rng(5)
    g = NodeGraph()
    boxes = g.input("boxes", random.random((2, 300, 4), np.float32), [2, "n", 4])
    scores = g.input("scores", random.random((2, 3, 300), np.float32).round(2), [2, 3, "n"])
    iou, least = g.input("iou", np.array([0.3], np.float32)), g.input("least", np.array([0.5], np.float32))
    g("NonMaxSuppression", boxes, scores, ints(np.iinfo(np.int64).max), iou, least)
    g("NonMaxSuppression", boxes, scores, ints(4), iou, center_point_box=1)
    g("NonMaxSuppression", boxes, scores)
    nothing = {"boxes": np.zeros((2, 0, 4), np.float32), "scores": np.zeros((2, 3, 0), np.float32)}
    g.check({"least": np.array([2], np.float32)}, nothing, peer=True)
    with pytest.raises(tensorkiln.Error, match="iou_threshold must be from 0 to 1"):
        g.compile().run({**g.feeds, "iou": np.array([45], np.float32)})


@pytest.mark.parametrize("k", [1, 70, 1500, 9000])
def test_top_k_of_long_lines(k: int) -> None:
    random = np.random.default_rng(k)
    x = np.stack([random.standard_normal(9000) ** 9, random.integers(0, 40, 9000), np.arange(9000), np.ones(9000)])
    g = NodeGraph()
    g.multi("TopK", 2, g.input("rows", x.astype(np.float32)), ints(k))
    g.multi("TopK", 2, g.input("columns", (x.T * 1e9).astype(np.int64)), ints(k), axis=0, largest=0)
    g.check()


@pytest.mark.parametrize(("limit", "centered"), [(10**6, 0), (700, 1), (40, 0)])
def test_non_max_suppression_of_many_boxes(limit: int, centered: int) -> None:
    random = np.random.default_rng(limit)
    corners, sizes = random.uniform(0, 300, (2, 3000, 2)), random.exponential(25, (2, 3000, 2))
    sizes[1] += 500  # Most of these are suppressed, so the first few that are ranked do not suffice.
    boxes = np.concatenate([corners, sizes if centered else corners + sizes], 2).astype(np.float32)
    scores = random.permutation(18000).reshape(2, 3, 3000).astype(np.float32)
    g = NodeGraph()
    operands = g.input("boxes", boxes), g.input("scores", scores), ints(limit), np.float32([0.3]), np.float32([900])
    g("NonMaxSuppression", *operands, center_point_box=centered)
    g.check(peer=True)
