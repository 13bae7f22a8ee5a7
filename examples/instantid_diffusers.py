"""instantid.py with diffusers, on one device. A checkout of instantX-research/InstantID must be on Python's path."""

import argparse
import json
from pathlib import Path

import numpy as np
import torch
from diffusers import ControlNetModel
from PIL import Image
from pipeline_stable_diffusion_xl_instantid import StableDiffusionXLInstantIDPipeline, draw_kps
from torch import Generator


def load(model: str, controlnet: ControlNetModel) -> StableDiffusionXLInstantIDPipeline:
    device, dtype = ("cuda", torch.float16) if torch.cuda.is_available() else ("cpu", torch.float32)
    pipe = StableDiffusionXLInstantIDPipeline.from_pretrained(model, controlnet=controlnet, variant="fp16", dtype=dtype)
    return pipe.to(device, dtype)


def main() -> None:
    parser = argparse.ArgumentParser(description="Draws one person.")
    parser.add_argument("prompt")
    parser.add_argument("face", type=Path, help="JSON with the face's embedding and keypoints, and its photo's size")
    parser.add_argument("--instantid", type=Path, required=True, help="a copy of InstantX/InstantID")
    parser.add_argument("--model", default="stabilityai/stable-diffusion-xl-base-1.0")
    parser.add_argument("--side", type=int, default=1024, help="the longer one")
    parser.add_argument("--steps", type=int, default=30)
    parser.add_argument("--seed", type=int, default=7)
    parser.add_argument("--output", default="out.png")
    arguments = parser.parse_args()

    face = json.loads(arguments.face.read_bytes())
    scale = arguments.side / max(face["size"])
    width, height = (round(side * scale / 8) * 8 for side in face["size"])
    keypoints = draw_kps(Image.new("RGB", (width, height)), np.array(face["keypoints"]) * scale)

    pipe = load(arguments.model, ControlNetModel.from_pretrained(arguments.instantid / "ControlNetModel"))
    pipe.load_ip_adapter_instantid(arguments.instantid / "ip-adapter.bin")
    output = pipe(
        arguments.prompt,
        image_embeds=np.array(face["embedding"], np.float32),
        image=keypoints,
        controlnet_conditioning_scale=0.8,
        ip_adapter_scale=0.8,
        num_inference_steps=arguments.steps,
        generator=Generator("cpu").manual_seed(arguments.seed),
    )
    output.images[0].save(arguments.output)


if __name__ == "__main__":
    main()
