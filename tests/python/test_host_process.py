"""Compiling and loading leave the process that does them unharmed, whatever becomes of the files."""

import ctypes
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import command
import small_models
import tensorkiln

#: Its weights are enough for several threads to copy.
SIDE = 2500


def in_new_process(function: str, *arguments: object, prefix: tuple[str, ...] = ()) -> None:
    code = f"from test_host_process import *; {function}(*{arguments!r})"
    subprocess.run([*prefix, sys.executable, "-c", code], cwd=Path(__file__).parent, check=True, timeout=300)


def compile_product(weight: float, path: Path | None = None) -> tensorkiln.Model:
    weights = np.tile(np.arange(SIDE, dtype=np.float32) * weight, (SIDE, 1))
    graph = f"(float[1, {SIDE}] x) => (float[1, {SIDE}] y) {{ y = MatMul(x, w) }}"
    return tensorkiln.compile(small_models.parse(graph, w=weights), path)


def check_product(model: tensorkiln.Model, weight: float) -> None:
    y = model.run({"x": np.ones((1, SIDE), np.float32)})["y"]
    np.testing.assert_array_equal(y[0], np.arange(SIDE) * weight * SIDE)


def write_into_a_loaded_library(folder: str) -> None:
    live, new = Path(folder, "live.so"), Path(folder, "new.so")
    compile_product(1, live)
    compile_product(2, new)
    first = tensorkiln.load(live)
    shutil.copyfile(new, live)
    second = tensorkiln.load(live)
    live.write_bytes(b"")
    check_product(first, 1)
    check_product(second, 2)


def test_a_loaded_library_outlives_its_files_contents(tmp_path: Path) -> None:
    in_new_process("write_into_a_loaded_library", str(tmp_path))


def run_from(folder: str) -> None:
    check_product(compile_product(1), 1)
    check_product(compile_product(2, Path(folder, "model.so")), 2)
    with pytest.raises(OSError, match="failed to map"):
        ctypes.CDLL(f"{folder}/model.so")


def test_a_folder_that_is_mounted_noexec_will_do(tmp_path: Path) -> None:
    script = 'mount -t tmpfs -o noexec none "$0" && TMPDIR="$0" exec "$@"'
    prefix = ("unshare", "--map-root-user", "--mount", "sh", "-c", script, str(tmp_path))
    if subprocess.run([*prefix, "true"], capture_output=True).returncode != 0:
        pytest.skip("this system gives no private mounts")
    in_new_process("run_from", str(tmp_path), prefix=prefix)


def signal_handlers() -> list[int]:
    """As the kernel has them: Python's own record does not show what a library has installed."""
    actions = {number: (ctypes.c_uint64 * 32)() for number in signal.valid_signals()}
    assert all(ctypes.CDLL(None).sigaction(number, None, action) == 0 for number, action in actions.items())
    return [action[0] for action in actions.values()]


def compile_every_way(folder: str) -> None:
    signal.signal(signal.SIGUSR1, lambda *_: None)
    before = signal_handlers()
    # It is large enough to be folded by Halide's JIT.
    folded = small_models.parse(
        "(float x) => (float[n] y) { e = Exp(w) y = Add(x, e) }", w=np.ones(1 << 22, np.float32)
    )
    tensorkiln.compile(folded).run({"x": 1})
    for name, target in {"model.a": "native", "arm.so": "aarch64", "cuda.so": "cuda"}.items():
        tensorkiln.compile(small_models.adder(), Path(folder, name), target=target)
    assert signal_handlers() == before


def test_compiling_installs_no_signal_handler(tmp_path: Path) -> None:
    in_new_process("compile_every_way", str(tmp_path))


def test_the_kernel_cache_keeps_to_its_limit(tmp_path: Path) -> None:
    def entries_after(size: int, limit: str) -> int:
        model = command.saved(small_models.scaler(2, size), str(tmp_path / "model.onnx"))
        command.run("compile", model, "-o", tmp_path / "m.so", KILN_CACHE=str(tmp_path / "cache"), KILN_CACHE_MB=limit)
        return len(list((tmp_path / "cache").iterdir()))

    assert [entries_after(3, ""), entries_after(4, "1"), entries_after(5, "0")] == [1, 2, 0]
    refusal = command.run("compile", tmp_path / "model.onnx", "-o", tmp_path / "m.so", status=1, KILN_CACHE_MB="2 GB")
    assert "whole number of megabytes" in refusal.stderr
