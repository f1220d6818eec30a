import shutil

import pytest
from playwright.sync_api import sync_playwright

from tests.support.command import ortops_command


@pytest.fixture(scope="session")
def browser():
    path = shutil.which("chromium")
    assert path, "these tests need Chromium: apt-get install chromium"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)


@pytest.fixture
def opened(browser, tmp_path, monkeypatch):
    """Opens page.html offline, after a command has written it. No script may fail or load anything."""
    monkeypatch.chdir(tmp_path)
    page = browser.new_page(offline=True, viewport={"width": 1280, "height": 800})
    address, troubles = (tmp_path / "page.html").as_uri(), []
    page.on("pageerror", troubles.append)
    page.on("console", troubles.append)
    page.on("request", lambda request: request.url == address or troubles.append(request))

    def opened(arguments=()):
        if arguments:
            ortops_command(*arguments, "--html", "page.html")
        page.goto(address)
        return page

    yield opened
    page.close()
    assert troubles == []
