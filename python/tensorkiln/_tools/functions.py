from __future__ import annotations

import contextlib
import io
import json
import os
import warnings
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, Unpack

import numpy as np

from .._compile import Shape
from .._error import Error
from .._model import StrPath, name_list
from .._plugins import Plugin
from .call import Call, CompilerOptions
from .metrics import Metric, Scorer
from .progress import Progress
from .results import Check, Evaluation, Inspection, Quantization, Record, Tuning
from .samples import as_array, is_array, write_labels, write_samples

_MOST_CHECK_SAMPLES = 1000


def quantize(
    model: Any,
    data: Any = None,
    output: StrPath | None = None,
    *,
    preprocess: StrPath | None = None,
    weights: Literal["int4", "int8"] | None = None,
    float_activations: bool = False,
    exclude: str | Iterable[str] | None = None,
    calibration: StrPath | None = None,
    samples: int | None = None,
    check_samples: int | None = None,
    method: Literal["mse", "minmax", "percentile", "entropy"] | None = None,
    percentile: float | None = None,
    per_tensor: bool = False,
    no_bias_correction: bool = False,
    sensitivity: bool = False,
    max_drop: float | None = None,
    max_error: float | None = None,
    shapes: Mapping[str, Shape] | None = None,
    plugins: Plugin | Iterable[Plugin] | None = None,
    threads: int | None = None,
    progress: Progress = None,
) -> Quantization:
    """Quantizes an ONNX model to int8 with `data`, or with `weights` only those. The keywords are `kiln quantize`'s.

    Args:
        model: A path, a ModelProto or its bytes.
        data: A path; an array or a dict of arrays by input, with samples along the first axis; or an iterable of those,
            of pictures, or of pairs with labels, as a DataLoader gives.
        output: The ONNX file to write. Without it, no file is left behind, and the result's `model` is a ModelProto.
        samples: Calibrates on at most this many. With it, `data` may be endless.
    """
    with Call("quantize", progress) as call:
        call.model(model)
        path = call.folder / "quantized.onnx" if output is None else output
        call.paths(output=path, preprocess=preprocess, calibration=calibration)
        call.flags(weights=weights, float_activations=float_activations, exclude=name_list(exclude, "exclude"))
        call.flags(samples=samples, check_samples=check_samples, method=method, percentile=percentile)
        call.flags(per_tensor=per_tensor, no_bias_correction=no_bias_correction, sensitivity=sensitivity)
        call.flags(max_drop=max_drop, max_error=max_error, threads=threads)
        call.shapes("shape", shapes)
        call.plugins(plugins)
        if data is not None:
            most = max(samples, check_samples or _MOST_CHECK_SAMPLES) if isinstance(samples, int) else None
            call.paths(data=write_samples(data, call.folder / "data", bool(preprocess), call.bar.show, most).path)
        fields, text = call.run()
        if output is not None:
            return Quantization(fields | {"model": Path(output)}, text)
        import onnx

        gone = {name: None for name in ("data", "calibration") if name in fields and calibration is None}
        return Quantization(fields | gone | {"model": onnx.load(path)}, text[: text.rindex("wrote ")])


def evaluate(
    models: Any,
    data: Any,
    labels: Any = None,
    *,
    metric: Metric | Mapping[str, Metric] | None = None,
    preprocess: StrPath | None = None,
    classes: StrPath | Sequence[str] | None = None,
    layout: str | None = None,
    points: Literal["keypoints", "polygon"] | None = None,
    min_score: float | None = None,
    nms_iou: float | None = None,
    detections: StrPath | None = None,
    schedules: StrPath | None = None,
    tuning_log: StrPath | None = None,
    threads: int | None = None,
    gpu: int | None = None,
    on: str | None = None,
    progress: Progress = None,
    **options: Unpack[CompilerOptions],
) -> Evaluation:
    """Measures accuracy on labelled data, or agreement between models. The keywords are `kiln eval`'s and `compile`'s.

    Args:
        models: What `compile` takes or gives, or a list of such. The rest are compared with the first.
        data: As for `quantize`. Pairs bring their labels with them.
        labels: A path as for --labels, or a class or a mask for each sample. With a `metric`, anything for each.
        metric: A function of one sample's outputs by name and its label, whose numbers are averaged; an object with
            `update(outputs, label)` and `compute()`; or a dict of those by name.
        classes: The model's class names, or a file of them.
    """
    models = list(models) if isinstance(models, list | tuple) else [models]
    with Call("eval", progress) as call:
        for model in models:
            call.model(model)
        if classes is not None and not isinstance(classes, str | os.PathLike):
            names, classes = name_list(classes, "classes"), call.folder / "classes.txt"
            classes.write_text("".join(f"{name}\n" for name in names), encoding="utf-8")
        call.paths(preprocess=preprocess, classes=classes, detections=detections)
        call.paths(schedules=schedules, tuning_log=tuning_log)
        call.flags(layout=layout, points=points, min_score=min_score, nms_iou=nms_iou, threads=threads, gpu=gpu, on=on)
        call.compiler_options(options)

        samples = write_samples(data, call.folder / "data", bool(preprocess), call.bar.show)
        call.paths(data=samples.path)
        if samples.labels and labels is not None:
            raise Error("the data's items have labels, and `labels` is given too\n  help: leave one of them out")
        if isinstance(labels, str | os.PathLike):
            if Path(labels).suffix == ".npy" and metric is not None:
                labels = np.load(labels)
            elif samples.is_written and Path(labels).suffix not in (".npy", ".npz"):
                raise Error(f"the labels in {os.fspath(labels)!r} go by files' names\n  help: give `data` as a folder")
            else:
                call.paths(labels=labels)
                labels = None
        if labels is not None and not isinstance(labels, Iterable):
            raise Error(f"labels must be a path, an array or a list, but is a {type(labels).__name__}")
        if labels is not None:
            labels = labels if is_array(labels) and metric is None else list(labels)
        if metric is None and (samples.labels or labels is not None):
            samples.check_classes()
            whole = [as_array(labels, "labels")] if is_array(labels) else labels
            call.paths(labels=write_labels(samples.labels or whole, call.folder))

        scorer = None if metric is None else Scorer(metric, len(models), samples, labels)
        return Evaluation(*call.run(metric=scorer))


def tune(
    model: Any,
    tuning_log: StrPath,
    *,
    budget: float | str | None = None,
    trials: int | None = None,
    at: Mapping[str, Shape | Sequence[Shape]] | None = None,
    threads: int | None = None,
    gpu: int | None = None,
    on: str | Iterable[str] | None = None,
    time_limit: float | str | None = None,
    seed: int | None = None,
    plot: StrPath | None = None,
    progress: Progress = None,
    **options: Unpack[CompilerOptions],
) -> Tuning:
    """Searches for faster schedules of a model's kernels. The keywords are `kiln tune`'s and `compile`'s.

    Args:
        model: What `compile` takes.
        tuning_log: The log to append to, for `compile`. It keeps every finished trial, even after Ctrl-C.
        budget: Seconds, or text such as "10m", which is the default.
        at: For inputs with open sizes, the shapes to time them at, or arrays of those shapes.
    """
    if isinstance(at, Mapping):
        at = {name: np.shape(shape) if is_array(shape) and np.ndim(shape) > 1 else shape for name, shape in at.items()}
    with Call("tune", progress) as call:
        call.model(model)
        call.paths(tuning_log=tuning_log, plot=plot)
        call.flags(budget=budget, trials=trials, time_limit=time_limit, seed=seed)
        call.flags(threads=threads, gpu=gpu, on=name_list(on, "on"))
        call.shapes("at", at)
        call.compiler_options(options)
        fields, text = call.run()
    return Tuning(fields | {"log": Path(tuning_log), "plot": Path(fields.plot)}, text)


def check(
    model: Any,
    feeds: Any = None,
    expect: Any = None,
    *,
    data: StrPath | None = None,
    reference: str | None = None,
    rtol: float | None = None,
    atol: float | None = None,
    reproducer: StrPath | None = None,
    schedules: StrPath | None = None,
    tuning_log: StrPath | None = None,
    threads: int | None = None,
    gpu: int | None = None,
    on: str | None = None,
    progress: Progress = None,
    **options: Unpack[CompilerOptions],
) -> Check:
    """Compares the compiled model with a reference, and finds the node that differs. The result is true if they agree.

    The keywords are `kiln check`'s and `compile`'s.

    Args:
        model: A path, a ModelProto or its bytes.
        feeds: Arrays or paths by input name, or one for the only input. The rest are made up.
        expect: Likewise for outputs, in place of the reference's.
    """
    from .._explain.check import report_on
    from .._explain.check_report import print_failure, print_report
    from .._explain.text import decoded

    report: dict[str, Any] = {}

    def serve(text: str) -> int:
        request = decoded(json.loads(text)) | {"converters": call.options, "progress": call.bar.show}
        report.update(report_on(request, Path(request["scratch"])))
        return 0

    with Call("check", progress) as call:
        call.model(model)
        call.arrays("input", feeds)
        call.arrays("expect", expect)
        call.paths(data=data, reproducer=reproducer, schedules=schedules, tuning_log=tuning_log)
        call.flags(reference=reference, rtol=rtol, atol=atol, threads=threads, gpu=gpu, on=on)
        call.compiler_options(options)
        call.run(serve)
    for message in report["warnings"]:
        warnings.warn(message, RuntimeWarning, stacklevel=2)
    with contextlib.redirect_stdout(io.StringIO()) as text, contextlib.redirect_stderr(text):
        print_report(report)
        print_failure(report, with_outputs=False)
    return Check(json.loads(json.dumps(report), object_pairs_hook=Record), text.getvalue())


def inspect(
    model: Any,
    feeds: Any = None,
    *,
    after: str | None = None,
    html: StrPath | None = None,
    preprocess: StrPath | None = None,
    tuning_log: StrPath | None = None,
    threads: int | None = None,
    gpu: int | None = None,
    on: str | None = None,
    progress: Progress = None,
    **options: Unpack[CompilerOptions],
) -> Inspection:
    """Describes a model. A notebook shows the result as the page of `kiln inspect --html`.

    Args:
        model: What `compile` takes or gives.
        feeds: What the page's kernels are timed on, as for `check`, with `preprocess`, `threads`, `gpu` and `on`.
        after: A pass, or "import", after which the result's `ir` shows the model.
        html: Where to write the page. It is written even if the model does not compile.
    """
    # The page may be made later, from the same options.
    given: Any = {
        name: list(value) if hasattr(value, "__next__") else value for name, value in dict[str, Any](options).items()
    }

    def start(call: Call) -> None:
        call.model(model)
        call.paths(tuning_log=tuning_log)
        call.compiler_options(given)

    def make_page(path: StrPath | None = None) -> str:
        with Call("inspect", progress) as call:
            start(call)
            path = call.folder / "page.html" if path is None else path
            call.arrays("input", feeds)
            call.paths(html=path, preprocess=preprocess)
            call.flags(threads=threads, gpu=gpu, on=on)
            call.run()
            return Path(path).read_text(encoding="utf-8")

    page = None if html is None else make_page(html)
    with Call("inspect", progress) as call:
        start(call)
        call.flags(after=after)
        fields, text = call.run()
    is_library = "targets" in fields
    return Inspection(fields, text, None if is_library else make_page if page is None else lambda: page)
