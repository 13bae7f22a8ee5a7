"""The manual's blocks of commands, and a reader's machine for them to run on, with small stand-ins for real files."""

import re
import shutil
import sys
from dataclasses import dataclass

from checkpoints import DATA, MINIATURE, ROOT
from clusters import tool
from features import FACES, INPUTS
from PIL import Image

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
DEFAULT_MODEL = "models--stabilityai--stable-diffusion-xl-base-1.0"


@dataclass
class Block:
    language: str
    # Why it is not run: the rest of its fence's line, as in "```sh needs a GPU".
    excuse: str
    text: str


def blocks_of(page):
    return [Block(*found) for found in re.findall(r"^```(sh|python) ?(.*)\n((?s:.*?))^```", page.read_text(), re.M)]


def furnish(home, binary, adapters):
    """Makes `home` a checkout too, whose `./run` is already built. The miniature stands in for SDXL base."""
    snapshot = "0" * 40
    for name, target in {
        "run": binary,
        ".env/bin/tandem": binary,
        ".env/bin/python": sys.executable,
        ".env/bin/curl": tool("curl"),
        ".env/bin/valkey-server": tool("valkey-server"),
        f"hub/hub/{DEFAULT_MODEL}/snapshots/{snapshot}": MINIATURE,
        "ComfyUI/models/checkpoints/miniature": MINIATURE,
        "ComfyUI/models/loras/ink.safetensors": DATA / "loras/kohya.safetensors",
        "ComfyUI/models/upscale_models/4x-UltraSharp.safetensors": DATA / "upscalers/ESRGAN/2x-Blind.safetensors",
        "ComfyUI/models/adetailer": DATA / "detailer/adetailer",
        "ink.safetensors": DATA / "loras/kohya.safetensors",
        "detail.safetensors": DATA / "loras/loha.safetensors",
        "canny-sdxl": adapters / "controlnet",
        "InstantID": adapters / "instantid",
        "sdxl-refiner": adapters / "refiner",
        "image_encoder": adapters / "ip/image_encoder",
        "house.png": INPUTS / "photo.png",
        "style.png": INPUTS / "photo.png",
        "door.png": INPUTS / "mask.png",
    }.items():
        (home / name).parent.mkdir(parents=True, exist_ok=True)
        (home / name).symlink_to(target)
    (home / f"hub/hub/{DEFAULT_MODEL}/refs").mkdir()
    (home / f"hub/hub/{DEFAULT_MODEL}/refs/main").write_text(snapshot)
    shutil.copyfile(adapters / "ip/plain.safetensors", home / "ip-adapter_sdxl_vit-h.safetensors")
    for name, source in {
        "house": INPUTS / "photo.png",
        "sketch": INPUTS / "sketch.png",
        "me": FACES / "portrait.png",
    }.items():
        Image.open(source).convert("RGB").save(home / f"{name}.jpg", quality=95)
    (home / "ComfyUI/wildcards").mkdir()
    (home / "ComfyUI/wildcards/shape.txt").write_text("circle\nsquare\n")
    (home / "prompts.txt").write_text("a red circle\na green square\n")
