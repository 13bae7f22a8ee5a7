"""One picture from a model that is spread over two devices, by prefixes of its modules' names.

python examples/device_map.py "a red circle on a blue background" --model miniature

Without two GPUs, set SLICES=cpu:2.
"""

import argparse
import os

from tandem import Generator, StableDiffusionXLPipeline


def load(model: str) -> StableDiffusionXLPipeline:
    # The longest prefix wins. One that names no component, such as "up_blocks", would apply to the VAE's too.
    device_map = {"text_encoder": 0, "text_encoder_2": 0, "unet": 0, "unet.up_blocks": 1, "vae": 1}
    pipe = StableDiffusionXLPipeline.from_pretrained(
        model,
        variant="fp16",
        device_map=device_map,
        max_memory={0: "10GiB", 1: "10GiB"},
        slices=os.environ.get("SLICES"),
    )
    for module, device in pipe.hf_device_map.items():
        print(f"{module}: {device}")
    return pipe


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
