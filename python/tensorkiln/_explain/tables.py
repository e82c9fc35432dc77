"""Finds the constant tables that a model's inputs index, such as its embeddings."""

from collections.abc import Iterable, Iterator, Sequence

import onnx
from onnx import numpy_helper

from . import graph

# Their result holds only elements of their first operand.
MOVING = {"Identity", "Cast", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "Expand", "Tile", "Slice"}
KEEPING_SHAPE = {"Identity", "Cast", "DequantizeLinear", "QuantizeLinear"}
# For each operand of indices, the position of its table.
LOOKUPS = {
    ("", "Gather"): {1: 0},
    ("", "RotaryEmbedding"): {3: 1},
    ("com.microsoft", "GatherBlockQuantized"): {1: 0},
    ("com.microsoft", "RotaryEmbedding"): {1: 2},
    ("com.microsoft", "EmbedLayerNormalization"): {0: 2, 1: 4, 8: 3},
}


class _Tables:
    def __init__(self, model: onnx.ModelProto) -> None:
        graphs = list(graph.nested(model.graph))
        nodes = [node for body in graphs for node in body.node]
        self._constants = {tensor.name: tensor for body in graphs for tensor in body.initializer}
        self._sources = {node.output[0]: node.input[0] for node in nodes if node.op_type in KEEPING_SHAPE}
        self._readers: dict[str, list[tuple[onnx.NodeProto, int]]] = {}
        for node in nodes:
            if node.op_type == "Constant":
                self._constants.update((node.output[0], a.t) for a in node.attribute if a.name == "value")
            for position, name in enumerate(node.input):
                self._readers.setdefault(name, []).append((node, position))

    def _shape(self, name: str) -> Sequence[int]:
        seen = set()
        while name in self._sources and name not in seen:
            seen.add(name)
            name = self._sources[name]
        return self._constants[name].dims if name in self._constants else ()

    def _addend(self, node: onnx.NodeProto, position: int) -> int | None:
        """The most that an Add of constant integers adds."""
        other = self._constants.get(node.input[1 - position]) if node.op_type == "Add" else None
        if other is None or other.data_type not in (onnx.TensorProto.INT32, onnx.TensorProto.INT64):
            return None
        return int(numpy_helper.to_array(other).max(initial=0))

    def _classes(self, node: onnx.NodeProto, position: int) -> int | None:
        """How many a one-hot encoding has, which exporters also write as an Equal with 0, 1, 2 and so on."""
        is_encoding = node.op_type == "Equal" or (node.op_type == "OneHot" and position == 0)
        other = self._constants.get(node.input[1 - position]) if is_encoding else None
        if other is None:
            return None
        values = numpy_helper.to_array(other).ravel().tolist()
        if node.op_type == "OneHot":
            return int(values[0])
        return len(values) if len(values) > 1 and values == list(range(len(values))) else None

    def limits(self, start: str) -> Iterator[int]:
        seen = set()
        stack = [(start, 0)]
        while stack:
            name, offset = stack.pop()
            if name in seen:
                continue
            seen.add(name)
            for node, position in self._readers.get(name, ()):
                table = LOOKUPS.get((node.domain, node.op_type), {}).get(position)
                if table is not None and table < len(node.input):
                    axis = next((a.i for a in node.attribute if a.name in ("axis", "gather_axis")), 0)
                    shape = self._shape(node.input[table])
                    if -len(shape) <= axis < len(shape):
                        yield shape[axis] - offset
                elif (classes := self._classes(node, position)) is not None:
                    yield classes - offset
                elif node.op_type == "Concat" or (node.op_type in MOVING and position == 0):
                    stack.append((node.output[0], offset))
                elif (addend := self._addend(node, position)) is not None:
                    stack.append((node.output[0], offset + addend))


def index_limits(model: onnx.ModelProto, inputs: Iterable[str]) -> dict[str, int]:
    """For each of `inputs` that indexes tables, how many values from 0 are within them all."""
    tables = _Tables(graph.inlined(model))
    limits = {name: min(tables.limits(name), default=0) for name in inputs}
    return {name: limit for name, limit in limits.items() if limit > 0}
