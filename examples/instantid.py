"""A portrait of one person, with InstantID sharded over two devices.

tandem face me.jpg --instantid InstantID > me.json
python examples/instantid.py "an astronaut" me.json --instantid InstantID
"""

import argparse
import json
import os
from pathlib import Path

import numpy as np
from PIL import Image

from tandem import ControlNetModel, Generator, StableDiffusionXLInstantIDPipeline, draw_kps


def load(model: str, controlnet: ControlNetModel) -> StableDiffusionXLInstantIDPipeline:
    return StableDiffusionXLInstantIDPipeline.from_pretrained(
        model,
        controlnet=controlnet,
        variant="fp16",
        device_map="balanced",
        max_memory={0: "12GiB", 1: "12GiB"},
        slices=os.environ.get("SLICES"),
    )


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
