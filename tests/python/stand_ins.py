"""Tiny files that stand in for those that the manual's commands name. Each is made for a page that mentions it."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import scipy.io.wavfile
from onnx import helper, numpy_helper
from PIL import Image

from hub_stand_ins import write_chat_model, write_spoken_sentence, write_whisper
from small_models import parse
from tflite_graph import MODELS

Maker = Callable[[Path], None]
STAND_INS: dict[str, Maker] = {}


def stand_in(*names: str) -> Callable[[Maker], Maker]:
    def register(make: Maker) -> Maker:
        STAND_INS.update(dict.fromkeys(names, make))
        return make

    return register


def weight(*shape: int) -> np.ndarray:
    return (np.random.default_rng(shape).normal(size=shape) / np.sqrt(np.prod(shape[1:]))).astype(np.float32)


def named(model: onnx.ModelProto) -> onnx.ModelProto:
    for node in model.graph.node:
        node.name = f"/{node.output[0]}/{node.op_type}"
    return model


def classifier(sizes: str) -> onnx.ModelProto:
    graph = f"""(float[batch, 3, {sizes}] image) => (float[batch, 10] scores) {{
        stem = Conv <strides = [2, 2], pads = [1, 1, 1, 1]> (image, stem_weight)
        features = Relu(stem)
        pooled = GlobalAveragePool(features)
        flat = Flatten(pooled)
        scores = Gemm <transB = 1> (flat, head_weight)
    }}"""
    return named(parse(graph, stem_weight=weight(16, 3, 3, 3), head_weight=weight(10, 16)))


def detector() -> onnx.ModelProto:
    """Gives rows of x, y, width, height, objectness and three classes' scores."""
    graph = """(float[batch, 3, height, width] images) => (float[batch, anchors, 8] output) {
        stem = Conv <strides = [8, 8]> (images, stem_weight)
        features = Relu(stem)
        head = Conv(features, head_weight)
        flat = Reshape(head, rows)
        cells = Transpose <perm = [0, 2, 1]> (flat)
        squashed = Sigmoid(cells)
        raw_boxes, scores = Split <axis = 2, num_outputs = 2> (squashed)
        scaled = Mul(raw_boxes, stride)
        boxes = Add(scaled, stride)
        output = Concat <axis = 2> (boxes, scores)
    }"""
    constants = {"rows": np.array([0, 8, -1]), "stride": np.array(8, np.float32)}
    return named(parse(graph, stem_weight=weight(16, 3, 8, 8), head_weight=weight(8, 16, 1, 1), **constants))


@stand_in("model.onnx")
def _model(path: Path) -> None:
    onnx.save(classifier("32, 32"), path)


@stand_in("resnet18.onnx", "resnet50.onnx")
def _resnet(path: Path) -> None:
    onnx.save(classifier("height, width"), path)


@stand_in("yolo.onnx", "detector.onnx")
def _detector(path: Path) -> None:
    onnx.save(detector(), path)


def yolov7_with_bad_reshape() -> onnx.ModelProto:
    """The heads of YOLOv7-tiny for 5 classes, by their real names, where the first Reshape is still for 80."""
    graph = onnx.GraphProto(name="yolov7")

    def add(name: str, *inputs: str, **attributes: Any) -> str:
        op = name.rpartition("/")[2].partition("_")[0]
        graph.node.append(
            helper.make_node(op, inputs, [f"/model.105/{name}_output_0"], f"/model.105/{name}", **attributes)
        )
        return graph.node[-1].output[0]

    def constant(value: np.ndarray) -> str:
        return add(
            f"Constant_{len(graph.node)}" if len(graph.node) > 1 else "Constant", value=numpy_helper.from_array(value)
        )

    rows = []
    for head, (channels, size, fields) in enumerate([(128, 80, 85), (256, 40, 10), (512, 20, 10)]):
        graph.input.append(helper.make_tensor_value_info(f"p{head}", onnx.TensorProto.FLOAT, [1, channels, size, size]))
        graph.initializer.append(numpy_helper.from_array(weight(30, channels, 1, 1), f"model.105.m.{head}.weight"))
        raw = add(f"m.{head}/Conv", f"p{head}", graph.initializer[-1].name)
        cells = add(f"Reshape_{head}" if head else "Reshape", raw, constant(np.array([1, 3, fields, size, size])))
        cells = add(f"Transpose_{head}", cells, perm=[0, 1, 3, 4, 2])
        boxes = add(f"Slice_{head}", cells, *(constant(np.array([bound])) for bound in (0, 4, 4)))
        boxes = add(f"Add_{head}", add(f"Mul_{head}", boxes, boxes), boxes)
        rows.append(add(f"Reshape_{head + 3}", boxes, constant(np.array([1, -1, 4]))))
    graph.output.append(onnx.ValueInfoProto(name=add("Concat", *rows, axis=1)))
    return helper.make_model(graph, ir_version=7, opset_imports=[helper.make_opsetid("", 12)])


@stand_in("yolov7_bad_reshape.onnx")
def _bad_reshape(path: Path) -> None:
    onnx.save(yolov7_with_bad_reshape(), path)


@stand_in("before.onnx")
def _before(path: Path) -> None:
    onnx.save(classifier("32, 32"), path)


@stand_in("after.onnx")
def _after(path: Path) -> None:
    model = classifier("32, 32")
    model.graph.node[0].attribute[0].ints[:] = [1, 1]
    onnx.save(model, path)


@stand_in("log.onnx")
def _logarithm(path: Path) -> None:
    graph = "(float[8] x) => (float[8] y) { centred = Sub(x, half)  logged = Log(centred)  y = Mul(logged, x) }"
    onnx.save(named(parse(graph, half=np.array(0.5, np.float32))), path)


@stand_in("minilm.onnx")
def _text_model(path: Path) -> None:
    graph = """(int64[batch, size] input_ids, int64[batch, size] attention_mask) => (float[batch, size, 8] states) {
        embedded = Gather(table, input_ids)
        kept = Cast <to = 1> (attention_mask)
        mask = Unsqueeze(kept, last)
        states = Mul(embedded, mask)
    }"""
    onnx.save(named(parse(graph, table=weight(32, 8), last=np.array([2]))), path)


@stand_in("image.npy", "cat.npy")
def _image(path: Path) -> None:
    np.save(path, np.random.default_rng(0).random((1, 3, 32, 32), np.float32))


@stand_in("photo.npy")
def _frame(path: Path) -> None:
    np.save(path, np.random.default_rng(0).random((1, 3, 640, 640), np.float32))


def picture(seed: int) -> Image.Image:
    return Image.fromarray(np.random.default_rng(seed).integers(0, 256, (6, 8, 3), np.uint8)).resize((64, 48))


@stand_in("photo.jpg")
def _photo(path: Path) -> None:
    picture(0).save(path)


@stand_in("photos")
def _photos(path: Path) -> None:
    path.mkdir()
    for index in range(8):
        picture(index).save(path / f"{index}.jpg")


@stand_in("mobilenet_int8.tflite")
def _tflite_model(path: Path) -> None:
    path.write_bytes(MODELS["int8"]())


@stand_in("smollm2")
def _chat_model(path: Path) -> None:
    write_chat_model(path, [b"The capital", b" of France", b" is Paris."])


@stand_in("Xenova/whisper-tiny")
def _whisper(path: Path) -> None:
    write_whisper(path, [b" It was raining", b" on Thursday morning."])


@stand_in("speech.wav")
def _noise(path: Path) -> None:
    scipy.io.wavfile.write(path, 22_050, np.random.default_rng(0).integers(-999, 999, 22_050, np.int16))


@stand_in("vad.onnx")
def _voice_detector(path: Path) -> None:
    graph = """(float[1, 512] samples, float[1, 8] h) => (float[1, 8] speech, float[1, 8] hn) {
        mixed = Gemm(samples, w, h)
        hn = Tanh(mixed)
        speech = Sigmoid(hn)
    }"""
    onnx.save(named(parse(graph, w=weight(512, 8))), path)


#: In place of those stand-ins where a page runs on the hub's models, which it gets for itself.
REAL_FILES: dict[str, Maker | None] = {
    "smollm2": None,
    "Xenova/whisper-tiny": None,
    "speech.wav": write_spoken_sentence,
}
