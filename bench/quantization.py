"""Compares the accuracy of `kiln quantize` with that of ONNX Runtime's static quantizer, on the same samples.

    python bench/quantization.py export DIR        # needs torch, timm, onnx, scikit-image, scikit-learn and the network
    .venv/bin/python bench/quantization.py digits DIR
    .venv/bin/python bench/quantization.py classifiers DIR DIR/resnet18.onnx DIR/resnet50.onnx
    .venv/bin/python bench/quantization.py detectors DIR yolov5s.onnx yolox_nano_nms.onnx

The weights are timm's a1_in1k from the Hugging Face hub. The samples are random crops of the photographs that
scikit-image and scikit-learn ship; those for testing are drawn apart from those for calibrating. The exit status is 1
if tensorkiln's file is the worse of the two, or the digit classifier loses half a point.
"""

import argparse
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from PIL import Image

from peer_quantizer import load_for_quantizing, nodes_after_last, quantize_static

ROOT = Path(__file__).resolve().parents[1]
PHOTOGRAPHS = "astronaut.png brick.png camera.png chelsea.png coffee.png coins.png motorcycle_left.png rocket.jpg"
MEAN, STD = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]
DETECTOR_SIZE = 640
MOST_DIGITS_LOSS = 0.5


def export(folder: Path) -> None:
    import skimage
    import sklearn.datasets
    import timm
    import torch
    from sklearn.model_selection import train_test_split

    (folder / "photographs").mkdir(parents=True, exist_ok=True)
    paths = [Path(skimage.__file__).parent / "data" / name for name in PHOTOGRAPHS.split()]
    for path in [*paths, *(Path(sklearn.datasets.__file__).parent / "images").glob("*.jpg")]:
        shutil.copy(path, folder / "photographs")

    # The split of scripts/digits/train.py.
    digits = sklearn.datasets.load_digits()
    images = (digits.images[:, None] / 16).astype(np.float32)
    train, test, _, labels = train_test_split(images, digits.target, test_size=0.2, random_state=0)
    np.savez(folder / "digits.npz", train=train, test=test, labels=labels)

    for name in ("resnet18", "resnet50"):
        network = timm.create_model(f"hf_hub:timm/{name}.a1_in1k", pretrained=True).eval()
        example = (torch.zeros(1, 3, 224, 224),)
        torch.onnx.export(network, example, folder / f"{name}.onnx", input_names=["image"], dynamo=False)


def crops(folder: Path, count: int, size: int, seed: int) -> list[Image.Image]:
    random = np.random.default_rng(seed)
    photographs = [Image.open(path).convert("RGB") for path in sorted((folder / "photographs").iterdir())]
    result = []
    for index in range(count):
        photograph = photographs[index % len(photographs)]
        side = int(min(photograph.size) * random.uniform(0.4, 1))
        left, top = (int(random.integers(length - side + 1)) for length in photograph.size)
        result.append(photograph.resize((size, size), Image.Resampling.BICUBIC, (left, top, left + side, top + side)))
    return result


def as_input(picture: Image.Image, mean: Any = 0, std: Any = 1) -> np.ndarray:
    return np.ascontiguousarray(((np.asarray(picture) / 255 - mean) / std).transpose(2, 0, 1)[None], np.float32)


def quantize_ours(model: Path, data: Path, scratch: Path, flags: Iterable[str | Path]) -> onnx.ModelProto:
    output = scratch / "ours.onnx"
    command: list[str | Path] = [ROOT / "build/kiln", "quantize", model, "--data", data, "-o", output]
    subprocess.run([*command, "--check-samples", "1", *flags], check=True, stdout=subprocess.DEVNULL)
    return onnx.load(output)


def quantize_theirs(
    model: Path, samples: list[np.ndarray], scratch: Path, method: str, exclude_decode: bool = False
) -> onnx.ModelProto:
    """Prepares the model first, as ONNX Runtime's guide recommends."""
    from onnxruntime import quantization

    path = scratch / "theirs.onnx"
    onnx.save(load_for_quantizing(model), scratch / "float.onnx")
    quantization.quant_pre_process(scratch / "float.onnx", path, skip_symbolic_shape=True)
    proto = onnx.load(path)
    decode = nodes_after_last(proto.graph, {"Conv"})
    feeds = [{proto.graph.input[0].name: sample} for sample in samples]
    quantize_static(proto, path, feeds, decode if exclude_decode else [], method)
    return onnx.load(path)


def run(
    model: onnx.ModelProto, samples: Iterable[np.ndarray], engine: str, outputs: list[str] | None = None
) -> list[np.ndarray]:
    """Each output for all the samples. `outputs` are added to the model's own, which are still computed."""
    import onnxruntime

    import tensorkiln

    probe = onnx.ModelProto()
    probe.CopyFrom(model)
    own = [value.name for value in model.graph.output]
    probe.graph.output.extend(
        onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None)
        for name in outputs or []
        if name not in own
    )
    settings = onnxruntime.SessionOptions()
    settings.log_severity_level = 3
    settings.intra_op_num_threads = 1
    if engine == "onnxruntime-exact":
        settings.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    serialized = probe.SerializeToString()
    session = (
        tensorkiln.InferenceSession(serialized)
        if engine == "tensorkiln"
        else onnxruntime.InferenceSession(serialized, settings)
    )
    name = session.get_inputs()[0].name
    return [np.concatenate(parts) for parts in zip(*(session.run(outputs, {name: x}) for x in samples), strict=True)]


def error(got: list[np.ndarray], want: list[np.ndarray]) -> list[float]:
    return [float(100 * np.linalg.norm(a - b) / np.linalg.norm(b)) for a, b in zip(got, want, strict=True)]


def save_pictures(pictures: list[Image.Image], folder: Path) -> Path:
    folder.mkdir()
    for index, picture in enumerate(pictures):
        picture.save(folder / f"{index}.png", compress_level=0)
    return folder


def check_digits(args: argparse.Namespace, model: Path, scratch: Path) -> bool:
    data = np.load(args.folder / "digits.npz")
    np.save(scratch / "train.npy", data["train"][: args.calibrate or 256])
    quantized = quantize_ours(model, scratch / "train.npy", scratch, args.flag)
    before, after = (
        100 * np.mean(run(proto, [data["test"]], "tensorkiln")[0].argmax(1) == data["labels"])
        for proto in (onnx.load(model), quantized)
    )
    print(f"digits: top-1 of {len(data['labels'])} held-out images is {before:.2f}% in float, {after:.2f}% in int8")
    return bool(before - after < MOST_DIGITS_LOSS)


def check_classifier(args: argparse.Namespace, model: Path, scratch: Path) -> bool:
    pictures = crops(args.folder, args.calibrate or 50, 224, seed=1)
    (scratch / "imagenet.yaml").write_text(f"rescale: 1/255\nmean: {MEAN}\nstd: {STD}\n")
    flags: list[str | Path] = ["--preprocess", scratch / "imagenet.yaml", *args.flag]
    ours = quantize_ours(model, save_pictures(pictures, scratch / "data"), scratch, flags)
    theirs = quantize_theirs(model, [as_input(picture, MEAN, STD) for picture in pictures], scratch, args.method)
    tests = [as_input(picture, MEAN, STD) for picture in crops(args.folder, args.test or 300, 224, seed=2)]
    want = run(onnx.load(model), tests, "tensorkiln")
    holds = True
    for engine in args.engine:
        agreements = []
        for name, proto in (("tensorkiln", ours), ("onnxruntime", theirs)):
            got = run(proto, tests, engine)
            agreements.append(100 * np.mean(got[0].argmax(1) == want[0].argmax(1)))
            print(
                f"{model.stem} quantized by {name}, run by {engine}: "
                f"agreement {agreements[-1]:.1f}%, error {error(got, want)[0]:.2f}%"
            )
        holds &= bool(agreements[0] >= agreements[1])
    return holds


def before_nms(graph: onnx.GraphProto) -> list[str]:
    """The boxes and scores, which ONNX Runtime's pre-processing may rename; without an NMS, the outputs."""
    inputs = [name for node in graph.node if node.op_type == "NonMaxSuppression" for name in node.input[:2]]
    return inputs or [value.name for value in graph.output]


def check_detector(args: argparse.Namespace, model: Path, scratch: Path) -> bool:
    original = onnx.load(model)
    size = original.graph.input[0].type.tensor_type.shape.dim[-1].dim_value or DETECTOR_SIZE
    pictures = crops(args.folder, args.calibrate or 10, size, seed=1)
    ours = quantize_ours(
        model, save_pictures(pictures, scratch / "data"), scratch, ["--preprocess", "unit", *args.flag]
    )
    theirs = quantize_theirs(
        model, [as_input(picture) for picture in pictures], scratch, args.method, exclude_decode=True
    )
    outputs = before_nms(original.graph)
    tests = [as_input(picture) for picture in crops(args.folder, args.test or 5, size, seed=2)]
    want = run(original, tests, "tensorkiln", outputs)
    holds = True
    for engine in args.engine:
        errors = [error(run(proto, tests, engine, before_nms(proto.graph)), want) for proto in (ours, theirs)]
        for output, our_error, their_error in zip(outputs, *errors, strict=True):
            label = model.resolve().parent.name if model.stem == "model" else model.stem
            print(
                f"{label} {output}, run by {engine}: "
                f"error {our_error:.3f}% by tensorkiln, {their_error:.3f}% by onnxruntime"
            )
            holds &= our_error <= their_error
    return holds


CHECKS: dict[str, Callable[[argparse.Namespace, Path, Path], bool]] = {
    "digits": check_digits,
    "classifiers": check_classifier,
    "detectors": check_detector,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("step", choices=["export", *CHECKS])
    parser.add_argument("folder", type=Path)
    parser.add_argument("models", type=Path, nargs="*", default=[ROOT / "scripts/digits/model.onnx"])
    parser.add_argument("--calibrate", type=int, help="samples to calibrate on")
    parser.add_argument("--test", type=int, help="samples to test on")
    parser.add_argument(
        "--method", choices=["MinMax", "Percentile", "Entropy"], default="MinMax", help="ONNX Runtime's"
    )
    parser.add_argument("--flag", action="append", default=[], help="for kiln quantize, as in --flag=--per-tensor")
    parser.add_argument(
        "--engine",
        nargs="+",
        default=["tensorkiln", "onnxruntime"],
        choices=["tensorkiln", "onnxruntime", "onnxruntime-exact"],
        help="what runs both files; the last leaves them unfused, in float",
    )
    args = parser.parse_args()
    if args.step == "export":
        return export(args.folder)
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    results = []
    for model in args.models:
        with tempfile.TemporaryDirectory() as scratch:
            results.append(CHECKS[args.step](args, model, Path(scratch)))
    sys.exit(0 if all(results) else 1)


if __name__ == "__main__":
    main()
