"""A photo's colours are converted to sRGB. Inpainting shows them, since it keeps the pixels that it read."""

import base64
import io
import itertools
import struct

import numpy as np
import pytest
from PIL import Image, ImageCms
from serving import SMALL, png_of

# The XYZ of red, green and blue under D50, and the gamma.
SPACES = {
    "Display P3": ([0.5151, 0.2412, -0.0011], [0.2920, 0.6922, 0.0419], [0.1571, 0.0666, 0.7841], 2.2),
    "Adobe RGB": ([0.6097, 0.3111, 0.0195], [0.2053, 0.6257, 0.0609], [0.1492, 0.0632, 0.7446], 563 / 256),
}
SRGB = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB"))


def fixed_point(values):
    return b"".join(struct.pack(">i", round(value * 65536)) for value in values)


def profile(kind, space, connection, tags):
    start = 132 + 12 * len(tags)
    table, data = b"", b""
    for name, content in tags.items():
        table += struct.pack(">4sII", name, start + len(data), len(content))
        data += content + bytes(-len(content) % 4)
    header = struct.pack(">I4xI4s4s4s12x4s28x", start + len(data), 0x2100000, kind, space, connection, b"acsp")
    return (header + fixed_point([0.9642, 1, 0.8249])).ljust(128, b"\0") + struct.pack(">I", len(tags)) + table + data


def rgb_profile(red, green, blue, gamma):
    tags = {}
    for letter, colour in zip((b"r", b"g", b"b"), (red, green, blue), strict=True):
        tags[letter + b"XYZ"] = b"XYZ \0\0\0\0" + fixed_point(colour)
        tags[letter + b"TRC"] = b"curv\0\0\0\0" + struct.pack(">IH", 1, round(gamma * 256))
    return profile(b"mntr", b"RGB ", b"XYZ ", tags)


def cmyk_profile():
    """An invented press, as the Lab of each mixture of whole inks."""
    corners = [
        (250 - 70 * c - 60 * m - 15 * y - 100 * k, 128 - 35 * c + 60 * m, 128 - 45 * c + 70 * y)
        for c, m, y, k in itertools.product((0, 1), repeat=4)
    ]
    head = b"mft1\0\0\0\0" + bytes([4, 3, 2, 0]) + fixed_point(np.eye(3).flat)
    table = head + bytes(range(256)) * 4 + np.array(corners, np.uint8).tobytes() + bytes(range(256)) * 3
    return profile(b"prtr", b"CMYK", b"Lab ", {b"A2B0": table})


def saved(mode, kind, icc):
    content = io.BytesIO()
    values = np.random.default_rng(1).integers(40, 216, (64, 64, len(mode)), np.uint8)
    Image.frombytes(mode, (64, 64), values.tobytes()).save(content, kind, icc_profile=icc, lossless=True)
    return content.getvalue()


def as_read(server, content):
    mask = np.zeros((64, 64))
    mask[-1] = 255
    pictures = {"image": base64.b64encode(content).decode(), "mask": base64.b64encode(png_of(mask)).decode()}
    return server.draw(SMALL | pictures)[:48]


@pytest.mark.parametrize(("space", "kind"), [*itertools.product(SPACES, ("PNG", "JPEG", "WEBP")), ("CMYK", "JPEG")])
def test_a_profile_is_followed(server, space, kind):
    icc = cmyk_profile() if space == "CMYK" else rgb_profile(*SPACES[space])
    content = saved("CMYK" if space == "CMYK" else "RGB", kind, icc)
    photo = Image.open(io.BytesIO(content))
    expected = np.asarray(ImageCms.profileToProfile(photo, io.BytesIO(icc), SRGB, outputMode="RGB"), int)[:48]
    assert np.abs(np.asarray(photo.convert("RGB"))[:48] - expected).max() > 20
    assert np.abs(as_read(server, content) - expected).max() <= 1


@pytest.mark.parametrize("icc", [SRGB.tobytes(), b"damaged"], ids=["sRGB", "damaged"])
def test_other_pixels_stay_exact(server, icc):
    content = saved("RGB", "PNG", icc)
    assert (as_read(server, content) == np.asarray(Image.open(io.BytesIO(content)))[:48]).all()
