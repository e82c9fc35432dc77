"""The inputs, weights and outputs of an ExportedProgram, around its converted nodes."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind, OutputKind
from torch.fx import Node

from .. import dsl
from .._error import Error
from .._graph import Graph
from ..dsl import Tensor
from .emitter import stored_type, working_type
from .guards import require_guards
from .walker import Refusal, Walker, size_key


def graph_of(program: ExportedProgram) -> Graph:
    """The program must be in Core ATen, but for the operators that have converters."""
    results = program.graph.output_node().args[0]
    _refuse_mutation(program, results)
    walker = Walker()
    walker.graph.label("inputs", "placeholder")
    placeholders = program.graph.find_nodes(op="placeholder")
    weights = {**program.state_dict, **program.constants}
    inputs = []
    for node, spec in zip(placeholders, program.graph_signature.input_specs, strict=True):
        if spec.kind == InputKind.USER_INPUT:
            inputs.append(node)
            walker.values[node] = _declare(walker, node)
        else:
            walker.values[node] = weights.get(spec.target)
    _require_sizes(walker, program)
    require_guards(walker.graph, program, {node.name: walker.values[node] for node in inputs})
    for node in program.graph.nodes:
        if node.op == "call_function":
            walker.convert(node)

    kinds = [spec.kind for spec in program.graph_signature.output_specs]
    returned = [result for result, kind in zip(results, kinds, strict=True) if kind == OutputKind.USER_OUTPUT]
    taken = {node.name for node in inputs}
    for name, result in zip(_output_names(program.call_spec.out_spec), returned, strict=True):
        if result is not None and not isinstance(result, str):
            while name in taken:
                name += "_out"
            taken.add(name)
            walker.graph.output(name, _returned(walker, result))
    return walker.graph


def _refuse_mutation(program: ExportedProgram, results: list[Any]) -> None:
    for spec, result in zip(program.graph_signature.output_specs, results, strict=True):
        if spec.kind == OutputKind.USER_INPUT_MUTATION:
            raise Refusal(result, f'the model changes its input "{spec.target}" in place\n  help: clone it first')
        if spec.kind not in (OutputKind.USER_OUTPUT, OutputKind.TOKEN):
            raise Refusal(
                result,
                f'the model changes its own "{spec.target}" as it runs\n  help: call model.eval() before exporting; '
                "make any other state an input and an output",
            )


def _open_size(name: str, axis: int) -> Any:
    try:
        return dsl.size(f"{name}_{axis}")
    except Error:  # Such as input_0, which the compiler keeps for itself.
        return dsl.size(f"axis_{axis}_of_{name[-80:]}")


def _declare(walker: Walker, node: Node) -> Any:
    graph, example = walker.graph, node.meta.get("val")
    if isinstance(example, torch.SymInt):
        size = graph.to_size(graph.input(node.name, [], "int64"))
        graph.require(
            size == walker.sizes.setdefault(size_key(example), size),
            f"{node.name} differs from the size that it was exported as",
        )
        return size
    if not isinstance(example, torch.Tensor):
        return example  # Exporting has fixed it.
    shape = [
        key if isinstance(key, int) else walker.sizes.setdefault(key, _open_size(node.name, axis))
        for axis, key in enumerate(map(size_key, example.shape))
    ]
    return graph.tensor(graph.input(node.name, shape, stored_type(example.dtype)), working_type(example.dtype))


def _require_sizes(walker: Walker, program: ExportedProgram) -> None:
    """The ranges of the Dims, and the relations of derived ones, which are all `a * root + b`."""
    graph, sizes = walker.graph, walker.sizes
    names: dict[Any, str] = {}
    for node in program.graph.find_nodes(op="placeholder"):
        example = node.meta.get("val")
        if isinstance(example, torch.SymInt):
            names.setdefault(size_key(example), node.name)
        for axis, size in enumerate(example.shape if isinstance(example, torch.Tensor) else ()):
            names.setdefault(size_key(size), f'axis {axis} of "{node.name}"')

    for key, size in list(sizes.items()):
        if (bounds := program.range_constraints.get(key)) is not None:
            # PyTorch reports 2 where no minimum was given, and itself lets 0 and 1 through.
            if bounds.lower.is_Integer and bounds.lower > 2:
                graph.require(size >= int(bounds.lower), f"{names[key]} was exported to be at least {bounds.lower}")
            if bounds.upper.is_Integer and bounds.upper < 2**31:
                graph.require(size <= int(bounds.upper), f"{names[key]} was exported to be at most {bounds.upper}")
        if key.is_Symbol or len(key.free_symbols) != 1:
            continue
        (root,) = key.free_symbols
        offset, term = key.as_coeff_Add()
        factor, rest = term.as_coeff_Mul()
        if rest == root:
            multiple = sizes.setdefault(root, (size - int(offset)) // int(factor))
            relation = str(key).replace(str(root), "n")
            meaning = f"where n is {names[root]}" if root in names else "for a whole n"
            graph.require(size == multiple * int(factor) + int(offset), f"{names[key]} must be {relation}, {meaning}")


def _output_names(spec: Any, path: tuple[int | str, ...] = ()) -> Iterator[str]:
    """Those of a dict or a named tuple are its keys. Others are "output", or "output_0", "output_1" and so on."""
    if spec.is_leaf():
        words = path if path and isinstance(path[0], str) else ("output", *path)
        yield "_".join(map(str, words))
        return
    keys = getattr(spec.context, "_fields", spec.context)
    is_named = isinstance(keys, list | tuple) and len(keys) == spec.num_children
    for position in range(spec.num_children):
        key = (
            keys[position]
            if is_named and isinstance(keys[position], str) and re.search(r"\w", keys[position])
            else position
        )
        is_alone = spec.num_children == 1 and key == position
        yield from _output_names(spec.child(position), path if is_alone else (*path, key))


def _returned(walker: Walker, result: Any) -> Tensor:
    example = result.meta["val"] if isinstance(result, Node) else result
    value = walker.value(result) if isinstance(result, Node) else result
    if isinstance(example, torch.Tensor):
        return walker.graph.tensor(value, stored_type(example.dtype))
    for kinds, dtype in [
        ((bool, torch.SymBool), "bool"),
        ((int, torch.SymInt), "int64"),
        ((float, torch.SymFloat), "float64"),
    ]:
        if isinstance(example, kinds):
            return walker.graph.tensor(value, dtype)
    raise Error(f"the model returns a {type(example).__name__}\n  help: return tensors")
