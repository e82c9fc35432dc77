"""Python's arithmetic on sizes, and the assertions that PyTorch makes about them."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

from ..._error import Error
from ...dsl import Tensor, Value
from ...dsl._compute import Size
from ..emitter import (
    Emitter,
    Operand,
    either,
    is_float,
    least,
    most,
    simplest,
    volume,
)
from .elementwise import COMPARISONS
from .registry import converts


def _is_real(x: Operand) -> bool:
    return isinstance(x, Tensor | float)


def _arithmetic(name: str, on_sizes: Callable[[Any, Any], Any], on_reals: str) -> None:
    @converts(name, namespace="")
    def convert(g: Emitter, a: Operand, b: Operand) -> Operand:
        if _is_real(a) or _is_real(b):
            return g.call(on_reals, g.tensor(a, "float64"), g.tensor(b, "float64"))
        return simplest(on_sizes(a, b))


def _comparison(name: str, on_reals: str, swapped: bool, negated: bool) -> None:
    @converts(name, namespace="")
    def convert(g: Emitter, a: Operand, b: Operand) -> Value | int:
        if not _is_real(a) and not _is_real(b):
            return simplest(getattr(operator, name)(a, b))
        operands = [g.tensor(x, "float64") for x in ((b, a) if swapped else (a, b))]
        return g.to_size(g.call(on_reals, *operands)) == int(not negated)


def _rounding(name: str, op: str | None) -> None:
    @converts(name, namespace="")
    def convert(g: Emitter, x: Operand) -> Operand:
        if not _is_real(x):
            return x
        real = g.tensor(x, "float64")
        return g.to_size(g.call(op, real) if op else real)


for _name in ("add", "sub", "mul"):
    _arithmetic(_name, getattr(operator, _name), _name)
for _name, _function in (("min", least), ("max", most)):
    _arithmetic(_name, _function, _name)
    _arithmetic(f"sym_{_name}", _function, _name)
for _name, _spelling in COMPARISONS.items():
    _comparison(_name, *_spelling)
for _name in ("floor", "ceil", "round"):
    _rounding(_name, _name)
for _name in ("trunc", "sym_int", "int"):
    _rounding(_name, None)


@converts("truediv", namespace="")
def true_divide(g: Emitter, a: Operand, b: Operand) -> Tensor:
    return g.call("div", g.tensor(a, "float64"), g.tensor(b, "float64"))


@converts("floordiv", namespace="")
def floor_divide(g: Emitter, a: Any, b: Any) -> Operand:
    return g.call("floor", true_divide(g, a, b)) if _is_real(a) or _is_real(b) else simplest(a // b)


@converts("mod", namespace="")
def modulo(g: Emitter, a: Any, b: Any) -> Operand:
    if not _is_real(a) and not _is_real(b):
        return simplest(a % b)
    return g.call("sub", g.tensor(a, "float64"), g.scaled(g.tensor(floor_divide(g, a, b), "float64"), b))


@converts("pow", namespace="")
def power(g: Emitter, base: Any, exponent: Operand) -> Operand:
    if not _is_real(base) and isinstance(exponent, int) and exponent >= 0:
        return volume([base] * exponent)
    result = g.call("pow", g.tensor(base, "float64"), g.tensor(exponent, "float64"))
    return g.to_size(result) if not _is_real(base) and not _is_real(exponent) else result


@converts("neg", namespace="")
def negative(g: Emitter, x: Operand) -> Operand:
    return g.call("neg", x) if isinstance(x, Tensor) else -x


@converts("abs", namespace="")
def magnitude(g: Emitter, x: Any) -> Operand:
    return g.call("abs", x) if isinstance(x, Tensor) else abs(x)


@converts("sym_float", "float", namespace="")
def to_real(g: Emitter, x: Operand) -> Tensor:
    return g.tensor(x, "float64")


@converts("sym_sqrt", "_sym_sqrt", "sqrt", namespace="")
def square_root(g: Emitter, x: Operand) -> Tensor:
    return g.call("sqrt", g.tensor(x, "float64"))


@converts("sym_sum", namespace="")
def total(g: Emitter, *terms: Any) -> Size:
    return simplest(sum(terms[0] if isinstance(terms[0], list | tuple) else terms))


@converts("and_", namespace="")
def conjunction(g: Emitter, a: Size, b: Size) -> Size:
    return simplest(a & b)


@converts("or_", namespace="")
def disjunction(g: Emitter, a: Size, b: Size) -> Size:
    return simplest(a | b)


@converts("sym_not", "not_", namespace="")
def negation(g: Emitter, condition: Size) -> Size:
    return ~condition if isinstance(condition, Value) else not condition


@converts("sym_ite", namespace="")
def choice(g: Emitter, condition: Size, a: Any, b: Any) -> Operand:
    if _is_real(a) or _is_real(b):
        return g.call("where", g.tensor(condition, "bool"), g.tensor(a, "float64"), g.tensor(b, "float64"))
    return either(condition, a, b)


@converts("getitem", namespace="")
def result_of(g: Emitter, results: Sequence[Any], position: int) -> Any:
    """A converter may leave out the last results, if nothing reads them."""
    if position >= len(results) and g.node.users:
        raise Error(f"result {position} of this operator is not supported\n  help: use only the first")
    return results[position] if position < len(results) else None


@converts("sym_size.int")
def size(g: Emitter, x: Tensor, dim: int) -> Size:
    return x.shape[dim]


@converts("sym_numel")
def count(g: Emitter, x: Tensor) -> Size:
    return volume(x.shape)


@converts("_local_scalar_dense")
def item(g: Emitter, x: Tensor) -> Operand:
    if is_float(x):
        return g.reshape(g.tensor(x, "float64"), [])
    return g.to_size(x) == 1 if x.dtype == "bool" else g.to_size(x)


@converts("_assert_scalar")
def assert_scalar(g: Emitter, condition: Size, message: str) -> None:
    g.require(condition if isinstance(condition, Value) else bool(condition), message)


@converts("_assert_async")
def assert_tensor(g: Emitter, condition: Tensor, message: str = "an assertion of the model failed") -> None:
    g.require(g.to_size(g.tensor(condition, "bool")) == 1, message)


@converts("sym_constrain_range", "sym_constrain_range_for_size", "_assert_tensor_metadata")
def hint(g: Emitter) -> None:
    """These inform PyTorch's tracing, which has added an assertion for whatever must be checked."""
