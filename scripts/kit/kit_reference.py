"""What a kit's libraries must give: ONNX Runtime's outputs, and how far from them a right answer may be."""

import copy
from typing import Any

import numpy as np
import onnx
import onnxruntime
from onnx import TensorProto, helper, numpy_helper

from kit_models import Feeds

PRODUCTS = {"Conv", "ConvTranspose", "MatMul", "Gemm", "Einsum", "Attention", "RNN", "GRU", "LSTM"}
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


def round_operands(graph: onnx.GraphProto, types: dict[str, int]) -> None:
    types = types | {value.name: value.type.tensor_type.elem_type for value in [*graph.input, *graph.value_info]}
    types |= {weight.name: weight.data_type for weight in graph.initializer}
    nodes = []
    for node in map(copy.deepcopy, graph.node):
        for attribute in node.attribute:
            if attribute.HasField("g"):
                round_operands(attribute.g, types)
        for k, x in enumerate(node.input[:3] if node.op_type in PRODUCTS else []):
            if x and types.get(x, TensorProto.FLOAT) == TensorProto.FLOAT:
                # Veltkamp's split keeps 8 bits, and unlike a Cast to bfloat16 is in every opset.
                factor, large, rest, high = (f"{''.join(node.output)}/operand {k}/{step}" for step in range(4))
                nodes += [
                    helper.make_node("Constant", [], [factor], value=numpy_helper.from_array(np.array(65537, "f"))),
                    helper.make_node("Mul", [x, factor], [large]),
                    helper.make_node("Sub", [large, x], [rest]),
                    helper.make_node("Sub", [large, rest], [high]),
                ]
                node.input[k] = high
        nodes.append(node)
    del graph.node[:]
    graph.node.extend(nodes)


def with_bfloat16_operands(model: onnx.ModelProto) -> onnx.ModelProto:
    rounded = onnx.shape_inference.infer_shapes(model)
    round_operands(rounded.graph, {})
    return rounded


def relative_tolerance(model: onnx.ModelProto) -> float:
    """As for `kiln check`."""
    if any("Quantize" in node.op_type or node.op_type.startswith("QLinear") for node in model.graph.node):
        return 0.05
    return 0.01 if any(weight.data_type == TensorProto.FLOAT16 for weight in model.graph.initializer) else 0.001


def tolerance(expected: np.ndarray, rtol: float, rounded: np.ndarray | None) -> dict[str, Any]:
    """`rounded` is the reference's output with bfloat16 operands, whose error measures what that precision costs."""
    values = expected.astype(np.float64)
    sizes = np.abs(values[np.isfinite(values) & (values != 0)])
    atol = rtol * float(np.median(sizes)) if sizes.size else 0.0
    noise = 0.0
    if rounded is not None and rounded.shape == expected.shape:
        errors = np.abs(rounded - values)
        noise = float(errors[np.isfinite(errors)].max(initial=0))
    return {"rtol": rtol, "atol": atol, "bfloat16_atol": atol + NOISE_MARGIN * noise}
