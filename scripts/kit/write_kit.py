"""Writes a folder that checks and times compiled models on a machine that has only Python and NumPy.

Copy it there, and run `python3 FOLDER/run.py`. Without a MODEL it has six small ones, and takes under 50 MB.
"""

import argparse
import json
import re
import shutil
import sys
import tempfile
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import helper, numpy_helper

import kit_models
import kit_reference
import tensorkiln
from kit_models import Feeds
from tensorkiln._compiler import library_suffix

USUAL_FOLDER = Path(__file__).resolve().parents[2] / "build/hardware-kit"
SIMULATED_AMX = "x86-64-v4+vnni+amx-sim"
# A GPU's host is the plainest CPU, so that nothing but the GPU decides whether its library runs.
TARGETS = [
    "x86-64-v2+cuda",
    "x86-64-v2+opencl",
    "amx",
    SIMULATED_AMX,
    "x86-64-v4+vnni",
    "x86-64-v3+avxvnni",
    "x86-64-v3",
    "x86-64-v2",
    "aarch64",
    "aarch64+dotprod",
    "aarch64+i8mm",
    "aarch64+cuda",
    "armv7",
]


class Refusal(Exception):
    """A fault in what the user gave."""


@dataclass
class Case:
    name: str
    model: onnx.ModelProto
    data_sets: list[Feeds]
    rtol: float
    # The sizes that the libraries are compiled for, where the model leaves them open.
    shapes: dict[str, list[int]] | None = None
    # Whether no value that it quantizes could round either way.
    is_exact: bool = False


def fed_inputs(model: onnx.ModelProto) -> list[onnx.ValueInfoProto]:
    weights = {weight.name for weight in model.graph.initializer}
    return [value for value in model.graph.input if value.name not in weights]


def made_up(value: onnx.ValueInfoProto, shape: list[int] | None, random: np.random.Generator) -> np.ndarray:
    tensor = value.type.tensor_type
    if shape is None:
        if not tensor.HasField("shape") or not all(dim.dim_value > 0 for dim in tensor.shape.dim):
            raise Refusal(f'the input "{value.name}" has open sizes\n  help: add @{value.name}=1x3x224x224 or the like')
        shape = [dim.dim_value for dim in tensor.shape.dim]
    dtype = helper.tensor_dtype_to_np_dtype(tensor.elem_type)
    # 0 and 1 are valid as indices, tokens and masks.
    values = random.standard_normal(shape) if dtype.kind == "f" else random.integers(0, 2, shape)
    return np.asarray(values).astype(dtype)


def read_case(text: str) -> Case:
    if text in kit_models.MODELS:
        return Case(text, *kit_models.MODELS[text](), rtol=0.001, is_exact=True)
    shapes = {}
    while not Path(text).exists() and (sized := re.fullmatch(r"(.+)@([^@]+)=(\d+(?:x\d+)*)", text)):
        text, shapes[sized[2]] = sized[1], [int(size) for size in sized[3].split("x")]
    path = Path(text)
    file = path / "model.onnx" if path.is_dir() else path
    if not file.is_file():
        raise Refusal(f'there is no file "{file}"\n  note: the built-in models are {", ".join(kit_models.MODELS)}')
    try:
        model = onnx.load(file, format="protobuf")
    except DecodeError:
        raise Refusal("it is not a whole ONNX model, and a kit takes no other format") from None
    inputs = fed_inputs(model)
    if unknown := set(shapes) - {value.name for value in inputs}:
        raise Refusal(f'there is no input "{min(unknown)}"\n  note: it has {", ".join(x.name for x in inputs)}')
    for value in [*inputs, *model.graph.output]:
        kind = value.type.tensor_type.elem_type
        if (
            kind == 0
            or helper.tensor_dtype_to_np_dtype(kind).type.__module__ != "numpy"
            or kind == onnx.TensorProto.STRING
        ):
            raise Refusal(
                f'"{value.name}" is not a tensor of one of NumPy\'s own numbers, which is all that a kit holds'
            )
    data_sets = [
        {x.name: numpy_helper.to_array(onnx.load_tensor(folder / f"input_{k}.pb")) for k, x in enumerate(inputs)}
        for folder in sorted(path.glob("test_data_set_*"))
    ]
    random = np.random.default_rng(0)
    data_sets = data_sets or [{value.name: made_up(value, shapes.get(value.name), random) for value in inputs}]
    name = path.resolve().name if path.is_dir() else path.stem
    return Case(name, model, data_sets, kit_reference.relative_tolerance(model), shapes or None)


def write_data(case: Case, folder: Path, uses_bfloat16: bool) -> list[dict[str, Any]]:
    expected = kit_reference.run_reference(case.model, case.data_sets)
    disturbed = (not case.is_exact and kit_reference.run_with_other_last_bits(case.model, case.data_sets)) or expected
    rounded = kit_reference.run_with_bfloat16(case.model, case.data_sets) if uses_bfloat16 else expected

    def save(file: str, value: np.ndarray) -> dict[str, Any]:
        np.save(folder / file, value)
        return {"file": file}

    return [
        {
            "inputs": {name: save(f"input_{n}_{k}.npy", x) for k, (name, x) in enumerate(feeds.items())},
            "outputs": {
                name: save(f"expected_{n}_{k}.npy", x)
                | kit_reference.tolerance(x, case.rtol, disturbed[n][name], rounded[n][name])
                for k, (name, x) in enumerate(expected[n].items())
            },
        }
        for n, feeds in enumerate(case.data_sets)
    ]


def write_for_peers(model: onnx.ModelProto, folder: Path) -> None:
    """ONNX Runtime reads model.onnx, and the runner builds PyTorch's twin from graph.json. They share the weights."""
    model = onnx.load_from_string(model.SerializeToString())
    weights = {}
    with open(folder / "weights.bin", "wb") as file:
        for weight in model.graph.initializer:
            value = numpy_helper.to_array(weight)
            weights[weight.name] = {"offset": file.tell(), "dtype": value.dtype.name, "shape": value.shape}
            # ONNX Runtime reads shapes and axes only from the model itself.
            if len(weight.raw_data) >= 1024:
                onnx.external_data_helper.set_external_data(weight, "weights.bin", file.tell(), len(weight.raw_data))
                file.write(weight.raw_data)
                weight.ClearField("raw_data")
            else:
                file.write(value.tobytes())
    (folder / "model.onnx").write_bytes(model.SerializeToString())
    plain = {onnx.AttributeProto.INT, onnx.AttributeProto.INTS, onnx.AttributeProto.FLOAT}
    nodes = [
        {
            "operator": node.op_type,
            "inputs": list(node.input),
            "outputs": list(node.output),
            "attributes": {a.name: helper.get_attribute_value(a) if a.type in plain else None for a in node.attribute},
        }
        for node in model.graph.node
    ]
    (folder / "graph.json").write_text(json.dumps({"nodes": nodes, "weights": weights}))


def write_case(case: Case, targets: list[str], folder: Path) -> dict[str, Any]:
    folder.mkdir()
    data_sets = write_data(case, folder, any("amx" in target for target in targets))
    write_for_peers(case.model, folder)
    for target in targets:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", RuntimeWarning)  # They name the layers that stay on the CPU.
            tensorkiln.compile(case.model, folder / f"{target}.so", target=target, shapes=case.shapes)
        (folder / f"{target}.h").unlink()
    return {"data_sets": data_sets}


def describe(target: str, targets: list[str]) -> dict[str, Any]:
    is_checked_bitwise = target == "amx" and SIMULATED_AMX in targets
    return {
        "bfloat16": "amx" in target,
        "simulated": target.endswith("-sim"),
        "same_bits_as": SIMULATED_AMX if is_checked_bitwise else None,
    }


def write_kit(folder: Path, models: list[str], targets: list[str]) -> None:
    for target in targets:
        if library_suffix([target]) != ".so":
            raise Refusal(f"a kit runs on Linux, and {target} is not for that\n  help: use `kiln check --on`")
    cases = {}
    for text in models:
        print(text, flush=True)
        try:
            case = read_case(text)
            if case.name in cases:
                raise Refusal(f'two models are called "{case.name}"\n  help: rename one, or give its folder')
            cases[case.name] = write_case(case, targets, folder / case.name)
        except Exception as error:  # ONNX Runtime's and protobuf's have no other base.
            raise Refusal(f"{text}: {error}") from error
    manifest = {
        "tensorkiln": tensorkiln.__version__,
        "targets": {target: describe(target, targets) for target in targets},
        "models": cases,
    }
    (folder / "kit.json").write_text(json.dumps(manifest, indent=1) + "\n")
    shutil.copy(Path(__file__).with_name("run.py"), folder)


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/hardware-kit", description=__doc__)
    parser.add_argument(
        "folder",
        metavar="FOLDER",
        type=Path,
        nargs="?",
        default=USUAL_FOLDER,
        help="a new or empty one (default: build/hardware-kit)",
    )
    parser.add_argument(
        "models",
        metavar="MODEL",
        nargs="*",
        help="a.onnx or a.onnx@image=1x3x224x224, which get seeded inputs; a folder with model.onnx and "
        f"test_data_set_N/input_K.pb; or one of {', '.join(kit_models.MODELS)}",
    )
    parser.add_argument("--target", action="append", help=f"repeat for several (default: {', '.join(TARGETS)})")
    args = parser.parse_intermixed_args()
    folder = args.folder.resolve()
    try:
        if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
            raise Refusal(f'"{args.folder}" exists, and is not an empty folder\n  help: name a new one, or delete it')
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            (draft := Path(scratch, "kit")).mkdir()
            write_kit(draft, args.models or list(kit_models.MODELS), list(dict.fromkeys(args.target or TARGETS)))
            folder.mkdir(exist_ok=True)
            for entry in draft.iterdir():
                entry.rename(folder / entry.name)
    except (Refusal, OSError, tensorkiln.Error) as error:
        sys.exit(f"error: {error}")
    size = sum(file.stat().st_size for file in folder.rglob("*"))
    print(f"wrote {args.folder} ({size / 1e6:.1f} MB): copy it to the machine, and run its run.py with Python")


if __name__ == "__main__":
    main()
