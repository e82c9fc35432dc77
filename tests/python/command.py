"""Runs the `kiln` command for tests that look at both of its streams."""

import json
import os
import subprocess
from pathlib import Path
from typing import Any

import onnx

ROOT = Path(__file__).resolve().parents[2]
KILN = ROOT / "build/kiln"


def run(*arguments: str | Path, status: int = 0, **environment: str) -> subprocess.CompletedProcess[str]:
    result = subprocess.run([KILN, *arguments], capture_output=True, text=True, env=os.environ | environment)
    assert result.returncode == status, result.stdout + result.stderr
    assert "Traceback" not in result.stderr
    return result


def report(*arguments: str | Path, status: int = 0, **environment: str) -> Any:
    return json.loads(run(*arguments, "--json", status=status, **environment).stdout)


def saved(model: onnx.ModelProto, name: str = "model.onnx") -> str:
    onnx.save(model, name)
    return name
