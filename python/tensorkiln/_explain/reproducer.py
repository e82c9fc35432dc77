"""Saves a failing trial as a folder in the layout of ONNX's own tests. src/cli/reproducer.cc knows it by its names."""

from pathlib import Path

from . import graph
from .compare import Values
from .locate import Trial
from .values import write_data_set

DATA_SET = "test_data_set_0"


def write(scratch: Path, trial: Trial, values: Values, command: str) -> None:
    draft = scratch / "unfinished"
    (draft / DATA_SET).mkdir(parents=True)
    graph.save(trial.model, draft / "model.onnx")
    write_data_set(draft / DATA_SET, trial.inputs, values, "input")
    write_data_set(draft / DATA_SET, trial.outputs, values, "output")
    (draft / "reproduce.txt").write_text(command + "\n", errors="surrogateescape")
    draft.rename(scratch / "reproducer")
