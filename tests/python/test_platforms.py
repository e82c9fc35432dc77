"""Libraries for armv7, musl, Android and macOS, and objects for no system."""

import hashlib
import json
import re
import struct
import subprocess
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest

import small_models
import tensorkiln
from command import ROOT
from node_graph import NodeGraph

PROGRAMS = Path(__file__).parent / "c"


def network():
    """With derived weights, scratch memory, integers, and functions from the C library."""
    random = np.random.default_rng(0)

    def weights(*shape):
        return (random.normal(size=shape) / np.sqrt(np.prod(shape[1:]))).astype(np.float32)

    g = NodeGraph()
    x = g("Conv", g.input("image", weights(1, 3, 24, 24) * 40), weights(32, 3, 3, 3), pads=[1] * 4)
    x = g("Conv", g("Relu", x), weights(32, 32, 3, 3), pads=[1] * 4)
    x = g("Conv", g("Tanh", x), weights(32, 1, 3, 3), group=32, strides=[2, 2])
    x = g("MatMul", g("Flatten", g("GlobalAveragePool", x)), weights(32, 20))
    wide = g("Cast", g("Softmax", x), to=onnx.TensorProto.DOUBLE)
    thousandths = g("Cast", g("Mul", wide, np.float64(1000)), to=onnx.TensorProto.INT64)
    whole = g("Cast", g("Div", g("Add", thousandths, np.int64(2**40)), np.int64(2**39)), to=onnx.TensorProto.DOUBLE)
    g("Cast", g("Add", g("Sin", g("Pow", wide, wide)), whole), to=onnx.TensorProto.FLOAT)
    model = g.model()
    del model.graph.output[:-1]
    return model, g.feeds["image"]


def build(folder, name, target):
    """Gives what the model should compute."""
    model, image = network()
    tensorkiln.compile(model, folder / name, target=target)
    (folder / "input.inc").write_text(",".join(float(value).hex() for value in image.flat))
    return onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"image": image})[0].ravel()


def output_of(*command):
    return subprocess.check_output(command, text=True)


def clang(folder, triple, *arguments):
    command = ["clang-22", f"--target={triple}", "-fuse-ld=lld-22", "-DKILN_NO_DLPACK_H", "-I.", *arguments]
    subprocess.run([*command, "-Wl,--fatal-warnings"], cwd=folder, check=True)


BARE_MACHINES = {
    "x86-64-v2": ("x86_64-linux-gnu", []),
    "native": ("x86_64-linux-gnu", []),
    "aarch64+dotprod": ("aarch64-linux-gnu", ["qemu-aarch64"]),
    "armv7": ("armv7-linux-gnueabihf", ["qemu-arm"]),
}


def run_without_system(folder, target, *flags, emulator_flags=()):
    triple, emulator = BARE_MACHINES[target]
    clang(folder, triple, "-nostdlib", "-static", "-ffreestanding", "-O1", *flags, PROGRAMS / "no_system.c", "model.o")
    return subprocess.run([*emulator, *emulator_flags, folder / "a.out"], capture_output=True)


@pytest.mark.parametrize("target", BARE_MACHINES)
def test_an_object_runs_with_no_system_in_the_arena_that_its_header_names(tmp_path, target):
    expected = build(tmp_path, "model.o", target)
    done = run_without_system(tmp_path, target)
    assert done.returncode == 0, done.stderr
    np.testing.assert_allclose(np.frombuffer(done.stdout, np.float32), expected, rtol=1e-5)
    assert "%fs:" not in output_of("llvm-objdump-22", "-d", tmp_path / "a.out")
    symbols = output_of("llvm-nm-22", "--extern-only", "-j", tmp_path / "model.o").split()
    assert {name for name in symbols if not name.startswith("kiln_")} <= {"_GLOBAL_OFFSET_TABLE_"}


def test_an_object_of_open_sizes_measures_the_arena_that_it_needs(tmp_path):
    graph = "(float[1, 64, h, w] x) => (float[1, 64, 1, 1] y) { c = Conv(x, f)  y = GlobalAveragePool(c) }"
    model = small_models.parse(graph, f=np.random.default_rng(0).normal(size=(64, 64, 3, 3)).astype(np.float32))
    (tmp_path / "input.inc").write_text("[64 * 30 * 30 - 1] = 1")
    flags = ["-DSHAPE=((int64_t[]){1, 64, 30, 30})", "-DOUTPUT_ELEMENTS=64"]
    for target in ("native", "armv7"):
        tensorkiln.compile(model, tmp_path / "model.o", target=target)
        ample = run_without_system(tmp_path, target, *flags, "-DARENA_BYTES=50000000")
        [used] = struct.unpack("I", ample.stderr)
        assert run_without_system(tmp_path, target, *flags, f"-DARENA_BYTES={used}").stdout == ample.stdout != b""
        assert b"out of memory" in run_without_system(tmp_path, target, *flags, f"-DARENA_BYTES={used // 2}").stderr


def test_an_armv7_object_has_the_routine_that_a_large_frame_names_for_unwinding(tmp_path):
    g = NodeGraph()
    image = g.input("image", np.zeros((1, 64, 28, 28), np.float32))
    filters = np.random.default_rng(0).normal(size=(64, 64, 3, 3)).astype(np.float32)
    g("Relu", g("Add", g("Conv", image, filters, filters[:, 0, 0, 0], pads=[1] * 4), image))
    tensorkiln.compile(g.model(), tmp_path / "model.o", target="armv7")
    assert " t __aeabi_unwind_cpp_pr1" in output_of("llvm-nm-22", tmp_path / "model.o")


def test_an_object_says_that_its_arena_or_its_cpu_is_too_small(tmp_path):
    build(tmp_path, "model.o", "aarch64+dotprod")
    done = run_without_system(tmp_path, "aarch64+dotprod", "-DARENA_BYTES=40000")
    assert done.returncode == 1 and b"out of memory: cannot allocate" in done.stderr
    done = run_without_system(tmp_path, "aarch64+dotprod", emulator_flags=["-cpu", "cortex-a53"])
    assert done.returncode == 1 and b"lacks dotprod" in done.stderr


@pytest.mark.parametrize("name", ["model.so", "model.a"])
@pytest.mark.parametrize("architecture", ["x86_64", "aarch64"])
def test_a_musl_library_runs_under_musls_loader(tmp_path, architecture, name):
    triple = f"{architecture}-linux-musl"
    expected = build(tmp_path, name, triple)
    libraries, is_native = Path("/usr/lib", triple), architecture == "x86_64"
    linking = ["-static"] if name.endswith(".a") else [f"-Wl,--dynamic-linker=/lib/ld-musl-{architecture}.so.1"]
    # qemu cannot start a thread after a fork.
    flags = ["-nostdlib", "-nostdlibinc", f"-isystem/usr/include/{triple}", *linking, *["-DFORKS"] * is_native]
    # musl's printf computes in long double, which aarch64 has only in software.
    builtins = output_of("clang-22", f"--target={architecture}-linux-gnu", "-print-libgcc-file-name").strip()
    files = [libraries / "Scrt1.o", PROGRAMS / "forking_program.c", tmp_path / name, f"-L{libraries}", "-lc", builtins]
    clang(tmp_path, triple, *flags, *files)
    results = subprocess.check_output([*["qemu-aarch64"] * (not is_native), tmp_path / "a.out"])
    np.testing.assert_allclose(np.frombuffer(results, np.float32).reshape(2, -1), [expected] * 2, rtol=1e-5)
    assert b"GLIBC" not in (tmp_path / name).read_bytes()


@pytest.mark.parametrize(("target", "on"), [("x86_64-linux-musl", None), ("aarch64-linux-musl", "qemu")])
def test_a_musl_library_can_be_checked_where_there_is_glibc(tmp_path, target, on):
    expected = build(tmp_path, "model.so", target)
    [result] = tensorkiln.load(tmp_path / "model.so", threads=2, on=on).run({"image": network()[1]}).values()
    np.testing.assert_allclose(result.ravel(), expected, rtol=1e-5)


@pytest.mark.parametrize("cpu", ["cortex-a8", "cortex-a7"])
def test_armv7_runs_on_cores_with_and_without_vfp4(tmp_path, monkeypatch, cpu):
    monkeypatch.setenv("QEMU_CPU", cpu)
    expected = build(tmp_path, "model.so", "armv7")
    [result] = tensorkiln.load(tmp_path / "model.so", threads=2, on="qemu").run({"image": network()[1]}).values()
    np.testing.assert_allclose(result.ravel(), expected, rtol=1e-5)
    code = output_of("llvm-objdump-22", "-d", "--mattr=+neon", tmp_path / "model.so")
    assert len(re.findall(r"vmla\.f32\s+q\d+, q\d+, d\d+\[[01]\]", code)) > 50


def test_an_armv7_tile_keeps_its_sums_in_registers(tmp_path):
    model = small_models.parse(
        "(float[64, 256] x) => (float[64, 64] y) { y = MatMul(x, w) }", w=np.eye(256, 64, dtype="f") / 3
    )
    tensorkiln.compile(model, tmp_path / "model.so", target="armv7")
    code = output_of("llvm-objdump-22", "-d", "--mattr=+neon", tmp_path / "model.so")
    [tile] = [block for block in re.split(r"\tb(?:ne|eq|lo)\t", code) if block.count("vmla.f32\tq") >= 32]
    assert not re.search(r"\bvst", tile[tile.index("vmla.f32\tq") :])


@pytest.mark.parametrize("dtype", [np.float64, np.int64])
def test_armv7_interleaves_64_bit_elements(dtype):
    g = NodeGraph()
    for count in (2, 3, 4):
        x = g.input(f"x{count}", np.random.default_rng(count).permutation(8 * count).reshape(4, 2, count).astype(dtype))
        g("ArgMax", x, axis=0)
        g("ReduceMax", x, np.array([0]))
        g("Transpose", x, perm=[2, 1, 0])
    results = tensorkiln.compile(g.model(), target="armv7").run(g.feeds).values()
    expected = onnxruntime.InferenceSession(g.model().SerializeToString()).run(None, g.feeds)
    for got, want in zip(results, expected, strict=True):
        np.testing.assert_array_equal(got, want)


def test_armv7_rounds_vectors_of_three_to_float16():
    g = NodeGraph()
    x = g.input("x", np.random.default_rng(0).normal(size=(2, 3, 4, 4)).astype(np.float16), ["n", 3, 4, 4])
    g("AveragePool", x, kernel_shape=[2, 2], pads=[1, 0, 0, 0])
    g("Softmax", x, axis=1)
    results = tensorkiln.compile(g.model(), target="armv7").run(g.feeds).values()
    for got, want in zip(results, g.run().values(), strict=True):
        np.testing.assert_allclose(got, want, atol=2e-3)


def test_armv7_rounds_every_float():
    x = np.array([-np.inf, -3e9, -8388607.5, -2.5, -0.2, -0.0, 0.5, 1.5, 8388609, 1e30, np.inf, np.nan])
    g = NodeGraph()
    for name in ("float32", "float64"):
        g("Round", g.input(name, x.astype(name)))
    for got in tensorkiln.compile(g.model(), target="armv7").run(g.feeds).values():
        assert got.tobytes() == np.round(x.astype(got.dtype)).tobytes()


def test_armv7_keeps_denormals_outside_sums_of_products():
    values = np.float32([1e-40, -1e-40, 3e-40, -2e-39, 0, -0.0, 1e-20, 1.3e-38, -1.2e-38, -92, 1, np.nan, -np.inf])
    g = NodeGraph()
    x, y = (g.input(name, grid) for name, grid in zip("xy", np.meshgrid(values, values), strict=True))
    for operator in ("Add", "Sub", "Mul", "Div", "Max", "Min", "Less", "LessOrEqual", "Equal", "PRelu"):
        g(operator, x, y)
    for operator in ("Relu", "LeakyRelu", "Sign", "Exp", "Sigmoid", "Tanh", "Erf", "Ceil", "Floor", "Softsign", "Sin"):
        g(operator, x)
    small = g.input("small", np.random.default_rng(0).normal(size=(2, 8, 8, 8)).astype(np.float32) * np.float32(1e-40))
    for operator in ("ReduceSum", "ReduceMax", "ReduceMin", "ReduceMean"):
        for axis in (1, 3):
            g(operator, small, np.array([axis]))
    g("ArgMax", small, axis=1)
    for operator in ("MaxPool", "AveragePool"):
        g(operator, small, kernel_shape=[2, 2])
    g("MatMul", g("Exp", small), np.full((8, 8), 1e-40, np.float32))
    g("Add", g("Relu", g("MatMul", g("Exp", small), -np.ones((8, 8), np.float32))), small)
    g("Sigmoid", g("MatMul", g("Exp", small), np.full((8, 8), -11.5, np.float32)))
    results = tensorkiln.compile(g.model(), target="armv7").run(g.feeds)
    for name, want in g.run().items():
        np.testing.assert_allclose(results[name], want, rtol=1e-4, atol=3e-45, err_msg=name)


@pytest.mark.parametrize("words", [["check"], ["bench"], ["compile", "-o", "model.so", "--verify"]])
def test_a_command_says_where_another_platforms_model_runs(tmp_path, words):
    onnx.save(small_models.scaler(2), tmp_path / "model.onnx")
    command = [ROOT / "build/kiln", *words, "model.onnx", "--target", "armv7"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 1 and re.search("error: the model was compiled for armv7.*\n.*--on qemu", done.stderr)


def test_another_platforms_library_is_inspected_where_it_runs(tmp_path):
    tensorkiln.compile(small_models.scaler(2), tmp_path / "model.so", target="armv7")
    assert "targets: armv7" in output_of(ROOT / "build/kiln", "inspect", tmp_path / "model.so", "--on", "qemu")


def test_armv7_says_that_a_cpu_lacks_neon(tmp_path, monkeypatch):
    monkeypatch.setenv("QEMU_CPU", "cortex-a9,neon=off")
    tensorkiln.compile(small_models.scaler(2), tmp_path / "model.so", target="armv7")
    with pytest.raises(tensorkiln.Error, match="lacks NEON"):
        tensorkiln.load(tmp_path / "model.so", on="qemu")


def test_an_armv7_archive_links_into_a_program(tmp_path):
    expected = build(tmp_path, "model.a", "armv7")
    clang(tmp_path, "armv7-linux-gnueabihf", "-static", PROGRAMS / "forking_program.c", "model.a", "-lm", "-pthread")
    results = subprocess.check_output(["qemu-arm", tmp_path / "a.out"])
    np.testing.assert_allclose(np.frombuffer(results, np.float32).reshape(2, -1), [expected] * 2, rtol=1e-5)


def test_tuning_under_qemu_warns_and_gives_a_log_that_compiles(tmp_path):
    onnx.save(network()[0], tmp_path / "model.onnx")
    common = ["model.onnx", "--target", "armv7", "--tuning-log", "log.jsonl"]
    command = [ROOT / "build/kiln", "tune", *common, "--on", "qemu", "--trials", "2"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0 and "say nothing about hardware" in done.stderr, done.stderr
    entries = [json.loads(line) for line in (tmp_path / "log.jsonl").read_text().splitlines()]
    assert {(entry["target"], entry["cpu"].split()[0]) for entry in entries if "cpu" in entry} == {("armv7", "qemu")}
    subprocess.run([ROOT / "build/kiln", "compile", *common, "-o", "model.so"], cwd=tmp_path, check=True)


@pytest.mark.parametrize(
    "signature",
    [
        "(float[600000000] x) => (float[1] y) { y = ReduceSum(x) }",
        """(float[30000, 1] x) => (float[?] y) {
            t = Transpose(x)  p = MatMul(x, t)  s = Softmax(p)  y = ReduceSum<keepdims=0>(s, axes) }""",
    ],
)
def test_a_model_too_large_for_32_bits_is_refused_with_its_size(tmp_path, signature):
    model = small_models.parse(signature, axes=np.array([0]))
    with pytest.raises(tensorkiln.Error, match=r"needs [2-9],\d\d\d,\d\d\d,\d\d\d bytes, and armv7 has"):
        tensorkiln.compile(model, tmp_path / "model.so", target="armv7")
    assert not list(tmp_path.iterdir())


def test_a_run_too_large_for_32_bits_is_out_of_memory(tmp_path):
    # 2^32 bytes and a little, which a narrowed size would take for a little.
    model = small_models.parse("(int64[1] n) => (float[?] y) { y = Expand(one, n) }", one=np.ones(1, np.float32))
    tensorkiln.compile(model, tmp_path / "model.so", target="armv7")
    loaded = tensorkiln.load(tmp_path / "model.so", on="qemu")
    with pytest.raises(tensorkiln.Error, match="cannot allocate 4294967360 bytes"):
        loaded.run({"n": np.array([2**30 + 16])})
    assert loaded.run({"n": np.array([2])})["y"].tolist() == [1, 1]


def test_an_android_library_has_16_kb_pages_and_bionics_names(tmp_path):
    build(tmp_path, "libmodel.so", "aarch64-android")
    headers = output_of("llvm-readelf-22", "-lWd", "--version-info", tmp_path / "libmodel.so")
    assert {line.split()[-1] for line in headers.splitlines() if " LOAD " in line} == {"0x4000"}
    assert set(re.findall(r"\[(\S+\.so\S*)\]", headers)) == {"libc.so", "libm.so", "libmodel.so"}
    assert "GLIBC" not in headers and "TEXTREL" not in headers
    imports = set(output_of("llvm-nm-22", "-Du", "-j", tmp_path / "libmodel.so").split())
    assert {"pthread_create", "pow"} <= imports and not imports & {"bcmp", "__errno_location"}
    assert not re.search(r"\b[wx]18\b", output_of("llvm-objdump-22", "-d", tmp_path / "libmodel.so"))
    with pytest.raises(tensorkiln.Error, match="compiled for aarch64-android"):
        tensorkiln.load(tmp_path / "libmodel.so", on="qemu")


def test_a_dylib_is_signed_over_every_page_and_needs_only_libsystem(tmp_path):
    build(tmp_path, "model.dylib", "aarch64-macos")
    dump = output_of("llvm-objdump-22", "--macho", "--private-headers", "--exports-trie", tmp_path / "model.dylib")
    assert re.findall(r" name (\S+)", dump) == ["@rpath/model.dylib", "/usr/lib/libSystem.B.dylib"]
    exports = re.findall(r"^0x\w+ +(\S+)", dump, re.MULTILINE)
    assert "_kiln_run" in exports and all(re.match("_kiln_(?!export)", name) for name in exports)

    data = (tmp_path / "model.dylib").read_bytes()
    signature = int(re.search(r"LC_CODE_SIGNATURE\s+cmdsize \d+\s+dataoff (\d+)", dump)[1])
    directory = signature + struct.unpack_from(">I", data, signature + 16)[0]
    magic, _, _, flags, hashes, name, _, count, covered = struct.unpack_from(">9I", data, directory)
    assert (magic, flags & 2, covered) == (0xFADE0C02, 2, signature)
    assert data[directory + name :].startswith(b"model.dylib\0")
    pages = [data[start : min(start + 4096, covered)] for start in range(0, covered, 4096)]
    assert data[directory + hashes :][: 32 * count] == b"".join(hashlib.sha256(page).digest() for page in pages)
    with pytest.raises(tensorkiln.Error, match="compiled for aarch64-macos"):
        tensorkiln.load(tmp_path / "model.dylib")


def test_a_dylib_holds_its_weights_where_its_code_looks(tmp_path):
    weights = np.random.default_rng(0).normal(size=(5000, 3)).astype(np.float32)
    model = small_models.parse("(float[3] x) => (float[5000, 3] y) { y = Add(x, w) }", w=weights)
    tensorkiln.compile(model, tmp_path / "model.dylib", target="aarch64-macos")
    dump = output_of("llvm-objdump-22", "--macho", "--private-headers", tmp_path / "model.dylib")
    address, offset = re.search(r"segname __WEIGHTS\s+addr (\w+)\s+size \w+\s+offset (\d+)", dump).groups()
    data = (tmp_path / "model.dylib").read_bytes()
    assert data[int(offset) :].startswith(weights.tobytes())
    assert struct.pack("<Q", int(address, 16)) in data[0x4000 : int(offset)]


@pytest.mark.parametrize(
    ("target", "name", "message"),
    [
        ("native", "model.dll", r"promises a library for x86_64-windows.*\n.*ends in \.so"),
        ("wasm32", "model.SO", r"the target is wasm32\n.*ends in \.wasm"),
        ("x86_64-windows", "model.dylib", r"ends in \.dll"),
        ("x86_64-windows", "model", r"has the extension \.dll"),
        ("wasm32", "model.js", r"has the extension \.wasm"),
        ("aarch64-macos", "model.a", r"ends in \.dylib"),
        ("cuda", "model.o", "uses no system"),
        ("aarch64-android+opencl", "model.so", "cannot use opencl"),
        (["x86_64-windows", "x86-64-v3"], "model.dll", "name it in every target"),
    ],
)
def test_a_suffix_or_a_device_that_does_not_suit_the_target_is_refused(tmp_path, target, name, message):
    with pytest.raises(tensorkiln.Error, match=message):
        tensorkiln.compile(small_models.scaler(2), tmp_path / name, target=target)
    assert not list(tmp_path.iterdir())
