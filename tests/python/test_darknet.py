"""The frontend of docs/guide/writing-a-frontend.md, against Darknet's layers in NumPy."""

from pathlib import Path

import numpy as np
import pytest

import tensorkiln
from command import ROOT
from manual import read_blocks

ANCHORS = [10, 14, 23, 27, 37, 58, 81, 82]
YOLO = {"anchors": ANCHORS, "num": 4, "classes": 2}
CONV = {"batch_normalize": 1, "filters": 8, "size": 3, "stride": 1, "pad": 1, "activation": "leaky"}
HEAD = {"filters": 14, "size": 1, "stride": 1, "pad": 1, "activation": "linear"}
LAYERS = [
    ("convolutional", CONV | {"stride": 2}),
    ("route", {"layers": [-1], "groups": 2, "group_id": 1}),
    ("convolutional", CONV | {"activation": "mish", "groups": 2}),
    ("shortcut", {"from": -3, "activation": "linear"}),
    ("maxpool", {"size": 2, "stride": 2}),
    ("maxpool", {"size": 2, "stride": 1}),
    ("maxpool", {"size": 5, "stride": 1}),
    ("convolutional", HEAD),
    ("yolo", YOLO | {"mask": [2, 3], "scale_x_y": 1.05}),
    ("route", {"layers": [-4]}),
    ("upsample", {"stride": 2}),
    ("route", {"layers": [-1, 3]}),
    ("convolutional", CONV | {"activation": "logistic"}),
    ("convolutional", HEAD),
    ("yolo", YOLO | {"mask": [0, 1]}),
]


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


ACTIVATIONS = {
    "linear": lambda x: x,
    "logistic": sigmoid,
    "leaky": lambda x: np.where(x > 0, x, x / 10),
    "mish": lambda x: x * np.tanh(np.logaddexp(0, x)),
}


def windows(x, size, stride, before, after, fill):
    padded = np.pad(x, [(0, 0), (0, 0), (before, after), (before, after)], constant_values=fill)
    return np.lib.stride_tricks.sliding_window_view(padded, (size, size), (2, 3))[:, :, ::stride, ::stride]


def convolve(x, keys, draw):
    filters, size, groups = keys["filters"], keys["size"], keys.get("groups", 1)
    bias = draw(-1, 1, filters, 1, 1)
    norm = [draw(0.5, 1.5, filters, 1, 1) for _ in range(3 * keys.get("batch_normalize", 0))]
    w = draw(-0.3, 0.3, filters, x.shape[1] // groups, size, size)
    patches = windows(x, size, keys["stride"], size // 2, size // 2, 0)
    pairs = zip(np.split(patches, groups, 1), np.split(w, groups), strict=True)
    y = np.concatenate([np.einsum("nchwij,ocij->nohw", *pair) for pair in pairs], 1)
    if norm:
        y = norm[0] * (y - norm[1]) / np.sqrt(norm[2] + 1e-5)
    return ACTIVATIONS[keys["activation"]](y + bias)


def decode(x, keys, image):
    batch, _, rows, columns = x.shape
    raw = x.reshape(batch, len(keys["mask"]), -1, rows, columns).transpose(0, 3, 4, 1, 2)
    boxes, stretch = sigmoid(raw), keys.get("scale_x_y", 1)
    grid = np.stack(np.meshgrid(np.arange(columns), np.arange(rows)), -1)[:, :, None]
    boxes[..., :2] = (grid + boxes[..., :2] * stretch - (stretch - 1) / 2) / (columns, rows)
    boxes[..., 2:4] = np.exp(raw[..., 2:4]) * np.reshape(ANCHORS, (-1, 2))[keys["mask"]] / image.shape[:1:-1]
    return boxes.reshape(batch, -1, raw.shape[-1])


def reference(image):
    """The outputs, channels-first and in float64, and the seeded weights in the order in which they were drawn."""
    random, weights, layers, outputs = np.random.default_rng(0), [], [], {}

    def draw(low, high, *shape):
        weights.append(random.uniform(low, high, shape).astype(np.float32))
        return weights[-1]

    x = image.astype(np.float64)
    for index, (kind, keys) in enumerate(LAYERS):
        if kind == "convolutional":
            x = convolve(x, keys, draw)
        elif kind == "maxpool":
            x = windows(x, keys["size"], keys["stride"], (keys["size"] - 1) // 2, keys["size"] // 2, -np.inf)
            x = x.max((-1, -2))
        elif kind == "upsample":
            x = x.repeat(2, 2).repeat(2, 3)
        elif kind == "shortcut":
            x = x + layers[keys["from"]]
        elif kind == "route":
            parts = [np.split(layers[each], keys.get("groups", 1), 1) for each in keys["layers"]]
            x = np.concatenate([part[keys.get("group_id", 0)] for part in parts], 1)
        else:
            outputs[f"yolo_{index}"] = decode(x, keys, image)
        layers.append(x)
    return outputs, b"".join(each.tobytes() for each in weights)


def write_files():
    sections = [("net", {"width": 32, "height": 32, "channels": 3}), *LAYERS]
    lines = [
        line
        for kind, keys in sections
        for line in (f"[{kind}]", *(f"{key} = {', '.join(map(str, np.ravel(value)))}" for key, value in keys.items()))
    ]
    Path("net.cfg").write_text("# A comment\n" + "\n".join(lines) + "\n")
    Path("net.weights").write_bytes(np.int32([0, 2, 5, 0, 0]).tobytes() + reference(np.zeros((1, 3, 8, 8)))[1])


@pytest.fixture
def load(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_files()
    blocks = read_blocks((ROOT / "docs/guide/writing-a-frontend.md").read_text())
    module = {}
    exec(next(block.text for block in blocks if block.mark("file") == "darknet.py"), module)
    return lambda: module["Darknet"]("net.cfg", "net.weights").graph


@pytest.mark.parametrize("shapes", [[(2, 3, 16, 24)], [(1, 3, 32, 20), (3, 3, 8, 12)]], ids=["fixed", "open"])
def test_it_matches_the_reference(load, shapes):
    model = tensorkiln.compile(load(), shapes={"image": shapes[0]} if len(shapes) == 1 else None)
    for shape in shapes:
        image = np.random.default_rng(1).random(shape, np.float32)
        outputs, expected = model.run({"image": image}), reference(image)[0]
        assert list(outputs) == list(expected) == ["yolo_8", "yolo_14"]
        for name, boxes in expected.items():
            np.testing.assert_allclose(outputs[name], boxes, rtol=1e-3, atol=1e-5)


def test_a_size_that_does_not_fit_names_the_line(load):
    line = [number for number, text in enumerate(Path("net.cfg").read_text().splitlines(), 1) if text == "[route]"][-1]
    with pytest.raises(tensorkiln.Error, match=rf'(?s)node "route_11".*net.cfg:{line}\b'):
        tensorkiln.compile(load(), shapes={"image": (1, 3, 10, 10)})


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("net.weights", lambda data: data[:-4], "the weights end within layer 13"),
        ("net.weights", lambda data: data + bytes(8), "2 numbers more"),
        ("net.cfg", lambda data: data.replace(b"[upsample]", b"[reorg]"), r"net.cfg:\d+: \[reorg\] is not supported"),
        ("net.cfg", lambda data: data.replace(b"pad = 1", b"dilation = 2"), "dilation is not supported"),
        ("net.cfg", lambda data: data.replace(b"mish", b"swish"), "swish, which is not supported"),
    ],
)
def test_refusals(load, name, change, message):
    Path(name).write_bytes(change(Path(name).read_bytes()))
    with pytest.raises(tensorkiln.Error, match=message):
        load()
