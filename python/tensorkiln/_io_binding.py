"""ONNX Runtime's OrtValue and IOBinding, for tensors in the CPU's memory."""

from __future__ import annotations

import ctypes
import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from . import _exceptions
from ._exceptions import InvalidArgument
from ._library import quoted
from ._signature import NodeArg, tensor_type

if TYPE_CHECKING:
    from numpy.typing import NDArray


#: NumPy's names, by ONNX's numbers.
ELEMENT_TYPES = {
    1: "float32",
    2: "uint8",
    3: "int8",
    4: "uint16",
    5: "int16",
    6: "int32",
    7: "int64",
    8: "object",
    9: "bool",
    10: "float16",
    11: "float64",
    12: "uint32",
    13: "uint64",
    16: "bfloat16",
}


def dtype_of(element_type: Any) -> np.dtype[Any]:
    """From one of NumPy's types, or ONNX's number for one."""
    if not isinstance(element_type, int):
        return np.dtype(element_type)
    if element_type not in ELEMENT_TYPES:
        raise InvalidArgument(f"{element_type} is not a known element type\n  help: give the type as a NumPy dtype")
    if ELEMENT_TYPES[element_type] == "bfloat16":
        import ml_dtypes

        return np.dtype(ml_dtypes.bfloat16)
    return np.dtype(ELEMENT_TYPES[element_type])


def _require_cpu(device_type: str) -> None:
    if device_type.lower() != "cpu":
        raise _exceptions.NotImplemented(
            f"an OrtValue or a binding must be in the CPU's memory, and this one is for {device_type!r}"
            '\n  help: use "cpu". A session on a GPU copies it there, and its `run` also takes tensors that are there'
        )


def _array_at(address: int, element_type: Any, shape: Sequence[int]) -> NDArray[Any]:
    dtype, sizes = dtype_of(element_type), [int(size) for size in shape]
    if dtype.hasobject or min(sizes, default=0) < 0:
        raise InvalidArgument(f"a buffer cannot hold {dtype.name}{sizes}")
    if not (count := math.prod(sizes)):
        return np.empty(sizes, dtype)
    if not address:
        raise InvalidArgument(f"the buffer for {dtype.name}{sizes} is a null pointer")
    memory = (ctypes.c_char * (count * dtype.itemsize)).from_address(address)
    return np.frombuffer(memoryview(memory), dtype).reshape(sizes)


def _copy(source: NDArray[Any], destination: NDArray[Any], what: str) -> None:
    if (source.dtype, source.shape) != (destination.dtype, destination.shape):
        raise InvalidArgument(
            f"{what} is {source.dtype.name}{list(source.shape)}, and the buffer for it is "
            f"{destination.dtype.name}{list(destination.shape)}"
        )
    np.copyto(destination, source)


class OrtValue:
    """An array, whose memory it shares. As a session's output it may also be a list, or None."""

    def __init__(self, value: Any) -> None:
        self._value = value

    @classmethod
    def ortvalue_from_numpy(
        cls, numpy_obj: NDArray[Any], device_type: str = "cpu", device_id: int = 0, vendor_id: int = -1
    ) -> OrtValue:
        _require_cpu(device_type)
        return cls(np.asarray(numpy_obj, order="C"))

    @classmethod
    def ortvalue_from_numpy_with_onnx_type(cls, data: NDArray[Any], /, onnx_element_type: int) -> OrtValue:
        return cls(np.asarray(data, order="C").view(dtype_of(onnx_element_type)))

    @classmethod
    def ortvalue_from_shape_and_type(
        cls, shape: Sequence[int], element_type: Any, device_type: str = "cpu", device_id: int = 0, vendor_id: int = -1
    ) -> OrtValue:
        _require_cpu(device_type)
        return cls(np.zeros(shape, dtype_of(element_type)))

    @classmethod
    def from_dlpack(cls, data: Any, /) -> OrtValue:
        return cls.ortvalue_from_numpy(np.from_dlpack(data))

    def numpy(self) -> NDArray[Any]:
        if not isinstance(self._value, np.ndarray):
            raise InvalidArgument("this OrtValue is not a tensor\n  help: get that output from the session's `run`")
        return self._value

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        return np.array(self.numpy(), dtype) if copy else np.asarray(self.numpy(), dtype)

    def __dlpack__(self, **options: Any) -> Any:
        return self.numpy().__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self.numpy().__dlpack_device__()

    def update_inplace(self, data: NDArray[Any] | OrtValue) -> None:
        _copy(np.asarray(data), self.numpy(), "the new value")

    def data_ptr(self) -> int:
        return self.numpy().ctypes.data

    def device_name(self) -> str:
        return "cpu"

    def shape(self) -> list[int]:
        return list(self.numpy().shape)

    def data_type(self) -> str:
        return tensor_type(self.numpy().dtype)

    def element_type(self) -> int:
        return {name: number for number, name in ELEMENT_TYPES.items()}[self.numpy().dtype.name]

    def tensor_size_in_bytes(self) -> int:
        return self.numpy().nbytes

    def has_value(self) -> bool:
        return self._value is not None

    def is_tensor(self) -> bool:
        return isinstance(self._value, np.ndarray)

    def is_tensor_sequence(self) -> bool:
        return isinstance(self._value, list)

    def is_sparse_tensor(self) -> bool:
        return False


def _require_among(name: str, known: list[NodeArg], kind: str) -> None:
    if all(arg.name != name for arg in known):
        names = quoted(arg.name for arg in known)
        raise InvalidArgument(f'the model has no {kind} named "{name}"\n  help: its {kind}s are {names}')


class _Session(Protocol):
    def get_inputs(self) -> list[NodeArg]: ...
    def get_outputs(self) -> list[NodeArg]: ...
    def get_overridable_initializers(self) -> list[NodeArg]: ...


class IOBinding:
    """A run reads the bound inputs where they are, and copies its results to the outputs that have a buffer."""

    def __init__(self, session: _Session) -> None:
        self._known_inputs = session.get_inputs() + session.get_overridable_initializers()
        self._known_outputs = session.get_outputs()
        self._inputs: dict[str, Any] = {}
        self._buffers: dict[str, OrtValue | None] = {}
        self._results: dict[str, OrtValue] = {}

    def bind_cpu_input(self, name: str, arr_on_cpu: Any) -> None:
        _require_among(name, self._known_inputs, "input")
        self._inputs[name] = arr_on_cpu

    def bind_input(
        self, name: str, device_type: str, device_id: int, element_type: Any, shape: Sequence[int], buffer_ptr: int
    ) -> None:
        _require_cpu(device_type)
        self.bind_cpu_input(name, _array_at(buffer_ptr, element_type, shape))

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        self.bind_cpu_input(name, ortvalue._value)

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: Any = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        """Without a buffer, each run makes a new array."""
        _require_cpu(device_type)
        if buffer_ptr is None:
            return self._bind_output(name, None)
        if element_type is None or shape is None:
            raise InvalidArgument(f'the buffer for the output "{name}" needs an element_type and a shape')
        self._bind_output(name, OrtValue(_array_at(buffer_ptr, element_type, shape)))

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        self._bind_output(name, ortvalue)

    def _bind_output(self, name: str, buffer: OrtValue | None) -> None:
        _require_among(name, self._known_outputs, "output")
        self._buffers[name] = buffer
        self._results[name] = buffer or OrtValue(None)

    def _run(self, run: Callable[[list[str], dict[str, Any]], list[Any]]) -> None:
        if not self._buffers:
            raise InvalidArgument("no output is bound\n  help: call bind_output for each one that you want")
        values = run([*self._buffers], self._inputs)
        for (name, buffer), value in zip(self._buffers.items(), values, strict=True):
            if buffer is None:
                self._results[name] = OrtValue(value)
            else:
                _copy(np.asarray(value), buffer.numpy(), f'the output "{name}"')

    def get_outputs(self) -> list[OrtValue]:
        """In the order in which they were first bound."""
        return list(self._results.values())

    def copy_outputs_to_cpu(self) -> list[Any]:
        return [result.numpy().copy() if result.is_tensor() else result._value for result in self._results.values()]

    def clear_binding_inputs(self) -> None:
        self._inputs.clear()

    def clear_binding_outputs(self) -> None:
        self._buffers.clear()
        self._results.clear()

    def synchronize_inputs(self) -> None:
        """There is nothing to wait for: a run has ended when it returns."""

    synchronize_outputs = synchronize_inputs
