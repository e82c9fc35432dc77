"""ONNX Runtime's options. Most tune what has no counterpart here, and are only kept."""

from __future__ import annotations

import enum
from typing import Any

from . import _exceptions
from ._model import StrPath


class GraphOptimizationLevel(enum.IntEnum):
    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(enum.IntEnum):
    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class ExecutionOrder(enum.IntEnum):
    DEFAULT = 0
    PRIORITY_BASED = 1
    MEMORY_EFFICIENT = 2


def _entry(entries: dict[str, str], key: str) -> str:
    if key not in entries:
        raise RuntimeError(f"the options have no entry with the key {key!r}")
    return entries[key]


class SessionOptions:
    """Of the fields only `intra_op_num_threads` and `optimized_model_filepath` have an effect."""

    def __init__(self) -> None:
        self.intra_op_num_threads = 0
        self.inter_op_num_threads = 0
        self.graph_optimization_level = GraphOptimizationLevel.ORT_ENABLE_ALL
        self.execution_mode = ExecutionMode.ORT_SEQUENTIAL
        self.execution_order = ExecutionOrder.DEFAULT
        self.enable_cpu_mem_arena = True
        self.enable_mem_pattern = True
        self.enable_mem_reuse = True
        self.enable_profiling = False
        self.profile_file_prefix = "onnxruntime_profile_"
        self.use_deterministic_compute = False
        self.use_per_session_threads = True
        self.log_severity_level = 2
        self.log_verbosity_level = 0
        self.logid = ""
        #: Gets a copy of the model, for clients that load that next time.
        self.optimized_model_filepath = ""
        self._plugins: list[StrPath] = []
        self._entries: dict[str, str] = {}

    def register_custom_ops_library(self, path: StrPath) -> None:
        """Takes a tensorkiln plugin. A library built for ONNX Runtime is refused when the session is made."""
        self._plugins.append(path)

    def add_session_config_entry(self, key: str, value: str) -> None:
        """Has no effect."""
        self._entries[key] = value

    def get_session_config_entry(self, key: str) -> str:
        return _entry(self._entries, key)

    def add_free_dimension_override_by_name(self, name: str, size: int) -> None:
        """Has no effect: the model takes that size like any other. `compile(shapes=...)` specialises a model."""

    add_free_dimension_override_by_denotation = add_free_dimension_override_by_name

    def add_initializer(self, *arguments: Any) -> None:
        """Refuses, since to ignore it would change the answers."""
        raise _exceptions.NotImplemented(
            "tensorkiln compiles a model's weights in, and cannot take them from a session's options"
            "\n  help: put them in the model, or in its external data"
        )

    add_external_initializers = add_external_initializers_from_files_in_memory = add_initializer


class RunOptions:
    """Of the fields only `terminate` has an effect."""

    log_severity_level = 2
    log_verbosity_level = 0
    logid = ""
    only_execute_path_to_fetches = False

    def __init__(self) -> None:
        self._stop = bytearray(1)
        self._entries: dict[str, str] = {}

    @property
    def terminate(self) -> bool:
        """While it is set, runs with these options end with an error, also those that other threads have begun."""
        return bool(self._stop[0])

    @terminate.setter
    def terminate(self, value: bool) -> None:
        self._stop[0] = bool(value)

    def add_run_config_entry(self, key: str, value: str) -> None:
        """Has no effect."""
        self._entries[key] = value

    def get_run_config_entry(self, key: str) -> str:
        return _entry(self._entries, key)
