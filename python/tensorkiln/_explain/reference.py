"""Runs a model on an engine that is not ours."""

import copy
import importlib.util
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import numpy_helper

from .._error import Error
from .._replace import is_stand_in
from .._signature import Signature
from . import graph
from .compare import Values
from .text import first_line

TITLES = {"onnxruntime": "ONNX Runtime", "onnx": "ONNX's reference evaluator"}
# The positions of the weight and of its zero point.
INTEGER_PRODUCTS = {
    **dict.fromkeys(("QLinearConv", "QLinearMatMul", "QGemm"), (3, 5)),
    **dict.fromkeys(("MatMulInteger", "DynamicQuantizeMatMul"), (1, 3)),
    "MatMulIntegerToFloat": (1, 5),
    "QAttention": (1, 7),
}


class Refusal(Error):
    """The engine cannot run this model on these inputs."""


def _with_unsigned_weights(original: onnx.ModelProto) -> onnx.ModelProto:
    """The same model. Without VNNI, ONNX Runtime's products of uint8 and int8 saturate, but not those of two uint8."""
    model = copy.deepcopy(original)
    types = {name: kind.tensor_type.elem_type for name, kind in graph.inferred_types(model).items()}
    types |= {tensor.name: tensor.data_type for tensor in model.graph.initializer}
    weights = {tensor.name: tensor for tensor in model.graph.initializer}
    # ONNX infers no types past an operator of ONNX Runtime's.
    dynamically_quantized = {node.output[0] for node in model.graph.node if node.op_type == "DynamicQuantizeLinear"}
    for index, node in enumerate(model.graph.node):
        if (positions := INTEGER_PRODUCTS.get(node.op_type)) is None:
            continue
        names = [*node.input, *[""] * (positions[1] + 1 - len(node.input))]
        weight, zero = (names[position] for position in positions)
        is_mixed = onnx.TensorProto.UINT8 in (types.get(names[0]), types.get(names[2]))
        is_mixed |= node.op_type == "DynamicQuantizeMatMul" or names[0] in dynamically_quantized
        if not is_mixed or types.get(weight) != onnx.TensorProto.INT8 or not {weight, zero} <= {"", *weights}:
            continue
        for position in positions:
            signed = numpy_helper.to_array(weights[names[position]]) if names[position] else np.int8(0)
            names[position] = f"kiln/unsigned/{index}/{position}"
            unsigned = np.asarray(signed.astype(np.int16) + 128, np.uint8)
            model.graph.initializer.append(numpy_helper.from_array(unsigned, names[position]))
        node.input[:] = names
    return model


def _onnxruntime(model: onnx.ModelProto, scratch: Path) -> Any:
    import onnxruntime

    if is_stand_in(onnxruntime):
        raise Error("replace_onnxruntime() has put tensorkiln in its place, in this process")
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL  # Rewrites round differently.
    if any(node.op_type in INTEGER_PRODUCTS for node in model.graph.node):
        model = _with_unsigned_weights(model)
    options.log_severity_level = 4
    options.enable_cpu_mem_arena = False
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    source: bytes | str = str(scratch / "reference.onnx")
    names = [node.name for node in model.graph.node if node.name]
    if len(set(names)) < len(names):  # It refuses two nodes of one name.
        model = copy.deepcopy(model)
        for node in model.graph.node:
            node.name = ""
    if graph.is_large(model):
        graph.save(copy.deepcopy(model), scratch / "reference.onnx")
    else:
        source = model.SerializeToString()
    return onnxruntime.InferenceSession(source, options, providers=["CPUExecutionProvider"])


def _evaluator(model: onnx.ModelProto, _: Path) -> Any:
    from onnx.reference import ReferenceEvaluator

    return ReferenceEvaluator(model)


def _without_labels(model: onnx.ModelProto, results: list[Any]) -> list[Any]:
    """A classifier's strings and maps as the numbers that a library gives."""
    from .. import _compiler

    signature = Signature(_compiler.signature(model.SerializeToString(), False))
    return [*map(signature.as_numbers, graph.output_names(model), results)]


class Reference:
    """The engine that `name` gives, or else ONNX Runtime for as long as it serves, and then ONNX's evaluator."""

    def __init__(self, name: str | None, scratch: Path) -> None:
        has_runtime = importlib.util.find_spec("onnxruntime") is not None
        if name == "onnxruntime" and not has_runtime:
            raise Error("ONNX Runtime is not installed\n  help: pip install onnxruntime, or use --reference onnx")
        self._choices = [name] if name else list(TITLES) if has_runtime else ["onnx"]
        self._scratch = scratch
        self.name = self._choices[0]
        #: Why the first choice was given up, if it was.
        self.setback: str | None = None

    @property
    def title(self) -> str:
        return TITLES[self.name]

    def run(self, model: onnx.ModelProto, feeds: Values, fall_back: bool = True) -> dict[str, Any]:
        names = graph.output_names(model)
        taken = {name: feeds[name] for name in graph.input_names(model) if feeds.get(name) is not None}
        reasons = []
        for choice in self._choices if fall_back else [self.name]:
            try:
                engine = (_onnxruntime if choice == "onnxruntime" else _evaluator)(model, self._scratch)
                absent = {} if choice == "onnxruntime" else dict.fromkeys(graph.input_names(model))
                with np.errstate(all="ignore"):
                    results = engine.run(names, absent | taken)
            except MemoryError:
                raise
            except Exception as fault:  # Neither engine has a base class for what it raises.
                reasons.append(f"{TITLES[choice]} cannot run the model: {first_line(fault)}")
                continue
            self.name, self.setback = choice, next(iter(reasons), self.setback)
            if any(node.domain == "ai.onnx.ml" for node in model.graph.node) and not graph.is_large(model):
                results = _without_labels(model, results)
            plain = [value if value is None or isinstance(value, list) else np.asarray(value) for value in results]
            return dict(zip(names, plain, strict=True))
        raise Refusal("\n  note: ".join(reasons))
