from __future__ import annotations

import copy
import operator
import os
import warnings
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any, TypeAlias

from ._error import Error
from ._model import Model, StrPath, built_by, encode_path, name_list, temporary_folder
from ._plugins import Plugin, add_plugins

if TYPE_CHECKING:
    from onnx import ModelProto
    from torch.export import ExportedProgram

    from ._graph import Graph

Shape: TypeAlias = Sequence[int]


def _shape_choices(name: str, given: Any) -> list[list[int]]:
    try:
        choices = given if len(given) > 0 and isinstance(given[0], Iterable) else [given]
        result = [[operator.index(size) for size in shape] for shape in choices]
        if all(-1 <= size < 2**63 for shape in result for size in shape):
            return result
    except (TypeError, KeyError):
        pass
    raise Error(f'the shape of "{name}" must be a tuple of sizes or a list of such tuples, but is {given!r}')


def _shapes(shapes: Any) -> dict[str, list[list[int]]]:
    if shapes is None:
        return {}
    if not isinstance(shapes, Mapping):
        raise Error(f"shapes must be a dict of input name to shape, but is {shapes!r}")
    return {name: _shape_choices(name, shapes[name]) for name in name_list(shapes, "each key of shapes")}


def _states(states: Any) -> dict[str, str]:
    if states is None:
        return {}
    if not isinstance(states, Mapping) or not all(isinstance(output, str | None) for output in states.values()):
        raise Error(f"states must be a dict of input name to output name, but is {states!r}")
    return {name: states[name] or "" for name in name_list(states, "each key of states")}


def _is_program(model: Any) -> bool:
    """Whether it is an ExportedProgram or the file of one, without importing PyTorch."""
    if not isinstance(model, str | os.PathLike):
        return type(model).__name__ == "ExportedProgram"
    from . import _compiler

    return _compiler.is_torch_program(encode_path(model, "the model"))


def source_of(model: Any, stack: ExitStack, graph_path: StrPath | None = None) -> tuple[bytes, bool]:
    """Gives a serialized model and False, or a path and True. A graph is saved, by default as a temporary file."""
    if _is_program(model):
        from ._torch.program import convert

        model = convert(model)
    if hasattr(model, "_save_graph"):
        path = graph_path or os.path.join(temporary_folder(stack), "graph")
        model._save_graph(path)
        return os.fsencode(path), True
    if isinstance(model, str | os.PathLike):
        return encode_path(model, "the model"), True
    if isinstance(model, bytes | bytearray | memoryview):
        return bytes(model), False
    if type(model).__name__ != "ModelProto":
        is_module = any(base.__module__ == "torch.nn.modules.module" for base in type(model).__mro__)
        raise Error(
            f"the model must be a path, an onnx.ModelProto or its bytes, but is a {type(model).__name__}"
            + ("\n  help: give torch.export.export(module.eval(), example_inputs)" if is_module else "")
            + "\n  note: a Graph or an ExportedProgram will do too"
        )

    import onnx
    from google.protobuf.message import EncodeError

    try:
        serialized = model.SerializeToString()
        if len(serialized) < 2**31:
            return serialized, False
    except (ValueError, EncodeError):
        pass
    # Protobuf holds at most 2 GB. Saving with external data empties the tensors, hence the copy.
    path = os.path.join(temporary_folder(stack), "model.onnx")
    onnx.save_model(copy.deepcopy(model), path, save_as_external_data=True, convert_attribute=True)
    return os.fsencode(path), True


def compile(
    model: StrPath | bytes | ModelProto | Graph | ExportedProgram,
    output: StrPath | None = None,
    *,
    target: str | Iterable[str] = "native",
    shapes: Mapping[str, Shape | Sequence[Shape]] | None = None,
    inputs: Iterable[str] | None = None,
    outputs: Iterable[str] | None = None,
    states: Mapping[str, str | None] | None = None,
    tuning_log: StrPath | None = None,
    schedules: StrPath | None = None,
    preprocess: StrPath | None = None,
    disabled_passes: Iterable[str] | None = None,
    strict_resize: bool = False,
    no_templates: bool = False,
    prefix: str = "kiln",
    plugins: Plugin | Iterable[Plugin] | None = None,
    require_offload: bool = False,
    keep_on_cpu: Iterable[str] | None = None,
    offload_report: StrPath | None = None,
) -> Model:
    """Compiles a model to a shared library, which is loaded only when it is first used.

    Args:
        model: The path of an .onnx, .tflite or .pt2 file, a ModelProto or its bytes, a Graph or an ExportedProgram.
        output: Where to write the library, with its C header beside it. Without it, no file is left behind,
            and a model for another platform runs under node, wine or qemu.
        target: As for `kiln compile`, such as "x86-64-v3" or "aarch64". Given several, the best that fits is run.
        shapes: By input name. One shape fixes the input; a list makes a version for each, beside the general one.
        inputs: Tensors at which the graph is to start, in place of its own inputs.
        outputs: Tensors at which it is to end.
        states: For an input, the output that is its value in the next step, or None if it is no state. The usual
            pairs, such as a language model's past and present, are found without this.
        tuning_log: A log that `kiln tune` wrote. Entries that cannot be used give a RuntimeWarning.
        schedules: A file of traces, as `kiln schedule` prints them.
        preprocess: "imagenet", "yolo", "unit" or a config to build in. The model then takes uint8 RGB frames.
        disabled_passes: Passes to leave out.
        strict_resize: Refuses a Resize or Upsample that needs the general, slower operator.
        no_templates: Compiles every kernel from its reference compute, by the automatic scheduler.
        prefix: Starts the name of every C function that the library exports.
        plugins: Paths of .py files or C++ plugins, and functions that `converter` has marked.
        require_offload: Refuses a model with a layer that the target's accelerator is for, but cannot take. Otherwise
            such layers give a RuntimeWarning, unless there is an `offload_report`.
        keep_on_cpu: Nodes that the accelerator must not take.
        offload_report: Where to write what it took: as text, or as JSON or a graph if the name ends in .json or .dot.
    """
    if not isinstance(prefix, str):
        raise Error(f"prefix must be a C identifier, but is {prefix!r}")
    from . import _compiler  # This loads Halide and LLVM.

    options = _compiler.Options()
    add_plugins(options, plugins)
    options.targets = name_list(target, "target")
    options.shapes = _shapes(shapes)
    options.inputs = name_list(inputs, "inputs")
    options.outputs = name_list(outputs, "outputs")
    options.states = _states(states)
    options.disabled_passes = name_list(disabled_passes, "disabled_passes")
    options.strict_resize = bool(strict_resize)
    options.no_templates = bool(no_templates)
    options.prefix = prefix
    options.tuning_log = b"" if tuning_log is None else encode_path(tuning_log, "the tuning log")
    options.schedules = b"" if schedules is None else encode_path(schedules, "the schedule file")
    options.preprocess = b"" if preprocess is None else encode_path(preprocess, "the preprocessing config")
    options.require_offload = bool(require_offload)
    options.keep_on_cpu = name_list(keep_on_cpu, "keep_on_cpu")
    options.offload_reports = [] if offload_report is None else [encode_path(offload_report, "the offload report")]

    def write(library: bytes) -> None:
        with ExitStack() as stack:
            messages, _ = _compiler.compile(*source_of(model, stack), library, options, False)
        for message in messages:
            warnings.warn(message, RuntimeWarning, stacklevel=4)

    return built_by(write, output, options.targets)
