"""Runs a model on an engine that is not ours."""

import importlib.util
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from .._error import Error
from . import graph
from .compare import Values
from .text import first_line

TITLES = {"onnxruntime": "ONNX Runtime", "onnx": "ONNX's reference evaluator"}


class Refusal(Error):
    """The engine cannot run this model on these inputs."""


def _onnxruntime(model: onnx.ModelProto, scratch: Path) -> Any:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    # Its rewrites round differently, and its integer kernels saturate on some CPUs.
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 4
    options.enable_cpu_mem_arena = False
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    source: bytes | str = str(scratch / "reference.onnx")
    if graph.is_large(model):
        copy = onnx.ModelProto()
        copy.CopyFrom(model)
        graph.save(copy, scratch / "reference.onnx")
    else:
        source = model.SerializeToString()
    return onnxruntime.InferenceSession(source, options, providers=["CPUExecutionProvider"])


def _evaluator(model: onnx.ModelProto, _: Path) -> Any:
    from onnx.reference import ReferenceEvaluator

    return ReferenceEvaluator(model)


class Reference:
    """The engine that `name` gives, or else ONNX Runtime for as long as it serves, and then ONNX's evaluator."""

    def __init__(self, name: str | None, scratch: Path) -> None:
        has_runtime = importlib.util.find_spec("onnxruntime") is not None
        if name == "onnxruntime" and not has_runtime:
            raise Error("ONNX Runtime is not installed\n  help: pip install onnxruntime, or use --reference onnx")
        self._choices = [name] if name else list(TITLES) if has_runtime else ["onnx"]
        self._scratch = scratch
        self.name = self._choices[0]

    @property
    def title(self) -> str:
        return TITLES[self.name]

    def run(self, model: onnx.ModelProto, feeds: Values, fall_back: bool = True) -> dict[str, Any]:
        names = graph.output_names(model)
        taken = {name: feeds[name] for name in graph.input_names(model) if feeds.get(name) is not None}
        reasons = []
        for choice in self._choices if fall_back else [self.name]:
            try:
                engine = (_onnxruntime if choice == "onnxruntime" else _evaluator)(model, self._scratch)
                absent = {} if choice == "onnxruntime" else dict.fromkeys(graph.input_names(model))
                with np.errstate(all="ignore"):
                    results = engine.run(names, absent | taken)
            except MemoryError:
                raise
            except Exception as fault:  # Neither engine has a base class for what it raises.
                reasons.append(f"{TITLES[choice]} cannot run the model: {first_line(fault)}")
                continue
            self.name = choice
            plain = [value if value is None or isinstance(value, list) else np.asarray(value) for value in results]
            return dict(zip(names, plain, strict=True))
        raise Refusal("\n  note: ".join(reasons))
