"""The wheel's `kiln` script, which becomes the real command."""

import os
import signal
import sys
from pathlib import Path


def main() -> None:
    # Subcommands that hand work to Python must come back to this environment.
    if not os.environ.get("KILN_PYTHON"):
        os.environ["KILN_PYTHON"] = sys.executable
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    os.execv(Path(__file__).parent / "bin/kiln", ["kiln", *sys.argv[1:]])
