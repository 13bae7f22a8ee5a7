"""load_balancer.py with diffusers, which needs a pipeline for each device, and one thread at a time in each."""

import argparse
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from queue import Queue
from typing import Any

import torch
from diffusers import StableDiffusionXLPipeline
from torch import Generator


def load(model: str) -> Callable[..., Any]:
    free: Queue[StableDiffusionXLPipeline] = Queue()
    for device in [f"cuda:{index}" for index in range(torch.cuda.device_count())] or ["cpu"]:
        dtype = torch.float32 if device == "cpu" else torch.float16
        free.put(StableDiffusionXLPipeline.from_pretrained(model, variant="fp16", dtype=dtype).to(device))

    def balanced(*arguments: Any, **options: Any) -> Any:
        pipe = free.get()
        try:
            return pipe(*arguments, **options)
        finally:
            free.put(pipe)

    return balanced


def main() -> None:
    parser = argparse.ArgumentParser(description="Draws a picture for each prompt.")
    parser.add_argument("prompts", nargs="+")
    parser.add_argument("--model", default="stabilityai/stable-diffusion-xl-base-1.0")
    parser.add_argument("--steps", type=int, default=30)
    parser.add_argument("--seed", type=int, default=7)
    parser.add_argument("--threads", type=int, default=8)
    parser.add_argument("--output", type=Path, default=Path("out"))
    arguments = parser.parse_args()

    pipe = load(arguments.model)
    arguments.output.mkdir(parents=True, exist_ok=True)

    def draw(index: int, prompt: str) -> Path:
        generator = Generator("cpu").manual_seed(arguments.seed + index)
        path = arguments.output / f"{index}.png"
        pipe(prompt, num_inference_steps=arguments.steps, guidance_scale=7.5, generator=generator).images[0].save(path)
        return path

    with ThreadPoolExecutor(arguments.threads) as pool:
        for path in pool.map(draw, range(len(arguments.prompts)), arguments.prompts):
            print(path)


if __name__ == "__main__":
    main()
