"""Ending a run that would never end. Each is in a process of its own, so that a failure cannot hang the tests."""

import os
import signal
import subprocess
import sys
import threading
from pathlib import Path

import pytest

import small_models
import tensorkiln

ENDLESS, BRIEF = ({"x": 7.0, "go": go} for go in (True, False))


def in_new_process(function: str, *arguments: object) -> None:
    code = f"from test_cancelling import *; {function}(*{arguments!r})"
    subprocess.run([sys.executable, "-c", code], cwd=Path(__file__).parent, check=True, timeout=300)


def terminate(provider: str) -> None:
    session = tensorkiln.InferenceSession(small_models.counter(), providers=[provider])
    options = tensorkiln.RunOptions()
    threading.Timer(0.2, setattr, (options, "terminate", True)).start()
    for feeds in (ENDLESS, BRIEF):
        with pytest.raises(tensorkiln.Error, match=r"RunOptions\.terminate is set"):
            session.run(None, feeds, options)
    assert session.run(None, BRIEF) == [7]
    options.terminate = False
    assert session.run(None, BRIEF, options) == [7]


@pytest.mark.parametrize("provider", ["CPUExecutionProvider", "OpenCLExecutionProvider"])
def test_terminate_ends_a_run_and_leaves_the_session_usable(provider: str) -> None:
    in_new_process("terminate", provider)


def interrupt(library: str, on: str | None) -> None:
    model = tensorkiln.load(library, on=on)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    # A handler that raises nothing leaves the run going, and this one then presses Ctrl-C.
    signal.signal(signal.SIGALRM, lambda *_: threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT)).start())
    signal.setitimer(signal.ITIMER_REAL, 0.2)
    with pytest.raises(KeyboardInterrupt):
        model.run(ENDLESS)
    assert model.run(BRIEF) == {"y": 7}


@pytest.mark.parametrize("is_remote", [False, True])
def test_ctrl_c_ends_a_run_and_leaves_the_model_usable(tmp_path: Path, ssh_host: str, is_remote: bool) -> None:
    tensorkiln.compile(small_models.counter(), tmp_path / "model.so")
    in_new_process("interrupt", str(tmp_path / "model.so"), ssh_host if is_remote else None)
