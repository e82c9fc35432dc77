"""Finds the multiply-add loops of aarch64 libraries, and rates them with llvm-mca.

Usage: arm_loops.py [--cpu neoverse-n1] [--all] FILE...

A FILE is a library, or an ONNX model to compile for that CPU. The status is 1 if any loop spills, or if the main loop
of a register tile is under 85% of the CPU's peak. llvm-mca models the pipeline with every load hitting the cache: it
measures nothing.
"""

import argparse
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import tensorkiln

LEAST_SHARE = 0.85
# Winograd's kernels have loops of fewer sums, which load each input alone, for the rare tile that is summed directly.
LEAST_TILE = 8
ITERATIONS = 50
INSTRUCTION = re.compile(r"^ *([0-9a-f]+):\s+([^/<\n]+)", re.MULTILINE)
BRANCH = re.compile(r"(?:b|b\.\w+|cbn?z|tbn?z)\s.*?0x([0-9a-f]+)$")


@dataclass(frozen=True)
class Loop:
    address: int
    body: tuple[str, ...]
    has_frame_pointer: bool = False

    def count(self, pattern: str) -> int:
        return sum(re.match(pattern, line) is not None for line in self.body)

    @property
    def multiply_adds(self) -> int:
        return self.count(r"fmla\s+v\d+\.4s")

    @property
    def spills(self) -> int:
        """Arrays on the stack are walked by pointers made outside the loop, so what names the frame is a spill."""
        return self.count(r".*\b(sp|x29)\b" if self.has_frame_pointer else r".*\bsp\b")

    @property
    def is_reduction(self) -> bool:
        """Unlike an epilogue, a transform or a softmax, it does little else and leaves its results in registers."""
        stores = self.count(r"st") - self.count(r"st.*\[(sp|x29)\b" if self.has_frame_pointer else r"st.*\[sp\b")
        return stores == 0 and self.multiply_adds > 4 * self.count(r"f(?!mla|mov)")

    @property
    def vectors_loaded(self) -> int:
        return self.count(r"ldu?r\s+q") + 2 * self.count(r"ldp\s+q")


def kind_of(loop: Loop, before: Loop | None) -> str:
    """Only a tile uses both operands that it loads several times. The others wait for loads, or turn a few times."""
    if loop.count(r"fmla.*\]$|ld1r|dup") == 0:
        return "depthwise"
    if loop.vectors_loaded >= loop.multiply_adds:
        return "one row"
    lanes = [line.rsplit(maxsplit=1)[-1] for line in loop.body if re.match(r"fmla.*\]$", line)]
    if loop.multiply_adds in (len(set(lanes)), loop.count(r"ldu?r\s+s")):
        return "one column"
    if before and before.multiply_adds == 4 * loop.multiply_adds:
        return "remainder"
    return "few sums" if loop.multiply_adds < LEAST_TILE and loop.count(r"ldu?r\s+[sw]") > 0 else "tile"


def innermost_loops(function: str) -> Iterator[Loop]:
    lines = [(int(address, 16), text.strip()) for address, text in INSTRUCTION.findall(function)]
    has_frame_pointer = any(re.match(r"(mov|add)\s+x29, sp", text) for _, text in lines[:16])
    jumps = [(int(match[1], 16), address) for address, text in lines if (match := BRANCH.match(text))]
    spans = [(start, end) for start, end in jumps if start <= end]
    for start, end in spans:
        if not any(start <= first and last <= end and (first, last) != (start, end) for first, last in spans):
            body = (
                re.sub(r"0x\w+$", "0", text) if BRANCH.match(text) else text for at, text in lines if start <= at <= end
            )
            yield Loop(start, tuple(body), has_frame_pointer)


def reduction_loops(library: Path) -> Iterator[tuple[Loop, str]]:
    command = ["llvm-objdump-22", "--disassemble", "--no-show-raw-insn", str(library)]
    functions = subprocess.run(command, capture_output=True, text=True, check=True).stdout.split("\n\n")
    for function in functions:
        if re.match(r"\w+ <kiln_pipeline", function):
            loops = [loop for loop in innermost_loops(function) if loop.is_reduction]
            for loop, before in zip(loops, [None, *loops], strict=False):
                yield loop, kind_of(loop, before)


def shares_of_peak(loops: list[Loop], cpu: str) -> list[float]:
    """The peak is the rate that the same model gives a loop of independent multiply-adds and nothing else."""
    peak = Loop(0, tuple(f"fmla v{i % 28}.4s, v30.4s, v31.4s" for i in range(112)))
    distinct = {loop.body: loop for loop in [peak, *loops]}
    source = "".join("# LLVM-MCA-BEGIN\n" + "\n".join(body) + "\n# LLVM-MCA-END\n" for body in distinct)
    command = ["llvm-mca-22", "-mtriple=aarch64", f"-mcpu={cpu}", f"-iterations={ITERATIONS}"]
    command += ["-all-views=false", "-summary-view"]
    report = subprocess.run(command, input=source, stdout=subprocess.PIPE, text=True, check=True).stdout
    cycles = re.findall(r"Total Cycles:\s+(\d+)", report)
    rates = {body: loop.multiply_adds / int(n) for (body, loop), n in zip(distinct.items(), cycles, strict=True)}
    return [rates[loop.body] / rates[peak.body] for loop in loops]


def check(name: str, library: Path, cpu: str, list_all: bool) -> bool:
    found = list(reduction_loops(library))
    shares = shares_of_peak([loop for loop, _ in found], cpu)
    rated = [(loop, kind, share) for (loop, kind), share in zip(found, shares, strict=True)]
    for wanted in ("tile", "remainder", "one row", "one column", "few sums", "depthwise"):
        if shares := [share for _, kind, share in rated if kind == wanted]:
            spills = sum(loop.spills for loop, kind in found if kind == wanted)
            print(f"{name}: {wanted}: {len(shares)} loops, {spills} spills, {min(shares):.0%} to {max(shares):.0%}")
    passed = bool(found)
    if not passed:
        print(f"{name}: no loop of multiply-adds found")
    for loop, kind, share in rated:
        fails = loop.spills > 0 or (kind == "tile" and share < LEAST_SHARE)
        passed = passed and not fails
        if fails or list_all:
            mix = f"{kind}, {loop.multiply_adds} multiply-adds in {len(loop.body)} instructions"
            print(f"  {'FAILED' if fails else 'ok':6} {loop.address:#x}: {mix}, {loop.spills} spills, {share:.0%}")
    return passed


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("files", nargs="+", type=Path)
    parser.add_argument("--cpu", default="neoverse-n1")
    parser.add_argument("--all", action="store_true", help="list every loop, not only those that fail")
    args = parser.parse_args()
    results = []
    with tempfile.TemporaryDirectory() as folder:
        for file in args.files:
            library = Path(folder) / "model.so" if file.suffix == ".onnx" else file
            if library != file:
                tensorkiln.compile(file, library, target=args.cpu)
            results.append(check(str(file), library, args.cpu, args.all))
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
