from __future__ import annotations

import os
import weakref
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from . import _runtime
from ._error import Error
from ._ports import Codec, Port

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from ._device import CudaTensor

StrPath: TypeAlias = str | os.PathLike[str]
_MAX_THREADS = 1024


def encode_path(path: StrPath, what: str) -> bytes:
    if not isinstance(path, str | os.PathLike):
        raise Error(f"{what} must be a path, but is a {type(path).__name__}")
    encoded = os.fsencode(path)
    if b"\0" in encoded:
        raise Error(f"{what} {os.fspath(path)!r} is not a path: it holds a null character")
    return encoded


def name_list(names: str | Iterable[str] | None, what: str) -> list[str]:
    if names is None:
        return []
    result = list(names) if isinstance(names, Iterable) and not isinstance(names, str) else [names]
    if not all(isinstance(name, str) for name in result):
        raise Error(f"{what} must be a name or a list of names, but is {names!r}")
    return result


def temporary_folder(stack: ExitStack) -> str:
    import tempfile  # Not at the top, where it would slow `import tensorkiln`.

    return stack.enter_context(tempfile.TemporaryDirectory(prefix="tensorkiln-"))


def thread_count(threads: int | None) -> int:
    """Gives 0 for the default."""
    if threads is None:
        return 0
    if not isinstance(threads, int | np.integer) or not 0 <= threads <= _MAX_THREADS:
        raise Error(f"threads must be from 1 to {_MAX_THREADS}, or None for the default, but is {threads!r}")
    return int(threads)


def gpu_number(gpu: int) -> int:
    if isinstance(gpu, bool) or not isinstance(gpu, int | np.integer) or not 0 <= gpu < 2**31:
        raise Error(f"gpu must be the number of a GPU, counted from 0, but is {gpu!r}")
    return int(gpu)


def _place(on: str | None) -> str:
    """Gives "" for this process."""
    if on is not None and not (isinstance(on, str) and on.isprintable()):
        raise Error(f'on must be "qemu", "ssh://[user@]host[:port]" or None, but is {on!r}')
    return on or ""


def quoted(names: Any) -> str:
    return ", ".join(f'"{name}"' for name in names)


class _Library:
    """A loaded library, with what a run needs to know about its ports."""

    def __init__(self, path: bytes, threads: int, on: str, gpu: int) -> None:
        self.handle = _runtime.open_library(path, threads, on, gpu)
        takes_cuda = "+cuda" in self.handle.targets() and not on
        self.inputs = [Codec(port, takes_cuda) for port in self.handle.inputs()]
        self.outputs = [Codec(port, takes_cuda) for port in self.handle.outputs()]
        self.output_names = [codec.port.name for codec in self.outputs]
        self.output_dtypes = [dtype for codec in self.outputs for dtype in codec.dtypes]
        self.has_plain_outputs = len(self.output_dtypes) == len(self.outputs)
        self.plain_inputs = [(codec.port.name, codec.port.dtype) for codec in self.inputs if len(codec.dtypes) == 1]
        self.has_plain_inputs = len(self.plain_inputs) == len(self.inputs)

    def run(self, feeds: Mapping[str, Any], stop: bytearray | None) -> dict[str, Any]:
        tensors = self.handle.run(self.encode(feeds), self.output_dtypes, stop)
        if self.has_plain_outputs:
            return dict(zip(self.output_names, tensors))  # noqa: B905 (a keyword argument makes zip slow)
        rest = iter(tensors)
        return {codec.port.name: codec.decode(rest) for codec in self.outputs}

    def encode(self, feeds: Mapping[str, Any]) -> list[NDArray[Any] | CudaTensor]:
        # The usual case takes a fraction of a microsecond, which counts for a small model.
        if self.has_plain_inputs and type(feeds) is dict and len(feeds) == len(self.plain_inputs):
            arrays: list[NDArray[Any] | CudaTensor] = []
            for name, dtype in self.plain_inputs:
                value = feeds.get(name)
                if type(value) is not np.ndarray or value.dtype is not dtype:
                    break
                arrays.append(value)
            else:
                return arrays

        self._check_names(feeds)
        given = {c: c.encode(feeds[c.port.name]) for c in self.inputs if feeds.get(c.port.name) is not None}
        sizes = {name: size for codec, tensors in given.items() for name, size in codec.named_sizes(tensors)}
        return [tensor for codec in self.inputs for tensor in given.get(codec) or codec.encode_absent(sizes)]

    def _check_names(self, feeds: Mapping[str, Any]) -> None:
        ports = {codec.port.name: codec.port for codec in self.inputs}
        remedy = f"\n  help: the model's inputs are {quoted(ports)}" if ports else "\n  help: the model takes no inputs"
        if not isinstance(feeds, Mapping):
            raise Error(f"inputs must be a dict of name to array, but are a {type(feeds).__name__}{remedy}")
        if unknown := [name for name in feeds if name not in ports]:
            raise Error(f"the model has no input named {quoted(unknown)}{remedy}")
        if missing := [name for name, port in ports.items() if feeds.get(name) is None and not port.is_optional]:
            raise Error(f"no value was given for input {quoted(missing)}{remedy}")


class Model:
    """A compiled model, from `compile` or `load`. Any number of threads may run it at once."""

    __module__ = "tensorkiln"

    def __init__(self, path: StrPath, threads: int | None = None, on: str | None = None, gpu: int = 0) -> None:
        #: Where the library was written; None if `compile` was given no output.
        self.path: Path | None = Path(path)
        self._location = os.path.abspath(path)
        self._threads = thread_count(threads)
        self._on = _place(on)
        self._gpu = gpu_number(gpu)
        self._file: int | None = None

    @cached_property
    def _library(self) -> _Library:
        location = self._location
        if self._file is not None:
            is_there = os.path.exists(location) and os.path.samestat(os.stat(location), os.fstat(self._file))
            location = location if is_there else f"/proc/self/fd/{self._file}"
        return _Library(os.fsencode(location), self._threads, self._on, self._gpu)

    @property
    def inputs(self) -> tuple[Port, ...]:
        return tuple(codec.port for codec in self._library.inputs)

    @property
    def outputs(self) -> tuple[Port, ...]:
        return tuple(codec.port for codec in self._library.outputs)

    @property
    def gpu_name(self) -> str | None:
        """The driver's name for the GPU that the model runs on; None if it uses the CPU alone."""
        return self._library.handle.gpu_name() or None

    def run(self, feeds: Mapping[str, Any]) -> dict[str, Any]:
        """Gives the outputs by name, in the graph's order, as new arrays.

        A sequence is a list of arrays, and an absent optional is None. A model compiled for CUDA also takes
        tensors in its GPU's memory, such as PyTorch's and CuPy's.
        """
        return self._library.run(feeds, None)

    def __reduce__(self) -> tuple[Any, ...]:
        if self.path is None:
            raise Error("a model with no file cannot be pickled or copied\n  help: give `compile` an output path")
        return Model, (self._location, self._threads, self._on, self._gpu)

    def __repr__(self) -> str:
        return f"<tensorkiln.Model {self.path or 'with no file'}>"


def built_by(write: Callable[[bytes], object], output: StrPath | None, threads: int | None = None) -> Model:
    """The model that `write` puts at the path that it is given: `output`, or else one that does not last."""
    with ExitStack() as stack:
        library = os.path.join(temporary_folder(stack), "model.so") if output is None else output
        write(encode_path(library, "the output"))
        model = Model(library, threads)
        # So that this is what gets loaded, even if the file is replaced or removed by then.
        model._file = os.open(library, os.O_RDONLY)
        weakref.finalize(model, os.close, model._file)
    if output is None:
        model.path = None
    return model


def load(path: StrPath, threads: int | None = None, on: str | None = None, gpu: int = 0) -> Model:
    """Loads a library that `compile` or `kiln compile` wrote, and checks that this machine can run it.

    `threads` is how many work on one run: by default, one for each CPU that the process may use.
    With `on`, "qemu" or "ssh://[user@]host[:port]", the model runs there for as long as it exists.
    `gpu` says which GPU a library that was compiled for one uses, counted from 0.
    """
    encode_path(path, "the library")
    model = Model(path, threads, on, gpu)
    model._library.handle.reserve()
    return model
