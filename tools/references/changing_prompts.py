"""Write tests/data/changing_prompts: diffusers' pictures with embeddings swapped between steps, or varied noise.

    python tools/references/changing_prompts.py

Which step has which prompt, and the interpolation of the noise, were read from A1111 1.10's source.
"""

import json
from collections.abc import Sequence
from typing import Any

import torch
from diffusers import EulerDiscreteScheduler, StableDiffusionXLPipeline
from folders import DATA, MODELS
from sampler_pictures import load_parts

OUTPUT = DATA / "changing_prompts"
SIDE, STEPS, GUIDANCE, SEED = 96, 6, 3, 3
RED, GREEN, BLUE = (f"a {colour} circle on a white background" for colour in ("red", "green", "blue"))
# A prompt and options for Tandem, and the prompt and the negative prompt of each step.
CASES: dict[str, tuple[str, dict[str, Any], list[str], Sequence[str | None]]] = {
    "fraction": ("a [red:green:0.4] circle on a white background", {}, [RED] * 2 + [GREEN] * 4, [None] * 6),
    "nested": (
        "a [red:[green:blue:3]:1] circle on a white background",
        {},
        [RED, GREEN, GREEN] + [BLUE] * 3,
        [None] * 6,
    ),
    "alternation": ("a [red|green|blue] circle on a white background", {}, [RED, GREEN, BLUE] * 2, [None] * 6),
    "negative": (RED, {"negative": "[yellow::2][square:4]"}, [RED] * 6, ["yellow"] * 2 + [""] * 2 + ["square"] * 2),
    "variation": (RED, {"variation-strength": 0.3, "variation-seed": 11}, [RED] * 6, [None] * 6),
}


def first_noise(pipeline: StableDiffusionXLPipeline, options: dict[str, Any]) -> torch.Tensor:
    def draw(seed: int) -> torch.Tensor:
        side = SIDE // pipeline.vae_scale_factor
        return torch.randn(1, 4, side, side, generator=torch.Generator().manual_seed(seed))

    if "variation-seed" not in options:
        return draw(SEED)
    own, other, part = draw(SEED), draw(options["variation-seed"]), options["variation-strength"]
    angle = torch.cosine_similarity(own, other, dim=2).acos().unsqueeze(2)
    return (((1 - part) * angle).sin() * own + (part * angle).sin() * other) / angle.sin()


def write(pipeline: StableDiffusionXLPipeline, name: str) -> None:
    _, options, prompts, negatives = CASES[name]

    def swap(_pipeline: object, step: int, _timestep: int, _tensors: object) -> dict[str, torch.Tensor]:
        following = min(step + 1, STEPS - 1)
        context, negative, pooled, negative_pooled = pipeline.encode_prompt(
            prompts[following], negative_prompt=negatives[following]
        )
        return {
            "prompt_embeds": torch.cat([negative, context]),
            "add_text_embeds": torch.cat([negative_pooled, pooled]),
        }

    pipeline(
        prompts[0],
        negative_prompt=negatives[0],
        width=SIDE,
        height=SIDE,
        num_inference_steps=STEPS,
        guidance_scale=GUIDANCE,
        latents=first_noise(pipeline, options),
        callback_on_step_end=swap,
    ).images[0].save(OUTPUT / f"{name}.png", optimize=True)


@torch.no_grad()
def main() -> None:
    OUTPUT.mkdir(exist_ok=True)
    scheduler = EulerDiscreteScheduler.from_pretrained(MODELS["miniature"] / "scheduler")
    pipeline = StableDiffusionXLPipeline(**load_parts(), scheduler=scheduler, add_watermarker=False)
    pipeline.set_progress_bar_config(disable=True)
    usual = {"size": f"{SIDE}x{SIDE}", "steps": STEPS, "guidance": GUIDANCE, "seed": SEED}
    cases = []
    for name, (prompt, options, _, _) in CASES.items():
        write(pipeline, name)
        cases.append({"name": name, "model": "miniature", "prompt": prompt, "options": usual | options})
    (OUTPUT / "cases.json").write_text(json.dumps(cases, indent=2) + "\n")


if __name__ == "__main__":
    main()
