"""The table of converters.

A converter takes the Emitter and then the operator's arguments in the order of its schema, with the defaults filled
in. It may leave out the last ones, such as `device` and `memory_format`.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from ..emitter import Emitter

Converter = Callable[[Emitter, Sequence[Any]], Any]
Function = TypeVar("Function", bound=Callable[..., Any])

_CONVERTERS: dict[str, Converter] = {}


def converts(*names: str, namespace: str = "aten.") -> Callable[[Function], Function]:
    """A name is an overload, such as "max.dim", or an operator, for its overloads that have no other converter."""

    def register(function: Function) -> Function:
        parameters = inspect.signature(function).parameters.values()
        count = None if any(each.kind == each.VAR_POSITIONAL for each in parameters) else len(parameters) - 1
        for name in names:
            _CONVERTERS[namespace + name] = lambda graph, arguments: function(graph, *arguments[:count])
        return function

    return register


def operator_name(target: Any) -> str:
    """Such as "aten.max", or "getitem" for a function of Python's."""
    return str(target.overloadpacket) if hasattr(target, "overloadpacket") else getattr(target, "__name__", str(target))


def find_converter(target: Any) -> Converter | None:
    if hasattr(target, "_schema") and target._schema.is_mutable:
        return None
    return _CONVERTERS.get(str(target)) or _CONVERTERS.get(operator_name(target))
