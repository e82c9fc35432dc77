"""The kit's own models. Their weights are seeded, and few, since each target's library holds them again."""

from collections.abc import Callable
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

Feeds = dict[str, np.ndarray]
Sample = tuple[onnx.ModelProto, list[Feeds]]


class Net:
    def __init__(self) -> None:
        self.random = np.random.default_rng(0)
        self.nodes: list[onnx.NodeProto] = []
        self.weights: list[onnx.TensorProto] = []

    def normal(self, *shape: int, spread: float = 1) -> np.ndarray:
        return (self.random.standard_normal(shape) * spread).astype(np.float32)

    def __call__(self, operator: str, *operands: Any, **attributes: Any) -> str:
        """An operand is a tensor's name or a constant."""
        names = [x if isinstance(x, str) else self.constant(np.asarray(x)) for x in operands]
        result = f"{operator}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, names, [result], name=result, **attributes))
        return result

    def constant(self, value: np.ndarray) -> str:
        self.weights.append(numpy_helper.from_array(value, f"weight_{len(self.weights)}"))
        return self.weights[-1].name

    def conv(self, x: str, channels: int, filters: int, size: int, stride: int = 1, group: int = 1) -> str:
        spread = (1.5 * group / (channels * size * size)) ** 0.5
        weights, bias = self.normal(filters, channels // group, size, size, spread=spread), self.normal(filters) / 8
        return self("Conv", x, weights, bias, strides=[stride] * 2, pads=[size // 2] * 4, group=group)

    def dense(self, x: str, depth: int, width: int) -> str:
        return self("Add", self("MatMul", x, self.normal(depth, width, spread=depth**-0.5)), self.normal(width) / 8)

    def sample(self, outputs: list[str], *data_sets: Feeds) -> Sample:
        """An input's axis is open if the data sets differ in it."""
        inputs = []
        for name, value in data_sets[0].items():
            is_open = [len({feeds[name].shape[axis] for feeds in data_sets}) > 1 for axis in range(value.ndim)]
            shape = [f"{name}_{axis}" if is_open[axis] else size for axis, size in enumerate(value.shape)]
            inputs.append(helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(value.dtype), shape))
        graph = helper.make_graph(self.nodes, "kit", inputs, [onnx.ValueInfoProto(name=x) for x in outputs])
        graph.initializer.extend(self.weights)
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)], ir_version=9)
        return onnx.shape_inference.infer_shapes(model), list(data_sets)


def convolutions() -> Sample:
    net = Net()
    x = net("Relu", net.conv("image", 3, 32, 7, stride=2))
    x = net("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for channels, filters in [(32, 48), (48, 64)]:
        x = net("Relu", net("Add", x, net.conv(net("Relu", net.conv(x, channels, channels, 3)), channels, channels, 3)))
        x = net("Relu", net.conv(x, channels, filters, 3, stride=2))
    scores = net.dense(net("Flatten", net("GlobalAveragePool", x)), 64, 100)
    return net.sample([x, scores], {"image": net.normal(1, 3, 224, 224)})


def depthwise() -> Sample:
    net = Net()
    x = net.conv("image", 3, 16, 3, stride=2)
    for channels, filters, size, stride in [(16, 24, 3, 2), (24, 24, 3, 1), (24, 40, 5, 2)]:
        wide = 6 * channels
        x = net("Clip", net.conv(x, channels, wide, 1), np.float32(0), np.float32(6))
        x = net.conv(x, wide, wide, size, stride, group=wide)
        x = net.conv(net("Mul", x, net("Sigmoid", x)), wide, filters, 1)
    return net.sample([x], {"image": net.normal(1, 3, 160, 160)})


def attention() -> Sample:
    """A transformer's layer, for any batch and length."""
    net, width, heads = Net(), 96, 3

    def by_head(order: list[int]) -> str:
        return net("Transpose", net("Reshape", net.dense(x, width, width), [0, 0, heads, width // heads]), perm=order)

    def normalized(x: str) -> str:
        return net("LayerNormalization", x, 1 + net.normal(width) / 8, net.normal(width) / 8)

    x = net("Gather", net.normal(100, width), "tokens")
    scores = net("MatMul", by_head([0, 2, 1, 3]), by_head([0, 2, 3, 1]))
    shares = net("Softmax", net("Mul", scores, np.float32((width // heads) ** -0.5)))
    mixed = net("Transpose", net("MatMul", shares, by_head([0, 2, 1, 3])), perm=[0, 2, 1, 3])
    x = normalized(net("Add", x, net.dense(net("Reshape", mixed, [0, 0, width]), width, width)))
    x = normalized(net("Add", x, net.dense(net("Gelu", net.dense(x, width, 4 * width)), 4 * width, width)))
    return net.sample([x], *({"tokens": net.random.integers(0, 100, shape)} for shape in [(4, 128), (3, 37), (1, 1)]))


def int8() -> Sample:
    """Every scale is a power of two, so the reference sums exactly, and no step of error need be allowed."""
    net = Net()

    def rounded(x: str, zero: int) -> str:
        grid = np.float32(2**-5), np.uint8(zero)
        return net("DequantizeLinear", net("QuantizeLinear", x, *grid), *grid)

    def weights(*shape: int, axis: int = 0) -> str:
        depth = np.prod(shape) // shape[axis]
        scales = 2 ** (net.random.integers(-7, -5, shape[axis]) - np.round(np.log2(depth) / 2))
        values = net.random.integers(-127, 128, shape, np.int8)
        return net("DequantizeLinear", values, scales.astype(np.float32), np.zeros(shape[axis], np.int8), axis=axis)

    x = rounded("image", 128)
    for shape, stride, group in [
        ((32, 3, 3, 3), 2, 1),
        ((64, 32, 3, 3), 1, 1),
        ((64, 1, 3, 3), 2, 64),
        ((100, 64, 1, 1), 1, 1),
    ]:
        x = net("Conv", x, weights(*shape), strides=[stride] * 2, pads=[shape[2] // 2] * 4, group=group)
        x = rounded(net("Relu", x), 0)
    rows = net("Reshape", net("Transpose", x, perm=[0, 2, 3, 1]), [-1, 100])
    scores = rounded(net("MatMul", rounded(rows, 0), weights(100, 40, axis=1)), 120)
    return net.sample([scores], {"image": net.normal(1, 3, 128, 128)})


def suppression() -> Sample:
    """Outputs whose sizes depend on data. The scores lie well apart, so rounding cannot change their order."""
    net = Net()
    boxes = net("Concat", net("Sigmoid", "centers"), net("Mul", net("Exp", "sizes"), np.float32(0.2)), axis=2)
    limits = [100], np.float32(0.4), np.float32(0.6)
    chosen = net("NonMaxSuppression", boxes, net("Sigmoid", "logits"), *limits, center_point_box=1)
    kept = net("Mul", net("Gather", boxes, net("Gather", chosen, 2, axis=1), axis=1), np.float32(640))

    def candidates(count: int) -> Feeds:
        logits = net.random.permutation(np.linspace(-3, 3, 3 * count, dtype=np.float32)).reshape(1, 3, count)
        return {"centers": net.normal(1, count, 2), "sizes": net.normal(1, count, 2) / 3, "logits": logits}

    return net.sample([chosen, kept], candidates(300), candidates(7))


def control_flow() -> Sample:
    net = Net()
    states = net("LSTM", "frames", net.normal(1, 128, 24) / 5, net.normal(1, 128, 32) / 5, hidden_size=32)
    matrix = net.constant(net.normal(32, 32) / 5)
    body = onnx.parser.parse_graph(
        "body (int64 trip, bool goes, float[n, 1, 8, 32] x) => (bool goes_on, float[n, 1, 8, 32] y)"
        f"{{ goes_on = Identity(goes) product = MatMul(x, {matrix}) y = Tanh(product) }}"
    )
    x = net("Loop", "trips", True, states, body=body)
    branches = {
        f"{name}_branch": onnx.parser.parse_graph(f"{name}_body () => (float[n, 1, 8, 32] {name}_y) {{ {line} }}")
        for name, line in [("then", f"then_y = Softmax({x})"), ("else", f"else_y = Neg({x})")]
    }
    x = net("If", net("Greater", "trips", 2), **branches)
    runs = [{"frames": net.normal(length, 8, 24), "trips": np.array(trips)} for length, trips in [(20, 4), (3, 0)]]
    return net.sample([x], *runs)


MODELS: dict[str, Callable[[], Sample]] = {
    make.__name__: make for make in (convolutions, depthwise, attention, int8, suppression, control_flow)
}
