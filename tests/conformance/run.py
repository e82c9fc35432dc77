"""Runs the tests that onnx generates through tensorkiln.backend, on every core, and holds them to passing.txt.

`--update` runs them all and rewrites that list.
"""

import argparse
import collections
import multiprocessing
import os
import queue
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import numpy as np

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "python"))
from onnx_cases import Case, onnx_cases

PASSING = Path(__file__).resolve().with_name("passing.txt")
LEAST_SHARE_OF_NODE_TESTS = 0.93
TIMEOUT_SECONDS = 600

Verdict = tuple[str, str]


def tests_of(kind: str) -> set[str]:
    return {test for test in onnx_cases() if test.startswith(f"{kind}/")}


def assert_same(got: Any, want: Any, rtol: float, atol: float) -> None:
    if want is None or got is None:
        assert got is want, "only one of the two is absent"
    elif isinstance(want, list):
        assert len(got) == len(want), f"{len(got)} values, not {len(want)}"
        for got_item, want_item in zip(got, want, strict=True):
            assert_same(got_item, want_item, rtol, atol)
    else:
        got = np.asarray(got)
        assert (got.dtype, got.shape) == (want.dtype, want.shape), (
            f"{got.dtype}{got.shape}, not {want.dtype}{want.shape}"
        )
        if "float" in want.dtype.name:
            rtol = max(rtol, 2**-6) if want.dtype.name == "bfloat16" else rtol  # As in ONNX's own runner.
            np.testing.assert_allclose(got.astype(np.float64), want.astype(np.float64), rtol, atol)
        else:
            assert np.array_equal(got, want), f"{np.sum(got != want)} of {want.size} values differ"


def judge(case: Case, target: str) -> Verdict:
    import tensorkiln.backend

    try:
        prepared = tensorkiln.backend.prepare(case.model, target=target)
        for inputs, want in [*case.data_sets, case.data_sets[0]]:  # The second run shows state that the first one left.
            assert_same(list(prepared.run(inputs)), want, case.rtol, case.atol)
    except tensorkiln.Error as error:
        return "refused", str(error)
    except AssertionError as error:
        return "wrong", str(error)
    except Exception as error:
        return "crashed", repr(error)
    return "pass", ""


def serve(pipe: Connection, target: str) -> None:
    while True:
        pipe.send(judge(pipe.recv(), target))


def work_through(
    pending: queue.SimpleQueue[str], target: str, verdicts: dict[str, Verdict], printing: threading.Lock
) -> None:
    """Keeps one process for as long as it lives, because loading the compiler takes longer than most tests."""
    context = multiprocessing.get_context("spawn")
    while not pending.empty():
        ours, theirs = context.Pipe()
        process = context.Process(target=serve, args=(theirs, target), daemon=True)
        process.start()
        theirs.close()
        is_alive = True
        while is_alive:
            try:
                test = pending.get_nowait()
            except queue.Empty:
                break
            try:
                ours.send(onnx_cases()[test])
                is_alive = ours.poll(TIMEOUT_SECONDS)
                verdicts[test] = ours.recv() if is_alive else ("hung", f"no answer in {TIMEOUT_SECONDS} s")
            except (EOFError, ConnectionError):
                process.join()
                is_alive, verdicts[test] = False, ("crashed", f"exit status {process.exitcode}")
            verdict, detail = verdicts[test]
            if verdict != "pass":
                with printing:
                    print(f"{verdict:8} {test}: {' '.join(detail.split())[:300]}", flush=True)
        process.kill()
        process.join()


def run_tests(tests: list[str], target: str, jobs: int) -> dict[str, Verdict]:
    pending: queue.SimpleQueue[str] = queue.SimpleQueue()
    for test in tests:
        pending.put(test)
    verdicts: dict[str, Verdict] = {}
    printing = threading.Lock()
    with ThreadPoolExecutor(jobs) as pool:
        for worker in [pool.submit(work_through, pending, target, verdicts, printing) for _ in range(jobs)]:
            worker.result()
    return verdicts


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("patterns", nargs="*", help="run only the tests whose names hold one of these")
    parser.add_argument("--target", default="native")
    parser.add_argument("--jobs", type=int, default=len(os.sched_getaffinity(0)))
    which = parser.add_mutually_exclusive_group()
    which.add_argument("--listed", action="store_true", help="run only the tests on the list")
    which.add_argument(
        "--unlisted", choices=["node", "simple"], help="print the names in this set that are off the list, and stop"
    )
    which.add_argument("--update", action="store_true", help="bring the list into line with the tests that are run")
    args = parser.parse_args()

    listed = set(PASSING.read_text().split())
    if args.unlisted:
        print(*sorted(Path(test).name for test in tests_of(args.unlisted) - listed), sep="\n")
        return 0

    tests = sorted(listed if args.listed else onnx_cases())
    tests = [test for test in tests if not args.patterns or any(pattern in test for pattern in args.patterns)]
    verdicts = run_tests(tests, args.target, args.jobs)
    counts = collections.Counter(verdict for verdict, _ in verdicts.values())
    print(f"{len(tests)} tests: " + ", ".join(f"{count} {verdict}" for verdict, count in counts.most_common()))

    passed = {test for test, (verdict, _) in verdicts.items() if verdict == "pass"}
    if args.update:
        listed = (listed & set(onnx_cases()) - set(tests)) | passed
        PASSING.write_text("".join(f"{test}\n" for test in sorted(listed)))
    if gained := passed - listed:
        print(f"{len(gained)} tests pass that are not on the list; --update adds them")
    if lost := (listed & set(tests)) - passed:
        print(f"{len(lost)} tests on the list no longer pass: {' '.join(sorted(lost))}")

    node_tests = tests_of("node")
    share = len(listed & node_tests) / len(node_tests)
    print(f"the list has {len(listed & node_tests)} of the {len(node_tests)} node tests, {share:.1%}")
    is_sound = bool(tests) and not lost and counts["crashed"] + counts["hung"] == 0
    return 0 if is_sound and share >= LEAST_SHARE_OF_NODE_TESTS else 1


if __name__ == "__main__":
    sys.exit(main())
