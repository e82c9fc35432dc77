"""Tunes models, and times each with its default and its tuned schedules, end to end and with the outputs checked.

    bench/tuning.py resnet18.onnx yolo.onnx@images=1x3x640x640 --budget 10m --threads 2 --logs logs --json results.json

The timing is independent of the tuner's own. As in race.py, each library has its own process and they take turns. A
process keeps its luck with physical pages, so several pairs of processes are timed. The speedup is the median, over all
rounds, of the default's time divided by the tuned one's.
"""

import argparse
import dataclasses
import json
import statistics
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import tensorkiln
from entrants import OURS, Entry, Job, describe_setting, shapes_of
from race import Racer, agree

KILN = Path(__file__).resolve().parents[1] / "build/kiln"


def tune(entry: Entry, log: Path, budget: str, threads: int) -> Any:
    shapes = [f"--shape={name}={'x'.join(map(str, shape))}" for name, shape in shapes_of(entry.feeds).items()]
    flags = ["--tuning-log", str(log), "--budget", budget, "--threads", str(threads), "--json"]
    result = subprocess.run([KILN, "tune", entry.model, *shapes, *flags], stdout=subprocess.PIPE, check=False)
    if result.returncode != 0:
        sys.exit(result.returncode)
    return json.loads(result.stdout)


def compare(default: Entry, tuned: Entry, threads: int, pairs: int, rounds: int) -> dict[str, Any]:
    turns = []
    outputs_match = True
    for _ in range(pairs):
        with ExitStack() as cleanup:
            first, second = (Racer(OURS, entry, threads, cleanup) for entry in (default, tuned))
            turns += [(first.time_round(), second.time_round()) for _ in range(rounds)]
        outputs_match &= all(agree(got, want) for got, want in zip(second.outputs, first.outputs, strict=True))
    low, speedup, high = statistics.quantiles([before / after for before, after in turns], n=4)
    return {
        "default_ms": 1e3 * statistics.median(before for before, _ in turns),
        "tuned_ms": 1e3 * statistics.median(after for _, after in turns),
        "speedup": speedup,
        "quartiles": [low, high],
        "outputs_match": outputs_match,
    }


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("jobs", nargs="+", type=Job.parse, metavar="MODEL.onnx[@INPUT=1x3x224x224]")
    parser.add_argument("--logs", type=Path, required=True, metavar="DIR", help="holds a log for each model")
    parser.add_argument("--budget", default="10m", help="for each model; `none` to time the logs as they are")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--pairs", type=int, default=4, help="pairs of processes")
    parser.add_argument("--rounds", type=int, default=8, help="for each pair")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the results here")
    args = parser.parse_args()
    args.logs.mkdir(parents=True, exist_ok=True)

    results = []
    for job in args.jobs:
        log = args.logs / f"{job.name.replace(' ', '-')}.jsonl"
        with tempfile.TemporaryDirectory() as folder:
            default = Entry.prepare(job, Path(folder), "native")
            tuning = None if args.budget == "none" else tune(default, log, args.budget, args.threads)
            tuned = dataclasses.replace(default, library=Path(folder) / "tuned.so")
            tensorkiln.compile(job.model, tuned.library, shapes=shapes_of(default.feeds), tuning_log=log)
            result = compare(default, tuned, args.threads, args.pairs, args.rounds)
        results.append({"model": job.name, "threads": args.threads, **result, "tuning": tuning})
        low, high = result["quartiles"]
        print(
            f"{job.name:20} default {result['default_ms']:8.3f} ms  tuned {result['tuned_ms']:8.3f} ms"
            f"  speedup {result['speedup']:.3f}x (quartiles {low:.3f} to {high:.3f})"
            + (f"  after {tuning['trials']} trials" if tuning else "")
            + ("" if result["outputs_match"] else "  OUTPUTS DIFFER"),
            flush=True,
        )
        if args.json:
            args.json.write_text(json.dumps(describe_setting("native", []) | {"results": results}, indent=1) + "\n")
    return 0 if all(result["outputs_match"] for result in results) else 1


if __name__ == "__main__":
    sys.exit(main())
