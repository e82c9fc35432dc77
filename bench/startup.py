"""Compares the time from process start to first result, and the peak resident memory, with those of the peers.

    bench/startup.py resnet50.onnx --json startup.json

Each engine runs in a fresh Python process, with its files in the page cache. Compiling is not counted. Both figures
include the interpreter and NumPy, whose own share is shown as "python".
"""

import argparse
import json
import pickle
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

from entrants import OURS, Entry, add_common_arguments, describe_setting

BASELINE = "python"

# Prints a line at the first result, and the peak in KiB after a few more runs. The peak that wait4 reports would not
# do, because it starts from the parent's.
CHILD = """
import pickle, sys
entry = pickle.load(open(sys.argv[1], "rb"))
run = len if sys.argv[2] == "python" else entry.open(sys.argv[2], int(sys.argv[3]))
run(entry.feeds)
print(flush=True)
for _ in range(3):
    run(entry.feeds)
print(next(line.split()[1] for line in open("/proc/self/status") if line.startswith("VmHWM")))
"""


def start_once(entry: Path, engine: str, threads: int) -> tuple[float, float]:
    """Gives milliseconds and megabytes."""
    command = [sys.executable, "-c", CHILD, str(entry), engine, str(threads)]
    start = time.perf_counter()
    with subprocess.Popen(command, cwd=Path(__file__).parent, stdout=subprocess.PIPE, text=True) as process:
        assert process.stdout is not None
        process.stdout.readline()
        seconds = time.perf_counter() - start
        peak = process.stdout.read()
    if process.returncode != 0:
        sys.exit(f"error: {engine} failed")
    return seconds * 1e3, int(peak) * 1024 / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add_common_arguments(parser)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=5)
    args = parser.parse_args()

    results = []
    engines = [BASELINE, OURS, *args.peers]
    for job in args.jobs:
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            entry = Entry.prepare(job, folder, args.target)
            (folder / "entry").write_bytes(pickle.dumps(replace(entry, model=entry.model.resolve())))
            turns = [{e: start_once(folder / "entry", e, args.threads) for e in engines} for _ in range(args.rounds)]
        times = {engine: statistics.median(turn[engine][0] for turn in turns) for engine in engines}
        peaks = {engine: statistics.median(turn[engine][1] for turn in turns) for engine in engines}
        results.append({"model": job.name, "threads": args.threads, "first_result_ms": times, "peak_mb": peaks})
        columns = "  ".join(f"{engine} {times[engine]:6.0f} ms {peaks[engine]:5.0f} MB" for engine in engines)
        print(f"{job.name:24} {columns}", flush=True)
    if args.json:
        args.json.write_text(
            json.dumps(describe_setting(args.target, args.peers) | {"results": results}, indent=1) + "\n"
        )


if __name__ == "__main__":
    main()
