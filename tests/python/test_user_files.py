"""No command loses a file of the user's, or writes one whose name promises another format."""

import json
import os
import shutil
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx.numpy_helper import to_array
from PIL import Image

import tensorkiln
from command import ROOT, report, run, saved
from small_models import parse, scaler

FAULTS = f"--plugin={ROOT / 'build/planted_faults.so'}"
COMPILE = "compile net.onnx -o net.so"
OFFLOAD = f"{COMPILE} --target amx-sim --offload-report"
TUNE = "tune net.onnx --budget 0 --tuning-log"
EVAL = "eval finder.onnx --data black.png --preprocess prep.yaml --layout rows finder.onnx --detections"
#: A command, one of its side files, and a user's file of the same format.
SIDE_FILES = [
    (COMPILE, "net.h", "/* Wraps a model compiled by tensorkiln. */\n"),
    (f"{OFFLOAD} r.txt", "r.txt", "Notes\namx takes 1 of 2 nodes, with 99.0% of all FLOPs\n"),
    (f"{OFFLOAD} r.json", "r.json", '{\n  "version": 1,\n  "name": "app"\n}\n'),
    (f"{OFFLOAD} r.dot", "r.dot", "digraph offload { a -> b }\n"),
    (f"{TUNE} net.jsonl", "net.svg", "<svg xmlns='http://www.w3.org/2000/svg'/>\n"),
    (f"{TUNE} log.json", "log.json", '{\n  "version": 1\n}\n'),
    (f"{TUNE} log.json", "log.json", '{"version":1,"scale":2}'),
    ("quantize net.onnx --data x.npy -o q.onnx", "q.calibration.json", '{"format": "camera"}\n'),
    ("inspect net.onnx --html index.html", "index.html", "<!DOCTYPE html>\n<title>tensorkiln</title>\n"),
    ("inspect net.onnx --extract part.onnx", "part.onnx", "\x08\x08\x12\x07pytorch"),
    (f"{EVAL} found.json", "found.json", '[{"image_id": 1, "category_id": 1, "bbox": [0, 0, 1, 1], "score": 1}]'),
    ("run ready.so --random --output .", "y.npy", "1, 2, 3\n"),
]


@pytest.fixture(scope="module")
def prepared(tmp_path_factory: pytest.TempPathFactory) -> Path:
    folder = tmp_path_factory.mktemp("prepared")
    net = parse(
        "(float[4, 32] x) => (float[4, 32] y) { h = Relu(x)  y = MatMul(h, w) }", w=np.eye(32, dtype=np.float32)
    )
    onnx.save(net, folder / "net.onnx", save_as_external_data=True, location="net.data")
    graph = "(float[1, 3, 8, 8] x) => (float[1, 1, 6] y) { m = ReduceMean<keepdims = 0>(x)  y = Add(m, rows) }"
    onnx.save(parse(graph, rows=np.array([[[1, 1, 5, 5, 0.9, 0]]], np.float32)), folder / "finder.onnx")
    Image.new("RGB", (8, 8)).save(folder / "black.png")
    (folder / "prep.yaml").write_text("scale: 1\n")
    np.save(folder / "x.npy", np.random.default_rng(0).random((4, 32), np.float32))
    tensorkiln.compile(folder / "net.onnx", folder / "ready.so")
    return folder


@pytest.fixture(autouse=True)
def in_own_folder(prepared: Path, tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.chdir(shutil.copytree(prepared, tmp_path / "work"))


def everything() -> dict[Path, bytes]:
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def refusal(line: str) -> str:
    before = everything()
    message = run(*line.split(), status=1).stderr
    assert everything() == before
    return message


@pytest.mark.parametrize(("line", "name", "text"), SIDE_FILES)
def test_a_side_file_replaces_only_its_like_and_keeps_its_mode(line: str, name: str, text: str) -> None:
    Path(name).write_text(text)
    assert name in refusal(line)
    Path(name).write_text("")
    Path(name).chmod(0o640)
    for _ in range(2):
        run(*line.split())
    assert Path(name).stat().st_mode & 0o777 == 0o640


@pytest.mark.parametrize(
    ("line", "name", "old", "new"),
    [
        (COMPILE, "net.h", " */\n#ifndef", " */\n#define MINE 1\n#ifndef"),
        (f"{TUNE} net.jsonl", "net.svg", "</svg>", "<text>Mine</text></svg>"),
        ("inspect net.onnx --html index.html", "index.html", "</title>", "</title><!-- Mine -->"),
        ("quantize net.onnx --data x.npy -o q.onnx", "q.calibration.json", '"mse":[', '"mse":[-1,2],"was":['),
    ],
)
def test_an_edited_side_file_is_not_replaced(line: str, name: str, old: str, new: str) -> None:
    run(*line.split())
    text = Path(name).read_text()
    for edited in (text + "\n", text.replace(old, new, 1)):
        Path(name).write_text(edited)
        assert "has been edited" in refusal(line)


def test_an_edited_calibration_serves_and_one_without_a_seal_is_kept() -> None:
    line, path = "quantize net.onnx --data x.npy -o q.onnx", Path("q.calibration.json")
    run(*line.split())
    calibration = json.loads(path.read_text())
    calibration["ranges"]["h"]["mse"] = [0, 255]
    path.write_text(json.dumps(calibration))
    run(*line.split(), "--calibration", path)
    assert [to_array(t) for t in onnx.load("q.onnx").graph.initializer if t.name == "h_scale"] == [1]
    del calibration["seal"]
    path.write_text(json.dumps(calibration))
    assert "q.calibration.json.old" in run(*line.split()).stderr
    assert json.loads(Path("q.calibration.json.old").read_text()) == calibration
    assert run(*line.split()).stderr == ""


def test_a_part_replaces_neither_a_quantized_model_nor_an_edited_part() -> None:
    run("inspect", "net.onnx", "--extract", "part.onnx")
    run("quantize", "part.onnx", "--data", "x.npy", "-o", "q.onnx")
    assert "did not write for that purpose" in refusal("inspect net.onnx --extract q.onnx")
    part = onnx.load("part.onnx")
    onnx.checker.check_model(part)
    part.graph.node[0].name = "mine"
    onnx.save(part, "part.onnx")
    assert "has been edited" in refusal("inspect net.onnx --extract part.onnx")


@pytest.mark.parametrize("line", ["run ready.so", "check net.onnx"])
def test_an_input_file_may_have_an_equals_sign(line: str) -> None:
    for name in ("lr=3.npy", "x=3.npy"):
        shutil.copy("x.npy", name)
        run(*line.split(), "--input", name)
    assert "also an input" in refusal("compile net.onnx --verify --input lr=3.npy -o lr=3.npy")


def test_the_python_package_spares_a_header_too() -> None:
    Path("net.h").write_text("class Net;\n")
    with pytest.raises(tensorkiln.Error, match=r"net\.h"):
        tensorkiln.compile("net.onnx", "net.so")
    assert Path("net.h").read_text() == "class Net;\n" and not Path("net.so").exists()


def test_a_link_to_a_missing_file_is_the_users() -> None:
    Path("net.h").symlink_to("elsewhere/net.h")
    assert "net.h" in refusal(COMPILE)


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a file away")
def test_a_replaced_library_keeps_its_owner() -> None:
    os.chown("ready.so", 12345, 54321)
    Path("ready.so").chmod(0o750)
    run("compile", "net.onnx", "-o", "ready.so")
    status = Path("ready.so").stat()
    assert (status.st_uid, status.st_gid, status.st_mode & 0o777) == (12345, 54321, 0o750)


@pytest.mark.parametrize("link", [os.symlink, os.link])
@pytest.mark.parametrize(
    ("line", "source"),
    [
        ("compile net.onnx --outputs h -o alias", "net.data"),
        (f"compile net.onnx {FAULTS} -o alias", "net.onnx"),
        ("compile finder.onnx --preprocess prep.yaml -o alias", "prep.yaml"),
        ("compile net.onnx --verify --input x=x.npy -o alias", "x.npy"),
        ("quantize net.onnx --data x.npy -o alias", "net.data"),
        ("quantize net.onnx --data . -o alias", "x.npy"),
        ("inspect net.onnx --html alias", "net.data"),
        ("inspect net.onnx --extract alias", "net.data"),
        (f"{TUNE} alias", "net.data"),
        (f"{EVAL} alias", "finder.onnx"),
    ],
)
def test_no_output_replaces_an_input(line: str, source: str, link: Callable[[str, str], None]) -> None:
    link(source, "alias")
    assert f'also an input, "{source}"' in refusal(line).replace("./", "")


def test_no_output_replaces_a_plugin() -> None:
    shutil.copy(ROOT / "build/planted_faults.so", "plugin.so")
    assert "also an input" in refusal("compile net.onnx --plugin ./plugin.so -o plugin.so")


@pytest.mark.parametrize(
    "line",
    [
        *(f"compile net.onnx -o x.{suffix}" for suffix in ("dll", "DLL", "dylib", "wasm", "obj", "c", "lib", "onnx")),
        f"{OFFLOAD} x.svg",
        f"{TUNE} net.jsonl --plot x.png",
        "quantize net.onnx --data x.npy -o x.so",
        "quantize net.onnx --data x.npy -o x.tflite",
        "inspect net.onnx --html x.pdf",
        "inspect net.onnx --extract x.json",
        f"{EVAL} x.csv",
    ],
)
def test_a_name_that_promises_another_format_is_refused(line: str) -> None:
    assert f"the extension {Path(line.split()[-1]).suffix} promises" in refusal(line)


@pytest.mark.parametrize("name", ["libnet.so.1", "net", "net-1.5", "net.bin"])
def test_a_name_that_promises_nothing_will_do(name: str) -> None:
    run("compile", "net.onnx", "-o", name)
    assert Path(name).read_bytes().startswith(b"\x7fELF")


def test_an_array_that_numpy_saved_is_never_lost() -> None:
    line = "run ready.so --input x.npy --output ."
    np.save("y.npy", np.arange(3))
    assert "y.npy" in refusal(line)

    # Nothing tells this one from an output of version 0.1.
    np.save("y.npy", np.full((4, 32), 7, np.float32))
    assert "y.npy.old" in run(*line.split()).stderr
    assert run(*line.split()).stderr == ""
    np.testing.assert_array_equal(np.load("y.npy"), np.load("x.npy"))
    np.testing.assert_array_equal(np.load("y.npy.old"), 7)


def test_a_reproducer_replaces_only_an_untouched_reproducer() -> None:
    def folder(*flags: str) -> str:
        found = report("check", saved(scaler(2)), FAULTS, *flags, status=1, FAULTY_OPERATOR="Mul")
        return str(found["fault"]["reproducer"])

    assert folder() == "model-reproducer"
    Path("model-reproducer/model.onnx").chmod(0o600)
    assert folder() == "model-reproducer"
    assert Path("model-reproducer/model.onnx").stat().st_mode & 0o777 == 0o600
    for name in ("model.onnx", "reproduce.txt"):
        path = Path("model-reproducer", name)
        written = path.read_bytes()
        path.write_bytes(written + b"\x32\x04mine")
        assert "would replace other files" in refusal("check model.onnx --reproducer model-reproducer")
        path.write_bytes(written)
    assert folder("--data", "model-reproducer/test_data_set_0") == "model-reproducer-2"
    Path("model-reproducer/test_data_set_0/notes.txt").write_text("mine")
    assert "would replace other files" in refusal("check model.onnx --reproducer model-reproducer")
    Path("model-reproducer-2/reproduce.txt").write_text("First, start the server.")
    assert "would replace other files" in refusal("check model.onnx --reproducer model-reproducer-2")
