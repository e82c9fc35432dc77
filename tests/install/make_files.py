"""make_files.py MODEL.onnx FOLDER writes there what scripts/check_install tries an installation on."""

import sys
from pathlib import Path

import numpy as np
import onnx
import onnx.parser
import onnxruntime
from PIL import Image

DIGITS = Path(__file__).resolve().parents[2] / "scripts/digits"
BLURRED = """<ir_version: 10, opset_import: ["": 18, "com.example": 1]>
    blurred (float[1, 1, 8, 8] image) => (float[1, 1, 8, 8] y) { y = com.example.BoxBlur <radius = 1> (image) }"""


def main(model: Path, folder: Path) -> None:
    onnx.save(onnx.load(model), folder / "model.onnx")
    session = onnxruntime.InferenceSession(model)
    (port,) = session.get_inputs()
    shape = [size if isinstance(size, int) else 1 if axis == 0 else 224 for axis, size in enumerate(port.shape)]
    image = np.random.default_rng(0).random(shape, np.float32)
    np.save(folder / "input.npy", image)
    np.save(folder / "expected.npy", session.run(None, {port.name: image})[0])

    onnx.save(onnx.load(DIGITS / "model.onnx"), folder / "digits.onnx")
    np.load(DIGITS / "images.npy")[0].tofile(folder / "digit.raw")
    (folder / "digit.txt").write_text(str(np.load(DIGITS / "labels.npy")[0]))
    onnx.save(onnx.parser.parse_model(BLURRED), folder / "blurred.onnx")

    (folder / "pictures").mkdir()
    for suffix in ("pgm", "png", "jpg", "webp", "tiff"):  # GraphicsMagick has a library for each but the first.
        Image.new("L", (8, 8), 128).save(folder / f"pictures/grey.{suffix}", lossless=True, quality=100)


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))
