"""A1111's and OpenAI's APIs, over plain HTTP. tests/clients does the same through their packages."""

import base64
import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from features import INPUTS
from pictures import QUICK, SERIES
from program import CPU
from serving import JOBS, SMALL, Server, encoded, form, pixels, png_of, until

SD = "/sdapi/v1/"
TINY = {"prompt": SMALL["prompt"], "width": 64, "height": 64, "steps": 2, "seed": 7}
ENDLESS = TINY | {"width": 256, "height": 256, "steps": 1000}


def body_for(case):
    width, height = map(int, case.options["size"].split("x"))
    return {
        "prompt": case.prompt,
        "width": width,
        "height": height,
        "steps": case.options["steps"],
        "cfg_scale": case.options.get("guidance"),
        "seed": case.options["seed"],
        "override_settings": {"randn_source": "CPU"},
    }


def base64_of(array):
    return base64.b64encode(png_of(array)).decode()


def test_txt2img_matches_diffusers(server):
    reply = server.post(SD + "txt2img", body_for(QUICK) | {"batch_size": 2, "n_iter": 2, "unheard_of": 1, "eta": None})
    for image, case in zip(reply["images"], SERIES[:4], strict=True):
        CPU.assert_matches_diffusers(pixels(image), case)
    info = json.loads(reply["info"])
    assert f"{info['width']}x{info['height']}" == QUICK.options["size"]
    assert info["all_seeds"] == [info["seed"] + i for i in range(4)]
    assert server.post(SD + "png-info", {"image": reply["images"][1]})["info"] == info["infotexts"][1]


def test_its_noise_is_the_gpus_and_its_sides_round_down(server):
    (image,) = server.post(SD + "txt2img", TINY | {"width": 71, "sampler_index": "DPM++ 2M Karras"})["images"]
    assert (pixels(image) == server.draw(SMALL | {"rng": "cuda", "sampler": "dpm++2m", "schedule": "karras"})).all()


def test_img2img(server, features):
    case = features["img2img"]
    extra = {"init_images": [encoded(case.options["image"])], "denoising_strength": case.options.get("strength")}
    case.assert_drawn(
        pixels(server.post(SD + "img2img", body_for(case) | extra | {"resize_mode": 1})["images"][0]), CPU
    )


@pytest.mark.parametrize(("name", "module"), [("controlnet", "none"), ("controlnet-canny", "canny")])
def test_controlnet(server, features, name, module):
    case = features[name]
    unit = {"model": "lines [abcd1234]", "module": module, "image": encoded(case.options["control-image"][0])}
    unit["weight"] = case.options.get("control-scale", [1])[0]
    scripts = {"ControlNet": {"args": [{"enabled": False, "model": "absent"}, unit]}, "ADetailer": {"args": [False]}}
    case.assert_drawn(
        pixels(server.post(SD + "txt2img", body_for(case) | {"alwayson_scripts": scripts})["images"][0]), CPU
    )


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
    }
    changed = (pixels(server.post(SD + "img2img", body)["images"][0]) != original).any(axis=2)
    assert changed[repaint].mean() > 0.99
    assert changed[7, 20:44].any()
    changed[5:43, 13:51] = False
    assert not changed.any()


@pytest.mark.parametrize(
    "fields",
    [
        {"restore_faces": True},
        {"subseed_strength": 0.3},
        {"override_settings": {"tiling": True}},
        {"script_name": "X/Y/Z plot"},
        {"enable_hr": True, "hr_upscaler": "R-ESRGAN 4x+"},
        {"alwayson_scripts": {"ADetailer": {"args": [True, {}]}}},
        {"alwayson_scripts": {"controlnet": {"args": [{"model": "lines", "module": "openpose"}]}}},
    ],
)
def test_what_it_cannot_do_is_an_error(server, fields):
    reply = server.call("POST", SD + "txt2img", TINY | fields)
    assert (reply.status, reply.json["error"]) == (400, "unsupported")
    assert "Tandem has no" in reply.json["detail"]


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
    assert server.get(SD + "upscalers") == server.get(SD + "sd-vae") == []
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
        connection.request("POST", SD + "txt2img", json.dumps(ENDLESS))
        (job,) = until(lambda: server.get(JOBS + "?status=running")["jobs"])
    assert server.ended(job["id"])["status"] == "cancelled"


def test_one_users_stop_spares_anothers_picture(server):
    def active(count):
        return until(lambda: len(jobs := server.get(JOBS + "?status=queued,running")["jobs"]) == count and jobs)

    with server.connect() as patient:
        patient.request("POST", SD + "txt2img", json.dumps(ENDLESS))
        active(1)
        with server.connect() as impatient:
            impatient.request("POST", SD + "txt2img", json.dumps(ENDLESS))
            newer, older = active(2)
        server.post(SD + "interrupt")
        assert server.ended(newer["id"])["status"] == "cancelled"
        assert server.job(older["id"])["finished"] is None
    server.ended(older["id"])


def test_unload_ends_the_engine_until_the_next_job(server):
    server.post(SD + "unload-checkpoint")
    assert server.engines() == []
    assert len(server.post(SD + "txt2img", TINY)["images"]) == 1


def test_openais_generations(server):
    body = {"model": "dall-e-2", "n": 2, "quality": "hd", "response_format": "b64_json", "prompt": QUICK.prompt}
    data = server.post("/v1/images/generations", body | QUICK.options)["data"]
    for image, case in zip(data, SERIES[:2], strict=True):
        CPU.assert_matches_diffusers(pixels(image["b64_json"]), case)
    assert server.call("POST", "/v1/images/generations", body | {"background": "transparent"}).error[1] == "unsupported"


def test_openais_edits_repaint_what_is_transparent(server, features):
    case = features["inpaint"]
    white = pixels(Path(case.options["mask"]).read_bytes())[..., 0]
    holes = np.dstack([np.full((*white.shape, 3), 255), 255 - white])
    parts = case.options | {"prompt": case.prompt, "image": (INPUTS / "photo.png").read_bytes(), "mask": png_of(holes)}
    (image,) = server.post("/v1/images/edits", **form(*parts.items()))["data"]
    case.assert_drawn(pixels(image["b64_json"]), CPU)
