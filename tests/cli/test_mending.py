"""The detailer and outpainting, against inpainting with the masks that they should make."""

import json

import numpy as np
import pytest
from checkpoints import DATA
from pictures import QUICK, TINY, read_picture
from PIL import Image
from serving import png_of

FOLDER = DATA / "detailer"
CROWD = FOLDER / "crowd.png"
# OpenCV's, the largest first.
FACES = [[round(edge) for edge in box] for box in json.loads((FOLDER / "crowd.json").read_text())]
MENDED = QUICK.but(size=None, steps=5, seed=3, image=CROWD, strength=0, detailer=True, models_dir=FOLDER)


def mask_of(box, dilation=0):
    left, top, right, bottom = box
    mask = np.zeros((640, 640), bool)
    mask[max(0, top - dilation) : bottom + dilation, max(0, left - dilation) : right + dilation] = True
    return mask


def test_each_face_is_inpainted_alone_in_the_box_that_opencv_finds(tandem, processor):
    expected = crowd = read_picture(CROWD)
    size = tandem.draw(TINY.but(size=None), processor.single).picture.shape[0]
    for index, box in enumerate(FACES):
        (tandem.folder / "mask.png").write_bytes(png_of(255 * mask_of(box, dilation=4)))
        face = MENDED.but(
            detailer=None, mask="mask.png", mask_area="masked", strength=0.4, seed=3 + index, size=f"{size}x{size}"
        )
        inpainted = tandem.draw(face, processor.single).picture
        expected = np.where((inpainted != crowd).any(axis=2, keepdims=True), inpainted, expected)
    drawing = tandem.draw(MENDED, processor.slices(3))
    processor.assert_plans_agree(drawing.picture, expected)
    assert drawing.groups == [[0, 1, 2]]


@pytest.mark.parametrize("count", [1, 3])
def test_nothing_but_the_largest_faces_changes(tandem, count):
    picture = tandem.draw(MENDED.but(detailer_faces=count, detailer_blur=0, detailer_dilation=0)).picture
    changed = (picture != read_picture(CROWD)).any(axis=2)
    boxes = np.any([mask_of(box) for box in FACES[:count]], axis=0)
    assert not changed[~boxes].any()
    assert changed[boxes].mean() > 0.99


def test_faces_may_have_a_prompt_of_their_own(tandem):
    case = MENDED.but(detailer_faces=1)
    own = tandem.generate("green", *case.but(detailer_prompt="a [PROMPT] square").arguments()[1:]).picture
    assert np.array_equal(own, tandem.generate("a green square", *case.arguments()[1:]).picture)


def test_a_picture_without_a_face_stays_and_says_so(tandem):
    case = TINY.but(size="96x96", seed=1, steps=3)
    drawing = tandem.generate("a blue square", *case.but(detailer=True, models_dir=FOLDER).arguments()[1:])
    assert "found no face" in drawing.log
    assert np.array_equal(drawing.picture, tandem.generate("a blue square", *case.arguments()[1:]).picture)


def test_a_missing_detector_is_named_before_anything_is_drawn(tandem):
    assert "face_detection_yunet_2023mar.onnx" in tandem.error(*TINY.but(detailer=True, steps=3).arguments())


def test_outpainting_is_inpainting_of_the_margins(tandem, processor):
    photo = np.asarray(Image.open(CROWD).resize((80, 64))).astype(np.int32)
    margins = ((8, 24), (16, 0))
    files = {
        "photo": photo,
        "padded": np.pad(photo, (*margins, (0, 0)), "edge"),
        "mask": np.pad(np.zeros((64, 80)), margins, constant_values=255),
    }
    for name, picture in files.items():
        (tandem.folder / f"{name}.png").write_bytes(png_of(picture))
    case = QUICK.but(size=None, devices=processor.one_device)
    extended = tandem.draw(case.but(image="photo.png", outpaint="16,8,0,24")).picture
    assert np.array_equal(
        extended, tandem.draw(case.but(image="padded.png", mask="mask.png", mask_fill="surroundings")).picture
    )
    assert np.array_equal(extended[18:62, 26:], photo[10:54, 10:])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"outpaint": 8}, "without image"),
        ({"outpaint": "1,2", "image": CROWD}, "left,top,right,bottom"),
        ({"outpaint": 4000, "image": CROWD}, "8640x8640 is past the limit"),
        ({"outpaint": 8, "image": CROWD, "mask": CROWD}, "a mask of its own"),
        ({"detailer_strength": 0.3}, "without detailer"),
    ],
)
def test_what_cannot_be_done_is_refused(tandem, options, message):
    assert message in tandem.error(*TINY.but(**options).arguments())
