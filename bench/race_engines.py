"""Times models in an engine, such as node or wine, beside the same models compiled for this machine.

    bench/race_engines.py resnet18.onnx yolov5s.onnx@images=1x3x640x640 --target wasm32 --on node
    bench/race_engines.py resnet18.onnx --target x86_64-windows --on wine --against native

The two take turns, and `kiln bench` times each where it runs, so sending tensors there is not counted. Each one's
time is that of its fastest run, since other work on the machine interrupts long runs more often than short ones. The
outputs of the two are compared first.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

import tensorkiln
from entrants import Feeds, Job, shapes_of

KILN = Path(__file__).resolve().parents[1] / "build/kiln"
SUFFIXES = {"node": ".wasm", "wine": ".dll"}
# Of the norm of an output. Without fused multiply-adds, sums round differently.
TOLERANCE = 1e-2


def agree(ours: Feeds, native: Feeds) -> bool:
    return all(
        ours[name].shape == want.shape
        and np.linalg.norm(ours[name] - want.astype(np.float64)) <= TOLERANCE * np.linalg.norm(want)
        for name, want in native.items()
    )


def milliseconds(library: Path, flags: list[str]) -> float:
    command = [str(KILN), "bench", str(library), "--json", *flags]
    return float(json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)["fastest_ms"])


def race(job: Job, folder: Path, args: argparse.Namespace) -> tuple[float, float]:
    """Gives the engine's time and the native one."""
    feeds = job.make_feeds()
    flags = ["--threads", str(args.threads)]
    for index, (name, array) in enumerate(feeds.items()):
        np.save(folder / f"{index}.npy", array)
        flags += ["--input", f"{name}={folder / f'{index}.npy'}"]
    ours, native = folder / f"ours{SUFFIXES.get(args.on, '.so')}", folder / "native.so"
    for library, target in ((ours, args.target), (native, args.against)):
        tensorkiln.compile(job.model, library, target=target, shapes=shapes_of(feeds))
    if not agree(tensorkiln.load(ours, on=args.on).run(feeds), tensorkiln.load(native).run(feeds)):
        sys.exit(f"error: the outputs of {job.name} differ")

    runs = max(round(1000 * args.seconds / milliseconds(native, [*flags, "--runs", "3"])), 5)
    flags += ["--runs", str(runs)]
    rounds = [(milliseconds(ours, [*flags, "--on", args.on]), milliseconds(native, flags)) for _ in range(args.rounds)]
    return min(there for there, _ in rounds), min(here for _, here in rounds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("jobs", nargs="+", type=Job.parse, metavar="MODEL[@INPUT=SHAPE]")
    parser.add_argument("--target", default="wasm32")
    parser.add_argument("--on", default="node")
    parser.add_argument("--against", default="x86-64-v3", metavar="TARGET", help="default: %(default)s")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=0.2, help="of native runs in a round")
    args = parser.parse_args()

    print(f"| Model | {args.target} in {args.on}, ms | {args.against}, ms | Speed |\n|---|--:|--:|--:|")
    for job in args.jobs:
        with tempfile.TemporaryDirectory() as folder:
            there, here = race(job, Path(folder), args)
        print(f"| {job.name} | {there:.3g} | {here:.3g} | {here / there:.0%} |", flush=True)


if __name__ == "__main__":
    main()
