"""Uses a package that pip installed, with its environment's Python, in the folder that make_files.py filled."""

import importlib.metadata
import importlib.util
import json
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx.parser

import tensorkiln

KILN = Path(sys.prefix, "bin/kiln")
PACKAGE = Path(tensorkiln.__file__).parent
# All that the package may take from the system: glibc and GCC's runtime.
SYSTEM = re.compile(r"(ld-linux.*|linux-vdso|lib(c|m|dl|rt|pthread|gcc_s|stdc\+\+))\.so")
# What `ldd -r` does: the loader lists a file's libraries, and the imports that none of them answers.
LOADER = "/lib64/ld-linux-x86-64.so.2"
LIST_AND_BIND = {"LD_TRACE_LOADED_OBJECTS": "1", "LD_BIND_NOW": "1", "LD_WARN": "1"}


def check_libraries() -> None:
    assert PACKAGE.is_relative_to(sys.prefix), PACKAGE
    for binary in [PACKAGE / "bin/kiln", *PACKAGE.rglob("*.so*")]:
        report = subprocess.run([LOADER, binary], env=LIST_AND_BIND, capture_output=True, text=True, check=True)
        assert [line for line in report.stderr.splitlines() if not re.match("undefined symbol: _?Py", line)] == []
        for line in report.stdout.splitlines():
            if line.strip() == "statically linked":  # It needs no library, like ICU's tables.
                continue
            name = Path(line.split()[0]).name
            assert SYSTEM.match(name) or f"=> {sys.prefix}/" in line, f"{binary} loads {line.strip()}"


def check_python() -> None:
    model = tensorkiln.compile("model.onnx")
    (result, *_) = model.run({model.inputs[0].name: np.load("input.npy")}).values()
    check_result(result)
    assert "libLLVM" not in Path("/proc/self/maps").read_text()


def check_arithmetic() -> None:
    """Doubles call libm, and folding a float16 calls libgcc."""
    text = """<ir_version: 10, opset_import: ["": 18]> g (double[2] x) => (double[2] y) <float c = {1.5}> {
        half = Cast <to = 10> (c)
        power = Cast <to = 11> (half)
        y = Pow(x, power)
    }"""
    model = tensorkiln.compile(onnx.parser.parse_model(text))
    np.testing.assert_allclose(model.run({"x": np.array([4.0, 9.0])})["y"], [8, 27])


def check_errors() -> None:
    """The exception passes from the compiler's library to a module, and the system's libstdc++ unwinds."""
    Path("cut.onnx").write_bytes(Path("digits.onnx").read_bytes()[:1000])
    try:
        tensorkiln.compile("cut.onnx")
    except tensorkiln.Error as error:
        assert "cut.onnx" in str(error), error
    else:
        raise AssertionError("half a model compiled")


def check_stand_ins() -> None:
    (backend,) = importlib.metadata.entry_points(group="torch_dynamo_backends", name="tensorkiln")
    module = importlib.util.find_spec(backend.module)  # Importing it would need PyTorch.
    assert f"def {backend.attr}(" in Path(module.origin).read_text()

    tensorkiln.replace_onnxruntime()
    import onnxruntime

    assert importlib.metadata.version("onnxruntime") == onnxruntime.__version__
    session = onnxruntime.InferenceSession("model.onnx")
    check_result(session.run(None, {session.get_inputs()[0].name: np.load("input.npy")})[0])


def check_result(result: np.ndarray) -> None:
    expected = np.load("expected.npy")
    np.testing.assert_allclose(result, expected, rtol=1e-3, atol=1e-4 * np.abs(expected).max())


def kiln(*arguments: str) -> subprocess.CompletedProcess[str]:
    result = subprocess.run([KILN, *arguments], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result


def run(*arguments: str) -> np.ndarray:
    report = json.loads(kiln("run", *arguments, "--output", tempfile.mkdtemp(dir="."), "--json").stdout)
    return np.load(report["outputs"][0]["file"])


def check_data_formats() -> None:
    kiln("compile", "digits.onnx", "-o", "grey.so")
    grey = np.full((1, 1, 8, 8), 128, np.float32)
    np.save("grey.npy", grey)
    expected = run("grey.so", "--input", "grey.npy")
    Path("levels.yaml").write_text("scale: 1\n", encoding="utf-16")  # For yaml-cpp and ICU.
    for picture in Path("pictures").iterdir():
        np.testing.assert_array_equal(run("grey.so", "--input", str(picture), "--preprocess", "levels.yaml"), expected)
    np.savez_compressed("grey.npz", image=grey)  # For libzip.
    kiln("eval", "digits.onnx", "grey.so", "--data", "grey.npz")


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
    check_result(run("model.so", "--input", "input.npy"))
    # One needs XGBoost, and the other this environment's Python.
    tuned = kiln("tune", "digits.onnx", "--shape", "image=1x1x8x8", "--tuning-log", "log.jsonl", "--trials", "2")
    assert "without a cost model" not in tuned.stderr, tuned.stderr
    kiln("diff", "digits.onnx", "digits.onnx")


if __name__ == "__main__":
    check_libraries()
    check_python()
    check_arithmetic()
    check_errors()
    check_functions()
    check_command()
    check_data_formats()
    check_stand_ins()
