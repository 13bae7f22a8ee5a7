"""Many prompts from many threads. Whichever device is free takes the next, and Ctrl-C stops them all.

python examples/load_balancer.py "a red circle on blue" "a green square on white" --model miniature
"""

import argparse
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from tandem import Generator, StableDiffusionXLPipeline


def load(model: str) -> Callable[..., Any]:
    return StableDiffusionXLPipeline.from_pretrained(
        model, variant="fp16", mode="replicate", slices=os.environ.get("SLICES")
    )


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
