"""Holds the source tree to its own rules."""

import ast
import graphlib
import importlib.util
import re
import subprocess
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]

# A folder includes only itself and those before it. docs/ has the same list, with each one's job.
LAYERS = [
    "include/kiln",
    "src/backports",
    "src/runtime",
    "src/support",
    "src/loader",
    "src/remote",
    "src/ir",
    "src/target",
    "frontends",
    "src/schedule",
    "topi",
    "src/fold",
    "src/passes",
    "src/autoschedule",
    "src/codegen",
    "src/driver",
    "src/api/dsl",
    "src/api/graph",
    "src/api/plugin",
    "src/tools/data",
    "src/tools/report",
    "src/tools/tune",
    "src/entry",
    "src/tools/quantize",
    "src/tools/eval",
    "src/cli",
]
FRONTENDS_INCLUDE = {"frontends", "include/kiln", "src/support", "src/ir"}
# The entry points choose one. The quantizer reads and writes ONNX, and a plugin's converters extend that frontend.
NAME_A_FRONTEND = {"frontends", "src/api/plugin", "src/entry", "src/tools/quantize", "src/cli"}
WITHOUT_HALIDE_OR_LLVM = {"include/kiln", "src/runtime", "src/loader", "src/remote", "src/ir", "frontends", "src/cli"}


def layer_of(path: Path) -> str:
    layers = [layer for layer in LAYERS if path.is_relative_to(ROOT / layer)]
    assert layers, f"{path} is in no layer"
    return layers[0]


def may_include(layer: str, other: str) -> bool:
    if layer == "frontends":
        return other in FRONTENDS_INCLUDE
    return layer in NAME_A_FRONTEND if other == "frontends" else LAYERS.index(other) <= LAYERS.index(layer)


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
        if not may_include(layer_of(path), layer_of(header))
    ]
    assert backward == []


def test_halide_and_llvm_stay_in_the_back_end() -> None:
    strays = [
        f"{path.relative_to(ROOT)} includes {name}"
        for path, name in includes()
        if layer_of(path) in WITHOUT_HALIDE_OR_LLVM and name.startswith(("Halide", "llvm/", "lld/"))
    ]
    assert strays == []


def test_python_has_no_import_circle() -> None:
    """An import counts wherever it stands: in a function, or for type checkers alone."""
    files = {
        ".".join(path.relative_to(ROOT / "python").with_suffix("").parts): path
        for path in (ROOT / "python/tensorkiln").rglob("*")
        if path.suffix in (".py", ".pyi")
    }
    imports: dict[str, set[str]] = {name.removesuffix(".__init__"): set() for name in files}
    for name, path in files.items():
        found = imports[name.removesuffix(".__init__")]
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                found |= {alias.name for alias in node.names}
            elif isinstance(node, ast.ImportFrom):
                source = importlib.util.resolve_name("." * node.level + (node.module or ""), name.rpartition(".")[0])
                found |= {inner if (inner := f"{source}.{alias.name}") in imports else source for alias in node.names}
    assert {"tensorkiln._compile", "tensorkiln.dsl"} <= imports["tensorkiln"]
    graphlib.TopologicalSorter(imports).prepare()  # Raises a CycleError that names the modules.


def kiln_output(*arguments: str) -> str:
    return subprocess.run([ROOT / "build/kiln", *arguments], check=True, capture_output=True, text=True).stdout


def test_operator_reference_is_current() -> None:
    is_current = kiln_output("inspect", "--operators") == (ROOT / "docs/reference/onnx-operators.md").read_text()
    assert is_current, "run: build/kiln inspect --operators > docs/reference/onnx-operators.md"


def test_every_flag_is_documented() -> None:
    manual = (ROOT / "docs/reference/cli.md").read_text()
    for command in ("compile", "run", "bench", "check", "inspect", "diff"):
        flags = set(re.findall(r"--[a-z-]+", kiln_output(command, "--help")))
        assert {flag for flag in flags if flag not in manual} == set()
