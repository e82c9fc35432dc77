"""Weights of 2, 4, 8 and 16 bits: that they give the specification's answer, and stay narrow in the library."""

import subprocess

import ml_dtypes
import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper

import tensorkiln
from node_graph import NodeGraph, assert_same
from test_integer_kernels import KILN, kernels_of

MICROSOFT = "com.microsoft"


class Layers(NodeGraph):
    """Products of one input with open rows."""

    def __init__(self, depth):
        super().__init__()
        self.random = np.random.default_rng(0)
        self.depth = depth
        self.x = self.input("x", self.normal(11, depth), ["rows", depth])

    def model(self):
        model = super().model()
        model.opset_import.append(helper.make_opsetid(MICROSOFT, 1))
        return model

    def normal(self, *shape):
        return self.random.standard_normal(shape, np.float32)

    def bytes(self, *shape):
        return self.random.integers(0, 256, shape, np.uint8)

    def blocks(self, columns, bits=4, block=32):
        count = -(-self.depth // block)
        return self.bytes(columns, count, block * bits // 8), self.normal(columns, count) / 2**bits

    def nbits(self, codes, *rest, bits=4, **attributes):
        sizes = {"K": self.depth, "N": len(codes), "bits": bits, "block_size": codes.shape[2] * 8 // bits}
        return self("MatMulNBits", self.x, codes, *rest, domain=MICROSOFT, **sizes | attributes)

    def row_counts(self):
        return [{"x": self.normal(rows, self.depth)} for rows in (1, 4, 5)]


def as_written(model):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(model.SerializeToString(), options)


def check(graph, library, on=None, variants=(), atol=2e-4, **options):
    tensorkiln.compile(graph.model(), library, **options)
    ours, theirs = tensorkiln.load(library, on=on), as_written(graph.model())
    for variant in ({}, *variants):
        feeds = graph.feeds | variant
        for (name, got), want in zip(ours.run(feeds).items(), theirs.run(None, feeds), strict=True):
            assert_same(got, want, name, 1e-4, atol)


def test_every_form_of_matmul_nbits(tmp_path):
    g = Layers(80)
    g.nbits(*g.blocks(21), "", "", g.normal(21))
    g.nbits(*g.blocks(19, bits=8, block=16), g.bytes(19, 5), bits=8)
    g.nbits(*g.blocks(5, bits=2), bits=2)
    codes, scales = g.blocks(7)
    g.nbits(codes, scales.ravel(), g.bytes(7 * 2))
    g.nbits(codes, scales, g.normal(7, 3) + 8)
    g.nbits(g.bytes(6, 3, 16), g.normal(6, 3))
    g.graph.node[-1].input[2] = g.input("scales", g.normal(6, 3) / 16)
    check(g, tmp_path / "model.so", variants=g.row_counts())


def test_blocks_in_any_order(tmp_path):
    g = Layers(64)
    g.nbits(*g.blocks(9, block=16), "", g.random.permutation(np.arange(64, dtype=np.int32) // 16))
    check(g, tmp_path / "model.so")


def test_bitsandbytes(tmp_path):
    g = Layers(48)
    for table, block in ((0, 16), (1, 64)):
        weights = g.bytes(10 * 48 // 2), abs(g.normal(-(-10 * 48 // block)))
        g("MatMulBnb4", g.x, *weights, domain=MICROSOFT, K=48, N=10, block_size=block, quant_type=table)
    check(g, tmp_path / "model.so", variants=g.row_counts())


@pytest.mark.parametrize(
    ("target", "on"),
    [
        ("native", None),
        ("x86-64-v3", None),
        ("aarch64", "qemu"),
        ("aarch64+dotprod", "qemu"),
        ("opencl", None),
        ("wasm32", "node"),
    ],
)
def test_inputs_are_rounded_only_where_the_file_allows_it(target, on, tmp_path):
    g = Layers(128)
    weights = [(g.blocks(40, bits, block), bits) for bits, block in ((4, 64), (8, 32))]
    weights[0][0][0][0] = 255  # With inputs of one size and sign, the largest sum that a kernel can meet.
    for (codes, scales), bits in weights:
        g.nbits(codes, scales, bits=bits, accuracy_level=4)
    g.nbits(*weights[0][0], accuracy_level=1)
    halves = g.normal(128, 128).astype(np.float16).astype(np.float32)
    g("MatMul", g.x, halves)
    library = tmp_path / ("model.wasm" if on == "node" else "model.so")
    tensorkiln.compile(g.model(), library, target=target)
    model = tensorkiln.load(library, on=on)

    def widened(codes, scales, bits):
        whole = codes if bits == 8 else np.stack([codes & 15, codes >> 4], -1).reshape(*scales.shape, -1)
        return ((whole - 2.0 ** (bits - 1)) * scales[..., None]).reshape(len(codes), -1)

    def rounded(x, block):
        blocks = x.reshape(len(x), -1, block)
        peaks = abs(blocks).max(-1, keepdims=True)
        return (np.rint(blocks * (np.float32(127) / peaks)) * (peaks / 127)).reshape(x.shape)

    nibbles, whole_bytes = (widened(*pair, bits) for pair, bits in weights)
    for x in (g.normal(1, 128), g.normal(9, 128), -np.ones((1, 128), np.float32)):
        wanted = rounded(x, 64) @ nibbles.T, rounded(x, 32) @ whole_bytes.T, x @ nibbles.T, x @ halves
        for got, want in zip(model.run({"x": x}).values(), wanted, strict=True):
            np.testing.assert_allclose(got, want, rtol=1e-4, atol=1e-4)


def test_rounded_inputs_meet_every_width_as_int16_as_they_do_as_bytes():
    g = Layers(72)
    for bits, block in ((2, 16), (2, 32), (4, 16), (8, 16), (4, 128)):
        g.nbits(*g.blocks(21, bits, block), bits=bits, accuracy_level=4)
    in_wasm, native = tensorkiln.compile(g.model(), target="wasm32"), g.compile()
    for feeds in (g.feeds, *g.row_counts()):
        for (name, got), want in zip(in_wasm.run(feeds).items(), native.run(feeds).values(), strict=True):
            assert_same(got, want, name, 1e-4, 1e-4)


def test_extreme_inputs_stay_in_their_rows():
    g = Layers(64)
    codes, scales = g.blocks(8)
    g.nbits(codes, scales * 1e-4)
    g.nbits(codes, scales * 1e-4, accuracy_level=4)
    model = g.compile()
    x = np.array([[3e38] * 64, [0] * 64, [1e-40] * 64, [np.nan] + [1] * 63], np.float32)
    for y in model.run({"x": x}).values():
        assert np.isfinite(y[:3]).all() and y[0].any() and not y[1].any() and np.isnan(y[3]).all()


def test_standard_operators_keep_weights_narrow(tmp_path):
    g = Layers(200)
    nibbles = g.random.integers(-8, 8, (200, 96)).astype(ml_dtypes.int4)
    g("MatMul", g.x, g("DequantizeLinear", nibbles, g.normal(7, 96) / 16, axis=0, block_size=32))
    by_row = g("DequantizeLinear", g.bytes(100, 200), g.normal(100, 2) / 256, g.bytes(100, 2), axis=1, block_size=100)
    g("Gemm", g.x, by_row, transB=1)
    g("MatMul", g.x, g("DequantizeLinear", g.bytes(200, 90).view(np.int8), g.normal(90) / 256))
    g("MatMul", g.x, g("Cast", g.normal(200, 85).astype(np.float16), to=onnx.TensorProto.FLOAT))
    g("MatMul", g.x, g.normal(200, 88).astype(ml_dtypes.bfloat16).astype(np.float32))
    check(g, tmp_path / "model.so", variants=g.row_counts())
    assert {name.split(".")[-1] for name in kernels_of(tmp_path / "model.so")} == {"narrow_dense"}


def test_embeddings(tmp_path):
    g = Layers(80)
    ids = g.input("ids", np.array([[0, 299, -1], [7, 7, -300]]))

    def lookup(*operands, **attributes):
        g("GatherBlockQuantized", operands[0], ids, *operands[1:], domain=MICROSOFT, block_size=16, **attributes)

    lookup(g.bytes(300, 40), g.normal(300, 5), g.bytes(300, 3))
    lookup(g.bytes(300, 2, 32), g.normal(300, 2, 2), bits=8, quantize_axis=2)
    nibbles = g.random.integers(0, 16, (300, 72)).astype(ml_dtypes.uint4)
    lookup(nibbles, g.normal(300, 5))
    lookup(nibbles, g.normal(19, 72), nibbles[:19].copy(), quantize_axis=0)
    g("Gather", g("DequantizeLinear", g.bytes(300, 64), np.float32([0.5]), np.uint8([3])), ids)
    g("Gather", g.normal(300, 64).astype(np.float16).astype(np.float32), ids)
    check(g, tmp_path / "model.so")
    with pytest.raises(tensorkiln.Error, match="300"):
        tensorkiln.load(tmp_path / "model.so").run(g.feeds | {"ids": np.full((2, 3), 300)})


@pytest.mark.parametrize("kind", ["float32", "bfloat16", "four bits"])
def test_a_tied_embedding_is_stored_once(kind, tmp_path):
    g = Layers(256)
    rows = 16_001
    ids = g.input("ids", np.array([0, 17, rows - 17, rows - 1]))
    if kind == "four bits":
        codes, scales = g.blocks(rows)
        g.nbits(codes, scales, accuracy_level=4)
        g("GatherBlockQuantized", codes.reshape(rows, -1), ids, scales, domain=MICROSOFT, block_size=32)
        g.feeds["x"] = np.sign(g.feeds["x"])
        size = codes.nbytes + scales.nbytes
    else:
        table = g.normal(rows, 256).astype(getattr(ml_dtypes, kind, np.float32))
        g("MatMul", g.x, table.T.astype(np.float32, order="C"))
        g("Gather", table.astype(np.float32), ids)
        size = table.nbytes
    check(g, tmp_path / "model.so")
    assert (tmp_path / "model.so").stat().st_size < 1.02 * size + 200_000


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"N": 9}, "the weight has 256 elements, but 9 rows of 64 weights of 4 bits in blocks of 32 need 288"),
        ({"block_size": 16}, "the scale has 16 elements, .* need 32"),
        ({"K": 60}, "rows of 64 elements, but the weights are for rows of 60"),
        ({"bits": 3}, "3 bits"),
        ({"block_size": 0}, "block_size is 0"),
    ],
)
def test_malformed_weights_are_refused_with_the_numbers(change, message):
    g = Layers(64)
    g("MatMulNBits", g.x, *g.blocks(8), domain=MICROSOFT, **{"K": 64, "N": 8, "block_size": 32} | change)
    with pytest.raises(tensorkiln.Error, match=message):
        g.compile()


def test_a_kernel_is_a_trace_that_can_be_edited(tmp_path):
    g = Layers(64)
    g.nbits(*g.blocks(100), accuracy_level=4)
    g.nbits(*g.blocks(100))
    g.feeds["x"] = np.sign(g.feeds["x"])
    onnx.save(g.model(), tmp_path / "model.onnx")
    printed = subprocess.check_output([KILN, "schedule", tmp_path / "model.onnx", "--all"], text=True)
    assert "sum: unroll row vector\n" in printed
    (tmp_path / "edited.txt").write_text(printed.replace("out_2: parallel panel\n", ""))
    check(g, tmp_path / "model.so", schedules=tmp_path / "edited.txt")
