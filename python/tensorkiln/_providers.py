"""Finds the target that a list of ONNX Runtime's execution providers asks for."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

from ._error import Error
from ._model import gpu_number

CPU = "CPUExecutionProvider"
_TARGETS = {CPU: "native", "CUDAExecutionProvider": "cuda", "OpenCLExecutionProvider": "opencl"}

Providers: TypeAlias = Sequence[str | tuple[str, Any]] | None
ProviderOptions: TypeAlias = Sequence[Mapping[str, Any]] | None


class Provider(NamedTuple):
    name: str = CPU
    gpu: int = 0

    @property
    def target(self) -> str:
        return _TARGETS[self.name]


def get_all_providers() -> list[str]:
    return [*reversed(_TARGETS)]


def device_number(given: Any) -> int:
    """ONNX and ONNX Runtime may give it as text."""
    return gpu_number(int(given) if isinstance(given, str) and given.isdecimal() else given)


@functools.cache
def why_unusable(target: str, gpu: int) -> str:
    """Empty if that GPU runs a tiny library, which is quicker to find out than by compiling the user's model."""
    from . import dsl

    x = dsl.placeholder("x", (1,))
    operator = dsl.build(dsl.Schedule(dsl.compute("y", (1,), lambda i: x[i] + 1)), x, target=target, threads=1)
    operator.model._gpu = gpu
    try:
        operator([0.0])
    except Error as fault:
        return str(fault)
    return ""


def choose_provider(providers: Providers, options: ProviderOptions) -> Provider:
    """The first that can be used, with a warning of each one before it."""
    for index, entry in enumerate([providers] if isinstance(providers, str) else providers or []):
        name, own = (
            (entry, options[index] if options and index < len(options) else None) if isinstance(entry, str) else entry
        )
        if name == CPU:
            break
        if name not in _TARGETS:
            warnings.warn(f"tensorkiln ignores {name}: its providers are {', '.join(_TARGETS)}", stacklevel=3)
            continue
        provider = Provider(name, device_number((own or {}).get("device_id", 0)))
        if not (reason := why_unusable(provider.target, provider.gpu)):
            return provider
        warnings.warn(f"tensorkiln ignores {name}: {reason}", stacklevel=3)
    return Provider()
