"""What an accelerator takes, how that is reported and controlled, and the example accelerator."""

import json
import re
import subprocess
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx.parser
import onnxruntime
import pytest

import tensorkiln
from node_graph import Array, NodeGraph

BUILD = Path(__file__).resolve().parents[2] / "build"
SCRATCHPAD = ("--plugin", BUILD / "scratchpad.so", "--target", "scratchpad")


def normal(*shape: int) -> Array:
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def kiln(*arguments: str | Path, status: int = 0) -> str:
    done = subprocess.run([BUILD / "kiln", *arguments], capture_output=True, text=True, check=False)
    assert done.returncode == status, done.stderr
    return done.stderr if status else done.stdout


def saved(graph: NodeGraph, folder: Path) -> Path:
    onnx.save(graph.model(), folder / "model.onnx")
    return folder / "model.onnx"


def layers_by_node(report: dict[str, Any]) -> dict[str, Any]:
    """A node's heaviest layer."""
    layers = sorted(report["layers"], key=lambda layer: (layer["eligible"], layer["flops"]))
    return {node["name"]: layer for layer in layers for node in layer["nodes"]}


@pytest.fixture
def separable(tmp_path: Path) -> Path:
    """Conv_0 is dense, and Conv_2 depthwise."""
    graph = NodeGraph()
    features = graph("Relu", graph("Conv", graph.input("x", normal(1, 32, 4, 8)), normal(32, 32, 1, 1)))
    graph("Conv", features, normal(32, 1, 3, 3), group=32, pads=[1, 1, 1, 1])
    return saved(graph, tmp_path)


def test_the_report_in_each_format(separable: Path, tmp_path: Path) -> None:
    reports = [f"--offload-report={tmp_path / name}" for name in ("r.json", "r.txt", "r.dot")]
    printed = kiln("compile", separable, "-o", tmp_path / "m.so", "--target", "amx-sim", *reports)
    reason = "conv on amx-sim needs groups = 1, but groups = 32"
    assert f'left on the CPU:\n  "Conv_2" (Conv): {reason}' in printed

    report = json.loads((tmp_path / "r.json").read_text())
    dense, depthwise = (layers_by_node(report)[name] for name in ("Conv_0", "Conv_2"))
    assert (dense["device"], dense["intrinsic"], dense["flops"]) == ("accelerator", "tdpbf16ps", 2 * 32**3)
    assert dense["fused_nodes"] == [{"name": "Relu_1", "op_type": "Relu"}]
    assert [(one["from"], one["count"], one["bytes"]) for one in dense["copies"]] == [
        ("main memory", 4, 4096),
        ("tiles", 4, 4096),
    ]
    assert (depthwise["device"], depthwise["reason"], depthwise["inputs"]) == ("cpu", reason, [dense["id"]])
    assert report["matrix_flops"]["share"] == 1
    assert report["flops"]["share"] == pytest.approx(64 / (64 + 1 + 18))
    assert json.loads(kiln("inspect", separable, "--target", "amx-sim", "--json"))["offload"] == report

    assert 'on the accelerator:\n  "Conv_0" (Conv): tdpbf16ps [65,536 FLOPs]' in (tmp_path / "r.txt").read_text()
    drawing = subprocess.run(["dot", "-Tsvg", tmp_path / "r.dot"], check=True, capture_output=True, text=True).stdout
    assert drawing.count('fill="palegreen"') == drawing.count('fill="lightcoral"') == 1


def test_a_layer_never_stays_behind_silently(separable: Path, tmp_path: Path) -> None:
    with pytest.warns(RuntimeWarning, match='1 layer stays on the CPU\n.*"Conv_2".*groups = 32'):
        tensorkiln.compile(separable, target="amx-sim")
    with pytest.raises(tensorkiln.Error, match='require-offload forbids\n.*"Conv_2".*groups = 32'):
        tensorkiln.compile(separable, tmp_path / "m.so", target="amx-sim", require_offload=True)
    assert not (tmp_path / "m.so").exists()
    with pytest.raises(tensorkiln.Error, match="the pass partition is disabled"):
        tensorkiln.compile(separable, target="amx-sim", require_offload=True, disabled_passes=["partition"])


def test_kept_nodes_compute_in_float32(separable: Path, tmp_path: Path) -> None:
    feeds = {"x": normal(1, 32, 4, 8)}

    def error_keeping(*nodes: str) -> float:
        options: dict[str, Any] = {"require_offload": True, "keep_on_cpu": nodes, "offload_report": tmp_path / "r.json"}
        [got] = tensorkiln.compile(separable, target="amx-sim", **options).run(feeds).values()
        return float(np.abs(got - onnxruntime.InferenceSession(separable).run(None, feeds)[0]).max())

    assert error_keeping("Conv_2") > 1e-2
    assert error_keeping("Conv_0", "Conv_2") < 1e-4
    assert layers_by_node(json.loads((tmp_path / "r.json").read_text()))["Conv_0"]["reason"] == "named in --keep-on-cpu"


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--target amx-sim --keep-on-cpu Conv_7", 'names "Conv_7", but no node'),
        ("--require-offload", "--require-offload needs an accelerator"),
        ("--target amx-sim --target amx", "both amx-sim and amx"),
        ("--target scratchpad", "the accelerators are amx, amx-sim; --plugin adds others"),
        ("--target amx-sim --offload-report {}/m.h", "the offload report would replace"),
    ],
)
def test_misused_options(separable: Path, tmp_path: Path, flags: str, message: str) -> None:
    assert message in kiln("compile", separable, "-o", tmp_path / "m.so", *flags.format(tmp_path).split(), status=1)


def test_a_library_falls_back_to_its_other_target(separable: Path) -> None:
    model = tensorkiln.compile(separable, target=["x86-64-v2", "amx"], keep_on_cpu=["Conv_2"])
    feeds = {"x": normal(1, 32, 4, 8)}
    [got] = model.run(feeds).values()
    np.testing.assert_allclose(got, onnxruntime.InferenceSession(separable).run(None, feeds)[0], atol=0.5)


def test_layers_in_a_branch_are_offloaded(tmp_path: Path) -> None:
    model = onnx.parser.parse_model("""<ir_version: 9, opset_import: ["": 18]> g (float[2, 2] x, bool c) => (float[2, 2] y) {
        y = If <then_branch = a () => (float[2, 2] p) { p = MatMul(x, x) }, else_branch = b () => (float[2, 2] q) { q = Neg(x) }> (c)
    }""")  # noqa: E501
    compiled = tensorkiln.compile(model, target="amx-sim", offload_report=tmp_path / "r.json", disabled_passes=["fuse"])
    assert compiled.run({"x": np.ones((2, 2), np.float32), "c": np.array(True)})["y"].tolist() == [[2, 2], [2, 2]]
    assert json.loads((tmp_path / "r.json").read_text())["matrix_flops"] == {"offloaded": 16, "total": 16, "share": 1}


def test_the_scratchpad_runs_what_it_accepts_and_explains_the_rest(tmp_path: Path) -> None:
    def scales(height: float, width: float) -> Array:
        return np.array([1, 1, height, width], np.float32)

    graph = NodeGraph()
    x = graph("Conv", graph.input("x", normal(2, 5, 9, 7)), normal(20, 5, 3, 3), normal(20), pads=[1, 1, 1, 1])
    graph("Relu", graph("Resize", x, "", scales(3, 3)))
    graph("Resize", x, "", scales(2, 3))
    graph("Resize", x, "", scales(2, 2), mode="linear")
    graph("Conv", x, normal(4, 20, 1, 1), strides=[3, 3])
    graph("MatMul", graph.input("a", normal(70, 50)), graph.input("b", normal(50, 90)))
    model = saved(graph, tmp_path)
    report = json.loads(kiln("compile", model, "-o", tmp_path / "m.so", *SCRATCHPAD, "--json"))["offload"]

    expected = onnxruntime.InferenceSession(model).run(None, graph.feeds)
    for got, want in zip(tensorkiln.load(tmp_path / "m.so").run(graph.feeds).values(), expected, strict=True):
        np.testing.assert_allclose(got, want, rtol=1e-5, atol=1e-4)
    layers = layers_by_node(report)
    assert [layers[name]["intrinsic"] for name in ("Conv_0", "Resize_1", "MatMul_6")] == ["gemm", "dma_in", "gemm"]
    # 126 pixels of 20 channels are 8 x 2 tiles, and each comes back 9 times.
    assert {one["intrinsic"]: one["count"] for one in layers["Resize_1"]["copies"]} == {"dma_in": 16, "dma_out": 144}
    assert layers["Resize_3"]["device"] == "cpu"
    assert re.search(r"the same scale on H and W; the scales are .*2.*3", layers["Resize_3"]["reason"])
    assert "needs the mode nearest, but the mode is linear" in layers["Resize_4"]["reason"]
    assert "needs stride <= 2, but stride = 3" in layers["Conv_5"]["reason"]


class TestSchedules:
    @pytest.fixture(autouse=True)
    def _product(self, tmp_path: Path) -> None:
        graph = NodeGraph()
        graph("MatMul", graph.input("x", normal(64, 64)), normal(64, 64))
        self.model = saved(graph, tmp_path)
        self.trace = kiln("schedule", self.model, "--target", "amx-sim", "--kernel", "MatMul_0")

    def compile_with(self, pattern: str, replacement: str, status: int = 1) -> str:
        edited, count = re.subn(pattern, replacement, self.trace, flags=re.MULTILINE)
        assert count > 0
        path = self.model.with_name("edited.txt")
        path.write_text(edited)
        flags = ("--target", "amx-sim", "--schedules", path)
        return kiln("compile", self.model, "-o", self.model.with_suffix(".so"), *flags, status=status)

    def test_overflow(self) -> None:
        message = self.compile_with("knob column_tiles = 2", "knob column_tiles = 3")
        assert "11,264 bytes are needed, and 8,192 are available" in message
        assert "sum takes 6,144" in message and "edited.txt:" in message
        assert not self.model.with_suffix(".so").exists()

    def test_the_report_counts_the_copies_of_the_schedule_in_use(self) -> None:
        assert "32 copies, 32,768 bytes, from main memory" in self.compile_with("^algorithm", "algorithm", status=0)
        assert "48 copies, 49,152 bytes, from main" in self.compile_with("row_tiles = 2", "row_tiles = 1", status=0)

    @pytest.mark.parametrize(
        ("pattern", "replacement", "message"),
        [
            ("m with tdpbf16ps", "n with tdpbf16ps", "the nest has 3 loops (n < 16, k < 16, p < 2)"),
            ("m with tdpbf16ps", "m with tdpbf16", 'amx-sim has no intrinsic "tdpbf16"'),
            ("^sum: tensorize.*", "", 'its schedule never uses "tdpbf16ps"'),
            ("with tilezero_f32", "with tilezero_i32", "it has 0 (f32) where the intrinsic has 0 (i32)"),
            ("^result: tensorize.*", "", '"sum" is in the on-chip memory "tiles", but the CPU reads it'),
            ("^left_tile: store_in.*", "", '"left_tile" is in main memory, and the operand "tile" in "tiles"'),
            ("^sum: unroll.*", "", 'the address of "sum" changes as the loops run'),
            ("^result: unroll i j", "result: unroll j\nresult: parallel i", "each thread has its own accelerator"),
        ],
    )
    def test_faults(self, pattern: str, replacement: str, message: str) -> None:
        assert message in self.compile_with(pattern, replacement)
