"""`kiln check` for a TFLite file.

In a quantized network, one value that rounds the other way moves a whole step, and each later layer passes that on. So
a second library gives out every layer's result, and LiteRT computes each layer from ours of the layers before it.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from .._error import Error
from . import values
from .checker import Check, Run
from .compare import SPREADS, Comparison, Tolerance, Values, compare, disagreements
from .litert import File, LiteRT
from .text import quote

# A small difference in what these read can change their results by any amount.
CHOOSING = {"TFLite_Detection_PostProcess", "ARG_MAX", "ARG_MIN", "TOPK_V2"}
# A sixteenth of an 8-bit step.
INT16_STEPS = 16


@dataclass(frozen=True)
class Layer:
    operator: Any
    tensor: int
    expected: Any
    comparison: Comparison


class TfliteCheck(Check):
    def __init__(self, request: dict[str, Any], scratch: Path) -> None:
        if request["reference"]:
            raise Error(
                f"--reference {request['reference']} cannot run a TFLite model\n  help: leave it out, to use LiteRT"
            )
        super().__init__(request, scratch)
        self.file = File(request["model"], [flag[1] for flag in self.compiler.flags if flag[0] == "--outputs"])
        self.litert = LiteRT(self.file, [port.name for port in self.library.outputs])
        self.reference = self.litert  # type: ignore[assignment]
        inputs = [self.file.index(port.name, "inputs") for port in self.library.inputs]
        self.results = list(self.file.layers(inputs, list(self.litert.outputs.values())))
        self.is_quantized = any(self.file.is_quantized(index) for _, index in self.results)
        #: Of the last run that was compared layer by layer.
        self.layers: list[Layer] = []

    @cached_property
    def model(self) -> onnx.ModelProto:
        """What makes up inputs looks for hints in an ONNX graph, and finds none in this."""
        return onnx.ModelProto()

    @cached_property
    def tolerance(self) -> Tolerance:
        given = Tolerance.of(self.model, self.request["rtol"], self.request["atol"], self.is_offloaded)
        return replace(given, steps=int(self.is_quantized))

    def _guesses(self, shapes: values.Shapes, signed: bool) -> Iterator[dict[str, Any]]:
        random = np.random.default_rng(int(signed))
        for feeds in super()._guesses(shapes, signed):
            for name in self.missing:
                value = feeds[name]
                if value.dtype == np.uint8 or self.file.is_quantized(self.file.index(name, "inputs")):
                    limits = np.iinfo(value.dtype)
                    feeds[name] = random.integers(limits.min, limits.max, value.shape, value.dtype, endpoint=True)
            yield feeds

    @cached_property
    def _exposed(self) -> Any:
        flags = [flag for flag in self.compiler.flags if flag[0] not in ("--outputs", "--state", "--require-offload")]
        names = [*([self.file.key] if self.file.key else []), *(f"#{index}" for _, index in self.results)]
        return self.compiler.compile_file(self.request["model"], [*flags, *(("--outputs", name) for name in names)])

    def _compare_layers(self, feeds: Values) -> list[Layer]:
        got = self._exposed.run({port.name: feeds[port.name] for port in self._exposed.inputs})
        ours = {index: got[f"#{index}"] for _, index in self.results}
        theirs = self.file.run(self.litert.by_index(feeds), list(ours), read_instead=ours)
        return [
            Layer(operator, index, theirs[index], self._compare(ours[index], theirs[index]))
            for operator, index in self.results
        ]

    def _compare(self, got: Any, expected: Any) -> Comparison:
        if got.dtype == expected.dtype == np.int16:  # LiteRT's tables for these are coarser than one step.
            return compare(got.astype(np.float32), expected.astype(np.float32), Tolerance(0, INT16_STEPS))
        return compare(got, expected, self.tolerance)

    def _allowing_for_ties(self, run: Run) -> Run:
        differs = bool(disagreements({name: run.got[name] for name in run.expected}, run.expected, self.tolerance))
        self.layers = []
        if not self.results or not (differs or (self.is_quantized and not self.saved)):
            return run
        try:
            self.layers = self._compare_layers(run.feeds)
        except Error as fault:
            self.litert.setback = f"the layers could not be compared: {fault}"
            return run
        if not differs or self.saved or not all(layer.comparison.agrees for layer in self.layers):
            return run
        if not self.is_quantized and not any(self.file.kind(operator) in CHOOSING for operator, _ in self.results):
            return self._allowing_for_spread(run)
        last = {layer.tensor: layer.expected for layer in self.layers}
        expected = {name: last.get(index, run.expected[name]) for name, index in self.litert.outputs.items()}
        return replace(run, expected=expected, has_ties=True)

    def _allowing_for_spread(self, run: Run) -> Run:
        """A network may magnify float rounding. How far apart LiteRT's two sets of kernels end up shows by how much."""
        if self.request["rtol"] is not None or self.request["atol"] is not None:
            return run
        try:
            second = self.file.run(self.litert.by_index(run.feeds), list(self.litert.outputs.values()), xnnpack=False)
        except Error:
            return run
        tolerances = {}
        for name in disagreements(run.got, run.expected, self.tolerance):
            between = compare(second[self.litert.outputs[name]], run.expected[name], self.tolerance)
            if (spread := between.largest_difference) and np.isfinite(spread):
                tolerances[name] = replace(self.tolerance, atol=SPREADS * spread)
                self.litert.setback = (
                    f"LiteRT's own results for {quote(name)} are {spread:.2g} apart with and without XNNPACK, "
                    f"so {SPREADS} times that is allowed"
                )
        return replace(run, tolerances=tolerances)

    def _fault(self, layer: Layer) -> dict[str, Any]:
        name, kind = self.file.name(int(layer.operator.outputs[0])), self.file.kind(layer.operator)
        return {
            "node": name,
            "op": kind,
            "place": f"node {quote(name)} ({kind})",
            "tensor": self.file.name(layer.tensor),
            "text": layer.comparison.text,
            "reference": self.litert.title,
            "passes": [],
            "flags": [],
            "reproducer": None,
            "cut": f"#{layer.tensor}",
        }

    def _explain(self, run: Run, report: dict[str, Any]) -> None:
        wrong = next((layer for layer in self.layers if not layer.comparison.agrees), None)
        if not report["agrees"] and wrong:
            report["fault"] = self._fault(wrong)
        elif not report["agrees"] and self.layers:
            report["warnings"].append("each layer agrees with LiteRT when the two are given the same inputs")

    def report(self) -> dict[str, Any]:
        report = super().report()
        in_bytes = [layer for layer in self.layers if layer.expected.dtype in (np.int8, np.uint8)]
        wrong = [self._fault(layer) for layer in in_bytes if not layer.comparison.agrees]
        if self.is_quantized and in_bytes:
            report["layers"] = {"compared": len(in_bytes), "differing": len(wrong)}
        if report["agrees"]:
            report["warnings"] += [f"on the same inputs, {fault['place']} {fault['text']}" for fault in wrong[:3]]
        if self.file.has_dynamic_range and not self.saved:
            report["reference"] += " on the weights as floats"
        return report
