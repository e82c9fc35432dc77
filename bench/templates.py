"""Shows what each template gains: its kernels' time when the automatic scheduler makes them, over their own.

    bench/templates.py resnet50.onnx yolov5s.onnx@images=1x3x640x640

Each model is profiled on one thread with and without --no-templates, in turns, and kernels are paired by their nodes.
A row has the least, the median and the greatest ratio among the models in which the template takes 1% of the time.
"""

import argparse
import json
import statistics
import subprocess
import tempfile
from collections import defaultdict
from pathlib import Path

import numpy as np

import tensorkiln
from entrants import Job, shapes_of

KILN = Path(__file__).resolve().parents[1] / "build/kiln"
LEAST_SHARE = 0.01

# For the nodes of each kernel, its template's name ("" for none) and its milliseconds.
Profile = dict[tuple[str, ...], tuple[str, float]]


def profile(library: Path, flags: list[str]) -> Profile:
    command = [str(KILN), "bench", str(library), "--profile", "--json", "--threads=1", "--runs=5", *flags]
    kernels = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)["kernels"]
    return {tuple(kernel["nodes"]): (kernel["kernel"].partition(".")[2], kernel["ms"]) for kernel in kernels}


def ratios(job: Job, folder: Path, rounds: int) -> dict[str, float]:
    feeds = job.make_feeds()
    flags = []
    for index, (name, array) in enumerate(feeds.items()):
        np.save(folder / f"{index}.npy", array)
        flags += ["--input", f"{name}={folder / f'{index}.npy'}"]
    usual, automatic = folder / "usual.so", folder / "automatic.so"
    tensorkiln.compile(job.model, usual, shapes=shapes_of(feeds))
    tensorkiln.compile(job.model, automatic, shapes=shapes_of(feeds), no_templates=True)

    turns = [(profile(usual, flags), profile(automatic, flags)) for _ in range(rounds)]
    own: defaultdict[str, float] = defaultdict(float)
    without: defaultdict[str, float] = defaultdict(float)
    for nodes in turns[0][0].keys() & turns[0][1].keys():
        template = turns[0][0][nodes][0]
        own[template] += min(first[nodes][1] for first, _ in turns)
        without[template] += min(second[nodes][1] for _, second in turns)
    least = LEAST_SHARE * sum(ms for _, ms in turns[0][0].values())
    return {template: without[template] / ms for template, ms in own.items() if template and ms >= least}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("jobs", nargs="+", type=Job.parse, metavar="MODEL[@INPUT=SHAPE]")
    parser.add_argument("--rounds", type=int, default=2)
    args = parser.parse_args()

    found = defaultdict(list)
    for job in args.jobs:
        with tempfile.TemporaryDirectory() as folder:
            for template, ratio in ratios(job, Path(folder), args.rounds).items():
                found[template].append(ratio)
    print("| Template | Models | Least | Median | Greatest |\n|---|--:|--:|--:|--:|")
    for template, each in sorted(found.items()):
        print(f"| `{template}` | {len(each)} | {min(each):.2f} | {statistics.median(each):.2f} | {max(each):.2f} |")


if __name__ == "__main__":
    main()
