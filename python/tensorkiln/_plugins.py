"""Converters written in Python, and the `plugins` argument of `compile`."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, TypeAlias

from ._error import Error
from ._model import StrPath, encode_path

if TYPE_CHECKING:
    from ._compiler import Options
    from .dsl import Node, Tensor

Convert: TypeAlias = "Callable[[Node], Tensor | Sequence[Tensor]]"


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
        import traceback

        from .dsl import Node, Tensor

        node = Node(handle)
        try:
            result = self._function(node)
        except Error as fault:
            package = os.path.dirname(__file__) + os.sep
            frames = [f for f in traceback.extract_tb(fault.__traceback__) if not f.filename.startswith(package)]
            raise Error(f"{fault}" + "".join(f"\n  note: from {f.filename}:{f.lineno}" for f in frames[-1:])) from None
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

    It takes a `dsl.Node` and gives a `dsl.Tensor` for each output. Pass it to `compile` among the `plugins`.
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
