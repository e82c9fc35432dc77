"""What a converter sees: Node of kiln/plugin.h."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from .. import _dsl
from .._error import Error
from ._compute import Size, Tensor, Value, as_size, dtype_name, listed
from ._schedule import Schedule

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, DTypeLike, NDArray


class Node:
    """An ONNX node, and the builder of what it becomes. It and its tensors are of use only while its converter runs.

    An attribute of another type is an error, and so is an absent one with no fallback. An absent list is empty.
    """

    def __init__(self, handle: object) -> None:
        self._handle = handle
        self.name: str = _dsl.node_name(self)
        self.op_type: str = _dsl.node_op_type(self)
        #: The version of the node's domain that the model imports.
        self.opset: int = _dsl.node_opset(self)
        self.input_count: int = _dsl.node_input_count(self)
        self.output_count: int = _dsl.node_output_count(self)

    def has_input(self, index: int) -> bool:
        return bool(_dsl.node_has_input(self, index))

    def input(self, index: int) -> Tensor:
        """A float16 or bfloat16 input arrives as float32, and float32 results then go back to its type."""
        return Tensor(_dsl.node_input(self, index))

    def has(self, attribute: str) -> bool:
        return bool(_dsl.node_has(self, attribute))

    def integer(self, attribute: str, fallback: int | None = None) -> int:
        return int(_dsl.node_integer(self, attribute, fallback))

    def real(self, attribute: str, fallback: float | None = None) -> float:
        return float(_dsl.node_real(self, attribute, fallback))

    def text(self, attribute: str, fallback: str | None = None) -> str:
        return str(_dsl.node_text(self, attribute, fallback))

    def integers(self, attribute: str) -> list[int]:
        return list(_dsl.node_integers(self, attribute))

    def reals(self, attribute: str) -> list[float]:
        return list(_dsl.node_reals(self, attribute))

    def texts(self, attribute: str) -> list[str]:
        return list(_dsl.node_texts(self, attribute))

    def tensor(self, attribute: str) -> Tensor:
        return Tensor(_dsl.node_tensor(self, attribute))

    def choice(self, attribute: str, choices: Sequence[str]) -> str:
        """A text attribute that must be one of `choices`. Absent, it is the first."""
        return str(_dsl.node_choice(self, attribute, listed(choices)))

    def allow_attributes(self, *known: str) -> None:
        """Refuses a node with an attribute that is not among these."""
        _dsl.node_allow_attributes(self, known)

    def values(self, tensor: Tensor) -> NDArray[np.float64] | None:
        """A tensor's elements, if it is a constant."""
        elements = _dsl.node_values(self, tensor)
        shape: Any = tensor.shape
        return None if elements is None else np.array(elements, np.float64).reshape(shape)

    def sizes(self, tensor: Tensor) -> list[Size]:
        """The elements of a short integer tensor as sizes, whether they are constant or known only at run time."""
        return [as_size(each) for each in _dsl.node_sizes(self, tensor)]

    def require(self, condition: Value | bool, message: str) -> None:
        """Refuses the model unless a condition on sizes holds. If that depends on the input, each run checks it."""
        _dsl.node_require(self, bool(condition) if isinstance(condition, np.bool_) else condition, message)

    def constant(self, elements: ArrayLike, dtype: DTypeLike = "float32") -> Tensor:
        array = np.asarray(elements)
        numbers = array.ravel().tolist()
        if array.dtype.kind not in "biuf" or (array.dtype.kind != "f" and any(float(x) != x for x in numbers)):
            raise Error("the elements of a constant must be numbers that a float64 holds exactly")
        return Tensor(_dsl.node_constant(self, numbers, array.shape, dtype_name(dtype)))

    def _operands(self, operands: Sequence[Tensor | float]) -> list[Tensor]:
        dtype = next((x.dtype for x in reversed(operands) if isinstance(x, Tensor) and x.dtype != "bool"), "float32")
        if "int" in dtype and any(isinstance(x, float) and not x.is_integer() for x in operands):
            raise Error(f"a fraction cannot be an operand beside a tensor of {dtype}\n  help: cast the tensor first")
        return [self.constant(x, dtype) if isinstance(x, int | float | np.number) else x for x in operands]

    def call(self, op: str, /, *operands: Tensor | float, **attributes: Any) -> Tensor:
        """Calls an operator of the IR. Elementwise ones broadcast, and a number takes the type of the tensors."""
        return Tensor(_dsl.node_call(self, op, self._operands(operands), attributes))

    def call_multi(self, op: str, /, *operands: Tensor | float, **attributes: Any) -> list[Tensor]:
        """The same for an operator with several results."""
        return [Tensor(each) for each in _dsl.node_call_multi(self, op, self._operands(operands), attributes)]

    def build(self, schedule: Schedule) -> list[Tensor]:
        """The outputs of `schedule`, computed by one kernel with its loops. Any other compute gets a default one."""
        return [Tensor(each) for each in _dsl.node_build(self, schedule)]

    def standard(self) -> list[Tensor]:
        """What the node would become without a plugin."""
        return [Tensor(each) for each in _dsl.node_standard(self)]
