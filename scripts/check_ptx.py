"""Assembles the PTX of CUDA libraries with NVIDIA's ptxas, and reports what each function needs of a GPU.

Usage: check_ptx.py [--sm 75,87,90] [--all] FILE...

A FILE is a library, or an ONNX model to compile for each of those GPUs. The status is 1 if any PTX does not assemble,
or if a matrix product or a convolution spills registers or keeps an array on the stack. Nothing is run.
"""

import argparse
import os
import re
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import tensorkiln

INSTALLED_BY_SETUP = Path(__file__).resolve().parents[1] / ".venv/cuda/nvidia/cu13/bin"
OLDEST_SM_OF_PTXAS = 75
SOURCE = re.compile(rb"\.version \d+\.\d+\n\.target sm_(\d+)\n[^\0]*")
PRODUCT = re.compile(r"(^|_)(conv|depthwise|matmul)_")


@dataclass(frozen=True)
class Function:
    """All but the registers are in bytes."""

    name: str
    registers: int
    spills: int
    stack: int
    shared: int

    @property
    def is_product(self) -> bool:
        return PRODUCT.search(self.name) is not None

    @property
    def fails(self) -> bool:
        return self.is_product and self.spills + self.stack > 0


class AssemblyError(Exception):
    pass


def find_ptxas() -> str:
    found = shutil.which("ptxas") or shutil.which("ptxas", path=INSTALLED_BY_SETUP)
    if found is None:
        sys.exit("error: ptxas is missing: run scripts/setup")
    return found


def parse_report(report: str) -> list[Function]:
    """The part about an entry also has a line for each function that it calls."""

    def total(unit: str, text: str) -> int:
        return sum(int(number) for number in re.findall(rf"(\d+) {unit}", text))

    parts = re.split(r"Compiling entry function '(\w+)'", report)[1:]
    units = ("registers", "bytes spill", "bytes stack frame", "bytes smem")
    return [
        Function(name, *(total(unit, text) for unit in units))
        for name, text in zip(parts[::2], parts[1::2], strict=True)
    ]


def assemble(source: re.Match[bytes]) -> list[Function]:
    sm = max(int(source[1]), OLDEST_SM_OF_PTXAS)
    entries = sorted(name.decode() for name in re.findall(rb"\.entry (\w+)", source[0]))
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "kernel.ptx").write_bytes(source[0])
        command = [find_ptxas(), "--verbose", f"--gpu-name=sm_{sm}", "kernel.ptx"]
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    functions = parse_report(done.stderr)
    if done.returncode != 0 or sorted(function.name for function in functions) != entries:
        raise AssemblyError(f"{', '.join(entries)} did not assemble:\n{done.stderr}")
    return functions


def check(title: str, library: Path, list_all: bool) -> bool:
    sources = list(SOURCE.finditer(library.read_bytes()))
    if not sources:
        print(f"{title}: FAILED: it holds no PTX")
        return False
    try:
        with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
            functions = [function for found in pool.map(assemble, sources) for function in found]
    except AssemblyError as error:
        print(f"{title}: FAILED: {error}")
        return False
    print(
        f"{title}: {len(functions)} functions, {sum(f.is_product for f in functions)} of products and convolutions; "
        f"at most {max(f.registers for f in functions)} registers and {max(f.shared for f in functions)} bytes shared; "
        f"{sum(f.spills > 0 for f in functions)} spill"
    )
    for f in functions:
        if list_all or f.spills + f.stack > 0:
            needs = f"{f.registers:3} registers, {f.spills} bytes spilled, {f.stack} on the stack, {f.shared:5} shared"
            print(f"  {'FAILED' if f.fails else 'ok':6} {needs}: {f.name}")
    return not any(function.fails for function in functions)


def check_model(model: Path, sm: str, list_all: bool) -> bool:
    title = f"{model} for sm_{sm}"
    with tempfile.TemporaryDirectory() as folder:
        library = Path(folder) / "model.so"
        try:
            tensorkiln.compile(model, library, target=f"cuda+sm_{sm}")
        except tensorkiln.Error as error:
            print(f"{title}: FAILED: {error}")
            return False
        return check(title, library, list_all)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("files", nargs="+", type=Path)
    parser.add_argument("--sm", default="75,87,90", help="the compute capabilities to compile models for")
    parser.add_argument("--all", action="store_true", help="list every function, not only those that use the stack")
    args = parser.parse_args()
    find_ptxas()
    results = []
    for file in args.files:
        if not file.is_file():
            parser.error(f"{file} is not a file")
        if file.suffix == ".onnx":
            results += [check_model(file, sm, args.all) for sm in args.sm.split(",")]
        else:
            results.append(check(str(file), file, args.all))
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
