"""tensorkiln.quantize, evaluate, tune, check and inspect, and plugins in Python for them and for the commands."""

import itertools
import json
import os
import signal
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import pytest
from PIL import Image

import tensorkiln
from command import report, run, saved
from small_models import parse
from tensorkiln import Error

RANDOM = np.random.default_rng(0)
WEIGHTS = RANDOM.standard_normal((32, 6), np.float32)
ROWS = RANDOM.standard_normal((20, 32), np.float32)
SCORES = ROWS @ WEIGHTS
LABELS = np.where(np.arange(20) < 5, SCORES.argmin(1), SCORES.argmax(1))

PLUGIN = """
import tensorkiln
from factors import FACTOR

@tensorkiln.converter("com.example::Scale")
def scale(node):
    return node.call("mul", node.input(0), FACTOR)
"""


@pytest.fixture(autouse=True)
def in_scratch(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.chdir(tmp_path)


def classifier() -> onnx.ModelProto:
    return parse("(float[n, 32] x) => (float[n, 6] y) { y = MatMul(x, w) }", w=WEIGHTS)


def with_custom_operator() -> onnx.ModelProto:
    model = parse("(float[1, 32] x) => (float[1, 6] y) { h = MatMul(x, w)  y = com.example.Scale(h) }", w=WEIGHTS)
    model.opset_import.add(domain="com.example", version=1)
    return model


def scale_by(factor: float) -> Any:
    return tensorkiln.converter("com.example::Scale")(lambda node: node.call("mul", node.input(0), factor))


def write_plugin(text: str = PLUGIN) -> str:
    Path("ops").mkdir(exist_ok=True)
    Path("ops/factors.py").write_text("FACTOR = 3.0")
    Path("ops/my_ops.py").write_text(text)
    return "ops/my_ops.py"


def batches(size: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    return ((ROWS[at : at + size], LABELS[at : at + size]) for at in range(0, len(ROWS), size))


def test_quantize_gives_the_commands_file_from_any_form_of_data() -> None:
    np.save("rows.npy", ROWS)
    expected = report("quantize", saved(classifier()), "--data", "rows.npy", "-o", "command.onnx")
    files = set(os.listdir())
    for data in ("rows.npy", ROWS, {"x": ROWS}, list(ROWS), batches(7)):
        result = tensorkiln.quantize(classifier(), data)
        assert result.model.graph.initializer == onnx.load("command.onnx").graph.initializer
        assert result.samples == 20 and result.cost == expected["cost"]
    assert set(os.listdir()) == files
    assert "1 of 1 layers are in int8" in str(result) and "wrote" not in str(result)
    assert tensorkiln.quantize("model.onnx", output="narrow.onnx", weights="int8").model == Path("narrow.onnx")
    assert tensorkiln.quantize("model.onnx", itertools.cycle(ROWS), samples=4, check_samples=8).cost.samples == 8


def test_evaluate_takes_labels_beside_the_data_or_with_it() -> None:
    compiled = tensorkiln.compile(classifier())
    pairs = list(zip(ROWS, LABELS.tolist(), strict=True))
    for arguments in [(ROWS, LABELS), (iter(ROWS), LABELS.tolist()), (batches(7),), (pairs,), ((ROWS, LABELS),)]:
        assert tensorkiln.evaluate(compiled, *arguments).top1 == 0.75
    both = tensorkiln.evaluate([classifier(), tensorkiln.quantize(classifier(), ROWS).model], ROWS, LABELS)
    assert both.models[0].top1 == 0.75 and both["models"][1]["cosine/y"] > 0.999 and "top-1" in str(both)
    with pytest.raises(Error, match="19 labels"):
        tensorkiln.evaluate(compiled, ROWS, LABELS[1:])
    with pytest.raises(Error, match="item 0 of the data has 4 samples, but 3 labels"):
        tensorkiln.evaluate(compiled, [(ROWS[:4], LABELS[:3]), (ROWS[4:], LABELS[3:])])


def test_a_metric_of_the_users_own_sees_each_sample_with_its_label() -> None:
    def margin(outputs: Any, label: int) -> Any:
        return outputs["y"][0, label]

    class Largest:
        most = -np.inf

        def update(self, outputs: Any, label: int) -> None:
            self.most = max(self.most, outputs["y"][0, label])

        def compute(self) -> float:
            return self.most

    compiled = tensorkiln.compile(classifier())
    chosen = SCORES[np.arange(20), LABELS]
    for arguments in [(ROWS, LABELS), (batches(19),)]:
        result = tensorkiln.evaluate(compiled, *arguments, metric={"margin": margin, "largest": Largest()})
        assert (result.margin, result.largest) == pytest.approx((chosen.mean(), chosen.max()), rel=1e-5)
    errors = tensorkiln.evaluate(compiled, ROWS, SCORES + 2, metric=lambda got, y: abs(got["y"] - y).mean())
    assert errors.metric == pytest.approx(2)
    with pytest.raises(ZeroDivisionError):
        tensorkiln.evaluate(compiled, ROWS, metric=lambda outputs, label: 1 / 0)
    with pytest.raises(Error, match="must give a number"):
        tensorkiln.evaluate(compiled, ROWS, metric=lambda outputs, label: outputs["y"])


def test_the_command_takes_a_metric_from_a_file() -> None:
    np.save("rows.npy", ROWS)
    np.save("labels.npy", LABELS)
    Path("own.py").write_text("def margin(outputs, label):\n    return outputs['y'][0, label]\ndef bad(y, k): y[k]")
    command = ["eval", saved(classifier()), "--data", "rows.npy", "--labels", "labels.npy", "--metric"]
    (row,) = report(*command, "own.py:margin")["models"]
    assert (row["top1"], row["margin"]) == pytest.approx((0.75, SCORES[np.arange(20), LABELS].mean()), rel=1e-5)
    for flag, message in [("own.py:bad", "own.py:3"), ("own.py:absent", "defines no"), ("own.py", "a name in it")]:
        assert message in run(*command, flag, status=1).stderr


def test_pictures_may_be_arrays_images_or_paths() -> None:
    model = parse("(float[1, 3, 4, 4] x) => (float[1, 3] y) { p = GlobalAveragePool(x)  y = Flatten(p) }")
    colours = np.broadcast_to(200 * np.eye(3, dtype=np.uint8)[:, None, None], (3, 6, 5, 3))
    Image.fromarray(colours[2].copy()).save("blue.bmp")
    for data in (colours, [colours[0], Image.fromarray(colours[1].copy()), "blue.bmp"]):
        assert tensorkiln.evaluate(model, data, [0, 1, 2], preprocess="unit").top1 == 1
    red = tensorkiln.evaluate(model, [(colours, [3, 0, 0])], preprocess="unit", metric=lambda y, k: k * y["y"][0, 0])
    assert red.metric == pytest.approx(200 / 255)


def test_faults_name_the_item_or_the_keyword() -> None:
    compiled = tensorkiln.compile(classifier())
    with pytest.warns(RuntimeWarning, match=r'skipped "data/00000001.npy": it has the shape \[5\]'):
        assert tensorkiln.evaluate([compiled, compiled], [ROWS[0], ROWS[1, :5]]).samples == 1
    for data, options, message in [
        (iter([]), {}, "no items"),
        (3, {}, "data must be"),
        ([ROWS, None], {}, "item 1 of the data"),
        (ROWS, {"preprocess": "unit"}, "takes pictures"),
        (ROWS, {"max_drop": 200}, "^max_drop"),
        (ROWS, {"method": "best"}, "^method"),
    ]:
        with pytest.raises(Error, match=message):
            tensorkiln.quantize(classifier(), data, **options)
    with pytest.raises(TypeError, match="'targets'"):
        tensorkiln.inspect(classifier(), targets=["native"])


def test_progress_is_shown_and_can_stop_the_work(capfd: pytest.CaptureFixture[str]) -> None:
    tensorkiln.evaluate(classifier(), list(ROWS), LABELS)
    assert capfd.readouterr() == ("", "")
    tensorkiln.evaluate(classifier(), list(ROWS), LABELS, progress=True)
    assert "evaluating 20/20" in capfd.readouterr().err

    signal.signal(signal.SIGINT, signal.default_int_handler)  # A shell's background job starts with it ignored.

    def interrupt(phase: str, done: int, total: int) -> None:
        os.kill(os.getpid(), signal.SIGINT)

    with pytest.raises(KeyboardInterrupt):
        tensorkiln.quantize(classifier(), ROWS, "never.onnx", progress=interrupt)
    assert not Path("never.onnx").exists()


def test_check_and_inspect_give_objects() -> None:
    result = tensorkiln.check(classifier(), {"x": ROWS})
    assert result and result.runs[0].source == "given" and "every output agrees" in str(result)
    with pytest.warns(RuntimeWarning, match="saved outputs may be of other inputs"):
        assert not tensorkiln.check(classifier(), ROWS, {"y": SCORES + 1})

    model = classifier()
    model.graph.output[0].name = model.graph.node[0].output[0] = "a,b"
    seen = tensorkiln.inspect(model, ROWS, after="import", outputs=["a,b"], threads=1)
    assert seen.inputs[0].shape == ["n", 32] and seen.outputs[0].name == "a,b" and "matmul" in seen.ir
    assert "1 thread, with the given inputs" in seen.html and "f32[20, 6]" in seen.html
    assert tensorkiln.inspect(tensorkiln.compile(model))._repr_html_() is None


@pytest.mark.parametrize("form", ["closure", "file"])
def test_every_function_takes_a_converter(form: str) -> None:
    model, plugins = with_custom_operator(), [scale_by(3.0) if form == "closure" else write_plugin()]
    assert tensorkiln.check(model, ROWS[:1], 3 * SCORES[:1], plugins=plugins)
    assert tensorkiln.inspect(model, plugins=plugins).outputs[0].shape == [1, 6]
    quantized = tensorkiln.quantize(model, ROWS, plugins=plugins).model
    assert tensorkiln.evaluate([model, quantized], ROWS, LABELS, plugins=plugins).models[0].top1 == 0.75
    tuned = tensorkiln.tune(model, "log.jsonl", trials=1, threads=1, plugins=plugins)
    assert tuned.trials == 1 and tuned.plot.exists()
    compiled = tensorkiln.compile(model, tuning_log=tuned, plugins=plugins)
    np.testing.assert_allclose(compiled.run({"x": ROWS[:1]})["y"], 3 * SCORES[:1], rtol=1e-4)


def test_every_command_takes_a_plugin_in_python() -> None:
    model = [saved(with_custom_operator()), "--plugin", write_plugin()]
    for name, array in {"rows": ROWS, "labels": LABELS, "x": ROWS[:1], "y": 3 * SCORES[:1]}.items():
        np.save(name, array)
    saved_outputs = ["--input", "x.npy", "--expect", "y.npy"]
    assert "verified" in run("compile", *model, "-o", "model.so", "--verify", *saved_outputs).stdout
    assert report("check", *model, *saved_outputs)["agrees"]
    assert report("bench", *model, "--runs", "1")["runs"] == 1
    assert report("inspect", *model)["outputs"][0]["shape"] == [1, 6]
    assert "matmul" in run("schedule", *model).stdout
    assert report("tune", *model, "--tuning-log", "log.jsonl", "--trials", "1")["trials"] == 1
    assert report("quantize", *model, "--data", "rows.npy", "-o", "int8.onnx")["samples"] == 20
    assert report("eval", *model, "--data", "rows.npy", "--labels", "labels.npy")["models"][0]["top1"] == 0.75
    assert "--wrong" in run("inspect", *model, "--wrong", status=2).stderr
    assert json.loads(run("inspect", "model.so", "--json").stdout)["targets"]


def test_a_fault_in_a_plugin_names_its_line_and_an_edit_counts() -> None:
    model = saved(with_custom_operator())
    for text, message in [
        (PLUGIN.replace("node.input(0)", "nod"), "NameError: name 'nod' is not defined\n  note: from"),
        ("import absent_package", "failed to start: ModuleNotFoundError"),
        ("def f(:", "SyntaxError"),
    ]:
        stderr = run("inspect", model, "--plugin", write_plugin(text), status=1).stderr
        assert message in stderr and "my_ops.py" in stderr
    for factor in (2, 5):
        compiled = tensorkiln.compile(model, plugins=write_plugin(PLUGIN.replace(", FACTOR", f", {factor}")))
        np.testing.assert_allclose(compiled.run({"x": ROWS[:1]})["y"], factor * SCORES[:1], rtol=1e-4)
