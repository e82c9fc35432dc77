"""ATen's operators, a file for each family. Each is spelt as in frontends/onnx, which is what the passes look for."""

from __future__ import annotations

from typing import Any

import torch

from . import (
    activation,
    creation,
    elementwise,
    indexing,
    linear,
    movement,
    normalization,
    pooling,
    reduction,
    resampling,
    scalars,
    transformer,
)
from .registry import find_converter

__all__ = [
    "activation", "creation", "decompositions", "elementwise", "find_converter", "indexing", "linear", "movement",
    "normalization", "pooling", "reduction", "resampling", "scalars", "transformer",
]  # fmt: skip


def decompositions() -> dict[Any, Any]:
    """PyTorch's way down to Core ATen, for the operators that have no converter."""
    table = torch.export.default_decompositions().materialize()
    return {operator: rule for operator, rule in table.items() if find_converter(operator) is None}
