"""Declares, schedules, builds and tunes an operator of your own. docs/reference/dsl.md is the manual."""

from ._compute import (
    Tensor,
    Value,
    argmax,
    argmin,
    axis,
    call,
    cast,
    clamp,
    compute,
    exp,
    floor,
    log,
    max_over,
    maximum,
    min_over,
    minimum,
    placeholder,
    previous,
    product,
    size,
    sqrt,
    sum,
    tanh,
    where,
)
from ._node import Node
from ._operator import Knobs, Operator, Tuned, auto_schedule, build, peak_flops, tune
from ._schedule import Schedule, Stage

__all__ = [
    "Knobs", "Node", "Operator", "Schedule", "Stage", "Tensor", "Tuned", "Value",
    "argmax", "argmin", "auto_schedule", "axis", "build", "call", "cast", "clamp", "compute", "exp", "floor", "log",
    "max_over", "maximum", "min_over", "minimum", "peak_flops", "placeholder", "previous", "product", "size", "sqrt",
    "sum", "tanh", "tune", "where",
]  # fmt: skip
