"""`replace_onnxruntime`, each time in a process of its own."""

import importlib.metadata
import subprocess
import sys
from pathlib import Path

import onnx
import pytest

import small_models

REPLACE = "import tensorkiln\ntensorkiln.replace_onnxruntime()\n"
# As if it were not installed.
HIDE = """
import sys, numpy, tensorkiln._compiler
sys.path[:] = [entry for entry in sys.path if "site-packages" not in entry]
"""

CLIENT = """
import importlib.metadata, importlib.util
import numpy as np
import onnxruntime as ort
from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument, InvalidProtobuf, NoSuchFile
from onnxruntime.capi.onnxruntime_inference_collection import InferenceSession

ort.disable_telemetry_events()
ort.set_default_logger_severity(4)
print(importlib.util.find_spec("onnxruntime").name, importlib.metadata.version("onnxruntime") == ort.__version__)

def raised(call, *arguments):
    try:
        call(*arguments)
    except (InvalidArgument, InvalidProtobuf, NoSuchFile) as fault:
        return type(fault).__name__

options, run_options = ort.SessionOptions(), ort.RunOptions()
options.add_session_config_entry("session.intra_op.allow_spinning", "0")
options.optimized_model_filepath = "saved.onnx"
run_options.add_run_config_entry("memory.enable_memory_arena_shrinkage", "cpu:0")
session = InferenceSession("model.onnx", options, providers=["CPUExecutionProvider"], provider_options=[{}])
print(session._model_path, session._providers, session._provider_options)
print(options.get_session_config_entry("session.intra_op.allow_spinning"), session.get_modelmeta().graph_name)

x = np.arange(6, dtype=np.float32).reshape(2, 3)
print(InferenceSession("saved.onnx").run(None, dict(a=x, b=x), run_options))
print(raised(InferenceSession, "absent.onnx"), raised(InferenceSession, b"no model"))
print([raised(session.run, None, dict(a=x, b=b)) for b in (x.T, x[0], x.astype(float))])
print(raised(session.run, ["total"], dict(a=x, b=x)))

value = ort.OrtValue.ortvalue_from_numpy(x.copy())
print(value.shape(), value.data_type(), value.element_type(), value.device_name(), value.is_tensor())
print(session.run_with_ort_values(["sum"], dict(a=value, b=value))[0].numpy(), session.run(None, dict(a=value, b=x)))
binding, y = session.io_binding(), np.zeros_like(x)
binding.bind_ortvalue_input("a", value)
binding.bind_input("b", "cpu", 0, np.float32, x.shape, x.ctypes.data)
binding.bind_output("sum")
session.run_with_iobinding(binding)
print(binding.copy_outputs_to_cpu(), binding.get_outputs()[0].shape())
binding.bind_output("sum", "cpu", 0, 1, y.shape, y.ctypes.data)
value.update_inplace(10 * x)
x += 1
session.run_with_iobinding(binding)
print(y, binding.get_outputs()[0].data_ptr() == y.ctypes.data)
"""


def output_of(script: str, folder: Path) -> str:
    onnx.save(small_models.adder(), folder / "model.onnx")
    (folder / "script.py").write_text(script)
    return subprocess.check_output([sys.executable, "script.py"], cwd=folder, text=True)


@pytest.mark.parametrize("start", ["", HIDE], ids=["installed", "absent"])
def test_a_client_sees_no_difference(tmp_path: Path, start: str) -> None:
    never_loaded = "assert 'onnxruntime_pybind11_state' not in open('/proc/self/maps').read()"
    assert output_of(start + REPLACE + CLIENT + never_loaded, tmp_path) == output_of(CLIENT, tmp_path)


def test_types_have_their_helper_where_onnx_runtime_is_absent(tmp_path: Path) -> None:
    script = """
from onnxruntime import InferenceSession, __version__
from onnxruntime.transformers.io_binding_helper import TypeHelper
print(TypeHelper.get_io_numpy_type_map(InferenceSession("model.onnx"))["sum"].__name__, __version__)
"""
    assert output_of(HIDE + REPLACE + script, tmp_path) == f"float32 {importlib.metadata.version('onnxruntime')}\n"


def test_the_installed_quantizer_calibrates_on_tensorkiln(tmp_path: Path) -> None:
    script = """
import numpy as np, onnx
from onnxruntime.quantization import CalibrationDataReader, quantize_static

class Reader(CalibrationDataReader):
    batches = [dict(a=np.ones((1, 3), "f"), b=np.ones((1, 3), "f"))]
    def get_next(self):
        return self.batches.pop() if self.batches else None

quantize_static("model.onnx", "int8.onnx", Reader())
print(onnx.load("int8.onnx").graph.node[0].op_type, 'onnxruntime_pybind11_state' in open('/proc/self/maps').read())
"""
    assert output_of(REPLACE + script, tmp_path) == "QuantizeLinear False\n"


def test_a_late_call_warns_and_workers_inherit_it(tmp_path: Path) -> None:
    script = """
import multiprocessing, warnings

def engine():
    import onnxruntime
    return onnxruntime.InferenceSession.__module__.partition(".")[0]

if __name__ == "__main__":
    import tensorkiln
    before = engine()
    with warnings.catch_warnings(record=True, action="always") as caught:
        tensorkiln.replace_onnxruntime()
        tensorkiln.replace_onnxruntime()
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        print(before, engine(), pool.apply(engine), len(caught), "imported already" in str(caught[0].message))
"""
    assert output_of(script, tmp_path) == "onnxruntime tensorkiln tensorkiln 1 True\n"
