"""Compiles ONNX models to shared libraries, and runs them."""

import importlib
from typing import TYPE_CHECKING

from ._compile import compile
from ._error import Error
from ._io_binding import OrtValue as OrtValue
from ._model import Model, load
from ._plugins import converter
from ._ports import Port
from ._replace import replace_onnxruntime
from ._session import InferenceSession
from ._session import get_available_providers as get_available_providers
from ._session import get_device as get_device
from ._session import set_default_logger_severity as set_default_logger_severity
from ._session_options import ExecutionMode as ExecutionMode
from ._session_options import GraphOptimizationLevel as GraphOptimizationLevel
from ._session_options import RunOptions as RunOptions
from ._session_options import SessionOptions
from ._stream import Stream

__version__ = "0.1.0"
__all__ = [
    "Error",
    "Graph",
    "InferenceSession",
    "Model",
    "Port",
    "SessionOptions",
    "Stream",
    "check",
    "compile",
    "converter",
    "evaluate",
    "inspect",
    "load",
    "quantize",
    "replace_onnxruntime",
    "tune",
]

if TYPE_CHECKING:
    from . import backend as backend
    from . import dsl as dsl
    from . import testing as testing
    from ._graph import Graph
    from ._tools.functions import check, evaluate, inspect, quantize, tune
else:

    def __getattr__(name: str) -> object:
        # They import onnx or the compiler, which is slow, and which running a model does not need.
        if name in ("backend", "dsl", "testing"):
            return importlib.import_module(f".{name}", __name__)
        if name == "Graph":
            return importlib.import_module("._graph", __name__).Graph
        if name in ("check", "evaluate", "inspect", "quantize", "tune"):
            return getattr(importlib.import_module("._tools.functions", __name__), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
