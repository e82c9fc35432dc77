"""examples/web in headless Chromium, from a server on loopback."""

import contextlib
import functools
import runpy
import shutil
import threading
from collections.abc import Callable, Iterator
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

import numpy as np
import pytest
from selenium import webdriver
from selenium.webdriver.common.by import By
from selenium.webdriver.support.wait import WebDriverWait

import small_models
import tensorkiln
from chromium import open_chromium
from command import ROOT
from stand_ins import classifier, picture

LABELS = [f"<b>kind</b> {index}" for index in range(10)]


@pytest.fixture(scope="module")
def browser() -> Iterator[webdriver.Chrome]:
    with open_chromium() as opened:
        yield opened


@pytest.fixture(scope="module")
def site(tmp_path_factory: pytest.TempPathFactory) -> Path:
    folder = tmp_path_factory.mktemp("site")
    for name in ("index.html", "classify.js", "serve.py"):
        shutil.copy(ROOT / "examples/web" / name, folder)
    tensorkiln.compile(classifier("height, width"), folder / "model.wasm", target="wasm32", preprocess="imagenet")
    tensorkiln.compile(small_models.classifier(), folder / "loops.wasm", target="wasm32")
    (folder / "labels.txt").write_text("\r\n".join(LABELS))
    picture(0).save(folder / "photo.png")
    return folder


def handler_for(site: Path, kind: str) -> Callable[..., Any]:
    isolating = runpy.run_path(str(site / "serve.py"))["IsolatingHandler"]

    class WithoutWorkers(isolating):  # type: ignore[misc, valid-type]
        def end_headers(self) -> None:
            self.send_header("Content-Security-Policy", "worker-src 'none'")
            super().end_headers()

    plain = functools.partial(SimpleHTTPRequestHandler, directory=site)
    return {"isolated": isolating, "no workers": WithoutWorkers, "plain": plain}[kind]


@contextlib.contextmanager
def visit(browser: webdriver.Chrome, site: Path, kind: str) -> Iterator[None]:
    with ThreadingHTTPServer(("127.0.0.1", 0), handler_for(site, kind)) as server:
        threading.Thread(target=server.serve_forever, args=[0.05]).start()
        try:
            browser.get(f"http://127.0.0.1:{server.server_port}/")
            assert status_after(browser, "Loading") == "Choose a picture."
            yield
        finally:
            server.shutdown()


def status_after(browser: webdriver.Chrome, start: str) -> str:
    status = browser.find_element(By.ID, "status")
    WebDriverWait(browser, 60, 0.05).until(lambda _: not status.text.startswith(start))
    return status.text


@pytest.mark.parametrize("kind", ["isolated", "plain"])
def test_the_page_classifies_a_picture(browser: webdriver.Chrome, site: Path, kind: str) -> None:
    native = tensorkiln.compile(classifier("height, width"), preprocess="imagenet")
    (scores,) = native.run({"image": np.asarray(picture(0))})["scores"]
    with visit(browser, site, kind):
        browser.find_element(By.ID, "picture").send_keys(str(site / "photo.png"))
        threads = min(browser.execute_script("return navigator.hardwareConcurrency"), 8) if kind == "isolated" else 1
        assert f" ms on {threads} thread" in status_after(browser, "Choose")
        shown = [item.text.split(": ") for item in browser.find_elements(By.TAG_NAME, "li")]
        assert browser.get_log("browser") == []
    best = np.argsort(-scores)[:5]
    assert [label for label, _ in shown] == [LABELS[index] for index in best]
    np.testing.assert_allclose([float(score) for _, score in shown], scores[best], atol=1e-3)


@pytest.mark.parametrize(("kind", "threads"), [("isolated", 3), ("no workers", 1), ("plain", 1)])
def test_threads_are_what_the_page_allows(browser: webdriver.Chrome, site: Path, kind: str, threads: int) -> None:
    script = """return (async () => {
        const { load } = await import("./loops.mjs");
        const model = await load(fetch("loops.wasm"), { threads: 3 });
        const image = Float32Array.from({ length: 32 * 48 * 48 }, (_, index) => index % 7);
        const runs = Array.from({ length: 30 }, () => [...model.run({ image }).scores.data]);
        model.dispose();
        return [model.threads, runs, await load("absent.wasm").catch((fault) => fault.message)];
    })()"""
    with visit(browser, site, kind):
        used, runs, fault = browser.execute_script(script)
    browser.get_log("browser")  # Refused workers and the absent file are logged.
    image = (np.arange(32 * 48 * 48) % 7).astype(np.float32).reshape(1, 32, 48, 48)
    want = tensorkiln.compile(small_models.classifier()).run({"image": image})["scores"]
    assert used == threads
    np.testing.assert_allclose(runs, np.repeat(want, 30, 0), rtol=1e-3, atol=1e-4)
    assert "absent.wasm: the server answered 404" in fault
