"""compile, load and Model."""

import gc
import os
import pickle
import resource
import subprocess
import sys
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import small_models
import tensorkiln
from small_models import parse

X = np.arange(6, dtype=np.float32).reshape(2, 3)


@pytest.fixture(scope="module")
def library(tmp_path_factory: pytest.TempPathFactory) -> Path:
    path = tmp_path_factory.mktemp("package") / "adder.so"
    tensorkiln.compile(small_models.adder(), path)
    return path


@pytest.fixture(scope="module")
def adder(library: Path) -> tensorkiln.Model:
    return tensorkiln.load(library, threads=2)


def run_script(script: str) -> str:
    environment = os.environ | {"PYTHONPATH": str(Path(tensorkiln.__file__).parents[1])}
    return subprocess.check_output([sys.executable, "-c", script], env=environment, text=True, timeout=120)


def test_a_model_describes_its_ports(adder: tensorkiln.Model) -> None:
    assert [port.name for port in adder.inputs] == ["a", "b"]
    assert adder.outputs == (tensorkiln.Port("sum", np.dtype(np.float32), ("n", 3), False, False),)


def test_loading_needs_neither_the_compiler_nor_onnx(library: Path) -> None:
    loaded = run_script(
        f"import sys, tensorkiln; model = tensorkiln.load({str(library)!r})\n"
        "print('onnx' in sys.modules, open('/proc/self/maps').read())"
    )
    assert loaded.startswith("False") and library.name in loaded
    assert not any(name in loaded for name in ("libHalide", "libLLVM", "kiln_compiler"))


@pytest.mark.parametrize(
    "value",
    [
        np.frombuffer(X.tobytes(), np.float32).reshape(2, 3),
        np.frombuffer(b"." + X.tobytes(), np.float32, offset=1).reshape(2, 3),
        np.asfortranarray(X),
        np.repeat(X, 2, axis=1)[:, ::2],
        X[::-1].copy()[::-1],
        X.astype(">f4"),
        X.tolist(),
        X.data,
    ],
    ids=["read-only", "unaligned", "column-major", "strided", "reversed", "byte-swapped", "list", "buffer"],
)
def test_an_input_may_have_any_layout(adder: tensorkiln.Model, value: Any) -> None:
    assert_array_equal(adder.run({"b": value, "a": X})["sum"], 2 * X, strict=True)


def test_a_contiguous_input_is_not_copied(adder: tensorkiln.Model) -> None:
    def traced_peak(x: np.ndarray) -> int:
        tracemalloc.start()
        adder.run({"a": x, "b": x})
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak

    large = np.ones((100_000, 3), np.float32)
    large.flags.writeable = False
    assert traced_peak(large) < large.nbytes <= traced_peak(large[::-1])


@pytest.mark.parametrize(
    ("feeds", "message"),
    [
        ({"a": X, "c": X}, 'no input named "c"\n.*inputs are "a", "b"'),
        ({"a": X}, 'no value was given for input "b"'),
        ({"a": X, "b": None}, 'no value was given for input "b"'),
        ([X, X], "must be a dict"),
        ({"a": X, "b": X.astype(np.float64)}, r'input "b" must be float32, but is float64\[2, 3\]'),
        ({"a": X, "b": X.view(np.int32)}, "must be float32, but is int32"),
        ({"a": X, "b": "text"}, "must be an array of float32, but is a str"),
        ({"a": X, "b": [[1.0], [1.0, 2.0]]}, "does not convert"),
        ({"a": X, "b": X.T}, r'input "b" must be float32\[n, 3\], but is float32\[3, 2\]'),
        ({"a": X, "b": X[0]}, r"but is float32\[3\]"),
        ({"a": X, "b": np.vstack([X, X])}, r"(?s)2.*4.*Add"),
    ],
)
def test_wrong_inputs_are_refused(adder: tensorkiln.Model, feeds: Any, message: str) -> None:
    with pytest.raises(tensorkiln.Error, match=message):
        adder.run(feeds)
    assert_array_equal(adder.run({"a": X, "b": X})["sum"], 2 * X)


@pytest.mark.parametrize("rows", [0, 2, 10_000, 200_000])
def test_outputs_outlive_later_runs_and_the_model(library: Path, rows: int) -> None:
    model = tensorkiln.load(library)
    inputs = [np.full((rows, 3), i, np.float32) for i in range(8)]
    views = [model.run({"a": x, "b": x})["sum"][1:] for x in inputs]
    del model
    gc.collect()
    for x, view in zip(inputs, views, strict=True):
        assert_array_equal(view, 2 * x[1:], strict=True)
        assert view.flags.writeable


def test_large_outputs_are_recycled_without_page_faults(library: Path) -> None:
    model = tensorkiln.load(library, threads=1)
    x = np.ones((50_000, 3), np.float32)
    model.run({"a": x, "b": x})
    before = resource.getrusage(resource.RUSAGE_THREAD).ru_minflt
    for _ in range(20):
        model.run({"a": x, "b": x})
    assert resource.getrusage(resource.RUSAGE_THREAD).ru_minflt - before < x.nbytes / resource.getpagesize()


def test_sizes_that_depend_on_data() -> None:
    model = tensorkiln.compile(small_models.finder())
    inputs = [np.arange(count) % 3 for count in (5, 1, 0, 50_000, 7)]
    for x, found in [(x, model.run({"x": x})["at"]) for x in inputs]:
        assert_array_equal(found, np.array(np.nonzero(x)), strict=True)
    with pytest.raises(tensorkiln.Error, match="does not convert"):
        model.run({"x": [1.5]})


def test_scalars_and_types_that_numpy_lacks() -> None:
    graph = """(bfloat16[2] x, float k, bool flag) => (bool other, float[2] y, float8e4m3fn[2] small) {
        wide = Cast <to = 1> (x)
        y = Mul(wide, k)
        small = Cast <to = 17> (y)
        other = Not(flag)
    }"""
    model = tensorkiln.compile(parse(graph))
    for k, flag in [(np.float32(2), np.True_), (2, True), (np.array(2, np.float32), np.array(True))]:
        outputs = model.run({"x": np.array([1.5, -3], ml_dtypes.bfloat16), "k": k, "flag": flag})
        assert list(outputs) == ["other", "y", "small"]
        assert_array_equal(outputs["other"], np.array(False), strict=True)
        assert outputs["small"].dtype == ml_dtypes.float8_e4m3fn and outputs["small"].tolist() == [3, -6]


def test_an_element_of_under_a_byte_takes_one(tmp_path: Path) -> None:
    tensorkiln.compile(small_models.nibbles(), tmp_path / "model.so", target="x86-64-v2")
    for on in (None, "qemu"):
        y = tensorkiln.load(tmp_path / "model.so", on=on).run({"x": np.array([1, 2, 7, -3, 4], ml_dtypes.int4)})["y"]
        assert y.dtype == ml_dtypes.int4 and y.tolist() == [-1, -2, -7, 3, -4]


def test_a_seeded_series_repeats_on_each_load_and_never_among_threads(tmp_path: Path) -> None:
    tensorkiln.compile(small_models.drawer(), tmp_path / "model.so")
    first, second = (tensorkiln.load(tmp_path / "model.so", threads=1) for _ in range(2))
    assert_array_equal([first.run({})["y"] for _ in range(3)], [second.run({})["y"] for _ in range(3)])
    with ThreadPoolExecutor(4) as pool:
        assert len(set(pool.map(lambda _: first.run({})["y"].tobytes(), range(2000)))) == 2000


def test_sequences_and_optionals() -> None:
    graph = """(seq(float[n, 3]) items, optional(float[2, 3]) maybe) =>
               (seq(float[m, 3]) same, optional(float[2, 3]) also, bool present) {
        same = Identity(items)
        also = Identity(maybe)
        present = OptionalHasElement(maybe)
    }"""
    model = tensorkiln.compile(parse(graph))
    outputs = model.run({"items": [X, X[:0], X[:1]], "maybe": X})
    assert [item.tolist() for item in outputs["same"]] == [X.tolist(), [], X[:1].tolist()]
    assert outputs["present"] and outputs["also"].tolist() == X.tolist()
    assert model.run({"items": []}) == {"same": [], "also": None, "present": False}
    with pytest.raises(tensorkiln.Error, match='input "items" is a sequence'):
        model.run({"items": X})


def test_threads_share_a_model(adder: tensorkiln.Model) -> None:
    def is_right(seed: int) -> bool:
        x = np.full((1 + seed * 997 % 50_000, 3), seed, np.float32)
        return bool(np.all(adder.run({"a": x, "b": x})["sum"] == 2 * seed))

    with ThreadPoolExecutor(4) as threads:
        assert all(threads.map(is_right, range(200)))


def test_a_run_releases_the_gil(library: Path) -> None:
    model = tensorkiln.load(library, threads=1)
    x = np.ones((200_000, 3), np.float32)
    seen = threading.Event()

    def run_until_seen() -> None:
        for _ in range(10_000):
            model.run({"a": x, "b": x})
            if seen.is_set():
                return

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)  # Now a thread keeps the GIL until it lets go.
    try:
        thread = threading.Thread(target=run_until_seen)
        thread.start()
        was_running = thread.is_alive()
        seen.set()
        thread.join()
    finally:
        sys.setswitchinterval(interval)
    assert was_running


def test_a_model_survives_fork_and_an_exit_during_a_run(library: Path) -> None:
    script = f"""
import os, threading, numpy as np, tensorkiln
x = np.ones((100_000, 3), np.float32)
used, unused = (tensorkiln.load({str(library)!r}, threads=3) for _ in range(2))
def check():
    assert (used.run(dict(a=x, b=x))["sum"] == 2).all()
check()
if os.fork() == 0:
    check()
    assert len(os.listdir("/proc/self/task")) >= 3
    del used, unused
    if os.fork() != 0:  # The library is unloaded, and must have left no fork handler behind.
        assert os.wait()[1] == 0
else:
    print(os.wait()[1])
    threading.Thread(target=lambda: [check() for _ in iter(int, 1)], daemon=True).start()
"""
    assert run_script(script) == "0\n"


def test_compiling_a_path_again_leaves_each_model_its_own_code(tmp_path: Path) -> None:
    path = tmp_path / "model.so"
    models = []
    for factor in (2, 3, 4):
        models += [(factor, tensorkiln.compile(small_models.scaler(factor), path)), (factor, tensorkiln.load(path))]
    for factor, model in models:
        assert_array_equal(model.run({"x": X[1]})["y"], factor * X[1])


def test_a_model_pickles_as_its_path(adder: tensorkiln.Model) -> None:
    assert_array_equal(pickle.loads(pickle.dumps(adder)).run({"a": X, "b": X})["sum"], 2 * X)


def test_shapes_fix_or_specialise_inputs() -> None:
    fixed = tensorkiln.compile(small_models.adder(), shapes={"a": (2, 3), "b": X.shape})
    assert fixed.path is None and fixed.outputs[0].shape == (2, 3)
    with pytest.raises(tensorkiln.Error, match=r"must be float32\[2, 3\]"):
        fixed.run({"a": X[:1], "b": X[:1]})
    several = tensorkiln.compile(small_models.adder(), shapes={"a": [(1, 3), (2, 3)], "b": [(1, 3), (2, 3)]})
    for x in (X, X[:1], np.tile(X, (3, 1)), X):
        assert_array_equal(several.run({"a": x, "b": x})["sum"], 2 * x)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"model": 7}, "must be a path"),
        ({"model": "no\0path"}, "null character"),
        ({"shapes": {"a": "2x3"}}, 'shape of "a"'),
        ({"shapes": {"a": (-2, 3)}}, 'shape of "a"'),
        ({"shapes": {"c": (2, 3)}}, '"c"'),
        ({"target": "z80"}, "z80"),
        ({"outputs": [3]}, "outputs must be a name"),
        ({"prefix": "not an identifier"}, "prefix"),
        ({"tuning_log": "log.jsonl"}, "cannot read the tuning log"),
    ],
)
def test_wrong_compile_options_are_refused(options: dict[str, Any], message: str) -> None:
    with pytest.raises(tensorkiln.Error, match=message):
        tensorkiln.compile(**{"model": small_models.adder(), **options})


def test_load_refuses_what_is_not_a_whole_library(library: Path, tmp_path: Path) -> None:
    whole = library.read_bytes()
    assert tensorkiln._runtime.__file__
    for content, message in [
        (b"", "it is empty"),
        (small_models.adder().SerializeToString(), "not a shared library"),
        (Path(tensorkiln._runtime.__file__).read_bytes(), "tensorkiln did not make"),
        *((whole[:size], "is truncated") for size in (10, 100, len(whole) // 2, len(whole) - 1)),
    ]:
        (tmp_path / "bad.so").write_bytes(content)
        with pytest.raises(tensorkiln.Error, match=message):
            tensorkiln.load(tmp_path / "bad.so")
    with pytest.raises(tensorkiln.Error, match="No such file"):
        tensorkiln.load(tmp_path / "missing.so")
    with pytest.raises(tensorkiln.Error, match="threads must be"):
        tensorkiln.load(library, threads=-1)
