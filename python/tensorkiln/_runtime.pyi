from typing import Any, NewType, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ._device import CudaTensor

Library = NewType("Library", object)
# DLPack's type code, the bits of an element, and for each axis its size or its name.
Tensor: TypeAlias = tuple[int, int, list[int | str]]
# The name, whether it is a sequence, whether it is optional, and the tensors that carry it.
Port: TypeAlias = tuple[str, int, int, list[Tensor]]

def open_library(path: bytes, threads: int, on: str, gpu: int, /) -> Library: ...
def resolve_target(on: str, target: str, /) -> str: ...
def describe(library: Library, /) -> tuple[list[Port], list[Port], str]: ...
def reserve(library: Library, /) -> None: ...
def gpu_name(library: Library, /) -> str: ...
def run(
    library: Library,
    inputs: list[NDArray[Any] | CudaTensor],
    output_types: list[np.dtype[Any]],
    # The run ends once the first byte of this is set.
    stop: bytearray | None,
    /,
) -> list[NDArray[Any]]: ...
