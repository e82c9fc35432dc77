"""Gathers and scatters: the operators whose positions are tensors."""

from __future__ import annotations

from collections.abc import Sequence

import torch

from ...dsl import Tensor
from ...dsl._compute import Size
from ..emitter import (
    Emitter,
    Operand,
    axis_of,
    is_float,
    most,
    same,
    volume,
    working_type,
)
from .elementwise import divide
from .registry import converts

_COMBINERS = {"sum": "add", "add": "add", "mean": "add", "prod": "mul", "multiply": "mul", "amax": "max", "amin": "min"}


def _checked(g: Emitter, indices: Tensor, size: Size, axis: int) -> Tensor:
    """As int64, which stop the run if one is out of range."""
    indices = g.tensor(indices, "int64")
    known = g.values(indices)
    if known is None:
        g.call_multi("check_indices", indices, sizes=[size], first_axis=axis)
    elif known.size:
        needed = int(max(known.max() + 1, -known.min()))
        g.require(size >= needed, f"the indices need a size of at least {needed} on axis {axis}")
    return indices


def _unsigned(g: Emitter, indices: Tensor) -> Tensor:
    """Only subscripts count from the end. To the other operators a negative index is a fault, such as a padding id."""
    known = g.values(indices)
    if known is None:
        is_negative = g.tensor(g.call("less", g.tensor(indices, "int64"), 0), "int64")
        negatives = g.to_size(g.reduce(is_negative, "sum", range(indices.rank), keep=False))
    else:
        negatives = int((known < 0).sum())
    g.require(negatives == 0, "an index is negative")
    return indices


def _take(g: Emitter, x: Tensor, indices: Tensor, axis: int) -> Tensor:
    return g.call("gather", x, _checked(g, indices, x.shape[axis], axis), axis=axis)


@converts("embedding")
def embedding(g: Emitter, table: Tensor, indices: Tensor) -> Tensor:
    return _take(g, table, _unsigned(g, indices), 0)


@converts("index_select.default")
def index_select(g: Emitter, x: Tensor, dim: int, indices: Tensor) -> Tensor:
    return _take(g, x, g.with_rank(_unsigned(g, indices), 1), axis_of(x, dim)) if x.rank else x


@converts("gather.default")
def gather(g: Emitter, x: Tensor, dim: int, indices: Tensor) -> Tensor:
    axis, x = axis_of(x, dim), g.with_rank(x, max(x.rank, 1))
    places = _checked(g, g.with_rank(_unsigned(g, indices), x.rank), x.shape[axis], axis)
    return g.reshape(g.call("gather_elements", x, places, axis=axis), indices.shape)


@converts("nonzero")
def nonzero(g: Emitter, x: Tensor) -> Tensor:
    return g.transpose(g.call("nonzero", g.tensor(x, "bool")), [1, 0])


def _is_mask(index: Tensor) -> bool:
    return index.dtype in ("bool", "uint8")


class _Selection:
    """NumPy's advanced indexing, as coordinates into a tensor whose indexed axes have been moved to the front."""

    def __init__(self, g: Emitter, x: Tensor, indices: Sequence[Tensor | None]) -> None:
        self.by_axis: dict[int, Tensor] = {}
        axis = 0
        for index in indices:
            if index is not None and _is_mask(index):
                found = g.call("nonzero", g.tensor(index, "bool"))
                for k in range(index.rank):
                    g.require(index.shape[k] == x.shape[axis], f"the mask's size differs from that of axis {axis}")
                    self.by_axis[axis] = g.squeeze(g.narrow(found, 0, k, 1), 0)
                    axis += 1
                continue
            if index is not None:
                self.by_axis[axis] = _checked(g, index, x.shape[axis], axis)
            axis += 1
        axes = list(self.by_axis)
        self.order = axes + [axis for axis in range(x.rank) if axis not in axes]
        self.shape = g.broadcast_shape(*(index.shape for index in self.by_axis.values()))
        # The indices' own axes replace the indexed ones if those are neighbours, and otherwise come first.
        self.place = axes[0] if axes[-1] - axes[0] < len(axes) else 0
        self.others = [x.shape[axis] for axis in self.order[len(axes) :]]

    def coordinates(self, g: Emitter) -> Tensor:
        rank = len(self.shape)
        return g.concat([g.unsqueeze(g.expand(index, self.shape), rank) for index in self.by_axis.values()], rank)

    def result_order(self) -> list[int]:
        own, others = range(len(self.shape)), range(len(self.shape), len(self.shape) + len(self.others))
        return [*others[: self.place], *own, *others[self.place :]]


def _inverse(order: Sequence[int]) -> list[int]:
    return sorted(range(len(order)), key=order.__getitem__)


@converts("index.Tensor", "_unsafe_index.Tensor")
def index(g: Emitter, x: Tensor, indices: Sequence[Tensor | None]) -> Tensor:
    chosen = _Selection(g, x, indices)
    if len(chosen.by_axis) == 1:
        return g.call("gather", x, chosen.by_axis[chosen.place], axis=chosen.place)
    gathered = g.call("gather_nd", g.transpose(x, chosen.order), chosen.coordinates(g), axis=0)
    return g.transpose(gathered, chosen.result_order())


@converts("index_put", "_unsafe_index_put")
def index_put(g: Emitter, x: Tensor, indices: Sequence[Tensor | None], values: Tensor, accumulates: bool) -> Tensor:
    values = g.tensor(values, x.dtype)
    given = [(axis, index) for axis, index in enumerate(indices) if index is not None]
    if len(given) == 1 and _is_mask(given[0][1]) and same(volume(values.shape), 1) and not accumulates:
        axis, mask = given[0]
        mask = g.reshape(g.tensor(mask, "bool"), [*mask.shape, *[1] * (x.rank - axis - mask.rank)])
        return g.call("where", mask, g.reshape(values, []), x)
    chosen = _Selection(g, x, indices)
    order, sizes = chosen.result_order(), [*chosen.shape, *chosen.others]
    values = g.squeeze(values, *range(values.rank - len(order)))
    updates = g.transpose(g.expand(values, [sizes[axis] for axis in order]), _inverse(order))
    combiner = ("max" if x.dtype == "bool" else "add") if accumulates else "replace"
    result = g.call("scatter_nd", g.transpose(x, chosen.order), chosen.coordinates(g), updates, combiner=combiner)
    return g.transpose(result, _inverse(chosen.order))


@converts("scatter.src", "scatter.value", "scatter.reduce", "scatter.value_reduce")
def scatter(g: Emitter, x: Tensor, dim: int, indices: Tensor, source: Operand, reduction: str | None = None) -> Tensor:
    axis, updates = axis_of(x, dim), g.tensor(source, x.dtype)
    places = _checked(g, g.with_rank(_unsigned(g, indices), x.rank), x.shape[axis], axis)
    updates = g.corner(updates, places.shape) if updates.rank else g.expand(updates, places.shape)
    combiner = _COMBINERS[reduction] if reduction else "replace"
    return g.call("scatter_elements", x, places, updates, axis=axis, combiner=combiner)


@converts("scatter_add.default")
def scatter_add(g: Emitter, x: Tensor, dim: int, indices: Tensor, source: Tensor) -> Tensor:
    return scatter(g, x, dim, indices, source, "sum")


@converts("scatter_reduce.two")
def scatter_reduce(
    g: Emitter, x: Tensor, dim: int, indices: Tensor, source: Tensor, reduction: str, includes_self: bool
) -> Tensor:
    if not includes_self:
        # Any of the updates is neutral to an extreme of them.
        x = scatter(g, x, dim, indices, {"sum": 0, "mean": 0, "prod": 1}.get(reduction, source))
    result = scatter(g, x, dim, indices, source, reduction)
    if reduction != "mean":
        return result
    counts = scatter(g, g.full(x.shape, int(includes_self), x.dtype), dim, indices, 1, "sum")
    return divide(g, result, g.clamp(counts, 1, None), None if is_float(x) else "floor")


@converts("masked_scatter")
def masked_scatter(g: Emitter, x: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    shape = g.broadcast_shape(x.shape, mask.shape)
    flags = g.reshape(g.tensor(g.expand(mask, shape), "int64"), [volume(shape)])
    places = g.clamp(g.call("sub", g.call("cumulate", flags, reducer="sum", axis=0), 1), 0, None)
    return g.call("where", mask, g.reshape(_take(g, g.reshape(source, [volume(source.shape)]), places, 0), shape), x)


@converts("searchsorted.Tensor")
def search_sorted(
    g: Emitter,
    bounds: Tensor,
    x: Tensor,
    _narrow: bool,
    right: bool,
    side: str | None = None,
    sorter: Tensor | None = None,
) -> Tensor:
    """Counts the bounds below each value, which needs no order and so no sorter."""
    dtype = working_type(torch.promote_types(g.example(0).dtype, g.example(1).dtype))
    rows = bounds if bounds.rank == 1 else g.unsqueeze(bounds, bounds.rank - 1)
    op = "less" if right or side == "right" else "less_equal"
    is_below = g.call("not", g.call(op, g.tensor(g.unsqueeze(x, x.rank), dtype), g.tensor(rows, dtype)))
    return g.reduce(g.tensor(is_below, g.dtype), "sum", [x.rank], keep=False)


@converts("bucketize.Tensor")
def bucketize(g: Emitter, x: Tensor, bounds: Tensor, narrow: bool, right: bool) -> Tensor:
    return search_sorted(g, bounds, x, narrow, right)


@converts("repeat_interleave.Tensor")
def repeated_positions(g: Emitter, counts: Tensor, total: Size | None) -> Tensor:
    counts = g.tensor(counts, "int64")
    total = most(g.to_size(g.reduce(counts, "sum", [0])), 0) if total is None else total
    is_past = g.call("less_equal", g.call("cumulate", counts, reducer="sum", axis=0), g.positions(total, 0, 2))
    return g.reduce(g.tensor(is_past, g.dtype), "sum", [1], keep=False)


@converts("_embedding_bag", "_embedding_bag_forward_only")
def embedding_bag(
    g: Emitter,
    table: Tensor,
    indices: Tensor,
    offsets: Tensor,
    _scales_gradient: bool,
    mode: int,
    _sparse: bool,
    weights: Tensor | None,
    has_last_offset: bool,
    padding: int,
) -> list[Tensor]:
    rows, bags = embedding(g, table, indices), offsets.shape[0] - has_last_offset
    rows = rows if weights is None else g.scaled(rows, g.unsqueeze(weights, 1))
    has_begun = g.call("less_equal", g.tensor(offsets, "int64"), g.positions(indices.shape[0], 0, 2))
    owners = g.call("sub", g.reduce(g.tensor(has_begun, "int64"), "sum", [1]), 1)
    # Padding goes to one more bag, which is dropped.
    owners = g.call("where", g.unsqueeze(g.call("equal", indices, padding), 1), g.tensor(bags, "int64"), owners)
    empty = g.full([bags + 1, table.shape[1]], 0, table.dtype)
    filled = scatter_reduce(g, empty, 0, g.expand(owners, rows.shape), rows, ("sum", "mean", "amax")[mode], False)
    return [g.narrow(filled, 0, 0, bags)]


@converts("masked_select")
def masked_select(g: Emitter, x: Tensor, mask: Tensor) -> Tensor:
    shape = g.broadcast_shape(x.shape, mask.shape)
    x, mask = (g.reshape(g.expand(each, shape), [volume(shape)]) for each in (x, mask))
    return index(g, x, [mask])


@converts("diagonal_scatter")
def replace_diagonal(g: Emitter, x: Tensor, part: Tensor, offset: int, dim1: int, dim2: int) -> Tensor:
    pair = [axis_of(x, dim1), axis_of(x, dim2)]
    order = [axis for axis in range(x.rank) if axis not in pair] + pair
    lines = [g.call("add", g.positions(part.shape[-1]), max(start, 0)) for start in (-offset, offset)]
    written = index_put(g, g.transpose(x, order), [*[None] * (x.rank - 2), *lines], part, False)
    return g.transpose(written, _inverse(order))
