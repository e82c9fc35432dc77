"""Arithmetic, comparisons and logic. Operands are first brought to the type that PyTorch promotes them to."""

from __future__ import annotations

import math

import torch

from ...dsl import Tensor
from ..emitter import (
    HALVES,
    Emitter,
    Operand,
    is_float,
    stored_type,
    working_type,
)
from .registry import converts

#: For each of Python's comparisons: the IR's operator, whether the operands are swapped, and whether it is negated.
COMPARISONS = {
    "eq": ("equal", False, False),
    "ne": ("equal", False, True),
    "lt": ("less", False, False),
    "le": ("less_equal", False, False),
    "gt": ("less", True, False),
    "ge": ("less_equal", True, False),
}


def _unary(name: str, op: str) -> None:
    converts(name)(lambda g, x: g.call(op, g.tensor(x, g.dtype)))


def _binary(name: str, op: str) -> None:
    converts(name)(lambda g, a, b: g.call(op, g.tensor(a, g.dtype), g.tensor(b, g.dtype)))


def _rounding(op: str) -> None:
    converts(f"{op}.default")(lambda g, x: g.call(op, x) if is_float(x) else x)


def _comparison(name: str, op: str, swapped: bool, negated: bool) -> None:
    @converts(f"{name}.Tensor", f"{name}.Scalar")
    def convert(g: Emitter, a: Operand, b: Operand) -> Tensor:
        other = g.example(1)
        plain = {torch.SymInt: 1, torch.SymFloat: 1.0, torch.SymBool: True}.get(type(other), other)
        promoted = torch.result_type(g.example(0), plain)
        if isinstance(b, float):
            b = torch.tensor(b, dtype=torch.float64).to(promoted).item()
        dtype = "uint8" if promoted == torch.bool and op != "equal" else working_type(promoted)
        result = g.call(op, *(g.tensor(x, dtype) for x in ((b, a) if swapped else (a, b))))
        return g.call("not", result) if negated else result


_AS_THEY_ARE = (
    "abs acos acosh asin asinh atan atanh cos cosh erf exp expm1 log log1p neg relu sigmoid sin sinh sqrt tan tanh"
)
for _name in _AS_THEY_ARE.split():
    _unary(f"{_name}.default", _name)
for _name in ("ceil", "floor", "round"):
    _rounding(_name)
for _family in ("bitwise", "logical"):
    _unary(f"{_family}_not", "not")
    for _name in ("and", "or", "xor"):
        _binary(f"{_family}_{_name}", _name)
_binary("maximum", "max")
_binary("minimum", "min")
_binary("fmod", "rem")
_binary("bitwise_left_shift", "shift_left")
_binary("__lshift__", "shift_left")
for _name, _spelling in COMPARISONS.items():
    _comparison(_name, *_spelling)


@converts("add.Tensor", "add.Scalar")
def add(g: Emitter, a: Operand, b: Operand, alpha: Operand) -> Tensor:
    return g.call("or" if g.dtype == "bool" else "add", g.tensor(a, g.dtype), g.scaled(g.tensor(b, g.dtype), alpha))


@converts("sub.Tensor", "sub.Scalar")
def subtract(g: Emitter, a: Operand, b: Operand, alpha: Operand) -> Tensor:
    return g.call("sub", g.tensor(a, g.dtype), g.scaled(g.tensor(b, g.dtype), alpha))


@converts("mul.Tensor", "mul.Scalar")
def multiply(g: Emitter, a: Operand, b: Operand) -> Tensor:
    return g.call("and" if g.dtype == "bool" else "mul", g.tensor(a, g.dtype), g.tensor(b, g.dtype))


@converts("remainder")
def remainder(g: Emitter, dividend: Operand, divisor: Operand) -> Tensor:
    a, b = g.tensor(dividend, g.dtype), g.tensor(divisor, g.dtype)
    if not is_float(a):
        return g.call("mod", a, b)
    rest = g.call("rem", a, b)
    has_wrong_sign = g.call("less", g.call("mul", rest, g.call("sign", b)), 0)
    return g.call("where", has_wrong_sign, g.call("add", rest, b), rest)


@converts("round.decimals")
def round_to(g: Emitter, x: Tensor, decimals: int) -> Tensor:
    there, back = ("mul", "div") if decimals >= 0 else ("div", "mul")
    unit = 10.0 ** abs(decimals)
    return g.call(back, g.call("round", g.call(there, x, unit)), unit) if is_float(x) else x


@converts("trunc")
def truncate(g: Emitter, x: Tensor) -> Tensor:
    return g.call("where", g.call("less", x, 0), g.call("ceil", x), g.call("floor", x)) if is_float(x) else x


@converts("div.Tensor", "div.Scalar", "div.Tensor_mode", "div.Scalar_mode")
def divide(g: Emitter, dividend: Operand, divisor: Operand, rounding: str | None = None) -> Tensor:
    a, b = g.tensor(dividend, g.dtype), g.tensor(divisor, g.dtype)
    quotient = g.call("div", a, b)
    if rounding != "floor":
        return truncate(g, quotient) if rounding else quotient
    exact = g.call("div", g.call("sub", a, remainder(g, a, b)), b)
    if not is_float(a):
        return exact
    # floor(a / b) is one too high where the division rounds up to a whole number.
    return g.call("where", g.call("is_nan", exact), quotient, g.call("round", exact))


@converts("bitwise_right_shift", "__rshift__")
def shift_right(g: Emitter, number: Operand, places: Operand) -> Tensor:
    a, b = g.tensor(number, g.dtype), g.tensor(places, g.dtype)
    if g.dtype.startswith("uint"):
        return g.call("shift_right", a, b)
    with_ones = g.call("not", g.call("shift_right", g.call("not", a), b))
    return g.call("where", g.call("less", a, 0), with_ones, g.call("shift_right", a, b))


@converts("reciprocal")
def reciprocal(g: Emitter, x: Tensor) -> Tensor:
    return g.call("div", 1, g.tensor(x, g.dtype))


@converts("rsqrt")
def reciprocal_root(g: Emitter, x: Tensor) -> Tensor:
    return g.call("div", 1, g.call("sqrt", g.tensor(x, g.dtype)))


@converts("pow.Tensor_Scalar", "pow.Tensor_Tensor", "pow.Scalar")
def power(g: Emitter, base: Operand, exponent: Operand) -> Tensor:
    x = g.tensor(base, g.dtype)
    match exponent if isinstance(exponent, int | float) else None:
        case 1:
            return x
        case 2:
            return g.call("mul", x, x)
        case 3:
            return g.call("mul", g.call("mul", x, x), x)
        case 0.5:
            return g.call("sqrt", x)
        case -0.5:
            return reciprocal_root(g, x)
    return g.call("pow", x, g.tensor(exponent, g.dtype))


@converts("log2")
def log2(g: Emitter, x: Tensor) -> Tensor:
    # In float64, so that the logarithm of a power of two is whole.
    return g.tensor(g.scaled(g.call("log", g.tensor(x, "float64")), 1 / math.log(2)), g.dtype)


@converts("log10.default")
def log10(g: Emitter, x: Tensor) -> Tensor:
    return g.scaled(g.call("log", g.tensor(x, g.dtype)), 1 / math.log(10))


@converts("exp2")
def exp2(g: Emitter, x: Tensor) -> Tensor:
    return g.call("pow", 2, g.tensor(x, g.dtype))


@converts("erfc")
def erfc(g: Emitter, x: Tensor) -> Tensor:
    return g.tensor(g.call("sub", 1, g.call("erf", g.tensor(x, "float64"))), g.dtype)


def _is_negative(g: Emitter, x: Tensor) -> Tensor:
    """-0 is too."""
    return g.call("less", g.call("add", x, g.call("div", 1, x)) if is_float(x) else x, 0)


converts("signbit")(_is_negative)


@converts("copysign")
def copy_sign(g: Emitter, x: Tensor, other: Operand) -> Tensor:
    magnitude = g.call("abs", g.tensor(x, g.dtype))
    return g.call("where", _is_negative(g, g.tensor(other, g.dtype)), g.call("neg", magnitude), magnitude)


@converts("hypot")
def hypotenuse(g: Emitter, a: Tensor, b: Tensor) -> Tensor:
    a, b = g.tensor(a, "float64"), g.tensor(b, "float64")
    return g.tensor(g.call("sqrt", g.call("add", g.call("mul", a, a), g.call("mul", b, b))), g.dtype)


def _ignoring_nan(op: str) -> None:
    @converts(f"f{op}")
    def convert(g: Emitter, a: Tensor, b: Tensor) -> Tensor:
        a, b = g.tensor(a, g.dtype), g.tensor(b, g.dtype)
        return g.call("where", is_nan(g, a), b, g.call("where", is_nan(g, b), a, g.call(op, a, b)))


_ignoring_nan("max")
_ignoring_nan("min")


@converts("atan2")
def angle(g: Emitter, rise: Tensor, run: Tensor) -> Tensor:
    y, x = g.tensor(rise, g.dtype), g.tensor(run, g.dtype)

    slope = g.call("where", g.call("equal", y, 0), y, g.call("div", y, x))
    turn = g.call("where", _is_negative(g, y), g.tensor(-math.pi, g.dtype), g.tensor(math.pi, g.dtype))
    return g.call("add", g.call("atan", slope), g.call("where", _is_negative(g, x), turn, 0))


@converts("sign")
def sign(g: Emitter, x: Tensor) -> Tensor:
    if is_float(x):
        return g.call("where", g.call("is_nan", x), 0, g.call("sign", x))
    return x if x.dtype == "bool" else g.call("sign", x)


@converts("isnan.default")
def is_nan(g: Emitter, x: Tensor) -> Tensor:
    return g.call("is_nan", x) if is_float(x) else g.full(x.shape, False, "bool")


@converts("isinf.default")
def is_inf(g: Emitter, x: Tensor) -> Tensor:
    return g.call("is_inf", x) if is_float(x) else g.full(x.shape, False, "bool")


@converts("clamp", "hardtanh")
def clamp(g: Emitter, x: Tensor, low: Operand | None, high: Operand | None) -> Tensor:
    return g.clamp(g.tensor(x, g.dtype), low, high)


@converts("where.self")
def where(g: Emitter, condition: Tensor, a: Operand, b: Operand) -> Tensor:
    return g.call("where", g.tensor(condition, "bool"), g.tensor(a, g.dtype), g.tensor(b, g.dtype))


@converts("_to_copy")
def to(g: Emitter, x: Tensor) -> Tensor:
    wanted = stored_type(g.node.meta["val"].dtype)
    if wanted in HALVES and g.node.meta["val"].dtype != g.example(0).dtype:
        x = g.tensor(g.tensor(x, g.dtype), wanted)
    return g.tensor(x, g.dtype)
