"""What the functions give back: the commands' reports, with the keys of --json as attributes."""

from __future__ import annotations

import html
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from .._error import Error

if TYPE_CHECKING:
    from onnx import ModelProto


class Record(dict[str, Any]):
    """A dict whose keys are attributes too."""

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(f"there is no {name!r} here, only {', '.join(self)}")
        return self[name]

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *self]


class Report(Record):
    """It prints as the command does."""

    def __init__(self, fields: dict[str, Any], text: str) -> None:
        super().__init__(fields)
        self._text = text.rstrip("\n")

    def __repr__(self) -> str:
        return self._text

    def _repr_pretty_(self, printer: Any, _cycle: bool) -> None:
        printer.text(self._text)


class Quantization(Report):
    #: The file that was written, or the model itself if there was no `output`.
    model: Path | ModelProto


class Evaluation(Report):
    samples: int
    #: The metrics of each model.
    models: list[Record]

    def __getattr__(self, name: str) -> Any:
        """A metric by itself is that of the last model."""
        last = self["models"][-1] if "models" in self else {}
        if name not in self and name not in last:
            raise AttributeError(f"there is no {name!r} here, only {', '.join([*last, *self])}")
        return self[name] if name in self else last[name]


class Tuning(Report):
    #: For `compile(..., tuning_log=)`.
    log: Path
    speedup: float

    def __fspath__(self) -> str:
        return str(self.log)


class Check(Report):
    agrees: bool
    #: The first node that differs, if one was found.
    fault: Record | None

    def __bool__(self) -> bool:
        return self.agrees


class Inspection(Report):
    inputs: list[Record]
    outputs: list[Record]

    def __init__(self, fields: dict[str, Any], text: str, make_page: Callable[[], str] | None) -> None:
        super().__init__(fields, text)
        self._make_page = make_page

    @cached_property
    def html(self) -> str:
        """The page of `kiln inspect --html`. The first use compiles and times the model."""
        if self._make_page is None:
            raise Error("a compiled library has no graph to show\n  help: inspect the model that it was compiled from")
        return self._make_page()

    def _repr_html_(self) -> str | None:
        if self._make_page is None:
            return None
        # In a frame, so that the page and the notebook share neither styles nor scripts.
        style = "width: 100%; height: 680px; border: 1px solid #ccd2dc; background: #fff"
        return f'<iframe sandbox="allow-scripts" style="{style}" srcdoc="{html.escape(self.html)}"></iframe>'
