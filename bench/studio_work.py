"""One piece of work in Chromium, among 500 LoRAs and 10,000 pictures: draw, vary, mend, upscale, find and download.

    python bench/studio_work.py --tandem build/default/bin/tandem --data tests/data --screenshots FOLDER

It prints the milliseconds from the end of typing a search to the gallery showing its answer, at each width.
"""

import argparse
import json
import shutil
import statistics
import tempfile
from pathlib import Path

from PIL import Image
from playwright.sync_api import Page, expect, sync_playwright
from server import started
from studio import large_library

WINDOWS = {"desktop": (1440, 900), "phone": (390, 844)}
SIDE = 256
# Types a search, and resolves once the gallery has drawn that many pictures.
SEARCH = """([text, count]) => new Promise((resolve) => {
  const search = document.getElementById("search");
  const start = performance.now();
  search.value = text;
  search.dispatchEvent(new Event("input", { bubbles: true }));
  const look = () => document.querySelectorAll(".tile").length === count
    ? resolve(performance.now() - start) : requestAnimationFrame(look);
  look();
})"""


def work(page: Page, word: str, screenshots: Path) -> list[float]:
    def press(name: str, within: str = "body") -> None:
        page.locator(within).get_by_role("button", name=name, exact=True).click()

    def shoot(name: str) -> None:
        page.screenshot(path=screenshots / f"{word}-{name}.png")

    def finish(name: str, facts: str) -> None:
        shoot(name.lower())
        with page.expect_response(lambda reply: reply.request.method == "POST" and reply.url.endswith("/jobs")):
            press(name, "#finish")
        expect(page.locator("#caption-facts")).to_contain_text(facts)
        expect(page.locator("#queue-jobs li")).to_have_count(0)

    page.get_by_label("Prompt", exact=True).fill(f"an orange circle on a blue background, {word}")
    for label, value in {"Width": SIDE, "Height": SIDE, "Steps": 20, "Seed": 77777}.items():
        page.get_by_label(label, exact=True).fill(str(value))
    page.locator("summary", has_text="LoRAs").click()
    press("Browse LoRAs")
    page.locator("#browser-search").fill("style499")
    expect(page.locator("#browser-cards > :visible")).to_have_count(1)
    page.keyboard.press("Enter")
    page.locator("#generate").click()
    expect(page.locator("#caption-facts")).to_contain_text("seed 77777")
    press("Vary")
    finish("Vary", "variation")
    press("Mend")
    finish("Mend", "seed")
    expect(page.locator("#caption")).not_to_contain_text("no face")
    press("Upscale")
    page.locator("#finish").get_by_label("Upscaler").select_option("2x-Blind")
    finish("Upscale", "2x-Blind")
    shoot("stage")

    press("All pictures")
    times = [page.evaluate(SEARCH, search) for _ in range(4) for search in ((word, 7), (f"{word} upscaler:blind", 1))]
    page.locator(".tile").click()
    shoot("found")
    with page.expect_download() as download:
        press("Download")
    assert Image.open(download.value.path()).size == (2 * SIDE, 2 * SIDE)
    return times


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--tandem", required=True)
    parser.add_argument("--data", type=Path, required=True, help="tests/data, for a LoRA, an upscaler and a detector")
    parser.add_argument("--screenshots", type=Path, required=True)
    arguments = parser.parse_args()
    expect.set_options(timeout=120_000)
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as driver:
        options = large_library(arguments.tandem, arguments.data / "loras/kohya.safetensors", Path(folder))
        for source in (arguments.data / "upscalers/ESRGAN", arguments.data / "detailer/adetailer"):
            shutil.copytree(source, Path(folder, "models", source.name))
        browser = driver.chromium.launch(executable_path=shutil.which("chromium"))
        with started(arguments.tandem, *options) as url:
            for name, (width, height) in WINDOWS.items():
                page = browser.new_page(viewport={"width": width, "height": height})
                page.goto(url)
                times = work(page, name, arguments.screenshots)
                print(json.dumps({"window": name, "median": statistics.median(times), "worst": max(times)}), flush=True)


if __name__ == "__main__":
    main()
