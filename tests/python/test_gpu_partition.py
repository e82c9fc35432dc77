"""Models that are shared between the host and a GPU, run through OpenCL, and the report of what runs where."""

import json
import subprocess
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx.parser
import onnxruntime
import pytest

import command
import tensorkiln
from node_graph import Array, Feeds, NodeGraph, assert_same, ints


def parse(graph: str) -> onnx.ModelProto:
    return onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 18]> {graph}')


def normal(*shape: int) -> Array:
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def check(model: onnx.ModelProto, *runs: Feeds, **options: Any) -> tensorkiln.Model:
    """Compiles once, and compares every run with ONNX Runtime's."""
    settings = onnxruntime.SessionOptions()
    settings.log_severity_level = 3
    reference = onnxruntime.InferenceSession(model.SerializeToString(), settings)
    compiled = tensorkiln.compile(model, target="opencl", **options)
    for feeds in runs:
        for (name, got), want in zip(compiled.run(feeds).items(), reference.run(None, feeds), strict=True):
            assert_same(got, want, name, 1e-4, 1e-5)
    return compiled


def detector() -> NodeGraph:
    """MatMul_0 makes boxes, and NonMaxSuppression_3 picks those that Gather_5 gives."""
    graph = NodeGraph()
    boxes = graph("Sigmoid", graph("MatMul", graph.input("x", normal(1, 80, 8)), normal(8, 4)))
    scores = graph("Neg", graph.input("scores", normal(1, 1, 80)))
    kept = graph("NonMaxSuppression", boxes, scores, ints(10), np.array([0.5], np.float32), np.zeros(1, np.float32))
    graph("Gather", boxes, graph("Gather", kept, np.array(2), axis=1), axis=1)
    return graph


@pytest.mark.parametrize("disabled", [[], ["fuse", "views"]])
def test_suppression_between_the_gpu_and_the_outputs(disabled: list[str]) -> None:
    graph = detector()
    nothing_found = graph.feeds | {"scores": np.ones((1, 1, 80), np.float32)}
    check(graph.model(), graph.feeds, nothing_found, graph.feeds, disabled_passes=disabled)


def test_a_layer_whose_size_depends_on_data_runs_on_the_gpu(tmp_path: Path) -> None:
    graph = NodeGraph()
    rows = graph(
        "Compress", graph.input("x", normal(9, 4), ["n", 4]), graph.input("keep", normal(9) > 0, ["n"]), axis=0
    )
    graph("Softmax", graph("MatMul", graph("MatMul", rows, normal(4, 6)), normal(6, 3)))
    runs = [{"x": normal(n, 4), "keep": normal(n) > least} for n, least in [(9, 0), (9, 99), (0, 0), (700, -1)]]
    check(graph.model(), *runs, offload_report=tmp_path / "report.json")
    layers = json.loads((tmp_path / "report.json").read_text())["layers"]
    assert [layer["device"] for layer in layers if layer["operator"] == "matmul"] == ["gpu", "gpu"]


def test_dynamic_shapes_beside_a_fixed_version() -> None:
    model = parse("""g (float[n, 4] x, float[n, 4] z) => (float[?, ?] y, float[?, ?] sums) {
        a = Relu(x)
        b = Neg(z)
        both = Concat <axis = 1> (a, b, x)
        y = Transpose(both)
        axis = Constant <value = int64 {0}> ()
        running = CumSum(both, axis)
        sums = MatMul(y, running) }""")
    runs = [{"x": normal(n, 4), "z": normal(n, 4) + 1} for n in (2, 1, 50, 3)]
    check(model, *runs, shapes={"x": [[2, 4], [7, 4]], "z": [[2, 4], [7, 4]]})


def test_outputs_that_no_kernel_writes() -> None:
    model = parse("""g (float[n, 2] x, float[3] unread) =>
        (float[n, 2] y, float[n, 2] again, float[n, 2] same, float[2] fixed, float[?, 2] tail, float[3] passed)
        <float[2] w = {1, 2}, int64[1] one = {1}, int64[1] end = {1000}> {
        y = Add(x, w)
        again = Identity(y)
        same = Identity(x)
        fixed = Identity(w)
        tail = Slice(y, one, end)
        passed = Identity(unread) }""")
    check(model, *({"x": normal(n, 2), "unread": normal(3)} for n in (3, 0, 1)))


def test_branches_read_values_from_both_sides() -> None:
    model = parse("""g (float[n, 3] x) => (float[?, 3] y) <float zero = {0}, int64[1] one = {1}, int64[1] end = {99}> {
        outer = Neg(x)
        tail = Slice(outer, one, end)
        total = ReduceSum <keepdims = 0> (x)
        c = Less(total, zero)
        chosen = If(c) <then_branch = t () => (a) { e = Exp(tail) a = Concat <axis = 0> (x, e) },
                        else_branch = e () => (b) { b = Identity(tail) }>
        y = Softmax(chosen) }""")
    check(model, *({"x": sign * np.abs(normal(n, 3))} for sign in (1, -1) for n in (4, 1, 0)))


def test_a_loop_multiplies_on_the_gpu_and_grows_what_it_carries() -> None:
    model = parse("""g (int64 trips, bool go, float[n, 2] x, float[2, 2] w) => (float[?, 2] y, float[?, 2, 2] squares) {
        u = Tanh(w)
        y, squares = Loop(trips, go, x) <body = b (int64 i, bool going, float[?, 2] v) =>
                                                  (bool more, float[?, 2] grown, float[2, 2] square) {
            product = MatMul(v, u)
            grown = Concat <axis = 0> (product, u)
            square = MatMul(u, u)
            more = Identity(going) }> }""")
    feeds = {"go": np.array(True), "x": normal(3, 2), "w": normal(2, 2)}
    check(model, *(feeds | {"trips": np.array(trips)} for trips in (3, 1, 20)))


def test_an_index_out_of_range_is_reported_and_the_next_run_works() -> None:
    graph = NodeGraph()
    graph("Gather", normal(5, 3), graph("Abs", graph.input("ids", ints(0, -4))))
    compiled = check(graph.model(), graph.feeds)
    with pytest.raises(tensorkiln.Error, match=r"(?s)index 7 .*Gather_1"):
        compiled.run({"ids": ints(0, 7)})
    np.testing.assert_array_equal(compiled.run(graph.feeds)["Gather_1_0"], normal(5, 3)[[0, 4]])


@pytest.fixture
def detector_file(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> str:
    monkeypatch.chdir(tmp_path)
    np.save("x.npy", detector().feeds["x"])
    np.save("scores.npy", detector().feeds["scores"])
    return command.saved(detector().model())


def test_the_report_says_what_runs_on_the_host(detector_file: str) -> None:
    reports = [f"--offload-report=r.{kind}" for kind in ("json", "txt", "dot")]
    printed = command.run(
        "compile", detector_file, "-o", "m.so", "--target=opencl", "--require-offload", *reports
    ).stdout
    assert "opencl takes 3 of 5 nodes" in printed
    assert "on the host: 1 Gather, 1 NonMaxSuppression\n" in printed
    assert '"NonMaxSuppression_3" (NonMaxSuppression): non_max_suppression runs on the host' in printed

    report = json.loads(Path("r.json").read_text())
    layers = {layer["operator"]: layer for layer in report["layers"]}
    assert (layers["matmul"]["device"], layers["gather"]["device"]) == ("gpu", "cpu")
    assert layers["non_max_suppression"]["host_only"]
    copied = {copies["intrinsic"]: (copies["count"], copies["bytes"]) for copies in report["copies"]}
    assert copied == {"inputs": (2, 4 * 80 * 9), "to_host": (2, 4 * 80 * 5)}
    assert 'on the GPU:\n  "MatMul_0" (MatMul)' in Path("r.txt").read_text()
    assert Path("r.dot").read_text().count("palegreen") == 2


def test_the_report_tells_a_copy_from_the_node_that_needs_it(tmp_path: Path) -> None:
    graph = NodeGraph()
    rows = graph("MatMul", graph.input("x", normal(1, 80, 8)), normal(8, 5))
    boxes = graph("Slice", rows, ints(0), ints(4), ints(2))
    graph("NonMaxSuppression", boxes, graph.input("scores", normal(1, 1, 80)), ints(10))
    tensorkiln.compile(graph.model(), tmp_path / "model.so", target="opencl", offload_report=tmp_path / "report.txt")
    on_gpu = (tmp_path / "report.txt").read_text().partition("on the GPU:\n")[2]
    assert '  a copy for "NonMaxSuppression_2"' in on_gpu and '  "NonMaxSuppression_2"' not in on_gpu


def test_keeping_a_node_on_the_cpu_keeps_its_kernel(detector_file: str) -> None:
    graph = detector()
    check(graph.model(), graph.feeds, keep_on_cpu=["Sigmoid_1"], require_offload=True, offload_report="r.txt")
    assert 'left on the CPU:\n  "MatMul_0" (MatMul): named in --keep-on-cpu' in Path("r.txt").read_text()


def test_without_the_partition_everything_stays_on_the_host(detector_file: str) -> None:
    graph = detector()
    with pytest.warns(RuntimeWarning, match="the pass partition is disabled"):
        check(graph.model(), graph.feeds, disabled_passes=["partition"])
    flags = ("--target=opencl", "--disable-pass=partition", "--require-offload")
    assert "1 layer stays on the CPU" in command.run("compile", detector_file, "-o", "m.so", *flags, status=1).stderr


def test_without_a_device_the_cpu_target_runs(detector_file: str, tmp_path: Path) -> None:
    (tmp_path / "no_drivers").mkdir()
    command.run("compile", detector_file, "-o", "m.so", "--target=native", "--target=opencl")
    inputs = ("--input=x=x.npy", "--input=scores=scores.npy")
    for folder, environment in {"gpu": {}, "cpu": {"OCL_ICD_VENDORS": str(tmp_path / "no_drivers")}}.items():
        command.run("run", "m.so", *inputs, "--output", folder, status=0, **environment)
        steps = command.run("bench", "m.so", *inputs, "--profile", "--runs=1", status=0, **environment).stdout
        assert ("to_host" in steps) == (folder == "gpu")
    on_gpu, on_cpu = (np.load(f"{folder}/Gather_5_0.npy") for folder in ("gpu", "cpu"))
    assert on_cpu.size > 0
    assert_same(on_gpu, on_cpu, "the boxes", 1e-4, 1e-5)


def test_a_library_holds_only_the_driver_of_its_target(detector_file: str) -> None:
    for target, drivers in {"native": set(), "opencl": {b"libOpenCL"}, "cuda": {b"libcuda"}}.items():
        tensorkiln.compile(detector_file, "m.so", target=target)
        assert {name for name in (b"libOpenCL", b"libcuda") if name in Path("m.so").read_bytes()} == drivers


PROGRAM = """
#include <stdio.h>
#include "m.h"
int main(void) {
  KilnContext* context;
  float x[2] = {1, 2}, y[2];
  const KilnModelInfo* info = m_describe();
  DLTensor in = kiln_tensor(info->inputs.tensors, x, NULL), out = kiln_tensor(info->outputs.tensors, y, NULL);
  if (m_create(NULL, &context) || m_run(context, &in, 1, &out, 1)) return puts(m_last_error(context)), 1;
  m_destroy(context);
  printf("%g %g", y[0], y[1]);
}
"""


def test_a_static_library(tmp_path: Path) -> None:
    model = parse("g (float[2] x) => (float[2] y) <float[2] w = {10, 20}> { y = Add(x, w) }")
    tensorkiln.compile(model, tmp_path / "m.a", prefix="m", target="opencl")
    (tmp_path / "main.c").write_text(PROGRAM)
    subprocess.run(["clang-22", "main.c", "m.a", "-lm", "-ldl", "-pthread"], cwd=tmp_path, check=True)
    assert subprocess.check_output([tmp_path / "a.out"], text=True) == "11 22"
