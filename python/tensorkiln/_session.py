"""ONNX Runtime's session, so that a script written for it runs with `import tensorkiln as ort`."""

from __future__ import annotations

import os
import threading
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from . import _exceptions
from ._error import Error
from ._exceptions import Fail, InvalidArgument, InvalidGraph
from ._io_binding import IOBinding, OrtValue
from ._library import Library, quoted
from ._model import Model, StrPath, thread_count
from ._providers import CPU, Provider, ProviderOptions, Providers, choose_provider
from ._session_options import RunOptions, SessionOptions
from ._session_source import SessionSource
from ._signature import ModelMetadata, NodeArg

if TYPE_CHECKING:
    from onnx import ModelProto


def get_available_providers() -> list[str]:
    """Lists no GPU, so that a session uses one only if it is named."""
    return [CPU]


def get_device() -> str:
    return "CPU"


def set_default_logger_severity(level: int) -> None:
    """Has no effect: nothing is logged."""


def _are_valid(library: Library, feeds: Mapping[str, Any]) -> bool:
    """Whether their names, types, ranks and fixed sizes are the model's."""
    try:
        library.ports.encode(feeds)
    except Error:
        return False
    for port in (codec.port for codec in library.ports.inputs if not codec.port.is_sequence):
        shape = getattr(feeds.get(port.name), "shape", None)
        if isinstance(shape, tuple) and (
            len(shape) != len(port.shape)
            or any(isinstance(wanted, int) and wanted != size for wanted, size in zip(port.shape, shape, strict=True))
        ):
            return False
    return True


class InferenceSession:
    """Compiles a model for this machine, unless the cache has it, and runs it."""

    def __init__(
        self,
        path_or_bytes: StrPath | bytes | ModelProto,
        sess_options: SessionOptions | None = None,
        providers: Providers = None,
        provider_options: ProviderOptions = None,
        **ignored: Any,
    ) -> None:
        # Clients read ONNX Runtime's private `_sess_options`, `_model_path`, `_model_bytes` and `_providers`.
        self._sess_options = sess_options or SessionOptions()
        self._source = SessionSource(path_or_bytes)
        self._model_path = os.fspath(path_or_bytes) if isinstance(path_or_bytes, str | os.PathLike) else None
        self._model_bytes = self._source.data
        self._signature = self._source.signature
        self._compiling = threading.Lock()
        self._compile_for(choose_provider(providers, provider_options))
        if destination := getattr(self._sess_options, "optimized_model_filepath", ""):
            self._save_copy(destination)

    def _compile(self, provider: Provider, inputs: list[str] | None = None) -> Model:
        threads = thread_count(self._sess_options.intra_op_num_threads)
        try:
            model = self._source.model(provider.target, inputs, getattr(self._sess_options, "_plugins", []))
        except Error as fault:
            is_unsupported = "unsupported" in (reason := str(fault).partition("\n")[0]) or "not supported" in reason
            raise (_exceptions.NotImplemented if is_unsupported else InvalidGraph)(str(fault)) from None
        model._threads, model._gpu = threads, provider.gpu
        return model

    def _compile_for(self, provider: Provider) -> None:
        model = self._compile(provider)
        self._output_names = [port.name for port in model.outputs]
        self._compiled, self._chosen_provider = model, provider
        self._models_by_overridden: dict[frozenset[str], Model] = {}
        self._provider_options = {} if provider.name == CPU else {provider.name: {"device_id": str(provider.gpu)}}
        self._provider_options[CPU] = {}
        self._providers = [*self._provider_options]

    def _save_copy(self, destination: StrPath) -> None:
        import shutil

        path = self._source.path
        if self._signature.data_files:
            warnings.warn("tensorkiln ignores optimized_model_filepath for a model with external data", stacklevel=3)
        elif not path:
            with open(destination, "wb") as copy:
                copy.write(self._source.data or b"")
        elif not (os.path.exists(destination) and os.path.samefile(path, destination)):
            shutil.copyfile(path, destination)

    def _model_for(self, feeds: Mapping[str, Any]) -> Model:
        """Initializers are compiled in, so each set of them that is fed needs a library in which they are inputs."""
        defaulted = self._signature.defaulted
        if not defaulted or not isinstance(feeds, Mapping) or not (overridden := frozenset(defaulted.keys() & feeds)):
            return self._compiled
        with self._compiling:
            if overridden not in self._models_by_overridden:
                inputs = [port.name for port in self._compiled.inputs] + sorted(overridden)
                self._models_by_overridden[overridden] = self._compile(self._chosen_provider, inputs)
            return self._models_by_overridden[overridden]

    def run(
        self, output_names: Sequence[str] | None, input_feed: Mapping[str, Any], run_options: RunOptions | None = None
    ) -> list[Any]:
        """Gives the named outputs, or all of them for None."""
        if isinstance(output_names, str):
            raise InvalidArgument(f'output_names must be a list or None\n  help: write ["{output_names}"]')
        library = self._model_for(input_feed)._library
        try:
            outputs = library.run(input_feed, getattr(run_options, "_stop", None))
        except Error as fault:
            raise (Fail if _are_valid(library, input_feed) else InvalidArgument)(str(fault)) from None
        for name, present in self._signature.presenters.items():
            if not output_names or name in output_names:
                outputs[name] = present(outputs[name])
        try:
            return [outputs[name] for name in output_names or self._output_names]
        except KeyError as error:
            raise InvalidArgument(
                f'the model has no output named "{error.args[0]}"\n  help: its outputs are {quoted(outputs)}'
            ) from None

    def run_with_ort_values(
        self,
        output_names: Sequence[str] | None,
        input_dict_ort_values: Mapping[str, OrtValue],
        run_options: RunOptions | None = None,
    ) -> list[OrtValue]:
        feeds = {name: value._value for name, value in input_dict_ort_values.items()}
        return [OrtValue(output) for output in self.run(output_names, feeds, run_options)]

    def run_async(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        callback: Callable[[list[Any], Any, str], object],
        user_data: Any,
        run_options: RunOptions | None = None,
    ) -> None:
        """Runs on another thread, which then calls `callback(outputs, user_data, error)`. No error is ""."""

        def work(feeds: Mapping[str, Any]) -> None:
            try:
                outputs, error = self.run(output_names, feeds, run_options), ""
            except Exception as fault:
                outputs, error = [], str(fault) or repr(fault)
            callback(outputs, user_data, error)

        threading.Thread(target=work, args=(dict(input_feed),)).start()

    def io_binding(self) -> IOBinding:
        return IOBinding(self)

    def run_with_iobinding(self, iobinding: IOBinding, run_options: RunOptions | None = None) -> None:
        iobinding._run(lambda names, feeds: self.run(names, feeds, run_options))

    def get_inputs(self) -> list[NodeArg]:
        return [self._signature.input(port) for port in self._compiled.inputs]

    def get_outputs(self) -> list[NodeArg]:
        return [self._signature.output(port) for port in self._compiled.outputs]

    def get_overridable_initializers(self) -> list[NodeArg]:
        """The inputs that have an initializer. The first run that feeds a new set of them compiles the model again."""
        return list(self._signature.defaulted.values())

    def get_modelmeta(self) -> ModelMetadata:
        metadata = self._signature.metadata
        return metadata._replace(custom_metadata_map=dict(metadata.custom_metadata_map))

    def get_session_options(self) -> SessionOptions:
        return self._sess_options

    def get_providers(self) -> list[str]:
        return list(self._providers)

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return {name: dict(options) for name, options in self._provider_options.items()}

    def set_providers(self, providers: Providers = None, provider_options: ProviderOptions = None) -> None:
        """Compiles the model again, if that changes where it runs."""
        if (provider := choose_provider(providers, provider_options)) != self._chosen_provider:
            self._compile_for(provider)

    def disable_fallback(self) -> None:
        """Has no effect: a run that fails is never tried again on another provider."""

    enable_fallback = disable_fallback

    def end_profiling(self) -> str:
        """Names no file, as when profiling is off. `kiln bench --profile` times each kernel."""
        return ""
