"""How names, values and reports are spelt, in the manner of the compiler's own messages."""

import json
import math
import os
import re
import shlex
from collections.abc import Iterable
from typing import Any

import numpy as np

CONTROL = re.compile(r"[\x00-\x1f\x7f]")


def printable(text: str) -> str:
    return CONTROL.sub(lambda match: f"\\x{ord(match[0]):02x}", text)


def quote(name: object) -> str:
    return '"' + printable(str(name).replace("\\", "\\\\").replace('"', '\\"')) + '"'


def listed(names: Iterable[object]) -> str:
    return ", ".join(map(quote, names))


def command_line(words: Iterable[object]) -> str:
    return printable(shlex.join(map(str, words)))


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def type_text(value: Any) -> str:
    if value is None:
        return "absent"
    if isinstance(value, list):
        return f"a sequence of {len(value)}"
    return f"{value.dtype.name}{list(np.shape(value))}"


def first_line(fault: BaseException) -> str:
    return printable((str(fault).strip() or type(fault).__name__).splitlines()[0])


def print_json(report: Any) -> None:
    def plain(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: plain(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [plain(item) for item in value]
        return str(value) if isinstance(value, float) and not math.isfinite(value) else value  # JSON has no NaN.

    print(json.dumps(plain(report), indent=2))


def decoded(value: Any) -> Any:
    """Paths need not be UTF-8, so a request from the command has each byte of a string as one character."""
    if isinstance(value, str):
        return os.fsdecode(value.encode("latin-1"))
    if isinstance(value, dict):
        return {decoded(key): decoded(item) for key, item in value.items()}
    return [decoded(item) for item in value] if isinstance(value, list) else value
