"""Walks two expressions side by side, from their outputs, and lists where they differ."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from . import spelling
from .compare import is_float, widened
from .terms import ABSENT, COMMUTATIVE, INPUT, WEIGHT, GraphValue
from .text import printable, type_text

# How far likeness looks towards the inputs.
HORIZON = 12
# Unrelated graphs could pair every node with every other.
MOST_DIFFERENCES = 5000

Pair = tuple[GraphValue, GraphValue]


@dataclass(frozen=True)
class Difference:
    #: "interface", "node", "attribute" or "weight".
    kind: str
    #: The name and the description in each model; None where it has nothing.
    names: tuple[str | None, str | None]
    places: tuple[str | None, str | None]
    text: str
    order: int = -1


def _weights(term: GraphValue) -> list[bytes]:
    return [operand.digest for operand in term.operands if operand.op == WEIGHT]


def _computed(term: GraphValue) -> list[GraphValue]:
    return [operand for operand in term.operands if operand.op not in (WEIGHT, ABSENT)]


def _likeness(a: GraphValue, b: GraphValue) -> int:
    """How well the two chains of first operands match; 0 if not even the operators do."""
    score = 0
    for step in range(HORIZON):
        if a.digest == b.digest:
            return score + 3 * (HORIZON - step)
        if a.op != b.op:
            break
        score += 1 + (a.attributes == b.attributes) + (_weights(a) == _weights(b))
        if not _computed(a) or not _computed(b):
            break
        a, b = max(((_computed(a)[0], other) for other in _computed(b)[: 2 if b.op in COMMUTATIVE else 1]), key=_match)
    return score


def _match(pair: Pair) -> tuple[bool, bool]:
    return pair[0].digest == pair[1].digest, pair[0].op == pair[1].op


def _paired_operands(a: GraphValue, b: GraphValue) -> list[Pair]:
    """Where the order does not count, or an operand has come or gone, the most alike go together."""
    if a.op not in COMMUTATIVE and len(a.operands) == len(b.operands):
        return list(zip(a.operands, b.operands, strict=True))
    left, right = dict(enumerate(a.operands)), dict(enumerate(b.operands))
    pairs = []
    for i, j in sorted(
        itertools.product(left, right), key=lambda at: (-_likeness(left[at[0]], right[at[1]]), at[0] != at[1])
    ):
        if i in left and j in right:
            pairs.append((left.pop(i), right.pop(j)))
    return pairs


def _weight_text(a: Any, b: Any) -> str:
    if type_text(a) != type_text(b):
        return f"is {type_text(a)} in the first, and {type_text(b)} in the second"
    a, b = (widened(x) if is_float(x) else x for x in (a, b))
    changed = (a != b) & ((a == a) | (b == b))
    if not changed.any():
        return "differs only in the sign of a zero or the bits of a NaN"
    gaps = changed if a.dtype.hasobject else np.where(changed, np.abs(a.astype(float) - b.astype(float)), -1)
    worst = np.unravel_index(np.argmax(gaps), a.shape)
    return (
        f"differs in {int(changed.sum()):,} of {a.size:,} elements; "
        f"most at {[int(index) for index in worst]}, with {a[worst]!s} in the first and {b[worst]!s} in the second"
    )


def _value_text(value: Any) -> str:
    if isinstance(value, tuple):
        return f"[{', '.join(map(_value_text, value))}]"
    return "the default" if value is None else printable(str(np.float32(value) if isinstance(value, float) else value))


def _between(kind: str, a: GraphValue, b: GraphValue, text: str) -> Difference:
    return Difference(kind, (a.name, b.name), (a.place, b.place), text, a.order)


def _own_differences(a: GraphValue, b: GraphValue) -> Iterator[Difference]:
    """Of two nodes with one operator, apart from their operands."""
    first = spelling.with_rank(a.op, a.attributes, b.rank if a.rank is None else a.rank)
    second = spelling.with_rank(b.op, b.attributes, a.rank if b.rank is None else b.rank)
    for name in sorted((first.keys() | second.keys()) - (spelling.MODAL & (first.keys() ^ second.keys()))):
        if first.get(name) != second.get(name) and repr(first.get(name)) != repr(second.get(name)):  # NaN equals NaN.
            was, now = _value_text(first.get(name)), _value_text(second.get(name))
            yield _between(
                "attribute", a, b, f"the attribute {printable(name)} is {was} in the first, and {now} in the second"
            )
    if a.index != b.index:
        yield _between(
            "node", a, b, f"its output {a.index} is read in the first, and its output {b.index} in the second"
        )
    if len(a.operands) != len(b.operands):
        yield _between(
            "node", a, b, f"it has {len(a.operands)} operands in the first, and {len(b.operands)} in the second"
        )


def _realign(a: GraphValue, b: GraphValue, reader: GraphValue) -> tuple[Difference, list[Pair]]:
    """Of two terms with different operators, decides whether a node was replaced, removed or added."""
    pairs = list(zip(a.operands, b.operands, strict=False))
    replaced = Difference(
        "node",
        (a.name, b.name),
        (a.place, b.place),
        f"the first has {printable(a.op)} where the second has {printable(b.op)}",
        a.order if a.order >= 0 else reader.order,
    )
    choices = [(max((_likeness(*pair) for pair in pairs if pair[0].op != WEIGHT), default=0), replaced, pairs)]
    for extra, other, side in ((a, b, 0), (b, a, 1)):
        # An exporter's pattern of several nodes may have come or gone at once.
        chain = [extra]
        while len(chain) <= HORIZON // 2 and _computed(chain[-1]):
            for source in _computed(chain[-1]):
                pair = (other, source) if side else (source, other)
                more = f", with {len(chain) - 1} more after it," if len(chain) > 1 else ""
                text = f"this node{more} is only in the {('first', 'second')[side]}"
                name, place = chain[-1].name, chain[-1].place
                ends = ((None, name), (None, place)) if side else ((name, None), (place, None))
                found = Difference("node", ends[0], ends[1], text, max(a.order if side else chain[-1].order, 0))
                choices.append((_likeness(*pair) - len(chain) + 1, found, [pair]))
            chain.append(_computed(chain[-1])[0])
    score, difference, rest = max(choices, key=lambda choice: choice[0])
    return difference, rest if score > 0 else []


def differences(outputs: list[Pair]) -> list[Difference]:
    """The one nearest to the inputs comes first."""
    found: dict[Difference, None] = {}
    seen = set()
    stack = [(a, b, a) for a, b in outputs]
    while stack and len(found) < MOST_DIFFERENCES:
        a, b, reader = stack.pop()
        if a.digest == b.digest or (a, b) in seen:
            continue
        seen.add((a, b))
        pairs: list[Pair] = []
        if a.op != b.op:
            difference, pairs = _realign(a, b, reader)
            found[difference] = None
        elif a.op in (WEIGHT, INPUT):
            kind, text = ("weight", _weight_text(a.value, b.value)) if a.op == WEIGHT else ("node", "is another input")
            subject = f"this operand of {reader.place}" if reader is not a else "this output"
            found[Difference(kind, (a.name, b.name), (a.place, b.place), f"{subject} {text}", reader.order)] = None
        else:
            found |= dict.fromkeys(_own_differences(a, b))
            pairs = _paired_operands(a, b)
        stack += [(x, y, a if x is not a else reader) for x, y in pairs]
    return sorted(found, key=lambda difference: difference.order)
