"""Replaces an If with the branch that particular inputs take, so that the tensors inside it can be outputs."""

import copy
from collections.abc import Callable

import numpy as np
import onnx
from onnx import helper

from . import graph
from .compare import Values
from .reference import Reference


def _rename(body: onnx.GraphProto, names: dict[str, str]) -> None:
    for inner in graph.nested(body):
        for value in (*inner.input, *inner.output, *inner.initializer, *(s.values for s in inner.sparse_initializer)):
            value.name = names.get(value.name, value.name)
        for node in inner.node:
            node.input[:] = [names.get(name, name) for name in node.input]
            node.output[:] = [names.get(name, name) for name in node.output]


def _holds(model: onnx.ModelProto, condition: str, feeds: Values, reference: Reference) -> bool:
    if condition not in feeds:
        nodes = graph.needed_nodes(model.graph, [condition])
        part = graph.make_part(model, nodes, model.graph.input, graph.untyped([condition]))
        feeds = reference.run(part, feeds, fall_back=False)
    return bool(np.all(feeds[condition]))


def _with_branch(model: onnx.ModelProto, index: int, which: str) -> onnx.ModelProto:
    nodes = list(model.graph.node)
    choice = nodes[index]
    body = copy.deepcopy(next(attribute.g for attribute in choice.attribute if attribute.name == which))
    _rename(body, {name: f"{name}/{which}_{index}" for name in graph.own_names(body) & graph.own_names(model.graph)})
    pairs = zip(body.output, choice.output, strict=True)
    nodes[index : index + 1] = [*body.node, *(helper.make_node("Identity", [a.name], [b]) for a, b in pairs if b)]
    flat = graph.make_part(model, nodes, model.graph.input, model.graph.output)
    flat.graph.initializer.extend(body.initializer)
    flat.graph.sparse_initializer.extend(body.sparse_initializer)
    return flat


def as_taken(
    model: onnx.ModelProto, feeds: Values, reference: Reference, matters: Callable[[onnx.NodeProto], bool]
) -> onnx.ModelProto:
    """With no functions, and no If around a node that `matters`. The model must be sorted."""

    def hides(node: onnx.NodeProto) -> bool:
        bodies = (inner for body in graph.subgraphs(node) for inner in graph.nested(body))
        return node.op_type == "If" and any(matters(inner) for body in bodies for inner in body.node)

    model = graph.inlined(model)
    while (index := next((i for i, node in enumerate(model.graph.node) if hides(node)), None)) is not None:
        holds = _holds(model, model.graph.node[index].input[0], feeds, reference)
        model = _with_branch(model, index, "then_branch" if holds else "else_branch")
    return model
