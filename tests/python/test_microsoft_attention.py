"""ONNX Runtime's forms of attention and of rotary embeddings, against its CPU kernels."""

from typing import Any

import numpy as np
import onnxruntime
import pytest
from onnx import TensorProto

import tensorkiln
from microsoft_graph import MicrosoftGraph, int32
from node_graph import Array, assert_same, ints

CLOSE: dict[str, Any] = {"peer": True, "rtol": 1e-4, "atol": 1e-5}
LOWEST = float(np.finfo(np.float32).min)


def test_attention_with_each_mask() -> None:
    g = MicrosoftGraph()
    x = g.floats("x", (2, 5, 6))
    layer = (x, g.normal(6, 24, scale=0.4), g.normal(24))
    masks = {
        "ends": [3, 9],
        "ends_and_starts": [4, 5, 1, 2],
        "for_a_gpu": [3, 2, 0, 3, 5, 0, 3, 5],
        "by_key": [[0, 1, 2, -1, 1], [1, 1, 0, 0, 0]],
        "by_query": np.triu(np.ones((2, 5, 5))),
        "stand_in": [[1], [0]],
    }
    for name, mask in masks.items():
        g.own("Attention", *layer, g.input(name, int32(mask)), num_heads=2)
    g.own("Attention", *layer, "ends", "", g.floats("bias", (1, 2, 5, 5)), num_heads=2, mask_filter_value=-1.5)
    g.own("Attention", *layer, g.input("none", int32([0, 2])), num_heads=2, mask_filter_value=LOWEST, scale=0.3)
    g.own("Attention", x, g.normal(6, 22, scale=0.4), g.normal(22), num_heads=2, qkv_hidden_sizes=[8, 8, 6])
    g.check(**CLOSE)


def test_attention_with_a_past_and_open_sizes() -> None:
    g = MicrosoftGraph()

    def feeds(batch: int, past: int, count: int, lengths: list[int]) -> dict[str, Array]:
        mask = np.ones((batch, past + count), np.int32)
        mask[-1, 1:2] = 0
        floats = {"x": g.normal(batch, count, 6), "past": g.normal(2, batch, 2, past, 4)}
        return floats | {"mask": mask, "lengths": int32(lengths)}

    first = feeds(2, 0, 4, [4, 2])
    x = g.input("x", first["x"], ["batch", "count", 6])
    past = g.input("past", first["past"], [2, "batch", 2, "past", 4])
    layer = (x, g.normal(6, 24, scale=0.4), g.normal(24))
    mask = g.input("mask", first["mask"], ["batch", "total"])
    g.own("Attention", *layer, mask, past, outputs=2, num_heads=2, unidirectional=1)
    g.own("Attention", *layer, g.input("lengths", first["lengths"], ["lengths"]), outputs=2, num_heads=2)
    g.check(feeds(1, 4, 1, [1]), feeds(2, 3, 3, [3, 2, 1, 0]), **CLOSE)

    with pytest.raises(tensorkiln.Error, match=r"mask_index has shape \[2, 3\], for a batch of 2 with 4 keys"):
        g.compile().run(first | {"mask": first["mask"][:, :3].copy()})


def test_quantized_attention() -> None:
    g = MicrosoftGraph()
    x = g.input("x", g.bytes(np.uint8, 2, 5, 6))
    weights, bias, scale, zero = g.bytes(np.int8, 6, 24), g.normal(24), np.array(0.03, np.float32), np.array(31, "u1")
    mask, past = g.input("mask", int32([5, 3])), g.floats("past", (2, 2, 2, 3, 4))
    g.own("QAttention", x, weights, bias, scale, scale / 2, mask, zero, np.array(3, np.int8), num_heads=2)
    by_column = (np.abs(g.normal(24, scale=0.01)), "", zero, g.bytes(np.int8, 24) // 8)
    g.own("QAttention", x, weights, bias, scale, *by_column, past, outputs=2, num_heads=2, unidirectional=1)
    g.check(**CLOSE)


def test_multi_head_attention() -> None:
    g = MicrosoftGraph()
    q, k, v = g.floats("q", (2, 3, 8)), g.floats("k", (2, 5, 8)), g.floats("v", (2, 5, 6))
    mask = g.input("mask", int32([[1, 0, 1, 1, 0], [1, 1, 1, 1, 1]]))
    g.own("MultiHeadAttention", q, k, v, g.normal(22), mask, g.floats("bias", (2, 1, 3, 5)), num_heads=2, scale=0.2)
    g.own("MultiHeadAttention", q, k, v, "", g.input("lengths", int32([2, 5])), num_heads=2, unidirectional=1)
    cache = (g.floats("past_key", (2, 2, 2, 4)), g.floats("past_value", (2, 2, 2, 4)))
    g.own("MultiHeadAttention", q, *cache, g.normal(24), num_heads=2)
    layer = (q, q, q, g.normal(24), mask, "", *cache)
    *_, scores = g.own("MultiHeadAttention", *layer, outputs=4, num_heads=2, unidirectional=1)
    g.graph.value_info.add(name=scores).type.tensor_type.elem_type = TensorProto.FLOAT
    g("Identity", scores)
    g.check(**CLOSE)


def test_packed_projections_give_what_separate_ones_do() -> None:
    """ONNX Runtime takes these only on a GPU."""
    g = MicrosoftGraph()
    packed, bias = g.normal(2, 3, 2, 3, 4), g.normal(24)
    q, k, v = (g.input(name, packed[:, :, :, i].reshape(2, 3, 8)) for i, name in enumerate("qkv"))
    g.own("MultiHeadAttention", q, k, v, bias, num_heads=2)
    g.own("MultiHeadAttention", g.input("qkv", packed), "", "", bias, num_heads=2)
    g.own("MultiHeadAttention", q, g.input("kv", packed[:, :, :, 1:].copy()), "", bias, num_heads=2)
    separate, *others = g.run().values()
    for other in others:
        assert_same(other, separate, "packed", rtol=1e-5, atol=1e-6)


class GroupedLayers(MicrosoftGraph):
    """GroupQueryAttention nodes with 4 heads of 32 elements, and 2 of keys, that read the same inputs."""

    def __init__(self, dtype: type = np.float32, fixed: dict[str, Array] | None = None) -> None:
        super().__init__(dtype)
        self.fixed = fixed

    def step(self, past: int, count: int, total: int, lengths: list[int]) -> dict[str, Array]:
        batch = len(lengths)
        widths = {"q": 128, "k": 64, "v": 64, "qkv": 256}
        feeds = {name: self.normal(batch, count, width) for name, width in widths.items()}
        feeds |= {name: self.normal(batch, 2, past, 32) for name in ("past_key", "past_value")}
        feeds |= {"last": int32(lengths) - 1, "total": int32(total), "bias": self.normal(1, 4, count, total)}
        feeds["positions"] = self.random.integers(0, 6, (batch, count))
        return {name: value for name, value in feeds.items() if not self.feeds or name in self.feeds}

    def layer(self, *rest: str | Array, packed: bool = False, outputs: int = 3, **attributes: Any) -> None:
        tokens, cache = ["batch", "count"], ["batch", 2, "past", 32]
        shapes: dict[str, list[Any]] = {"q": [*tokens, 128], "k": [*tokens, 64], "v": [*tokens, 64]}
        shapes |= {"qkv": [*tokens, 256], "past_key": cache, "past_value": cache, "last": ["batch"], "total": []}
        shapes |= {"bias": [1, 4, "count", "total"], "positions": tokens}
        projections = ["qkv", "", ""] if packed else ["q", "k", "v"]
        operands = [*projections, "past_key", "past_value", "last", "total", *rest]
        example = self.fixed or GroupedLayers(self.dtype).step(0, 5, 5, [5, 5])
        for name in operands:
            if isinstance(name, str) and name and name not in self.feeds:
                self.input(name, example[name], None if self.fixed else shapes[name])
        self.own("GroupQueryAttention", *operands, outputs=outputs, num_heads=4, kv_num_heads=2, **attributes)

    def steps(self) -> list[dict[str, Array]]:
        growing = [self.step(5, 1, 6, [6, 6]), self.step(4, 3, 7, [7])]
        padded = [self.step(0, 5, 5, [5, 2]), self.step(5, 1, 6, [6, 3])]
        in_a_buffer = [self.step(12, 4, 4, [3, 4]), self.step(12, 1, 5, [5, 2]), self.step(12, 3, 12, [12])]
        return growing + padded + in_a_buffer


def test_grouped_attention_with_rotary_positions() -> None:
    g = GroupedLayers()
    g.layer(*g.angles(12, 16), packed=True, do_rotary=1)
    g.layer(*g.angles(12, 8), do_rotary=1, rotary_interleaved=1)
    g.layer(*g.angles(12, 16), "positions", do_rotary=1)
    g.check(*g.steps(), **CLOSE)


@pytest.mark.parametrize("sizes", [(4, 3, 7, [7]), (12, 5, 5, [2, 5])], ids=["growing", "padded in a buffer"])
def test_grouped_attention_with_other_scores(sizes: tuple[int, int, int, list[int]]) -> None:
    g = GroupedLayers(fixed=GroupedLayers().step(*sizes))
    g.layer("", "", "", "bias", g.normal(4), softcap=1.5, scale=0.1, local_window_size=2, outputs=4, qk_output=2)
    g.check(**CLOSE)


@pytest.mark.parametrize("attributes", [{"local_window_size": 2}, {"smooth_softmax": 1, "causal": 0}])
def test_grouped_attention_over_a_padded_prompt(attributes: dict[str, Any]) -> None:
    g = GroupedLayers(fixed=GroupedLayers().step(0, 5, 5, [5, 2]))
    g.layer(**attributes)
    g.check(**CLOSE)


def test_grouped_attention_with_a_float16_cache_of_fixed_size() -> None:
    g = GroupedLayers(np.float16, fixed=GroupedLayers(np.float16).step(8, 1, 3, [3, 1]))
    g.layer(*g.angles(9, 16), do_rotary=1)
    g.check(g.step(8, 1, 8, [2, 8]), g.step(8, 1, 9, [9, 9]), peer=True, rtol=4e-3, atol=4e-3)


def test_grouped_attention_normalises_its_heads() -> None:
    """ONNX Runtime does so only on a GPU, so it is given the nodes that it would have fused."""
    fused, spelt_out = GroupedLayers(), GroupedLayers()
    tables, weights = fused.angles(8, 16), {"q": fused.normal(32), "k": fused.normal(32)}
    fused.layer(*tables, *[""] * 5, *weights.values(), do_rotary=1, qk_norm_epsilon=0.1, k_norm_epsilon=0.5)
    spelt_out.layer(*tables, do_rotary=1)
    feeds = fused.step(3, 2, 5, [5])
    normalised = dict(feeds)
    for name, epsilon in (("q", 0.1), ("k", 0.5)):
        heads = feeds[name].reshape(1, 2, -1, 32)
        heads = heads / np.sqrt(np.mean(heads * heads, -1, keepdims=True) + epsilon) * weights[name]
        normalised[name] = heads.reshape(1, 2, -1)
    expected = onnxruntime.InferenceSession(spelt_out.model().SerializeToString()).run(None, normalised)
    for (name, got), want in zip(fused.compile().run(feeds).items(), expected, strict=True):
        assert_same(got, want, name, rtol=1e-4, atol=1e-5)


def test_grouped_attention_gives_the_numbers_of_a_bad_step() -> None:
    g = GroupedLayers()
    g.layer(*g.angles(12, 16), packed=True, do_rotary=1)
    model = g.compile()
    for step, message in [
        (g.step(12, 1, 13, [13]), "position 12 is past the 12 positions"),
        (g.step(20, 1, 5, [15]), "position 14 is past the 12 positions"),
        (g.step(2, 1, 5, [5]), "total_sequence_length is 5, for a cache of 2 positions and 1 new"),
        (g.step(4, 1, 5, [7, 5]), "seqlens_k holds values from 4 to 6, which must lie from 0 to 4"),
        (g.step(4, 3, 7, [2]), "from 1 to 1, which must lie from 2 to 6"),
        (g.step(0, 3, 3, [3, 0]), "from -1 to 2, which must lie from 0 to 2"),
    ]:
        with pytest.raises(tensorkiln.Error, match=message):
            model.run(step)


def test_a_stream_keeps_the_cache_through_both_versions() -> None:
    g = GroupedLayers()
    g.layer(*g.angles(12, 16), packed=True, do_rotary=1)
    output, *present = g.graph.node[0].output
    states = dict(zip(("past_key", "past_value"), present, strict=True))
    stream = tensorkiln.compile(g.model(), states=states).stream()
    peer = onnxruntime.InferenceSession(g.model().SerializeToString())
    cache = {name: g.feeds[name] for name in states}
    for step in (g.step(0, 3, 3, [3, 3]), g.step(3, 1, 4, [4, 4]), g.step(4, 1, 5, [5, 2]), g.step(5, 1, 6, [6, 6])):
        expected, *grown = peer.run(None, step | cache)
        cache = dict(zip(states, grown, strict=True))
        got = stream.step({name: value for name, value in step.items() if name not in states})
        assert_same(got[output], expected, "output", rtol=1e-4, atol=1e-5)
    for name, value in cache.items():
        assert_same(stream.get(name), value, name, rtol=1e-4, atol=1e-5)


def test_rotary_embeddings() -> None:
    g = MicrosoftGraph(opset=23)
    flat = g.floats("flat", (2, 3, 16), ["batch", "count", 16])
    heads = g.floats("heads", (2, 2, 3, 8), ["batch", 2, "count", 8])
    positions = g.input("positions", np.array([[0, 5, 2], [9, 1, 1]]), ["batch", "count"])
    first = g.input("first", ints(7))
    g.own("RotaryEmbedding", flat, positions, *g.angles(10, 4))
    g.own("RotaryEmbedding", flat, first, *g.angles(10, 2), num_heads=2, rotary_embedding_dim=4, interleaved=1)
    g.own("RotaryEmbedding", heads, first, *g.angles(10, 4), scale=2.0)
    g("RotaryEmbedding", heads, *g.angles(10, 3), positions, rotary_embedding_dim=6)
    by_token = [g.floats(name, (2, 3, 4), ["batch", "count", 4]) for name in ("cos", "sin")]
    g("RotaryEmbedding", flat, *by_token, num_heads=2, interleaved=1)
    g.check(**CLOSE)

    model = g.compile()
    for change, message in [
        ({"first": ints(8)}, "position 10 is past the 10 positions"),
        ({"first": ints(2**63 - 1)}, "is past the 10 positions"),
        ({"positions": g.feeds["positions"] + 2}, "position 11 is past the 10 positions"),
        ({"positions": g.feeds["positions"] - 1}, "position -1 is negative"),
    ]:
        with pytest.raises(tensorkiln.Error, match=message):
            model.run(g.feeds | change)


@pytest.mark.parametrize(
    ("rest", "attributes", "message"),
    [
        ([], {"sliding_window_cache": 1}, "sliding_window_cache = 1 is not supported"),
        ([], {"k_quant_type": "PER_TENSOR"}, 'k_quant_type = "PER_TENSOR" is not supported'),
        ([], {"outputs": 4, "qk_output": 1}, "qk_output = 1 is not supported"),
        ([], {"do_rotary": 1}, 'needs its input 7, "cos_cache"'),
        ([], {"soft_cap": 1.0}, 'has no attribute "soft_cap"'),
        ([""] * 9 + ["last"], {}, 'the input "query_seqlens" of GroupQueryAttention is not supported'),
        ([""] * 10 + ["last"], {}, "takes 7 to 17 inputs"),
    ],
)
def test_what_grouped_attention_lacks_is_refused_by_name(rest: list[str], attributes: Any, message: str) -> None:
    g = GroupedLayers()
    g.layer(*rest, **attributes)
    with pytest.raises(tensorkiln.Error, match=message):
        g.compile()


@pytest.mark.parametrize(
    ("rest", "attributes", "message"),
    [
        ([], {"do_rotary": 1}, "do_rotary = 1 is not supported"),
        ([], {"past_present_share_buffer": 1}, "past_present_share_buffer = 1 is not supported"),
        ([], {"qkv_hidden_sizes": [8, 8, 4]}, "24 columns, and qkv_hidden_sizes adds up to 20"),
        ([np.ones((1, 1, 5, 5), np.int32)], {}, "mask_index of rank 4 is not supported"),
        ([int32([1, 2, 3])], {}, "mask_index has 3 values for a batch of 1"),
        (["", "", "", int32([0])], {}, 'the input "past_sequence_length" of Attention is not supported'),
    ],
)
def test_what_attention_lacks_is_refused_by_name(rest: list[Any], attributes: Any, message: str) -> None:
    g = MicrosoftGraph()
    g.own("Attention", g.floats("x", (1, 5, 6)), g.normal(6, 24), "", *rest, num_heads=2, **attributes)
    with pytest.raises(tensorkiln.Error, match=message):
        g.compile()
