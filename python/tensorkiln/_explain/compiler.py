"""Compiles by calling the `kiln` command back, so that every flag means here just what it means there."""

import copy
import ctypes
import json
import os
import signal
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import onnx

from .. import _runtime
from .._error import Error
from .._model import Model, load
from . import graph

#: A flag, and its value if it has one.
Flag = tuple[str, ...]
# These mean nothing for a part of the model.
OF_WHOLE_MODEL = ("--shape", "--inputs", "--outputs", "--require-offload")
PR_SET_PDEATHSIG = 1


def _run_as_child(command: Sequence[str | Path]) -> subprocess.CompletedProcess[str]:
    """The command is killed if this process dies first."""
    prctl, parent = ctypes.CDLL(None).prctl, os.getpid()

    def tie_to_parent() -> None:
        prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
        if os.getppid() != parent:
            os._exit(1)

    return subprocess.run(command, capture_output=True, text=True, errors="replace", preexec_fn=tie_to_parent)


def words(flags: Sequence[Flag]) -> list[str]:
    return ["=".join(flag) for flag in flags]


def flags_for(part: onnx.ModelProto, flags: Sequence[Flag]) -> list[Flag]:
    """Without those that name a node which the part lacks."""
    names = {graph.node_name(node) for node in part.graph.node}
    return [flag for flag in flags if flag[0] != "--keep-on-cpu" or flag[1] in names]


class Compiler:
    def __init__(self, request: dict[str, Any], scratch: Path) -> None:
        self.flags: list[Flag] = [tuple(flag) for flag in request["flags"]]
        if request.get("on") and not request["verify"]:  # What --verify checks must be what it then writes.
            targets = [flag[1] for flag in self.flags if flag[0] == "--target"] or ["native"]
            self.flags = [flag for flag in self.flags if flag[0] != "--target"]
            self.flags += [("--target", _runtime.resolve_target(request["on"], target)) for target in targets]
        self.part_flags = [flag for flag in self.flags if flag[0] not in OF_WHOLE_MODEL]
        self._kiln = request["kiln"]
        self._place: dict[str, Any] = {name: request[name] for name in ("threads", "on", "gpu") if request.get(name)}
        self._scratch = scratch
        #: What the last command printed on stderr, and the last compile's report.
        self.warnings = ""
        self.report: dict[str, Any] = {}

    def kiln(self, *arguments: str | Path) -> Any:
        result = _run_as_child([self._kiln, arguments[0], "--json", *arguments[1:]])
        if result.returncode < 0:
            raise Error(f"the compiler was ended by {signal.Signals(-result.returncode).name}")
        if result.returncode > 0:
            raise Error(result.stderr.strip().removeprefix("error: "))
        self.warnings = result.stderr
        return json.loads(result.stdout)

    def compile_file(self, path: str | Path, flags: Sequence[Flag]) -> Model:
        library = self._scratch / "model.so"
        self.report = self.kiln("compile", "-o", library, *words(flags), "--", path)
        model = load(library, **self._place)
        if (self.report.get("offload") or {}).get("is_gpu") and model.gpu_name is None:
            self.warnings += "warning: no GPU can run the model, so it runs on the CPU\n"
        return model

    def compile_part(self, part: onnx.ModelProto, flags: Sequence[Flag] | None = None) -> Model:
        path = self._scratch / "part.onnx"
        graph.save(copy.deepcopy(part) if graph.is_large(part) else part, path)
        return self.compile_file(path, flags_for(part, self.part_flags if flags is None else flags))

    def passes(self) -> list[str]:
        return [entry["name"] for entry in self.kiln("inspect", "--passes")["passes"]]
