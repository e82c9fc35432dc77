"""Writes seeds for tflite_fuzzer into a folder: the models of the frontend's tests."""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "python"))
from tflite_graph import MODELS

if __name__ == "__main__":
    folder = Path(sys.argv[1])
    folder.mkdir(parents=True, exist_ok=True)
    for name, write in MODELS.items():
        (folder / f"{name}.tflite").write_bytes(write())
