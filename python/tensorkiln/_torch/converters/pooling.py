"""Pools with fixed and with adaptive windows."""

from __future__ import annotations

from ...dsl import Tensor
from ...dsl._compute import Size
from ..emitter import (
    Emitter,
    Operand,
    Shape,
    fixed,
    least,
    most,
    per_axis,
    same,
    same_shape,
    volume,
)
from .registry import converts


class _Pool:
    """A pool's input and window as the IR takes them: with a batch axis, and at least two spatial ones."""

    def __init__(
        self,
        g: Emitter,
        x: Tensor,
        count: int,
        taps: Shape,
        strides: Shape,
        padding: Shape,
        dilations: Shape,
        rounds_up: bool,
    ) -> None:
        self._g, self._rank, self._count = g, x.rank, count
        self.image = g.to_image(g.with_rank(x, count + 2))
        self.sizes = self.image.shape[1:-1]
        taps, strides, dilations = (
            [1] * (count == 1) + per_axis(each, count) for each in (taps, strides or taps, dilations)
        )
        self.padding = [0] * (count == 1) + per_axis(padding, count)
        self.after = list(self.padding)
        for k, size in enumerate(self.sizes if rounds_up else ()):
            # Enough for a partial last window, unless that would start past the input.
            span = (taps[k] - 1) * dilations[k] + 1
            enough = least(self.padding[k] + strides[k] - 1, span - 1)
            unread = (size + self.padding[k] + enough - span) % strides[k] if isinstance(size, int) else 0
            self.after[k] = most(enough - unread, 0)
        self.window = {
            "window": [fixed(size, "the size of a pool's window") for size in taps],
            "strides": [fixed(stride, "the stride of a pool") for stride in strides],
            "dilations": dilations,
        }

    def call(self, op: str, pooling: str, *operands: Tensor) -> Tensor:
        return self._g.call(op, *operands, pooling=pooling, before=self.padding, after=self.after, **self.window)

    def counts(self, includes_padding: bool) -> Operand:
        """How many elements each window averages. What rounding up adds never counts."""
        sizes, before, after = list(self.sizes), self.padding, self.after
        if includes_padding:
            sizes = [size + own + least(own, end) for size, own, end in zip(sizes, before, after, strict=True)]
            before, after = [0] * len(sizes), [most(end - own, 0) for own, end in zip(before, after, strict=True)]
        if all(same(amount, 0) for amount in (*before, *after)):
            return volume(self.window["window"])
        ones = self._g.full([1, *sizes, 1], 1, self.image.dtype)
        return self._g.call("pool", ones, pooling="sum", before=before, after=after, **self.window)

    def result(self, image: Tensor) -> Tensor:
        y = self._g.from_image(image, self._count + 2)
        return self._g.squeeze(y, *range(y.rank - self._rank))


def _adaptive_axis(g: Emitter, x: Tensor, axis: int, count: Size, reducer: str) -> Tensor:
    """Reduces, for each result, the elements from floor(i * size / count) to ceil((i + 1) * size / count)."""
    size, rank = x.shape[axis], x.rank + 1
    widest = least((size + count - 1) // count + 1, size)
    scaled, divisor = g.scaled(g.positions(count, axis, rank), size), g.tensor(count, "int64")
    first = g.call("div", scaled, divisor)
    end = g.call("div", g.call("add", scaled, g.tensor(size + count - 1, "int64")), divisor)
    places = g.call("add", first, g.positions(widest, axis + 1, rank))
    inside = g.reshape(g.call("min", places, g.call("sub", end, 1)), [count, widest])
    windows = g.call("gather", x, inside, axis=axis)
    if reducer == "mean":
        shares = g.call("div", windows, g.tensor(g.call("sub", end, first), x.dtype))
        return g.reduce(g.call("where", g.call("less", places, end), shares, 0), "sum", [axis + 1], keep=False)
    return g.reduce(windows, reducer, [axis + 1], keep=False)


def _register(count: int) -> None:
    @converts(f"max_pool{count}d_with_indices")
    def maximum(
        g: Emitter, x: Tensor, taps: Shape, strides: Shape, padding: Shape, dilations: Shape, rounds_up: bool
    ) -> list[Tensor]:
        pool = _Pool(g, x, count, taps, strides, padding, dilations, rounds_up)
        results = [pool.call("pool", "max", pool.image)]
        if g.wants(1):
            results.append(
                pool.call("pool_argmax", "max", pool.image, g.reshape(g.positions(volume(pool.sizes)), pool.sizes))
            )
        return [pool.result(each) for each in results]

    @converts(f"max_pool{count}d")
    def maximum_alone(
        g: Emitter, x: Tensor, taps: Shape, strides: Shape, padding: Shape, dilations: Shape, rounds_up: bool
    ) -> Tensor:
        pool = _Pool(g, x, count, taps, strides, padding, dilations, rounds_up)
        return pool.result(pool.call("pool", "max", pool.image))

    @converts(f"avg_pool{count}d")
    def average(
        g: Emitter,
        x: Tensor,
        taps: Shape,
        strides: Shape,
        padding: Shape,
        rounds_up: bool,
        includes_padding: bool,
        divisor: int | None = None,
    ) -> Tensor:
        pool = _Pool(g, x, count, taps, strides, padding, [1], rounds_up)
        counts = g.tensor(divisor or pool.counts(includes_padding), x.dtype)
        return pool.result(g.call("div", pool.call("pool", "sum", pool.image), counts))

    def adaptive(g: Emitter, x: Tensor, wanted: Shape, reducer: str) -> Tensor:
        wanted, axes = per_axis(wanted, count), range(x.rank - count, x.rank)
        sizes = x.shape[-count:]
        if same_shape(sizes, wanted):
            return x
        if all(same(size, 1) for size in wanted):
            return g.reduce(x, reducer, axes)
        if all(isinstance(size, int) and same(size % part, 0) for size, part in zip(sizes, wanted, strict=True)):
            taps = [size // part for size, part in zip(sizes, wanted, strict=True)]
            if reducer == "mean":
                return average(g, x, taps, taps, [0], False, False)
            return maximum_alone(g, x, taps, taps, [0], [1], False)
        for axis, size in zip(axes, wanted, strict=True):
            x = _adaptive_axis(g, x, axis, size, reducer)
        return x

    converts(f"adaptive_avg_pool{count}d", f"_adaptive_avg_pool{count}d")(
        lambda g, x, sizes: adaptive(g, x, sizes, "mean")
    )
    converts(f"adaptive_max_pool{count}d")(lambda g, x, sizes: [adaptive(g, x, sizes, "max")])


for _count in (1, 2, 3):
    _register(_count)
