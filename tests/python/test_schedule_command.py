"""`kiln schedule`, and replaying what it prints."""

import re
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest

import small_models
import tensorkiln
from test_cli import DIGITS, KILN, kiln, kiln_json

MODEL = DIGITS / "model.onnx"
STORED = Path(__file__).parent / "data/schedules_version_1.txt"


def predictions(library):
    return tensorkiln.load(library).run({"image": np.load(DIGITS / "images.npy")})["probabilities"]


def compile_with(tmp_path, text, model=MODEL):
    (tmp_path / "edit.txt").write_text(text)
    command = [KILN, "compile", model, "-o", tmp_path / "edited.so", "--schedules", tmp_path / "edit.txt"]
    return subprocess.run(command, capture_output=True, text=True)


@pytest.fixture(scope="module")
def dense():
    return kiln("schedule", MODEL, "--kernel", "/0/0.8/Gemm")


def test_the_list_shares_out_the_whole_time():
    report = kiln_json("schedule", MODEL, "--threads", "1")
    assert report["share_of"] == "time"
    assert sum(kernel["share"] for kernel in report["kernels"]) == pytest.approx(1)
    assert all(kernel["ms"] > 0 for kernel in report["kernels"])


def test_a_model_that_cannot_run_here_is_listed_by_arithmetic():
    command = [KILN, "schedule", MODEL, "--target", "aarch64", "--shape", "image=1x1x8x8"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "shares are of the arithmetic" in result.stderr
    assert "/0/0.3/Conv" in result.stdout.splitlines()[1]


@pytest.mark.parametrize(
    ("view", "expected"), [("compute", "sum["), ("loops", "vectorized lane"), ("llvm", "define "), ("asm", "kernel:")]
)
def test_each_view(view, expected):
    assert expected in kiln("schedule", MODEL, "--kernel", "1", "--show", view)


def test_an_edited_trace_changes_the_loops_and_not_the_result(tmp_path, dense):
    edited = re.sub(r"sum: split k by \d+", "sum: split k by 2", dense).replace("sum: unroll step\n", "")
    result = compile_with(tmp_path, edited)
    assert (result.returncode, result.stderr) == (0, "")
    loops = kiln("schedule", MODEL, "--kernel", "/0/0.8/Gemm", "--show", "loops", "--schedules", tmp_path / "edit.txt")
    assert "for step < 2" in loops
    kiln("compile", MODEL, "-o", tmp_path / "default.so")
    assert (tmp_path / "edited.so").read_bytes() != (tmp_path / "default.so").read_bytes()
    np.testing.assert_allclose(predictions(tmp_path / "edited.so"), predictions(tmp_path / "default.so"), atol=1e-6)


@pytest.mark.parametrize(
    ("line", "column", "reason"),
    [
        ("sum: parallel steps", 15, "would race"),
        ("out: unroll colum", 13, 'no loop "colum"'),
        ("sum: store_in scratchpad", 15, "scratchpad"),
        ("sum: tensorize steps with gemm", 27, "gemm"),
    ],
)
def test_a_wrong_step_is_located_and_the_old_library_stays(tmp_path, dense, line, column, reason):
    (tmp_path / "edited.so").write_text("earlier")
    result = compile_with(tmp_path, f"{dense}{line}\n")
    assert result.returncode == 1
    assert f"edit.txt:{len(dense.splitlines()) + 1}:{column}" in result.stderr
    assert reason in result.stderr
    assert (tmp_path / "edited.so").read_text() == "earlier"


def test_a_schedule_that_is_not_used_is_reported(tmp_path, dense):
    for text, reason in [
        (re.sub(r"\nkernel \w+", "\nkernel 0123", dense), "no such kernel"),
        (re.sub(r"(\nkernel \w+) for .*", r"\1 for aarch64", dense), 'it is for "aarch64"'),
    ]:
        result = compile_with(tmp_path, text)
        assert result.returncode == 0
        assert result.stderr.startswith("warning: this schedule is not used")
        assert reason in result.stderr


def test_python_replays_a_file_too(tmp_path, dense):
    (tmp_path / "edit.txt").write_text(dense + "sum: parallel steps\n")
    with pytest.raises(tensorkiln.Error, match="would race"):
        tensorkiln.compile(MODEL, schedules=tmp_path / "edit.txt")


def test_kernels_are_those_of_a_library_with_its_preprocessing(tmp_path: Path) -> None:
    graph = "(float[1, 3, h, w] x) => (float[1, 8, ?, ?] y) { y = Conv(x, k) }"
    onnx.save(small_models.parse(graph, k=np.ones((8, 3, 3, 3), np.float32)), tmp_path / "net.onnx")
    flags: list[str | Path] = [tmp_path / "net.onnx", "--preprocess", "imagenet"]
    assert any("222" in kernel["result"] for kernel in kiln_json("schedule", *flags)["kernels"])
    (tmp_path / "all.txt").write_text(kiln("schedule", *flags, "--all"), encoding="utf-16")
    command: list[str | Path] = [KILN, "compile", *flags, "-o", "net.so", "--schedules", "all.txt"]
    assert subprocess.run(command, cwd=tmp_path, capture_output=True, check=True).stderr == b""


def test_bad_requests(tmp_path, dense):
    assert "already has a schedule" in compile_with(tmp_path, dense + dense).stderr
    assert "choose from dense" in compile_with(tmp_path, dense.replace("algorithm dense", "algorithm fft")).stderr
    assert "cannot read the schedules" in kiln("schedule", MODEL, "--schedules", tmp_path / "absent", status=1)
    assert "cannot read the schedules" in kiln("schedule", MODEL, "--schedules", tmp_path, status=1)
    assert 'node "99"' in kiln("schedule", MODEL, "--kernel", "99", status=1)
    assert "--show needs" in kiln("schedule", MODEL, "--show", "asm", status=2)


def test_a_name_cannot_leave_its_comment(tmp_path):
    model = small_models.scaler(2.0)
    model.graph.node[0].name = "x\nout: parallel nothing"
    onnx.save(model, tmp_path / "model.onnx")
    text = kiln("schedule", tmp_path / "model.onnx", "--all")
    assert compile_with(tmp_path, text, tmp_path / "model.onnx").returncode == 0


def test_schedules_of_version_1_still_find_their_kernels(tmp_path):
    flags = ["--target", "x86-64-v2", "--shape", "image=8x1x8x8", "--schedules", STORED]
    kiln("compile", MODEL, "-o", tmp_path / "model.so", *flags)
    assert list(predictions(tmp_path / "model.so").argmax(1)) == list(np.load(DIGITS / "labels.npy"))
