from __future__ import annotations

import os
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from . import _runtime
from ._error import Error
from ._generation import Ids, generate, make_request
from ._library import Library
from ._ports import Port
from ._stream import Stream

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
        raise Error(f'on must be "qemu", "node", "wine", "ssh://[user@]host[:port]" or None, but is {on!r}')
    return on or ""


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

    @classmethod
    def _of_open_file(cls, file: int) -> Model:
        """Takes over the descriptor."""
        model = cls(f"/proc/self/fd/{file}")
        model.path, model._file = None, file
        weakref.finalize(model, os.close, file)
        return model

    @cached_property
    def _library(self) -> Library:
        location = self._location
        if self._file is not None:
            is_there = os.path.exists(location) and os.path.samestat(os.stat(location), os.fstat(self._file))
            location = location if is_there else f"/proc/self/fd/{self._file}"
        return Library(os.fsencode(location), self._threads, self._on, self._gpu)

    @property
    def inputs(self) -> tuple[Port, ...]:
        return tuple(codec.port for codec in self._library.ports.inputs)

    @property
    def outputs(self) -> tuple[Port, ...]:
        return tuple(codec.port for codec in self._library.ports.outputs)

    @property
    def states(self) -> dict[str, str]:
        """For each input that is a state, the output that is its value in the next step."""
        return {state.input.name: state.output.name for state in self._library.states.values()}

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

    def stream(self) -> Stream:
        """A new set of the model's states, which `Stream.step` carries from one run to the next."""
        return Stream(self._library)

    def generate(
        self,
        prompt_ids: Ids,
        max_new_tokens: int = 64,
        stop: Ids | int = (),
        temperature: float = 0,
        top_k: int | None = None,
        top_p: float | None = None,
        seed: int | None = None,
        *,
        suppress: Ids | int = (),
        inputs: Mapping[str, Any] | None = None,
    ) -> Iterator[int]:
        """Gives the ids of the tokens that follow the prompt, each as it is made.

        Args:
            prompt_ids: The ids of one text, from the model's tokenizer.
            max_new_tokens: How many are given, unless one of `stop` comes first.
            stop: Ids that end the text. The one that does is not given.
            temperature: 0 takes the likeliest token. Otherwise the logits are divided by it, and a token is drawn.
            top_k: Draws from only this many of the likeliest.
            top_p: Of those, draws from the fewest whose probabilities add up to this.
            seed: Makes the draws the same at each call.
            suppress: Ids that are never chosen.
            inputs: Those that generation cannot make, such as an encoder's result, by name.
        """
        library = self._library
        request = make_request(
            library, prompt_ids, max_new_tokens, stop, temperature, top_k, top_p, seed, suppress, inputs
        )
        return generate(library, request)

    def __reduce__(self) -> tuple[Any, ...]:
        if self.path is None:
            raise Error("a model with no file cannot be pickled or copied\n  help: give `compile` an output path")
        return Model, (self._location, self._threads, self._on, self._gpu)

    def __repr__(self) -> str:
        return f"<tensorkiln.Model {self.path or 'with no file'}>"


def built_by(
    write: Callable[[bytes], object], output: StrPath | None, targets: list[str], threads: int | None = None
) -> Model:
    """The model that `write` puts at the path that it is given: `output`, or else one that does not last."""
    from ._compiler import library_suffix

    with ExitStack() as stack:
        library = os.path.join(temporary_folder(stack), "model" + library_suffix(targets)) if output is None else output
        path = encode_path(library, "the output")
        write(path)
        # With no file, there is no other way to say where it runs.
        model = Model(library, threads, _runtime.engine_for(path) if output is None else None)
        # So that this is what gets loaded, even if the file is replaced or removed by then.
        model._file = os.open(library, os.O_RDONLY)
        weakref.finalize(model, os.close, model._file)
    if output is None:
        model.path = None
    return model


def load(path: StrPath, threads: int | None = None, on: str | None = None, gpu: int = 0) -> Model:
    """Loads a library that `compile` or `kiln compile` wrote, and checks that this machine can run it.

    `threads` is how many work on one run: by default, one for each CPU that the process may use.
    With `on`, "qemu", "node", "wine" or "ssh://[user@]host[:port]", the model runs there for as long as it exists.
    `gpu` says which GPU a library that was compiled for one uses, counted from 0.
    """
    encode_path(path, "the library")
    model = Model(path, threads, on, gpu)
    model._library.handle.reserve()
    return model
