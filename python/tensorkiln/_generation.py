"""Hands the arguments of `generate` to the library, which checks them against the model and chooses the tokens."""

from __future__ import annotations

import operator
import os
from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from . import _runtime
from ._error import Error
from ._library import Library

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from ._device import CudaTensor

Ids: TypeAlias = Iterable[int]
_LARGEST = 2**63 - 1


def _ids(given: Any, what: str) -> list[int]:
    rule = f"{what} must be a list of token ids"
    if isinstance(given, str | bytes):
        raise Error(f"{rule}, but is text\n  help: encode it with the model's tokenizer")
    items = given.tolist() if hasattr(given, "tolist") else given
    if not isinstance(items, Iterable) or isinstance(items, Mapping):
        raise Error(f"{rule}, but is a {type(given).__name__}")
    items = list(items)
    if len(items) == 1 and isinstance(items[0], list | tuple):  # A tokenizer's batch of one.
        items = list(items[0])
    for place, item in enumerate(items):
        if type(item) is not int and not isinstance(item, np.integer):
            raise Error(f"{rule} of one text, but item {place} is a {type(item).__name__}")
        if not -_LARGEST <= item <= _LARGEST:
            raise Error(f"{rule}, but item {place} is {item}, which no vocabulary has")
    return [operator.index(item) for item in items]


def _id_set(given: Any, what: str) -> list[int]:
    return [] if given is None else _ids([given] if isinstance(given, int | np.integer) else given, what)


def _integer(given: Any, what: str, least: int, most: float = float("inf")) -> int:
    if isinstance(given, bool) or not isinstance(given, int | np.integer) or not least <= given <= most:
        limits = f"of at least {least}" if most == float("inf") else f"from {least} to {most}"
        raise Error(f"{what} must be an integer {limits}, but is {given!r}")
    return int(given)


def _real(given: Any, what: str) -> float:
    if not isinstance(given, int | float | np.integer | np.floating) or not -_LARGEST <= given <= _LARGEST:
        raise Error(f"{what} must be a finite number, but is {given!r}")
    return float(given)


def _lacks_first_step(library: Library) -> bool:
    """Whether the model takes an encoder's keys as inputs, and has no branch that computes them."""
    names = [codec.port.name for codec in library.ports.inputs]
    return "use_cache_branch" not in names and any("past" in name and "encoder" in name for name in names)


def _copied_inputs(library: Library, feeds: Mapping[str, Any]) -> dict[int, NDArray[Any] | CudaTensor]:
    """By their places among the tensors. Copies, since the caller may change its arrays before the last token."""
    try:
        library.step_ports.check_names(feeds, needs_all=False)
    except Error as fault:
        if not isinstance(feeds, Mapping) or not _lacks_first_step(library):
            raise
        raise Error(
            f"{fault}\n  help: this decoder lacks the first step, which reads the encoder's output; "
            "compile decoder_model_merged.onnx"
        ) from None
    ports = zip(library.places, library.step_ports.inputs, strict=True)
    given = {place: codec.encode(feeds[codec.port.name])[0] for place, codec in ports if codec.port.name in feeds}
    return {place: value.copy() if isinstance(value, np.ndarray) else value for place, value in given.items()}


def make_request(
    library: Library,
    prompt_ids: Any,
    max_new_tokens: Any,
    stop: Any,
    temperature: Any,
    top_k: Any,
    top_p: Any,
    seed: Any,
    suppress: Any,
    inputs: Any,
) -> _runtime.Request:
    if top_p is not None and not 0 < _real(top_p, "top_p") <= 1:
        raise Error(f"top_p must be above 0 and at most 1, but is {top_p!r}")
    tensors = {} if inputs is None else _copied_inputs(library, inputs)
    return _runtime.Request(
        _ids(prompt_ids, "the prompt"),
        min(_integer(max_new_tokens, "max_new_tokens", 0), _LARGEST),
        _id_set(stop, "stop"),
        _id_set(suppress, "suppress"),
        _real(temperature, "temperature"),
        0 if top_k is None else min(_integer(top_k, "top_k", 0), _LARGEST),
        float(top_p or 0),
        int.from_bytes(os.urandom(8), "little") if seed is None else _integer(seed, "seed", 0, 2**64 - 1),
        [*tensors],
        [*tensors.values()],
    )


def tokens_of(stream: _runtime.Stream, request: _runtime.Request) -> Iterator[int]:
    while (token := stream.next_token(request)) is not None:
        yield token


def generate(library: Library, request: _runtime.Request) -> Iterator[int]:
    """Checks the request now, but holds a context's threads and memory only from the first token to the last."""

    def begun() -> _runtime.Stream:
        stream = _runtime.Stream(library.handle)
        try:
            stream.begin(request, False)
        except BaseException:
            stream.close()  # The traceback would keep it.
            raise
        return stream

    def tokens() -> Iterator[int]:
        stream = begun()
        try:
            yield from tokens_of(stream, request)
        finally:
            stream.close()

    begun().close()
    return tokens()
