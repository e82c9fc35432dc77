"""What a converter sees: Node of kiln/plugin.h."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from . import _native
from ._builder import GraphBuilder, attributes_of
from ._compute import Size, Tensor, Value, listed

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

OnnxInput: TypeAlias = "Tensor | ArrayLike | Sequence[Size] | None"


class Node(GraphBuilder):
    """An ONNX node, and the builder of what it becomes. It and its tensors are of use only while its converter runs.

    An attribute of another type is an error, and so is an absent one with no fallback. An absent list is empty.
    """

    def __init__(self, handle: object) -> None:
        super().__init__(handle)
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

    def onnx(self, op_type: str, /, *inputs: OnnxInput, opset: int = 22, **attributes: Any) -> Tensor:
        """What an operator of ONNX makes of these inputs, which may be arrays or lists. None leaves one out."""
        return self.onnx_multi(op_type, 1, *inputs, opset=opset, **attributes)[0]

    def onnx_multi(
        self, op_type: str, outputs: int, /, *inputs: OnnxInput, opset: int = 22, **attributes: Any
    ) -> list[Tensor]:
        """The same for an operator with several outputs."""

        def as_tensor(given: Any) -> Tensor | None:
            if given is None or isinstance(given, Tensor):
                return given
            if isinstance(given, list | tuple) and any(isinstance(each, Value) for each in given):
                return self.from_sizes(given)
            array = np.asarray(given)
            has_type = isinstance(given, np.ndarray | np.generic) or array.dtype != np.float64
            return self.constant(array, array.dtype if has_type else "float32")

        results = _native.node_onnx(self, op_type, [*map(as_tensor, inputs)], attributes_of(attributes), outputs, opset)
        return [Tensor(each) for each in results]

    def standard(self) -> list[Tensor]:
        """What the node would become without a plugin."""
        return [Tensor(each) for each in _native.node_standard(self)]
