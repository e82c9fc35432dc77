"""Writes seeds for import_fuzzer into a folder: the smallest of ONNX's tests of each operator."""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "python"))
from onnx_cases import onnx_cases


def main(folder: Path) -> None:
    smallest: dict[str, bytes] = {}
    for name, case in onnx_cases().items():
        if "_expanded" not in name:
            operators = "_".join(node.op_type for node in case.model.graph.node[:3])
            model = case.model.SerializeToString()
            smallest[operators] = min(smallest.get(operators, model), model, key=len)
    folder.mkdir(parents=True, exist_ok=True)
    for operators, model in smallest.items():
        (folder / f"{operators}.onnx").write_bytes(model)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
