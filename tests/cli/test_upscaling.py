"""Upscalers against spandrel, and the passes that are built on them against the same steps taken one by one."""

import json

import numpy as np
import pytest
from checkpoints import DATA, write_tensors
from pictures import QUICK, TINY, assert_near, read_picture
from PIL import Image
from program import BAD_INPUT, DOES_NOT_FIT
from serving import png_of

FOLDER = DATA / "upscalers"
PHOTO = FOLDER / "photo.png"
MODELS = f"--models-dir={FOLDER}"
SCALES = {"4x-Sharp": 4, "2x-Blind": 2, "RealESRGAN_x2plus": 2, "realesr-general-x4v3": 4}
LEAST_DB = {"cpu": 70, "cuda": 50}


def upscale(tandem, picture, *options):
    (path,) = tandem.run("upscale", picture, MODELS, "--report=report.json", *options).stdout.split()
    return read_picture(tandem.folder / path)


def refusal(tandem, *arguments, status=BAD_INPUT):
    before = tandem.files()
    message = tandem.run("upscale", *arguments, MODELS, status=status).stderr
    assert tandem.files() == before
    return message


def lanczos(picture, size):
    return np.asarray(Image.fromarray(picture.astype(np.uint8)).resize(size, Image.Resampling.LANCZOS)).astype(np.int32)


def saved(tandem, name, picture):
    (tandem.folder / name).write_bytes(png_of(picture))
    return name


@pytest.mark.parametrize("how", ["whole", "in tiles", "by rows"])
@pytest.mark.parametrize("name", SCALES)
def test_a_network_gives_what_spandrel_does(tandem, processor, name, how):
    options = [f"--upscaler={name}", f"--upscale={SCALES[name]}", processor.slices(3 if how == "by rows" else 1)]
    if how == "by rows":
        options.append("--mode=rows")
    if how == "in tiles":
        plan = ["plan", "--image", PHOTO, "--strength=0", MODELS, *options]
        least = tandem.json(*plan, "--max-memory=1KiB", status=DOES_NOT_FIT)["minimum_bytes"]
        options.append(f"--max-memory={least}")
    assert_near(upscale(tandem, PHOTO, *options), read_picture(FOLDER / f"{name}.png"), LEAST_DB[processor.kind], name)
    (image,) = json.loads((tandem.folder / "report.json").read_text())["images"]
    assert image["mesh"]["rows"] == (3 if how == "by rows" else 1)


def test_a_large_picture_in_little_memory_has_no_seams(tandem, processor):
    photo = saved(tandem, "large.png", lanczos(read_picture(PHOTO), (160, 200)))
    options = ["--upscaler=2x-Blind", "--upscale=2", processor.slices(1)]
    plan = ["plan", "--image", photo, "--strength=0", MODELS, *options]
    cap = f"--max-memory={tandem.json(*plan, '--max-memory=1KiB', status=DOES_NOT_FIT)['minimum_bytes']}"
    assert any("in bands" in reason for reason in tandem.json(*plan, cap)["reasons"])
    processor.assert_plans_agree(upscale(tandem, photo, *options, cap), upscale(tandem, photo, *options))


def test_lanczos_is_pillows_and_needs_no_model(tandem):
    assert np.array_equal(upscale(tandem, PHOTO, "--scale=3"), lanczos(read_picture(PHOTO), (81, 105)))


def test_a_smaller_scale_reduces_the_networks_result(tandem):
    picture = upscale(tandem, PHOTO, "--upscaler=R-ESRGAN General 4xV3", "--scale=2", "--devices=cpu")
    assert_near(picture, lanczos(read_picture(FOLDER / "realesr-general-x4v3.png"), (54, 70)), 65, "reduced")


def test_a_larger_scale_runs_the_network_again(tandem):
    options = ["--upscaler=2x-blind", "--devices=cpu"]
    assert_near(
        upscale(tandem, PHOTO, *options, "--scale=4"), upscale(tandem, FOLDER / "2x-Blind.png", *options), 55, "twice"
    )


def test_an_enlarged_picture_keeps_its_settings(tandem):
    tandem.draw(TINY, "-o", "small.png")
    upscale(tandem, "small.png", "--upscaler=2x-Blind", "-o", "large.png")
    small, large = (Image.open(tandem.folder / name).text["parameters"] for name in ("small.png", "large.png"))
    assert large == f"{small}, Postprocess upscale by: 2, Postprocess upscaler: 2x-Blind"
    upscale(tandem, "large.png", "--scale=1.5", "-o", "larger.png")
    again = "Postprocess upscale by: 1.5, Postprocess upscaler: Lanczos"
    assert Image.open(tandem.folder / "larger.png").text["parameters"] == f'{large}, Enlarged again: "{again}"'


def test_a_hires_pass_through_pixels_is_img2img_of_the_enlarged_picture(tandem, processor):
    case = QUICK.but(size="64x64", devices=processor.one_device)
    enlarged = upscale(
        tandem, saved(tandem, "first.png", tandem.draw(case).picture), "--upscaler=2x-Blind", processor.single
    )
    second = case.but(size="128x128", image=saved(tandem, "enlarged.png", enlarged), strength=0.5, steps=4)
    hires = case.but(hires_scale=2, hires_upscaler="2x-Blind", hires_strength=0.5, hires_steps=4)
    processor.assert_plans_agree(tandem.draw(hires, MODELS).picture, tandem.draw(second).picture)


def test_a_redraw_is_img2img_of_each_tile_blended_across_the_overlaps(tandem, processor):
    case = QUICK.but(size=None, steps=4, seed=5)
    photo = saved(tandem, "photo.png", lanczos(read_picture(PHOTO), (104, 48)))
    options = ["--redraw=0.5", "--tile-size=128", "--tile-overlap=32", "--prompt", *case.arguments()]
    picture = upscale(tandem, photo, *options, processor.slices(2))
    (image,) = json.loads((tandem.folder / "report.json").read_text())["images"]
    assert image["devices"] == [0, 1]

    enlarged = lanczos(read_picture(tandem.folder / photo), (208, 96))
    left, right = (
        tandem.draw(
            case.but(image=saved(tandem, "tile.png", enlarged[:, x : x + 120]), strength=0.5, seed=seed),
            processor.single,
        ).picture
        for x, seed in ((0, 5), (88, 6))
    )
    share = ((np.arange(32) + 0.5) / 32)[None, :, None]
    shared = np.round(left[:, 88:] * (1 - share) + right[:, :32] * share)
    processor.assert_plans_agree(picture, np.concatenate([left[:, :88], shared, right[:, 32:]], axis=1))


def test_a_redraw_takes_the_pictures_own_prompt(tandem):
    tandem.draw(TINY.but(negative="green"), "-o", "small.png")
    upscale(tandem, "small.png", "--redraw=0.5", "--steps=2", "--model=miniature", "-o", "large.png")
    assert (
        Image.open(tandem.folder / "large.png").text["parameters"].startswith("a red circle\nNegative prompt: green\n")
    )


def test_a_grid_of_redraws_reads_the_pictures_prompt_as_it_was_read(tandem):
    prompt = "a {red|green} __circle__"
    tandem.generate(prompt, *TINY.arguments()[1:], "--literal", "-o", "small.png")
    options = ["--scale=1", "--grid=redraw=0,0.5", "--tile-size=64", "--steps=2", "--model=miniature"]
    kept, redrawn, _ = sorted(tandem.run("upscale", "small.png", *options).stdout.split())
    assert np.array_equal(read_picture(tandem.folder / kept), read_picture(tandem.folder / "small.png"))
    assert Image.open(tandem.folder / redrawn).text["parameters"].startswith(prompt)


def test_each_image_of_a_batch_is_postprocessed_as_it_is_alone(tandem, processor):
    case = TINY.but(steps=2, upscale=2, upscaler="2x-Blind", redraw=0.5, tile_size=96)
    batch = tandem.draw(case.but(count=9), MODELS, processor.slices(2)).pictures
    for index in (0, 8):
        processor.assert_plans_agree(
            batch[index], tandem.draw(case.but(seed=7 + index), MODELS, processor.single).picture
        )


def test_a_device_map_for_the_model_leaves_the_upscaler_to_the_planner(tandem):
    case = TINY.but(upscale=2, upscaler="2x-Blind")
    mapped = tandem.draw(case, MODELS, "--slices=cpu:2", '--device-map={"": 0, "unet.up_blocks": 1}').picture
    assert_near(mapped, tandem.draw(case, MODELS, "--devices=cpu").picture, 50, "mapped")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--upscaler=4x-Shrap"], "did you mean '4x-Sharp'"),
        (["--scale=9"], "from 1 to 8"),
        (["--tile-size=128"], "without redraw"),
        (["--redraw=0.5", "--model=miniature", "--scale=1"], "27x35 is too small"),
        (["--redraw=0.5", "--model=miniature", "--scale=4", "--tile-size=64", "--tile-overlap=40"], "at most half"),
        (["-o", PHOTO], "this run reads that file"),
    ],
)
def test_what_cannot_be_done_is_refused(tandem, options, message):
    assert message in refusal(tandem, PHOTO, *options)


def test_limits_are_checked_before_any_work(tandem):
    photo = saved(tandem, "wide.png", np.zeros((4200, 4200, 3)))
    assert "8400x8400, and the limit is 8192x8192 pixels; try 1.95" in refusal(tandem, photo)
    assert "16384x16384" in refusal(tandem, photo, "--scale=1.5", "--upscaler=4x-Sharp")
    assert "the limit is 1024" in refusal(
        tandem, photo, "--scale=1", "--redraw=0.5", "--model=miniature", "--tile-size=64"
    )


def test_an_unknown_network_is_refused(tandem):
    layers = {
        "conv_first.weight": np.zeros((8, 3, 3, 3), np.float32),
        "layers.0.attn.qkv.weight": np.zeros((8, 8), np.float32),
    }
    write_tensors(tandem.folder / "swin.safetensors", layers)
    assert "is no upscaler that Tandem knows" in refusal(tandem, PHOTO, "--upscaler=swin.safetensors")
