"""Activations, by the formulas of src/ir/compose/activation.h."""

from __future__ import annotations

import math

from ..._error import Error
from ...dsl import Tensor
from ..emitter import (
    Emitter,
    Operand,
    axis_of,
)
from .registry import converts


@converts("gelu")
def gelu(g: Emitter, x: Tensor, approximation: str) -> Tensor:
    if approximation == "none":
        return g.call("mul", x, g.call("add", g.scaled(g.call("erf", g.scaled(x, math.sqrt(0.5))), 0.5), 0.5))
    scale = 2 * math.sqrt(2 / math.pi)
    slope = g.call("add", g.scaled(g.call("mul", x, x), scale * 0.044715), scale)
    return g.call("mul", x, g.call("sigmoid", g.call("mul", x, slope)))


@converts("silu")
def silu(g: Emitter, x: Tensor) -> Tensor:
    return g.call("mul", x, g.call("sigmoid", x))


@converts("hardsigmoid")
def hard_sigmoid(g: Emitter, x: Tensor) -> Tensor:
    return g.clamp(g.call("add", g.scaled(x, 1 / 6), 0.5), 0, 1)


@converts("hardswish")
def hard_swish(g: Emitter, x: Tensor) -> Tensor:
    return g.call("mul", x, hard_sigmoid(g, x))


@converts("leaky_relu", "_prelu_kernel")
def leaky_relu(g: Emitter, x: Tensor, slope: Operand) -> Tensor:
    return g.call("where", g.call("less", x, 0), g.scaled(x, slope), x)


@converts("elu")
def elu(g: Emitter, x: Tensor, alpha: float, scale: float, input_scale: float) -> Tensor:
    t = g.call("tanh", g.scaled(x, input_scale / 2))
    exp_minus_one = g.call("div", g.call("add", t, t), g.call("sub", 1, t))
    return g.scaled(g.call("where", g.call("less", x, 0), g.scaled(exp_minus_one, alpha), x), scale)


@converts("softplus")
def softplus(g: Emitter, x: Tensor, beta: float, threshold: float) -> Tensor:
    z = g.scaled(x, beta)
    tail = g.call("log1p", g.call("exp", g.call("neg", g.call("abs", z))))
    return g.call("where", g.call("less", threshold, z), x, g.scaled(g.call("add", g.call("relu", z), tail), 1 / beta))


@converts("mish")
def mish(g: Emitter, x: Tensor) -> Tensor:
    e = g.call("exp", g.call("min", x, 20))
    n = g.call("mul", e, g.call("add", e, 2))
    return g.call("mul", x, g.call("div", n, g.call("add", n, 2)))


def _softmax(g: Emitter, x: Tensor, dim: int, logarithm: bool) -> Tensor:
    rows = g.with_rank(g.tensor(x, g.dtype), max(x.rank, 1))
    return g.reshape(g.call("softmax", rows, axis=axis_of(x, dim), logarithm=logarithm), x.shape)


@converts("_softmax")
def softmax(g: Emitter, x: Tensor, dim: int) -> Tensor:
    return _softmax(g, x, dim, logarithm=False)


@converts("_log_softmax")
def log_softmax(g: Emitter, x: Tensor, dim: int) -> Tensor:
    return _softmax(g, x, dim, logarithm=True)


@converts("_safe_softmax")
def safe_softmax(g: Emitter, x: Tensor, dim: int) -> Tensor:
    """A row that is wholly masked gives 0."""
    weights = softmax(g, x, dim)
    return g.call("where", g.call("is_nan", weights), 0, weights)


def refuse_dropout(probability: float) -> None:
    if probability > 0:
        raise Error("the model drops values at random, as in training\n  help: call model.eval() first")


@converts("native_dropout")
def dropout(g: Emitter, x: Tensor, probability: float, is_training: bool | None) -> list[Tensor]:
    refuse_dropout(0 if is_training is False else probability)
    return [x, g.full(x.shape, True, "bool")]
