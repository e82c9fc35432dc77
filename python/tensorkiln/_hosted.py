"""The `kiln` command inside Python. The program becomes this when a plugin or a metric is a .py file."""

import os
import signal
import sys

from . import _commands
from ._error import Error
from ._plugins import fault_text
from ._tools.metrics import read_metric


def main() -> int:
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    words = [os.fsencode(word).decode(errors="surrogateescape") for word in sys.argv[1:]]
    try:
        return _commands.run_program(words, read_metric)
    except Error as fault:
        print(f"error: {fault}", file=sys.stderr)
        return 1
    except Exception as bug:
        print(f"error: your Python code raised {fault_text(bug)}", file=sys.stderr)
        return 1


if __name__ == "__main__":
    sys.exit(main())
