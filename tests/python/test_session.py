"""The interfaces that others defined: ONNX Runtime's session and ONNX's backend."""

import queue
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
import pytest
from numpy.testing import assert_array_equal
from onnx.backend.base import Backend

import small_models
import tensorkiln

X = np.arange(6, dtype=np.float32).reshape(2, 3)


def script(ort: Any, model: str | bytes) -> list[Any]:
    options = ort.SessionOptions()
    options.intra_op_num_threads = 1
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_ALL
    options.execution_mode = ort.ExecutionMode.ORT_SEQUENTIAL
    session = ort.InferenceSession(model, sess_options=options, providers=["CPUExecutionProvider"])
    feeds = {session.get_inputs()[0].name: X}
    return [
        [(arg.name, arg.type, arg.shape) for arg in session.get_inputs() + session.get_outputs()],
        [(y.dtype, y.tolist()) for y in session.run(None, feeds)],
        [y.tolist() for y in session.run(output_names=["whole", "y"], input_feed=feeds, run_options=ort.RunOptions())],
        session.get_providers(),
        session.get_modelmeta().custom_metadata_map,
    ]


def test_an_onnx_runtime_script_runs_with_only_its_import_changed(tmp_path: Path) -> None:
    graph = "(float[n, 3] x) => (float[n, 3] y, int64[n, 3] whole) { y = Neg(x) whole = Cast <to = 7> (x) }"
    model = small_models.parse(graph)
    onnx.helper.set_model_props(model, {"labels": "cat, dog"})
    onnx.save(model, tmp_path / "model.onnx")
    for source in (str(tmp_path / "model.onnx"), model.SerializeToString()):
        assert script(tensorkiln, source) == script(onnxruntime, source)


def test_shapes_have_the_models_own_names_for_sizes() -> None:
    model = small_models.parse(
        """(float[batch, ?, 4] x, float[?] unread) => (float[batch, twice, 4] both, int64[?, ?] at, float[?, ?, ?] y) {
            both = Concat <axis = 1> (x, x)
            at = NonZero(x)
            y = Neg(x)
        }"""
    )
    session = tensorkiln.InferenceSession(model)
    peer = onnxruntime.InferenceSession(model.SerializeToString())
    shapes = [["batch", None, 4], [None], ["batch", "twice", 4], [3, None], ["batch", None, 4]]
    for engine in (session, peer):
        assert [arg.shape for arg in engine.get_inputs() + engine.get_outputs()] == shapes


def with_defaults() -> onnx.ModelProto:
    graph = (
        "(float[2] x, float[n] gain, float bias, int64 unread) => (float[2] y) { z = Mul(x, gain) y = Add(z, bias) }"
    )
    return small_models.parse(graph, gain=np.array([2], np.float32), bias=np.array(1, np.float32))


def test_an_input_that_has_an_initializer_may_be_fed() -> None:
    def script(ort: Any) -> list[Any]:
        session = ort.InferenceSession(with_defaults().SerializeToString())
        needed = {"x": X[0, 1:], "unread": np.array(0)}
        extras = [{}, {"gain": X[1, :2]}, {"gain": X[1, :1]}, {"bias": np.array(5, np.float32), "gain": X[1, 1:]}, {}]
        return [
            [arg.name for arg in session.get_inputs()],
            [(arg.name, arg.type, arg.shape) for arg in session.get_overridable_initializers()],
            [session.run(None, needed | extra)[0].tolist() for extra in extras],
        ]

    assert script(tensorkiln) == script(onnxruntime)


def test_a_session_never_compiles_a_file_that_has_changed(tmp_path: Path) -> None:
    onnx.save(with_defaults(), tmp_path / "model.onnx")
    session = tensorkiln.InferenceSession(tmp_path / "model.onnx")
    onnx.save(small_models.adder(), tmp_path / "model.onnx")
    feeds = {"x": X[0, 1:], "unread": 0}
    with pytest.raises(tensorkiln.Error, match="has changed or gone"):
        session.run(None, feeds | {"bias": 3})
    assert session.run(None, feeds)[0].tolist() == [3, 5]


def test_a_session_warns_of_other_providers_and_refuses_unknown_outputs() -> None:
    with pytest.warns(UserWarning, match="TensorrtExecutionProvider"):
        session = tensorkiln.InferenceSession(small_models.adder(), providers=[("TensorrtExecutionProvider", {})])
    with pytest.raises(tensorkiln.Error, match='no output named "total"\n.*"sum"'):
        session.run(["total"], {"a": X, "b": X})


def test_a_binding_refuses_what_it_cannot_honour() -> None:
    session = tensorkiln.InferenceSession(small_models.adder())
    binding, short = session.io_binding(), np.zeros((1, 3), np.float32)
    binding.bind_cpu_input("a", X)
    binding.bind_cpu_input("b", X)
    with pytest.raises(tensorkiln.Error, match="no output is bound"):
        session.run_with_iobinding(binding)
    with pytest.raises(tensorkiln.Error, match='no output named "total"'):
        binding.bind_output("total")
    with pytest.raises(tensorkiln.Error, match="must be in the CPU's memory"):
        binding.bind_input("a", "cuda", 0, np.float32, [2, 3], 4096)
    with pytest.raises(tensorkiln.Error, match="null pointer"):
        binding.bind_input("a", "cpu", 0, np.float32, [2, 3], 0)
    binding.bind_ortvalue_output("sum", tensorkiln.OrtValue.ortvalue_from_numpy(short))
    with pytest.raises(tensorkiln.Error, match=r"float32\[2, 3\], and the buffer for it is float32\[1, 3\]"):
        session.run_with_iobinding(binding)
    assert not short.any()


def test_run_async_calls_back_with_the_outputs_or_the_error() -> None:
    session = tensorkiln.InferenceSession(small_models.adder())
    answers: queue.Queue[Any] = queue.Queue()
    session.run_async(None, {"a": X, "b": X}, lambda *answer: answers.put(answer), "mine")
    (total,), data, error = answers.get(timeout=60)
    assert (total.tolist(), data, error) == ((2 * X).tolist(), "mine", "")
    session.run_async(None, {"a": X}, lambda *answer: answers.put(answer), None)
    assert 'no value was given for input "b"' in answers.get(timeout=60)[2]


def test_the_backend_runs_models_and_nodes() -> None:
    backend = tensorkiln.backend
    assert backend.supports_device("CPU") and not backend.supports_device("TPU")
    prepared: Any = backend.prepare(small_models.adder(), "CPU", rtol=1e-3)
    assert_array_equal(prepared.run([X, X])[0], 2 * X)
    assert_array_equal(prepared.run({"a": X, "b": X})["sum"], 2 * X)
    assert_array_equal(backend.run_node(onnx.helper.make_node("Sub", ["p", "q"], ["r"]), [X, 2 * X])[0], -X)
    with pytest.raises(tensorkiln.Error, match="3 inputs were given"):
        prepared.run([X, X, X])
    with pytest.raises(tensorkiln.Error, match="TPU"):
        backend.prepare(small_models.adder(), "TPU")
    assert isinstance(backend, Backend)
