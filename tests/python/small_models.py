"""Models for tests of the interfaces, where what is computed hardly matters."""

import numpy as np
import onnx
from onnx import numpy_helper, parser


def parse(graph: str, **weights: np.ndarray) -> onnx.ModelProto:
    model = parser.parse_model(f'<ir_version: 10, opset_import: ["" : 21]> graph {graph}')
    model.graph.initializer.extend(numpy_helper.from_array(value, name) for name, value in weights.items())
    return model


def adder() -> onnx.ModelProto:
    return parse("(float[n, 3] a, float[n, 3] b) => (float[n, 3] sum) { sum = Add(a, b) }")


def scaler(factor: float, size: int = 3) -> onnx.ModelProto:
    return parse(f"(float[{size}] x) => (float[{size}] y) {{ y = Mul(x, k) }}", k=np.array(factor, np.float32))


def finder() -> onnx.ModelProto:
    return parse("(int64[n] x) => (int64[1, found] at) { at = NonZero(x) }")


def drawer() -> onnx.ModelProto:
    return parse("() => (float[8] y) { y = RandomUniform <shape = [8], seed = 1.0> () }")


def softmax() -> onnx.ModelProto:
    """Its kernel has a temporary of dynamic size."""
    return parse("(float[n, m] x) => (float[n, m] y) { y = Softmax(x) }")


def classifier() -> onnx.ModelProto:
    """Has enough work for parallel loops and for scratch memory."""
    random = np.random.default_rng(0)
    model = parse(
        """(float[1, 32, 48, 48] image) => (float[1, 32] scores) {
            features = Conv <pads = [1, 1, 1, 1]> (image, w)
            active = Relu(features)
            pooled = GlobalAveragePool(active)
            scores = Flatten(pooled)
        }""",
        w=random.normal(size=(32, 32, 3, 3)).astype(np.float32) / 16,
    )
    model.graph.node[0].name = "conv"
    return model


def counter() -> onnx.ModelProto:
    """Gives x if `go` is false, and else never ends."""
    graph = """(float x, bool go) => (float y) {
        y = Loop <body = trip (int64 i, bool c, float v) => (bool d, float w) {
            d = Identity(c)
            w = Add(v, one)
        }> ("", go, x)
    }"""
    return parse(graph, one=np.array(1, np.float32))


def nibbles() -> onnx.ModelProto:
    """Takes and gives elements of under a byte."""
    return parse(
        "(int4[n] x) => (int4[n] y) { wide = Cast <to = 6> (x) negated = Neg(wide) y = Cast <to = 22> (negated) }"
    )
