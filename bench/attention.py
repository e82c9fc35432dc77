#!/usr/bin/env python3
"""Measures the time and peak memory of attention over 4,096 and 16,384 tokens, by name and as exporters spell it.

Each run has a process of its own, whose peak counts from just before it makes its inputs. The exit status is 1 if four
times the tokens take over five times the memory.
"""

import argparse
import multiprocessing
import re
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import onnx
import onnx.parser

import tensorkiln

LENGTHS = (4096, 16384)
MAX_GROWTH = 5
HEAD_SIZE = 64

SCORES = f"""
    scale = Constant <value_float = {HEAD_SIZE**-0.5}> ()
    columns = Transpose <perm = [0, 1, 3, 2]> (k)
    products = MatMul(q, columns)
    scores = Mul(products, scale)"""
TRIANGLE = """
    length = Shape <start = 2, end = 3> (q)
    square = Concat <axis = 0> (length, length)
    ones = ConstantOfShape <value = bool[1] {1}> (square)
    seen = Trilu <upper = 0> (ones)
    zero = Constant <value_float = 0.0> ()
    hidden = Log(zero)
    mask = Where(seen, zero, hidden)
    masked = Add(scores, mask)"""
NODES = {
    "by name": "y = Attention(q, k, v)",
    "by name, causal": "y = Attention <is_causal = 1> (q, k, v)",
    "exported": f"{SCORES} weights = Softmax(scores) y = MatMul(weights, v)",
    "exported, causal": f"{SCORES} {TRIANGLE} weights = Softmax(masked) y = MatMul(weights, v)",
}


def model(nodes: str, heads: int) -> onnx.ModelProto:
    kind = f"float[1, {heads}, tokens, {HEAD_SIZE}]"
    header = '<ir_version: 10, opset_import: ["": 23]>'
    return onnx.parser.parse_model(f"{header} g ({kind} q, {kind} k, {kind} v) => ({kind} y) {{ {nodes} }}")


def megabytes(field: str) -> float:
    return int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0]) * 1024 / 1e6


def measure(library: Path, heads: int, tokens: int, threads: int) -> tuple[float, float]:
    """The seconds that a run takes, and the megabytes that it and its tensors add to the process."""
    compiled = tensorkiln.load(library, threads=threads)
    Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
    before = megabytes("VmRSS")
    random = np.random.default_rng(0)
    feeds = {name: random.standard_normal((1, heads, tokens, HEAD_SIZE), np.float32) for name in "qkv"}
    start = time.perf_counter()
    compiled.run(feeds)
    return time.perf_counter() - start, megabytes("VmHWM") - before


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--heads", type=int, default=8)
    parser.add_argument("--threads", type=int, default=1)
    args = parser.parse_args()

    print("| Attention | Seconds | GFLOP/s | Peak MB | Growth |\n|---|---|---|---|---|")
    worst = 0.0
    with tempfile.TemporaryDirectory(prefix="kiln-attention-") as folder:
        for number, (name, nodes) in enumerate(NODES.items()):
            library = Path(folder) / f"{number}.so"
            tensorkiln.compile(model(nodes, args.heads), library)
            with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
                short, long = (pool.apply(measure, (library, args.heads, n, args.threads)) for n in LENGTHS)
            flops = (2 if "causal" in name else 4) * args.heads * LENGTHS[1] ** 2 * HEAD_SIZE
            worst = max(worst, long[1] / short[1])
            cells = [name, f"{short[0]:.2f} → {long[0]:.2f}", f"{flops / long[0] / 1e9:.0f}"]
            cells += [f"{short[1]:.0f} → {long[1]:.0f}", f"{long[1] / short[1]:.1f}×"]
            print(f"| {' | '.join(cells)} |", flush=True)
    return 0 if worst <= MAX_GROWTH else 1


if __name__ == "__main__":
    sys.exit(main())
