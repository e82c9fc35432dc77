"""Builds one model of many nodes, so that a test of many cases compiles once."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
import onnxruntime
from numpy.typing import NDArray
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator

import tensorkiln

Array = NDArray[Any]
Feeds = Mapping[str, Array]


def ints(*values: int) -> Array:
    return np.array(values, np.int64)


def ramp(*shape: int) -> Array:
    """Distinct small floats, so that any misplaced element shows."""
    return np.arange(1, 1 + np.prod(shape, dtype=int), dtype=np.float32).reshape(shape)


class NodeGraph:
    """Every value that no node reads is an output. An array as an operand becomes a constant."""

    def __init__(self, opset: int = 21) -> None:
        self.opset = opset
        self.graph = onnx.GraphProto(name="nodes")
        self.feeds: dict[str, Array] = {}

    def input(self, name: str, example: Array, shape: Sequence[int | str] | None = None) -> str:
        kind = helper.np_dtype_to_tensor_dtype(example.dtype)
        self.graph.input.append(helper.make_tensor_value_info(name, kind, example.shape if shape is None else shape))
        self.feeds[name] = example
        return name

    def multi(self, op: str, count: int, *operands: str | Array, **attributes: Any) -> list[str]:
        name = f"{op}_{len(self.graph.node)}"
        inputs = [x if isinstance(x, str) else self._constant(x) for x in operands]
        outputs = [f"{name}_{k}" for k in range(count)]
        self.graph.node.append(helper.make_node(op, inputs, outputs, name, **attributes))
        return outputs

    def __call__(self, op: str, *operands: str | Array, **attributes: Any) -> str:
        return self.multi(op, 1, *operands, **attributes)[0]

    def _constant(self, value: Array) -> str:
        name = f"constant_{len(self.graph.initializer)}"
        self.graph.initializer.append(numpy_helper.from_array(value, name))
        return name

    def model(self) -> onnx.ModelProto:
        model = helper.make_model(self.graph, ir_version=10, opset_imports=[helper.make_opsetid("", self.opset)])
        domains = sorted({node.domain for node in self.graph.node} - {""})
        model.opset_import.extend(helper.make_opsetid(domain, 1) for domain in domains)
        read = {name for node in self.graph.node for name in node.input}
        unread = [name for node in self.graph.node for name in node.output if name and name not in read]
        model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in unread)
        return model

    def compile(self) -> tensorkiln.Model:
        return tensorkiln.compile(self.model())

    def run(self) -> dict[str, Any]:
        return self.compile().run(self.feeds)

    def check(self, *variants: Feeds, peer: bool = False, rtol: float = 0, atol: float = 0) -> None:
        """Compares with ONNX's reference, or ONNX Runtime if `peer`: on the examples, then with each variant's."""
        model = self.model()
        compiled = tensorkiln.compile(model)
        oracle = onnxruntime.InferenceSession(model.SerializeToString()) if peer else ReferenceEvaluator(model)
        for variant in ({}, *variants):
            feeds = {**self.feeds, **variant}
            with np.errstate(all="ignore"):
                expected = oracle.run(None, feeds)
            for (name, got), want in zip(compiled.run(feeds).items(), expected, strict=True):
                assert_same(got, np.asarray(want), f"{name} with {variant}", rtol, atol)


def assert_same(got: Array, want: Array, what: str, rtol: float = 0, atol: float = 0) -> None:
    assert (got.dtype, got.shape) == (want.dtype, want.shape), what
    if want.dtype.kind in "iub":
        np.testing.assert_array_equal(got, want, what)
        return
    with np.errstate(invalid="ignore"):
        np.testing.assert_allclose(got.astype(np.float64), want.astype(np.float64), rtol, atol, err_msg=what)
