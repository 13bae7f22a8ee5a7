"""Photos as cameras save them, other ways to ask for the same picture, and combinations that make no sense."""

import shutil

import numpy as np
import pytest
from checkpoints import DATA
from features import INPUTS
from pictures import TINY, assert_near
from PIL import ExifTags, Image, ImageOps
from program import CPU

PHOTO, MASK = INPUTS / "photo.png", INPUTS / "mask.png"


def assert_draws(tandem, case):
    case.assert_drawn(tandem.draw(case, CPU.single).picture, CPU)


def test_a_large_photo_gives_the_models_area_in_its_own_shape(tandem):
    Image.open(PHOTO).resize((4000, 3000), Image.Resampling.NEAREST).save(tandem.folder / "large.jpg")
    height, width, _ = tandem.draw(TINY.but(image="large.jpg", size=None, strength=1), CPU.single).picture.shape
    assert width * height == pytest.approx(256 * 256, rel=0.1)
    assert width / height == pytest.approx(4 / 3, rel=0.05)


def test_a_photo_taken_sideways_is_turned_upright(tandem, features):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    sideways = Image.open(PHOTO).transpose(Image.Transpose.ROTATE_90)
    sideways.save(tandem.folder / "sideways.jpg", exif=exif, quality=95, subsampling=0)
    ImageOps.exif_transpose(Image.open(tandem.folder / "sideways.jpg")).save(tandem.folder / "upright.png")

    case = features["img2img-own-size"].but(strength=0.35)
    picture = tandem.draw(case.but(image="sideways.jpg"), CPU.single).picture
    assert picture.shape == case.reference().shape
    assert np.array_equal(picture, tandem.draw(case.but(image="upright.png"), CPU.single).picture)


def test_transparency_is_flattened_onto_white(tandem, features):
    pixels = np.array(Image.open(PHOTO).convert("RGBA"))
    white = (pixels == 255).all(-1)
    assert white.mean() > 0.05
    pixels[white] = 0
    Image.fromarray(pixels).save(tandem.folder / "cut-out.png")
    assert_draws(tandem, features["inpaint"].but(image="cut-out.png"))


def test_a_mask_saved_in_colour(tandem, features):
    Image.open(MASK).convert("RGB").save(tandem.folder / "mask.png")
    assert_draws(tandem, features["inpaint"].but(mask="mask.png"))


def test_an_image_encoder_elsewhere(tandem, features, adapters):
    case = features["ip"].but(ip_adapter=shutil.copy(adapters / "ip/plain.safetensors", tandem.folder))
    assert "--ip-encoder" in tandem.error(*case.arguments(), CPU.single)
    assert_draws(tandem, case.but(ip_encoder=adapters / "ip/image_encoder"))


@pytest.mark.parametrize("skip", [1, 2])
def test_clip_skips_that_mean_the_usual_layer(tandem, features, skip):
    case = features["clip-skip"]
    picture = tandem.draw(case.but(clip_skip=skip), CPU.single).picture
    assert_near(picture, case.reference("negative"), 70, f"clip skip {skip}")


@pytest.mark.parametrize(
    ("name", "changes", "parts"),
    [
        ("inpaint", {"image": None}, ["mask", "image"]),
        ("inpaint-nine", {"image": None, "mask": None}, ["mask"]),
        ("img2img", {"image": "absent.png"}, ["absent.png"]),
        ("img2img", {"image": DATA / "tokens.json"}, ["tokens.json"]),
        ("img2img", {"strength": 0.1}, ["strength", "0.1", "step"]),
        ("img2img", {"strength": 1.5}, ["strength", "1.5"]),
        ("hires", {"hires_strength": 0.1}, ["hires-strength", "step"]),
        ("hires", {"hires_scale": 2}, ["hires-size", "hires-scale"]),
        ("controlnet", {"control_image": None}, ["control-image"]),
        ("controlnet", {"controlnet": None}, ["controlnet"]),
        ("controlnet-two", {"control_image": PHOTO}, ["control-image"]),
        ("controlnet", {"control_start": 0.8, "control_end": 0.2}, ["control-start", "control-end"]),
        ("controlnet", {"control_preprocess": "sobel"}, ["sobel", "canny"]),
        ("controlnet", {"model": "second"}, ["controlnet"]),
        ("union", {"control_type": None}, ["control-type"]),
        ("union", {"control_type": "sketch"}, ["sketch", "softedge"]),
        ("ip", {"ip_image": None}, ["ip-image"]),
        ("ip", {"model": "second"}, ["plain.safetensors"]),
        ("instantid", {"face": None}, ["face"]),
        ("instantid", {"instantid": None}, ["instantid"]),
        ("embedding", {"model": "second"}, ["greenwedge"]),
        ("clip-skip", {"clip_skip": 9}, ["clip", "9"]),
    ],
    ids=lambda value: "-".join(value) if isinstance(value, dict) else value if isinstance(value, str) else "",
)
def test_bad_combination(tandem, features, name, changes, parts):
    message = tandem.error(*features[name].but(**changes).arguments(), CPU.single)
    for part in parts:
        assert part in message
