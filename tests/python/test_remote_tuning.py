"""Tuning over ssh and on Ray, and losing a machine on the way."""

import contextlib
import json
import os
import signal
import subprocess
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import pytest

import small_models
import tensorkiln
from ray_cluster import RayCluster
from ssh_server import SshServer, runners_below
from tensorkiln import dsl
from test_dsl import matmul

KILN = Path(__file__).resolve().parents[2] / "build/kiln"
PATIENCE = 1200
WEIGHTS = np.random.default_rng(0).normal(size=(64, 96)).astype(np.float32)


class Tuner:
    """`kiln tune` on a matrix product, which has far more candidates than a test waits for."""

    def __init__(self, folder: Path, places: list[str]) -> None:
        self.model, self.log, self.messages = folder / "model.onnx", folder / "log.jsonl", folder / "messages.txt"
        graph = "(float[48, 64] x) => (float[48, 96] y) { y = MatMul(x, w) }"
        onnx.save(small_models.parse(graph, w=WEIGHTS), self.model)
        self.command: list[str | Path] = [KILN, "tune", self.model, "--tuning-log", self.log, "--threads", "1"]
        self.command += ["--budget", "10h", "--time-limit", "10m", "--json", *(f"--on={place}" for place in places)]

    @contextlib.contextmanager
    def running(self) -> Iterator[subprocess.Popen[bytes]]:
        with self.messages.open("w") as messages:
            self.process = subprocess.Popen(self.command, stderr=messages)
        try:
            yield self.process
        finally:
            self.process.kill()
            self.process.wait()

    def wait_until(self, condition: Callable[[], object]) -> None:
        deadline = time.monotonic() + PATIENCE
        while not condition():
            assert self.process.poll() is None and time.monotonic() < deadline, self.messages.read_text()
            time.sleep(0.05)

    def trials(self) -> list[Any]:
        lines = self.log.read_text().split("\n")[:-1] if self.log.exists() else []
        return [entry for entry in map(json.loads, lines) if entry["kind"] == "trial"]

    def lose_a_worker_and_go_on(self, lose: Callable[[], None], name: str) -> None:
        self.wait_until(lambda: len(self.trials()) >= 2)
        finished = self.trials()
        lose()
        self.wait_until(lambda: "going on with the other 1" in self.messages.read_text())
        assert f"lost the connection to {name}" in self.messages.read_text()
        count = len(self.trials())
        self.wait_until(lambda: len(self.trials()) >= count + 2)
        assert self.trials()[: len(finished)] == finished
        assert [trial for trial in self.trials() if "connection" in trial.get("failure", "")] == []

    def resume_to_the_end(self) -> None:
        finished = self.trials()
        report = json.loads(subprocess.check_output([*self.command, "--trials", "2"], timeout=PATIENCE))
        assert (report["resumed_trials"], report["trials"]) == (len(finished), 2)
        x = np.random.default_rng(1).normal(size=(48, 64)).astype(np.float32)
        library = self.model.with_suffix(".so")
        flags = ["--target", report["target"], "--tuning-log", self.log]
        subprocess.run([KILN, "compile", self.model, "-o", library, *flags], check=True)
        np.testing.assert_allclose(tensorkiln.load(library).run({"x": x})["y"], x @ WEIGHTS, atol=1e-4)


def test_tuning_over_ssh_outlives_one_host_and_resumes_after_both(ssh_server: SshServer, tmp_path: Path) -> None:
    tuner = Tuner(tmp_path, ["ssh://first", "ssh://second"])
    with tuner.running() as process:
        tuner.lose_a_worker_and_go_on(lambda: ssh_server.cut(ssh_server.sessions[0]), "ssh://first")
        ssh_server.cut(ssh_server.sessions[1])
        assert process.wait(PATIENCE) == 1
    assert "no machine is left" in tuner.messages.read_text()
    tuner.resume_to_the_end()
    assert list(ssh_server.temporary.iterdir()) == []


@pytest.fixture
def cluster(monkeypatch: pytest.MonkeyPatch) -> Iterator[RayCluster]:
    with contextlib.closing(RayCluster()) as cluster:
        cluster.add_node()
        cluster.add_node(gpus=1)
        for name in [name for name in os.environ if name.startswith("RAY_")]:
            monkeypatch.delenv(name)
        for name, value in {**cluster.environment, "KILN_REMOTE_TIMEOUT": "600"}.items():
            monkeypatch.setenv(name, value)
        yield cluster


def test_tuning_on_ray_outlives_a_node(cluster: RayCluster, tmp_path: Path) -> None:
    def lose_a_node() -> None:
        assert all(runners_below(node.pid) for node in cluster.nodes)
        cluster.cut(cluster.nodes[1])

    tuner = Tuner(tmp_path, ["ray"])
    with tuner.running() as process:
        tuner.lose_a_worker_and_go_on(lose_a_node, "Ray node 127.0.0.1")
        process.send_signal(signal.SIGINT)
        assert process.wait(PATIENCE) == -signal.SIGINT
    tuner.resume_to_the_end()


def test_tuning_for_a_gpu_on_ray_reserves_one(cluster: RayCluster, tmp_path: Path) -> None:
    tuner = Tuner(tmp_path, ["ray"])
    tuner.command.append("--target=opencl")
    without_gpu, with_gpu = cluster.nodes
    with tuner.running():
        tuner.wait_until(tuner.trials)
        assert not runners_below(without_gpu.pid)
        environment = Path(f"/proc/{min(runners_below(with_gpu.pid))}/environ").read_bytes()
    assert b"CUDA_VISIBLE_DEVICES=0" in environment.split(b"\0")


def test_ray_is_never_asked_to_start_a_cluster(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    (tmp_path / "ray.py").write_text("def init(*arguments, **options): raise RuntimeError('started')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    monkeypatch.setenv("RAY_ADDRESS", "local")
    result = subprocess.run(Tuner(tmp_path, ["ray"]).command, capture_output=True, text=True)
    assert result.returncode == 1 and "RAY_ADDRESS=local asks for a new cluster" in result.stderr


def test_without_ray_the_error_says_what_to_install(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    (tmp_path / "ray.py").write_text("raise ImportError")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    result = subprocess.run(Tuner(tmp_path, ["ray"]).command, capture_output=True, text=True)
    assert result.returncode == 1 and "pip install 'tensorkiln[ray]'" in result.stderr


def test_an_engine_shares_tuning_with_no_other_place(tmp_path: Path) -> None:
    result = subprocess.run(Tuner(tmp_path, ["qemu", "ssh://board"]).command, capture_output=True, text=True)
    assert result.returncode == 1 and "give --on once" in result.stderr


def schedule_a_product(on: str, log: Path) -> None:
    a, b, c = matmul(48, 64, 40)
    schedule = dsl.auto_schedule(c, budget_seconds=1, threads=1, log=log, on=on)
    assert '"kind":"trial"' in log.read_text()
    x, y = np.ones((48, 40), np.float32), np.ones((40, 64), np.float32)
    np.testing.assert_array_equal(dsl.build(schedule, [a, b])(x, y), x @ y)


def test_an_automatic_schedule_is_measured_over_ssh(ssh_server: SshServer, tmp_path: Path) -> None:
    schedule_a_product("ssh://first", tmp_path / "log.jsonl")
    assert len(ssh_server.sessions) == 1


@pytest.mark.usefixtures("cluster")
def test_an_automatic_schedule_is_measured_on_ray(tmp_path: Path) -> None:
    schedule_a_product("ray", tmp_path / "log.jsonl")
