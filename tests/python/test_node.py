"""`--on node`, which runs a .wasm file alone."""

import os
import select
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import onnx
import pytest

import small_models
import tensorkiln
from command import KILN, report, run, saved
from small_models import parse
from stand_ins import classifier
from text_models import normal
from tiny_decoder import assert_greedy, decoder, some_text


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.chdir(tmp_path)


def in_node(model: onnx.ModelProto | str, threads: int = 2) -> tensorkiln.Model:
    tensorkiln.compile(model, "made.wasm", target="wasm32")
    return tensorkiln.load(shutil.copy("made.wasm", "alone.wasm"), on="node", threads=threads)


def test_check_bench_and_tune() -> None:
    model = saved(classifier("32, 32"))
    flags = ["--on", "node", "--shape", "image=1x3x32x32"]
    assert "every output agrees" in run("check", model, *flags).stdout
    timed = report("bench", model, *flags, "--runs", "3", "--threads", "3", "--profile")
    assert timed["runs"] == 3 and timed["fastest_ms"] > 0 and not timed["emulated"] and timed["peaks"]["gflops"] > 0
    assert any(kernel["kernel"].startswith("conv") and kernel["ms"] > 0 for kernel in timed["kernels"])
    run("tune", model, *flags, "--trials", "4", "--tuning-log", "log.jsonl")
    assert "wasm32" in Path("log.jsonl").read_text() and "node on " in Path("log.jsonl").read_text()


def test_a_fault_has_the_librarys_message_and_leaves_the_model_usable() -> None:
    model = in_node(parse("(float[n] x, int64[m] at) => (float[m] y) { y = Gather(x, at) }"))
    x = np.arange(3_000_000, dtype=np.float32)
    with pytest.raises(tensorkiln.Error, match=r"(?s)3,?000,?007.*Gather|Gather.*3,?000,?007"):
        model.run({"x": x, "at": np.array([3_000_007])})
    assert model.run({"x": x, "at": np.array([-1, 4])})["y"].tolist() == [2_999_999, 4]
    assert model.run({"x": x, "at": np.zeros(0, np.int64)})["y"].shape == (0,)


def test_states_and_generation() -> None:
    model, prompt = in_node(decoder()), some_text(9)
    assert_greedy(prompt, list(model.generate(prompt, max_new_tokens=8)), 8)
    native = tensorkiln.compile(decoder())
    assert list(model.generate(prompt, 8, temperature=1, top_k=9, seed=3, suppress=[1])) == list(
        native.generate(prompt, 8, temperature=1, top_k=9, seed=3, suppress=[1])
    )
    feeds = {"input_ids": [[3, 4]], "attention_mask": [[1, 1]], "position_ids": [[0, 1]]}
    there, here = model.stream(), native.stream()
    np.testing.assert_allclose(there.step(feeds)["logits"], here.step(feeds)["logits"], atol=1e-4)
    np.testing.assert_allclose(there.get("past_key"), here.get("past_key"), atol=1e-4)
    there.set("past_key", normal(1, 2, 5, 4))
    np.testing.assert_array_equal(there.get("past_key"), normal(1, 2, 5, 4))
    there.reset()
    assert there.get("past_key").size == 0


def test_a_zero_keeps_or_loses_its_sign() -> None:
    model = in_node(
        parse("(float[9] x) => (float[9] size, float16[9] half) { size = Abs(x) half = Cast <to = 10> (x) }")
    )
    x = np.array([-0.0, 0, -1.5, 2, -np.inf, -1e-7, -0.0, 7e4, -0.0], np.float32)
    outputs = model.run({"x": x})
    assert outputs["size"].tobytes() == np.abs(x).tobytes()
    with np.errstate(over="ignore"):
        assert outputs["half"].tobytes() == x.astype(np.float16).tobytes()


@pytest.mark.parametrize("weights", ["int4", "int8"])
def test_narrow_weights_give_what_they_do_natively(weights: str) -> None:
    product = saved(parse("(float[n, 256] x) => (float[n, 44] y) { y = MatMul(x, w) }", w=normal(256, 44)))
    run("quantize", product, "--weights", weights, "-o", "narrow.onnx")
    there, here = in_node("narrow.onnx"), tensorkiln.compile("narrow.onnx")
    for rows in (1, 13):
        feeds = {"x": normal(rows, 256, seed=rows)}
        np.testing.assert_allclose(there.run(feeds)["y"], here.run(feeds)["y"], atol=1e-3)


def test_wrong_files_and_a_missing_node() -> None:
    tensorkiln.compile(small_models.scaler(2), "model.wasm", target="wasm32")
    tensorkiln.compile(small_models.scaler(2), "model.so")
    whole = Path("model.wasm").read_bytes()
    Path("cut.wasm").write_bytes(whole[:-9])
    Path("foreign.wasm").write_bytes(whole.replace(b"kiln_web_create", b"someone_else_s_"))
    for name, message in [
        ("cut.wasm", "cut.wasm is truncated"),
        ("foreign.wasm", "foreign.wasm is not a compiled model"),
        ("model.so", "compile it with --target wasm32"),
    ]:
        with pytest.raises(tensorkiln.Error, match=message):
            tensorkiln.load(name, on="node")
    assert "--on node" in run("bench", "model.wasm", status=1).stderr
    assert "no node on the PATH" in run("bench", "model.wasm", "--on", "node", status=1, PATH="/nowhere").stderr


def test_ctrl_c_ends_a_run_and_leaves_the_model_usable() -> None:
    tensorkiln.compile(small_models.counter(), "model.wasm", target="wasm32")
    # The run outlasts the timeout, so it also needs heartbeats.
    script = """if True:
        import numpy as np, os, signal, tensorkiln, threading
        model = tensorkiln.load("model.wasm", on="node")
        threading.Timer(4.5, os.killpg, [0, signal.SIGINT]).start()
        try:
            model.run({"x": np.float32(1), "go": np.True_})
        except KeyboardInterrupt:
            print(model.run({"x": np.float32(7), "go": np.False_})["y"])
    """
    environment = os.environ | {"KILN_REMOTE_TIMEOUT": "4"}
    command = [sys.executable, "-c", script]
    assert subprocess.check_output(command, env=environment, start_new_session=True, timeout=60) == b"7.0\n"


def test_node_ends_with_a_client_that_is_killed() -> None:
    tensorkiln.compile(small_models.counter(), "model.wasm", target="wasm32")
    np.save("x.npy", np.float32(1))
    np.save("go.npy", np.True_)
    command = [KILN, "run", "model.wasm", "--on", "node", "--input", "x=x.npy", "--input", "go=go.npy"]
    with subprocess.Popen(command) as client:
        while not (children := Path(f"/proc/{client.pid}/task/{client.pid}/children").read_text().split()):
            assert client.poll() is None
            time.sleep(0.05)
        node = os.pidfd_open(int(children[0]))
        time.sleep(1)
        client.send_signal(signal.SIGKILL)
    assert select.select([node], [], [], 30)[0] == [node]
    os.close(node)
