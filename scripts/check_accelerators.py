"""Runs whole models on simulated accelerators, and holds them to the figures in docs/guide/accelerators.md.

scripts/check_accelerators.py ZOO

ZOO has a folder for each model, laid out as ONNX's own tests are.
"""

import argparse
import copy
import json
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper

import tensorkiln

Array = NDArray[Any]
SCRATCHPAD = Path(__file__).resolve().parents[1] / "build/scratchpad.so"
LEAST_SHARE = 0.9
LEAST_COSINE = 0.999
CHECKS = {"resnet50": "amx-sim", "yolox_nano_nms": "amx-sim", "minilm": "amx-sim", "squeezenet1_1": "scratchpad"}


def cosine(a: Array, b: Array) -> float:
    x, y = a.astype(np.float64).ravel(), b.astype(np.float64).ravel()
    return float(x @ y / (np.linalg.norm(x) * np.linalg.norm(y)))


def least_cosine(outputs: list[Array], expected: list[Array]) -> float:
    # NumPy's minimum, because Python's would drop a NaN.
    return float(np.min([cosine(a, b) for a, b in zip(outputs, expected, strict=True)]))


def read_feeds(folder: Path, names: list[str]) -> list[dict[str, Array]]:
    return [
        {name: numpy_helper.to_array(onnx.load_tensor(data / f"input_{i}.pb")) for i, name in enumerate(names)}
        for data in sorted(folder.glob("test_data_set_*"))
    ]


def before_suppression(model: onnx.ModelProto) -> list[str]:
    """The boxes and scores that NonMaxSuppression reads, since a small error can change which it keeps."""
    return [name for node in model.graph.node if node.op_type == "NonMaxSuppression" for name in node.input[:2]]


def with_bfloat16_operands(model: onnx.ModelProto, nodes: set[str]) -> onnxruntime.InferenceSession:
    """The model in float32, but with the two factors of each of these products rounded to bfloat16."""
    rounded = copy.deepcopy(model)
    del rounded.graph.node[:]
    for original in model.graph.node:
        node = copy.deepcopy(original)
        for i in range(2 if node.name in nodes and node.op_type in ("Conv", "Gemm", "MatMul") else 0):
            narrow, wide = f"{node.output[0]}/narrow{i}", f"{node.output[0]}/wide{i}"
            rounded.graph.node.append(helper.make_node("Cast", [node.input[i]], [narrow], to=TensorProto.BFLOAT16))
            rounded.graph.node.append(helper.make_node("Cast", [narrow], [wide], to=TensorProto.FLOAT))
            node.input[i] = wide
        rounded.graph.node.append(node)
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(rounded.SerializeToString(), options)


def check(folder: Path, target: str) -> bool:
    model = onnx.load(folder / "model.onnx")
    if cut := before_suppression(model):
        del model.graph.output[:]
        model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in cut)
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch) / "report.json"
        compiled = tensorkiln.compile(model, target=target, plugins=[SCRATCHPAD], offload_report=path)
        report = json.loads(path.read_text())

    reference = onnxruntime.InferenceSession(model.SerializeToString())
    feeds = read_feeds(folder, [port.name for port in reference.get_inputs()])
    expected = [output for one in feeds for output in reference.run(None, one)]
    outputs = [output for one in feeds for output in compiled.run(one).values()]

    share = report["matrix_flops"]["share"]
    copied = sum(copies["bytes"] for copies in report["copies"])
    similarity = least_cosine(outputs, expected)
    figures = f"{share:.1%} of matrix FLOPs, {report['flops']['share']:.1%} of all, {copied / 1e6:.0f} MB copied"
    figures += f", cosine {similarity:.6f}"
    if target == "scratchpad":
        error = np.max([np.abs(a - b).max() / np.abs(b).max() for a, b in zip(outputs, expected, strict=True)])
        is_close = error < 1e-4
        figures += f", error {error:.1e} of the largest value"
    elif not (is_close := similarity >= LEAST_COSINE):
        taken = {node["name"] for layer in report["layers"] if layer["intrinsic"] for node in layer["nodes"]}
        rounded = with_bfloat16_operands(model, taken)
        unavoidable = least_cosine([output for one in feeds for output in rounded.run(None, one)], expected)
        is_close = similarity >= unavoidable
        figures += f" (bfloat16 operands in ONNX Runtime give {unavoidable:.6f})"

    passed = bool(is_close and share >= LEAST_SHARE and copied > 0)
    print(f"{'ok    ' if passed else 'FAILED'} {folder.name} on {target}: {figures}")
    return passed


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("zoo", type=Path)
    parser.add_argument("models", nargs="*", help=f"any of {', '.join(CHECKS)} (default: all)")
    arguments = parser.parse_args()
    results = [check(arguments.zoo / name, CHECKS.get(name, "amx-sim")) for name in arguments.models or CHECKS]
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
