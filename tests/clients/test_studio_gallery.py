"""The studio's gallery, browser and mask editor, and its layout."""

import json
import zipfile

import numpy as np
import pytest
from checkpoints import DATA
from PIL import Image
from serving import JOBS, SMALL, Server, lay_out_families, pixels, png_of
from studio import CUT_OFF, ENDLESS, MARKUP, expect


def test_by_keyboard_alone(server, studio):
    keyboard = studio.page.keyboard
    studio.compose(prompt="", images=2, seed=1)
    keyboard.press("Escape")
    keyboard.press("/")
    keyboard.type("a red circle")
    keyboard.press("Control+ArrowUp")
    keyboard.press("Control+ArrowUp")
    expect(studio.field("Prompt")).to_have_value("a red (circle:1.2)")
    keyboard.press("Control+Enter")
    expect(studio.finished).to_have_count(2)

    keyboard.press("Escape")
    for key, seed in [("ArrowRight", 1), ("ArrowLeft", 2)]:
        keyboard.press(key)
        expect(studio.facts).to_contain_text(f"seed {seed}")
    keyboard.press("r")
    expect(studio.field("Seed")).to_have_value("2")
    keyboard.press("Delete")
    expect(studio.page.get_by_role("dialog")).to_contain_text("Delete this picture?")
    keyboard.press("Enter")
    expect(studio.finished).to_have_count(1)
    expect(studio.finished).to_have_accessible_name("a red (circle:1.2), seed 1")
    assert [image["seed"] for image in server.get(JOBS)["jobs"][0]["images"]] == [1]


def test_pictures_are_found_selected_zipped_and_deleted(server, studio):
    fox = server.ended(server.submit(SMALL | {"prompt": "a fox", "seed": 10, "count": 4}))
    server.ended(server.submit(SMALL | {"prompt": "a wolf"}))
    expect(studio.finished).to_have_count(5)
    search, count = studio.field("Search the pictures"), studio.page.locator("#selection-count")
    studio.page.keyboard.press("f")
    expect(search).to_be_focused()
    search.fill("zebra")
    expect(studio.page.locator("#no-match")).to_be_visible()
    search.fill("FOX")
    expect(studio.finished).to_have_count(4)

    studio.finished.nth(0).click(modifiers=["Control"])
    studio.finished.nth(2).click(modifiers=["Shift"])
    expect(count).to_have_text("3 selected")
    studio.finished.nth(1).click()
    expect(count).to_have_text("2 selected")
    with studio.page.expect_download() as download:
        studio.button("Download the selected as a zip").click()
    with zipfile.ZipFile(download.value.path()) as archive:
        assert archive.namelist() == ["0001-13.png", "0002-11.png"]
        assert archive.read("0002-11.png") == server.ok("GET", fox["images"][1]["url"]).body

    studio.page.keyboard.press("Delete")
    expect(studio.page.get_by_role("dialog")).to_contain_text("Delete these 2 pictures?")
    studio.page.keyboard.press("Enter")
    expect(studio.finished).to_have_count(2)
    assert [image["seed"] for image in server.job(fox["id"])["images"]] == [10, 12]
    search.fill("")
    expect(studio.finished).to_have_count(3)
    studio.button("Select all").click()
    expect(count).to_have_text("3 selected")
    search.fill("seed:12")
    expect(count).to_have_text("1 selected")
    studio.compose()
    studio.submit()
    expect(studio.finished).to_have_count(4)


def test_models_and_loras_are_browsed(tmp_path, visit):
    models, key = lay_out_families(tmp_path / "models"), "open-sesame-open-sesame"
    (models / "loras/wash.safetensors").symlink_to(DATA / "loras/kohya.safetensors")
    (models / "loras/wash.civitai.info").write_text(
        json.dumps({"trainedWords": ["sumi-e", "koi (fish)", "(ink:1.2)", MARKUP]})
    )
    Image.new("RGB", (40, 60)).save(models / "loras/wash.preview.webp")
    with Server(tmp_path, "--models-dir", models, "--devices=cpu", "--api-key", key) as server:
        studio = visit(server)
        studio.field("API key").fill(key)
        studio.button("Unlock").click()
        names = studio.page.locator("#browser-cards strong:visible")
        studio.compose(prompt="a fox, ")
        studio.unfold("LoRAs")
        studio.button("Browse LoRAs").click()
        expect(names).to_have_text(["ink", "wash"])
        expect(studio.button("wash").locator("img")).to_have_js_property("naturalWidth", 40)
        expect(studio.button("wash")).to_contain_text(MARKUP)
        studio.page.keyboard.type("SUMI")
        expect(names).to_have_text(["wash"])
        studio.page.keyboard.press("Enter")
        studio.button("sumi-e").dblclick()
        studio.button("koi (fish)").click()
        studio.button("(ink:1.2)").click()
        expect(studio.button(MARKUP)).to_be_visible()
        expect(studio.page.locator("#planted")).to_have_count(0)
        sent = studio.submit()
        assert (sent["prompt"], sent["lora"]) == (r"a fox, sumi-e, koi \(fish\), (ink:1.2)", [{"name": "wash"}])

        studio.button("Browse models").click()
        studio.field("Family").select_option("Z-Image")
        expect(names).to_have_text(["finetune", "z_image_turbo"])
        studio.field("Family").select_option("FLUX.1")
        studio.button("dev").click()
        expect(studio.field("Steps")).to_have_attribute("placeholder", "28")
        studio.button("Browse LoRAs").click()
        expect(names).to_have_text(["style"])
        expect(studio.page.locator("#browser-note")).to_have_text("1 of 3, and 2 more for other families")


def open_mask_editor(studio):
    studio.compose()
    studio.unfold("Start image")
    studio.drop(png_of(np.full((512, 512, 3), 128)), studio.button("Start image"))
    studio.button("Mask").click()
    canvas = studio.page.locator("#mask-editor canvas")
    expect(canvas).to_be_visible()
    return canvas


def test_zooming_keeps_the_place_and_makes_the_brush_finer(studio):
    canvas, mouse = open_mask_editor(studio), studio.page.mouse
    box = canvas.bounding_box()
    x, y = box["x"] + 0.25 * box["width"], box["y"] + 0.75 * box["height"]
    mouse.move(x, y)
    mouse.wheel(0, -800)
    expect(studio.page.locator("#mask-fit")).to_have_text("400%")
    mouse.click(x, y)
    mouse.down(button="middle")
    mouse.move(x + box["width"] / 2, y, steps=3)
    mouse.up(button="middle")
    mouse.click(x, y)
    studio.page.keyboard.press("0")
    assert canvas.bounding_box() == pytest.approx(box, abs=1)
    studio.button("Done").click()
    expect(studio.button("Mask").locator("img")).to_be_visible()
    mask = pixels(studio.submit()["mask"].partition(",")[2])[..., 0]
    # Two dots of 13 pixels, which the whole picture's brush of 51 would have nearly joined.
    assert [mask[384, x] for x in (54, 64, 74, 118, 128, 138)] == [0, 255, 0, 0, 255, 0]


def test_escape_keeps_what_was_painted(studio):
    open_mask_editor(studio).click()
    studio.page.keyboard.press("Escape")
    expect(studio.button("Mask").locator("img")).to_be_visible()
    assert pixels(studio.submit()["mask"].partition(",")[2])[256, 256, 0] == 255


def test_a_pinch_zooms_and_paints_nothing(server, visit):
    studio = visit(server, viewport={"width": 360, "height": 740}, is_mobile=True, has_touch=True)
    box = open_mask_editor(studio).bounding_box()
    screen = studio.page.context.new_cdp_session(studio.page)
    for event, fingers in [("Start", [160]), ("Start", [160, 200]), ("Move", [120, 240]), ("End", [])]:
        points = [{"id": id, "x": x, "y": box["y"] + 100} for id, x in enumerate(fingers)]
        screen.send("Input.dispatchTouchEvent", {"type": f"touch{event}", "touchPoints": points})
    expect(studio.page.locator("#mask-fit")).to_have_text("300%")
    studio.button("Done").click()
    assert "mask" not in studio.submit()


@pytest.mark.parametrize("width", [320, 760, 1440])
def test_nothing_is_cut_off(tmp_path, visit, width):
    long = "an_artists_very_long_name_for_a_style_v2_SDXL_rank128_epoch000012"
    (tmp_path / "models/loras").mkdir(parents=True)
    (tmp_path / f"models/loras/{long}.safetensors").symlink_to(DATA / "loras/kohya.safetensors")
    (tmp_path / f"models/loras/{long}.json").write_text(json.dumps({"activation text": long}))
    with Server(tmp_path, "--models-dir", tmp_path / "models") as server:
        studio = visit(server, viewport={"width": width, "height": 740}, has_touch=width < 720)
        cut_off = []

        def look(part):
            cut_off.extend(studio.page.locator(part).evaluate(CUT_OFF))

        open_mask_editor(studio)
        look("#mask-editor")
        studio.page.keyboard.press("Escape")
        studio.unfold("LoRAs")
        studio.button("Browse LoRAs").click()
        expect(studio.button(long)).to_be_visible()
        look("#browser")
        studio.button(long).click()
        expect(studio.page.locator(".words button")).to_be_visible()
        studio.compose(seed=2**63 - 2, steps=4)
        studio.generate()
        studio.page.locator("details").evaluate_all("all => all.forEach((each) => (each.open = true))")
        look("#composer")
        look("#pictures")
        studio.button("All pictures").click()
        studio.button("Select").click()
        expect(studio.button("Select all")).to_be_visible()
        look("#pictures")
        if width < 1140:
            studio.page.locator("#show-sidebar").click()
        expect(studio.page.locator("#plan .model")).to_be_visible()
        look("#sidebar")
        look("#bar")
        assert cut_off == []


def test_markup_in_a_prompt_stays_text(server, studio):
    prompt = '<img src="x" id="planted"><b>bold</b>'
    server.submit(ENDLESS | {"prompt": prompt})
    for place in ("#caption-prompt", "#queue-jobs", "#devices"):
        expect(studio.page.locator(place)).to_contain_text(prompt)
    expect(studio.page.locator("#planted")).to_have_count(0)


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_on_a_phone(server, visit, scheme):
    studio = visit(server, viewport={"width": 360, "height": 740}, is_mobile=True, has_touch=True, color_scheme=scheme)

    def is_light():
        return pixels(studio.page.locator("#bar").screenshot()).mean() > 128

    assert is_light() == (scheme == "light")
    studio.button("Light or dark").tap()
    studio.page.reload()
    assert is_light() != (scheme == "light")

    expect(studio.page.locator("#generate")).to_be_in_viewport()
    studio.compose()
    studio.generate()
    expect(studio.page.locator("#picture")).to_be_in_viewport()
    assert studio.page.evaluate("document.documentElement.scrollWidth") == 360
    studio.page.locator("#show-sidebar").tap()
    expect(studio.page.locator("#devices li").last).to_be_in_viewport(ratio=1)
