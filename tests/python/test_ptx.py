"""The PTX of CUDA libraries, as NVIDIA's assembler sees it."""

import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import tensorkiln
from node_graph import Array, NodeGraph

CHECK_PTX = Path(__file__).resolve().parents[2] / "scripts/check_ptx.py"


def check_ptx(*arguments: str | Path, status: int = 0) -> str:
    done = subprocess.run([sys.executable, CHECK_PTX, *arguments], capture_output=True, text=True)
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout


def zeros(*shape: int) -> Array:
    return np.zeros(shape, np.float32)


def save(g: NodeGraph, folder: Path) -> Path:
    (folder / "model.onnx").write_bytes(g.model().SerializeToString())
    return folder / "model.onnx"


def test_products_assemble_without_spills(tmp_path: Path) -> None:
    random = np.random.default_rng(0)
    g = NodeGraph()
    weights = random.normal(size=(64, 32, 3, 3)).astype(np.float32)
    g("Sigmoid", g("Conv", g.input("image", zeros(1, 32, 40, 40)), weights, pads=[1, 1, 1, 1]))
    g("MatMul", g.input("rows", zeros(1, 96), ["n", 96]), random.normal(size=(96, 200)).astype(np.float32))
    g("MatMul", g.input("long", zeros(1, 1), [2048, "k"]), g.input("deep", zeros(1, 1), ["k", 2048]))
    report = check_ptx(save(g, tmp_path), "--all")
    for name in ("conv", "matmul"):
        assert (
            len(re.findall(rf"ok +\d+ registers, 0 bytes spilled, 0 on the stack, +[1-9]\d* shared: {name}", report))
            >= 3
        )


def test_rows_at_a_dynamic_stride_are_written_in_wide_words(tmp_path: Path) -> None:
    g = NodeGraph()
    g("LayerNormalization", g.input("x", zeros(1, 1, 384), ["batch", "length", 384]), zeros(384) + 2)
    tensorkiln.compile(g.model(), tmp_path / "model.so", target="cuda")
    assert set(re.findall(rb"st\.global\S*", (tmp_path / "model.so").read_bytes())) == {b"st.global.v4.b32"}


def test_the_oldest_and_newest_ptx_assemble(tmp_path: Path) -> None:
    g = NodeGraph()
    x = g.input("x", zeros(100))
    g("Pow", g("Log", x), g("Sin", x))
    assert check_ptx(save(g, tmp_path), "--sm", "52,72,110,121").count("1 functions") == 4


def library_of(folder: Path, name: str, directives: str, body: str) -> Path:
    head = f".version 6.3\n.target sm_75\n.address_size 64\n.visible .entry {name}(.param .u64 p) {directives}"
    start = ".reg .b64 %p; .reg .b32 %r<100>; ld.param.u64 %p, [p];"
    (folder / "model.so").write_text(f"\0{head} {{ {start} {body} ret; }}\0")
    return folder / "model.so"


@pytest.mark.parametrize(("name", "status"), [("conv_relu_0", 1), ("add_matmul_0", 1), ("softmax_0", 0)])
def test_only_a_product_that_spills_fails_the_check(tmp_path: Path, name: str, status: int) -> None:
    loads = "".join(f"ld.volatile.global.b32 %r{i}, [%p+{4 * i}];" for i in range(100))
    stores = "".join(f"st.volatile.global.b32 [%p], %r{i};" for i in range(100))
    report = check_ptx(library_of(tmp_path, name, ".maxnreg 32", loads + stores), status=status)
    assert re.search(rf"32 registers, [1-9]\d* bytes spilled.*{name}", report), report


def test_bad_ptx_and_no_ptx_fail_the_check(tmp_path: Path) -> None:
    assert "relu_0 did not assemble" in check_ptx(library_of(tmp_path, "relu_0", "", "add.b7 %r0;"), status=1)
    (tmp_path / "model.so").write_bytes(b"\0")
    assert "holds no PTX" in check_ptx(tmp_path / "model.so", status=1)
