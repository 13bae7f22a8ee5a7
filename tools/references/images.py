"""Write tests/data/images: awkward image files with what Pillow reads in them, and Pillow's and OpenCV's operations.

    pip install pillow==13.0.0 opencv-python-headless==5.1.0.95 piexif
    python tools/references/images.py INSTANTID

INSTANTID is a checkout of instantX-research/InstantID (2145b67 made the committed files). An older Pillow will not do:
it always resizes across before down.
"""

import argparse
import ast
import io
import json
import math
import struct
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import piexif
import piexif.helper
import PIL
from PIL import Image, ImageDraw, ImageOps, PngImagePlugin

IMAGES = Path(__file__).resolve().parents[2] / "tests" / "data" / "images"
LATIN = "très\nSteps: 3"
WIDE = "très 中 😀\nSteps: 3"
# The first column and row of each pass, then its steps across and down.
ADAM7 = ((0, 0, 8, 8), (4, 0, 8, 8), (0, 4, 4, 8), (2, 0, 4, 4), (0, 2, 2, 4), (1, 0, 2, 2), (0, 1, 1, 2))
# In a photo of 100x100: upright, upside down, partly outside, and all in one place.
POSES = (
    [[31.5, 30.2], [70.9, 33.7], [52.3, 55.1], [35.6, 77.4], [66.2, 79.8]],
    [[80.1, 71.3], [31.7, 90.6], [47.2, 60.4], [55.9, 22.8], [12.4, 41.5]],
    [[-20.5, 10.3], [95.2, -31.8], [40.7, 48.1], [3.3, 131.9], [140.6, 88.2]],
    [[50.5, 50.5]] * 5,
)


def encoded(image: Image.Image, kind: str, **options: Any) -> bytes:
    file = io.BytesIO()
    image.save(file, kind, **options)
    return file.getvalue()


def chunk(kind: bytes, data: bytes) -> bytes:
    return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))


def deep_png(pixels: Any, interlaced: bool = False, before: bytes = b"", after: bytes = b"") -> bytes:
    """16 bits a channel, with other chunks around the pixels. Pillow reads these and cannot write them."""
    height, width, channels = pixels.shape
    header = struct.pack(">IIBBBBB", width, height, 16, (0, 4, 2, 6)[channels - 1], 0, 0, interlaced)
    passes = [pixels[y::down, x::across] for x, y, across, down in ADAM7] if interlaced else [pixels]
    rows = b"".join(b"\0" + row.astype(">u2").tobytes() for part in passes for row in part)
    body = before + chunk(b"IDAT", zlib.compress(rows)) + after
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + body + chunk(b"IEND", b"")


def exif_with(tag: int, value: Any, endian: str = ">") -> bytes:
    exif = Image.Exif()
    exif.endian = endian
    (exif if tag == piexif.ImageIFD.Orientation else exif.get_ifd(piexif.ImageIFD.ExifTag))[tag] = value
    return exif.tobytes()


def pixel_files(deep: Any, rgba: Image.Image) -> Iterator[tuple[str, bytes]]:
    rgb = rgba.convert("RGB")
    for mode in ("1", "L", "LA", "RGB", "RGBA"):
        yield f"{mode.lower()}.png", encoded(rgba.convert(mode), "PNG")
    yield "palette.png", encoded(rgb.quantize(4), "PNG")
    yield "palette-alpha.png", encoded(rgba.quantize(20), "PNG")
    yield "colour-key.png", encoded(rgb, "PNG", transparency=rgb.getpixel((2, 1)))
    for channels in range(1, 5):
        yield f"deep-{channels}.png", deep_png(deep[..., :channels])
    yield "interlaced.png", deep_png(deep, interlaced=True)
    yield "gamma.png", deep_png(deep[..., :3], before=chunk(b"gAMA", struct.pack(">I", 100000)))
    for mode in ("L", "RGB"):
        yield f"{mode.lower()}.jpg", encoded(rgb.convert(mode), "JPEG")
    yield "cmyk.jpg", encoded(Image.frombytes("CMYK", rgba.size, rgba.tobytes()), "JPEG")
    yield "progressive.jpg", encoded(rgb, "JPEG", progressive=True, subsampling=0)
    yield "untransformed.jpg", encoded(rgb, "JPEG", keep_rgb=True)
    yield "two-pictures.jpg", encoded(rgb, "MPO", save_all=True, append_images=[ImageOps.invert(rgb)])
    yield "lossy.webp", encoded(rgb, "WEBP")
    yield "lossy-alpha.webp", encoded(rgba, "WEBP")
    yield "lossless-alpha.webp", encoded(rgba, "WEBP", lossless=True)
    for turn in range(1, 10):  # The last is no orientation.
        exif = exif_with(piexif.ImageIFD.Orientation, turn, "<>"[turn % 2])
        yield f"orientation-{turn}.jpg", encoded(rgb, "JPEG", exif=exif, optimize=True)
    yield "orientation-6.png", encoded(rgba, "PNG", exif=exif_with(piexif.ImageIFD.Orientation, 6))
    yield "orientation-7.webp", encoded(rgba, "WEBP", exif=exif_with(piexif.ImageIFD.Orientation, 7))


def parameter_files(deep: Any, rgb: Image.Image) -> Iterator[tuple[str, bytes, str | None]]:
    for name, text in (("latin", LATIN), ("wide", WIDE)):
        for zipped in (False, True):
            info = PngImagePlugin.PngInfo()
            info.add_text("parameters2", "not these")
            info.add_text("parameters", text, zip=zipped)
            yield f"{name}{'-zipped' * zipped}.png", encoded(rgb, "PNG", pnginfo=info), text
    yield "last.png", deep_png(deep, after=chunk(b"tEXt", b"parameters\0" + LATIN.encode("latin-1"))), LATIN
    # The calls that A1111 makes.
    exif = piexif.dump({"Exif": {piexif.ExifIFD.UserComment: piexif.helper.UserComment.dump(WIDE, "unicode")}})
    for suffix, kind in (("jpg", "JPEG"), ("webp", "WEBP"), ("png", "PNG")):
        yield f"exif.{suffix}", encoded(rgb, kind, exif=exif), WIDE
    for name, comment, found in (
        ("little-endian", b"UNICODE\0" + WIDE.encode("utf-16-le"), WIDE),
        ("ascii", b"ASCII\0\0\0a cat\0", "a cat"),
        ("blank-comment", b"ASCII\0\0\0" + b" " * 16, None),
    ):
        exif = exif_with(piexif.ExifIFD.UserComment, comment, "<")
        yield f"{name}.jpg", encoded(rgb, "JPEG", exif=exif, optimize=True), found


def read(content: bytes) -> dict[str, Any]:
    image = ImageOps.exif_transpose(Image.open(io.BytesIO(content)))
    if image.mode == "I;16":  # `convert` would clip it, where Pillow keeps the high byte of every other 16-bit mode.
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    rgba = image.convert("RGBA")
    flat = Image.new("RGB", image.size, "white")
    flat.paste(rgba, mask=rgba)
    alpha = rgba.getchannel("A").tobytes() if image.has_transparency_data else b""
    return {"size": image.size, "rgb": flat.tobytes().hex(), "alpha": alpha.hex()}


def write_cases(name: str, cases: list[dict[str, Any]]) -> None:
    (IMAGES / f"{name}.json").write_text("[" + ",\n".join(map(json.dumps, cases)) + "]\n")


def write_files() -> None:
    deep = np.random.default_rng(0).integers(0, 1 << 16, (6, 9, 4))
    deep[0, :2, 3] = (0, 65535)
    rgba = Image.fromarray((deep >> 8).astype(np.uint8))
    files: list[tuple[str, bytes, str | None]] = [(name, content, None) for name, content in pixel_files(deep, rgba)]
    for name, content, text in parameter_files(deep[:1, :2], rgba.convert("RGB").crop((0, 0, 2, 1))):
        files.append((f"parameters-{name}" if text else name, content, text))
    for name, content, _ in files:
        (IMAGES / "files" / name).write_bytes(content)
    write_cases("files", [{"file": name, "parameters": text, **read(content)} for name, content, text in files])
    rgba.save(IMAGES / "animated.webp", save_all=True, append_images=[rgba.rotate(180)])


def scene() -> Image.Image:
    """Waves and noise, whose edges are of every strength and direction, under shapes that make a filter overshoot."""
    y, x = np.mgrid[:70, :53]
    waves = np.dstack([np.sin(x * y / 150 + phase) * np.cos(y / 9 - phase) for phase in range(3)])
    noise = np.random.default_rng(1).integers(-12, 13, waves.shape)
    image = Image.fromarray((128 + 110 * waves + noise).astype(np.uint8))
    draw = ImageDraw.Draw(image)
    draw.ellipse((6, 9, 30, 40), "white", "black", 2)
    draw.rectangle((35, 50, 60, 62), "black")
    return image


def clip_crop(image: Image.Image, side: int) -> Image.Image:
    """The sizes and the crop of transformers' CLIPImageProcessor."""
    width, height = (int(side * length / min(image.size)) for length in image.size)
    left, top = (width - side) // 2, (height - side) // 2
    return image.resize((width, height), Image.Resampling.BICUBIC).crop((left, top, left + side, top + side))


def authors_draw_kps(checkout: Path) -> Any:
    """That one function of their pipeline, whose other imports include PyTorch."""
    module = ast.parse((checkout / "pipeline_stable_diffusion_xl_instantid.py").read_text())
    module.body = [node for node in module.body if isinstance(node, ast.FunctionDef) and node.name == "draw_kps"]
    names = {"cv2": cv2, "math": math, "np": np, "PIL": PIL}
    exec(compile(module, "draw_kps", "exec"), names)
    return names["draw_kps"]


def operations(image: Image.Image, draw_kps: Any) -> Iterator[tuple[str, Any, Image.Image]]:
    lanczos, pixels = Image.Resampling.LANCZOS, np.asarray(image)
    for size in ((20, 31), (72, 80), (53, 9), (60, 24), (1, 1)):
        yield "resize", size, image.resize(size, lanczos)
    for size in ((24, 40), (64, 16), (53, 53), (8, 96)):
        yield "cover", size, ImageOps.fit(image, size, lanczos)
    for side in (14, 56):
        yield "clip_crop", [side], clip_crop(image, side)
    for size in ((19, 30), (64, 75)):
        yield "bilinear", size, Image.fromarray(cv2.resize(pixels, size))
    yield (
        "warp",
        [0.7, -0.3, -9.5, 6.25, 40],
        Image.fromarray(cv2.warpAffine(pixels, np.array([[0.7, 0.3, -9.5], [-0.3, 0.7, 6.25]]), (40, 40))),
    )
    for low, high in ((100, 200), (20, 400), (300, 150)):
        yield "canny", [low, high], Image.fromarray(cv2.Canny(pixels, low, high))
    mask = ImageOps.fit(image, (64, 48), lanczos).convert("L")
    yield "mask", mask.size, Image.fromarray(np.asarray(mask) / 255 >= 0.5)
    for pose in POSES:
        yield "keypoints", np.ravel(pose).tolist(), draw_kps(Image.new("RGB", (100, 100)), np.array(pose, np.float32))


def write_operations(checkout: Path) -> None:
    image = scene()
    image.save(IMAGES / "scene.png", optimize=True)
    cases = []
    for number, (operation, arguments, result) in enumerate(operations(image, authors_draw_kps(checkout))):
        file = f"results/{number}-{operation}.png"
        result.save(IMAGES / file, optimize=True)
        cases.append({"operation": operation, "arguments": arguments, "file": file})
    write_cases("results", cases)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("instantid", type=Path)
    checkout = parser.parse_args().instantid
    for folder in ("files", "results"):
        (IMAGES / folder).mkdir(parents=True, exist_ok=True)
    write_files()
    write_operations(checkout)


if __name__ == "__main__":
    main()
