"""torch.compile(module, backend="tensorkiln")."""

from __future__ import annotations

import operator
import threading
import warnings
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import torch
from torch._dynamo.backends.common import aot_autograd
from torch._guards import TracingContext
from torch.fx import GraphModule, Node
from torch.utils._pytree import tree_leaves

from .._error import Error
from ..dsl import _native
from .converters import find_converter
from .converters.movement import only_restrides
from .converters.registry import operator_name
from .emitter import stored_type
from .segments import Segment, ancestors, cut
from .walker import Refusal, origin_of

_OPTIONS = ("frozen", "target", "tuning_log", "schedules", "disabled_passes")
_MOST_REPORTED = 10


def compile_module(
    module: GraphModule, examples: Sequence[Any], *, options: Mapping[str, Any] | None = None, mode: str | None = None
) -> Callable[..., Any]:
    """The modes are those of PyTorch's own backend, and change nothing here."""
    settings = dict(options or {})
    if unknown := set(settings) - set(_OPTIONS):
        raise Error(f"the backend has no option {min(unknown)!r}\n  help: choose from {', '.join(_OPTIONS)}")
    results = [node.meta.get("example_value") for node in module.graph.output_node().all_input_nodes]
    if torch.is_grad_enabled() and any(getattr(each, "requires_grad", False) for each in tree_leaves(results)):
        warnings.warn(
            "tensorkiln computes no gradients, so this call runs in PyTorch"
            "\n  help: call the model under torch.no_grad()",
            RuntimeWarning,
            stacklevel=2,
        )
        return module.forward

    def compile_aten(lowered: GraphModule, _examples: Sequence[Any]) -> _Runner:
        return _Runner(lowered, TracingContext.get().fw_metadata.static_input_indices, settings)

    # Not the table for exported programs: autograd has already taken apart the composite operators in that.
    table = {op: rule for op, rule in torch._decomp.core_aten_decompositions().items() if find_converter(op) is None}
    return aot_autograd(fw_compiler=compile_aten, decompositions=table)(module, examples)  # type: ignore[no-any-return]


def _is_view(node: Node) -> bool:
    source = node.args[0] if node.target is operator.getitem else node
    return bool(getattr(source.target, "is_view", False))


def _obstacle(node: Node) -> str | None:
    """Why PyTorch must run the node, as far as that shows without converting it."""
    if node.target is operator.getitem:
        return None
    if find_converter(node.target) is None:
        return "it is not supported"
    if torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ()) and "attention" not in str(node.target):
        return "it draws from PyTorch's random numbers"
    if operator_name(node.target).startswith("aten.as_strided") and not only_restrides(node):
        return "it reads PyTorch's storage"
    for example in tree_leaves([each.meta.get("val") for each in (node, *node.all_input_nodes)]):
        if isinstance(example, torch.Tensor):
            if example.device.type != "cpu" or example.layout != torch.strided:
                return "it takes or gives a tensor that is not a dense one on the CPU"
            try:
                stored_type(example.dtype)
            except Error as fault:
                return str(fault).partition("\n")[0]
    return None


class _Runner:
    """Compiles at its first call, when the weights are at hand, and again without any that it finds changed."""

    _boxed_call = True  # aot_autograd then gives the arguments as one list.

    def __init__(self, module: GraphModule, weight_positions: Sequence[int], options: Mapping[str, Any]) -> None:
        self._module = module
        self._options = dict(options)
        self._is_frozen = self._options.pop("frozen", False)
        self._inputs = module.graph.find_nodes(op="placeholder")
        self._attributes = {
            node: operator.attrgetter(node.target)(module) for node in module.graph.find_nodes(op="get_attr")
        }
        self._obstacles = {
            node: why for node in module.graph.nodes if node.op == "call_function" and (why := _obstacle(node))
        }
        weights = [self._inputs[position] for position in weight_positions]
        self._fingerprints: dict[Node, Hashable] = {
            node: None for node in weights if _may_be_built_in(node.meta.get("val"))
        }
        self._steps: list[tuple[Segment | Node, list[Node]]] | None = None
        self._is_reported = False
        self._lock = threading.Lock()

    def __call__(self, arguments: list[Any]) -> Any:
        values = dict(zip(self._inputs, arguments, strict=True)) | self._attributes
        with self._lock:
            now = {node: self._fingerprint(values[node]) for node in self._fingerprints}
            if self._steps is None or now != self._fingerprints:
                kept = {node: mark for node, mark in now.items() if self._fingerprints[node] in (None, mark)}
                self._steps = self._plan({node: values[node] for node in kept})
                self._fingerprints = kept
            steps = self._steps
        for step, finished in steps:
            if isinstance(step, Segment):
                step.run(values)
            else:
                positional, named = torch.fx.node.map_arg((step.args, step.kwargs), values.__getitem__)
                values[step] = step.target(*positional, **named)
            for node in finished:
                del values[node]
        return torch.fx.node.map_arg(self._module.graph.output_node().args[0], values.__getitem__)

    def _fingerprint(self, weight: torch.Tensor) -> Hashable:
        if self._is_frozen:
            return weight.data_ptr(), 0 if weight.is_inference() else weight._version
        # A write through .data or NumPy leaves no other trace.
        return int(_native.checksum(weight.detach().contiguous().view(-1).view(torch.uint8).numpy()))

    def _plan(self, weights: dict[Node, torch.Tensor]) -> list[tuple[Segment | Node, list[Node]]]:
        """Each step, with the values that nothing reads after it."""
        graph = self._module.graph
        weights |= {node: value for node, value in self._attributes.items() if _may_be_built_in(value)}
        views = {node for node in graph.nodes if node.op == "call_function" and _is_view(node)}
        # These see which storage a tensor is a part of, so the views that they read must be real ones.
        observers = [node for node in self._obstacles if "stride" in str(node.target) or "storage" in str(node.target)]
        real_views = ancestors([graph.output_node(), *observers], views)
        while (steps := self._try_steps(real_views, weights)) is None:
            pass
        self._report()

        later = set(graph.output_node().all_input_nodes)
        plan = []
        for step in reversed(steps):
            read = step.inputs if isinstance(step, Segment) else step.all_input_nodes
            plan.append((step, [node for node in read if node not in later]))
            later.update(read)
        return plan[::-1]

    def _try_steps(self, views: set[Node], weights: dict[Node, torch.Tensor]) -> list[Segment | Node] | None:
        """Gives None if it has met more obstacles."""
        try:
            steps = cut(self._module.graph, views.union(self._obstacles), weights)
        except Refusal as refusal:
            node = refusal.node
            self._obstacles[node.args[0] if node.target is operator.getitem else node] = refusal.headline
            return None
        for segment in (step for step in steps if isinstance(step, Segment)):
            try:
                segment.compile(self._options)
            except Error as fault:
                self._obstacles |= dict.fromkeys(segment.nodes, str(fault).partition("\n")[0])
                return None
        return steps

    def _report(self) -> None:
        if self._is_reported or not self._obstacles:
            return
        self._is_reported = True
        lines = [
            f"  {operator_name(node.target)}{f' ({origin})' if (origin := origin_of(node)) else ''}: {why}"
            for node, why in self._obstacles.items()
        ]
        more = [f"  and {len(lines) - _MOST_REPORTED} more"] if len(lines) > _MOST_REPORTED else []
        headline = f"tensorkiln leaves {len(lines)} operator{'s' * (len(lines) > 1)} to PyTorch:"
        warnings.warn("\n".join([headline, *lines[:_MOST_REPORTED], *more]), RuntimeWarning, stacklevel=2)


def _may_be_built_in(weight: Any) -> bool:
    if not isinstance(weight, torch.Tensor) or weight.device.type != "cpu" or weight.layout != torch.strided:
        return False
    return all(isinstance(size, int) for size in weight.shape)
