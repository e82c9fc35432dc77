"""`kiln inspect --html`, opened from its file in headless Chromium."""

import itertools
import json
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
from selenium import webdriver
from selenium.webdriver.common.by import By
from selenium.webdriver.common.keys import Keys

import tensorkiln
from chromium import open_chromium
from command import run
from small_models import parse
from stand_ins import detector, weight, yolov7_with_bad_reshape

MARKUP = [
    "</script><script>window.ran = true</script>",
    '"><img src=x onerror="window.ran = true">',
    "<!--<script> &amp; /* DATA */ <b>bold</b>",
]


@pytest.fixture(scope="module")
def browser() -> Iterator[webdriver.Chrome]:
    with open_chromium() as opened:
        yield opened


class Page:
    def __init__(self, browser: webdriver.Chrome, folder: Path, model: onnx.ModelProto, *flags: str, status: int = 0):
        onnx.save(model, folder / "model.onnx")
        run("inspect", folder / "model.onnx", "--html", folder / "page.html", *flags, status=status)
        self.source = (folder / "page.html").read_text()
        self.browser = browser
        browser.get((folder / "page.html").as_uri())

    def texts(self, selector: str) -> list[str]:
        script = "return [...document.querySelectorAll(arguments[0])].map((element) => element.textContent)"
        assert self.browser.get_log("browser") == []
        return list(self.browser.execute_script(script, selector))

    def go_to(self, query: str) -> None:
        search = self.browser.find_element(By.ID, "search")
        search.clear()
        search.send_keys(query, Keys.ENTER)

    def click(self, selector: str) -> None:
        self.browser.find_element(By.CSS_SELECTOR, selector).click()


def test_the_page_has_shapes_groups_times_and_memory(browser: webdriver.Chrome, tmp_path: Path) -> None:
    page = Page(browser, tmp_path, detector())
    assert not re.search(r"https?:|\bsrc=", page.source)
    page.go_to("/stem/conv")
    assert page.texts(".node.chosen text")[:2] == ["Conv", "/stem/Conv"]
    assert "/features/Relu" in page.texts(".node.grouped text")
    assert {"strides = [8, 8]", "stem_weight weight f32[16, 3, 8, 8]"} <= set(page.texts("#details p"))
    page.click("[data-tab=kernels]")
    rows = page.texts("#kernels tbody tr")
    assert all("/stem/Conv" in row for row in rows)
    assert any(re.search(r"\d [mµ]?s.*%.*conv.*/stem/Conv, /features/Relu", row) for row in rows)
    page.click("[data-tab=memory]")
    assert "height = 224" in page.texts("#memory p")[0] and page.texts(".block")
    page.click("#memory tbody tr")
    # In one step, since scrolling to the node draws the graph anew.
    assert browser.execute_script("return document.querySelector('.node.chosen').getBoundingClientRect().width > 0")

    blocks = json.loads(page.texts("#data")[0])["plan"]["blocks"]
    for a, b in itertools.combinations([block for block in blocks if block["kind"] == "arena"], 2):
        are_apart = a["offset"] + a["bytes"] <= b["offset"] or b["offset"] + b["bytes"] <= a["offset"]
        assert are_apart or a["last"] < b["first"]


def test_names_with_markup_stay_text(browser: webdriver.Chrome, tmp_path: Path) -> None:
    model = parse("(float[4] x) => (float[4] y) { __proto__ = Abs(x)  b = Softmax(__proto__)  y = Neg(b) }")
    for node, name in zip(model.graph.node, MARKUP, strict=True):
        node.name = name
    model.graph.node[1].output[0] = model.graph.node[2].input[0] = MARKUP[0]
    page = Page(browser, tmp_path, model)
    for tab in ("kernels", "memory"):
        page.click(f"[data-tab={tab}]")
    for name in MARKUP:
        page.go_to(name)
        assert name in page.texts("#results button")
    assert page.texts("#details h2") == [MARKUP[-1]]
    assert page.texts("img, b") == [] and len(page.texts("script")) == 2
    assert browser.execute_script("return window.ran") is None


def test_five_thousand_nodes_are_searched_and_only_those_in_view_are_drawn(
    browser: webdriver.Chrome, tmp_path: Path
) -> None:
    model = parse("(float[2, 8] t0) => (float[2, 8] t5000) {}")
    model.graph.initializer.append(numpy_helper.from_array(weight(8, 8), "w"))
    for i in range(5000):
        op, inputs = [("MatMul", ["w"]), ("Tanh", []), ("Abs", []), ("Add", [f"t{i - 3}"])][i % 4]
        model.graph.node.append(helper.make_node(op, [f"t{i}", *inputs], [f"t{i + 1}"], f"layer{i}/{op}"))
    page = Page(browser, tmp_path, model)
    page.go_to("layer4997/")
    assert page.texts(".node.chosen text") == ["Tanh", "layer4997/Tanh", "f32[2, 8]"]
    # In one step, since scrolling to the node draws the graph anew.
    assert browser.execute_script("return document.querySelector('.node.chosen').getBoundingClientRect().width > 0")
    assert 5 < len(page.texts(".node")) < 50
    page.go_to("abs")
    assert int(page.texts("#count")[0].split()[0]) >= 1250


def test_offloaded_layers_are_marked(browser: webdriver.Chrome, tmp_path: Path) -> None:
    graph = "(float[64, 64] x) => (float[64, 64] y) { h = MatMul(x, w)  s = Softmax(h)  y = MatMul(s, w) }"
    model = parse(graph, w=weight(64, 64))
    page = Page(browser, tmp_path, model, "--target", "amx-sim", "--keep-on-cpu", "y")
    page.click("[data-tab=kernels]")
    assert [row for row in page.texts("#kernels tbody tr") if "accelerator" in row][0].endswith("h")
    page.go_to("y")
    assert any(line.startswith("cpu: ") for line in page.texts("#details p"))


def test_a_model_that_does_not_compile_still_gets_its_graph(browser: webdriver.Chrome, tmp_path: Path) -> None:
    page = Page(browser, tmp_path, yolov7_with_bad_reshape(), status=1)
    assert "cannot turn 192,000 elements" in page.texts("#fault")[0]
    page.go_to("/model.105/m.0/Conv")
    assert "f32[1, 30, 80, 80]" in page.texts(".node.chosen text")


def layered(layers: int) -> onnx.ModelProto:
    """As PyTorch exports it: each layer finds its own shape, and one activation module serves them all."""
    model = parse(f"(float[a_batch_with_a_long_name, a_sequence_with_a_longer_name, 8] t0) => (float t{layers}) {{}}")
    model.graph.initializer.append(numpy_helper.from_array(weight(8, 8), "w"))
    for i in range(layers):
        scope = f"/encoder/layers.{i}"
        model.graph.node.extend(
            helper.make_node(op, inputs, [output], name)
            for op, inputs, output, name in [
                ("Shape", [f"t{i}"], f"shape{i}", f"{scope}/Shape"),
                ("Abs", [f"shape{i}"], f"sizes{i}", f"{scope}/Abs"),
                ("Neg", ["w"], f"w{i}", f"{scope}/fc/Neg"),
                ("MatMul", [f"t{i}", f"w{i}"], f"product{i}", f"{scope}/fc/MatMul"),
                ("Tanh", [f"product{i}"], f"active{i}", f"/encoder/activation/Tanh_{i}"),
                ("Reshape", [f"active{i}", f"sizes{i}"], f"t{i + 1}", f"{scope}/Reshape"),
            ]
        )
    return model


def test_modules_fold_and_shape_arithmetic_is_hidden(browser: webdriver.Chrome, tmp_path: Path) -> None:
    page = Page(browser, tmp_path, layered(30), "--target", "aarch64")
    assert "180 nodes, 90 of them folded away" in page.texts("#summary")[0]
    assert page.texts(".node .op")[:3] == ["input", "encoder.layers.0", "Tanh"]
    assert "".join(page.texts(".node:first-of-type .type")).endswith("a_sequence_with_a_longer_name, 8]")
    widest = "return Math.max(...[...document.querySelectorAll('.type')].map((text) => text.getBBox().width))"
    assert browser.execute_script(widest) < 200
    page.click(".module")
    assert page.texts(".node .op")[1] == "MatMul" and page.texts("#details h2") == ["encoder.layers.0"]
    page.click("#details .fold")
    assert page.texts(".node.chosen .op") == ["encoder.layers.0"]
    page.go_to("layers.20/fc/MatMul")
    assert page.texts(".node.chosen .op") == ["MatMul"]
    page.click("#unfold")
    assert page.texts(".module") == [] and {"Shape", "Abs", "Neg"}.isdisjoint(page.texts(".node .op"))
    page.click("#folded-away")
    assert set(page.texts(".away .op")) == {"Shape", "Abs", "Neg"}


def test_it_is_timed_on_the_given_input_threads_and_machine(
    browser: webdriver.Chrome, tmp_path: Path, ssh_host: str
) -> None:
    np.save(tmp_path / "x.npy", weight(3, 5, 8))
    page = Page(browser, tmp_path, layered(1), "--input", str(tmp_path / "x.npy"), "--threads", "3", "--on", ssh_host)
    assert set(page.texts(".node .type")) == {"f32[3, 5, 8]"}
    page.click("[data-tab=kernels]")
    assert page.texts("#kernels p")[0].endswith(f"3 threads of {ssh_host}, with the given inputs.")
    flags = ["--html", tmp_path / "other.html", "--input", tmp_path / "absent.npy"]
    assert "absent.npy" in run("inspect", tmp_path / "model.onnx", *flags, status=1).stderr


def test_a_notebook_shows_it_in_a_frame(browser: webdriver.Chrome, tmp_path: Path) -> None:
    model = layered(1)
    model.graph.node[3].name = MARKUP[1]
    (tmp_path / "notebook.html").write_text(f"<!DOCTYPE html><body>{tensorkiln.inspect(model)._repr_html_()}")
    browser.get((tmp_path / "notebook.html").as_uri())
    assert [element.tag_name for element in browser.find_elements(By.CSS_SELECTOR, "body *")] == ["iframe"]
    browser.switch_to.frame(0)
    browser.find_element(By.ID, "search").send_keys("matmul", Keys.ENTER)
    assert browser.find_element(By.CSS_SELECTOR, "#details h2").text == MARKUP[1]
    assert browser.find_element(By.CSS_SELECTOR, ".node.chosen").is_displayed()
