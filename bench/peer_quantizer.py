"""ONNX Runtime's static quantizer, as its guide recommends: QDQ, uint8 activations, and a scale for each channel."""

import logging
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Any

import onnx
import onnx.version_converter

from entrants import Feeds

# The first in which DequantizeLinear takes a scale for each channel.
LEAST_OPSET = 13


def load_for_quantizing(path: Path) -> onnx.ModelProto:
    logging.disable(logging.WARNING)  # The quantizer's advice would bury the results.
    model = onnx.load(path)
    if max(entry.version for entry in model.opset_import if not entry.domain) >= LEAST_OPSET:
        return model
    return onnx.version_converter.convert_version(model, LEAST_OPSET)


def nodes_after_last(graph: onnx.GraphProto, operators: Collection[str]) -> list[str]:
    """Those that lead to none of `operators`, such as a detector's decoding. Nodes without a name are given one."""
    needed: set[str] = set()
    names = []
    for index, node in reversed(list(enumerate(graph.node))):
        node.name = node.name or f"node_{index}"
        if node.op_type in operators or needed.intersection(node.output):
            needed.update(node.input)
        else:
            names.append(node.name)
    return names


def quantize_static(
    model: onnx.ModelProto, output: Path, samples: Iterable[Feeds], exclude: list[str], method: str = "MinMax"
) -> None:
    from onnxruntime import quantization

    remaining = iter(samples)

    class Reader(quantization.CalibrationDataReader):  # type: ignore[misc]
        def get_next(self) -> Any:
            return next(remaining, None)

    quantization.quantize_static(
        model,
        output,
        Reader(),
        per_channel=True,
        activation_type=quantization.QuantType.QUInt8,
        calibrate_method=quantization.CalibrationMethod[method],
        nodes_to_exclude=exclude,
    )
