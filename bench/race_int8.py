"""Quantizes models with ONNX Runtime's quantizer, and times tensorkiln on those QDQ files beside its peers.

    bench/race_int8.py resnet50.onnx yolov5s.onnx@images=1x3x640x640 --keep int8 --json results.json

The method is that of race.py. Activations are uint8 and weights int8 with a scale for each channel, calibrated on the
one input that is timed. What follows the last convolutions stays in float32. The gain is over our own library of
the float32 original.

An engine's error is the distance of its outputs from those of the QDQ graph computed in
floats, node by node, as a share of their size. It is not zero even for exact sums, because a value that rounds the
other way moves those after it.
"""

import argparse
import dataclasses
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from entrants import OURS, Entry, Feeds, Job, add_common_arguments
from peer_quantizer import load_for_quantizing, nodes_after_last, quantize_static
from race import add_race_arguments, race, summarize

PRODUCTS = {"Conv", "ConvTranspose", "Gemm", "MatMul"}
# Our error may be this many times the least of the peers', or FAIR_ERROR, whichever is more.
ERROR_RATIO = 2.0
FAIR_ERROR = 0.02


def quantize(job: Job, feeds: Feeds, output: Path) -> None:
    model = load_for_quantizing(job.model)
    partial = output.with_suffix(".partial")
    # A detector's decoding loses too much in 8 bits, and OpenVINO then fails to compile it.
    quantize_static(model, partial, [feeds], nodes_after_last(model.graph, PRODUCTS))
    partial.rename(output)


def outputs_in_floats(model: Path, feeds: Feeds) -> list[np.ndarray]:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 3
    return list(onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"]).run(None, feeds))


def relative_error(got: list[np.ndarray], want: list[np.ndarray]) -> float | None:
    """None if the outputs cannot be compared, as when a detector keeps another number of boxes."""
    if any(a.shape != b.shape or not b.any() for a, b in zip(got, want, strict=True)):
        return None
    return max(
        float(np.linalg.norm(a - b.astype(np.float64)) / np.linalg.norm(b)) for a, b in zip(got, want, strict=True)
    )


def judge(outputs: dict[str, list[np.ndarray]], want: list[np.ndarray]) -> dict[str, Any]:
    errors = {engine: relative_error(got, want) for engine, got in outputs.items()}
    ours = errors[OURS]
    least = min((error for engine, error in errors.items() if engine != OURS and error is not None), default=None)
    if ours is None:
        return {"errors": errors, "outputs_match": least is None}
    return {"errors": errors, "outputs_match": ours <= max(ERROR_RATIO * (least or 0), FAIR_ERROR)}


def race_quantized(job: Job, folder: Path, args: argparse.Namespace) -> list[dict[str, Any]]:
    feeds = job.make_feeds()
    quantized = (args.keep or folder) / f"{job.name}.int8.onnx"
    if not quantized.exists():
        quantize(job, feeds, quantized)
    entry = Entry.prepare(dataclasses.replace(job, model=quantized), folder, args.target, feeds)
    want = outputs_in_floats(quantized, feeds)
    (folder / "original").mkdir()
    original = Entry.prepare(job, folder / "original", args.target, feeds)
    return [race(job.name, entry, args, n, lambda outputs: judge(outputs, want), original) for n in args.threads]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add_common_arguments(parser)
    add_race_arguments(parser)
    parser.add_argument("--keep", type=Path, metavar="DIR", help="keep the quantized files here, and use those it has")
    args = parser.parse_args()
    if args.keep:
        args.keep.mkdir(parents=True, exist_ok=True)

    results = []
    for job in args.jobs:
        with tempfile.TemporaryDirectory() as folder:
            results += race_quantized(job, Path(folder), args)
    return summarize(results, args)


if __name__ == "__main__":
    sys.exit(main())
