"""Prints what `kiln check` found: the comparison on stdout, and warnings and the fault on stderr."""

import sys
from collections.abc import Iterator
from typing import Any

from .text import command_line, counted, listed, printable, quote


def print_report(report: dict[str, Any]) -> None:
    for run in report["runs"]:
        inputs = ", ".join(f"{printable(value['name'])} {value['type']}" for value in run["inputs"])
        print(f"inputs ({run['source']}): {inputs or 'none'}")
        for output in run["outputs"]:
            print(f"  {printable(output['name'])} {output['type']} {output['text']}")
        if run["has_ties"]:
            print("  some values are tied but for rounding, so the reference chose or rounded by ours")
    if (layers := report.get("layers")) and not layers["differing"]:
        print(f"on the same inputs, each of {counted(layers['compared'], '8-bit layer')} agrees to within one step")
    if report["agrees"]:
        print(f"every output agrees with {report['reference']} (rtol {report['rtol']:g})")


def _fault_lines(fault: dict[str, Any]) -> Iterator[str]:
    yield f"  --> {fault['place']}"
    yield f"  note: it is the first to diverge from {fault['reference']}: {quote(fault['tensor'])} {fault['text']}"
    if "cut" in fault:
        yield "  note: the two were given the same inputs for that node"
        yield f"  help: stop there with {command_line(['--outputs', fault['cut']])}, or allow more with --rtol"
        return
    if "nodes" not in fault:
        yield "  note: it is right when its inputs are exactly the reference's, so it only magnifies earlier rounding"
        yield "  help: try other inputs with --input, or allow more with --rtol and --atol"
        return
    if fault["is_disputed"]:
        yield "  note: ONNX Runtime agrees with tensorkiln on this node, so the evaluator is probably what is wrong"
    for flag in fault["flags"]:
        yield f"  note: it is right without {command_line([flag])}"
    if not fault["passes"]:
        yield "  note: no pass is responsible: it is wrong with each of them left out"
    else:
        # An earlier pass that also hides the fault has only made the pattern that the last one gets wrong.
        *earlier, last = fault["passes"]
        also = f"; leaving out {listed(earlier)} hides the fault too" if earlier else ""
        # A stored schedule is for one kernel, so any pass that changes the kernel hides its fault.
        if all(flag.startswith("--plugin=") for flag in fault["flags"]):
            yield f"  note: the pass {quote(last)} is responsible{also}"
        yield f"  help: compile with --disable-pass {last} to avoid it"
    if fault["reproducer"] is None:
        yield f"  note: the reproducer could not be written to {printable(fault['unsaved'])}"
    else:
        yield f"  note: wrote a reproducer of {counted(len(fault['nodes']), 'node')} to {quote(fault['reproducer'])}"
        yield f"  help: see the fault again with: {fault['command']}"


def print_failure(report: dict[str, Any], with_outputs: bool) -> None:
    lines = [f"warning: {warning}" for warning in report["warnings"]]
    for origin in report["non_finite"]:
        extent = f"{counted(origin['count'], 'element')} of {quote(origin['tensor'])}"
        lines.append(f"warning: {origin['kind']} first appears in {extent}")
        lines.append(f"  --> {origin['place']}")
        lines += [f"  note: its input {operand}" for operand in origin["operands"]]
    if not report["agrees"]:
        wrong = [output for output in report["runs"][-1]["outputs"] if not output["agrees"]]
        names = listed(output["name"] for output in wrong)
        subject = f"the output {names} differs" if len(wrong) == 1 else f"the outputs {names} differ"
        lines.append(f"error: {subject} from {report['reference']}")
        details = list(_fault_lines(report["fault"])) if report["fault"] else []
        outputs = [f"  note: the output {quote(output['name'])} {output['text']}" for output in wrong if with_outputs]
        lines += [*details[:1], *outputs, *details[1:]]
    for line in lines:
        print(line, file=sys.stderr)
