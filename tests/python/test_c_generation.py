"""States and generation, as a C program meets them."""

import re
from pathlib import Path

import pytest

import tensorkiln
from test_c_api import STRICT, call
from tiny_decoder import decoder

CHECKS = Path(__file__).parent / "c/generation_checks.c"


@pytest.fixture(scope="module", params=["total", "new"])
def program(tmp_path_factory: pytest.TempPathFactory, request: pytest.FixtureRequest) -> Path:
    """Exporters often name the mask's length as the tokens', and then the model's general version runs."""
    model = decoder()
    model.graph.input[1].type.tensor_type.shape.dim[1].dim_param = request.param
    folder = tmp_path_factory.mktemp("c_generation")
    tensorkiln.compile(model, folder / "text.so", prefix="text")
    call("clang-22", *STRICT, CHECKS, "-I", folder, folder / "text.so", "-o", folder / "checks")
    return folder / "checks"


@pytest.mark.parametrize("check", re.findall(r"^  RUN_IF_NAMED\((\w+)\)", CHECKS.read_text(), re.MULTILINE))
def test_generation(program: Path, check: str) -> None:
    call(program, check)
