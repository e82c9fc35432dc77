"""`python -m tensorkiln._torch PROGRAM GRAPH REFUSAL` is how the command reads a .pt2: see src/cli/torch_program.cc."""

import sys
from pathlib import Path

from .._error import Error
from .program import convert

if __name__ == "__main__":
    program, graph, refusal = sys.argv[1:]
    try:
        convert(program)._save_graph(graph)
    except Error as fault:
        Path(refusal).write_text(str(fault), errors="backslashreplace")
