"""Builds, calls, times and tunes a schedule."""

from __future__ import annotations

import os
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from .._error import Error
from .._library import quoted
from .._model import Model, StrPath, built_by, encode_path, name_list, thread_count
from . import _native
from ._compute import Tensor, listed
from ._schedule import Schedule

if TYPE_CHECKING:
    from numpy.typing import ArrayLike


class Operator:
    """What `build` gives. Call it with an array for each input."""

    def __init__(self, model: Model) -> None:
        #: The library, as `tensorkiln.load` would give it.
        self.model = model

    def _feeds(self, arrays: Sequence[ArrayLike]) -> dict[str, ArrayLike]:
        names = [port.name for port in self.model.inputs]
        if len(arrays) != len(names):
            raise Error(f"the operator takes {len(names)} arrays ({quoted(names)}), and is given {len(arrays)}")
        return dict(zip(names, arrays, strict=True))

    def __call__(self, *arrays: ArrayLike) -> Any:
        """Gives a new array, or a tuple of them if there are several outputs."""
        results = tuple(self.model.run(self._feeds(arrays)).values())
        return results[0] if len(results) == 1 else results

    def time(self, *arrays: ArrayLike, seconds: float = 1.0) -> float:
        """Calls it for about `seconds`, and gives the time of the fastest call."""
        feeds = self._feeds(arrays)
        fastest, end = float("inf"), time.perf_counter() + seconds
        while True:
            start = time.perf_counter()
            self.model.run(feeds)
            now = time.perf_counter()
            fastest = min(fastest, now - start)
            if not now < end:
                return fastest


def auto_schedule(
    outputs: Tensor | Sequence[Tensor],
    budget_seconds: float = 0,
    threads: int | None = None,
    log: StrPath | None = None,
    target: str = "native",
    *,
    on: str | Sequence[str] = (),
) -> Schedule:
    """Derives a schedule from the computes themselves.

    With no budget a cost model picks it, the same way each time, unless `log` holds a winner. With one, the likeliest
    alternatives are measured here or `on` other machines, and the search resumes from `log`.
    """
    path = b"" if log is None else encode_path(log, "the log")
    places = name_list(on, "on"), sys.executable
    return Schedule._around(
        _native.auto_schedule(listed(outputs), target, path, budget_seconds, thread_count(threads), *places)
    )


def build(
    schedule: Schedule | Tensor | Sequence[Tensor],
    inputs: Tensor | Sequence[Tensor],
    output: StrPath | None = None,
    *,
    target: str | Sequence[str] = "native",
    threads: int | None = None,
    prefix: str = "kiln",
) -> Operator:
    """Compiles a schedule to a library that takes the placeholders `inputs`. Outputs alone get `auto_schedule`'s.

    `output`, `target` and `prefix` are as for `tensorkiln.compile`, and `threads` as for `tensorkiln.load`.
    """
    thread_count(threads)
    targets = name_list(target, "target")
    if not isinstance(schedule, Schedule):
        schedule = auto_schedule(schedule, threads=threads, target=targets[0] if targets else "native")
    return Operator(
        built_by(lambda path: _native.build(schedule, listed(inputs), path, targets, prefix), output, targets, threads)
    )


def peak_flops(threads: int = 1) -> float:
    """Measures the float32 operations a second of threads that do nothing but multiply and add."""
    return float(_native.peak_flops(thread_count(threads) or len(os.sched_getaffinity(0))))


class Knobs:
    """The numbers that a schedule leaves open."""

    def __init__(self, values: Mapping[str, int] | None = None) -> None:
        self._handle = _native.knobs(dict(values or {}))

    @classmethod
    def _around(cls, handle: object) -> Knobs:
        knobs = cls()
        knobs._handle = handle
        return knobs

    def choose(self, name: str, choices: Sequence[int]) -> int:
        """The knob's value if it is one of `choices`, and else the first of them."""
        return int(_native.choose(self, name, listed(choices)))

    @property
    def values(self) -> dict[str, int]:
        return dict(_native.knob_values(self))

    def __repr__(self) -> str:
        return f"Knobs({self.values})"


class Tuned(NamedTuple):
    """`knobs` is for the function that was tuned to make the best schedule from."""

    knobs: Knobs
    trials: int
    default_seconds: float
    tuned_seconds: float


def tune(
    make: Callable[[Knobs], Schedule],
    *,
    budget_seconds: float = 60,
    trials: int | None = None,
    threads: int | None = None,
    log: StrPath | None = None,
    target: str = "native",
    on: str | Sequence[str] = (),
) -> Tuned:
    """Searches for the knobs with which `make` gives the fastest operator, whose shapes must be fixed.

    Knobs for which it raises tensorkiln.Error, or gives an illegal schedule or other results than the first choices
    do, are passed over. The search ends with the budget or the trials, and resumes from `log`.
    """
    if not callable(make):
        raise Error(f"tune takes a function from knobs to a schedule, but is given {make!r}")

    def make_from(knobs: object) -> tuple[object, object]:
        if not isinstance(schedule := make(Knobs._around(knobs)), Schedule):
            raise Error(f"expected a dsl.Schedule, but got an object of type {type(schedule).__name__}")
        return schedule._handle, knobs

    path = b"" if log is None else encode_path(log, "the log")
    places = name_list(on, "on"), sys.executable
    best, *measures = _native.tune(make_from, target, path, budget_seconds, trials or 0, thread_count(threads), *places)
    return Tuned(Knobs._around(best), *measures)
