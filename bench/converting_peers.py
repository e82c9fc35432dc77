"""ncnn and MNN, which read no ONNX. Each converts the model into `folder` first, and runs it in float32."""

import importlib.util
import subprocess
import sys
from pathlib import Path
from typing import Any

import numpy as np

from entrants import Feeds, Runner


def in_32_bits(array: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(array, np.float32 if array.dtype.kind == "f" else np.int32)


def output_names(model: Path) -> list[str]:
    import onnx

    return [value.name for value in onnx.load(model, load_external_data=False).graph.output]


def convert(product: Path, *command: str | Path) -> str:
    """The converters' exit status says little, so what counts is whether they wrote the file."""
    if not product.exists():
        subprocess.run(command, cwd=product.parent, capture_output=True, check=False)
    if not product.exists():
        sys.exit(f"error: the converter did not write {product.name}")
    return str(product)


def open_ncnn(model: Path, feeds: Feeds, folder: Path, threads: int) -> Runner:
    import ncnn

    # Only pnnx's program is wanted: its package would import PyTorch. It writes beside its input.
    package = importlib.util.find_spec("pnnx")
    assert package and package.origin
    source = folder / "for_ncnn.onnx"
    if not source.exists():
        source.symlink_to(model.resolve())
    shapes = ",".join(f"[{','.join(map(str, x.shape))}]{x.dtype.kind}{8 * x.itemsize}" for x in feeds.values())
    pnnx = Path(package.origin).with_name("pnnx")
    layers = convert(folder / "for_ncnn.ncnn.param", pnnx, source.name, f"inputshape={shapes}", "fp16=0")

    net = ncnn.Net()
    net.opt.num_threads = threads
    for option in dir(net.opt):
        if option.startswith(("use_fp16", "use_bf16", "use_vulkan")):
            setattr(net.opt, option, False)
    if net.load_param(layers) or net.load_model(str(folder / "for_ncnn.ncnn.bin")):
        sys.exit("error: ncnn does not load the converted model")
    count = len(output_names(model))

    def run(feeds: Feeds) -> list[Any]:
        samples = [in_32_bits(array)[0] for array in feeds.values()]  # ncnn has no batch axis.
        with net.create_extractor() as extractor:
            for index, sample in enumerate(samples):
                extractor.input(f"in{index}", ncnn.Mat(sample))
            results = [ncnn.Mat() for _ in range(count)]
            for index, result in enumerate(results):
                extractor.extract(f"out{index}", result)
            return [np.asarray(result) for result in results]

    return run


def open_mnn(model: Path, feeds: Feeds, folder: Path, threads: int) -> Runner:
    import MNN

    # Not `mnnconvert` or MNN.tools, which install a package and report to a remote host.
    converter = [sys.executable, "-c", "import sys, _tools; _tools.mnnconvert(sys.argv)"]
    options = ["-f", "ONNX", "--optimizePrefer", "2", "--useGeluApproximation", "0", "--transformerFuse"]
    files = ["--modelFile", str(model.resolve()), "--MNNModel", "model.mnn"]
    engine = MNN.Interpreter(convert(folder / "model.mnn", *converter, *options, *files))
    session = engine.createSession({"backend": "CPU", "precision": "high", "numThread": threads})
    inputs = {name: engine.getSessionInput(session, name) for name in feeds}
    for name, tensor in inputs.items():
        engine.resizeTensor(tensor, feeds[name].shape)
    engine.resizeSession(session)

    def dense_like(tensor: Any, *data: np.ndarray) -> Any:
        return MNN.Tensor(tensor.getShape(), tensor.getDataType(), *data, MNN.Tensor_DimensionType_Caffe)

    outputs = [engine.getSessionOutput(session, name) for name in output_names(model)]
    copies = [dense_like(tensor) for tensor in outputs]

    def run(feeds: Feeds) -> list[Any]:
        for name, tensor in inputs.items():
            array = in_32_bits(feeds[name])
            tensor.copyFrom(dense_like(tensor, array))
        engine.runSession(session)
        for tensor, copy in zip(outputs, copies, strict=True):
            tensor.copyToHostTensor(copy)
        return [copy.getNumpyData() for copy in copies]

    return run
