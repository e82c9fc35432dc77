"""`kiln quantize`. ONNX's checker and ONNX Runtime judge the files that it writes."""

import json
import subprocess
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx.parser
import onnxruntime
import pytest
from onnx import numpy_helper
from PIL import Image

ROOT = Path(__file__).resolve().parents[2]
Feeds = dict[str, Any]

RESIDUAL = """g (float[n, 3, 8, 8] x) => (float[n, 10] y) {
    [stem] a = Conv<pads=[1, 1, 1, 1]>(x, w1)
    [norm] b = BatchNormalization(a, gamma, beta, mean, variance)
    c = Relu(b)
    [inner] d = Conv<pads=[1, 1, 1, 1]>(c, w2, beta)
    [skip] e = Add(c, d)
    f = Relu(e)
    h = MaxPool<kernel_shape=[2, 2], strides=[2, 2]>(f)
    i = Flatten(h)
    [head] j = Gemm<transB=1, alpha=0.5, beta=2.0>(i, w3, b3)
    [scores] y = Softmax(j)
}"""
RESIDUAL_WEIGHTS = {
    "w1": (8, 3, 3, 3),
    "w2": (8, 8, 3, 3),
    "w3": (10, 128),
    "b3": (10,),
    "gamma": (8,),
    "beta": (8,),
    "mean": (8,),
    "variance": np.linspace(0.5, 2, 8, dtype=np.float32),
}
LINEAR = "g (float[n, 16] x) => (float[n, 4] y) { y = Gemm(x, w) }"


def normal(*shape: int, seed: int = 0) -> Any:
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def make_model(graph: str, weights: dict[str, Any], opset: int = 17) -> onnx.ModelProto:
    """A weight is an array, or the shape of a random one."""
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": {opset}, "local": 1]> {graph}')
    for seed, (name, value) in enumerate(weights.items()):
        array = normal(*value, seed=seed + 1) / 4 if isinstance(value, tuple) else value
        model.graph.initializer.append(numpy_helper.from_array(array, name))
    return model


class Job:
    def __init__(self, folder: Path, model: onnx.ModelProto, feeds: Feeds | None = None) -> None:
        self.folder, self.model, self.feeds = folder, model, feeds or {}
        self.data, self.output = folder / "data", folder / "int8.onnx"
        self.data.mkdir()
        onnx.save(model, folder / "float.onnx")
        if feeds:
            np.savez_compressed(self.data / "samples.npz", **feeds)

    def call(self, *flags: str | Path, data: bool = True, status: int = 0) -> subprocess.CompletedProcess[str]:
        command: list[str | Path] = [ROOT / "build/kiln", "quantize", self.folder / "float.onnx", "-o", self.output]
        if data:
            command += ["--data", self.data]
        result = subprocess.run(
            [*command, *flags, "--threads", "1"],
            capture_output=True,
            text=True,
        )
        assert result.returncode == status, result.stderr
        return result

    def quantize(self, *flags: str | Path, data: bool = True) -> Any:
        report = json.loads(self.call(*flags, "--json", data=data).stdout)
        onnx.checker.check_model(self.output, full_check=True)
        return report

    def reuse(self, *flags: str) -> Any:
        return self.quantize("--calibration", self.folder / "int8.calibration.json", *flags, data=False)

    def differences(self) -> tuple[Any, Any]:
        want, got = (run(self.folder / name, self.feeds) for name in ("float.onnx", "int8.onnx"))
        return got - want, want

    def error(self) -> float:
        difference, want = self.differences()
        return float(100 * np.linalg.norm(difference) / np.linalg.norm(want))

    def constant(self, name: str) -> Any:
        return next(numpy_helper.to_array(t) for t in onnx.load(self.output).graph.initializer if t.name == name)

    def quantized_tensors(self) -> set[str]:
        return {node.input[0] for node in onnx.load(self.output).graph.node if node.op_type == "QuantizeLinear"}


def run(path: Path, feeds: Feeds) -> Any:
    """Node by node, since the fused kernels saturate on some CPUs."""
    settings = onnxruntime.SessionOptions()
    settings.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    settings.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(path, settings).run(None, feeds)[0]


def names(nodes: list[dict[str, Any]]) -> list[str]:
    return [node["name"] for node in nodes]


def in_float(report: Any, words: str) -> list[str]:
    return [name for group in report["in_float"] if words in group["reason"] for name in names(group["nodes"])]


@pytest.fixture
def residual(tmp_path: Path) -> Job:
    return Job(tmp_path, make_model(RESIDUAL, RESIDUAL_WEIGHTS), {"x": normal(24, 3, 8, 8)})


def test_the_report_gives_the_cost_that_onnx_runtime_sees(residual: Job) -> None:
    report = residual.quantize()
    assert (report["samples"], names(report["int8_layers"]), in_float(report, "softmax")) == (
        24,
        ["stem", "inner", "head"],
        ["scores"],
    )
    assert residual.quantized_tensors() == {"x", "c", "d", "f", "h", "i"}
    assert 0.1 < residual.error() < 6
    assert report["cost"]["outputs"] == [{"name": "y", "error_percent": pytest.approx(residual.error(), rel=0.05)}]
    difference, want = residual.differences()
    assert report["cost"]["agreement_percent"] == pytest.approx(
        100 * np.mean(want.argmax(1) == (want + difference).argmax(1))
    )


def test_the_peers_fuse_every_layer(residual: Job) -> None:
    import openvino

    residual.quantize()
    settings = onnxruntime.SessionOptions()
    settings.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    settings.optimized_model_filepath = str(residual.folder / "fused.onnx")
    onnxruntime.InferenceSession(residual.output, settings)
    operators = Counter(node.op_type for node in onnx.load(residual.folder / "fused.onnx").graph.node)
    assert operators == Counter(QuantizeLinear=1, QLinearConv=2, QLinearAdd=1, MaxPool=1, Flatten=1, QGemm=1, Softmax=1)

    steps = [
        op.get_rt_info() for op in openvino.Core().compile_model(residual.output, "CPU").get_runtime_model().get_ops()
    ]
    layers = [step for step in steps if step["layerType"].astype(str) in ("Convolution", "FullyConnected")]
    assert [step["runtimePrecision"].astype(str) in ("u8", "i8") for step in layers] == [True] * 3


def test_methods_treat_an_outlier_differently(tmp_path: Path) -> None:
    x = normal(4, 5000, 16)
    x[0, 0, 0] = 40
    job = Job(
        tmp_path,
        make_model("g (float[n, 5000, 16] x) => (float[n, 5000, 4] y) { y = MatMul(x, w) }", {"w": (16, 4)}),
        {"x": x},
    )
    job.quantize("--percentile", "99.9")
    assert job.constant("x_scale") * 255 == pytest.approx(np.ptp(np.percentile(x, [0.05, 99.95])), rel=0.01)
    extents = {}
    for method in ("minmax", "mse", "entropy"):
        job.reuse("--method", method)
        extents[method] = job.constant("x_scale") * 255
    assert extents["minmax"] == pytest.approx(np.ptp(x))
    assert 7 < extents["entropy"] < 20 < extents["mse"] < extents["minmax"]
    reused = ("--calibration", tmp_path / "int8.calibration.json")
    assert "holds the percentile 99.9" in job.call(*reused, "--method", "percentile", status=1).stderr


def test_weights_have_a_scale_for_each_channel(tmp_path: Path) -> None:
    w = normal(16, 4) * np.array([1, 1e-3, 100, 0], np.float32)
    job = Job(tmp_path, make_model(LINEAR, {"w": w}), {"x": normal(8, 16)})
    job.quantize()
    np.testing.assert_allclose(job.constant("y_weight_scale")[:3], np.abs(w).max(0)[:3] / 127, rtol=1e-6)
    np.testing.assert_array_equal(job.constant("y_weight_quantized"), np.round(w / job.constant("y_weight_scale")))
    job.reuse("--per-tensor")
    assert job.constant("y_weight_scale") == pytest.approx(np.abs(w).max() / 127)


@pytest.mark.parametrize(
    ("node", "shape"),
    [
        ("Conv<pads=[1, 1, 1, 1], group=2>", (8, 8, 3, 3)),
        ('Conv<auto_pad="SAME_UPPER", strides=[2, 2]>', (8, 16, 3, 3)),
        ("ConvTranspose<strides=[2, 2], group=2>", (16, 4, 2, 2)),
    ],
)
def test_bias_correction_removes_the_mean_error(tmp_path: Path, node: str, shape: tuple[int, ...]) -> None:
    x = normal(64, 16, 4, 4) + 3 * normal(1, 16, 1, 1, seed=9)
    job = Job(
        tmp_path,
        make_model(f"g (float[n, 16, 4, 4] x) => (float[n, 8, h, w] y) {{ y = {node}(x, k) }}", {"k": shape}),
        {"x": x},
    )
    job.quantize("--method", "minmax")
    corrected = np.linalg.norm(job.differences()[0].mean((0, 2, 3)))
    job.reuse("--method", "minmax", "--no-bias-correction")
    assert corrected < np.linalg.norm(job.differences()[0].mean((0, 2, 3))) / 4


def test_a_picture_layer_cannot_saturate_and_its_errors_cancel(tmp_path: Path) -> None:
    k = normal(8, 3, 5, 5)
    graph = "g (float[n, 3, 5, 5] x) => (float[n, 8, 1, 1] y) { y = Conv(x, k) }"
    job = Job(tmp_path, make_model(graph, {"k": k}), {"x": normal(4, 3, 5, 5)})
    job.quantize()
    levels = job.constant("y_weight_quantized").astype(int)
    assert 2 * 255 * np.abs(levels).max() == 32640
    errors = levels - k / job.constant("y_weight_scale").reshape(8, 1, 1, 1)
    assert np.abs(errors).max() < 1
    assert np.abs(errors.sum((2, 3))).max() < 0.501


def test_a_bias_survives_tiny_weights(tmp_path: Path) -> None:
    weights = {"w": normal(16, 4) * np.float32(1e-12), "b": (4,)}
    job = Job(tmp_path, make_model(LINEAR.replace("(x, w)", "(x, w, b)"), weights), {"x": normal(8, 16)})
    job.quantize()
    assert job.error() < 1e-3


def test_a_calibration_file_gives_the_same_model_and_fits_no_other(residual: Job) -> None:
    residual.quantize()
    first, path = residual.output.read_bytes(), residual.folder / "int8.calibration.json"
    assert residual.reuse()["cost"] is None
    assert residual.output.read_bytes() == first

    text = path.read_text()
    for damaged, words in [
        (text.replace('"version": 1', '"version": 2'), "has version 2"),
        (text[:300], "not a whole"),
        (text.replace('"c":', '"z":'), "not a whole"),
        ("{}", "not a calibration file"),
    ]:
        path.write_text(damaged)
        assert words in residual.call("--calibration", path, status=1).stderr
    path.write_text(text)
    onnx.save(make_model(RESIDUAL, RESIDUAL_WEIGHTS | {"b3": normal(10)}), residual.folder / "float.onnx")
    assert "another model" in residual.call("--calibration", path, status=1).stderr
    assert residual.output.read_bytes() == first


def test_exclusions(residual: Job) -> None:
    assert names(residual.quantize("--exclude", "Gemm")["int8_layers"]) == ["stem", "inner"]
    assert names(residual.reuse("--exclude", "norm,h*d")["int8_layers"]) == ["inner"]
    assert residual.quantized_tensors() == {"c"}
    assert in_float(residual.reuse("--exclude", "skip"), "--exclude") == ["skip"]
    assert "d" not in residual.quantized_tensors()
    assert 'did you mean "inner"' in residual.call("--exclude", "iner", status=1).stderr
    assert "no layer to quantize" in residual.call("--exclude", "Conv,Gemm", status=1).stderr


def test_max_drop_keeps_the_worst_layer_in_float(tmp_path: Path) -> None:
    """The middle layer ignores a feature that dwarfs the others, so rounding its input leaves it nothing."""
    first, middle = normal(16, 16, seed=1), normal(16, 16, seed=2)
    first[:, 0] *= 200
    middle[0] = 0
    graph = "g (float[n, 4, 16] x) => (float[n, 4, 16] y) { a = MatMul(x, u) b = MatMul(a, v) y = MatMul(b, w) }"
    job = Job(tmp_path, make_model(graph, {"u": first, "v": middle, "w": (16, 16)}), {"x": normal(16, 4, 16)})
    table = job.quantize("--sensitivity")["sensitivity"]
    assert table[0]["name"] == "b"
    assert table[0]["error_percent"] == pytest.approx(job.error(), rel=0.2)
    assert 0 < table[2]["error_percent"] <= table[1]["error_percent"] < 3

    report = job.quantize("--max-drop", "3")
    assert [row["kept_in_float"] for row in report["sensitivity"]] == [True, False, False]
    assert in_float(report, "--max-drop") == ["b"]
    assert job.error() < 3
    kept = job.output.read_bytes()
    assert in_float(job.quantize("--max-error", "3"), "--max-error") == ["b"]
    assert "cannot be met" in job.call("--max-drop", "0.001", status=1).stderr
    assert job.output.read_bytes() == kept


def test_decoding_stays_in_float_whatever_it_is_called(tmp_path: Path) -> None:
    graph = """g (float[1, 3, 8, 8] x) => (float[k, 4] y)
        <int64[4] bins = {1, 4, 4, 64}, int64[3] flat = {1, -1, 64}, int64[1] most = {5},
         int64 column = {2}, int64 zero = {0}> {
        a = Conv(x, w1)
        b = Sigmoid(a)
        c = Mul(a, b)
        d = Conv(c, w2)
        e = Reshape(d, bins)
        f = Softmax<axis=1>(e)
        h = Conv(f, ramp)
        i = Reshape(h, flat)
        j = Transpose<perm=[0, 2, 1]>(i)
        l = Exp(j)
        boxes = MatMul(l, corners)
        m = Conv(c, w3)
        size = Shape(m)
        again = Reshape(m, size)
        p = Reshape(again, flat)
        scores = Sigmoid(p)
        q = NonMaxSuppression(boxes, scores, most)
        r = Gather<axis=1>(q, column)
        s = Gather(boxes, zero)
        y = Gather(s, r)
    }"""
    weights = {
        "w1": (8, 3, 1, 1),
        "w2": (16, 8, 1, 1),
        "w3": (1, 8, 1, 1),
        "corners": (4, 4),
        "ramp": np.arange(4, dtype=np.float32).reshape(1, 4, 1, 1),
    }
    job = Job(tmp_path, make_model(graph, weights), {"x": normal(8, 3, 8, 8)})
    report = job.quantize()
    assert job.quantized_tensors() == {"x", "a", "c"}
    assert in_float(report, "over a softmax") == ["h"]
    assert in_float(report, "coordinates") == ["boxes"]
    assert in_float(report, "NMS") == ["q"]
    assert in_float(report, "shape arithmetic") == ["size"]
    assert {"l", "scores"} < set(in_float(report, "box decoding"))
    assert {row["name"]: 0 < row["error_percent"] < 2 for row in report["cost"]["outputs"]} == {
        "boxes": True,
        "scores": True,
    }


def test_a_concat_shares_its_scale_with_what_only_it_reads(tmp_path: Path) -> None:
    graph = """g (float[n, 8, 4, 4] x) => (float[n, 8, 4, 4] y) {
        a = Conv(x, u)
        b = Conv(x, large)
        c = Conv(a, u)
        d = Concat<axis=1>(a, b, c)
        y = Conv(d, w)
    }"""
    job = Job(
        tmp_path,
        make_model(graph, {"u": (8, 8, 1, 1), "large": normal(8, 8, 1, 1) * 3, "w": (8, 24, 1, 1)}),
        {"x": normal(8, 8, 4, 4)},
    )
    job.quantize()
    assert job.constant("a_scale") * 4 < job.constant("b_scale") == job.constant("c_scale") == job.constant("d_scale")


OLD_NODES = [
    (
        7,
        """b = Upsample<scales=[1.0, 1.0, 2.0, 2.0]>(a)
        c = Clip<min=-0.5, max=0.5>(b)
        d = Pad<pads=[0, 0, 1, 0, 0, 0, 0, 1], value=0.25>(c)
        y = Dropout<ratio=0.3>(d)""",
    ),
    (
        9,
        """b = Slice<starts=[1], ends=[3], axes=[2]>(a)
        c, d = Split<axis=1, split=[3, 5]>(b)
        e = ReduceSum<axes=[1], keepdims=0>(c)
        f = Unsqueeze<axes=[1]>(e)
        h, i = TopK<k=2>(d)
        j = Softmax<axis=2>(h)
        k = Add(d, f)
        y = Concat<axis=3>(j, k)""",
    ),
    (10, "s = Constant<value=float[4] {1, 1, 0.6, 1.7}>() y = Resize(a, s)"),
    (
        11,
        """e = Constant<value=float[0] {}>()
        s = Constant<value=int64[4] {1, 8, 7, 9}>()
        b = Resize<coordinate_transformation_mode="tf_half_pixel_for_nn", nearest_mode="floor">(a, e, e, s)
        y = LogSoftmax(b)""",
    ),
    (
        12,
        """t = Constant<value=bool {1}>()
        y = If(t)
        <then_branch = p () => (float[1, 8, 4, 4] u) { u = Softmax<axis=2>(a) },
        else_branch = q () => (float[1, 8, 4, 4] v) { v = Neg(a) }>""",
    ),
]


@pytest.mark.parametrize(("opset", "nodes"), OLD_NODES, ids=[str(opset) for opset, _ in OLD_NODES])
def test_old_opsets_keep_their_meaning(tmp_path: Path, opset: int, nodes: str) -> None:
    model = make_model(
        f"g (float[1, 3, 4, 4] x) => (float[n, c, h, w] y) {{ a = Conv(x, weight) {nodes} }}",
        {"weight": (8, 3, 1, 1)},
        opset,
    )
    job = Job(tmp_path, model, {"x": normal(1, 3, 4, 4)})
    assert job.quantize()["opset"] == 13
    assert job.error() < 2


def test_several_inputs_functions_and_computed_external_weights(tmp_path: Path) -> None:
    graph = """g (int64[n, s] ids, float[n, s, 16] extra) => (float[n, s, 16] y) {
        a = Gather(table, ids)
        b = Add(a, extra)
        turned = Transpose(w)
        [first] c = local.Block<slope=0.5>(b, turned, bias)
        [second] d = local.Block(c, turned, bias)
        e = Transpose<perm=[0, 2, 1]>(d)
        f = MatMul(d, e)
        y = MatMul(f, d)
    }
    <domain: "local", opset_import: ["": 17]> Block<slope> (x, w, b) => (y) {
        product = MatMul(x, w)
        shifted = Add(product, b)
        bent = LeakyRelu<alpha: float = @slope>(shifted)
        y = Add(x, bent)
    }"""
    model = make_model(graph, {"table": (50, 16), "w": (16, 16), "bias": (16,)})
    job = Job(tmp_path, model, {"ids": np.arange(40).reshape(8, 5), "extra": normal(8, 5, 16)})
    onnx.save(model, tmp_path / "float.onnx", save_as_external_data=True, location="weights.bin", size_threshold=0)
    np.savez(job.data / "longer.npz", np.arange(7, dtype=np.int32), normal(7, 16).astype(np.float64))
    report = job.quantize()
    assert (report["samples"], names(report["int8_layers"])) == (9, ["first/product", "second/product"])
    assert in_float(report, "without constant") == ["f", "y"]
    assert job.error() < 3
    (tmp_path / "weights.bin").unlink()
    graph = onnx.load(job.output).graph
    readers = Counter(name for node in graph.node for name in node.input)
    assert (readers["b"], readers["b_dequantized"], readers["w"]) == (2, 1, 0), "the residual stream stays in float"


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_no_sample_of_a_damaged_archive_is_used(tmp_path: Path, save: Any) -> None:
    job = Job(tmp_path, make_model(LINEAR, {"w": (16, 4)}))
    save(path := job.data / "samples.npz", x=normal(4000, 16))
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)
    assert "damaged" in job.call(status=1).stderr


def test_pictures_of_any_size_with_unreadable_ones_skipped(tmp_path: Path) -> None:
    job = Job(
        tmp_path, make_model("g (float[n, 3, h, w] x) => (float[n, 8, h, w] y) { y = Conv(x, k) }", {"k": (8, 3, 1, 1)})
    )
    assert "holds no pictures" in job.call(status=1).stderr
    (job.data / "broken.jpg").write_text("<html>")
    assert "--preprocess imagenet" in job.call(status=1).stderr
    assert "broken.jpg" in job.call("--preprocess", "unit", status=1).stderr
    (job.data / "cats").mkdir()
    for name, size in (("cats/A.JPG", (70, 40)), ("b.png", (60, 30))):
        Image.linear_gradient("L").resize(size).save(job.data / name)
    (job.data / "notes.txt").write_text("passed over")
    result = job.call("--preprocess", "unit")
    assert result.stderr.startswith(f'warning: skipped "{job.data}/broken.jpg": it is not a JPEG')
    assert "calibrated on 2 samples" in result.stdout
    assert "stretched to 32x64" in result.stdout

    (tmp_path / "prep.yaml").write_text("mean: 'null'\nletterbox: true\n")
    report = job.quantize("--preprocess", tmp_path / "prep.yaml", "--shape", "x=1x3x16x16", "--method", "minmax")
    assert report["preprocessing"].startswith("letterboxed to 16x16")
    assert 0.8 < job.constant("x_scale") <= 1


@pytest.mark.parametrize("flags", [[], ["--samples", "100"]])
def test_the_error_is_true_however_the_rows_are_sorted(tmp_path: Path, flags: list[str]) -> None:
    x = np.repeat(normal(10, 16) * np.linspace(0.3, 3, 10, dtype=np.float32)[:, None], 300, 0) + normal(3000, 16) / 4
    job = Job(tmp_path, make_model(LINEAR, {"w": (16, 4)}), {"x": x})
    assert job.quantize(*flags)["cost"]["outputs"][0]["error_percent"] == pytest.approx(job.error(), rel=0.3)
    assert job.error() < 3


@pytest.mark.parametrize(("rows", "value"), [([400], -9999), ([7], 1e20), (range(2, 500, 5), 999)])
def test_samples_that_would_ruin_the_rest_are_named(tmp_path: Path, rows: list[int], value: float) -> None:
    x = normal(500, 16)
    x[rows, 3] = value
    job = Job(tmp_path, make_model(LINEAR, {"w": (16, 4)}), {"x": x})
    assert f"{value:g} for row {rows[0]} of" in job.call(status=1).stderr
    assert not job.output.exists()


@pytest.mark.parametrize("clean", [40, 200])
def test_a_majority_cannot_ruin_the_rest_either(tmp_path: Path, clean: int) -> None:
    x = normal(500, 16)
    x[clean:, 3] = -9999
    job = Job(tmp_path, make_model(LINEAR, {"w": (16, 4)}), {"x": x})
    assert f"-9999 for row {clean} of" in job.call(status=1).stderr
    assert not job.output.exists()


def test_lost_samples_show_in_the_error_though_each_batch_has_large_ones(tmp_path: Path) -> None:
    x = normal(500, 16)
    x[np.arange(500) % 5 < 3, 3] = -9999
    result = Job(tmp_path, make_model(LINEAR.replace("[n,", "[10,"), {"w": (16, 4)}), {"x": x}).call("--json")
    cost = json.loads(result.stdout)["cost"]
    assert cost["lost_percent"] == pytest.approx(40, abs=2)
    assert cost["outputs"][0]["error_percent"] == pytest.approx(40, abs=4)
    assert cost["typical_error_percent"] < 3 < 50 < cost["tail_error_percent"]
    assert "unfit for use" in result.stderr


def test_real_outliers_can_be_clamped(tmp_path: Path) -> None:
    x = normal(500, 16)
    x[400, 3] = 500
    job = Job(tmp_path, make_model(LINEAR, {"w": (16, 4)}), {"x": x})
    assert "--percentile" in job.call(status=1).stderr
    cost = job.quantize("--percentile", "99.9")["cost"]
    assert cost["typical_error_percent"] < 3 < 50 < cost["outputs"][0]["error_percent"]


@pytest.mark.parametrize(
    ("ending", "measured"),
    [
        ("i = NonZero(passes)  j = Reshape(i, flat)  y = Gather(boxes, j)", {"boxes", "scores"}),
        ("y = Compress(boxes, passes)", {"boxes", "scores"}),
        ("mask = Cast<to=1>(passes)  y = Mul(boxes, mask)", {"y", "scores"}),
    ],
)
def test_a_threshold_is_measured_by_what_goes_into_it(tmp_path: Path, ending: str, measured: set[str]) -> None:
    graph = f"""g (float[1, 16] x) => (float[k] y) <int64[1] flat = {{-1}}, float least = {{0.5}}> {{
        a = MatMul(x, u)  boxes = Reshape(a, flat)
        b = MatMul(x, v)  gate = MatMul(x, w)  c = Mul(b, gate)  scores = Reshape(c, flat)
        passes = Greater(scores, least)  {ending}
    }}"""
    job = Job(tmp_path, make_model(graph, dict.fromkeys("uvw", (16, 8))), {"x": normal(8, 16)})
    assert set(names(job.quantize()["cost"]["outputs"])) == measured


def test_layers_that_the_error_leaves_out_are_counted(tmp_path: Path) -> None:
    graph = """g (float[n, 16] x) => (float[n, 4] y) <int64[1] k = {8}> {
        a = MatMul(x, u)  b, i = TopK(a, k)  y = MatMul(b, v) }"""
    job = Job(tmp_path, make_model(graph, {"u": (16, 16), "v": (8, 4)}), {"x": normal(8, 16)})
    assert "leaves out 1 int8 layers" in job.call().stderr


def test_values_that_are_not_finite_are_left_out(tmp_path: Path) -> None:
    x = normal(8, 16)
    x[1, :3] = np.nan, np.inf, 9.97e36
    job = Job(tmp_path, make_model(LINEAR, {"w": (16, 4)}), {"x": x})
    assert "infinities or NaNs" in job.call().stderr
    job.feeds = {"x": x[2:]}
    assert job.error() < 2


def test_mistakes(residual: Job) -> None:
    assert "--data is required" in residual.call(data=False, status=2).stderr
    assert "need --data" in residual.call("--calibration", "c.json", "--max-drop", "1", data=False, status=2).stderr
    residual.output = residual.folder / "float.onnx"
    assert "also an input" in residual.call(status=1).stderr
    residual.output = residual.folder / "int8.onnx"
    residual.quantize()
    residual.output.rename(residual.folder / "float.onnx")
    assert "quantized already" in residual.call(status=1).stderr
    assert not residual.output.exists()
