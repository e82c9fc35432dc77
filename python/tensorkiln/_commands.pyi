from collections.abc import Callable
from pathlib import Path
from typing import Protocol, TypeAlias

from ._compiler import Options

# A name, a shape, the elements as float32, and whether they were integers.
Output: TypeAlias = tuple[str, list[int], bytes, bool]

# OwnMetric of src/tools/eval/evaluate.h.
class Metric(Protocol):
    def observe(self, file: Path, label: int | None, models: list[list[Output]], /) -> None: ...
    def finish(self) -> list[tuple[str, list[float | None]]]: ...

# Runs a subcommand for a function: see Caller in src/cli/caller.h. Of the options, only the converters are used.
# Gives the report as JSON and as text, and the warnings.
def call(
    words: list[str],
    options: Options,
    progress: Callable[[str, int, int], object],
    serve: Callable[[str], int],
    metric: Metric | None,
    folder: Path,
    /,
) -> tuple[str, str, list[str]]: ...

# Is the program `kiln` from here on, with its handling of signals. Gives the exit status.
# `read_metric` takes the value of --metric and the number of models.
def run_program(words: list[str], read_metric: Callable[[str, int], Metric], /) -> int: ...
