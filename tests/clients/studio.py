"""The studio's page in Chromium, and what a user does on it. A test that imports this is skipped without Playwright."""

import base64
import re

import numpy as np
import pytest
from serving import SMALL, pixels

expect = pytest.importorskip("playwright.sync_api").expect
expect.set_options(timeout=30_000)

PROMPT = SMALL["prompt"]
# More than a test lasts, so that it is still running when it is looked at.
ENDLESS = {"size": "256x256", "steps": 1000, "count": 20}
DROP = """(target, encoded) => {
  const dataTransfer = new DataTransfer();
  const bytes = Uint8Array.from(atob(encoded), (letter) => letter.charCodeAt(0));
  dataTransfer.items.add(new File([bytes], "dropped.png", { type: "image/png" }));
  target.dispatchEvent(new DragEvent("drop", { dataTransfer, bubbles: true, cancelable: true }));
}"""
# What reaches past the window, or past a box that cannot be scrolled sideways to show it. An ellipsis is meant.
CUT_OFF = """(root) => [root, ...root.querySelectorAll("*")].filter((element) => {
  if (!element.checkVisibility() || element.closest("svg, #shelf, #mask-easel")) return false;
  if (element.getBoundingClientRect().right > innerWidth + 0.5) return true;
  if (element.matches("input, label[for]") || getComputedStyle(element).textOverflow === "ellipsis") return false;
  return element.clientWidth > 0 && element.scrollWidth > element.clientWidth + 1;
}).map((element) => element.outerHTML.slice(0, 90))"""
MARKUP = '<img src="x" id="planted">'


def assert_agree(one, other):
    assert np.abs(pixels(one) - pixels(other)).max() <= 1


class Studio:
    """One page, and what a user does on it."""

    def __init__(self, page):
        self.page = page
        self.finished = page.locator(".tile[data-state=done]")
        self.queue = page.locator("#queue-jobs li")
        self.notice = page.locator("#notice")
        self.toast = page.locator("#toast")
        self.facts = page.locator("#caption-facts")

    def field(self, label):
        return self.page.get_by_label(label, exact=True)

    def button(self, name):
        return self.page.get_by_role("button", name=name, exact=True)

    def wait_until_ready(self):
        expect(self.page.locator("#status")).to_have_text(re.compile("Ready|Working"))

    def fill(self, **values):
        for label, value in values.items():
            self.field(label.replace("_", " ").capitalize()).first.fill(str(value))

    def compose(self, **values):
        self.fill(**{"prompt": PROMPT, "width": 64, "height": 64, "steps": 2} | values)

    def unfold(self, title):
        self.page.locator("summary", has_text=re.compile(f"^\\s*{title}")).click()

    def choose(self, label, path):
        with self.page.expect_file_chooser() as chooser:
            self.button(label).click()
        chooser.value.set_files(path)
        expect(self.button(label).locator("img")).to_be_visible()

    def drop(self, content, target=None):
        (target or self.page.locator("#easel")).evaluate(DROP, base64.b64encode(content).decode())

    def submit(self):
        """Returns the request as it was sent."""
        with self.page.expect_response(lambda r: r.request.method == "POST" and r.url.endswith("/jobs")) as reply:
            self.page.locator("#generate").click()
        assert reply.value.status == 202, reply.value.text()
        return reply.value.request.post_data_json

    def generate(self):
        before = self.finished.count()
        request = self.submit()
        expect(self.finished).to_have_count(before + request.get("count", 1))
        self.finished.first.click()
        expect(self.finished.first).to_have_attribute("aria-current", "true")
        return request

    def download(self):
        with self.page.expect_download() as download:
            self.button("Download").click()
        return download.value.suggested_filename, download.value.path().read_bytes()
