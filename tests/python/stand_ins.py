"""Tiny files that stand in for those that the manual's commands name. test_manual.py makes each that a page mentions."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnx
from PIL import Image
from small_models import parse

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


@stand_in("minilm.onnx")
def _text_model(path: Path) -> None:
    graph = """(int64[batch, length] input_ids, int64[batch, length] attention_mask) => (float[batch, length, 8] states) {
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
