"""Reads an ONNX model as a graph, and makes models of its parts."""

import heapq
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import onnx
import onnx.inliner
from google.protobuf.message import DecodeError
from onnx import helper, numpy_helper

from .._error import Error
from .text import first_line, quote

# Protobuf stops at 2 GB.
MOST_INLINE_BYTES = 1_800_000_000
# Shape inference reads the values of constants no larger than this.
MOST_SHAPE_ELEMENTS = 1024
READ_ONLY_SHAPES = {"Shape", "Size"}


def load(path: str) -> onnx.ModelProto:
    try:
        model = onnx.load_model(path, format="protobuf")
    except (OSError, ValueError, DecodeError, onnx.checker.ValidationError) as fault:
        raise Error(f"cannot read {quote(path)}: {first_line(fault)}") from None
    for node in model.graph.node:
        if node.domain == "ai.onnx":
            node.domain = ""
    for opset in model.opset_import:
        if opset.domain == "ai.onnx":
            opset.domain = ""
    return model


def is_large(model: onnx.ModelProto) -> bool:
    return sum(len(tensor.raw_data) for tensor in model.graph.initializer) > MOST_INLINE_BYTES


def save(model: onnx.ModelProto, path: Path) -> None:
    """Weights that do not fit in the file go beside it, and are then gone from `model`."""
    data = path.with_name(path.name + ".data")
    if is_large(model):
        data.unlink(missing_ok=True)  # onnx would append to it.
        onnx.external_data_helper.convert_model_to_external_data(model, location=data.name)
        onnx.external_data_helper.write_external_data_tensors(model, str(path.parent))
    path.write_bytes(model.SerializeToString())


def subgraphs(node: onnx.NodeProto) -> Iterator[onnx.GraphProto]:
    return (attribute.g for attribute in node.attribute if attribute.HasField("g"))


def nested(graph: onnx.GraphProto) -> Iterator[onnx.GraphProto]:
    """It, and the subgraphs at every depth."""
    yield graph
    for node in graph.node:
        for body in subgraphs(node):
            yield from nested(body)


def inlined(model: onnx.ModelProto) -> onnx.ModelProto:
    """With its functions expanded, if ONNX can do that."""
    if not model.functions or is_large(model):
        return model
    try:
        return onnx.inliner.inline_local_functions(model)
    except (RuntimeError, onnx.checker.ValidationError):
        return model


def given_names(graph: onnx.GraphProto) -> set[str]:
    return {value.name for value in (*graph.input, *graph.initializer, *(s.values for s in graph.sparse_initializer))}


def own_names(graph: onnx.GraphProto) -> set[str]:
    return given_names(graph) | {name for node in graph.node for name in writes(node)}


def reads(node: onnx.NodeProto) -> list[str]:
    """Its inputs, and what its subgraphs take from around them."""
    names = list(node.input)
    for body in subgraphs(node):
        own = own_names(body)
        used = [name for inner in body.node for name in reads(inner)] + [value.name for value in body.output]
        names += [name for name in used if name not in own]
    return [name for name in dict.fromkeys(names) if name]


def writes(node: onnx.NodeProto) -> list[str]:
    return [name for name in node.output if name]


def node_name(node: onnx.NodeProto) -> str:
    return node.name or next(iter(writes(node)), node.op_type)


def describe(node: onnx.NodeProto) -> str:
    return f"node {quote(node_name(node))} ({node.op_type})"


def needed_nodes(graph: onnx.GraphProto, outputs: Iterable[str], cuts: Collection[str] = ()) -> list[onnx.NodeProto]:
    """The nodes that compute `outputs` from `cuts`, in the file's order wherever that is a valid one."""
    nodes = list(graph.node)
    producers = {name: index for index, node in enumerate(nodes) for name in writes(node) if name not in cuts}
    waiting: dict[int, set[int]] = {}
    readers: dict[int, list[int]] = {}
    stack = [producers[name] for name in outputs if name in producers]
    while stack:
        if (index := stack.pop()) not in waiting:
            waiting[index] = {producers[name] for name in reads(nodes[index]) if name in producers}
            for source in waiting[index]:
                readers.setdefault(source, []).append(index)
            stack += waiting[index]
    ready = sorted(index for index, sources in waiting.items() if not sources)
    order = []
    while ready:
        order.append(nodes[index := heapq.heappop(ready)])
        for reader in readers.get(index, ()):
            waiting[reader].remove(index)
            if not waiting[reader]:
                heapq.heappush(ready, reader)
    if len(order) < len(waiting):
        raise Error("the graph has a cycle\n  help: `kiln inspect` lists its nodes")
    return order


def input_names(model: onnx.ModelProto) -> list[str]:
    """Old files list their weights among their inputs."""
    weights = {tensor.name for tensor in model.graph.initializer}
    return [value.name for value in model.graph.input if value.name not in weights]


def output_names(model: onnx.ModelProto) -> list[str]:
    return list(dict.fromkeys(value.name for value in model.graph.output))


def value_dependent(nodes: Iterable[onnx.NodeProto], inputs: Iterable[str]) -> set[str]:
    """The tensors that depend on the inputs' elements. The rest follow from the weights and the inputs' shapes."""
    dependent = set(inputs)
    for node in nodes:
        if node.op_type not in READ_ONLY_SHAPES and not dependent.isdisjoint(reads(node)):
            dependent.update(writes(node))
    return dependent


def make_part(
    model: onnx.ModelProto,
    nodes: Sequence[onnx.NodeProto],
    inputs: Sequence[onnx.ValueInfoProto],
    outputs: Sequence[onnx.ValueInfoProto],
    constants: Mapping[str, Any] | None = None,
) -> onnx.ModelProto:
    """A model of `nodes`, with those of the weights that they read, and `constants` as further weights."""
    # Before version 4, every weight had to be an input too.
    part = onnx.ModelProto(ir_version=max(model.ir_version, 4), producer_name="tensorkiln")
    domains = {node.domain for node in nodes}
    has_bodies = bool(model.functions) or any(any(subgraphs(node)) for node in nodes)
    part.opset_import.extend(o for o in model.opset_import if has_bodies or o.domain in domains or not o.domain)
    part.functions.extend(model.functions)
    part.graph.name = model.graph.name or "part"
    part.graph.node.extend(nodes)
    part.graph.input.extend(inputs)
    part.graph.output.extend(outputs)
    fed = {value.name for value in inputs}
    for node in part.graph.node:
        for position, name in enumerate(node.output):
            if name in fed:  # A cut took one of the node's several outputs.
                node.output[position] = f"{name}/unused"
    used = ({name for node in nodes for name in reads(node)} | {value.name for value in outputs}) - fed
    part.graph.initializer.extend({t.name: t for t in model.graph.initializer if t.name in used}.values())
    part.graph.sparse_initializer.extend(t for t in model.graph.sparse_initializer if t.values.name in used)
    part.graph.initializer.extend(numpy_helper.from_array(value, name) for name, value in (constants or {}).items())
    return part


def untyped(names: Iterable[str]) -> list[onnx.ValueInfoProto]:
    return [onnx.ValueInfoProto(name=name) for name in names]


def tidied(model: onnx.ModelProto) -> onnx.ModelProto:
    """Sorted, and with no declared type but the inputs', since others are often stale."""
    outputs = output_names(model)
    fed = set(input_names(model))
    inputs = [value for value in model.graph.input if value.name in fed]
    return make_part(model, needed_nodes(model.graph, outputs), inputs, untyped(outputs))


def inferred_types(model: onnx.ModelProto) -> dict[str, onnx.TypeProto]:
    """Whatever ONNX's own inference finds for a sorted model."""
    light = onnx.ModelProto(ir_version=model.ir_version, opset_import=model.opset_import, functions=model.functions)
    light.graph.node.extend(model.graph.node)
    light.graph.input.extend(model.graph.input)
    for tensor in model.graph.initializer:
        if len(tensor.dims) <= 1 and sum(tensor.dims) <= MOST_SHAPE_ELEMENTS:
            light.graph.initializer.append(tensor)
        else:
            light.graph.input.append(helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims))
    try:
        light = onnx.shape_inference.infer_shapes(light, data_prop=True)
    except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError):
        pass  # The inputs' types are still worth having.
    return {value.name: value.type for value in (*light.graph.value_info, *light.graph.input)}
