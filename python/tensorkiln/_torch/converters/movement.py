"""Views, and other operators that rearrange elements by their positions."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch.fx.experimental.symbolic_shapes import statically_known_true

from ..._error import Error
from ...dsl import Tensor
from ...dsl._compute import Size
from ..emitter import (
    Emitter,
    Operand,
    Shape,
    axis_of,
    either,
    least,
    most,
    replaced,
    same,
    simplest,
    stored_type,
    surely,
    volume,
)
from .registry import converts

_TO_THE_END = 2**31


@converts("alias", "clone", "detach", "lift_fresh_copy", "lift_fresh")
def identity(g: Emitter, x: Tensor) -> Tensor:
    return x


@converts("view.default", "_unsafe_view", "view_copy.default")
def view(g: Emitter, x: Tensor, shape: Shape) -> Tensor:
    missing = next((axis for axis, size in enumerate(shape) if same(size, -1)), None)
    if missing is None:
        return g.reshape(x, shape)
    # Cancelling the sizes that both sides have leaves a simpler quotient, and one that holds when they are 0.
    sizes, divisors = list(x.shape), []
    for size in replaced(shape, missing):
        twin = next((k for k, own in enumerate(sizes) if same(own, size)), None)
        if twin is None:
            divisors.append(size)
        else:
            del sizes[twin]
    return g.reshape(x, replaced(shape, missing, volume(sizes) // volume(divisors)))


@converts("view.dtype")
def reinterpret(g: Emitter, x: Tensor, dtype: torch.dtype) -> Tensor:
    if dtype.itemsize != g.example(0).dtype.itemsize:
        raise Error("a view as a type of another width is not supported\n  help: take the parts with shifts and masks")
    return g.tensor(g.call("bitcast", g.tensor(x, stored_type(g.example(0).dtype)), to=stored_type(dtype)), g.dtype)


@converts("permute")
def permute(g: Emitter, x: Tensor, dims: Sequence[int]) -> Tensor:
    return g.transpose(x, [axis_of(x, dim) for dim in dims])


@converts("unsqueeze")
def unsqueeze(g: Emitter, x: Tensor, dim: int) -> Tensor:
    return g.unsqueeze(x, dim % (x.rank + 1))


@converts("squeeze.default", "squeeze.dim", "squeeze.dims")
def squeeze(g: Emitter, x: Tensor, dims: int | Sequence[int] | None = None) -> Tensor:
    named = range(x.rank) if dims is None else [dims] if isinstance(dims, int) else dims
    for dim in named if x.rank else ():
        if not isinstance(size := x.shape[dim], int):
            g.require(size != 1, f"squeeze would drop the open axis {dim} at a size of 1, but the rank is fixed")
    return g.squeeze(x, *(axis_of(x, dim) for dim in named if x.rank and same(x.shape[dim], 1)))


@converts("expand")
def expand(g: Emitter, x: Tensor, shape: Shape) -> Tensor:
    x = g.with_rank(x, len(shape))
    return g.expand(x, [own if same(size, -1) else size for own, size in zip(x.shape, shape, strict=True)])


@converts("repeat")
def repeat(g: Emitter, x: Tensor, counts: Shape) -> Tensor:
    x = g.with_rank(x, len(counts))
    for axis, count in enumerate(counts):
        shape, size = x.shape, x.shape[axis]
        if same(size, 1):
            x = g.expand(x, replaced(shape, axis, count))
        elif not same(count, 1):
            copies = g.expand(g.unsqueeze(x, axis), replaced(shape, axis, count, size))
            x = g.reshape(copies, replaced(shape, axis, count * size))
    return x


def _run(size: Size, start: Size | None, end: Size | None, step: Size) -> tuple[Size, Size]:
    """The first index and the count of a slice. Where it is empty the first may be past the end, which is simpler."""
    first = 0 if start is None else either(start < 0, most(start + size, 0), start)
    stop = size if end is None or surely(end >= _TO_THE_END) else either(end < 0, end + size, least(end, size))
    span = size if same(stop - first, size) else most(stop - first, 0)
    return first, simplest((span + step - 1) // step)


@converts("slice.Tensor")
def take_slice(g: Emitter, x: Tensor, dim: int, start: Size | None, end: Size | None, step: Size) -> Tensor:
    return g.narrow(x, axis_of(x, dim), *_run(x.shape[dim], start, end, step), step)


@converts("select.int")
def select(g: Emitter, x: Tensor, dim: int, index: Size) -> Tensor:
    axis = axis_of(x, dim)
    return g.squeeze(g.narrow(x, axis, either(index < 0, index + x.shape[axis], index), 1), axis)


@converts("split_with_sizes")
def split(g: Emitter, x: Tensor, sizes: Shape, dim: int) -> list[Tensor]:
    return [g.narrow(x, axis_of(x, dim), sum(sizes[:k]), size) for k, size in enumerate(sizes)]


@converts("cat.default")
def concatenate(g: Emitter, tensors: Sequence[Tensor], dim: int) -> Tensor:
    # An empty vector may stand beside tensors of any rank.
    rank = max(x.rank for x in tensors)
    parts = [g.tensor(x, g.dtype) for x in tensors if x.rank == rank]
    return g.concat([x for x in parts if not same(x.shape[dim], 0)] or parts[:1], dim % rank)


@converts("slice_scatter")
def replace_slice(
    g: Emitter, x: Tensor, part: Tensor, dim: int, start: Size | None, end: Size | None, step: Size
) -> Tensor:
    axis, size = axis_of(x, dim), x.shape[dim]
    first, count = _run(size, start, end, step)
    part = g.expand(g.tensor(part, x.dtype), replaced(x.shape, axis, count))
    if not same(step, 1):
        places = g.call("add", g.scaled(g.positions(count, axis, x.rank), step), g.tensor(first, "int64"))
        return g.call("scatter_elements", x, g.expand(places, part.shape), part, axis=axis)
    first = least(first, size)
    parts = [g.narrow(x, axis, 0, first), part, g.narrow(x, axis, first + count, size - first - count)]
    return g.corner(g.concat([each for each in parts if not same(each.shape[axis], 0)] or [x], axis), x.shape)


@converts("select_scatter")
def replace_selected(g: Emitter, x: Tensor, part: Tensor, dim: int, index: Size) -> Tensor:
    first = either(index < 0, index + x.shape[dim], index)
    return replace_slice(g, x, g.unsqueeze(part, axis_of(x, dim)), dim, first, first + 1, 1)


@converts("flip")
def flip(g: Emitter, x: Tensor, dims: Sequence[int]) -> Tensor:
    for dim in dims if x.rank else ():
        x = g.narrow(x, axis_of(x, dim), x.shape[dim] - 1, x.shape[dim], -1)
    return x


@converts("roll")
def roll(g: Emitter, x: Tensor, shifts: Shape, dims: Sequence[int]) -> Tensor:
    if not dims:
        return g.reshape(roll(g, g.reshape(x, [volume(x.shape)]), shifts, [0]), x.shape)
    for shift, dim in zip(shifts, dims, strict=True):
        axis, size = axis_of(x, dim), x.shape[dim]
        cut = simplest(-shift % most(size, 1))
        if not same(cut, 0):
            x = g.concat([g.narrow(x, axis, cut, size - cut), g.narrow(x, axis, 0, cut)], axis)
    return x


@converts("pad")
def pad(g: Emitter, x: Tensor, amounts: Shape, mode: str, value: Operand | None = None) -> Tensor:
    """The amounts are pairs, from the last axis backwards."""
    if all(same(amount, 0) for amount in amounts):
        return x
    untouched: list[Size] = [0] * (x.rank - len(amounts) // 2)
    before, after = untouched + list(amounts[::2])[::-1], untouched + list(amounts[1::2])[::-1]
    mode = {"replicate": "edge", "circular": "wrap"}.get(mode, mode)
    filler = g.tensor(0 if value is None else value, x.dtype)
    if mode == "constant" or all(surely(amount >= 0) for amount in amounts):
        return g.call("pad", x, filler, before=before, after=after, mode=mode)
    # PyTorch mirrors what it then crops, and the IR crops first.
    grown = g.call("pad", x, filler, before=[most(n, 0) for n in before], after=[most(n, 0) for n in after], mode=mode)
    return g.call("pad", grown, filler, before=[least(n, 0) for n in before], after=[least(n, 0) for n in after])


converts("constant_pad_nd")(lambda g, x, amounts, value: pad(g, x, amounts, "constant", value))
converts(*(f"reflection_pad{n}d" for n in (1, 2, 3)))(lambda g, x, amounts: pad(g, x, amounts, "reflect"))
converts(*(f"replication_pad{n}d" for n in (1, 2, 3)))(lambda g, x, amounts: pad(g, x, amounts, "replicate"))


@converts("diagonal.default", "diagonal_copy")
def diagonal(g: Emitter, x: Tensor, offset: int, dim1: int, dim2: int) -> Tensor:
    pair = [axis_of(x, dim1), axis_of(x, dim2)]
    x = g.transpose(x, [axis for axis in range(x.rank) if axis not in pair] + pair)
    *batch, rows, columns = x.shape
    count = most(least(rows + min(offset, 0), columns - max(offset, 0)), 0)
    first = offset if offset >= 0 else -offset * columns
    return g.narrow(g.reshape(x, [*batch, rows * columns]), len(batch), first, count, columns + 1)


@converts("unfold", "unfold_copy")
def unfold(g: Emitter, x: Tensor, dim: int, size: int, step: int) -> Tensor:
    axis = axis_of(x, dim)
    g.require(x.shape[axis] >= size, f"axis {axis} is shorter than a window of {size}")
    count = (x.shape[axis] - size) // step + 1
    if size == step:
        windows = g.reshape(g.narrow(x, axis, 0, count * size), replaced(x.shape, axis, count, size))
    else:
        places = g.call("add", g.scaled(g.positions(count, 0, 2), step), g.positions(size))
        windows = g.call("gather", x, places, axis=axis)
    return g.move_axis(windows, axis + 1, -1)


def only_restrides(node: torch.fx.Node) -> bool:
    """Whether an as_strided changes just the strides of axes of size 1, as PyTorch's does after a global pool."""
    before, after = node.args[0].meta["val"], node.meta["val"]
    return (
        before.dim() == after.dim()
        and statically_known_true(before.storage_offset() == after.storage_offset())
        and all(
            statically_known_true(old == new) and (statically_known_true(old == 1) or statically_known_true(a == b))
            for old, new, a, b in zip(before.shape, after.shape, before.stride(), after.stride(), strict=True)
        )
    )


@converts("as_strided", "as_strided_copy")
def as_strided(g: Emitter, x: Tensor, shape: Shape, strides: Shape, offset: Size | None) -> Tensor:
    """The strides address PyTorch's storage, so x must be all of that."""
    if only_restrides(g.node):
        return x
    example = g.example(0)
    is_static = all(isinstance(n, int) for n in (*example.shape, *example.stride(), example.storage_offset()))
    order = sorted(range(x.rank), key=lambda axis: -example.stride(axis)) if is_static else list(range(x.rank))
    if not example.permute(order).is_contiguous() or example.storage_offset() != 0:
        raise Error("as_strided of a part of a tensor is not supported\n  help: call .clone() on that part first")
    places = g.tensor(0 if offset is None else offset, "int64")
    for axis, (size, stride) in enumerate(zip(shape, strides, strict=True)):
        places = g.call("add", places, g.scaled(g.positions(size, axis, len(shape)), stride))
    last = sum(
        ((size - 1) * stride for size, stride in zip(shape, strides, strict=True)), 0 if offset is None else offset
    )
    g.require(last < volume(x.shape), "as_strided reads past the end of its tensor")
    return g.call("gather", g.reshape(g.transpose(x, order), [volume(x.shape)]), places, axis=0)
