"""Carries out a request from the `kiln` command, which src/cli/python.cc writes as one JSON argument.

Every file goes in the request's scratch folder. The command moves those for the user into place, and removes the rest.
"""

import importlib
import json
import sys
from pathlib import Path
from typing import Any

from .. import __version__
from .._error import Error
from .text import decoded

INTERRUPTED = 130


def serve(request: dict[str, Any]) -> int:
    if request["version"] != __version__:
        raise Error(
            f"kiln is version {request['version']}, but {sys.executable} has tensorkiln {__version__}"
            "\n  help: set KILN_PYTHON to a Python that has the same version"
        )
    command = importlib.import_module(f".{request['command']}", __package__)
    return int(command.main(request, Path(request["scratch"])))


def main() -> int:
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        return serve(decoded(json.loads(sys.argv[1])))
    except (Error, OSError) as fault:
        print(f"error: {fault}", file=sys.stderr)
    except MemoryError:
        print("error: there is not enough memory\n  help: give smaller inputs, or cut the model", file=sys.stderr)
    except KeyboardInterrupt:
        return INTERRUPTED
    return 1


if __name__ == "__main__":
    sys.exit(main())
