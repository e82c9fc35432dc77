"""Makes up the inputs that `kiln check` and `kiln diff` are not given."""

import itertools
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray

from .._error import Error
from .._ports import Port
from . import graph
from .compare import Values
from .tables import index_limits
from .text import listed
from .values import Shapes

# For an open axis other than the first, tried in turn until the model takes one.
GUESSED_SIZES = (224, 256, 572, 32, 4, 1)
MOST_GUESSED_ELEMENTS = 2**26
# A word in the name of a cache, and the word in that of the output which succeeds it.
CACHE_WORDS = {"past": "present", **{word: word for word in ("cache", "cached", "memory", "state")}}


def _words(name: str) -> set[str]:
    return set(re.findall("[a-z]+", name.lower()))


def _caches(model: onnx.ModelProto) -> set[str]:
    """The inputs that an output carries on, going by their names or by a Concat."""
    outputs = graph.output_names(model)
    of_outputs = set().union(*map(_words, outputs))
    marks = {word for word, successor in CACHE_WORDS.items() if successor in of_outputs}
    joins = (node for node in model.graph.node if node.op_type == "Concat" and set(node.output) <= set(outputs))
    named = {name for name in graph.input_names(model) if marks & _words(name)}
    return named | {name for node in joins for name in node.input[:1]}


def _cache_lengths(ports: Sequence[Port], caches: set[str]) -> set[str]:
    """The names of the open sizes that only caches have, past their first axis."""
    of_caches = {size for port in ports if port.name in caches for size in port.shape[1:]}
    of_others = {size for port in ports if port.name not in caches for size in port.shape}
    return {size for size in of_caches - of_others if isinstance(size, str)}


def _with_named_sizes(port: Port) -> Port:
    return port._replace(shape=tuple(f"{port.name}/{i}" if size == "" else size for i, size in enumerate(port.shape)))


def _shape(port: Port, fixed: Sequence[int], named: Mapping[str, int], guess: int) -> list[int]:
    sizes = []
    for axis, size in enumerate(port.shape):
        if axis < len(fixed) and fixed[axis] >= 0:
            sizes.append(fixed[axis])
        else:
            sizes.append(size if isinstance(size, int) else named.get(size, guess if axis > 0 else 1))
    return sizes


def _guessed_shapes(
    model: onnx.ModelProto, ports: Sequence[Port], given: Values, shapes: Shapes
) -> Iterator[dict[str, list[int]]]:
    """Caches are first tried empty, since a mask then fits whatever the number of tokens."""
    ports = list(map(_with_named_sizes, ports))
    named: dict[str, int] = {}
    for port in ports:
        known = np.shape(given[port.name]) if port.name in given and port.shape else shapes.get(port.name, ())
        named |= {n: size for n, size in zip(port.shape, known, strict=False) if isinstance(n, str) and size >= 0}
    tried = []
    empty = dict.fromkeys(_cache_lengths(ports, _caches(model)), 0)
    for sizes, guess in itertools.product((empty | named, named), GUESSED_SIZES):
        chosen = {port.name: _shape(port, shapes.get(port.name, ()), sizes, guess) for port in missing(ports, given)}
        is_huge = any(np.prod(shape, dtype=float) > MOST_GUESSED_ELEMENTS for shape in chosen.values())
        if chosen not in tried and (not is_huge or guess == GUESSED_SIZES[-1]):
            tried.append(chosen)
            yield chosen


def _integers(port: Port, shape: list[int], limit: int | None, random: np.random.Generator) -> NDArray[Any]:
    """Varied where their meaning is known, and otherwise 1: a valid mask, count and divisor."""
    words = _words(port.name)
    if port.dtype.kind not in "iu" or "mask" in words:
        return np.ones(shape)
    most = int(np.iinfo(port.dtype).max)
    if words & {"position", "positions"} and shape and shape[-1] > 1:
        return np.broadcast_to(np.arange(shape[-1]) % (limit or min(most, shape[-1])), shape)
    return random.integers(0, min(limit, most), shape) if limit else np.ones(shape)


def missing(ports: Sequence[Port], given: Values) -> list[Port]:
    return [port for port in ports if port.name not in given and not port.is_optional]


def made_up(
    model: onnx.ModelProto, ports: Sequence[Port], given: Values, shapes: Shapes, signed: bool
) -> Iterator[dict[str, Any]]:
    """Completes `given`, once for each guess. Floats are seeded, and lie between 0 and 1 unless `signed`.

    The last guesses have 1 for every integer, in case the model limits them in a way that its tables do not show.
    """
    wanted = missing(ports, given)
    if sequences := [port.name for port in wanted if port.is_sequence]:
        raise Error(f"a sequence cannot be made up: {listed(sequences)}\n  help: give its items with --input NAME=FILE")
    integers = [port.name for port in wanted if port.dtype.kind in "iu"]
    limits = index_limits(model, integers) if integers else {}
    for varies in (True, False):
        has_varied = False
        for chosen in _guessed_shapes(model, ports, given, shapes):
            random = np.random.default_rng(int(signed))
            feeds = dict(given)
            for port in wanted:
                shape = chosen[port.name]
                if "float" in port.dtype.name:
                    numbers = random.uniform(-1 if signed else 0, 1, shape)
                else:
                    numbers = _integers(port, shape, limits.get(port.name), random) if varies else np.ones(shape)
                feeds[port.name] = np.asarray(numbers).astype(port.dtype, order="C")
            has_varied |= any((feeds[name] != 1).any() for name in integers)
            yield feeds
        if not has_varied:
            return
