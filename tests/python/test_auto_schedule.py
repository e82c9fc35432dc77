"""dsl.auto_schedule, and the steps that add stages."""

import json

import numpy as np
import pytest

import tensorkiln
from random_compute import RandomCompute
from tensorkiln import Error, dsl
from test_dsl import close, floats, matmul


def results(operator, arrays):
    return operator.model.run(dict(zip([port.name for port in operator.model.inputs], arrays, strict=True))).values()


def check_against_plain_loops(compute, scheduled, row_counts):
    plain = dsl.build(dsl.Schedule(compute.outputs), compute.inputs)
    for rows in row_counts:
        arrays = compute.arrays(rows)
        for got, want in zip(results(scheduled, arrays), results(plain, arrays), strict=True):
            np.testing.assert_allclose(got, want, rtol=1e-5, atol=1e-6 * abs(want).max())


@pytest.mark.parametrize("seed", range(12))
def test_random_computes(seed):
    is_open = seed % 4 == 3
    compute = RandomCompute(seed, stages=3 + seed % 3, is_open=is_open)
    schedule = dsl.auto_schedule(compute.outputs, threads=1 + seed % 2)
    check_against_plain_loops(compute, dsl.build(schedule, compute.inputs), [1, 37, 300] if is_open else [None])


@pytest.mark.parametrize("seed", range(12, 16))
def test_random_computes_for_arm(seed, tmp_path):
    compute = RandomCompute(seed)
    target = "aarch64+dotprod" if seed % 2 else "aarch64"
    dsl.build(compute.outputs, compute.inputs, tmp_path / "arm.so", target=target)
    check_against_plain_loops(compute, dsl.Operator(tensorkiln.load(tmp_path / "arm.so", on="qemu")), [None])


@pytest.mark.parametrize("seed", range(16, 20))
def test_random_computes_for_a_gpu(seed):
    compute = RandomCompute(seed, is_open=seed % 2 == 1)
    assert "to thread" in dsl.auto_schedule(compute.outputs, target="opencl").trace()
    scheduled = dsl.build(compute.outputs, compute.inputs, target="opencl")
    check_against_plain_loops(compute, scheduled, [1, 37] if seed % 2 else [None])


def test_one_long_sum_is_shared_by_a_gpus_threads():
    x, k = dsl.placeholder("x", (100_003,)), dsl.axis("k", 100_003)
    total = dsl.compute("total", (1,), lambda i: dsl.sum(x[k], k))
    schedule = dsl.auto_schedule(total, target="opencl")
    assert "rfactor k lanes 1024" in schedule.trace()
    assert dsl.build(schedule, x, target="opencl")(np.ones(100_003, np.float32))[0] == 100_003


def test_a_compute_that_no_rule_fits_gets_plain_loops_and_a_remark():
    x = dsl.placeholder("x", (3,))
    groups = [[dsl.axis(f"k{group}_{k}", 1) for k in range(11)] for group in range(3)]
    term = x[sum(axis for group in groups for axis in group)]
    y = dsl.compute("y", (1,), lambda i: dsl.sum(dsl.sum(dsl.sum(term, groups[0]), groups[1]), groups[2]))
    schedule = dsl.auto_schedule(y)
    assert "# remark: y_out keeps its plain loops" in schedule.trace()
    assert dsl.build(schedule, x)(np.float32([5, 6, 7]))[0] == 5


def transposed_product(rows, columns, depth, left="float32", right="float32"):
    a, b, k = (
        dsl.placeholder("a", (rows, depth), left),
        dsl.placeholder("b", (columns, depth), right),
        dsl.axis("k", depth),
    )
    wide = "float32" if left == "float32" else "int32"
    return (
        a,
        b,
        dsl.compute("c", (rows, columns), lambda i, j: dsl.sum(dsl.cast(a[i, k], wide) * dsl.cast(b[j, k], wide), k)),
    )


def test_the_choice_is_a_trace_that_replays_and_does_not_vary():
    a, b, c = transposed_product(90, 100, 70)
    trace = dsl.auto_schedule(c, threads=2, target="x86-64-v3").trace()
    assert trace == dsl.auto_schedule(c, threads=2, target="x86-64-v3").trace()
    assert all(step in trace for step in ("hoist as", "vectorize", "unroll", "parallel"))
    again = dsl.Schedule(c)
    again.replay(trace)
    x, y = floats(90, 70), floats(100, 70)
    close(dsl.build(again, [a, b])(x, y), x @ y.T)


def test_sizes_come_from_the_target():
    *_, c = matmul(512, 512, 512)
    for target, lanes in (("x86-64-v3", 8), ("x86-64-v4", 16), ("aarch64", 4)):
        assert f"_lane < {lanes}\n" in dsl.auto_schedule(c, threads=1, target=target).show(target=target)


def test_one_long_sum_is_shared_by_lanes_and_threads():
    x, k = dsl.placeholder("x", (1_000_003,)), dsl.axis("k", 1_000_003)
    total = dsl.compute("total", (1,), lambda i: dsl.sum(x[k], k))
    schedule = dsl.auto_schedule(total, threads=2)
    assert all(step in schedule.trace() for step in (" lanes ", " parts ", "parallel"))
    assert dsl.build(schedule, x)(np.full(1_000_003, 0.1, np.float32))[0] == pytest.approx(100_000.3, rel=1e-6)


@pytest.mark.parametrize(
    ("target", "instruction"), [("x86-64-v3", "vpmaddwd"), ("x86-64-v4+vnni", "vpdpbusd"), ("aarch64+dotprod", "sdot")]
)
def test_int8_products_reach_the_dot_product_instructions(target, instruction):
    *_, c = transposed_product(40, 64, 64, "int8", "int8")
    assert instruction in dsl.auto_schedule(c, target=target).show("assembly", target)


def test_a_budget_measures_and_logs(tmp_path):
    rows = dsl.size("rows")
    a, b, c = transposed_product(rows, 48, 40)
    schedule = dsl.auto_schedule(c, budget_seconds=2, threads=1, log=tmp_path / "log.jsonl")
    assert (tmp_path / "log.jsonl").read_text().count("\n") >= 1
    x, y = floats(7, 40), floats(48, 40)
    close(dsl.build(schedule, [a, b])(x, y), x @ y.T)
    log = tmp_path / "log.jsonl"
    trial = next(entry for entry in map(json.loads, log.read_text().splitlines()) if entry["kind"] == "trial")
    log.write_text(json.dumps(trial | {"kind": "winner", "id": "1"}) + "\n")
    assert dsl.auto_schedule(c, threads=1, log=log).trace() == trial["trace"] != dsl.auto_schedule(c, threads=1).trace()
    with pytest.raises(Error, match="at least 0"):
        dsl.auto_schedule(c, budget_seconds=-1)


def test_a_read_out_of_bounds_is_refused():
    x = dsl.placeholder("x", (8,))
    with pytest.raises(Error, match="8"):
        dsl.auto_schedule(dsl.compute("y", (8,), lambda i: x[i + 1]))


def test_cache_read_for_one_reader_transposes():
    a, b, c = transposed_product(5, 20, 7)
    s = dsl.Schedule(c)
    assert s[c].cache_read(b, "k", "j").name == "b_cache"
    s[c].reorder("i", "k", "j").vectorize("j")
    assert "for k < 7\n  for j < 20\n    b_cache" in s.show()
    x, y = floats(5, 7), floats(20, 7)
    close(dsl.build(s, [a, b])(x, y), x @ y.T)


def test_hoist_computes_a_part_once():
    x, w, k = dsl.placeholder("x", (6, 9)), dsl.placeholder("w", (9,)), dsl.axis("k", 9)
    y = dsl.compute("y", (6,), lambda i: dsl.sum(x[i, k] * dsl.sqrt(abs(w[k]) + 1), k))
    s = dsl.Schedule(y)
    s[y].hoist(k)
    assert "for k < 9\n  y_hoisted" in s.show()
    a, b = floats(6, 9), floats(9)
    close(dsl.build(s, [x, w])(a, b), a @ np.sqrt(abs(b) + 1))
    with pytest.raises(Error, match="no part of the expression in y depends on just i"):
        s[y].hoist("i")


@pytest.mark.parametrize("manner", ["lanes", "parts"])
def test_rfactor_at_any_length(manner):
    n = dsl.size("n")
    x, fixed = dsl.placeholder("x", (n,)), dsl.placeholder("fixed", (10,), "int32")
    k, m = dsl.axis("k", n), dsl.axis("m", 10)
    outputs = [
        dsl.compute("total", (1,), lambda i: dsl.sum(x[k], k)),
        dsl.compute("peak", (1,), lambda i: dsl.max_over(x[k], k)),
        dsl.compute("whole", (1,), lambda i: dsl.sum(fixed[m], m)),
        dsl.compute("product", (1,), lambda i: dsl.product(fixed[m], m)),
    ]
    s = dsl.Schedule(outputs)
    for output, axis, count in zip(outputs, (k, k, m, m), (8, 8, 6, 4), strict=True):
        s[output].rfactor(axis, count, manner).vectorize(f"{axis.name}_{manner[:-1]}")
    operator, numbers = dsl.build(s, [x, fixed]), np.arange(1, 11, dtype=np.int32)
    for length in (0, 1, 7, 8, 9, 43):
        values = -np.arange(1, length + 1, dtype=np.float32)
        assert [y[0] for y in operator(values, numbers)] == [values.sum(), values.max(initial=-np.inf), 55, 3628800]
    assert np.isnan(operator(np.float32([1, np.nan] + [2] * 20), numbers)[1][0])


@pytest.mark.parametrize("operands", ["u8s8", "s8s8", "s16s16"])
def test_dot_products_are_exact_for_either_sign(operands):
    pairs = [("int8", "int8"), ("uint8", "uint8"), ("int8", "uint8")]
    random = np.random.default_rng(0)
    for left, right in pairs:
        a, b, c = transposed_product(3, 16, 23, left, right)
        s = dsl.Schedule(c)
        s[c].dot_product("k", operands).reorder("k", "j").vectorize("j")
        x, y = (random.integers(0, 256, (rows, 23)).astype(kind) for rows, kind in ((3, left), (16, right)))
        np.testing.assert_array_equal(dsl.build(s, [a, b])(x, y), x.astype(np.int32) @ y.astype(np.int32).T)


@pytest.mark.parametrize(
    ("step", "message"),
    [
        ("C: rfactor i lanes 4 as s lane", 'C does not reduce over "i"'),
        ("C: rfactor k pieces 4 as s lane", "write lanes or parts"),
        ("C: rfactor k lanes 4 as C_out lane", "the name C_out is taken"),
        ("C_out: rfactor k lanes 4 as s lane", "not a sum, a product, a minimum or a maximum"),
        ("C: dot_product k u8s8 as s", "not an int32 sum of products"),
        ("C: cache_read input_0 as s over k j", "no read of input_0 in C depends on just j, k"),
        ("C: hoist as s over k k", "not one more axis"),
        ("D: cache_write as s", 'there is no stage "D"'),
    ],
)
def test_a_step_that_is_not_possible_says_why(step, message):
    s = dsl.Schedule(matmul(8, 8, 8)[2])
    s.replay(step)
    with pytest.raises(Error, match=message):
        s.show()
