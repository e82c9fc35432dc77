"""Models from ONNX's text format, and their comparison with ONNX Runtime."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx
import onnx.parser
import onnxruntime
from onnx import numpy_helper

import tensorkiln
from node_graph import assert_same


def text_model(graph: str, opset: int = 18, **weights: Any) -> onnx.ModelProto:
    model = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["": {opset}]> g {graph}')
    model.graph.initializer.extend(numpy_helper.from_array(np.asarray(value), name) for name, value in weights.items())
    return model


def normal(*shape: int, seed: int = 0) -> Any:
    return np.asarray(np.random.default_rng(seed).standard_normal(shape, np.float32))


def check_with_peer(model: onnx.ModelProto, *runs: Mapping[str, Any], **options: Any) -> tensorkiln.Model:
    compiled = tensorkiln.compile(model, **options)
    peer = onnxruntime.InferenceSession(model.SerializeToString())
    for feeds in runs:
        for (name, got), want in zip(compiled.run(feeds).items(), peer.run(None, feeds), strict=True):
            assert_same(got, want, f"{name} for {[np.shape(x) for x in feeds.values()]}", 1e-5, 1e-5)
    return compiled
