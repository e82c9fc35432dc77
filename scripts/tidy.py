"""Runs clang-tidy on the project's C++ files, skipping those that it has already found clean.

A file is the same as before if its flags, the checks and every file that it includes are. Ninja knows those, so the
build must be up to date.
"""

import argparse
import functools
import hashlib
import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
BUILD = ROOT / "build"
TIDY = "clang-tidy-22"
CLEAN = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "tensorkiln-tidy"


def output_of(*command: str | Path) -> str:
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def read_includes() -> dict[Path, list[Path]]:
    """Gives the files of ours that each built source file reads, itself among them."""
    includes: dict[Path, list[Path]] = {}
    for record in output_of("ninja", "-C", BUILD, "-t", "deps").split("\n\n"):
        heading, *lines = record.strip().splitlines() or [""]
        if not heading.endswith("(VALID)"):
            continue
        paths = {Path(os.path.normpath(BUILD / line.strip())) for line in lines if not line.strip().startswith("/usr/")}
        ours = sorted(path for path in paths if is_ours(path))
        includes |= {path: ours for path in ours if path.suffix == ".cc"}
    return includes


def is_ours(path: Path) -> bool:
    return path.is_relative_to(ROOT) and not path.is_relative_to(BUILD) and not path.is_relative_to(ROOT / ".venv")


@functools.cache
def digest(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()


def changed_since(revision: str, files: list[Path], includes: dict[Path, list[Path]]) -> list[Path]:
    """Those that have changed, and for each changed header that none of them reads, one that does."""
    git = ("git", "-C", ROOT)
    names = output_of(*git, "diff", "-z", "--name-only", revision)
    names += output_of(*git, "ls-files", "-z", "--others", "--exclude-standard")
    changed = {ROOT / name for name in names.split("\0")}
    chosen = []
    for file in sorted(files, key=lambda file: file not in changed):
        if not changed.isdisjoint(read := includes.get(file, [file])):
            chosen.append(file)
            changed.difference_update(read)
    return chosen


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="*", type=Path, help="default: all")
    parser.add_argument("--since", metavar="REVISION", help="only what has changed since then")
    parser.add_argument("--jobs", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--extra-arg", action="append", default=[], help="one more flag for the compiler")
    args = parser.parse_args()

    commands = {Path(job["file"]): job["command"] for job in json.loads((BUILD / "compile_commands.json").read_text())}
    files = [path.resolve() for path in args.files] or [p for p in commands if is_ours(p) and p.suffix == ".cc"]
    includes = read_includes()
    if args.since:
        files = changed_since(args.since, files, includes)
    setting = [output_of(TIDY, "--version"), digest(ROOT / ".clang-tidy"), digest(ROOT / "requirements.txt")]
    flags = [f"--extra-arg={flag}" for flag in args.extra_arg]

    def is_clean(file: Path) -> bool:
        facts = [*setting, *flags, commands.get(file, ""), *map(digest, includes.get(file, []))]
        stamp = CLEAN / hashlib.sha256("\n".join(facts).replace(str(ROOT), "").encode()).hexdigest()
        if file in includes and stamp.exists():
            return True
        result = subprocess.run([TIDY, "--quiet", "-p", BUILD, *flags, file], capture_output=True, text=True)
        if result.returncode != 0:
            print(result.stdout + result.stderr, flush=True)
        elif file in includes and os.access(CLEAN, os.W_OK):
            stamp.touch()
        return result.returncode == 0

    try:
        CLEAN.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        print(f"clean files will not be remembered: {error}", file=sys.stderr)
    with ThreadPoolExecutor(args.jobs) as pool:
        clean = sum(pool.map(is_clean, files))
    print(f"{clean} of {len(files)} files pass clang-tidy")
    return 0 if clean == len(files) else 1


if __name__ == "__main__":
    sys.exit(main())
