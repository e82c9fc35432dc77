"""Libraries for aarch64: run under qemu, and read back as instructions."""

import re
import subprocess
import sys
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import pytest

import small_models
import tensorkiln
from node_graph import NodeGraph

ARM_LOOPS = Path(__file__).resolve().parents[2] / "scripts/arm_loops.py"
RANDOM = np.random.default_rng(0)


def normal(*shape: int) -> Any:
    return RANDOM.normal(size=shape).astype(np.float32)


def weights(*shape: int) -> Any:
    return normal(*shape) / np.float32(np.sqrt(np.prod(shape[1:])))


def products() -> NodeGraph:
    """One layer for each template, and for each way of unrolling a reduction."""
    g = NodeGraph()
    stem = g("Conv", g.input("image", normal(1, 3, 56, 56)), weights(32, 3, 7, 7), strides=[2, 2], pads=[3] * 4)
    winograd = g("Conv", g("Relu", stem), weights(64, 32, 3, 3), pads=[1] * 4)
    depthwise = g("Conv", winograd, weights(64, 1, 3, 3), pads=[1] * 4, strides=[2, 2], group=64)
    pointwise = g("Conv", depthwise, weights(38, 64, 1, 1))
    g("Conv", pointwise, weights(24, 38, 3, 3), dilations=[2, 2])
    g(
        "MatMul",
        g.input("left", normal(2, 20, 23), [2, 20, "depth"]),
        g.input("right", normal(2, 23, 32), [2, "depth", 32]),
    )
    g("Conv", g.input("strip", normal(1, 1, 5, 30), [1, 1, 5, "width"]), weights(16, 1, 3, 3), pads=[1] * 4)
    g("MatMul", g.input("row", normal(1, 64)), normal(64, 100) / 8)
    return g


@pytest.fixture(scope="module")
def library(tmp_path_factory: pytest.TempPathFactory) -> Path:
    path = tmp_path_factory.mktemp("arm") / "model.so"
    tensorkiln.compile(products().model(), path, target="neoverse-n1")
    return path


def test_products_match_onnx_runtime(tmp_path: Path) -> None:
    graph = products()
    tensorkiln.compile(graph.model(), tmp_path / "model.so", target="neoverse-n1")
    model = tensorkiln.load(tmp_path / "model.so", threads=2, on="qemu")
    session = onnxruntime.InferenceSession(graph.model().SerializeToString())
    for depth in (1, 4, 23):
        feeds = graph.feeds | {
            "left": normal(2, 20, depth),
            "right": normal(2, depth, 32),
            "strip": normal(1, 1, 5, depth),
        }
        for got, want in zip(model.run(feeds).values(), session.run(None, feeds), strict=True):
            np.testing.assert_allclose(got, want, rtol=0, atol=2e-4)


def rate_loops(library: Path, cpu: str) -> subprocess.CompletedProcess[str]:
    return subprocess.run([sys.executable, ARM_LOOPS, "--cpu", cpu, library], capture_output=True, text=True)


@pytest.mark.parametrize(("target", "cpu"), [("neoverse-n1", "neoverse-n1"), ("aarch64", "cortex-a76")])
def test_inner_loops_do_not_spill_and_near_the_peak(tmp_path: Path, target: str, cpu: str) -> None:
    tensorkiln.compile(products().model(), tmp_path / "model.so", target=target)
    done = rate_loops(tmp_path / "model.so", cpu)
    assert done.returncode == 0, done.stdout + done.stderr
    counts = dict(re.findall(r": ([a-z ]+): (\d+) loops, 0 spills", done.stdout))
    assert int(counts["tile"]) >= 5 and {"one row", "depthwise"} <= counts.keys(), done.stdout


@pytest.mark.parametrize(("body", "verdict"), [("ldr q1, [sp, #16]\n", "1 spills"), ("", "0 spills, [1-7][0-9]%")])
def test_a_bad_loop_fails_the_check(tmp_path: Path, body: str, verdict: str) -> None:
    body += "".join(f"fmla v{i}.4s, v1.4s, v2.s[0]\n" for i in (range(4, 28) if body else [4, 4]))
    (tmp_path / "bad.s").write_text(f"kiln_pipeline:\nnop\n1:\n{body}subs x0, x0, #1\nb.ne 1b\nret\n")
    subprocess.run(["clang-22", "--target=aarch64-linux-gnu", "-c", "bad.s"], cwd=tmp_path, check=True)
    done = rate_loops(tmp_path / "bad.o", "neoverse-n1")
    assert done.returncode == 1 and re.search(f"FAILED.*{verdict}", done.stdout), done.stdout + done.stderr


def test_one_load_feeds_four_steps(library: Path) -> None:
    code = subprocess.run(["llvm-objdump-22", "-d", library], capture_output=True, text=True, check=True).stdout
    uses = [len(re.findall(rf"fmla.*\.s\[{lane}\]", code)) for lane in range(4)]
    assert min(uses) > sum(uses) / 8, uses


def test_segments_suit_64_kb_pages_and_weights_come_last(library: Path) -> None:
    headers = subprocess.run(["readelf", "-lW", library], capture_output=True, text=True, check=True).stdout
    page = 1 << 16
    rows = [line.split() for line in headers.splitlines() if " LOAD " in line]
    end = 0
    for offset, address, size, alignment in ([int(row[i], 16) for i in (1, 2, 5, -1)] for row in rows):
        assert alignment == page and (address - offset) % page == 0 and address // page * page >= end
        end = address + size
    assert address % page == 0 and rows[-1][-2] == "R" and size > 100_000


@pytest.mark.parametrize(
    ("targets", "cpu", "message"),
    [
        (["aarch64"], "cortex-a53", None),
        (["aarch64", "neoverse-v1", "aarch64+dotprod"], "cortex-a53", None),
        (["aarch64+dotprod+i8mm+fp16"], "max", None),
        (["cortex-a76"], "cortex-a53", r"compiled for cortex-a76.* lacks dotprod.*fp16.*\n.*--target aarch64$"),
        (["aarch64+i8mm"], "cortex-a76", r"lacks i8mm.*\n.*--target aarch64\+dotprod\+fp16$"),
    ],
)
def test_a_library_runs_or_says_what_the_cpu_lacks(
    tmp_path: Path, monkeypatch: pytest.MonkeyPatch, targets: list[str], cpu: str, message: str | None
) -> None:
    monkeypatch.setenv("QEMU_CPU", cpu)
    tensorkiln.compile(small_models.scaler(2), tmp_path / "model.so", target=targets)
    feeds = {"x": np.array([2**-140, 1, -3], np.float32)}
    if message is None:
        assert tensorkiln.load(tmp_path / "model.so", on="qemu").run(feeds)["y"].tolist() == [2**-139, 2, -6]
    else:
        with pytest.raises(tensorkiln.Error, match=message):
            tensorkiln.load(tmp_path / "model.so", on="qemu").run(feeds)


def test_this_machine_refuses_an_arm_library(library: Path) -> None:
    with pytest.raises(tensorkiln.Error, match="compiled for aarch64, and this machine is x86-64"):
        tensorkiln.load(library)


def test_a_library_has_one_architecture() -> None:
    with pytest.raises(tensorkiln.Error, match="both x86-64-v3 and aarch64"):
        tensorkiln.compile(small_models.scaler(2), target=["x86-64-v3", "aarch64"])
