"""Describes a model's inputs and outputs as ONNX Runtime does: by the names that the file gives their sizes."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

from ._compile import source_of
from ._ports import Port

if TYPE_CHECKING:
    from ._compiler import DeclaredValue

Size: TypeAlias = int | str | None

# Where ONNX's name for a type is not NumPy's with the underscore dropped.
_ONNX_TYPE_NAMES = {
    "float32": "float",
    "float64": "double",
    "float4_e2m1fn": "float4e2m1",
    "float8_e8m0fnu": "float8e8m0",
}


class NodeArg(NamedTuple):
    name: str
    type: str
    #: None stands for a size that is not fixed and has no name.
    shape: list[Size]


def _node_arg(port: Port, shape: Sequence[Size]) -> NodeArg:
    kind = f"tensor({_ONNX_TYPE_NAMES.get(port.dtype.name, port.dtype.name.replace('_', ''))})"
    kind = f"seq({kind})" if port.is_sequence else kind
    return NodeArg(port.name, f"optional({kind})" if port.is_optional else kind, [] if port.is_sequence else [*shape])


def _shapes(values: Sequence[DeclaredValue]) -> dict[str, list[Size]]:
    return {value.name: value.shape for value in values if value.shape is not None}


class Signature:
    """What a model's file declares."""

    def __init__(self, model: Any) -> None:
        from . import _compiler  # This loads Halide and LLVM.

        with ExitStack() as stack:
            declared = _compiler.signature(*source_of(model, stack))
        self._inputs, self._outputs = _shapes(declared.inputs), _shapes(declared.outputs)
        self._size_names = {size for shape in self._inputs.values() for size in shape if isinstance(size, str)}
        #: The inputs that have an initializer.
        self.defaulted = {
            v.name: NodeArg(v.name, f"tensor({v.element_type.lower()})", v.shape or []) for v in declared.defaulted
        }

    def input(self, port: Port) -> NodeArg:
        return _node_arg(port, self._inputs.get(port.name, []))

    def output(self, port: Port) -> NodeArg:
        """A size that the compiler has found to be fixed comes first, since files often leave those open."""
        declared = self._outputs.get(port.name)
        if declared is not None and len(declared) != len(port.shape):
            return _node_arg(port, declared)
        found = [size if isinstance(size, int) or size in self._size_names else None for size in port.shape]
        pairs = zip(found, declared or found, strict=True)
        return _node_arg(port, [ours if isinstance(ours, int) or given is None else given for ours, given in pairs])
