"""How a library finds, shares and uses a GPU: on PoCL for OpenCL, and on the simulator for CUDA."""

import contextlib
import ctypes
import os
import pickle
import re
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import pytest
from numpy.typing import NDArray

import command
import small_models
import tensorkiln
from cuda_simulator import FOLDER as SIMULATOR
from cuda_simulator import CudaSimulator, Driver
from small_models import parse

SOURCES = Path(__file__).parent / "c"
CUDA_HEADERS = Path("/usr/local/cuda/include")
STRICT = ["-Wall", "-Wextra", "-Werror"]
APIS = ["opencl", "cuda"]
CHECKS = [
    (api, check)
    for check in re.findall(r"^  RUN_IF_NAMED\((\w+)\)", (SOURCES / "gpu_checks.c").read_text(), re.MULTILINE)
    for api in APIS
    if check.split("_")[0] == api or check.split("_")[0] not in APIS
]
RAMP = np.arange(64, dtype=np.float32)
NET = parse("(float[64] x) => (float[64] y) { p = Mul(x, w) y = Relu(p) }", w=RAMP - 8)
NET_OF_RAMP = np.maximum(RAMP * (RAMP - 8), 0)
SQUARE = RAMP[:16].reshape(4, 4) % 3 - 1
MODELS = {
    "net": NET,
    "add": small_models.adder(),
    "top": parse("(float[64] x) => (float[4] y) { y, at = TopK(x, k) }", k=np.array([4])),
    "pick": parse("(float[64] x, int64[1] at) => (float[1] y) { twice = Add(x, x) y = Gather(twice, at) }"),
    "tiles": parse(
        "(float[64] x, int64[1] counts) => (float[m] y) { a = Add(x, x) b = Tile(a, counts) y = Add(b, b) }"
    ),
}


def call(*arguments: str | Path, **environment: str) -> str:
    done = subprocess.run(arguments, capture_output=True, text=True, timeout=600, env=os.environ | environment)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def refusal(library: Path, gpu: int = 0, /, **environment: str) -> str:
    """The error from loading it in a new process, since a driver reads its settings once."""
    code = (
        f"import sys, tensorkiln\ntry: tensorkiln.load(sys.argv[1], gpu={gpu})\nexcept tensorkiln.Error as e: print(e)"
    )
    return call(sys.executable, "-c", code, library, **environment)


def check_runs_as_net(library: Path, **environment: str) -> None:
    code = "import sys, tensorkiln; print(*tensorkiln.load(sys.argv[1]).run({'x': list(range(64))})['y'])"
    printed = call(sys.executable, "-c", code, library, **environment)
    assert [float(word) for word in printed.split()] == NET_OF_RAMP.tolist()


@pytest.fixture(scope="module")
def built(tmp_path_factory: pytest.TempPathFactory) -> Path:
    """Has a folder for each API, with the libraries and the program of checks."""
    root = tmp_path_factory.mktemp("gpu_runtime")
    for api, flags in {"opencl": ["-l:libOpenCL.so.1"], "cuda": ["-DCUDA", str(SIMULATOR / "libcuda.so.1")]}.items():
        folder = root / api
        folder.mkdir()
        for prefix, model in MODELS.items():
            tensorkiln.compile(model, folder / f"{prefix}.so", prefix=prefix, target=api)
        sources = [SOURCES / "gpu_checks.c", *folder.glob("*.so")]
        call("clang-22", *STRICT, "-I", folder, *sources, *flags, "-pthread", "-o", folder / "checks")
    return root


@pytest.fixture
def without_cuda_driver() -> None:
    probe = subprocess.run([sys.executable, "-c", "import ctypes; ctypes.CDLL('libcuda.so.1')"], capture_output=True)
    if probe.returncode == 0:
        pytest.skip("this machine has NVIDIA's driver")


@pytest.mark.parametrize(("api", "check"), CHECKS)
def test_abi(built: Path, cuda_simulator: CudaSimulator, api: str, check: str) -> None:
    call(built / api / "checks", check, **cuda_simulator.environment(devices=2, memory=1 << 20))


def test_the_declarations_agree_with_cuda_h() -> None:
    if not (CUDA_HEADERS / "cuda.h").exists():
        pytest.skip("the CUDA toolkit is not installed")
    folders = ["-I", str(command.ROOT / "src"), "-isystem", str(CUDA_HEADERS)]
    call("clang++-22", "-std=c++20", "-fsyntax-only", *folders, SOURCES / "cuda_api_check.cc")


def test_a_library_holds_only_the_code_for_its_own_api(built: Path, tmp_path: Path) -> None:
    tensorkiln.compile(NET, tmp_path / "net.so")
    for folder, marks in {tmp_path: set(), built / "cuda": {b"cuInit"}, built / "opencl": {b"clFinish"}}.items():
        image = (folder / "net.so").read_bytes()
        assert {mark for mark in (b"cuInit", b"clFinish") if mark in image} == marks
        assert (b"out of GPU memory" in image) == bool(marks)
        needed = set(re.findall(r"NEEDED.*\[(.*)\]", call("readelf", "--dynamic", folder / "net.so")))
        assert needed - {"libc.so.6", "libm.so.6", "libpthread.so.0"} == ({"libdl.so.2"} if marks else set())


def test_a_static_library_uses_the_gpu(tmp_path: Path) -> None:
    tensorkiln.compile(NET, tmp_path / "model.a", target="opencl")
    example, program = command.ROOT / "examples/classify.c", tmp_path / "classify"
    call("clang-22", example, "-I", tmp_path, tmp_path / "model.a", "-lm", "-ldl", "-pthread", "-o", program)
    RAMP.tofile(tmp_path / "x.raw")
    assert call(program, tmp_path / "x.raw") == "class 63, score 3465\n"


@pytest.mark.usefixtures("without_cuda_driver")
def test_a_missing_driver_is_named(built: Path, tmp_path: Path) -> None:
    message = r"compiled for cuda\+sm_\d+, and NVIDIA's driver cannot be loaded\n.*libcuda.so.1.*\n  help: install"
    assert re.search(message, refusal(built / "cuda/net.so"))
    tensorkiln.compile(NET, tmp_path / "jetson.so", target="aarch64+cuda+sm_87")
    with pytest.raises(tensorkiln.Error, match=message):
        tensorkiln.load(tmp_path / "jetson.so", on="qemu")


def test_a_missing_gpu_is_named(built: Path, cuda_simulator: CudaSimulator) -> None:
    assert "NVIDIA's driver finds no GPU" in refusal(built / "cuda/net.so", **cuda_simulator.environment(devices=0))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"sm": 50}, r"compiled for cuda\+sm_52, and .* is only sm_50\n  help: .*opencl"),
        ({"memory": 512}, r"needs \d+ bytes, and .* has 512, of which 512 are free\n  note: \d+ are for weights"),
    ],
)
def test_an_unfit_cuda_gpu_is_refused_and_left_clean(
    built: Path, cuda_simulator: CudaSimulator, settings: dict[str, int], message: str
) -> None:
    assert re.search(message, refusal(built / "cuda/net.so", **cuda_simulator.environment(**settings)))
    assert not any(count for name, count in cuda_simulator.counts().items() if name.startswith(("live", "leaks")))


def test_a_context_leaves_nothing_on_the_gpu(built: Path, cuda_simulator: CudaSimulator) -> None:
    for check in ("sizes_may_change", "a_failed_run_leaves_the_context_usable", "threads_share_a_model"):
        cuda_simulator.run(built / "cuda/checks", check)
        counts = cuda_simulator.counts()
        assert counts["launches"] > 0
        assert not any(count for name, count in counts.items() if name.startswith(("live", "leaks", "errors")))


def run_chain(library: str, lengths: list[int]) -> None:
    model = tensorkiln.load(library)
    for run, length in enumerate(lengths):
        x = np.random.default_rng(run).integers(-9, 9, (length, 4)).astype(np.float32)
        np.testing.assert_array_equal(model.run({"x": x})["y"], x @ np.linalg.matrix_power(SQUARE, 4))


@pytest.mark.parametrize(
    ("lengths", "graphs", "replays"),
    [
        ([9, 9], 0, 0),
        ([9, 8] * 5, 2, 6),
        # The arena moves, and a graph that pointed into the old one would fault.
        ([9, 9, 9, 5000, 9, 9, 9], 2, 2),
        # Other sizes push the first graph out.
        ([40] * 3 + list(range(1, 20)) + [40] * 3, 2, 2),
    ],
)
def test_launches_that_recur_are_replayed_as_a_graph(
    tmp_path: Path, cuda_simulator: CudaSimulator, lengths: list[int], graphs: int, replays: int
) -> None:
    nodes = "a = MatMul(x, w) b = MatMul(a, w) c = MatMul(b, w) y = MatMul(c, w)"
    model = parse(f"(float[n, 4] x) => (float[n, 4] y) {{ {nodes} }}", w=SQUARE)
    tensorkiln.compile(model, tmp_path / "chain.so", target="cuda")
    cuda_simulator.call(run_chain, str(tmp_path / "chain.so"), lengths)
    counts = cuda_simulator.counts()
    assert (counts["graphs"], counts["replays"], counts["launches"]) == (graphs, replays, 4 * (len(lengths) - replays))
    assert not any(count for name, count in counts.items() if name.startswith(("live", "leaks", "errors")))


def test_a_gpu_or_driver_that_is_too_old_is_refused(tmp_path: Path, cuda_simulator: CudaSimulator) -> None:
    library = tmp_path / "model.so"
    tensorkiln.compile(NET, library, target="cuda+sm_90")
    assert re.search(r"only sm_86\n  help: .*no sm_NN", refusal(library, **cuda_simulator.environment(sm=86)))
    message = r"for CUDA 11\.4, cannot compile .*UNSUPPORTED_PTX_VERSION(.|\n)*help: update the driver"
    assert re.search(message, refusal(library, **cuda_simulator.environment(version=11040)))


@pytest.mark.parametrize(("api", "word"), [("opencl", b"get_local_id"), ("cuda", b"ld.param")])
def test_code_that_does_not_compile_gives_the_log(
    built: Path, tmp_path: Path, cuda_simulator: CudaSimulator, api: str, word: bytes
) -> None:
    (tmp_path / "net.so").write_bytes((built / api / "net.so").read_bytes().replace(word, b"zzz" + word[3:]))
    text = refusal(tmp_path / "net.so", **cuda_simulator.environment())
    assert re.search(r"cannot compile the model's code .*\n  note: (.|\n)*zzz(.|\n)*help:", text)


def test_an_unfit_opencl_device_is_refused(built: Path, tmp_path: Path) -> None:
    library = built / "opencl/net.so"
    assert "OpenCL finds no device" in refusal(library, OCL_ICD_VENDORS=str(tmp_path))
    assert re.search(r"no GPU 9: OpenCL finds \d\n  help: choose 0 \(\w", refusal(library, 9))

    tensorkiln.compile(small_models.scaler(2, size=200_000_000), tmp_path / "large.so", target="opencl")
    message = r"needs 16\d{8} bytes, and .* has 1073741824\n.* 16\d{8} for inputs.*\n.* 800000000 must be one block"
    assert re.search(message, refusal(tmp_path / "large.so", POCL_MEMORY_LIMIT="1"))


def test_the_gpu_is_used_beside_the_oldest_cpu_of_the_library(tmp_path: Path) -> None:
    tensorkiln.compile(NET, tmp_path / "model.so", target=["cuda", "x86-64-v2"])
    assert command.report("inspect", tmp_path / "model.so")["targets"] == "x86-64-v2+cuda+sm_52, x86-64-v2"


def test_the_last_driver_for_the_oldest_jetsons_will_do(tmp_path: Path, cuda_simulator: CudaSimulator) -> None:
    newer = b"cuDevicePrimaryCtxRelease_v2"
    (tmp_path / "libcuda.so.1").write_bytes((SIMULATOR / "libcuda.so.1").read_bytes().replace(newer, newer.upper()))
    for sm in (53, 62):
        tensorkiln.compile(NET, tmp_path / "net.so", target=f"cuda+sm_{sm}")
        environment = cuda_simulator.environment(sm=sm, version=10020) | {"LD_LIBRARY_PATH": str(tmp_path)}
        check_runs_as_net(tmp_path / "net.so", **environment)
        assert not any(count for name, count in cuda_simulator.counts().items() if name.startswith(("live", "leaks")))


def test_a_library_with_cpu_code_does_without_a_gpu(tmp_path: Path, cuda_simulator: CudaSimulator) -> None:
    library = tmp_path / "model.so"
    tensorkiln.compile(NET, library, target=["x86-64-v2", "cuda"])
    check_runs_as_net(library, **cuda_simulator.environment(devices=0))
    for sm, launches in {50: 0, 90: 1}.items():
        check_runs_as_net(library, **cuda_simulator.environment(sm=sm))
        assert cuda_simulator.counts()["launches"] == launches
    assert "there is no GPU 1" in refusal(library, 1, **cuda_simulator.environment())
    assert "out of GPU memory" in refusal(library, **cuda_simulator.environment(memory=256))


def test_a_context_names_its_gpu_and_the_commands_tell_of_a_fallback(
    tmp_path: Path, cuda_simulator: CudaSimulator
) -> None:
    library, source = tmp_path / "model.so", tmp_path / "model.onnx"
    source.write_bytes(NET.SerializeToString())
    assert tensorkiln.compile(NET).gpu_name is None
    tensorkiln.compile(NET, library, target=["x86-64-v2", "cuda"])
    ask = f"import tensorkiln; print(tensorkiln.load({str(library)!r}).gpu_name)"
    name = cuda_simulator.python(ask).stdout.strip()
    assert "simulat" in name.lower() and cuda_simulator.python(ask, devices=0).stdout == "None\n"
    assert (
        f"{name} and 1 thread" in cuda_simulator.run(command.KILN, "bench", library, "--threads=1", "--runs=1").stdout
    )
    for words in (["bench", library, "--runs=1"], ["check", source, "--target=x86-64-v2", "--target=cuda"]):
        assert "runs on the CPU" in cuda_simulator.run(command.KILN, *words, devices=0).stderr
        assert "runs on the CPU" not in cuda_simulator.run(command.KILN, *words).stderr


def test_memory_needed_does_not_open_the_gpu(built: Path) -> None:
    code = (
        f"import ctypes; assert ctypes.CDLL({str(built / 'opencl/net.so')!r}).net_memory_needed(None, None, 0) > 0\n"
        "print(open('/proc/self/maps').read())"
    )
    assert "libOpenCL" not in call(sys.executable, "-c", code)


def test_a_model_runs_on_another_machines_gpu(built: Path, ssh_host: str) -> None:
    model = tensorkiln.load(built / "opencl/net.so", on=ssh_host)
    np.testing.assert_array_equal(model.run({"x": RAMP})["y"], NET_OF_RAMP)
    with pytest.raises(tensorkiln.Error, match="there is no GPU 9"):
        tensorkiln.load(built / "opencl/net.so", on=ssh_host, gpu=9)


@pytest.mark.parametrize("gpu", [-1, "0", 1.0, True, 2**40])
def test_a_gpu_is_a_number(gpu: Any) -> None:
    with pytest.raises(tensorkiln.Error, match="gpu must be the number of a GPU"):
        tensorkiln.load("model.so", gpu=gpu)


class CudaArray:
    """Exports a NumPy array's description with an address on a GPU, and like PyTorch's refuses to become an array."""

    def __init__(self, like: NDArray[Any], address: int, device: int = 0) -> None:
        self.like, self.address, self.device = like, address, device
        self.streams: list[int | None] = []

    def __array__(self, *arguments: object, **options: object) -> NDArray[Any]:
        raise TypeError("copy it to the host first")

    def __dlpack_device__(self) -> tuple[int, int]:
        return 2, self.device

    def __dlpack__(self, *, stream: int | None = None) -> object:
        self.streams.append(stream)
        capsule = self.like.__dlpack__()
        get_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
        tensor = get_pointer(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor")
        (ctypes.c_uint64 * 2).from_address(tensor)[:] = [self.address, 2 | self.device << 32]
        return capsule


def run_on_cuda_arrays(folder: str) -> None:
    model = pickle.loads(pickle.dumps(tensorkiln.load(f"{folder}/net.so", gpu=1)))
    with Driver(1) as driver:
        x = CudaArray(RAMP.copy(), driver.upload(RAMP), device=1)
        references = sys.getrefcount(x.like)
        np.testing.assert_array_equal(model.run({"x": x})["y"], NET_OF_RAMP)
        assert x.streams == [1] and sys.getrefcount(x.like) == references
        assert driver.count("copies") == 0

        # A kernel could read on to the next multiple of 16 bytes.
        rows = RAMP[:3].reshape(1, 3)
        feeds = {"a": CudaArray(rows, driver.upload(rows), device=1), "b": rows}
        np.testing.assert_array_equal(tensorkiln.load(f"{folder}/add.so", gpu=1).run(feeds)["sum"], 2 * rows)
        assert driver.count("copies") == 1

        for like, device, message in [
            (RAMP.astype(np.int32), 1, r"must be float32\[64\], but is int32\[64\]"),
            (np.zeros(128, np.float32)[::2], 1, "not dense"),
            (RAMP, 0, "is on GPU 0, and the model runs on GPU 1"),
        ]:
            with pytest.raises(tensorkiln.Error, match=message):
                model.run({"x": CudaArray(like, x.address, device)})


def test_python_takes_cuda_tensors(built: Path, cuda_simulator: CudaSimulator) -> None:
    cuda_simulator.call(run_on_cuda_arrays, str(built / "cuda"), devices=2)


def run_on_a_gpu_that_is_not_current(folder: str) -> None:
    current = [0]

    class Tensor(CudaArray):
        """Like PyTorch's, it exports itself only from the current GPU."""

        def __dlpack__(self, *, stream: int | None = None) -> object:
            if self.device != current[-1]:
                raise BufferError("it is on another GPU")
            return super().__dlpack__(stream=stream)

    @contextlib.contextmanager
    def device(number: int) -> Iterator[None]:
        current.append(number)
        yield
        current.pop()

    torch: Any = SimpleNamespace(Tensor=Tensor, cuda=SimpleNamespace(device=device))
    sys.modules["torch"] = torch
    with Driver(1) as driver:
        x = Tensor(RAMP.copy(), driver.upload(RAMP), device=1)
        np.testing.assert_array_equal(tensorkiln.load(f"{folder}/net.so", gpu=1).run({"x": x})["y"], NET_OF_RAMP)
    assert current == [0]


def test_python_takes_a_tensor_of_the_second_gpu(built: Path, cuda_simulator: CudaSimulator) -> None:
    cuda_simulator.call(run_on_a_gpu_that_is_not_current, str(built / "cuda"), devices=2)


def test_a_model_for_the_cpu_takes_a_cuda_tensor_only_if_that_copies_itself() -> None:
    class CopyingArray(CudaArray):
        def __array__(self, *arguments: object, **options: object) -> NDArray[Any]:
            return self.like

    model = tensorkiln.compile(NET)
    np.testing.assert_array_equal(model.run({"x": CopyingArray(RAMP, 256)})["y"], NET_OF_RAMP)
    with pytest.raises(tensorkiln.Error, match='input "x" is on a GPU, and must be in CPU memory'):
        model.run({"x": CudaArray(RAMP, 256)})
