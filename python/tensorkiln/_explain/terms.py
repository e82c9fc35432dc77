"""A model as an expression: each tensor is a term over earlier ones, so names and the order of nodes drop out."""

import hashlib
from collections import ChainMap
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper

from . import graph, spelling
from .text import quote

COMMUTATIVE = {"Add", "Mul", "And", "Or", "Xor", "Equal", "Max", "Min", "Sum", "Mean"}
INPUT, WEIGHT, ABSENT = "an input", "a constant", "nothing"


@dataclass(eq=False)
class GraphValue:
    #: An operator, or one of INPUT, WEIGHT and ABSENT.
    op: str
    #: For the user: `node "stem" (Conv)`.
    place: str
    name: str
    #: The position of its node in the sorted model, and -1 for the rest.
    order: int = -1
    attributes: spelling.Attributes = field(default_factory=dict)
    #: The node's inputs, then its subgraphs' outputs.
    operands: list["GraphValue"] = field(default_factory=list)
    #: Which of the node's outputs, or of the graph's inputs.
    index: int = 0
    value: NDArray[Any] | None = None
    #: Of the node's first input, where known.
    rank: int | None = None
    #: Equal for equal expressions, though other spellings of an axis may make it differ too.
    digest: bytes = field(init=False)

    def __post_init__(self) -> None:
        hasher = hashlib.sha256(repr((self.op, self.index, sorted(self.attributes.items()))).encode())
        parts = [operand.digest for operand in self.operands]
        hasher.update(b"".join(sorted(parts) if self.op in COMMUTATIVE else parts))
        if self.value is not None:
            hasher.update(repr((self.value.dtype.name, self.value.shape)).encode())
            hasher.update(repr(self.value.tolist()).encode() if self.value.dtype.hasobject else self.value.tobytes())
        self.digest = hasher.digest()


def _dense(sparse: onnx.SparseTensorProto) -> NDArray[Any]:
    values, indices = numpy_helper.to_array(sparse.values), numpy_helper.to_array(sparse.indices)
    array = np.zeros(tuple(sparse.dims), values.dtype)
    array.flat[indices if indices.ndim == 1 else np.ravel_multi_index(tuple(indices.T), array.shape)] = values
    return array


def _constant_value(node: onnx.NodeProto) -> NDArray[Any]:
    value = helper.get_attribute_value(node.attribute[0])
    if isinstance(value, onnx.TensorProto):
        return numpy_helper.to_array(value)
    if isinstance(value, onnx.SparseTensorProto):
        return _dense(value)
    return np.array(value, np.float32 if "float" in node.attribute[0].name else None)


def _weight(name: str, value: NDArray[Any]) -> GraphValue:
    return GraphValue(WEIGHT, f"the weight {quote(name)}", name, value=value)


class Expression:
    """Of a tidied model, whose inputs count in the order of `inputs`."""

    def __init__(self, model: onnx.ModelProto, inputs: list[str]) -> None:
        self._versions = {opset.domain: opset.version for opset in model.opset_import}
        self._types = graph.inferred_types(model)
        self.node_count = 0
        names = {name: GraphValue(INPUT, f"the input {quote(name)}", name, index=i) for i, name in enumerate(inputs)}
        self.terms = ChainMap(names)
        self._add_graph(model.graph, self.terms, 0)

    def _add_graph(self, body: onnx.GraphProto, terms: ChainMap[str, GraphValue], depth: int) -> None:
        for tensor in body.initializer:
            terms[tensor.name] = _weight(tensor.name, numpy_helper.to_array(tensor))
        for sparse in body.sparse_initializer:
            terms[sparse.values.name] = _weight(sparse.values.name, _dense(sparse))
        for node in graph.needed_nodes(body, [value.name for value in body.output]):
            if node.op_type == "Constant" and not node.domain and node.attribute:
                terms[node.output[0]] = _weight(node.output[0], _constant_value(node))
            else:
                self._add_node(node, terms, depth)

    def _subgraph_outputs(
        self, body: onnx.GraphProto, outer: ChainMap[str, GraphValue], depth: int
    ) -> list[GraphValue]:
        terms = outer.new_child()
        for index, value in enumerate(body.input):
            place = f"the subgraph's input {quote(value.name)}"
            terms[value.name] = GraphValue(INPUT, place, value.name, attributes={"depth": depth}, index=index)
        self._add_graph(body, terms, depth)
        return [terms[value.name] for value in body.output]

    def _rank(self, name: str) -> int | None:
        tensor = self._types[name].tensor_type if name in self._types else None
        return len(tensor.shape.dim) if tensor is not None and tensor.HasField("shape") else None

    def _add_node(self, node: onnx.NodeProto, terms: ChainMap[str, GraphValue], depth: int) -> None:
        version = self._versions.get(node.domain, 1)
        op = (
            f"{node.domain}::{node.op_type}"
            if node.domain
            else spelling.RENAMED_OPERATORS.get(node.op_type, node.op_type)
        )
        operands, from_inputs = [], {}
        for index, name in enumerate(node.input):
            term = terms[name] if name else GraphValue(ABSENT, ABSENT, "")
            formal = spelling.input_name(node, version, index)
            if not spelling.was_attribute(op, formal):
                operands.append(term)
            elif term.value is not None:
                from_inputs[formal] = spelling.from_constant(formal, term.value)
            elif name:
                from_inputs[formal] = "computed"
                operands.append(term)
        while operands and operands[-1].op == ABSENT:
            operands.pop()
        for attribute in sorted(node.attribute, key=lambda attribute: attribute.name):
            if attribute.HasField("g"):
                operands += self._subgraph_outputs(attribute.g, terms, depth + 1)

        passes_on = bool(operands) and (op == "Identity" or (op == "Dropout" and not from_inputs.get("training_mode")))
        self.node_count += not passes_on
        attributes = spelling.attributes(node, version, from_inputs)
        rank = self._rank(node.input[0]) if node.input else None
        for index, name in enumerate(node.output):
            place = graph.describe(node)
            term = GraphValue(op, place, graph.node_name(node), self.node_count, attributes, operands, index, rank=rank)
            terms[name] = operands[0] if passes_on and index == 0 else term
