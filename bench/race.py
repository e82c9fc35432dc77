"""Times tensorkiln beside ONNX Runtime, OpenVINO, ncnn and MNN on any models, in float32, with the outputs checked.

    bench/race.py resnet50.onnx yolov5s.onnx@images=4x3x640x640 --threads 1 2 --json results.json

Each engine has its own process, bound to the same CPUs. They take turns in short rounds while the others are stopped,
so that a noisy machine slows all alike and nobody's idle threads spin in another's time. The lead is the median, over
the rounds, of the fastest peer's time divided by ours. A peer that fails, or is far from the first, is left out.
"""

import argparse
import json
import multiprocessing
import os
import signal
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import numpy as np

from entrants import OURS, Entry, add_common_arguments, describe_setting

ROUND_SECONDS = 0.25
FEWEST_RUNS = 3
ORIGINAL = "float32"
TOLERANCE = 1e-3
# As a share of an output's norm. It admits MNN's Winograd, which is past TOLERANCE.
PEER_ERROR = 5e-3

# By engine, ours first.
Outputs = dict[str, list[np.ndarray]]


def serve(engine: str, entry: Entry, threads: int, pipe: Connection) -> None:
    """Sends the outputs, and then the median time of a round whenever it is asked."""
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:threads])
    run = entry.open(engine, threads)
    pipe.send([np.array(output) for output in run(entry.feeds)])
    while pipe.recv():
        run(entry.feeds)
        times: list[float] = []
        deadline = time.perf_counter() + ROUND_SECONDS
        while len(times) < FEWEST_RUNS or time.perf_counter() < deadline:
            start = time.perf_counter()
            run(entry.feeds)
            times.append(time.perf_counter() - start)
        pipe.send(statistics.median(times))


class CannotRun(SystemExit):
    pass


class Racer:
    """An engine in a process that is stopped between its turns."""

    def __init__(self, engine: str, entry: Entry, threads: int, cleanup: ExitStack) -> None:
        context = multiprocessing.get_context("spawn")
        self.pipe, theirs = context.Pipe()
        process = context.Process(target=serve, args=(engine, entry, threads, theirs))
        process.start()
        cleanup.callback(process.join)
        cleanup.callback(process.kill)
        theirs.close()
        assert process.pid is not None
        self.pid = process.pid
        try:
            self.outputs: list[np.ndarray] = self.pipe.recv()
        except EOFError:
            raise CannotRun(f"error: {engine} cannot run {entry.model}") from None
        os.kill(self.pid, signal.SIGSTOP)

    def time_round(self) -> float:
        os.kill(self.pid, signal.SIGCONT)
        self.pipe.send(True)
        seconds: float = self.pipe.recv()
        os.kill(self.pid, signal.SIGSTOP)
        return seconds


def agree(got: np.ndarray, want: np.ndarray) -> bool:
    if got.shape != want.shape or want.size == 0 or want.dtype.kind != "f":
        return np.array_equal(got, want)
    return np.allclose(got, want, TOLERANCE, TOLERANCE * float(np.median(np.abs(want))), equal_nan=True)


def is_near(got: np.ndarray, want: np.ndarray) -> bool:
    return got.size == want.size and bool(
        np.linalg.norm(got.ravel() - want.ravel().astype(np.float64)) <= PEER_ERROR * np.linalg.norm(want)
    )


def compare_with_first_peer(outputs: Outputs) -> dict[str, Any]:
    ours, theirs, *_ = outputs.values()
    wrong = [peer for peer, own in list(outputs.items())[2:] if not all(map(is_near, own, theirs))]
    return {"outputs_match": all(agree(got, want) for got, want in zip(ours, theirs, strict=True)), "wrong": wrong}


def race(
    name: str,
    entry: Entry,
    args: argparse.Namespace,
    threads: int,
    judge: Callable[[Outputs], dict[str, Any]],
    original: Entry | None = None,
) -> dict[str, Any]:
    """Prints and gives one result. `judge` adds "outputs_match" to it, and may list peers as "wrong".

    With an `original`, our library of that takes turns too, and the result has the "gain" over it.
    """
    with ExitStack() as cleanup:
        racers = {OURS: Racer(OURS, entry, threads, cleanup)}
        for peer in args.peers:
            with suppress(CannotRun):
                racers[peer] = Racer(peer, entry, threads, cleanup)
        if len(racers) == 1:
            sys.exit(f"error: no peer can run {entry.model}")
        verdict = judge({engine: racer.outputs for engine, racer in racers.items()})
        rivals = [peer for peer in args.peers if peer in racers and peer not in verdict.get("wrong", [])]
        racers = {engine: racers[engine] for engine in [OURS, *rivals]}
        if original:
            racers[ORIGINAL] = Racer(OURS, original, threads, cleanup)
        turns = [{engine: racer.time_round() for engine, racer in racers.items()} for _ in range(args.rounds)]

    def over(engine: str) -> float:
        return statistics.median(turn[engine] / turn[OURS] for turn in turns)

    milliseconds = {engine: 1e3 * statistics.median(turn[engine] for turn in turns) for engine in racers}
    ratios = {"lead": over(min(rivals, key=lambda peer: milliseconds[peer]))}
    if original:
        ratios["gain"] = over(ORIGINAL)
    columns = [f"{engine} {ms:9.3f} ms" for engine, ms in milliseconds.items()]
    columns += [f"{peer} cannot run it" for peer in args.peers if peer not in rivals]
    columns += [f"{kind} {ratio:.2f}x" for kind, ratio in ratios.items()]
    warning = "" if verdict["outputs_match"] else "  OUTPUTS DIFFER"
    print(f"{name:24} {threads} thread(s)  {'  '.join(columns)}{warning}", flush=True)
    return {"model": name, "threads": threads, "ms": milliseconds, **ratios, **verdict}


def add_race_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--threads", nargs="+", type=int, default=[1, 2])
    parser.add_argument("--rounds", type=int, default=7)


def summarize(results: list[dict[str, Any]], args: argparse.Namespace) -> int:
    """Gives the exit status."""
    for threads in args.threads:
        leads = [result["lead"] for result in results if result["threads"] == threads]
        print(f"{threads} thread(s): geometric mean {statistics.geometric_mean(leads):.2f}x, lowest {min(leads):.2f}x")
    if args.json:
        args.json.write_text(
            json.dumps(describe_setting(args.target, args.peers) | {"results": results}, indent=1) + "\n"
        )
    return 0 if all(result["outputs_match"] for result in results) else 1


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add_common_arguments(parser)
    add_race_arguments(parser)
    parser.add_argument("--no-templates", action="store_true", help="as for kiln compile")
    args = parser.parse_args()

    results = []
    for job in args.jobs:
        with tempfile.TemporaryDirectory() as folder:
            entry = Entry.prepare(job, Path(folder), args.target, no_templates=args.no_templates)
            results += [race(job.name, entry, args, threads, compare_with_first_peer) for threads in args.threads]
    return summarize(results, args)


if __name__ == "__main__":
    sys.exit(main())
