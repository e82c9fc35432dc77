"""A command that a signal ends leaves no process and no temporary file."""

import os
import signal
import subprocess
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import numpy as np
import onnx
import pytest

from command import KILN
from small_models import parse

PATIENCE = 120
ENDLESS = """(float[8] x) => (float[8] y) {
    y = Loop<body = b (int64 i, bool c, float[8] v) => (bool d, float[8] w) {
        d = Identity(c)  w = Cos(v) }>(trips, go, x)
}"""


def descendants(process: int) -> list[int]:
    found: list[int] = []
    with suppress(OSError):  # The process may end at any time, and so may each thread.
        for thread in list(Path(f"/proc/{process}/task").iterdir()):
            with suppress(OSError):
                found += map(int, (thread / "children").read_text().split())
    return found + [grandchild for child in found for grandchild in descendants(child)]


def is_running(process: int) -> bool:
    with suppress(OSError):
        return Path(f"/proc/{process}/stat").read_text().rsplit(")", 1)[1].split()[0] not in "ZX"
    return False


def wait_until(condition: Callable[[], object]) -> None:
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


@pytest.mark.parametrize(
    ("line", "processes", "stop"),
    [
        # Beside the janitor, Python. With that flag it is stuck in the compiler.
        ("check m.onnx --schedules stuck.txt", 2, signal.SIGTERM),
        ("check m.onnx --schedules stuck.txt", 2, signal.SIGKILL),
        ("compile m.onnx -o m.so --verify", 2, signal.SIGHUP),
        ("diff m.onnx m.onnx", 2, signal.SIGINT),
        ("inspect m.onnx --html m.html", 1, signal.SIGTERM),
        ("schedule m.onnx", 1, signal.SIGKILL),
    ],
)
def test_nothing_is_left(tmp_path: Path, line: str, processes: int, stop: signal.Signals) -> None:
    onnx.save(parse(ENDLESS, trips=np.array(10**15), go=np.array(True)), tmp_path / "m.onnx")
    os.mkfifo(tmp_path / "stuck.txt")  # Opening it waits for ever.
    (temporary := tmp_path / "temporary").mkdir()
    environment = os.environ | {"TMPDIR": str(temporary)}
    with subprocess.Popen([KILN, *line.split()], cwd=tmp_path, env=environment, stderr=subprocess.PIPE) as process:
        family = [process.pid]
        try:
            wait_until(lambda: any(temporary.iterdir()) and len(descendants(process.pid)) >= processes)
            family += descendants(process.pid)
            process.send_signal(stop)
            assert process.wait(PATIENCE) == -stop
            wait_until(lambda: not any(map(is_running, family)) and not any(temporary.iterdir()))
            wait_until(lambda: {path.name for path in tmp_path.iterdir()} == {"m.onnx", "stuck.txt", "temporary"})
            assert process.communicate()[1] == b""
        finally:
            for survivor in filter(is_running, family):
                os.kill(survivor, signal.SIGKILL)
