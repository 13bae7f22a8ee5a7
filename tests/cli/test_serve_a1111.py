"""A1111's API, over plain HTTP. tests/clients does the same through its package."""

import base64
import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from checkpoints import DATA
from features import INPUTS
from pictures import QUICK, SERIES, assert_near, read_picture
from program import CPU
from serving import JOBS, SMALL, Server, encoded, pixels, png_of, until

SD = "/sdapi/v1/"
TINY = {"prompt": SMALL["prompt"], "width": 64, "height": 64, "steps": 2, "seed": 7}
ENDLESS = TINY | {"width": 256, "height": 256, "steps": 1000}
K_DIFFUSION = {case["name"]: case for case in json.loads((DATA / "a1111/cases.json").read_bytes())}


def body_for(case):
    width, height = map(int, case.options["size"].split("x"))
    return {
        "prompt": case.prompt,
        "width": width,
        "height": height,
        "steps": case.options["steps"],
        "cfg_scale": case.options.get("guidance"),
        "seed": case.options["seed"],
        "scheduler": "leading",
        "override_settings": {"randn_source": "CPU"},
    }


def base64_of(array):
    return base64.b64encode(png_of(array)).decode()


def drawn(server, body, route="txt2img"):
    (image,) = server.post(SD + route, body)["images"]
    return pixels(image)


def with_unit(**unit):
    unit = {"model": "lines", "image": encoded(INPUTS / "sketch.png")} | unit
    return {"alwayson_scripts": {"controlnet": {"args": [unit]}}}


def steps_run(server, body, route="txt2img"):
    with server.events() as events:
        server.post(SD + route, body)
        return next(event["steps"] for name, event in events if name == "progress")


@pytest.mark.parametrize("name", K_DIFFUSION)
def test_draws_what_k_diffusion_does(server, name):
    body, route = K_DIFFUSION[name]["body"] | {"override_settings": {"randn_source": "CPU"}}, "txt2img"
    if "init_images" in body:
        body["init_images"], route = [encoded(DATA / path) for path in body["init_images"]], "img2img"
    assert_near(drawn(server, body, route), read_picture(DATA / f"a1111/{name}.png"), 70, name)
    assert steps_run(server, body, route) == K_DIFFUSION[name]["steps_run"]


@pytest.mark.parametrize("steps", [1, 4, 20])
@pytest.mark.parametrize("sampler", ["UniPC", "LCM"])
def test_samplers_that_k_diffusion_lacks_run_its_uniform_schedule(server, sampler, steps):
    body = TINY | {"sampler_name": sampler, "steps": steps, "scheduler": "Automatic"}
    assert "Schedule type: Uniform," in json.loads(server.post(SD + "txt2img", body)["info"])["infotexts"][0]
    assert steps_run(server, body) == steps


def test_an_infotext_draws_its_picture_again(server):
    body = TINY | {"sampler_name": "DPM++ 2M", "enable_hr": True, "hr_second_pass_steps": 3, "denoising_strength": 0.25}
    reply = server.post(SD + "txt2img", body)
    (text,) = json.loads(reply["info"])["infotexts"]
    assert "Hires steps: 3," in text
    for infotext in (text, text.partition(", Conventions")[0] + ", Version: v1.10.1"):
        assert (drawn(server, {"infotext": infotext}) == pixels(reply["images"][0])).all()


def test_a_comment_is_not_drawn(server):
    commented = TINY | {"prompt": TINY["prompt"] + " # a green square", "negative_prompt": "# red"}
    assert (drawn(server, commented) == drawn(server, TINY)).all()


def test_overrides_stay_only_if_asked_to(tmp_path):
    with Server(tmp_path) as server:
        body = TINY | {"override_settings": {"randn_source": "CPU"}}
        overridden = drawn(server, body)
        assert (drawn(server, TINY) != overridden).any()
        drawn(server, body | {"override_settings_restore_afterwards": False})
        assert (drawn(server, TINY) == overridden).all()


def test_txt2img_matches_diffusers(server):
    reply = server.post(SD + "txt2img", body_for(QUICK) | {"batch_size": 2, "n_iter": 2, "unheard_of": 1, "eta": None})
    for image, case in zip(reply["images"], SERIES[:4], strict=True):
        CPU.assert_matches_diffusers(pixels(image), case)
    assert "unheard_of" in reply["warnings"][0]
    info = json.loads(reply["info"])
    assert f"{info['width']}x{info['height']}" == QUICK.options["size"]
    assert info["all_seeds"] == [info["seed"] + i for i in range(4)]
    assert server.post(SD + "png-info", {"image": reply["images"][1]})["info"] == info["infotexts"][1]


def test_its_noise_is_the_gpus_and_its_sides_round_down(server):
    (image,) = server.post(SD + "txt2img", TINY | {"width": 71, "sampler_index": "DPM++ 2M Karras"})["images"]
    own = {"rng": "cuda", "sampler": "dpm++2m", "schedule": "karras", "conventions": "a1111"}
    assert (pixels(image) == server.draw(SMALL | own)).all()


def test_img2img_may_crop(server):
    photo = encoded(INPUTS / "photo.png")
    expected = server.draw(SMALL | {"image": photo, "rng": "cuda", "conventions": "a1111"})
    assert (drawn(server, TINY | {"init_images": [photo], "resize_mode": 1}, "img2img") == expected).all()


@pytest.mark.parametrize(("name", "module"), [("controlnet", "none"), ("controlnet-canny", "canny")])
def test_controlnet(server, features, name, module):
    case = features[name]
    unit = {"model": "lines [abcd1234]", "module": module, "image": encoded(case.options["control-image"][0])}
    unit["weight"] = case.options.get("control-scale", [1])[0]
    scripts = {"ControlNet": {"args": [{"enabled": False, "model": "absent"}, unit]}, "ADetailer": {"args": [False]}}
    case.assert_drawn(
        pixels(server.post(SD + "txt2img", body_for(case) | {"alwayson_scripts": scripts})["images"][0]), CPU
    )


def test_edges_are_found_at_the_processors_resolution(server):
    body = TINY | {"width": 192, "height": 192}
    own, coarse, perfect = (
        drawn(server, body | with_unit(module="canny", **unit))
        for unit in ({}, {"processor_res": 64}, {"processor_res": 64, "pixel_perfect": True})
    )
    assert (own != coarse).any()
    assert (own == perfect).all()


@pytest.mark.parametrize("colour", [(255, 0, 0), (0, 0, 0), (255, 255, 255)])
def test_opaque_strokes_are_repainted(server, colour):
    photo, strokes = np.random.default_rng(1).integers(0, 256, (64, 64, 3)), np.zeros((64, 64, 4))
    strokes[8:40, 16:48] = (*colour, 255)
    body = TINY | {"init_images": [base64_of(photo)], "mask": base64_of(strokes), "mask_blur_x": 0, "mask_blur_y": 0}
    changed = (drawn(server, body, "img2img") != photo).any(axis=2)
    assert changed[8:40, 16:48].mean() > 0.99
    assert changed.sum() == changed[8:40, 16:48].sum()


@pytest.mark.parametrize("only_masked", [False, True])
@pytest.mark.parametrize("invert", [0, 1])
def test_inpainting_keeps_the_very_pixels_outside_the_mask(server, only_masked, invert):
    side = 200 if only_masked else 64
    original = np.random.default_rng(1).integers(0, 256, (side, side, 3))
    repaint = np.zeros((side, side), bool)
    repaint[8:40, 16:48] = True
    body = TINY | {
        "init_images": [base64_of(original)],
        "mask": base64_of(255 * (~repaint if invert else repaint)),
        "inpainting_mask_invert": invert,
        "inpaint_full_res": only_masked,
        "mask_blur": 1,
        "save_images": True,
    }
    picture = drawn(server, body, "img2img")
    assert (server.pictures(server.get(JOBS)["jobs"][0]["id"])[0] == picture).all(), "the history has it whole"
    changed = (picture != original).any(axis=2)
    assert changed[repaint].mean() > 0.99
    assert changed[7, 20:44].any()
    changed[5:43, 13:51] = False
    assert not changed.any()


@pytest.mark.parametrize(
    "fields",
    [
        {"restore_faces": True},
        {"override_settings": {"tiling": True}},
        {"script_name": "X/Y/Z plot"},
        {"enable_hr": True, "hr_upscaler": "Latent (bicubic)"},
        {"alwayson_scripts": {"Regional Prompter": {"args": [True]}}},
        {"alwayson_scripts": {"controlnet": {"args": [{"model": "lines", "module": "openpose"}]}}},
        with_unit(model="None", module="reference_only"),
        with_unit(mask_image=encoded(INPUTS / "mask.png")),
        with_unit(image={"image": encoded(INPUTS / "sketch.png"), "mask": encoded(INPUTS / "mask.png")}),
        with_unit(hr_option="Low res only") | {"enable_hr": True},
        with_unit(advanced_weighting=[1, 0.5]),
        {"infotext": "a\nSteps: 2, Sampler: DPM2 a, Seed: 1"},
        {"sampler_name": "Euler a", "eta": 0},
        {"sampler_name": "Euler a", "s_noise": 1.1},
        {"initial_noise_multiplier": 0.5},
        {"override_settings": {"emphasis": "No norm"}},
        {"override_settings": {"sgm_noise_multiplier": True}},
        {"cfg_scale": 0.5},
        {"prompt": "a <hypernet:anime:1> circle"},
        {"prompt": "a circle AND a square"},
    ],
)
def test_what_it_cannot_do_is_an_error(server, fields):
    reply = server.call("POST", SD + "txt2img", TINY | fields)
    assert (reply.status, reply.json["error"]) == (400, "unsupported")
    assert "Tandem has no" in reply.json["detail"]


def test_a_setting_that_it_cannot_follow_is_refused_until_it_is_neutral(server):
    assert server.call("POST", SD + "options", {"eta_noise_seed_delta": 31337}).json["error"] == "unsupported"
    assert server.post(SD + "options", {"eta_noise_seed_delta": 0, "live_previews_enable": False}) == {}


def test_open_webuis_calls(tmp_path, models_dir):
    with Server(tmp_path, f"--models-dir={models_dir}") as server:
        options = server.get(SD + "options")
        titles = [model["title"] for model in server.get(SD + "sd-models")]
        assert (options["sd_model_checkpoint"], titles) == ("miniature", ["miniature", "second"])
        assert server.call("POST", SD + "options", options | {"sd_model_checkpoint": "absent"}).status == 400
        server.post(SD + "options", options | {"sd_model_checkpoint": "second"})
        assert server.get(SD + "options")["sd_model_checkpoint"] == "second"
        body = {"prompt": "a", "batch_size": 1, "width": 64, "height": 64, "steps": 2, "negative_prompt": ""}
        assert json.loads(server.post(SD + "txt2img", body)["info"])["sd_model_name"] == "second"


def test_sillytaverns_calls(server):
    names = {kind: [entry["name"] for entry in server.get(SD + kind)] for kind in ("samplers", "schedulers")}
    assert server.get(SD + "sd-vae") == []
    assert [entry["name"] for entry in server.get(SD + "upscalers")] == ["None", "Lanczos"]
    (upscaler,) = server.get(SD + "latent-upscale-modes")
    idle = server.get(SD + "progress")
    assert (idle["progress"], idle["state"]["job_count"]) == (0, 0)
    body = TINY | {"sampler_name": names["samplers"][-1], "scheduler": names["schedulers"][0], "restore_faces": False}
    body |= {"enable_hr": True, "hr_upscaler": upscaler["name"], "hr_scale": 1.5, "denoising_strength": 0.7}
    body |= {"hr_second_pass_steps": 0, "override_settings": {"CLIP_stop_at_last_layers": 1, "sd_vae": None}}
    assert pixels(server.post(SD + "txt2img", body)["images"][0]).shape == (96, 96, 3)

    with ThreadPoolExecutor() as pool:
        reply = pool.submit(server.post, SD + "txt2img", ENDLESS)
        busy = until(lambda: (progress := server.get(SD + "progress"))["current_image"] and progress)
        server.post(SD + "interrupt")
        assert 0 < busy["progress"] < 1
        assert busy["state"]["sampling_steps"] == 1000
        assert reply.result()["images"] == []


def test_hanging_up_cancels(server):
    with server.connect() as connection:
        connection.request("POST", SD + "txt2img", json.dumps(ENDLESS | {"save_images": True}))
        (job,) = until(lambda: server.get(JOBS + "?status=running")["jobs"])
    assert server.ended(job["id"])["status"] == "cancelled"


def test_one_users_stop_spares_anothers_picture(server):
    def active(count):
        return until(lambda: len(jobs := server.get(JOBS + "?status=queued,running")["jobs"]) == count and jobs)

    body = json.dumps(ENDLESS | {"save_images": True})
    with server.connect() as patient:
        patient.request("POST", SD + "txt2img", body)
        active(1)
        with server.connect() as impatient:
            impatient.request("POST", SD + "txt2img", body)
            newer, older = active(2)
        server.post(SD + "interrupt")
        assert server.ended(newer["id"])["status"] == "cancelled"
        assert server.job(older["id"])["finished"] is None
    server.ended(older["id"])


def test_unload_ends_the_engine_until_the_next_job(server):
    server.post(SD + "unload-checkpoint")
    assert server.engines() == []
    assert len(server.post(SD + "txt2img", TINY)["images"]) == 1
