"""Arranges an operator's loops: Schedule and Stage of kiln/dsl.h."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeAlias

from .._error import Error
from . import _native
from ._compute import Axis, Tensor, listed

Loop: TypeAlias = str | Axis


def _name(loop: Loop) -> str:
    if not isinstance(loop, str | Axis):
        raise Error(f"a loop is given by its name or its axis, but this is {loop!r}")
    return loop if isinstance(loop, str) else loop.name


class Stage:
    """One stage of a Schedule. docs/reference/schedules.md shows what each step does to the loops."""

    def __init__(self, handle: object) -> None:
        self._handle = handle

    @property
    def name(self) -> str:
        return str(_native.stage_name(self))

    def initial(self) -> Stage:
        """The loops that clear a reduction. Unless they are given steps, they follow those of the reduction."""
        return Stage(_native.initial(self))

    def split(self, loop: Loop, factor: int, tail: str = "auto") -> tuple[str, ...]:
        """Gives LOOP_outer and LOOP_inner. `tail` may also be "none", "shift" or "guard"."""
        return tuple(_native.split(self, _name(loop), factor, tail))

    def tile(self, first: Loop, second: Loop, first_factor: int, second_factor: int) -> tuple[str, ...]:
        """Splits both, and gives the four loops in their new order: the outer two, then the inner two."""
        return tuple(_native.tile(self, _name(first), _name(second), first_factor, second_factor))

    def fuse(self, outer: Loop, inner: Loop) -> str:
        return str(_native.fuse(self, _name(outer), _name(inner)))

    def reorder(self, *loops: Loop) -> Stage:
        """Outermost first."""
        return Stage(_native.reorder(self, [_name(loop) for loop in loops]))

    def vectorize(self, loop: Loop) -> Stage:
        return Stage(_native.vectorize(self, _name(loop)))

    def vectorize_reduction(self, loop: Loop) -> Stage:
        return Stage(_native.vectorize_reduction(self, _name(loop)))

    def unroll(self, *loops: Loop) -> Stage:
        return Stage(_native.unroll(self, [_name(loop) for loop in loops]))

    def parallel(self, loop: Loop) -> Stage:
        return Stage(_native.parallel(self, _name(loop)))

    def bind(self, loop: Loop, unit: str) -> Stage:
        """For a GPU: gives each iteration to a "block", or to a "thread" of one."""
        return Stage(_native.bind(self, _name(loop), unit))

    def tensorize(self, loop: Loop, intrinsic: str) -> Stage:
        return Stage(_native.tensorize(self, _name(loop), intrinsic))

    def prefetch(self, input: Tensor, loop: Loop, step: int, ahead: int, over: Loop, turns: int) -> Stage:
        """Asks for `input` at `ahead` elements past the reads of `loop`, which advance by `step`.

        The asking is spread over the first `turns` iterations of the loop `over`.
        """
        return Stage(_native.prefetch(self, input, _name(loop), step, ahead, _name(over), turns))

    def cache_read(self, tensor: Tensor, *loops: Loop) -> Stage:
        """Has this stage alone read `tensor` through a copy whose axes are `loops`, in that order. Gives the copy."""
        return Stage(_native.stage_cache_read(self, tensor, [_name(loop) for loop in loops]))

    def hoist(self, *loops: Loop) -> Stage:
        """Stores the largest part of this stage's expression that depends on just these loops. Gives its stage."""
        return Stage(_native.hoist(self, [_name(loop) for loop in loops]))

    def rfactor(self, loop: Loop, count: int, manner: str = "lanes") -> Stage:
        """Takes a reduction in `count` pieces, which this stage then combines. Gives the stage of the pieces.

        As "lanes" they take turns along `loop`, with the axis LOOP_lane. As "parts" each has a run of it: LOOP_part.
        """
        return Stage(_native.rfactor(self, _name(loop), count, manner))

    def dot_product(self, loop: Loop, operands: str) -> Stage:
        """Sums products of small integers by words: "u8s8", "s8s8" or "s16s16". Gives the stage that does."""
        return Stage(_native.dot_product(self, _name(loop), operands))

    def compute_at(self, consumer: Stage, loop: Loop) -> Stage:
        return Stage(_native.compute_at(self, consumer, _name(loop)))

    def compute_tile_at(self, consumer: Stage, loop: Loop, points: int) -> Stage:
        return Stage(_native.compute_tile_at(self, consumer, _name(loop), points))

    def compute_inline(self) -> Stage:
        return Stage(_native.compute_inline(self))

    def store_in(self, space: str) -> Stage:
        """`space` is "stack" or "heap"; on a GPU, "shared" or "registers"."""
        return Stage(_native.store_in(self, space))

    def pad_storage(self, axis: Loop, extent: int) -> Stage:
        return Stage(_native.pad_storage(self, _name(axis), extent))

    def reorder_storage(self, *axes: Loop) -> Stage:
        """The order of the axes in memory, outermost first."""
        return Stage(_native.reorder_storage(self, [_name(axis) for axis in axes]))

    def store_at(self, consumer: Stage, loop: Loop) -> Stage:
        """Keeps the stage over this loop, so that each iteration of compute_at's loop computes only what is new."""
        return Stage(_native.store_at(self, consumer, _name(loop)))

    def specialize(self, axis: Loop, test: str, number: int) -> Stage:
        """Adds a copy of the loops for when the extent of `axis` is "multiple_of", "at_least" or "equal_to"."""
        return Stage(_native.specialize(self, _name(axis), test, number))

    def __repr__(self) -> str:
        return f"<dsl.Stage {self.name}>"


class Schedule:
    """The loops of an operator. It starts as the plain nest of each compute, one after another.

    Its steps never change the result beyond the order of a sum, and are checked when it is shown or built.
    """

    __iter__ = None

    def __init__(self, outputs: Tensor | Sequence[Tensor]) -> None:
        self._handle = _native.schedule(listed(outputs))

    @classmethod
    def _around(cls, handle: object) -> Schedule:
        schedule = cls.__new__(cls)
        schedule._handle = handle
        return schedule

    def __getitem__(self, stage: Tensor | str) -> Stage:
        return Stage(_native.stage(self, stage))

    def cache_read(self, tensor: Tensor) -> Stage:
        """Has everything read `tensor` through a copy. Computed at a loop, that packs what one iteration reads."""
        return Stage(_native.cache_read(self, tensor))

    def cache_write(self, compute: Tensor) -> Stage:
        """Gives the stage that accumulates the reduction in `compute`, whose own stage then only stores the result."""
        return Stage(_native.cache_write(self, compute))

    def trace(self) -> str:
        """The steps, in the format of docs/reference/schedules.md."""
        return str(_native.trace(self))

    def replay(self, trace: str) -> None:
        """Adds steps in that format."""
        _native.replay(self, trace)

    def show(self, view: str = "loops", target: str = "native") -> str:
        """`view` may also be "compute", "llvm" or "assembly"."""
        return str(_native.show(self, view, target))

    def __repr__(self) -> str:
        return "<dsl.Schedule>"
