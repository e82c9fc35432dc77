"""Runs a TFLite file on LiteRT: whole, cut as a library is, or with each layer on inputs of its own."""

import contextlib
import copy
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from .._error import Error
from .compare import Values
from .reference import Refusal
from .text import first_line

try:
    import flatbuffers
    from ai_edge_litert import interpreter
    from ai_edge_litert import schema_py_generated as schema
except ImportError:
    raise Error(
        "a TFLite model is compared with LiteRT, which is not installed\n  help: pip install ai-edge-litert"
    ) from None

TYPES = schema.TensorType
QUANTIZED = (TYPES.INT8, TYPES.UINT8, TYPES.INT16)
OPERATORS = {code: name for name, code in vars(schema.BuiltinOperator).items() if name.isupper()}
# The position of the activations that each multiplies by its input 1.
PRODUCTS = {"CONV_2D": 0, "DEPTHWISE_CONV_2D": 0, "FULLY_CONNECTED": 0, "BATCH_MATMUL": 0, "TRANSPOSE_CONV": 2}


def _text(name: bytes | None) -> str:
    return (name or b"").decode(errors="surrogateescape")


def _indices(values: Any) -> list[int]:
    return [] if values is None else [int(value) for value in values]


class File:
    """One graph of a file that the compiler has verified, with its tensors named as frontends/tflite names them."""

    def __init__(self, path: str | Path, outputs: Sequence[str]) -> None:
        data = Path(path).read_bytes()
        self._model = schema.ModelT.InitFromPackedBuf(data, 0)
        for buffer in self._model.buffers or []:
            if buffer.offset > 1:
                buffer.data = np.frombuffer(data, np.uint8, buffer.size, buffer.offset)
                buffer.offset = buffer.size = 0
        signatures = {_text(entry.signatureKey): entry for entry in self._model.signatureDefs or []}
        #: What chooses this graph among `--outputs`, if anything must.
        self.key = next((name for name in outputs if name in signatures and len(signatures) > 1), None)
        first = next((entry for entry in signatures.values() if entry.subgraphIndex == 0), None)
        self._signature = signatures.get(self.key or "serving_default", first)
        self._graph = self._model.subgraphs[self._signature.subgraphIndex if self._signature else 0]
        self._model.signatureDefs = None
        self.tensors = self._graph.tensors
        self.has_dynamic_range = any([self._widen_weights(graph) for graph in self._model.subgraphs])

    def index(self, name: str, side: str) -> int:
        """`side` is "inputs" or "outputs"."""
        for entries in (side, "inputs", "outputs") if self._signature else ():
            for entry in getattr(self._signature, entries) or []:
                if _text(entry.name) == name:
                    return int(entry.tensorIndex)
        endpoints = [*_indices(self._graph.inputs), *_indices(self._graph.outputs)]
        for index in [*endpoints, *range(len(self.tensors))]:
            if self.name(index) == name:
                return index
        return int(re.findall(r"#(\d+)", name)[-1])

    def name(self, index: int) -> str:
        return _text(self.tensors[index].name) or f"#{index}"

    def kind(self, operator: Any) -> str:
        code = self._model.operatorCodes[operator.opcodeIndex]
        return _text(code.customCode) or OPERATORS[max(code.builtinCode, code.deprecatedBuiltinCode)]

    def is_quantized(self, index: int) -> bool:
        tensor = self.tensors[index]
        return tensor.type in QUANTIZED and tensor.quantization is not None and tensor.quantization.scale is not None

    def between(self, inputs: Sequence[int], outputs: Sequence[int]) -> list[Any]:
        needed, operators = set(outputs), []
        for operator in reversed(self._graph.operators or []):
            if needed.intersection(_indices(operator.outputs)).difference(inputs):
                operators.append(operator)
                needed.update(_indices(operator.inputs))
        return operators[::-1]

    def layers(self, inputs: Sequence[int], outputs: Sequence[int]) -> Iterator[tuple[Any, int]]:
        """Each operator with each of its results, but for constants and the integers that sizes are computed in."""
        varying = set(inputs)
        for operator in self.between(inputs, outputs):
            if varying.intersection(_indices(operator.inputs)):
                varying.update(results := _indices(operator.outputs))
                for index in results:
                    if index in outputs or self.tensors[index].type in (TYPES.FLOAT32, *QUANTIZED):
                        yield operator, index

    def _widen_weights(self, graph: Any) -> bool:
        """LiteRT would round the floats that meet integer weights to 8 bits. With float weights it does not."""
        found = False
        for operator in graph.operators or []:
            if (position := PRODUCTS.get(self.kind(operator))) is None:
                continue
            x, weights = (graph.tensors[operator.inputs[i]] for i in (position, 1))
            data = self._model.buffers[weights.buffer].data
            types = {TYPES.INT8: np.int8, TYPES.UINT8: np.uint8, TYPES.INT4: np.int8}
            if x.type != TYPES.FLOAT32 or weights.type not in types or data is None or weights.sparsity:
                continue
            codes = np.asarray(data, np.uint8).view(types[weights.type])
            if weights.type == TYPES.INT4:
                codes = np.stack([codes << 4 >> 4, codes >> 4], 1).ravel()
            grid, along = weights.quantization, [1] * len(weights.shape)
            along[grid.quantizedDimension] = -1
            zero = 0 if grid.zeroPoint is None else np.reshape(grid.zeroPoint, along)
            steps = codes[: np.prod(weights.shape)].reshape(weights.shape).astype(np.float32) - zero
            buffer = schema.BufferT()
            buffer.data = (steps * np.reshape(grid.scale, along)).astype(np.float32).ravel().view(np.uint8)
            wide = copy.copy(weights)
            wide.type, wide.quantization, wide.buffer = TYPES.FLOAT32, None, len(self._model.buffers)
            operator.inputs = [operator.inputs[0], len(graph.tensors), *operator.inputs[2:]]
            self._model.buffers.append(buffer)
            graph.tensors.append(wide)
            found = True
        return found

    def run(
        self,
        feeds: Mapping[int, Any],
        outputs: Sequence[int],
        read_instead: Mapping[int, Any] | None = None,
        xnnpack: bool = True,
    ) -> dict[int, Any]:
        """An operator that reads a tensor of `read_instead` gets that value, and not what LiteRT computed for it."""
        graph, model = copy.copy(self._graph), copy.copy(self._model)
        graph.operators = [copy.copy(operator) for operator in self.between(list(feeds), outputs)]
        graph.tensors = list(self.tensors)
        read = {index for operator in graph.operators for index in _indices(operator.inputs)}
        given = {index: value for index, value in {**(read_instead or {}), **feeds}.items() if index in read}
        places = {index: len(graph.tensors) + offset for offset, index in enumerate(given)}
        for index in given:
            graph.tensors.append(copy.copy(self.tensors[index]))
            graph.tensors[-1].buffer = 0
        for operator in graph.operators:
            operator.inputs = [places.get(index, index) for index in _indices(operator.inputs)]
        computed = [index for index in dict.fromkeys(outputs) if index not in feeds]
        graph.inputs, graph.outputs = list(places.values()), computed
        model.subgraphs = [graph, *model.subgraphs[1:]]
        used = {operator.opcodeIndex for body in model.subgraphs for operator in body.operators or []}
        model.operatorCodes = [
            code if i in used else schema.OperatorCodeT() for i, code in enumerate(model.operatorCodes)
        ]
        writer = flatbuffers.Builder()
        writer.Finish(model.Pack(writer), b"TFL3")
        arrays = {places[index]: np.asarray(value) for index, value in given.items()}
        return {**feeds, **(_invoke(bytes(writer.Output()), arrays, computed, xnnpack) if computed else {})}


@contextlib.contextmanager
def _without_log() -> Iterator[None]:
    """LiteRT writes notes straight to descriptor 2, and has no setting for that. Its faults come as exceptions."""
    kept = os.dup(2)
    try:
        with open(os.devnull, "wb") as nowhere:
            os.dup2(nowhere.fileno(), 2)
        yield
    finally:
        os.dup2(kept, 2)
        os.close(kept)


@_without_log()
def _invoke(model: bytes, feeds: Mapping[int, Any], outputs: Sequence[int], xnnpack: bool) -> dict[int, Any]:
    """LiteRT's own kernels also serve where XNNPACK fails."""
    resolvers, reason = interpreter.OpResolverType, ""
    for resolver in [*([resolvers.AUTO] if xnnpack else []), resolvers.BUILTIN_WITHOUT_DEFAULT_DELEGATES]:
        try:
            engine = interpreter.Interpreter(model_content=model, experimental_op_resolver_type=resolver)
            for declared in engine.get_input_details():
                if (shape := feeds[declared["index"]].shape) != tuple(declared["shape"]):
                    engine.resize_tensor_input(declared["index"], shape)
            engine.allocate_tensors()
            for index, value in feeds.items():
                engine.set_tensor(index, value)
            engine.invoke()
            return {index: np.asarray(engine.get_tensor(index)) for index in outputs}
        except (RuntimeError, ValueError) as fault:
            reason = reason or first_line(fault)
    raise Refusal(f"LiteRT cannot run the model: {reason}")


class LiteRT:
    """Stands where a Reference does, for the part of `file` that has these outputs."""

    name, title = "litert", "LiteRT"
    setback: str | None = None

    def __init__(self, file: File, outputs: Sequence[str]) -> None:
        self._file = file
        self.outputs = {name: file.index(name, "outputs") for name in outputs}

    def by_index(self, feeds: Values) -> dict[int, Any]:
        return {self._file.index(name, "inputs"): value for name, value in feeds.items()}

    def run(self, _model: object, feeds: Values, fall_back: bool = True) -> dict[str, Any]:
        results = self._file.run(self.by_index(feeds), list(self.outputs.values()))
        return {name: results[index] for name, index in self.outputs.items()}
