#!/usr/bin/env python3
"""Measures how compile time and peak memory grow when a model is made ten times as large.

GROW is a script for which `GROW KIND N DIR` writes DIR/model.onnx, and whose USUAL_N maps each function that builds a
kind to its N. Every compile starts with an empty kernel cache. The exit status is 1 if a limit is passed.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import asdict, dataclass
from pathlib import Path

FACTOR = 10
MAX_GROWTH = 13
MEGABYTE = 1e6


@dataclass(frozen=True)
class Cost:
    n: int
    seconds: float
    cpu_seconds: float
    peak_mb: float
    model_mb: float

    def fits_memory_limit(self) -> bool:
        return self.peak_mb < 2.5 * self.model_mb + 500


def usual_sizes(grow: Path) -> dict[str, int]:
    """Asks another process, because a child's peak memory starts from what its parent holds."""
    code = (
        "import json, runpy, sys; sizes = runpy.run_path(sys.argv[1])['USUAL_N'];"
        "print(json.dumps({build.__name__: n for build, n in sizes.items()}))"
    )
    return json.loads(subprocess.check_output([sys.executable, "-c", code, grow]))


def measure(kiln: Path, grow: Path, kind: str, n: int) -> Cost:
    with tempfile.TemporaryDirectory(prefix="kiln-growth-") as name:
        folder = Path(name)
        subprocess.run([sys.executable, grow, kind, str(n), folder], check=True)
        model_bytes = sum(file.stat().st_size for file in folder.iterdir())
        command = [str(kiln), "compile", str(folder / "model.onnx"), "-o", str(folder / "model.so")]
        quiet = [(os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0)]
        start = time.perf_counter()
        child = os.posix_spawn(kiln, command, {**os.environ, "KILN_CACHE": str(folder / "cache")}, file_actions=quiet)
        _, status, usage = os.wait4(child, 0)
        seconds = time.perf_counter() - start
    if status != 0:
        sys.exit(f"{kind} did not compile at size {n}")
    return Cost(n, seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / MEGABYTE, model_bytes / MEGABYTE)


def is_within_limits(small: Cost, large: Cost) -> bool:
    # Processor time, because other work on the machine disturbs it less than it does the clock.
    growth = max(large.cpu_seconds / small.cpu_seconds, large.peak_mb / small.peak_mb)
    return growth <= MAX_GROWTH and small.fits_memory_limit() and large.fits_memory_limit()


def row(kind: str, small: Cost, large: Cost) -> str:
    def compare(before: float, after: float, digits: int) -> str:
        return f"{before:.{digits}f} → {after:.{digits}f} ({after / before:.1f}×)"

    cells = [
        kind,
        f"{small.n} → {large.n}",
        compare(small.seconds, large.seconds, 2),
        compare(small.cpu_seconds, large.cpu_seconds, 2),
        compare(small.peak_mb, large.peak_mb, 0),
        "yes" if is_within_limits(small, large) else "NO",
    ]
    return f"| {' | '.join(cells)} |"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("grow", metavar="GROW", type=Path)
    parser.add_argument("kinds", metavar="KIND", nargs="*", help="all of them if none is given")
    parser.add_argument("--kiln", type=Path, default=Path(__file__).resolve().parents[1] / "build" / "kiln")
    parser.add_argument("--json", action="store_true")
    args = parser.parse_args()
    sizes = usual_sizes(args.grow)
    if unknown := set(args.kinds) - set(sizes):
        parser.error(f"unknown kinds {sorted(unknown)}; choose from {list(sizes)}")

    if not args.json:
        print("| Kind | N | Seconds | CPU seconds | Peak MB | Within limits |\n|---|---|---|---|---|---|")
    costs = {}
    for kind in args.kinds or sizes:
        costs[kind] = [measure(args.kiln, args.grow, kind, sizes[kind] * scale) for scale in (1, FACTOR)]
        if not args.json:
            print(row(kind, *costs[kind]), flush=True)
    if args.json:
        print(json.dumps({kind: [asdict(cost) for cost in pair] for kind, pair in costs.items()}, indent=2))
    return 0 if all(is_within_limits(*pair) for pair in costs.values()) else 1


if __name__ == "__main__":
    sys.exit(main())
