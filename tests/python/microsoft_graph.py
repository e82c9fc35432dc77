"""Graphs of ONNX Runtime's own operators, for which ONNX Runtime is the reference."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from node_graph import Array, NodeGraph


def int32(values: Any) -> Array:
    return np.array(values, np.int32)


class MicrosoftGraph(NodeGraph):
    def __init__(self, dtype: type = np.float32, opset: int = 21) -> None:
        super().__init__(opset)
        self.dtype = dtype
        self.random = np.random.default_rng(0)

    def normal(self, *shape: int, scale: float = 1) -> Array:
        return (self.random.standard_normal(shape) * scale).astype(self.dtype)

    def bytes(self, dtype: type[np.integer[Any]], *shape: int) -> Array:
        """Small enough that ONNX Runtime's sums of pairs cannot saturate on any CPU."""
        return self.random.integers(-60 if dtype == np.int8 else 0, 60, shape).astype(dtype)

    def floats(self, name: str, shape: Sequence[int], declared: Sequence[int | str] | None = None) -> str:
        return self.input(name, self.normal(*shape), declared)

    def own(self, op: str, *operands: str | Array, outputs: int = 1, **attributes: Any) -> list[str]:
        return self.multi(op, outputs, *operands, domain="com.microsoft", **attributes)

    def angles(self, positions: int, pairs: int) -> tuple[Array, Array]:
        angles = self.normal(positions, pairs, scale=3)
        return np.cos(angles), np.sin(angles)
