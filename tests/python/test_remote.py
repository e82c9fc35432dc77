"""Running models over ssh and under qemu."""

import getpass
import json
import os
import pickle
import re
import signal
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import pytest

import command
import small_models
import tensorkiln
from ssh_server import SshServer, runners_below
from tensorkiln import _runtime

ROOT = Path(__file__).resolve().parents[2]
X = np.arange(3, dtype=np.float32)


def kiln(*arguments: str | Path, status: int = 0) -> str:
    result = subprocess.run([ROOT / "build/kiln", *arguments], capture_output=True, text=True)
    assert result.returncode == status, result.stderr
    return result.stderr if status else result.stdout


@pytest.fixture(scope="module")
def folder(tmp_path_factory: pytest.TempPathFactory) -> Path:
    """With a model that doubles X, under a name that a shell would act on."""
    folder = tmp_path_factory.mktemp("remote") / "it's $(a) `name`; here"
    folder.mkdir()
    onnx.save(small_models.scaler(2), folder / "model.onnx")
    tensorkiln.compile(folder / "model.onnx", folder / "x86.so", target="x86-64-v2")
    tensorkiln.compile(folder / "model.onnx", folder / "arm.so", target="aarch64")
    np.save(folder / "x.npy", X)
    return folder


def test_an_empty_place_is_this_machine_with_a_warning(folder: Path) -> None:
    result = command.run("run", folder / "x86.so", "--random", "--on", "")
    assert result.stdout == kiln("run", folder / "x86.so", "--random") and "--on is empty" in result.stderr


def test_run_over_ssh_leaves_nothing_there(folder: Path, ssh_server: SshServer, tmp_path: Path) -> None:
    (ssh_server.home / ".bashrc").write_text("printf 'Welcome, with no line break'; echo and a warning >&2")
    url = f"ssh://{getpass.getuser()}@127.0.0.1:{ssh_server.port}"
    kiln("run", folder / "x86.so", "--input", f"x={folder}/x.npy", "--output", tmp_path, "--on", url)
    np.testing.assert_array_equal(np.load(tmp_path / "y.npy"), 2 * X)
    ssh_server.sessions[0].wait(timeout=600)
    assert [*ssh_server.temporary.iterdir(), *ssh_server.home.iterdir()] == [ssh_server.home / ".bashrc"]


def test_bench_compiles_for_the_host_and_profiles_there(folder: Path, ssh_server: SshServer) -> None:
    report = json.loads(kiln("bench", folder / "model.onnx", "--runs", "3", "--json", "--on", "ssh://an-alias"))
    assert (report["runs"], report["emulated"], len(report["kernels"])) == (3, False, 1)
    assert len(ssh_server.sessions) == 1


def test_a_host_gets_all_that_its_cpu_has(folder: Path, ssh_host: str) -> None:
    """The host is this machine, so LLVM's reading of the CPU is a second opinion, also about VNNI."""
    tensorkiln.compile(folder / "model.onnx", folder / "native.so")
    assert _runtime.resolve_target(ssh_host, "native") == command.report("inspect", folder / "native.so")["targets"]


@pytest.mark.parametrize("on", ["ssh://board", "qemu"])
def test_check_compares_what_runs_there(folder: Path, on: str, ssh_server: SshServer) -> None:
    kiln("check", folder / "model.onnx", "--on", on)
    assert bool(ssh_server.sessions) == (on != "qemu")


def test_sizes_that_depend_on_data_and_large_tensors_travel(ssh_host: str, tmp_path: Path) -> None:
    weights = np.random.default_rng(0).normal(size=(1_500_000,)).astype(np.float32)
    graph = """(float[n] x, float[1] s) => (int64[1, m] found, float[1500000] big, seq(float[n]) items) {
        found = NonZero(x)  big = Mul(w, s)  items = SequenceConstruct(x, x) }"""
    tensorkiln.compile(small_models.parse(graph, w=weights), tmp_path / "model.so")
    here, there = tensorkiln.load(tmp_path / "model.so"), tensorkiln.load(tmp_path / "model.so", on=ssh_host)
    assert (there.inputs, there.outputs) == (here.inputs, here.outputs)
    for x in (X, X[:1], X[:0]):
        np.testing.assert_equal(there.run({"x": x, "s": X[2:]}), here.run({"x": x, "s": X[2:]}))


def test_a_model_survives_bad_input_and_serves_threads(folder: Path, ssh_host: str) -> None:
    model = tensorkiln.load(folder / "x86.so", on=ssh_host)
    with pytest.raises(tensorkiln.Error, match='"x"'):
        model.run({"x": X[:2]})
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda factor: model.run({"x": factor * X})["y"], range(20)))
    np.testing.assert_array_equal(np.array(results), 2 * np.outer(range(20), X))


@pytest.mark.parametrize(
    ("number", "message"),
    [(signal.SIGKILL, "lost the connection to ssh://"), (signal.SIGSEGV, "the model crashed: Segmentation fault")],
)
def test_a_dead_runner_is_an_error_from_then_on(folder: Path, ssh_server: SshServer, number: int, message: str) -> None:
    model = tensorkiln.load(folder / "x86.so", on=ssh_server.url)
    (runner,) = runners_below(ssh_server.sessions[0].pid)
    os.kill(runner, number)
    ssh_server.sessions[0].wait(timeout=600)
    for _ in range(2):
        with pytest.raises(tensorkiln.Error, match=message):
            model.run({"x": X})


@pytest.mark.usefixtures("ssh_server")
def test_a_silent_host_is_given_up(folder: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setenv("KILN_REMOTE_TIMEOUT", "2")
    with socket.create_server(("127.0.0.1", 0)) as mute:
        url = f"ssh://127.0.0.1:{mute.getsockname()[1]}"
        assert "no answer in 2 s" in kiln("run", folder / "x86.so", "--random", "--on", url, status=1)


@pytest.mark.usefixtures("ssh_server")
def test_a_closed_port_is_reported(folder: Path) -> None:
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = f"ssh://127.0.0.1:{closed.getsockname()[1]}"
        assert "Connection refused" in kiln("run", folder / "x86.so", "--random", "--on", url, status=1)


def test_a_refused_login_is_reported(folder: Path, ssh_server: SshServer, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setenv("KILN_SSH", ssh_server.environment("stranger_key")["KILN_SSH"])
    with pytest.raises(tensorkiln.Error, match=r"(?s)cannot log in to ssh://.*Permission denied.*KILN_SSH"):
        tensorkiln.load(folder / "x86.so", on=ssh_server.url)


def test_the_wrong_architecture_names_the_target_to_use(folder: Path, ssh_host: str) -> None:
    with pytest.raises(tensorkiln.Error, match=r"(?s)compiled for aarch64, and ssh://.* is x86-64.*--target x86-64-v"):
        tensorkiln.load(folder / "arm.so", on=ssh_host)


@pytest.mark.parametrize("on", ["board", "ssh://", "ssh://-V", "ssh://a b", "ssh://a:0", "ssh://a;b@c", "ray", "a\0"])
def test_a_bad_place_is_refused_before_connecting(folder: Path, ssh_server: SshServer, on: str) -> None:
    with pytest.raises(tensorkiln.Error, match=r"ssh://\[user@\]host\[:port\]"):
        tensorkiln.load(folder / "x86.so", on=on)
    assert ssh_server.sessions == []


def test_the_runner_ends_with_its_model(folder: Path, ssh_server: SshServer) -> None:
    model = tensorkiln.load(folder / "x86.so", on=ssh_server.url)
    (runner,) = runners_below(ssh_server.sessions[0].pid)
    del model
    ssh_server.sessions[0].wait(timeout=600)
    assert not Path(f"/proc/{runner}/fd/0").exists()


@pytest.mark.parametrize("library", ["arm.so", "x86.so"])
def test_qemu_runs_either_architecture(folder: Path, library: str) -> None:
    model = pickle.loads(pickle.dumps(tensorkiln.load(folder / library, on="qemu")))
    np.testing.assert_array_equal(model.run({"x": X})["y"], 2 * X)


def test_times_under_qemu_are_labelled(folder: Path) -> None:
    assert "meaningless" in kiln("bench", folder / "model.onnx", "--runs", "2", "--on", "qemu")
    assert json.loads(kiln("bench", folder / "arm.so", "--runs", "2", "--on", "qemu", "--json"))["emulated"]


@pytest.mark.parametrize(("variable", "package"), [("PATH", "qemu-user"), ("QEMU_LD_PREFIX", "libc6-arm64-cross")])
def test_qemu_says_what_to_install(folder: Path, monkeypatch: pytest.MonkeyPatch, variable: str, package: str) -> None:
    monkeypatch.setenv(variable, str(folder))
    with pytest.raises(tensorkiln.Error, match=f"apt install {package}"):
        tensorkiln.load(folder / "arm.so", on="qemu")


@pytest.mark.parametrize("runner", ["kiln_runner", "kiln_runner_aarch64"])
def test_the_runner_needs_only_libc(runner: str) -> None:
    lines = subprocess.check_output(["readelf", "-d", ROOT / "build/src/remote" / runner], text=True).splitlines()
    needed = {line.split("[")[1].split(".")[0] for line in lines if "NEEDED" in line}
    assert needed - {"libm", "libdl", "libpthread", "ld-linux-x86-64", "ld-linux-aarch64"} == {"libc"}
    versions = subprocess.check_output(["readelf", "--version-info", ROOT / "build/src/remote" / runner], text=True)
    assert max(map(int, re.findall(r"GLIBC_2\.(\d+)", versions))) <= 28
