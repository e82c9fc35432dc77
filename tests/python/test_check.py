"""`kiln check` and `kiln compile --verify`."""

import re
import shlex
from pathlib import Path

import numpy as np
import onnx
import pytest

from command import ROOT, report, run, saved
from microsoft_graph import MicrosoftGraph
from small_models import adder, parse, scaler
from stand_ins import detector, named
from tensorkiln._explain.compare import Tolerance, compare
from tensorkiln._explain.compiler import OPTIONS
from tensorkiln._explain.made_up import made_up
from tensorkiln._explain.values import port_of

FAULTS = f"--plugin={ROOT / 'build/planted_faults.so'}"
CHAIN = """(float[n, 8] x) => (float[n, 8] y) {
    a = Tanh(x)  b = Add(a, x)  c = Tanh(b)  d = Sub(c, half)  e = Neg(d)  f = Relu(e)  g = Add(f, a)  y = Tanh(g)
}"""


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.chdir(tmp_path)


def chain() -> str:
    return saved(named(parse(CHAIN, half=np.array(0.5, np.float32))))


def test_a_sound_model_passes_in_each_of_its_versions() -> None:
    found = report("check", saved(detector()), "--shape", "images=1x3x16x16", "--shape", "images=2x3x8x24")
    assert found["agrees"] and found["reference"] == "ONNX Runtime"
    shapes = {run["inputs"][0]["type"] for run in found["runs"]}
    assert shapes == {"float32[1, 3, 16, 16]", "float32[2, 3, 8, 24]", "float32[1, 3, 224, 224]"}
    assert [path.name for path in Path().iterdir()] == ["model.onnx"]


def test_a_cut_model_is_compared_with_the_same_cut() -> None:
    found = report("check", chain(), "--inputs", "c", "--outputs", "f", "--reference", "onnx")
    assert found["agrees"] and found["reference"] == "ONNX's reference evaluator"
    assert [[value["name"] for value in found["runs"][0][side]] for side in ("inputs", "outputs")] == [["c"], ["f"]]


def test_a_faulty_node_is_named_and_its_reproducer_shows_the_fault() -> None:
    planted = {"FAULTY_OPERATOR": "Tanh", "FAULTY_NODE": "/c/Tanh"}
    fault = report("check", chain(), FAULTS, status=1, **planted)["fault"]
    assert (fault["node"], fault["passes"], fault["flags"]) == ("/c/Tanh", [], [FAULTS])
    reproducer = onnx.load("model-reproducer/model.onnx")
    onnx.checker.check_model(reproducer)
    assert [node.name for node in reproducer.graph.node] == ["/c/Tanh"]

    again = shlex.split(fault["command"])[1:]
    assert "every output agrees" in run(*again).stdout
    assert 'node "/c/Tanh" (Tanh)' in run(*again, status=1, **planted).stderr


def test_a_fault_that_takes_two_nodes_is_traced_to_its_pass() -> None:
    result = run("check", chain(), FAULTS, "--reproducer", "bug", status=1, FAULTY_PASS="fuse")
    assert 'node "/f/Relu"' in result.stderr and 'the pass "fuse" is responsible' in result.stderr
    assert [node.op_type for node in onnx.load("bug/model.onnx").graph.node] == ["Neg", "Relu"]


def test_verify_keeps_the_old_library_unless_the_new_one_is_right() -> None:
    model = saved(scaler(3))
    Path("model.so").write_text("old")
    command = ("compile", model, "-o", "model.so", "--verify", FAULTS)
    assert 'the output "y" differs' in run(*command, status=1, FAULTY_OPERATOR="Mul").stderr
    assert Path("model.so").read_text() == "old" and not Path("model.h").exists()
    assert report(*command)["bytes"] == Path("model.so").stat().st_size > 1000


def test_saved_outputs_take_the_place_of_the_reference() -> None:
    np.save("x.npy", np.array([1, 2, 3], np.float32))
    np.save("right.npy", np.array([2, 4, 6], np.float32))
    np.save("wrong.npy", np.array([2, 5, 6], np.float32))
    command = ("check", saved(scaler(2)), "--input", "x.npy", "--expect")
    assert "agrees with the saved outputs" in run(*command, "y=right.npy").stdout
    result = run(*command, "y=wrong.npy", status=1)
    assert "differs in 1 of 3 elements; most at [1], with 4.0 for 5.0" in result.stdout
    assert "every tensor agrees with ONNX Runtime" in result.stderr
    assert "none is given for" in run("check", "model.onnx", "--expect", "y=right.npy", status=1).stderr


@pytest.mark.parametrize("choice", ["v, i = TopK(s, k)", "i = ArgMax<axis = 1>(s)"])
def test_scores_that_tie_may_come_in_either_order(choice: str) -> None:
    random = np.random.default_rng(0)
    w = random.random((512, 1), np.float32) * (1 + 2e-7 * random.standard_normal((512, 200), np.float32))
    graph = f"""(float[16, 512] x) => (int64[16, n] i, float[16, n] y) {{
        s = MatMul(x, w)  {choice}  picked = Gather(table, i)  y = Mul(picked, two) }}"""
    model = saved(parse(graph, w=w, k=np.array([9]), table=random.random(200, np.float32), two=np.array(2, np.float32)))
    assert report("check", model)["runs"][0]["has_ties"]
    fault = report("check", model, FAULTS, status=1, FAULTY_OPERATOR="Mul")["fault"]
    assert (fault["op"], fault["passes"]) == ("Mul", [])


def test_a_value_between_two_steps_may_round_either_way() -> None:
    random = np.random.default_rng(0)
    g = MicrosoftGraph()
    # The first column fixes a scale of 2, for which each other lies at a half step but for the rounding of its sum.
    w = random.random((512, 200), np.float32)
    w *= np.float32([510, *range(1, 399, 2)]) / w.sum(0)
    sums = g("MatMul", g.input("x", np.ones((1, 512), np.float32)), w)
    (rounded,) = g.own("DynamicQuantizeMatMul", sums, np.eye(200, dtype=np.uint8), np.array(1, np.float32))
    g("Sin", rounded)
    np.save("x.npy", g.feeds["x"])
    command = ("check", saved(g.model()), "--input", "x.npy", "--rtol", "0.001")
    assert report(*command)["runs"][0]["has_ties"]
    assert report(*command, FAULTS, status=1, FAULTY_OPERATOR="Sin")["fault"]["op"] == "Sin"


def test_steps_that_round_either_way_do_not_add_up_to_a_fault() -> None:
    random = np.random.default_rng(0)
    g = MicrosoftGraph()
    grid = np.float32(0.03), np.uint8(128)
    x = g.input("x", np.zeros((2048, 128), np.float32))
    for _ in range(10):
        weights = g("DequantizeLinear", random.integers(-127, 128, (128, 128), np.int8), np.float32(0.0013))
        x = g("MatMul", g("DequantizeLinear", g("QuantizeLinear", x, *grid), *grid), weights)
    g("Sin", g("DequantizeLinear", g("QuantizeLinear", x, *grid), *grid))
    command = ("check", saved(g.model()))
    assert any(run["has_ties"] for run in report(*command)["runs"])
    assert report(*command, FAULTS, "--rtol", "0.001", status=1, FAULTY_OPERATOR="Sin")["fault"]["op"] == "Sin"


def test_a_library_may_round_otherwise_than_the_layers_that_are_compared() -> None:
    random = np.random.default_rng(0)
    g = MicrosoftGraph()

    def rounded(x: str, scale: float) -> str:
        grid = np.float32(scale), np.uint8(128)
        return g("DequantizeLinear", g("QuantizeLinear", x, *grid), *grid)

    # Half of these sums lie between two steps.
    a, b = (rounded(g.input(name, np.zeros((256, 128), np.float32)), 0.03) for name in "ab")
    x = rounded(g("Add", rounded(g("Add", a, b), 0.06), b), 0.06)
    for _ in range(4):
        weights = g("DequantizeLinear", random.integers(-127, 128, (128, 128), np.int8), np.float32(0.0013))
        x = rounded(g("MatMul", x, weights), 0.06)
    g("Relu", g("Neg", x))
    command = ("check", saved(g.model()))
    assert "each layer agrees" in str(report(*command)["warnings"])
    assert not report(*command, FAULTS, status=1, FAULTY_PASS="fuse")["agrees"]


def test_integers_that_are_made_one_hot_vary_over_their_classes() -> None:
    graph = """(int64[99, 1] a, int64[99] b, int64[99] c) => (bool[99, 5] x, float[99, 7] y, bool[99] z) {
        x = Equal(a, classes)  y = OneHot(b, depth, off_on)  z = Equal(c, depth) }"""
    model = parse(graph, classes=np.arange(5), depth=np.array(7), off_on=np.float32([0, 1]))
    feeds = next(made_up(model, list(map(port_of, model.graph.input)), {}, {}, signed=False))
    assert [set(feeds[name].flat) for name in "abc"] == [set(range(5)), set(range(7)), {1}]


def test_a_picture_is_not_called_a_pickle() -> None:
    Path("photo.png").write_bytes(b"\x89PNG\r\n\x1a\n")
    assert "it is not one NumPy array" in run("check", chain(), "--input", "photo.png", status=1).stderr


def test_a_made_up_cache_is_empty() -> None:
    graph = """(float[1, n] x, float[1, total] mask, float[1, length] past) => (float[1, total] present) {
        joined = Concat<axis = 1>(past, x)  present = Mul(joined, mask) }"""
    found = report("check", saved(parse(graph)))
    assert [value["type"] for value in found["runs"][0]["inputs"]] == ["float32[1, 224]"] * 2 + ["float32[1, 0]"]


@pytest.mark.parametrize("condition", ["flag", "negated"])
def test_rounding_is_allowed_for_inside_a_branch(condition: str) -> None:
    # As above: each sum but the first lies at a half step.
    w = np.random.default_rng(0).random((512, 200), np.float32)
    w *= np.float32([510, *range(1, 399, 2)]) / w.sum(0)
    branch = """() => (float[1, 200] y) {
        sums = MatMul(x, w)  rounded = com.microsoft.DynamicQuantizeMatMul(sums, eye, one)  y = Sin(rounded) }"""
    graph = f"""(float[1, 512] x, bool flag) => (float[1, 200] y) {{
        negated = Not(flag)  y = If <then_branch = a {branch}, else_branch = b {branch}> ({condition}) }}"""
    model = parse(graph, w=w, eye=np.eye(200, dtype=np.uint8), one=np.array(1, np.float32))
    model.opset_import.add(domain="com.microsoft", version=1)
    np.save("x.npy", np.ones((1, 512), np.float32))
    command = ("check", saved(model), "--input", "x=x.npy")
    found = report(*command)
    assert found["rtol"] == 0.05 and found["runs"][0]["has_ties"] and found["runs"][0]["source"] == "partly made up"
    assert report(*command, "--rtol", "0.001", FAULTS, status=1, FAULTY_OPERATOR="Sin")["fault"]["op"] == "Sin"


def test_made_up_ids_vary_within_their_tables_and_positions_count() -> None:
    graph = """(int64[1, n] ids, int64[1, n] position_ids, int64[1, n] mask, float[1, length] past)
        => (float[n, 4] a, float[1, n, 4] b, float[1, n, 4] c, float[1, length] present) {
        flat = Squeeze(ids)  a = Gather(words, flat)  shifted = Add(position_ids, two)  b = Gather(places, shifted)
        c = Gather(words, mask)  present = Neg(past) }"""
    model = parse(graph, words=np.ones((9, 4), np.float32), places=np.ones((102, 4), np.float32), two=np.array(2))
    feeds = next(made_up(model, list(map(port_of, model.graph.input)), {}, {}, signed=False))
    assert set(feeds["ids"].flat) == set(range(9)) and (feeds["mask"] == 1).all()
    assert feeds["position_ids"].tolist() == [[position % 100 for position in range(224)]]
    assert [run["source"] for run in report("check", saved(model))["runs"]] == ["made up"]


def test_ids_are_ones_if_the_model_refuses_others() -> None:
    graph = """(int64[1, n] ids) => (float[1, n] a, float[1, n] b) {
        a = Gather(table, ids)  squares = Mul(ids, ids)  b = Gather(table, squares) }"""
    assert report("check", saved(parse(graph, table=np.arange(9, dtype=np.float32))))["agrees"]


def test_a_nan_is_traced_to_the_infinity_before_it_and_not_to_a_mask() -> None:
    graph = """(float[4] x) => (float[4] y) {
        masked = Add(x, mask)  weights = Softmax(masked)  big = Reciprocal(weights)  bad = Sub(big, big)  y = Abs(bad)
    }"""
    found = report("check", saved(named(parse(graph, mask=np.array([0, 0, 0, -np.inf], np.float32)))))
    origins = [(origin["kind"], origin["node"], origin["count"]) for origin in found["non_finite"]]
    assert found["agrees"] and origins == [("NaN", "/bad/Sub", 1), ("inf", "/big/Reciprocal", 1)]


def test_the_reference_does_not_saturate_on_integer_products() -> None:
    graph = """(uint8[4, 64] x) => (uint8[4, 16] y) { y = QLinearMatMul(x, one, zero, w, one, none, step, zero) }"""
    scalars = {"one": np.float32(1), "step": np.float32(10_000), "zero": np.uint8(0), "none": np.int8(0)}
    model = parse(graph, w=np.full((64, 16), 127, np.int8), **{name: np.array(v) for name, v in scalars.items()})
    np.save("x.npy", np.full((4, 64), 255, np.uint8))
    assert report("check", saved(model), "--input", "x.npy")["reference"] == "ONNX Runtime"


def test_the_model_runs_where_on_says() -> None:
    assert report("check", saved(adder()), "--target", "aarch64", "--on", "qemu")["agrees"]


def test_states_may_be_named() -> None:
    assert report("check", saved(adder()), "--state", "a=sum")["agrees"]


def test_every_compiler_flag_reaches_the_compiler() -> None:
    listing = run("compile", "--help").stdout.split("Compiler options")[1].split("Example")[0]
    assert set(re.findall(r"^  (--[a-z-]+)", listing, re.MULTILINE)) == set(OPTIONS)


def test_mistakes_are_refused_clearly() -> None:
    model = saved(adder())
    Path("notes").mkdir()
    Path("notes/mine.txt").write_text("kept")
    Path("empty.npy").touch()
    for arguments, words in [
        (["missing.onnx"], "missing.onnx"),
        ([model, "--input", "c=empty.npy"], 'a name from "a", "b"'),
        ([model, "--input", "a=empty.npy"], 'cannot read "empty.npy"'),
        ([model, "--data", "notes"], "has 0 files named input_N.pb"),
        ([model, "--reproducer", "notes"], "would replace other files"),
    ]:
        assert words in run("check", *arguments, status=1).stderr
    assert "set KILN_PYTHON" in run("check", model, status=1, KILN_PYTHON="no-such-python").stderr
    assert "--verify" in run("compile", model, "-o", "model.so", "--rtol", "0.1", status=2).stderr


@pytest.mark.parametrize(
    ("got", "expected", "agrees"),
    [
        (np.array([np.nan, np.inf, 1], np.float32), np.array([np.nan, np.inf, 1.001], np.float32), True),
        (np.array([np.nan], np.float32), np.array([1], np.float32), False),
        (np.array([1], np.float32), np.array([np.nan], np.float32), False),
        (np.array([1e30], np.float32), np.array([np.inf], np.float32), False),
        (np.array([0.51, 0.5, 640], np.float32), np.array([0.5, 0.5, 640], np.float32), False),
        (np.array([2**60 + 1], np.int64), np.array([2**60], np.int64), False),
        (np.array([[1]], np.float32), np.array([1], np.float32), False),
        (np.array([1], np.float32), np.array([1], np.float64), False),
        ([np.float32(1), np.float32(2)], [np.float32(1), np.float32(3)], False),
        (None, np.float32(1), False),
    ],
)
def test_what_counts_as_agreement(got: object, expected: object, agrees: bool) -> None:
    assert compare(got, expected, Tolerance(1e-3)).agrees == agrees
