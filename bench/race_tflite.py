"""Checks TFLite files against LiteRT, and times tensorkiln beside LiteRT with XNNPACK, as bench/race.py does.

    bench/race_tflite.py a.tflite b.tflite --threads 1 2 --json results.json

For MediaPipe's models, `pip download --no-deps mediapipe==0.10.14` and unzip the wheel's .tflite files.
bench/convert_tflite.py writes int8 ones. Each runs at the shapes that its file declares, and `kiln check` judges its
outputs. A file that tensorkiln refuses is named with the reason, and left out.
"""

import argparse
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from entrants import OURS, Entry, Feeds, Runner, shapes_of
from race import add_race_arguments, race, summarize

PEER = "ai-edge-litert"
KILN = Path(__file__).resolve().parents[1] / "build/kiln"


def interpreter(model: Path, threads: int = 1) -> Any:
    from ai_edge_litert.interpreter import Interpreter

    return Interpreter(str(model), num_threads=threads)


@dataclass(frozen=True)
class TfliteEntry(Entry):
    def open(self, engine: str, threads: int) -> Runner:
        if engine == OURS:
            return super().open(engine, threads)
        peer = interpreter(self.model, threads)
        peer.allocate_tensors()
        inputs = [port["index"] for port in peer.get_input_details()]
        outputs = [port["index"] for port in peer.get_output_details()]

        def run(feeds: Feeds) -> list[Any]:
            for index, value in zip(inputs, feeds.values(), strict=True):
                peer.set_tensor(index, value)
            peer.invoke()
            return [peer.get_tensor(index) for index in outputs]

        return run


def prepare(model: Path, library: Path, target: str) -> TfliteEntry:
    import tensorkiln

    random = np.random.default_rng(0)
    feeds = {}
    for port in interpreter(model).get_input_details():
        dtype = np.dtype(port["dtype"])
        numbers = random.uniform(0, 1 if dtype.kind == "f" else 256 if dtype.itemsize == 1 else 2, port["shape"])
        feeds[port["name"]] = (numbers if dtype.kind == "f" else numbers.astype(int)).astype(dtype)
    compiled = tensorkiln.compile(model, library, target=target, shapes=shapes_of(feeds))
    named = {port.name: value for port, value in zip(compiled.inputs, feeds.values(), strict=True)}
    return TfliteEntry(model, library, named, {})


def passes_check(entry: Entry, target: str) -> bool:
    shapes = [f"--shape={name}={'x'.join(map(str, shape))}" for name, shape in shapes_of(entry.feeds).items() if shape]
    done = subprocess.run([KILN, "check", entry.model, "--target", target, *shapes], capture_output=True, text=True)
    if done.returncode != 0:
        print(done.stdout + done.stderr, end="")
    return done.returncode == 0


def main() -> int:
    import tensorkiln

    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", nargs="+", type=Path, metavar="MODEL.tflite")
    parser.add_argument("--target", default="native")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the results here")
    add_race_arguments(parser)
    parser.set_defaults(peers=[PEER])
    args = parser.parse_args()

    results = []
    for model in args.models:
        with tempfile.TemporaryDirectory() as folder:
            try:
                entry = prepare(model, Path(folder, "model.so"), args.target)
            except tensorkiln.Error as fault:
                print(f"{model.stem:24} refused: {str(fault).splitlines()[0]}")
                continue
            verdict = {"outputs_match": passes_check(entry, args.target)}
            for threads in args.threads:
                results.append(race(model.stem, entry, args, threads, lambda _, found=verdict: found))  # type: ignore[misc]
    return summarize(results, args) if results else 1


if __name__ == "__main__":
    sys.exit(main())
