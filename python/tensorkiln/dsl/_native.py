"""The functions of `_dsl`, taking this package's objects for their handles, and refusing other types with an Error."""

import functools
import re
import reprlib
from collections.abc import Callable
from typing import Any

from .. import _dsl
from .._error import Error


def _unwrapped(given: Any) -> Any:
    return list(map(_unwrapped, given)) if isinstance(given, list) else getattr(given, "_handle", given)


def _call(name: str, *arguments: Any) -> Any:
    function = getattr(_dsl, name)
    try:
        return function(*map(_unwrapped, arguments))
    except TypeError as fault:
        if fault.__traceback__ and fault.__traceback__.tb_next:  # The user's function raised it.
            raise
    forms = [re.sub(r"arg\d*: |[\w.]+\.|, /| ->.*", "", form) for form in function.__doc__.splitlines()]
    raise Error(f"expected {' or '.join(forms)}, but got {name}({', '.join(map(reprlib.repr, arguments))})")


def __getattr__(name: str) -> Callable[..., Any]:
    if name.startswith("_"):
        raise AttributeError(name)
    return functools.partial(_call, name)
