"""Compiles a model, or parts of it, as the command's flags say."""

import copy
import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import onnx

from .. import _compiler, _runtime
from .._error import Error
from .._model import Model, load
from . import graph

#: A flag, and its value if it has one.
Flag = tuple[str, ...]
# These mean nothing for a part of the model.
OF_WHOLE_MODEL = ("--shape", "--inputs", "--outputs", "--state", "--require-offload")
# The option that each flag sets. Those that may be repeated add to a list.
OPTIONS = {
    "--target": "targets",
    "--inputs": "inputs",
    "--outputs": "outputs",
    "--state": "states",
    "--disable-pass": "disabled_passes",
    "--strict-resize": "strict_resize",
    "--no-templates": "no_templates",
    "--require-offload": "require_offload",
    "--keep-on-cpu": "keep_on_cpu",
    "--plugin": "plugins",
    "--schedules": "schedules",
    "--tuning-log": "tuning_log",
    "--prefix": "prefix",
}


def words(flags: Sequence[Flag]) -> list[str]:
    return ["=".join(flag) for flag in flags]


def flags_for(part: onnx.ModelProto, flags: Sequence[Flag]) -> list[Flag]:
    """Without those that name a node which the part lacks."""
    names = {graph.node_name(node) for node in part.graph.node}
    return [flag for flag in flags if flag[0] != "--keep-on-cpu" or flag[1] in names]


class Compiler:
    def __init__(self, request: dict[str, Any], scratch: Path) -> None:
        self.flags: list[Flag] = [tuple(flag) for flag in request["flags"]]
        if request["on"] and not request["verify"]:  # What --verify checks must be what it then writes.
            targets = [flag[1] for flag in self.flags if flag[0] == "--target"] or ["native"]
            self.flags = [flag for flag in self.flags if flag[0] != "--target"]
            self.flags += [("--target", _runtime.resolve_target(request["on"], target)) for target in targets]
        self.part_flags = [flag for flag in self.flags if flag[0] not in OF_WHOLE_MODEL]
        self._shapes = request["shapes"]
        self._place: dict[str, Any] = {name: request[name] for name in ("threads", "on", "gpu") if request.get(name)}
        self._scratch = scratch
        # `tensorkiln.check` adds these: options that hold converters, and what to tell of each compile.
        self._converters: _compiler.Options | None = request.get("converters")
        self._progress = request.get("progress", lambda *_: None)
        self._compiles = 0
        #: Of the last compile. The offload report is empty unless the target has an accelerator or a GPU.
        self.warnings: list[str] = []
        self.offload: dict[str, Any] = {}

    def _options(self, flags: Sequence[Flag]) -> _compiler.Options:
        options = _compiler.Options()
        if self._converters is not None:
            options.share_converters(self._converters)
        for flag, *value in flags:
            if flag == "--shape":  # The command has parsed them all.
                options.shapes = self._shapes
            elif flag == "--state":
                name, _, output = value[0].partition("=")
                options.states = options.states | {name: output}
            elif isinstance(earlier := getattr(options, OPTIONS[flag]), list):
                setattr(options, OPTIONS[flag], earlier + value)
            else:
                setattr(options, OPTIONS[flag], value[0] if value else True)
        return options

    def compile_file(self, path: str | Path, flags: Sequence[Flag]) -> Model:
        options = self._options(flags)
        library = self._scratch / f"model{_compiler.library_suffix(options.targets)}"
        self._compiles += 1
        self._progress("checking, at compile", self._compiles, 0)
        try:
            self.warnings, offload = _compiler.compile(os.fsencode(path), True, bytes(library), options, True)
        except (RuntimeError, MemoryError) as failure:  # On a part, it must not end a search that has its verdict.
            raise Error("there is not enough memory" if isinstance(failure, MemoryError) else str(failure)) from None
        return self.open(library, offload)

    def open(self, library: Path, offload: str | bytes) -> Model:
        self.offload = json.loads(offload or "{}")
        try:
            model = load(library, **self._place)
        except Error as failure:  # The user has never seen this file.
            raise Error(str(failure).replace(str(library), "the model")) from None
        if self.offload.get("is_gpu") and model.gpu_name is None:
            self.warnings.append("no GPU can run the model, so it runs on the CPU")
        return model

    def compile_part(self, part: onnx.ModelProto, flags: Sequence[Flag] | None = None) -> Model:
        path = self._scratch / "part.onnx"
        graph.save(copy.deepcopy(part) if graph.is_large(part) else part, path)
        return self.compile_file(path, flags_for(part, self.part_flags if flags is None else flags))
