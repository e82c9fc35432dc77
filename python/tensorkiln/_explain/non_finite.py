"""Follows a NaN or an infinity back from an output to the node that made it."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import numpy_helper

from . import graph
from .compare import Values, is_float, widened
from .text import quote

TESTS: dict[str, Callable[[NDArray[Any]], NDArray[Any]]] = {"NaN": np.isnan, "inf": np.isinf}


def _floats(value: Any) -> Iterator[NDArray[Any]]:
    items = value if isinstance(value, list) else [] if value is None else [value]
    return (widened(item) for item in items if is_float(item))


def count(kind: str, value: Any) -> int:
    return sum(int(TESTS[kind](item).sum()) for item in _floats(value))


def is_finite(values: Values) -> bool:
    return not any(count(kind, value) for kind in TESTS for value in values.values())


def _range_text(name: str, value: Any) -> str | None:
    finite = np.concatenate([item[np.isfinite(item)] for item in _floats(value)] or [np.empty(0)])
    if not finite.size:
        return None
    zeros = f", with {int((finite == 0).sum()):,} zeros" if (finite == 0).any() else ""
    return f"{quote(name)} lies between {finite.min():.6g} and {finite.max():.6g}{zeros}"


def origins(model: onnx.ModelProto, values: Values) -> list[dict[str, Any]]:
    """Where each kind that reaches an output starts. `values` has the inputs, and the tensors of the sorted model.

    One that reaches no output, such as the -inf of an attention mask, is there on purpose.
    """
    nodes = list(model.graph.node)
    producers = {name: index for index, node in enumerate(nodes) for name in graph.writes(node)}
    weights = {tensor.name: tensor for tensor in model.graph.initializer}

    def value(name: str) -> Any:
        return numpy_helper.to_array(weights[name]) if name in weights else values.get(name)

    def earliest(kind: str, ends: list[str]) -> str | None:
        seen = {name for name in ends if count(kind, value(name))}
        stack = sorted(seen)
        while stack:
            if (name := stack.pop()) in producers:
                found = {n for n in graph.reads(nodes[producers[name]]) if n not in seen and count(kind, value(n))}
                seen |= found
                stack += found
        return min(sorted(seen), key=lambda name: producers.get(name, -1), default=None)

    reports = []
    ends = graph.output_names(model)
    for kind in TESTS:
        if (name := earliest(kind, ends)) is None:
            continue
        report: dict[str, Any] = {"kind": kind, "tensor": name, "count": count(kind, value(name)), "node": None}
        if name in producers:
            node = nodes[producers[name]]
            ends = ends + graph.reads(node)  # A NaN often comes of an earlier infinity.
            ranges = [text for read in graph.reads(node) if (text := _range_text(read, value(read)))]
            report |= {"node": graph.node_name(node), "op": node.op_type, "place": graph.describe(node)}
        else:
            ranges = []
            report["place"] = f"the {'weight' if name in weights else 'input'} {quote(name)}"
        reports.append(report | {"operands": ranges})
    return reports
