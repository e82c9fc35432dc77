"""`kiln inspect --extract`: saves the part of a model between two sets of tensors as ONNX."""

from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from .._error import Error
from .._ports import Port
from . import graph, values
from .text import counted, print_json, printable, quote


def _declaration(port: dict[str, Any]) -> onnx.ValueInfoProto:
    """Of an input or output as `kiln inspect --json` describes it."""
    dtype = np.dtype(port["dtype"])
    return values.declaration(Port(port["name"], dtype, tuple(port["shape"] or ()), port["sequence"], port["optional"]))


def _inferred_ports(model: onnx.ModelProto, request: dict[str, Any]) -> list[list[onnx.ValueInfoProto]]:
    """The inputs and outputs of a part that tensorkiln cannot import, as ONNX infers or the file declares them."""
    for value in model.graph.input:
        for dim, size in zip(
            value.type.tensor_type.shape.dim, request["shapes"].get(value.name, [[]])[0], strict=False
        ):
            if size >= 0:
                dim.dim_value = size
    inputs, outputs = request["inputs"], request["outputs"]
    fed = graph.input_names(model)
    sources = [value for value in model.graph.input if value.name in fed]
    before = graph.make_part(model, graph.needed_nodes(model.graph, [*inputs, *outputs]), sources, [])
    types = {value.name: value.type for value in (*model.graph.value_info, *model.graph.output)}
    types |= {name: kind for name, kind in graph.inferred_types(before).items() if kind.ByteSize()}
    for name in inputs:
        if name not in types and name in request["shapes"]:
            shape = [size if size >= 0 else None for size in request["shapes"][name][0]]
            types[name] = onnx.helper.make_tensor_type_proto(onnx.TensorProto.FLOAT, shape)
        if name not in types:
            raise Error(
                f"the type of {quote(name)} is not known"
                "\n  help: declare it in value_info, or if it is float32 give its shape with --shape"
            )
    return [[onnx.ValueInfoProto(name=name, type=types.get(name)) for name in side] for side in (inputs, outputs)]


def main(request: dict[str, Any], scratch: Path) -> int:
    destination = Path(request["destination"])
    model = graph.load(request["model"])
    if described := request["described"]:
        inputs, outputs = ([_declaration(port) for port in described[side]] for side in ("inputs", "outputs"))
    else:
        inputs, outputs = _inferred_ports(model, request)
    nodes = graph.needed_nodes(model.graph, [value.name for value in outputs], {value.name for value in inputs})
    (scratch / "part").mkdir()
    graph.save(graph.make_part(model, nodes, inputs, outputs), scratch / "part" / destination.name)

    names = [[value.name for value in side] for side in (inputs, outputs)]
    # The command prints this once the part is in place.
    with (scratch / "report").open("w", errors="backslashreplace") as report, redirect_stdout(report):
        if request["json"]:
            print_json({"model": str(destination), "nodes": len(nodes), "inputs": names[0], "outputs": names[1]})
        else:
            ends = [printable(", ".join(side)) or "nothing" for side in names]
            print(f"wrote {printable(str(destination))}: {counted(len(nodes), 'node')}, from {ends[0]} to {ends[1]}")
    return 0
