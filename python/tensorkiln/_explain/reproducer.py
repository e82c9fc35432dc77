"""Saves a failing trial as a folder in the layout of ONNX's own tests."""

import os
import shutil
from pathlib import Path

from .._error import Error
from . import graph
from .compare import Values
from .locate import Trial
from .text import quote
from .values import write_data_set

DATA_SET = "test_data_set_0"
# Holds the command that reproduces the fault, and marks the folder as one that may be replaced.
NOTE = "reproduce.txt"


def is_free(folder: Path, model: Path) -> bool:
    if not folder.exists():
        return True
    if not folder.is_dir() or model.resolve().is_relative_to(folder.resolve()):
        return False
    names = {path.name for path in folder.iterdir()}
    return not names or (NOTE in names and names <= {NOTE, DATA_SET, "model.onnx", "model.onnx.data"})


def choose_folder(given: str, model: Path) -> Path:
    if given:
        if not is_free(Path(given), model):
            raise Error(
                f"the reproducer would replace other files at {quote(given)}"
                "\n  help: give --reproducer a folder that is new or empty"
            )
        return Path(given)
    folder, number = Path(f"{model.stem}-reproducer"), 1
    while not is_free(folder, model):
        folder = Path(f"{model.stem}-reproducer-{(number := number + 1)}")
    return folder


def write(folder: Path, trial: Trial, values: Values, command: str) -> None:
    folder = folder.resolve()
    draft = folder.with_name(f".kiln-{os.getpid()}.part")
    try:
        (draft / DATA_SET).mkdir(parents=True)
        graph.save(trial.model, draft / "model.onnx")
        write_data_set(draft / DATA_SET, trial.inputs, values, "input")
        write_data_set(draft / DATA_SET, trial.outputs, values, "output")
        (draft / NOTE).write_text(command + "\n", errors="surrogateescape")
        shutil.rmtree(folder, ignore_errors=True)
        draft.rename(folder)
    finally:
        shutil.rmtree(draft, ignore_errors=True)
