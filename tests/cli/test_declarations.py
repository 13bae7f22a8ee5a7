"""What a model's metadata, its name and the files beside it declare is followed, or else refused."""

import os
import shutil

import numpy as np
import pytest
from checkpoints import DATA, MINIATURE, UNET, VAE, edit_config, read_tensors, write_tensors
from pictures import CASES, QUICK, TINY, Case
from PIL import Image
from program import CPU
from serving import SMALL, Server
from single_files import MARKERS, OPTIONS, PROMPT, random_checkpoint

FILE = Case("file", "model.safetensors", PROMPT, OPTIONS | {"size": "64x64"})
V_YAML = 'model:\r\n  params:\r\n    parameterization: "v"\r\n'
# Of stabilityai/sd-vae-ft-ema.
SD1_BIAS = [0.193, 0.115, -0.108, -0.343, -2.314, -2.076, -2.183, -2.23]


@pytest.fixture(scope="module")
def tensors():
    return random_checkpoint()


@pytest.fixture(scope="module")
def velocity_picture(installed, tensors):
    write_tensors(installed.folder / FILE.model, tensors | {"v_pred": MARKERS["v_pred"]})
    return installed.draw(FILE, CPU.single).picture


def settings_of(tandem, drawing):
    with Image.open(tandem.folder / drawing.report["images"][0]["path"]) as image:
        return image.text["parameters"].splitlines()[-1]


def cache_revisions(home, name, revisions):
    """The last is the main branch's."""
    folder = home / f"models--{name.replace('/', '--')}"
    for part in ("snapshots", "refs"):
        (folder / part).mkdir(parents=True)
    for commit, model in revisions.items():
        (folder / "snapshots" / commit).symlink_to(model)
        (folder / "refs/main").write_text(commit)
    return {"HF_HUB_CACHE": str(home)}


@pytest.mark.parametrize(
    ("metadata", "beside", "options"),
    [
        ({"modelspec.predict_key": "v"}, {}, []),
        ({"ss_v_parameterization": "True"}, {}, []),
        (None, {"model.yaml": V_YAML}, []),
        (None, {"model.tandem.json": '{"prediction": "v"}'}, []),
        (None, {}, ["--prediction=v"]),
    ],
    ids=["modelspec", "kohya", "yaml", "defaults", "option"],
)
def test_v_prediction(tandem, tensors, velocity_picture, metadata, beside, options):
    write_tensors(tandem.folder / FILE.model, tensors, metadata)
    for name, text in beside.items():
        (tandem.folder / name).write_text(text, encoding="utf-8-sig")
    assert (tandem.draw(FILE, *options, CPU.single).picture == velocity_picture).all()


def test_the_prediction_option_draws_what_diffusers_does(tandem):
    case = CASES["v-prediction"]
    CPU.assert_matches_diffusers(tandem.draw(case.but(prediction="v"), CPU.single).picture, case)


def test_turbos_metadata_gives_its_defaults(tandem, tensors):
    metadata = {"modelspec.architecture": "stable-diffusion-xl-turbo-v1", "modelspec.resolution": "64x96"}
    write_tensors(tandem.folder / FILE.model, tensors, metadata)
    settings = settings_of(tandem, tandem.draw(FILE.but(steps=None, guidance=None, size=None), CPU.single))
    assert settings.startswith(
        "Steps: 4, Sampler: Euler a, Schedule type: Trailing, CFG scale: 1, Seed: 7, Size: 64x96"
    )


def test_turbos_hub_name_gives_its_defaults(tandem, tmp_path):
    tandem = tandem.with_environment(**cache_revisions(tmp_path, "stabilityai/sdxl-turbo", {"a" * 40: MINIATURE}))
    settings = settings_of(tandem, tandem.draw(TINY.but(model="stabilityai/sdxl-turbo", steps=None), CPU.single))
    assert settings.startswith("Steps: 4,")
    assert "CFG scale: 1," in settings


@pytest.mark.parametrize(("steps", "schedule"), [(12, "Trailing"), (13, "Leading")])
def test_few_steps_of_a_single_file_start_at_the_highest_sigma(tandem, tensors, steps, schedule):
    write_tensors(tandem.folder / FILE.model, tensors)
    assert f"Schedule type: {schedule}," in settings_of(tandem, tandem.draw(FILE.but(steps=steps), CPU.single))


def test_the_request_comes_before_the_model_and_the_model_before_the_server(tmp_path):
    (tmp_path / "checkpoints").mkdir()
    (tmp_path / "checkpoints/fast").symlink_to(MINIATURE)
    (tmp_path / "checkpoints/fast.tandem.json").write_text('{"steps": 4}')
    with Server(tmp_path, f"--models-dir={tmp_path}", "--steps=3", "--size=64x64") as server:
        jobs = [{"model": "fast", "steps": 2}, {"model": "fast"}, {}]
        ended = [server.ended(server.submit({"prompt": "a"} | fields)) for fields in jobs]
        assert [job["images"][0]["request"]["steps"] for job in ended] == [2, 4, 3]


def test_a_vae_beside_a_checkpoint_is_used(tandem, tensors):
    write_tensors(tandem.folder / FILE.model, tensors)
    own = tandem.draw(FILE, CPU.single).picture
    prefix = "first_stage_model."
    vae = {name.removeprefix(prefix): tensor for name, tensor in tensors.items() if name.startswith(prefix)}
    vae["decoder.conv_out.weight"] = -vae["decoder.conv_out.weight"]
    vae["decoder.conv_out.bias"] = -vae["decoder.conv_out.bias"]
    write_tensors(tandem.folder / "model.vae.safetensors", vae)
    CPU.assert_plans_agree(tandem.draw(FILE, CPU.single).picture, 255 - own)
    assert (tandem.draw(FILE.but(vae="none"), CPU.single).picture == own).all()


def test_a_loras_own_embedding_is_used(tandem, features, adapters):
    embedding = read_tensors(adapters / "embeddings/greenwedge.safetensors")
    bundled = {f"bundle_emb.greenwedge.{name}": tensor for name, tensor in embedding.items()}
    idle = {name: np.zeros_like(tensor) for name, tensor in read_tensors(DATA / "loras/kohya.safetensors").items()}
    write_tensors(tandem.folder / "ink.safetensors", idle | bundled)
    case = features["embedding"].but(embedding=None, lora="ink.safetensors")
    case.assert_drawn(tandem.draw(case, CPU.single).picture, CPU)


@pytest.mark.parametrize(("age", "variant", "plain_wins"), [(60, None, True), (-60, None, False), (60, "fp16", False)])
def test_newer_plain_weights_outrank_a_stale_variant(tandem, model, age, variant, plain_wins):
    weights = read_tensors(model / UNET)
    changed = weights | {"conv_out.bias": weights["conv_out.bias"] + 1}
    plain = model / UNET.replace(".fp16", "")
    write_tensors(plain, weights if plain_wins else changed)
    write_tensors(model / UNET, changed if plain_wins else weights)
    os.utime(model / UNET, (plain.stat().st_mtime - age,) * 2)
    CPU.assert_matches_diffusers(tandem.draw(QUICK.but(model=model, variant=variant), CPU.single).picture, QUICK)


@pytest.mark.parametrize("sign", ["config", "weights"])
def test_a_vae_of_sd_1_is_refused(tandem, model, sign):
    if sign == "config":
        edit_config(model / "vae/config.json", {"scaling_factor": 0.18215})
    else:
        write_tensors(model / VAE, read_tensors(model / VAE) | {"quant_conv.bias": np.array(SD1_BIAS, "<f2")})
    assert "Stable Diffusion 1.x" in tandem.error(*TINY.but(vae=model / "vae").arguments(), CPU.single)


@pytest.mark.parametrize("scale", ["scale_weight", "weight_scale"])
@pytest.mark.parametrize("part", ["model", "controlnet"])
def test_scaled_fp8_is_read_with_its_scale(tandem, model, features, part, scale):
    case, file = TINY.but(model=model), model / UNET
    if part == "controlnet":
        folder = shutil.copytree(features["controlnet"].options["controlnet"][0], tandem.folder / "lines")
        case, file = features["controlnet"].but(controlnet=folder), folder / "diffusion_pytorch_model.safetensors"
    weights, layer = read_tensors(file), "time_embedding.linear_1."
    stored = weights[layer + "weight"]

    def picture(tensors):
        write_tensors(file, weights | {layer + name: tensor for name, tensor in tensors.items()})
        return tandem.draw(case, CPU.single).picture

    # 0x38 is 1 in E4M3.
    scaled = picture({"weight": np.full(stored.shape, 0x38, "u1"), scale: np.full(1, 1 / 64, "<f4")})
    CPU.assert_plans_agree(scaled, picture({"weight": np.full_like(stored, 1 / 64)}))
    assert np.abs(scaled - picture({"weight": np.ones_like(stored)})).max() > 1


def test_a_revision_can_be_pinned_and_is_recorded(tandem, tmp_path):
    old, new = "a" * 40, "b" * 40
    tandem = tandem.with_environment(**cache_revisions(tmp_path, "owner/model", {old: MINIATURE, new: DATA / "second"}))
    drawing = tandem.draw(QUICK.but(model=f"owner/model@{old}"), CPU.single)
    CPU.assert_matches_diffusers(drawing.picture, QUICK)
    assert drawing.report["images"][0]["revisions"] == {"owner/model": old}
    assert tandem.draw(TINY.but(model="owner/model"), CPU.single).report["images"][0]["revisions"] == {
        "owner/model": new
    }


def test_workers_draw_from_the_servers_revision(cluster, tmp_path):
    old, new = "a" * 40, "b" * 40
    ours = cache_revisions(tmp_path / "ours", "owner/model", {old: MINIATURE})
    theirs = cache_revisions(tmp_path / "theirs", "owner/model", {old: MINIATURE, new: DATA / "second"})
    server = cluster.serve("--model=owner/model", environment=ours)
    cluster.join("ahead", "--model=owner/model", environment=theirs)
    id = server.submit(SMALL | {"prompt": QUICK.prompt} | QUICK.options)
    CPU.assert_matches_diffusers(*server.pictures(id), QUICK)
    assert server.job(id)["images"][0]["revisions"] == {"owner/model": old}
