"""Seeded random ONNX models. Every tensor that a step reads or gives is float32 [batch, C, H, W].

`python tests/python/random_graph.py SEED model.onnx` writes one, to look into a failure.
"""

import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

T = TypeVar("T")
MAX_ELEMENTS = 6000


@dataclass(frozen=True)
class Value:
    name: str
    shape: tuple[int, ...]  # Without the batch.


class Graph:
    def __init__(self, seed: int) -> None:
        self.rng = np.random.default_rng(seed)
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[TensorProto] = []
        self.values = [Value("x", (self.pick([1, 3, 8, 16, 20]), self.between(4, 12), self.between(4, 12)))]

    def between(self, low: int, high: int) -> int:
        return int(self.rng.integers(low, high + 1))

    def pick(self, options: Sequence[T]) -> T:
        return options[self.between(0, len(options) - 1)]

    def node(self, op: str, *inputs: str, **attributes: Any) -> str:
        name = f"{op}{len(self.nodes)}"
        self.nodes.append(helper.make_node(op, inputs, [name], name, **attributes))
        return name

    def constant(self, array: np.ndarray) -> str:
        self.constants.append(numpy_helper.from_array(array, f"k{len(self.constants)}"))
        return self.constants[-1].name

    def ints(self, *values: int) -> str:
        return self.constant(np.array(values, np.int64))

    def weights(self, *shape: int, fan_in: int = 1) -> str:
        return self.constant(self.rng.normal(0, fan_in**-0.5, shape).astype(np.float32))

    def positive(self, *shape: int) -> str:
        return self.constant(self.rng.uniform(0.5, 1.5, shape).astype(np.float32))


def unary(g: Graph, x: Value) -> Value:
    return Value(g.node(g.pick(["Relu", "Tanh", "Sigmoid", "Neg", "Abs", "HardSwish", "Identity"]), x.name), x.shape)


def with_constant(g: Graph, x: Value) -> Value:
    constant = g.positive(*(g.pick([1, size]) for size in x.shape))
    if g.between(0, 2) == 0:
        constant = g.node("Sqrt", constant)
    return Value(g.node(g.pick(["Add", "Mul", "Mul", "Sub", "Div"]), x.name, constant), x.shape)


def with_special_number(g: Graph, x: Value) -> Value:
    op, number = g.pick([("Mul", 1), ("Div", 1), ("Div", 4), ("Sub", 0), ("Pow", 2)])
    operand = g.node("Tanh", x.name) if op == "Pow" else x.name
    return Value(g.node(op, operand, g.constant(np.array(number, np.float32))), x.shape)


def join(g: Graph, x: Value) -> Value:
    others = [y for y in g.values if all(size in (1, own) for size, own in zip(y.shape, x.shape, strict=True))]
    return Value(g.node(g.pick(["Add", "Sub", "Max"]), x.name, g.pick(others).name), x.shape)


def repeated_call(g: Graph, x: Value) -> Value:
    return Value(g.node("Mul", g.node("Sigmoid", x.name), g.node("Sigmoid", x.name)), x.shape)


def batch_norm(g: Graph, x: Value) -> Value:
    c = x.shape[0]
    return Value(
        g.node("BatchNormalization", x.name, g.positive(c), g.weights(c), g.weights(c), g.positive(c)), x.shape
    )


def conv(g: Graph, x: Value) -> Value:
    c, h, w = x.shape
    groups = g.pick([1, 1, c])
    out = c if groups > 1 else g.pick([c, 5, 16, 24])
    window, stride = g.pick([1, 3]), g.pick([1, 1, 2])
    operands = [g.weights(out, c // groups, window, window, fan_in=c // groups * window**2), g.weights(out)]
    name = g.node(
        "Conv", x.name, *operands[: g.between(1, 2)], group=groups, strides=[stride] * 2, pads=[window // 2] * 4
    )
    y = Value(name, (out, -(-h // stride), -(-w // stride)))
    return batch_norm(g, y) if g.between(0, 1) else y


def conv_transpose(g: Graph, x: Value) -> Value:
    c, h, w = x.shape
    out = g.pick([2, 8])
    name = g.node("ConvTranspose", x.name, g.weights(c, out, 2, 2, fan_in=c), strides=[2, 2])
    return Value(name, (out, 2 * h, 2 * w))


def pool(g: Graph, x: Value) -> Value:
    c, h, w = x.shape
    if min(h, w) < 2 or g.between(0, 3) == 0:
        return Value(g.node("GlobalAveragePool", x.name), (c, 1, 1))
    name = g.node(g.pick(["MaxPool", "AveragePool"]), x.name, kernel_shape=[2, 2], strides=[2, 2])
    return Value(name, (c, h // 2, w // 2))


def matmul(g: Graph, x: Value) -> Value:
    columns = g.between(1, 20)
    return Value(g.node("MatMul", x.name, g.weights(x.shape[2], columns, fan_in=x.shape[2])), (*x.shape[:2], columns))


def transpose(g: Graph, x: Value) -> Value:
    perm = [int(axis) for axis in g.rng.permutation(3)]
    name = g.node("Transpose", x.name, perm=[0] + [axis + 1 for axis in perm])
    return Value(name, tuple(x.shape[axis] for axis in perm))


def reshape(g: Graph, x: Value) -> Value:
    c, h, w = x.shape
    shape = g.pick([(c, h, w), (w, c, h), (c, 1, h * w), (c * h, w, 1)])
    batch = g.node("Slice", g.node("Shape", x.name), g.ints(0), g.ints(1))
    flat = g.node("Reshape", x.name, g.ints(0, -1))
    return Value(g.node("Reshape", flat, g.node("Concat", batch, g.ints(*shape), axis=0)), shape)


def resized(shape: tuple[int, ...], axis: int, size: int) -> tuple[int, ...]:
    return (*shape[:axis], size, *shape[axis + 1 :])


def take_slice(g: Graph, x: Value) -> Value:
    axis = g.between(0, 2)
    start, step = g.between(0, x.shape[axis] // 2), g.pick([1, 1, 2, -1])
    start, end = (start, 2**63 - 1) if step > 0 else (-1 - start, -(2**63))
    name = g.node("Slice", x.name, g.ints(start), g.ints(end), g.ints(axis + 1), g.ints(step))
    return Value(name, resized(x.shape, axis, len(range(x.shape[axis])[start::step])))


def concat(g: Graph, x: Value) -> Value:
    axis = g.pick([0, 0, 1, 2])
    others = [y for y in g.values if resized(y.shape, axis, 0) == resized(x.shape, axis, 0)]
    parts = [x] + [g.pick(others) for _ in range(g.between(1, 2))]
    name = g.node("Concat", *(part.name for part in parts), axis=axis + 1)
    return Value(name, resized(x.shape, axis, sum(part.shape[axis] for part in parts)))


def pad(g: Graph, x: Value) -> Value:
    top, left, bottom, right = (g.between(0, 2) for _ in range(4))
    name = g.node("Pad", x.name, g.ints(0, 0, top, left, 0, 0, bottom, right), mode=g.pick(["constant", "edge"]))
    y = Value(name, (x.shape[0], top + x.shape[1] + bottom, left + x.shape[2] + right))
    return conv(g, y) if g.between(0, 1) else y


def reduce(g: Graph, x: Value) -> Value:
    axis = g.between(0, 2)
    return Value(g.node(g.pick(["ReduceMean", "ReduceMax"]), x.name, g.ints(axis + 1)), resized(x.shape, axis, 1))


def softmax(g: Graph, x: Value) -> Value:
    return Value(g.node("Softmax", x.name, axis=g.between(1, 3)), x.shape)


STEPS: list[Callable[[Graph, Value], Value]] = [
    *(unary, with_constant, with_special_number, join, repeated_call, batch_norm),
    *(conv, conv, conv, conv_transpose, pool, matmul, reduce, softmax),
    *(transpose, reshape, take_slice, concat, concat, pad),
]


def random_model(seed: int, steps: int = 12) -> onnx.ModelProto:
    """The batch is dynamic for odd seeds. The outputs are the values that no node reads, and one more."""
    g = Graph(seed)
    for _ in range(steps):
        small = [value for value in g.values if np.prod(value.shape) <= MAX_ELEMENTS]
        g.values.append(g.pick(STEPS)(g, small[-1] if g.between(0, 3) else g.pick(small)))
    read = {name for node in g.nodes for name in node.input} - {g.pick(g.values[1:]).name}

    def declare(value: Value) -> onnx.ValueInfoProto:
        return helper.make_tensor_value_info(value.name, TensorProto.FLOAT, ["batch" if seed % 2 else 1, *value.shape])

    outputs = [declare(value) for value in g.values[1:] if value.name not in read]
    graph = helper.make_graph(g.nodes, f"seed{seed}", [declare(g.values[0])], outputs, g.constants)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=9)


if __name__ == "__main__":
    onnx.save(random_model(int(sys.argv[1])), sys.argv[2])
