"""Operators outside the opsets in which ONNX defines them, opsets past the newest, and ONNX's corrections."""

from typing import Any

import numpy as np
import onnx
import pytest

import tensorkiln
import tensorkiln.backend
from node_graph import Array, NodeGraph, assert_same, ints
from tensorkiln._opsets import NEWEST_KNOWN


def noise(*shape: int, seed: int = 0) -> Array:
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(np.float32)


@pytest.mark.parametrize("opset", [7, 8])
def test_the_experimental_operators_that_onnx_dropped(opset: int) -> None:
    g = NodeGraph(opset)
    x = g.input("x", noise(2, 3, 5, 6), ["n", 3, "h", "w"])
    g("ImageScaler", x, scale=0.25, bias=[-0.5, 0.0, 2.0])
    g("Affine", x, alpha=1.5, beta=-2.0)
    g("Scale", x, scale=3.0)
    g("ScaledTanh", x, alpha=2.0, beta=0.5)
    g("ParametricSoftplus", x, alpha=2.0, beta=30.0)
    g("ThresholdedRelu", x, alpha=0.3)
    g("Crop", x, border=[1, 2, 0, 1])
    g("Crop", x, border=[2, 1, 0, 0], scale=[2, 3])
    g("DynamicSlice", x, g.input("starts", ints(1, -3)), ints(4, 99), ints(2, 3))
    g("MeanVarianceNormalization", x)
    g("MeanVarianceNormalization", x, across_channels=1)
    g("MeanVarianceNormalization", x, normalize_variance=0)
    g.check({"x": noise(1, 3, 4, 9)}, peer=True, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("opset", [9, 12, 16])
def test_layer_normalization_before_opset_17(opset: int) -> None:
    g = NodeGraph(opset)
    x = g.input("x", noise(2, 3, 6), ["n", 3, 6])
    g("LayerNormalization", x, noise(6), noise(6, seed=1), axis=-1, epsilon=0.01)
    g.multi("LayerNormalization", 3, x, noise(3, 6), axis=1)
    g("SimplifiedLayerNormalization", x, noise(6), epsilon=0.01)
    g.check({"x": noise(1, 3, 6)}, peer=True, atol=1e-5)


def dense_layer(opset: int, **attributes: Any) -> NodeGraph:
    g = NodeGraph(opset)
    g("Relu", g("Gemm", g.input("x", noise(2, 4)), noise(4, 3), noise(3), **attributes))
    return g


@pytest.mark.parametrize("opset", [NEWEST_KNOWN, NEWEST_KNOWN + 1])
def test_a_later_opset_serves_for_operators_that_are_as_they_were(opset: int) -> None:
    (y,) = dense_layer(opset).run().values()
    assert_same(y, np.maximum(noise(2, 4) @ noise(4, 3) + noise(3), 0), "y", atol=1e-5)


def test_what_a_later_opset_adds_is_refused() -> None:
    with pytest.raises(tensorkiln.Error, match=rf"(?s)gamma.*opset {NEWEST_KNOWN + 1} is newer"):
        dense_layer(NEWEST_KNOWN + 1, gamma=2.0).compile()
    g = NodeGraph(NEWEST_KNOWN + 1)
    g("Novelty", g.input("x", noise(2)))
    with pytest.raises(tensorkiln.Error, match="Novelty may be new"):
        g.compile()


def test_the_backend_runs_a_node_in_the_installed_opset() -> None:
    x = noise(5)
    (y,) = tensorkiln.backend.run_node(onnx.helper.make_node("Expm1", ["x"], ["y"]), [x])
    assert_same(y, np.expm1(x), "y", rtol=1e-5)


def attention_inputs(g: NodeGraph, queries: int, keys: int) -> list[str]:
    """Four heads of queries share two of keys and values."""
    return [
        g.input("q", noise(2, 4, queries, 4), ["n", 4, "queries", 4]),
        g.input("k", noise(2, 2, keys, 4, seed=1), ["n", 2, "keys", 4]),
        g.input("v", noise(2, 2, keys, 3), ["n", 2, "keys", 3]),
    ]


@pytest.mark.parametrize("opset", [23, 24])
def test_attention_gives_masked_keys_no_weight_and_zeros_where_all_are(opset: int) -> None:
    g = NodeGraph(opset)
    qkv = attention_inputs(g, 5, 5)
    seen = noise(2, 1, 5, 5) > 0
    seen[0, 0, :, :2] = seen[1, 0, 3] = False
    flags = g.input("flags", seen, ["n", 1, "queries", "keys"])
    terms = g.input("terms", np.where(seen, noise(5), -np.inf).astype(np.float32), ["n", 1, "queries", "keys"])
    g("Attention", *qkv, is_causal=1, softcap=2.0)
    g("Attention", *qkv, flags)
    g("Attention", *qkv, flags, is_causal=1)
    g("Attention", *qkv, terms, softcap=0.5)
    g.check(peer=True, atol=1e-5)


@pytest.mark.parametrize("queries", [1, 3])
def test_causal_attention_ends_where_the_cache_is_filled_to(queries: int) -> None:
    g = NodeGraph(24)
    g("Attention", *attention_inputs(g, queries, 8), "", "", "", g.input("filled", ints(5, 8), ["n"]), is_causal=1)
    g.check({"filled": ints(3, 4)}, peer=True, atol=1e-5)
