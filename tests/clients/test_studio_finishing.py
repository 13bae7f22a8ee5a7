"""Vary, Mend, Upscale and grids in the studio."""

import base64
import io
import shutil

import numpy as np
import pytest
from checkpoints import DATA
from PIL import Image
from serving import SMALL, Server, pixels
from studio import CUT_OFF, assert_agree, expect


@pytest.fixture
def server(tmp_path):
    for source in (DATA / "upscalers/ESRGAN", DATA / "detailer/adetailer"):
        shutil.copytree(source, tmp_path / "models" / source.name)
    with Server(tmp_path, "--models-dir", tmp_path / "models") as running:
        yield running


def finish(studio, action, pictures=1, **values):
    """Returns the request that it sent."""
    before = studio.finished.count()
    studio.button(action).click()
    dialog = studio.page.locator("#finish")
    for label, value in values.items():
        field = dialog.get_by_label(label.replace("_", " ").capitalize(), exact=True)
        field.select_option(value) if label == "upscaler" else field.fill(str(value))
    assert dialog.evaluate(CUT_OFF) == []
    with studio.page.expect_request(lambda r: r.method == "POST" and r.url.endswith("/jobs")) as sent:
        dialog.get_by_role("button", name=action).click()
    expect(studio.finished).to_have_count(before + pictures)
    studio.finished.first.click()
    return sent.value.post_data_json


@pytest.mark.parametrize("width", [1440, 360])
def test_one_piece_of_work(server, visit, width):
    studio = visit(server, viewport={"width": width, "height": 800})
    studio.wait_until_ready()
    studio.compose(steps=4, seed=7)
    studio.generate()
    assert studio.page.locator("#caption").evaluate(CUT_OFF) == []
    first = pixels(studio.download()[1])

    request = finish(studio, "Vary", 2, amount=0.05, images=2)
    assert (int(request["seed"]), request["variation-strength"], request["steps"]) == (7, 0.05, 4)
    expect(studio.facts).to_contain_text("seed 7 · variation")
    assert not np.array_equal(pixels(studio.download()[1]), first)

    assert finish(studio, "Mend", change=0.5)["detailer-strength"] == 0.5
    mended = studio.download()[1]
    request = finish(studio, "Upscale", factor=3, upscaler="2x-Blind")
    assert pixels(studio.download()[1]).shape == (192, 192, 3)
    assert np.array_equal(pixels(base64.b64decode(request["image"].partition(",")[2])), pixels(mended))


def test_the_forms_passes_are_restored_from_their_picture(studio):
    studio.compose(steps=4, seed=7)
    studio.unfold("Upscale the result")
    section = studio.page.locator("details", has_text="Upscale the result")
    section.get_by_label("Factor").fill("2")
    section.get_by_label("Upscaler").select_option("2x-Blind")
    section.get_by_label("Redraw").fill("0.5")
    studio.generate()
    _, picture = studio.download()
    studio.button("Reset the settings").click()
    studio.drop(picture)
    expect(studio.toast).to_contain_text("The settings are restored.")
    assert studio.generate()["upscaler"] == "2x-Blind"
    assert_agree(studio.download()[1], picture)


def test_a_grid_gives_its_pictures_and_a_sheet(studio):
    studio.compose()
    studio.unfold("Compare in a grid")
    studio.button("Add axis").click()
    studio.field("Values").fill('negative=red,grey,"blue, green"')
    studio.submit()
    expect(studio.finished).to_have_count(3)
    with studio.page.expect_download() as download:
        studio.button("Sheet").click()
    assert Image.open(io.BytesIO(download.value.path().read_bytes())).width > 3 * 64
    studio.finished.first.click()
    expect(studio.facts).to_contain_text("negative blue, green · 64")


def test_finishing_a_picture_that_was_searched_for_shows_the_result_under_its_seed(server, studio):
    for request in (SMALL, SMALL | {"prompt": "a wolf", "seed": 8}):
        server.ended(server.submit(request))
    expect(studio.finished).to_have_count(2)
    studio.page.keyboard.press("f")
    studio.field("Search the pictures").fill("circle")
    expect(studio.finished).to_have_count(1)
    studio.finished.click()
    finish(studio, "Upscale", 2)
    assert studio.download()[0].endswith("-7.png")


def test_mend_begins_with_each_pictures_own_prompt_for_faces(studio):
    studio.compose(steps=4)
    studio.generate()
    assert finish(studio, "Mend", change=0.5, prompt_for_the_faces="a sailor")["detailer-prompt"] == "a sailor"
    studio.generate()
    request = finish(studio, "Mend")
    assert (request["detailer-strength"], request.get("detailer-prompt")) == (0.5, None)


def test_a_variation_of_few_steps_can_be_varied(studio):
    studio.compose(steps=2)
    studio.generate()
    finish(studio, "Vary", images=1)
    assert finish(studio, "Vary", images=1)["strength"] == 0.5


def test_reuse_keeps_every_setting_of_the_detailer(server, studio):
    settings = {"detailer-faces": 1, "detailer-padding": 96, "detailer-dilation": -2, "detailer-blur": 12}
    server.ended(server.submit(SMALL | {"steps": 4, "detailer": True} | settings))
    studio.button("Reuse these settings").click()
    expect(studio.toast).to_contain_text("The settings are restored.")
    assert settings.items() <= studio.submit().items()
