"""Graph of kiln/graph.h."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from .dsl import _native, size
from .dsl._builder import GraphBuilder
from .dsl._compute import Size, Tensor, as_values, dtype_name, listed

if TYPE_CHECKING:
    from numpy.typing import DTypeLike


class Graph(GraphBuilder):
    """A model built from the IR's operators and the DSL's computes, for `compile`, `tune` and `inspect`."""

    def __init__(self) -> None:
        super().__init__(_native.Graph())

    def input(self, name: str, shape: Sequence[Size | str], dtype: DTypeLike = "float32") -> Tensor:
        """A name or a `dsl.size` leaves an axis open. Axes of one name are equal."""
        sizes = [size(each) if isinstance(each, str) else each for each in listed(shape)]
        return Tensor(_native.graph_input(self, name, as_values(sizes), dtype_name(dtype)))

    def output(self, name: str, tensor: Tensor) -> None:
        _native.graph_output(self, name, tensor)

    def label(self, name: str, op_type: str, origin: str = "") -> None:
        """Errors, profiles and pages show the calls from here on as one node. `origin` says where it came from."""
        _native.graph_label(self, name, op_type, origin)

    def _save_graph(self, path: str) -> None:
        _native.graph_save(self, path)
