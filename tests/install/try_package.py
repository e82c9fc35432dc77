"""Uses a package that pip installed, with its environment's Python, in the folder that make_files.py filled."""

import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np

import tensorkiln

KILN = Path(sys.prefix, "bin/kiln")
PACKAGE = Path(tensorkiln.__file__).parent
# All that the package may take from the system: glibc and GCC's runtime.
SYSTEM = re.compile(r"(ld-linux.*|linux-vdso|lib(c|m|dl|rt|pthread|gcc_s|stdc\+\+))\.so")


def check_libraries() -> None:
    assert PACKAGE.is_relative_to(sys.prefix), PACKAGE
    for binary in [PACKAGE / "bin/kiln", *PACKAGE.rglob("*.so*")]:
        for line in subprocess.check_output(["ldd", binary], text=True).splitlines():
            if line.strip() == "statically linked":  # It needs no library, like ICU's tables.
                continue
            name = Path(line.split()[0]).name
            assert SYSTEM.match(name) or f"=> {sys.prefix}/" in line, f"{binary} loads {line.strip()}"


def check_python() -> None:
    model = tensorkiln.compile("model.onnx")
    (result, *_) = model.run({model.inputs[0].name: np.load("input.npy")}).values()
    check_result(result)
    assert "libLLVM" not in Path("/proc/self/maps").read_text()


def check_result(result: np.ndarray) -> None:
    expected = np.load("expected.npy")
    np.testing.assert_allclose(result, expected, rtol=1e-3, atol=1e-4 * np.abs(expected).max())


def kiln(*arguments: str) -> subprocess.CompletedProcess[str]:
    result = subprocess.run([KILN, *arguments], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result


def check_functions() -> None:
    images = np.random.default_rng(0).random((8, 1, 8, 8), np.float32)
    quantized = tensorkiln.quantize("digits.onnx", images).model
    assert tensorkiln.evaluate(["digits.onnx", quantized], images).samples == len(images)
    assert "<iframe" in str(tensorkiln.inspect("digits.onnx")._repr_html_())
    Path("ops.py").write_text("import tensorkiln\nrelu = tensorkiln.converter('Relu')(lambda node: node.standard())")
    kiln("inspect", "digits.onnx", "--plugin", "ops.py")


def check_command() -> None:
    assert kiln("--version").stdout.split() == ["kiln", tensorkiln.__version__]
    kiln("compile", "model.onnx", "-o", "model.so")
    report = json.loads(kiln("run", "model.so", "--input", "input.npy", "--output", "results", "--json").stdout)
    check_result(np.load(report["outputs"][0]["file"]))
    Path("grey.pgm").write_bytes(b"P5 8 8 255\n" + bytes(range(64)))  # For GraphicsMagick.
    kiln("compile", "digits.onnx", "-o", "grey.so")
    kiln("run", "grey.so", "--input", "grey.pgm", "--preprocess", "unit")
    # One needs XGBoost, and the other this environment's Python.
    tuned = kiln("tune", "digits.onnx", "--shape", "image=1x1x8x8", "--tuning-log", "log.jsonl", "--trials", "2")
    assert "without a cost model" not in tuned.stderr, tuned.stderr
    kiln("diff", "digits.onnx", "digits.onnx")


if __name__ == "__main__":
    check_libraries()
    check_python()
    check_functions()
    check_command()
