"""What a kit's libraries must give: ONNX Runtime's outputs, and how far from them a right answer may be."""

import copy
from typing import Any

import numpy as np
import onnx
import onnxruntime
from onnx import TensorProto, helper, numpy_helper

from kit_models import Feeds

# The positions of some operators' operands.
Operands = dict[str, tuple[int, ...]]
PRODUCTS: Operands = dict.fromkeys(
    ("Conv", "ConvTranspose", "MatMul", "Gemm", "Einsum", "Attention", "RNN", "GRU", "LSTM"), (0, 1, 2)
)
QUANTIZERS: Operands = {
    "QuantizeLinear": (0,),
    "DynamicQuantizeLinear": (0,),
    "QLinearConv": (1,),
    "QLinearMatMul": (1,),
}
# Another order of sums, or an operand that rounds the other way, gives another draw of the same noise.
NOISE_MARGIN = 3


def run_reference(model: onnx.ModelProto, data_sets: list[Feeds]) -> list[Feeds]:
    """Runs the graph as written. ONNX Runtime's own integer kernels saturate on some CPUs."""
    settings = onnxruntime.SessionOptions()
    settings.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    settings.log_severity_level = 4
    session = onnxruntime.InferenceSession(model.SerializeToString(), settings, providers=["CPUExecutionProvider"])
    names = [value.name for value in model.graph.output]
    return [dict(zip(names, session.run(names, feeds), strict=True)) for feeds in data_sets]


def round_operands(graph: onnx.GraphProto, operators: Operands, bits: int, types: dict[str, int]) -> None:
    splitter = numpy_helper.from_array(np.array(2 ** (24 - bits) + 1, "f"))
    types = types | {value.name: value.type.tensor_type.elem_type for value in [*graph.input, *graph.value_info]}
    types |= {weight.name: weight.data_type for weight in graph.initializer}
    nodes = []
    for node in map(copy.deepcopy, graph.node):
        for attribute in node.attribute:
            if attribute.HasField("g"):
                round_operands(attribute.g, operators, bits, types)
        for k, x in enumerate(node.input):
            if k in operators.get(node.op_type, ()) and x and types.get(x, TensorProto.FLOAT) == TensorProto.FLOAT:
                # Veltkamp's split keeps that many bits, and unlike a Cast to bfloat16 is in every opset.
                factor, large, rest, high = (f"{''.join(node.output)}/operand {k}/{step}" for step in range(4))
                nodes += [
                    helper.make_node("Constant", [], [factor], value=splitter),
                    helper.make_node("Mul", [x, factor], [large]),
                    helper.make_node("Sub", [large, x], [rest]),
                    helper.make_node("Sub", [large, rest], [high]),
                ]
                node.input[k] = high
        nodes.append(node)
    del graph.node[:]
    graph.node.extend(nodes)


def run_rounded(model: onnx.ModelProto, data_sets: list[Feeds], operators: Operands, bits: int) -> list[Feeds]:
    """With those operators' float operands rounded to so many significant bits."""
    rounded = onnx.shape_inference.infer_shapes(model)
    round_operands(rounded.graph, operators, bits, {})
    return run_reference(rounded, data_sets)


def run_with_bfloat16(model: onnx.ModelProto, data_sets: list[Feeds]) -> list[Feeds]:
    return run_rounded(model, data_sets, PRODUCTS, 8)


def run_with_other_last_bits(model: onnx.ModelProto, data_sets: list[Feeds]) -> list[Feeds] | None:
    """What another order of sums does to a quantized model, where one step that rounds the other way moves
    many in each later layer. None for any other model."""
    if not any(node.op_type in QUANTIZERS for node in model.graph.node):
        return None
    return run_rounded(model, data_sets, QUANTIZERS, 20)


def relative_tolerance(model: onnx.ModelProto) -> float:
    """As for `kiln check`."""
    if any("Quantize" in node.op_type or node.op_type.startswith("QLinear") for node in model.graph.node):
        return 0.05
    return 0.01 if any(weight.data_type == TensorProto.FLOAT16 for weight in model.graph.initializer) else 0.001


def tolerance(expected: np.ndarray, rtol: float, disturbed: np.ndarray, in_bfloat16: np.ndarray) -> dict[str, Any]:
    """The last two are the reference's outputs with rounded operands, whose errors measure what that rounding costs."""
    values = expected.astype(np.float64)
    sizes = np.abs(values[np.isfinite(values) & (values != 0)])
    atol = rtol * float(np.median(sizes)) if sizes.size else 0.0

    def noise(rounded: np.ndarray) -> np.ndarray:
        errors = np.abs(rounded - values) if rounded.shape == expected.shape else np.zeros(0)
        return NOISE_MARGIN * errors[np.isfinite(errors)]

    # A few values of such a model move by as much as their size, so a bound for each would let anything pass.
    norm = float(np.linalg.norm(noise(disturbed)) / (np.linalg.norm(sizes) or 1))
    return {"rtol": rtol, "atol": atol, "bfloat16_atol": atol + float(noise(in_bfloat16).max(initial=0)), "norm": norm}
