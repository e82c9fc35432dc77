"""The rules of docs/reference/limits.md for arithmetic, on inputs that are not normally distributed."""

import subprocess
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_allclose, assert_array_equal

import small_models
import tensorkiln
from command import run, saved
from text_models import check_with_peer, normal, text_model

f16, f32, f64 = np.float16, np.float32, np.float64


def only_output(model: onnx.ModelProto, **feeds: np.ndarray) -> np.ndarray:
    (y,) = tensorkiln.compile(model).run(feeds).values()
    return y


def conv_model(w: np.ndarray, size: str, stride: int = 1) -> onnx.ModelProto:
    pads = [w.shape[-1] // 2] * 4
    return text_model(
        f"""(float[1,{w.shape[1]},{size}] x) => (float[1,?,?,?] y) {{
        y = Conv<pads={pads}, strides=[{stride},{stride}]>(x, w) }}""",
        w=w,
    )


def exact_conv(x: np.ndarray, w: np.ndarray, stride: int = 1) -> np.ndarray:
    padded = np.pad(x[0].astype(f64), [(0, 0), *[(w.shape[-1] // 2,) * 2] * 2])
    windows = sliding_window_view(padded, w.shape[2:], (1, 2))[:, ::stride, ::stride]
    with np.errstate(invalid="ignore"):
        return np.tensordot(w.astype(f64), windows, ([1, 2, 3], [0, 3, 4]))[None]


def assert_error_is_the_windows_own(got: np.ndarray, x: np.ndarray, w: np.ndarray, stride: int = 1) -> None:
    typical = np.where(w == 0, 0, abs(w).mean((2, 3), keepdims=True))
    want, terms = exact_conv(x, w, stride), exact_conv(abs(x), typical, stride)
    finite = np.isfinite(want)
    assert_array_equal(got[~finite], want[~finite])
    assert np.all(abs(got[finite] - want[finite]) <= 1e-4 * terms[finite])


def hostile_images(channels: int, side: int):
    clean = normal(1, channels, side, side)
    for outlier in (1e3, -1e6, 1e37, np.inf, np.nan):
        for at in (np.s_[0, :, 9, 14], np.s_[0, channels - 1, side - 1, 0]):
            image = clean.copy()
            image[at] = outlier
            yield image
    yield clean * (np.random.default_rng(0).random((side, side)) < 0.03)
    yield clean * f32(10.0) ** (np.arange(side, dtype=f32) - side / 2)


@pytest.mark.parametrize(
    ("channels", "taps", "stride", "size"),
    [(64, 3, 1, "30,30"), (44, 3, 1, "h,w"), (32, 5, 1, "30,30"), (64, 3, 2, "h,w")],
)
def test_a_convolutions_output_depends_only_on_its_window(channels: int, taps: int, stride: int, size: str) -> None:
    w = normal(64, channels, taps, taps) / 24
    compiled = tensorkiln.compile(conv_model(w, size, stride))
    for x in hostile_images(channels, 30):
        assert_error_is_the_windows_own(compiled.run({"x": x})["y"], x, w, stride)


@pytest.mark.parametrize("size", ["30,30", "h,w"])
def test_a_dilated_output_depends_only_on_its_window(size: str, tmp_path: Path) -> None:
    w = normal(64, 48, 3, 3) / 24
    graph = f"(float[1,48,{size}] x) => (float[1,64,?,?] y) {{ y = Conv<pads=[2,2,2,2], dilations=[2,2]>(x, w) }}"
    path = saved(text_model(graph, w=w), str(tmp_path / "m.onnx"))
    assert "algorithm winograd" in run("schedule", path, "--all").stdout
    compiled = tensorkiln.compile(path)
    for x in hostile_images(48, 30):
        y = compiled.run({"x": x})["y"]
        for row, column in np.ndindex(2, 2):
            assert_error_is_the_windows_own(y[..., row::2, column::2], x[..., row::2, column::2], w)


@pytest.mark.parametrize(("taps", "dilation", "size"), [(2, 1, "n"), (3, 1, "900"), (10, 5, "n")])
def test_a_signals_output_depends_only_on_its_window(taps: int, dilation: int, size: str, tmp_path: Path) -> None:
    w, before = normal(96, 48, taps) / 16, taps * dilation // 2
    graph = f"""(float[1,{size},48] x) => (float[1,96,?] y) {{
        t = Transpose<perm=[0,2,1]>(x)  y = Conv<pads=[{before},{before}], dilations=[{dilation}]>(t, w) }}"""
    path = saved(text_model(graph, w=w), str(tmp_path / "m.onnx"))
    assert "algorithm winograd_1d" in run("schedule", path, "--all").stdout
    compiled = tensorkiln.compile(path)
    for index, image in enumerate(2 * list(hostile_images(48, 30))):
        x = image.reshape(48, 900)[:, : 900 if size == "900" else [701, 1, 55, 57, 285][index % 5]]
        got = compiled.run({"x": x.T[None]})["y"][0]
        padded = np.pad(x.astype(f64), [(0, 0), (before, before)])
        windows = sliding_window_view(padded, (taps - 1) * dilation + 1, 1)[..., ::dilation]
        with np.errstate(invalid="ignore"):
            want, terms = np.einsum("fck,cxk->fx", w, windows), abs(w).mean() * abs(windows).sum((0, 2))
            finite = np.isfinite(want)
            assert np.all((abs(got - want) <= 1e-4 * terms)[finite])
        assert_array_equal(got[~finite], want[~finite])


def test_one_strong_channel_hides_no_outlier() -> None:
    w, x = normal(64, 64, 3, 3) / 24, normal(1, 64, 30, 30, seed=1)
    w[5, 0], x[0, 0] = 0, 1e6
    x[0, 1:, 9, 14] = 1e5
    assert_error_is_the_windows_own(only_output(conv_model(w, "30,30"), x=x), x, w)


def test_tiny_weights_are_kept() -> None:
    text = "(float[1,8,4,4] x) => (float[1,8,4,4] y) { c = Conv(x, w)  y = Mul(c, k) }"
    for weight, scale in ((1e-20, 1e-30), (1e-39, 1)):
        model = text_model(text, w=np.full((8, 8, 1, 1), weight, f32), k=f32(scale))
        assert_allclose(only_output(model, x=np.full((1, 8, 4, 4), 1e30, f32)), 8e30 * weight * scale, rtol=1e-5)


def test_ordinary_weights_still_get_winograd(tmp_path: Path) -> None:
    path = saved(conv_model(normal(64, 64, 3, 3), "30,30"), str(tmp_path / "m.onnx"))
    assert "algorithm winograd" in run("schedule", path, "--all", "--target", "x86-64-v3").stdout


@pytest.mark.parametrize("kind", ["positive", "whole", "one channel", "one tap", "pruned", "infinite"])
def test_special_filters_keep_what_a_direct_sum_gives(kind: str) -> None:
    w, x = normal(32, 32, 3, 3), np.maximum(normal(1, 32, 30, 30, seed=1), 0)
    x[:, 3, 10:20] = 0
    if kind == "positive":
        w = abs(w)
    elif kind == "whole":
        w, x = np.rint(2 * w), np.rint(2 * x)
    elif kind == "one channel":
        w[5, np.arange(32) != 3] = 0
    elif kind == "one tap":
        w[:, :, 1:] = 0
        x[:, :, 12] = 0
    elif kind == "pruned":
        w[normal(*w.shape, seed=2) > 0] = 0
        x[normal(*x.shape, seed=3) < 2.7] = 0
    else:
        w[0, 0, 1, 1], x[:, 0] = np.inf, 1
    y = only_output(conv_model(w, "30,30"), x=x)
    assert_error_is_the_windows_own(y, x, w)
    if kind == "whole":
        assert_array_equal(y, exact_conv(x, w))


def test_a_dilation_far_past_the_image() -> None:
    for groups in (1, 8):
        model = text_model(
            f"""(float[1,8,4,4] x) => (float[1,8,4,4] y) {{
            y = Conv<group={groups}, pads=[30000,30000,30000,30000], dilations=[30000,30000]>(x, w) }}""",
            w=normal(8, 8 // groups, 3, 3),
        )
        check_with_peer(model, {"x": normal(1, 8, 4, 4)})


LONG = 1_000_000
SUMS = {
    "row": ("float[1,n] x", "y = ReduceSum(x)", (1, LONG)),
    "column": ("float[n,2] x", "y = ReduceSum(x, first)", (LONG, 2)),
    "two axes": ("float[n,3,m] x", "y = ReduceSum(x, ends)", (1000, 3, 1000)),
    "L1": ("float[1,1000000] x", "y = ReduceL1(x)", (1, LONG)),
    "last of CumSum": ("float[n] x", "s = CumSum(x, axis)  y = ReduceMax(s)", (LONG,)),
    "pool": ("float[1,2,h,w] x", "m = GlobalAveragePool(x)  y = Mul(m, count)", (1, 2, 1000, 1000)),
    "dense": ("float[3,1000000] x", "y = MatMul(x, ones)", (3, LONG)),
    "computed product": ("float[2,n] x", "o = Div(x, x)  t = Transpose(o)  y = MatMul(x, t)", (2, LONG)),
    "Conv": ("float[1,100,100,100] x", "w = Reshape(ones, filters)  y = Conv(x, w)", (1, 100, 100, 100)),
    "scatter": ("float[n] x", 'i = Cast<to=7>(x)  y = ScatterElements<reduction="add">(zero, i, x)', (LONG,)),
}


@pytest.mark.parametrize("name", SUMS)
def test_a_million_equal_terms(name: str) -> None:
    declared, nodes, shape = SUMS[name]
    weights = {"first": [0], "ends": [0, 2], "axis": 0, "count": f32(LONG), "filters": [2, 100, 100, 100]}
    weights |= {"ones": np.ones((LONG, 2), f32), "zero": np.zeros(1, f32)}
    model = text_model(f"({declared}) => (float[] y) {{ {nodes} }}", **{k: v for k, v in weights.items() if k in nodes})
    assert_allclose(only_output(model, x=np.full(shape, 0.1, f32)), f64(f32(0.1)) * LONG, rtol=2e-5)


def test_a_long_sum_keeps_infinity_and_nan() -> None:
    x = np.ones((3, 5000), f32)
    x[0, 7], x[1, 4000], x[2, [1, 4999]] = np.inf, np.nan, [np.inf, -np.inf]
    model = text_model("(float[3,n] x) => (float[3] y) { y = ReduceSum<keepdims=0>(x, last) }", last=[1])
    assert_array_equal(only_output(model, x=x), [np.inf, np.nan, np.nan])


@pytest.mark.parametrize("node", ["LayerNormalization<axis=2>(x, s)", "InstanceNormalization(x, s, b)"])
def test_normalizing_a_million_values_far_from_zero(node: str) -> None:
    model = text_model(f"(float[1,1,h,w] x) => (float[1,1,h,w] y) {{ y = {node} }}", s=f32([1]), b=f32([0]))
    x = 1000 + normal(1, 1, 1000, 1000)
    assert_allclose(only_output(model, x=x), (x - x.mean(dtype=f64)) / x.std(dtype=f64), atol=5e-4)


def test_softmax_of_a_million_values_sums_to_1() -> None:
    y = only_output(
        text_model("(float[1,n] x) => (float[1,n] y) { y = Softmax(x) }"), x=np.tile(f32([[0, -2.3]]), LONG)
    )
    assert_allclose(y.sum(dtype=f64), 1, rtol=1e-5)


@pytest.mark.parametrize("tiny", ["Add(p, eps)", "Max(p, eps)", "Exp(far)", "Sigmoid(far)", "Softmax(far)"])
def test_a_denormal_has_a_finite_logarithm(tiny: str) -> None:
    model = text_model(f"(float[2] p, float[2] far) => (float[2] y) {{ t = {tiny}  y = Log(t) }}", eps=f32(1e-40))
    y = only_output(model, p=f32([0, 1]), far=f32([np.log(1e-40), 0]))
    assert_allclose(y[0], np.log(1e-40), rtol=1e-5)


@pytest.mark.parametrize(
    "nodes",
    [
        "p = Mul(a, a)  q = Mul(b, b)  d = Sub(p, q)",
        "p = Mul(a, a)  q = Pow(b, two)  n = Neg(q)  d = Sum(p, n)",
        "m = MatMul(a, eye)  p = Mul(m, m)  q = Mul(b, b)  d = Sub(q, p)",
    ],
)
def test_a_difference_of_equal_products_is_zero(nodes: str) -> None:
    text = f"(float[n,40] a, float[n,40] b) => (float[n,40] y) {{ {nodes}  y = Sqrt(d) }}"
    a = 100 * normal(25, 40)
    assert_array_equal(only_output(text_model(text, two=f32(2), eye=np.eye(40, dtype=f32)), a=a, b=a.copy()), 0)


@pytest.mark.parametrize(("name", "dtype"), [("float16", f16), ("bfloat16", ml_dtypes.bfloat16)])
def test_narrow_floats_are_rounded_only_by_casts_and_outputs(name: str, dtype: type) -> None:
    code = onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    model = text_model(
        f"""({name}[2,64] x, float[64] f) => ({name}[2,64] y, {name}[2,64] squares, float[64] back) {{
        squares = Mul(x, x)  turned = Transpose(squares)  mean = ReduceMean(turned)  rms = Sqrt(mean)  y = Div(x, rms)
        rounded = Cast<to={code}>(f)  back = Cast<to=1>(rounded) }}"""
    )
    x, f = np.full((2, 64), 300, dtype), normal(64)
    y, squares, back = tensorkiln.compile(model).run({"x": x, "f": f}).values()
    assert_array_equal(y.astype(f32), 1)
    with np.errstate(over="ignore"):
        assert_array_equal(squares.astype(f32), f32(90000).astype(dtype).astype(f32))
    assert_array_equal(back, f.astype(dtype).astype(f32))


@pytest.mark.parametrize(
    "link",
    [
        "a{i} = Cast<to=10>(v{i})  b{i} = Cast<to=1>(a{i})  v{j} = Mul(b{i}, k)",
        "a{i} = Cast<to=16>(v{i})  b{i} = Add(a{i}, a{i})  v{j} = Cast<to=1>(b{i})",
        "a{i} = Cast<to=17>(v{i})  b{i} = Cast<to=1>(a{i})  v{j} = Mul(b{i}, k)",
        "a{i} = Tanh(v{i})  b{i} = Max(k, a{i})  v{j} = Min(v{i}, b{i})",
    ],
)
def test_a_long_chain_compiles_within_a_memory_limit(tmp_path: Path, link: str) -> None:
    nodes = " ".join(link.format(i=i, j=i + 1) for i in range(15))
    path = saved(
        text_model(f"(float[64] v0, float[64] k) => (float[64] v15) {{ {nodes} }}", 19), str(tmp_path / "m.onnx")
    )
    limit = "import resource; resource.setrlimit(resource.RLIMIT_DATA, (1 << 31, 1 << 31))"
    subprocess.run([sys.executable, "-c", f"{limit}; import tensorkiln; tensorkiln.compile({path!r})"], check=True)


def test_a_tensor_past_the_element_limit_is_refused() -> None:
    compiled = tensorkiln.compile(text_model("(uint8[n] x) => (uint8[n] y) { y = Add(x, x) }"))
    with pytest.raises(tensorkiln.Error, match="at most 2147000000 elements"):
        compiled.run({"x": np.zeros(2**31 - 1, np.uint8)})  # Its pages are never touched.


@pytest.mark.parametrize("target", ["x86-64-v2", "x86-64-v3", "native"])
def test_a_long_sum_stays_inside_a_partial_tile(tmp_path: Path, target: str) -> None:
    model = small_models.parse(
        "(float[a, b, 4] x, int64[2] axes) => (float[?] y) { y = ReduceSum<keepdims=0>(x, axes) }"
    )
    tensorkiln.compile(model, tmp_path / "model.so", target=target)
    program = Path(__file__).parent / "c/fenced_memory.c"
    subprocess.run(["gcc", "-I.", program, tmp_path / "model.so"], cwd=tmp_path, check=True)
    subprocess.run([tmp_path / "a.out"], check=True)
