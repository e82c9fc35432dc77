"""Puts our own package named onnxruntime before any other."""

import importlib
import os
import sys
import warnings

_STAND_IN = os.path.join(os.path.dirname(os.path.abspath(__file__)), "_stand_in")


def is_stand_in(module: object) -> bool:
    return (getattr(module, "__file__", None) or "").startswith(_STAND_IN + os.sep)


def replace_onnxruntime() -> None:
    """Makes `import onnxruntime` give tensorkiln, here and in the workers that multiprocessing starts.

    Call it before the library that uses ONNX Runtime is imported. Nothing on disk is changed.
    """
    if is_stand_in(earlier := sys.modules.get("onnxruntime")):
        return
    if earlier is not None:
        warnings.warn(
            "onnxruntime is imported already, and the modules that imported it will go on using it"
            "\n  help: call tensorkiln.replace_onnxruntime() before importing them",
            RuntimeWarning,
            stacklevel=2,
        )
    for name in [name for name in sys.modules if name.partition(".")[0] == "onnxruntime"]:
        del sys.modules[name]
    # A folder on the path, unlike a hook, also answers importlib.metadata and is passed on to workers.
    sys.path.insert(0, _STAND_IN)
    importlib.import_module("onnxruntime")
