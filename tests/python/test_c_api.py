"""Compiled libraries and their headers, as a C program meets them."""

import re
import subprocess
from pathlib import Path

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

import small_models
import tensorkiln

CHECKS = Path(__file__).parent / "c/abi_checks.c"
EXAMPLE = Path(__file__).parents[2] / "examples/classify.c"
STRICT = ["-Wall", "-Wextra", "-Werror", "-pedantic"]


def call(*command: str | Path) -> str:
    done = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def folder(tmp_path_factory: pytest.TempPathFactory) -> Path:
    folder = tmp_path_factory.mktemp("c_api")
    models = {"net": small_models.classifier(), "add": small_models.adder(), "find": small_models.finder()}
    models |= {"softmax": small_models.softmax(), "draw": small_models.drawer()}
    models |= {"count": small_models.counter(), "nibbles": small_models.nibbles()}
    for prefix, model in models.items():
        tensorkiln.compile(model, folder / f"{prefix}.so", prefix=prefix)
    tensorkiln.compile(models["add"], folder / "tall.so", prefix="tall", shapes={"a": (100_000, 3)})
    call("clang-22", *STRICT, CHECKS, "-I", folder, *folder.glob("*.so"), "-pthread", "-o", folder / "checks")
    return folder


def build_example(folder: Path) -> Path:
    call("clang-22", "-std=c99", *STRICT, EXAMPLE, "-I", folder, folder / "model.so", "-o", folder / "classify")
    return folder / "classify"


@pytest.mark.parametrize("check", re.findall(r"^  RUN_IF_NAMED\((\w+)\)", CHECKS.read_text(), re.MULTILINE))
def test_abi(folder: Path, check: str) -> None:
    call(folder / "checks", check)


def test_the_example_classifies(tmp_path: Path) -> None:
    model = small_models.classifier()
    tensorkiln.compile(model, tmp_path / "model.so")
    image = np.random.default_rng(1).normal(size=(1, 32, 48, 48)).astype(np.float32)
    image.tofile(tmp_path / "image.raw")
    scores = np.asarray(ReferenceEvaluator(model).run(None, {"image": image}))
    best, score = re.findall(r"[\d.]+", call(build_example(tmp_path), tmp_path / "image.raw"))
    assert (int(best), float(score)) == (scores.argmax(), pytest.approx(scores.max(), rel=1e-3))


def test_a_library_needs_only_libc_and_exports_only_its_prefix(folder: Path) -> None:
    needed = re.findall(r"NEEDED.*\[(.*)\]", call("readelf", "--dynamic", folder / "net.so"))
    assert {"libc.so.6"} <= set(needed) <= {"libc.so.6", "libm.so.6", "libpthread.so.0"}
    exported = call("nm", "--dynamic", "--defined-only", "--just-symbols", folder / "net.so").split()
    assert sorted(exported) == sorted(re.findall(r"\b(net_\w+)\(", (folder / "net.h").read_text()))


@pytest.mark.parametrize(
    ("targets", "cpu", "message"),
    [
        (["x86-64-v4"], "Haswell", r"compiled for x86-64-v4.* lacks AVX512F.*\n.*--target x86-64-v3"),
        (["x86-64-v3"], "Nehalem", r"compiled for x86-64-v3.* lacks AVX, AVX2, FMA.*\n.*--target x86-64-v2"),
        (["x86-64-v3"], "Haswell,-xsave", "lacks operating system support for AVX"),
        (["x86-64-v2"], "core2duo", r"lacks SSE4\.1"),
        (["x86-64-v2", "x86-64-v4", "x86-64-v3"], "Nehalem", None),
        (["x86-64-v2", "x86-64-v4", "x86-64-v3"], "Haswell", None),
    ],
)
def test_a_library_runs_or_says_what_the_cpu_lacks(
    tmp_path: Path, targets: list[str], cpu: str, message: str | None
) -> None:
    tensorkiln.compile(small_models.scaler(2, size=64), tmp_path / "model.so", target=targets)
    np.arange(64, dtype=np.float32).tofile(tmp_path / "x.raw")
    command: list[str | Path] = ["qemu-x86_64", "-cpu", cpu, build_example(tmp_path), tmp_path / "x.raw"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300)
    if message is None:
        assert done.stdout == "class 63, score 126\n", done.stderr
    else:
        assert done.returncode == 1 and re.search(message, done.stderr), done.stderr


@pytest.mark.parametrize("flags", [["-xc", "-std=c99"], ["-xc", "-DKILN_NO_DLPACK_H"], ["-xc++", "-std=c++11"]])
def test_names_in_a_header_stay_text(tmp_path: Path, flags: list[str]) -> None:
    model = small_models.scaler(2)
    model.graph.input[0].name = model.graph.node[0].input[0] = '*/ int x = ; /* "??/\n#error\\\n größe *\\\n/'
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "*/ n"
    tensorkiln.compile(model, tmp_path / "odd.so")
    (tmp_path / "user.c").write_text(
        '#include "odd.h"\n#include "odd.h"\nchar check[kiln_input_count == 1 ? 1 : -1];\n'
    )
    call("clang-22", *flags, *STRICT, "-fsyntax-only", tmp_path / "user.c")
    assert "größe" in (tmp_path / "odd.h").read_text()


@pytest.mark.parametrize(("version", "remedy"), [(1, "compile the model again"), (99, "upgrade")])
def test_a_library_of_another_abi_is_refused(tmp_path: Path, version: int, remedy: str) -> None:
    source = f"const unsigned version = {version}; const void* other_tensorkiln_api(void) {{ return &version; }}"
    (tmp_path / "other.c").write_text(source)
    call("clang-22", "-shared", "-fPIC", tmp_path / "other.c", "-o", tmp_path / "other.so")
    with pytest.raises(tensorkiln.Error, match=rf"ABI version {version}, .* versions 2 to \d+\n  help: {remedy}"):
        tensorkiln.load(tmp_path / "other.so")


@pytest.mark.parametrize("library", sorted(Path(__file__).with_name("libraries").glob("abi*.so")), ids=lambda p: p.stem)
def test_a_library_of_each_abi_so_far_still_runs(library: Path) -> None:
    """Each is y = Relu(x), for x86-64-v2, as the first compiler with that ABI version wrote it. Never remake one."""
    y = tensorkiln.load(library).run({"x": np.array([-1, 2, -3], np.float32)})["y"]
    assert y.tolist() == [0, 2, 0]


def test_the_current_abi_has_its_library() -> None:
    header = (Path(__file__).resolve().parents[2] / "include/kiln/abi.h").read_text()
    version = header.split("#define KILN_ABI_VERSION ")[1].split()[0]
    assert (Path(__file__).with_name("libraries") / f"abi{version}.so").is_file()
