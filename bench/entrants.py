"""The engines that are compared, and the models and inputs that they are given.

An engine imports its package only when it is opened, so that a process pays for just the one that it measures.
"""

import argparse
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

Feeds = dict[str, np.ndarray]
Runner = Callable[[Feeds], list[Any]]

OURS = "tensorkiln"
USUAL_PEERS = ["onnxruntime", "openvino"]
PEERS = [*USUAL_PEERS, "ncnn", "mnn"]


@dataclass(frozen=True)
class Job:
    """A model, with the shapes at which to run it."""

    name: str
    model: Path
    shapes: dict[str, tuple[int, ...]]

    @staticmethod
    def parse(text: str) -> "Job":
        """Reads "yolo.onnx" or "yolo.onnx@images=4x3x640x640", with a further "@" for each input."""
        path, *inputs = text.split("@")
        model = Path(path)
        if not model.is_file():
            raise argparse.ArgumentTypeError(f"there is no file {path}")
        pairs = (entry.rsplit("=", 1) for entry in inputs)
        shapes = {name: tuple(int(size) for size in sizes.split("x")) for name, sizes in pairs}
        name = model.resolve().parent.name if model.stem == "model" else model.stem
        return Job(f"{name} {inputs[0].rsplit('=', 1)[1]}" if inputs else name, model, shapes)

    def make_feeds(self) -> Feeds:
        """Takes the inputs of a test_data_set_0 folder beside the model, with their rows repeated to fill the batch.

        Where there are none that fit, floats are random and integers are 1, which is a valid token and mask.
        """
        import onnx

        graph = onnx.load(self.model, load_external_data=False).graph
        weights = {tensor.name for tensor in graph.initializer}
        inputs = [value for value in graph.input if value.name not in weights]
        if unknown := set(self.shapes) - {value.name for value in inputs}:
            sys.exit(f"error: {self.model} has no input named {', '.join(unknown)}")
        random = np.random.default_rng(0)
        feeds = {}
        for index, value in enumerate(inputs):
            stored = self.model.parent / f"test_data_set_0/input_{index}.pb"
            sample = onnx.numpy_helper.to_array(onnx.load_tensor(stored)) if stored.exists() else None
            declared = tuple(dim.dim_value for dim in value.type.tensor_type.shape.dim)
            shape = self.shapes.get(value.name, declared if sample is None else sample.shape)
            dtype = onnx.helper.tensor_dtype_to_np_dtype(value.type.tensor_type.elem_type)
            if any(size <= 0 for size in shape):
                sys.exit(f"error: the input {value.name} is dynamic: write {self.model}@{value.name}=1x3x224x224")
            if sample is not None and sample.shape[1:] == shape[1:]:
                feeds[value.name] = np.resize(sample, shape)
            else:
                feeds[value.name] = (random.standard_normal(shape) if dtype.kind == "f" else np.ones(shape)).astype(
                    dtype
                )
        return feeds


def shapes_of(feeds: Feeds) -> dict[str, tuple[int, ...]]:
    return {name: array.shape for name, array in feeds.items()}


def open_tensorkiln(library: Path, threads: int) -> Runner:
    import tensorkiln

    model = tensorkiln.load(library, threads=threads)
    return lambda feeds: list(model.run(feeds).values())


def open_onnxruntime(model: Path, sizes: dict[str, int], threads: int) -> Runner:
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    for name, size in sizes.items():
        options.add_free_dimension_override_by_name(name, size)
    session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    return lambda feeds: list(session.run(None, feeds))


def open_openvino(model: Path, shapes: dict[str, tuple[int, ...]], threads: int) -> Runner:
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]  # Without it, OpenVINO reports nothing.
    import openvino

    core = openvino.Core()
    network = core.read_model(model)
    network.reshape({name: list(shape) for name, shape in shapes.items()})
    settings = {
        "INFERENCE_NUM_THREADS": threads,
        "INFERENCE_PRECISION_HINT": "f32",  # Its default is bfloat16 on CPUs that have it.
        "PERFORMANCE_HINT": "LATENCY",
        "ENABLE_HYPER_THREADING": True,
    }
    request = core.compile_model(network, "CPU", settings).create_infer_request()
    return lambda feeds: list(request.infer(feeds, share_inputs=True, share_outputs=True).to_tuple())


@dataclass(frozen=True)
class Entry:
    """A job made ready for any engine, each of which is told the shapes in advance."""

    model: Path
    library: Path
    feeds: Feeds
    # The sizes of the model's named dimensions, which is how ONNX Runtime takes shapes.
    sizes: dict[str, int]

    @staticmethod
    def prepare(job: Job, folder: Path, target: str, feeds: Feeds | None = None, no_templates: bool = False) -> "Entry":
        import onnx

        import tensorkiln

        feeds = feeds or job.make_feeds()
        tensorkiln.compile(
            job.model, folder / "model.so", target=target, shapes=shapes_of(feeds), no_templates=no_templates
        )
        inputs = [value for value in onnx.load(job.model, load_external_data=False).graph.input if value.name in feeds]
        sizes = {
            dim.dim_param: size
            for value in inputs
            for dim, size in zip(value.type.tensor_type.shape.dim, feeds[value.name].shape, strict=False)
            if dim.dim_param
        }
        return Entry(job.model, folder / "model.so", feeds, sizes)

    def open(self, engine: str, threads: int) -> Runner:
        if engine == OURS:
            return open_tensorkiln(self.library, threads)
        if engine == "onnxruntime":
            return open_onnxruntime(self.model, self.sizes, threads)
        if engine == "openvino":
            return open_openvino(self.model, shapes_of(self.feeds), threads)
        import converting_peers

        opener = converting_peers.open_ncnn if engine == "ncnn" else converting_peers.open_mnn
        return opener(self.model, self.feeds, self.library.parent, threads)


def add_common_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("jobs", nargs="+", type=Job.parse, metavar="MODEL.onnx[@INPUT=1x3x224x224]")
    parser.add_argument("--peers", nargs="+", choices=PEERS, default=USUAL_PEERS)
    parser.add_argument("--target", default="native")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the results here")


def describe_setting(target: str, peers: list[str]) -> dict[str, Any]:
    from importlib.metadata import version

    lines = Path("/proc/cpuinfo").read_text().splitlines()
    cpu = next((line.split(":", 1)[1].strip() for line in lines if line.startswith("model name")), "unknown")
    return {"cpu": cpu, "target": target, "peers": {peer: version(peer) for peer in peers}}
