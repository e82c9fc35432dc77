"""Reductions, scans and sorting."""

from __future__ import annotations

import math
from collections.abc import Sequence

from ...dsl import Tensor
from ...dsl._compute import Size
from ..emitter import (
    Emitter,
    axis_of,
    is_float,
    volume,
)
from .registry import converts

Dims = int | Sequence[int] | None


def _axes(x: Tensor, dims: Dims) -> list[int]:
    """None and an empty list mean all."""
    return [axis_of(x, dim) for dim in ([dims] if isinstance(dims, int) else dims or range(x.rank))] if x.rank else []


def _reduction(reducer: str, whole: str | None, *along: str) -> None:
    @converts(*along)
    def convert(g: Emitter, x: Tensor, dims: Dims, keep: bool) -> Tensor:
        return g.reduce(g.tensor(x, g.dtype), reducer, _axes(x, dims), keep)

    if whole:
        converts(whole)(lambda g, x: convert(g, x, None, False))


_reduction("sum", "sum.default", "sum.dim_IntList")
_reduction("mean", "mean.default", "mean.dim")
_reduction("product", "prod.default", "prod.dim_int")
_reduction("max", "max.default", "amax")
_reduction("min", "min.default", "amin")


@converts("any.default", "any.dim", "any.dims")
def any_of(g: Emitter, x: Tensor, dims: Dims = None, keep: bool = False) -> Tensor:
    axes = [] if isinstance(dims, Sequence) and not dims else _axes(x, dims)
    return g.tensor(g.reduce(g.tensor(x, "bool"), "max", axes, keep), g.dtype)


@converts("var.correction")
def variance(g: Emitter, x: Tensor, dims: Dims, correction: float | None, keep: bool) -> Tensor:
    axes = _axes(x, dims)
    deviation = g.call("sub", x, g.reduce(x, "mean", axes))
    squares = g.call("mul", deviation, deviation)
    if correction == 0:
        return g.reduce(squares, "mean", axes, keep)
    count = g.tensor(volume(x.shape[axis] for axis in axes), x.dtype)
    freedom = g.clamp(g.call("sub", count, 1 if correction is None else correction), 0, None)
    return g.call("div", g.reduce(squares, "sum", axes, keep), freedom)


@converts("var_mean.correction")
def variance_and_mean(g: Emitter, x: Tensor, dims: Dims, correction: float | None, keep: bool) -> list[Tensor]:
    return [variance(g, x, dims, correction, keep), g.reduce(x, "mean", _axes(x, dims), keep)]


@converts("linalg_vector_norm")
def norm(g: Emitter, x: Tensor, order: float, dims: Dims, keep: bool) -> Tensor:
    x, axes = g.tensor(x, g.dtype), _axes(x, dims)
    if order == 2:
        return g.call("sqrt", g.reduce(g.call("mul", x, x), "sum", axes, keep))
    if order == 0:
        return g.reduce(g.tensor(g.tensor(x, "bool"), x.dtype), "sum", axes, keep)
    if order == 1 or math.isinf(order):
        return g.reduce(g.call("abs", x), "sum" if order == 1 else "max" if order > 0 else "min", axes, keep)
    return g.call("pow", g.reduce(g.call("pow", g.call("abs", x), order), "sum", axes, keep), 1 / order)


@converts("_cdist_forward")
def distances(g: Emitter, a: Tensor, b: Tensor, order: float) -> Tensor:
    return norm(g, g.call("sub", g.unsqueeze(a, a.rank - 1), g.unsqueeze(b, b.rank - 2)), order, -1, False)


def _is_extreme(g: Emitter, x: Tensor, extreme: Tensor) -> Tensor:
    is_equal = g.call("equal", x, extreme)
    return g.call("or", is_equal, g.call("is_nan", x)) if is_float(x) else is_equal


def _extreme(reducer: str) -> None:
    @converts(f"{reducer}.dim")
    def with_position(g: Emitter, x: Tensor, dim: int, keep: bool) -> list[Tensor]:
        if x.rank == 0:
            return [x, g.tensor(0, "int64")]
        axis, size = axis_of(x, dim), x.shape[dim]
        g.require(size > 0, f"axis {axis} is empty, so it has no extreme")
        extreme = g.reduce(x, reducer, [axis])
        places = g.call(
            "where", _is_extreme(g, x, extreme), g.positions(size, axis, x.rank), g.tensor(size - 1, "int64")
        )
        return [extreme if keep else g.squeeze(extreme, axis), g.reduce(places, "min", [axis], keep)]

    @converts(f"arg{reducer}")
    def position(g: Emitter, x: Tensor, dim: int | None, keep: bool) -> Tensor:
        if dim is not None:
            return with_position(g, x, dim, keep)[1]
        return g.reshape(with_position(g, g.reshape(x, [volume(x.shape)]), 0, False)[1], [1] * (x.rank if keep else 0))

    @converts(f"cum{reducer}.default")
    def running(g: Emitter, x: Tensor, dim: int) -> list[Tensor]:
        axis = axis_of(x, dim)
        extreme = g.call("cumulate", x, reducer=reducer, axis=axis)
        places = g.call("where", _is_extreme(g, x, extreme), g.positions(x.shape[axis], axis, x.rank), 0)
        return [extreme, g.call("cumulate", places, reducer="max", axis=axis)]


_extreme("max")
_extreme("min")


def _scan(name: str, reducer: str) -> None:
    @converts(name)
    def convert(g: Emitter, x: Tensor, dim: int) -> Tensor:
        x = g.tensor(x, g.dtype)
        return g.call("cumulate", x, reducer=reducer, axis=axis_of(x, dim)) if x.rank else x


_scan("cumsum.default", "sum")
_scan("cumprod.default", "product")


@converts("topk")
def top(g: Emitter, x: Tensor, count: Size, dim: int, largest: bool) -> list[Tensor]:
    keys = g.tensor(x, "uint8") if x.dtype == "bool" else x
    values, places = g.call_multi("top_k", keys, axis=axis_of(x, dim), k=count, largest=largest)
    return [g.tensor(values, x.dtype), g.tensor(places, "int64")]


@converts("sort.default")
def sort(g: Emitter, x: Tensor, dim: int, descending: bool) -> list[Tensor]:
    return top(g, x, x.shape[dim], dim, descending)


converts("sort.stable")(lambda g, x, _stable, dim, descending: sort(g, x, dim, descending))


@converts("kthvalue")
def kth(g: Emitter, x: Tensor, k: Size, dim: int, keep: bool) -> list[Tensor]:
    axis = axis_of(x, dim)
    results = [g.narrow(each, axis, k - 1, 1) for each in top(g, x, k, dim, largest=False)]
    return results if keep else [g.squeeze(each, axis) for each in results]


@converts("median.dim")
def median(g: Emitter, x: Tensor, dim: int, keep: bool) -> list[Tensor]:
    lower = kth(g, x, (x.shape[dim] + 1) // 2, dim, keep)
    if not is_float(x):
        return lower
    greatest = [each if keep else g.squeeze(each, axis_of(x, dim)) for each in top(g, x, 1, dim, largest=True)]
    return [g.call("where", g.call("is_nan", greatest[0]), *pair) for pair in zip(greatest, lower, strict=True)]


converts("median.default")(lambda g, x: median(g, g.reshape(x, [volume(x.shape)]), 0, False)[0])


@converts("nms", namespace="torchvision.")
def suppress(g: Emitter, boxes: Tensor, scores: Tensor, overlap: float) -> Tensor:
    operands = [g.with_rank(g.tensor(each, "float32"), 3) for each in (boxes, scores)]
    kept = g.call("non_max_suppression", *operands, g.tensor(boxes.shape[0], "int64"), g.tensor(overlap, "float32"))
    return g.squeeze(g.narrow(kept, 1, 2, 1), 1)
