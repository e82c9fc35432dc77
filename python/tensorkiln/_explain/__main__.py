"""Carries out a request from the `kiln` command, which src/cli/python.cc writes as one JSON argument.

Every file goes in the request's scratch folder. The command moves those for the user into place, and removes the rest.
"""

import importlib
import json
import os
import sys
from pathlib import Path
from typing import Any

from .. import __version__
from .._error import Error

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
        # Paths need not be UTF-8, so the request has each byte of a string as one character.
        return serve(_decoded(json.loads(sys.argv[1])))
    except (Error, OSError) as fault:
        print(f"error: {fault}", file=sys.stderr)
    except MemoryError:
        print("error: there is not enough memory\n  help: give smaller inputs, or cut the model", file=sys.stderr)
    except KeyboardInterrupt:
        return INTERRUPTED
    return 1


def _decoded(value: Any) -> Any:
    if isinstance(value, str):
        return os.fsdecode(value.encode("latin-1"))
    if isinstance(value, dict):
        return {_decoded(key): _decoded(item) for key, item in value.items()}
    return [_decoded(item) for item in value] if isinstance(value, list) else value


if __name__ == "__main__":
    sys.exit(main())
