"""Headless Chromium, which can reach files and the tests' own servers."""

import shutil

from selenium import webdriver
from selenium.webdriver.common.proxy import Proxy, ProxyType


def open_chromium() -> webdriver.Chrome:
    chromium, driver = shutil.which("chromium"), shutil.which("chromedriver")
    assert chromium and driver, "run scripts/setup"
    options = webdriver.ChromeOptions()
    options.binary_location = chromium
    # The sandbox cannot start as root. No name resolves, so neither the page nor the browser reaches a network.
    for flag in (
        "--headless",
        "--no-sandbox",
        "--disable-gpu",
        "--disable-dev-shm-usage",
        "--disable-background-networking",
        "--disable-component-update",
        "--remote-debugging-pipe",
        "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
        "--window-size=1400,900",
    ):
        options.add_argument(flag)
    options.set_capability("goog:loggingPrefs", {"browser": "SEVERE"})
    options.proxy = Proxy({"proxyType": ProxyType.DIRECT})
    return webdriver.Chrome(options, webdriver.ChromeService(driver))
