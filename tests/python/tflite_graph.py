"""Writes small TFLite files, with LiteRT's own schema."""

from collections.abc import Callable
from typing import Any

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from flatbuffers import flexbuffers

SAME, VALID = 0, 1
RELU, RELU6 = 1, 3
F32, I8, U8, I32 = np.float32, np.int8, np.uint8, np.int32


def options(kind: str, **fields: Any) -> tuple[int, Any]:
    table = getattr(schema, f"{kind}OptionsT")()
    for name, value in fields.items():
        assert hasattr(table, name), name
        setattr(table, name, value)
    return getattr(schema.BuiltinOptions, f"{kind}Options"), table


def window(kind: str, padding: int = SAME, stride: tuple[int, int] = (1, 1), **fields: Any) -> tuple[int, Any]:
    return options(kind, padding=padding, strideH=stride[0], strideW=stride[1], **fields)


class Graph:
    """Tensors are their indices. A `grid` is (scale, zero point), or (scales, zero points, axis)."""

    def __init__(self, within: "Graph | None" = None) -> None:
        self.model = within.model if within else schema.ModelT()
        if within is None:
            self.model.version, self.model.buffers = 3, [schema.BufferT()]
            self.model.subgraphs, self.model.operatorCodes, self.model.signatureDefs = [], [], []
        self.index = len(self.model.subgraphs)
        self.graph = schema.SubGraphT()
        self.graph.tensors, self.graph.operators, self.graph.inputs, self.graph.outputs = [], [], [], []
        self.model.subgraphs.append(self.graph)
        self.random = np.random.default_rng(self.index)

    def tensor(self, shape: Any = (), dtype: Any = F32, grid: Any = None, name: str | None = None) -> int:
        tensor = schema.TensorT()
        tensor.name = f"t{len(self.graph.tensors)}" if name is None else name
        tensor.type = getattr(schema.TensorType, np.dtype(dtype).name.upper())
        tensor.shape = [1 if size < 0 else size for size in shape]
        tensor.shapeSignature = list(shape) if -1 in shape else None
        if grid:
            tensor.quantization = schema.QuantizationParametersT()
            tensor.quantization.scale = np.ravel(grid[0]).astype(F32)
            tensor.quantization.zeroPoint = np.broadcast_to(grid[1], np.size(grid[0])).astype(np.int64)
            tensor.quantization.quantizedDimension = grid[2] if len(grid) > 2 else 0
        self.graph.tensors.append(tensor)
        return len(self.graph.tensors) - 1

    def input(self, *shape: int, **rest: Any) -> int:
        self.graph.inputs.append(self.tensor(shape, **rest))
        return self.graph.inputs[-1]

    def constant(self, values: Any, grid: Any = None) -> int:
        array = values if isinstance(values, np.ndarray | np.generic) else np.array(values, I32)
        index = self.tensor(array.shape, array.dtype, grid)
        self.graph.tensors[index].buffer = len(self.model.buffers)
        self.model.buffers.append(schema.BufferT())
        self.model.buffers[-1].data = np.frombuffer(array.tobytes(), U8)
        return index

    def weight(self, *shape: int, dtype: Any = F32) -> int:
        return self.constant(self.random.uniform(-0.5, 0.5, shape).astype(dtype))

    def bytes_weight(self, *shape: int, axis: int = 0) -> int:
        scales = self.random.uniform(0.001, 0.003, shape[axis])
        return self.constant(self.random.integers(-127, 128, shape, I8), (scales, 0, axis))

    def bias(self, x: int, w: int) -> int:
        scales = self.graph.tensors[x].quantization.scale * self.graph.tensors[w].quantization.scale
        return self.constant(self.random.integers(-999, 999, scales.size, I32), (scales, 0))

    def op(self, name: str, /, *inputs: Any, using: Any = None, results: int = 1, shape: Any = (), **rest: Any) -> Any:
        """An input that is not an int is made a constant. `using` is what `options` gives, or a custom one's bytes."""
        code = schema.OperatorCodeT()
        code.builtinCode = getattr(schema.BuiltinOperator, name, schema.BuiltinOperator.CUSTOM)
        code.deprecatedBuiltinCode = min(code.builtinCode, 127)
        code.customCode = name if code.builtinCode == schema.BuiltinOperator.CUSTOM else None
        operator = schema.OperatorT()
        operator.opcodeIndex = len(self.model.operatorCodes)
        operator.inputs = [value if isinstance(value, int) else self.constant(value) for value in inputs]
        dtypes = rest.pop("dtypes", [rest.pop("dtype", F32)] * results)
        operator.outputs = [self.tensor(shape, dtype, **rest) for dtype in dtypes]
        if isinstance(using, tuple):
            operator.builtinOptionsType, operator.builtinOptions = using
        elif using is not None:
            operator.customOptions = list(using)
        self.model.operatorCodes.append(code)
        self.graph.operators.append(operator)
        return operator.outputs[0] if len(dtypes) == 1 else operator.outputs

    def sign(self, key: str, inputs: dict[str, int], outputs: dict[str, int]) -> None:
        def entries(names: dict[str, int]) -> list[Any]:
            return [schema.TensorMapT(name=name, tensorIndex=index) for name, index in names.items()]

        self.model.signatureDefs.append(
            schema.SignatureDefT(entries(inputs), entries(outputs), signatureKey=key, subgraphIndex=self.index)
        )

    def finish(self, *outputs: int) -> bytes:
        self.graph.outputs = list(outputs)
        writer = flatbuffers.Builder()
        writer.Finish(self.model.Pack(writer), b"TFL3")
        return bytes(writer.Output())


#: Whole files, which are also the fuzzer's seeds.
MODELS: dict[str, Callable[[], bytes]] = {}


def model(make: Callable[[Graph], Any]) -> Callable[[], bytes]:
    def write() -> bytes:
        graph = Graph()
        return graph.finish(*make(graph))

    MODELS[make.__name__] = write
    return write


@model
def convolutions(g: Graph) -> Any:
    x = g.input(1, 9, 10, 4)
    half = g.op("DEQUANTIZE", g.weight(6, 3, 2, 2, dtype=np.float16), shape=(6, 3, 2, 2))
    grouped = g.op("CONV_2D", x, half, g.weight(6), using=window("Conv2D", SAME, (2, 1), fusedActivationFunction=RELU))
    dilated = window("DepthwiseConv2D", VALID, depthMultiplier=2, dilationHFactor=2, fusedActivationFunction=RELU6)
    up = g.weight(3, 3, 4, 4)
    pool = {"filterHeight": 3, "filterWidth": 2}
    return (
        grouped,
        g.op("DEPTHWISE_CONV_2D", x, g.weight(1, 3, 3, 8), g.weight(8), using=dilated),
        g.op("TRANSPOSE_CONV", [1, 17, 20, 3], up, x, g.weight(3), using=window("TransposeConv", SAME, (2, 2))),
        g.op("TRANSPOSE_CONV", [1, 20, 13, 3], up, x, using=window("TransposeConv", VALID, (2, 1))),
        *(
            g.op(f"{kind}_POOL_2D", x, using=window("Pool2D", SAME, (2, 2), **pool))
            for kind in ("MAX", "AVERAGE", "L2")
        ),
        g.op("FULLY_CONNECTED", x, g.weight(5, 40), -1, using=options("FullyConnected")),
        g.op("FULLY_CONNECTED", x, g.weight(5, 4), g.weight(5), using=options("FullyConnected", keepNumDims=True)),
        g.op("BATCH_MATMUL", x, x, using=options("BatchMatMul", adjY=True)),
    )


@model
def arithmetic(g: Graph) -> Any:
    x, y = g.input(3, 5), g.input(5)
    positive = g.op("EXP", x)
    unary = (
        "ABS CEIL COS FLOOR LOGISTIC NEG RELU ROUND SIGN SIN TANH RELU6 RELU_N1_TO_1 RELU_0_TO_1 HARD_SWISH ELU SQUARE"
    )
    binary = "MAXIMUM MINIMUM PRELU FLOOR_MOD FLOOR_DIV SQUARED_DIFFERENCE"
    tests = [g.op(name, x, y, dtype=bool) for name in ("LESS", "GREATER", "GREATER_EQUAL", "NOT_EQUAL")]
    whole = g.op("CAST", g.op("MUL", x, F32(9), using=options("Mul")), dtype=I32)
    return (
        *tests,
        *(g.op(name, x) for name in unary.split()),
        *(g.op(name, positive) for name in ("LOG", "SQRT", "RSQRT")),
        *(g.op(name, x, y) for name in binary.split()),
        *(g.op(n.upper(), x, y, using=options(n, fusedActivationFunction=RELU)) for n in ("Add", "Sub", "Mul", "Div")),
        *(g.op(name, whole, [-4], dtype=I32) for name in ("FLOOR_DIV", "FLOOR_MOD")),
        g.op("LEAKY_RELU", x, using=options("LeakyRelu", alpha=0.3)),
        g.op("GELU", x, using=options("Gelu", approximate=True)),
        g.op("SELECT_V2", tests[0], x, y),
        g.op("ADD_N", x, positive, x),
    )


@model
def reductions(g: Graph) -> Any:
    x = g.input(2, 3, 4, 5)
    signs = g.op("LESS", x, F32(0.8), dtype=bool)
    response = options("LocalResponseNormalization", radius=1, bias=2, alpha=0.5, beta=0.75)
    return (
        *(g.op(name, x, [1, -1], using=options("Reducer")) for name in ("MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN")),
        *(g.op(name, signs, [3], using=options("Reducer"), dtype=bool) for name in ("REDUCE_ANY", "REDUCE_ALL")),
        g.op("REDUCE_PROD", x, [0], using=options("Reducer", keepDims=True)),
        g.op("ARG_MAX", x, [2], using=options("ArgMax", outputType=schema.TensorType.INT32), dtype=I32),
        g.op("SOFTMAX", x, using=options("Softmax", beta=2)),
        g.op("LOG_SOFTMAX", x),
        g.op("L2_NORMALIZATION", x, using=options("L2Norm")),
        g.op("LOCAL_RESPONSE_NORMALIZATION", x, using=response),
        g.op("CUMSUM", x, I32(2), using=options("Cumsum", exclusive=True, reverse=True)),
        *g.op("TOPK_V2", x, I32(2), dtypes=(F32, I32)),
        g.op("WHERE", signs, dtype=np.int64),
    )


@model
def movements(g: Graph) -> Any:
    x = g.input(2, 4, 6, 4)
    margins = [[0, 0], [1, 2], [3, 0], [0, 1]]
    masks = options("StridedSlice", endMask=1, ellipsisMask=2, newAxisMask=4, shrinkAxisMask=8)
    blocks = g.op("SPACE_TO_BATCH_ND", x, [2, 3], [[1, 1], [0, 3]])
    return (
        g.op("RESHAPE", x, using=options("Reshape", newShape=[-1, 8])),
        g.op("SQUEEZE", g.op("EXPAND_DIMS", x, [-2]), using=options("Squeeze")),
        g.op("TRANSPOSE", x, [3, 0, 2, 1]),
        g.op("TILE", x, [1, 2, 1, 3]),
        g.op("SLICE", x, [0, 1, 2, 0], [-1, 2, -1, 3]),
        g.op("STRIDED_SLICE", x, [-1, 0, 0, -2], [0, 0, 0, 0], [-1, 1, 1, 1], using=masks),
        g.op("STRIDED_SLICE", x, [0, 1, 9, 0], [9, -1, 0, 4], [1, 1, -2, 3], using=options("StridedSlice")),
        g.op("REVERSE_V2", x, [1]),
        *g.op("SPLIT", I32(2), x, using=options("Split", numSplits=3), results=3),
        *g.op("SPLIT_V", x, [1, -1], I32(-1), using=options("SplitV", numSplits=2), results=2),
        g.op(
            "PACK",
            *g.op("UNPACK", x, using=options("Unpack", num=2), results=2),
            using=options("Pack", valuesCount=2, axis=2),
        ),
        g.op("CONCATENATION", x, x, using=options("Concatenation", axis=-2)),
        g.op("PADV2", x, margins, F32(7)),
        *(g.op("MIRROR_PAD", x, margins, using=options("MirrorPad", mode=mode)) for mode in (0, 1)),
        g.op("DEPTH_TO_SPACE", x, using=options("DepthToSpace", blockSize=2)),
        g.op("SPACE_TO_DEPTH", x, using=options("SpaceToDepth", blockSize=2)),
        blocks,
        g.op("BATCH_TO_SPACE_ND", blocks, [3, 2], [[0, 1], [2, 0]]),
        g.op("GATHER", x, [[3, 0], [1, 1]], using=options("Gather", axis=2)),
        g.op("GATHER", x, [[3, 0], [1, 1]], using=options("Gather", axis=1, batchDims=1)),
        g.op("GATHER_ND", x, [[1, 2], [0, 3]]),
        g.op("SCATTER_ND", [[2], [2]], x, [3, 4, 6, 4]),
        g.op("FILL", g.op("SHAPE", x, using=options("Shape", outType=2), dtype=I32), F32(3)),
        g.op(
            "ONE_HOT",
            g.op("RANGE", I32(5), I32(0), I32(-2), dtype=I32),
            I32(4),
            F32(2),
            F32(1),
            using=options("OneHot"),
        ),
    )


@model
def resizes(g: Graph) -> Any:
    x = g.input(1, 6, 14, 2)
    return [
        g.op(name, x, size, using=options(kind, **mode))
        for name, kind in (("RESIZE_BILINEAR", "ResizeBilinear"), ("RESIZE_NEAREST_NEIGHBOR", "ResizeNearestNeighbor"))
        for mode in ({}, {"alignCorners": True}, {"halfPixelCenters": True})
        for size in ([12, 28], [9, 21], [1, 46])
    ]


@model
def int8(g: Graph) -> Any:
    def to(scale: float, zero: int) -> dict[str, Any]:
        return {"dtype": I8, "grid": (scale, zero)}

    x = g.op("QUANTIZE", g.input(-1, 224, 224, 3, dtype=U8, grid=(1 / 128, 127), name="image"), **to(1 / 128, -1))
    w = g.bytes_weight(8, 3, 3, 3)
    first = window("Conv2D", SAME, (2, 2), fusedActivationFunction=RELU6)
    x = g.op("CONV_2D", x, w, g.bias(x, w), using=first, **to(0.006, -128), name="stem")
    w = g.bytes_weight(1, 3, 3, 8, axis=3)
    padded = g.op("PAD", x, [[0, 0], [1, 1], [2, 0], [0, 0]], **to(0.006, -128))
    second = window("DepthwiseConv2D", VALID, depthMultiplier=1)
    y = g.op("DEPTHWISE_CONV_2D", padded, w, g.bias(x, w), using=second, **to(0.004, 3))
    x = g.op("HARD_SWISH", g.op("ADD", x, y, using=options("Add"), **to(0.01, -60)), **to(0.007, -90))
    x = g.op("MEAN", x, [1, 2], using=options("Reducer"), **to(0.002, -100))
    w = g.bytes_weight(5, 8)
    x = g.op("FULLY_CONNECTED", x, w, g.bias(x, w), using=options("FullyConnected"), **to(0.002, 0), name="logits")
    return [g.op("SOFTMAX", x, using=options("Softmax", beta=9), **to(1 / 256, -128), name="scores")]


@model
def uint8(g: Graph) -> Any:
    x = g.input(1, 6, 7, 3, dtype=U8, grid=(0.02, 128))
    w = g.constant(g.random.integers(0, 256, (4, 3, 5, 3), U8), (0.003, 151))
    bias = g.constant(np.arange(4, dtype=I32) * 500, (0.02 * 0.003, 0))
    y = g.op("CONV_2D", x, w, bias, using=window("Conv2D"), dtype=U8, grid=(0.05, 120))
    both = g.op("CONCATENATION", x, y, using=options("Concatenation", axis=3), dtype=U8, grid=(0.05, 120))
    pool = window("Pool2D", filterHeight=3, filterWidth=3)
    return y, g.op("AVERAGE_POOL_2D", both, using=pool, dtype=U8, grid=(0.05, 120))


@model
def dynamic_range(g: Graph) -> Any:
    x = g.op("CONV_2D", g.input(1, 5, 5, 4), g.bytes_weight(8, 3, 3, 4), g.weight(8), using=window("Conv2D"))
    return [g.op("FULLY_CONNECTED", x, g.bytes_weight(6, 200), g.weight(6), using=options("FullyConnected"))]


@model
def sparse(g: Graph) -> Any:
    """Three blocks of 1 x 2 in a matrix of 3 x 4."""
    stored = g.weight(6)
    tensor = g.graph.tensors[stored]
    tensor.shape = [3, 4]
    levels = [schema.DimensionMetadataT(denseSize=size) for size in (3, 0, 2)]
    levels[1].format = schema.DimensionType.SPARSE_CSR
    levels[1].arraySegmentsType, levels[1].arraySegments = 1, schema.Int32VectorT([0, 1, 1, 3])
    levels[1].arrayIndicesType, levels[1].arrayIndices = 3, schema.Uint8VectorT([1, 0, 1])
    tensor.sparsity = schema.SparsityParametersT([0, 1, 2], [1], levels)
    return [g.op("ADD", g.input(3, 4), g.op("DENSIFY", stored, shape=(3, 4)), using=options("Add"))]


@model
def control_flow(g: Graph) -> Any:
    test, body, double, negate = (Graph(g) for _ in range(4))
    count, _ = test.input(dtype=I32), test.input(4)
    test.finish(test.op("LESS", count, I32(3), dtype=bool))
    count, x = body.input(dtype=I32), body.input(4)
    body.finish(body.op("ADD", count, I32(1), using=options("Add"), dtype=I32), body.op("COS", x, shape=[4]))
    double.finish(double.op("MUL", double.input(4), F32(2), using=options("Mul")))
    negate.finish(negate.op("NEG", negate.input(4)))
    x = g.input(4)
    loop = options("While", condSubgraphIndex=test.index, bodySubgraphIndex=body.index)
    trips, y = g.op("WHILE", I32(0), x, using=loop, dtypes=(I32, F32))
    is_large = g.op("GREATER", g.op("REDUCE_MIN", x, [0], using=options("Reducer")), F32(0), dtype=bool)
    choice = options("If", thenSubgraphIndex=double.index, elseSubgraphIndex=negate.index)
    return trips, g.op("IF", is_large, y, using=choice)


def post_process(g: Graph, **settings: Any) -> Any:
    anchors = np.concatenate([g.random.uniform(0, 1, (40, 2)), g.random.uniform(0.3, 0.6, (40, 2))], 1).astype(F32)
    usual = {"max_detections": 30, "max_classes_per_detection": 1, "num_classes": 3, "use_regular_nms": False}
    usual |= {"nms_score_threshold": 0.5, "nms_iou_threshold": 0.3}
    usual |= {"y_scale": 10.0, "x_scale": 9.0, "h_scale": 5.0, "w_scale": 4.0}
    inputs = g.input(1, 40, 4, name="boxes"), g.input(1, 40, 4, name="scores"), anchors
    return g.op("TFLite_Detection_PostProcess", *inputs, using=flexbuffers.Dumps(usual | settings), results=4)


@model
def detection(g: Graph) -> Any:
    return post_process(g, max_detections=5)


@model
def signatures(g: Graph) -> Any:
    x, other = g.input(-1, 3, name="serving_default_x:0"), Graph(g)
    y = g.op("TANH", x, name="PartitionedCall:0")
    g.sign("serving_default", {"x": x}, {"y": y})
    code = other.input(2)
    other.finish(text := other.op("NEG", code))
    other.sign("decode", {"code": code}, {"text": text})
    return [y]
