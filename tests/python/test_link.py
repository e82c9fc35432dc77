"""The library file itself, and what making it asks of the machine."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import pytest

import small_models
import tensorkiln

X = np.arange(3, dtype=np.float32)


def test_functions_bind_to_current_versions(tmp_path: Path) -> None:
    model = small_models.parse("(double[3] x, double[3] y) => (double[3] z) { z = Pow(x, y) }")
    tensorkiln.compile(model, tmp_path / "model.so")
    imports = subprocess.check_output(["nm", "--dynamic", "--undefined-only", tmp_path / "model.so"], text=True)
    assert {"pow@GLIBC_2.29", "memcpy@GLIBC_2.14"} <= set(imports.split())


def test_weights_survive_strip(tmp_path: Path) -> None:
    weights = np.random.default_rng(0).normal(size=(5000, 3)).astype(np.float32)
    model = small_models.parse("(float[3] x) => (float[5000, 3] y) { y = Add(x, w) }", w=weights)
    tensorkiln.compile(model, tmp_path / "model.so")
    subprocess.run(["strip", tmp_path / "model.so"], check=True)
    np.testing.assert_array_equal(tensorkiln.load(tmp_path / "model.so").run({"x": X})["y"], X + weights)


def test_compiling_needs_no_tools_and_leaves_nothing_behind(tmp_path: Path) -> None:
    onnx.save(small_models.scaler(2), tmp_path / "model.onnx")
    bare = {**os.environ, "PATH": "", "TMPDIR": str(tmp_path / "missing"), "KILN_CACHE": str(tmp_path / "model.onnx")}
    bare["PYTHONPATH"] = str(Path(tensorkiln.__file__).parents[1])
    script = "import tensorkiln; tensorkiln.compile('model.onnx', 'model.so')"
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, env=bare, check=True)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["model.h", "model.onnx", "model.so"]
    np.testing.assert_array_equal(tensorkiln.load(tmp_path / "model.so").run({"x": X})["y"], 2 * X)


def test_threads_compile_at_once() -> None:
    def scale(factor: int) -> object:
        return tensorkiln.compile(small_models.scaler(factor)).run({"x": X})["y"]

    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(scale, range(2, 10)))
    np.testing.assert_array_equal(np.array(results), np.outer(range(2, 10), X))


@pytest.mark.parametrize("prefix", ["pthread", "kiln_export"])
def test_a_prefix_cannot_replace_a_function_that_the_library_calls(tmp_path: Path, prefix: str) -> None:
    with pytest.raises(tensorkiln.Error, match=f"would export {prefix}_"):
        tensorkiln.compile(small_models.scaler(2), tmp_path / "model.so", prefix=prefix)
    assert not list(tmp_path.iterdir())
