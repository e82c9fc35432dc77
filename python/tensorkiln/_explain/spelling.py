"""Gives a node one spelling, whichever opset it was written for and whichever defaults it wrote out."""

from functools import cache
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

Attributes = dict[str, Any]

RENAMED_OPERATORS = {"Upsample": "Resize", "Scatter": "ScatterElements"}
# Attributes that later opsets made inputs, by the input's name in lower case.
FORMER_ATTRIBUTES = {
    "Clip": {"min", "max"},
    "DFT": {"axis"},
    "Dropout": {"ratio", "training_mode"},
    "Pad": {"pads", "constant_value", "axes"},
    "Reshape": {"shape"},
    "Resize": {"roi", "scales", "sizes"},
    "Slice": {"starts", "ends", "axes", "steps"},
    "Split": {"split"},
    "Squeeze": {"axes"},
    "TopK": {"k"},
    "Unsqueeze": {"axes"},
}
SCALARS = {"min", "max", "k", "constant_value", "ratio", "training_mode", "axis"}
WITHOUT_EFFECT = {"consumed_inputs", "is_test", "momentum", "spatial", "broadcast"}
# Lists that mean nothing when every item is this.
NEUTRAL_ITEMS = {"strides": 1, "dilations": 1, "steps": 1, "pads": 0, "output_padding": 0}
# These count only in some modes, and are left out in the others.
MODAL = {"nearest_mode", "cubic_coeff_a", "extrapolation_value"}
RENAMED_MODES = {"bilinear": "linear", "bicubic": "cubic"}
FLATTENED_BEFORE_13 = {"Softmax", "LogSoftmax", "Hardmax"}
LARGEST_FLOAT = float(np.finfo(np.float32).max)


@cache
def schema(op: str, version: int | None, domain: str) -> onnx.defs.OpSchema | None:
    """The latest one for a version of None."""
    try:
        return onnx.defs.get_schema(op, domain) if version is None else onnx.defs.get_schema(op, version, domain)
    except onnx.defs.SchemaError:
        return None


def input_name(node: onnx.NodeProto, version: int, index: int) -> str:
    formal = found.inputs if (found := schema(node.op_type, version, node.domain)) else []
    is_named = index < len(formal) and formal[index].option != onnx.defs.OpSchema.FormalParameterOption.Variadic
    return formal[index].name.lower() if is_named else ""


def was_attribute(op: str, name: str) -> bool:
    return name in FORMER_ATTRIBUTES.get(op, ()) or (op.startswith("Reduce") and name == "axes")


def from_constant(name: str, value: Any) -> Any:
    items = tuple(value.ravel().tolist())
    return items[0] if name in SCALARS and len(items) == 1 else items


def _plain(value: Any) -> Any:
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    if isinstance(value, list):
        return tuple(map(_plain, value))
    if isinstance(value, onnx.TensorProto):
        array = numpy_helper.to_array(value)
        return (array.dtype.name, *array.ravel().tolist())
    return value.SerializeToString() if hasattr(value, "SerializeToString") else value


def _defaults(found: onnx.defs.OpSchema | None) -> Attributes:
    entries = found.attributes.items() if found else ()
    return {name: _plain(helper.get_attribute_value(a.default_value)) for name, a in entries if a.default_value.type}


def _respell_resize(values: Attributes, version: int) -> None:
    if version < 11:
        values |= {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    if "height_scale" in values:
        values["scales"] = (1.0, 1.0, values.pop("height_scale"), values.pop("width_scale", 1.0))
    # With whole scales, these two rules both repeat each pixel.
    is_whole = isinstance(scales := values.get("scales"), tuple) and scales and all(s % 1 == 0 for s in scales)
    rule = (values["mode"], values["coordinate_transformation_mode"], values["nearest_mode"])
    if is_whole and rule == ("nearest", "half_pixel", "round_prefer_floor"):
        values |= {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    unused = [] if values["mode"] == "nearest" else ["nearest_mode"]
    unused += [] if values["mode"] == "cubic" else ["cubic_coeff_a"]
    unused += [] if values["coordinate_transformation_mode"] == "tf_crop_and_resize" else ["roi", "extrapolation_value"]
    for name in unused:
        values.pop(name, None)


def attributes(node: onnx.NodeProto, version: int, from_inputs: Attributes) -> Attributes:
    """All but its subgraphs, with `from_inputs` for the constant inputs that were attributes once."""
    op = RENAMED_OPERATORS.get(node.op_type, node.op_type)
    values = _defaults(schema(op, None, node.domain)) | _defaults(schema(node.op_type, version, node.domain))
    values |= {a.name: _plain(helper.get_attribute_value(a)) for a in node.attribute if a.type and not a.HasField("g")}
    values |= from_inputs
    if node.domain:
        return values

    if "mode" in values:
        values["mode"] = RENAMED_MODES.get(values["mode"], values["mode"])
    if op == "Resize":
        _respell_resize(values, version)
    elif op == "Pad":
        values["constant_value"] = float(values.pop("value", values.get("constant_value") or 0))
    elif op == "Clip":
        values = {name: bound for name, bound in values.items() if bound not in (-LARGEST_FLOAT, LARGEST_FLOAT)}
    elif op == "Split":
        values["num_outputs"] = len(node.output)
        if len(set(values.get("split", ()))) == 1:
            del values["split"]
    elif op == "Slice" and "starts" in values:
        values.setdefault("axes", tuple(range(len(values["starts"]))))
    elif op in ("Conv", "ConvTranspose"):
        values.pop("kernel_shape", None)  # The weight has it.
    elif op == "RoiAlign" and version < 16:
        values["coordinate_transformation_mode"] = "output_half_pixel"
    elif op in FLATTENED_BEFORE_13 and version < 13:
        values["over_all_later_axes"] = 1
    if values.get("auto_pad") == "VALID":
        values["auto_pad"] = "NOTSET"

    def is_neutral(name: str, value: Any) -> bool:
        return value == () or (isinstance(value, tuple) and set(value) == {NEUTRAL_ITEMS.get(name)})

    return {name: value for name, value in values.items() if name not in WITHOUT_EFFECT and not is_neutral(name, value)}


def with_rank(op: str, values: Attributes, rank: int | None) -> Attributes:
    """Counts axes from the start, given the rank of the first input."""
    values = dict(values)
    if rank is not None:
        rank += len(values.get("axes", ())) if op == "Unsqueeze" else int(op == "OneHot")
        if isinstance(values.get("axis"), int) and values["axis"] < 0:
            values["axis"] += rank
        if isinstance(values.get("axes"), tuple):
            axes = [axis + rank if axis < 0 else axis for axis in values["axes"]]
            values["axes"] = tuple(axes if op in ("Slice", "Pad", "Resize") else sorted(axes))
    if values.get("axis") == (-1 if rank is None else rank - 1):
        values.pop("over_all_later_axes", None)
    return values
