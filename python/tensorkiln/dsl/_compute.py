"""Says what an operator computes: kiln/compute.h."""

from __future__ import annotations

import inspect
import operator
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, SupportsFloat, SupportsIndex, TypeAlias

import numpy as np

from .._error import Error
from . import _native

if TYPE_CHECKING:
    from numpy.typing import DTypeLike

Scalar: TypeAlias = "Value | int | float"
Size: TypeAlias = "Value | int"


def _binary(function: str, *, swapped: bool = False) -> Callable[[Value, Scalar], Value]:
    return lambda a, b: call(function, b, a) if swapped else call(function, a, b)


class Value:
    """A scalar: an element, an index, a size or a condition. Conditions combine with `&`, `|` and `~`."""

    __array_ufunc__ = None  # So that a NumPy number on the left leaves the operation to this class.

    def __init__(self, handle: object) -> None:
        self._handle = handle

    @property
    def dtype(self) -> str:
        return str(_native.value_dtype(self))

    __add__, __radd__ = _binary("add"), _binary("add", swapped=True)
    __sub__, __rsub__ = _binary("sub"), _binary("sub", swapped=True)
    __mul__, __rmul__ = _binary("mul"), _binary("mul", swapped=True)
    __truediv__, __rtruediv__ = _binary("true_divide"), _binary("true_divide", swapped=True)
    __floordiv__, __rfloordiv__ = _binary("floor_divide"), _binary("floor_divide", swapped=True)
    __mod__, __rmod__ = _binary("mod"), _binary("mod", swapped=True)
    __rpow__ = _binary("pow", swapped=True)
    __and__, __rand__ = _binary("and"), _binary("and", swapped=True)
    __or__, __ror__ = _binary("or"), _binary("or", swapped=True)
    __xor__, __rxor__ = _binary("xor"), _binary("xor", swapped=True)
    __lt__, __gt__ = _binary("less"), _binary("less", swapped=True)
    __le__, __ge__ = _binary("less_equal"), _binary("less_equal", swapped=True)

    def __pow__(self, exponent: Scalar) -> Value:
        return self * self if isinstance(exponent, int) and exponent == 2 else call("pow", self, exponent)

    def __eq__(self, other: Scalar) -> Value:  # type: ignore[override]
        return call("equal", self, other)

    def __ne__(self, other: Scalar) -> Value:  # type: ignore[override]
        return ~(self == other)

    def __neg__(self) -> Value:
        return call("neg", self)

    def __abs__(self) -> Value:
        return call("abs", self)

    def __invert__(self) -> Value:
        return call("not", self)

    def __bool__(self) -> bool:
        known = _native.value_known(self)
        if known is None:
            raise Error(
                "this value is not known until the operator runs, so Python cannot branch on it\n"
                "  help: use dsl.where, dsl.minimum and dsl.maximum for `if`, min and max, and & | ~ for and, or, not\n"
                "  help: in a converter, state a condition on sizes with node.require"
            )
        return bool(known)

    def __repr__(self) -> str:
        return f"<dsl.Value of {self.dtype}>"


class Axis(Value):
    """An index with a name, by which a schedule knows its loop."""

    def __init__(self, name: str, extent: Size) -> None:
        super().__init__(_native.axis(name, as_value(extent)))
        self.name = name


def as_value(given: Any) -> Value:
    if isinstance(given, Value):
        return given
    if isinstance(given, Tensor):
        raise Error("expected a value, but got a whole tensor\n  help: index it, as in A[i, j]")
    if hasattr(given, "__len__") or not isinstance(given, SupportsIndex | SupportsFloat):
        raise Error(f"expected a number or a dsl.Value, but got an object of type {type(given).__name__}")
    if isinstance(given, SupportsIndex) and not -(2**63) <= operator.index(given) < 2**63:
        raise Error("a number does not fit 64 bits")
    return Value(_native.Value(operator.index(given) if isinstance(given, SupportsIndex) else float(given)))


def as_values(given: Any) -> list[Value]:
    return [as_value(each) for each in listed(given)]


def as_size(handle: object) -> Size:
    known: int | None = _native.value_known(handle)
    return Value(handle) if known is None else known


class Tensor:
    """A placeholder, a compute, or in a converter a tensor of the model. `A[i, j]` is an element."""

    __iter__ = None  # Or Python would iterate by indexing, for ever.

    def __init__(self, handle: object) -> None:
        self._handle = handle

    @property
    def name(self) -> str:
        return str(_native.tensor_name(self))

    @property
    def dtype(self) -> str:
        return str(_native.tensor_dtype(self))

    @property
    def shape(self) -> tuple[Size, ...]:
        """An int for each size that is known when compiling."""
        return tuple(as_size(each) for each in _native.tensor_shape(self))

    @property
    def rank(self) -> int:
        return len(self.shape)

    def __getitem__(self, indices: Size | Sequence[Size]) -> Value:
        return Value(_native.tensor_at(self, as_values(indices)))

    def __repr__(self) -> str:
        sizes = ", ".join(str(each) if isinstance(each, int) else "?" for each in self.shape)
        return f"<dsl.Tensor {self.name}: {self.dtype}[{sizes}]>"


def listed(items: Any) -> list[Any]:
    """Lets one item stand for a list of it."""
    return list(items) if isinstance(items, list | tuple | range) else [items]


def dtype_name(dtype: DTypeLike) -> str:
    try:
        return dtype if isinstance(dtype, str) else np.dtype(dtype).name
    except TypeError:
        raise Error(f"{dtype!r} is not an element type") from None


def size(name: str) -> Value:
    """A size that is left open until the operator is called. Sizes of one name are equal."""
    return Value(_native.size(name))


def axis(name: str, extent: Size) -> Axis:
    """An index from 0 to `extent` - 1, to reduce over."""
    return Axis(name, extent)


def placeholder(name: str, shape: Size | Sequence[Size], dtype: DTypeLike = "float32") -> Tensor:
    return Tensor(_native.placeholder(name, as_values(shape), dtype_name(dtype)))


def _axis_names(name: str, element: Callable[..., Scalar], rank: int) -> list[str]:
    if not callable(element):
        raise Error(f'the element of "{name}" must be a function of its indices, such as `lambda i, j: A[j, i]`')
    signature = inspect.signature(element)
    try:
        bound = signature.bind(*range(rank)).arguments
    except TypeError:
        raise Error(f'"{name}" has {rank} axes, but its function takes {signature}') from None
    names: list[str] = []
    for parameter, taken in bound.items():
        stem = parameter.lstrip("_") or f"axis{len(names)}"
        names += [f"{stem}{k}" for k in range(len(taken))] if isinstance(taken, tuple) else [stem]
    return names


def compute(name: str, shape: Size | Sequence[Size], element: Callable[..., Scalar]) -> Tensor:
    """The tensor that holds `element(*indices)`. Its loops are named as the function's parameters are."""
    sizes = listed(shape)
    axes = [Axis(*each) for each in zip(_axis_names(name, element, len(sizes)), sizes, strict=True)]
    return Tensor(_native.compute(name, axes, as_value(element(*axes))))


def sum(term: Scalar, axes: Value | Sequence[Value]) -> Value:
    return Value(_native.sum(as_value(term), as_values(axes)))


def product(term: Scalar, axes: Value | Sequence[Value]) -> Value:
    return Value(_native.product(as_value(term), as_values(axes)))


def max_over(term: Scalar, axes: Value | Sequence[Value]) -> Value:
    return Value(_native.max_over(as_value(term), as_values(axes)))


def min_over(term: Scalar, axes: Value | Sequence[Value]) -> Value:
    return Value(_native.min_over(as_value(term), as_values(axes)))


def argmax(term: Scalar, axis: Value) -> Value:
    """The int32 position of the first greatest term, or of the first NaN."""
    return Value(_native.argmax(as_value(term), as_value(axis)))


def argmin(term: Scalar, axis: Value) -> Value:
    return Value(_native.argmin(as_value(term), as_value(axis)))


def previous(axis: Value, first: Scalar) -> Value:
    """Makes a compute a scan: its own element one step back along `axis`, or `first` at the start, in that type."""
    return Value(_native.previous(as_value(axis), as_value(first)))


def cast(x: Scalar, dtype: DTypeLike) -> Value:
    return Value(_native.cast(as_value(x), dtype_name(dtype)))


def call(function: str, *operands: Scalar) -> Value:
    """Any elementwise operator of the IR, such as "erf" or "sigmoid"."""
    return Value(_native.call(function, as_values(operands)))


def where(condition: Scalar, a: Scalar, b: Scalar) -> Value:
    """The side that is not taken may read outside a tensor, if `condition` compares the indices that make it so."""
    return call("where", condition, a, b)


def minimum(a: Scalar, b: Scalar) -> Value:
    return call("min", a, b)


def maximum(a: Scalar, b: Scalar) -> Value:
    return call("max", a, b)


def clamp(x: Scalar, low: Scalar, high: Scalar) -> Value:
    return maximum(minimum(x, high), low)


def exp(x: Scalar) -> Value:
    return call("exp", x)


def log(x: Scalar) -> Value:
    return call("log", x)


def sqrt(x: Scalar) -> Value:
    return call("sqrt", x)


def tanh(x: Scalar) -> Value:
    return call("tanh", x)


def floor(x: Scalar) -> Value:
    return call("floor", x)
