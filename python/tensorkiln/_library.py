"""A loaded library, with what a run needs to know about its ports."""

from __future__ import annotations

import itertools
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from . import _runtime
from ._error import Error
from ._ports import Codec, Port

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from ._device import CudaTensor


def quoted(names: Any) -> str:
    return ", ".join(f'"{name}"' for name in names)


class Ports:
    """Those of a run, or of a step, which `whole` names for messages."""

    def __init__(self, inputs: list[Codec], outputs: list[Codec], whole: str = "the model") -> None:
        self.inputs, self.outputs, self._whole = inputs, outputs, whole
        self.output_names = [codec.port.name for codec in outputs]
        self.output_dtypes = [dtype for codec in outputs for dtype in codec.dtypes]
        self._has_plain_outputs = len(self.output_dtypes) == len(outputs)
        self._plain_inputs = [(codec.port.name, codec.port.dtype) for codec in inputs if len(codec.dtypes) == 1]
        self._has_plain_inputs = len(self._plain_inputs) == len(inputs)

    def decode(self, tensors: list[NDArray[Any]]) -> dict[str, Any]:
        if self._has_plain_outputs:
            return dict(zip(self.output_names, tensors))  # noqa: B905 (a keyword argument makes zip slow)
        rest = iter(tensors)
        return {codec.port.name: codec.decode(rest) for codec in self.outputs}

    def encode(self, feeds: Mapping[str, Any]) -> list[NDArray[Any] | CudaTensor]:
        # The usual case takes a fraction of a microsecond, which counts for a small model.
        if self._has_plain_inputs and type(feeds) is dict and len(feeds) == len(self._plain_inputs):
            arrays: list[NDArray[Any] | CudaTensor] = []
            for name, dtype in self._plain_inputs:
                value = feeds.get(name)
                if type(value) is not np.ndarray or value.dtype is not dtype:
                    break
                arrays.append(value)
            else:
                return arrays

        self.check_names(feeds, needs_all=True)
        given = {c: c.encode(feeds[c.port.name]) for c in self.inputs if feeds.get(c.port.name) is not None}
        sizes = {name: size for codec, tensors in given.items() for name, size in codec.named_sizes(tensors)}
        return [tensor for codec in self.inputs for tensor in given.get(codec) or codec.encode_absent(sizes)]

    def check_names(self, feeds: Mapping[str, Any], needs_all: bool) -> None:
        ports = {codec.port.name: codec.port for codec in self.inputs}
        remedy = f"\n  help: {self._whole}" + (f"'s inputs are {quoted(ports)}" if ports else " takes no inputs")
        if not isinstance(feeds, Mapping):
            raise Error(f"inputs must be a dict of name to array, but are a {type(feeds).__name__}{remedy}")
        if unknown := [name for name in feeds if name not in ports]:
            raise Error(f"{self._whole} has no input named {quoted(unknown)}{remedy}")
        missing = [name for name, port in ports.items() if feeds.get(name) is None and not port.is_optional]
        if missing and needs_all:
            raise Error(f"no value was given for input {quoted(missing)}{remedy}")


class State(NamedTuple):
    number: int
    input: Port
    output: Port


def _by_first_tensor(codecs: list[Codec]) -> dict[int, Codec]:
    return dict(zip(itertools.accumulate((len(codec.dtypes) for codec in codecs), initial=0), codecs, strict=False))


class Library:
    def __init__(self, path: bytes, threads: int, on: str, gpu: int) -> None:
        self.handle = _runtime.open_library(path, threads, on, gpu)
        takes_cuda = "+cuda" in self.handle.targets() and not on
        inputs = _by_first_tensor([Codec(port, takes_cuda) for port in self.handle.inputs()])
        outputs = _by_first_tensor([Codec(port, takes_cuda) for port in self.handle.outputs()])
        self.ports = Ports([*inputs.values()], [*outputs.values()])
        states = [State(n, inputs.pop(i).port, outputs.pop(o).port) for n, (i, o) in enumerate(self.handle.states())]
        #: By the name of the input.
        self.states = {state.input.name: state for state in states}
        self.step_ports = Ports([*inputs.values()], [*outputs.values()], "a step")
        #: Where each of those inputs starts among all the tensors.
        self.places = [*inputs]

    def run(self, feeds: Mapping[str, Any], stop: bytearray | None) -> dict[str, Any]:
        ports = self.ports
        return ports.decode(self.handle.run(ports.encode(feeds), ports.output_dtypes, stop))
