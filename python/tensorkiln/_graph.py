"""Graph of kiln/graph.h."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from ._error import Error
from .dsl import _native, size
from .dsl._builder import GraphBuilder
from .dsl._compute import Size, Tensor, as_values, dtype_name, listed

if TYPE_CHECKING:
    from numpy.typing import DTypeLike

    from ._model import StrPath


class Graph(GraphBuilder):
    """A model built from the IR's operators and the DSL's computes, for `compile`, `tune` and `inspect`."""

    def __init__(self) -> None:
        super().__init__(_native.Graph())

    def input(self, name: str, shape: Sequence[Size | str], dtype: DTypeLike = "float32") -> Tensor:
        """A name or a `dsl.size` leaves an axis open. Axes of one name are equal."""
        sizes = [size(each) if isinstance(each, str) else each for each in listed(shape)]
        return Tensor(_native.graph_input(self, name, as_values(sizes), dtype_name(dtype)))

    def output(self, name: str, tensor: Tensor) -> None:
        if not isinstance(tensor, Tensor):
            raise Error(f"the output {name!r} must be a tensor, but is a {type(tensor).__name__}")
        _native.graph_output(self, name, tensor)

    def label(self, name: str, op_type: str, origin: str = "") -> None:
        """Errors, profiles and pages show the calls from here on as one node. `origin` says where it came from."""
        _native.graph_label(self, name, op_type, origin)

    def _save_graph(self, path: StrPath) -> None:
        _native.graph_save(self, path)
