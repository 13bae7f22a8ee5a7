"""diffusers' arguments that Tandem lacks. Each passes while it asks for nothing, and is otherwise refused by name."""

import difflib
from collections.abc import Collection, Mapping

from tandem.errors import Unsupported
from tandem.names import FIELDS
from tandem.values import plain

# They change how diffusers loads, and not what.
WITHOUT_EFFECT = {"use_safetensors", "low_cpu_mem_usage", "offload_state_dict", "disable_mmap"}
# Beside None, the values with which diffusers does what Tandem does.
NEUTRAL: dict[str, object] = {
    "add_watermarker": False,
    "aesthetic_score": 6,
    "cfg_normalization": False,
    "cfg_truncation": 1,
    "control_guidance_end": 1,
    "control_guidance_start": 0,
    "crops_coords_top_left": (0, 0),
    "eta": 0,
    "force_download": False,
    "force_zeros_for_empty_prompt": True,
    "fuse_text_encoder": True,
    "fuse_unet": True,
    "guess_mode": False,
    "negative_aesthetic_score": 2.5,
    "negative_crops_coords_top_left": (0, 0),
    "revision": "main",
    "text_encoder_out_layers": (9, 18, 27),
    "trust_remote_code": False,
}
# Attributes that a diffusers script may set.
FIXED = {
    "unet", "transformer", "text_encoder", "text_encoder_2", "tokenizer", "tokenizer_2", "image_encoder",
    "_guidance_scale",
}  # fmt: skip
TWO_STAGES = "for a refiner, call the base with refiner=PATH and refiner_start=0.8"
WEIGHTS = 'for weights, pass literal=False and write "(word:1.2)"; long prompts need nothing'
ADVICE = {name.replace("-", "_"): f"use {argument}" for name, argument in FIELDS.items()} | {
    "cache_dir": "set HF_HUB_CACHE",
    "callback": "use callback_on_step_end",
    "callback_steps": "use callback_on_step_end",
    "components": "use from_pipe",
    "control_image": "use an img2img, inpainting or Union ControlNet pipeline; the others take it as image",
    "controlnet": "use a ControlNet pipeline",
    "denoising_end": TWO_STAGES,
    "denoising_start": TWO_STAGES,
    "image": "use an img2img, inpainting or ControlNet pipeline",
    "mask_image": "use an inpainting pipeline",
    "negative_prompt_embeds": WEIGHTS,
    "prompt_embeds": WEIGHTS,
    "revision": 'name the model as "owner/name@revision"',
    "sigmas": "choose a schedule=",
    "strength": "use an img2img or inpainting pipeline",
    "text_encoder": "FLUX and Z-Image take one in from_pretrained, and SDXL has its own",
    "timesteps": "choose a schedule=",
    "token": "set HF_TOKEN",
    "transformer": "give its file to the pipeline's from_single_file, with text_encoder= and vae=",
    "unet": "load a folder or a single file that has that UNet",
}


def is_neutral(name: str, value: object) -> bool:
    if value is None or name in WITHOUT_EFFECT:
        return True
    if isinstance(value, list | tuple):
        return all(isinstance(each, int | float | str) for each in value) and tuple(value) == NEUTRAL.get(name)
    if getattr(value, "ndim", 0):  # An array compares element by element.
        return False
    return isinstance(plain(value), int | float | str) and plain(value) == NEUTRAL.get(name)


def refuse_others(
    arguments: Mapping[str, object], known: Collection[str] = (), ways_out: Mapping[str, str] = ADVICE
) -> None:
    """Raise for the first of `arguments` that is not `known` and asks for something."""
    for name, value in arguments.items():
        if name in known or is_neutral(name, value):
            continue
        near = difflib.get_close_matches(name, known, n=1, cutoff=0.85)
        advice = ways_out.get(name) or (f"it must be {NEUTRAL[name]!r}" if name in NEUTRAL else None)
        if not advice and near and not name.endswith("_2"):
            advice = f"did you mean {near[0]!r}?"
        raise Unsupported(f"the argument {name!r} is not supported{f'; {advice}' if advice else ''}")
