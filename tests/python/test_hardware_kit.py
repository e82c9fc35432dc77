"""scripts/hardware-kit, and the script that it puts in the kit."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import pytest

from command import ROOT
from cuda_simulator import CudaSimulator
from node_graph import NodeGraph
from small_models import parse

PLAIN, CUDA, ARM, ROUNDING = "x86-64-v2", "x86-64-v2+cuda", "aarch64", "amx-sim"


def write_kit(*arguments: str | Path) -> subprocess.CompletedProcess[str]:
    return subprocess.run([ROOT / "scripts/hardware-kit", *arguments], capture_output=True, text=True)


def run_kit(kit: Path, *arguments: str, **environment: str) -> dict[str, Any]:
    command = [sys.executable, kit / "run.py", "--seconds", "0", *arguments]
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | environment)
    report = json.loads((kit / "report.json").read_text())
    assert done.returncode == (0 if report["passed"] else 1), done.stderr
    return report


def statuses(report: dict[str, Any], model: str = "net") -> dict[str, str]:
    return {target: result["status"] for target, result in report["models"][model]["libraries"].items()}


@pytest.fixture(scope="module")
def original(tmp_path_factory: pytest.TempPathFactory) -> Path:
    folder = tmp_path_factory.mktemp("hardware_kit")
    weights = np.random.default_rng(0).standard_normal((40, 24), np.float32)
    onnx.save(parse("(float[n, 40] x) => (float[n, 24] y) { y = MatMul(x, w) }", w=weights), folder / "net.onnx")
    done = write_kit(
        folder / "kit", f"{folder}/net.onnx@x=9x40", *(f"--target={x}" for x in (PLAIN, CUDA, ARM, ROUNDING))
    )
    assert done.returncode == 0, done.stderr
    return folder / "kit"


@pytest.fixture
def kit(original: Path, tmp_path: Path) -> Path:
    return shutil.copytree(original, tmp_path / "a kit")


def test_the_built_in_models_pass(tmp_path: Path) -> None:
    assert write_kit(tmp_path, "--target", "native").returncode == 0
    report = run_kit(tmp_path)
    assert [statuses(report, model) for model in report["models"]] == [{"native": "passed"}] * 6


def test_it_runs_what_it_can_and_needs_only_numpy(kit: Path, cuda_simulator: CudaSimulator, tmp_path: Path) -> None:
    for package in ("onnx", "onnxruntime", "tensorkiln", "torch"):
        (tmp_path / f"{package}.py").write_text("raise ImportError")
    report = run_kit(kit, "--seconds", "0.01", PYTHONPATH=str(tmp_path), **cuda_simulator.environment())
    assert report["passed"]
    assert statuses(report) == {PLAIN: "passed", CUDA: "passed", ARM: "skipped", ROUNDING: "passed"}
    libraries = report["models"]["net"]["libraries"]
    assert libraries[CUDA]["gpu"].startswith("Simulated") and libraries[CUDA]["kernels"][0]["flops"] == 2 * 9 * 40 * 24
    assert libraries[PLAIN]["milliseconds"] > 0 and "milliseconds" not in libraries[ROUNDING]
    assert libraries[PLAIN]["relative_error"] < 1e-6 < 1e-3 < libraries[ROUNDING]["relative_error"]


def test_onnx_runtime_is_checked_and_timed(kit: Path) -> None:
    peer = run_kit(kit, "--target", PLAIN, "--seconds", "0.01")["models"]["net"]["peers"]["onnxruntime cpu"]
    assert peer["status"] == "passed" and peer["milliseconds"] > 0


def test_one_altered_value_fails_every_library(kit: Path) -> None:
    expected = np.load(kit / "net/expected_0_0.npy")
    expected[3, 5] += 0.5
    np.save(kit / "net/expected_0_0.npy", expected)
    report = run_kit(kit, "--target", PLAIN, "--target", ROUNDING)
    assert statuses(report) == {PLAIN: "failed", ROUNDING: "failed"}
    assert all("1 of 216 values differ; at [3, 5]" in fault for fault in report["faults"])


def test_a_crash_is_one_failure(kit: Path) -> None:
    source = "__attribute__((constructor)) static void crash(void) { __builtin_trap(); }"
    subprocess.run(
        ["clang-22", "-shared", "-xc", "-", "-o", kit / f"net/{PLAIN}.so"], input=source.encode(), check=True
    )
    report = run_kit(kit, "--target", PLAIN, "--target", ROUNDING)
    assert statuses(report) == {PLAIN: "failed", ROUNDING: "passed"}
    assert "Illegal instruction" in report["faults"][0]


def test_a_missing_gpu_is_a_skip_and_refused_code_a_failure(kit: Path, cuda_simulator: CudaSimulator) -> None:
    report = run_kit(kit, "--target", CUDA, **cuda_simulator.environment(devices=0))
    assert "finds no GPU" in report["models"]["net"]["libraries"][CUDA]["reason"]
    assert report["faults"] == [f"{CUDA} cannot run on this machine"]
    library = kit / f"net/{CUDA}.so"
    library.write_bytes(library.read_bytes().replace(b"fma.rn", b"fmx.rn"))
    assert statuses(run_kit(kit, "--target", CUDA, **cuda_simulator.environment())) == {CUDA: "failed"}


def test_a_kit_of_which_nothing_runs_has_not_passed(tmp_path: Path) -> None:
    assert write_kit(tmp_path, "suppression", "--target", ARM).returncode == 0
    assert run_kit(tmp_path)["faults"] == ["no library can run on this machine"]


def test_a_refusal_leaves_every_file_as_it_was(original: Path, tmp_path: Path) -> None:
    model = original.parent / "net.onnx"
    for arguments, words in [
        ([original], "is not an empty folder"),
        ([tmp_path / "kit", model], 'the input "x" has open sizes'),
        ([tmp_path / "kit", f"{model}@z=1x40"], 'there is no input "z"'),
        ([tmp_path / "kit", "suppression", "--target", "cudda"], "cudda"),
        ([tmp_path / "kit", "--target", "wasm32"], "a kit runs on Linux"),
    ]:
        done = write_kit(*arguments)
        assert done.returncode == 1 and words in done.stderr and "Traceback" not in done.stderr
    assert list(tmp_path.iterdir()) == [] and (original / "kit.json").exists()


@pytest.mark.parametrize("is_dynamic", [True, False])
def test_a_quantized_model_passes_by_its_norm_and_can_still_fail(tmp_path: Path, is_dynamic: bool) -> None:
    g, random = NodeGraph(), np.random.default_rng(0)
    x = g.input("x", np.zeros((256, 128), np.float32))
    for _ in range(6):
        if is_dynamic:
            codes, scale, zero = g.multi("DynamicQuantizeLinear", 3, x)
        else:
            scale, zero = np.float32(0.0079), np.uint8(128)
            codes = g("QuantizeLinear", x, scale, zero)
        sums = g("MatMulInteger", codes, random.integers(-60, 60, (128, 128), np.int8), zero)
        x = g("Tanh", g("Mul", g("Cast", sums, to=onnx.TensorProto.FLOAT), g("Div", scale, np.float32(300))))
    model = g.model()
    model.graph.ClearField("output")
    model.graph.output.append(onnx.helper.make_tensor_value_info(x, onnx.TensorProto.FLOAT, [256, 128]))
    onnx.save(model, tmp_path / "net.onnx")
    assert write_kit(tmp_path / "kit", tmp_path / "net.onnx", "--target", "native").returncode == 0
    assert run_kit(tmp_path / "kit")["passed"]
    [expected] = (tmp_path / "kit").rglob("expected_*.npy")
    np.save(expected, np.load(expected) * np.float32(1.2))
    assert not run_kit(tmp_path / "kit")["passed"]
