"""Narrows a wrong output down to a node, a few nodes around it that show the fault, and the pass at fault."""

import bisect
from collections.abc import Sequence
from dataclasses import dataclass

import onnx

from .. import _compiler
from .._error import Error
from .._ports import Port
from . import graph
from .compare import Comparison, Tolerance, Values, disagreements
from .compiler import Compiler, Flag
from .reference import Reference
from .values import declaration

# Each trial is a compile, so these bound the time that a search takes.
MOST_CANDIDATES = 8
MOST_REMOVALS = 48
# Flags that bring in code or decisions from outside the compiler.
OUTSIDE_INFLUENCES = ("--plugin", "--schedules", "--tuning-log")


@dataclass
class Trial:
    """Some nodes as a model of their own, fed with the reference's values."""

    nodes: list[int]
    model: onnx.ModelProto
    inputs: list[Port]
    outputs: list[Port]
    got: Values
    wrong: dict[str, Comparison]


@dataclass
class Finding:
    node: onnx.NodeProto
    tensor: str
    comparison: Comparison
    #: None if the node is right when its inputs are exactly the reference's.
    trial: Trial | None


class Search:
    """Nodes go by their index in the sorted model. `model` is tidied, and has the shapes that were compiled for."""

    def __init__(
        self, model: onnx.ModelProto, feeds: Values, compiler: Compiler, reference: Reference, tolerance: Tolerance
    ) -> None:
        self.model, self.feeds = model, feeds
        self.compiler, self.reference, self.tolerance = compiler, reference, tolerance
        self.nodes = list(model.graph.node)
        self.reads = [graph.reads(node) for node in self.nodes]
        self.producers = {name: index for index, node in enumerate(self.nodes) for name in graph.writes(node)}
        self.dependent = graph.value_dependent(self.nodes, graph.input_names(model))

        # An output that nothing reads, such as Dropout's mask, may be one that the compiler never has to make.
        used = {name for names in self.reads for name in names} | set(graph.output_names(model))
        self.tensors = [name for name in self.producers if name in used]
        self.exposed = graph.make_part(model, self.nodes, model.graph.input, graph.untyped(self.tensors))
        library = compiler.compile_part(self.exposed)
        self.ports = {port.name: port for port in (*library.inputs, *library.outputs)}
        #: Every tensor of the model, as we compute it when no kernel hides one.
        self.got = library.run(feeds)
        self.expected: Values = {}

    def find(self) -> Finding | None:
        """Gives None if the nodes, compiled as the user asked, do not differ from the reference."""
        self.expected = {**self.feeds, **self.reference.run(self.exposed, self.feeds, fall_back=False)}
        wrong = disagreements(self.got, self.expected, self.tolerance)
        first_wrong = [name for name in wrong if wrong.keys().isdisjoint(self.reads[self.producers[name]])]
        for name in first_wrong[:MOST_CANDIDATES]:
            if trial := self._failing([self.producers[name]], [name]):
                return self._finding(trial)
        # The fault takes several nodes to show: they are fused, say, or it lies in how their sizes are computed.
        if first_wrong:
            name = first_wrong[0]
            trial = self._smallest(self._ancestors(self.producers[name]), [name], MOST_CANDIDATES)
            if trial:
                return self._finding(trial)
        if finding := self._bisect():
            return finding
        if first_wrong:
            return Finding(self.nodes[self.producers[first_wrong[0]]], first_wrong[0], wrong[first_wrong[0]], None)
        return None

    def remedies(self, trial: Trial) -> tuple[list[str], list[Flag]]:
        """The passes, and the user's flags, without any one of which the trial gives the right answer."""
        flags = self.compiler.part_flags

        def is_right(changed: Sequence[Flag]) -> bool:
            try:
                return not disagreements(self._run(trial.model, changed), self.expected, self.tolerance)
            except Error:
                return False

        influences = [flag for flag in flags if flag[0] in OUTSIDE_INFLUENCES]
        return (
            [name for name in _compiler.passes() if is_right([*flags, ("--disable-pass", name)])],
            [flag for flag in influences if is_right([other for other in flags if other != flag])],
        )

    def _finding(self, trial: Trial) -> Finding:
        name = min(trial.wrong, key=self.producers.__getitem__)
        return Finding(self.nodes[self.producers[name]], name, trial.wrong[name], trial)

    def _bisect(self) -> Finding | None:
        """Finds the shortest start of the model that is wrong when only what the rest needs is an output."""
        outputs = graph.output_names(self.model)

        def live_after(last: int) -> list[str]:
            needed = {name for names in self.reads[last + 1 :] for name in names}.union(outputs)
            return [name for name in self.tensors if name in needed and self.producers[name] <= last]

        def is_wrong(last: int) -> bool:
            return self._failing(range(last + 1), live_after(last)) is not None

        last = bisect.bisect_left(range(len(self.nodes)), True, key=is_wrong)
        if last == len(self.nodes):
            return None
        nearest_first = list(dict.fromkeys([*self._ancestors(last), *range(last, -1, -1)]))
        trial = self._smallest(nearest_first, live_after(last), len(nearest_first))
        return self._finding(trial) if trial else None

    def _ancestors(self, index: int) -> list[int]:
        """The node, then those that it depends on, the nearest first."""
        found, seen = [index], {index}
        for reader in found:
            sources = {self.producers[name] for name in self.reads[reader] if name in self.producers} - seen
            found += sorted(sources, reverse=True)
            seen |= sources
        return found

    def _smallest(self, nearest_first: list[int], watched: list[str], most: int) -> Trial | None:
        """Takes in more nodes until the fault shows, and then drops each that it can do without."""
        most = min(most, len(nearest_first))
        count = 1
        while not (trial := self._failing(nearest_first[:count], watched)):
            if count >= most:
                return None
            count = min(2 * count, most)
        removals, step = 0, max(count // 4, 1)
        while step > 0:
            kept = set(trial.nodes)
            farthest_first = [index for index in reversed(nearest_first[1:count]) if index in kept]
            for start in range(0, len(farthest_first), step):
                rest = set(trial.nodes).difference(farthest_first[start : start + step])
                if len(rest) < len(trial.nodes) and removals < MOST_REMOVALS:
                    removals += 1
                    trial = self._failing(sorted(rest), watched) or trial
            step //= 2
        return trial

    def _failing(self, chosen: Sequence[int], watched: Sequence[str]) -> Trial | None:
        indices = set(chosen)
        outputs = [name for name in watched if self.producers[name] in indices]
        needed, kept = set(outputs), []
        for index in sorted(indices, reverse=True):
            if not needed.isdisjoint(self.nodes[index].output):
                kept.append(index)
                needed.update(self.reads[index])
        if not kept:
            return None
        kept.reverse()
        outside = {n: self.ports[n] for i in kept for n in self.reads[i] if n in self.ports}
        outside = {name: port for name, port in outside.items() if self.producers.get(name) not in indices}
        # Shapes, axes and scales stay constants, as they are to the compiler in the whole model.
        inputs = [p for p in outside.values() if p.name in self.dependent or p.is_sequence or p.is_optional]
        constants = {name: self.expected[name] for name in outside.keys() - {port.name for port in inputs}}
        ports = [self.ports[name] for name in outputs]
        nodes = [self.nodes[index] for index in kept]
        declared = [[declaration(port) for port in side] for side in (inputs, ports)]
        model = graph.make_part(self.model, nodes, declared[0], declared[1], dict(sorted(constants.items())))
        got = self._run(model, self.compiler.part_flags)
        wrong = disagreements(got, self.expected, self.tolerance)
        return Trial(kept, model, inputs, ports, got, wrong) if wrong else None

    def _run(self, part: onnx.ModelProto, flags: Sequence[Flag]) -> Values:
        library = self.compiler.compile_part(part, flags)
        return library.run({port.name: self.expected.get(port.name) for port in library.inputs})
