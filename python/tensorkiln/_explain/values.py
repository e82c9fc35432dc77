"""Inputs and expected outputs: read from files, or saved in the layout of ONNX's tests."""

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from numpy.lib.format import MAGIC_PREFIX
from onnx import helper, numpy_helper

from .._error import Error
from .._ports import Port
from .compare import Values
from .text import first_line, listed, quote

Shapes = Mapping[str, Sequence[int]]


def port_of(value: onnx.ValueInfoProto) -> Port:
    kind = value.type
    is_optional = kind.HasField("optional_type")
    kind = kind.optional_type.elem_type if is_optional else kind
    is_sequence = kind.HasField("sequence_type")
    tensor = (kind.sequence_type.elem_type if is_sequence else kind).tensor_type
    if not tensor.elem_type:
        raise Error(f"{quote(value.name)} is not declared as a tensor or a sequence of tensors")
    sizes = [d.dim_value if d.HasField("dim_value") and d.dim_value >= 0 else d.dim_param for d in tensor.shape.dim]
    return Port(value.name, helper.tensor_dtype_to_np_dtype(tensor.elem_type), tuple(sizes), is_sequence, is_optional)


def declaration(port: Port) -> onnx.ValueInfoProto:
    shape = None if port.is_sequence else port.shape
    kind = helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(port.dtype), shape)
    kind = helper.make_sequence_type_proto(kind) if port.is_sequence else kind
    return helper.make_value_info(port.name, helper.make_optional_type_proto(kind) if port.is_optional else kind)


def _read(path: Path, port: Port) -> Any:
    try:
        if path.suffix != ".pb":
            with path.open("rb") as file:
                if file.read(len(MAGIC_PREFIX)) != MAGIC_PREFIX:
                    raise ValueError("it is not one NumPy array")
            array = np.load(path, allow_pickle=False)
            if array.dtype.kind == "V" and array.dtype.itemsize == port.dtype.itemsize:
                return array.view(port.dtype)
            return array.astype(array.dtype.newbyteorder("="))
        if port.is_optional:
            return numpy_helper.to_optional(onnx.OptionalProto.FromString(path.read_bytes()))
        if port.is_sequence:
            return numpy_helper.to_list(onnx.SequenceProto.FromString(path.read_bytes()))
        return numpy_helper.to_array(onnx.TensorProto.FromString(path.read_bytes()))
    except (OSError, ValueError, TypeError, EOFError, DecodeError) as fault:
        raise Error(
            f"cannot read {quote(path)} for {quote(port.name)}: {first_line(fault)}"
            "\n  help: give a .npy file, or a tensor that ONNX saved as .pb"
        ) from None


def read_named(arguments: Sequence[str], ports: Sequence[Port], side: str) -> dict[str, Any]:
    """Each argument is NAME=FILE, or FILE if there is one port. Both may hold "=", so the longest name wins."""
    values: dict[str, Any] = {}
    for argument in arguments:
        is_file = os.path.exists(argument)
        named = [port for port in ports if argument.startswith(port.name + "=")]
        named = [port for port in named if not is_file or os.path.exists(argument[len(port.name) + 1 :])]
        if not named and (len(ports) != 1 or ("=" in argument and not is_file)):
            raise Error(
                f"{quote(argument)} does not name an {side} of the model"
                f"\n  help: write NAME=FILE, with a name from {listed(port.name for port in ports)}"
            )
        port = max(named or ports, key=lambda port: len(port.name))
        path = Path(argument[len(port.name) + 1 :] if named else argument)
        if port.is_sequence and path.suffix != ".pb":
            values.setdefault(port.name, []).append(_read(path, port))
        elif port.name in values:
            raise Error(f"the {side} {quote(port.name)} is given twice\n  help: give one file for each {side}")
        else:
            values[port.name] = _read(path, port)
    return values


def read_data_set(folder: Path, ports: Sequence[Port], side: str) -> dict[str, Any]:
    files = [path for path in folder.iterdir() if re.fullmatch(rf"{side}_\d+\.pb", path.name)]
    wanted = [folder / f"{side}_{index}.pb" for index in range(len(ports))]
    if (files or side == "input") and set(files) != set(wanted):
        raise Error(
            f"the model has {len(ports)} {side}s, but {quote(folder)} has {len(files)} files named {side}_N.pb"
            "\n  help: give a folder such as test_data_set_0, with a file for each, numbered from 0"
        )
    return {port.name: _read(path, port) for port, path in zip(ports, wanted, strict=True) if files}


def write_data_set(folder: Path, ports: Sequence[Port], values: Values, side: str) -> None:
    for index, port in enumerate(ports):
        value = values.get(port.name)
        message: Any
        if port.is_optional:
            message = numpy_helper.from_optional(value, port.name)
        elif isinstance(value, list):
            message = numpy_helper.from_list(value, port.name)
        else:
            message = numpy_helper.from_array(np.asarray(value), port.name)
        (folder / f"{side}_{index}.pb").write_bytes(message.SerializeToString())
