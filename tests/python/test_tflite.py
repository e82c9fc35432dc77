"""The TFLite frontend, against LiteRT."""

import struct
from pathlib import Path

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter, OpResolverType

import tensorkiln
from command import report, run
from small_models import adder
from tflite_graph import F32, I8, MODELS, Graph, options, post_process, schema, window


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.chdir(tmp_path)


def saved(data: bytes) -> str:
    Path("model.tflite").write_bytes(data)
    return "model.tflite"


def litert(data, feeds, resolver=OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES):
    engine = Interpreter(model_content=data, experimental_op_resolver_type=resolver)
    for port, value in zip(engine.get_input_details(), feeds, strict=True):
        engine.resize_tensor_input(port["index"], value.shape)
    engine.allocate_tensors()
    for port, value in zip(engine.get_input_details(), feeds, strict=True):
        engine.set_tensor(port["index"], value)
    engine.invoke()
    return [engine.get_tensor(port["index"]) for port in engine.get_output_details()]


def made_up(model, batch=3, lowest=-1):
    random, feeds = np.random.default_rng(1), {}
    for port in model.inputs:
        shape = [size if isinstance(size, int) else batch for size in port.shape]
        numbers = random.uniform(lowest, 1, shape) if port.dtype == F32 else random.integers(0, 256, shape)
        feeds[port.name] = numbers.astype(port.dtype)
    return feeds


def assert_matches(data, model=None, atol=1e-5, **how):
    model = model or tensorkiln.compile(data)
    feeds = made_up(model, **how)
    for (name, got), want in zip(model.run(feeds).items(), litert(data, list(feeds.values())), strict=True):
        assert (got.dtype, got.shape) == (want.dtype, want.shape), name
        np.testing.assert_allclose(got, want.astype(float), 1e-4, 1 if got.dtype.char in "bB" else atol, err_msg=name)


@pytest.mark.parametrize("name", [name for name in MODELS if name != "dynamic_range"])
def test_matches_litert(name):
    assert_matches(MODELS[name]())


def test_the_other_branch():
    assert_matches(MODELS["control_flow"](), lowest=0)


def test_dynamic_range_is_within_litert_s_rounding():
    assert_matches(MODELS["dynamic_range"](), atol=0.04)
    assert report("check", saved(MODELS["dynamic_range"]()))["reference"] == "LiteRT on the weights as floats"


def test_quantized_layers_become_integer_kernels():
    text = run("inspect", saved(MODELS["int8"]()), "--after", "fuse").stdout
    assert [text.count(f" {name}(") for name in ("integer_conv", "integer_matmul", "conv", "pad")] == [2, 1, 0, 0]


def test_int16_activations_and_4_bit_weights():
    g = Graph()
    w = g.constant(np.array([0x9F, 0x27, 0x80], np.uint8), ([0.5, 0.25], 0))
    g.graph.tensors[w].shape, g.graph.tensors[w].type = [2, 3], schema.TensorType.INT4
    x = g.input(1, 3, dtype=np.int16, grid=(0.01, 0))
    data = g.finish(g.op("FULLY_CONNECTED", x, w, -1, dtype=np.int16, grid=(0.001, 0)))
    (y,) = tensorkiln.compile(data).run({"t1": np.array([[100, -2000, 300]], np.int16)}).values()
    assert y.tolist() == [[32767, round((2 * 1 - 8 * 3) * 0.25 / 0.001)]]


@pytest.mark.parametrize("settings", [{}, {"use_regular_nms": True, "detections_per_class": 4}, {"num_classes": 4}])
def test_detections_past_the_count_are_zeros(settings):
    g = Graph()
    data = g.finish(*post_process(g, **settings))
    model = tensorkiln.compile(data)
    feeds = made_up(model, lowest=0)
    feeds["scores"] = np.round(feeds["scores"] * 8) / 8  # Ties, also with the threshold.
    *rows, count = model.run(feeds).values()
    *wanted, expected = litert(data, list(feeds.values()))
    assert count == expected and 0 < (kept := int(count[0])) < 30
    for got, want in zip(rows, wanted, strict=True):
        np.testing.assert_allclose(got[0, :kept], want[0, :kept], atol=1e-6)
        assert got.shape == want.shape and not got[0, kept:].any()


def test_mediapipe_s_transposed_convolution():
    g = Graph()
    operands = g.input(1, 4, 5, 3), g.weight(2, 2, 2, 3), g.weight(2)
    data = g.finish(
        g.op("Convolution2DTransposeBias", *operands, using=struct.pack("3i", 1, 2, 2), shape=(1, 8, 10, 2))
    )
    model = tensorkiln.compile(data)
    feeds = made_up(model)
    (got,), (want,) = model.run(feeds).values(), litert(data, list(feeds.values()), OpResolverType.AUTO)
    np.testing.assert_allclose(got, want, atol=1e-5)


def test_sizes_may_be_computed_from_open_axes():
    g = Graph()
    x = g.input(-1, -1, -1, 2)
    shape = g.op("SHAPE", x, using=options("Shape", outType=2), dtype=np.int32)
    sizes = g.op("STRIDED_SLICE", shape, [1], [3], [1], using=options("StridedSlice"), dtype=np.int32)
    twice = g.op("MUL", sizes, [2], using=options("Mul"), dtype=np.int32)
    y = g.op("RESIZE_BILINEAR", x, twice, using=options("ResizeBilinear", halfPixelCenters=True))
    data = g.finish(g.op("CONV_2D", y, g.weight(3, 3, 3, 2), g.weight(3), using=window("Conv2D", stride=(3, 2))))
    model = tensorkiln.compile(data, strict_resize=True)
    for size in (1, 4):
        assert_matches(data, model, batch=size)


def test_strict_resize_names_the_missed_constraint():
    with pytest.raises(tensorkiln.Error, match=r"RESIZE_BILINEAR cannot become `upsampling`.*same scale on H and W"):
        tensorkiln.compile(MODELS["resizes"](), strict_resize=True)


def test_signatures_name_the_ports_and_are_chosen_by_key():
    path = saved(MODELS["signatures"]())
    usual = tensorkiln.compile(path, shapes={"serving_default_x:0": (2, 3)})
    assert [(port.name, port.shape) for port in [*usual.inputs, *usual.outputs]] == [("x", (2, 3)), ("y", (2, 3))]
    assert tensorkiln.compile(path, outputs="decode").run({"code": np.ones(2, F32)})["text"].tolist() == [-1, -1]
    assert report("check", path, "--outputs", "decode")["runs"][0]["outputs"][0]["name"] == "text"
    assert '"decode"' in run("compile", path, "-o", "x.so", "--outputs", "encode", status=1).stderr


def test_cuts_follow_the_given_shape():
    path = saved(MODELS["int8"]())
    flags = "--inputs", "stem", "--outputs", "logits", "--shape", "image=2x8x8x3"
    (found,) = report("check", path, *flags)["runs"]
    assert found["inputs"] == [{"name": "stem", "type": "int8[2, 4, 4, 8]"}]
    assert [(output["name"], output["agrees"]) for output in found["outputs"]] == [("logits", True)]


def test_check_compares_each_quantized_layer():
    found = report("check", saved(MODELS["int8"]()))
    assert (found["agrees"], found["reference"], found["layers"]) == (True, "LiteRT", {"compared": 9, "differing": 0})


def test_check_names_the_layer_that_differs():
    g = Graph()
    data = g.finish(g.op("NEG", g.op("GELU", g.op("RELU", g.input(999)), using=options("Gelu"), name="gelu")))
    assert '--> node "gelu" (GELU)' in run("check", saved(data), "--rtol", "0", "--atol", "0", status=1).stderr


@pytest.mark.parametrize(
    "command",
    [
        "compile -o m.so --verify",
        "run --random",
        "bench --shape x=1x3",
        "inspect",
        "inspect --html m.html",
        "schedule --shape x=1x3",
    ],
)
def test_commands_take_the_file(command):
    name, *flags = command.split()
    assert run(name, saved(MODELS["signatures"]()), *flags).returncode == 0


@pytest.mark.parametrize(
    "command", ["quantize --weights int8 -o q.onnx", "diff model.tflite", "inspect --extract p.onnx"]
)
def test_commands_for_onnx_say_so(command):
    name, *flags = command.split()
    assert "takes only ONNX" in run(name, saved(MODELS["signatures"]()), *flags, status=1).stderr


def test_every_operator_without_a_converter_is_named():
    g = Graph()
    x = g.op("Landmarks2TransformMatrix", g.op("RELU", g.input(4)), name="matrix")
    path = saved(g.finish(g.op("SVDF", x)))
    message = run("compile", path, "-o", "m.so", status=1).stderr
    assert 'custom operator "Landmarks2TransformMatrix", nor for the operator SVDF' in message
    assert "--outputs '#1'" in message
    assert report("check", path, "--outputs", "#1")["agrees"]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "it is empty"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        (b"PK\x03\x04" + bytes(30), "zip archive"),
        (bytes(range(99)), "lacks the identifier"),
        (MODELS["int8"]()[:900], "truncated or damaged"),
    ],
    ids=["empty", "pointer", "archive", "foreign", "cut"],
)
def test_a_bad_file_is_refused(data, message):
    with pytest.raises(tensorkiln.Error, match=f"(?s)model.tflite.*{message}.*help: "):
        tensorkiln.compile(saved(data))


def test_the_bytes_choose_the_frontend():
    assert tensorkiln.compile(saved(adder().SerializeToString())).outputs


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda g: g.graph.operators[0].inputs.append(9), "refers to tensor 9"),
        (lambda g: setattr(g.graph.tensors[1], "buffer", 9), "refers to buffer 9"),
        (lambda g: setattr(g.graph.tensors[1], "shape", [9]), "takes 9 bytes, but has 4"),
        (lambda g: setattr(g.graph.tensors[1], "buffer", 0), "has no data"),
        (lambda g: setattr(g.graph.tensors[1], "type", schema.TensorType.STRING), "has the type STRING"),
        (lambda g: setattr(g.graph.tensors[1].quantization, "zeroPoint", [999]), "zero point 999"),
    ],
)
def test_a_damaged_graph_is_refused(damage, message):
    g = Graph()
    y = g.op("ADD", g.input(4), g.constant(np.ones(4, I8), (0.5, 0)))
    damage(g)
    with pytest.raises(tensorkiln.Error, match=message):
        tensorkiln.compile(g.finish(y))


def test_weights_may_lie_after_the_flatbuffer():
    g = Graph()
    y = g.op("ADD", g.input(2, name="x"), g.weight(2), name="y")
    g.model.buffers[1] = schema.BufferT(offset=1001, size=8)
    data = g.finish(y).ljust(1001, b"\0") + np.array([3, 4], F32).tobytes()
    assert tensorkiln.compile(data).run({"x": np.ones(2, F32)})["y"].tolist() == [4, 5]
    with pytest.raises(tensorkiln.Error, match="truncated"):
        tensorkiln.compile(data[:-1])
