"""Turns the values of a model's inputs and outputs into the flat tensors of the C ABI, and back."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ._device import CudaTensor, borrow, is_on_cuda
from ._error import Error

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from . import _runtime

# By DLPack's type code.
_TYPE_NAMES = {
    0: "int{}",
    1: "uint{}",
    2: "float{}",
    4: "bfloat{}",
    6: "bool",
    10: "float8_e4m3fn",
    11: "float8_e4m3fnuz",
    12: "float8_e5m2",
    13: "float8_e5m2fnuz",
    14: "float8_e8m0fnu",
    17: "float4_e2m1fn",
}


class Port(NamedTuple):
    """An input or output of a model. `shape` has a name for each size that is not fixed, and is () for a sequence."""

    name: str
    dtype: np.dtype[Any]
    shape: tuple[int | str, ...]
    is_sequence: bool
    is_optional: bool


def _dtype(code: int, bits: int) -> np.dtype[Any]:
    name = _TYPE_NAMES[code].format(bits)
    if hasattr(np, name) or name == "bool":
        return np.dtype(name)
    try:
        import ml_dtypes
    except ImportError:
        raise Error(f"the model has tensors of {name}, which NumPy lacks\n  help: pip install ml_dtypes") from None
    return np.dtype(getattr(ml_dtypes, name))


def _from_python_numbers(value: Any, dtype: np.dtype[Any], what: str) -> NDArray[Any]:
    """Python's numbers have no width, so they take the input's, as long as that changes only a float's rounding."""
    try:
        natural = np.asarray(value)
        if natural.dtype.kind in "biuf":
            with np.errstate(invalid="ignore", over="ignore"):
                array = natural.astype(dtype)
            if "float" in dtype.name or np.array_equal(array, natural):
                return array
    except ValueError:  # It is ragged.
        pass
    raise Error(f"{what} must be an array of {dtype.name}, and this {type(value).__name__} does not convert to one")


def _as_array(value: Any, what: str) -> NDArray[Any]:
    only_dlpack = hasattr(value, "__dlpack__") and not hasattr(value, "__array__")
    try:
        return np.from_dlpack(value) if only_dlpack else np.asarray(value)
    except (BufferError, RuntimeError, TypeError) as reason:
        if not is_on_cuda(value):
            raise
        raise Error(
            f"{what} is on a GPU, and must be in CPU memory\n"
            "  note: only a model for cuda that runs in this process takes GPU tensors, and not in a sequence\n"
            "  help: copy it, as with .cpu() or .get()"
        ) from reason


def to_array(value: Any, dtype: np.dtype[Any], what: str) -> NDArray[Any]:
    """Gives an array of `dtype` that shares the value's memory where it can."""
    if isinstance(value, list | tuple | int | float) and not isinstance(value, np.generic):
        return _from_python_numbers(value, dtype, what)
    array = _as_array(value, what)
    if array.dtype == dtype:
        return array
    if not array.dtype.isnative and array.dtype.newbyteorder() == dtype:
        return array.astype(dtype)
    if array.dtype.kind in "OSU" and not isinstance(value, np.ndarray):
        raise Error(f"{what} must be an array of {dtype.name}, but is a {type(value).__name__}")
    raise Error(
        f"{what} must be {dtype.name}, but is {array.dtype.name}{list(array.shape)}"
        f'\n  help: convert it with .astype("{dtype.name}")'
    )


class Codec:
    """How one port is carried: see KilnPort in kiln/abi.h."""

    def __init__(self, description: _runtime.Port, takes_cuda: bool) -> None:
        self._takes_cuda = takes_cuda
        name, is_sequence, is_optional, tensors = description
        self.dtypes = [_dtype(code, bits) for code, bits, _ in tensors]
        self._value_shapes = [shape for _, _, shape in tensors[bool(is_optional) :]]
        shape = () if is_sequence else tuple(self._value_shapes[0])
        self.port = Port(name, self.dtypes[bool(is_optional)], shape, bool(is_sequence), bool(is_optional))

    def encode(self, value: Any) -> Sequence[NDArray[Any] | CudaTensor]:
        flag = [np.array(True)] if self.port.is_optional else []
        if self.port.is_sequence:
            return flag + self._encode_sequence(value)
        what = f'input "{self.port.name}"'
        if self._takes_cuda and is_on_cuda(value):
            return [*flag, borrow(value, what)]
        return [*flag, to_array(value, self.port.dtype, what)]

    def named_sizes(self, tensors: Sequence[NDArray[Any] | CudaTensor]) -> Iterator[tuple[str, int]]:
        for shape, tensor in zip(self._value_shapes, tensors[self.port.is_optional :], strict=True):
            yield from ((name, size) for name, size in zip(shape, tensor.shape, strict=False) if isinstance(name, str))

    def encode_absent(self, named_sizes: dict[str, int]) -> list[NDArray[Any]]:
        """The value is ignored, but its shape must still agree with the other inputs'."""
        shapes = [[named_sizes.get(n, 0) if isinstance(n, str) else n for n in s] for s in self._value_shapes]
        return [np.array(False), *(np.zeros(s, dtype) for s, dtype in zip(shapes, self.dtypes[1:], strict=True))]

    def _encode_sequence(self, value: Any) -> list[NDArray[Any]]:
        what = f'input "{self.port.name}"'
        if not isinstance(value, list | tuple):
            raise Error(f"{what} is a sequence and must be a list of arrays, but is a {type(value).__name__}")
        items = [to_array(item, self.port.dtype, f"item {i} of {what}") for i, item in enumerate(value)]
        rank = self._value_shapes[1][1]
        for i, item in enumerate(items):
            if isinstance(rank, int) and item.ndim != rank:
                raise Error(f"item {i} of {what} must have rank {rank}, but has the shape {list(item.shape)}")
        width = rank if isinstance(rank, int) else max((item.ndim for item in items), default=0)
        shapes = [item.shape + (-1,) * (width - item.ndim) for item in items]
        elements = np.concatenate([item.ravel() for item in items]) if items else np.empty(0, self.port.dtype)
        return [elements, np.array(shapes, np.int64).reshape(len(items), width)]

    def decode(self, tensors: Iterator[NDArray[Any]]) -> Any:
        """Takes this port's tensors from the iterator."""
        own = list(itertools.islice(tensors, len(self.dtypes)))
        if self.port.is_optional and not own.pop(0):
            return None
        if not self.port.is_sequence:
            return own[0]
        shapes = [[size for size in row if size >= 0] for row in own[1].tolist()]
        bounds = itertools.pairwise(itertools.accumulate(map(math.prod, shapes), initial=0))
        return [own[0][start:end].reshape(shape) for (start, end), shape in zip(bounds, shapes, strict=True)]
