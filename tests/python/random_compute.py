"""Seeded chains of computes: maps, stencils, borders, transposes, contractions and reductions, at awkward sizes."""

import random

import numpy as np

from tensorkiln import dsl

SIZES = (1, 2, 3, 5, 8, 13, 16, 24, 33, 50, 64, 97, 130)


class RandomCompute:
    """With `is_open`, the first axis of the first input is a size that each call gives."""

    def __init__(self, seed, stages=4, is_open=False):
        self.random = random.Random(seed)
        self.inputs, self.shapes = [], []
        self.dtype = self.random.choice(["float32"] * 4 + ["int32", "float64"])
        self.rows = self.random.choice(SIZES[3:])
        self.names = (f"s{number}" for number in range(1000))
        sizes = [self.rows, *self.random.choices(SIZES[2:], k=self.random.choice([1, 1, 2]))]
        x = self.input([dsl.size("rows") if is_open else sizes[0], *sizes[1:]], self.dtype)
        made = []
        for _ in range(stages):
            rules = [self.mixed, self.stencil, self.border, self.moved, self.contracted, self.centred, self.reduced]
            x = self.random.choice(rules)(x)
            made.append(x)
        self.outputs = [x, *self.random.sample(made[:-1], self.random.choice([0, 0, 1]))]

    def input(self, shape, dtype):
        self.inputs.append(dsl.placeholder(f"in{len(self.inputs)}", shape, dtype))
        return self.inputs[-1]

    def arrays(self, rows=None):
        """Small whole numbers, whose sums are exact in any order."""
        numbers = np.random.default_rng(0)
        rows = self.rows if rows is None else rows
        shapes = [[size if isinstance(size, int) else rows for size in x.shape] for x in self.inputs]
        return [
            numbers.integers(0 if x.dtype == "uint8" else -3, 4, s).astype(x.dtype)
            for x, s in zip(self.inputs, shapes, strict=True)
        ]

    def compute(self, shape, element):
        return dsl.compute(next(self.names), shape, element)

    def fixed_axis(self, x):
        axes = [axis for axis, size in enumerate(x.shape) if isinstance(size, int)]
        return self.random.choice(axes) if axes else None

    def mixed(self, x):
        axis = self.random.randrange(len(x.shape))
        other = self.input([x.shape[axis]], self.dtype)
        return self.compute(x.shape, lambda *i: dsl.maximum(x[i] * other[i[axis]], x[i] - 1))

    def border(self, x):
        if (axis := self.fixed_axis(x)) is None:
            return self.mixed(x)
        size, width, is_edge = x.shape[axis], self.random.randint(1, 4), self.random.random() < 0.5

        def element(*i):
            if is_edge:
                return x[changed(i, axis, dsl.clamp(i[axis] - width, 0, size - 1))]
            return dsl.where((i[axis] >= width) & (i[axis] < size + width), x[changed(i, axis, i[axis] - width)], 0)

        return self.compute(changed(x.shape, axis, size + 2 * width), element)

    def stencil(self, x):
        axis, stride = self.fixed_axis(x), self.random.choice([1, 1, 2])
        if axis is None or x.shape[axis] < 3:
            return self.border(x)
        shape = changed(x.shape, axis, (x.shape[axis] - 3) // stride + 1)
        if self.random.random() < 0.5:
            return self.compute(
                shape, lambda *i: x[changed(i, axis, stride * i[axis])] - x[changed(i, axis, stride * i[axis] + 2)]
            )
        taps, k = self.input([3], self.dtype), dsl.axis("k", 3)
        return self.compute(shape, lambda *i: dsl.sum(x[changed(i, axis, stride * i[axis] + k)] * taps[k], k))

    def moved(self, x):
        order = self.random.sample(range(len(x.shape)), len(x.shape))
        return self.compute(
            [x.shape[axis] for axis in order], lambda *i: x[tuple(i[order.index(a)] for a in range(len(i)))]
        )

    def contracted(self, x):
        axis, columns = self.random.randrange(len(x.shape)), self.random.choice(SIZES)
        k, is_transposed = dsl.axis("k", x.shape[axis]), self.random.random() < 0.5
        is_small = self.dtype == "int32"
        shape = [columns, x.shape[axis]] if is_transposed else [x.shape[axis], columns]
        w = self.input(shape, self.random.choice(["int8", "uint8", "int16"]) if is_small else self.dtype)
        if is_small:
            wide, kind = x, self.random.choice(["int8", "uint8"])
            x = self.compute(x.shape, lambda *i: dsl.cast(wide[i] * 37, kind))

        def element(*i):
            weight = w[i[axis], k] if is_transposed else w[k, i[axis]]
            return dsl.sum(dsl.cast(x[changed(i, axis, k)], self.dtype) * dsl.cast(weight, self.dtype), k)

        return self.compute(changed(x.shape, axis, columns), element)

    def along(self, x, axis):
        k, reduce = dsl.axis("k", x.shape[axis]), self.random.choice([dsl.sum, dsl.sum, dsl.max_over, dsl.min_over])
        return self.compute(changed(x.shape, axis, 1), lambda *i: reduce(x[changed(i, axis, k)], k))

    def reduced(self, x):
        return self.along(x, self.random.randrange(len(x.shape)))

    def centred(self, x):
        axis = self.random.randrange(len(x.shape))
        middle = self.along(x, axis)
        return self.compute(x.shape, lambda *i: x[i] - middle[changed(i, axis, 0)])


def changed(items, axis, item):
    return (*items[:axis], item, *items[axis + 1 :])
