"""Z-Image, FLUX.1 and FLUX.2 klein on the three APIs and in a cluster, against diffusers' pictures."""

import io
import json
import shutil
import signal
from pathlib import Path

import family_files
import numpy as np
import pytest
from checkpoints import DATA, read_tensors
from families import CASES, LEAST_DB, QUICK
from pictures import assert_near, decibels
from PIL import Image, PngImagePlugin
from serving import JOBS, SMALL, Server, encoded, form, lay_out_families, pixels, request_for, until

Z_IMAGE, FLUX, KLEIN = QUICK
SD = "/sdapi/v1/"
NAMES = {"z-image-turbo": "z_image_turbo", "flux-dev": "dev", "klein": "klein"}
SYNTAX = "a (red)1.3 sign [old:new:0.5] AND a dog, No. #1 (big:1e9)"
each_family = pytest.mark.parametrize("case", QUICK, ids=lambda case: case.name)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    models = lay_out_families(tmp_path_factory.mktemp("families"))
    with Server(tmp_path_factory.mktemp("server"), f"--models-dir={models}", "--devices=cpu") as running:
        yield running


def job_for(case, **fields):
    return request_for(case, model=NAMES[Path(case.model).name]) | fields


def assert_as_diffusers(picture, case):
    assert_near(picture, case.reference(), LEAST_DB["cpu"], case.name)


def txt2img_for(case, **fields):
    width, height = map(int, case.options["size"].split("x"))
    settings = {"sd_model_checkpoint": NAMES[Path(case.model).name], "randn_source": "CPU"}
    body = {"prompt": case.prompt, "width": width, "height": height, "sampler_name": "Euler", "scheduler": "Trailing"}
    body |= {"seed": case.options["seed"], "steps": case.options.get("steps"), "cfg_scale": 1}
    return body | fields | {"override_settings": settings | fields.get("override_settings", {})}


def txt2img(server, case, **fields):
    return pixels(server.post(SD + "txt2img", txt2img_for(case, **fields))["images"][0])


def restored_from(server, text):
    info, content = PngImagePlugin.PngInfo(), io.BytesIO()
    info.add_text("parameters", text)
    Image.new("RGB", (8, 8)).save(content, "PNG", pnginfo=info)
    return server.post("/api/v1/parameters", content.getvalue())


def write_altered(source, target):
    """The same encoder with other weights."""
    tensors = read_tensors(source)
    family_files.save(target, {name: np.ascontiguousarray(each[::-1]) for name, each in tensors.items()})


def test_lists_say_the_families_quietly(server):
    before = server.log.read_text()
    models = server.get("/api/v1/models")
    families = {"miniature": "SDXL", "dev": "FLUX.1", "klein": "FLUX.2 klein"}
    families |= {"finetune": "Z-Image", "z_image_turbo": "Z-Image"}
    assert models["families"]["checkpoints"] == {name: [family] for name, family in families.items()}
    assert models["families"]["loras"] == {"ink": ["SDXL"], "style": ["FLUX.1"]}
    assert (models["text_encoders"], models["unusable"]) == (["clip_l", "t5xxl"], [])
    assert {each["title"]: each["family"] for each in server.get(SD + "sd-models")} == families
    assert {each["id"]: each["family"] for each in server.get("/v1/models")["data"]} == families
    assert {each["name"]: each["families"] for each in server.get(SD + "loras")} == models["families"]["loras"]
    assert [each["model_name"] for each in server.get(SD + "sd-modules")] == [*models["vaes"], "clip_l", "t5xxl"]
    assert server.log.read_text() == before


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("", ["SDXL", 8, 30, 7.5]),
        ("model=dev", ["FLUX.1", 16, 28, 3.5]),
        ("model=klein", ["FLUX.2 klein", 16, 4, 1]),
        ("model=finetune", ["Z-Image", 16, None, None]),
        ("model=finetune&model-type=distilled", ["Z-Image", 16, 8, 1]),
    ],
)
def test_a_models_defaults(server, query, expected):
    defaults = server.get(f"/api/v1/defaults?{query}")
    assert [defaults[key] for key in ("family", "side_multiple", "steps", "guidance")] == expected


def test_the_description_has_the_fields(server):
    fields = server.get("/openapi.json")["components"]["schemas"]["Request"]["properties"]
    assert [fields[name]["items"]["required"] for name in ("reference", "text-encoder")] == [["image"], ["name"]]
    assert fields["model-type"]["type"] == "string"


@each_family
def test_a_job_and_its_previews(server, case):
    previews = []
    with server.events() as events:
        next(events)
        id = server.submit(job_for(case))
        for name, value in events:
            previews += [value["preview"]] if name == "progress" and value.get("preview") else []
            if name == "job" and value["finished"]:
                break
    assert_as_diffusers(*server.pictures(id), case)
    preview = pixels(previews[-1].rpartition(",")[2])
    assert preview.shape == (112 // 8, 80 // 8, 3)
    assert preview.std() > 0


def test_references_wait_in_the_queue_in_their_order(tmp_path):
    case = CASES["klein-references"]
    with Server(tmp_path, f"--model={case.model}", "--devices=cpu") as server:
        server.signal_engine(signal.SIGSTOP)
        id = server.submit(request_for(case))
        server.kill()
        server.start()
        assert_as_diffusers(*server.pictures(id), case)
        parts = [("prompt", case.prompt), ("size", case.options["size"]), ("seed", case.options["seed"])]
        parts += [("reference", path.read_bytes()) for path in case.options["reference"]]
        assert_as_diffusers(*server.pictures(server.post(JOBS, **form(*parts))["id"]), case)


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"size": "72x64"}, "multiple of 16"),
        ({"model": "finetune", "steps": None}, "--model-type"),
        ({"reference": [encoded(DATA / "features/inputs/photo.png")]}, "takes no reference"),
        ({"refiner": "miniature"}, "takes no refiner"),
        ({"lora": "ink"}, "SDXL"),
        ({"model": "z_image_turbo", "text-encoder": "t5xxl"}, "t5xxl.safetensors is a T5 encoder"),
    ],
)
def test_what_a_family_refuses_fails_the_job(server, fields, words):
    error = server.ended(server.submit(SMALL | {"model": "dev"} | fields))["error"]
    assert error["code"] == "invalid_request"
    assert words in error["message"]
    assert "/families" not in error["message"]


def test_only_sdxl_refuses_syntax_and_no_api_changes_prose(server):
    assert server.call("POST", JOBS, SMALL | {"prompt": SYNTAX}).error[:2] == (400, "unsupported")
    assert server.call("POST", SD + "txt2img", {"prompt": SYNTAX}).json["error"] == "unsupported"
    expected = server.draw(job_for(Z_IMAGE, prompt=SYNTAX, literal=True))
    assert (server.draw(job_for(Z_IMAGE, prompt=SYNTAX)) == expected).all()
    assert (txt2img(server, Z_IMAGE, prompt=SYNTAX) == expected).all()
    (image,) = server.post("/v1/images/generations", job_for(Z_IMAGE, prompt=SYNTAX))["data"]
    assert (pixels(image["b64_json"]) == expected).all()


def test_a_pictures_settings_draw_it_again(server):
    request = job_for(FLUX, prompt=SYNTAX, guidance=2) | {"text-encoder": ["t5xxl", "clip_l"]}
    content = server.ok("GET", server.ended(server.submit(request))["images"][0]["url"]).body
    restored = server.post("/api/v1/parameters", content)
    assert restored["warnings"] == []
    assert restored["request"]["text-encoder"] == [{"name": "t5xxl"}, {"name": "clip_l"}]
    assert restored["request"]["model-type"] == "base"
    assert (server.draw(restored["request"]) == pixels(content)).all()
    assert (pixels(server.post(SD + "txt2img", {"infotext": restored["text"]})["images"][0]) == pixels(content)).all()


def test_a_pictures_settings_say_that_it_had_references(server):
    job = server.ended(server.submit(job_for(CASES["klein-references"])))
    restored = server.post("/api/v1/parameters", server.ok("GET", job["images"][0]["url"]).body)
    assert restored["warnings"] == ["left out: Reference pictures: 2"]


@pytest.mark.parametrize(("cfg", "warnings"), [(1, []), (3, ["left out: CFG scale: 3"])])
def test_forges_settings_for_flux(server, cfg, warnings):
    settings = f"Steps: 20, Sampler: Euler, Schedule type: Simple, CFG scale: {cfg}, Distilled CFG Scale: 2.5, Seed: 1"
    modules = "Module 1: clip_l, Module 2: ae, Module 3: t5xxl_fp16"
    restored = restored_from(server, f"{SYNTAX}\n{settings}, Model: flux1-dev, Clip skip: 3, {modules}")
    request = restored["request"]
    assert (request["prompt"], request["guidance"], request["vae"]) == (SYNTAX, 2.5, "ae")
    assert request["text-encoder"] == [{"name": "clip_l"}, {"name": "t5xxl_fp16"}]
    assert restored["warnings"] == warnings


@each_family
def test_txt2img_with_what_clients_always_send(server, case):
    """For dev, a cfg_scale of 1 leaves the guidance that it embeds at its default, as in Forge."""
    fields = {"width": 88, "override_settings": {"CLIP_stop_at_last_layers": 3}}
    assert_as_diffusers(txt2img(server, case, **fields), case)


def test_forges_guidance_and_modules(server):
    case = CASES["flux-dev-guidance"]
    (vae,) = server.get(SD + "sd-vae")
    modules = [f"C:\\forge\\{name}.safetensors" for name in ("t5xxl", vae["model_name"], "clip_l")]
    body = txt2img_for(case, distilled_cfg_scale=2, override_settings={"forge_additional_modules": modules})
    reply = server.post(SD + "txt2img", body)
    assert_as_diffusers(pixels(reply["images"][0]), case)
    assert "Text encoder 1: t5xxl, Text encoder 2: clip_l" in json.loads(reply["info"])["infotexts"][0]
    assert_as_diffusers(txt2img(server, case, cfg_scale=2), case)
    assert_as_diffusers(txt2img(server, KLEIN, distilled_cfg_scale=3.5), KLEIN)
    assert server.call("POST", SD + "txt2img", body | {"cfg_scale": 4}).json["error"] == "unsupported"
    unknown = server.call("POST", SD + "options", {"forge_additional_modules": ["absent.safetensors"]})
    assert (unknown.status, unknown.json["error"]) == (400, "unknown_model")


def test_openais_edit_gives_klein_references(server):
    case = CASES["klein-references"]
    parts = [("prompt", case.prompt), ("size", case.options["size"]), ("seed", case.options["seed"])]
    parts += [("image[]", path.read_bytes()) for path in case.options["reference"]]
    (image,) = server.post("/v1/images/edits", **form(("model", "klein"), *parts))["data"]
    assert_as_diffusers(pixels(image["b64_json"]), case)
    assert server.call("POST", "/v1/images/edits", **form(("model", "dev"), *parts)).error[:2] == (400, "unsupported")


def test_the_servers_own_parts_go_to_the_models_that_they_fit(tmp_path):
    (tmp_path / "a/b").mkdir(parents=True)
    lone = family_files.write_denoiser(Path(FLUX.model), tmp_path / "a/b/dev.safetensors")
    encoders, vae = family_files.write_parts(Path(FLUX.model), tmp_path / "parts")
    (tmp_path / "others/checkpoints").mkdir(parents=True)
    (tmp_path / "others/checkpoints/klein").symlink_to(KLEIN.model)
    (tmp_path / "others/checkpoints/second").symlink_to(DATA / "second")
    options = [f"--model={lone}", f"--vae={vae}", *(f"--text-encoder={each}" for each in encoders), "--steps=3"]
    with Server(tmp_path, *options, f"--models-dir={tmp_path / 'others'}", "--devices=cpu") as server:
        for case in (FLUX, KLEIN):
            assert_as_diffusers(server.draw(job_for(case.but(steps=None))), case)
        assert server.draw(SMALL | {"model": "second"}).shape == (64, 64, 3)


def test_an_encoder_that_is_replaced_or_damaged_is_noticed(tmp_path, tmp_path_factory):
    models = tmp_path_factory.mktemp("apart") / "models"
    lone = family_files.write_split(Path(Z_IMAGE.model), models, "z_image_turbo")
    encoder = models / "text_encoders/qwen3_4b.safetensors"
    with Server(tmp_path, f"--model={lone}", "--devices=cpu") as server:
        assert_as_diffusers(server.draw(job_for(Z_IMAGE)), Z_IMAGE)
        write_altered(encoder, tmp_path / "altered.safetensors")
        shutil.move(tmp_path / "altered.safetensors", encoder)
        assert decibels(server.draw(job_for(Z_IMAGE)), Z_IMAGE.reference()) < 45
        tensors = read_tensors(encoder)
        family_files.save(encoder, {name: each for name, each in tensors.items() if "layers.0.mlp.down" not in name})
        message = server.ended(server.submit(job_for(Z_IMAGE)))["error"]["message"]
        assert str(models.parent) not in message


def test_only_a_worker_with_the_same_parts_takes_the_job(cluster, tmp_path):
    """The one that has them also has another encoder, which it would choose by itself."""
    for name in ("ours", "same", "other"):
        family_files.write_split(Path(KLEIN.model), tmp_path / name / "models", "klein-4b")
    encoder = "models/text_encoders/qwen3_4b.safetensors"
    write_altered(tmp_path / "ours" / encoder, tmp_path / "other" / encoder)
    write_altered(tmp_path / "ours" / encoder, tmp_path / "same/models/text_encoders/a.safetensors")
    server = cluster.serve(f"--models-dir={tmp_path / 'ours'}")
    cluster.join("other", f"--models-dir={tmp_path / 'other'}")
    cluster.wait_for("other")
    case = CASES["klein-references"]
    request = request_for(case, model="klein-4b") | {"model-type": "distilled"}
    message = server.ended(server.submit(request))["error"]["message"]
    assert "no text encoder with the content of 'qwen3_4b.safetensors'" in message
    cluster.join("same", f"--model={tmp_path / 'same/models/diffusion_models/klein-4b.safetensors'}")
    until(lambda: cluster.workers().get("same") == "ready")
    for fields in ({}, {"text-encoder": "qwen3_4b"}):
        id = server.submit(request | fields)
        assert cluster.makers(id) == ["same"]
        assert_as_diffusers(*server.pictures(id), case)
