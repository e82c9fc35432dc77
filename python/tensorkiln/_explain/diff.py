"""`kiln diff`: whether two files hold the same model, in structure, weights and behaviour."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx.inliner
import onnx.version_converter

from .._error import Error
from .._ports import Port
from . import graph, values
from .compare import Tolerance, compare
from .differences import Difference, differences
from .made_up import made_up, missing
from .reference import Reference, Refusal
from .terms import Expression
from .text import counted, first_line, print_json, printable, quote

MOST_LISTED = 20


def _load(path: str) -> onnx.ModelProto:
    model = graph.tidied(graph.load(path))
    try:
        return onnx.inliner.inline_local_functions(model) if model.functions else model
    except (RuntimeError, onnx.checker.ValidationError) as fault:
        raise Error(f"cannot expand the functions of {quote(path)}: {first_line(fault)}") from None


def _opset(model: onnx.ModelProto) -> int:
    return max((opset.version for opset in model.opset_import if not opset.domain), default=1)


def _matched(first: list[str], second: list[str]) -> list[str]:
    """The second's names in the first's order: by name if both have the same, and otherwise by position."""
    return first if set(first) == set(second) else second


def _port_text(port: Port) -> str:
    sizes = ", ".join(str(size) if isinstance(size, int) else "?" for size in port.shape)
    return f"{'optional ' * port.is_optional}{'sequence of ' * port.is_sequence}{port.dtype.name}[{sizes}]"


def _can_share_value(a: Port, b: Port) -> bool:
    sizes_fit = (x == y or isinstance(x, str) or isinstance(y, str) for x, y in zip(a.shape, b.shape, strict=False))
    return a.dtype == b.dtype and len(a.shape) == len(b.shape) and all(sizes_fit)


class Diff:
    def __init__(self, first: onnx.ModelProto, second: onnx.ModelProto) -> None:
        self.models = (first, second)
        self.inputs = (graph.input_names(first), _matched(graph.input_names(first), graph.input_names(second)))
        self.outputs = (graph.output_names(first), _matched(graph.output_names(first), graph.output_names(second)))
        declared = [{value.name: value for value in model.graph.input} for model in self.models]
        self.ports = [[values.port_of(declared[side][name]) for name in self.inputs[side]] for side in (0, 1)]
        self.node_counts = [0, 0]

    def _interface(self) -> Iterator[Difference]:
        for side, (first, second) in (("input", self.inputs), ("output", self.outputs)):
            if len(first) != len(second):
                text = f"the first has {counted(len(first), side)}, and the second {len(second)}"
                yield Difference("interface", (None, None), (None, None), text)
        for a, b in zip(*self.ports, strict=False):
            if _port_text(a) != _port_text(b):
                places = (f"the input {quote(a.name)}", f"the input {quote(b.name)}")
                text = f"it is {_port_text(a)} in the first, and {_port_text(b)} in the second"
                yield Difference("interface", (a.name, b.name), places, text)

    def _differences(self, models: tuple[onnx.ModelProto, ...]) -> list[Difference]:
        a, b = (Expression(model, inputs) for model, inputs in zip(models, self.inputs, strict=True))
        self.node_counts = [a.node_count, b.node_count]
        return differences([(a.terms[x], b.terms[y]) for x, y in zip(*self.outputs, strict=False)])

    def differences(self) -> list[Difference]:
        found = self._differences(self.models)
        newest = max(map(_opset, self.models))
        if any(d.kind == "node" for d in found) and any(_opset(model) != newest for model in self.models):
            # ONNX's converter spells a few operators with several nodes, which only it can be trusted to repeat.
            counts = self.node_counts
            try:
                converted = tuple(onnx.version_converter.convert_version(model, newest) for model in self.models)
                found = min(found, self._differences(converted), key=len)
            except (RuntimeError, ValueError, onnx.version_converter.ConvertError, onnx.shape_inference.InferenceError):
                pass
            self.node_counts = counts
        return [*self._interface(), *found]

    def behaviour(self, arguments: list[str], reference: Reference) -> dict[str, Any]:
        first, second = self.ports
        given = values.read_named(arguments, first, "input")
        if len(first) != len(second) or not all(map(_can_share_value, first, second)):
            return {"same": None, "text": "not compared, since the models take different inputs"}
        # A size that only one of them fixes must suit both.
        shapes = {
            a.name: [n if isinstance(n, int) else -1 for n in b.shape] for a, b in zip(first, second, strict=True)
        }
        source = "made-up" if not given else "partly made-up" if missing(first, given) else "given"
        reasons = []
        try:
            for feeds in made_up(self.models[0], first, given, shapes, signed=False):
                renamed = {b.name: feeds.get(a.name) for a, b in zip(first, second, strict=True)}
                try:
                    results = [
                        reference.run(m, f, fall_back=False) for m, f in zip(self.models, (feeds, renamed), strict=True)
                    ]
                except Refusal as fault:
                    reasons.append(str(fault))
                else:
                    return self._compare(results, f"on {source} inputs, in {reference.title}")
        except Error as fault:
            reasons.append(first_line(fault))
        return {"same": None, "text": f"not compared, since {reasons[0]}"}

    def _compare(self, results: list[dict[str, Any]], how: str) -> dict[str, Any]:
        tolerance = max(map(Tolerance.of, self.models), key=lambda tolerance: tolerance.rtol)
        largest = 0.0
        for a, b in zip(*self.outputs, strict=False):
            found = compare(results[1][b], results[0][a], tolerance)
            if not found.agrees:
                return {"same": False, "text": f"differs {how}: the second's output {quote(b)} {found.text}"}
            largest = max(largest, found.largest_difference or 0)
        if all(isinstance(value, np.ndarray) and value.size == 0 for value in results[0].values()):
            return {"same": None, "text": f"not compared, since every output is empty {how}; give --input"}
        return {"same": True, "text": f"the same{f' to within {largest:.2g}' if largest else ''} {how}"}


def _print_report(report: dict[str, Any]) -> None:
    print("the models are the same" if report["same"] else "the models differ")
    for aspect in ("structure", "weights", "behaviour"):
        print(f"  {aspect + ':':<11}{report[aspect]['text']}")
    if report["differences"]:
        first = report["differences"][0]
        print(f"first difference: {first['text']}")
        for path, place in zip(report["models"], first["places"], strict=True):
            if place is not None:
                print(f"  --> {printable(path)}, {place}")


def main(request: dict[str, Any], scratch: Path) -> int:
    diff = Diff(_load(request["first"]), _load(request["second"]))
    try:
        found = diff.differences()
    except (ValueError, TypeError, IndexError) as fault:
        raise Error(
            f"a tensor or attribute is malformed: {first_line(fault)}\n  help: `kiln inspect` says which"
        ) from None
    weights = sum(difference.kind == "weight" for difference in found)
    others = len(found) - weights
    counts = " and ".join(f"{count:,}" for count in dict.fromkeys(diff.node_counts))
    behaviour = diff.behaviour(request["feeds"], Reference(None, scratch))
    report = {
        "same": not found and behaviour["same"] is not False,
        "models": [request["first"], request["second"]],
        "structure": {
            "same": not others,
            "text": f"{counted(others, 'difference') if others else 'the same'}, in {counts} nodes",
        },
        "weights": {
            "same": not weights,
            "text": counted(weights, "difference")
            if weights
            else "the same" + " where the structure is" * bool(others),
        },
        "behaviour": behaviour,
        "differences": [
            {"kind": d.kind, "names": d.names, "places": d.places, "text": d.text} for d in found[:MOST_LISTED]
        ],
    }
    (print_json if request["json"] else _print_report)(report)
    return 0 if report["same"] else 1
