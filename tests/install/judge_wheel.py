"""judge_wheel.py WHEEL fails unless auditwheel grants the wheel its tag, and it has every file of the package."""

import json
import subprocess
import sys
import zipfile
from pathlib import Path

SOURCES = Path(__file__).resolve().parents[2] / "python"
TAG = "manylinux_2_28_x86_64"


def main(wheel: Path) -> None:
    assert wheel.stem.endswith(TAG), wheel
    verdict = json.loads(subprocess.check_output([sys.executable, "-m", "auditwheel", "show", "--json", wheel]))
    assert verdict["overall_tag"] == TAG, json.dumps(verdict, indent=2)

    tracked = subprocess.check_output(["git", "ls-files", "tensorkiln"], cwd=SOURCES, text=True).splitlines()
    with zipfile.ZipFile(wheel) as archive:
        missing = set(tracked) - set(archive.namelist())
    assert tracked and not missing, missing


if __name__ == "__main__":
    main(Path(sys.argv[1]))
