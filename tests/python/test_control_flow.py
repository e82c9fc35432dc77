"""If, Loop, Scan, functions, sequences, optionals and recurrent layers, against ONNX Runtime."""

from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx.parser
import onnxruntime
import pytest
from onnx import helper, numpy_helper

import tensorkiln
from command import report, run, saved

Feeds = dict[str, Any]


def parse(graph: str, opset: int = 18) -> onnx.ModelProto:
    return onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": {opset}, "local": 1]> {graph}')


def floats(*shape: int, seed: int = 0) -> Any:
    return np.random.default_rng([seed, *shape]).normal(size=shape).astype(np.float32)


def assert_same(got: Any, want: Any) -> None:
    if isinstance(want, list):
        for got_item, want_item in zip(got, want, strict=True):
            assert_same(got_item, want_item)
    elif want is None:
        assert got is None
    else:
        np.testing.assert_allclose(got, want, rtol=1e-4, atol=1e-5, strict=True)


def check(model: onnx.ModelProto, *runs: Feeds) -> Any:
    """Compiles once, compares every run, and gives the compiled model."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    reference = onnxruntime.InferenceSession(model.SerializeToString(), options)
    compiled = tensorkiln.compile(model)
    for feeds in runs:
        assert_same(list(compiled.run(feeds).values()), reference.run(None, feeds))
    return compiled


def test_branches_give_different_sizes_and_read_outer_values() -> None:
    model = parse("""g (bool c, float[n, 2] x) => (float[?, 2] y, float[n, 2] same) {
        outer = Neg(x)
        y, same = If(c) <then_branch = t () => (a, b) { a = Concat <axis = 0> (x, outer) b = Identity(outer) },
                         else_branch = e () => (a, b) { a = Identity(outer) b = Identity(x) }> }""")
    check(model, *({"c": np.array(c), "x": floats(n, 2)} for c in (True, False) for n in (0, 3)))


def test_a_test_of_sizes_chooses_a_rank() -> None:
    model = parse("""g (float[2, n] x) => (float[2] y) <int64[1] one = {1}> {
        n = Shape <start = 1> (x)
        c = Equal(n, one)
        y = If(c) <then_branch = t () => (a) { a = Squeeze(x, one) },
                   else_branch = e () => (b) { b = Identity(x) }> }""")
    check(model, {"x": floats(2, 1)}, {"x": floats(2, 3)})


def test_a_branch_that_is_invalid_is_an_error_when_taken() -> None:
    model = parse("""g (float[2, n] x) => (float[2, n] y) <int64[1] one = {1}, int64[1] zero = {0}> {
        n = Shape <start = 1> (x)
        c = Equal(n, one)
        [choice] y = If(c) <then_branch = t () => (a) { a = Squeeze(x, zero) },
                            else_branch = e () => (b) { b = Identity(x) }> }""")
    with pytest.raises(tensorkiln.Error, match=r"(?s)other branch.*choice"):
        tensorkiln.compile(model).run({"x": floats(2, 1)})


def test_a_loop_grows_what_it_carries_and_stops_early() -> None:
    model = parse("""g (int64 trips, bool go, float[n] x) => (float[?] y, int64[?] sizes) <int64 limit = {20}> {
        y, sizes = Loop(trips, go, x) <body = b (int64 i, bool going, float[?] v) => (bool more, float[?] w, int64 s) {
            w = Concat <axis = 0> (v, x)
            s = Size(w)
            more = Less(s, limit) }> }""")
    runs = [(5, True, 2), (50, True, 3), (0, True, 2), (5, False, 2)]
    check(model, *({"trips": np.array(t), "go": np.array(go), "x": floats(n)} for t, go, n in runs))


def test_a_counted_loop_heeds_the_condition_of_its_body() -> None:
    model = parse("""g (int64 most, float x) => (float y, float[?] all) <float half = {0.5}, float one = {1}> {
        y, all = Loop(most, "", x) <body = b (int64 i, bool go, float v) => (bool more, float w, float seen) {
            w = Mul(v, half)
            seen = Identity(v)
            more = Greater(w, one) }> }""")
    runs = [(10, 9), (10, 0.5), (2, 1000)]
    check(model, *({"most": np.array(most), "x": np.array(x, np.float32)} for most, x in runs))


def test_a_sum_starts_as_a_scalar_and_stays_one_without_a_trip() -> None:
    model = parse("""g (int64 trips, bool go, float[t, 2, n] x) => (float[] y) <float zero = {0}> {
        y = Loop(trips, go, zero) <body = b (int64 i, bool going, float[] sum) => (bool going, float[] next) {
            row = Gather(x, i)
            next = Add(sum, row) }> }""")
    runs = [(4, True), (1, True), (0, True), (-1, True), (3, False)]
    check(model, *({"trips": np.array(t), "go": np.array(go), "x": floats(4, 2, 3)} for t, go in runs))


def test_a_rank_passes_from_one_carried_value_to_the_next() -> None:
    model = parse("""g (int64 trips, int64 last, float[5, 3] x) => (float[] a, float[] b, int64[?] numbers,
                                                                  float[?, 3] sums) <float zero = {0}> {
        a, b, numbers, sums = Loop(trips, "", zero, zero) <body = g (int64 i, bool go, float[] p, float[] q)
                => (bool more, float[] r, float[] s, int64 number, float[3] sum) {
            row = Gather(x, i)
            r = Add(p, row)
            s = Add(q, p)
            number = Identity(i)
            sum = Add(r, s)
            more = Less(i, last) }> }""")
    runs = [(5, 9), (1, 9), (2, 9), (5, 0), (5, 1), (5, 2)]
    check(model, *({"trips": np.array(t), "last": np.array(last), "x": floats(5, 3)} for t, last in runs))


@pytest.mark.parametrize("start", ["float[0, 0] start = {}", "float[0, 7] start = {}", "float[0, 0, 0] start = {}"])
def test_a_loop_appends_to_an_empty_start_of_another_shape(start: str) -> None:
    model = parse(f"""g (int64 trips, float[t, n, 3] x) => (float[] y) <{start}> {{
        y = Loop(trips, "", start) <body = b (int64 i, bool go, float[] rows) => (bool go, float[] more) {{
            item = Gather(x, i)
            more = Concat <axis = 0> (rows, item) }}> }}""")
    check(model, *({"trips": np.array(t), "x": floats(3, n, 3)} for t, n in [(3, 2), (1, 1), (0, 2)]))


def test_a_body_that_is_invalid_for_the_start_alone() -> None:
    model = parse("""g (int64 trips, float[2] x) => (float[?, 2] y, float[?, 2] all)
                     <float[0, 2] start = {}, int64 zero = {0}, int64 last = {-1}, int64[1] first = {0}> {
        y, all = Loop(trips, "", start) <body = b (int64 i, bool go, float[?, 2] rows) => (bool go, more, row) {
            later = Greater(i, zero)
            before = If(later) <then_branch = t () => (float[2] a) { a = Gather(rows, last) },
                                else_branch = e () => (float[2] b) { b = Identity(x) }>
            row = Mul(before, x)
            lifted = Unsqueeze(row, first)
            more = Concat <axis = 0> (rows, lifted) }> }""")
    check(model, *({"trips": np.array(trips), "x": floats(2)} for trips in (0, 1, 4)))


@pytest.mark.parametrize("axis", [0, 1])
def test_repeat_interleave_as_pytorch_exports_it(axis: int) -> None:
    shape, before, flat = [("t, 3", "1", "-1, 3"), ("2, t, 3", "2, 1", "2, -1, 3")][axis]
    model = parse(f"""g (float[{shape}] x, int64[t] counts) => (float[] y)
            <int64 zero = {{0}}, int64[1] new = {{{axis + 1}}}, int64[{axis + 1}] before = {{{before}}},
             int64[1] after = {{3}}, int64[{axis + 2}] flat = {{{flat}}}> {{
        length = Shape(counts)
        trips = Gather(length, zero)
        ones = ConstantOfShape <value = int64[1] {{1}}> (length)
        rows = SplitToSequence <axis = {axis}> (x, ones)
        times = SplitToSequence(counts, ones)
        none = SequenceEmpty()
        parts = Loop(trips, "", none) <body = b (int64 i, bool go, seq(float[]) s) => (bool go, seq(float[]) more) {{
            row = SequenceAt(rows, i)
            n = SequenceAt(times, i)
            lifted = Unsqueeze(row, new)
            size = Concat <axis = 0> (before, n, after)
            copies = Expand(lifted, size)
            part = Reshape(copies, flat)
            more = SequenceInsert(s, part) }}>
        y = ConcatFromSequence <axis = {axis}> (parts) }}""")
    counts = [[2, 0, 3, 1], [5], [0, 2], [0, 0]]
    check(model, *({"x": floats(*[2] * axis, len(each), 3), "counts": np.array(each)} for each in counts))


def test_a_split_into_equal_parts_must_cover_the_axis() -> None:
    model = parse("""g (float[2, n, 3] x, int64[1] count) => (seq(float[]) parts, float[] y) {
        sizes = ConstantOfShape <value = int64[1] {2}> (count)
        parts = SplitToSequence <axis = 1> (x, sizes)
        y = ConcatFromSequence <axis = 0> (parts) }""")
    compiled = check(model, *({"x": floats(2, 2 * n, 3), "count": np.array([n])} for n in (1, 3)))
    with pytest.raises(tensorkiln.Error, match="add up to 4, and the axis has size 5"):
        compiled.run({"x": floats(2, 5, 3), "count": np.array([2])})


def test_a_loop_reads_the_sequence_that_it_builds() -> None:
    model = parse("""g (int64 trips, float[n, 2] x) => (float[?, ?] y, float[?, ?, ?] z) {
        zero = Constant <value_int = 0> ()
        last = Constant <value_int = -1> ()
        empty = SequenceEmpty()
        items = Loop(trips, "", empty) <body = b (int64 i, bool go, seq(float[?, ?]) s) => (bool go, t) {
            later = Greater(i, zero)
            before = If(later) <then_branch = t () => (a) { a = SequenceAt(s, last) },
                                else_branch = e () => (b) { b = Identity(x) }>
            item = Add(before, x)
            t = SequenceInsert(s, item) }>
        y = ConcatFromSequence <axis = 1> (items)
        z = ConcatFromSequence <axis = -1, new_axis = 1> (items) }""")
    check(model, {"trips": np.array(1), "x": floats(3, 2)}, {"trips": np.array(4), "x": floats(1, 2)})


def test_ragged_sequences_at_run_time_positions() -> None:
    model = parse("""g (seq(float[2, ?]) s, float[2, k] x, int64 at) => (seq(float[2, ?]) t, float[2, ?] item,
                                                                       float[2, ?] joined) {
        longer = SequenceInsert(s, x, at)
        item = SequenceAt(s, at)
        t = SequenceErase(s, at)
        joined = ConcatFromSequence <axis = 1> (longer) }""")
    feeds = {"s": [floats(2, 3), floats(2, 0), floats(2, 1)], "x": floats(2, 2)}
    compiled = check(model, *({**feeds, "at": np.array(at)} for at in (0, 1, -1)))
    with pytest.raises(tensorkiln.Error, match="position 7 is out of range for a sequence of 3 items"):
        compiled.run({**feeds, "at": np.array(7)})
    with pytest.raises(tensorkiln.Error, match="size 2 on axis 0"):
        compiled.run({**feeds, "s": [floats(3, 1)], "at": np.array(0)})


def test_splits_into_as_many_parts_as_the_run_needs() -> None:
    model = parse("""g (float[2, n] x, int64[k] sizes) => (seq(float[?]) columns, seq(float[?, ?]) pairs,
                                                          seq(float[?, ?]) parts) <int64 two = {2}> {
        columns = SplitToSequence <axis = 1, keepdims = 0> (x)
        pairs = SplitToSequence <axis = 1> (x, two)
        parts = SplitToSequence <axis = 1> (x, sizes) }""")
    check(model, {"x": floats(2, 5), "sizes": np.array([1, 4])}, {"x": floats(2, 4), "sizes": np.array([2, 1, 1])})


def test_an_optional_input_has_a_default() -> None:
    model = parse("""g (float[2] x, optional(float[2]) bias) => (float[2] y) {
        given = OptionalHasElement(bias)
        y = If(given) <then_branch = t () => (a) { b = OptionalGetElement(bias) a = Add(x, b) },
                       else_branch = e () => (c) { c = Identity(x) }> }""")
    check(model, {"x": floats(2), "bias": floats(2, seed=1)}, {"x": floats(2), "bias": None})


def test_scan_axes_and_directions() -> None:
    model = parse("""g (float[2] start, float[2, n] x, float[n, 2] w) => (float[2] last, float[2, n] all) {
        last, all = Scan(start, x, w) <num_scan_inputs = 2, scan_input_axes = [-1, 0], scan_input_directions = [1, 0],
                                       scan_output_axes = [1], scan_output_directions = [1],
            body = b (float[2] s, float[2] a, float[2] b) => (float[2] t, float[2] out) {
                p = Mul(a, b) t = Add(s, p) out = Sub(t, start) }> }""")
    check(model, *({"start": floats(2), "x": floats(2, n), "w": floats(n, 2)} for n in (1, 4)))


def test_batched_scan_runs_each_row_for_its_own_length() -> None:
    graph = """g (int64[2] lengths, float[2, 3] start, float[2, 4, 3] x, float[3] k)
                 => (float[2, 3] last, float[2, 4, 3] all) {
        last, all = Scan(lengths, start, x) <num_scan_inputs = 1, directions = [1],
            body = b (float[3] s, float[3] a) => (float[3] t, float[3] out) { t = Add(s, a) out = Mul(t, k) }> }"""
    check(parse(graph, 8), {"lengths": np.array([4, 2]), "start": floats(2, 3), "x": floats(2, 4, 3), "k": floats(3)})


def test_a_function_passes_its_attribute_into_a_subgraph() -> None:
    model = parse("""g (bool c, float[4] x) => (float[4] y) { y = local.Maybe <slope = 0.25> (c, x) }
        <domain: "local", opset_import: ["": 18]> Maybe <slope> (flag, p) => (q) {
            q = If(flag) <then_branch = t () => (a) { a = LeakyRelu <alpha: float = @slope> (p) },
                          else_branch = e () => (b) { b = Identity(p) }> }""")
    check(model, *({"c": np.array(c), "x": floats(4)} for c in (True, False)))


def recurrent_model(op: str, attributes: dict[str, Any]) -> onnx.ModelProto:
    hidden, width = 3, 2
    directions = 2 if attributes.get("direction") == "bidirectional" else 1
    rows = {"RNN": 1, "GRU": 3, "LSTM": 4}[op] * hidden
    weights = {"w": (directions, rows, width), "r": (directions, rows, hidden), "b": (directions, 2 * rows)}
    inputs, outputs = ["x", "w", "r", "b", "lengths", "state"], ["y", "h"]
    if op == "LSTM":
        weights["p"] = (directions, 3 * hidden)
        inputs, outputs = [*inputs, "state", "p"], [*outputs, "c"]
    model = parse(f"g (float[t, n, {width}] x, int32[n] lengths, float[{directions}, n, {hidden}] state) => () {{}}")
    model.graph.node.append(helper.make_node(op, inputs, outputs, hidden_size=hidden, **attributes))
    model.graph.initializer.extend(numpy_helper.from_array(floats(*shape), name) for name, shape in weights.items())
    model.graph.output.extend(helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None) for name in outputs)
    return model


@pytest.mark.parametrize(
    ("op", "attributes"),
    [
        ("RNN", {"direction": "bidirectional", "activations": ["Softsign", "Softplus"], "clip": 1.5}),
        ("GRU", {"direction": "reverse", "linear_before_reset": 1}),
        ("GRU", {"activations": ["HardSigmoid", "Elu"], "activation_alpha": [0.3, 0.7], "activation_beta": [0.4]}),
        ("LSTM", {"direction": "bidirectional", "clip": 0.9}),
        ("LSTM", {"input_forget": 1, "activations": ["Sigmoid", "LeakyRelu", "Tanh"], "activation_alpha": [0.1]}),
    ],
)
def test_recurrent_layers(op: str, attributes: dict[str, Any]) -> None:
    directions = 2 if attributes.get("direction") == "bidirectional" else 1
    feeds = {"x": floats(4, 3, 2), "lengths": np.array([4, 1, 3], np.int32), "state": floats(directions, 3, 3)}
    compiled = check(recurrent_model(op, attributes), feeds, {**feeds, "lengths": np.array([2, 0, 2], np.int32)})
    with pytest.raises(tensorkiln.Error, match="sequence_lens"):
        compiled.run({**feeds, "lengths": np.array([5, 1, 1], np.int32)})


@pytest.mark.parametrize(("image", "axes", "align_corners"), [("h, w", 2, 0), ("d, h, w", 3, 1)])
def test_affine_grid_takes_any_batch(image: str, axes: int, align_corners: int) -> None:
    graph = f"""g (float[n, {axes}, {axes + 1}] theta, float[n, 1, {image}] x) => (float[n, {image}, {axes}] grid) {{
        size = Shape(x)
        grid = AffineGrid <align_corners = {align_corners}> (theta, size) }}"""
    sizes = (3, 4, 5)[:axes]
    check(parse(graph, 20), *({"theta": floats(n, axes, axes + 1), "x": floats(n, 1, *sizes)} for n in (1, 2)))


def test_weights_that_a_loop_carries_unchanged_are_constants(tmp_path: Path) -> None:
    model = parse("""g (int64 n, float[1, 64] x) => (float[1, 64] y, float[64, 64] same) {
        y, same = Loop(n, "", x, w) <body = b (int64 i, bool go, float[1, 64] h, float[64, 64] u) => (on, next, kept) {
            on = Identity(go)  product = MatMul(h, u)  next = Tanh(product)  kept = Identity(u) }> }""")
    model.graph.initializer.append(numpy_helper.from_array(floats(64, 64) / 8, "w"))
    check(model, *({"n": np.array(n), "x": floats(1, 64)} for n in (0, 1, 4)))
    assert "algorithm dense" in run("schedule", saved(model, str(tmp_path / "m.onnx")), "--all").stdout


def test_appending_in_a_loop_copies_only_what_is_new(tmp_path: Path) -> None:
    model = parse("""g (int64 n, float[1, 8] x) => (float[?, 8] items, float[?, 8] rows, float[1, 8] after) {
        empty = SequenceEmpty()
        start = Neg(x)
        all, rows = Loop(n, "", empty, start) <body = b (int64 i, bool go, seq(float[1, 8]) s, float[?, 8] r)
                                                         => (on, longer, more) {
            on = Identity(go)  count = Cast <to = 1> (i)  item = Add(x, count)  longer = SequenceInsert(s, item)
            more = Concat <axis = 0> (r, item) }>
        items = ConcatFromSequence <axis = 0> (all)
        after = Abs(start) }""")
    check(model, *({"n": np.array(n), "x": floats(1, 8)} for n in (1, 2, 300, 7)))
    np.save(tmp_path / "n.npy", np.array(2000))
    tensorkiln.compile(model, tmp_path / "m.so")
    kernels = report("bench", tmp_path / "m.so", "--input", f"n={tmp_path / 'n.npy'}", "--runs", "1")["kernels"]
    moved = sum(kernel["gbytes_per_second"] * kernel["ms"] * 1e6 for kernel in kernels)
    assert moved < 2000 * 1000
