"""Tensors that are made from numbers and sizes."""

from __future__ import annotations

import math
from typing import Any

import torch

from ...dsl import Tensor
from ..emitter import (
    Emitter,
    Operand,
    Shape,
    most,
    same,
)
from .registry import converts


@converts("full.default")
def full(g: Emitter, shape: Shape, value: Operand) -> Tensor:
    return g.full(shape, value, g.dtype)


@converts("full_like", "fill.Scalar", "fill.Tensor", "copy.default")
def full_like(g: Emitter, x: Tensor, value: Operand) -> Tensor:
    return g.full(x.shape, value, g.dtype)


@converts("empty.memory_format", "empty_strided", "empty_permuted")
def empty(g: Emitter, shape: Shape) -> Tensor:
    return g.full(shape, 0, g.dtype)


@converts("scalar_tensor")
def scalar(g: Emitter, value: Operand) -> Tensor:
    return g.tensor(value, g.dtype)


@converts("arange.start_step")
def arange(g: Emitter, start: Any, end: Any, step: Any) -> Tensor:
    if any(isinstance(bound, Tensor | float) for bound in (start, end, step)):
        dtype = "float64"
        span = g.call("sub", g.tensor(end, dtype), g.tensor(start, dtype))
        count = g.to_size(g.call("ceil", g.call("div", span, g.tensor(step, dtype))))
    else:
        dtype = "int64"
        count = end - start if same(step, 1) else -((start - end) // step)
    steps = g.scaled(g.tensor(g.positions(most(count, 0)), dtype), step)
    is_from_zero = isinstance(start, int | float) and start == 0
    return g.tensor(steps if is_from_zero else g.call("add", steps, g.tensor(start, dtype)), g.dtype)


def _uniform(g: Emitter, like: Tensor | Shape) -> Tensor:
    return g.call("random", shape=list(like.shape if isinstance(like, Tensor) else like))


@converts("rand.default", "rand_like.default")
def uniform(g: Emitter, like: Tensor | Shape) -> Tensor:
    # Narrowing could round up to 1.
    return g.clamp(g.tensor(_uniform(g, like), g.dtype), None, 1 - torch.finfo(g.node.meta["val"].dtype).eps / 2)


@converts("randn.default", "randn_like.default")
def normal(g: Emitter, like: Tensor | Shape) -> Tensor:
    radius = g.call("sqrt", g.scaled(g.call("log", _uniform(g, like)), -2))
    return g.tensor(g.call("mul", radius, g.call("cos", g.scaled(_uniform(g, like), 2 * math.pi))), g.dtype)
