from __future__ import annotations

import sys
import time
from collections.abc import Callable
from typing import TypeAlias

from .._error import Error

#: Whether to show a bar, None to show one in a terminal or a notebook, or a function of (phase, done, total).
Progress: TypeAlias = bool | Callable[[str, int, int], object] | None

_WIDTH = 30
_REDRAW_SECONDS = 0.1


class Bar:
    """One line on sys.stderr. Notebooks know no escape codes, so it is erased with blanks."""

    def __init__(self, wanted: Progress) -> None:
        if wanted is None:
            wanted = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
        if not isinstance(wanted, bool) and not callable(wanted):
            raise Error(f"progress must be True, False or a function of (phase, done, total), but is {wanted!r}")
        self._wanted = wanted
        self._length = 0
        self._drawn_at = 0.0

    def show(self, phase: str, done: int, total: int) -> None:
        """A `total` of 0 is unknown."""
        if callable(self._wanted):
            self._wanted(phase, done, total)
        elif self._wanted and (done == total or time.monotonic() - self._drawn_at >= _REDRAW_SECONDS):
            self._drawn_at = time.monotonic()
            filled = _WIDTH * min(done, total) // total if total > 0 else 0
            self._draw(f"[{'#' * filled:{_WIDTH}}] {phase} {done}" + (f"/{total}" if total > 0 else ""))

    def erase(self) -> None:
        if self._length:
            self._draw("")

    def _draw(self, line: str) -> None:
        print(f"\r{line:{self._length}}", end="" if line else "\r", file=sys.stderr, flush=True)
        self._length = len(line)
