"""What a user is told about a model that does not compile, and the ways to cut it."""

import io
import shlex
import zipfile
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper

import tensorkiln
from command import ROOT, report, run, saved
from small_models import parse
from stand_ins import classifier, detector, named, weight, yolov7_with_bad_reshape

REAL_YOLOV7 = ROOT.parent / "shared/zoo/yolov7_bad_reshape.onnx"


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.chdir(tmp_path)


def refusal(model: onnx.ModelProto | bytes, outputs: list[str] | None = None) -> str:
    with pytest.raises(tensorkiln.Error) as caught:
        tensorkiln.compile(model, outputs=outputs)
    return str(caught.value)


def test_the_manual_has_the_message_for_a_bad_reshape() -> None:
    message = refusal(yolov7_with_bad_reshape())
    assert f"error: {message}\n" in (ROOT / "docs/guide/troubleshooting.md").read_text()
    if REAL_YOLOV7.exists():
        real = onnx.load(REAL_YOLOV7)
        for tensor in real.graph.initializer:
            if not tensor.raw_data:  # The zoo keeps its models without their weights.
                tensor.raw_data = bytes(4 * int(np.prod(tensor.dims)))
        assert refusal(real) == message


def test_a_size_is_traced_through_the_nodes_that_changed_it() -> None:
    graph = """(float[1, 2, 13, 12] x) => (float[1, 4, 13, 12] y) {
        pooled = MaxPool <kernel_shape = [2, 2], strides = [2, 2]> (x)
        active = Relu(pooled)
        grown = Resize(active, , scales)
        y = Concat <axis = 1> (grown, x)
    }"""
    lines = [
        line.strip() for line in refusal(named(parse(graph, scales=np.array([1, 1, 2, 2], np.float32)))).splitlines()
    ]
    start = lines.index("note: the 12 on axis 2 of input 0 comes from")
    assert lines[start + 1 : start + 4] == [
        'node "/grown/Resize" (Resize), which makes 12 of 6',
        'node "/pooled/MaxPool" (MaxPool), which makes 6 of 13',
        'the input "x", f32[1, 2, 13, 12]',
    ]


def test_an_element_of_a_shape_is_traced_to_the_tensor_that_had_that_size() -> None:
    graph = """(float[5, 4] x, float[7] other) => (float[7, 4] y) {
        sizes = Shape(other)  wanted = Concat <axis = 0> (sizes, four)  y = Reshape(x, wanted)
    }"""
    message = refusal(named(parse(graph, four=np.array([4]))))
    assert 'node "/sizes/Shape" (Shape), which gives i64[1] = [7]\n          the input "other", f32[7]' in message


TRACEBACK = """File "/lib/torch/nn/modules/module.py", line 9, in _call
    return forward(x)
  File "models/head.py", line 57, in forward
    y = a + b
  File "/lib/torch/_tensor.py", line 3, in add
    return f(a, b)"""


def test_the_module_and_line_of_either_exporter_are_shown() -> None:
    model = parse("(float[2] a, float[3] b) => (float[2] y) { y = Add(a, b) }")
    node = model.graph.node[0]
    node.name, node.doc_string = (
        "/neck/up/up.1/Add",
        "/lib/torch/nn/x.py(5): f\nneck.py(31): forward\nrun.py(2): main\n",
    )
    assert "exported from module neck.up.1, at neck.py:31\n" in refusal(model)
    scopes = "['', 'head', 'head.m.0', 'add_3']"
    helper.set_metadata_props(node, {"pkg.torch.onnx.name_scopes": scopes, "pkg.torch.onnx.stack_trace": TRACEBACK})
    assert "exported from module head.m.0, at models/head.py:57\n          y = a + b\n" in refusal(model)


def test_a_misspelt_tensor_gets_the_nearest_names() -> None:
    model = yolov7_with_bad_reshape()
    assert 'did you mean "/model.105/m.1/Conv_output_0" or "' in refusal(model, ["model.105/m.1/conv_output_0"])
    assert 'did you mean "/model.105/m.2/Conv_output_0"' in refusal(model, ["m.2/Conv_out"])


@pytest.mark.parametrize(
    ("member", "words"),
    [("data.pkl", "load_state_dict"), ("constants.pkl", "torch.jit.load"), ("archive_format", "torch.export.load")],
)
def test_a_pytorch_file_gets_the_command_that_exports_it(member: str, words: str) -> None:
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as file:
        file.writestr(f"model/{member}", "")
    assert words in (message := refusal(archive.getvalue())) and ".export(" in message


def test_only_a_detector_gets_a_suggested_cut() -> None:
    assert report("inspect", saved(detector()))["cuts"] == [{"before": "its post-processing", "outputs": ["head"]}]
    assert report("inspect", saved(classifier("8, 8")))["cuts"] == []


def test_the_cut_before_an_unsupported_suppression_can_be_pasted() -> None:
    model = detector()
    model.graph.node[-1].op_type, model.graph.node[-1].domain = "EfficientNMS_TRT", "trt"
    model.opset_import.append(helper.make_opsetid("trt", 1))
    model.graph.node[-2].output[0] = model.graph.node[-1].input[0] = "it's $HOME, boxes"
    flag = refusal(model).rpartition("up to non-maximum suppression: stop there with ")[2]
    outputs = report("inspect", saved(model), *shlex.split(flag))["outputs"]
    assert [output["name"] for output in outputs] == ["it's $HOME, boxes", "scores"]


def test_extracted_parts_are_valid_and_compose() -> None:
    whole = saved(detector())
    run("inspect", whole, "--outputs", "features", "--extract", "front.onnx")
    assert report("inspect", whole, "--inputs", "features", "--extract", "back.onnx")["nodes"] == 8
    onnx.checker.check_model(back := onnx.load("back.onnx"))
    assert "stem_weight" not in [tensor.name for tensor in back.graph.initializer]

    def output(path: str, **feeds: np.ndarray) -> np.ndarray:
        return onnxruntime.InferenceSession(path).run(None, feeds)[0]

    images = weight(2, 3, 16, 24)
    parts = output("back.onnx", features=output("front.onnx", images=images))
    np.testing.assert_allclose(parts, output(whole, images=images), rtol=1e-5)


def test_a_part_that_does_not_compile_can_be_extracted() -> None:
    ends = ("--inputs", "/model.105/m.0/Conv_output_0", "--outputs", "/model.105/Reshape_output_0")
    run("inspect", saved(yolov7_with_bad_reshape()), *ends, "--extract", "part.onnx")
    assert "cannot turn 192,000 elements" in refusal(onnx.load("part.onnx"))


def test_extraction_replaces_neither_the_model_nor_its_weights() -> None:
    onnx.save(detector(), "model.onnx", save_as_external_data=True, location="weights.bin")
    assert "also an input" in run("inspect", "model.onnx", "--extract", "model.onnx", status=1).stderr
    assert "also an input" in run("inspect", "model.onnx", "--extract", "weights.bin", status=1).stderr
    assert "did you mean" in run("inspect", "model.onnx", "--outputs", "haed", "--extract", "a.onnx", status=1).stderr
