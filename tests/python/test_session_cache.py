"""A second session for the same model opens from the cache, and never one for another model."""

import os
import subprocess
import sys
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import pytest

import small_models
import tensorkiln
from tensorkiln import _compiler, _session_source

X = np.ones(3, np.float32)


@pytest.fixture
def folder(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> Path:
    monkeypatch.setenv("KILN_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache" / f"sessions-{os.geteuid()}"


@pytest.fixture
def compiles(folder: Path, monkeypatch: pytest.MonkeyPatch) -> list[object]:
    calls: list[object] = []

    def counted(model: Any, **options: Any) -> tensorkiln.Model:
        calls.append(model)
        return tensorkiln.compile(model, **options)

    monkeypatch.setattr(_session_source, "compile", counted)
    return calls


def factor(model: Any) -> float:
    return float(tensorkiln.InferenceSession(model).run(None, {"x": X})[0][0])


def test_another_process_opens_the_library_without_the_compiler(tmp_path: Path, compiles: list[object]) -> None:
    path = tmp_path / "model.onnx"
    onnx.save(small_models.scaler(2), path)
    assert [factor(path), factor(path.read_bytes()), len(compiles)] == [2, 2, 1]
    script = f"""
import tensorkiln, tensorkiln._compiler as compiler
compiler.compile = compiler.signature = None
session = tensorkiln.InferenceSession({str(path)!r})
print(session.get_inputs()[0].shape, session.run(None, dict(x=[1, 2, 3]))[0])
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "[3] [2. 4. 6.]\n"


@pytest.mark.parametrize("is_external", [False, True])
def test_weights_that_change_under_the_same_size_and_date_are_noticed(
    tmp_path: Path, compiles: list[object], is_external: bool
) -> None:
    path = tmp_path / "model.onnx"
    onnx.save(small_models.scaler(2), path, save_as_external_data=is_external, location="data", size_threshold=0)
    weights = tmp_path / "data" if is_external else path
    assert [factor(path), factor(path), len(compiles)] == [2, 2, 1]
    before = weights.stat()
    weights.write_bytes(weights.read_bytes().replace(np.float32(2).tobytes(), np.float32(5).tobytes()))
    os.utime(weights, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert factor(path) == 5
    weights.unlink()
    with pytest.raises(tensorkiln.Error):
        factor(path)


def test_an_entry_serves_one_build_and_one_kind_of_machine(
    compiles: list[object], monkeypatch: pytest.MonkeyPatch
) -> None:
    factor(small_models.scaler(2))
    monkeypatch.setattr(_compiler, "target_identity", lambda name: "another")
    factor(small_models.scaler(2))
    settings = _compiler.cache_settings()
    monkeypatch.setattr(_compiler, "cache_settings", lambda: (*settings[:2], "another"))
    assert [factor(small_models.scaler(2)), len(compiles)] == [2, 3]


def test_a_damaged_entry_is_made_again(folder: Path, compiles: list[object]) -> None:
    factor(small_models.scaler(3))
    other = max(folder.iterdir(), key=lambda entry: entry.stat().st_size).read_bytes()
    for damage in (lambda old: old[:-40], lambda old: b"", lambda old: old[:9] + b"?" + old[10:], lambda old: other):
        factor(small_models.scaler(2))
        compiles.clear()
        for entry in folder.iterdir():
            entry.write_bytes(damage(entry.read_bytes()))
        assert [factor(small_models.scaler(2)), factor(small_models.scaler(2)), len(compiles)] == [2, 2, 1]


def test_entries_are_private_and_a_folder_that_is_not_is_left_alone(folder: Path, compiles: list[object]) -> None:
    factor(small_models.scaler(2))
    assert all(path.stat().st_mode & 0o077 == 0 for path in [folder, *folder.iterdir()])
    folder.chmod(0o777)
    assert [factor(small_models.scaler(2)), len(compiles)] == [2, 2]


def test_the_entries_used_longest_ago_go_first(
    folder: Path, compiles: list[object], monkeypatch: pytest.MonkeyPatch
) -> None:
    def heavy(k: float, count: int = 100_000) -> onnx.ModelProto:
        table = np.arange(count, dtype=np.float32) * k
        graph = "(float[3] x) => (float[3] y) { i = Cast <to = 7> (x) y = Gather(table, i) }"
        return small_models.parse(graph, table=table)

    monkeypatch.setenv("KILN_CACHE_MB", "2")
    oldest = tensorkiln.InferenceSession(heavy(9))
    (folder / "notes.txt").write_text("mine")
    for k in range(2, 7):
        assert [factor(heavy(1)), factor(heavy(k))] == [1, k]
    with pytest.warns(UserWarning, match="too large for the cache"):
        assert [factor(heavy(7, 600_000)), factor(heavy(1)), len(compiles)] == [7, 1, 8]
    assert sum(entry.stat().st_size for entry in folder.iterdir()) <= 2_000_004
    assert (folder / "notes.txt").exists() and oldest.run(None, {"x": X})[0][0] == 9


@pytest.mark.parametrize("setting", ["", "/dev/null/cache"])
def test_sessions_work_with_no_cache(compiles: list[object], monkeypatch: pytest.MonkeyPatch, setting: str) -> None:
    monkeypatch.setenv("KILN_CACHE", setting)
    assert [factor(small_models.scaler(2)), factor(small_models.scaler(2)), len(compiles)] == [2, 2, 2]
