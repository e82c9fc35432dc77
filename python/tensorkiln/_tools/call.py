"""Turns a function's arguments into those of a subcommand, and runs it."""

from __future__ import annotations

import json
import os
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from types import TracebackType
from typing import Any, Self, TypedDict

import numpy as np

from .. import _commands, _compiler
from .._compile import Shape, _shapes, _states, source_of
from .._error import Error
from .._model import Model, StrPath, encode_path, name_list, temporary_folder
from .._plugins import Plugin, add_plugins
from .progress import Bar, Progress
from .results import Record
from .samples import as_array


class CompilerOptions(TypedDict, total=False):
    """Keywords of `compile` that the other functions take too."""

    target: str | Iterable[str] | None
    shapes: Mapping[str, Shape | Sequence[Shape]] | None
    inputs: Iterable[str] | None
    outputs: Iterable[str] | None
    states: Mapping[str, str | None] | None
    disabled_passes: Iterable[str] | None
    strict_resize: bool
    no_templates: bool
    require_offload: bool
    keep_on_cpu: Iterable[str] | None
    plugins: Plugin | Iterable[Plugin] | None


_NAME_LISTS = {
    "target": "target",
    "inputs": "inputs",
    "outputs": "outputs",
    "disabled_passes": "disable_pass",
    "keep_on_cpu": "keep_on_cpu",
}


def _word(path: bytes) -> str:
    return path.decode(errors="surrogateescape")


def _refuse_request(request: str) -> int:
    raise AssertionError(f"this command was not expected to need Python: {request}")


class Call:
    """One use of a subcommand. What is not a file already becomes one in `folder`, which lasts for a `with` block."""

    def __init__(self, command: str, progress: Progress) -> None:
        self.bar = Bar(progress)
        #: Holds the converters that are functions.
        self.options = _compiler.Options()
        self._words = [command]
        self._models: list[str] = []
        self._stack = ExitStack()
        self._arrays = 0

    def __enter__(self) -> Self:
        self.folder = Path(os.path.abspath(temporary_folder(self._stack)))
        self._stack.callback(self.bar.erase)
        return self

    def __exit__(self, kind: object, fault: BaseException | None, trace: TracebackType | None) -> None:
        self._stack.close()
        if isinstance(fault, Error):
            fault.args = (self.tidy(str(fault)),)

    def tidy(self, text: str) -> str:
        """Without the temporary folder, so that its files read as "data/000012.npz" and the like."""
        return text.replace(f"{self.folder}{os.sep}", "")

    def flags(self, **values: object) -> None:
        """None and False leave a flag out, and a list repeats it."""
        for name, given in values.items():
            flag = "--" + name.replace("_", "-")
            for value in given if isinstance(given, list) else [given]:
                if isinstance(value, bool):
                    self._words += [flag] * value
                elif isinstance(value, str | int | float | np.number) and value != "":
                    self._words.append(f"{flag}={value}")
                elif value is not None:
                    raise Error(f"{name} cannot be {value!r}")

    def paths(self, **paths: StrPath | None) -> None:
        self.flags(**{name: _word(encode_path(path, name)) for name, path in paths.items() if path is not None})

    def shapes(self, flag: str, shapes: object) -> None:
        choices = _shapes(shapes).items()
        self.flags(**{flag: [f"{name}={'x'.join(map(str, shape))}" for name, each in choices for shape in each]})

    def plugins(self, plugins: Plugin | Iterable[Plugin] | None) -> None:
        add_plugins(self.options, plugins)
        for path in self.options.plugins:
            self.paths(plugin=os.fsdecode(path))

    def compiler_options(self, options: CompilerOptions) -> None:
        given: dict[str, Any] = dict(options)
        if unknown := sorted(given.keys() - CompilerOptions.__annotations__.keys()):
            raise TypeError(f"got an unexpected keyword argument {unknown[0]!r}")
        self.plugins(given.pop("plugins", None))
        self.shapes("shape", given.pop("shapes", None))
        self.flags(state=[f"{name}={output}" for name, output in _states(given.pop("states", None)).items()])
        self.flags(**{flag: name_list(given.pop(name, None), name) for name, flag in _NAME_LISTS.items()})
        self.flags(**{name: bool(value) for name, value in given.items()})

    def arrays(self, flag: str, arrays: object) -> None:
        """By name, or one alone. Each may be a path instead."""
        if arrays is None:
            return
        for name, value in arrays.items() if isinstance(arrays, Mapping) else [(None, arrays)]:
            if not isinstance(value, str | os.PathLike):
                self._arrays += 1
                path = self.folder / f"{flag}{self._arrays}.npy"
                np.save(path, as_array(value, f"the {flag} {name!r}" if name else f"the {flag}"))
                value = path
            word = _word(encode_path(value, f"the {flag}"))
            self.flags(**{flag: word if name is None else f"{name}={word}"})

    def model(self, model: Any) -> Path:
        """Adds a model in any form that `compile` takes, or a compiled one. Gives its file."""
        name = f"model{len(self._models) + 1 if self._models else ''}"
        if isinstance(model, Model):
            # Its file may be gone or replaced, but the library that it holds open is not.
            path = self.folder / f"{name}.so"
            held = model._location if model._file is None else f"/proc/self/fd/{model._file}"
            path.write_bytes(Path(held).read_bytes())
        else:
            source, is_path = source_of(model, self._stack, self.folder / name)
            path = Path(os.fsdecode(source)) if is_path else self.folder / f"{name}.onnx"
            if not is_path:
                path.write_bytes(source)
        self._models.append(_word(os.fsencode(path)))
        return path

    def run(
        self, serve: Callable[[str], int] = _refuse_request, metric: _commands.Metric | None = None
    ) -> tuple[Record, str]:
        """Gives the report's fields and its text."""
        words = [*self._words, "--", *self._models]
        fields, text, messages = _commands.call(words, self.options, self.bar.show, serve, metric, self.folder)
        self.bar.erase()
        for message in messages:
            warnings.warn(self.tidy(message), RuntimeWarning, stacklevel=3)
        return json.loads(self.tidy(fields) or "{}", object_pairs_hook=Record), self.tidy(text)
