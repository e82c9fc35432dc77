"""Cuts an FX graph into the parts that tensorkiln compiles, and the nodes between them that PyTorch runs."""

from __future__ import annotations

import operator
from collections.abc import Collection, Iterable, Mapping
from typing import Any

import numpy as np
import torch
from torch.fx import Node

from .. import dsl
from .._compile import compile
from .._model import Model
from .emitter import working_type
from .walker import Walker, size_key

_SCALARS = {"bool": (bool, torch.SymBool), "int64": (int, torch.SymInt), "float64": (float, torch.SymFloat)}


def _type_of(example: Any) -> str:
    if isinstance(example, torch.Tensor):
        return working_type(example.dtype)
    return next(name for name, kinds in _SCALARS.items() if isinstance(example, kinds))


def _memory_order(example: Any) -> list[int]:
    """The axes from the outermost in, since the code that reads the tensor was traced for its strides."""
    if not isinstance(example, torch.Tensor):
        return []
    strides = [stride if isinstance(stride, int) else stride.node.hint for stride in example.stride()]
    return list(range(example.dim())) if None in strides else sorted(range(example.dim()), key=lambda k: -strides[k])


def ancestors(nodes: Iterable[Node], among: Collection[Node]) -> set[Node]:
    """Those of `among` that the nodes read, directly or through others of them."""
    found: set[Node] = set()
    pending = list(nodes)
    while pending:
        new = [source for source in pending.pop().all_input_nodes if source in among and source not in found]
        found.update(new)
        pending += new
    return found


class Segment:
    """Nodes that become one library. Making one converts them, and may raise a Refusal."""

    def __init__(self, nodes: list[Node], outputs: list[Node], weights: Mapping[Node, torch.Tensor]) -> None:
        self.nodes, self.outputs = nodes, outputs
        self._walker: Walker | None = Walker()
        self._model: Model | None = None
        self._orders = [_memory_order(node.meta["val"]) for node in outputs]
        walker, own = self._walker, set(nodes)
        sources = list(dict.fromkeys(source for node in nodes for source in node.all_input_nodes if source not in own))
        self.inputs: list[Node] = []
        # Tensors first, whose shapes give most of the numbers.
        for source in sorted(sources, key=lambda node: not isinstance(node.meta.get("val"), torch.Tensor)):
            walker.values[source] = weights[source] if source in weights else self._declare(walker, source)
        for node in nodes:
            walker.convert(node)
        for position, (node, order) in enumerate(zip(outputs, self._orders, strict=True)):
            result = walker.graph.tensor(walker.value(node), _type_of(node.meta["val"]))
            walker.graph.output(f"output.{position}", walker.graph.transpose(result, order))

    def _declare(self, walker: Walker, node: Node) -> Any:
        graph, example = walker.graph, node.meta["val"]
        if isinstance(example, torch.SymInt) and size_key(example) in walker.sizes:
            return walker.sizes[size_key(example)]
        self.inputs.append(node)
        if isinstance(example, torch.Tensor):
            shape = [
                key if isinstance(key, int) else walker.sizes.setdefault(key, dsl.size(f"{node.name}_{axis}"))
                for axis, key in enumerate(map(size_key, example.shape))
            ]
            return graph.input(node.name, shape, _type_of(example))
        scalar = graph.input(node.name, [], _type_of(example))
        if scalar.dtype == "float64":
            return scalar
        return graph.to_size(scalar) == 1 if scalar.dtype == "bool" else graph.to_size(scalar)

    def compile(self, options: Mapping[str, Any]) -> None:
        assert self._walker is not None
        self._model, self._walker = compile(self._walker.graph, **options), None
        self._model._threads = torch.get_num_threads()

    def run(self, values: dict[Node, Any]) -> None:
        assert self._model is not None
        feeds = {}
        for node in self.inputs:
            value, dtype = values[node], _type_of(node.meta["val"])
            is_tensor = isinstance(value, torch.Tensor)
            feeds[node.name] = (
                value.to(getattr(torch, dtype)).contiguous().numpy(force=True) if is_tensor else np.array(value, dtype)
            )
        for node, order, array in zip(self.outputs, self._orders, self._model.run(feeds).values(), strict=True):
            example = node.meta["val"]
            if isinstance(example, torch.Tensor):
                values[node] = (
                    torch.from_numpy(array).to(example.dtype).permute([order.index(k) for k in range(len(order))])
                )
            else:
                values[node] = array.item()


def cut(graph: torch.fx.Graph, theirs: Collection[Node], weights: Mapping[Node, torch.Tensor]) -> list[Segment | Node]:
    """The steps of a run, with as few segments as the order of the nodes in `theirs` allows."""
    calls = [node for node in graph.nodes if node.op == "call_function"]
    # What follows from weights and sizes alone is repeated wherever it is read, so that it folds there.
    free = {
        node
        for node in graph.nodes
        if node in weights or isinstance(node.meta.get("val"), torch.SymInt) and node.op == "placeholder"
    }
    # Even stages are ours, and odd ones PyTorch's.
    stages: dict[Node, int] = {}
    last_of_theirs = 1
    for node in calls:
        earliest = max((stages.get(source, 0) for source in node.all_input_nodes), default=0)
        if node.target is operator.getitem and node.args[0] in stages:
            stages[node] = earliest
        elif node in theirs:
            stages[node] = last_of_theirs = max(earliest | 1, last_of_theirs)
        elif free.issuperset(node.all_input_nodes) and (node.users or not node.all_input_nodes):
            free.add(node)
        else:
            stages[node] = earliest + earliest % 2
    free.intersection_update(calls)

    groups = [
        [node for node in calls if stages.get(node) == stage] for stage in range(max(stages.values(), default=0) + 1)
    ]
    exports = [
        [node for node in group if any(stages.get(user) != stage for user in node.users)]
        for stage, group in enumerate(groups)
    ]
    # A segment with no result holds only assertions, which PyTorch can make.
    is_ours = [stage % 2 == 0 and bool(exports[stage]) for stage in range(len(groups))]
    in_pytorch = [node for node, stage in stages.items() if not is_ours[stage]]
    needed = ancestors([*in_pytorch, graph.output_node()], free)
    steps: list[Segment | Node] = [node for node in calls if node in needed]
    for group, outputs, compiles in zip(groups, exports, is_ours, strict=True):
        members = ancestors(group, free).union(group)
        steps += [Segment([node for node in calls if node in members], outputs, weights)] if compiles else group
    return steps
