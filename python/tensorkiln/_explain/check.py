"""`kiln check` and `kiln compile --verify`: compares a compiled model's outputs with a reference's."""

import sys
from pathlib import Path
from typing import Any

from .check_report import print_failure, print_report
from .checker import Check
from .text import print_json


def report_on(request: dict[str, Any], scratch: Path) -> dict[str, Any]:
    if not request["is_tflite"]:
        return Check(request, scratch).report()
    from .check_tflite import TfliteCheck  # This needs LiteRT.

    return TfliteCheck(request, scratch).report()


def main(request: dict[str, Any], scratch: Path) -> int:
    report = report_on(request, scratch)
    if request["json"] and not request["verify"]:
        print_json(report)
    elif not request["verify"]:
        print_report(report)
    sys.stdout.flush()
    print_failure(report, with_outputs=request["verify"])
    return 0 if report["agrees"] else 1
