"""What a converter sees: Node of kiln/plugin.h."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from .._error import Error
from . import _native
from ._compute import Size, Tensor, Value, as_size, as_value, as_values, dtype_name, listed
from ._schedule import Schedule

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, DTypeLike, NDArray


def _attributes(given: dict[str, Any]) -> dict[str, object]:
    def parts(value: Any) -> object:
        if isinstance(value, str | type | np.dtype):
            return dtype_name(value)
        return as_values(value) if hasattr(value, "__len__") else as_value(value)

    return {name: _native.Attribute(parts(value)) for name, value in given.items()}


class Node:
    """An ONNX node, and the builder of what it becomes. It and its tensors are of use only while its converter runs.

    An attribute of another type is an error, and so is an absent one with no fallback. An absent list is empty.
    """

    def __init__(self, handle: object) -> None:
        self._handle = handle
        self.name: str = _native.node_name(self)
        self.op_type: str = _native.node_op_type(self)
        #: The version of the node's domain that the model imports.
        self.opset: int = _native.node_opset(self)
        self.input_count: int = _native.node_input_count(self)
        self.output_count: int = _native.node_output_count(self)

    def has_input(self, index: int) -> bool:
        return bool(_native.node_has_input(self, index))

    def input(self, index: int) -> Tensor:
        """A float16 or bfloat16 input arrives as float32, and float32 results then go back to its type."""
        return Tensor(_native.node_input(self, index))

    def has(self, attribute: str) -> bool:
        return bool(_native.node_has(self, attribute))

    def integer(self, attribute: str, fallback: int | None = None) -> int:
        return int(_native.node_integer(self, attribute, fallback))

    def real(self, attribute: str, fallback: float | None = None) -> float:
        return float(_native.node_real(self, attribute, fallback))

    def text(self, attribute: str, fallback: str | None = None) -> str:
        return str(_native.node_text(self, attribute, fallback))

    def integers(self, attribute: str) -> list[int]:
        return list(_native.node_integers(self, attribute))

    def reals(self, attribute: str) -> list[float]:
        return list(_native.node_reals(self, attribute))

    def texts(self, attribute: str) -> list[str]:
        return list(_native.node_texts(self, attribute))

    def tensor(self, attribute: str) -> Tensor:
        return Tensor(_native.node_tensor(self, attribute))

    def choice(self, attribute: str, choices: Sequence[str]) -> str:
        """A text attribute that must be one of `choices`. Absent, it is the first."""
        return str(_native.node_choice(self, attribute, listed(choices)))

    def allow_attributes(self, *known: str) -> None:
        """Refuses a node with an attribute that is not among these."""
        _native.node_allow_attributes(self, known)

    def values(self, tensor: Tensor) -> NDArray[np.float64] | None:
        """A tensor's elements, if it is a constant."""
        elements = _native.node_values(self, tensor)
        shape: Any = tensor.shape
        return None if elements is None else np.array(elements, np.float64).reshape(shape)

    def sizes(self, tensor: Tensor) -> list[Size]:
        """The elements of a short integer tensor as sizes, whether they are constant or known only at run time."""
        return [as_size(each) for each in _native.node_sizes(self, tensor)]

    def require(self, condition: Value | bool, message: str) -> None:
        """Refuses the model unless a condition on sizes holds. If that depends on the input, each run checks it."""
        _native.node_require(self, as_value(bool(condition) if isinstance(condition, np.bool_) else condition), message)

    def constant(self, elements: ArrayLike, dtype: DTypeLike = "float32") -> Tensor:
        array = np.asarray(elements)
        numbers = tuple(array.ravel().tolist())
        if array.dtype.kind not in "biuf" or (array.dtype.kind != "f" and any(float(x) != x for x in numbers)):
            raise Error("the elements of a constant must be numbers that a float64 holds exactly")
        return Tensor(_native.node_constant(self, numbers, array.shape, dtype_name(dtype)))

    def _operands(self, operands: Sequence[Tensor | float]) -> list[Tensor]:
        dtype = next((x.dtype for x in reversed(operands) if isinstance(x, Tensor) and x.dtype != "bool"), "float32")
        if strays := [x for x in operands if not isinstance(x, Tensor | int | float | np.number)]:
            raise Error(
                f"an operand must be a tensor or a number, not a {type(strays[0]).__name__}"
                "\n  help: make a tensor of an array with node.constant"
            )
        if "int" in dtype and any(isinstance(x, float) and not x.is_integer() for x in operands):
            raise Error(
                f"a fraction cannot be an operand beside a tensor of {dtype}"
                "\n  help: cast the tensor first, or give the number a type with node.constant"
            )
        return [self.constant(x, dtype) if isinstance(x, int | float | np.number) else x for x in operands]

    def call(self, op: str, /, *operands: Tensor | float, **attributes: Any) -> Tensor:
        """Calls an operator of the IR. Elementwise ones broadcast, and a number takes the type of the tensors."""
        return Tensor(_native.node_call(self, op, self._operands(operands), _attributes(attributes)))

    def call_multi(self, op: str, /, *operands: Tensor | float, **attributes: Any) -> list[Tensor]:
        """The same for an operator with several results."""
        return [
            Tensor(each)
            for each in _native.node_call_multi(self, op, self._operands(operands), _attributes(attributes))
        ]

    def build(self, schedule: Schedule) -> list[Tensor]:
        """The outputs of `schedule`, computed by one kernel with its loops. Any other compute gets a default one."""
        return [Tensor(each) for each in _native.node_build(self, schedule)]

    def standard(self) -> list[Tensor]:
        """What the node would become without a plugin."""
        return [Tensor(each) for each in _native.node_standard(self)]
