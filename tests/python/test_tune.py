"""`kiln tune` and its log, with real kernels. Nothing here depends on which candidate is faster."""

import json
import os
import signal
import subprocess
import time
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
import onnx
import pytest

import tensorkiln
from small_models import parse

KILN = Path(__file__).resolve().parents[2] / "build/kiln"
SHAPE = "--shape=x=24x32"
QUICK = ["--threads=1", "--time-limit=10m"]

Entry = dict[str, Any]


def kiln(*arguments: str | Path, status: int = 0) -> subprocess.CompletedProcess[str]:
    result = subprocess.run([KILN, *arguments], capture_output=True, text=True)
    assert result.returncode == status, result.stderr
    return result


def read(log: Path) -> list[Entry]:
    return [json.loads(line) for line in log.read_text().splitlines()]


def write(log: Path, entries: list[Entry]) -> Path:
    log.write_text("".join(json.dumps(entry) + "\n" for entry in entries))
    return log


@pytest.fixture(scope="module")
def model(tmp_path_factory: pytest.TempPathFactory) -> Path:
    """Two equal layers, which write into the halves of a concatenation."""
    random = np.random.default_rng(0)
    graph = """(float[n, 32] x) => (float[n, 96] y) {
        left = MatMul(x, a)
        right = MatMul(x, b)
        y = Concat <axis = 1> (left, right)
    }"""
    path = tmp_path_factory.mktemp("tune") / "model.onnx"
    onnx.save(parse(graph, **{name: random.normal(size=(32, 48)).astype(np.float32) for name in "ab"}), path)
    return path


@pytest.fixture(scope="module")
def report(model: Path) -> Any:
    log = model.with_name("log.jsonl")
    return json.loads(kiln("tune", model, SHAPE, "--tuning-log", log, "--trials=4", *QUICK, "--json").stdout)


@pytest.fixture
def winner(report: Any) -> Entry:
    """A real trial, made the winner whatever its time."""
    trial = next(entry for entry in read(Path(report["log"])) if entry["kind"] == "trial")
    return trial | {"kind": "winner", "id": "1", "threads": 1024}


def compiled(model: Path, folder: Path, *flags: str | Path) -> tuple[bytes, str]:
    warnings = kiln("compile", model, SHAPE, "-o", folder / "model.so", *flags).stderr
    return (folder / "model.so").read_bytes(), warnings


def test_tuning_writes_a_log_and_a_plot(report: Any) -> None:
    assert (report["trials"], report["failed_trials"]) == (4, 0)
    [task] = report["tasks"]
    assert (task["kernels"], task["trials"]) == (2, 4)
    assert task["default_seconds"] > 0
    entries = read(Path(report["log"]))
    assert {(entry["version"], entry["workload"], entry["target"]) for entry in entries} == {
        (1, task["workload"], report["target"])
    }
    assert len({entry["trace"] for entry in entries if entry["kind"] == "trial"}) == 4
    assert entries[-1]["kind"] == "winner"
    assert ElementTree.parse(report["plot"]).findall("{*}circle")


def test_a_winner_changes_the_code_and_not_the_result(model: Path, winner: Entry, tmp_path: Path) -> None:
    log = write(tmp_path / "log.jsonl", [winner])
    library, warnings = compiled(model, tmp_path, "--tuning-log", log)
    assert warnings == ""
    assert library != compiled(model, tmp_path)[0]
    assert len(json.loads(kiln("inspect", model, SHAPE, "--tuning-log", log, "--json").stdout)["tuned"]) == 2
    assert kiln("bench", model, SHAPE, "--tuning-log", log, "--runs=1").stderr == ""

    tuned = tensorkiln.compile(model, tmp_path / "python.so", shapes={"x": (24, 32)}, tuning_log=log)
    assert (tmp_path / "python.so").read_bytes() == library
    x = np.random.default_rng(1).normal(size=(24, 32)).astype(np.float32)
    weights = np.hstack([onnx.numpy_helper.to_array(tensor) for tensor in onnx.load(model).graph.initializer])
    np.testing.assert_allclose(tuned.run({"x": x})["y"], x @ weights, atol=1e-4)


@pytest.mark.parametrize(
    ("change", "warning"),
    [
        ({"cpu": "Zilog Z80"}, "another CPU"),
        ({"target": "aarch64+i8mm"}, "another CPU"),
        ({"workload": "0123456789abcdef"}, "no entry is for a kernel of this model"),
        ({"kind": "trial"}, "before it confirmed"),
        ({"trace": "what is this"}, "cannot be used"),
        ({"trace": "out: unroll nothing"}, "nothing"),
        ({"trace": "algorithm telepathy"}, "telepathy"),
    ],
)
def test_an_entry_that_does_not_apply_is_reported_and_gives_the_default(
    model: Path, winner: Entry, tmp_path: Path, change: Entry, warning: str
) -> None:
    library, warnings = compiled(model, tmp_path, "--tuning-log", write(tmp_path / "log.jsonl", [winner | change]))
    assert warning in warnings
    assert library == compiled(model, tmp_path)[0]


def test_a_named_target_takes_entries_from_any_cpu(model: Path, winner: Entry, tmp_path: Path) -> None:
    log = write(tmp_path / "log.jsonl", [winner | {"cpu": "a board"}])
    library, warnings = compiled(model, tmp_path, "--target", winner["target"], "--tuning-log", log)
    assert warnings == ""
    assert library != compiled(model, tmp_path, "--target", winner["target"])[0]


def test_python_warns_of_a_torn_line(model: Path, winner: Entry, tmp_path: Path) -> None:
    log = write(tmp_path / "log.jsonl", [winner])
    log.write_text(log.read_text() + '{"version":1,"ki')
    with pytest.warns(RuntimeWarning, match="torn"):
        tensorkiln.compile(model, shapes={"x": (24, 32)}, tuning_log=log)


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_tuning_resumes_after_a_signal(model: Path, tmp_path: Path, stop: signal.Signals) -> None:
    log = tmp_path / "log.jsonl"
    command: list[str | Path] = ["tune", model, SHAPE, "--tuning-log", log, *QUICK]
    environment = os.environ | {"TMPDIR": str(tmp_path)}
    with subprocess.Popen([KILN, *command], stderr=subprocess.PIPE, text=True, env=environment) as process:
        while process.poll() is None and not (log.exists() and "\n" in log.read_text()):
            time.sleep(0.02)
        process.send_signal(stop)
        messages = process.communicate()[1]
    assert process.returncode == -stop, messages
    if stop == signal.SIGINT:
        assert "carries on" in messages
        assert list(tmp_path.iterdir()) == [log]
    finished = [json.loads(line) for line in log.read_text().split("\n")[:-1]]

    resumed = json.loads(kiln(*command, "--trials=1", "--json").stdout)
    assert resumed["resumed_trials"] == sum(entry["kind"] == "trial" for entry in finished) > 0
    assert read(log)[: len(finished)] == finished


def test_logs_merge(report: Any, winner: Entry, tmp_path: Path) -> None:
    other, merged = write(tmp_path / "other.jsonl", [winner]), tmp_path / "merged.jsonl"
    kiln("tune", "--tuning-log", merged, "--merge", report["log"], "--merge", other, "--merge", other)
    assert len(read(merged)) == len(read(Path(report["log"]))) + 1


def test_mistakes_are_refused_before_anything_is_written(model: Path, tmp_path: Path) -> None:
    log, notes = tmp_path / "log.jsonl", tmp_path / "notes.txt"
    notes.write_text("{my notes")
    assert "--shape x=1x32" in kiln("tune", model, "--tuning-log", log, status=1).stderr
    assert "one shape" in kiln("tune", model, SHAPE, "--shape=x=1x32", "--tuning-log", log, status=1).stderr
    assert "not a tuning log" in kiln("tune", model, SHAPE, "--tuning-log", notes, status=1).stderr
    assert "missing" in kiln("tune", model, SHAPE, "--tuning-log", tmp_path / "missing/log", status=1).stderr
    assert ".jsonl" in kiln("tune", model, SHAPE, "--tuning-log", tmp_path / "log.svg", status=1).stderr
    for budget in ["soon", "-1m", "10x", "nan", ""]:
        kiln("tune", model, SHAPE, "--tuning-log", log, "--budget", budget, status=2)
    kiln("tune", "--tuning-log", log, status=2)
    assert list(tmp_path.iterdir()) == [notes]
    assert notes.read_text() == "{my notes"


def test_the_automatic_scheduler_is_tried_beside_the_template(report: Any) -> None:
    assert {"dense", "reference"} <= {entry["algorithm"] for entry in read(Path(report["log"]))}


def test_a_library_with_open_sizes_is_tuned_at_given_shapes(model: Path, tmp_path: Path) -> None:
    log = tmp_path / "log.jsonl"
    flags = "--at=x=24x32", "--at=x=5x32", "--trials=4", "--json"
    report = json.loads(kiln("tune", model, "--tuning-log", log, *flags, *QUICK).stdout)
    assert (report["trials"], report["failed_trials"]) == (4, 0)
    weights = np.hstack([onnx.numpy_helper.to_array(tensor) for tensor in onnx.load(model).graph.initializer])
    for trial in [entry for entry in read(log) if entry["kind"] == "trial"]:
        chosen = write(tmp_path / "chosen.jsonl", [trial | {"kind": "winner", "id": "1", "threads": 1024}])
        assert len(json.loads(kiln("inspect", model, "--tuning-log", chosen, "--json").stdout)["tuned"]) == 2
        tuned = tensorkiln.compile(model, tuning_log=chosen)
        for rows in (1, 24, 301):
            x = np.random.default_rng(rows).normal(size=(rows, 32)).astype(np.float32)
            np.testing.assert_allclose(tuned.run({"x": x})["y"], x @ weights, atol=1e-4)


@pytest.mark.parametrize(
    ("shape", "message"),
    [
        ("y=3x32", "no such input"),
        ("x=3x31", "cannot tune at 3x31"),
        ("x=32", "f32[n, 32]"),
        ("x=-1x32", "each of its"),
    ],
)
def test_a_shape_to_tune_at_must_suit_the_input(model: Path, tmp_path: Path, shape: str, message: str) -> None:
    assert message in kiln("tune", model, "--at", shape, "--tuning-log", tmp_path / "log.jsonl", status=1).stderr
