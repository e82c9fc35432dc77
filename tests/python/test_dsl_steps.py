"""Steps about storage and sizes, reductions in any order, argmax, scans, and a compute as text."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pytest

from tensorkiln import Error, dsl


def numbers(dtype: str, *shape: int) -> Any:
    rng = np.random.default_rng(sum(shape))
    if "float" in dtype:
        return rng.standard_normal(shape).astype(dtype)
    return rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, np.dtype(dtype), endpoint=True)


def blur() -> tuple[dsl.Tensor, dsl.Schedule]:
    """Of integers, so that every schedule must give the same bits."""
    h, w = dsl.size("h"), dsl.size("w")
    x = dsl.placeholder("x", (h, w), "int32")
    tripled = dsl.compute("tripled", (h, w), lambda i, j: x[i, j] * 3)
    rows = dsl.compute("rows", (h, w - 1), lambda i, j: tripled[i, j] - tripled[i, j + 1])
    y = dsl.compute("y", (h - 2, w - 1), lambda i, j: rows[i, j] + rows[i + 1, j] * 5 + rows[i + 2, j] * 7)
    return x, dsl.Schedule(y)


def check_blur(x: dsl.Tensor, s: dsl.Schedule, *shapes: tuple[int, int]) -> None:
    run = dsl.build(s, [x])
    for shape in shapes:
        image = numbers("int32", *shape)
        rows = image[:, :-1] * 3 - image[:, 1:] * 3
        np.testing.assert_array_equal(run(image), rows[:-2] + rows[1:-1] * 5 + rows[2:] * 7)


def test_a_stage_is_stored_in_another_order() -> None:
    x, s = blur()
    before = s.show("llvm")
    s["rows"].reorder_storage("j", "i")
    assert s.show("llvm") != before
    assert "rows is stored in the order j, i" in s.show()
    check_blur(x, s, (9, 14))


@pytest.mark.parametrize("slides_too", [False, True])
def test_a_window_slides(slides_too: bool) -> None:
    x, s = blur()
    strip, row = s["y"].split("i", 8)
    s["y"].parallel(strip)
    for stage in (s["rows"], s["tripled"]):
        stage.compute_at(s["y"], row).vectorize(stage.split("j", 8)[1])
    s["rows"].store_at(s["y"], strip)
    if slides_too:
        s["tripled"].store_at(s["y"], strip)
    assert "i_outer < " in s.show().split("store rows")[0]
    check_blur(x, s, (3, 2), (10, 9), (29, 38))


def test_a_window_that_slides_has_no_shifted_tail() -> None:
    x, s = blur()
    strip, row = s["y"].split("i", 8)
    s["rows"].compute_at(s["y"], row).store_at(s["y"], strip).split("i", 1, "shift")
    with pytest.raises(Error, match="may have only 0"):
        dsl.build(s, [x])


@pytest.mark.parametrize(("test", "number"), [("multiple_of", 16), ("at_least", 8), ("equal_to", 8), ("equal_to", 1)])
def test_a_specialized_stage_is_right_at_every_size(test: str, number: int) -> None:
    x, s = blur()
    outer, lane = s["y"].split("j", 8)
    s["y"].specialize("j", test, number).specialize("i", "equal_to", 1).vectorize(lane)
    s["rows"].compute_at(s["y"], outer)
    assert s.show().count("with a copy of these loops") == 2
    check_blur(x, s, (3, 4), *((5, width + 1) for width in (0, 1, 7, 8, 9, 16, 24, 32, 37)))


def test_an_equal_size_gets_code_of_its_own() -> None:
    x = dsl.placeholder("x", (4, dsl.size("n")))
    s = dsl.Schedule(dsl.compute("y", x.shape, lambda i, j: x[i, j] * 2))
    s["y"].vectorize(s["y"].split("j", 8)[1])
    before = s.show("llvm")
    s["y"].specialize("j", "equal_to", 1)
    assert s.show("llvm").count("fmul") > before.count("fmul")


def test_a_specialized_reduction_has_no_guard() -> None:
    n = dsl.size("n")
    x, k = dsl.placeholder("x", n, "int32"), dsl.axis("k", n)
    s = dsl.Schedule(dsl.compute("y", (), lambda: dsl.sum(x[k], k)))
    s["y"].vectorize_reduction(s["y"].split(k, 8)[1])
    before = s.show("llvm")
    s["y"].specialize(k, "multiple_of", 8)
    after = s.show("llvm")
    assert after.count("= load <") > before.count("= load <")
    assert after.count("masked.load") == before.count("masked.load")
    run = dsl.build(s, [x])
    for size in (0, 5, 16, 21):
        assert run(numbers("int32", size)) == numbers("int32", size).sum(dtype=np.int32)


@pytest.mark.parametrize(
    ("trace", "message"),
    [
        ("y: reorder_storage j i", "its place is fixed"),
        ("rows: reorder_storage j k", 'no axis "k"'),
        ("rows: reorder_storage j j", "named twice"),
        ("rows: store_at y.i", "no compute_at in a loop of y"),
        ("rows: compute_at y.i\nrows: store_at y.j", "would be stored inside the loop i"),
        ("rows: compute_at y.j\nrows: store_at y.k", 'no loop "k"'),
        ("rows: compute_at y.j\nrows: store_at y.i\nrows: store_at y.i", "already stored"),
        ("y: parallel j\nrows: compute_at y.j\nrows: store_at y.i", "threads would race"),
        ("rows: compute_at y.j\nrows: store_at y.i\nrows: store_in stack", "settled by"),
        ("rows: compute_at y.j\nrows: store_at y.i\nrows: pad_storage j to 4", "settled by"),
        ("y: specialize k at_least 4", 'no axis "k"'),
        ("y: specialize i below 4", 'no test "below"'),
        ("y: specialize i multiple_of 0", "out of range"),
        ("rows: compute_at y.i\nrows: specialize i at_least 4", "in pieces along i"),
    ],
)
def test_a_wrong_step_is_refused(trace: str, message: str) -> None:
    _, s = blur()
    s.replay(trace)
    with pytest.raises(Error, match=message):
        s.show()


@pytest.mark.parametrize(
    "trace", ["y: specialize j at_least 4", "rows: reorder_storage j i", "rows: compute_at y.j\nrows: store_at y.i"]
)
def test_a_gpu_refuses_these_steps(trace: str) -> None:
    _, s = blur()
    s.replay("y: bind i to block\n" + trace)
    with pytest.raises(Error, match="runs on a GPU"):
        s.show(target="opencl")


@pytest.mark.parametrize(
    ("dtype", "reduce", "expected"),
    [
        ("int32", dsl.sum, np.add),
        ("int8", dsl.sum, np.add),
        ("uint16", dsl.sum, np.add),
        ("int64", dsl.product, np.multiply),
        ("int32", dsl.min_over, np.minimum),
        ("float32", dsl.max_over, np.maximum),
        ("float32", dsl.min_over, np.minimum),
        ("float64", dsl.max_over, np.maximum),
    ],
)
def test_a_reduction_is_reordered_and_taken_across_lanes(dtype: str, reduce: Any, expected: np.ufunc) -> None:
    n = dsl.size("n")
    x, r, k = dsl.placeholder("x", (5, 3, n), dtype), dsl.axis("r", 3), dsl.axis("k", n)
    s = dsl.Schedule(dsl.compute("y", 5, lambda i: reduce(x[i, r, k], [r, k])))
    outer, lane = s["y"].split(k, 8)
    s["y"].reorder(outer, "i", r, lane).vectorize_reduction(lane)
    assert "<8 x " in s.show("llvm")
    run = dsl.build(s, [x])
    for size in (3, 16, 21):
        given = numbers(dtype, 5, 3, size)
        if "float" in dtype:
            given[0], given[1] = -abs(given[0]), abs(given[1])
            given[2, 1, 2], given[3, 0, -1], given[4, 2, 0] = np.nan, -np.nan, -np.inf
        else:
            given |= 1
        np.testing.assert_array_equal(run(given), expected.reduce(given, (1, 2), dtype))


def test_an_odd_number_of_lanes() -> None:
    x, k = dsl.placeholder("x", (4, 33)), dsl.axis("k", 33)
    s = dsl.Schedule(dsl.compute("y", 4, lambda i: dsl.max_over(x[i, k], k)))
    outer, lane = s["y"].split(k, 5)
    s["y"].vectorize_reduction(lane).reorder(lane, outer, "i")
    np.testing.assert_array_equal(dsl.build(s, [x])(numbers("float32", 4, 33)), numbers("float32", 4, 33).max(1))


def test_lanes_are_not_shared_with_another_loop() -> None:
    x, k = dsl.placeholder("x", (4, 8)), dsl.axis("k", 8)
    s = dsl.Schedule(dsl.compute("y", 4, lambda i: dsl.max_over(x[i, k], k)))
    s["y"].vectorize("i").vectorize_reduction(k)
    with pytest.raises(Error, match="the lanes of y are taken"):
        s.show()


@pytest.mark.parametrize("dtype", ["float32", "float64", "int8", "uint32", "int64"])
def test_argmax_and_argmin_are_numpys(dtype: str) -> None:
    n = dsl.size("n")
    x, k = dsl.placeholder("x", (7, n), dtype), dsl.axis("k", n)
    most = dsl.compute("most", 7, lambda i: dsl.argmax(x[i, k], k))
    least = dsl.compute("least", 7, lambda i: dsl.argmin(x[i, k], k))
    picked = dsl.compute("picked", 7, lambda i: x[i, dsl.argmax(x[i, k], k)])
    outputs = [most, least, picked]
    run = dsl.build(dsl.auto_schedule(outputs) if dtype == "float32" else dsl.Schedule(outputs), [x])
    for size in (6, 75):
        given = numbers(dtype, 7, size)
        given[0], given[1, 3:] = 1, given[1, :3].max()
        if "float" in dtype:
            given[2, [2, 4]], given[3], given[4, [1, 3]] = np.nan, -np.inf, np.inf
            given[5], given[5, ::2] = 0.0, -0.0
        for actual, expected in zip(run(given), (given.argmax(1), given.argmin(1), given.max(1)), strict=True):
            np.testing.assert_array_equal(actual, expected)


def scans() -> tuple[dsl.Tensor, list[dsl.Tensor]]:
    x = dsl.placeholder("x", (dsl.size("m"), dsl.size("n")))
    total = dsl.compute("total", x.shape, lambda t, j: dsl.previous(t, 0.0) + x[t, j])
    peak = dsl.compute("peak", x.shape, lambda i, t: dsl.maximum(dsl.previous(t, -np.inf), total[i, t]))
    smooth = dsl.compute("smooth", x.shape, lambda t, j: 0.75 * dsl.previous(t, x[0, j]) + 0.25 * x[t, j])
    return x, [total, peak, smooth]


@pytest.mark.parametrize("manner", ["plain", "by hand", "automatic", "opencl"])
def test_scans(manner: str) -> None:
    x, outputs = scans()
    s = dsl.auto_schedule(outputs) if manner == "automatic" else dsl.Schedule(outputs)
    if manner == "by hand":
        outer, lane = s["total"].split("j", 8)
        s["total"].reorder(outer, "t", lane).vectorize(lane).parallel(outer)
        s["peak"].parallel("i").unroll(s["peak"].split("t", 4)[1])
    run = dsl.build(s, [x], target="opencl" if manner == "opencl" else "native")
    for shape in ((0, 3), (1, 1), (13, 21)):
        given = numbers("float32", *shape)
        smooth = given.copy()
        for t in range(1, len(given)):
            smooth[t] = 0.75 * smooth[t - 1] + 0.25 * given[t]
        expected = given.cumsum(0), np.maximum.accumulate(given.cumsum(0), 1), smooth
        for actual, wanted in zip(run(given), expected, strict=True):
            np.testing.assert_allclose(actual, wanted, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("step", ["parallel t", "split t by 4 -> a b\ntotal: reorder b a", "rfactor t lanes 4 as s l"])
def test_a_scan_keeps_its_order(step: str) -> None:
    s = dsl.Schedule(scans()[1])
    s.replay(f"total: {step}")
    with pytest.raises(Error, match=r"would race|must stay outside|as a whole"):
        s.show()


@pytest.mark.parametrize(
    ("element", "message"),
    [
        (lambda x, i, t: dsl.previous(i, 0.0) + dsl.previous(t, 0.0), "scans along both"),
        (lambda x, i, t: dsl.sum(dsl.previous(t, 0.0) * x[i, (k := dsl.axis("k", 4))], k) + 1, "cannot stand in"),
        (lambda x, i, t: dsl.cast(dsl.previous(t, 0), "float32"), "starts from i32"),
        (lambda x, i, t: dsl.previous(t + 1, 0.0), "some other value"),
        (lambda x, i, t: dsl.cast(x[i, dsl.previous(t, 0)], "int32"), "nothing limits"),
        (lambda x, i, t: dsl.argmax(x[i, t], dsl.axis("k", 0)), "is empty"),
    ],
)
def test_a_wrong_compute_is_refused(element: Callable[..., dsl.Value], message: str) -> None:
    x = dsl.placeholder("x", (4, 4))
    with pytest.raises(Error, match=message):
        dsl.Schedule(dsl.compute("y", (4, 4), lambda i, t: element(x, i, t))).show()


def test_a_compute_is_shown_as_it_was_written() -> None:
    n = dsl.size("n")
    a, b, k = dsl.placeholder("a", (n, 8), "int32"), dsl.placeholder("b", (8, 4), "int32"), dsl.axis("k", 8)
    c = dsl.compute("c", (n, 4), lambda i, j: dsl.sum((a[i, k] & 15) * dsl.call("shift_left", b[k, j] - 1, 2), k))
    e = dsl.compute("e", (n, 4), lambda i, j: dsl.exp(-dsl.cast(c[i, j], "float32")))
    y = dsl.compute("y", n, lambda i: dsl.maximum(dsl.tanh(e[i, 0]), dsl.log(e[n - 1 - i, 1] + 0.1)))
    assert dsl.Schedule(y).show("compute").splitlines() == [
        "a (input_0): i32[n, 8]",
        "b (input_1): i32[8, 4]",
        "c[i < n, j < 4]",
        "  = 0",
        "  for k < 8",
        "    c[i, j]",
        "      = c[i, j] + (a[i, k] & 15) * ((b[k, j] - 1) << 2)",
        "e[i < n, j < 4]",
        "  = exp(-float32(c[i, j]))",
        "y[i < n]",
        "  = max(tanh(e[i, 0]), log(e[(n - 1) - i, 1] + 0.1))",
    ]


def test_a_place_may_name_a_loop_that_a_later_step_makes() -> None:
    x = dsl.placeholder("x", (20,))
    doubled = dsl.compute("doubled", (20,), lambda i: 2 * x[i])
    s = dsl.Schedule(dsl.compute("y", (19,), lambda i: doubled[i] + doubled[i + 1]))
    s.replay("doubled: compute_at y.outer\ny: split i by 4 -> outer inner")
    given = numbers("float32", 20)
    np.testing.assert_allclose(dsl.build(s, x)(given), 2 * given[:-1] + 2 * given[1:])
