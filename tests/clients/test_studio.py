"""The studio's form, queue and sidebar."""

import io
import re
from urllib.parse import urlsplit

import numpy as np
import pytest
from checkpoints import DATA
from clusters import Cluster
from families import CASES, LEAST_DB
from features import FACES, INPUTS
from pictures import assert_near
from PIL import Image, PngImagePlugin
from serving import JOBS, SMALL, Server, lay_out_families, pixels, until
from studio import ENDLESS, PROMPT, assert_agree, expect


def test_generates_what_the_form_says(studio):
    studio.compose(negative_prompt="a cross", width=96, guidance=4, seed=7, images=2)
    studio.field("Sampler").select_option(label="Euler a")
    studio.field("Model").select_option("second")
    assert studio.generate() == {
        "prompt": PROMPT,
        "negative": "a cross",
        "size": "96x64",
        "steps": 2,
        "guidance": 4,
        "seed": 7,
        "count": 2,
        "sampler": "euler-a",
        "model": "second",
    }
    expect(studio.facts).to_contain_text("2 steps · guidance 4 · Euler a · seed 8")
    expect(studio.page.locator("#picture")).to_have_js_property("naturalWidth", 96)
    name, content = studio.download()
    assert name == "a-red-circle-on-a-blue-background-8.png"
    assert pixels(content).shape == (64, 96, 3)


def test_sizes_come_from_presets_and_snap_to_what_is_allowed(studio):
    studio.page.get_by_role("button", name=re.compile("^1216 . 832")).click()
    studio.button("Swap the sides").click()
    expect(studio.field("Width")).to_have_value("832")
    expect(studio.page.get_by_role("button", name=re.compile("^832 . 1216"))).to_have_attribute("aria-pressed", "true")
    studio.compose(width=75, height=3)
    assert studio.submit()["size"] == "72x64"


def test_progress_the_queue_and_cancelling(server, studio):
    server.submit(ENDLESS | {"prompt": "first"})
    expect(studio.facts).to_contain_text(re.compile(r"Step [1-9]\d* of 1000"))
    expect(studio.page.locator("#frame.preview img")).to_be_visible()
    expect(studio.page.locator("#devices")).to_contain_text("first")
    expect(studio.page.locator("#in-use")).to_have_text("2 of 2 devices in use")
    expect(studio.page.locator("#devices")).to_contain_text(re.compile(r"[1-9]\d*%"))

    server.submit(ENDLESS | {"prompt": "second"})
    expect(studio.queue).to_contain_text(["first", "second"])
    studio.queue.last.get_by_role("button").click()
    expect(studio.queue).to_have_count(1)
    studio.button("Cancel").click()
    expect(studio.page.locator("#queue-length")).to_have_text("Empty")
    assert [job["status"] for job in server.get(JOBS)["jobs"]] == ["cancelled", "cancelled"]


def test_the_sidebar_shows_a_clusters_workers(tmp_path, visit):
    with Cluster(tmp_path) as cluster:
        studio = visit(cluster.serve())
        expect(studio.page.locator("#engine-state")).to_have_text("No worker has joined.")
        attic = cluster.join("<attic>", "--slices=cpu:2")
        studio.wait_until_ready()
        studio.compose()
        studio.generate()
        expect(studio.facts).to_contain_text("of <attic>")

        cluster.server.submit(ENDLESS | {"prompt": "a long job", "steps": 300, "count": 1})
        workers = studio.page.locator("#workers > li")
        expect(workers).to_contain_text([re.compile(r"<attic>Working.*a long job.*Image[1-9]\d*%")])
        cluster.join("cellar")
        expect(workers).to_contain_text(["<attic>", "cellarReady"])
        expect(studio.page.locator("#in-use")).to_contain_text("of 3 devices in use")
        attic.kill()
        expect(workers).to_contain_text(["cellarWorking"])
        expect(workers).to_have_count(1)


def test_the_gallery_and_the_draft_survive_a_restart(tmp_path, visit):
    with Server(tmp_path) as server:
        studio = visit(server)
        studio.compose(seed=5)
        studio.generate()
    expect(studio.page.locator("#status")).to_have_text("Reconnecting")
    with Server(tmp_path, "--port", urlsplit(server.url).port):
        studio.wait_until_ready()
        studio.generate()
        studio.page.reload()
        expect(studio.finished).to_have_count(2)
        expect(studio.finished.last.locator("img")).to_be_visible()
        expect(studio.field("Prompt")).to_have_value(PROMPT)


def test_older_pictures_load_as_the_gallery_scrolls(server, studio):
    for seed in range(53):
        server.submit(SMALL | {"steps": 1, "seed": seed})
    expect(studio.finished).to_have_count(53, timeout=120_000)
    studio.page.reload()
    expect(studio.finished).to_have_count(50)
    studio.finished.last.scroll_into_view_if_needed()
    expect(studio.finished).to_have_count(53)
    expect(studio.finished.last).to_have_accessible_name(f"{PROMPT}, seed 0")


@pytest.mark.parametrize("route", ["button", "drop"])
def test_restored_settings_draw_the_same_picture(studio, route):
    seed = 2**63 - 2
    studio.compose(negative_prompt="a cross", guidance=3.5, seed=seed)
    studio.field("Sampler").select_option("dpm++2m")
    studio.unfold("LoRAs")
    studio.button("Add LoRA").click()
    studio.fill(weight=0.6)
    studio.generate()
    _, first = studio.download()

    studio.button("Reset the settings").click()
    expect(studio.field("Prompt")).to_be_empty()
    if route == "button":
        studio.button("Reuse these settings").click()
    else:
        studio.drop(first)
    expect(studio.toast.locator("span")).to_have_text("The settings are restored.")
    expect(studio.field("Seed")).to_have_value(str(seed))
    assert studio.generate()["lora"] == [{"name": "ink", "scale": 0.6}]
    assert_agree(studio.download()[1], first)


def test_restoring_names_what_it_left_out(studio):
    info, content = PngImagePlugin.PngInfo(), io.BytesIO()
    info.add_text("parameters", "a\nSteps: 9, Sampler: DPM2 a, ENSD: 31337")
    Image.new("RGB", (8, 8)).save(content, "PNG", pnginfo=info)
    studio.drop(content.getvalue())
    expect(studio.toast).to_contain_text("restored in part. Left out: ENSD: 31337; Sampler: DPM2 a")


def test_a_jobs_warnings_are_under_its_picture(studio):
    studio.compose(negative_prompt="a cross", guidance=1)
    studio.generate()
    expect(studio.page.locator("#caption-warnings")).to_contain_text("The negative prompt has no effect")


def test_dropped_files_without_settings(studio):
    studio.drop(b"not a picture")
    expect(studio.toast).to_contain_text("dropped.png is not a picture")
    studio.drop((INPUTS / "photo.png").read_bytes())
    expect(studio.button("Start image").locator("img")).to_be_visible()
    studio.button("Undo").click()
    expect(studio.button("Start image")).to_be_hidden()


def test_inpainting_changes_only_what_was_painted(studio):
    studio.compose(width=128, height=128, seed=1)
    studio.generate()
    before = pixels(studio.download()[1])
    studio.button("Start from this picture").click()
    studio.button("Mask").click()

    canvas = studio.page.locator("#mask-editor canvas")
    expect(canvas).to_be_visible()
    box = canvas.bounding_box()

    def stroke(x):
        studio.page.mouse.move(box["x"] + x * box["width"], box["y"] + 0.2 * box["height"])
        studio.page.mouse.down()
        studio.page.mouse.move(box["x"] + x * box["width"], box["y"] + 0.8 * box["height"], steps=4)
        studio.page.mouse.up()

    stroke(0.25)
    stroke(0.75)
    studio.page.keyboard.press("Control+z")
    studio.button("Done").click()
    # Painting again adds to the mask, here by keyboard from the centre.
    studio.button("Mask").click()
    expect(canvas).to_be_focused()
    studio.page.keyboard.press("Shift+ArrowUp")
    studio.button("Done").click()

    studio.fill(prompt="a green square on a white background", seed=2)
    request = studio.generate()
    mask = pixels(request["mask"].partition(",")[2])[..., 0]
    assert [mask[64, x] for x in (4, 32, 64, 96)] == [0, 255, 255, 0]
    change = np.abs(pixels(studio.download()[1]) - before)
    assert change[40:88, 28:36].mean() > 1
    assert not change[:, 96:].any()


def test_img2img_and_a_second_pass(studio):
    studio.compose(steps=4)
    studio.unfold("Start image")
    studio.drop((INPUTS / "photo.png").read_bytes(), studio.button("Start image"))
    studio.fill(change=0.5)
    studio.unfold("Enlarge")
    studio.fill(factor=1.5)
    assert studio.generate()["strength"] == 0.5
    first = studio.download()[1]
    assert pixels(first).shape == (96, 96, 3)

    studio.button("Reuse these settings").click()
    studio.generate()
    assert_agree(studio.download()[1], first)
    studio.button("Remove the start image").click()
    studio.button("Reuse these settings").click()
    expect(studio.toast).to_contain_text("Add the start image again.")


def test_the_form_follows_the_models_family(tmp_path, visit):
    with Server(tmp_path, "--models-dir", lay_out_families(tmp_path / "models"), "--devices=cpu") as server:
        studio = visit(server)
        studio.wait_until_ready()
        sections = studio.page.locator("#fields summary:visible")
        expect(sections.filter(has_text="Pictures to edit")).to_have_count(0)
        studio.compose(width=72)
        studio.unfold("Advanced")
        studio.field("CLIP skip").fill("3")

        studio.field("Model").select_option(label="dev · FLUX.1")
        expect(studio.field("Steps")).to_have_attribute("placeholder", "28")
        expect(studio.field("Guidance")).to_have_attribute("placeholder", "3.5")
        expect(studio.field("Width")).to_have_value("80")
        expect(studio.field("CLIP skip")).to_be_hidden()
        expect(sections.filter(has_text=re.compile("ControlNet|Face|Reference|to edit"))).to_have_count(0)
        studio.unfold("LoRAs")
        studio.button("Add LoRA").click()
        expect(studio.field("Name").locator("option")).to_have_text(["style"])
        sent = {"prompt": PROMPT, "size": "80x64", "steps": 2, "model": "dev", "lora": [{"name": "style"}]}
        assert studio.generate() == sent
        studio.button("Remove LoRA").click()

        case = CASES["klein-reference"]
        studio.field("Model").select_option(label="klein · FLUX.2 klein")
        studio.compose(prompt=case.prompt, width=96, height=80, steps="", seed=7)
        expect(studio.field("Steps")).to_have_attribute("placeholder", "4")
        studio.unfold("Pictures to edit")
        studio.button("Add picture").click()
        studio.choose("Picture", case.options["reference"][0])
        request = studio.generate()
        assert_near(pixels(studio.download()[1]), case.reference(), LEAST_DB["cpu"], case.name)
        expect(studio.page.locator("#plan")).to_contain_text("Double blocks")
        studio.button("Reuse these settings").click()
        expect(studio.toast).to_contain_text("The settings are restored.")
        assert studio.submit()["reference"] == request["reference"]


def test_controlnet_and_a_reference_picture(server, studio):
    studio.compose()
    studio.unfold("ControlNet")
    studio.button("Add ControlNet").click()
    studio.page.locator("#generate").click()
    expect(studio.notice).to_contain_text("lines")

    studio.choose("Guide", INPUTS / "photo.png")
    studio.field("Prepare").select_option(label="Find its edges (Canny)")
    studio.fill(until=0.8)
    studio.unfold("Reference pictures")
    studio.button("Add IP-Adapter").click()
    studio.choose("Reference", INPUTS / "photo.png")
    studio.generate()
    expect(studio.notice).to_be_hidden()
    drawn = server.get(JOBS)["jobs"][0]["images"][0]["request"]
    assert [drawn["controlnet"][0][key] for key in ("name", "preprocess", "end")] == ["lines", "canny:100,200", 0.8]
    assert drawn["ip-adapter"][0]["name"] == "likeness"


def test_a_face_photo(studio):
    studio.compose()
    studio.unfold("Face")
    studio.choose("Face photo", FACES / "portrait.png")
    assert studio.generate()["instantid"] == "faces"
    assert "data:image" not in studio.page.evaluate("JSON.stringify(localStorage)")

    studio.choose("Face photo", FACES / "nobody.png")
    expect(studio.notice).to_contain_text("no face", ignore_case=True)


def test_a_model_added_meanwhile_is_offered_and_its_failure_is_shown(tmp_path, visit):
    (tmp_path / "models/loras").mkdir(parents=True)
    with Server(tmp_path, "--models-dir", tmp_path / "models") as server:
        studio = visit(server)
        studio.compose()
        studio.unfold("LoRAs")
        expect(studio.page.locator("details[open]").get_by_text("None is installed")).to_be_visible()
        lora = tmp_path / "models/loras/torn.safetensors"
        lora.write_bytes((DATA / "loras/kohya-ldm.safetensors").read_bytes())
        until(lambda: server.get("/api/v1/models")["loras"])
        studio.page.evaluate("dispatchEvent(new Event('focus'))")
        studio.button("Add LoRA").click()
        lora.write_bytes(b"torn")
        studio.submit()
        expect(studio.page.locator("#placard.failed")).to_contain_text("torn")
        studio.button("Delete").click()
        expect(studio.page.locator("#placard")).to_contain_text("Nothing here yet")


def test_the_policy_changes_the_plan_and_loses_no_job(studio):
    layers = studio.page.locator(".layer i")
    studio.compose(width=128, height=128, steps=20, images=6)
    studio.submit()
    studio.field("Large images").check()
    expect(studio.page.locator("#plan")).to_contain_text("Devices 0 and 1 share the layers.")
    assert set(layers.evaluate_all("all => all.map(layer => layer.dataset.on)")) == {"0", "1"}
    expect(studio.page.locator(".fullness li")).to_have_count(2)

    studio.field("Many images").check()
    expect(studio.page.locator("#plan")).to_contain_text("2 images at once")
    assert set(layers.evaluate_all("all => all.map(layer => layer.dataset.on)")) == {"0 1"}
    expect(studio.finished).to_have_count(6)
    studio.page.reload()
    expect(studio.field("Many images")).to_be_checked()


def test_a_size_that_will_not_fit_is_told_before_it_is_submitted(tmp_path, visit):
    with Server(tmp_path, "--max-memory", "20MiB") as server:
        studio = visit(server)
        studio.compose(width=2048, height=2048)
        expect(studio.notice).to_contain_text("This will not fit")
        assert server.get(JOBS)["jobs"] == []
        studio.notice.get_by_role("button").click()
        expect(studio.page.locator("#plan .model")).to_be_visible()
        expect(studio.notice).to_be_hidden()
        assert int(studio.field("Width").input_value()) < 2048


def test_looking_and_rewording_do_not_ask_for_a_plan(studio):
    plans = []
    studio.page.on("request", lambda request: request.url.endswith("/plan") and plans.append(request))
    studio.page.reload()
    studio.wait_until_ready()
    studio.page.wait_for_timeout(1000)
    assert plans == []
    with studio.page.expect_response("**/plan"):
        studio.field("Prompt").fill("a red")
    studio.field("Prompt").press_sequentially(" circle")
    studio.page.wait_for_timeout(1000)
    assert len(plans) == 1


def test_a_key_is_asked_for_once(tmp_path, visit):
    with Server(tmp_path, "--api-key", "open-sesame-open-sesame") as server:
        studio = visit(server)
        studio.field("API key").fill("wrong")
        studio.button("Unlock").click()
        expect(studio.page.get_by_text("did not accept that key")).to_be_visible()
        studio.field("API key").fill("open-sesame-open-sesame")
        studio.button("Unlock").click()
        studio.compose()
        studio.generate()
        studio.page.reload()
        expect(studio.finished.locator("img")).to_be_visible()
        expect(studio.page.locator("#picture")).to_have_js_property("naturalWidth", 64)
        assert pixels(studio.download()[1]).shape == (64, 64, 3)
