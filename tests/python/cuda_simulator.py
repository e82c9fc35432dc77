"""Runs things on the stand-in for NVIDIA's driver that tests/cuda_simulator builds."""

import ctypes
import json
import os
import subprocess
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

FOLDER = Path(__file__).resolve().parents[2] / "build/cuda_simulator"


class CudaSimulator:
    """Starts processes that find the simulator, even where there is a real driver."""

    def __init__(self, scratch: Path) -> None:
        self._counts = scratch / "counts.json"

    def environment(self, **settings: int) -> dict[str, str]:
        """The variables to add. `devices=2` sets KILN_SIMULATOR_DEVICES, and so on."""
        path = os.pathsep.join(filter(None, [str(FOLDER), os.environ.get("LD_LIBRARY_PATH")]))
        variables = {f"KILN_SIMULATOR_{name.upper()}": str(value) for name, value in settings.items()}
        return {"LD_LIBRARY_PATH": path, "KILN_SIMULATOR_COUNTS": str(self._counts), **variables}

    def run(self, *command: str | Path, status: int = 0, **settings: int) -> subprocess.CompletedProcess[str]:
        self._counts.unlink(missing_ok=True)
        result = subprocess.run(command, capture_output=True, text=True, env=os.environ | self.environment(**settings))
        assert result.returncode == status, result.stdout + result.stderr
        return result

    def python(self, code: str, status: int = 0, **settings: int) -> subprocess.CompletedProcess[str]:
        """The code can import this folder's modules."""
        preamble = f"import sys; sys.path.insert(0, {str(Path(__file__).parent)!r})\n"
        return self.run(sys.executable, "-c", preamble + code, status=status, **settings)

    def call(self, function: Callable[..., None], *arguments: object, status: int = 0, **settings: int) -> str:
        """Calls a test module's function with literal arguments in a new process, and gives its standard error."""
        code = f"import {function.__module__} as module; module.{function.__name__}(*{arguments!r})"
        return self.python(code, status=status, **settings).stderr

    def counts(self) -> dict[str, int]:
        """As they were when the last process that used the driver ended."""
        counts: dict[str, int] = json.loads(self._counts.read_text())
        return counts


class DriverError(Exception):
    """Its text is the name of the CUresult."""


class Driver:
    """The simulator in this process, with a device's context current inside a `with`.

    Make one only under CudaSimulator: once it is loaded, every later search for a driver in the process finds it.
    """

    def __init__(self, device: int = 0) -> None:
        self._library = ctypes.CDLL(str(FOLDER / "libcuda.so.1"))
        self._library.kiln_simulator_count.restype = ctypes.c_int64
        self._device = device

    def __enter__(self) -> "Driver":
        self.call("cuInit", 0)
        self.call("cuCtxPushCurrent_v2", self.create("cuDevicePrimaryCtxRetain", self._device))
        return self

    def __exit__(self, *exception: object) -> None:
        self.call("cuCtxPopCurrent_v2", None)
        self.call("cuDevicePrimaryCtxRelease_v2", self._device)

    def count(self, name: str) -> int:
        count: int = self._library.kiln_simulator_count(name.encode())
        assert count >= 0, f"nothing counts {name}"
        return count

    def call(self, function: str, *arguments: Any) -> None:
        status = self._library[function](*(ctypes.c_uint64(a) if isinstance(a, int) else a for a in arguments))
        if status:
            name = ctypes.c_char_p()
            self._library.cuGetErrorName(status, ctypes.byref(name))
            raise DriverError((name.value or b"").decode())

    def create(self, function: str, *arguments: Any) -> int:
        """Calls a function whose first argument receives a handle or an address."""
        handle = ctypes.c_uint64()
        self.call(function, ctypes.byref(handle), *arguments)
        return handle.value

    def upload(self, array: NDArray[Any]) -> int:
        address = self.create("cuMemAlloc_v2", array.nbytes)
        self.call("cuMemcpyHtoD_v2", address, array.tobytes(), array.nbytes)
        return address

    def download(self, address: int, like: NDArray[Any]) -> NDArray[Any]:
        array = np.empty(like.shape, like.dtype)
        self.call("cuMemcpyDtoH_v2", array.ctypes.data, address, array.nbytes)
        return array

    def function(self, ptx: str, name: str) -> int:
        module = self.create("cuModuleLoadDataEx", ptx.encode(), 0, None, None)
        return self.create("cuModuleGetFunction", module, name.encode())

    def launch(self, function: int, blocks: int, threads: int, arguments: Sequence[int], stream: int = 0) -> None:
        """Every argument is 64 bits wide."""
        values = np.array(arguments, np.int64)
        pointers = values.ctypes.data + 8 * np.arange(len(values))
        self.call("cuLaunchKernel", function, blocks, 1, 1, threads, 1, 1, 0, stream, pointers.ctypes.data, None)
