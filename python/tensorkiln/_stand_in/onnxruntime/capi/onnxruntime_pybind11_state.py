"""What ONNX Runtime's native module offers to clients."""

import tensorkiln
from tensorkiln._exceptions import Fail as Fail
from tensorkiln._exceptions import InvalidArgument as InvalidArgument
from tensorkiln._exceptions import InvalidGraph as InvalidGraph
from tensorkiln._exceptions import InvalidProtobuf as InvalidProtobuf
from tensorkiln._exceptions import NoSuchFile as NoSuchFile
from tensorkiln._exceptions import NotImplemented as NotImplemented
from tensorkiln._providers import get_all_providers as get_all_providers
from tensorkiln._session import get_available_providers as get_available_providers
from tensorkiln._session import get_device as get_device
from tensorkiln._session import set_default_logger_severity as set_default_logger_severity
from tensorkiln._session_options import ExecutionMode as ExecutionMode
from tensorkiln._session_options import ExecutionOrder as ExecutionOrder
from tensorkiln._session_options import GraphOptimizationLevel as GraphOptimizationLevel
from tensorkiln._session_options import RunOptions as RunOptions
from tensorkiln._session_options import SessionOptions as SessionOptions
from tensorkiln._signature import ModelMetadata as ModelMetadata
from tensorkiln._signature import NodeArg as NodeArg

# Clients name these in `except` clauses. Nothing raises them.
EPFail, EngineError, ModelLoadCanceled, ModelLoaded, NoModel, NotFound, RuntimeException = (
    type(name, (tensorkiln.Error,), {})
    for name in ("EPFail", "EngineError", "ModelLoadCanceled", "ModelLoaded", "NoModel", "NotFound", "RuntimeException")
)


def get_version_string() -> str:
    """That of the ONNX Runtime whose interface this follows, as in the egg-info file beside the package."""
    return "1.32.0"


def get_build_info() -> str:
    return f"tensorkiln {tensorkiln.__version__}"


def _no_effect(*arguments: object, **options: object) -> None:
    """tensorkiln has no log and no telemetry, and needs none of NVIDIA's libraries but the driver."""


disable_telemetry_events = enable_telemetry_events = set_default_logger_verbosity = preload_dlls = _no_effect
