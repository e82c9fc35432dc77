"""A command converts a model once for each set of shapes, as a plugin's converter sees it."""

import json
import re
from pathlib import Path

import onnx
import pytest

from command import ROOT, run, saved

SHAPE = "--shape x=1x3x8x8"


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.chdir(tmp_path)
    Path("log.jsonl").touch()
    Path("fixed.yaml").write_text("resize: [8, 8]\n")


def conversions(arguments: str, last: str = "Relu(counted)", status: int = 0) -> int:
    model = onnx.parser.parse_model(
        f"""<ir_version: 9, opset_import: ["": 18, "com.example": 1]>
        g (float[1, 3, h, w] x) => (float[1, 3, h, w] y) {{ counted = com.example.Counted(x)  y = {last} }}
        <domain: "com.example", opset_import: ["": 18]> Counted (a) => (b) {{ b = Identity(a) }}"""
    )
    command, *flags = arguments.split()
    result = run(command, saved(model), *flags, "--plugin", ROOT / "build/counting_plugin.so", status=status)
    return result.stderr.splitlines().count("converted")


@pytest.mark.parametrize(
    "arguments",
    [
        "compile -o model.so",
        "compile -o model.so --preprocess fixed.yaml",
        "compile -o model.so --target amx-sim --target x86-64-v3 --offload-report report.json",
        "compile -o model.a --verify",
        "compile -o model.so --verify --target amx-sim",
        "check",
        "bench --runs 1",
        "inspect",
        "inspect --target amx-sim --tuning-log log.jsonl --after fuse",
        f"inspect {SHAPE} --html page.html",
        f"inspect {SHAPE} --html page.html --target amx-sim",
        "schedule",
        "schedule --all --preprocess fixed.yaml",
        f"tune {SHAPE} --tuning-log log.jsonl --budget 0",
    ],
)
def test_one_set_of_shapes(arguments: str) -> None:
    assert conversions(arguments) == 1


def test_a_page_of_open_sizes_also_has_those_of_its_run() -> None:
    assert conversions("inspect --html page.html") == 2


@pytest.mark.parametrize("arguments", ["compile -o model.so", "inspect --html page.html"])
def test_two_sets_of_shapes_and_the_general_one(arguments: str) -> None:
    assert conversions(f"{arguments} {SHAPE} --shape x=1x3x4x4") == 3


@pytest.mark.parametrize("last", ["Softmax<axis = 9>(counted)", "com.example.Unknown(counted)"])
def test_the_page_of_a_faulty_model_has_the_types_before_the_fault(last: str) -> None:
    assert conversions(f"inspect {SHAPE} --html page.html", last, status=1) == 1
    (data,) = re.findall(r'id="data"[^>]*>(.*?)</script>', Path("page.html").read_text(), re.DOTALL)
    assert dict(json.loads(data)["graph"]["types"]) == {"x": "f32[1, 3, 8, 8]", "counted": "f32[1, 3, 8, 8]"}
