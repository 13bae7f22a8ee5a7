"""What Python calls the things that the engine and the command line have other names for."""

import re

# The fields of a request that are set under one of diffusers' names. Any other is an argument under its own.
FIELDS = {
    "prompt": "prompt",
    "negative": "negative_prompt",
    "size": "width and height",
    "steps": "num_inference_steps",
    "guidance": "guidance_scale",
    "guidance-rescale": "guidance_rescale",
    "count": "num_images_per_prompt",
    "clip-skip": "clip_skip",
    "model": "from_pretrained()",
    "vae": "from_pretrained(vae=)",
    "text-encoder": "from_pretrained(text_encoder=)",
    "model-type": "from_pretrained(is_distilled=)",
    "reference": "image",
    "image": "image",
    "mask": "mask_image",
    "strength": "strength",
    "mask-mode": "mask_image",
    "mask-blur": "mask_image",
    "mask-area": "mask_image",
    "mask-padding": "mask_image",
    "mask-fill": "mask_image",
    "no-overlay": "mask_image",
    "outpaint": "mask_image",
    "grid": "a loop of calls",
    "lora": "load_lora_weights()",
    "lora-scale": "set_adapters()",
    "lora-text-scale": "set_adapters()",
    "embedding": "load_textual_inversion()",
    "embedding-word": "load_textual_inversion()",
    "controlnet": "from_pretrained(controlnet=)",
    "control-image": "control_image",
    "control-scale": "controlnet_conditioning_scale",
    "control-start": "control_guidance_start",
    "control-end": "control_guidance_end",
    "control-type": "control_mode",
    "ip-adapter": "load_ip_adapter()",
    "ip-image": "ip_adapter_image",
    "ip-scale": "set_ip_adapter_scale()",
    "ip-encoder": "image_encoder_folder",
    "instantid": "load_ip_adapter_instantid()",
    "keypoints": "image",
    "face-scale": "ip_adapter_scale",
    "pose-scale": "controlnet_conditioning_scale",
}
OPTIONS = {"precision": "torch_dtype", "no-split": "no_split_module_classes"}
# What the field calls the layer that diffusers calls 0.
USUAL_CLIP_SKIP = 2
# An option, or a field of two words that a message names without its dashes.
NAME = re.compile(r"(?<![^\s(])(?:--([a-z][a-z-]*)|((?:control|hires|refiner)-[a-z]+|ip-image)(?![\w./-]))")


def in_pythons_words(message: str) -> str:
    """A message of the engine's, with an argument in place of each option of the command line."""

    def argument(match: re.Match[str]) -> str:
        name = match[1] or match[2]
        return name if name in ("model", "vae", "controlnet") else (FIELDS | OPTIONS).get(name, name.replace("-", "_"))

    message = re.sub(r"^clip-skip (\d+)", lambda match: f"clip_skip {int(match[1]) - USUAL_CLIP_SKIP}", message)
    message = message.replace("--devices cpu", '.to("cpu")').replace(" and under --models-dir", "")
    message = message.replace("--text-encoder or --vae", "text_encoder= or vae=")
    return NAME.sub(argument, message.replace(", or a --models-dir that holds it", ""))
