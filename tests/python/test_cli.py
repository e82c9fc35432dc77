"""The `kiln` command, as a user meets it."""

import contextlib
import json
import os
import pty
import subprocess
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx.parser
import pytest
from onnx.reference import ReferenceEvaluator

ROOT = Path(__file__).resolve().parents[2]
KILN = ROOT / "build/kiln"
DIGITS = ROOT / "scripts/digits"
IMAGES = f"image={DIGITS / 'images.npy'}"


def kiln(*arguments: str | Path, status: int = 0) -> str:
    """Gives stdout after a success, and stderr after a failure. The other must be empty."""
    result = subprocess.run([KILN, *arguments], capture_output=True, text=True)
    assert result.returncode == status, result.stderr
    assert (result.stdout if status else result.stderr) == ""
    return result.stderr if status else result.stdout


def kiln_json(*arguments: str | Path) -> Any:
    return json.loads(kiln(*arguments, "--json"))


def write_model(path: Path, graph: str) -> Path:
    onnx.save(onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 18]> {graph}'), path)
    return path


def save(path: Path, array: Any) -> Path:
    np.save(path, array)
    return path


@pytest.fixture(scope="module")
def digits(tmp_path_factory: pytest.TempPathFactory) -> Path:
    library = tmp_path_factory.mktemp("digits") / "digits.so"
    report = kiln_json("compile", DIGITS / "model.onnx", "-o", library)
    assert report["bytes"] == library.stat().st_size
    assert Path(report["header"]) == library.with_suffix(".h")
    assert report["files"] == [str(library), report["header"]]
    return library


@pytest.fixture
def negate(tmp_path: Path) -> Path:
    return write_model(tmp_path / "negate.onnx", "g (float[n, 3] x) => (float[n, 3] y) { t = Neg(x) y = Relu(t) }")


def test_run_matches_the_reference(digits: Path, tmp_path: Path) -> None:
    report = kiln_json("run", digits, "--input", IMAGES, "--output", tmp_path / "new/folder", "--threads", "2")
    (output,) = report["outputs"]
    assert (output["name"], output["dtype"], output["shape"]) == ("probabilities", "float32", [8, 10])
    got = np.load(tmp_path / "new/folder/probabilities.npy")
    (want,) = ReferenceEvaluator(str(DIGITS / "model.onnx")).run(None, {"image": np.load(DIGITS / "images.npy")})
    np.testing.assert_allclose(got, np.asarray(want), rtol=1e-3, atol=1e-6)
    np.testing.assert_array_equal(got.argmax(1), np.load(DIGITS / "labels.npy"))


def test_run_prints_the_prediction(digits: Path, tmp_path: Path) -> None:
    image = save(tmp_path / "one.npy", np.asfortranarray(np.load(DIGITS / "images.npy")[:1]).astype(">f4"))
    largest = kiln("run", digits, "--input", image).split("largest: ")[1].split(",")[0]
    assert largest.endswith(f" at {np.load(DIGITS / 'labels.npy')[0]}")


def test_run_refuses_wrong_inputs(digits: Path, tmp_path: Path) -> None:
    doubles = save(tmp_path / "doubles.npy", np.zeros((1, 1, 8, 8)))
    wide = save(tmp_path / "wide.npy", np.zeros((1, 1, 8, 37), np.float32))
    for feeds, words in [
        ([], ["image", "missing"]),
        ([f"picture={wide}"], ["picture", "image"]),
        ([f"image={doubles}"], ["float32", "float64"]),
        ([f"image={wide}"], ["image", "37"]),
        ([f"image={tmp_path / 'absent.npy'}"], ["absent.npy", "No such file"]),
        ([f"image={tmp_path}"], ["directory"]),
        ([f"image={digits}"], ["not a .npy"]),
        ([IMAGES, IMAGES], ["twice"]),
    ]:
        flags = [part for feed in feeds for part in ("--input", feed)]
        message = kiln("run", digits, *flags, "--output", tmp_path / "out", status=1)
        assert all(word in message for word in words), message
    assert not (tmp_path / "out").exists()


def test_run_keeps_outputs_inside_their_folder(negate: Path, tmp_path: Path) -> None:
    model = onnx.load(negate)
    model.graph.input[0].name = model.graph.node[0].input[0] = "a=b"
    model.graph.output[0].name = model.graph.node[1].output[0] = "../up"
    onnx.save(model, negate)
    kiln("compile", negate, "-o", tmp_path / "m.so", "--shape", "a=b=1x3")
    x = save(tmp_path / "_._up.npy", np.array([[-1, 2, -3]], np.float32))
    kiln("run", tmp_path / "m.so", "--input", f"a=b={x}", "--output", tmp_path / "out")
    (written,) = (tmp_path / "out").iterdir()
    assert np.load(written).tolist() == [[1, 0, 3]]

    assert "also an input" in kiln("run", tmp_path / "m.so", "--input", f"a=b={x}", "--output", tmp_path, status=1)
    assert "folder" in kiln("run", tmp_path / "m.so", "--input", f"a=b={x}", "--output", x, status=1)


def test_run_takes_sequences_and_optionals(tmp_path: Path) -> None:
    graph = """g (seq(float[n]) s, optional(float[2]) o) => (seq(float[n]) t, bool has) {
        t = Identity(s)
        has = OptionalHasElement(o)
    }"""
    kiln("compile", write_model(tmp_path / "m.onnx", graph), "-o", tmp_path / "m.so")
    two, three = (save(tmp_path / f"{n}.npy", np.arange(n, dtype=np.float32)) for n in (2, 3))
    out = tmp_path / "out"
    kiln("run", tmp_path / "m.so", "--input", f"s={two}", "--input", f"s={three}", "--output", out)
    assert [np.load(out / f"{name}.npy").tolist() for name in ("t.0", "t.1", "has")] == [[0, 1], [0, 1, 2], False]
    kiln("run", tmp_path / "m.so", "--input", f"o={two}", "--output", out)
    assert np.load(out / "has.npy")


def test_several_shapes_and_targets_make_one_library(negate: Path, tmp_path: Path) -> None:
    library = tmp_path / "m.so"
    flags = ["--shape", "x=1x3", "--shape", "x=4x3", "--target", "x86-64-v2", "--target", "x86-64-v4"]
    kiln("compile", *flags, negate, "-o", library)
    report = kiln_json("inspect", library)
    assert report["targets"] == "x86-64-v4, x86-64-v2"
    assert report["inputs"][0]["shape"] == ["n", 3]
    for rows in (1, 4, 7):
        x = np.arange(-5, rows * 3 - 5, dtype=np.float32).reshape(rows, 3)
        kiln("run", library, "--input", save(tmp_path / "x.npy", x), "--output", tmp_path)
        np.testing.assert_array_equal(np.load(tmp_path / "y.npy"), np.maximum(-x, 0))


def test_inspect_shows_shapes_and_cuts(negate: Path) -> None:
    assert "x  float32[n, 3]" in kiln("inspect", negate)
    assert "x  float32[n, 3]" in kiln("inspect", negate, "--shape", "x=-1x3")
    report = kiln_json("inspect", negate, "--shape", "x=5x3", "--outputs", "t,y")
    assert [(port["name"], port["shape"]) for port in report["outputs"]] == [("t", [5, 3]), ("y", [5, 3])]
    assert [port["name"] for port in kiln_json("inspect", negate, "--inputs", "t")["inputs"]] == ["t"]


def test_inspect_prints_the_ir_after_any_pass(negate: Path) -> None:
    passes = [entry["name"] for entry in kiln_json("inspect", "--passes")["passes"]]
    texts = [kiln_json("inspect", negate, "--after", name)["ir"] for name in ["import", *passes]]
    assert all(text.startswith("fn(") for text in texts)
    assert "kernel(" not in texts[0] and "kernel(" in texts[-1]
    assert passes[0] in kiln("inspect", negate, "--after", "nothing", status=1)


def test_inspect_says_why_a_resize_is_general(tmp_path: Path) -> None:
    graph = """g (float[1, 1, 4, 4] x) => (float[1, 1, 8, 12] y) <float[4] scales = {1, 1, 2, 3}> {
        [stretch] y = Resize(x, "", scales)
    }"""
    model = write_model(tmp_path / "m.onnx", graph)
    (remark,) = kiln_json("inspect", model)["remarks"]
    assert "stretch" in remark["node"]
    assert "stretch" in kiln("compile", model, "-o", tmp_path / "m.so", "--strict-resize", status=1)


def test_bench_reports_kernels_under_node_names(digits: Path) -> None:
    report = kiln_json("bench", digits, "--shape", "image=3x1x8x8", "--runs", "5", "--threads", "1", "--profile")
    assert (report["runs"], report["threads"], report["inputs"][0]["shape"]) == (5, 1, [3, 1, 8, 8])
    assert 0 < report["fastest_ms"] <= report["p10_ms"] <= report["median_ms"] <= report["p90_ms"]
    assert min(report["peaks"].values()) > 0
    for node in onnx.load(DIGITS / "model.onnx").graph.node:
        if node.op_type == "Conv":
            kernels = [kernel for kernel in report["kernels"] if node.name in kernel["nodes"]]
            assert any(kernel["gflops"] > 0 and kernel["gbytes_per_second"] > 0 for kernel in kernels)


def test_bench_compiles_an_onnx_file(negate: Path, digits: Path) -> None:
    assert "median" in kiln("bench", negate, "--runs", "3")
    assert "already compiled" in kiln("bench", digits, "--target", "x86-64-v3", status=1)


def test_bad_input_is_status_1_and_leaves_the_library(negate: Path, tmp_path: Path) -> None:
    library = tmp_path / "m.so"
    library.write_text("earlier")
    cases: list[tuple[list[str | Path], str]] = [
        ([tmp_path / "absent.onnx"], "absent.onnx"),
        ([negate, "--shape", "z=1x3"], '"z"'),
        ([negate, "--shape", "x=1x41"], "41"),
        ([negate, "--target", "z80"], "z80"),
        ([negate, "--prefix", "a b"], "identifier"),
        ([negate, "--disable-pass", "nothing"], "nothing"),
        ([negate, "--outputs", "nowhere"], "nowhere"),
    ]
    for arguments, word in cases:
        message = kiln("compile", *arguments, "-o", library, status=1)
        assert message.startswith("error: ") and word in message
    assert library.read_text() == "earlier"
    assert "negate.onnx" in kiln("run", negate, status=1)


def test_the_output_may_not_replace_external_weights(tmp_path: Path) -> None:
    model, weights = tmp_path / "m.onnx", tmp_path / "weights.bin"
    onnx.save(onnx.load(DIGITS / "model.onnx"), model, save_as_external_data=True, location=weights.name)
    before = weights.read_bytes()
    assert "also an input" in kiln("compile", model, "-o", weights, status=1)
    assert weights.read_bytes() == before


@pytest.mark.parametrize(
    "arguments",
    [
        "",
        "build",
        "compile m.onnx",
        "compile m.onnx -o m.so --fast",
        "compile m.onnx -o m.so --shape 1x3",
        "compile m.onnx -o m.so --shape x=1x",
        "compile m.onnx -o m.so --shape x=1,3",
        "compile m.onnx -o m.so --shape x=-2x3",
        "run m.so --threads 0",
        "bench m.so --runs many",
        "inspect",
        "inspect m.onnx --passes",
    ],
)
def test_bad_usage_is_status_2(arguments: str) -> None:
    assert "--help" in kiln(*arguments.split(), status=2)


@pytest.mark.parametrize("command", ["compile", "run", "bench", "inspect"])
def test_help_has_an_example(command: str) -> None:
    assert f"Example:\n  kiln {command} " in kiln(command, "--help")


def test_a_terminal_gets_a_progress_bar(negate: Path, tmp_path: Path) -> None:
    ours, theirs = pty.openpty()
    command: list[str | Path] = [KILN, "compile", negate, "-o", tmp_path / "m.so"]
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=theirs, env=os.environ | {"TERM": "xterm"})
    os.close(theirs)
    shown = b""
    with contextlib.suppress(OSError):  # How a terminal says that its other end is closed.
        while chunk := os.read(ours, 4096):
            shown += chunk
    os.close(ours)
    assert process.wait() == 0
    assert b"[####" in shown and shown.endswith(b"\r\x1b[K")
