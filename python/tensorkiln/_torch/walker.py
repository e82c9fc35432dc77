"""Converts the nodes of an FX graph, one at a time."""

from __future__ import annotations

import os
import re
from collections.abc import Hashable
from typing import Any

import torch
from torch.fx import Node

from .._error import Error
from ..dsl import Tensor
from ..dsl._compute import Size
from .converters import find_converter
from .converters.registry import operator_name
from .emitter import Emitter, same

_TORCH_FOLDER = os.path.dirname(torch.__file__) + os.sep
_FRAME = re.compile(r'File "(.*)", line (\d+), in .*(?:\n(?!\s*File ") *(.*))?')
_REWRITE = "write that line with other operators, or use torch.compile, which leaves such a node to PyTorch"
_REMEDIES = {
    "cond": "compute both sides and choose with torch.where, or export each side by itself",
    "while_loop": "unroll the loop, or export its body and loop around the compiled model",
}


class Refusal(Error):
    def __init__(self, node: Node, reason: str) -> None:
        headline, _, rest = reason.partition("\n")
        lines = [headline, f'  --> node "{node_name(node)}" ({operator_name(node.target)})']
        if origin := origin_of(node):
            lines.append(f"  note: it comes from {origin}")
        if (frame := _own_frame(node)) and frame[2]:
            lines.append(f"          {frame[2]}")
        lines += [line for line in rest.splitlines() if not line.startswith("  --> ")]
        super().__init__("\n".join(lines))
        self.node, self.headline = node, headline


def _module_path(node: Node) -> str:
    path = next(reversed(node.meta.get("nn_module_stack", {}).values()), ("",))[0]
    # Dynamo gives an expression, such as L['self']._modules['body'][0].
    path = re.sub(r"^[LG]\['\w+'\]|\._modules\b", "", path)
    return re.sub(r"\['?(\w+)'?\]", r".\1", path).lstrip(".")


def _own_frame(node: Node) -> tuple[str, str, str] | None:
    """The file, line and text of the innermost call that is not inside PyTorch."""
    frames = _FRAME.findall(node.meta.get("stack_trace") or "")
    own = [frame for frame in frames if not frame[0].startswith(_TORCH_FOLDER) and "-packages/torch/" not in frame[0]]
    return next(reversed(own or frames), None)


def node_name(node: Node) -> str:
    """Profiles and the errors of a run show nothing else, so it has the source line too."""
    name = f"{path}/{node.name}" if (path := _module_path(node)) else str(node.name)
    return f"{name}@{os.path.basename(frame[0])}:{frame[1]}" if (frame := _own_frame(node)) else name


def origin_of(node: Node) -> str:
    parts = [f"module {path}"] if (path := _module_path(node)) else []
    if frame := _own_frame(node):
        parts.append(f"{'at ' if parts else ''}{frame[0]}:{frame[1]}")
    return ", ".join(parts)


def unknown_operator(node: Node) -> Refusal:
    name = operator_name(node.target)
    return Refusal(node, f"the PyTorch operator {name} is not supported\n  help: {_REMEDIES.get(name, _REWRITE)}")


def size_key(size: int | torch.SymInt) -> Any:
    """An int, or else the SymPy expression that PyTorch knows the size by."""
    if isinstance(size, int):
        return size
    return int(size.node.expr) if size.node.expr.is_number else size.node.expr


def _arguments(node: Node) -> list[Any]:
    """All those of the operator's schema, in its order."""
    if not hasattr(node.target, "_schema"):
        return list(node.args)
    rest = node.target._schema.arguments[len(node.args) :]
    return [*node.args, *(node.kwargs.get(formal.name, formal.default_value) for formal in rest)]


class Walker:
    def __init__(self) -> None:
        self.graph = Emitter()
        #: What each node has become. A torch.Tensor is a weight that nothing has read yet.
        self.values: dict[Node, Any] = {}
        #: Our spelling of each open size, by its `size_key`.
        self.sizes: dict[Any, Size] = {}
        self._weights: dict[Hashable, Tensor] = {}

    def value(self, node: Node) -> Any:
        value = self.values[node]
        if not isinstance(value, torch.Tensor):
            return value
        key = (value.data_ptr(), value.shape, value.stride(), value.dtype) if value.layout == torch.strided else node
        if key not in self._weights:
            self._weights[key] = self.graph.weight(value)
        return self._weights[key]

    def convert(self, node: Node) -> None:
        converter = find_converter(node.target)
        if converter is None:
            raise unknown_operator(node)
        self.graph.node = node
        self.graph.label(node_name(node), operator_name(node.target).removeprefix("aten."), origin_of(node))
        try:
            result = converter(self.graph, torch.fx.node.map_arg(_arguments(node), self.value))
            self.values[node] = self._respelt(result, node.meta.get("val"))
        except Error as fault:
            raise Refusal(node, str(fault)) from None
        except (TypeError, ValueError, LookupError, ArithmeticError) as fault:
            # ATen allows more than any converter foresees, such as a size where a number is usual.
            raise Refusal(node, f"the operator is not supported with these arguments\n  help: {_REWRITE}") from fault

    def _respelt(self, result: Any, example: Any) -> Any:
        """Gives one spelling to sizes that PyTorch has proved equal, such as min(n, 512) and n.

        Otherwise each broadcast between them would be decided at run time. A guard checks the proof, which may rest
        on a size not being 0 or 1.
        """
        if not isinstance(result, Tensor) or not isinstance(example, torch.Tensor):
            return result
        shape = []
        for own, key in zip(result.shape, map(size_key, example.shape), strict=True):
            size = key if isinstance(key, int) else self.sizes.setdefault(key, own)
            if not same(own, size):
                self.graph.require(own == size, "the sizes of the inputs are not among those that PyTorch traced for")
            shape.append(own if isinstance(own, int) else size)
        return self.graph.corner(result, shape)
