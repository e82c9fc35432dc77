"""Products on AMX: in the simulator, and as tile instructions that no test can count on running."""

import re
import subprocess
from pathlib import Path

import ml_dtypes
import numpy as np
import onnxruntime
import pytest
from onnx.reference import ReferenceEvaluator

import tensorkiln
from node_graph import Array, Feeds, NodeGraph

HAS_AMX = "amx_bf16" in Path("/proc/cpuinfo").read_text()


def small_integers(*shape: int) -> Array:
    """Exact in bfloat16, with sums that are exact in float32, so that results can be compared for equality."""
    return np.random.default_rng(shape).integers(-8, 9, shape).astype(np.float32)


def compile_offloaded(graph: NodeGraph, folder: Path, target: str = "amx-sim") -> Path:
    library = folder / f"{target}.so"
    tensorkiln.compile(graph.model(), library, target=target, require_offload=True)
    return library


def check_exactly(graph: NodeGraph, folder: Path, *variants: Feeds, oracle: type = ReferenceEvaluator) -> None:
    model = tensorkiln.load(compile_offloaded(graph, folder), threads=3)
    expected = oracle(graph.model() if oracle is ReferenceEvaluator else graph.model().SerializeToString())
    for variant in ({}, *variants):
        feeds = {**graph.feeds, **variant}
        for (name, got), want in zip(model.run(feeds).items(), expected.run(None, feeds), strict=True):
            np.testing.assert_array_equal(got, want, name)


def test_matrix_products_of_awkward_sizes(tmp_path: Path) -> None:
    graph = NodeGraph()
    for rows, depth, columns in [(1, 1, 1), (1, 70, 40), (37, 21, 5), (70, 200, 100)]:
        x = graph.input(f"x{rows}_{depth}", small_integers(rows, depth))
        graph("Relu", graph("Gemm", x, small_integers(depth, columns), small_integers(columns)))
    left, right = graph.input("left", small_integers(2, 3, 19, 9)), graph.input("right", small_integers(1, 3, 33, 9))
    graph("MatMul", left, graph("Transpose", right, perm=[0, 1, 3, 2]))
    graph("MatMul", graph.input("many", small_integers(300, 40, 3)), graph.input("more", small_integers(300, 3, 50)))
    check_exactly(graph, tmp_path)


def test_matrix_products_of_dynamic_sizes(tmp_path: Path) -> None:
    def feeds(b: int, m: int, k: int, n: int) -> dict[str, Array]:
        return {"x": small_integers(b, m, k), "y": small_integers(b, k, n), "z": small_integers(b, m, 24)}

    graph = NodeGraph()
    example = feeds(2, 40, 50, 35)
    graph("MatMul", graph.input("x", example["x"], "bmk"), graph.input("y", example["y"], "bkn"))
    graph("MatMul", graph.input("z", example["z"], ["b", "m", 24]), small_integers(24, 20))
    check_exactly(graph, tmp_path, feeds(1, 1, 1, 1), feeds(3, 5, 32, 16), feeds(1, 3, 0, 2))


def test_convolutions(tmp_path: Path) -> None:
    graph = NodeGraph()
    image = graph.input("image", small_integers(2, 3, 13, 11), ["n", 3, "h", "w"])
    graph("Conv", image, small_integers(20, 3, 7, 7), small_integers(20), strides=[2, 2], pads=[3, 3, 3, 3])
    x = graph.input("x", small_integers(1, 21, 9, 10))
    graph("Conv", x, small_integers(33, 21, 3, 2), dilations=[2, 1], pads=[0, 1, 2, 0])
    graph("Add", graph("Conv", x, small_integers(21, 21, 1, 1)), x)
    graph("Conv", graph.input("line", small_integers(2, 32, 17)), graph.input("w", small_integers(6, 32, 3)))
    check_exactly(graph, tmp_path, {"image": small_integers(1, 3, 1, 2)}, oracle=onnxruntime.InferenceSession)


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
def test_integer_products_are_exact(tmp_path: Path, dtype: type[np.integer]) -> None:
    random = np.random.default_rng(1)

    def any_bytes(kind: type[np.integer], *shape: int) -> Array:
        return random.integers(0, 256, shape).astype(kind)

    graph = NodeGraph()
    zero = graph.input("zero", np.array(101, dtype))
    graph("MatMulInteger", graph.input("x", any_bytes(dtype, 19, 70)), any_bytes(np.int8, 70, 21), zero)
    image = graph.input("image", any_bytes(dtype, 1, 5, 7, 6))
    graph("ConvInteger", image, any_bytes(np.int8, 18, 5, 3, 3), zero, pads=[1, 1, 1, 1])
    check_exactly(graph, tmp_path)


def test_operands_are_rounded_to_the_nearest_bfloat16(tmp_path: Path) -> None:
    ties = np.array([0x3F808000, 0x3F818000, 0x3F808001, 0x7F7FFFFF, 0x7F800001, 0xFF800000], np.uint32)
    values = np.concatenate([ties.view(np.float32), np.random.default_rng(2).standard_normal(30, np.float32)])
    graph = NodeGraph()
    graph("MatMul", graph.input("x", values[:, None]), graph.input("one", np.ones((1, 1), np.float32)))
    graph("MatMul", "one", values[None, :])
    with np.errstate(invalid="ignore"):
        expected = values.astype(ml_dtypes.bfloat16).astype(np.float32)
    for got in tensorkiln.load(compile_offloaded(graph, tmp_path)).run(graph.feeds).values():
        np.testing.assert_array_equal(got.ravel(), expected)


def both_kinds_of_product() -> NodeGraph:
    random = np.random.default_rng(3)
    graph = NodeGraph()
    x = graph.input("x", random.standard_normal((300, 96), np.float32))
    graph("MatMul", x, random.standard_normal((96, 64), np.float32))
    q = graph.input("q", random.integers(0, 256, (40, 64), np.uint8))
    graph("MatMulInteger", q, random.integers(-128, 128, (64, 32), np.int8))
    return graph


def test_the_amx_library_has_tile_instructions_and_checks_the_cpu(tmp_path: Path) -> None:
    graph = both_kinds_of_product()
    library = compile_offloaded(graph, tmp_path, "amx")
    listing = subprocess.run(["llvm-objdump-22", "-d", library], check=True, capture_output=True, text=True).stdout
    used = set(re.findall(r"\t(ldtilecfg|tile\w+|tdp\w+)", listing))
    assert used == {"ldtilecfg", "tilezero", "tileloadd", "tdpbf16ps", "tdpbusd", "tilestored", "tilerelease"}
    assert set(re.findall(r"%tmm(\d)", listing)) == set("01234567")
    if not HAS_AMX:
        with pytest.raises(tensorkiln.Error, match="this CPU lacks .*AMX-TILE"):
            tensorkiln.load(library).run(graph.feeds)


@pytest.mark.skipif(not HAS_AMX, reason="needs a CPU with AMX")
def test_the_hardware_and_the_simulator_agree_bit_for_bit(tmp_path: Path) -> None:
    graph = both_kinds_of_product()
    real, simulated = (
        tensorkiln.load(compile_offloaded(graph, tmp_path, target)).run(graph.feeds) for target in ("amx", "amx-sim")
    )
    assert {name: x.tobytes() for name, x in real.items()} == {name: x.tobytes() for name, x in simulated.items()}


def test_the_simulator_gives_the_same_bits_on_arm(tmp_path: Path) -> None:
    graph = both_kinds_of_product()
    here, there = (
        tensorkiln.load(compile_offloaded(graph, tmp_path, target), on=on).run(graph.feeds)
        for target, on in (("amx-sim", None), ("aarch64+amx-sim", "qemu"))
    )
    assert {name: x.tobytes() for name, x in here.items()} == {name: x.tobytes() for name, x in there.items()}
