"""Pictures as `kiln run` gives them to a model, held to Pillow."""

import io
import struct
import subprocess
import zlib
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx.parser
import pytest
from PIL import Image, ImageOps

KILN = Path(__file__).resolve().parents[2] / "build/kiln"
ORIENTATION = 0x112
FILTERS = {
    "nearest": Image.Resampling.NEAREST,
    "bilinear": Image.Resampling.BILINEAR,
    "bicubic": Image.Resampling.BICUBIC,
}


def compile_identity(folder: Path, declared: str) -> Path:
    text = f'<ir_version: 10, opset_import: ["": 18]> g ({declared} x) => ({declared} y) {{ y = Identity(x) }}'
    onnx.save(onnx.parser.parse_model(text), folder / "model.onnx")
    subprocess.run([KILN, "compile", folder / "model.onnx", "-o", folder / "model.so"], check=True, capture_output=True)
    return folder / "model.so"


@pytest.fixture(scope="module")
def any_size(tmp_path_factory: pytest.TempPathFactory) -> Path:
    return compile_identity(tmp_path_factory.mktemp("identity"), "float[1, h, w, 3]")


def run(library: Path, picture: Path, config: str | None) -> subprocess.CompletedProcess[str]:
    command: list[str | Path] = [KILN, "run", library, "--input", picture, "--output", picture.parent, "--threads", "1"]
    if config is not None:
        (picture.parent / "prep.yaml").write_bytes(config.encode())
        command += ["--preprocess", picture.parent / "prep.yaml"]
    return subprocess.run(command, capture_output=True, text=True)


def model_input(library: Path, picture: Path, config: str | None = "scale: 1") -> Any:
    result = run(library, picture, config)
    assert (result.returncode, result.stderr) == (0, "")
    return np.load(picture.parent / "y.npy")


def noise(height: int, width: int, mode: str = "RGB") -> Image.Image:
    """The hardest picture for a filter: no pixel is like its neighbours."""
    return Image.frombytes(mode, (width, height), np.random.default_rng(0).bytes(height * width * len(mode)))


def saved(picture: Image.Image, path: Path, **options: Any) -> Path:
    picture.save(path, **options)
    return path


def assert_within_a_level(got: Any, want: Any) -> None:
    np.testing.assert_allclose(got[0], np.asarray(want, np.float32), rtol=0, atol=1, strict=True)


def test_quoted_null_mean(any_size: Path, tmp_path: Path) -> None:
    got = model_input(
        any_size, saved(noise(5, 7), tmp_path / "a.png"), "\ufeffmean: 'null'\r\nscale: '0.5'\r\nstd: None\r\n"
    )
    np.testing.assert_array_equal(got[0], np.asarray(noise(5, 7)) / 2)


@pytest.mark.parametrize("name", FILTERS)
@pytest.mark.parametrize(
    ("before", "after"), [((375, 500), (224, 224)), ((30, 20), (97, 64)), ((64, 90), (64, 30)), ((1, 1), (4, 5))]
)
def test_resize(any_size: Path, tmp_path: Path, name: str, before: tuple[int, int], after: tuple[int, int]) -> None:
    got = model_input(any_size, saved(noise(*before), tmp_path / "a.png"), f"resize: {after}\ninterpolation: {name}")
    assert_within_a_level(got, noise(*before).resize(after[::-1], FILTERS[name]))


def test_shorter_side_and_crop(any_size: Path, tmp_path: Path) -> None:
    got = model_input(any_size, saved(noise(150, 203), tmp_path / "a.png"), "resize: 64\ncrop: [56, 51]")
    assert_within_a_level(got, noise(150, 203).resize((86, 64), FILTERS["bilinear"]).crop((17, 4, 68, 60)))


@pytest.mark.parametrize(("before", "resized", "corner"), [((90, 200), (64, 29), (0, 9)), ((20, 9), (22, 48), (21, 0))])
def test_letterbox(
    any_size: Path, tmp_path: Path, before: tuple[int, int], resized: tuple[int, int], corner: tuple[int, int]
) -> None:
    want = Image.new("RGB", (64, 48), (114, 114, 114))
    want.paste(noise(*before).resize(resized, FILTERS["bilinear"]), corner)
    assert_within_a_level(model_input(any_size, saved(noise(*before), tmp_path / "a.png"), "letterbox: [48, 64]"), want)


def test_bgr_channels_first_and_levels(tmp_path: Path) -> None:
    library, picture = compile_identity(tmp_path, "float[2, 3, 6, 8]"), saved(noise(6, 8), tmp_path / "a.png")
    got = model_input(library, picture, '{"color": "BGR", "mean": [1, 2, 3], "scale": [2, 1, 0.5]}')
    want = ((np.asarray(noise(6, 8))[..., ::-1] - [1, 2, 3]) * [2, 1, 0.5]).transpose(2, 0, 1)
    np.testing.assert_array_equal(got, [want, want])


def test_floats_need_a_config_or_a_preset(tmp_path: Path) -> None:
    library, picture = compile_identity(tmp_path, "float[n, 1, 9, 8]"), saved(noise(20, 30), tmp_path / "a.png")
    refusal = run(library, picture, None)
    assert refusal.returncode == 1
    assert all(word in refusal.stderr for word in ("--preprocess", "imagenet", "yolo", "unit"))
    (tmp_path / "unit").mkdir()
    command: list[str | Path] = [KILN, "run", library, "--input", picture, "--output", ".", "--preprocess", "unit"]
    subprocess.run(command, cwd=tmp_path, check=True, capture_output=True)
    got = np.load(tmp_path / "y.npy")
    assert_within_a_level(got[0] * 255, noise(20, 30).resize((8, 9), FILTERS["bilinear"]).convert("L"))
    subprocess.run([KILN, "bench", library, "--input", picture, "--preprocess", "unit", "--runs", "1"], check=True)


def test_a_frame_goes_in_as_decoded(tmp_path: Path) -> None:
    library, picture = (
        compile_identity(tmp_path, "uint8[frame_height, frame_width, 3]"),
        saved(noise(5, 7), tmp_path / "a.png"),
    )
    np.testing.assert_array_equal(model_input(library, picture, None), np.asarray(noise(5, 7)), strict=True)
    assert "preprocessing built in" in run(library, picture, "mean: 3").stderr


@pytest.mark.parametrize(
    ("mode", "name", "options"),
    [
        ("RGB", "UPPER.JPG", {}),
        ("RGB", "progressive.jpeg", {"progressive": True, "subsampling": 0}),
        ("RGB", "really_png.jpg", {"format": "PNG"}),
        ("L", "grey.jpg", {}),
        ("CMYK", "cmyk.jpg", {}),
        ("L", "grey.PNG", {}),
        ("1", "bits.png", {}),
        ("P", "palette.png", {"transparency": 3}),
        ("LA", "grey_alpha.png", {}),
        ("RGBA", "alpha.png", {}),
        ("RGB", "a.bmp", {}),
        ("P", "palette.bmp", {}),
        ("RGB", "a.webp", {}),
        ("RGBA", "alpha.webp", {"lossless": True}),
        ("RGB", "a.tif", {"compression": "tiff_lzw"}),
        ("RGBA", "alpha.tiff", {}),
        ("RGB", "big.tiff", {"big_tiff": True}),
        ("YCbCr", "luma.tiff", {"compression": "tiff_lzw"}),
        ("RGB", "x=a.png", {}),
        ("CMYK", "cmyk.tiff", {}),
        ("L", "pages.tiff", {"save_all": True, "append_images": [Image.new("L", (3, 3))]}),
        ("P", "a.gif", {}),
        ("RGB", "a.ppm", {}),
    ],
)
def test_kinds_of_picture(any_size: Path, tmp_path: Path, mode: str, name: str, options: dict[str, Any]) -> None:
    path = saved(
        noise(21, 35).convert(mode) if mode in ("1", "P", "YCbCr") else noise(21, 35, mode), tmp_path / name, **options
    )
    assert_within_a_level(model_input(any_size, path), Image.open(path).convert("RGB"))


@pytest.mark.parametrize(("channels", "color_type"), [(1, 0), (3, 2), (4, 6)])
def test_sixteen_bits(any_size: Path, tmp_path: Path, channels: int, color_type: int) -> None:
    """Pillow writes no 16-bit colour, and clips 16-bit grey when it converts."""
    levels = np.random.default_rng(0).integers(0, 1 << 16, (4, 5, channels)).astype(">u2")
    chunks = [
        b"IHDR" + struct.pack(">IIBBBBB", 5, 4, 16, color_type, 0, 0, 0),
        b"IDAT" + zlib.compress(b"".join(b"\0" + row.tobytes() for row in levels)),
        b"IEND",
    ]
    framed = [struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk)) for chunk in chunks]
    (tmp_path / "deep.png").write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(framed))
    want = np.broadcast_to(levels[..., :3], (4, 5, 3))
    np.testing.assert_allclose(model_input(any_size, tmp_path / "deep.png", "scale: 257")[0], want, rtol=1e-6)


@pytest.mark.parametrize("name", ["depth.png", "depth.tif", "depth.pgm"])
def test_sixteen_bits_survive_a_resize(tmp_path: Path, name: str) -> None:
    depth = np.random.default_rng(0).integers(500, 700, (20, 30), np.uint16)
    library = compile_identity(tmp_path, "float[1, 1, 9, 8]")
    got = model_input(library, saved(Image.fromarray(depth), tmp_path / name), "scale: 257")
    want = Image.fromarray(depth.astype(np.float32)).resize((8, 9), FILTERS["bilinear"])
    np.testing.assert_allclose(got[0, 0], np.asarray(want), atol=0.01)


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("white", [1, 15, 100, 256, 1023, 16383])
def test_netpbm_levels_end_where_the_header_says(any_size: Path, tmp_path: Path, channels: int, white: int) -> None:
    levels = np.random.default_rng(0).integers(0, white + 1, (130, 140, channels)).astype(">u2" if white > 255 else "B")
    header = f"P{5 if channels == 1 else 6}\n# 7 cameras\n140 130 #255\n{white}\n".encode()
    (tmp_path / "a.pnm").write_bytes(header + levels.tobytes())
    want = np.broadcast_to(levels / white * 255, (130, 140, 3))
    np.testing.assert_allclose(model_input(any_size, tmp_path / "a.pnm")[0], want, rtol=1e-6)
    (tmp_path / "a.pnm").write_bytes(header + b"\xff" * levels.nbytes)
    assert f"gives {white} as the most" in run(any_size, tmp_path / "a.pnm", "scale: 1").stderr


def write_tiff(path: Path, levels: Any, bits: int, tags: dict[int, int]) -> Path:
    """Pillow writes few depths and colour spaces."""
    height, width, channels = levels.shape
    pixels = np.packbits((levels[..., None] >> np.arange(bits)[::-1] & 1).reshape(height, -1), axis=1).tobytes()
    tags = tags | {256: width, 257: height, 258: bits, 273: 8, 277: channels, 279: len(pixels)}
    entries = b"".join(struct.pack("<HHIHH", tag, 3, 1, value, 0) for tag, value in sorted(tags.items()))
    directory = struct.pack("<H", len(tags)) + entries + bytes(4)
    path.write_bytes(b"II*\0" + struct.pack("<I", 8 + len(pixels)) + pixels + directory)
    return path


@pytest.mark.parametrize("photometric", [0, 1, 2])
@pytest.mark.parametrize("bits", [3, 4, 6, 10, 12, 14])
def test_tiff_of_any_depth(any_size: Path, tmp_path: Path, photometric: int, bits: int) -> None:
    white = 2**bits - 1
    levels = np.random.default_rng(0).integers(0, white + 1, (40, 50, 3 if photometric == 2 else 1))
    got = model_input(any_size, write_tiff(tmp_path / "a.tif", levels, bits, {262: photometric}))
    want = (levels if photometric else white - levels) / white * 255
    np.testing.assert_allclose(got[0], np.broadcast_to(want, (40, 50, 3)), rtol=1e-6)


@pytest.mark.parametrize("masks", [(), (0xF800, 0x7E0, 0x1F)])
def test_bmp_of_sixteen_bits_a_pixel(any_size: Path, tmp_path: Path, masks: tuple[int, ...]) -> None:
    pixels, start = np.random.default_rng(0).integers(0, 1 << 16, (20, 20), "<u2"), 54 + 4 * len(masks)
    fields = (start + 800, 0, start, 40, 20, 20, 1, 16, 3 if masks else 0, 800, 0, 0, 0, 0, *masks)
    (tmp_path / "a.bmp").write_bytes(b"BM" + struct.pack(f"<6I2H{6 + len(masks)}I", *fields) + pixels.tobytes())
    assert_within_a_level(model_input(any_size, tmp_path / "a.bmp"), Image.open(tmp_path / "a.bmp").convert("RGB"))


@pytest.mark.parametrize(
    ("channels", "tags", "name"),
    [
        (3, {262: 8}, "CIELab"),
        (3, {262: 9}, "ICCLab"),
        (1, {262: 32803}, "raw mosaic"),
        (3, {262: 77}, "number 77"),
        (6, {262: 5}, "other than CMYK"),
        (4, {262: 5, 332: 2}, "other than CMYK"),
        (3, {262: 2, 254: 1, 330: 8}, "preview"),
    ],
)
def test_other_colour_spaces_are_refused_by_name(
    any_size: Path, tmp_path: Path, channels: int, tags: dict[int, int], name: str
) -> None:
    result = run(any_size, write_tiff(tmp_path / "a.tif", np.full((4, 4, channels), 100), 8, tags), "scale: 1")
    assert result.returncode == 1 and name in result.stderr


def test_a_bigtiff_is_checked_too(any_size: Path, tmp_path: Path) -> None:
    picture = saved(noise(4, 4, "LAB"), tmp_path / "a.tif", big_tiff=True)
    assert "CIELab" in run(any_size, picture, "scale: 1").stderr


@pytest.mark.parametrize("dtype", [np.float32, np.int32])
def test_wider_levels_are_not_clamped(any_size: Path, tmp_path: Path, dtype: type) -> None:
    picture = saved(Image.fromarray(np.full((4, 4), 500, dtype)), tmp_path / "a.tif")
    assert "up to 16 bits" in run(any_size, picture, "scale: 1").stderr


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize(
    ("name", "endian"), [("a.jpg", ">"), ("a.jpg", "<"), ("a.png", ">"), ("a.webp", "<"), ("a.tif", "<")]
)
def test_exif_orientation(any_size: Path, tmp_path: Path, orientation: int, name: str, endian: str) -> None:
    exif = Image.Exif()
    exif.endian = endian
    exif[ORIENTATION] = orientation
    path = saved(noise(10, 17), tmp_path / name, exif=exif)
    assert_within_a_level(model_input(any_size, path), ImageOps.exif_transpose(Image.open(path)))


@pytest.mark.parametrize(
    ("kind", "kept", "reason"),
    [
        ("JPEG", 0.6, "truncated"),
        ("JPEG", 0.01, "truncated"),
        ("PNG", 0.5, "truncated"),
        ("PNG", 0, "empty"),
        *((kind, 0.5, "truncated") for kind in ("BMP", "WEBP", "TIFF", "GIF")),
        ("PCX", 1, "not a JPEG"),
    ],
)
def test_an_unreadable_picture_is_named(any_size: Path, tmp_path: Path, kind: str, kept: float, reason: str) -> None:
    whole = io.BytesIO()
    noise(64, 64).save(whole, kind)
    (tmp_path / "bad.jpg").write_bytes(whole.getvalue()[: int(whole.tell() * kept)])
    result = run(any_size, tmp_path / "bad.jpg", None)
    assert result.returncode == 1
    assert reason in result.stderr.split("bad.jpg")[1]


@pytest.mark.parametrize("progressive", [False, True])
def test_stray_bytes_are_harmless_and_hide_no_damage(any_size: Path, tmp_path: Path, progressive: bool) -> None:
    path = saved(noise(96, 96), tmp_path / "a.jpg", progressive=progressive)
    want = np.asarray(Image.open(path))
    data = path.read_bytes().replace(b"\xff\xdb", b"\0\0\xff\xdb")
    path.write_bytes(data[:-2] + bytes(12) + data[-2:] + b"a trailer")
    assert_within_a_level(model_input(any_size, path), want)
    for spoilt in (data[:3000], data[:3000] + data[-2:], data[:2000] + bytes(500) + data[2500:]):
        path.write_bytes(spoilt)
        assert "truncated or damaged" in run(any_size, path, "scale: 1").stderr


def test_the_config_is_checked_before_anything_else(tmp_path: Path) -> None:
    result = run(tmp_path / "missing.so", tmp_path / "missing.jpg", "scale: 1\nmeen: 2")
    assert result.returncode == 1
    assert "line 2" in result.stderr
    assert 'did you mean "mean"' in result.stderr
