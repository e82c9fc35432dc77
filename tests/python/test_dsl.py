"""A user's own operator: declared, scheduled, built, called and tuned."""

import random
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pytest

import tensorkiln
from tensorkiln import Error, dsl


def floats(*shape: int) -> Any:
    return np.random.default_rng(len(shape) + sum(shape)).standard_normal(shape).astype(np.float32)


def built(outputs: Any, *inputs: dsl.Tensor) -> dsl.Operator:
    return dsl.build(dsl.Schedule(outputs), inputs)


def close(actual: Any, expected: Any) -> None:
    assert actual.shape == np.shape(expected)
    np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-5)


def matmul(m: Any, n: Any, depth: Any) -> tuple[dsl.Tensor, dsl.Tensor, dsl.Tensor]:
    a, b = dsl.placeholder("A", (m, depth)), dsl.placeholder("B", (depth, n))
    k = dsl.axis("k", depth)
    return a, b, dsl.compute("C", (m, n), lambda i, j: dsl.sum(a[i, k] * b[k, j], k))


def tiled(b: dsl.Tensor, c: dsl.Tensor, rows: int, columns: int) -> dsl.Schedule:
    s = dsl.Schedule(c)
    total = s.cache_write(c)
    io, jo, ii, ji = s[c].tile("i", "j", rows, columns)
    s[c].reorder(jo, io).unroll(ii).vectorize(ji).parallel(jo)
    total.compute_at(s[c], io).reorder("k", "i", "j").unroll("i").vectorize("j")
    s.cache_read(b).compute_at(s[c], jo).vectorize("j")
    return s


@pytest.mark.parametrize("sizes", [(13, 21, 5), (3, 7, 1)])
def test_tiles_that_do_not_divide(sizes: tuple[int, int, int]) -> None:
    a, b, c = matmul(*sizes)
    x, y = floats(sizes[0], sizes[2]), floats(sizes[2], sizes[1])
    close(dsl.build(tiled(b, c, 4, 8), [a, b])(x, y), x @ y)


def test_open_sizes_with_a_schedule() -> None:
    a, b, c = matmul(dsl.size("m"), dsl.size("n"), dsl.size("depth"))
    product = dsl.build(tiled(b, c, 2, 8), [a, b])
    for m, n, depth in [(5, 19, 3), (1, 1, 1), (0, 4, 2), (3, 9, 0)]:
        close(product(floats(m, depth), floats(depth, n)), floats(m, depth) @ floats(depth, n))
    with pytest.raises(Error, match="depth"):
        product(floats(2, 3), floats(4, 5))


def test_a_built_operator_is_an_ordinary_library(tmp_path: Path) -> None:
    a, b, c = matmul(2, 3, 4)
    dsl.build(dsl.Schedule(c), [b, a], tmp_path / "op.so", prefix="product")
    assert "product_" in (tmp_path / "op.h").read_text()
    model = tensorkiln.load(tmp_path / "op.so")
    assert [port.name for port in model.inputs] == ["B", "A"]
    close(model.run({"A": floats(2, 4), "B": floats(4, 3)})["C"], floats(2, 4) @ floats(4, 3))


def test_wrong_arrays_are_refused() -> None:
    a, b, c = matmul(2, 3, 4)
    product = built(c, a, b)
    x, y = floats(2, 4), floats(4, 3)
    for arrays, word in [((x,), "takes 2"), ((y, y), '"A"'), ((x, y[0]), '"B"'), ((x.astype(float), y), "float64")]:
        with pytest.raises(Error, match=word):
            product(*arrays)
    close(product(np.asfortranarray(x), y[::-1]), x @ y[::-1])
    assert 0 < product.time(x, y, seconds=0) < 60


def test_softmax_with_several_outputs_that_read_each_other() -> None:
    x = dsl.placeholder("x", (3, 10))
    k = dsl.axis("k", 10)
    top = dsl.compute("top", 3, lambda i: dsl.max_over(x[i, k], k))
    raised = dsl.compute("raised", x.shape, lambda i, j: dsl.exp(x[i, j] - top[i]))
    y = dsl.compute("y", x.shape, lambda i, j: raised[i, j] / dsl.sum(raised[i, k], k))
    s = dsl.Schedule([y, top])
    s[raised].compute_inline()
    s["y_sum"].compute_at(s[y], "i")
    data = floats(3, 10)
    softmax, greatest = dsl.build(s, x)(data)
    close(greatest, data.max(1))
    close(softmax, np.exp(data) / np.exp(data).sum(1, keepdims=True))


def test_nested_reductions_and_rank_zero() -> None:
    x, scale = dsl.placeholder("x", (4, 5)), dsl.placeholder("scale", ())
    i, j = dsl.axis("i", 4), dsl.axis("j", 5)
    y = dsl.compute("y", (), lambda: dsl.min_over(dsl.product(x[i, j], j) + dsl.sum(x[i, j], [i, j]), i) * scale[()])
    data = floats(4, 5)
    close(built(y, x, scale)(data, np.float32(3)), (data.prod(1) + data.sum()).min() * 3)


def test_integer_arithmetic_is_numpys() -> None:
    a, b = dsl.placeholder("a", 6, "int32"), dsl.placeholder("b", 6, np.int32)
    small = dsl.placeholder("small", 6, "uint8")
    formulas: list[Callable[..., Any]] = [
        lambda a, b, small, i: a // b,
        lambda a, b, small, i: a % b,
        lambda a, b, small, i: a * 2**30 + b,
        lambda a, b, small, i: small * 3 + 200,
        lambda a, b, small, i: small + i,
        lambda a, b, small, i: (i - 3) // 2 + (i - 3) % 4 + (i - 3) // -2 + abs(2 - i),
        lambda a, b, small, i: (a > b) & ~(small == 0) | (i != 3) ^ (a <= 0),
    ]
    outputs = [dsl.compute(f"y{k}", 6, lambda i, f=f: f(a[i], b[i], small[i], i)) for k, f in enumerate(formulas)]
    arrays = [*np.array([[7, -7, 7, -7, 6, 0], [2, 2, -2, -2, -3, 5]], "i4"), np.array([0, 1, 100, 255, 3, 9], "u1")]
    for actual, formula in zip(built(outputs, a, b, small)(*arrays), formulas, strict=True):
        np.testing.assert_array_equal(actual, formula(*arrays, np.arange(6, dtype=np.int32)), strict=True)


def test_floats_keep_nan_and_their_width() -> None:
    x, half = dsl.placeholder("x", 3, "float64"), dsl.placeholder("half", 3, "float16")
    y = dsl.compute("y", 3, lambda i: dsl.where(x[i] <= 1, 0.1, dsl.maximum(x[i], 2)))
    two: Any = np.float32(2)
    z = dsl.compute("z", 3, lambda i: dsl.cast(two * dsl.cast(half[i], "float32") + i / 2, "float16"))
    wide, narrow = built([y, z], x, half)(np.array([0, np.nan, 5]), np.array([1, 2, 3], "f2"))
    np.testing.assert_array_equal(wide, np.array([0.1, np.nan, 5]), strict=True)
    np.testing.assert_array_equal(narrow, np.array([2, 4.5, 7], "f2"), strict=True)


def test_conditions_and_indices_count_as_numbers() -> None:
    x, data = dsl.placeholder("x", 6), floats(6) * 4
    y = dsl.compute("y", 6, lambda i: (x[i] > 0) * x[i] + (i < 2) * 2 + dsl.sqrt(i) + x[i] % -1.5 + x[i] // 2)
    at = np.arange(6)
    close(built(y, x)(data), (data > 0) * data + (at < 2) * 2 + np.sqrt(at) + data % -1.5 + data // 2)


def test_a_stage_is_not_computed_outside_its_shape(capfd: pytest.CaptureFixture[str]) -> None:
    x, far = dsl.placeholder("x", 8), dsl.placeholder("far", dsl.size("n"))
    doubled = dsl.compute("doubled", 8, lambda i: 2 * x[i])
    close(built(dsl.compute("y", 8, lambda i: doubled[i * 3 + i * -2]), x)(floats(8)), 2 * floats(8))
    assert capfd.readouterr().err == ""

    tail = dsl.compute("tail", dsl.maximum(far.shape[0] - 2**30, 0), lambda i: far[i + 2**30])
    y = dsl.compute("y", 8, lambda i: dsl.where(i < tail.shape[0], tail[i], 1))
    for place in ("", "tail: inline\ny: vectorize i"):
        s = dsl.Schedule(y)
        s.replay(place)
        close(dsl.build(s, far)(floats(3)), np.ones(8))


def test_reads_that_a_condition_or_a_clamp_keeps_inside() -> None:
    n = dsl.size("n")
    x, at = dsl.placeholder("x", n), dsl.placeholder("at", 4, "int64")
    doubled = dsl.compute("doubled", n, lambda i: 2 * x[i])
    outputs = [
        dsl.compute("padded", n + 4, lambda i: dsl.where((i >= 2) & (i < n + 2), doubled[i - 2], 0)),
        dsl.compute("joined", 2 * n, lambda i: dsl.where(i < n, x[i], -x[i - n])),
        dsl.compute("mirrored", 2 * n, lambda i: x[dsl.where(i < n, i, 2 * n - 1 - i)]),
        dsl.compute("spread", 2 * n + 1, lambda i: dsl.where(i == 0, 0, x[(i - 1) // 2])),
        dsl.compute("rolled", n, lambda i: x[(i + 3) % n]),
        dsl.compute("clamped", 4, lambda i: x[dsl.clamp(at[i], 0, n - 1)]),
        dsl.compute("tested", 4, lambda i: dsl.where((at[i] < 0) | (at[i] >= n), -1, x[at[i]])),
    ]
    data, indices = floats(5), np.array([-(2**62), 2**40 + 1, 4, 0])
    expected = [
        np.pad(2 * data, 2),
        np.r_[data, -data],
        np.r_[data, data[::-1]],
        np.r_[0, data.repeat(2)],
        np.roll(data, -3),
        data[[0, 4, 4, 0]],
        [-1, -1, data[4], data[0]],
    ]
    for actual, wanted in zip(built(outputs, x, at)(data, indices), expected, strict=True):
        close(actual, wanted)


@pytest.mark.parametrize(
    ("element", "message"),
    [
        (lambda x, at, i: x[i + 1], 'reads "x" from 1 to 8 along axis 0, which has size 8'),
        (lambda x, at, i: x[i - 1], "from -1 to 6"),
        (lambda x, at, i: x[2 * i], "from 0 to 14"),
        (lambda x, at, i: x[-1], "from -1 to -1"),
        (lambda x, at, i: dsl.where(i >= 1, x[i - 2], 0), "from -1 to 5"),
        (lambda x, at, i: dsl.where(i >= 1, 0, x[i - 1]), "from -1 to -1"),
        (lambda x, at, i: dsl.where((i >= 1) | (x[i] > 0), x[i - 1], 0), "from -1 to 6"),
        (lambda x, at, i: dsl.where(i >= 1, x[i - 1], 0) + x[i - 1], "from -1 to 6"),
        (lambda x, at, i: x[at[i]], "nothing limits"),
        (lambda x, at, i: x[dsl.minimum(at[i], 7)], "nothing limits"),
        (lambda x, at, i: x[dsl.minimum(abs(at[i]), 7)], "nothing limits"),
        (lambda x, at, i: dsl.where((at[i] + 1 > 0) & (at[i] < 8), x[at[i] + 1], 0), '"x"'),
        (lambda x, at, i: x[dsl.cast(x[i], "uint8")], "from 0 to 255"),
        (lambda x, at, i: x[i * 2**30 % 8], "do not fit 32 bits"),
    ],
)
def test_reads_outside_are_refused(element: Callable[..., dsl.Value], message: str) -> None:
    x, at = dsl.placeholder("x", 8), dsl.placeholder("at", 8, "int32")
    with pytest.raises(Error, match=message):
        built(dsl.compute("y", 8, lambda i: element(x, at, i)), x, at)


def test_reads_that_depend_on_open_sizes_are_checked_at_each_call() -> None:
    x, y = dsl.placeholder("x", dsl.size("n")), dsl.placeholder("y", dsl.size("m"))
    add = built(dsl.compute("z", x.shape[0] - 2, lambda i: x[i] + y[i]), x, y)
    close(add(floats(5), floats(4)), floats(5)[:3] + floats(4)[:3])
    with pytest.raises(Error, match='reads "y" from 0 to 4 along axis 0, which has size 4'):
        add(floats(7), floats(4))
    with pytest.raises(Error, match="size -1"):
        add(floats(1), floats(4))


def random_index(rng: random.Random, depth: int) -> Callable[[Any, Any], Any]:
    """A function of `i`, for both the DSL and NumPy."""
    number = rng.randint(-3, 6)
    if depth == 0:
        return (lambda lib, i: i) if rng.random() < 0.7 else (lambda lib, i: i * 0 + number)
    a, b, c = (random_index(rng, rng.randrange(depth)) for _ in range(3))
    forms: list[Callable[[Any, Any], Any]] = [
        lambda lib, i: a(lib, i) + b(lib, i),
        lambda lib, i: a(lib, i) - b(lib, i),
        lambda lib, i: a(lib, i) * b(lib, i),
        lambda lib, i: a(lib, i) * number,
        lambda lib, i: a(lib, i) // (number or 2),
        lambda lib, i: a(lib, i) % (number or 2),
        lambda lib, i: lib.minimum(a(lib, i), b(lib, i)),
        lambda lib, i: lib.maximum(a(lib, i), number),
        lambda lib, i: lib.where(a(lib, i) < number, b(lib, i), c(lib, i)),
        lambda lib, i: lib.where(a(lib, i) != b(lib, i), a(lib, i), c(lib, i)),
    ]
    return rng.choice(forms)


def test_no_index_that_leaves_its_tensor_is_accepted() -> None:
    rng, x, positions = random.Random(0), dsl.placeholder("x", 8), np.arange(8)
    accepted = 0
    for _ in range(500):
        index, left, right = (random_index(rng, depth) for depth in (3, 1, 1))
        y = dsl.compute("y", 8, lambda i: dsl.where(left(dsl, i) <= right(dsl, i), x[index(dsl, i)], 0))  # noqa: B023
        try:
            dsl.Schedule(y).show("compute")
        except Error:
            continue
        accepted += 1
        read = index(np, positions)[left(np, positions) <= right(np, positions)]
        assert np.all((read >= 0) & (read < 8))
    assert 100 < accepted < 450


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda a, b, c: a[0], "takes 2 indices, not 1"),
        (lambda a, b, c: a[0.5, 0], "must be an integer"),
        (lambda a, b, c: a[:, 0], "type slice"),
        (lambda a, b, c: a[0, 0] + b, "whole tensor"),
        (lambda a, b, c: max(a[0, 0], 0), "cannot branch"),
        (lambda a, b, c: a[0, 0] + dsl.cast(b[0, 0], "float64"), "float32 and float64"),
        (lambda a, b, c: dsl.cast(a[0, 0], "uint8") + 256, "256 does not fit uint8"),
        (lambda a, b, c: dsl.call("gamma", a[0, 0]), "choose from abs"),
        (lambda a, b, c: dsl.placeholder("x", (-1,)), "size 0 of"),
        (lambda a, b, c: dsl.placeholder("x", 1, "float"), "no element type"),
        (lambda a, b, c: dsl.placeholder("a b", 1), "cannot be the name"),
        (lambda a, b, c: dsl.compute("y", (2, 2), lambda i: 0), "has 2 axes"),
        (lambda a, b, c: dsl.compute("y", 2, lambda i: b.name), "type str"),
        (lambda a, b, c: dsl.compute("y", 2, lambda i: a[i, dsl.axis("k", 2)]), "reduce over k"),
        (lambda a, b, c: dsl.compute("y", 2, lambda i: dsl.sum(1, dsl.axis("k", i))), "depends on an axis"),
        (lambda a, b, c: sum(a[0, 0] for _ in range(1000)), "nested more than"),
        (lambda a, b, c: dsl.Schedule(a), "must be a compute"),
        (lambda a, b, c: dsl.Schedule(c)[a], "cache_read"),
        (lambda a, b, c: dsl.Schedule(c)["D"], "choose from C, C_out"),
        (lambda a, b, c: dsl.Schedule(c)[c].unroll("i # j"), "is not a name"),
        (lambda a, b, c: dsl.Schedule(c)[c].compute_at(dsl.Schedule(c)[c], "i"), "different schedules"),
        (lambda a, b, c: built(c, a), '"B" is read'),
        (lambda a, b, c: built(c, a, b, c), "cannot be an input"),
        (lambda a, b, c: built(dsl.compute("y", dsl.size("n"), lambda i: i)), "no input has an axis of size n"),
        (lambda a, b, c: dsl.tune(lambda knobs: dsl.Schedule(c)), "no knobs"),
    ],
)
def test_mistakes_are_explained(mistake: Callable[..., Any], message: str) -> None:
    with pytest.raises(Error, match=message):
        mistake(*matmul(2, 2, 2))


@pytest.mark.parametrize(
    ("step", "message"),
    [
        (lambda stage: stage.parallel("k"), "threads would race"),
        (lambda stage: stage.split("x", 2), "its loops here are i, j, k"),
        (lambda stage: stage.split("i", 0), "cannot split by 0"),
        (lambda stage: stage.compute_inline(), "must be stored"),
    ],
)
def test_illegal_steps_are_refused(step: Callable[[dsl.Stage], Any], message: str) -> None:
    a, b, c = matmul(4, 4, 4)
    s = dsl.Schedule(c)
    step(s[c])
    with pytest.raises(Error, match=message):
        dsl.build(s, [a, b])


def test_a_trace_replays_to_the_same_loops() -> None:
    _, b, c = matmul(12, 16, 8)
    first, second = tiled(b, c, 4, 8), dsl.Schedule(c)
    second.cache_write(c)
    second.cache_read(b)
    unscheduled = second.show()
    second.replay(first.trace())
    assert second.show() == first.show() != unscheduled
    assert "C_sum.initial: vectorize j" in first.trace()


def test_tuning_tries_the_legal_knobs_and_logs_them(tmp_path: Path) -> None:
    a, b, c = matmul(12, 32, 8)

    def make(knobs: dsl.Knobs) -> dsl.Schedule:
        rows = knobs.choose("rows", [2, 0, 3, 5])
        if rows == 5:
            raise Error("not worth trying")
        return tiled(b, c, rows, 8)

    tuned = dsl.tune(make, trials=4, budget_seconds=600, threads=1, log=tmp_path / "log.jsonl")
    assert tuned.knobs.values in ({"rows": 2}, {"rows": 3})
    assert tuned.trials >= 1 and tuned.default_seconds > 0
    assert '"rows":3' in (tmp_path / "log.jsonl").read_text().replace(" ", "")
    close(dsl.build(make(tuned.knobs), [a, b])(floats(12, 8), floats(8, 32)), floats(12, 8) @ floats(8, 32))


def test_a_bug_in_the_function_that_is_tuned_ends_the_search() -> None:
    _, b, c = matmul(12, 32, 8)
    with pytest.raises(ZeroDivisionError):
        dsl.tune(lambda knobs: tiled(b, c, 4 // knobs.choose("share", [1, 0]), 8), trials=4, threads=1)
