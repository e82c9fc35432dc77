"""tensorkiln, under the names of ONNX Runtime's package. See `tensorkiln.replace_onnxruntime`."""

import importlib.machinery
import os
import sys

from . import capi as capi
from .capi.onnxruntime_inference_collection import *  # noqa: F403
from .capi.onnxruntime_pybind11_state import *  # noqa: F403
from .capi.onnxruntime_pybind11_state import get_version_string

__version__ = version = get_version_string()
package_name = "onnxruntime"
cuda_version = ""


def _installed_package() -> list[str]:
    own = os.path.dirname(os.path.dirname(__file__))
    spec = importlib.machinery.PathFinder.find_spec("onnxruntime", [entry for entry in sys.path if entry != own])
    return list(spec.submodule_search_locations or []) if spec else []


# ONNX Runtime's `quantization`, `transformers` and `tools` are plain Python, and work on top of ours, if it is
# installed. Its engine is in `capi`, which is ours by now.
__path__ = [*_installed_package(), os.path.dirname(__file__)]
