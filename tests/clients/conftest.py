"""A real server and a browser, for the studio's tests. `tools/test-clients` installs what they need."""

import os
import shutil

import pytest
from features import assemble_adapters
from serving import Server, lay_out_models


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    found = os.environ.get("TANDEM_CHROMIUM") or shutil.which("chromium") or shutil.which("chromium-browser")
    with sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=found)


@pytest.fixture(scope="module")
def models_dir(tmp_path_factory):
    root = tmp_path_factory.mktemp("studio")
    return lay_out_models(root, assemble_adapters(root / "adapters"))


@pytest.fixture
def visit(browser):
    """Opens a page. No page may throw, break its content security policy, or ask another host for anything."""
    from studio import Studio

    faults = []
    contexts = []

    def open_page(server, **options):
        contexts.append(browser.new_context(**{"viewport": {"width": 1440, "height": 900}} | options))
        page = contexts[-1].new_page()
        page.on("pageerror", lambda error: faults.append(str(error)))
        page.on("console", lambda line: "Content Security Policy" in line.text and faults.append(line.text))
        page.on("request", lambda r: r.url.startswith((server.url, "blob:")) or faults.append(r.url))
        page.goto(server.url)
        return Studio(page)

    yield open_page
    for context in contexts:
        context.close()
    assert faults == []


@pytest.fixture
def server(tmp_path, models_dir):
    with Server(tmp_path, "--models-dir", models_dir) as running:
        yield running


@pytest.fixture
def studio(server, visit):
    studio = visit(server)
    studio.wait_until_ready()
    return studio
