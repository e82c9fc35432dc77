"""tensorkiln as an ONNX backend. This module is itself an instance of `onnx.backend.base.Backend`."""

import sys
import types
from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx
from onnx import helper
from onnx.backend import base

from ._compile import compile
from ._error import Error
from ._library import quoted
from ._model import Model
from ._opsets import opset_imports
from ._providers import device_number, why_unusable

__all__ = ["is_compatible", "prepare", "run_model", "run_node", "supports_device"]


def _by_name(names: list[str], inputs: Any) -> Mapping[str, Any]:
    if isinstance(inputs, Mapping):
        return inputs
    values = inputs if isinstance(inputs, list | tuple) else [inputs]
    if len(values) > len(names):
        raise Error(f"{len(values)} inputs were given, and the model takes {len(names)}: {quoted(names)}")
    return dict(zip(names, values, strict=False))


class _PreparedModel(base.BackendRep):
    def __init__(self, model: Model) -> None:
        self._model = model
        self._input_names = [port.name for port in model.inputs]
        self._output_names = [port.name for port in model.outputs]
        self._outputs = base.namedtupledict("Outputs", self._output_names)

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Takes a list in the graph's order, a dict or one array. The result is indexed by position or by name."""
        outputs = self._model.run(_by_name(self._input_names, inputs))
        return self._outputs(*(outputs[name] for name in self._output_names))


def _gpu_of(device: str) -> int | None:
    """Gives None for the CPU, and raises Error for a device that cannot be used."""
    kind, _, number = device.partition(":")
    if kind == "CPU":
        return None
    if kind != "CUDA":
        raise Error(f'the device "{device}" is not supported\n  help: use "CPU", "CUDA" or "CUDA:1"')
    gpu = device_number(number or 0)
    if reason := why_unusable("cuda", gpu):
        raise Error(f'the device "{device}" cannot be used: {reason}')
    return gpu


def supports_device(device: str) -> bool:
    try:
        _gpu_of(device)
    except Error:
        return False
    return True


def is_compatible(model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> bool:
    """Looks only at the device: `prepare` says what a model lacks."""
    return supports_device(device)


def prepare(model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> base.BackendRep:
    """Passes on those keywords that `tensorkiln.compile` takes. ONNX's test runner adds others of its own."""
    gpu = _gpu_of(device)
    options = {name: value for name, value in kwargs.items() if name in (compile.__kwdefaults__ or {})}
    if gpu is not None:
        options.setdefault("target", "cuda")
    compiled = compile(model, **options)
    compiled._gpu = gpu or 0
    return _PreparedModel(compiled)


def run_model(model: onnx.ModelProto, inputs: Any, device: str = "CPU", **kwargs: Any) -> tuple[Any, ...]:
    return prepare(model, device, **kwargs).run(inputs)


def run_node(
    node: onnx.NodeProto, inputs: Any, device: str = "CPU", outputs_info: Any = None, **kwargs: Any
) -> tuple[Any, ...]:
    """Runs one node on tensors, in the newest opset unless `opset_version` is given."""
    feeds = {name: np.asarray(x) for name, x in _by_name([name for name in node.input if name], inputs).items()}
    graph = helper.make_graph(
        [node],
        node.op_type,
        [helper.make_tensor_value_info(n, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape) for n, x in feeds.items()],
        [helper.make_empty_tensor_value_info(name) for name in node.output if name],
    )
    opsets = opset_imports(node, kwargs.get("opset_version"))
    return run_model(helper.make_model(graph, opset_imports=opsets), feeds, device, **kwargs)


class _BackendModule(types.ModuleType, base.Backend):
    """The module's functions hide the base's methods of the same names."""


sys.modules[__name__].__class__ = _BackendModule
