"""ONNX Runtime's fused and dynamically quantized operators, against its CPU kernels where it has them."""

import math
from typing import Any

import numpy as np
import onnxruntime
import pytest

import tensorkiln
from microsoft_graph import MicrosoftGraph, int32
from node_graph import Array, assert_same

CLOSE: dict[str, Any] = {"peer": True, "rtol": 1e-4, "atol": 1e-5}


def test_normalisations_with_a_skip() -> None:
    g = MicrosoftGraph()
    x = g.floats("x", (2, 3, 40), ["batch", "count", 40])
    skip, shared = g.floats("skip", (2, 3, 40), ["batch", "count", 40]), g.floats("shared", (3, 40), ["count", 40])
    gamma, beta, bias = g.normal(3, 40)
    g.own("SkipLayerNormalization", x, skip, gamma, beta, bias, outputs=4, epsilon=0.1)
    g.own("SkipLayerNormalization", x, shared, gamma)
    g.own("SkipSimplifiedLayerNormalization", x, skip, gamma, bias, outputs=4, epsilon=0.1)
    g.check({name: value * 1e-6 for name, value in g.feeds.items()}, **CLOSE)


def test_embeddings() -> None:
    g = MicrosoftGraph()
    tokens = ["batch", "count"]
    ids = g.input("ids", int32([[3, 0, 10, 7], [1, 1, 2, 9]]), tokens)
    segments = g.input("segments", int32([[0, 0, 1, 1], [1, 0, 0, 0]]), tokens)
    mask = g.input("mask", int32([[1, 1, 1, 1], [1, 0, 1, 2]]), tokens)
    positions = g.input("positions", int32([[5, 0, 2, 2]]), [1, "count"])
    tables, (gamma, beta) = [g.normal(rows, 8) for rows in (11, 6, 2)], g.normal(2, 8)
    g.own("EmbedLayerNormalization", ids, segments, *tables, gamma, beta, mask, outputs=3, epsilon=0.1)
    g.own("EmbedLayerNormalization", ids, "", *tables[:2], "", gamma, beta, "", positions, outputs=2)
    stored = [g.bytes(np.uint8, *shape) for shape in ((11, 8), (6, 8), (2, 8), (8,), (8,))]
    scales = [np.array(0.01 * (i + 1), np.float32) for i in range(5)]
    zeros = [np.array(20 + i, np.uint8) for i in range(5)]
    g.own("QEmbedLayerNormalization", ids, segments, *stored, mask, *scales, *zeros, outputs=2)
    g.check(**CLOSE)

    model = g.compile()
    with pytest.raises(tensorkiln.Error, match="8 tokens are more than the 6 positions"):
        model.run({name: np.tile(value, 2) for name, value in g.feeds.items()})
    with pytest.raises(tensorkiln.Error, match="index 11 .* whose size is 11"):
        model.run(g.feeds | {"ids": g.feeds["ids"] + 1})


def test_activations() -> None:
    g = MicrosoftGraph()
    x, bias = g.input("x", g.normal(2, 3, 20, scale=3)), g.normal(20)
    g.own("Gelu", x)
    g.own("BiasGelu", x, bias)
    g.own("FastGelu", x)
    g.own("FastGelu", x, bias)
    g.own("QuickGelu", x)
    g.own("QuickGelu", x, alpha=1.0)
    g.check(**CLOSE)


def test_float16_stays_float16() -> None:
    g = MicrosoftGraph(np.float16)
    ids = g.input("ids", int32([[3, 0, 10, 7]]))
    x, _ = g.own("EmbedLayerNormalization", ids, "", g.normal(11, 8), g.normal(6, 8), "", *g.normal(2, 8), outputs=2)
    (y, _) = g.own("Attention", x, g.normal(8, 24, scale=0.3), g.normal(24), outputs=2, num_heads=2, unidirectional=1)
    y, *_ = g.own("SkipLayerNormalization", y, x, *g.normal(2, 8), outputs=4)
    g.own("FastGelu", y)
    g.check(peer=True, rtol=4e-3, atol=4e-3)


def test_convolutions_and_products_with_activations() -> None:
    g = MicrosoftGraph()
    image, addend = g.floats("image", (1, 2, 5, 5)), g.floats("addend", (1, 4, 3, 3))
    layer = (image, g.normal(4, 1, 3, 3), g.normal(4))
    window = {"group": 2, "strides": [2, 2], "pads": [1] * 4}
    g.own("FusedConv", *layer, addend, activation="Relu", **window)
    g.own("FusedConv", *layer[:2], "", addend, **window)
    g.own("FusedConv", *layer, activation="HardSwish", **window)
    for name, values in {"LeakyRelu": [0.3], "Clip": [-0.5, 1.0], "HardSigmoid": [0.3, 0.4]}.items():
        g.own("FusedConv", *layer, activation=name, activation_params=values, **window)

    product = (g.floats("a", (5, 3)), g.normal(4, 5), g.normal(4))
    options = {"transA": 1, "transB": 1, "alpha": 0.5, "beta": 2.0}
    g.own("FusedGemm", *product, activation="Softplus", **options)
    g.own("FusedGemm", *product, activation="Selu", activation_alpha=0.7, activation_gamma=1.3, **options)
    g.own("FusedGemm", *product, activation="ScaledTanh", activation_alpha=0.7, activation_beta=1.3, **options)
    g.check(**CLOSE)


def test_products_with_transposes() -> None:
    g = MicrosoftGraph()
    a = g.floats("a", (4, 2, 3, 5))
    g.own("FusedMatMul", a, g.floats("b", (4, 2, 6, 5)), transB=1, alpha=0.25)
    g.own("FusedMatMul", a, g.floats("c", (5, 2, 3, 6)), transBatchA=1, transBatchB=1)
    g.own("FusedMatMul", a, g.floats("d", (6, 2, 3, 4)), transBatchA=1, transBatchB=1, transA=1, transB=1)
    g.own("TransposeMatMul", g.floats("vector", (3,)), a, transA=1)
    g.check(**CLOSE)


def test_integer_layers_with_channels_last() -> None:
    g = MicrosoftGraph()
    x, grid = g.input("x", g.bytes(np.uint8, 1, 6, 5, 3)), (np.array(2**-4, np.float32), np.array(30, np.uint8))
    weights = (g.bytes(np.int8, 4, 3, 3, 3), np.array(0.0031, np.float32), np.array(0, np.int8))
    g.own("QLinearConv", x, *grid, *weights, *grid, int32([5, -900, 0, 70]), channels_last=1, pads=[1] * 4)
    g.own("NhwcMaxPool", x, kernel_shape=[2, 2], strides=[2, 2], ceil_mode=1)
    g.check(peer=True)


def test_operators_that_onnx_runtime_has_only_for_gpus() -> None:
    g = MicrosoftGraph()
    x, skip, w = g.normal(2, 3, 5, 6), g.normal(2, 6), g.normal(6, 4)
    gamma, beta, bias = g.normal(3, 6)

    def normalised(image: Array) -> Array:
        groups = image.reshape(2, 15, 2, 3)
        groups = (groups - groups.mean((1, 3), keepdims=True)) / np.sqrt(groups.var((1, 3), keepdims=True) + 1e-5)
        return np.asarray(groups.reshape(image.shape) * gamma + beta)

    g.own("GroupNorm", g.input("x", x), gamma, beta, groups=2, activation=1)
    planes = g.input("planes", x.transpose(0, 3, 1, 2).copy())
    g.own("GroupNorm", planes, gamma, beta, groups=2, activation=0, channels_last=0)
    g.own("SkipGroupNorm", "x", gamma, beta, skip, bias, outputs=2, groups=2, activation=0)
    g.own("BiasSplitGelu", g.input("rows", x[0]), bias)
    g.own("BiasAdd", "rows", bias, x[1])
    g.own("GemmFastGelu", "rows", w, bias[:4])
    g.own("NhwcConv", "x", w.T.reshape(4, 1, 1, 6), bias[:4], strides=[2, 2])

    total, rows, product = x + skip[:, None, None] + bias, x[0] + bias, x[0] @ w + bias[:4]
    expected = [
        normalised(x) / (1 + np.exp(-normalised(x))),
        normalised(x).transpose(0, 3, 1, 2),
        normalised(total),
        total,
        rows[..., :3] * rows[..., 3:] * (1 + np.vectorize(math.erf)(rows[..., 3:] / math.sqrt(2))) / 2,
        rows + x[1],
        product * (1 + np.tanh(math.sqrt(2 / math.pi) * (product + 0.044715 * product**3))) / 2,
        x[:, ::2, ::2] @ w + bias[:4],
    ]
    for (name, got), want in zip(g.run().items(), expected, strict=True):
        assert_same(got, want.astype(np.float32), name, rtol=1e-4, atol=1e-5)


def test_dynamically_quantized_products() -> None:
    g = MicrosoftGraph()
    x = g.floats("x", (2, 3, 10), ["batch", "count", 10])
    g.own("DynamicQuantizeMatMul", x, g.bytes(np.int8, 10, 6), np.array(0.02, np.float32))
    by_column = (np.abs(g.normal(6, scale=0.02)), g.bytes(np.uint8, 6), g.normal(6))
    g.own("DynamicQuantizeMatMul", x, g.bytes(np.uint8, 10, 6), *by_column)
    g.check({"x": np.zeros((1, 2, 10), np.float32)}, **CLOSE)


def test_dynamically_quantized_lstm() -> None:
    """The tolerance is far below the error of 8 bits, so each step must round as ONNX Runtime's does."""
    g = MicrosoftGraph()
    x = g.floats("x", (4, 2, 5), ["steps", "batch", 5])
    states = [g.floats(name, (2, 2, 3), [2, "batch", 3]) for name in ("h", "c")]
    grids = [part for _ in "WR" for part in (np.abs(g.normal(2, 12, scale=0.02)), np.zeros((2, 12), np.int8))]
    layer = (x, g.bytes(np.int8, 2, 5, 12), g.bytes(np.int8, 2, 3, 12), g.normal(2, 24), "", *states, g.normal(2, 9))
    g.own("DynamicQuantizeLSTM", *layer, *grids, outputs=3, hidden_size=3, direction="bidirectional")
    grid = (np.array([0.02], np.float32), np.array([30], np.uint8))
    layer = (x, g.bytes(np.uint8, 1, 5, 12), g.bytes(np.uint8, 1, 3, 12), *[""] * 5)
    g.own("DynamicQuantizeLSTM", *layer, *grid, *grid, hidden_size=3, clip=0.8)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1  # Each thread would choose its own scale, for its own rows.
    expected = onnxruntime.InferenceSession(g.model().SerializeToString(), options).run(None, g.feeds)
    for (name, got), want in zip(g.run().items(), expected, strict=True):
        assert_same(got, want, name, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize(
    ("op", "attributes", "message"),
    [
        ("Gelu", {"approximate": "tanh"}, 'Gelu has no attribute "approximate"(.|\n)*newer ONNX Runtime'),
        ("QuickGelu", {"alpha": 1}, 'the attribute "alpha" of QuickGelu must have type FLOAT'),
        ("BiasGelu", {}, 'BiasGelu needs its input 1, "B"'),
        ("Inverse", {}, "com.microsoft::Inverse is an operator of ONNX Runtime that is not implemented"),
        ("ReorderInput", {"domain": "com.microsoft.nchwc"}, "machine that saved it(.|\n)*ORT_ENABLE_EXTENDED"),
    ],
)
def test_refusals(op: str, attributes: dict[str, Any], message: str) -> None:
    g = MicrosoftGraph()
    g(op, g.floats("x", (2, 2)), **{"domain": "com.microsoft"} | attributes)
    with pytest.raises(tensorkiln.Error, match=message):
        g.compile()


@pytest.mark.parametrize(
    ("attributes", "message"),
    [
        ({"activation": "Swirl"}, '"Swirl" is not a known activation of FusedConv'),
        ({"activation": "Clip", "activation_params": [0.0]}, "activation_params has 1 values, and Clip takes 2"),
        ({"group": 3}, "within the Conv that is part of FusedConv"),
    ],
)
def test_a_bad_fused_convolution(attributes: dict[str, Any], message: str) -> None:
    g = MicrosoftGraph()
    g.own("FusedConv", g.floats("x", (1, 2, 3, 3)), g.normal(2, 2, 1, 1), **attributes)
    with pytest.raises(tensorkiln.Error, match=message):
        g.compile()
