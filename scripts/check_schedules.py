"""Checks that every default schedule of some models prints, parses and replays to the same loops."""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

KILN = Path(__file__).resolve().parent.parent / "build/kiln"


def print_all(model: Path, *flags: str | Path) -> subprocess.CompletedProcess[str]:
    return subprocess.run([KILN, "schedule", model, "--all", *flags], capture_output=True, text=True)


def check(model: Path, target: str) -> bool:
    default = print_all(model, "--target", target)
    with tempfile.NamedTemporaryFile("w") as file:
        file.write(default.stdout)
        file.flush()
        replayed = print_all(model, "--target", target, "--schedules", file.name)
    # A warning would mean that an entry was not replayed.
    complaints = default.stderr or replayed.stderr
    same = default.returncode == 0 and not complaints and replayed.stdout == default.stdout
    kernels = default.stdout.count("\nkernel ")
    print(f"{model}: {kernels} kernels replay" if same else f"{model}: FAILED\n{complaints}", flush=True)
    return same


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+", type=Path)
    parser.add_argument("--target", default="native")
    args = parser.parse_args()
    results = [check(model, args.target) for model in args.models]
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
