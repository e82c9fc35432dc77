"""Checks a trained ResNet-18 against ONNX Runtime on a real photograph, in two steps.

    python scripts/check_resnet18.py export DIR             # needs torch, timm, onnx, scikit-image and the network
    .venv/bin/python scripts/check_resnet18.py compare DIR

The weights are timm/resnet18.a1_in1k from the Hugging Face hub. The photograph is scikit-image's `chelsea`, a cat.
"""

import argparse
import json
from pathlib import Path

import numpy as np

TOLERANCE = 1e-3


def export(folder: Path) -> None:
    import PIL.Image
    import skimage.data
    import timm
    import torch

    network = timm.create_model("hf_hub:timm/resnet18.a1_in1k", pretrained=True).eval()
    prepare = timm.data.create_transform(**timm.data.resolve_model_data_config(network))
    image = prepare(PIL.Image.fromarray(skimage.data.chelsea()))[None]
    folder.mkdir(parents=True, exist_ok=True)
    torch.onnx.export(network, (image,), folder / "resnet18.onnx", input_names=["image"], dynamo=False)
    np.save(folder / "image.npy", image.numpy())
    classes = timm.data.ImageNetInfo()
    names = [classes.index_to_description(index) for index in range(classes.num_classes())]
    (folder / "classes.json").write_text(json.dumps(names))


def compare(folder: Path) -> None:
    import onnxruntime

    import tensorkiln

    onnxruntime.disable_telemetry_events()
    model, feeds = str(folder / "resnet18.onnx"), {"image": np.load(folder / "image.npy")}
    got = tensorkiln.InferenceSession(model).run(None, feeds)[0][0]
    want = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"]).run(None, feeds)[0][0]

    names = json.loads((folder / "classes.json").read_text())
    best = np.argsort(-got)[:5]
    print("tensorkiln  onnxruntime  class")
    for index in best:
        print(f"{got[index]:10.5f}  {want[index]:11.5f}  {names[index]}")
    print(f"largest difference among {len(got)} logits: {np.abs(got - want).max():.2g}")
    np.testing.assert_array_equal(best, np.argsort(-want)[:5])
    np.testing.assert_allclose(got, want, TOLERANCE, TOLERANCE)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("step", choices=["export", "compare"])
    parser.add_argument("folder", type=Path)
    args = parser.parse_args()
    (export if args.step == "export" else compare)(args.folder)
