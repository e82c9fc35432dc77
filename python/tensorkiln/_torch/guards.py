"""The conditions on sizes under which a program was traced, such as the side that `if x.shape[1] % 2` took.

A program holds them as Python text: "L['x'].size()[1] % 2 == 0". That is parsed here, and never run.
"""

from __future__ import annotations

import ast
import functools
import re
from collections.abc import Mapping
from typing import Any

from ..dsl import Tensor, Value
from .converters import find_converter
from .emitter import Emitter

_FUNCTIONS: dict[type, str] = {
    ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.Div: "truediv", ast.FloorDiv: "floordiv", ast.Mod: "mod",
    ast.Pow: "pow", ast.USub: "neg", ast.Not: "not_", ast.And: "and_", ast.Or: "or_", ast.Eq: "eq", ast.NotEq: "ne",
    ast.Lt: "lt", ast.LtE: "le", ast.Gt: "gt", ast.GtE: "ge",
}  # fmt: skip
# PyTorch asks this of every size to learn about strides and broadcasts, which the IR handles at any size.
_NOT_ZERO_OR_ONE = re.compile(r".* (!= [01]|>= 2|> 1)|2 <= .*|1 < .*")


class _Foreign(Exception):
    """The condition is about something else, such as strides."""


def require_guards(graph: Emitter, program: Any, inputs: Mapping[str, Any]) -> None:
    for text in dict.fromkeys(getattr(program, "_guards_code", ())):
        if _NOT_ZERO_OR_ONE.fullmatch(text):
            continue
        try:
            condition = _Reader(graph, inputs).read(ast.parse(text, mode="eval").body)
        except (_Foreign, SyntaxError):
            continue
        shown = re.sub(r"L\['(\w+)'\]", r"\1", text).replace(".size()", ".shape")
        graph.require(condition, f"the model was exported for inputs with {shown}")


def _path(tree: ast.expr) -> list[Any]:
    match tree:
        case ast.Name("L"):
            return []
        case ast.Subscript(whole, ast.Constant(key)) | ast.Attribute(whole, key):
            return [*_path(whole), key]
    raise _Foreign


class _Reader:
    def __init__(self, graph: Emitter, inputs: Mapping[str, Any]) -> None:
        self._graph, self._inputs = graph, inputs

    def read(self, tree: ast.expr) -> Any:
        match tree:
            case ast.Constant(int() | float() as number):
                return number
            case ast.Subscript(ast.Call(ast.Attribute(source, "size")), ast.Constant(int() as axis)):
                return self._input(source, Tensor).shape[axis]
            case ast.BinOp(left, op, right):
                return self._apply(_FUNCTIONS.get(type(op)), left, right)
            case ast.Compare(left, [comparison], [right]):
                return self._apply(_FUNCTIONS.get(type(comparison)), left, right)
            case ast.UnaryOp(sign, operand):
                return self._apply(_FUNCTIONS.get(type(sign)), operand)
            case ast.BoolOp(junction, operands):
                return self._apply(_FUNCTIONS[type(junction)], *operands)
            case ast.Call(ast.Name(name) | ast.Attribute(ast.Name("math" | "torch"), name), operands):
                return self._apply(name, *operands)
        return self._input(tree, Value)

    def _apply(self, function: str | None, *operands: ast.expr) -> Any:
        converter = find_converter(function)
        if converter is None:
            raise _Foreign
        values = [self.read(operand) for operand in operands]
        if len(values) == 1:
            return converter(self._graph, values)
        return functools.reduce(lambda a, b: converter(self._graph, [a, b]), values)

    def _input(self, source: ast.expr, kind: type) -> Any:
        """PyTorch names an input by its path among the arguments, such as "cache_0_key" for cache[0]["key"]."""
        path = _path(source)
        if len(path) == 2 and path[0] == "flat_args":
            candidates = list(self._inputs.values())[path[1] :][:1]
        else:
            names = (re.sub(r"\W", "_", "_".join(map(str, keys))).lower() for keys in (path, path[1:]))
            candidates = [self._inputs[name] for name in names if name in self._inputs]
        if not candidates or not isinstance(candidates[0], kind):
            raise _Foreign
        return candidates[0]
