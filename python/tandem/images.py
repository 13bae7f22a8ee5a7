"""Pictures on their way in and out. Sizes and resizing are diffusers', where the command line would crop."""

import io
import os
import warnings
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from PIL import Image, ImageOps

from tandem.errors import InputError
from tandem.values import StrPath, as_list, full_path

Picture: TypeAlias = Image.Image | np.ndarray[Any, Any] | StrPath
Pictures: TypeAlias = Picture | Sequence[Picture]
Size: TypeAlias = tuple[int, int]

MULTIPLE = 8
# Past this many times the model's area, an input is taken for a photo, and not for a size that was meant.
MOST_AREA = 4


def from_array(array: np.ndarray[Any, Any], argument: str) -> Image.Image:
    pixels = array[0] if array.ndim == 4 and len(array) == 1 else array
    pixels = pixels[..., 0] if pixels.ndim == 3 and pixels.shape[2] == 1 else pixels
    if not pixels.size or (pixels.ndim != 2 and pixels.shape[2:] not in ((3,), (4,))):
        raise InputError(f"{argument}: an array of shape {array.shape}; expected height, width and then channels")
    if pixels.dtype != np.uint8:
        if not 0 <= pixels.min() <= pixels.max() <= 1:
            raise InputError(f"{argument}: values from {pixels.min()} to {pixels.max()}; expected 0 to 1, or uint8")
        pixels = np.round(pixels * 255.0).astype(np.uint8)
    return Image.fromarray(pixels)


def batch_of(value: object) -> list[object]:
    return list(value) if isinstance(value, np.ndarray) and value.ndim == 4 else as_list(value)


def upright(value: object, argument: str) -> Image.Image:
    if isinstance(value, str | os.PathLike):
        try:
            with Image.open(full_path(value)) as file:
                return upright(file, argument)
        except OSError as reason:
            raise InputError(f"{argument} {os.fspath(value)}: {reason.strerror or reason}") from None
    if isinstance(value, np.ndarray):
        value = from_array(value, argument)
    if not isinstance(value, Image.Image):
        raise InputError(f"{argument}: expected a PIL image, a NumPy array or a path, not {type(value).__name__}")
    return ImageOps.exif_transpose(value)


def as_picture(value: object, argument: str, is_mask: bool = False) -> Image.Image:
    """Upright, and in RGB on white, or for a mask in grey."""
    picture = upright(value, argument)
    if picture.mode.startswith("I;16"):
        picture = Image.fromarray((np.asarray(picture) >> 8).astype(np.uint8))
    if picture.has_transparency_data and not is_mask:
        picture = Image.alpha_composite(Image.new("RGBA", picture.size, "white"), picture.convert("RGBA"))
    return picture.convert("L" if is_mask else "RGB")


def choose_size(
    width: int | None, height: int | None, picture: Image.Image | None, usual: int, multiple: int = MULTIPLE
) -> Size:
    """A side that is not given is the picture's, or without one the model's."""
    own = picture.size if picture else (usual, usual)
    if is_a_photo(own, usual) and not (width and height):
        scale = usual / (own[0] * own[1]) ** 0.5
        own = (round(own[0] * scale), round(own[1] * scale))
        warnings.warn(f"a large input is scaled to about {own[0]}x{own[1]}; pass width and height", stacklevel=5)
    return (
        own[0] - own[0] % multiple if width is None else width,
        own[1] - own[1] % multiple if height is None else height,
    )


def is_a_photo(size: Size, usual: int) -> bool:
    return size[0] * size[1] > MOST_AREA * usual * usual


def encoded(picture: Image.Image, size: Size | None = None) -> bytes:
    if size and picture.size != size:
        picture = picture.resize(size, Image.Resampling.LANCZOS)
    file = io.BytesIO()
    # Compressing takes longer than all the rest, so it is only for what would pass the engine's limit on a file.
    level = 0 if picture.width * picture.height <= 4096 * 4096 else 1
    picture.save(file, "PNG", compress_level=level, icc_profile=None)  # diffusers reads no profile.
    return file.getvalue()


def from_pixels(pixels: tuple[Size, bytes]) -> Image.Image:
    return Image.frombytes("RGB", *pixels)


def blank() -> bytes:
    """Stands in for an input in a request that is only planned."""
    return encoded(Image.new("L", (64, 64), "white"))
