"""Libraries with their preprocessing built in, held to Pillow."""

import subprocess
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import pytest
from PIL import Image

import small_models
import tensorkiln

KILN = Path(__file__).resolve().parents[2] / "build/kiln"
SIZES = [(1, 1), (3, 200), (37, 53), (48, 32), (481, 270)]


def identity(declared: str) -> onnx.ModelProto:
    return small_models.parse(f"({declared} x) => ({declared} y) {{ y = Identity(x) }}")


def build(folder: Path, model: onnx.ModelProto, config: str, **options: Any) -> tensorkiln.Model:
    (folder / "prep.yaml").write_text(config)
    return tensorkiln.compile(model, folder / "model.so", preprocess=folder / "prep.yaml", **options)


def noise(size: tuple[int, int]) -> Any:
    return np.random.default_rng(0).integers(0, 256, (*size, 3), np.uint8)


def resized(frame: Any, height: int, width: int, method: str = "bilinear") -> Image.Image:
    return Image.fromarray(frame).resize((width, height), Image.Resampling[method.upper()])


def assert_within_a_level(got: Any, want: Any) -> None:
    np.testing.assert_allclose(np.float32(got), np.asarray(want, np.float32), rtol=0, atol=1, strict=True)


@pytest.mark.parametrize("method", ["nearest", "bilinear", "bicubic"])
def test_stretching_and_normalising(tmp_path: Path, method: str) -> None:
    config = f"resize: 48x32\ninterpolation: {method}\ncolor: bgr\nmean: [10, 20, 30]\nstd: [2, 4, 8]"
    model = build(tmp_path, identity("float[n, 3, h, w]"), config)
    for frame in map(noise, SIZES):
        levels = model.run({"x": frame})["y"][0].transpose(1, 2, 0) * [2, 4, 8] + [10, 20, 30]
        assert_within_a_level(levels[..., ::-1], resized(frame, 48, 32, method))


@pytest.mark.parametrize(("target", "on"), [("native", None), ("aarch64", "qemu")])
def test_letterbox(tmp_path: Path, target: str, on: str | None) -> None:
    build(tmp_path, identity("uint8[1, 40, 60, 3]"), "letterbox: true\npad_value: [1, 50, 200]", target=target)
    model = tensorkiln.load(tmp_path / "model.so", threads=3, on=on)
    for frame in map(noise, SIZES):
        scale = min(40 / frame.shape[0], 60 / frame.shape[1])
        height, width = (max(round(size * scale), 1) for size in frame.shape[:2])
        want = Image.new("RGB", (60, 40), (1, 50, 200))
        want.paste(resized(frame, height, width), ((60 - width) // 2, (40 - height) // 2))
        assert_within_a_level(model.run({"x": frame})["y"][0], want)


def test_shorter_side_and_crop_in_grey(tmp_path: Path) -> None:
    model = build(tmp_path, identity("float16[1, 1, 28, 28]"), "resize: 32\ncrop: true")
    for frame in map(noise, SIZES):
        height, width = (size * 32 // min(frame.shape[:2]) for size in frame.shape[:2])
        left, top = (width - 28) // 2, (height - 28) // 2
        want = resized(frame, height, width).crop((left, top, left + 28, top + 28)).convert("L")
        assert_within_a_level(model.run({"x": frame})["y"][0, 0], want)


def test_a_model_of_any_size_follows_the_frame(tmp_path: Path) -> None:
    graph = "(float[1, 3, h, w] x, float[1] k) => (float[1, 1, a, b] y) { sums = Conv(x, ones)  y = Mul(sums, k) }"
    model = build(tmp_path, small_models.parse(graph, ones=np.ones((1, 3, 2, 1), np.float32)), "mean: 128")
    factor = np.array([2], np.float32)
    for frame in map(noise, SIZES[1:]):
        pixels = (frame - 128.0).sum(2)
        np.testing.assert_array_equal(model.run({"x": frame, "k": factor})["y"][0, 0], 2 * (pixels[1:] + pixels[:-1]))
    for empty in [(0, 5), (5, 0)]:
        with pytest.raises(tensorkiln.Error, match="frame_"):
            model.run({"x": noise(empty), "k": factor})


def test_the_command_gives_what_the_host_gives(tmp_path: Path) -> None:
    onnx.save(identity("int8[1, 3, 20, 20]"), tmp_path / "model.onnx")
    (tmp_path / "prep.yaml").write_text("letterbox: true\nmean: 100.5\nscale: 1.5")
    Image.fromarray(noise((33, 71))).save(tmp_path / "photo.png")
    for command in [
        "compile model.onnx -o inside.so --preprocess prep.yaml",
        "run inside.so --input photo.png --output inside",
        "compile model.onnx -o outside.so",
        "run outside.so --input photo.png --output outside --preprocess prep.yaml",
    ]:
        subprocess.run([KILN, *command.split()], cwd=tmp_path, check=True, capture_output=True)
    np.testing.assert_array_equal(np.load(tmp_path / "inside/y.npy"), np.load(tmp_path / "outside/y.npy"), strict=True)


@pytest.mark.parametrize(
    ("declared", "config", "message"),
    [
        ("float[1, 3, 8, 8]", "maen: 1", 'did you mean "mean"'),
        ("float[1, 3, 8, 8]", "resize: 9", "makes pictures of 9x9"),
        ("float[4, 3, 8, 8]", "scale: 1", "one frame at a time"),
        ("float[1, 3, side, side]", "scale: 1", "ties side to another axis"),
        ("int64[1, 128]", "scale: 1", "cannot take a picture"),
    ],
)
def test_a_config_that_does_not_suit_the_model(tmp_path: Path, declared: str, config: str, message: str) -> None:
    with pytest.raises(tensorkiln.Error, match=message):
        build(tmp_path, identity(declared), config)
    assert not (tmp_path / "model.so").exists()
