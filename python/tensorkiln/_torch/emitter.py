"""The Graph that converters write to, with NumPy's conveniences over the IR's operators."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias

import numpy as np
import torch

from .. import dsl
from .._error import Error
from .._graph import Graph
from ..dsl import Tensor, Value
from ..dsl._compute import Size, as_size

Shape: TypeAlias = Sequence[Size]
#: What ATen calls a Scalar, or a tensor. A float that depends on sizes or data is a float64 tensor of rank 0.
Operand: TypeAlias = "Tensor | Value | int | float"

HALVES = ("float16", "bfloat16")
_WHOLE_TYPES = ("bool", "uint8", "uint16", "uint32", "uint64", "int8", "int16", "int32", "int64")


def stored_type(dtype: torch.dtype) -> str:
    name = str(dtype).removeprefix("torch.")
    if name not in (*_WHOLE_TYPES, *HALVES, "float32", "float64"):
        raise Error(f"tensors of {name} are not supported\n  help: compute with real float32 or integer tensors")
    return name


def working_type(dtype: torch.dtype) -> str:
    name = stored_type(dtype)
    return "float32" if name in HALVES else name


def is_float(x: Tensor) -> bool:
    return x.dtype.startswith("float")


def simplest(size: Size) -> Size:
    return as_size(size._handle) if isinstance(size, Value) else size


def surely(condition: Value | int) -> bool:
    """Whether it holds whatever the open sizes are."""
    known = simplest(condition)
    return isinstance(known, int) and bool(known)


def same(a: Size, b: Size) -> bool:
    return surely(a == b)


def same_shape(a: Shape, b: Shape) -> bool:
    return len(a) == len(b) and all(map(same, a, b))


def least(a: Size, b: Size) -> Size:
    return simplest(dsl.minimum(a, b))


def most(a: Size, b: Size) -> Size:
    return simplest(dsl.maximum(a, b))


def either(condition: Value | int, a: Size, b: Size) -> Size:
    known = simplest(condition)
    return (a if known else b) if isinstance(known, int) else simplest(dsl.where(known, a, b))


def volume(shape: Iterable[Size]) -> Size:
    sizes: Any = shape
    return simplest(math.prod(sizes))


def fixed(size: Size, what: str) -> int:
    known = simplest(size)
    if not isinstance(known, int):
        raise Error(f"{what} must be known when compiling\n  help: export with that axis static")
    return known


def replaced(shape: Shape, axis: int, *sizes: Size) -> list[Size]:
    return [*shape[:axis], *sizes, *shape[axis + 1 :]]


def axis_of(x: Tensor, dim: int) -> int:
    return dim % max(x.rank, 1)


def per_axis(values: Sequence[Any], count: int) -> list[Any]:
    """ATen lets one entry stand for all axes."""
    return list(values) * count if len(values) == 1 else list(values)


class Emitter(Graph):
    def __init__(self) -> None:
        super().__init__()
        #: The node that is being converted.
        self.node: Any = None
        self._unflattened: dict[Tensor, Tensor] = {}

    @property
    def dtype(self) -> str:
        """That in which the node's first result is computed."""
        example = self.node.meta["val"]
        return working_type((example[0] if isinstance(example, list | tuple) else example).dtype)

    def example(self, position: int) -> Any:
        """What PyTorch traced an argument of the node as."""
        argument = self.node.args[position]
        return argument.meta["val"] if isinstance(argument, torch.fx.Node) else argument

    def wants(self, *results: int) -> bool:
        readers = [user for user in self.node.users if user.target is operator.getitem and user.users]
        return any(reader.args[1] in results for reader in readers)

    def weight(self, tensor: torch.Tensor) -> Tensor:
        if type(tensor) not in (torch.Tensor, torch.nn.Parameter) or tensor.is_meta or tensor.layout != torch.strided:
            raise Error(
                f"a weight is a {type(tensor).__name__} on {tensor.device} with the layout {tensor.layout}"
                "\n  help: export a model whose weights are ordinary dense tensors"
            )
        dtype = working_type(tensor.dtype)
        return self.constant(tensor.detach().to("cpu", getattr(torch, dtype)).numpy(), dtype)

    def tensor(self, x: Operand, dtype: str) -> Tensor:
        """Any operand as a tensor of that type."""
        if isinstance(x, Value):
            x = self.reshape(self.from_sizes([either(x, 1, 0) if x.dtype == "bool" else x]), [])
        if isinstance(x, Tensor):
            return x if x.dtype == dtype else self.call("cast", x, to=dtype)
        with np.errstate(over="ignore", invalid="ignore"):
            return self.constant(np.array(x).astype(dtype), dtype)

    def to_size(self, x: Tensor) -> Size:
        return self.sizes(self.reshape(self.tensor(x, "int64"), [1]))[0]

    def full(self, shape: Shape, value: Operand, dtype: str) -> Tensor:
        return self.expand(self.tensor(value, dtype), shape)

    def positions(self, count: Size, axis: int = 0, rank: int = 1) -> Tensor:
        """0, 1, 2 and so on, along one axis of several."""
        return self.reshape(self.call("iota", shape=[count]), replaced([1] * rank, axis, count))

    def reshape(self, x: Tensor, shape: Shape) -> Tensor:
        if same_shape(x.shape, shape):
            return x
        y = self.call("reshape", x, shape=list(shape))
        if x.rank > 2 and y.rank == 2 and same(x.shape[-1], shape[-1]):
            self._unflattened[y] = x
        return y

    def unflattened(self, matrix: Tensor) -> Tensor:
        """The tensor whose leading axes were merged into these rows, or else the matrix."""
        return self._unflattened.get(matrix, matrix)

    def with_rank(self, x: Tensor, rank: int) -> Tensor:
        return self.reshape(x, [1] * (rank - x.rank) + list(x.shape))

    def unsqueeze(self, x: Tensor, axis: int) -> Tensor:
        return self.reshape(x, [*x.shape[:axis], 1, *x.shape[axis:]])

    def squeeze(self, x: Tensor, *axes: int) -> Tensor:
        return self.reshape(x, [size for axis, size in enumerate(x.shape) if axis not in axes])

    def transpose(self, x: Tensor, order: Sequence[int]) -> Tensor:
        return x if list(order) == sorted(order) else self.call("transpose", x, perm=list(order))

    def move_axis(self, x: Tensor, source: int, destination: int) -> Tensor:
        order = [axis for axis in range(x.rank) if axis != source % x.rank]
        order.insert(destination % x.rank, source % x.rank)
        return self.transpose(x, order)

    def expand(self, x: Tensor, shape: Shape) -> Tensor:
        x = self.with_rank(x, len(shape))
        return x if same_shape(x.shape, shape) else self.call("expand", x, shape=list(shape))

    def broadcast_shape(self, *shapes: Shape) -> list[Size]:
        result: list[Size] = [1] * max(map(len, shapes))
        for shape in shapes:
            for axis in range(-len(shape), 0):
                result[axis] = shape[axis] if same(result[axis], 1) else result[axis]
        return result

    def corner(self, x: Tensor, shape: Shape) -> Tensor:
        # Not `same_shape`, so as to respell a size that is equal but written differently.
        if all(same(a - b, 0) for a, b in zip(x.shape, shape, strict=True)):
            return x
        return self.call("slice", x, starts=[0] * x.rank, steps=[1] * x.rank, sizes=list(shape))

    def narrow(self, x: Tensor, axis: int, start: Size, count: Size, step: Size = 1) -> Tensor:
        if same(start, 0) and same(step, 1) and same(count, x.shape[axis]):
            return x
        return self.call(
            "slice",
            x,
            starts=replaced([0] * x.rank, axis, 0 if same(count, 0) else start),
            steps=replaced([1] * x.rank, axis, step),
            sizes=replaced(x.shape, axis, count),
        )

    def concat(self, parts: Sequence[Tensor], axis: int) -> Tensor:
        return parts[0] if len(parts) == 1 else self.call("concat", *parts, axis=axis)

    def reduce(self, x: Tensor, reducer: str, axes: Sequence[int], keep: bool = True) -> Tensor:
        if x.rank == 0 or not axes:
            return x
        y = self.call("reduce", x, reducer=reducer, reduced=[int(axis in axes) for axis in range(x.rank)])
        return y if keep else self.squeeze(y, *axes)

    def scaled(self, x: Tensor, factor: Operand) -> Tensor:
        is_one = isinstance(factor, int | float) and factor == 1
        return x if is_one else self.call("mul", x, self.tensor(factor, x.dtype))

    def clamp(self, x: Tensor, low: Operand | None, high: Operand | None) -> Tensor:
        x = x if low is None else self.call("max", x, self.tensor(low, x.dtype))
        return x if high is None else self.call("min", x, self.tensor(high, x.dtype))

    def to_image(self, x: Tensor) -> Tensor:
        """[N, C, spatial...] as the IR's windows take it: channels last, with at least two spatial axes."""
        image = self.move_axis(x, 1, -1)
        return self.unsqueeze(image, 1) if x.rank == 3 else image

    def from_image(self, image: Tensor, rank: int) -> Tensor:
        return self.move_axis(self.squeeze(image, 1) if rank == 3 else image, -1, 1)
