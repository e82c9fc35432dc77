"""ONNX's own tests, which its package generates in a few seconds."""

import functools
import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from onnx import numpy_helper


@dataclass
class Case:
    model: onnx.ModelProto
    # The inputs and the outputs. Each is an array, a list for a sequence, or None for an empty optional.
    data_sets: list[tuple[list[Any], list[Any]]]
    rtol: float
    atol: float


def _plain(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, onnx.TensorProto):
        return numpy_helper.to_array(value)
    return None if value is None else np.asarray(value)


@functools.cache
def onnx_cases() -> dict[str, Case]:
    """By names such as "node/test_abs" and "simple/test_shrink"."""
    from onnx.backend.test.case import model, node

    with warnings.catch_warnings(action="ignore"):
        tests = node.collect_testcases() + model.collect_testcases()
    return {
        f"{test.kind}/{test.name}": Case(
            test.model, [(_plain(inputs), _plain(outputs)) for inputs, outputs in test.data_sets], test.rtol, test.atol
        )
        for test in tests
        if test.model is not None and test.data_sets  # The others are downloads.
    }
