"""A real Chromium, driven by Playwright."""

import shutil
from contextlib import contextmanager

from playwright.sync_api import sync_playwright

from tests.support.programs import install_with_apt, one_installer_at_a_time, unavailable

_NAMES = ("chromium", "chromium-browser", "google-chrome", "google-chrome-stable")
_NO_CALLING_HOME = ["--disable-quic", "--disable-background-networking", "--disable-component-update", "--disable-sync"]


def find_chromium():
    def on_path():
        return next(filter(None, map(shutil.which, _NAMES)), None)

    with one_installer_at_a_time():
        if not on_path():
            install_with_apt("chromium")
    return on_path() or unavailable("No Chromium or Chrome is on PATH, and apt could not install one.")


@contextmanager
def chromium():
    program = find_chromium()
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=_NO_CALLING_HOME)
        try:
            yield browser
        finally:
            browser.close()


def words(locator):
    return " ".join(locator.inner_text().split())


def column(page, name):
    """That column of the open test's rows, as far as they are on screen."""
    at = page.locator("#rows th").all_text_contents().index(name)
    return page.locator(f"#rows td:nth-child({at + 1})").all_text_contents()
