"""The two helpers of diffusers.utils that scripts use."""

import io
from collections.abc import Sequence
from urllib.request import urlopen

from PIL import Image

from tandem.errors import InputError
from tandem.images import upright
from tandem.values import StrPath

TIMEOUT_SECONDS = 60


def load_image(image: Image.Image | StrPath) -> Image.Image:
    """From a path or a URL: upright, and in RGB. As in diffusers, alpha is dropped."""
    if isinstance(image, str) and image.startswith(("http://", "https://")):
        with urlopen(image, timeout=TIMEOUT_SECONDS) as response:
            image = Image.open(io.BytesIO(response.read()))
    return upright(image, "load_image").convert("RGB")


def make_image_grid(images: Sequence[Image.Image], rows: int, cols: int, resize: int | None = None) -> Image.Image:
    if not images or len(images) != rows * cols:
        raise InputError(f"a grid of {rows} by {cols} takes {rows * cols} images, not {len(images)}")
    tiles = [image.resize((resize, resize)) if resize else image for image in images]
    width, height = tiles[0].size
    grid = Image.new("RGB", (cols * width, rows * height))
    for index, tile in enumerate(tiles):
        grid.paste(tile, (index % cols * width, index // cols * height))
    return grid
