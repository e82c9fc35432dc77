"""Lets the reference make each choice among near-equal scores on the scores that we computed.

Two right runtimes round differently, so a TopK may order two close scores either way, and all that follows then
differs. Rounding an activation to 8 or 16 bits is such a choice too, between two steps. Cut at such a node's operands,
the model can be held to the usual tolerance on both sides of it. Where the steps are fixed, the cut is after the
rounding, which is where an integer kernel ends, and ours may be one step from the reference's.
"""

from dataclasses import dataclass

import numpy as np
import onnx

from . import graph
from .branches import as_taken
from .compare import Values, is_float
from .compiler import Compiler
from .reference import Reference
from .values import declaration

CHOOSING = {
    *("TopK", "ArgMax", "ArgMin", "Hardmax", "NonMaxSuppression"),
    *("Greater", "GreaterOrEqual", "Less", "LessOrEqual"),
    "DynamicQuantizeLinear",
}
ROUNDING = {"QuantizeLinear", "QLinearConv", "QLinearMatMul"}


def _chooses(node: onnx.NodeProto) -> bool:
    """Many of ONNX Runtime's own operators quantize their input, and all take float16 rounded."""
    return node.op_type in CHOOSING or node.domain == "com.microsoft"


def _rounds(node: onnx.NodeProto) -> bool:
    return node.op_type in ROUNDING or (node.domain == "com.microsoft" and node.op_type.startswith("Q"))


@dataclass
class Cut:
    #: Has the scores as further outputs, and chooses by further inputs in their place.
    model: onnx.ModelProto
    #: Has our scores for those inputs.
    feeds: Values
    #: Ours, by the names of the outputs.
    scores: Values
    #: The model's own outputs, as we compute them along with those.
    outputs: Values


def cut_at_choices(model: onnx.ModelProto, feeds: Values, compiler: Compiler, reference: Reference) -> Cut | None:
    """None if the model neither rounds nor chooses by floats that it computes."""
    model = as_taken(model, feeds, reference, lambda node: _chooses(node) or _rounds(node))
    inputs = graph.input_names(model)
    computed = graph.value_dependent(model.graph.node, inputs).difference(inputs)
    operands = {name for node in model.graph.node if _chooses(node) for name in node.input} & computed
    rounded = {node.output[0] for node in model.graph.node if _rounds(node)} & computed
    if not operands and not rounded:
        return None

    def with_outputs(names: set[str]) -> onnx.ModelProto:
        outputs = dict.fromkeys([*graph.output_names(model), *sorted(names)])
        return graph.make_part(model, model.graph.node, model.graph.input, graph.untyped(outputs))

    library = compiler.compile_part(with_outputs(operands | rounded))
    got = library.run(feeds)
    scores = {name: got[name] for name in sorted(operands) if is_float(np.asarray(got[name]))}
    scores |= {name: got[name] for name in sorted(rounded) if got[name].dtype in (np.int8, np.uint8)}
    if not scores:
        return None
    stand_ins = {name: f"{name}/as_compiled" for name in scores}
    cut = with_outputs(set(scores))
    for port in library.outputs:
        if port.name in scores:
            cut.graph.input.append(declaration(port._replace(name=stand_ins[port.name], shape=got[port.name].shape)))
    for node in cut.graph.node:
        node.input[:] = [stand_ins.get(n, n) if _chooses(node) or n in rounded else n for n in node.input]
    outputs = {name: got[name] for name in graph.output_names(model)}
    return Cut(cut, {**feeds, **{stand_ins[name]: value for name, value in scores.items()}}, scores, outputs)
