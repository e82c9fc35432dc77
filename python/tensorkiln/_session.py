"""ONNX Runtime's spellings, so that a script written for it runs with `import tensorkiln as ort`."""

from __future__ import annotations

import enum
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from ._compile import compile
from ._error import Error
from ._model import StrPath, quoted, thread_count
from ._ports import Port
from ._providers import CPU, Provider, ProviderOptions, Providers, choose_provider

if TYPE_CHECKING:
    from onnx import ModelProto

# Where ONNX's name for a type is not NumPy's with the underscore dropped.
_ONNX_TYPE_NAMES = {
    "float32": "float",
    "float64": "double",
    "float4_e2m1fn": "float4e2m1",
    "float8_e8m0fnu": "float8e8m0",
}


class GraphOptimizationLevel(enum.IntEnum):
    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(enum.IntEnum):
    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class SessionOptions:
    """Of the fields only `intra_op_num_threads` has an effect: the others tune what has no counterpart here."""

    def __init__(self) -> None:
        self.intra_op_num_threads = 0
        self.inter_op_num_threads = 0
        self.graph_optimization_level = GraphOptimizationLevel.ORT_ENABLE_ALL
        self.execution_mode = ExecutionMode.ORT_SEQUENTIAL
        self.enable_cpu_mem_arena = True
        self.enable_mem_pattern = True
        self.log_severity_level = 2
        self.log_verbosity_level = 0
        self._plugins: list[StrPath] = []

    def register_custom_ops_library(self, path: StrPath) -> None:
        """Takes a tensorkiln plugin. A library built for ONNX Runtime is refused when the session is made."""
        self._plugins.append(path)

    def add_session_config_entry(self, key: str, value: str) -> None:
        """Has no effect."""

    def add_free_dimension_override_by_name(self, name: str, size: int) -> None:
        """Has no effect: the model takes that size like any other. `compile(shapes=...)` specialises a model."""


class RunOptions:
    """Has no effect."""

    log_severity_level = 2
    log_verbosity_level = 0


class NodeArg(NamedTuple):
    name: str
    type: str
    shape: list[int | str]


class ModelMetadata(NamedTuple):
    producer_name: str
    graph_name: str
    domain: str
    description: str
    graph_description: str
    version: int
    custom_metadata_map: dict[str, str]


def get_available_providers() -> list[str]:
    """Lists no GPU, so that a session uses one only if it is named."""
    return [CPU]


def get_device() -> str:
    return "CPU"


def set_default_logger_severity(level: int) -> None:
    """Has no effect: nothing is logged."""


def _node_arg(port: Port) -> NodeArg:
    kind = f"tensor({_ONNX_TYPE_NAMES.get(port.dtype.name, port.dtype.name.replace('_', ''))})"
    kind = f"seq({kind})" if port.is_sequence else kind
    return NodeArg(port.name, f"optional({kind})" if port.is_optional else kind, list(port.shape))


class InferenceSession:
    """Compiles a model for this machine, and runs it."""

    def __init__(
        self,
        path_or_bytes: StrPath | bytes | ModelProto,
        sess_options: SessionOptions | None = None,
        providers: Providers = None,
        provider_options: ProviderOptions = None,
        **ignored: Any,
    ) -> None:
        self._options = sess_options or SessionOptions()
        self._source = path_or_bytes
        self._compile_for(choose_provider(providers, provider_options))

    def _compile_for(self, provider: Provider) -> None:
        threads = thread_count(self._options.intra_op_num_threads)
        model = compile(self._source, target=provider.target, plugins=getattr(self._options, "_plugins", None))
        model._threads, model._gpu = threads, provider.gpu
        self._output_names = [port.name for port in model.outputs]
        self._model, self._provider = model, provider

    def run(
        self, output_names: Sequence[str] | None, input_feed: Mapping[str, Any], run_options: RunOptions | None = None
    ) -> list[Any]:
        """Gives the named outputs, or all of them for None."""
        if isinstance(output_names, str):
            raise Error(f'output_names must be a list or None\n  help: write ["{output_names}"]')
        outputs = self._model.run(input_feed)
        try:
            return [outputs[name] for name in output_names or self._output_names]
        except KeyError as error:
            raise Error(
                f'the model has no output named "{error.args[0]}"\n  help: its outputs are {quoted(outputs)}'
            ) from None

    def get_inputs(self) -> list[NodeArg]:
        return [_node_arg(port) for port in self._model.inputs]

    def get_outputs(self) -> list[NodeArg]:
        return [_node_arg(port) for port in self._model.outputs]

    def get_overridable_initializers(self) -> list[NodeArg]:
        """There are none: weights are compiled in."""
        return []

    def get_session_options(self) -> SessionOptions:
        return self._options

    def get_providers(self) -> list[str]:
        return list(self.get_provider_options())

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        name, gpu = self._provider
        return {CPU: {}} if name == CPU else {name: {"device_id": str(gpu)}, CPU: {}}

    def set_providers(
        self,
        providers: Providers = None,
        provider_options: ProviderOptions = None,
    ) -> None:
        """Compiles the model again, if that changes where it runs."""
        if (provider := choose_provider(providers, provider_options)) != self._provider:
            self._compile_for(provider)

    def get_modelmeta(self) -> ModelMetadata:
        """Reads the model again, with the onnx package."""
        import onnx

        model = self._source
        if isinstance(model, bytes | bytearray | memoryview):
            model = onnx.load_model_from_string(bytes(model))
        elif not isinstance(model, onnx.ModelProto):
            model = onnx.load_model(model, format="protobuf", load_external_data=False)
        return ModelMetadata(
            producer_name=model.producer_name,
            graph_name=model.graph.name,
            domain=model.domain,
            description=model.doc_string,
            graph_description=model.graph.doc_string,
            version=model.model_version,
            custom_metadata_map={entry.key: entry.value for entry in model.metadata_props},
        )
