"""Holds the source tree to its own rules."""

import re
import subprocess
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]

# The folders that each may include from, beside itself and include/kiln.
MAY_INCLUDE = {
    "include/kiln": set(),
    "src/runtime": set(),
    "src/loader": {"src/runtime"},
    "src/remote": {"src/loader", "src/runtime"},
    "src/ir": set(),
    "src/files": {"src/ir"},
    "frontends": {"src/ir"},
    "src/data": {"src/runtime", "src/ir", "src/files", "frontends"},
    "src/schedule": {"src/ir", "src/files"},
    "topi": {"src/ir", "src/schedule"},
    "src/codegen": {"src/ir", "src/files", "src/schedule", "topi", "src/runtime", "src/loader"},
    "src/passes": {"src/ir", "src/schedule", "topi", "src/codegen"},
    "src/dsl": {"src/ir", "src/schedule"},
    "src/plugin": {"src/ir", "src/dsl", "frontends"},
    "src/driver": {
        "src/files",
        "src/dsl",
        "src/plugin",
        "src/loader",
        "src/runtime",
        "src/data",
        "src/ir",
        "src/schedule",
        "topi",
        "src/codegen",
        "src/passes",
        "frontends",
    },
    "src/quantize": {"src/files", "src/data", "src/codegen", "src/passes", "src/ir", "src/driver", "frontends"},
    "src/explain": {"src/ir", "src/codegen", "src/driver", "frontends"},
    "src/tune": {
        "src/passes",
        "src/files",
        "src/dsl",
        "src/ir",
        "src/schedule",
        "src/codegen",
        "src/driver",
        "src/loader",
        "src/remote",
        "src/runtime",
    },
    "src/eval": {"src/files", "src/data", "src/ir", "frontends"},
    "src/cli": {
        "src/files",
        "src/explain",
        "src/eval",
        "src/tune",
        "src/data",
        "src/quantize",
        "src/remote",
        "src/loader",
        "src/ir",
        "src/driver",
        "src/runtime",
        "frontends",
    },
}
WITHOUT_HALIDE_OR_LLVM = {"include/kiln", "src/runtime", "src/loader", "src/remote", "src/ir", "frontends", "src/cli"}


def layer_of(path: Path) -> str:
    layers = [layer for layer in MAY_INCLUDE if path.is_relative_to(ROOT / layer)]
    assert layers, f"{path} is in no layer"
    return layers[0]


def includes() -> Iterator[tuple[Path, str]]:
    for folder in ("include", "src", "topi", "frontends"):
        for path in sorted((ROOT / folder).rglob("*")):
            if path.suffix in (".h", ".cc", ".c"):
                for name in re.findall(r'^\s*#\s*include\s*["<](.+?)[">]', path.read_text(), re.MULTILINE):
                    yield path, name


def find_header(path: Path, name: str) -> Path | None:
    places = [ROOT / "include", ROOT / "src", ROOT, path.parent]
    return next(((place / name).resolve() for place in places if (place / name).is_file()), None)


def test_includes_flow_one_way() -> None:
    edges = [(path, header) for path, name in includes() if (header := find_header(path, name))]
    assert len(edges) > 100
    backward = [
        f"{path.relative_to(ROOT)} includes {header.relative_to(ROOT)}"
        for path, header in edges
        if layer_of(header) not in {layer_of(path), "include/kiln", *MAY_INCLUDE[layer_of(path)]}
    ]
    assert backward == []


def test_halide_and_llvm_stay_in_the_back_end() -> None:
    strays = [
        f"{path.relative_to(ROOT)} includes {name}"
        for path, name in includes()
        if layer_of(path) in WITHOUT_HALIDE_OR_LLVM and name.startswith(("Halide", "llvm/", "lld/"))
    ]
    assert strays == []


def kiln_output(*arguments: str) -> str:
    return subprocess.run([ROOT / "build/kiln", *arguments], check=True, capture_output=True, text=True).stdout


def test_operator_reference_is_current() -> None:
    is_current = kiln_output("inspect", "--operators") == (ROOT / "docs/operators.md").read_text()
    assert is_current, "run: build/kiln inspect --operators > docs/operators.md"


def test_every_flag_is_documented() -> None:
    manual = (ROOT / "docs/cli.md").read_text()
    for command in ("compile", "run", "bench", "check", "inspect", "diff"):
        flags = set(re.findall(r"--[a-z-]+", kiln_output(command, "--help")))
        assert {flag for flag in flags if flag not in manual} == set()
