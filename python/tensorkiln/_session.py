"""ONNX Runtime's spellings, so that a script written for it runs with `import tensorkiln as ort`."""

from __future__ import annotations

import enum
import os
import threading
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from ._compile import compile
from ._error import Error
from ._library import quoted
from ._model import Model, StrPath, thread_count
from ._providers import CPU, Provider, ProviderOptions, Providers, choose_provider
from ._signature import NodeArg, Signature

if TYPE_CHECKING:
    from onnx import ModelProto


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
    """Of the fields only `terminate` has an effect."""

    log_severity_level = 2
    log_verbosity_level = 0

    def __init__(self) -> None:
        self._stop = bytearray(1)

    @property
    def terminate(self) -> bool:
        """While it is set, runs with these options end with an error, also those that other threads have begun."""
        return bool(self._stop[0])

    @terminate.setter
    def terminate(self, value: bool) -> None:
        self._stop[0] = bool(value)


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


def _file_state(source: Any) -> tuple[int, ...] | None:
    """Differs once a path leads to other contents. None if the source is no file."""
    if not isinstance(source, str | os.PathLike) or not os.path.exists(source):
        return None
    status = os.stat(source)
    return status.st_ino, status.st_size, status.st_mtime_ns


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
        self._source_state = _file_state(path_or_bytes)
        self._signature = Signature(path_or_bytes)
        self._compiling = threading.Lock()
        self._compile_for(choose_provider(providers, provider_options))
        if isinstance(path_or_bytes, str | os.PathLike):
            self._source = os.path.abspath(path_or_bytes)

    def _compile(self, provider: Provider, inputs: list[str] | None = None) -> Model:
        if _file_state(self._source) != self._source_state:
            raise Error(
                f"{self._source!s} has changed or gone since the session was made, and must now be compiled again"
                "\n  help: make a new session, or give it the model's bytes"
            )
        threads = thread_count(self._options.intra_op_num_threads)
        plugins = getattr(self._options, "_plugins", None)
        model = compile(self._source, target=provider.target, inputs=inputs, plugins=plugins)
        model._threads, model._gpu = threads, provider.gpu
        return model

    def _compile_for(self, provider: Provider) -> None:
        model = self._compile(provider)
        self._output_names = [port.name for port in model.outputs]
        self._model, self._provider = model, provider
        self._models_by_overridden: dict[frozenset[str], Model] = {}

    def _model_for(self, feeds: Mapping[str, Any]) -> Model:
        """Initializers are compiled in, so each set of them that is fed needs a library in which they are inputs."""
        defaulted = self._signature.defaulted
        if not defaulted or not isinstance(feeds, Mapping) or not (overridden := frozenset(defaulted.keys() & feeds)):
            return self._model
        with self._compiling:
            if overridden not in self._models_by_overridden:
                inputs = [port.name for port in self._model.inputs] + sorted(overridden)
                self._models_by_overridden[overridden] = self._compile(self._provider, inputs)
            return self._models_by_overridden[overridden]

    def run(
        self, output_names: Sequence[str] | None, input_feed: Mapping[str, Any], run_options: RunOptions | None = None
    ) -> list[Any]:
        """Gives the named outputs, or all of them for None."""
        if isinstance(output_names, str):
            raise Error(f'output_names must be a list or None\n  help: write ["{output_names}"]')
        outputs = self._model_for(input_feed)._library.run(input_feed, getattr(run_options, "_stop", None))
        try:
            return [outputs[name] for name in output_names or self._output_names]
        except KeyError as error:
            raise Error(
                f'the model has no output named "{error.args[0]}"\n  help: its outputs are {quoted(outputs)}'
            ) from None

    def get_inputs(self) -> list[NodeArg]:
        return [self._signature.input(port) for port in self._model.inputs]

    def get_outputs(self) -> list[NodeArg]:
        return [self._signature.output(port) for port in self._model.outputs]

    def get_overridable_initializers(self) -> list[NodeArg]:
        """The inputs that have an initializer. The first run that feeds a new set of them compiles the model again."""
        return list(self._signature.defaulted.values())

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
