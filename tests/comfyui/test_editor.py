"""The nodes in ComfyUI's editor, in Chromium. `tools/test-clients` installs Playwright."""

import json
import os
import shutil
from contextlib import contextmanager

import numpy as np
import pytest
from comfy_server import KEY, PACK
from features import INPUTS
from pictures import read_picture
from serving import HUNG_SECONDS, until

playwright = pytest.importorskip("playwright.sync_api")
expect = playwright.expect

SET_WIDGETS = """([type, values]) => {
  const node = app.graph.nodes.find((node) => node.type === type);
  for (const name in values) node.widgets.find((widget) => widget.name === name).value = values[name];
}"""


@pytest.fixture(scope="module")
def browser():
    found = os.environ.get("TANDEM_CHROMIUM") or shutil.which("chromium") or shutil.which("chromium-browser")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=found, args=["--disable-gpu"])


@contextmanager
def editor(browser, comfy, workflow):
    """With this file opened. The page may ask no other host for anything."""
    comfy.call("/settings", {"Comfy.TutorialCompleted": True})
    with browser.new_page(viewport={"width": 1600, "height": 800}) as page:
        page.set_default_timeout(HUNG_SECONDS * 1000)
        page.route(lambda url: not url.startswith(f"{comfy.url}/"), lambda route: route.abort())
        page.goto(comfy.url)
        page.wait_for_function("window.app?.graph?.nodes.length > 0")
        page.locator("#comfy-file-input").set_input_files(workflow)
        page.wait_for_function("app.graph.nodes.some((node) => node.type === 'TandemGenerate')")
        page.keyboard.press("Escape")  # The editor's own first workflow lacks its model, and it says so.
        yield page


def press_run(page):
    page.get_by_role("button", name="Run", exact=True).click()


def saved_after_run(page, comfy):
    before = set(comfy.call("/history"))
    press_run(page)
    (prompt_id,) = until(lambda: set(comfy.call("/history")) - before)
    outputs = comfy.call(f"/history/{prompt_id}")[prompt_id]["outputs"].values()
    (image,) = [image for output in outputs for image in output.get("images", [])]
    return comfy.folder / "output" / image["filename"]


def test_inpainting_draws_and_shows_a_warning(browser, comfy, expected, painted):
    with_hole, hole = painted
    shutil.copyfile(with_hole, comfy.folder / "input/example.png")
    with editor(browser, comfy, PACK / "example_workflows/inpainting.json") as page:
        page.evaluate(SET_WIDGETS, ["TandemGenerate", {"negative": "green", "guidance": 1, "steps": 3}])
        saved = saved_after_run(page, comfy)
        expect(page.locator(".p-toast-message-warn", has_text="Tandem")).to_contain_text("negative")
        page.screenshot(path=comfy.folder / "inpainting.png")
    (picture,) = expected("a red door", seed=7, guidance=1, steps=3, image=INPUTS / "photo.png", mask=hole)
    np.testing.assert_array_equal(read_picture(saved), picture)
    assert b'"widgets_values"' in saved.read_bytes()
    assert KEY.encode() not in saved.read_bytes()


def test_a_workflow_keeps_its_names_while_the_server_is_down(
    browser, comfy_alone, closed_url, server, expected, tmp_path
):
    workflow = json.loads((PACK / "example_workflows/text_to_image.json").read_bytes())
    lora, _, generate, _ = workflow["nodes"]
    lora["widgets_values"][0], generate["widgets_values"][0] = "ink", "miniature"
    generate["widgets_values"][4:6] = "fixed", 3
    (tmp_path / "saved.json").write_text(json.dumps(workflow))
    with editor(browser, comfy_alone, tmp_path / "saved.json") as page:
        press_run(page)
        page.get_by_text(f"{closed_url} does not answer").first.wait_for()
        page.screenshot(path=comfy_alone.folder / "error.png")
        page.keyboard.press("Escape")
        until(lambda: comfy_alone.call("/history"))
        comfy_alone.use(server.url)
        saved = saved_after_run(page, comfy_alone)
    (picture,) = expected("a lighthouse on a cliff at dusk", seed=7, steps=3, lora="ink:0.8")
    np.testing.assert_array_equal(read_picture(saved), picture)
