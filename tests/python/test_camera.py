"""Cameras' frames, regions and batches, held to OpenCV."""

import ctypes
import json
import mmap
import subprocess
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import onnx
import pytest
from PIL import Image

import small_models
import tensorkiln
from test_frame_input import KILN, assert_within_a_level, build, identity, resized

FORMATS = ["rgb", "bgr", "rgba", "bgra", "yuyv", "uyvy", "nv12", "nv21", "i420"]
PLANAR = FORMATS[6:]
PIXEL_BYTES = dict(zip(FORMATS, [3, 3, 4, 4, 2, 2, 1, 1, 1], strict=True))
METHODS = {
    "nearest": cv2.INTER_NEAREST,
    "bilinear": cv2.INTER_LINEAR,
    "bicubic": cv2.INTER_CUBIC,
    "area": cv2.INTER_AREA,
}


def noise(*shape: int) -> Any:
    return np.random.default_rng(shape).integers(0, 256, shape, np.uint8)


def frame_of(name: str, height: int, width: int) -> Any:
    return noise(height + (height + 1) // 2, width) if name in PLANAR else noise(height, width, PIXEL_BYTES[name])


def to_rgb(name: str, frame: Any) -> Any:
    if name == "rgb":
        return frame
    code = f"COLOR_{name.upper()}2RGB" if name in FORMATS[:4] else f"COLOR_YUV2RGB_{name.upper()}"
    return cv2.cvtColor(frame, getattr(cv2, code))


def region(*numbers: Any) -> Any:
    return np.array(numbers, np.int32)


def fenced(array: Any, at_end: bool) -> Any:
    """A copy that touches memory which cannot be read."""
    page = mmap.PAGESIZE
    room = -(-array.size // page) * page
    memory = np.frombuffer(mmap.mmap(-1, room + 2 * page), np.uint8)
    for start in (0, page + room):
        assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(memory.ctypes.data + start), ctypes.c_size_t(page), 0) == 0
    copy = memory[page + (room - array.size if at_end else 0) :][: array.size].reshape(array.shape)
    copy[...] = array
    return copy


def kiln(folder: Path, command: str) -> str:
    done = subprocess.run([KILN, *command.split()], cwd=folder, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize("name", FORMATS)
def test_each_format_gives_opencvs_levels(tmp_path: Path, name: str) -> None:
    model = build(tmp_path, identity("uint8[1, 45, 67, 3]"), f"frame: {name}\nresizer: opencv")
    for size in [(2, 2), (4, 300), (46, 68), (90, 134), (100, 250), (270, 482)]:
        frame = frame_of(name, *size)
        for at_end in (False, True):
            got = model.run({"x": fenced(frame, at_end)})["y"][0]
            np.testing.assert_array_equal(got, cv2.resize(to_rgb(name, frame), (67, 45)), strict=True)


@pytest.mark.parametrize(
    ("target", "on"), [("native", None), ("x86-64-v3", None), ("x86-64-v2", None), ("aarch64", "qemu")]
)
def test_1080p_nv12_on_each_instruction_set(tmp_path: Path, target: str, on: str | None) -> None:
    build(tmp_path, identity("float[1, 3, 640, 640]"), "frame: nv12\nresizer: opencv", target=target)
    frame = frame_of("nv12", 1080, 1920)
    got = tensorkiln.load(tmp_path / "model.so", threads=3, on=on).run({"x": frame})["y"][0]
    np.testing.assert_array_equal(got.transpose(1, 2, 0), cv2.resize(to_rgb("nv12", frame), (640, 640)))


@pytest.mark.parametrize("method", METHODS)
def test_opencvs_filters(tmp_path: Path, method: str) -> None:
    model = build(tmp_path, identity("uint8[1, 3, 42, 50]"), f"resizer: opencv\ninterpolation: {method}")
    for size in [(1, 1), (3, 200), (14, 25), (37, 53), (42, 50), (42, 77), (84, 100), (126, 150), (481, 270)]:
        frame = noise(*size, 3)
        got = model.run({"x": frame})["y"][0].transpose(1, 2, 0)
        assert_within_a_level(got, cv2.resize(frame, (50, 42), interpolation=METHODS[method]))


@pytest.mark.parametrize("matrix", ["bt601", "bt709"])
@pytest.mark.parametrize("span", ["limited", "full"])
def test_colours_and_an_odd_size(tmp_path: Path, matrix: str, span: str) -> None:
    config = f"frame: i420\nregion: true\nyuv_matrix: {matrix}\nyuv_range: {span}"
    model = build(tmp_path, identity("uint8[1, h, w, 3]"), config)
    luma, u, v = np.maximum(noise(37, 52), 16), *noise(2, 19, 26)
    frame = np.concatenate([luma.ravel(), u.ravel(), v.ravel()]).reshape(-1, 52)
    got = model.run({"x": fenced(frame, True), "frame_region": region(0, 0, 51, 37)})["y"][0]

    red, blue = (0.299, 0.114) if matrix == "bt601" else (0.2126, 0.0722)
    y = luma[:, :51] * 1.0 if span == "full" else (luma[:, :51] - 16.0) * 255 / 219
    u, v = ((c.repeat(2, 0).repeat(2, 1)[:37, :51] - 128.0) * (1 if span == "full" else 255 / 224) for c in (u, v))
    r, b = y + 2 * (1 - red) * v, y + 2 * (1 - blue) * u
    assert_within_a_level(got, np.dstack([r, (y - red * r - blue * b) / (1 - red - blue), b]).clip(0, 255))


@pytest.mark.parametrize("name", ["bgr", "rgba", "yuyv", "nv12", "i420"])
@pytest.mark.parametrize("resizer", ["pillow", "opencv"])
def test_a_region_of_a_frame_with_a_pitch(tmp_path: Path, name: str, resizer: str) -> None:
    config = f"frame: {name}\npitch: true\nresizer: {resizer}\ninterpolation: bicubic"
    model = build(tmp_path, identity("float[1, 21, 35, 3]"), config)
    tight = frame_of(name, 60, 98)
    if name == "i420":
        halves = np.pad(tight[60:].reshape(-1, 49), [(0, 0), (0, 7)])
        frame = np.vstack([np.pad(tight[:60], [(0, 0), (0, 14)]), halves.reshape(-1, 112)])
    else:
        frame = np.pad(tight.reshape(len(tight), -1), [(0, 0), (0, 7)])
    for x, y, width, height in [(0, 0, 98, 60), (1, 1, 96, 58), (33, 17, 65, 43), (97, 59, 1, 1), (5, 2, 8, 57)]:
        part = to_rgb(name, tight)[y : y + height, x : x + width]
        if resizer == "pillow":
            # Pillow 13 would take the tall region's axes in the other order, and so clamp other overshoots.
            want = np.asarray(resized(np.asarray(resized(part, height, 35, "bicubic")), 21, 35, "bicubic"))
        else:
            want = cv2.resize(part, (35, 21), interpolation=cv2.INTER_CUBIC)
        got = model.run({"x": fenced(frame, True), "frame_region": region(x, y, width, height)})["y"][0]
        assert_within_a_level(got, want)


@pytest.mark.parametrize("rows", ["n", "3"])
def test_a_batch_of_frames(tmp_path: Path, rows: str) -> None:
    model = build(tmp_path, identity(f"float16[{rows}, 3, 8, 9]"), "frame: nv12\nbatch: true\nresizer: opencv")
    frames = noise(3, 30, 40)
    want = [cv2.resize(to_rgb("nv12", frame), (9, 8)) for frame in frames]
    np.testing.assert_array_equal(model.run({"x": frames})["y"].transpose(0, 2, 3, 1), want)


def test_a_batch_of_regions(tmp_path: Path) -> None:
    model = build(tmp_path, identity("uint8[n, 8, 9, 3]"), "batch: true\nregion: true\nresizer: opencv")
    frames, regions = noise(3, 30, 40, 3), region([1, 2, 3, 4], [0, 0, 40, 30], [20, 9, 19, 21])
    for given in (frames, frames[:1]):
        pairs = zip(np.broadcast_to(given, frames.shape), regions, strict=True)
        want = [cv2.resize(frame[y : y + h, x : x + w], (9, 8)) for frame, (x, y, w, h) in pairs]
        np.testing.assert_array_equal(model.run({"x": given, "frame_region": regions})["y"], want)
    assert model.run({"x": frames[:1], "frame_region": regions[:0]})["y"].shape == (0, 8, 9, 3)
    with pytest.raises(tensorkiln.Error, match="2 frames and 3 regions"):
        model.run({"x": frames[:2], "frame_region": regions})


def test_a_letterbox_to_a_multiple(tmp_path: Path) -> None:
    graph = "(float[n, 3, h, w] x) => (float[n, 3, h, w] y) { y = Conv(x, same) }"
    convolution = small_models.parse(graph, same=np.eye(3, dtype=np.float32)[..., None, None])
    model = build(tmp_path, convolution, "letterbox: 128\nmultiple: 32\nresizer: opencv\nbatch: true\nregion: true")
    frame = noise(1, 300, 400, 3)

    def letterboxed(numbers: Any, size: tuple[int, int], canvas: tuple[int, int]) -> Any:
        margins = [((whole - side) // 2, (whole - side + 1) // 2) for side, whole in zip(size, canvas, strict=True)]
        picture = cv2.resize(frame[0, : numbers[3], : numbers[2]], size[::-1])
        return np.pad(picture, [*margins, (0, 0)], constant_values=114).transpose(2, 0, 1)

    wide, tall = [0, 0, 384, 219], [0, 0, 100, 256]
    for regions, want in [
        ([wide], [letterboxed(wide, (73, 128), (96, 128))]),
        ([tall], [letterboxed(tall, (128, 50), (128, 64))]),
        ([wide, tall], [letterboxed(wide, (73, 128), (128, 128)), letterboxed(tall, (128, 50), (128, 128))]),
    ]:
        np.testing.assert_array_equal(model.run({"x": frame, "frame_region": region(*regions)})["y"], want)


@pytest.mark.parametrize("geometry", ["resize: 64x96", "letterbox: 96", "resize: 80\ncrop: 72", "multiple: 32"])
def test_the_mapping_takes_a_box_back(tmp_path: Path, geometry: str) -> None:
    model = build(tmp_path, identity("float[1, 1, h, w]"), f"{geometry}\nregion: true\nmapping: true\npad_value: 0")
    frame = np.zeros((300, 500, 3), np.uint8)
    frame[120:170, 230:290] = 255
    outputs = model.run({"x": frame, "frame_region": region(101, 51, 333, 201)})
    brightness, mapping = outputs["y"][0, 0] / 255, outputs["frame_mapping"]
    centre = [np.average(np.arange(len(sums)) + 0.5, weights=sums) for sums in (brightness.sum(0), brightness.sum(1))]
    np.testing.assert_allclose(centre * mapping[:2] + mapping[2:], [260, 145], atol=0.1)
    np.testing.assert_allclose(brightness.sum() * mapping[0] * mapping[1], 50 * 60, rtol=0.01)


@pytest.mark.parametrize(
    ("config", "cases"),
    [
        (
            "frame: nv12",
            [((7, 8), None, "has 7 rows.*such as 6 or 8"), ((1, 8), None, "1 rows"), ((6, 7), None, "even")],
        ),
        ("frame: yuyv", [((6, 7, 2), None, "room for 7 pixels"), ((6, 8, 3), None, "must be")]),
        ("frame: i420\npitch: true", [((6, 9), (0, 0, 4, 4), "even"), ((6, 8), (0, 0, 8, 6), "8 wide and 4 high")]),
        ("frame: nv12\npitch: true", [((6, 9), (0, 0, 9, 4), "rows of 10 bytes, but the frame's pitch is 9")]),
        (
            "frame: bgr\npitch: true",
            [
                ((4, 29), (0, 0, 10, 4), "rows of 30 bytes, but the frame's pitch is 29"),
                ((4, 30), (2**31 - 1, 0, 2**31 - 1, 4), "pitch is 30"),
                ((4, 30), (0, 2**31 - 1, 1, 2**31 - 1), "within the frame"),
                ((4, 30), (-1, 0, 5, 4), "x -1.*within the frame"),
                ((4, 30), (0, -1, 5, 4), "y -1.*within the frame"),
                ((4, 30), (0, 1, 5, 4), "within the frame"),
                ((4, 30), (0, 0, 0, 4), "must have a pixel"),
                ((4, 30), (5, 3, 2, -2), "must have a pixel"),
            ],
        ),
    ],
)
def test_a_frame_that_cannot_be_is_refused(tmp_path: Path, config: str, cases: list[Any]) -> None:
    model = build(tmp_path, identity("float[1, 3, 8, 8]"), config)
    for shape, numbers, message in cases:
        with pytest.raises(tensorkiln.Error, match=message):
            model.run({"x": noise(*shape)} | ({"frame_region": region(*numbers)} if numbers else {}))


@pytest.mark.parametrize(
    "config",
    [
        "frame: bgra\nresizer: opencv\ninterpolation: area\nletterbox: 40\nmultiple: 16",
        "frame: nv21\nyuv_matrix: bt709\nresizer: opencv\nletterbox: 40",
        "frame: uyvy\nyuv_range: full\nresize: 30\ncrop: 24\nbatch: true",
        "frame: i420\npitch: true\nbatch: true\nmapping: true",
    ],
)
def test_the_commands_agree_with_the_library(tmp_path: Path, config: str) -> None:
    onnx.save(identity("float[n, 3, h, w]"), tmp_path / "model.onnx")
    (tmp_path / "prep.yaml").write_text(config)
    Image.fromarray(noise(33, 71, 3)).save(tmp_path / "photo.png")
    kiln(tmp_path, "compile model.onnx -o inside.so --preprocess prep.yaml")
    kiln(tmp_path, "run inside.so --input photo.png --output inside")
    kiln(tmp_path, "run inside.so --random")
    kiln(tmp_path, "compile model.onnx -o outside.so")
    kiln(tmp_path, "run outside.so --input photo.png --output outside --preprocess prep.yaml")
    np.testing.assert_array_equal(np.load(tmp_path / "inside/y.npy"), np.load(tmp_path / "outside/y.npy"), strict=True)


@pytest.mark.parametrize(
    "config",
    [
        "frame: bgr",
        "frame: yuyv\nregion: true",
        "frame: nv12\nyuv_matrix: bt709\npitch: true\nbatch: true\nmapping: true",
    ],
)
def test_eval_gives_a_library_pictures_as_its_frames(tmp_path: Path, config: str) -> None:
    rows = 2 if "batch" in config else 1
    graph = f"(float[{rows}, 3, 8, 8] x) => (float[{rows}, 3] y) {{ means = GlobalAveragePool(x)  y = Flatten(means) }}"
    build(tmp_path, small_models.parse(graph), config)
    for label, colour in enumerate([(130, 120, 120), (120, 130, 120), (120, 120, 130)]):
        (tmp_path / f"data/{label}").mkdir(parents=True)
        Image.new("RGB", (15, 11), colour).save(tmp_path / f"data/{label}/a.png")
    report = json.loads(kiln(tmp_path, "eval model.so --data data --json"))
    assert (report["samples"], report["models"][0]["top1"]) == (3, 1)


@pytest.mark.parametrize(
    ("declared", "config", "message"),
    [
        ("float[1, 3, 64, 64]", "letterbox: 64\nmultiple: 32", "leave `multiple` out"),
        ("float[3, 8, 8]", "batch: true", "asks for a batch"),
        ("float[1, 3, 8, 8]", "frame: nv16", "nv12"),
        ("float[1, 3, 8, 8]", "yuv_range: full", "the frame is rgb"),
        ("float[1, 3, 8, 8]", "pitch: 2048", "the numbers go with each run"),
        ("float[1, 3, 8, 8]", "pitch: true\nregion: false", "only a region"),
        ("float[1, 3, 8, 8]", "interpolation: area", "resizer: opencv"),
        ("float[1, 3, 8, 8]", "crop: 8\nmultiple: 4", "keep one"),
    ],
)
def test_a_config_that_cannot_be_is_refused(tmp_path: Path, declared: str, config: str, message: str) -> None:
    with pytest.raises(tensorkiln.Error, match=message):
        build(tmp_path, identity(declared), config)
