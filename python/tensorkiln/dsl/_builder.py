"""GraphBuilder of kiln/graph.h."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from .._error import Error
from . import _native
from ._compute import Size, Tensor, Value, as_size, as_value, as_values, dtype_name
from ._schedule import Schedule

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, DTypeLike, NDArray


def attributes_of(given: dict[str, Any]) -> dict[str, object]:
    def parts(name: str, value: Any) -> object:
        if isinstance(value, str | type | np.dtype):
            return dtype_name(value)
        try:
            return as_values(list(value)) if hasattr(value, "__len__") else as_value(value)
        except (Error, TypeError) as fault:
            raise Error(
                f"the attribute {name!r} must be a number, a size, a list of those or a word\n  note: {fault}"
            ) from None

    return {name: _native.Attribute(parts(name, value)) for name, value in given.items()}


class GraphBuilder:
    """What a `tensorkiln.Graph` and a converter's node have in common."""

    def __init__(self, handle: object) -> None:
        self._handle = handle

    def values(self, tensor: Tensor) -> NDArray[np.float64] | None:
        """A tensor's elements, if it is a constant."""
        elements = _native.graph_values(self, tensor)
        shape: Any = tensor.shape
        return None if elements is None else np.array(elements, np.float64).reshape(shape)

    def sizes(self, tensor: Tensor) -> list[Size]:
        """The elements of a short integer tensor as sizes, whether they are constant or known only at run time."""
        return [as_size(each) for each in _native.graph_sizes(self, tensor)]

    def require(self, condition: Value | bool, message: str) -> None:
        """Refuses the model unless a condition on sizes holds. If that depends on the input, each run checks it."""
        _native.graph_require(
            self, as_value(bool(condition) if isinstance(condition, np.bool_) else condition), message
        )

    def constant(self, elements: ArrayLike, dtype: DTypeLike = "float32") -> Tensor:
        array = np.asarray(elements)
        if array.dtype.name == dtype_name(dtype) and array.dtype.isnative and not array.dtype.hasobject:
            data = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
            return Tensor(_native.graph_constant_from_bytes(self, data, array.shape, array.dtype.name))
        numbers = tuple(array.ravel().tolist())
        if array.dtype.kind not in "biuf" or (array.dtype.kind != "f" and any(float(x) != x for x in numbers)):
            raise Error("the elements of a constant must be numbers that a float64 holds exactly")
        return Tensor(_native.graph_constant(self, numbers, array.shape, dtype_name(dtype)))

    def from_sizes(self, sizes: Sequence[Size]) -> Tensor:
        """The reverse of `sizes`: an int64 tensor of rank 1."""
        return Tensor(_native.graph_from_sizes(self, as_values(sizes)))

    def _operands(self, operands: Sequence[Tensor | float]) -> list[Tensor]:
        dtype = next((x.dtype for x in reversed(operands) if isinstance(x, Tensor) and x.dtype != "bool"), "float32")
        if strays := [x for x in operands if not isinstance(x, Tensor | int | float | np.number)]:
            raise Error(
                f"an operand must be a tensor or a number, not a {type(strays[0]).__name__}"
                "\n  help: make a tensor of an array with `constant`"
            )
        if "int" in dtype and any(isinstance(x, float) and not x.is_integer() for x in operands):
            raise Error(
                f"a fraction cannot be an operand beside a tensor of {dtype}"
                "\n  help: cast the tensor first, or give the number a type with `constant`"
            )
        return [self.constant(x, dtype) if isinstance(x, int | float | np.number) else x for x in operands]

    def call(self, op: str, /, *operands: Tensor | float, **attributes: Any) -> Tensor:
        """Calls an operator of the IR. Elementwise ones broadcast, and a number takes the type of the tensors."""
        return Tensor(_native.graph_call(self, op, self._operands(operands), attributes_of(attributes)))

    def call_multi(self, op: str, /, *operands: Tensor | float, **attributes: Any) -> list[Tensor]:
        """The same for an operator with several results."""
        return [
            Tensor(each)
            for each in _native.graph_call_multi(self, op, self._operands(operands), attributes_of(attributes))
        ]

    def build(self, schedule: Schedule) -> list[Tensor]:
        """The outputs of `schedule`, computed by one kernel with its loops. Any other compute gets a default one."""
        return [Tensor(each) for each in _native.graph_build(self, schedule)]
