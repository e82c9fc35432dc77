"""`kiln quantize --weights`. ONNX Runtime judges the files that it writes, and tensorkiln must agree with it."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
import onnx
import onnx.parser
import onnxruntime
import pytest
from onnx import helper, numpy_helper

import tensorkiln
from command import report, run, saved
from text_models import normal, text_model

LINEAR = "(float[n, 64] x) => (float[n, 48] y) { [layer] y = MatMul(x, w) }"
#: Of a product with normal weights, with some room for chance.
MOST_ERROR = {"int4": 0.11, "int8": 0.008}


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.chdir(tmp_path)


def quantize(model: onnx.ModelProto | str, *flags: str, weights: str = "int4") -> Any:
    path = model if isinstance(model, str) else saved(model)
    summary = report("quantize", path, "--weights", weights, "-o", "out.onnx", *flags)
    onnx.checker.check_model("out.onnx")
    return summary


def refusal(model: onnx.ModelProto | str, *flags: str, status: int = 1) -> str:
    path = model if isinstance(model, str) else saved(model)
    message = run("quantize", path, "--weights", "int4", "-o", "out.onnx", *flags, status=status).stderr
    assert not Path("out.onnx").exists()
    return message


def nodes_of(graph: onnx.GraphProto) -> Iterator[onnx.NodeProto]:
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            yield from nodes_of(attribute.g)


def operators() -> Counter[str]:
    return Counter(node.op_type for node in nodes_of(onnx.load("out.onnx").graph))


def reasons(summary: Any) -> dict[str, str]:
    return {node["name"]: group["reason"] for group in summary["in_float"] for node in group["nodes"]}


def distance(got: Any, want: Any) -> float:
    assert got.shape == want.shape and got.dtype == want.dtype
    return float(np.linalg.norm(got.astype(float) - want.astype(float)) / np.linalg.norm(want.astype(float)))


def check(feeds: dict[str, Any], most_error: float, *, compiles: bool = True, agreement: float = 1e-5) -> None:
    """The file is near the float model, and is the same to both engines."""
    wanted = onnxruntime.InferenceSession("model.onnx").run(None, feeds)
    peers = onnxruntime.InferenceSession("out.onnx").run(None, feeds)
    assert all(0 < distance(got, want) < most_error for got, want in zip(peers, wanted, strict=True))
    if compiles:
        ours = tensorkiln.compile("out.onnx").run(feeds).values()
        assert all(distance(got, want) < agreement for got, want in zip(ours, peers, strict=True))


def stored_matrix(bits: int) -> tuple[Any, Any]:
    """The values, as [row, block, weight], and the scales of the file's one matrix."""
    codes, scales = (numpy_helper.to_array(tensor) for tensor in onnx.load("out.onnx").graph.initializer)
    levels = codes if bits == 8 else np.stack([codes & 15, codes >> 4], axis=-1).reshape(*scales.shape, 32)
    return (levels.astype(float) - 2 ** (bits - 1)) * scales.astype(float)[..., None], scales


@pytest.mark.parametrize("bits", [4, 8])
def test_scales_are_narrow_and_beat_those_of_the_maximum(bits: int) -> None:
    w = normal(64, 48)
    summary = quantize(text_model(LINEAR, w=w), weights=f"int{bits}")
    values, scales = stored_matrix(bits)
    blocks, half = w.T.reshape(48, 2, 32).astype(float), 2 ** (bits - 1)
    step = np.take_along_axis(blocks, abs(blocks).argmax(axis=-1)[..., None], axis=-1) / -half
    plain = np.clip(np.round(blocks / step), -half, half - 1) * step
    assert distance(values, blocks) < 0.97 * distance(plain, blocks)
    assert np.array_equal(scales.astype(ml_dtypes.bfloat16), scales)
    (matrix,) = summary["matrices"]
    assert matrix["error_percent"] == pytest.approx(100 * distance(values, blocks), rel=1e-3)
    assert (matrix["bits"], matrix["weights"], matrix["nodes"]) == (bits, w.size, [{"name": "layer", "op": "MatMul"}])
    assert [summary["bytes_before"], summary["bytes_after"]] == [
        Path(f).stat().st_size for f in ("model.onnx", "out.onnx")
    ]
    check({"x": normal(5, 64)}, MOST_ERROR[f"int{bits}"] + 0.004, agreement=0.015)


@pytest.mark.parametrize(
    ("dtype", "powers"), [(np.float32, (-110, 125)), (ml_dtypes.bfloat16, (-110, 125)), (np.float16, (-22, 13))]
)
@pytest.mark.parametrize("bits", [4, 8])
def test_every_row_keeps_its_precision_at_any_magnitude(dtype: Any, powers: tuple[int, int], bits: int) -> None:
    w = (normal(64, 48) * 2 ** np.linspace(*powers, 48)).astype(dtype)
    w[:, 7] = 0
    name = np.dtype(dtype).name.replace("32", "")
    quantize(text_model(LINEAR.replace("float", name), w=w), weights=f"int{bits}")
    values, scales = stored_matrix(bits)
    assert scales.dtype == dtype and not values[7].any()
    rows = w.T.reshape(48, 2, 32).astype(float)
    assert all(distance(values[i], rows[i]) < 1.3 * MOST_ERROR[f"int{bits}"] for i in range(48) if i != 7)


@pytest.mark.parametrize("weights", ["int4", "int8"])
def test_gemms_and_weights_behind_other_nodes(weights: str) -> None:
    graph = """(float[n, 72] x, float[72, n] t, float[n, 33] c) => (float[n, 33] a, float[n, 33] b, float[n, 33] d) {
        a = Gemm <transB = 1, alpha = 0.5, beta = 2.0> (x, rows, bias)
        b = Gemm <transA = 1> (t, columns, c)
        same = Identity(half)
        wide = Cast <to = 1> (same)
        turned = Transpose(wide)
        d = MatMul(x, turned)
    }"""
    half = normal(33, 72, seed=2).astype(np.float16)
    model = text_model(graph, rows=normal(33, 72), columns=normal(72, 33, seed=1), half=half, bias=normal(33))
    quantize(model, "--float-activations", weights=weights)
    assert operators() == {"MatMulNBits": 3, "Transpose": 1, "Add": 2, "Mul": 2, "Constant": 2}
    check({"x": normal(5, 72, seed=3), "t": normal(72, 5, seed=4), "c": normal(5, 33)}, MOST_ERROR[weights])


def test_a_float16_model_stays_one() -> None:
    graph = """(int64[n] ids) => (float16[n, 40] y) {
        x = Gather(table, ids)
        y = Gemm <alpha = 0.25> (x, w)
    }"""
    quantize(text_model(graph, table=normal(1024, 64).astype(np.float16), w=normal(64, 40).astype(np.float16)))
    assert operators()["GatherBlockQuantized"] == operators()["MatMulNBits"] == 1
    check({"ids": np.array([3, 1023, -2])}, MOST_ERROR["int4"], agreement=0.015)


def decoder(tie: str, depth: int = 64, opset: int = 18) -> onnx.ModelProto:
    graph = f"""(int64[1, n] ids) => (float[1, n, 1200] logits) {{
        [embed] x = Gather(table, ids)
        [layer] h = MatMul(x, w)
        {"head = Transpose <perm = [1, 0]> (table)" if tie == "transposed" else ""}
        [output] logits = MatMul(h, head)
    }}"""
    table = normal(1200, depth)
    heads = {"transposed": {}, "copied": {"head": table.T}, "untied": {"head": table.T.copy()}}[tie]
    if tie == "untied":
        heads["head"][-1, -1] += 1
    return text_model(graph, opset, table=table, w=normal(depth, depth, seed=1), **heads)


@pytest.mark.parametrize(
    ("tie", "depth", "opset"), [("transposed", 64, 18), ("copied", 72, 18), ("copied", 72, 9), ("untied", 64, 18)]
)
def test_embeddings_and_the_head_get_8_bits_and_stay_tied(tie: str, depth: int, opset: int) -> None:
    summary = quantize(decoder(tie, depth, opset), "--float-activations")
    found = {tuple(node["name"] for node in matrix["nodes"]): matrix["bits"] for matrix in summary["matrices"]}
    assert found == {("layer",): 4} | ({("embed",): 8, ("output",): 8} if tie == "untied" else {("embed", "output"): 8})
    assert len(onnx.load("out.onnx").graph.initializer) == 2 * len(found)
    check({"ids": np.array([[0, 1199, 17, 600]])}, MOST_ERROR["int4"])


def test_excluding_the_head_keeps_its_embedding_in_float() -> None:
    summary = quantize(decoder("transposed"), "--exclude", "out*")
    assert reasons(summary) == {"output": "named by --exclude", "embed": "shares its weights with an excluded node"}
    assert operators() == {"Gather": 1, "MatMulNBits": 1, "Transpose": 1, "MatMul": 1}


def test_branches_loops_and_functions() -> None:
    model = onnx.parser.parse_model("""<ir_version: 9, opset_import: ["": 18, "local": 1]>
    g (float[3, 64] x, bool first) => (float[3, 64] y, float[3, 64] z, float[3, 64] f) {
        y = If(first) <
            then_branch = a () => (float[3, 64] p) { p = MatMul(x, w) },
            else_branch = b () => (float[3, 64] q) { m = Neg(x)  q = MatMul(m, copy) }>
        z, last = Loop(two, , x, square) <body = c (int64 i, bool go, float[3, 64] h, float[64, 64] carried)
                => (bool more, float[3, 64] next, float[64, 64] negated) {
            more = Identity(go)
            inner = MatMul(h, w)
            next = MatMul(inner, carried)
            negated = Neg(carried)
        }>
        f = local.Layer(x, other)
    }
    <domain: "local", opset_import: ["": 18]>
    Layer (a, b) => (c) { t = Transpose(b)  c = MatMul(a, t) }""")
    arrays = {
        "w": normal(64, 64),
        "other": normal(64, 64, seed=1),
        "square": normal(64, 64, seed=2),
        "two": np.array(2),
    }
    model.graph.initializer.extend(numpy_helper.from_array(value, name) for name, value in arrays.items())
    else_branch = model.graph.node[0].attribute[1].g
    else_branch.node.insert(0, helper.make_node("Constant", [], ["copy"], value=numpy_helper.from_array(arrays["w"])))
    summary = quantize(model, "--float-activations", weights="int8")
    assert [len(matrix["nodes"]) for matrix in summary["matrices"]] == [3, 1]
    assert [operators()[name] for name in ("MatMulNBits", "MatMul", "Constant", "Transpose")] == [4, 1, 0, 0]
    for first in (True, False):
        check({"x": normal(3, 64, seed=3), "first": np.array(first)}, 1.5 * MOST_ERROR["int8"])


def test_initializers_that_are_also_inputs() -> None:
    graph = "(float[n, 64] x, float[64, 48] w, float[48] b) => (float[n, 48] y) { y = Gemm(x, w, b) }"
    model = text_model(graph, 8, w=normal(64, 48), b=normal(48))
    model.ir_version = 3
    quantize(model)
    assert [port.name for port in onnx.load("out.onnx").graph.input] == ["x"]
    check({"x": normal(5, 64, seed=1)}, MOST_ERROR["int4"], compiles=False)


def test_what_stays_in_float_is_reported() -> None:
    graph = """(float[64, 64] x, float[5, 4] box, int64[2] at) => (float[64, 64] y, float[2, 64, 64] b, float[5, 4] c,
            float[2, 64] d) {
        [good] g = MatMul(x, w)
        [infinite] i = MatMul(g, with_infinity)
        [unknown] u = MatMul(i, with_nan)
        [left] y = MatMul(other, u)
        [batched] b = MatMul(x, stack)
        [corners] c = MatMul(box, small)
        [positions] d = Gather(table, at)
    }"""
    arrays = {
        name: normal(64, 64, seed=i) for i, name in enumerate(["w", "with_infinity", "with_nan", "other", "table"])
    }
    arrays["with_infinity"][5, 60], arrays["with_nan"][63, 0] = -np.inf, np.nan
    summary = quantize(text_model(graph, stack=normal(2, 64, 64), small=normal(4, 4), **arrays))
    assert reasons(summary) == {
        "infinite": "a weight is not finite, or could overflow",
        "unknown": "a weight is not finite, or could overflow",
        "left": "the constant is not the second operand",
        "batched": "the weights are not one matrix",
        "corners": "rows of fewer than 16 weights",
        "positions": "a small table",
    }
    assert operators() == {"MatMulNBits": 1, "MatMul": 5, "Gather": 1}


def test_the_result_does_not_depend_on_the_threads() -> None:
    quantize(decoder("copied"), "--threads", "1")
    first = Path("out.onnx").read_bytes()
    quantize("model.onnx", "--threads", "3")
    assert Path("out.onnx").read_bytes() == first


def save_with_external_data(model: onnx.ModelProto) -> None:
    onnx.save(model, "model.onnx", save_as_external_data=True, location="weights.bin", size_threshold=0)


def test_a_small_result_needs_no_external_data() -> None:
    graph = "(float[n, 64] x) => (float[n, 48] y) { y = Gemm(x, w, b) }"
    save_with_external_data(text_model(graph, w=normal(64, 48), b=normal(48)))
    summary = quantize("model.onnx")
    assert summary["data"] is None and summary["bytes_before"] > 64 * 48 * 4
    check({"x": normal(5, 64, seed=1)}, MOST_ERROR["int4"], compiles=False)
    Path("weights.bin").write_bytes(b"short")
    onnxruntime.InferenceSession("out.onnx")
    Path("out.onnx").unlink()
    assert "is truncated" in refusal("model.onnx")


def test_a_large_result_gets_a_data_file_which_replaces_only_its_own() -> None:
    size = 257_000_000
    graph = "(float[n, 64] x, int64[1] at) => (float[n, 48] y, uint8[1] z) { y = MatMul(x, w)  z = Gather(large, at) }"
    save_with_external_data(text_model(graph, w=normal(64, 48)))
    model = onnx.load("model.onnx", load_external_data=False)
    large = model.graph.initializer.add(name="large", data_type=onnx.TensorProto.UINT8, dims=[size])
    large.data_location = onnx.TensorProto.EXTERNAL
    large.external_data.add(key="location", value="large.bin")
    Path("model.onnx").write_bytes(model.SerializeToString())
    with open("large.bin", "wb") as file:
        file.seek(size - 1)
        file.write(b"\x07")

    Path("out.onnx.data").write_text("notes")
    assert "no part of" in refusal("model.onnx") and Path("out.onnx.data").read_text() == "notes"
    Path("out.onnx.data").unlink()
    quantize("model.onnx", weights="int8")
    assert quantize("model.onnx")["data"] == "out.onnx.data" and Path("out.onnx").stat().st_size < 2000
    for name in ("large.bin", "weights.bin"):
        Path(name).unlink()
    x = normal(5, 64, seed=1)
    y, z = onnxruntime.InferenceSession("out.onnx").run(None, {"x": x, "at": np.array([size - 1])})
    assert distance(y, x @ normal(64, 48)) < MOST_ERROR["int4"] and z == [7]
    Path("out.onnx.data").unlink()


def test_models_that_are_refused() -> None:
    quantize(text_model(LINEAR, w=normal(64, 48)))
    message = refusal(str(Path("out.onnx").rename("twice.onnx")))
    assert "quantized already" in message and '"layer" (MatMulNBits)' in message
    assert "--exclude names" in refusal("model.onnx", "--exclude", "later")
    assert "also an input" in run("quantize", "model.onnx", "--weights", "int8", "-o", "model.onnx", status=1).stderr
    graph = "(float[1, 8, 9, 9] x) => (float[1, 8, 7, 7] y) { [stem] y = Conv(x, w) }"
    message = refusal(text_model(graph, w=normal(8, 8, 3, 3)))
    assert "no weights to quantize" in message and '"stem"' in message and "--data" in message
    assert '"w"' in refusal(text_model(LINEAR))
    damaged = text_model(LINEAR, w=normal(64, 48))
    damaged.graph.initializer[0].dims[1] = 49
    assert "which needs 12,544" in refusal(damaged)


@pytest.mark.parametrize(
    "flags", [["--data", "."], ["--method", "minmax"], ["--max-drop", "1"], ["--shape", "x=1x64"], ["--per-tensor"]]
)
def test_flags_for_calibrating_are_refused(flags: list[str]) -> None:
    message = refusal("model.onnx", *flags, status=2)
    assert flags[0] in message and "--weights" in message


def test_other_misuse() -> None:
    assert "int4" in run("quantize", "model.onnx", "--weights", "int3", "-o", "out.onnx", status=2).stderr
    assert "--weights" in run("quantize", "model.onnx", "--float-activations", "-o", "out.onnx", status=2).stderr
