"""Headless Chromium for the tests of pages."""

import os
import shutil

import pytest

BROWSERS = ("chromium", "chromium-browser", "google-chrome")
FLAGS = ["--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"]
FLAGS += ["--disable-background-networking", "--disable-component-update", "--disable-software-rasterizer"]


def program(fix, *names):
    """The first of the programs that is installed. Where none is, a user gets a skip, and CI a failure."""
    if path := next(filter(None, map(shutil.which, names)), None):
        return path
    return (pytest.fail if os.environ.get("TAZZA_REQUIRE_BROWSER") else pytest.skip)(f"needs {names[0]}; {fix}")


def running_browser():
    chosen = os.environ.get("TAZZA_CHROMIUM")
    path = program("install it, or set TAZZA_CHROMIUM to its path", *([chosen] if chosen else BROWSERS))
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield (browser := playwright.chromium.launch(executable_path=path, args=FLAGS))
        browser.close()


# Playwright keeps an event loop running in this thread, which the tests of other modules must not meet.
browser = pytest.fixture(running_browser, scope="module", name="browser")


def watch(page):
    """A list that collects the page's errors."""
    errors = []
    page.on("pageerror", lambda error: errors.append(f"{error}\n{error.stack}"))
    page.on("console", lambda message: errors.append(message.text) if message.type == "error" else None)
    return errors
