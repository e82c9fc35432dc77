#!/usr/bin/env python3
"""Times built-in preprocessing of a 1080p frame beside OpenCV's cvtColor and resize, at the same number of threads.

The model hands its input back, so a run is the preprocessing and the call. OpenCV writes to arrays that exist, and
stops at bytes: it is not charged for padding, nor for making floats. The exit status is 1 if OpenCV is faster with an
NV12 frame and its own resizing, or if a level differs from its own by more than 1.
"""

import argparse
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import onnx.parser

import tensorkiln

SIDE = 640
FLOATS, BYTES = f"float[1, 3, {SIDE}, {SIDE}]", f"uint8[1, {SIDE}, {SIDE}, 3]"
# Each format's shape, and OpenCV's conversion of it.
FRAMES = {
    "nv12": ((1620, 1920), cv2.COLOR_YUV2RGB_NV12),
    "i420": ((1620, 1920), cv2.COLOR_YUV2RGB_I420),
    "yuyv": ((1080, 1920, 2), cv2.COLOR_YUV2RGB_YUYV),
    "bgr": ((1080, 1920, 3), cv2.COLOR_BGR2RGB),
    "rgba": ((1080, 1920, 4), cv2.COLOR_RGBA2RGB),
    "rgb": ((1080, 1920, 3), None),
}
# The format, the way to the input's size, the resizer and the input.
CASES = [
    ("nv12", "resize", "opencv", BYTES),
    ("nv12", "letterbox", "opencv", FLOATS),
    *((name, "resize", "opencv", FLOATS) for name in FRAMES),
    ("nv12", "resize", "pillow", FLOATS),
    ("rgb", "resize", "pillow", FLOATS),
]


def median_milliseconds(entrants: list[Callable[[], object]], rounds: int) -> list[float]:
    """They take turns, with a pause in which the other's threads stop spinning."""
    times: list[list[float]] = [[] for _ in entrants]
    for _ in range(rounds):
        for run, own in zip(entrants, times, strict=True):
            time.sleep(0.005)
            for _ in range(20):
                start = time.perf_counter()
                run()
                own.append(time.perf_counter() - start)
    return [statistics.median(own) * 1e3 for own in times]


def race(library: Path, name: str, height: int, threads: int, rounds: int) -> tuple[float, float, float]:
    """The milliseconds of each, and the largest difference between their levels."""
    shape, conversion = FRAMES[name]
    frame = np.random.default_rng(0).integers(0, 256, shape, np.uint8)
    model = tensorkiln.load(library, threads=threads)
    cv2.setNumThreads(threads)
    rgb, resized = np.empty((1080, 1920, 3), np.uint8), np.empty((height, SIDE, 3), np.uint8)

    def with_opencv() -> Any:
        return cv2.resize(
            frame if conversion is None else cv2.cvtColor(frame, conversion, rgb), (SIDE, height), resized
        )

    ours, theirs = median_milliseconds([lambda: model.run({"x": frame}), with_opencv], rounds)
    result = np.asarray(model.run({"x": frame})["y"])[0]
    levels = result if result.dtype == np.uint8 else np.rint(result.transpose(1, 2, 0) * 255)
    return ours, theirs, np.abs(levels[(SIDE - height) // 2 :][:height] - resized.astype(np.float32)).max()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--target", default="native")
    parser.add_argument("--rounds", type=int, default=10)
    args = parser.parse_args()

    print("| Frame | Config | Input | Threads | tensorkiln, ms | OpenCV, ms | Levels apart |\n" + "|---" * 7 + "|")
    has_lost = False
    with tempfile.TemporaryDirectory(prefix="kiln-camera-") as folder:
        for number, (name, fit, resizer, kind) in enumerate(CASES):
            config, library = Path(folder) / "camera.yaml", Path(folder) / f"{number}.so"
            rescale = "1/255" if kind == FLOATS else "1"
            config.write_text(f"frame: {name}\n{fit}: {SIDE}\nresizer: {resizer}\nrescale: {rescale}")
            text = f'<ir_version: 10, opset_import: ["": 21]> g ({kind} x) => ({kind} y) {{ y = Identity(x) }}'
            tensorkiln.compile(onnx.parser.parse_model(text), library, preprocess=config, target=args.target)
            for threads in args.threads:
                ours, theirs, apart = race(library, name, SIDE if fit == "resize" else 360, threads, args.rounds)
                has_lost |= resizer == "opencv" and (apart > 1 or (name == "nv12" and ours > theirs))
                cells = [name, f"{fit}, {resizer}", kind, str(threads), f"{ours:.2f}", f"{theirs:.2f}"]
                print(f"| {' | '.join(cells)} | {f'{apart:.0f}' if resizer == 'opencv' else ''} |", flush=True)
    return int(has_lost)


if __name__ == "__main__":
    sys.exit(main())
