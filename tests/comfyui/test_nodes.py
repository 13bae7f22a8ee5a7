"""The nodes in a real ComfyUI. What its Save Image writes must equal what `tandem generate` writes."""

import json

import numpy as np
import pytest
from comfy_server import KEY, node
from features import INPUTS
from pictures import read_picture
from PIL import Image, ImageOps
from serving import JOBS, SMALL, pixels, until

PROMPT = SMALL["prompt"]
PHOTO, SKETCH = INPUTS / "photo.png", INPUTS / "sketch.png"
# Not square, so that swapped axes show.
QUICK = {"size": "96x64", "steps": 3, "seed": 7}
ENDLESS = {"width": 256, "height": 256, "steps": 1000, "batch_size": 4}


def generate(comfy, **inputs):
    quick = {"prompt": PROMPT, "width": 96, "height": 64, "steps": 3, "seed": 7}
    return comfy.node("TandemGenerate", **quick | inputs)


def batch_of(first, second):
    return node("ImageBatch", image1=first, image2=second)


def assert_same(run, pictures):
    for drawn, picture in zip(run.pictures, pictures, strict=True):
        np.testing.assert_array_equal(drawn, picture)


def active_jobs(server):
    return [job["id"] for job in server.get(f"{JOBS}?status=queued,running")["jobs"]]


def test_text_to_image(comfy, expected):
    settings = {"negative": "green", "guidance": 4.5, "sampler": "dpm++2m", "schedule": "karras"}
    assert_same(comfy.run(generate(comfy, **settings)), expected(PROMPT, **QUICK, **settings))


def test_untouched_widgets_take_the_models_defaults(comfy, expected):
    assert_same(comfy.run(comfy.node("TandemGenerate", prompt=PROMPT)), expected(PROMPT, seed=0))


def test_another_model_and_other_options(comfy, expected):
    run = comfy.run(generate(comfy, model="second", options='{"hires-scale": 2, "clip_skip": 1}'))
    assert_same(run, expected(PROMPT, **QUICK, model="second", hires_scale=2, clip_skip=1))


def test_image_to_image(comfy, expected):
    run = comfy.run(generate(comfy, image=comfy.load(PHOTO), strength=0.7, width=0, height=0))
    assert_same(run, expected(PROMPT, image=PHOTO, strength=0.7, steps=3, seed=7))


def test_at_strength_0_a_picture_is_only_enlarged(comfy, expected):
    run = comfy.run(generate(comfy, image=comfy.load(PHOTO), strength=0, width=0, height=0, options='{"upscale": 2}'))
    assert_same(run, expected(PROMPT, image=PHOTO, strength=0, upscale=2))


def test_what_is_painted_in_the_mask_editor_is_repainted(comfy, expected, painted):
    with_hole, hole = painted
    loaded = comfy.load(with_hole)
    run = comfy.run(generate(comfy, image=loaded, mask=(loaded, 1), strength=1))
    assert_same(run, expected(PROMPT, **QUICK, image=PHOTO, mask=hole))
    changed = (run.pictures[0] != read_picture(PHOTO)).any(axis=2)
    assert changed[20:60, 30:110].mean() > 0.9
    assert not changed[80:].any()


def test_an_unpainted_mask_is_named_as_such(comfy):
    loaded = comfy.load(PHOTO)
    assert "nothing to repaint" in comfy.run(generate(comfy, image=loaded, mask=(loaded, 1))).error


def test_a_warning_is_sent_once_and_logged(comfy):
    run = comfy.run(generate(comfy, negative="green", guidance=1, image=batch_of(*[comfy.load(PHOTO)] * 2)))
    assert len(run.pictures) == 2
    outputs = [sent["output"] for sent in run.sent("executed") if sent["output"]]
    (warning,) = [warning for output in outputs for warning in output.get("tandem_warnings", [])]
    assert "negative" in warning
    assert f"Tandem: {warning}" in comfy.log.read_text()


def test_an_image_with_alpha_keeps_its_colours(comfy, expected, painted):
    loaded = comfy.load(painted[0])
    run = comfy.run(generate(comfy, image=node("JoinImageWithAlpha", image=loaded, alpha=(loaded, 1))))
    assert_same(run, expected(PROMPT, **QUICK, image=PHOTO))


def test_chained_loras(comfy, expected):
    loras = comfy.node("TandemLora", lora="ink", scale=0.8)
    loras = comfy.node("TandemLora", loras=loras)
    loras = comfy.node("TandemLora", lora="detail", scale=-0.5, loras=loras)
    assert_same(comfy.run(generate(comfy, loras=loras)), expected(PROMPT, **QUICK, lora=["ink:0.8", "detail:-0.5"]))


def test_chained_control_pictures(comfy, expected):
    controls = comfy.node("TandemControlNet", image=comfy.load(SKETCH), controlnet="lines", scale=0.6, end=0.7)
    controls = comfy.node("TandemControlNet", image=comfy.load(SKETCH), controls=controls)
    controls = comfy.node("TandemControlNet", image=comfy.load(PHOTO), controlnet="lines", start=0.3, controls=controls)
    options = {"control_scale": [0.6, 1], "control_start": [0, 0.3], "control_end": [0.7, 1]}
    pictures = expected(PROMPT, **QUICK, controlnet=["lines", "lines"], control_image=[SKETCH, PHOTO], **options)
    assert_same(comfy.run(generate(comfy, controls=controls)), pictures)


def test_controlnet_union(comfy, expected):
    controls = comfy.node("TandemControlNet", image=comfy.load(SKETCH), controlnet="union", union_type="depth")
    pictures = expected(PROMPT, **QUICK, controlnet="union", control_image=SKETCH, control_type="depth")
    assert_same(comfy.run(generate(comfy, controls=controls)), pictures)


def test_kleins_references(comfy, expected):
    references = comfy.node("TandemReference", image=comfy.load(SKETCH))
    references = comfy.node("TandemReference", image=batch_of(*[comfy.load(PHOTO)] * 2), references=references)
    pictures = expected(PROMPT, **QUICK, model="klein", reference=[SKETCH, PHOTO, PHOTO])
    assert_same(comfy.run(generate(comfy, model="klein", references=references)), pictures)


def test_a_batch(comfy, expected):
    assert_same(comfy.run(generate(comfy, batch_size=3)), expected(PROMPT, **QUICK, count=3))


def test_each_picture_of_a_batch_is_edited_under_one_mask(comfy, expected, painted, tmp_path):
    with_hole, hole = painted
    mirrored = tmp_path / "mirrored.png"
    ImageOps.mirror(Image.open(PHOTO)).save(mirrored)
    images = batch_of(comfy.load(PHOTO), comfy.load(mirrored))
    run = comfy.run(generate(comfy, image=images, mask=(comfy.load(with_hole), 1), strength=1, batch_size=2))
    first = expected(PROMPT, **QUICK, image=PHOTO, mask=hole, count=2)
    assert_same(run, first + expected(PROMPT, **QUICK | {"seed": 9}, image=mirrored, mask=hole, count=2))


def test_progress_and_previews(comfy):
    run = comfy.run(generate(comfy, steps=20, batch_size=2))
    values = [sent["value"] for sent in run.sent("progress")]
    assert {sent["max"] for sent in run.sent("progress")} == {40}
    assert values == sorted(values)
    assert values[0] < 20 < values[-2] <= values[-1] == 40
    assert pixels(run.sent("preview")[0]).shape == (341, 512, 3)  # Enlarged to ComfyUI's --preview-size.


def test_interrupt_cancels_every_job(comfy, server):
    prompt_id = comfy.queue_saving(generate(comfy, **ENDLESS, image=batch_of(*[comfy.load(PHOTO)] * 2)))
    comfy.read_until("progress")
    jobs = active_jobs(server)
    comfy.call("/interrupt", {})
    assert comfy.finish(prompt_id).sent("execution_interrupted")
    assert [server.ended(job)["status"] for job in jobs] == ["cancelled", "cancelled"]
    assert comfy.run(generate(comfy)).pictures


def test_interrupt_while_the_job_waits(comfy, server):
    with server.paused():
        prompt_id = comfy.queue_saving(generate(comfy))
        (job,) = until(lambda: active_jobs(server))
        comfy.call("/interrupt", {})
        run = comfy.finish(prompt_id)
    assert run.sent("execution_interrupted")
    assert server.ended(job)["status"] == "cancelled"


def test_a_job_that_is_cancelled_on_the_server(comfy, server):
    prompt_id = comfy.queue_saving(generate(comfy, **ENDLESS))
    (job,) = until(lambda: active_jobs(server))
    server.post(f"{JOBS}/{job}/cancel")
    assert f"job {job} was cancelled on the Tandem server" in comfy.finish(prompt_id).error


@pytest.mark.parametrize(
    ("inputs", "parts"),
    [
        ({"model": "absent"}, ["absent", "(unknown_model)"]),
        ({"width": 100}, ["multiple of 8", "(invalid_request)"]),
        ({"model": "klein", "width": 72}, ["multiple of 16", "(invalid_request)"]),
        ({"height": 0}, ["width 96 and height 0: set both"]),
        ({"options": "hires-scale=2"}, ["options: ", "expected a JSON object"]),
        ({"options": "[]"}, ["options: expected a JSON object"]),
        ({"options": '{"Seed": 1}'}, ['inputs set "Seed"']),
        ({"options": '{"url": "elsewhere"}'}, ["url", "(invalid_request)"]),
        ({"options": '{"grid": ["upscale=1,2"]}'}, ["differ in size"]),
        ({"mask": node("SolidMask", value=1, width=8, height=8)}, ["a mask needs an image"]),
        (
            {"image": node("EmptyImage", width=8, height=8, batch_size=2, color=0), "batch_size": 129},
            ["258 pictures, and the most is 256"],
        ),
    ],
)
def test_errors(comfy, server, inputs, parts):
    message = comfy.run(generate(comfy, **inputs)).error
    assert all(part in message for part in parts), message
    assert active_jobs(server) == []


def test_batches_of_different_lengths(comfy):
    two, three = (node("EmptyImage", width=64, height=64, batch_size=length, color=0) for length in (2, 3))
    controls = comfy.node("TandemControlNet", image=three, controlnet="lines")
    assert "control image 1 has 3, image has 2" in comfy.run(generate(comfy, image=two, controls=controls)).error


def test_dropdowns_hold_the_servers_names(comfy, server):
    listed = server.get("/api/v1/models")
    inputs = comfy.inputs_of("TandemGenerate")
    assert inputs["model"][0] == ["(default)", *listed["checkpoints"]]
    assert inputs["sampler"][0] == ["(default)", *(sampler["name"] for sampler in listed["samplers"])]
    assert comfy.inputs_of("TandemLora")["lora"][0] == ["(none)", "detail", "ink"]
    assert comfy.inputs_of("TandemControlNet")["controlnet"][0] == ["(none)", "lines", "union"]


def test_the_key_is_in_nothing_that_comfyui_saves_or_shows(comfy, server):
    drawn = comfy.run(generate(comfy))
    assert "TandemGenerate" in Image.open(drawn.files[0]).text["prompt"]
    comfy.use(server.url, KEY + "-wrong")
    refused = comfy.run(generate(comfy))
    assert "needs its API key" in refused.error
    shown = [drawn.messages, refused.messages, comfy.call("/history"), comfy.call("/object_info")]
    assert KEY not in json.dumps(shown)
    written = [path for path in comfy.folder.rglob("*") if path.is_file() and KEY.encode() in path.read_bytes()]
    assert written == [comfy.folder / "config/tandem/comfyui.json"]


def test_a_workflow_cannot_choose_the_address(comfy, closed_url, expected):
    assert_same(comfy.run(generate(comfy, url=closed_url, api_key="other")), expected(PROMPT, **QUICK))


def test_comfyui_starts_and_takes_a_workflow_while_the_server_is_down(comfy_alone, closed_url, server, expected):
    assert comfy_alone.inputs_of("TandemLora")["lora"][0] == ["(none)"]
    saved = generate(comfy_alone, model="miniature", loras=comfy_alone.node("TandemLora", lora="ink"))
    assert f"{closed_url} does not answer" in comfy_alone.run(saved).error
    comfy_alone.use(server.url)
    assert_same(comfy_alone.run(saved), expected(PROMPT, **QUICK, lora="ink"))
    until(lambda: "ink" in comfy_alone.inputs_of("TandemLora")["lora"][0])
