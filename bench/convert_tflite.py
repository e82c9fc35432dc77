"""Has TensorFlow's converter write seeded models into a folder, for bench/race_tflite.py.

    python bench/convert_tflite.py FOLDER        (with a Python that has tensorflow-cpu)

They are MobileNets and an SSD detector. The weights are random, since neither speed nor agreement needs training.
"""

import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

keras = tf.keras
CLASSES, ANCHORS_PER_CELL = 90, 3
# The converter replaces a function that has this mark by TFLite_Detection_PostProcess.
POST_PROCESS = " ".join(
    [
        'name: "TFLite_Detection_PostProcess"',
        *(
            f'attr {{ key: "{key}" value {{ {value} }} }}'
            for key, value in {
                "max_detections": "i: 10",
                "max_classes_per_detection": "i: 1",
                "use_regular_nms": "b: false",
                "nms_score_threshold": "f: 0.3",
                "nms_iou_threshold": "f: 0.6",
                "y_scale": "f: 10",
                "x_scale": "f: 10",
                "h_scale": "f: 5",
                "w_scale": "f: 5",
                "num_classes": f"i: {CLASSES}",
            }.items()
        ),
    ]
)


def images(count: int, size: int) -> Any:
    return np.random.default_rng(0).uniform(-1, 1, (count, size, size, 3)).astype(np.float32)


def settled(model: Any) -> Any:
    """Gives the batch norms real statistics. Without them, an untrained network's activations fade to nothing."""
    for layer in model.layers:
        if isinstance(layer, keras.layers.BatchNormalization):
            layer.momentum = 0.0
            layer.beta.assign(tf.ones_like(layer.beta))
    model(images(2, model.input_shape[1]), training=True)
    return model


def export_detector(folder: str) -> None:
    base = keras.applications.MobileNet((300, 300, 3), include_top=False, weights=None)
    levels = [base.get_layer("conv_pw_11_relu").output, base.output]
    for channels in (512, 256, 256, 128):
        narrow = keras.layers.Conv2D(channels // 2, 1, activation="relu6")(levels[-1])
        levels.append(keras.layers.Conv2D(channels, 3, 2, "same", activation="relu6")(narrow))

    def head(size: int) -> Any:
        parts = [keras.layers.Conv2D(ANCHORS_PER_CELL * size, 1)(level) for level in levels]
        return keras.layers.Concatenate(1)([keras.layers.Reshape((-1, size))(part) for part in parts])

    network = settled(keras.Model(base.input, [head(4), head(CLASSES + 1)]))
    anchors = [
        ((row + 0.5) / cells, (column + 0.5) / cells, 2 / cells * stretch, 2 / cells / stretch)
        for cells in (level.shape[1] for level in levels)
        for row, column in np.ndindex(cells, cells)
        for stretch in (0.7, 1, 1.4)
    ]

    def post_process(boxes: Any, scores: Any, anchors: Any) -> Any:
        return tuple(tf.constant(0.0, name=name) for name in ("boxes", "classes", "scores", "count"))

    def detect(image: Any) -> Any:
        boxes, logits = network(image)
        marked = tf.function(post_process, experimental_implements=POST_PROCESS)
        return marked(boxes, tf.sigmoid(logits - 4), tf.constant(anchors, tf.float32))

    archive = keras.export.ExportArchive()
    archive.track(network)
    archive.add_endpoint("serve", detect, [tf.TensorSpec((1, 300, 300, 3), name="image")])
    archive.write_out(folder)


def convert(converter: Any, kind: str, size: int, output: Any = None) -> bytes:
    converter.allow_custom_ops = True
    converter.optimizations = [tf.lite.Optimize.DEFAULT]
    if kind == "int8":
        converter.representative_dataset = lambda: ([image[None]] for image in images(2, size))
        converter.inference_input_type = tf.int8
        converter.inference_output_type = output or tf.int8
    return bytes(converter.convert())


def main(folder: Path) -> None:
    keras.utils.set_random_seed(0)
    folder.mkdir(parents=True, exist_ok=True)
    for name, make, kind in (
        ("mobilenet_v2", keras.applications.MobileNetV2, "int8"),
        ("mobilenet_v3", keras.applications.MobileNetV3Small, "int8"),
        ("mobilenet_v1", keras.applications.MobileNet, "dynamic_range"),
    ):
        if not (path := folder / f"{name}_{kind}.tflite").exists():
            model = settled(make((224, 224, 3), weights=None, classifier_activation=None))
            path.write_bytes(convert(tf.lite.TFLiteConverter.from_keras_model(model), kind, 224))
    if not (path := folder / "ssd_mobilenet_int8.tflite").exists():
        with tempfile.TemporaryDirectory() as saved:
            export_detector(saved)
            converter = tf.lite.TFLiteConverter.from_saved_model(saved, ["serving_default"])
            path.write_bytes(convert(converter, "int8", 300, tf.float32))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
