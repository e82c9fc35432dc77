"""Runs the code of docs/guide/writing-an-operator.md, which prints the time of each step. Takes about two minutes."""

import contextlib
import re
import tempfile
from pathlib import Path

PAGE = Path(__file__).resolve().parents[1] / "docs/guide/writing-an-operator.md"

if __name__ == "__main__":
    code = "\n".join(re.findall(r"^```python\n(.*?)^```", PAGE.read_text(), re.DOTALL | re.MULTILINE))
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        exec(compile(code, PAGE, "exec"), {})
