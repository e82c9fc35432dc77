"""Says whether two values agree, and if not, where and by how much."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray

from . import graph
from .text import type_text

Values = Mapping[str, Any]

# For a model that computes in float32, in a narrower float, and in 8-bit integers. In the last, one value that rounds
# the other way moves a whole step, and every layer after it passes that on.
FLOAT32_RTOL, FLOAT16_RTOL, COARSE_RTOL = 1e-3, 1e-2, 5e-2
QUANTIZING = {
    *("QuantizeLinear", "QLinearConv", "QLinearMatMul"),
    *("DynamicQuantizeLinear", "DynamicQuantizeMatMul", "DynamicQuantizeLSTM"),
}
INT8_ACCURACY_LEVEL = 4
# Where two right answers are some way apart, a third may be so many times as far from either.
SPREADS = 3
MOST_SAMPLED = 100_000


def _quantizes(node: onnx.NodeProto) -> bool:
    levels = (attribute.i for attribute in node.attribute if attribute.name == "accuracy_level")
    return node.op_type in QUANTIZING or INT8_ACCURACY_LEVEL in levels


@dataclass(frozen=True)
class Tolerance:
    """Floats agree if |got - expected| <= atol + rtol * |expected|. Integers must be equal."""

    rtol: float
    #: None for rtol times the median size of the expected tensor's nonzero elements.
    atol: float | None = None
    #: How far 8-bit integers may be apart, where they are rounded floats.
    steps: int = 0

    @staticmethod
    def of(
        model: onnx.ModelProto, rtol: float | None = None, atol: float | None = None, is_offloaded: bool = False
    ) -> "Tolerance":
        graphs = list(graph.nested(graph.inlined(model).graph))
        nodes = [node for body in graphs for node in body.node]
        types = {t.data_type for body in graphs for t in body.initializer}
        types |= {v.type.tensor_type.elem_type for v in model.graph.input}
        types |= {a.i for node in nodes if node.op_type == "Cast" for a in node.attribute if a.name == "to"}
        is_quantized = any(map(_quantizes, nodes))
        if rtol is None and (is_quantized or is_offloaded or onnx.TensorProto.BFLOAT16 in types):
            rtol = COARSE_RTOL
        elif rtol is None:
            rtol = FLOAT16_RTOL if onnx.TensorProto.FLOAT16 in types else FLOAT32_RTOL
        return Tolerance(rtol, atol, int(is_quantized))

    def absolute(self, expected: NDArray[Any]) -> float:
        if self.atol is not None:
            return self.atol
        sizes = np.abs(expected[np.isfinite(expected) & (expected != 0)])
        return self.rtol * float(np.median(sizes[:: sizes.size // MOST_SAMPLED + 1])) if sizes.size else 1e-7


@dataclass(frozen=True)
class Comparison:
    agrees: bool
    #: The largest absolute difference; None if types or shapes differ.
    largest_difference: float | None
    text: str


def is_float(array: NDArray[Any]) -> bool:
    return "float" in array.dtype.name


def widened(array: NDArray[Any]) -> NDArray[Any]:
    """NumPy computes only with its own floats."""
    return array if array.dtype in (np.float32, np.float64) else array.astype(np.float32)


def _compare_arrays(got: NDArray[Any], expected: NDArray[Any], tolerance: Tolerance) -> Comparison:
    shape = expected.shape
    got, expected = got.ravel(), expected.ravel()
    if is_float(expected):
        got, expected = widened(got), widened(expected)
        with np.errstate(invalid="ignore", over="ignore"):
            same = (got == expected) | (np.isnan(got) & np.isnan(expected))
            distance = np.nan_to_num(np.where(same, 0, np.abs(got - expected)), nan=np.inf, posinf=np.inf)
            allowed = tolerance.absolute(expected) + tolerance.rtol * np.abs(expected)
            wrong = ~same & ((distance > allowed) | np.isinf(distance))
    elif expected.dtype.kind in "OSU":
        distance = wrong = got != expected
    else:
        distance = np.abs(got.astype(np.float64) - expected.astype(np.float64))
        is_rounded = tolerance.steps > 0 and expected.dtype in (np.int8, np.uint8)
        wrong = distance > tolerance.steps if is_rounded else got != expected
    largest = float(distance.max(initial=0))
    if not wrong.any():
        return Comparison(True, largest, f"agrees, to within {largest:.2g}" if largest else "is identical")
    worst = int(np.argmax(np.where(wrong, distance, -1)))
    position = [int(index) for index in np.unravel_index(worst, shape)]
    return Comparison(
        False,
        largest,
        f"differs in {int(wrong.sum()):,} of {wrong.size:,} elements; "
        f"most at {position}, with {got[worst]!s} for {expected[worst]!s}",
    )


def compare(got: Any, expected: Any, tolerance: Tolerance) -> Comparison:
    """Takes arrays, lists of them, and None for an absent optional."""
    if type_text(got) != type_text(expected):
        return Comparison(False, None, f"is {type_text(got)} instead of {type_text(expected)}")
    if expected is None:
        return Comparison(True, 0.0, "is absent")
    if not isinstance(expected, list):
        return _compare_arrays(np.asarray(got), np.asarray(expected), tolerance)
    items = [compare(a, b, tolerance) for a, b in zip(got, expected, strict=True)]
    for index, item in enumerate(items):
        if not item.agrees:
            return Comparison(False, item.largest_difference, f"has an item, {index}, that {item.text}")
    return max(items, key=lambda item: item.largest_difference or 0, default=Comparison(True, 0.0, "is identical"))


def disagreements(got: Values, expected: Values, tolerance: Tolerance) -> dict[str, Comparison]:
    found = {name: compare(value, expected[name], tolerance) for name, value in got.items()}
    return {name: comparison for name, comparison in found.items() if not comparison.agrees}
