"""Describes a model's inputs and outputs as ONNX Runtime does: by the names that the file gives their sizes."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np

from ._ports import Port

if TYPE_CHECKING:
    from numpy.typing import NDArray

Size: TypeAlias = int | str | None

# Where ONNX's name for a type is not NumPy's with the underscore dropped.
_ONNX_TYPE_NAMES = {
    "float32": "float",
    "float64": "double",
    "float4_e2m1fn": "float4e2m1",
    "float8_e8m0fnu": "float8e8m0",
    "object": "string",
}


class NodeArg(NamedTuple):
    name: str
    type: str
    #: None stands for a size that is not fixed and has no name.
    shape: list[Size]


class ModelMetadata(NamedTuple):
    producer_name: str
    graph_name: str
    domain: str
    description: str
    graph_description: str
    version: int
    custom_metadata_map: dict[str, str]


class _Declared(NamedTuple):
    """As DeclaredValue in frontends/onnx/signature.h."""

    name: str
    element_type: str
    shape: list[Size] | None
    texts: list[str]
    keys: list[int | str]


def tensor_type(dtype: np.dtype[Any]) -> str:
    return f"tensor({_ONNX_TYPE_NAMES.get(dtype.name, dtype.name.replace('_', ''))})"


def _node_arg(port: Port, shape: Sequence[Size]) -> NodeArg:
    kind = f"seq({tensor_type(port.dtype)})" if port.is_sequence else tensor_type(port.dtype)
    return NodeArg(port.name, f"optional({kind})" if port.is_optional else kind, [] if port.is_sequence else [*shape])


def _presenter(output: _Declared) -> Callable[[NDArray[Any]], Any]:
    if output.keys:
        return lambda scores: [dict(zip(output.keys, row, strict=True)) for row in scores.tolist()]
    return np.array(output.texts, object).take


class Signature:
    """What a model's file declares."""

    def __init__(self, described: Mapping[str, Any]) -> None:
        inputs, defaulted, outputs = (
            [_Declared(*value) for value in described[part]] for part in ("inputs", "defaulted", "outputs")
        )
        self._inputs = {value.name: value.shape or [] for value in inputs}
        self._outputs = {value.name: value for value in outputs}
        self._size_names = {size for shape in self._inputs.values() for size in shape if isinstance(size, str)}
        #: The inputs that have an initializer.
        self.defaulted = {
            v.name: NodeArg(v.name, f"tensor({v.element_type.lower()})", v.shape or []) for v in defaulted
        }
        #: For each output of strings or of maps, what makes those from the library's numbers.
        self.presenters = {value.name: _presenter(value) for value in outputs if value.texts or value.keys}
        self.data_files: list[str] = described["data_files"]
        self.metadata = ModelMetadata(
            **described["descriptions"], version=described["version"], custom_metadata_map=described["metadata"]
        )

    def as_numbers(self, name: str, value: Any) -> Any:
        """What a library gives for the output that a session gives as `value`."""
        _, _, _, texts, keys = self._outputs[name]
        if keys:
            return np.array([[row[key] for key in keys] for row in value], np.float32).reshape(-1, len(keys))
        return np.vectorize(texts.index, [np.int64])(value) if texts else value

    def input(self, port: Port) -> NodeArg:
        return _node_arg(port, self._inputs.get(port.name, []))

    def output(self, port: Port) -> NodeArg:
        """A size that the compiler has found to be fixed comes first, since files often leave those open."""
        _, _, declared, texts, keys = self._outputs[port.name]
        if keys:
            return NodeArg(
                port.name, f"seq(map({'string' if isinstance(keys[0], str) else 'int64'},tensor(float)))", []
            )
        if texts:
            port = port._replace(dtype=np.dtype(object))
        if declared is not None and len(declared) != len(port.shape):
            return _node_arg(port, declared)
        found = [size if isinstance(size, int) or size in self._size_names else None for size in port.shape]
        pairs = zip(found, declared or found, strict=True)
        return _node_arg(port, [ours if isinstance(ours, int) or given is None else given for ours, given in pairs])
