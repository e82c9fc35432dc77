"""Shows that the stand-in for NVIDIA's driver computes what a CPU does, and that its checks can fail."""

import ctypes
import itertools
import signal
import subprocess
from pathlib import Path

import numpy as np
import pytest

from cuda_simulator import CudaSimulator, Driver, DriverError

# %at is the thread's own word in the argument, and %own its word in shared memory.
KERNEL = """.version 7.0
.target sm_75
.address_size 64
.visible .entry probe(.param .u64 data) .maxntid 8
{
  .reg .pred %p; .reg .b32 %t, %x; .reg .b64 %at, %own; .shared .align 4 .b8 words[32];
  ld.param.u64 %at, [data]; mov.u64 %own, words; mov.u32 %t, %tid.x; setp.lt.u32 %p, %t, 3;
  mad.wide.u32 %at, %t, 4, %at; mad.wide.u32 %own, %t, 4, %own;
  BODY
  ret;
}
"""
BROADCAST = "st.shared.b32 [%own], %t; bar.sync 0; ld.shared.b32 %x, [words+20]; st.global.b32 [%at], %x;"
WORDS = np.zeros(8, np.int32)


def compare_with_the_cpu(library: str, ptx: str) -> None:
    edges = [
        0,
        1,
        2,
        *(sign * (2**bits + near) % 2**64 for bits in (0, 7, 15, 31, 63) for near in (-1, 0) for sign in (1, -1)),
    ]
    specials = [0.0, -0.0, 0.5, -1.5, 2.5, 1e-40, 1e-310, 3e38, 1e300, 2.0**63, np.inf, -np.inf, np.nan]
    random = np.random.default_rng(0)
    integers = random.integers(0, 2**64, (1000, 2), np.uint64)
    integers[: len(edges) ** 2] = np.array(list(itertools.product(edges, edges)), np.uint64)
    floats = random.normal(size=(1000, 2)) * 10 ** random.uniform(-3, 12, (1000, 2))
    floats[: len(specials) ** 2] = list(itertools.product(specials, specials))

    expected = np.zeros((1000, 320), np.uint64)
    with Driver() as driver:
        arguments = [driver.upload(array) for array in (integers, floats, expected)]
        driver.launch(driver.function(Path(ptx).read_text(), "test"), 10, 100, arguments)
        got = driver.download(arguments[2], expected)
    test_pair = ctypes.CDLL(library).test_pair
    for pair in range(1000):
        test_pair(integers.ctypes, floats.ctypes, expected.ctypes, pair)
    assert expected.any(axis=0).sum() > 250
    assert np.argwhere(got != expected)[:10].tolist() == []


@pytest.mark.parametrize("level", ["-O0", "-O2"])
def test_computes_as_the_cpu_does(cuda_simulator: CudaSimulator, tmp_path: Path, level: str) -> None:
    clang = [
        "clang-22",
        Path(__file__).parent / "c/arithmetic.c",
        "-ffreestanding",
        "-fwrapv",
        "-ffp-contract=off",
        "-fno-math-errno",
    ]
    library, ptx = str(tmp_path / "host.so"), str(tmp_path / "gpu.ptx")
    subprocess.run([*clang, "-shared", "-fPIC", "-lm", "-o", library], check=True)
    subprocess.run([*clang, "--target=nvptx64-nvidia-cuda", "-march=sm_75", level, "-S", "-o", ptx], check=True)
    cuda_simulator.call(compare_with_the_cpu, library, ptx)


def probe(body: str, error: str) -> None:
    with Driver() as driver, pytest.raises(DriverError, match=error):
        data = driver.upload(WORDS)
        driver.launch(driver.function(KERNEL.replace("BODY", body), "probe"), 2, 8, [data])
        driver.download(data, WORDS)


@pytest.mark.parametrize(
    ("body", "error", "message"),
    [
        ("st.global.b32 [%at+4], %t;", "ILLEGAL_ADDRESS", "thread 7 writes 4 bytes out of bounds, at byte 32"),
        ("st.shared.b32 [%own+-4], %t;", "ILLEGAL_ADDRESS", "thread 0 writes 4 bytes out of bounds"),
        ("ld.global.b32 %x, [%own];", "ILLEGAL_ADDRESS", "thread 0 reads 4 bytes out of bounds"),
        ("ld.global.v2.b32 {%t, %x}, [%at];", "MISALIGNED", "thread 1 reads 8 misaligned bytes"),
        ("st.shared.v2.b32 [words], {0, 0};", "MISALIGNED", "thread 0 writes 8 misaligned bytes"),
        ("@%p bar.sync 0;", "LAUNCH_FAILED", "only 3 of 8 threads reach this barrier"),
        ("@%p bar.sync 0; @!%p bar.sync 0;", "LAUNCH_FAILED", "only 3 of 8 threads reach this barrier"),
        (BROADCAST.replace("bar.sync 0;", ""), "LAUNCH_FAILED", "another has written since the last barrier"),
        (BROADCAST + "st.shared.b32 [%own], 1;", "LAUNCH_FAILED", "another has read since the last barrier"),
        ("st.shared.b32 [words], %t;", "LAUNCH_FAILED", "another has written since the last barrier"),
        ("@%p " + BROADCAST, "LAUNCH_FAILED", "reads byte 20 of words, which its block has not written"),
        ("add.sat.s32 %x, %t, %t;", "INVALID_PTX", "unknown instruction add.sat.s32"),
    ],
)
def test_faults_name_the_kernel_and_line(cuda_simulator: CudaSimulator, body: str, error: str, message: str) -> None:
    printed = cuda_simulator.call(probe, body, error)
    assert "kernel probe, line 9" in printed
    assert message in printed


def misuse_the_driver() -> None:
    driver = Driver()

    def refuses(error: str, function: str, *arguments: object) -> None:
        with pytest.raises(DriverError, match=error):
            driver.create(function, *arguments)

    refuses("NOT_INITIALIZED", "cuDeviceGetCount")
    driver.call("cuInit", 0)
    refuses("INVALID_CONTEXT", "cuMemAlloc_v2", 4)
    refuses("INVALID_DEVICE", "cuDeviceGet", 2)
    with driver:
        refuses("INVALID_VALUE", "cuMemAlloc_v2", 0)
        refuses("OUT_OF_MEMORY", "cuMemAlloc_v2", 1001)
        ptx = KERNEL.replace("BODY", BROADCAST)
        refuses("INVALID_PTX", "cuModuleLoadDataEx", ptx.replace("sm_75", "sm_87").encode(), 0, None, None)
        refuses("UNSUPPORTED_PTX", "cuModuleLoadDataEx", ptx.replace("7.0", "7.5").encode(), 0, None, None)
        function, data = driver.function(ptx, "probe"), driver.create("cuMemAlloc_v2", 32)
        for blocks, threads in (0, 8), (1, 9):
            with pytest.raises(DriverError, match="INVALID_VALUE"):
                driver.launch(function, blocks, threads, [data])
        with Driver(1), pytest.raises(DriverError, match="INVALID_HANDLE"):
            driver.launch(function, 1, 8, [data])

        non_blocking = driver.create("cuStreamCreate", 1)
        driver.launch(function, 1, 8, [data], non_blocking)
        assert (driver.download(data, WORDS) == -1).all()
        driver.call("cuStreamSynchronize", non_blocking)
        assert (driver.download(data, WORDS) == 5).all()

        driver.launch(function, 1, 8, [data], driver.create("cuStreamCreate", 0))
        driver.call("cuMemFree_v2", data)
        with pytest.raises(DriverError, match="ILLEGAL_ADDRESS"):
            driver.call("cuStreamSynchronize", None)
        refuses("ILLEGAL_ADDRESS", "cuMemAlloc_v2", 4)


def test_driver_is_strict(cuda_simulator: CudaSimulator) -> None:
    cuda_simulator.call(misuse_the_driver, devices=2, memory=1000, sm=86, version=11040)
    counts = cuda_simulator.counts()
    assert (counts["allocations"], counts["launches"], counts["leaks"], counts["live_contexts"]) == (1, 2, 3, 0)


def read_the_device_from_the_host() -> None:
    with Driver() as driver:
        ctypes.string_at(driver.upload(WORDS), 4)


def test_host_cannot_read_device_memory(cuda_simulator: CudaSimulator) -> None:
    cuda_simulator.call(read_the_device_from_the_host, status=-signal.SIGSEGV)
