"""device_map.py with diffusers, whose pipelines take no dictionary: it moves whole components between devices."""

import argparse

import torch
from diffusers import StableDiffusionXLPipeline
from torch import Generator


def load(model: str) -> StableDiffusionXLPipeline:
    if not torch.cuda.is_available():
        return StableDiffusionXLPipeline.from_pretrained(model, variant="fp16", dtype=torch.float32)
    return StableDiffusionXLPipeline.from_pretrained(
        model, variant="fp16", dtype=torch.float16, device_map="balanced", max_memory={0: "10GiB", 1: "10GiB"}
    )


def main() -> None:
    parser = argparse.ArgumentParser(description="Draws one picture.")
    parser.add_argument("prompt")
    parser.add_argument("--model", default="stabilityai/stable-diffusion-xl-base-1.0")
    parser.add_argument("--steps", type=int, default=30)
    parser.add_argument("--seed", type=int, default=7)
    parser.add_argument("--output", default="out.png")
    arguments = parser.parse_args()

    pipe = load(arguments.model)
    generator = Generator("cpu").manual_seed(arguments.seed)
    output = pipe(arguments.prompt, num_inference_steps=arguments.steps, guidance_scale=7.5, generator=generator)
    output.images[0].save(arguments.output)


if __name__ == "__main__":
    main()
