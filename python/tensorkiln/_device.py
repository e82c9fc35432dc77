"""Takes inputs that lie in a GPU's memory, through DLPack."""

from __future__ import annotations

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


def borrow(value: Any, what: str) -> CudaTensor:
    try:
        capsule = value.__dlpack__(stream=_LEGACY_DEFAULT_STREAM)
    except (BufferError, RuntimeError, TypeError, ValueError) as reason:
        raise Error(f"{what} is on a GPU, and cannot be shared through DLPack\n  note: {reason}") from reason
    return CudaTensor(capsule, tuple(getattr(value, "shape", ())))
