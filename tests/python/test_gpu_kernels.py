"""The GPU's variants at awkward sizes and with seeded knobs, against ONNX Runtime.

PoCL takes a second for each kernel, so it runs the default knobs. The others run as PTX in the simulator, which also
checks alignment and shared memory. KILN_TEST_SEEDS=20 tries more of them.
"""

import os
import random
import re
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnxruntime
import pytest

import tensorkiln
from command import run, saved
from node_graph import Array, NodeGraph, assert_same, ints


@pytest.fixture(autouse=True)
def scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


class Layers(NodeGraph):
    """Unconnected layers with inputs of their own. A size that is a name is dynamic, and each run gives it a value."""

    def __init__(self, *runs: dict[str, int]) -> None:
        super().__init__()
        self.random = np.random.default_rng(0)
        self.sizes = runs or ({},)
        self.runs: list[dict[str, Array]] = [{} for _ in self.sizes]

    def values(self, *shape: int, dtype: type = np.float32) -> Array:
        if dtype is np.float32:
            return self.random.standard_normal(shape, np.float32)
        return self.random.integers(0, 256, shape).astype(dtype)

    def tensor(self, *shape: int | str, dtype: type = np.float32) -> str:
        name = f"x{len(self.feeds)}"
        for sizes, feeds in zip(self.sizes, self.runs, strict=True):
            feeds[name] = self.values(*(sizes[n] if isinstance(n, str) else n for n in shape), dtype=dtype)
        return self.input(name, self.runs[0][name], shape)

    def image(self, *shape: int | str, dtype: type = np.float32) -> str:
        """Stored channels-last, as the tensors inside a network are."""
        last = len(shape) - 1
        return self("Transpose", self.tensor(*shape, dtype=dtype), perm=[0, last, *range(1, last)])

    def conv(self, x: str, *weights: int, **attributes: object) -> str:
        return self("Conv", x, self.values(*weights), self.values(weights[0]), **attributes)


def matmuls() -> Layers:
    g = Layers({"m": 37, "k": 19, "b": 2}, {"m": 1, "k": 1, "b": 1}, {"m": 300, "k": 70, "b": 3})
    g("Relu", g("Add", g("MatMul", g.tensor(2, 35, 52), g.values(52, 44)), g.values(44)))
    g("MatMul", g.tensor(1, 1031), g.values(1031, 67))
    g("MatMul", g.tensor("m", 1500), g.values(1500, 20))
    keys = g("Transpose", g.tensor("b", "m", 3, 8), perm=[0, 2, 3, 1])
    g("MatMul", g.tensor("b", 1, "k", 8), keys)
    g("MatMul", g("Transpose", g.tensor("k", 21)), g.tensor("k", 12))
    return g


def convolutions() -> Layers:
    g = Layers({"n": 1, "h": 9, "w": 14}, {"n": 2, "h": 1, "w": 1}, {"n": 3, "h": 23, "w": 5})
    g("Relu", g.conv(g.tensor(1, 3, 19, 17), 10, 3, 5, 5, strides=[2, 2], pads=[2, 1, 2, 0]))
    g.conv(g.image(1, 5, 5, 264), 24, 264, 3, 3, pads=[1] * 4)
    g.conv(g.image("n", "h", "w", 24), 18, 12, 3, 2, group=2, dilations=[2, 1], pads=[2, 1, 2, 0])
    g.conv(g.image(2, 7, 3, 20), 36, 20, 1, 1)
    g.conv(g.tensor(1, 16, "h", "w"), 6, 16, 1, 1, strides=[1, 2])
    g("Conv", g.image(1, 16, 5), g.tensor(7, 5, 3), pads=[0, 1])
    return g


def depthwise() -> Layers:
    g = Layers({"n": 1, "h": 9, "w": 14}, {"n": 2, "h": 1, "w": 1})
    g("Relu", g.conv(g.image("n", "h", "w", 12), 12, 1, 3, 3, group=12, pads=[1] * 4))
    g.conv(g.image(1, 11, 17, 7), 7, 1, 5, 5, group=7, strides=[2, 2])
    g.conv(g.tensor(2, 6, 23), 12, 1, 4, group=6, dilations=[3], pads=[0, 5])
    return g


def rows() -> Layers:
    g = Layers({"r": 5, "n": 77}, {"r": 1, "n": 1}, {"r": 2, "n": 2500})
    g("Softmax", g.tensor("r", "n"))
    g("LogSoftmax", g.tensor(2, 21, 37), axis=1)
    g("LayerNormalization", g.tensor(7, 388), g.values(388), g.values(388))
    g("GlobalAveragePool", g.image("r", 3, "n", 20))
    g("ReduceMax", g.tensor(5, 3, 130), ints(0, 2))
    return g


def integers() -> Layers:
    g = Layers({"m": 9}, {"m": 70})
    zero = np.array(131, np.uint8)
    g("MatMulInteger", g.tensor("m", 37, dtype=np.uint8), g.values(37, 22, dtype=np.uint8), zero, zero)
    for channels, groups in ((12, 1), (1, 12)):
        weights = g.values(12, channels, 3, 3, dtype=np.uint8)
        g("ConvInteger", g.image(1, 6, 7, 12, dtype=np.uint8), weights, zero, zero, group=groups, pads=[1] * 4)
    return g


ALGORITHMS: dict[Callable[[], Layers], set[str]] = {
    matmuls: {"gpu_matmul"},
    convolutions: {"gpu_conv"},
    depthwise: {"gpu_depthwise"},
    rows: {"gpu_softmax", "gpu_normalize", "gpu_reduce"},
    integers: {"gpu_integer_matmul", "gpu_integer_conv", "gpu_integer_depthwise"},
}
KNOB = re.compile(r"^knob (\w+) = (\d+)(?: +# (\d+) to (\d+))?", re.MULTILINE)


def entries(target: str, *flags: str) -> list[str]:
    """The schedule of each kernel of model.onnx that a variant takes."""
    text = run("schedule", "model.onnx", "--target", target, "--all", *flags).stdout
    return [entry for entry in re.split(r"^(?=kernel )", text, flags=re.MULTILINE) if "\nalgorithm gpu_" in entry]


def write_knobs(target: str, choose: Callable[[str, int, int], int]) -> str:
    """Chooses one knob after another, since the range of each depends on those before it."""
    current = entries(target)
    chosen = ["\n".join(re.findall(r"^(?:kernel|algorithm) .*", entry, re.MULTILINE)) + "\n" for entry in current]
    for position in range(max(len(KNOB.findall(entry)) for entry in current)):
        for i, entry in enumerate(current):
            for name, value, least, most in KNOB.findall(entry)[position : position + 1]:
                chosen[i] += f"knob {name} = {choose(name, int(least or value), int(most or value))}\n"
        Path("knobs.txt").write_text("schedules version 1\n" + "".join(chosen))
        current = entries(target, "--schedules", "knobs.txt")
    return "knobs.txt"


def compare(make: str, target: str, schedules: str | None = None) -> None:
    layers = globals()[make]()
    model = layers.model()
    compiled = tensorkiln.compile(model, target=target, schedules=schedules)
    peer = onnxruntime.InferenceSession(model.SerializeToString())
    for feeds in layers.runs:
        for (name, got), want in zip(compiled.run(feeds).items(), peer.run(None, feeds), strict=True):
            scale = np.abs(want[np.isfinite(want)]).max(initial=0)
            assert_same(got, want, name, rtol=1e-5, atol=1e-5 * scale)


@pytest.mark.parametrize("make", ALGORITHMS)
def test_default_knobs(make):
    saved(make().model())
    assert set(re.findall(r"^algorithm (\w+)", "".join(entries("opencl")), re.MULTILINE)) == ALGORITHMS[make]
    compare(make.__name__, "opencl")


@pytest.mark.parametrize("seed", range(int(os.environ.get("KILN_TEST_SEEDS", "1"))))
@pytest.mark.parametrize("make", ALGORITHMS)
def test_seeded_knobs(cuda_simulator, make, seed):
    saved(make().model())
    chance = random.Random(seed)
    # Evenly on a logarithmic scale, or the first knobs would leave the others no room.
    knobs = write_knobs("cuda", lambda _, least, most: round(least * (most / least) ** chance.random()))
    cuda_simulator.call(compare, make.__name__, "cuda", knobs)


def cut_up(name: str, least: int, most: int) -> int:
    """Every way of sharing a sum at once, in numbers that divide nothing."""
    return min(max({"vectors": 1, "depth": 4, "lanes": 19}.get(name, 3), least), most)


def ragged() -> Layers:
    g = Layers({"n": 150})
    g("MatMul", g.tensor(5, "n"), g.tensor("n", 14))
    g.conv(g.image(1, 3, 4, 12), 10, 12, 3, 3, pads=[1] * 4)
    g.conv(g.image(1, 3, 7, 4), 4, 1, 3, 3, group=4, pads=[1] * 4)
    g("Softmax", g.tensor(4, 333))
    return g


def test_oclgrind_finds_no_race_and_no_stray_access(monkeypatch):
    saved(ragged().model())
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parent))
    code = f"from test_gpu_kernels import compare; compare('ragged', 'opencl', {write_knobs('opencl', cut_up)!r})"
    # The optimizer makes intrinsics that Oclgrind cannot interpret.
    oclgrind = ["oclgrind", "--data-races", "--inst-counts", "--build-options", "-cl-opt-disable"]
    result = subprocess.run([*oclgrind, sys.executable, "-c", code], capture_output=True, text=True)
    assert result.returncode == 0 and not result.stderr, result.stderr
    assert "gpu_conv" in result.stdout


def infinities() -> Layers:
    """In the last elements, which are the ones that a tile's overhang reads."""
    g = Layers({"m": 3, "k": 101}, {"m": 40, "k": 101})
    weights = g.values(101, 9)
    weights[-1, 2] = np.inf
    g("MatMul", g.tensor("m", 101), weights)
    g("MatMul", g.tensor("m", "k"), g.tensor("k", 9))
    g("Softmax", g.tensor("m", 333))
    g("ReduceSum", g.tensor("m", 333), ints(1))
    for feeds in g.runs:
        for array in feeds.values():
            array[-1, -1] = np.inf
        feeds["x3"][0, :200] = -np.inf
    return g


def test_an_infinity_reaches_only_its_own_sums(cuda_simulator):
    saved(infinities().model())
    cuda_simulator.call(compare, "infinities", "cuda", write_knobs("cuda", cut_up))


@pytest.mark.parametrize("choose", [None, lambda _, least, most: least], ids=["default", "one thread"])
def test_long_sums_stay_accurate(choose):
    g = NodeGraph()
    g("ReduceMean", g.input("x", np.full(3_000_001, 0.1, np.float32), ["n"]))
    saved(g.model())
    model = tensorkiln.compile("model.onnx", target="opencl", schedules=choose and write_knobs("opencl", choose))
    np.testing.assert_allclose(*model.run(g.feeds).values(), [0.1], rtol=2e-5)


def check_long_sums(target: str, length: int, schedules: str | None = None) -> None:
    """Equal terms are the worst case, since every rounding then errs the same way."""
    tenths = np.full((1, length), 0.1, np.float32)
    row = tenths + np.resize(np.float32([1, -1]), length) / 64
    feeds = {"a": tenths, "b": np.ones((length, 2), np.float32), "row": row}
    product, normalized, shares = (
        tensorkiln.compile("model.onnx", target=target, schedules=schedules).run(feeds).values()
    )
    np.testing.assert_allclose(product, length * np.float64(tenths[0, 0]), rtol=5e-6)
    exact = row.astype(np.float64)
    np.testing.assert_allclose(normalized, (exact - exact.mean()) / np.sqrt(exact.var() + 1e-5), atol=2e-5)
    np.testing.assert_allclose(shares, np.exp(exact) / np.exp(exact).sum(), rtol=5e-6)


@pytest.mark.parametrize("choose", [None, lambda _, least, most: least], ids=["default", "one thread"])
def test_long_products_and_rows_stay_accurate(cuda_simulator, choose):
    g, example = NodeGraph(), np.zeros((1, 1), np.float32)
    g("MatMul", g.input("a", example, [1, "k"]), g.input("b", example, ["k", 2]))
    g("LayerNormalization", g.input("row", example, [1, "k"]), np.ones(1, np.float32))
    g("Softmax", "row")
    saved(g.model())
    check_long_sums("opencl", 2_000_000, choose and write_knobs("opencl", choose))
    cuda_simulator.call(check_long_sums, "cuda", 40_000, choose and write_knobs("cuda", choose))


def check_equal_squares_cancel(target: str) -> None:
    g, x = NodeGraph(), np.random.default_rng(0).standard_normal(1000, np.float32)
    a, b = g.input("a", x), g.input("b", x)
    g("Sqrt", g("Sub", g("Mul", a, a), g("Mul", b, b)))
    np.testing.assert_array_equal(*tensorkiln.compile(g.model(), target=target).run(g.feeds).values(), 0)


def test_a_product_does_not_fuse_with_another_nodes_sum(cuda_simulator):
    check_equal_squares_cancel("opencl")
    cuda_simulator.call(check_equal_squares_cancel, "cuda")


def test_a_convolution_moves_quads_and_loads_a_step_ahead():
    g = Layers({"n": 1, "h": 28, "w": 28})
    g.conv(g.image("n", "h", "w", 128), 128, 128, 3, 3, pads=[1] * 4)
    text = run("schedule", saved(g.model()), "--target", "cuda", "--kernel", "1", "--show", "asm").stdout
    accesses = re.findall(r"\b(?:ld|st)\.(?:global|shared|local)\S*", text)
    assert accesses
    assert all(".v4." in access for access in accesses)
    # Registers that are loaded before the loop, and again inside it for the next step.
    loaded = re.findall(r"ld\.global\S*\s+(\{.*\})", text)
    assert len(set(loaded)) < len(loaded)
