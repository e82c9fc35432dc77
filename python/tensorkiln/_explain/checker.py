"""Runs a compiled ONNX model beside a reference, and finds the node at which they part."""

import sys
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from .._error import Error
from . import graph, non_finite, reproducer, values
from .choices import Cut, cut_at_choices
from .compare import SPREADS, Tolerance, Values, compare, disagreements
from .compiler import Compiler, flags_for, words
from .locate import Search, Trial
from .made_up import made_up, missing
from .reference import Reference, Refusal
from .text import command_line, listed, quote, type_text


@dataclass
class Run:
    feeds: Values
    #: Where the inputs came from.
    source: str
    #: What --shape fixed in the version of the model that ran.
    shapes: values.Shapes
    got: Values
    expected: Values
    #: Set if the reference was given our scores to choose by.
    cut: Cut | None = None
    #: Whether `expected` is what the reference made of our inner values.
    has_ties: bool = False
    #: For the outputs that are allowed more than the rest.
    tolerances: dict[str, Tolerance] = field(default_factory=dict)


class Check:
    def __init__(self, request: dict[str, Any], scratch: Path) -> None:
        self.request, self.scratch = request, scratch
        self.folder = Path(request["reproducer"])
        self.reference = Reference(request["reference"], scratch)
        self.compiler = Compiler(request, scratch)
        if built := request.get("built"):
            self.library = self.compiler.open(Path(built, "model.so"), Path(built, "offload.json").read_bytes())
        else:
            self.library = self.compiler.compile_file(request["model"], self.compiler.flags)
        if not request["verify"]:  # The compile that follows gives them again.
            sys.stderr.writelines(f"warning: {warning}\n" for warning in self.compiler.warnings)
        # An accelerator may round float32 operands, as AMX does to bfloat16.
        layers = self.compiler.offload.get("layers", [])
        self.is_offloaded = any(layer["device"] == "accelerator" for layer in layers)
        self.given = values.read_named(request["feeds"], self.library.inputs, "input")
        self.saved = values.read_named(request["expected"], self.library.outputs, "output")
        if request["data"]:
            self.given = values.read_data_set(Path(request["data"]), self.library.inputs, "input")
            self.saved = values.read_data_set(Path(request["data"]), self.library.outputs, "output")
        self.missing = [port.name for port in missing(self.library.inputs, self.given)]
        if self.saved and self.missing:
            raise Error(
                f"saved outputs belong to particular inputs, and none is given for {listed(self.missing)}"
                "\n  help: add --input NAME=FILE for each"
            )

    @cached_property
    def model(self) -> onnx.ModelProto:
        """The file's graph, cut as the library is."""
        whole = graph.load(self.request["model"])
        outputs = [port.name for port in self.library.outputs]
        nodes = graph.needed_nodes(whole.graph, outputs, {port.name for port in self.library.inputs})
        return graph.make_part(whole, nodes, list(map(values.declaration, self.library.inputs)), graph.untyped(outputs))

    @cached_property
    def tolerance(self) -> Tolerance:
        return Tolerance.of(self.model, self.request["rtol"], self.request["atol"], self.is_offloaded)

    def _versions(self) -> list[values.Shapes]:
        """The shapes of each specialised version of the library, and then of the general one."""
        shapes = self.request["shapes"]
        general = {name: choices[0] for name, choices in shapes.items() if len(choices) == 1}
        varied = {name: choices for name, choices in shapes.items() if len(choices) > 1}
        rows = zip(*varied.values(), strict=True)
        return [*(general | dict(zip(varied, row, strict=True)) for row in rows), general]

    def _guesses(self, shapes: values.Shapes, signed: bool) -> Iterator[dict[str, Any]]:
        return made_up(self.model, self.library.inputs, self.given, shapes, signed)

    def _first_that_runs(self, shapes: values.Shapes, signed: bool) -> tuple[Values, Values]:
        faults = []
        for feeds in self._guesses(shapes, signed):
            try:
                return feeds, self.library.run(feeds)
            except Error as fault:
                faults.append(str(fault))
        remedy = "\n  help: the inputs were made up; give real ones with --input NAME=FILE, or their sizes with --shape"
        raise Error(faults[0] + (remedy if self.missing else ""))

    def _version_for(self, feeds: Values) -> values.Shapes:
        def fits(name: str, shape: Any) -> bool:
            return name not in feeds or all(a in (b, -1) for a, b in zip(shape, np.shape(feeds[name]), strict=False))

        return next((shapes for shapes in self._versions() if all(fits(*item) for item in shapes.items())), {})

    def runs(self) -> Iterator[Run]:
        source = "given" if not self.missing else "partly made up" if self.given else "made up"
        for shapes in [self._version_for(self.given)] if self.given else self._versions():
            feeds, got = self._first_that_runs(shapes, signed=False)
            try:
                expected = self.saved or self.reference.run(self.model, feeds)
            except Refusal as fault:
                raise Error(
                    f"{fault}\n  help: compare with saved outputs, by --input and --expect or by --data"
                ) from None
            yield Run(feeds, source, self._version_for(feeds), got, expected)
            if not any("float" in feeds[name].dtype.name and feeds[name].size for name in self.missing):
                continue
            # Negative numbers reach the other half of many operators, but are outside the domain of some models.
            try:
                feeds, got = self._first_that_runs(shapes, signed=True)
                expected = self.reference.run(self.model, feeds, fall_back=False)
            except Error:
                continue
            if non_finite.is_finite(expected):
                yield Run(feeds, f"{source}, of both signs", self._version_for(feeds), got, expected)

    def _allowing_for_ties(self, run: Run) -> Run:
        """If only rounding parts our scores from the reference's, what it makes of ours is as right an answer."""
        if not disagreements({name: run.got[name] for name in run.expected}, run.expected, self.tolerance):
            return run
        try:
            cut = cut_at_choices(self._model_of(run), run.feeds, self.compiler, self.reference)
            if cut is None:
                return run
            expected = self.reference.run(cut.model, cut.feeds)
            if disagreements(cut.scores, expected, self.tolerance):
                return run
            if self.saved and disagreements(self.saved, self.reference.run(self.model, run.feeds), self.tolerance):
                return replace(run, cut=cut)
        except Error:
            return run
        expected = {name: expected[name] for name in run.expected}
        tolerances = (
            {}
            if disagreements(cut.outputs, {**cut.outputs, **expected}, self.tolerance)
            else self._by_spread(run, expected)
        )
        return replace(run, expected=expected, cut=cut, has_ties=True, tolerances=tolerances)

    def _by_spread(self, run: Run, second: Values) -> dict[str, Tolerance]:
        """Every layer is right. But the library fuses what we showed apart, and so rounds in a third way."""
        if not self.tolerance.steps or self.request["rtol"] is not None or self.request["atol"] is not None:
            return {}
        tolerances = {}
        for name in disagreements({name: run.got[name] for name in second}, second, self.tolerance):
            spread = compare(second[name], run.expected[name], self.tolerance).largest_difference
            if spread and np.isfinite(spread):
                tolerances[name] = replace(self.tolerance, atol=SPREADS * spread)
                self.reference.setback = (
                    f"each layer agrees, and rounding either way moves {quote(name)} by {spread:.2g}, "
                    f"so {SPREADS} times that is allowed"
                )
        return tolerances

    def _describe(self, run: Run) -> dict[str, Any]:
        outputs = []
        for name, expected in run.expected.items():
            found = compare(run.got[name], expected, run.tolerances.get(name, self.tolerance))
            outputs.append({"name": name, "type": type_text(run.got[name]), **vars(found)})
        inputs = [{"name": name, "type": type_text(value)} for name, value in run.feeds.items()]
        has_ties = run.has_ties and all(output["agrees"] for output in outputs)
        return {"source": run.source, "has_ties": has_ties, "inputs": inputs, "outputs": outputs}

    def _model_of(self, run: Run) -> onnx.ModelProto:
        """With the shapes that it was compiled for."""
        ports = []
        for port in self.library.inputs:
            fixed = run.shapes.get(port.name, [-1] * len(port.shape))
            ports.append(port._replace(shape=tuple(a if b < 0 else b for a, b in zip(port.shape, fixed, strict=False))))
        inputs = list(map(values.declaration, ports))
        return graph.make_part(self.model, self.model.graph.node, inputs, self.model.graph.output)

    def _search(self, run: Run) -> Search:
        model, feeds = (run.cut.model, run.cut.feeds) if run.cut else (self._model_of(run), run.feeds)
        return Search(model, feeds, self.compiler, self.reference, self.tolerance)

    def _is_disputed(self, search: Search, trial: Trial) -> bool:
        """Whether ONNX Runtime sides with us against ONNX's evaluator, which has faults of its own."""
        if self.reference.name != "onnx":
            return False
        try:
            second = Reference("onnxruntime", self.scratch).run(trial.model, search.expected)
        except Error:
            return False
        return not disagreements(trial.got, second, self.tolerance)

    def _locate(self, search: Search) -> dict[str, Any] | None:
        finding = search.find()
        if finding is None:
            return None
        report: dict[str, Any] = {
            "node": graph.node_name(finding.node),
            "op": finding.node.op_type,
            "place": graph.describe(finding.node),
            "tensor": finding.tensor,
            "text": finding.comparison.text,
            "reference": self.reference.title,
            "passes": [],
            "flags": [],
            "reproducer": None,
        }
        if finding.trial is None:
            return report
        report["is_disputed"] = self._is_disputed(search, finding.trial)
        passes, flags = search.remedies(finding.trial)
        place = [f"--{name}={self.request[name]}" for name in ("on", "gpu") if self.request[name]]
        limits = [
            f"--rtol={self.tolerance.rtol}",
            *([] if self.tolerance.atol is None else [f"--atol={self.tolerance.atol}"]),
        ]
        if self.tolerance == Tolerance.of(finding.trial.model, is_offloaded=self.is_offloaded):
            limits = []
        files = [self.folder / "model.onnx", "--data", self.folder / reproducer.DATA_SET]
        command = command_line(
            ["kiln", "check", *files, *words(flags_for(finding.trial.model, self.compiler.part_flags)), *place, *limits]
        )
        nodes = [graph.node_name(node) for node in finding.trial.model.graph.node]
        report |= {"passes": passes, "flags": words(flags), "nodes": nodes}
        if not self.request["may_write_reproducer"]:
            return report | {"unsaved": f"{self.folder}: that place is not writable"}
        try:
            reproducer.write(self.scratch, finding.trial, search.expected, command)
        except OSError as fault:
            return report | {"unsaved": f"{self.scratch}: {fault.strerror}"}
        return report | {"reproducer": str(self.folder), "command": command}

    def report(self) -> dict[str, Any]:
        report: dict[str, Any] = {"agrees": True, "runs": [], "fault": None, "non_finite": [], "warnings": []}
        suspect = None
        is_empty = True
        for run in map(self._allowing_for_ties, self.runs()):
            report["runs"].append(self._describe(run))
            is_empty &= all(isinstance(value, np.ndarray) and value.size == 0 for value in run.expected.values())
            if not all(output["agrees"] for output in report["runs"][-1]["outputs"]):
                report["agrees"], suspect = False, run
                break
            if suspect is None and not non_finite.is_finite(run.got):
                suspect = run
        report |= {"reference": "the saved outputs" if self.saved else self.reference.title}
        report |= {"rtol": self.tolerance.rtol, "atol": self.tolerance.atol}
        if self.reference.setback:
            report["warnings"].append(self.reference.setback)
        if is_empty:
            report["warnings"].append("every output is empty, which proves little: give real inputs with --input")
        if unsaved := [port.name for port in self.library.outputs if self.saved and port.name not in self.saved]:
            report["warnings"].append(f"nothing was saved for {listed(unsaved)}, so that is not compared")
        if suspect is not None:
            self._explain(suspect, report)
        return report

    def _explain(self, run: Run, report: dict[str, Any]) -> None:
        """Whatever goes wrong here, the verdict stands."""
        try:
            search = self._search(run)
            report["non_finite"] = non_finite.origins(search.model, {**search.feeds, **search.got})
            if not report["agrees"]:
                report["fault"] = self._locate(search)
                if report["fault"] is None and run.cut and not self.saved:  # The cut may have left out a faulty If.
                    report["fault"] = self._locate(self._search(replace(run, cut=None)))
                if report["fault"] is None and self.saved:
                    report["warnings"].append(
                        f"every tensor agrees with {self.reference.title}, "
                        "so the saved outputs may be of other inputs or another model"
                    )
        except Error as fault:
            report["warnings"].append(f"the search for the node stopped: {fault}")
