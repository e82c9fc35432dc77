"""Interpolation and grid sampling."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from ..._error import Error
from ...dsl import Tensor
from ...dsl._compute import Size
from ..emitter import (
    Emitter,
    Shape,
    is_float,
    most,
    same,
    same_shape,
    simplest,
    volume,
)
from .registry import converts

Scales = Sequence[float | None]
_LARGEST_OPEN_FACTOR = 32


def _ratio(size: Size, wanted: Size) -> float | None:
    """wanted / size, if that is the same for all inputs."""
    if isinstance(size, int) and isinstance(wanted, int):
        return wanted / size
    return next((factor for factor in range(1, _LARGEST_OPEN_FACTOR + 1) if same(wanted, size * factor)), None)


def _scaled_size(g: Emitter, size: Size, scale: float) -> Size:
    if isinstance(size, int):
        return math.floor(size * scale)
    numerator, denominator = float(scale).as_integer_ratio()
    if denominator <= 1024:
        return simplest(size * numerator // denominator)
    return most(g.to_size(g.scaled(g.tensor(size, "float64"), scale)), 0)


def _quotient(g: Emitter, a: Size, b: Size, dtype: str) -> Tensor:
    return g.call("div", g.tensor(a, dtype), g.tensor(b, dtype))


def _nearest(g: Emitter, x: Tensor, axis: int, wanted: Size, scale: float | None, is_exact: bool) -> Tensor:
    """By PyTorch's own float32 arithmetic, since any other picks a different pixel now and then."""
    size = x.shape[axis]
    step = _quotient(g, size, wanted, "float32") if scale is None else g.tensor(1 / scale, "float32")
    centres = g.call("add", g.tensor(g.positions(wanted), "float32"), 0.5 if is_exact else 0)
    return g.call("gather", x, g.clamp(g.tensor(g.call("mul", centres, step), "int64"), None, size - 1), axis=axis)


def _resize(g: Emitter, x: Tensor, mode: str, wanted: Shape, aligns_corners: bool, scales: Scales) -> Tensor:
    sizes, wanted = x.shape[2:], [simplest(size) for size in wanted]
    scales = [None] * len(sizes) if aligns_corners else scales
    ratios = [scale or _ratio(size, goal) for scale, size, goal in zip(scales, sizes, wanted, strict=True)]
    method, _, variant = mode.partition(" ")
    if method != "nearest" and not is_float(x):
        raise Error(f"interpolating {x.dtype} is not supported\n  help: convert the tensor with .float() first")
    modes = {"method": method, "coordinates": "align_corners" if aligns_corners else "half_pixel"}
    if same_shape(sizes, wanted):
        return x
    if len(sizes) == 2 and ratios[0] is not None and ratios[0] == ratios[1]:
        if mode == "linear" or (method == "nearest" and float(ratios[0]).is_integer()):
            attributes = modes if mode == "linear" else {}
            image = g.call(
                "upsampling", g.to_image(x), scale=ratios[0], height=wanted[0], width=wanted[1], **attributes
            )
            return g.from_image(image, x.rank)
    filtering = {"antialias": True, "exclude_outside": True, "cubic_a": -0.5} if variant == "antialiased" else {}
    # Inner axes cost the most for each element, so they go before the others have grown.
    for k in reversed(range(len(sizes))):
        if same(sizes[k], wanted[k]) and (mode == "linear" or ratios[k] == 1):
            continue
        if method == "nearest":
            x = _nearest(g, x, k + 2, wanted[k], scales[k], variant == "exact")
        else:
            ratio = ratios[k]
            scale = _quotient(g, wanted[k], sizes[k], x.dtype) if ratio is None else g.tensor(ratio, x.dtype)
            x = g.call("resize", x, scale, axis=k + 2, size=wanted[k], **modes, **filtering)
    return x


def _register(name: str, mode: str) -> None:
    def options(rest: Sequence[Any]) -> tuple[bool, Sequence[Any]]:
        return (False, rest) if mode.startswith("nearest") else (rest[0], rest[1:])

    @converts(f"{name}.default")
    def to_sizes(g: Emitter, x: Tensor, wanted: Shape, *rest: Any) -> Tensor:
        return _resize(g, x, mode, wanted, *options(rest))

    @converts(f"{name}.vec")
    def to_sizes_or_by_scales(g: Emitter, x: Tensor, wanted: Shape | None, *rest: Any) -> Tensor:
        aligns_corners, (scales,) = options(rest)
        if any(isinstance(scale, Tensor) for scale in scales or ()):
            raise Error("a scale_factor that depends on the input is not supported\n  help: give `size` instead")
        wanted = wanted or [_scaled_size(g, *each) for each in zip(x.shape[2:], scales, strict=True)]
        return _resize(g, x, mode, wanted, aligns_corners, scales or [None] * len(wanted))


for _count, _linear in enumerate(("linear", "bilinear", "trilinear"), 1):
    _register(f"upsample_nearest{_count}d", "nearest")
    _register(f"_upsample_nearest_exact{_count}d", "nearest exact")
    _register(f"upsample_{_linear}{_count}d", "linear")
_register("upsample_bicubic2d", "cubic")
_register("_upsample_bilinear2d_aa", "linear antialiased")
_register("_upsample_bicubic2d_aa", "cubic antialiased")


@converts("grid_sampler_2d", "grid_sampler_3d")
def grid_sample(g: Emitter, x: Tensor, grid: Tensor, interpolation: int, padding: int, aligns_corners: bool) -> Tensor:
    batch, *points, count = grid.shape
    # The grid lists its coordinates from the innermost axis outwards, each from -1 to 1.
    shifted = g.call("add", g.narrow(g.reshape(grid, [batch, volume(points), count]), 2, count - 1, count, -1), 1)
    sizes = g.tensor(g.from_sizes(x.shape[2:]), grid.dtype)
    if aligns_corners:
        doubled = g.call("mul", shifted, g.call("sub", sizes, 1))
    else:
        doubled = g.call("sub", g.call("mul", shifted, sizes), 1)
    samples = g.call(
        "sample",
        g.move_axis(x, 1, -1),
        g.scaled(doubled, 0.5),
        method=("linear", "nearest", "cubic")[interpolation],
        border=("zeros", "clamp", "mirror_at_center" if aligns_corners else "mirror_at_edge")[padding],
    )
    return g.move_axis(g.reshape(samples, [batch, *points, x.shape[1]]), -1, 1)
