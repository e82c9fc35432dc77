"""The library file itself, and what making it asks of the machine."""

import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import pytest

import small_models
import tensorkiln
from command import ROOT

X = np.arange(3, dtype=np.float32)


def test_functions_bind_to_the_newest_versions_that_glibc_2_28_has(tmp_path: Path) -> None:
    model = small_models.parse("(double[3] x, double[3] y) => (double[3] z) { z = Pow(x, y) }")
    tensorkiln.compile(model, tmp_path / "model.so")
    imports = subprocess.check_output(["nm", "--dynamic", "--undefined-only", tmp_path / "model.so"], text=True)
    assert {"pow", "memcpy@GLIBC_2.14"} <= set(imports.split())


def test_the_compiler_offers_a_driver_nothing_of_its_llvm() -> None:
    library = ROOT / "build/libkiln_compiler.so"
    symbols = subprocess.check_output(["nm", "--dynamic", "--defined-only", "-j", library], text=True).split()
    foreign = [name for name in symbols if not re.match(r"_ZNK?4kiln", name)]
    assert len(foreign) < len(symbols) and [name for name in foreign if "4llvm" in name] == []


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


TWO_MODELS = r"""
#include <stdio.h>
#include "twice.h"
#include "many.h"

static float last_output(const KilnApi* api) {
  const float x[3] = {0, 1, 2};
  const DLTensor input = kiln_tensor(api->describe()->inputs.tensors, x, NULL);
  DLTensor output = {0};
  KilnContext* context;
  if (api->create(NULL, &context) != KILN_OK || api->run(context, &input, 1, &output, 1) != KILN_OK) return -1;
  const float last = ((const float*)output.data)[output.shape[0] * (output.ndim == 2 ? 3 : 1) - 1];
  api->destroy(context);
  return last;
}

int main(void) { printf("%g %g", last_output(twice_tensorkiln_api()), last_output(many_tensorkiln_api())); }
"""


@pytest.mark.parametrize(
    ("target", "compiler", "emulator"),
    [
        ("native", ["gcc"], []),
        ("native", ["gcc", "-static", "-Wl,--gc-sections"], []),
        ("aarch64", ["clang-22", "--target=aarch64-linux-gnu", "-fuse-ld=lld-22", "-static"], ["qemu-aarch64"]),
    ],
)
def test_two_static_libraries_link_into_one_program(
    tmp_path: Path, target: str, compiler: list[str], emulator: list[str]
) -> None:
    weights = np.arange(15000, dtype=np.float32).reshape(5000, 3)
    many = small_models.parse("(float[3] x) => (float[5000, 3] y) { y = Add(x, w) }", w=weights)
    tensorkiln.compile(small_models.scaler(2), tmp_path / "twice.a", prefix="twice", target=target)
    tensorkiln.compile(many, tmp_path / "many.a", prefix="many", target=target)
    (tmp_path / "main.c").write_text(TWO_MODELS)
    link = [*compiler, "main.c", "twice.a", "many.a", "-lm", "-pthread", "-Wl,--fatal-warnings"]
    subprocess.run(link, cwd=tmp_path, check=True)
    assert subprocess.check_output([*emulator, tmp_path / "a.out"], text=True) == "4 15001"

    symbols = subprocess.check_output(["nm", "-g", "--defined-only", "-j", tmp_path / "many.a"], text=True).split()
    assert "many_run" in symbols and all(name.startswith("many_") for name in symbols)
    with pytest.raises(tensorkiln.Error, match="static library"):
        tensorkiln.load(tmp_path / "many.a")
