"""Converts between the names of element types in a session, NumPy, ONNX and PyTorch."""

import importlib
from typing import Any

import numpy as np

from tensorkiln._io_binding import ELEMENT_TYPES, dtype_of
from tensorkiln._session import InferenceSession
from tensorkiln._signature import NodeArg

_RENAMED = {"float32": "float", "float64": "double", "object": "string"}
_NUMBERS = {f"tensor({_RENAMED.get(name, name)})": number for number, name in ELEMENT_TYPES.items()}


def _type_of(name: str, among: list[NodeArg]) -> str:
    for arg in among:
        if arg.name == name:
            return arg.type
    raise ValueError(f"the session has nothing named {name!r} there")


def _types(session: InferenceSession) -> dict[str, str]:
    return {arg.name: arg.type for arg in session.get_inputs() + session.get_outputs()}


class TypeHelper:
    @staticmethod
    def get_input_type(ort_session: InferenceSession, name: str) -> str:
        return _type_of(name, ort_session.get_inputs())

    @staticmethod
    def get_output_type(ort_session: InferenceSession, name: str) -> str:
        return _type_of(name, ort_session.get_outputs())

    @staticmethod
    def ort_type_to_onnx_type(ort_type: str) -> int:
        if ort_type not in _NUMBERS:
            raise ValueError(f"{ort_type} is none of {', '.join(_NUMBERS)}")
        return _NUMBERS[ort_type]

    @staticmethod
    def ort_type_to_numpy_type(ort_type: str) -> Any:
        return dtype_of(TypeHelper.ort_type_to_onnx_type(ort_type)).type

    @staticmethod
    def ort_type_to_torch_type(ort_type: str) -> Any:
        return getattr(importlib.import_module("torch"), ELEMENT_TYPES[TypeHelper.ort_type_to_onnx_type(ort_type)])

    @staticmethod
    def numpy_type_to_torch_type(numpy_type: Any) -> Any:
        return getattr(importlib.import_module("torch"), np.dtype(numpy_type).name)

    @staticmethod
    def torch_type_to_numpy_type(torch_type: Any) -> Any:
        return np.dtype(str(torch_type).removeprefix("torch.")).type

    @staticmethod
    def get_io_onnx_type_map(ort_session: InferenceSession) -> dict[str, int]:
        return {name: TypeHelper.ort_type_to_onnx_type(kind) for name, kind in _types(ort_session).items()}

    @staticmethod
    def get_io_numpy_type_map(ort_session: InferenceSession) -> dict[str, Any]:
        return {name: TypeHelper.ort_type_to_numpy_type(kind) for name, kind in _types(ort_session).items()}

    @staticmethod
    def get_io_torch_type_map(ort_session: InferenceSession) -> dict[str, Any]:
        return {name: TypeHelper.ort_type_to_torch_type(kind) for name, kind in _types(ort_session).items()}
