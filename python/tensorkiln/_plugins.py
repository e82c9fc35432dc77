"""Converters written in Python, and the `plugins` argument of `compile`."""

from __future__ import annotations

import os
import sys
import types
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

from ._error import Error
from ._model import StrPath, encode_path

if TYPE_CHECKING:
    from ._compiler import Options
    from .dsl import Node, Tensor

Convert: TypeAlias = "Callable[[Node], Tensor | Sequence[Tensor]]"


def _users_line(fault: BaseException) -> str:
    import traceback

    package = os.path.dirname(__file__) + os.sep
    frames = [f for f in traceback.extract_tb(fault.__traceback__) if not f.filename.startswith((package, "<frozen"))]
    return "".join(f"\n  note: from {frame.filename}:{frame.lineno}" for frame in frames[-1:])


def fault_text(fault: BaseException) -> str:
    """An exception in the user's code, as the rest of a message."""
    notes = "".join(f"\n  note: {note}" for note in getattr(fault, "__notes__", []))
    return f"{type(fault).__name__}: {fault}{_users_line(fault)}{notes}"


class Converter:
    """A function that `converter` has marked. Calling it calls the function."""

    def __init__(self, op: str, function: Convert) -> None:
        self.op = op
        self._function = function

    def __call__(self, node: Node) -> Tensor | Sequence[Tensor]:
        return self._function(node)

    def __repr__(self) -> str:
        return f"<tensorkiln converter for {self.op}>"

    def _convert(self, handle: object) -> list[object]:
        from .dsl import Node, Tensor

        node = Node(handle)
        try:
            result = self._function(node)
        except Error as fault:
            raise Error(f"{fault}{_users_line(fault)}") from None
        except Exception as bug:
            bug.add_note(f'while converting the node "{node.name}" ({self.op})')
            raise
        tensors = list(result) if isinstance(result, list | tuple) else [result]
        if not all(isinstance(tensor, Tensor) for tensor in tensors):
            raise Error(f"a converter must return a tensor or a list of them, and this one returned {result!r}")
        return [tensor._handle for tensor in tensors if isinstance(tensor, Tensor)]


Plugin: TypeAlias = StrPath | Converter


def converter(op: str) -> Callable[[Convert], Converter]:
    """Marks a function as the converter of "domain::Name", or of a standard operator's "Name".

    It takes a `dsl.Node` and gives a `dsl.Tensor` for each output. Pass it among the `plugins` of any function,
    or give its file to --plugin.
    """
    if not isinstance(op, str):
        raise Error('`converter` takes the name of an operator\n  help: write @converter("com.example::Upsample")')
    return lambda function: Converter(op, function)


def add_plugins(options: Options, plugins: Plugin | Iterable[Plugin] | None) -> None:
    if plugins is None:
        return
    given = list(plugins) if isinstance(plugins, Iterable) and not isinstance(plugins, str | bytes) else [plugins]
    paths, converters = [], []
    for plugin in given:
        if isinstance(plugin, Converter):
            converters.append(plugin)
        elif isinstance(plugin, str | os.PathLike):
            paths.append(encode_path(plugin, "a plugin"))
        else:
            raise Error(f"a plugin must be a path, or a function marked with @tensorkiln.converter, but is {plugin!r}")
    options.plugins = paths
    if converters:
        from . import _dsl

        _dsl.add_converters(options, [(each.op, each._convert) for each in dict.fromkeys(converters)])


# Nothing is dropped from these, since the compiler may still hold a script's converters.
_scripts: dict[tuple[Path, bytes], types.ModuleType] = {}
_script_options: dict[types.ModuleType, Options] = {}


def run_script(given: Path, role: str) -> types.ModuleType:
    """Runs a .py file of the user's as a module, unless this process has run that very text before."""
    path = given.resolve()
    sys.path.append(str(path.parent))  # Last, so that a neighbour such as onnx.py hides no package.
    try:
        source = path.read_bytes()
        if (path, source) not in _scripts:
            module = types.ModuleType(f"tensorkiln_script_{len(_scripts)}")
            module.__file__ = str(path)
            sys.modules[module.__name__] = module  # Dataclasses look for it there.
            exec(compile(source, path, "exec", dont_inherit=True), vars(module))
            _scripts.setdefault((path, source), module)
        return _scripts[path, source]
    except (Exception, SystemExit) as fault:
        raise Error(f'the {role} "{given}" failed to start: {fault_text(fault)}') from None
    finally:
        del sys.path[len(sys.path) - 1 - sys.path[::-1].index(str(path.parent))]


def read_script(given: Path) -> Options:
    """Options with the converters at the top level of a .py file. The compiler calls this for each such plugin."""
    from . import _compiler

    module = run_script(given, "plugin")
    converters = [value for value in vars(module).values() if isinstance(value, Converter)]
    if not converters:
        raise Error(
            f'the plugin "{given}" has no converter'
            '\n  help: mark a function at its top level with @tensorkiln.converter("domain::Name")'
        )
    options = _compiler.Options()
    add_plugins(options, converters)
    return _script_options.setdefault(module, options)
