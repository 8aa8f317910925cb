"""Headless Chromium, which may load nothing but files and pages on loopback."""

import shutil
from contextlib import contextmanager

import pytest

FLAGS = ["--disable-gpu", "--disable-quic", "--disable-background-networking"]


@contextmanager
def browser_page():
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if not chromium:
        pytest.skip("needs chromium on PATH")
    from playwright.sync_api import sync_playwright

    def only_local(route):
        local = route.request.url.startswith(("http://127.0.0.1:", "file:"))
        return route.continue_() if local else route.abort()

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=FLAGS)
        page = browser.new_page(viewport={"width": 1280, "height": 900})
        page.set_default_timeout(60_000)
        page.route("**/*", only_local)
        yield page
        browser.close()
