"""The commands, the DSL and ONNX Runtime's spellings with a GPU target: on PoCL, and on the CUDA simulator."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import pytest

import small_models
import tensorkiln
from command import KILN, report, run
from cuda_simulator import CudaSimulator
from tensorkiln import Error, dsl

OPENCL = "--target=opencl"
RANDOM = np.random.default_rng(0)
X = np.arange(6, dtype=np.float32).reshape(2, 3)


@pytest.fixture(scope="module")
def model(tmp_path_factory: pytest.TempPathFactory) -> Path:
    """Two equal layers that write into the halves of a concatenation, so each leaves gaps."""
    graph = """(float[24, 32] x) => (float[24, 96] y) {
        left = MatMul(x, a)
        right = MatMul(x, b)
        y = Concat <axis = 1> (left, right)
    }"""
    proto = small_models.parse(graph, **{name: RANDOM.normal(size=(32, 48)).astype(np.float32) for name in "ab"})
    for node in proto.graph.node:
        node.name = node.output[0]
    path = tmp_path_factory.mktemp("gpu_tools") / "model.onnx"
    onnx.save(proto, path)
    return path


def entries(log: Path) -> list[dict[str, Any]]:
    return [json.loads(line) for line in log.read_text().splitlines()]


def test_a_tuned_schedule_is_compiled_in_and_is_right(model: Path, tmp_path: Path) -> None:
    log = tmp_path / "log.jsonl"
    tuned = report("tune", model, OPENCL, "--tuning-log", log, "--trials=2", "--time-limit=10m", "--threads=1")
    assert (tuned["trials"], tuned["failed_trials"]) == (2, 0)
    trials = [entry for entry in entries(log) if entry["kind"] == "trial"]
    assert all(entry["target"].endswith("+opencl") and "bind" in entry["trace"] for entry in trials)
    assert all(entry["seconds"] > 0 for entry in trials)

    log.write_text(json.dumps(trials[0] | {"kind": "winner", "id": "1"}) + "\n")
    listing = ["schedule", model, OPENCL, "--all"]
    assert run(*listing, "--tuning-log", log).stdout != run(*listing).stdout
    assert report("check", model, OPENCL, "--tuning-log", log)["agrees"]
    with_fallback = run("compile", model, "-o", tmp_path / "m.so", OPENCL, "--target=x86-64-v2", "--tuning-log", log)
    assert "+opencl the defaults" not in with_fallback.stderr
    other = run("compile", model, "-o", tmp_path / "m.so", "--target=aarch64+opencl", "--tuning-log", log)
    assert f"--target {tuned['target']}" in other.stderr


def test_tuning_elsewhere_covers_the_kernels_of_both_processors(model: Path, tmp_path: Path, ssh_host: str) -> None:
    log = tmp_path / "log.jsonl"
    flags = [OPENCL, "--keep-on-cpu=left", "--on", ssh_host, "--trials=2", "--time-limit=10m", "--threads=1"]
    tuned = report("tune", model, "--tuning-log", log, *flags)
    assert tuned["failed_trials"] < tuned["trials"] == 2
    assert len([task for task in tuned["tasks"] if task["name"].startswith("matmul")]) == 2
    assert all(task["default_seconds"] > 0 for task in tuned["tasks"])


def test_a_profile_has_rates_but_not_the_cpus_peaks(model: Path) -> None:
    text = run("bench", model, OPENCL, "--profile", "--runs=2").stdout
    assert "a run on a GPU includes" in text and "GFLOP/s" in text and "peak" not in text


def test_check_keeps_the_tolerance_of_float32(model: Path) -> None:
    checked = report("check", model, OPENCL)
    assert checked["agrees"] and checked["rtol"] == 0.001


def test_printed_schedules_replay_to_the_same_library(model: Path, tmp_path: Path) -> None:
    (tmp_path / "all.txt").write_text(run("schedule", model, OPENCL, "--all").stdout)
    run("compile", model, OPENCL, "-o", tmp_path / "plain.so")
    replayed = run("compile", model, OPENCL, "-o", tmp_path / "replayed.so", "--schedules", tmp_path / "all.txt")
    assert replayed.stderr == "" and (tmp_path / "replayed.so").read_bytes() == (tmp_path / "plain.so").read_bytes()


def test_every_command_passes_on_the_gpus_number(model: Path, tmp_path: Path, ssh_host: str) -> None:
    library = tmp_path / "model.so"
    run("compile", model, OPENCL, "-o", library)
    for command in (
        ["run", library, "--random"],
        ["run", library, "--random", "--on", ssh_host],
        ["bench", library],
        ["check", model, OPENCL],
        ["tune", model, OPENCL, "--tuning-log", tmp_path / "log.jsonl"],
    ):
        assert "GPU 99" in run(*command, "--gpu=99", status=1).stderr
    assert "--gpu has no effect" in run("bench", model, "--gpu=0", "--runs=1").stderr


def test_a_gpu_alone_takes_the_cpu_of_the_other_machine() -> None:
    resolve = tensorkiln._runtime.resolve_target
    assert resolve("qemu", "cuda+sm_87") == resolve("qemu", "native+cuda+sm_87") == "aarch64+cuda+sm_87"
    assert resolve("qemu", "x86-64-v3+opencl") == "x86-64-v3+opencl"
    assert resolve("", "opencl") == "opencl"


class Product:
    def __init__(self, rows: int, columns: int, depth: int, scale: float = 1) -> None:
        self.a, self.b = dsl.placeholder("a", (rows, depth)), dsl.placeholder("b", (depth, columns))
        k = dsl.axis("k", depth)
        self.c = dsl.compute("c", (rows, columns), lambda i, j: dsl.sum(self.a[i, k] * self.b[k, j] * scale, k))
        self.arrays = [RANDOM.normal(size=shape).astype(np.float32) for shape in ((rows, depth), (depth, columns))]

    def tiled(self, side: int) -> dsl.Schedule:
        s = dsl.Schedule(self.c)
        total = s.cache_write(self.c)
        top, left, i, j = s[self.c].tile("i", "j", side, side)
        s[self.c].bind(top, "block").bind(left, "block").bind(i, "thread").bind(j, "thread")
        steps, step = total.compute_at(s[self.c], left).store_in("registers").split("k", side)
        total.reorder(steps, "i", "j", step).bind("i", "thread").bind("j", "thread")
        s.cache_read(self.a).compute_at(total, steps).store_in("shared").bind("i", "thread").bind("k", "thread")
        s.cache_read(self.b).compute_at(total, steps).store_in("shared").bind("k", "thread").bind("j", "thread")
        return s

    def check(self, schedule: dsl.Schedule, target: str = "opencl") -> None:
        got = dsl.build(schedule, [self.a, self.b], target=target)(*self.arrays)
        np.testing.assert_allclose(got, self.arrays[0] @ self.arrays[1], rtol=1e-4, atol=1e-5)


def test_a_users_tiles_need_not_divide_the_sizes() -> None:
    product = Product(19, 21, 13)
    product.check(product.tiled(8))
    assert "barrier" in product.tiled(8).show("assembly", "opencl")
    assert ".shared" in product.tiled(8).show("assembly", "cuda")


def test_the_loops_that_clear_and_copy_a_sum_follow_its_bindings() -> None:
    product = Product(8, 8, 8)
    s = dsl.Schedule(product.c)
    s[product.c].bind("i", "block").bind("j", "thread")
    assert s.show("loops", "opencl").count("block i < 8\n  thread j < 8") == 3
    product.check(s)


def test_the_steps_decide_where_an_operator_runs() -> None:
    product = Product(8, 8, 8)
    plain, for_cpu = dsl.Schedule(product.c), dsl.Schedule(product.c)
    for_cpu[product.c].reorder("i", "k", "j").vectorize("j")
    assert ".entry" in plain.show("assembly", "cuda") and ".entry" not in for_cpu.show("assembly", "cuda")
    product.check(plain)
    product.check(for_cpu)
    with pytest.raises(Error, match="GPU"):
        product.check(product.tiled(8), "native")


def test_an_operator_is_tuned_after_this_process_has_used_the_gpu(
    tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    product = Product(64, 64, 16)
    product.check(product.tiled(8))
    # So the threads of a side of 32 take turns. The compiler refuses one of 64, which costs no trial.
    monkeypatch.setenv("POCL_MAX_WORK_GROUP_SIZE", "256")
    log = tmp_path / "log.jsonl"

    def make(knobs: dsl.Knobs) -> dsl.Schedule:
        side = knobs.choose("side", [8, 2, 4, 32, 64])
        return Product(64, 64, 16, scale=1.01 if side == 2 else 1).tiled(side)

    tuned = dsl.tune(make, target="opencl", budget_seconds=600, trials=5, log=log)
    failures = {entry["knobs"]["side"]: entry.get("failure") for entry in entries(log) if entry["kind"] == "trial"}
    assert failures.keys() == {2, 4, 32} and failures[4] is None
    assert "outputs differ" in failures[2] and failures[32] is None
    assert tuned.knobs.values["side"] in (8, 4, 32) and tuned.default_seconds > 0


def test_a_session_takes_the_first_provider_that_works() -> None:
    providers = [("OpenCLExecutionProvider", {"device_id": 99}), "OpenCLExecutionProvider", "CPUExecutionProvider"]
    with pytest.warns(UserWarning, match="GPU 99"):
        session = tensorkiln.InferenceSession(small_models.adder(), providers=providers)
    assert session.get_providers() == providers[1:]
    np.testing.assert_array_equal(session.run(None, {"a": X, "b": X})[0], 2 * X)
    session.set_providers(["CPUExecutionProvider"])
    assert session.get_providers() == providers[2:]


def add_through_session_and_backend(has_gpu: bool) -> None:
    options = [{"device_id": "1"}]
    session = tensorkiln.InferenceSession(small_models.adder(), None, ["CUDAExecutionProvider"], options)
    assert ("CUDAExecutionProvider" in session.get_providers()) == has_gpu
    np.testing.assert_array_equal(session.run(None, {"a": X, "b": X})[0], 2 * X)
    assert tensorkiln.backend.supports_device("CUDA:1") == has_gpu
    if has_gpu:
        np.testing.assert_array_equal(tensorkiln.backend.run_model(small_models.adder(), [X, X], "CUDA:1")[0], 2 * X)


def test_cuda_is_used_where_it_is_named_and_present(cuda_simulator: CudaSimulator) -> None:
    cuda_simulator.call(add_through_session_and_backend, True, devices=2)
    assert cuda_simulator.counts()["launches"] == 3  # One of them finds out whether the GPU works.
    assert "ignores CUDAExecutionProvider" in cuda_simulator.call(add_through_session_and_backend, False, devices=1)


def test_cuda_is_tuned(model: Path, tmp_path: Path, cuda_simulator: CudaSimulator) -> None:
    flags = ["--target=cuda+sm_75", "--gpu=1", "--trials=1", "--time-limit=10m", "--json"]
    result = cuda_simulator.run(KILN, "tune", model, "--tuning-log", tmp_path / "log.jsonl", *flags, devices=2)
    tuned = json.loads(result.stdout)
    assert tuned["target"].endswith("+cuda+sm_75") and (tuned["trials"], tuned["failed_trials"]) == (1, 0)
