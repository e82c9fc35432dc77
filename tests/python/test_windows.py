"""Libraries for Windows, under Wine."""

import os
import re
import shutil
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import pytest

import small_models
import tensorkiln
from command import ROOT, report, run, saved
from test_generate import feeds_for
from test_platforms import PROGRAMS, build, network, output_of
from tiny_decoder import assert_greedy, decoder, some_text

TARGET = "x86_64-windows+x86-64-v3"
GCC = "x86_64-w64-mingw32-gcc"


@pytest.fixture(autouse=True)
def temporary(tmp_path, monkeypatch):
    (tmp_path / "tmp é").mkdir()
    monkeypatch.setenv("TMPDIR", str(tmp_path / "tmp é"))
    monkeypatch.delenv("WINEPREFIX", raising=False)
    monkeypatch.chdir(tmp_path)
    return tmp_path / "tmp é"


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder = tmp_path_factory.mktemp("windows")
    return folder, build(folder, "model.dll", "x86_64-windows")


def wine(program):
    """With an empty prefix, as src/remote/wine.cc explains."""
    Path("prefix").mkdir(exist_ok=True)
    settings = {"WINEPREFIX": os.path.abspath("prefix"), "WINEBOOTSTRAPMODE": "1", "WINEDEBUG": "-all"}
    settings["WINEDLLOVERRIDES"] = "wineboot.exe,winedbg.exe="
    return subprocess.run(["wine", program], env=os.environ | settings, stdout=subprocess.PIPE, check=True).stdout


def test_a_model_runs_on_any_number_of_threads(built):
    folder, want = built
    for threads in (None, 1, 3):
        (got,) = tensorkiln.load(folder / "model.dll", threads=threads, on="wine").run({"image": network()[1]}).values()
        np.testing.assert_allclose(got.ravel(), want, rtol=1e-4)


@pytest.mark.parametrize(
    "command",
    [
        [GCC, "model.lib"],
        [GCC, "-DLOADS"],
        ["clang-22", "--target=x86_64-w64-mingw32", "-fuse-ld=lld-22", "model.lib"],
    ],
    ids=["gnu-ld", "load-and-free", "lld"],
)
def test_a_c_program_calls_it(built, command):
    folder, want = built
    shutil.copytree(folder, ".", dirs_exist_ok=True)
    subprocess.run([command[0], "-I.", PROGRAMS / "windows_program.c", *command[1:], "-o", "main.exe"], check=True)
    np.testing.assert_allclose(np.frombuffer(wine("main.exe"), np.float32), want, rtol=1e-4)


@pytest.mark.parametrize("language", ["/TC", "/TP"])
def test_the_header_and_import_library_suit_microsoft_s_conventions(language):
    tensorkiln.compile(small_models.adder(), "my model.v2.dll", target=TARGET, prefix="net")
    source = (
        '#include "my model.v2.h"\nint start(void) { return net_describe()->inputs.tensor_count - net_input_count; }'
    )
    Path("main.c").write_text(source.replace("int start", '#ifdef __cplusplus\nextern "C"\n#endif\nint start'))
    flags = ["--target=x86_64-pc-windows-msvc", "/c", "/W4", "/WX", "/Zl", "/clang:-ffreestanding", language]
    subprocess.run(["clang-cl-22", *flags, "main.c"], check=True)
    subprocess.run(
        ["lld-link-22", "/WX", "/entry:start", "/subsystem:console", "main.obj", "my model.v2.lib"], check=True
    )
    assert "my model.v2.dll" in output_of("llvm-readobj-22", "--coff-imports", "main.exe")
    wine("main.exe")


def test_it_asks_for_protection_and_only_for_what_windows_has(built):
    text = output_of("llvm-readobj-22", "--file-headers", "--coff-imports", built[0] / "model.dll")
    for flag in ("DYNAMIC_BASE", "HIGH_ENTROPY_VA", "NX_COMPAT"):
        assert f"IMAGE_DLL_CHARACTERISTICS_{flag}" in text
    # MinGW's import libraries list what Windows exports.
    lists = {"kernel32": "kernel32", "ucrtbase": "ucrtbase", "api-ms-win-core-synch-l1-2-0": "synchronization"}
    assert set(re.findall(r"Import \{\s+Name: (\S+)\.dll", text)) == lists.keys()
    for dll, library in lists.items():
        known = output_of("llvm-nm-22", output_of(GCC, f"-print-file-name=lib{library}.a").strip())
        allowed = (ROOT / f"build/src/codegen/{dll}.def").read_text().partition("EXPORTS")[2].split()
        assert allowed
        assert not set(allowed) - set(re.findall(r" I __imp_(\S+)", known))


@pytest.mark.parametrize("dtype", ["float", "double"])
def test_the_functions_of_c_are_there(dtype):
    graph = f"""({dtype}[9] x) => ({dtype}[9] y) {{
      s = Sin(x) c = Cos(x) t = Tan(x) a = Atanh(x) p = Pow(x, s) m = Mod<fmod = 1>(t, c) r = Round(t)
      y = Sum(s, c, a, p, m, r)
    }}"""
    tensorkiln.compile(small_models.parse(graph), "math.dll", target="x86_64-windows+x86-64-v2")
    x = np.linspace(0.1, 0.9, 9, dtype={"float": np.float32, "double": np.float64}[dtype])
    s, c, t = np.sin(x), np.cos(x), np.tan(x)
    want = s + c + np.arctanh(x) + x**s + np.fmod(t, c) + np.round(t)
    got = tensorkiln.load("math.dll", on="wine").run({"x": x})["y"]
    np.testing.assert_allclose(got, want, rtol=100 * np.finfo(x.dtype).eps)


def test_weights_that_no_dll_holds_are_refused_with_their_size():
    model = small_models.parse("(int64[1] i) => (float[1] y) { y = Gather(table, i) }")
    table = model.graph.initializer.add(name="table", dims=[480_000_000], data_type=onnx.TensorProto.FLOAT)
    table.data_location = onnx.TensorProto.EXTERNAL
    table.external_data.add(key="location", value="table.bin")
    with open("table.bin", "wb") as file:
        file.truncate(1_920_000_000)
    with pytest.raises(tensorkiln.Error, match=r"weights take 1,920,000,\d+ bytes, .* holds 1,900,000,000"):
        tensorkiln.compile(saved(model), "model.dll", target=TARGET)
    assert not list(Path().glob("model.[dlh]*"))


def test_it_is_reproducible_and_its_import_library_replaces_only_our_own(built):
    for _ in range(2):
        build(Path(), "model.dll", "x86_64-windows")
    for name in ("model.dll", "model.lib"):
        assert Path(name).read_bytes() == (built[0] / name).read_bytes()

    subprocess.run(["llvm-ar-22", "qL", "merged.lib", "model.lib", "model.h"], check=True)
    Path("mine.def").write_text("LIBRARY model.dll\nEXPORTS\nkiln_tensorkiln_api\n")
    subprocess.run(["llvm-dlltool-22", "-m", "i386:x86-64", "-d", "mine.def", "-l", "mine.lib"], check=True)
    for name in ("merged", "mine"):
        before = Path(f"{name}.lib").read_bytes()
        with pytest.raises(tensorkiln.Error, match="cannot write the import library"):
            tensorkiln.compile(small_models.adder(), f"{name}.dll", target=TARGET)
        assert Path(f"{name}.lib").read_bytes() == before
        assert not Path(f"{name}.dll").exists()


def test_it_generates_and_keeps_states():
    tensorkiln.compile(decoder(), "decoder.dll", target=TARGET)
    model, prompt = tensorkiln.load("decoder.dll", on="wine"), some_text(9)
    assert_greedy(prompt, list(model.generate(prompt, 5)), 5)
    stream, feeds = model.stream(), feeds_for(1, 3, 2)
    want = model.run(feeds)
    for name in model.states:
        stream.set(name, feeds.pop(name))
    np.testing.assert_array_equal(stream.step(feeds)["logits"], want["logits"])


def test_the_commands_work_through_wine():
    model = saved(small_models.classifier())
    run("check", model, "--target", TARGET, "--on", "wine")
    run("tune", model, "--on", "wine", "--budget", "3", "--tuning-log", "log.jsonl")
    assert '"cpu":"wine on ' in Path("log.jsonl").read_text()
    run("compile", model, "-o", "model.dll", "--target", TARGET)
    assert report("bench", "model.dll", "--on", "wine", "--runs", "5")["kernels"]


def test_wrong_files_are_refused_before_they_run(built):
    whole = (built[0] / "model.dll").read_bytes()
    Path("foreign.c").write_text("void ExitProcess(int); int DllMain(void) { ExitProcess(1); } int main(void) {}")
    subprocess.run([GCC, "-shared", "foreign.c", "-o", "foreign.dll"], check=True)
    subprocess.run([GCC, "foreign.c", "-o", "program.exe"], check=True)
    faults = {"foreign.dll": "is not a compiled model: it is a DLL that tensorkiln did not make"}
    faults["program.exe"] = "is not a compiled model: it is a program"
    for size in (30, 300, len(whole) - 1):
        Path(f"cut{size}.dll").write_bytes(whole[:size])
        faults[f"cut{size}.dll"] = f"is truncated: it has {size} bytes"
    tensorkiln.compile(small_models.adder(), "linux.so")
    faults["linux.so"] = "was compiled for x86-64, and wine is x86_64-windows"
    for name, fault in faults.items():
        with pytest.raises(tensorkiln.Error, match=f"{name} {fault}"):
            tensorkiln.load(name, on="wine")
    with pytest.raises(tensorkiln.Error, match="--on wine"):
        tensorkiln.load(built[0] / "model.dll")


def test_what_is_missing_is_named(built, monkeypatch):
    monkeypatch.setenv("TMPDIR", "/no/such/folder")
    with pytest.raises(tensorkiln.Error, match=r"(?s)cannot start the runner on wine.*/no/such/folder"):
        tensorkiln.load(built[0] / "model.dll", on="wine")
    monkeypatch.setenv("PATH", "/no/such/folder")
    with pytest.raises(tensorkiln.Error, match=r"(?s)no wine on the PATH.*apt install wine"):
        tensorkiln.load(built[0] / "model.dll", on="wine")


def test_many_start_at_once_quietly_and_leave_nothing(built, temporary):
    with ThreadPoolExecutor(4) as pool:
        results = list(
            pool.map(lambda _: run("bench", built[0] / "model.dll", "--on", "wine", "--runs", "2"), range(4))
        )
    assert [result.stderr for result in results] == [""] * 4
    assert not list(temporary.iterdir())


ENDLESS = """(int64 count) => (float y) {
  zero = Constant<value = float {0}>()
  y = Loop(count, , zero) <body = turn (int64 i, bool go, float x) => (bool again, float next) {
    again = Identity(go)
    next = Cos(x)
  }>
}"""
CLIENT = """
import numpy, tensorkiln
model = tensorkiln.load("endless.dll", on="wine")
for _ in range(2):
    try:
        print("running", flush=True)
        model.run({"count": numpy.array(2**62)})
    except KeyboardInterrupt:
        print(model.run({"count": numpy.array(1)})["y"], flush=True)
"""


def test_ctrl_c_ends_a_run_and_a_killed_client_leaves_nothing(temporary):
    tensorkiln.compile(small_models.parse(ENDLESS), "endless.dll", target=TARGET)
    with subprocess.Popen([sys.executable, "-c", CLIENT], stdout=subprocess.PIPE, start_new_session=True) as client:
        try:
            assert client.stdout.readline() == b"running\n"
            time.sleep(0.3)
            os.killpg(client.pid, signal.SIGINT)  # As a terminal does.
            assert client.stdout.readline() == b"1.0\n"
            assert client.stdout.readline() == b"running\n"
            time.sleep(0.1)
            assert list(temporary.iterdir())
        finally:
            client.kill()
    deadline = time.monotonic() + 30
    while list(temporary.iterdir()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
