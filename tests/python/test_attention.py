"""Attention as exporters spell it becomes one kernel, and still gives ONNX Runtime's answers."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnx
import pytest

from command import run
from node_graph import Array, NodeGraph, ints
from text_models import normal

LOWEST = np.finfo(np.float32).min


def number(value: float) -> Array:
    return np.array(value, np.float32)


def operands(queries: int, keys: int, key_heads: int = 4) -> dict[str, Array]:
    return {
        "q": normal(2, 4, queries, 8),
        "k": normal(2, key_heads, keys, 8, seed=1),
        "v": normal(2, key_heads, keys, 8, seed=2),
    }


def attend(g: NodeGraph, q: str, k: str, v: str, mask: Callable[[str], str]) -> str:
    scores = g("Div", g("MatMul", q, g("Transpose", k, perm=[0, 1, 3, 2])), number(8**0.5))
    return g("MatMul", g("Softmax", mask(scores)), v)


def fused_text(g: NodeGraph, folder: Path) -> str:
    onnx.save(g.model(), folder / "model.onnx")
    text = run("inspect", folder / "model.onnx", "--after", "recognize-attention").stdout
    assert "= attention(" in text
    assert "= softmax(" not in text
    return text


@pytest.mark.parametrize("fill", [-np.inf, LOWEST])
def test_a_decoder_with_grouped_heads_and_padding(fill: float, tmp_path: Path) -> None:
    def feeds(queries: int, keys: int) -> dict[str, Array]:
        kept = np.ones((2, 1, 1, keys), bool)
        kept[1, ..., : keys // 2] = False
        return {**operands(queries, keys, 2), "kept": kept}

    g = NodeGraph()
    example = feeds(150, 150)
    q = g.input("q", example["q"], [2, 4, "queries", 8])
    k, v = (g.input(name, example[name], [2, 2, "keys", 8]) for name in "kv")
    queries, keys = (g("Squeeze", g("Shape", x, start=2, end=3)) for x in (q, k))
    positions = g("Unsqueeze", g("Range", g("Sub", keys, queries), keys, np.array(1)), ints(1))
    causal = g("LessOrEqual", g("Range", np.array(0), keys, np.array(1)), positions)
    seen = g("And", causal, g.input("kept", example["kept"], [2, 1, 1, "keys"]))

    def repeated(x: str) -> str:
        return g("Reshape", g("Expand", g("Unsqueeze", x, ints(2)), ints(1, 1, 2, 1, 1)), ints(2, 4, -1, 8))

    low, high = (g("Slice", q, ints(start), ints(start + 4), ints(3)) for start in (0, 4))
    turned = g("Concat", g("Neg", high), low, axis=3)
    q = g("Add", g("Mul", q, normal(8, seed=3)), g("Mul", turned, normal(8, seed=4)))
    scores = g("MatMul", g("Mul", q, number(0.3)), g("Transpose", repeated(k), perm=[0, 1, 3, 2]))
    weights = g("Softmax", g("Add", scores, g("Where", seen, number(0), number(fill))))
    g("MatMul", g("Where", g("IsNaN", weights), number(0), weights), repeated(v))
    assert "queries, keys] =" not in fused_text(g, tmp_path)
    poisoned = feeds(20, 40)
    poisoned["q"][0, 1, 7, 0] = np.nan
    g.check(feeds(1, 1), feeds(1, 300), feeds(5, 131), feeds(33, 200), poisoned, peer=True, atol=1e-5)


def test_rows_that_a_finite_number_masks_whole(tmp_path: Path) -> None:
    g = NodeGraph()
    q, k, v = (g.input(name, value) for name, value in operands(40, 300).items())
    seen = np.tri(40, 300, 130, bool) & ~np.tri(40, 300, 100, bool) & np.ones((2, 1, 1, 1), bool)
    seen[1, 0, 35:] = False
    mask = g.input("mask", np.where(seen, normal(40, 300), LOWEST))
    attend(g, q, k, v, lambda scores: g("Add", scores, mask))
    flags = g.input("flags", seen)
    attend(g, q, v, k, lambda scores: g("Where", flags, scores, number(-1e4)))
    assert "= key_range(" in fused_text(g, tmp_path)
    g.check(peer=True, atol=1e-5)


def test_triangles_become_ranges(tmp_path: Path) -> None:
    g = NodeGraph()
    q, k, v = (g.input(name, value) for name, value in operands(120, 120).items())
    ones = np.ones((120, 120), np.float32)
    window = g("Trilu", g("Trilu", ones, upper=0), np.array(-9))
    attend(g, q, k, v, lambda scores: g("Where", g("Equal", window, number(0)), number(-np.inf), scores))
    attend(g, q, v, k, lambda scores: g("Add", scores, g("Trilu", ones * LOWEST, np.array(1))))
    assert "120, 120]" not in fused_text(g, tmp_path)
    g.check(peer=True, atol=1e-5)


@pytest.mark.parametrize("queries", [1, 20])
def test_extreme_numbers_reach_only_the_queries_that_see_them(queries: int) -> None:
    g = NodeGraph(24)
    feeds = operands(queries, 200)
    feeds["k"][:, :, 150:] = feeds["v"][:, :, 150:] = np.nan
    feeds["k"][0, 1, 149, 0] = np.nan
    feeds["v"][0, 2, :150] = 3e38
    feeds["q"][0, 3] *= 1e30
    inputs = [g.input(name, value) for name, value in feeds.items()]
    g("Attention", *inputs, "", "", "", g.input("filled", ints(150, 0)), is_causal=1)
    (result,) = g.run().values()

    assert np.isnan(result[0, 1, -1]).all()
    assert np.isnan(result).sum() == 8
    np.testing.assert_allclose(result[0, 2], 3e38, 1e-5)
    best = np.argmax(feeds["k"][0, 3, :150].astype(np.float64) @ feeds["q"][0, 3, -1])
    np.testing.assert_allclose(result[0, 3, -1], feeds["v"][0, 3, best], 1e-6)
    assert not result[1].any()


@pytest.mark.parametrize("queries", [2, 20])
def test_a_float16_cache(queries: int, tmp_path: Path) -> None:
    g = NodeGraph()
    feeds = operands(queries, 150)
    k, v = (g("Cast", g.input(name, feeds[name].astype(np.float16)), to=onnx.TensorProto.FLOAT) for name in "kv")
    attend(g, g.input("q", feeds["q"]), k, v, lambda scores: scores)
    assert "= cast(" not in fused_text(g, tmp_path)
    g.check(peer=True, atol=1e-5)
