"""Takes inputs that lie in a GPU's memory, through DLPack."""

from __future__ import annotations

import sys
from contextlib import nullcontext
from typing import Any, NamedTuple

from ._error import Error

# DLPack's kDLCUDA and kDLCUDAManaged.
_CUDA_DEVICE_TYPES = (2, 13)
# The producer makes this stream wait for the tensor, and a context's own stream waits for this one.
_LEGACY_DEFAULT_STREAM = 1


class CudaTensor(NamedTuple):
    """The capsule is only borrowed from, so it frees its tensor when it is dropped."""

    capsule: object
    shape: tuple[int, ...]


def is_on_cuda(value: Any) -> bool:
    return hasattr(value, "__dlpack_device__") and value.__dlpack_device__()[0] in _CUDA_DEVICE_TYPES


def _is_from(library: str, kind: str, value: Any) -> bool:
    """Imports nothing: whoever has such a value has imported its library."""
    return isinstance(value, getattr(sys.modules.get(library), kind, ()))


def _its_gpu_as_current(value: Any) -> Any:
    """For `with`. A stream's number refers to the producer's current GPU, and PyTorch exports from no other."""
    if _is_from("torch", "Tensor", value):
        return sys.modules["torch"].cuda.device(value.device)
    return value.device if _is_from("cupy", "ndarray", value) else nullcontext()


def borrow(value: Any, what: str) -> CudaTensor:
    try:
        with _its_gpu_as_current(value):
            capsule = value.__dlpack__(stream=_LEGACY_DEFAULT_STREAM)
    except (BufferError, RuntimeError, TypeError, ValueError) as reason:
        raise Error(f"{what} is on a GPU, and cannot be shared through DLPack\n  note: {reason}") from reason
    return CudaTensor(capsule, tuple(getattr(value, "shape", ())))
