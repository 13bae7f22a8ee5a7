"""Inpainting gives the photo back at its own size, changed only where the mask says."""

import base64

import numpy as np
import pytest
from pictures import TINY
from program import CPU
from serving import JOBS, SMALL, png_of

PHOTO = np.random.default_rng(1).integers(0, 256, (80, 120, 3))
BOX = np.s_[20:50, 30:70]


def layer(outside, inside):
    values = np.zeros((80, 120, 4)) + outside
    values[BOX] = inside
    return values


def photo_with_a_hole():
    values = np.dstack([PHOTO, np.full((80, 120), 255)])
    values[BOX][..., 3] = 0
    return values


def request(mask, **fields):
    pictures = {"image": PHOTO, "mask": mask}
    return SMALL | {name: base64.b64encode(png_of(each)).decode() for name, each in pictures.items()} | fields


def assert_only_changed(picture, photo, rows, columns, edge):
    assert picture.shape == photo.shape
    changed = (picture != photo).any(axis=2)
    assert changed[rows, columns].mean() > 0.99
    changed[rows.start - edge : rows.stop + edge, columns.start - edge : columns.stop + edge] = False
    assert not changed.any()


@pytest.mark.parametrize("options", [[], ["--size=128x128"], ["--mask-area=masked"], ["--mask-fill=surroundings"]])
def test_a_large_photo_keeps_its_size_and_its_pixels(tandem, processor, options):
    photo, mask = np.random.default_rng(2).integers(0, 256, (801, 1203, 3)), np.zeros((801, 1203))
    box = np.s_[300:500, 400:700]
    mask[box] = 255
    for name, values in {"photo.png": photo, "mask.png": mask}.items():
        (tandem.folder / name).write_bytes(png_of(values))
    case = TINY.but(size=None, steps=2, image="photo.png", mask="mask.png")
    assert_only_changed(tandem.draw(case, *options, processor.single).picture, photo, *box, edge=10)


def test_what_is_laid_over_the_photo_is_what_diffusers_paints(tandem, features):
    """The mask follows whole latents, and the photo has the model's size, so that nothing is resampled."""
    mask = np.zeros((80, 120))
    mask[16:48, 32:72] = 255
    for name, values in {"photo.png": PHOTO, "mask.png": mask}.items():
        (tandem.folder / name).write_bytes(png_of(values))
    case = features["inpaint"].but(size="120x80", image="photo.png", mask="mask.png")
    painted = tandem.draw(case, CPU.single).picture
    expected = np.where(mask[..., None] > 0, painted, PHOTO)
    assert (tandem.draw(case.but(no_overlay=None, mask_blur=0), CPU.single).picture == expected).all()


@pytest.mark.parametrize(
    "mask",
    [
        pytest.param(layer((0, 0, 0, 255), 255), id="white on black"),
        pytest.param(layer(0, (255, 0, 0, 255)), id="red strokes"),
        pytest.param(layer(0, (0, 0, 0, 255)), id="black strokes"),
        pytest.param(layer(0, (255, 255, 255, 70)), id="faint strokes"),
        pytest.param(layer(0, np.insert(255 - PHOTO[BOX], 3, 255, axis=2)), id="strokes of many colours"),
        pytest.param(photo_with_a_hole(), id="a hole in the photo"),
    ],
)
def test_strokes_and_holes_both_repaint(server, mask):
    assert_only_changed(server.draw(request(mask)), PHOTO, *BOX, edge=10)


def test_an_ambiguous_mask_says_how_to_choose(server):
    sheet_with_a_hole = layer(255, 0)
    status, _, message = server.call("POST", JOBS, request(sheet_with_a_hole)).error
    assert status == 400
    assert "mask-mode" in message
    chosen = request(sheet_with_a_hole, **{"mask-mode": "transparent", "mask-blur": 0})
    assert_only_changed(server.draw(chosen), PHOTO, *BOX, edge=0)


def test_the_photo_with_paint_on_it_is_not_taken_for_a_mask(server):
    painted = PHOTO.copy()
    painted[BOX] = 255
    assert "mask-mode" in server.call("POST", JOBS, request(painted)).error[2]


def test_a_stroke_thinner_than_a_latent_is_repainted(server):
    mask = np.zeros((80, 120))
    mask[21:22, 30:70] = 255
    picture = server.draw(request(mask, **{"mask-blur": 0}))
    assert_only_changed(picture, PHOTO, slice(21, 22), slice(30, 70), edge=0)


@pytest.mark.parametrize(
    ("mask", "words"), [(np.zeros((80, 120)), "nothing to repaint"), (PHOTO[:, :60], "proportions")]
)
def test_a_mask_that_cannot_be_meant_is_refused(server, mask, words):
    assert words in server.call("POST", JOBS, request(mask)).error[2]
