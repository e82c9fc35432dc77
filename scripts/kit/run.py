#!/usr/bin/env python3
"""Checks and times the libraries of this folder that the machine can run, and writes a JSON report.

It needs Python 3.8 and NumPy, and also times ONNX Runtime and PyTorch where they are installed. The status is 1 if a
library crashes or gives a wrong output, if none ran, or if a target that --target names could not.
"""

from __future__ import annotations

import argparse
import contextlib
import ctypes
import hashlib
import importlib.util
import json
import os
import platform
import signal
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from ctypes import POINTER, byref, c_char_p, c_int32, c_int64, c_size_t, c_uint8, c_uint16, c_uint64, c_void_p
from pathlib import Path
from typing import Any

import numpy as np

UNSUPPORTED_CPU, UNSUPPORTED_GPU = 2, 5
DLPACK_CPU = 1
DLPACK_KINDS = {0: "i", 1: "u", 2: "f", 6: "b"}


def struct(**fields: Any) -> Any:
    return type("Struct", (ctypes.Structure,), {"_fields_": list(fields.items())})


# These follow kiln/abi.h.
DType = struct(code=c_uint8, bits=c_uint8, lanes=c_uint16)
Tensor = struct(
    data=c_void_p,
    device_type=c_int32,
    device_id=c_int32,
    ndim=c_int32,
    dtype=DType,
    shape=POINTER(c_int64),
    strides=c_void_p,
    byte_offset=c_uint64,
)
TensorInfo = struct(name=c_char_p, dtype=DType, ndim=c_int32, shape=c_void_p, dim_names=c_void_p)
Signature = struct(port_count=c_int32, count=c_int32, ports=c_void_p, tensors=POINTER(TensorInfo))
ModelInfo = struct(abi_version=c_int32, inputs=Signature, outputs=Signature)
Options = struct(size=c_size_t, threads=c_int32, profile=c_int32, hooks=c_void_p * 5, gpu=c_int64, gpu_queue=c_void_p)
KernelProfile = struct(
    kernel=c_char_p, nodes=c_void_p, node_count=c_int64, calls=c_int64, time=c_int64, flops=c_int64, bytes=c_int64
)


class CannotRun(Exception):
    """The machine lacks what a library or a peer needs, which is no failure."""


class Failure(Exception):
    pass


def architecture(path: Path) -> bytes:
    """An ELF file's word size and machine."""
    with open(path, "rb") as file:
        header = file.read(20)
    if header[:4] != b"\x7fELF":
        raise Failure(f"{path.name} is not an ELF file")
    return header[4:5] + header[18:20]


def tensor_of(array: np.ndarray) -> Any:
    code = next(code for code, kind in DLPACK_KINDS.items() if kind == array.dtype.kind)
    shape = (c_int64 * array.ndim)(*array.shape)
    return Tensor(array.ctypes.data, DLPACK_CPU, 0, array.ndim, DType(code, 8 * array.itemsize, 1), shape)


def array_of(tensor: Any) -> np.ndarray:
    dtype = np.dtype(f"{DLPACK_KINDS[tensor.dtype.code]}{tensor.dtype.bits // 8}")
    array = np.empty(tensor.shape[: tensor.ndim], dtype)
    ctypes.memmove(array.ctypes.data, tensor.data, array.nbytes)
    return array


class Library:
    """A context of a compiled model, through the C interface."""

    def __init__(self, path: Path, **options: int) -> None:
        if sys.platform != "linux" or architecture(path) != architecture(Path(sys.executable)):
            raise CannotRun(f"it is not for {platform.system()} on {platform.machine()}")
        self.api = ctypes.CDLL(str(path.absolute()))
        self.api.kiln_describe.restype = POINTER(ModelInfo)
        self.api.kiln_profile.restype = POINTER(KernelProfile)
        self.api.kiln_last_error.restype = self.api.kiln_gpu_name.restype = c_char_p
        info = self.api.kiln_describe().contents
        self.inputs = [tensor.name.decode() for tensor in info.inputs.tensors[: info.inputs.count]]
        self.outputs = [tensor.name.decode() for tensor in info.outputs.tensors[: info.outputs.count]]
        self.context = c_void_p()
        status = self.api.kiln_create(byref(Options(ctypes.sizeof(Options), **options)), byref(self.context))
        # A driver that refuses the kernels gives the same status as a missing one, but other words.
        lacks_gpu = status == UNSUPPORTED_GPU and self.error().startswith("the model was compiled for")
        if status != 0:
            raise (CannotRun if status == UNSUPPORTED_CPU or lacks_gpu else Failure)(self.error())
        self.gpu = self.api.kiln_gpu_name(self.context).decode()

    def error(self) -> str:
        return self.api.kiln_last_error(self.context).decode(errors="replace")

    def bind(self, inputs: list[Any], outputs: list[Any]) -> Callable[[], Any]:
        """Gives a function that runs the model on these tensors, and gives those of the outputs."""
        given, results = (Tensor * len(inputs))(*inputs), (Tensor * len(outputs))(*outputs)

        def run() -> Any:
            if self.api.kiln_run(self.context, given, len(given), results, len(results)) != 0:
                raise Failure(self.error())
            return results

        return run

    def run(self, feeds: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        results = self.bind([tensor_of(feeds[name]) for name in self.inputs], [Tensor() for _ in self.outputs])()
        return {name: array_of(results[k]) for k, name in enumerate(self.outputs)}

    def profile(self) -> list[dict[str, Any]]:
        count = c_int32()
        kernels = self.api.kiln_profile(self.context, byref(count))
        return [
            {"kernel": k.kernel.decode(), "microseconds": k.time / k.calls / 1e3, "flops": k.flops // k.calls}
            for k in kernels[: count.value]
        ]

    def close(self) -> None:
        self.api.kiln_destroy(self.context)


def load(folder: Path, entries: dict[str, Any]) -> dict[str, np.ndarray]:
    return {name: np.array(np.load(folder / entry["file"]), order="C") for name, entry in entries.items()}


def compare(got: np.ndarray, expected: np.ndarray, rtol: float, atol: float, norm: float) -> float:
    """Gives the norm of the error over that of `expected`. Unless that is under `norm`, each value must be close."""
    if (got.dtype, got.shape) != (expected.dtype, expected.shape):
        raise Failure(f"it is {got.dtype}{list(got.shape)}, and should be {expected.dtype}{list(expected.shape)}")
    is_float = expected.dtype.kind == "f"
    wide, wanted = got.astype(np.float64), expected.astype(np.float64)
    wrong = ~np.asarray(np.isclose(wide, wanted, rtol, atol, equal_nan=True) if is_float else got == expected)
    finite = np.isfinite(wanted)
    error = float(np.linalg.norm(wide[finite] - wanted[finite]) / (np.linalg.norm(wanted[finite]) or 1))
    if wrong.any() and not (error < norm and not wrong[~finite].any()):
        at = tuple(int(i) for i in np.argwhere(wrong)[0])
        raise Failure(f"{wrong.sum()} of {got.size} values differ; at {list(at)} is {got[at]}, not {expected[at]}")
    return error


def check(run: Callable[..., Any], folder: Path, data_sets: list[Any], bfloat16: bool = False) -> dict[str, Any]:
    """The first data set comes again at the end, to show what one run leaves behind for the next."""
    digest, error = hashlib.sha256(), 0.0
    for data in [*data_sets, data_sets[0]]:
        outputs = run(load(folder, data["inputs"]))
        for name, expected in load(folder, data["outputs"]).items():
            entry = data["outputs"][name]
            atol = entry["bfloat16_atol" if bfloat16 else "atol"]
            try:
                error = max(error, compare(outputs[name], expected, entry["rtol"], atol, entry["norm"]))
            except Failure as failure:
                raise Failure(f'the output "{name}" is not as in {entry["file"]}: {failure}') from None
            digest.update(outputs[name].tobytes())
    return {"status": "passed", "relative_error": error, "sha256": digest.hexdigest()}


def median_milliseconds(run: Callable[[], Any], seconds: float) -> float:
    """The first third of the runs only warm the machine up."""
    run()
    times: list[float] = []
    end = time.perf_counter() + seconds
    while len(times) < 3 or time.perf_counter() < end:
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    return 1e3 * statistics.median(times[len(times) // 3 :])


def try_library(job: dict[str, Any], folder: Path, data_sets: list[Any]) -> dict[str, Any]:
    path, options = folder / f"{job['name']}.so", {"threads": job["threads"], "gpu": job["gpu"]}
    start = time.perf_counter()
    with contextlib.closing(Library(path, **options)) as library:
        result = {"create_seconds": time.perf_counter() - start, "gpu": library.gpu}
        result.update(check(library.run, folder, data_sets, job["bfloat16"]))
        if job["seconds"] <= 0 or job["simulated"]:
            return result
        feeds = load(folder, data_sets[0]["inputs"])
        outputs = library.run(feeds)
        tensors = [tensor_of(feeds[name]) for name in library.inputs], [tensor_of(outputs[x]) for x in library.outputs]
        result["milliseconds"] = median_milliseconds(library.bind(*tensors), job["seconds"])
        with contextlib.closing(Library(path, profile=1, **options)) as profiled:
            median_milliseconds(profiled.bind(*tensors), job["seconds"] / 4)
            result["kernels"] = profiled.profile()
    return result


def open_onnxruntime(folder: Path, device: str, job: dict[str, Any]) -> Callable[..., Any]:
    import onnxruntime

    provider = f"{device.upper()}ExecutionProvider"
    if provider not in onnxruntime.get_available_providers():
        raise CannotRun(f"it has no {provider}")
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = job["threads"]
    settings.log_severity_level = 4
    options = {"device_id": job["gpu"], "use_tf32": 0} if device == "cuda" else {}
    session = onnxruntime.InferenceSession(str(folder / "model.onnx"), settings, providers=[(provider, options)])
    if provider not in session.get_providers():
        raise CannotRun(f"its {provider} does not start")
    names = [output.name for output in session.get_outputs()]
    return lambda feeds: {names[k]: value for k, value in enumerate(session.run(names, feeds))}


def pytorch_operators(torch: Any) -> dict[str, Callable[..., Any]]:
    """ONNX's operators, as far as the kit's own models use them. Any other attribute is a TypeError."""
    functional = torch.nn.functional

    def conv(x: Any, w: Any, b: Any = None, *, strides: Any, pads: Any, group: int = 1, dilations: Any = 1) -> Any:
        return functional.conv2d(x, w, b, strides, pads[:2], dilations, group)

    return {
        "Add": torch.add,
        "Clip": torch.clamp,
        "Conv": conv,
        "Flatten": lambda x: x.flatten(1),
        "Gather": lambda x, indices: x[indices],
        "Gelu": functional.gelu,
        "GlobalAveragePool": lambda x: x.mean((2, 3), keepdim=True),
        "LayerNormalization": lambda x, scale, bias: functional.layer_norm(x, scale.shape, scale, bias),
        "MatMul": torch.matmul,
        "MaxPool": lambda x, kernel_shape, strides, pads: functional.max_pool2d(x, kernel_shape, strides, pads[:2]),
        "Mul": torch.mul,
        "Relu": torch.relu,
        "Reshape": lambda x, shape: x.reshape([size or x.shape[axis] for axis, size in enumerate(shape)]),
        "Sigmoid": torch.sigmoid,
        "Softmax": lambda x: x.softmax(-1),
        "Transpose": lambda x, perm: x.permute(perm),
    }


def open_pytorch(folder: Path, device: str, job: dict[str, Any]) -> Callable[..., Any]:
    """Eager and in float32. As for the libraries, inputs and outputs are in the CPU's memory."""
    graph = json.loads((folder / "graph.json").read_text())
    import torch

    operators = pytorch_operators(torch)
    if missing := {node["operator"] for node in graph["nodes"]} - set(operators):
        raise CannotRun(f"this script does not give it {', '.join(sorted(missing))}")
    if device == "cuda" and not torch.cuda.is_available():
        raise CannotRun("it finds no GPU")
    place = f"cuda:{job['gpu']}" if device == "cuda" else device
    torch.set_num_threads(job["threads"])
    torch.backends.cudnn.allow_tf32, torch.backends.cudnn.benchmark = False, True
    weights = {}
    for name, entry in graph["weights"].items():
        count = int(np.prod(entry["shape"]))
        value = np.fromfile(folder / "weights.bin", entry["dtype"], count, offset=entry["offset"])
        weight = torch.from_numpy(value.reshape(entry["shape"]))
        weights[name] = weight.to(place) if weight.is_floating_point() and weight.ndim else weight.tolist()

    def run(feeds: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        values = {**weights, **{name: torch.from_numpy(x).to(place) for name, x in feeds.items()}}
        for node in graph["nodes"]:
            operands = [values[name] for name in node["inputs"]]
            values[node["outputs"][0]] = operators[node["operator"]](*operands, **node["attributes"])
        return {name: values[name].cpu().numpy() for name in job["outputs"]}

    return run


PEERS = {"onnxruntime": open_onnxruntime, "torch": open_pytorch}


def try_peer(job: dict[str, Any], folder: Path, data_sets: list[Any]) -> dict[str, Any]:
    package, device = job["name"].split()
    run = PEERS[package](folder, device, {**job, "outputs": list(data_sets[0]["outputs"])})
    feeds = load(folder, data_sets[0]["inputs"])
    result = {"version": sys.modules[package].__version__}
    result["milliseconds"] = median_milliseconds(lambda: run(feeds), job["seconds"])
    try:
        return {**result, **check(run, folder, data_sets)}
    except Failure as failure:
        return {**result, "status": "differs", "reason": str(failure)}


def attempt(job: dict[str, Any]) -> dict[str, Any]:
    kit = Path(job["kit"])
    data_sets = json.loads((kit / "kit.json").read_text())["models"][job["model"]]["data_sets"]
    try:
        return (try_peer if job["is_peer"] else try_library)(job, kit / job["model"], data_sets)
    except Exception as error:
        is_skipped = isinstance(error, CannotRun) or job["is_peer"]
        return {"status": "skipped" if is_skipped else "failed", "reason": str(error) or repr(error)}


def attempt_in_child(job: dict[str, Any], timeout: float) -> dict[str, Any]:
    """So that a crash or a hang is one result, and no engine's threads slow the next."""
    try:
        command = [sys.executable, __file__, "--job", json.dumps(job)]
        done = subprocess.run(command, capture_output=True, text=True, errors="replace", timeout=timeout)
        if done.returncode == 0 and done.stdout:
            return json.loads(done.stdout.splitlines()[-1])
        ending = signal.strsignal(-done.returncode) if done.returncode < 0 else f"status {done.returncode}"
        reason = f"its process ended with {ending}\n{done.stderr[-1000:]}".strip()
    except subprocess.TimeoutExpired:
        reason = f"it gave no answer in {timeout:g} s; --timeout allows more"
    return {"status": "skipped" if job["is_peer"] else "failed", "reason": reason}


def describe_machine() -> dict[str, Any]:
    path = Path("/proc/cpuinfo")
    lines = path.read_text().split("\n\n")[0].splitlines() if path.exists() else []
    cpu = {line.partition(":")[0].strip(): line.partition(":")[2].strip() for line in lines}
    return {"system": platform.platform(), "python": platform.python_version(), "cpus": os.cpu_count(), "cpu": cpu}


def show(name: str, result: dict[str, Any]) -> None:
    timing = f"{result['milliseconds']:9.3f} ms" if "milliseconds" in result else ""
    note = result["reason"].splitlines()[0] if "reason" in result else result.get("gpu", "")
    print(f"  {name:24}", *filter(None, [f"{result['status']:7}", timing, note]), flush=True)


def try_model(model: str, targets: dict[str, Any], args: argparse.Namespace) -> dict[str, Any]:
    print(model, flush=True)
    job = {"kit": str(args.kit), "model": model, "threads": args.threads, "gpu": args.gpu, "seconds": args.seconds}
    libraries: dict[str, Any] = {}
    # A simulator comes before the hardware that must match it.
    for name in sorted(targets, key=lambda name: not targets[name]["simulated"]):
        result = attempt_in_child({**job, **targets[name], "name": name, "is_peer": False}, args.timeout)
        twin = targets[name]["same_bits_as"]
        if "sha256" in result and "sha256" in libraries.get(twin, {}):
            is_same = result["sha256"] == libraries[twin]["sha256"]
            result.update({"same_bits_as": twin} if is_same else {"status": "failed", "reason": f"{twin} differs"})
        libraries[name] = result
        show(name, result)
    peers = {}
    has_gpu = any(result.get("gpu") for name, result in libraries.items() if "cuda" in name)
    for package in filter(importlib.util.find_spec, PEERS if args.seconds > 0 else ()):
        for name in [f"{package} cpu", f"{package} cuda"][: 1 + has_gpu]:
            peers[name] = attempt_in_child({**job, "name": name, "is_peer": True}, args.timeout)
            show(name, peers[name])
    return {"libraries": libraries, "peers": peers}


def find_faults(models: dict[str, Any], required: list[str]) -> list[str]:
    results = [(model, name, x) for model in models for name, x in models[model]["libraries"].items()]
    faults = [f"{model} on {name}: {x['reason']}" for model, name, x in results if x["status"] == "failed"]
    ran = {name for _, name, result in results if result["status"] != "skipped"}
    faults += [f"{name} cannot run on this machine" for name in required if name not in ran]
    return faults or ([] if ran else ["no library can run on this machine"])


def main() -> int:
    cpus = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else 1
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", metavar="MODEL", nargs="*", help="default: all")
    parser.add_argument("--target", action="append", default=[], help="run only this one; repeat for several")
    parser.add_argument("--threads", type=int, default=min(cpus, 4), help="for every engine (default: %(default)s)")
    parser.add_argument("--gpu", type=int, default=0, help="which GPU to use, counted from 0")
    parser.add_argument("--seconds", type=float, default=0.3, help="how long to time each; 0 only checks")
    parser.add_argument("--timeout", type=float, default=300, help="seconds after which a library has hung")
    parser.add_argument("--report", type=Path, help="default: report.json, beside this script")
    parser.add_argument("--job", type=json.loads, help=argparse.SUPPRESS)
    args = parser.parse_intermixed_args()
    if args.job:
        print("\n" + json.dumps(attempt(args.job)))
        return 0

    args.kit = Path(__file__).absolute().parent
    if not (args.kit / "kit.json").exists():
        parser.error("there is no kit.json beside this script: copy the whole folder that scripts/hardware-kit writes")
    manifest = json.loads((args.kit / "kit.json").read_text())
    for kind, names in [("models", args.models), ("targets", args.target)]:
        if unknown := set(names) - set(manifest[kind]):
            parser.error(f'the kit has no "{min(unknown)}"; its {kind} are {", ".join(manifest[kind])}')
    if args.threads < 1:
        parser.error("--threads must be at least 1")
    path = args.report or args.kit / "report.json"
    try:
        open(path, "a").close()
    except OSError as error:
        parser.error(f"cannot write the report: {error}; name another place with --report")

    targets = {name: manifest["targets"][name] for name in args.target or manifest["targets"]}
    models = {model: try_model(model, targets, args) for model in args.models or manifest["models"]}
    faults = find_faults(models, args.target)
    report = {"tensorkiln": manifest["tensorkiln"], "passed": not faults, "faults": faults, "threads": args.threads}
    path.write_text(json.dumps({**report, "machine": describe_machine(), "models": models}, indent=1) + "\n")
    statuses = [result["status"] for model in models.values() for result in model["libraries"].values()]
    for fault in faults:
        print(f"error: {fault}", file=sys.stderr)
    print(*(f"{statuses.count(status)} {status}" for status in ("passed", "failed", "skipped")), sep=", ", end="; ")
    print(f"wrote {path}")
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
