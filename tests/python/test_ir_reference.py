"""The reference of the IR's operators, which is generated from their declarations."""

import re
import subprocess
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
PAGE = "docs/reference/ir-operators.md"


def test_it_is_current() -> None:
    text = subprocess.check_output([ROOT / "build/kiln", "inspect", "--ir-operators"], text=True)
    is_current = text == (ROOT / PAGE).read_text()
    assert is_current, f"run: build/kiln inspect --ir-operators > {PAGE}"


def test_every_operator_and_attribute_is_described() -> None:
    page = (ROOT / PAGE).read_text()
    in_rows = re.findall(r"^\| `(.+?)` \|(?:.* \|)? (.*?)(?: Names: .*| For [^.]*\.)? \|$", page, re.MULTILINE)
    described = in_rows + re.findall(r"^### `(.+)`\n\n(.*)$", page, re.MULTILINE)
    assert {"add(a, b)", "conv(x, w)", "strides"} <= {name for name, _ in described}
    assert [name for name, text in described if not text.endswith(".")] == []
