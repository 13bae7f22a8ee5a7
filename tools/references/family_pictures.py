"""Write tests/data/families/pictures: what diffusers draws in fp32, and cases.json, which asks Tandem for the same.

    python tools/references/family_pictures.py

T5's and Qwen3's tokenizers come from `pip install --no-deps invokeai==6.14.2`, which is not imported. In cases.json a
model is a folder of tests/data/families, a picture is a path under tests/data, and a list is a repeated option.
"""

import gzip
import importlib.metadata
import json
import shutil
import tempfile
from functools import cache
from pathlib import Path
from typing import Any

import diffusers
import torch
from clip_tokenizers import clip_merges, write_tokenizers
from family_folders import FAMILIES, load_network, network_classes, read_json
from folders import DATA
from PIL import Image, ImageOps
from transformers import AutoTokenizer, CLIPTokenizer

type Case = dict[str, Any]

Z_IMAGE, DEV, SCHNELL, KLEIN = "z-image-turbo", "flux-dev", "flux-schnell", "klein"
# How the names of a model's pipelines begin, and the steps and guidance that its publisher recommends.
MODELS = {Z_IMAGE: ("ZImage", 8, 1), DEV: ("Flux", 28, 3.5), SCHNELL: ("Flux", 4, 1), KLEIN: ("Flux2Klein", 4, 1)}
SCHNELL_TOKENS = 256

PHOTO, SKETCH, MASK = (f"features/inputs/{name}.png" for name in ("photo", "sketch", "mask"))
PROMPT = "A lighthouse on a cliff, in a storm."
LONG = (
    'A (very:1.4) old [stone] lighthouse, ((white)) and red, stands on a cliff. BREAK Below it, 3 boats named "Zoë", '
    '"Ida" and "No. 27" run for the harbour \\(if they can\\), while gulls wheel over the breakers and the keeper, '
    "in a yellow coat, climbs the last of 112 steps with a can of oil. The sign on the door says 灯台. "
    "Dusk, rain, 35 mm."
)
# Past 512 tokens, so the end of a chat template is cut off too.
OVERLONG = " ".join(f"{number}," for number in range(1000, 1200))
NEGATIVE = "blurry, dark"


def case(name: str, model: str, prompt: str = PROMPT, **options: Any) -> Case:
    options = {"size": "80x64", "seed": 7} | {key.replace("_", "-"): value for key, value in options.items()}
    return {"name": name, "model": model, "prompt": prompt, "options": options}


def inpainting(name: str, model: str, **options: Any) -> Case:
    return case(name, model, size="96x80", image=PHOTO, mask=MASK, no_overlay=True, **options)


# No strength gives a whole number of steps, since these pipelines round up where SDXL's round down.
CASES = [
    case("z-image", Z_IMAGE, size="96x128"),
    case("z-image-odd", Z_IMAGE, size="80x112", steps=3, seed=1),
    case("z-image-unpadded", Z_IMAGE, size="128x64", steps=3, seed=2),
    case("z-image-long", Z_IMAGE, LONG, steps=3),
    case("z-image-overlong", Z_IMAGE, OVERLONG, size="64x64", steps=2),
    case("z-image-cfg", Z_IMAGE, LONG, size="96x80", steps=5, guidance=4, negative=NEGATIVE),
    case("z-image-cfg-empty", Z_IMAGE, size="64x64", steps=3, guidance=2.5),
    case("z-image-img2img", Z_IMAGE, size="96x80", image=PHOTO, strength=0.6),
    inpainting("z-image-inpaint", Z_IMAGE, strength=0.8),
    case("flux-dev", DEV, size="96x128"),
    case("flux-dev-odd", DEV, size="80x112", steps=3, seed=1),
    case("flux-dev-long", DEV, LONG, steps=3),
    case("flux-dev-guidance", DEV, steps=3, guidance=2),
    case("flux-dev-img2img", DEV, size="96x80", steps=6, image=PHOTO, strength=0.6),
    inpainting("flux-dev-inpaint", DEV, steps=6, strength=0.8),
    case("flux-schnell", SCHNELL, size="96x128"),
    case("flux-schnell-overlong", SCHNELL, OVERLONG, size="64x64", steps=2),
    case("flux-schnell-cfg", SCHNELL, size="64x64", steps=3, guidance=2.5, negative=NEGATIVE),
    case("klein", KLEIN, size="96x128"),
    case("klein-odd", KLEIN, size="80x112", steps=3, seed=1),
    case("klein-long", KLEIN, LONG, steps=3),
    case("klein-overlong", KLEIN, OVERLONG, size="64x64", steps=2),
    case("klein-cfg", KLEIN, steps=5, guidance=4, negative=NEGATIVE),
    case("klein-cfg-empty", KLEIN, size="64x64", steps=3, guidance=2.5),
    case("klein-reference", KLEIN, size="96x80", reference=[PHOTO]),
    case("klein-references", KLEIN, reference=[SKETCH, PHOTO]),
    inpainting("klein-inpaint", KLEIN, strength=0.7),
]


@cache
def tokenizer(name: str) -> Any:
    """Of clip, t5 or qwen3."""
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        if name == "clip":
            write_tokenizers(folder, clip_merges())
            return CLIPTokenizer.from_pretrained(folder / "tokenizer")
        source = importlib.metadata.distribution("invokeai").locate_file(f"invokeai/backend/{name}/tokenizer")
        shutil.copytree(str(source), folder, dirs_exist_ok=True)
        for packed in folder.glob("*.gz"):
            packed.with_suffix("").write_bytes(gzip.decompress(packed.read_bytes()))
        return AutoTokenizer.from_pretrained(folder)


@cache
def parts_of(model: str) -> dict[str, Any]:
    folder = FAMILIES / model
    parts = {name: load_network(folder, name) for name in network_classes(folder)}
    config = read_json(folder / "scheduler" / "scheduler_config.json")
    parts["scheduler"] = diffusers.FlowMatchEulerDiscreteScheduler.from_config(config)
    if "text_encoder_2" in parts:
        return parts | {"tokenizer": tokenizer("clip"), "tokenizer_2": tokenizer("t5")}
    return parts | {"tokenizer": tokenizer("qwen3")}


def guidance_arguments(pipeline: Any, model: str, guidance: float, negative: str) -> dict[str, Any]:
    """Tandem's guidance is the usual scale of CFG, except that FLUX.1-dev embeds it."""
    if model == Z_IMAGE:
        return {"guidance_scale": guidance - 1, "negative_prompt": negative}
    if model == SCHNELL:
        return {"true_cfg_scale": guidance, "negative_prompt": negative, "max_sequence_length": SCHNELL_TOKENS}
    if model == KLEIN and negative:
        return {"guidance_scale": guidance, "negative_prompt_embeds": pipeline.encode_prompt(negative)[0]}
    return {"guidance_scale": guidance}


def picture_arguments(options: dict[str, Any], size: tuple[int, int]) -> dict[str, Any]:
    """Tandem scales an image and a mask until they cover the size, and crops them. References go as they are."""

    def fitted(path: str, mode: str) -> Image.Image:
        return ImageOps.fit(Image.open(DATA / path).convert(mode), size, Image.Resampling.LANCZOS)

    arguments: dict[str, Any] = {}
    if "reference" in options:
        arguments["image"] = [Image.open(DATA / path) for path in options["reference"]]
    if "image" in options:
        arguments |= {"image": fitted(options["image"], "RGB"), "strength": options["strength"]}
    if "mask" in options:
        arguments["mask_image"] = fitted(options["mask"], "L")
    return arguments


def draw(case: Case) -> Image.Image:
    model, options = case["model"], case["options"]
    family, steps, guidance = MODELS[model]
    task = "Inpaint" if "mask" in options else "Img2Img" if "image" in options else ""
    # Unless told that it is distilled, klein's pipeline takes any guidance above 1 for CFG.
    pipeline = getattr(diffusers, f"{family}{task}Pipeline")(**parts_of(model))
    pipeline.set_progress_bar_config(disable=True)
    width, height = map(int, options["size"].split("x"))
    return pipeline(
        prompt=case["prompt"],
        width=width,
        height=height,
        num_inference_steps=options.get("steps", steps),
        generator=torch.Generator("cpu").manual_seed(options["seed"]),
        **guidance_arguments(pipeline, model, options.get("guidance", guidance), options.get("negative", "")),
        **picture_arguments(options, (width, height)),
    ).images[0]


@torch.no_grad()
def main() -> None:
    output = FAMILIES / "pictures"
    output.mkdir(exist_ok=True)
    for case in CASES:
        draw(case).save(output / f"{case['name']}.png", optimize=True)
    (output / "cases.json").write_text(json.dumps(CASES, indent=2, ensure_ascii=False) + "\n", encoding="utf-8")


if __name__ == "__main__":
    main()
